"""Scalar arithmetic as the chip does it, on Python numbers or on arrays with one lane per core."""

import functools
import operator
from collections.abc import Callable
from typing import cast

import numpy as np

from npusim.errors import Fault
from npusim.ir.program import COMPARISONS, Opcode
from npusim.isa import rounding
from npusim.isa.dtypes import DataType
from npusim.isa.enums import RoundMode
from npusim.isa.op import Lanes

Function = Callable[[Lanes, Lanes], Lanes]  # one of a single operand ignores the second
_Whole = int | np.ndarray
_WORD = 2**64 - 1


class _Unknown:
    """A value read back in a timing-only run. It has no hash, so it cannot be a control operand by accident."""

    __hash__ = None  # type: ignore[assignment]


UNKNOWN = cast(float, _Unknown())


def wrap(value: int, dtype: DataType) -> int:
    low = 0 if dtype.is_unsigned() else -(1 << dtype.bits - 1)
    return (value - low) % (1 << dtype.bits) + low


def convert(value: Lanes, dtype: DataType) -> Lanes:
    """Convert as C does. A float that does not fit an integer type wraps, and one that is not finite gives 0."""
    if not isinstance(value, np.ndarray):
        if dtype.is_float():
            return cast(float, dtype.numpy.type(value))
        return wrap(int(value) if type(value) is int or np.isfinite(value) else 0, dtype)
    if value.dtype.kind in "iu" or dtype.is_float():
        return value.astype(dtype.numpy)
    if (abs(value) < 2**31).all():
        return value.astype(np.int64).astype(dtype.numpy)
    return np.array([convert(lane, dtype) for lane in value.flat], dtype.numpy).reshape(value.shape)


def select(condition: Lanes, if_true: Lanes, if_false: Lanes, dtype: DataType) -> Lanes:
    if condition is UNKNOWN:
        return UNKNOWN
    if not isinstance(condition, np.ndarray):
        return if_true if condition else if_false
    if if_true is UNKNOWN or if_false is UNKNOWN:
        return UNKNOWN
    return np.where(condition, np.asarray(if_true, dtype.numpy), np.asarray(if_false, dtype.numpy))


def checked_index(index: Lanes, length: Lanes) -> Lanes:
    outside = (index < 0) | (index >= length)
    if outside.any() if isinstance(outside, np.ndarray) else outside:
        first = np.extract(outside, index)[0]
        raise Fault("out_of_bounds", f"the run-time index {first} is outside 0 to {length - 1}; the length is {length}")
    return index


@functools.cache
def meaning(opcode: Opcode, dtype: DataType) -> Function:
    """Return the operation for operands of `dtype`. Integers wrap, and divide towards zero."""
    if opcode in _BY_TYPE:
        return _BY_TYPE[opcode](dtype)
    if opcode in _ON_WORDS:
        return _on_word(_ON_WORDS[opcode])
    if opcode in COMPARISONS:
        return _truth(getattr(operator, opcode))
    return _ON_FLOATS[opcode] if dtype.is_float() else _wrapping(_ON_INTEGERS[opcode], dtype)


def _truth(compare: Callable[[Lanes, Lanes], bool | np.ndarray]) -> Function:
    def truth(a: Lanes, b: Lanes) -> Lanes:
        result = compare(a, b)
        return result.astype(np.int32) if type(result) is np.ndarray else int(result)

    return truth


def _bounds(dtype: DataType) -> tuple[int, int]:
    """Return an integer type's least value, and the first past its greatest."""
    low = wrap(1 << dtype.bits - 1, dtype) if dtype.is_signed() else 0
    return low, low + (1 << dtype.bits)


def _cast(dtype: DataType) -> Function:
    low, high = (0, 0) if dtype.is_float() else _bounds(dtype)
    return lambda value, _: value if type(value) is int and low <= value < high else convert(value, dtype)


def _wrapping(function: Callable[..., _Whole], dtype: DataType) -> Function:
    low, high = _bounds(dtype)

    def wrapping(a: Lanes, b: Lanes) -> Lanes:
        result = function(a, b)
        return result if type(result) is not int or low <= result < high else wrap(result, dtype)

    return wrapping


def _remainder(a: _Whole, b: _Whole) -> _Whole:
    if type(a) is int and type(b) is int and b:
        return a % abs(b) if a >= 0 else -(-a % abs(b))
    if not (b.all() if isinstance(b, np.ndarray) else b):
        raise Fault("out_of_bounds", "an integer is divided by zero")
    return np.fmod(a, b)


def _ceildiv(dtype: DataType) -> Function:
    """Each step wraps, as on the chip."""
    add, subtract, divide = (meaning(step, dtype) for step in (Opcode.ADD, Opcode.SUB, Opcode.DIV))
    return lambda a, b: divide(subtract(add(a, b), 1), b)


def _advance(dtype: DataType) -> Callable[..., _Whole]:
    bits, size = dtype.bits, dtype.sizeof()

    def advanced(address: _Whole, elements: _Whole) -> _Whole:
        if isinstance(elements, np.ndarray):
            elements = elements.astype(np.int64)
        elif elements >> 63 > 0:  # addresses have 64 bits, so a huge unsigned offset goes backwards
            elements -= 1 << 64
        return address + (elements * size if bits >= 8 else elements >> 1)

    return advanced


def _same_shape(result: np.ndarray, value: Lanes, dtype: DataType) -> Lanes:
    if isinstance(value, np.ndarray):
        return result
    return result[0] if dtype.is_float() else int(result[0])


def _bitcast(dtype: DataType) -> Function:
    def reinterpret(value: Lanes, _: Lanes) -> Lanes:
        lanes = np.array([value % (1 << dtype.bits)], f"u{dtype.sizeof()}") if type(value) is int else value
        return _same_shape(np.atleast_1d(lanes).view(dtype.numpy), value, dtype)

    return reinterpret


def _round(dtype: DataType) -> Callable[..., Lanes]:
    def rounded(value: Lanes, mode: int) -> Lanes:
        result = rounding.convert(np.atleast_1d(value), dtype, RoundMode(mode).rounding, saturate=False)
        return _same_shape(result, value, dtype)

    return rounded


def _on_word(count: Callable[[int], int]) -> Function:
    def apply(value: Lanes, _: Lanes) -> Lanes:
        if isinstance(value, np.ndarray):
            return np.array([count(lane & _WORD) for lane in value.ravel().tolist()], np.int64).reshape(value.shape)
        return count(int(value) & _WORD)

    return apply


def _sign_copies(word: int) -> int:
    magnitude = word ^ _WORD if word >> 63 else word
    return 63 - magnitude.bit_length() if magnitude else -1


_BY_TYPE: dict[Opcode, Callable[[DataType], Function]] = {
    Opcode.MOVE: lambda _: lambda value, _: value,
    Opcode.CAST: _cast,
    Opcode.BITCAST: _bitcast,
    Opcode.ROUND: _round,
    Opcode.CEILDIV: _ceildiv,
    Opcode.ADVANCE: _advance,
    Opcode.CHECK_INDEX: lambda _: checked_index,
}
_ON_WORDS: dict[Opcode, Callable[[int], int]] = {
    Opcode.COUNT_ONES: int.bit_count,
    Opcode.FIRST_ONE: lambda word: (word & -word).bit_length() - 1,
    Opcode.LEADING_ZEROS: lambda word: 64 - word.bit_length(),
    Opcode.SIGN_COPIES: _sign_copies,
}
_ON_FLOATS: dict[Opcode, Function] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.DIV: np.divide,
    Opcode.MIN: np.minimum,
    Opcode.MAX: np.maximum,
    Opcode.SQRT: lambda value, _: np.sqrt(np.abs(value)),  # the scalar unit drops the sign
}
_ON_INTEGERS: dict[Opcode, Callable[..., _Whole]] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.DIV: lambda a, b: (a - _remainder(a, b)) // b,
    Opcode.MOD: _remainder,
    Opcode.TRIPS: lambda span, step: (_remainder(span, step) != 0) + span // step,
    Opcode.MIN: lambda a, b: min(a, b) if type(a) is int and type(b) is int else np.minimum(a, b),
    Opcode.MAX: lambda a, b: max(a, b) if type(a) is int and type(b) is int else np.maximum(a, b),
    Opcode.AND: operator.and_,
    Opcode.OR: operator.or_,
    Opcode.XOR: operator.xor,
    Opcode.LSHIFT: lambda a, b: a << (b & 63),
    Opcode.RSHIFT: lambda a, b: a >> (b & 63),
}
