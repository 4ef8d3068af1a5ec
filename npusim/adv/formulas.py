"""The elementwise functions, each as an expression of about as many instructions as Huawei's library takes.

None selects between two tensors, since that instruction keeps the top of UB for itself.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from npusim.adv.steps import FLOATS
from npusim.ops.vector import Expr, expr
from npusim.ops.vector.functions import in_float32, polynomial

_PI_PARTS = (3.140625, 0.0009670257568359375, math.pi - 3.140625 - 0.0009670257568359375)
# Fitted to erf(x) / x up to 3.9, and to tan(x) / x * (pi^2 / 4 - x^2) up to pi / 2, as functions of x^2.
_ERF_ABOVE = (1.12837915, 0.189663534, 0.0526671347, 0.00373808274, 0.000285035249, 2.06621225e-06)
_ERF_BELOW = (1.0, 0.501417714, 0.113817138, 0.0149137427, 0.00115727451, 3.8265928e-05)
_TANGENT = (2.46740102, -0.177531346, -0.00435168388, -0.000166314977, -9.9341849e-06)
_HUGE = 2.0**100
_LARGE = 1e9  # from here on, 1 + x * x is x * x
_SHIFT = 6  # the gamma functions' asymptotic series start this far up
_GELU_CUBE, _GELU_SCALE = 0.044715, math.sqrt(8 / math.pi)


class Function(NamedTuple):
    """`expression` takes the sources, and then any numbers and options."""

    expression: Callable[..., Expr]
    buffers: tuple[int, int]  # the library's scratch memory, in sizes of a source: of 16 bits, and of 32 bits
    sources: int = 1
    in_place: bool = False  # whether dst may be a source
    dtypes: tuple[str, ...] = FLOATS


@in_float32
def _tan(x: Expr) -> Expr:
    turns = expr.rint(x * (1 / math.pi))
    for part in _PI_PARTS:
        x = x + turns * -part
    half, rest = _PI_PARTS[0] / 2, (math.pi - _PI_PARTS[0]) / 2
    return x * polynomial(x * x, _TANGENT) / ((x + half + rest) * (half - x + rest))


def _sign(x: Expr) -> Expr:
    return expr.clip(x * _HUGE * _HUGE, -1, 1)


def _exact_sign(x: Expr) -> Expr:
    one = expr.constant(1, x.dtype)
    return expr.where(x > 0, one, 0) - expr.where(x < 0, one, 0)


def _arctangent(t: Expr) -> Expr:
    """For t from -1 to 1. Halving the angle brings it to where the series converges quickly."""
    half = t / (expr.sqrt(t * t + 1) + 1)
    return half * polynomial(half * half, [2 * (-1) ** n / (2 * n + 1) for n in range(8)])


@in_float32
def _atan(x: Expr) -> Expr:
    x = expr.clip(x, -_LARGE, _LARGE)
    return _arctangent(x / (expr.sqrt(x * x + 1) + 1)) * 2


@in_float32
def _acos(x: Expr) -> Expr:
    return _arctangent(expr.sqrt(1 - x) / (expr.sqrt(x + 1) + math.sqrt(2))) * 4


@in_float32
def _asinh(x: Expr) -> Expr:
    size = expr.minimum(abs(x), _LARGE)
    excess = expr.log(expr.maximum(abs(x) * (1 / _LARGE), 1))
    return (expr.log(expr.sqrt(size * size + 1) + size) + excess) * _sign(x)


@in_float32
def _erfc(x: Expr) -> Expr:
    """Abramowitz and Stegun's formula 7.1.26."""
    t = 1 / (abs(x) * 0.3275911 + 1)
    tail = t * polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * expr.exp(-(x * x))
    sign = _sign(x)
    return tail * sign + (1 - sign)


def _reflected(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return 1 where x is negative, the positive argument that stands in for x, and an angle that is harmless else."""
    negative = expr.relu(_sign(-x))
    return negative, abs(x) + negative, ((x - expr.rint(x)) * negative + (1 - negative) * 0.5) * math.pi


@in_float32
def _lgamma(x: Expr) -> Expr:
    negative, z, angle = _reflected(x)
    far = z + _SHIFT
    value = (far - 0.5) * expr.log(far) - far + polynomial(1 / (far * far), [1 / 12, -1 / 360, 1 / 1260]) / far
    for step in range(0, _SHIFT, 2):
        value = value - expr.log((z + step) * (z + (step + 1)))
    mirror = math.log(math.pi) - expr.log(abs(expr.sin(angle)))
    return (value + math.log(2 * math.pi) / 2) * (negative * -2 + 1) + mirror * negative


@in_float32
def _digamma(x: Expr) -> Expr:
    negative, z, angle = _reflected(x)
    inverse = 1 / (z + _SHIFT)
    value = expr.log(z + _SHIFT) - inverse * polynomial(inverse, [1 / 2, 1 / 12, 0, -1 / 120, 0, 1 / 252])
    for step in range(_SHIFT):
        value = value - 1 / (z + step)
    return value - negative * math.pi / _tan(angle)


@in_float32
def _tanh(x: Expr) -> Expr:
    grown = expr.exp(expr.clip(x, -9, 9) * 2)
    return (grown - 1) / (grown + 1)


@in_float32
def _sinh(x: Expr) -> Expr:
    return expr.exp(x - math.log(2)) - expr.exp(-math.log(2) - x)


@in_float32
def _acosh(x: Expr) -> Expr:
    return expr.log(expr.sqrt(x + 1) * expr.sqrt(x - 1) + x)


@in_float32
def _atanh(x: Expr) -> Expr:
    return expr.log((x + 1) / (1 - x)) * 0.5


@in_float32
def _erf(x: Expr) -> Expr:
    x = expr.clip(x, -3.9, 3.9)
    square = x * x
    return x * polynomial(square, _ERF_ABOVE) / polynomial(square, _ERF_BELOW)


def _exp(x: Expr, degree: int = 10) -> Expr:
    if not degree:
        return expr.exp(x)
    wide = x.astype("float32")
    whole = expr.floor(wide)
    series = polynomial(wide - whole, [1 / math.factorial(n) for n in range(degree + 1)])
    return (series * expr.exp(whole)).astype(x.dtype)


@in_float32
def _fmod(x: Expr, y: Expr) -> Expr:
    y = y.astype("float32")
    return x - expr.trunc(x / y) * y


def _power(x: Expr, y: Expr) -> Expr:
    if not x.is_float:
        return expr.power(x, y)
    base, exponent = x.astype("float32"), y.astype("float32")
    size = expr.exp(expr.log(abs(base)) * exponent)
    size = expr.where(expr.equal(abs(base), 1), 1, expr.where(expr.equal(exponent, 0), 1, size))
    parity = exponent - 2 * expr.floor(exponent * 0.5)
    sign = expr.where(expr.equal(parity * (parity - 1), 0), parity * -2 + 1, math.nan)
    return (size * expr.where(base < 0, sign, 1)).astype(x.dtype)


def _axpy(x: Expr, y: Expr, scalar: float = 1.0) -> Expr:
    return (x.astype("float32") * scalar + y).astype(y.dtype)


def _swish(x: Expr, beta: float = 1.0) -> Expr:
    return x / (expr.exp(x * -beta) + 1)


def _gelu(x: Expr, divide: Callable[[Expr, Expr], Expr]) -> Expr:
    """Neither exponent is positive, so float16 does not overflow."""
    y = (x * x * _GELU_CUBE + 1) * x * _GELU_SCALE
    return divide(expr.exp(expr.minimum(y, 0)) * x, expr.exp(-abs(y)) + 1)


def _faster_gelu(x: Expr, divide: Callable[[Expr, Expr], Expr]) -> Expr:
    return divide(x, expr.exp(x * -1.702) + 1)


def _faster_gelu_v2(x: Expr, divide: Callable[[Expr, Expr], Expr]) -> Expr:
    size = expr.square(expr.minimum(abs(x * 0.7071), 1.769) - 1.769) * -0.1444 + 0.5
    nonzero = x + 1e-12
    return (divide(nonzero, abs(nonzero)) * size + 0.5) * x


def _with_modes(form: Callable[[Expr, Callable[[Expr, Expr], Expr]], Expr]) -> Function:
    def expression(x: Expr, high_precision: bool = True, high_performance: bool = False) -> Expr:
        def divide(a: Expr, b: Expr) -> Expr:
            return a * expr.fast_reciprocal(b) if high_performance else a / b

        return form(x.astype("float32") if high_precision else x, divide).astype(x.dtype)

    return Function(expression, (6, 3), in_place=True)


def _gated(gate: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda x, y, *numbers: (gate(y.astype("float32"), *numbers) * x).astype(x.dtype)


def _short_gelu(x: Expr) -> Expr:
    return x / (expr.exp((x * x + 1 / _GELU_CUBE) * x * -(_GELU_CUBE * _GELU_SCALE)) + 1)


FUNCTIONS = {
    "sin": Function(expr.sin, (8, 3), in_place=True),
    "cos": Function(expr.cos, (8, 3), in_place=True),
    "tan": Function(_tan, (10, 4)),
    "asin": Function(expr.asin, (6, 2)),
    "acos": Function(_acos, (6, 2)),
    "atan": Function(_atan, (12, 5)),
    "sinh": Function(_sinh, (4, 1)),
    "cosh": Function(expr.cosh, (6, 2)),
    "tanh": Function(_tanh, (4, 1), in_place=True),
    "asinh": Function(_asinh, (3, 3)),
    "acosh": Function(_acosh, (2, 1)),
    "atanh": Function(_atanh, (4, 1)),
    "erf": Function(_erf, (8, 3), in_place=True),
    "erfc": Function(_erfc, (16, 7)),
    "lgamma": Function(_lgamma, (13, 8)),
    "digamma": Function(_digamma, (16, 7)),
    "exp": Function(_exp, (8, 3)),
    "log": Function(expr.log, (0, 0), in_place=True),
    "log2": Function(in_float32(lambda x: expr.log(x) * math.log2(math.e)), (2, 0), in_place=True),
    "log10": Function(lambda x: expr.log(x) * math.log10(math.e), (0, 0), in_place=True),
    "ceil": Function(expr.ceil, (2, 1), in_place=True),
    "floor": Function(expr.floor, (2, 0), in_place=True),
    "trunc": Function(expr.trunc, (2, 1), in_place=True),
    "round": Function(expr.rint, (1, 0), in_place=True),
    "frac": Function(in_float32(lambda x: x - expr.trunc(x)), (4, 0)),
    "sign": Function(_exact_sign, (3, 3), in_place=True),
    "clamp_max": Function(lambda x, limit=0: expr.minimum(x, limit), (1, 1), in_place=True),
    "clamp_min": Function(lambda x, limit=0: expr.maximum(x, limit), (1, 1), in_place=True),
    "fmod": Function(_fmod, (8, 0), 2),
    "power": Function(_power, (14, 6), 2, dtypes=(*FLOATS, "int32")),
    "xor": Function(expr.bitwise_xor, (1, 1), 2, dtypes=("int16", "uint16")),
    "axpy": Function(_axpy, (4, 1), 2, in_place=True),
    "sigmoid": Function(lambda x: 1 / (expr.exp(-x) + 1), (1, 1), in_place=True),
    "swish": Function(_swish, (0, 0)),
    "gelu": _with_modes(_gelu),
    "faster_gelu": _with_modes(_faster_gelu),
    "faster_gelu_v2": _with_modes(_faster_gelu_v2),
    "swiglu": Function(_gated(_swish), (6, 0), 2),
    "geglu": Function(_gated(_short_gelu), (4, 0), 2),
    "reglu": Function(_gated(expr.relu), (6, 0), 2, dtypes=(*FLOATS, "bfloat16")),
    "quant": Function(
        lambda x, scale=1.0, offset=0.0: (x.astype("float16") * scale + offset).astype("int8", "rint"), (2, 2)
    ),
}
