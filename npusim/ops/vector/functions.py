"""Functions of expressions. Those made of several instructions work in float32 and round once, at the end."""

import functools
import math
from collections.abc import Callable, Sequence

from npusim.errors import InputError, unknown_name
from npusim.ops.vector.expression import (
    Expr,
    ExprLike,
    binary,
    compare,
    constant,
    storage_type,
    tensor,
    unary,
    unify,
    where,
)

__all__ = [
    "bitwise_xor", "ceil", "clip", "elu", "equal", "erf", "erfc", "exp", "expm1", "fast_gelu", "fast_reciprocal",
    "fast_rsqrt", "floor", "gelu", "hard_sigmoid", "hard_swish", "leaky_relu", "log", "log1p", "maximum", "minimum",
    "mish", "mod", "not_equal", "power", "reciprocal", "relu", "relu6", "rint", "round_away", "rsqrt", "shift_left",
    "shift_right", "sigmoid", "sign", "silu", "softplus", "sqrt", "square", "tanh", "trunc",
]  # fmt: skip


def in_float32(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """Give a function its first argument as float32, and its result that argument's own float type."""

    @functools.wraps(function)
    def widened(x: ExprLike, *arguments: object, **keywords: object) -> Expr:
        x = tensor(x)
        result = function(x.astype("float32"), *arguments, **keywords)
        return result.astype(x.dtype) if x.is_float else result

    return widened


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The coefficients, at least two, start with the constant term."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


exp, log, sqrt, relu = (functools.partial(unary, op) for op in ("exp", "ln", "sqrt", "relu"))
fast_rsqrt, fast_reciprocal = (functools.partial(unary, op) for op in ("rsqrt", "reciprocal"))
maximum, minimum = (functools.partial(binary, op) for op in ("max", "min"))
equal, not_equal = (functools.partial(compare, mode) for mode in ("EQ", "NE"))
floor, ceil, trunc, rint, round_away = (
    functools.partial(unary, "round", mode=mode) for mode in ("floor", "ceil", "trunc", "rint", "round")
)


def leaky_relu(x: ExprLike, slope: float = 0.01) -> Expr:
    return unary("leaky_relu", x, slope)


def shift_left(x: ExprLike, bits: int) -> Expr:
    return unary("shift_left", x, bits)


def shift_right(x: ExprLike, bits: int) -> Expr:
    return unary("shift_right", x, bits)


def bitwise_xor(a: ExprLike, b: ExprLike) -> Expr:
    a, b = unify(a, b)
    return (a | b) & ~(a & b)


def clip(x: ExprLike, low: ExprLike, high: ExprLike) -> Expr:
    return minimum(maximum(x, low), high)


def square(x: ExprLike) -> Expr:
    x = tensor(x)
    return binary("mul", x, x)


def reciprocal(x: ExprLike) -> Expr:
    return binary("div", 1, x)


@in_float32
def rsqrt(x: Expr) -> Expr:
    return 1 / sqrt(x)


def sign(x: ExprLike) -> Expr:
    x = tensor(x)
    return where(x > 0, 1, where(x < 0, -1, x))


def mod(a: ExprLike, b: ExprLike) -> Expr:
    """The remainder with the divisor's sign. Floats are computed in float32, and integers exactly."""
    a, b = unify(a, b)
    if not a.is_float:
        return _integer_mod(a, b)
    x, y = a.astype("float32"), b.astype("float32")
    return (x - floor(x / y) * y).astype(a.dtype)


def _integer_mod(a: Expr, b: Expr) -> Expr:
    """A divisor of 0 gives 0, as in NumPy."""
    wide = a.dtype in ("uint32", "int64", "uint64")
    rest, divisor = (a, b) if wide else (a.astype("int32"), b.astype("int32"))
    if divisor.op != "constant" or divisor.number == 0:
        divisor = where(equal(divisor, 0), 1, divisor)
    if wide:
        rest = binary("mod", rest, divisor)  # the scalar unit's, which has the sign of the dividend
    else:
        # A float32 quotient of 32 bits can be off by hundreds, which a second one takes off.
        for _ in range(2 if a.dtype == "int32" else 1):
            rest = rest - (rest / divisor).astype("int32", "rint") * divisor
    opposite = rest.astype("float32") * divisor.astype("float32") < 0
    return where(opposite, rest + divisor, rest).astype(a.dtype)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """Square and multiply, from the exponent's top bit down. A negative exponent rounds the result towards zero."""
    if isinstance(exponent.number, int) and exponent.op == "constant" and exponent.number > 0:
        result = base
        for bit in f"{exponent.number:b}"[1:]:
            result = square(result) * base if bit == "1" else square(result)
        return result
    kind = storage_type(exponent.dtype)
    bits, width = kind.bits - kind.is_signed(), 32 if exponent.dtype not in ("uint32", "int64", "uint64") else 64
    # Each bit in turn becomes the sign, since a product wraps round and not every chip can shift.
    rest = exponent.astype(f"int{width}") * 2 ** (width - bits)
    result = constant(1, base.dtype)
    for place in range(bits):
        factor = where(rest.astype("float32") < 0, base, 1)
        result, rest = square(result) * factor if place else factor, rest + rest
    return where((exponent < 0) & not_equal(abs(base), 1), 0, result) if kind.is_signed() else result


def power(x: ExprLike, y: ExprLike) -> Expr:
    """Floats are computed in float32, and integers exactly."""
    if isinstance(y, int | float) and y in (2, 3):
        x = tensor(x)
        return square(x) if y == 2 else square(x) * x
    x, y = unify(x, y)
    if not x.is_float:
        return _integer_power(x, y)
    base, exponent = x.astype("float32"), y.astype("float32")
    size = where(equal(exponent, 0), 1, exp(log(abs(base)) * exponent))
    parity = exponent - 2 * floor(exponent * 0.5)
    negative = where(equal(parity, 0), size, where(equal(parity, 1), -size, math.nan))
    return where(base < 0, negative, size).astype(x.dtype)


# Activations

_LARGEST_EXPONENT = 40.0  # its exponential can be squared in float32, and makes 1 + e equal e


@in_float32
def sigmoid(x: Expr) -> Expr:
    return 1 / (exp(-x) + 1)


@in_float32
def silu(x: Expr, beta: float = 1.0) -> Expr:
    return x / (exp(x * -beta) + 1)


def fast_gelu(x: ExprLike) -> Expr:
    return silu(x, 1.702)


@in_float32
def gelu(x: Expr, approximate: str = "tanh") -> Expr:
    """The tanh form, as Ascend's Gelu, or with approximate="none" the one with erf."""
    if approximate not in ("tanh", "none"):
        raise InputError(unknown_name("form of gelu", str(approximate), ("tanh", "none")))
    if approximate == "none":
        return x * 0.5 * erfc(x * -math.sqrt(0.5))
    return x / (exp((x * x * 0.044715 + 1) * x * -math.sqrt(8 / math.pi)) + 1)


@in_float32
def expm1(x: Expr) -> Expr:
    return where(abs(x) < 0.25, x * polynomial(x, [1 / math.factorial(n) for n in range(1, 7)]), exp(x) - 1)


@in_float32
def log1p(x: Expr) -> Expr:
    rounded = x + 1
    # Scaling by x / (rounded - 1) undoes the rounding of the sum.
    return where(equal(rounded, 1), x, log(rounded) * where(x < 1, x / (rounded - 1), 1))


@in_float32
def tanh(x: Expr) -> Expr:
    grown = expm1(minimum(x * 2, _LARGEST_EXPONENT))
    return grown / (grown + 2)


@in_float32
def softplus(x: Expr) -> Expr:
    return relu(x) + log1p(exp(-abs(x)))


@in_float32
def mish(x: Expr) -> Expr:
    grown = exp(minimum(x, _LARGEST_EXPONENT))
    ratio = grown * (grown + 2)
    return x * (ratio / (ratio + 2))


@in_float32
def elu(x: Expr, alpha: float = 1.0) -> Expr:
    return relu(x) + expm1(minimum(x, 0)) * alpha


@in_float32
def hard_sigmoid(x: Expr, slope: float = 1 / 6, offset: float = 0.5) -> Expr:
    return clip(x * slope + offset, 0, 1)


@in_float32
def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x)


def relu6(x: ExprLike) -> Expr:
    return clip(x, 0, 6)


@in_float32
def erfc(x: Expr) -> Expr:
    """Abramowitz and Stegun's formula 7.1.26, which is off by at most 1.5e-7."""
    t = 1 / (abs(x) * 0.3275911 + 1)
    tail = t * polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(-(x * x))
    return where(x < 0, 2 - tail, tail)


@in_float32
def erf(x: Expr) -> Expr:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(5)]
    return where(abs(x) < 0.4, x * polynomial(x * x, series), 1 - erfc(x))
