// The rounding that comes with the Matmul API's headers, and that kernels use for their own sizes.
#pragma once

namespace AscendC {

template <typename T> NPUSIM_INLINE T CeilT(T size, T step) { return Std::ceil_div(size, step); }
template <typename T> NPUSIM_INLINE T Ceil(T size, T step) { return CeilT(size, step); }
template <typename T> NPUSIM_INLINE T CeilAlign(T size, T step) { return CeilT(size, step) * step; }
template <typename T> NPUSIM_INLINE constexpr T Align(T size, T step) { return step ? Std::ceil_align(size, step) : 0; }

// As on a card, these cut their operands to 16 bits.
NPUSIM_INLINE uint16_t CeilDiv(uint16_t size, uint16_t step) { return CeilT(size, step); }
NPUSIM_INLINE uint16_t CeilAlign(uint16_t size, uint16_t step) { return CeilT(size, step) * step; }

}  // namespace AscendC
