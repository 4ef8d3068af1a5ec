"""Where the high-level functions keep their intermediate values, and which of their operands must lie apart."""

from collections.abc import Sequence
from typing import NamedTuple

from npusim.asc import DataType, LocalTensor, TPosition
from npusim.asc.calls import issue
from npusim.ir.builder import current
from npusim.isa.op import BLOCK_BYTES


class Elements(NamedTuple):
    """The part of a tensor that a function works on."""

    tensor: LocalTensor
    length: int

    @property
    def size_bytes(self) -> int:
        return self.length * self.tensor.dtype.bits // 8


def need_apart(name: str, what: str, one: Elements, other: Elements) -> None:
    issue("check_apart", f"adv.{name}", what, one.tensor, one.size_bytes, other.tensor, other.size_bytes)


def whole(count: int, unit: int) -> int:
    """Round up a number that may be known only at run time."""
    return (count + (unit - 1)) // unit * unit


class Scratch:
    """Hands out consecutive tensors from a byte address in UB."""

    def __init__(self, address: int) -> None:
        self.address = address

    def take(self, dtype: DataType, elements: int) -> LocalTensor:
        """The elements must fill whole blocks."""
        start, self.address = self.address, self.address + elements * dtype.sizeof()
        return LocalTensor.over(dtype, TPosition.VECCALC, start, self.address)


def claim_all(name: str, temp_buffer: LocalTensor | None, operands: Sequence[Elements], size_bytes: int) -> Scratch:
    return Scratch(claim(name, temp_buffer, operands, 0, current().binary("max", size_bytes, BLOCK_BYTES), 1)[0])


def claim(
    name: str, temp_buffer: LocalTensor | None, operands: Sequence[Elements], fixed_bytes: int, unit_bytes: int,
    units: int,
) -> tuple[int, int]:  # fmt: skip
    """Return a byte address with room for `fixed_bytes` and up to `units` units, and how many units fit.

    The room is the start of the caller's buffer if that holds a unit, and else the top of what TPipe has left free.
    """
    builder = current()
    first: int = builder.call("free_ub_start")[0]
    end = builder.free_ub_end
    if temp_buffer is not None:
        enough = temp_buffer.end - temp_buffer.address >= fixed_bytes + unit_bytes
        first, end = builder.choose(enough, temp_buffer.address, first), builder.choose(enough, temp_buffer.end, end)
    builder.call("check_scratch", end - first, fixed_bytes + unit_bytes)
    fitting = builder.binary("min", (end - first - fixed_bytes) // unit_bytes, builder.binary("max", units, 1))
    size = fixed_bytes + fitting * unit_bytes
    at_top = (end - size) // BLOCK_BYTES * BLOCK_BYTES
    if temp_buffer is None:
        return at_top, fitting
    used = Elements(temp_buffer, size // temp_buffer.dtype.sizeof())
    for operand in operands:
        need_apart(name, "temp_buffer and an operand", used, operand)
    return builder.choose(enough, first, at_top), fitting
