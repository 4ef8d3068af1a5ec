// Single operators that are run from compiled files, which is not simulated.
#pragma once

#include "acl/acl_rt.h"

typedef struct aclopAttr aclopAttr;

NPUSIM_UNSIMULATED(aclError, aclopSetModelDir)
NPUSIM_UNSIMULATED(aclopAttr*, aclopCreateAttr)
NPUSIM_UNSIMULATED(void, aclopDestroyAttr)
NPUSIM_UNSIMULATED(aclError, aclopExecuteV2)
