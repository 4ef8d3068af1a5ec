"""Scalar arithmetic as the chip does it, on Python numbers or on arrays with one lane per core."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.errors import Fault
from npusim.isa.dtypes import DataType

Function = Callable[[Any, Any], Any]

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
INTEGER_ONLY = ("and_", "or_", "xor", "lshift", "rshift", "mod", "ceildiv")


class _Unknown:
    """A value read back in a timing-only run. It has no hash, so it cannot steer by accident."""

    __hash__ = None  # type: ignore[assignment]


UNKNOWN = _Unknown()


def _remainder(a: Any, b: Any) -> Any:
    if not (b if type(b) is int else b.all()):
        raise Fault("out_of_bounds", "an integer is divided by zero")
    if type(a) is int and type(b) is int:
        return abs(a) % abs(b) * (-1 if a < 0 else 1)
    return np.fmod(a, b)


def _quotient(a: Any, b: Any) -> Any:
    return (a - _remainder(a, b)) // b


def _trips(span: Any, step: Any) -> Any:
    """How often range(0, span, step) goes round; not above zero if it does not."""
    return (_remainder(span, step) != 0) + span // step


def _extreme(for_numbers: Function, for_arrays: Function) -> Function:
    return lambda a, b: for_numbers(a, b) if type(a) is int and type(b) is int else for_arrays(a, b)


_INTEGER: dict[str, Function] = {
    "div": _quotient,
    "mod": _remainder,
    "min": _extreme(min, np.minimum),
    "max": _extreme(max, np.maximum),
    "lshift": lambda a, b: a << (b & 63),
    "rshift": lambda a, b: a >> (b & 63),
    "trips": _trips,
}
_FLOAT: dict[str, Function] = {"div": np.divide, "min": np.minimum, "max": np.maximum}


def wrap(value: int, dtype: DataType) -> int:
    low = 0 if dtype.is_unsigned() else -(1 << dtype.bits - 1)
    return (value - low) % (1 << dtype.bits) + low


@functools.cache
def binary(name: str, dtype: DataType) -> Function:
    """Return the operation for two operands of `dtype`. Integers wrap, and divide towards zero."""
    if name in COMPARISONS:
        compare = getattr(operator, name)

        def truth(a: Any, b: Any) -> Any:
            result = compare(a, b)
            return result.astype(np.int32) if type(result) is np.ndarray else int(result)

        return truth
    if dtype.is_float():
        return _FLOAT.get(name) or getattr(operator, name)
    if name == "ceildiv":  # each step wraps, as on the chip
        add, subtract, divide = (binary(step, dtype) for step in ("add", "sub", "div"))
        return lambda a, b: divide(subtract(add(a, b), 1), b)
    function = _INTEGER.get(name) or getattr(operator, name)
    low = wrap(1 << dtype.bits - 1, dtype) if dtype.is_signed() else 0
    high = low + (1 << dtype.bits)

    def wrapping(a: Any, b: Any) -> Any:
        result = function(a, b)
        return result if type(result) is not int or low <= result < high else wrap(result, dtype)

    return wrapping


@functools.cache
def cast(dtype: DataType) -> Function:
    def convert(value: Any, _: Any) -> Any:
        if type(value) is np.ndarray:
            if value.dtype.kind not in "iu" and not dtype.is_float() and not (abs(value) < 2**31).all():
                # NumPy leaves a float that is out of range undefined.
                return np.array([convert(x, 0) for x in value.flat], dtype.numpy).reshape(value.shape)
            return (value if value.dtype.kind in "iu" or dtype.is_float() else value.astype(np.int64)).astype(
                dtype.numpy
            )
        if dtype.is_float():
            return dtype.numpy.type(value)
        return wrap(int(value) if type(value) is int or np.isfinite(value) else 0, dtype)

    return convert


@functools.cache
def advance(dtype: DataType) -> Function:
    """Return the operation that moves a 64-bit byte address on by a number of elements."""
    bits, size = dtype.bits, dtype.sizeof()

    def advanced(address: Any, elements: Any) -> Any:
        if type(elements) is np.ndarray:
            elements = elements.astype(np.int64)
        return address + (elements * size if bits >= 8 else elements >> 1)

    return advanced


def move(value: Any, _: Any) -> Any:
    return value


def choose(condition: Any, if_true: Any, if_false: Any, dtype: DataType) -> Any:
    if condition is UNKNOWN:
        return UNKNOWN
    if type(condition) is not np.ndarray:
        return if_true if condition else if_false
    if if_true is UNKNOWN or if_false is UNKNOWN:
        return UNKNOWN
    return np.where(condition, if_true, if_false).astype(dtype.numpy, copy=False)


def unless_unknown(function: Function) -> Function:
    return lambda a, b: UNKNOWN if a is UNKNOWN or b is UNKNOWN else function(a, b)
