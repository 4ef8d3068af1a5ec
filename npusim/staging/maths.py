"""The functions of `math`, and the methods of numbers, that the scalar unit's operations can make up."""

import functools
import math
from collections.abc import Callable

from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.program import Opcode
from npusim.ir.values import Value, common_dtype, square_root
from npusim.isa.dtypes import DataType, float32, int32, int64, uint64


def _run_time(number: float, dtype: DataType) -> Value:
    return current().variable(dtype, number).load()


def _integer_dtype(name: str, *numbers: float) -> DataType:
    if (dtype := common_dtype(*numbers)).is_float():
        raise Fault("unsupported", f"{name} needs integers, but got a float")
    return dtype


def _gcd_of_two(a: int, b: int) -> int:
    builder, dtype = current(), _integer_dtype("math.gcd", a, b)
    larger, smaller = builder.variable(dtype, abs(a)), builder.variable(dtype, abs(b))
    with builder.loop_while(smaller.load):
        divisor = smaller.load()
        smaller.store(larger.load() % divisor)
        larger.store(divisor)
    return larger.load()


def _lcm_of_two(a: int, b: int) -> int:
    return abs(a // current().binary(Opcode.MAX, _gcd_of_two(a, b), 1) * b)


def _isqrt(n: Value) -> int:
    """The float's root is off by at most one."""
    if _integer_dtype("math.isqrt", n).bits > 32:
        raise Fault("unsupported", "math.isqrt of a run-time value takes at most 32 bits; write int(math.sqrt(n))")
    root = current().cast(square_root(n), int64)
    return current().cast(root - (root * root > n) + ((root + 1) * (root + 1) <= n), int32)


def _copysign(magnitude: float, sign: float) -> float:
    is_negative = _run_time(sign, float32).bitcast(int32) < 0
    return abs(magnitude * 1.0) * (1 - 2 * is_negative)


def _fmod(a: int, b: int) -> float:
    if common_dtype(a, b).is_float():
        raise Fault("unsupported", "math.fmod of run-time values needs integers; for floats write a - int(a / b) * b")
    return a % b * 1.0


def _hypot(*sides: float) -> float:
    return square_root(_run_time(sum(side * 1.0 * side for side in sides), common_dtype(float32, *sides)))


def _isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    larger, apart = current().binary(Opcode.MAX, abs(a), abs(b)), abs(a * 1.0 - b)
    return (a == b) | ((apart < math.inf) & ((apart <= rel_tol * larger) | (apart <= abs_tol)))


def _count_bits(opcode: Opcode, n: Value) -> int:
    _integer_dtype("a count of bits", n)
    magnitude = n if n.dtype is uint64 else abs(n.cast(int64))
    return current().compute(opcode, int64, [current().cast(magnitude, int64)], "integer")


FUNCTIONS: dict[object, Callable[..., object]] = {
    math.sqrt: square_root,
    math.isqrt: _isqrt,
    math.trunc: Value.__trunc__,
    math.ceil: Value.__ceil__,
    math.floor: Value.__floor__,
    math.fabs: lambda x: abs(x * 1.0),
    math.copysign: _copysign,
    math.fmod: _fmod,
    math.pow: lambda x, y: (x * 1.0) ** y,
    math.hypot: _hypot,
    math.degrees: lambda x: x * (180 / math.pi),
    math.radians: lambda x: x * (math.pi / 180),
    math.gcd: lambda *numbers: functools.reduce(_gcd_of_two, numbers, 0),
    math.lcm: lambda *numbers: functools.reduce(_lcm_of_two, numbers, 1),
    math.isclose: _isclose,
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: lambda x: abs(x) < math.inf,
}
METHODS: dict[str, Callable[[Value], object]] = {
    "bit_length": lambda n: 64 - _count_bits(Opcode.LEADING_ZEROS, n),
    "bit_count": lambda n: _count_bits(Opcode.COUNT_ONES, n),
}
