#pragma once
#include "ascendc/host_api/tiling/template_argument.h"

struct ScaleTiling {
    int64_t factors[8];
};

ASCENDC_TPL_ARGS_DECL(ScaleEach,
    ASCENDC_TPL_DATATYPE_DECL(T, C_DT_FLOAT, C_DT_INT32, ASCENDC_TPL_INPUT(0)),
    ASCENDC_TPL_UINT_DECL(extra, 4, ASCENDC_TPL_UI_MIX, 1, 0, 2, 10),
    ASCENDC_TPL_BOOL_DECL(hasBias, 0, 1),
);
ASCENDC_TPL_SEL(
    ASCENDC_TPL_ARGS_SEL(
        ASCENDC_TPL_KERNEL_TYPE_SEL(ASCENDC_TPL_MIX_AIV_1_0), ASCENDC_TPL_DATATYPE_SEL(T, C_DT_FLOAT, C_DT_INT32),
        ASCENDC_TPL_UINT_SEL(extra, ASCENDC_TPL_UI_LIST, 0, 10), ASCENDC_TPL_BOOL_SEL(hasBias, 0, 1),
    ),
);
