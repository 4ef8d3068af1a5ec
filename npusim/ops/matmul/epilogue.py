"""What the vector unit does to a tile's sums: dequantisation, bias, activation and a residual."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from npusim import asc
from npusim.asc import LocalTensor
from npusim.ir.builder import current
from npusim.isa.op import round_up
from npusim.ops import vector
from npusim.ops.matmul.rows import RowReader, RowWriter, broadcast, convert, spread
from npusim.ops.matmul.tiles import Matrix
from npusim.ops.stages import local_buffer

ACTIVATIONS = (
    "relu", "relu6", "leaky_relu", "gelu", "fast_gelu", "silu", "sigmoid", "tanh", "mish", "hard_swish", "softplus",
)  # fmt: skip


class _Activation:
    """The vector library's formula, in place, on as many elements at a time as a spare tensor serves."""

    def __init__(self, name: str, spare_elements: int) -> None:
        self.piece = round_up(spare_elements, 64)
        while True:
            self.formula = vector.Formula(vector.EXPRESSIONS[name], ["float32"], current().chip, self.piece)
            if self.formula.scratch_bytes <= 4 * spare_elements or self.piece == 64:
                break
            self.piece = round_up(self.piece // 2, 64)

    @asc.jit
    def __call__(self, x: LocalTensor, spare: LocalTensor, count: int) -> None:
        for start in range(0, count, self.piece):
            self.formula.emit(x[start:], [x[start:]], spare, columns=min(self.piece, count - start))


class Terms(NamedTuple):
    """The result is activation(sums * scale * token_scale + bias) + residual. An int32 bias is added first.

    `scale` and `bias` are one row, and `token_scale` is one row with a value for each token.
    """

    scale: Matrix | None = None
    token_scale: Matrix | None = None
    bias: Matrix | None = None
    residual: Matrix | None = None

    def at(self, top: int, left: int, vector_row: int = 0) -> "Terms":
        corners = (vector_row, left), (0, top), (vector_row, left), (top, left)
        return Terms(*(term and term.at(*corner) for term, corner in zip(self, corners)))


class Epilogue:
    """Works on up to `height` rows of `width` at a time.

    `activation` is a name in ACTIVATIONS, or a function of (float32 tensor, spare tensor, count) that works in place.
    `scalar_work` states a library's cycles of bookkeeping for each such chunk.
    """

    def __init__(
        self, pipe: asc.TPipe, height: int, width: int, terms: Terms,
        activation: str | Callable[[LocalTensor, LocalTensor, int], None] | None = None, scalar_work: int = 0,
    ) -> None:  # fmt: skip
        buffer = functools.partial(local_buffer, pipe, asc.TPosition.VECCALC)
        self.height, spare = height, max(height * width, 1024)
        self.activation = _Activation(activation, spare) if isinstance(activation, str) else activation
        self.reader, self.scalar_work = RowReader(pipe, 4 * height * width), scalar_work
        self.x, self.spare = buffer(height * width, asc.float32), buffer(spare, asc.float32)
        if terms.scale:
            self.scale = buffer(width, asc.float32)
        if terms.bias:
            self.bias = buffer(width, asc.int32 if terms.bias.tensor.dtype is asc.int32 else asc.float32)

    def load_columns(self, terms: Terms, columns: int) -> None:
        if terms.scale:
            self.reader.read_as(self.scale, terms.scale, 1, columns, round_up(columns, 16))
        if terms.bias:
            self.reader.read_as(self.bias, terms.bias, 1, columns, round_up(columns, 16))

    def apply(
        self, terms: Terms, result: LocalTensor, sums: LocalTensor, rows: int, columns: int,
        spent: Callable[[LocalTensor], None] | None = None,
    ) -> None:  # fmt: skip
        """Turn sums into the result, after `load_columns`. `spent(sums)` is called once they are no longer needed."""
        x, width = self.x, round_up(columns, 16)
        count = rows * width
        if self.scalar_work:
            asc.scalar_work(self.scalar_work)
        if terms.bias and self.bias.dtype is asc.int32:
            broadcast(asc.add, sums, self.bias, rows, width)
        changes = self.activation or any(term and term.tensor.dtype.is_float() for term in terms)
        convert(x if changes else result, sums, count)
        if spent:
            spent(sums)
        if not changes:
            return
        if terms.scale:
            broadcast(asc.mul, x, self.scale, rows, width)
        if terms.token_scale:
            values = self.reader.read(terms.token_scale, 1, rows, round_up(rows, 8))
            spread(self.spare, values, rows)
            self.reader.free(values)
            broadcast(asc.mul, x, self.spare, rows, width, True)
        if terms.bias and self.bias.dtype is asc.float32:
            broadcast(asc.add, x, self.bias, rows, width)
        if self.activation:
            self.activation(x, self.spare, count)
        if terms.residual:
            self.reader.read_as(self.spare, terms.residual, rows, columns, width)
            asc.add(x, x, self.spare, count)
        convert(result, x, count)

    def in_core(
        self, terms: Terms, result: LocalTensor, sums: LocalTensor, row: int, column: int, rows: int, columns: int
    ) -> None:
        """With the tile's `terms` bound, this is an epilogue for BlockMmad.store."""
        terms = terms.at(row, column)
        self.load_columns(terms, columns)
        self.apply(terms, result, sums, rows, columns)

    @asc.jit
    def from_memory(
        self, writer: RowWriter, out: Matrix, parts: Matrix, terms: Terms, span: tuple[int, int], columns: int,
        splits: int = 1, part_stride: int = 0,
    ) -> None:  # fmt: skip
        """Finish the rows in `span` (start, stop) of a tile whose sums lie in global memory, in `splits` parts."""
        width = round_up(columns, 16)
        self.load_columns(terms, columns)
        for top in range(span[0], span[1], self.height):
            rows = min(self.height, span[1] - top)
            if splits == 1:
                sums, spent = self.reader.read(parts.at(top, 0), rows, columns, width), self.reader.free
            else:
                sums, spent = self.spare.reinterpret_cast(parts.tensor.dtype), None
                self.reader.read_as(sums, parts.at(top, 0), rows, columns, width)
                for split in range(1, splits):
                    part = self.reader.read(parts.skip(split * part_stride).at(top, 0), rows, columns, width)
                    asc.add(sums, sums, part, rows * width)
                    self.reader.free(part)
            result = writer.take()
            self.apply(terms.at(top, 0), result, sums, rows, columns, spent)
            writer.send(result, out.at(top, 0), rows, columns)
