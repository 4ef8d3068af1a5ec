// Arithmetic of the scalar unit.
#pragma once

// The empty pack lets any other function of the same name win, be it the standard library's or the kernel's own.
template <class A, class B, class... None> NPUSIM_INLINE constexpr std::common_type_t<A, B> min(A a, B b, None...) {
    return b < a ? b : a;
}
template <class A, class B, class... None> NPUSIM_INLINE constexpr std::common_type_t<A, B> max(A a, B b, None...) {
    return a < b ? b : a;
}
template <class T, class... None> NPUSIM_INLINE constexpr std::enable_if_t<__is_arithmetic(T), T> abs(T x, None...) {
    if constexpr (__is_floating_point(T)) return __builtin_elementwise_abs(x);
    return x < 0 ? -x : x;
}
template <class T, class... None> NPUSIM_INLINE std::enable_if_t<__is_arithmetic(T), T> sqrt(T x, None...) {
    return __is_floating_point(T) && sizeof(T) <= 4 ? __builtin_sqrtf(x) : __builtin_sqrt(x);
}

namespace AscendC {

namespace Std {
template <class A, class B> NPUSIM_INLINE constexpr auto min(const A& a, const B& b) { return ::min(a, b); }
template <class A, class B> NPUSIM_INLINE constexpr auto max(const A& a, const B& b) { return ::max(a, b); }
template <class T> NPUSIM_INLINE T abs(T x) { return ::abs(x); }
template <class T> NPUSIM_INLINE T sqrt(T x) { return ::sqrt(x); }
template <class A, class B> NPUSIM_INLINE constexpr auto ceil_div(A a, B b) { return (a + b - 1) / b; }
template <class A, class B> NPUSIM_INLINE constexpr auto ceil_align(A a, B b) { return ceil_div(a, b) * b; }
}  // namespace Std

NPUSIM_INLINE constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return Std::ceil_div(a, b); }
NPUSIM_INLINE constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return Ceil(a, b); }
NPUSIM_INLINE constexpr uint32_t ConstCeil(uint32_t a, uint32_t b) { return Ceil(a, b); }
NPUSIM_INLINE constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return Std::ceil_align(a, b); }
NPUSIM_INLINE constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b ? Std::ceil_div(a, b) : 0; }

template <typename T> NPUSIM_INLINE float ToFloat(T x) { return x; }
NPUSIM_INLINE bfloat16_t ToBfloat16(float x) { return x; }
NPUSIM_INLINE float Cast(bfloat16_t x) { return x; }
NPUSIM_INLINE bfloat16_t Cast(float x) { return x; }
template <typename T, typename U, RoundMode mode> NPUSIM_INLINE U ScalarCast(T x) {
    return NPUSIM_QUERY(U, "asc.scalar_cast", x, NPUSIM_MAKE("DataType", npusim::dtype<U>),
                        NPUSIM_MAKE("RoundMode", mode));
}
template <typename T, typename U, RoundMode mode> NPUSIM_INLINE U Cast(T x) { return ScalarCast<T, U, mode>(x); }
template <typename T, typename U = uint64_t> NPUSIM_INLINE constexpr U GetScalarBitcodeValue(T x) {
    if constexpr (sizeof(T) == sizeof(U)) {
        return __builtin_bit_cast(U, x);
    } else {
        U bits = {};
        __builtin_memcpy(&bits, &x, min(sizeof(T), sizeof(U)));
        return bits;
    }
}

template <int bit> NPUSIM_INLINE int64_t ScalarGetCountOfValue(uint64_t x) {
    return NPUSIM_QUERY(int64_t, "asc.scalar_get_count_of_value", x, bit);
}
template <int bit> NPUSIM_INLINE int64_t ScalarGetSFFValue(uint64_t x) {
    return NPUSIM_QUERY(int64_t, "asc.scalar_get_sff_value", x, bit);
}
NPUSIM_INLINE int64_t ScalarCountLeadingZero(uint64_t x) {
    return NPUSIM_QUERY(int64_t, "asc.scalar_count_leading_zero", x);
}
NPUSIM_INLINE int64_t CountBitsCntSameAsSignBit(int64_t x) {
    return NPUSIM_QUERY(int64_t, "asc.count_bits_cnt_same_as_sign_bit", x);
}
template <int bit> NPUSIM_INLINE int64_t GetBitCount(uint64_t x) { return ScalarGetCountOfValue<bit>(x); }
template <int bit> NPUSIM_INLINE int64_t GetSFFValue(uint64_t x) { return ScalarGetSFFValue<bit>(x); }
NPUSIM_INLINE int64_t CountLeadingZero(uint64_t x) { return ScalarCountLeadingZero(x); }

// Each limit is also a call that fills a tensor with it.
#define NPUSIM_LIMIT(Name, of_integer, of_float)                                         \
    static NPUSIM_INLINE constexpr T Name() {                                            \
        return __builtin_bit_cast(T, Bits(__is_integral(T) ? of_integer : of_float));    \
    }                                                                                    \
    static NPUSIM_INLINE void Name(const LocalTensor<T>& dst, uint32_t count) { Duplicate(dst, Name(), count); }

template <typename T> class NumericLimits {
    using Bits = unsigned _BitInt(8 * sizeof(T));
    static constexpr int fraction_bits = __is_same(T, half)         ? 10
                                         : __is_same(T, bfloat16_t) ? 7
                                         : sizeof(T) == 4           ? 23
                                                                    : 52;
    static constexpr uint64_t top = 1ul << (8 * sizeof(T) - 1), sign = __is_signed(T) ? top : 0;
    static constexpr uint64_t smallest_normal = 1ul << fraction_bits, infinity = top - smallest_normal;

public:
    NPUSIM_LIMIT(Max, sign - 1, infinity - 1)
    NPUSIM_LIMIT(Lowest, sign, sign | (infinity - 1))
    NPUSIM_LIMIT(Min, sign, smallest_normal)
    NPUSIM_LIMIT(DeNormMin, 0, 1)
    NPUSIM_LIMIT(Infinity, 0, infinity)
    NPUSIM_LIMIT(NegativeInfinity, 0, sign | infinity)
    NPUSIM_LIMIT(QuietNaN, 0, infinity | smallest_normal / 2)
    NPUSIM_LIMIT(SignalingNaN, 0, infinity | smallest_normal / 4)
};

}  // namespace AscendC
