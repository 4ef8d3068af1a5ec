// Tally adds a number from its tiling to `out`, once for each vector core. It has no inference.
#include "register/op_def_registry.h"

namespace optiling {
BEGIN_TILING_DATA_DEF(Narrow)
  TILING_DATA_FIELD_DEF(int8_t, step);
END_TILING_DATA_DEF;
BEGIN_TILING_DATA_DEF(Wide)
  TILING_DATA_FIELD_DEF(int64_t, unused);
  TILING_DATA_FIELD_DEF(int32_t, step);
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(Tally, Narrow)
REGISTER_TILING_DATA_CLASS(Tally_2, Wide)

template <class Struct> static void Fill(gert::TilingData* raw, int64_t step) {
    Struct tiling;
    tiling.SetDataPtr(raw->GetData());
    tiling.set_step(step);
    raw->SetDataSize(tiling.GetDataSize());
}

static ge::graphStatus Tile(gert::TilingContext* context) {
    const volatile int64_t step = *context->GetAttrs()->GetInt(0);
    while (step == 0) {}
    (step < 128 ? Fill<Narrow> : Fill<Wide>)(context->GetRawTilingData(), step);
    context->SetTilingKey(step < 128 ? 1 : 2);
    context->SetNeedAtomic(true);
    return context->SetBlockDim(3);
}
}

namespace ops {
struct Tally : OpDef {
    explicit Tally(const char* name) : OpDef(name) {
        Output("out").DataType({ge::DT_INT32});
        Attr("step").Int();
        AICore().SetTiling(optiling::Tile).AddConfig("ascend910b");
    }
};
struct Other : Tally {
    using Tally::Tally;
};
OP_ADD(Tally);
OP_ADD(Other);
}
