"""pyasc's scalar instructions: bit counts of 64-bit words, and casts with a rounding mode."""

from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.program import Opcode
from npusim.isa.dtypes import DataType, float16, float32, int32, int64
from npusim.isa.enums import RoundMode

_CAST_MODES = {
    int32: (RoundMode.CAST_RINT, RoundMode.CAST_ROUND, RoundMode.CAST_FLOOR, RoundMode.CAST_CEIL),
    float16: (RoundMode.CAST_ODD,),
}


def _count(opcode: Opcode, value: int) -> int:
    return current().compute(opcode, int64, [current().cast(value, int64)], "integer")


def _ones_where(value: int, bit: int) -> int:
    if not isinstance(bit, int) or bit not in (0, 1):
        raise Fault("unsupported", "count_value must be the constant 0 or 1")
    return value if bit else ~current().cast(value, int64)


def scalar_get_count_of_value(value_in: int, count_value: int) -> int:
    return _count(Opcode.COUNT_ONES, _ones_where(value_in, count_value))


def scalar_get_sff_value(value_in: int, count_value: int) -> int:
    """Return the place of the lowest bit that equals `count_value`, or -1."""
    return _count(Opcode.FIRST_ONE, _ones_where(value_in, count_value))


def scalar_count_leading_zero(value_in: int) -> int:
    return _count(Opcode.LEADING_ZEROS, value_in)


def count_bits_cnt_same_as_sign_bit(value_in: int) -> int:
    """Return how many bits after the sign bit equal it, or -1 if all do."""
    return _count(Opcode.SIGN_COPIES, value_in)


def scalar_cast(value_in: float, dtype: DataType, round_mode: RoundMode) -> int:
    """Round a float32 to int32 or float16."""
    if round_mode not in _CAST_MODES.get(dtype, ()):
        forms = " or ".join(f"{to} with {', '.join(mode.name for mode in modes)}" for to, modes in _CAST_MODES.items())
        raise Fault("unsupported", f"scalar_cast gives {forms}; it does not give {dtype} with {round_mode.name}")
    return current().compute(Opcode.ROUND, dtype, [current().cast(value_in, float32), round_mode], "float")
