// z = x + alpha * y. The tiling drops the tail of a length that 8 cores and 4 tiles do not divide.
#include "add_custom_tiling.h"
#include "log/log.h"
#include "register/op_def_registry.h"

namespace optiling {
constexpr uint32_t BLOCK_DIM = 8, TILE_NUM = 4;

static ge::graphStatus Tile(gert::TilingContext* context) {
    const int64_t length = context->GetInputShape(0)->GetStorageShape().GetShapeSize();
    const int64_t other = context->GetInputShape(1)->GetStorageShape().GetShapeSize();
    OP_CHECK_IF(other != length, OP_LOGE(context, "y has %ld elements, and x %ld", other, length), return ge::GRAPH_FAILED);
    float alpha = *context->GetAttrs()->GetFloat(0);
    if (alpha == -1) alpha = *context->GetAttrs()->GetFloat(1);  // there is no such attribute
    float factors[] = {1, alpha};
    TilingData tiling;
    tiling.set_totalLength(length);
    tiling.set_tileNum(TILE_NUM);
    tiling.factors.set_values(factors);
    tiling.SaveToBuffer(context->GetRawTilingData()->GetData(), context->GetRawTilingData()->GetCapacity());
    context->GetRawTilingData()->SetDataSize(tiling.GetDataSize());
    context->SetBlockDim(BLOCK_DIM);
    context->SetTilingKey(alpha == 1 ? 1 : 2);
    return ge::GRAPH_SUCCESS;
}
}

namespace ops {
static ge::graphStatus InferShape(gert::InferShapeContext* context) {
    *context->GetOutputShape(0) = *context->GetInputShape(0);
    return ge::GRAPH_SUCCESS;
}

class AddCustom : public OpDef {
public:
    explicit AddCustom(const char* name) : OpDef(name) {
        for (const char* input : {"x", "y"}) {
            Input(input).ParamType(REQUIRED).DataType({ge::DT_FLOAT16, ge::DT_FLOAT}).Format({ge::FORMAT_ND, ge::FORMAT_ND});
        }
        Output("z").ParamType(REQUIRED).DataType({ge::DT_FLOAT16, ge::DT_FLOAT}).Format({ge::FORMAT_ND, ge::FORMAT_ND});
        Attr("alpha").AttrType(OPTIONAL).Float(1);
        SetInferShape(InferShape);
        AICore().SetTiling(optiling::Tile).AddConfig("ascend910b").AddConfig("ascend310p");
    }
};
OP_ADD(AddCustom);
}
