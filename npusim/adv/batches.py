"""Scratch memory for the functions that work on rows in float32, as many at a time as fit.

A statistic, such as a maximum, fills one block for each row, so that it can meet the row in one instruction.
"""

from typing import NamedTuple

from npusim import asc
from npusim.adv.rows import INSTRUCTIONS, ROWS_AT_ONCE, RowShape, combine, copy, fill_blocks, fold_columns, per_row
from npusim.adv.scratch import Elements, Scratch, claim
from npusim.adv.steps import barrier, convert, step
from npusim.asc import LocalTensor, float16, float32
from npusim.ir.builder import current
from npusim.isa.op import REPEAT_BYTES
from npusim.ops.vector.instructions import UbRows, reduce_rows

_LANES = 64


class Needs(NamedTuple):
    matrices: int
    statistics: int = 0
    packed: bool = False  # whether the caller's statistics have one element for each row, and not a block

    @property
    def fixed_bytes(self) -> int:
        return REPEAT_BYTES * self.packed

    def row_bytes(self, pitch: int) -> int:
        return (self.matrices * pitch + (_LANES + 8 * (self.statistics + 1))) * 4


class Batch:
    """`planned_rows` is what the caller's tiling has made room for, or 0."""

    def __init__(
        self, name: str, needs: Needs, temp_buffer: LocalTensor | None, operands: list[LocalTensor], shape: RowShape,
        planned_rows: int = 0,
    ) -> None:  # fmt: skip
        builder, (rows, self.pitch, self.columns), self.packed = current(), shape, needs.packed
        used = [Elements(tensor, rows * self.pitch) for tensor in operands]
        wanted = builder.choose(planned_rows > 0, planned_rows, rows)
        wanted = builder.binary("min", builder.binary("min", wanted, rows), ROWS_AT_ONCE)
        address, self.most_rows = claim(name, temp_buffer, used, needs.fixed_bytes, needs.row_bytes(self.pitch), wanted)
        scratch = Scratch(address)
        self.matrices = [scratch.take(float32, self.most_rows * self.pitch) for _ in range(needs.matrices)]
        self.work = scratch.take(float32, (self.most_rows + needs.packed) * _LANES)
        self.values, *self.statistics = (scratch.take(float32, self.most_rows * 8) for _ in range(needs.statistics + 1))

    def widen(self, tensor: LocalTensor, first: int, rows: int, spare: LocalTensor) -> LocalTensor:
        return convert(spare, tensor[first * self.pitch :], rows * self.pitch)

    def place_for(self, dst: LocalTensor, first: int, spare: LocalTensor) -> LocalTensor:
        """Return where to compute rows of dst, which `narrow` then finishes."""
        return dst[first * self.pitch :] if dst.dtype is float32 else spare

    def narrow(self, dst: LocalTensor, first: int, rows: int, result: LocalTensor) -> None:
        convert(dst[first * self.pitch :], result, rows * self.pitch)

    def with_statistic(self, op: str, dst: LocalTensor, src: LocalTensor, blocks: LocalTensor, rows: int) -> None:
        combine(op, [UbRows(dst, self.pitch), UbRows(src, self.pitch), per_row(blocks)], rows, self.pitch)

    def with_weights(
        self, op: str, dst: LocalTensor, src: LocalTensor, weights: LocalTensor, rows: int, spare: LocalTensor
    ) -> None:
        """`weights` has a value for each column."""
        row = UbRows(convert(spare, weights, self.columns), 0)
        combine(op, [UbRows(dst, self.pitch), UbRows(src, self.pitch), row], rows, self.columns)

    @asc.jit
    def reduce(self, how: str, source: LocalTensor, rows: int) -> LocalTensor:
        """Return each row's sum or maximum. The next reduction, or load, overwrites it."""
        matrix, total = UbRows(source, self.pitch), UbRows(self.work, _LANES)
        if self.columns > _LANES:
            fold_columns(INSTRUCTIONS[how], total, matrix, rows, self.columns)
            reduce_rows(how, self.values, total, _LANES, rows, self.work)
        else:
            reduce_rows(how, self.values, matrix, self.columns, rows, self.work)
        barrier()
        return self.spread(self.values, rows)

    def mean(self, source: LocalTensor, rows: int) -> LocalTensor:
        total = self.reduce("sum", source, rows)
        step("muls", total, total, 1.0 / current().cast(self.columns, float32), rows * 8)
        return total

    def spread(self, values: LocalTensor, count: int) -> LocalTensor:
        blocks = self.work.reinterpret_cast(values.dtype)
        fill_blocks(blocks, values, count)
        return blocks

    def load(self, tensor: LocalTensor, first: int, rows: int, spare: LocalTensor) -> LocalTensor:
        """Return a statistic of the caller's, from its own place if it has the right form there."""
        per_block = tensor.dtype.per_block
        if self.packed:
            before = first % per_block
            blocks = self.spread(tensor[first - before :], before + rows)[before * per_block :]
        else:
            blocks = tensor[first * per_block :]
        if tensor.dtype is float16:
            step("cast", spare, blocks, asc.RoundMode.CAST_NONE, 8, rows, asc.UnaryRepeatParams(1, 1, 1, 1))
        elif self.packed:
            copy(spare, blocks, rows * 8)
        else:
            return blocks
        return spare

    def store(self, tensor: LocalTensor, first: int, rows: int, blocks: LocalTensor) -> None:
        target = self.values.reinterpret_cast(tensor.dtype) if self.packed else tensor[first * tensor.dtype.per_block :]
        if tensor.dtype is float16:
            self._to_float16(target, blocks, rows)
            blocks = target
        elif not self.packed:
            copy(target, blocks, rows * 8)
        if self.packed:  # only a reduction may write from the middle of a block
            step("whole_reduce_sum", tensor[first:], blocks, 1, rows, 1, 1, 1)

    @staticmethod
    def _to_float16(target: LocalTensor, blocks: LocalTensor, rows: int) -> None:
        """Read each block twice, to fill one of the narrower type."""
        step("cast", target, blocks, asc.RoundMode.CAST_NONE, 16, rows, asc.UnaryRepeatParams(1, 0, 1, 1))
