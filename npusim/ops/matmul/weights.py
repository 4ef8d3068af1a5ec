"""int8 weights under 16-bit activations: the vector unit widens each slab of B just before the cube needs it."""

from collections.abc import Callable
from typing import NamedTuple

from npusim import asc
from npusim.asc import LocalTensor
from npusim.isa.op import round_up
from npusim.ops.matmul.rows import RowReader, RowWriter, broadcast, chunk_rows, convert, spread
from npusim.ops.matmul.tiles import Matrix, Panel
from npusim.ops.stages import local_buffer

_CHUNK_ELEMENTS = 8192


def slab_shape(tile_n: int, depth: int, transposed: bool) -> tuple[int, int]:
    """A slab is kept the way round that the weights are stored."""
    height, width = (tile_n, depth) if transposed else (depth, tile_n)
    return height, round_up(width, 32)


class Widener:
    """Computes (weights + offset) * scale, with a scale and an offset for each output channel."""

    def __init__(self, pipe: asc.TPipe, slab: tuple[int, int], dtype: asc.DataType, shares_ub: bool) -> None:
        working = asc.float16 if dtype is asc.float16 else asc.float32  # the vector unit has no bfloat16 arithmetic
        self.height = chunk_rows(slab[1], _CHUNK_ELEMENTS // (4 if shares_ub else 1))
        elements, longest = self.height * slab[1], round_up(max(slab[1], self.height), 32)
        self.reader, self.writer = RowReader(pipe, max(elements, 4 * longest)), RowWriter(pipe, elements, dtype)
        self.wide = None if working is dtype else local_buffer(pipe, asc.TPosition.VECCALC, elements, working)
        self.values = local_buffer(pipe, asc.TPosition.VECCALC, longest, working)
        self.blocks = local_buffer(pipe, asc.TPosition.VECCALC, self.height * working.per_block, working)

    @asc.jit
    def widen(
        self, slab: Matrix, weights: Matrix, scale: Matrix | None, offset: Matrix | None, span: tuple[int, int],
        length: int,
    ) -> None:  # fmt: skip
        """Fill the stored rows in `span` (start, stop) of a slab, each of `length` elements."""
        by_row, stored, width = weights.transposed, weights._replace(transposed=False), round_up(length, 32)
        for top in range(span[0], span[1], self.height):
            rows, result = min(self.height, span[1] - top), self.writer.take()
            self.reader.read_as(result.reinterpret_cast(asc.float16), stored.at(top, 0), rows, length, width)
            if self.wide:
                convert(self.wide, result.reinterpret_cast(asc.float16), rows * width)
            for operation, vector in ((asc.add, offset), (asc.mul, scale)):
                if vector and by_row:
                    self.reader.read_as(self.values, vector.at(0, top), 1, rows, round_up(rows, 16))
                    spread(self.blocks, self.values, rows)
                elif vector:
                    self.reader.read_as(self.values, vector, 1, length, width)
                if vector:
                    factors = self.blocks if by_row else self.values
                    broadcast(operation, self.wide or result, factors, rows, width, by_row)
            if self.wide:
                convert(result, self.wide, rows * width)
            self.writer.send(result, slab.at(top, 0), rows, length, width)


class Slabs(NamedTuple):
    """Stands in for B in BlockMmad.multiply. `take(start, depth)` gives a widened slab, and `done()` returns it."""

    take: Callable[[int, int], Matrix]
    done: Callable[[], None]
    transposed: bool
    start: int = 0

    @property
    def T(self) -> "Slabs":
        return self._replace(transposed=not self.transposed)

    def at(self, _: int, start: int) -> "Slabs":
        return self._replace(start=start)

    def fetch(self, l1: LocalTensor, columns: int, depth: int) -> Panel:
        panel = self.take(self.start, depth)._replace(transposed=self.transposed).fetch(l1, columns, depth)
        self.done()
        return panel
