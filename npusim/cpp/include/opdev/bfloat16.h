// The host's bfloat16.
#pragma once

#include <npusim/short_float.h>

namespace op {

struct bfloat16 {
    NPUSIM_SHORT_FLOAT(bfloat16, __bf16, value)
};

}  // namespace op
