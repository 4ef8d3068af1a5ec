"""Trigonometric, hyperbolic and gamma functions of expressions, from range reduction and series."""

import math

from npusim.ops.vector.expression import Expr, where
from npusim.ops.vector.functions import exp, expm1, floor, in_float32, log, log1p, minimum, polynomial, rint, sqrt

# Pi in parts with few bits each, whose products with a whole number of turns are exact.
_PI_PARTS = (3.140625, 0.0009670257568359375, math.pi - 3.140625 - 0.0009670257568359375)
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)]
_ARCTANGENT = [(-1) ** n / (2 * n + 1) for n in range(8)]
_HUGE = 1e9  # from here on, 1 + x * x is x * x
_SHIFT = 6  # the gamma functions' asymptotic series start this far up


def _sine(x: Expr, turns: Expr, whole: Expr) -> Expr:
    """Return sin(x - turns * pi), negated where `whole` is odd."""
    for part in _PI_PARTS:
        x = x + turns * -part
    return x * polynomial(x * x, _SINE) * (floor(whole * 0.5) * 4 + whole * -2 + 1)


@in_float32
def sin(x: Expr) -> Expr:
    turns = rint(x * (1 / math.pi))
    return _sine(x, turns, turns)


@in_float32
def cos(x: Expr) -> Expr:
    whole = rint(x * (1 / math.pi) + 0.5)
    return _sine(x, whole - 0.5, whole)


@in_float32
def tan(x: Expr) -> Expr:
    return sin(x) / cos(x)


def _with_sign(size: Expr, x: Expr) -> Expr:
    return where(x < 0, -size, size)


def _twice_arctangent(t: Expr) -> Expr:
    """For t from -1 to 1. Halving the angle brings it to where the series converges quickly."""
    half = t / (sqrt(t * t + 1) + 1)
    return half * polynomial(half * half, _ARCTANGENT) * 4


@in_float32
def atan(x: Expr) -> Expr:
    size = minimum(abs(x), _HUGE)
    return _with_sign(_twice_arctangent(size / (sqrt(size * size + 1) + 1)), x)


@in_float32
def asin(x: Expr) -> Expr:
    return _twice_arctangent(x / (sqrt((1 - x) * (x + 1)) + 1))


@in_float32
def acos(x: Expr) -> Expr:
    angle = _twice_arctangent(sqrt((1 - abs(x)) / (abs(x) + 1)))
    return where(x < 0, math.pi - angle, angle)


@in_float32
def sinh(x: Expr) -> Expr:
    grown = expm1(abs(x))
    return _with_sign((grown + where(grown < _HUGE, grown / (grown + 1), 1)) * 0.5, x)


@in_float32
def cosh(x: Expr) -> Expr:
    half = exp(abs(x) - math.log(2))
    return half + 0.25 / half


@in_float32
def asinh(x: Expr) -> Expr:
    size = abs(x)
    near = log1p(size + size * size / (sqrt(size * size + 1) + 1))
    return _with_sign(where(size < _HUGE, near, log(size) + math.log(2)), x)


@in_float32
def acosh(x: Expr) -> Expr:
    above = x - 1
    return where(x < _HUGE, log1p(above + sqrt(above) * sqrt(x + 1)), log(x) + math.log(2))


@in_float32
def atanh(x: Expr) -> Expr:
    return _with_sign(log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x)


def _reflected(x: Expr) -> tuple[Expr, Expr]:
    """Return the positive argument that stands in for x, and pi times x's distance from a whole number."""
    return where(x < 0, 1 - x, x), (x - rint(x)) * math.pi


@in_float32
def lgamma(x: Expr) -> Expr:
    z, angle = _reflected(x)
    small = minimum(z, _SHIFT)
    product = small
    for step in range(1, _SHIFT):
        product = product * (small + step)
    far = where(z < _SHIFT, z + _SHIFT, z)
    stirling = (far - 0.5) * log(far) - far + polynomial(1 / (far * far), [1 / 12, -1 / 360, 1 / 1260]) / far
    value = stirling + math.log(2 * math.pi) / 2 - where(z < _SHIFT, log(product), 0)
    return where(x < 0, math.log(math.pi) - log(abs(sin(angle))) - value, value)


@in_float32
def digamma(x: Expr) -> Expr:
    z, angle = _reflected(x)
    inverse = 1 / (z + _SHIFT)
    value = log(z + _SHIFT) - inverse * polynomial(inverse, [1 / 2, 1 / 12, 0, -1 / 120, 0, 1 / 252])
    for step in range(_SHIFT):
        value = value - 1 / (z + step)
    return where(x < 0, value - math.pi / tan(angle), value)
