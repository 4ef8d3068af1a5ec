"""pyasc's scalar instructions: bit counts of 64-bit words, and casts with a rounding mode."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.asc.enums import RoundMode
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa import rounding
from npusim.isa.dtypes import DataType, bfloat16, float16, float32, int32, int64

_WORD = 2**64 - 1


def _on_word(count: Callable[[int], int]) -> Callable[[Any], Any]:
    def apply(value: Any, _: Any) -> Any:
        if type(value) is np.ndarray:
            return np.array([count(lane & _WORD) for lane in value.ravel().tolist()], np.int64).reshape(value.shape)
        return count(value & _WORD)

    return lambda value: current()._compute(apply, (current().cast(value, int64), 0), int64, "integer", "other")


def _sign_copies(word: int) -> int:
    magnitude = word ^ _WORD if word >> 63 else word
    return 63 - magnitude.bit_length() if magnitude else -1


_count_ones = _on_word(int.bit_count)
_first_one = _on_word(lambda word: (word & -word).bit_length() - 1)
_leading_zeros = _on_word(lambda word: 64 - word.bit_length())
_leading_sign_copies = _on_word(_sign_copies)


def _ones_where(value: Any, bit: Any) -> Any:
    if not isinstance(bit, int) or bit not in (0, 1):
        raise Fault("unsupported", "count_value must be the constant 0 or 1")
    return value if bit else ~current().cast(value, int64)


def scalar_get_count_of_value(value_in: Any, count_value: int) -> Any:
    return _count_ones(_ones_where(value_in, count_value))


def scalar_get_sff_value(value_in: Any, count_value: int) -> Any:
    """Return the place of the lowest bit that equals `count_value`, or -1."""
    return _first_one(_ones_where(value_in, count_value))


def scalar_count_leading_zero(value_in: Any) -> Any:
    return _leading_zeros(value_in)


def count_bits_cnt_same_as_sign_bit(value_in: Any) -> Any:
    """Return how many bits after the sign bit equal it, or -1 if all do."""
    return _leading_sign_copies(value_in)


def scalar_cast(value_in: Any, dtype: DataType, round_mode: RoundMode) -> Any:
    """Round a float32 to int32, float16 or bfloat16."""
    if dtype not in (int32, float16, bfloat16) or (dtype is int32 and round_mode is RoundMode.CAST_ODD):
        raise Fault("unsupported", f"scalar_cast does not turn a float32 into {dtype} with {round_mode.name}")
    operands = current().cast(value_in, float32), 0
    return current()._compute(rounding.scalar_converter(dtype, round_mode.rounding), operands, dtype, "float", "other")
