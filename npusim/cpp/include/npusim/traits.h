// Huawei's names for parts of the standard library.
#pragma once

namespace AscendC {

namespace Std {
using std::add_cv, std::add_cv_t, std::add_lvalue_reference, std::add_lvalue_reference_t, std::add_rvalue_reference;
using std::add_rvalue_reference_t, std::add_volatile, std::add_volatile_t, std::remove_volatile, std::remove_volatile_t;
using std::add_const, std::add_const_t, std::add_pointer, std::add_pointer_t, std::bool_constant, std::conditional;
using std::conditional_t, std::decay, std::decay_t, std::enable_if, std::enable_if_t, std::false_type;
using std::integral_constant, std::is_array, std::is_base_of, std::is_base_of_v, std::is_class, std::is_class_v;
using std::is_const, std::is_const_v, std::is_convertible, std::is_convertible_v, std::is_floating_point;
using std::is_floating_point_v, std::is_integral, std::is_integral_v, std::is_pointer, std::is_pointer_v;
using std::is_reference, std::is_reference_v, std::is_same, std::is_same_v, std::is_void, std::is_void_v;
using std::remove_const, std::remove_const_t, std::remove_cv, std::remove_cv_t, std::remove_pointer;
using std::remove_pointer_t, std::remove_reference, std::remove_reference_t, std::true_type, std::void_t;

template <class T> using remove_cvref_t = remove_cv_t<remove_reference_t<T>>;
template <size_t value> using Int = integral_constant<size_t, value>;
template <class T, class... Choice> inline constexpr bool is_one_of_v = (is_same_v<T, Choice> || ...);
template <class T, class... Choice> using is_one_of = bool_constant<is_one_of_v<T, Choice...>>;
template <class...> inline constexpr bool always_false_v = false;
template <class T> T&& declval() noexcept;
template <class T> NPUSIM_INLINE constexpr T&& forward(remove_reference_t<T>& x) { return static_cast<T&&>(x); }
template <class T> NPUSIM_INLINE constexpr auto&& move(T&& x) { return static_cast<remove_reference_t<T>&&>(x); }
}  // namespace Std

using TrueType = std::true_type;
using FalseType = std::false_type;
template <class T, class U> struct IsSameType : std::is_same<T, U> {};
template <bool test, class IfTrue, class IfFalse> struct Conditional : std::conditional<test, IfTrue, IfFalse> {};
template <class T> using PrimT = T;
template <class T> struct SizeOfBits { static constexpr uint32_t value = __is_same(T, int4b_t) ? 4 : 8 * sizeof(T); };
template <class T, class... Choice> NPUSIM_INLINE constexpr bool SupportType() {
    return Std::is_one_of_v<T, Choice...>;
}

}  // namespace AscendC
