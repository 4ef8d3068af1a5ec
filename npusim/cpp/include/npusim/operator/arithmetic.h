// The helpers that CANN gives the operators of its own repositories, for host code and kernels alike.
#pragma once

#include <cstdint>

namespace Ops::Base {

template <class T> constexpr T FloorDiv(T x, T y) { return y ? x / y : x; }
template <class T> constexpr T CeilDiv(T x, T y) { return y ? x / y + (x % y && (x < 0) == (y < 0)) : x; }
template <class T> constexpr T FloorAlign(T x, T step) { return step ? x / step * step : 0; }
template <class T> constexpr T CeilAlign(T x, T step) { return CeilDiv(x, step) * step; }

constexpr uint32_t GetUbBlockSize() { return 32; }
constexpr uint32_t GetVRegSize() { return 256; }

}  // namespace Ops::Base
