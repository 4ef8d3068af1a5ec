"""The way out of L0C on a chip without Fixpipe, in memory that the Matmul is given, with the bias added in UB."""

import functools
from typing import NamedTuple

from npusim import asc
from npusim.adv.matmul.rotation import SPARE_ID, Rotation
from npusim.asc import GlobalTensor, HardEvent, LocalTensor
from npusim.errors import Fault
from npusim.isa.op import round_up
from npusim.ops.matmul import Matrix
from npusim.ops.matmul.rows import RowWriter, UbDrain, broadcast, convert, read_rows
from npusim.ops.strided import signal

_EVENT_ID = 5  # the transposition of int8 has 6


class PackedRows(NamedTuple):
    """A result whose rows have no padding, so that nothing beside a tile may change."""

    whole: GlobalTensor
    adds: bool  # atomically


class _RotatingWriter(RowWriter):
    packed: PackedRows | None = None  # of the tile that is being stored

    def __init__(self, buffers: Rotation, ub: LocalTensor, elements: int) -> None:
        self._buffers, self._ub, self._elements, self.dtype = buffers, ub, elements, ub.dtype

    def take(self) -> LocalTensor:
        self._buffers.advance()
        return self._buffers.slot(self._ub, self._elements)

    def send(self, tensor: LocalTensor, out: Matrix, rows: int, columns: int, width: int | None = None) -> None:
        self._buffers.commit()
        self._write_tile(tensor, out, rows, columns)

    @asc.jit
    def _write_tile(self, tensor: LocalTensor, out: Matrix, rows: int, columns: int) -> None:
        per_block, width = self.dtype.per_block, round_up(columns, 16)
        if self.packed is not None and (out.pitch % per_block != 0) | (columns % per_block != 0):
            in_blocks = columns - columns % per_block
            for row in range(rows):
                source, start = tensor[row * width :], row * asc.number(out.pitch, asc.int64)
                if in_blocks > 0:
                    asc.data_copy(out.tensor[start:], source, in_blocks)
                if in_blocks < columns:
                    self._write_end_of_row(out.tensor[start:], source, columns, self.packed)
            signal(HardEvent.MTE3_V, SPARE_ID)
        else:
            self.write(tensor, out, rows, columns, width)

    @asc.jit
    def _write_end_of_row(self, row: GlobalTensor, source: LocalTensor, columns: int, packed: PackedRows) -> None:
        """Write the block that ends with the row. What it covers before a short row is read first, and so stays."""
        per_block, block = self.dtype.per_block, self._ub[2 * self._elements :]
        first = max(columns - per_block, (packed.whole.address - row.address) // self.dtype.sizeof())
        if columns < per_block:
            signal(HardEvent.MTE3_MTE2, SPARE_ID)
            asc.data_copy(block, row[first:], per_block)
            signal(HardEvent.MTE2_S, SPARE_ID)
        else:
            signal(HardEvent.MTE3_S, SPARE_ID)
        for lane in range(per_block):
            column = first + lane
            if packed.adds & ((column < columns - columns % per_block) | (column >= columns)):
                block.set_value(lane, 0)
            elif (column >= 0) & (column < columns):
                block.set_value(lane, source.get_value(column))
        signal(HardEvent.S_MTE3, SPARE_ID)
        asc.data_copy(row[first:], block, per_block)


def drain_bytes(height: int, width: int, output: asc.DataType, with_bias: bool) -> int:
    tile = output.bytes(height * width)
    return 2 * tile + (8 * (height + 1) * width if with_bias else tile)


class Drain(UbDrain):
    """Takes `height` rows of a tile at a time. `sums` is their type in L0C, if a bias is added."""

    writer: _RotatingWriter

    def __init__(
        self, ub: LocalTensor, height: int, width: int, output: asc.DataType, sums: asc.DataType | None = None
    ) -> None:
        elements, self.height = height * width, height
        self.buffers = Rotation(HardEvent.V_MTE3, 2, _EVENT_ID)
        self.writer = _RotatingWriter(self.buffers, ub.reinterpret_cast(output), elements)
        self.nz = ub.reinterpret_cast(output)[2 * elements :].reinterpret_cast(sums or output)
        self.nd, self._bias = self.nz[elements:], self.nz[2 * elements :]
        self._width = width

    def store_with_bias(self, out: Matrix, c: LocalTensor, rows: int, columns: int, bias: GlobalTensor) -> None:
        if out.nz:
            raise Fault("unsupported", "without a bias table, a bias is simulated only for a result in ND")
        width, as_given = round_up(columns, 16), self._bias[self._width :].reinterpret_cast(bias.dtype)
        signal(HardEvent.V_MTE2, _EVENT_ID)
        read_rows(as_given, Matrix(bias, 0), 1, columns, width)
        signal(HardEvent.MTE2_V, _EVENT_ID)
        convert(self._bias, as_given, width)
        self.store(out, c, (0, 0), rows, columns, False, functools.partial(self._add_bias, width))

    def _add_bias(
        self, width: int, result: LocalTensor, sums: LocalTensor, _row: int, _column: int, rows: int, _: int
    ) -> None:
        broadcast(asc.add, sums, self._bias, rows, width)
        convert(result, sums, rows * width)
