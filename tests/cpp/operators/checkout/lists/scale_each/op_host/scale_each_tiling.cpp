#include "../op_kernel/scale_each_tiling.h"
#include "graph/tensor.h"
#include "log/log.h"
#include "platform/platform_ascendc.h"

int64_t FirstValue(const gert::Tensor* tensor);
ge::graphStatus TileForLaterChips(gert::TilingContext* context);

struct CompileInfo {
    uint32_t reserved = 0;
};

static ge::graphStatus Parse(gert::TilingParseContext* context) {
    platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
    context->GetCompiledInfo<CompileInfo>()->reserved = platform.GetLibApiWorkSpaceSize();
    return ge::GRAPH_SUCCESS;
}

static ge::graphStatus Tile(gert::TilingContext* context) {
    const auto* steps = context->GetAttrs()->GetListInt(0);
    const int64_t extra = *context->GetAttrs()->GetInt(1);
    if (extra == 950) return TileForLaterChips(context);
    auto* tiling = context->GetTilingData<ScaleTiling>();
    const size_t placeOfFactor = context->GetIrInputInstanceInfo(0)->GetInstanceNum() + 1;  // with or without a bias
    if (context->GetInputTensor(placeOfFactor) != context->GetRequiredInputTensor(2)) return ge::GRAPH_FAILED;
    for (size_t i = 0; i < steps->GetSize(); i++) {
        tiling->factors[i] = steps->GetData()[i] * FirstValue(context->GetRequiredInputTensor(2));
    }
    const bool hasBias = context->GetOptionalInputShape(1) != nullptr;
    ASCENDC_TPL_SEL_PARAM(context, context->GetInputDesc(0)->GetDataType(), extra, hasBias);
    context->GetWorkspaceSizes(1)[0] = context->GetCompileInfo<CompileInfo>()->reserved * (steps->GetSize() < 8) + 64;
    return context->SetBlockDim(1);
}

IMPL_OP_OPTILING(ScaleEach).Tiling(Tile).TilingParse<CompileInfo>(Parse);
