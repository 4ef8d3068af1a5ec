// All that an operator's host code takes from CANN. CANN's own include paths lead here; see operators/headers.py.
#pragma once

// A kernel may include the header of its tiling struct; kernel.h has the macros for that.
#ifndef NPUSIM_OPERATOR_KERNEL
#include <algorithm>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <npusim/host.h>
#include <tiling/tiling_api.h>
#include <npusim/generated/graph_types.h>
#include <securec.h>
#include <npusim/operator/graph.h>
#include <npusim/operator/tensors.h>
#include <npusim/operator/platform.h>
#include <npusim/operator/contexts.h>
#include <npusim/operator/log.h>
#include <npusim/operator/definition.h>
#include <npusim/operator/tiling_struct.h>
#include <npusim/operator/template_key.h>
#include <npusim/operator/arithmetic.h>
#include <npusim/operator/base.h>
#endif
