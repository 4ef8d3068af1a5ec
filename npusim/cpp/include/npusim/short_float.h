// What the host's 16-bit floats, op::fp16_t and op::bfloat16, have in common. They compute in float, and then round.
#pragma once

#include <cstdint>
#include <type_traits>

// Each is a template, so that a number of another type makes the operation one of floats, and not an ambiguous one.
#define NPUSIM_SHORT_FLOAT_OPERATOR(Type, sign)                                                  \
    template <class T> friend std::enable_if_t<__is_same(T, Type), T> operator sign(T a, T b) {  \
        return float(a) sign float(b);                                                           \
    }                                                                                            \
    Type& operator sign##=(Type other) { return *this = *this sign other; }

#define NPUSIM_SHORT_FLOAT(Type, Native, bits)                                                   \
    uint16_t bits = 0;                                                                           \
    constexpr Type() = default;                                                                  \
    template <class T, class = std::enable_if_t<std::is_convertible_v<T, double>>>               \
    Type(const T& number) : bits(__builtin_bit_cast(uint16_t, Native(double(number)))) {}        \
    operator float() const { return __builtin_bit_cast(Native, bits); }                          \
    Type operator-() const { return -float(*this); }                                             \
    NPUSIM_SHORT_FLOAT_OPERATOR(Type, +)                                                         \
    NPUSIM_SHORT_FLOAT_OPERATOR(Type, -)                                                         \
    NPUSIM_SHORT_FLOAT_OPERATOR(Type, *)                                                         \
    NPUSIM_SHORT_FLOAT_OPERATOR(Type, /)
