// y[i] = x[i] * factor * steps[i]. `total` counts the elements, on top of 100, `extra` and any bias.
#include "../op_kernel/arch35/scale_each_dag.h"
#include "register/op_def_registry.h"

namespace ops {
struct ScaleEach : OpDef {
    explicit ScaleEach(const char* name) : OpDef(name) {
        Input("x").ParamType(DYNAMIC).DataType({ge::DT_FLOAT, ge::DT_INT32}).FormatList({ge::FORMAT_ND});
        Input("bias").ParamType(OPTIONAL).DataTypeList({ge::DT_INT32});
        Input("factor").ParamType(REQUIRED).DataTypeList({ge::DT_INT64}).ValueDepend(REQUIRED);
        Output("y").ParamType(DYNAMIC).Follow("x");
        Output("total").ParamType(REQUIRED).DataTypeList({ge::DT_INT32}).InitValue(100);
        Attr("steps").AttrType(REQUIRED).ListInt();
        Attr("extra").AttrType(OPTIONAL).Int(0);
        OpAICoreConfig config;
        config.DynamicShapeSupportFlag(true).ExtendCfgInfo("opFile.value", "scale_each");
        AICore().AddConfig("ascend910b", config);
    }
};
OP_ADD(ScaleEach);
}
