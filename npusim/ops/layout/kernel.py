"""The kernel of all layout operators: load a tile, shuffle it in UB, store it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from npusim import asc
from npusim.asc import HardEvent, PipeID
from npusim.errors import InputError
from npusim.isa.op import BLOCK_BYTES, round_up
from npusim.ops.layout.boxes import Box, in_words
from npusim.ops.layout.tiling import Piece, Shuffle, Tiling
from npusim.ops.strided import Rows, copy_rows
from npusim.runtime.device import Device

MAX_SOURCES = 8
MAX_BUFFERS = 4
_CORE_BYTES = 32 * 1024  # less than this does not pay for starting a further core
_WORDS = {1: asc.int8, 2: asc.int16, 4: asc.int32}
_STAND_IN_MULTIPLIER = 2654435761  # Knuth's multiplicative hash


class ScalarWork(NamedTuple):
    """Scalar cycles that the vendor's kernel spends and ours does not show."""

    start: int = 0
    start_per_block: int = 0  # for each block of the launch
    per_32_bytes: float = 0


class Job(NamedTuple):
    work: ScalarWork
    fill: tuple[int, int] | None  # the two 32-bit words that are repeated, if there is no source
    index_range: int  # of the indices, if the second source holds any
    stand_in_indices: bool


class Mover:
    @asc.jit
    def __init__(self, tiling: Tiling, job: Job) -> None:
        self.tiling, self.job, self.word, self.stage = tiling, job, _WORDS[tiling.word_bytes], 0
        self.inner_size, self.outer_size, table_size = tiling.buffer_words
        ub = asc.LocalMemAllocator()
        self.inner = ub.alloc(asc.TPosition.VECIN, self.word, tiling.buffers * self.inner_size)
        if not tiling.direct:
            self.outer = ub.alloc(asc.TPosition.VECOUT, self.word, tiling.buffers * self.outer_size)
        if table_size:
            self.table = ub.alloc(asc.TPosition.VECCALC, asc.uint32, table_size)
        if table_size and tiling.word_bytes == 1:
            sizes = self.inner_size, self.outer_size
            self.wide = [ub.alloc(asc.TPosition.VECCALC, asc.float16, size) for size in sizes]
        if job.fill:
            self._fill(job.fill)
        self.on_release_flags(asc.set_flag)

    def on_release_flags(self, action: Any) -> None:
        events = [HardEvent.MTE3_MTE2] if self.tiling.direct else [HardEvent.V_MTE2, HardEvent.MTE3_V]
        for event in [] if self.job.fill else events:
            for stage in range(self.tiling.buffers):
                action(event, stage)

    def _fill(self, pattern: tuple[int, int]) -> None:
        words, count = self.inner.reinterpret_cast(asc.int32), self.word.bytes(self.inner_size) // 4
        asc.duplicate(words, pattern[0], count)
        if pattern[1] != pattern[0]:
            asc.pipe_barrier(PipeID.PIPE_V)
            for first in range(0, count, 64):
                odd_lanes = 0xAAAAAAAAAAAAAAAA >> max(0, first + 64 - count)
                asc.duplicate(words[first:], pattern[1], [odd_lanes, 0], 1, 1, 8)
        _hand_over(HardEvent.V_MTE3, 0)

    @asc.jit
    def prepare(self, piece: Piece, table: Any) -> None:
        """Clear the places that no load fills, and fetch the table of offsets."""
        asc.pipe_barrier(PipeID.PIPE_ALL)
        if piece.shuffle is Shuffle.WORDS:
            asc.data_copy(self.table, table, piece.outer_size)
        if piece.clears:
            words = self.word.bytes(self.tiling.buffers * self.inner_size) // 4
            asc.duplicate(self.inner.reinterpret_cast(asc.int32), 0, words)
            _hand_over(HardEvent.V_MTE2, MAX_BUFFERS)

    @asc.jit
    def move(self, piece: Piece, dst: Any, src: Any, indices: Any, first_index: Any) -> None:
        tiling, stage = self.tiling, self.stage
        if self.job.fill:
            copy_rows(dst, self.inner, piece.store, tiling.to_the_byte)
            return
        # A tensor of its own, because gather may read anywhere up to the end of its source.
        inner = asc.LocalTensor(
            self.word, asc.TPosition.VECIN, stage * self.word.bytes(self.inner_size), self.inner_size
        )
        asc.wait_flag(HardEvent.MTE3_MTE2 if tiling.direct else HardEvent.V_MTE2, stage)
        self._load(piece, inner, src, indices, first_index)
        if self.job.work.per_32_bytes:
            asc.scalar_work(round(self.job.work.per_32_bytes * self.word.bytes(piece.grid.tile.size) / BLOCK_BYTES))
        if tiling.direct:
            _hand_over(HardEvent.MTE2_MTE3, stage)
            copy_rows(dst, inner, piece.store, tiling.to_the_byte)
            asc.set_flag(HardEvent.MTE3_MTE2, stage)
        else:
            outer = self.outer[stage * self.outer_size :]
            _hand_over(HardEvent.MTE2_V, stage)
            asc.wait_flag(HardEvent.MTE3_V, stage)
            self._shuffle(piece, outer, inner)
            asc.set_flag(HardEvent.V_MTE2, stage)
            _hand_over(HardEvent.V_MTE3, stage)
            copy_rows(dst, outer, piece.store, tiling.to_the_byte)
            asc.set_flag(HardEvent.MTE3_V, stage)
        self.stage = (stage + 1) % tiling.buffers

    @asc.jit
    def _load(self, piece: Piece, inner: Any, src: Any, indices: Any, first_index: Any) -> None:
        if not self.job.index_range:
            copy_rows(inner, src, piece.load, self.tiling.to_the_byte)
            return
        dim, stride = [pair for pair in zip(piece.grid.tile.dims, piece.inner) if pair[0].indexed][0]  # noqa: RUF015
        for i in range(dim.size):
            row = _index(indices, first_index + i, self.job)
            copy_rows(inner[i * stride :], src[row * dim.src :], piece.load, self.tiling.to_the_byte)

    @asc.jit
    def _shuffle(self, piece: Piece, outer: Any, inner: Any) -> None:
        if piece.shuffle is Shuffle.SQUARES:
            rows, columns = piece.matrix
            for start in range(0, piece.inner_size, max(rows, 16) * columns):
                _transpose(outer[start:], inner[start:], rows, columns)
        elif piece.shuffle is not Shuffle.WORDS:
            moves = Rows.of(piece.block_moves, self.tiling.word_bytes, False)
            copy_rows(outer, inner, moves._replace(length=round_up(moves.length, self.word.per_block)), False)
        elif self.tiling.word_bytes > 1:
            asc.gather(outer, inner, self.table, 0, piece.outer_size)
        else:  # gather takes no bytes, and float16 holds each of them exactly
            asc.cast(self.wide[0], inner, asc.RoundMode.CAST_NONE, piece.inner_size)
            asc.pipe_barrier(PipeID.PIPE_V)
            asc.gather(self.wide[1], self.wide[0], self.table, 0, piece.outer_size)
            asc.pipe_barrier(PipeID.PIPE_V)
            asc.cast(outer, self.wide[1], asc.RoundMode.CAST_NONE, piece.outer_size)


def _hand_over(event: HardEvent, stage: Any) -> None:
    asc.set_flag(event, stage)
    asc.wait_flag(event, stage)


@asc.jit
def _transpose(dst: Any, src: Any, rows: int, columns: int) -> None:
    """One repeat takes a block from each of 16 rows. The repeats run along the longer side."""
    per_block = src.dtype.per_block
    parts = 16 // per_block  # the blocks that 16 elements fill
    part_stride = per_block if rows >= 16 else rows * columns  # to the other matrix of a pair
    down, across = (asc.ceildiv(rows, 16), 16, 16 * columns), (columns // per_block, per_block * rows, per_block)
    (loops, dst_step, src_step), (repeats, dst_stride, src_stride) = sorted([down, across])
    for i in range(loops):
        for first in asc.static_range(0, repeats, 255):
            to, of = dst[i * dst_step + first * dst_stride :], src[i * src_step + first * src_stride :]
            count = min(255, repeats - first)
            strides = (dst_stride // per_block, src_stride // per_block) if count > 1 else (0, 0)
            asc.trans_data_to_5hd(
                [to[j // parts * rows + j % parts * part_stride :] for j in asc.static_range(16)],
                [of[j * columns :] for j in asc.static_range(16)],
                asc.TransDataTo5HDParams(False, False, count, *strides),
            )


@asc.jit
def _index(indices: Any, place: Any, job: Job) -> Any:
    """A timing-only run pays for the read, but has no value, and scatters the places evenly instead."""
    index = indices.get_value(place).cast(asc.int64)
    if job.stand_in_indices:
        return place * _STAND_IN_MULTIPLIER % job.index_range
    return index + job.index_range if index < 0 else index


def _tensor(array: Any, dtype: asc.DataType | None = None) -> Any:
    if array is None:
        return None
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(array)
    return tensor.reinterpret_cast(dtype) if dtype else tensor


def _locate(box: Box, counts: Sequence[int], number: Any) -> tuple[Any, Any, Any]:
    """Return where copy `number` of a box lies in a grid of them: in the output, in the source, among the indices."""
    dst, src, index = box.dst_offset, box.src_offset, 0
    for dim, count in zip(box.dims, counts):
        if count > 1:
            start, number = number % count * dim.size, number // count
            dst += start * dim.dst
            src, index = (src, start) if dim.indexed else (src + start * dim.src, index)
    return dst, src, index


@asc.jit(auto_sync=False)
def layout_kernel(
    y: asc.GlobalAddress, offsets: Any, tiling: asc.ConstExpr[Tiling], job: asc.ConstExpr[Job], x0: Any = None,
    x1: Any = None, x2: Any = None, x3: Any = None, x4: Any = None, x5: Any = None, x6: Any = None, x7: Any = None,
) -> None:  # fmt: skip
    block, blocks = asc.get_block_idx(), asc.get_block_num()
    if job.work.start:
        asc.scalar_work(job.work.start + job.work.start_per_block * blocks)
    mover = Mover(tiling, job)
    out, table, indices = _tensor(y, mover.word), _tensor(offsets), _tensor(x1)
    dealt = 0
    for piece in tiling.pieces:
        tile, counts, first_index = piece.grid
        source = out if job.fill else _tensor((x0, x1, x2, x3, x4, x5, x6, x7)[tile.source], mover.word)
        first = (block + blocks - dealt % blocks) % blocks
        if (piece.clears or piece.shuffle is Shuffle.WORDS) and first < piece.tiles:
            mover.prepare(piece, table)
        for number in range(first, piece.tiles, blocks):
            dst, src, index = _locate(tile, counts, number.cast(asc.int64))
            mover.move(piece, out[dst:], source[src:], indices, first_index + index)
        dealt += piece.tiles
        if piece.shuffle is Shuffle.WORDS:
            table = table[piece.outer_size :]
    mover.on_release_flags(asc.wait_flag)


@asc.jit
def scalar_layout_kernel(
    y: asc.GlobalAddress, x: Any, indices: Any, box: asc.ConstExpr[Box], word: asc.ConstExpr[asc.DataType],
    job: asc.ConstExpr[Job],
) -> None:  # fmt: skip
    """Word by word, for rows that are too short for a chip that moves only whole blocks."""
    out, source = _tensor(y, word), _tensor(x, word)
    one_word = box._replace(dims=tuple([dim._replace(size=1) for dim in box.dims]))
    for number in range(box.size):
        dst, src, index = _locate(one_word, [dim.padded for dim in box.dims], number.cast(asc.int64))
        if job.fill:
            bits = job.fill[0] if number % 2 == 0 else job.fill[1]
            out.set_value(dst, bits)
        else:
            for dim in box.dims:
                if dim.indexed:
                    src += _index(_tensor(indices), index, job) * dim.src
            if _is_inside(box, number):
                out.set_value(dst, source.get_value(src))
            else:
                out.set_value(dst, 0)
    asc.data_cache_clean_and_invalid()


def _is_inside(box: Box, number: Any) -> Any:
    inside: Any = True
    for dim in box.dims:
        if dim.zeros:
            inside = (number % dim.padded < dim.size) & inside
        number = number // dim.padded
    return inside


def move_boxes(
    y: Any, sources: Sequence[Any], boxes: Sequence[Box], *, work: ScalarWork = ScalarWork(),  # noqa: B008
    fill: tuple[int, int] | None = None, index_range: int = 0, cores: int | None = None,
    tile_bytes: int | None = None, buffers: int = 2,
) -> Any:  # fmt: skip
    """Launch the kernel that moves `boxes` from `sources` to `y`, and return `y`."""
    device = Device.current()
    if not 1 <= buffers <= MAX_BUFFERS:
        raise InputError(f"buffers must be from 1 to {MAX_BUFFERS}, but is {buffers}")
    if tile_bytes is not None and tile_bytes < BLOCK_BYTES:
        raise InputError(f"tile_bytes must be at least {BLOCK_BYTES}, but is {tile_bytes}")
    if cores is not None and cores < 1:
        raise InputError(f"cores must be at least 1, but is {cores}")
    boxes, word_bytes = in_words([box for box in boxes if box.size], y.itemsize)
    if not boxes:
        return y
    job = Job(work, fill, index_range, device.timing_only)
    wanted = cores or min(device.chip.vector_cores, asc.ceildiv(sum(b.size for b in boxes) * word_bytes, _CORE_BYTES))
    tiling = Tiling.choose(device.chip, boxes, word_bytes, wanted, tile_bytes, buffers)
    if tiling.needs_scalar_copy([x.nbytes // word_bytes for x in sources]):
        for box in boxes:
            source, indices = None if fill else sources[box.source], sources[1] if index_range else None
            scalar_layout_kernel[1](y, source, indices, box, _WORDS[word_bytes], job)
        return y
    entries = sum(piece.outer_size for piece in tiling.pieces if piece.shuffle is Shuffle.WORDS)
    offsets = None if not entries else device.zeros(entries, "uint32") if device.timing_only else tiling.offsets()
    blocks = cores or min(wanted, sum(piece.tiles for piece in tiling.pieces))
    layout_kernel[blocks](y, offsets, tiling, job, *sources)
    return y
