"""Moves rows of a matrix between global memory and UB, and out of L0C on chips that have no Fixpipe."""

from collections.abc import Callable

from npusim import asc
from npusim.asc import LocalTensor
from npusim.ir.builder import current
from npusim.isa.op import round_up
from npusim.ops.matmul.tiles import MAX_PITCH, Matrix
from npusim.ops.stages import local_buffer

CHUNK_ELEMENTS = 6144  # of a tile, in UB at a time
RowEpilogue = Callable[[LocalTensor, LocalTensor, int, int, int, int], None]  # see BlockMmad.store


def has(feature: str) -> bool:
    """Whether the chip that the kernel is staged for has a feature."""
    return feature in current().chip.features


def is_coupled() -> bool:
    """Whether the kernel is staged for a core that has both the cube and the vector unit."""
    return current().chip.coupled


def chunk_rows(width: int, elements: int = CHUNK_ELEMENTS, unit: int = 8) -> int:
    """Rows of a tile that the vector unit takes at a time. One instruction repeats at most 255 times."""
    return min(240, max(unit, elements // width // unit * unit))


@asc.jit
def read_rows(ub: LocalTensor, source: Matrix, rows: int, columns: int, width: int) -> None:
    """Copy rows x columns into UB, where rows are `width` apart. `width` is whole blocks.

    Without data_copy_pad, each row is read to the end of its last block.
    """
    dtype, c0 = ub.dtype, ub.dtype.per_block
    if has("data_copy_pad"):
        gaps = dtype.bytes(source.pitch - columns), (width - columns) // dtype.per_block
        asc.data_copy_pad(ub, source.tensor, asc.DataCopyExtParams(rows, dtype.bytes(columns), *gaps))
    elif rows > 1 and source.pitch % c0 == 0 and source.pitch // c0 <= MAX_PITCH:
        blocks = asc.ceildiv(columns, c0)
        gaps = source.pitch // c0 - blocks, width // c0 - blocks
        asc.data_copy(ub, source.tensor, asc.DataCopyParams(rows, blocks, *gaps))
    else:
        for row in range(rows):
            asc.data_copy(ub[row * width :], source.tensor[row * source.pitch :], round_up(columns, c0))


def write_rows(out: Matrix, ub: LocalTensor, rows: int, columns: int, width: int) -> None:
    """The inverse of `read_rows`. Without data_copy_pad, the rows of `out` must be padded to whole blocks."""
    dtype, c0 = ub.dtype, ub.dtype.per_block
    if has("data_copy_pad"):
        gaps = (width - columns) // c0, dtype.bytes(out.pitch - columns)
        asc.data_copy_pad(out.tensor, ub, asc.DataCopyExtParams(rows, dtype.bytes(columns), *gaps))
    else:
        blocks = asc.ceildiv(columns, c0)
        asc.data_copy(out.tensor, ub, asc.DataCopyParams(rows, blocks, width // c0 - blocks, out.pitch // c0 - blocks))


class RowReader:
    """A ping-pong pair of UB buffers on the way from global memory."""

    def __init__(self, pipe: asc.TPipe, size_bytes: int) -> None:
        self.queue = asc.TQue(asc.TPosition.VECIN, 1)
        pipe.init_buffer(self.queue, 2, size_bytes)
        # Without data_copy_pad, what lies beside a ragged row is written out with it.
        for tensor in [] if has("data_copy_pad") else [self.queue.alloc_tensor(asc.int32) for _ in range(2)]:
            asc.duplicate(tensor, 0, size_bytes // 4)
            self.free(tensor)

    def read(self, source: Matrix, rows: int, columns: int, width: int) -> LocalTensor:
        dtype = source.tensor.dtype
        tensor = self.queue.alloc_tensor(dtype)
        read_rows(tensor, source, rows, columns, width)
        self.queue.enque(tensor)
        return self.queue.deque(dtype)

    def free(self, tensor: LocalTensor) -> None:
        self.queue.free_tensor(tensor)

    def read_as(self, target: LocalTensor, source: Matrix, rows: int, columns: int, width: int) -> None:
        """Read into `target`, in its type."""
        tensor = self.read(source, rows, columns, width)
        convert(target, tensor, rows * width)
        self.free(tensor)


def convert(target: LocalTensor, source: LocalTensor, count: int) -> None:
    if target.dtype is source.dtype:
        asc.data_copy(target, source, count)
    else:
        rounds = target.dtype is asc.bfloat16
        asc.cast(target, source, asc.RoundMode.CAST_RINT if rounds else asc.RoundMode.CAST_NONE, count)


@asc.jit
def broadcast(
    operation: Callable[..., None], x: LocalTensor, vector: LocalTensor, rows: int, width: int, by_row: bool = False
) -> None:
    """Combine x in place with one value for each column or, `by_row`, with one block for each row."""
    lanes, blocks = 8 * x.dtype.per_block, width // x.dtype.per_block
    strides = asc.BinaryRepeatParams(1, 1, int(not by_row), blocks, blocks, int(by_row))
    for left in range(0, width, lanes):
        operation(x[left:], x[left:], vector if by_row else vector[left:], min(lanes, width - left), rows, strides)


def spread(blocks: LocalTensor, values: LocalTensor, count: int) -> None:
    """Fill one block with each value."""
    asc.brcb(blocks, values, asc.ceildiv(count, 8), asc.BrcbRepeatParams())


class RowWriter:
    """A ping-pong pair of UB buffers on the way to global memory."""

    def __init__(self, pipe: asc.TPipe, elements: int, dtype: asc.DataType) -> None:
        self.queue, self.dtype = asc.TQue(asc.TPosition.VECOUT, 1), dtype
        pipe.init_buffer(self.queue, 2, dtype.bytes(elements))

    def take(self) -> LocalTensor:
        return self.queue.alloc_tensor(self.dtype)

    def send(self, tensor: LocalTensor, out: Matrix, rows: int, columns: int, width: int | None = None) -> None:
        self.queue.enque(tensor)
        tensor = self.queue.deque(self.dtype)
        self.write(tensor, out, rows, columns, width)
        self.queue.free_tensor(tensor)

    def write(self, tensor: LocalTensor, out: Matrix, rows: int, columns: int, width: int | None) -> None:
        if out.nz:
            blocks = [
                length * (self.dtype.bits // 16) for length in (rows, round_up(rows, 16) - rows, out.pitch - rows)
            ]
            asc.data_copy(out.tensor, tensor, asc.DataCopyParams(asc.ceildiv(columns, 16), *blocks))
        else:
            write_rows(out, tensor, rows, columns, round_up(columns, 16) if width is None else width)


class UbDrain:
    """The way out of L0C without a Fixpipe: to UB as NZ, into rows, through any epilogue, and on to global memory."""

    def __init__(self, pipe: asc.TPipe, width: int, output: asc.DataType, carried: asc.DataType | None) -> None:
        """`carried` is the type in which an epilogue gets the rows."""
        self.height = self.rows_at_once(width, carried is not None)
        self.nz = local_buffer(pipe, asc.TPosition.VECCALC, self.height * width, carried or output)
        if carried:
            self.nd = local_buffer(pipe, asc.TPosition.VECCALC, self.height * width, carried)
        self.writer = RowWriter(pipe, self.height * width, output)

    @staticmethod
    def rows_at_once(width: int, epilogue: bool) -> int:
        return chunk_rows(width, CHUNK_ELEMENTS if epilogue else 8192, 16)

    @asc.jit
    def store(
        self, out: Matrix, c: LocalTensor, corner: tuple[int, int], m: int, n: int, relu: bool,
        epilogue: RowEpilogue | None,
    ) -> None:  # fmt: skip
        strips, fractals = asc.ceildiv(n, 16), asc.ceildiv(m, 16)
        mode = asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX, is_relu_in=relu)
        for top in range(0, m, self.height):
            rows, result = min(self.height, m - top), self.writer.take()
            taken = asc.ceildiv(rows, 16)
            where = asc.DataCopyParams(strips, taken, fractals - taken, 0)
            asc.data_copy(result if out.nz else self.nz, c[top * 16 :], where, mode)
            if epilogue:
                self._into_rows(self.nd, rows, strips)
                epilogue(result, self.nd, corner[0] + top, corner[1], rows, n)
            elif not out.nz:
                self._into_rows(result, rows, strips)
            self.writer.send(result, out.at(top, 0), rows, n)

    @asc.jit
    def _into_rows(self, nd: LocalTensor, rows: int, strips: int) -> None:
        blocks = 16 // nd.dtype.per_block  # in one row of a fractal
        for strip in range(strips):
            where = asc.DataCopyParams(rows, blocks, 0, (strips - 1) * blocks)
            asc.data_copy(nd[strip * 16 :], self.nz[strip * 16 * round_up(rows, 16) :], where)
