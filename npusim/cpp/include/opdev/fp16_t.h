// The host's half-precision float.
#pragma once

#include <npusim/short_float.h>

namespace op {

struct fp16_t {
    NPUSIM_SHORT_FLOAT(fp16_t, _Float16, val)
    constexpr fp16_t(const uint16_t& bits) : val(bits) {}  // as in CANN, this one type gives the bits
    float toFloat() const { return *this; }
    double toDouble() const { return *this; }
};

}  // namespace op
