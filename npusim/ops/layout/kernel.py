"""The kernel of all layout operators: load a tile, shuffle it in UB, store it."""

from collections.abc import Sequence
from typing import NamedTuple

from npusim import asc
from npusim.asc import GlobalAddress, GlobalTensor, HardEvent, LocalTensor, PipeID
from npusim.hardware.vendor import LayoutKernel
from npusim.isa.op import BLOCK_BYTES, round_up
from npusim.ops.layout.boxes import Box
from npusim.ops.layout.tiling import LayoutTiling, Piece, Shuffle
from npusim.ops.stages import Stages, global_tensor, start_as_vendor, start_kernel_without_pipe
from npusim.ops.strided import Stride, StridedRows, as_int64, copy_blocks, copy_rows, signal

MAX_SOURCES = 8
MAX_BUFFERS = 4
_MOST_GATHERED = 8192  # by one call; the 310P's count has 14 bits
_STAND_IN_MULTIPLIER = 2654435761  # Knuth's multiplicative hash

_Array = GlobalAddress | None


def word_type(size_bytes: int) -> asc.DataType:
    # Not a dict: a kernel that reads something mutable is staged again for each launch.
    return asc.DataType(f"int{8 * size_bytes}")


class LayoutJob(NamedTuple):
    vendor: LayoutKernel
    fill: tuple[int, int] | None  # the two 32-bit words that are repeated, if there is no source
    index_range: int  # of the indices, if the second source holds any
    stand_in_indices: bool
    adds: bool = False  # whether rows are added to a cleared output


class Mover:
    @asc.jit
    def __init__(self, tiling: LayoutTiling, job: LayoutJob) -> None:
        self.tiling, self.job, self.word = tiling, job, word_type(tiling.word_bytes)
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
        events = [HardEvent.MTE2_MTE3] if tiling.direct else [HardEvent.MTE2_V, HardEvent.V_MTE3]
        self.stages = [Stages(event, tiling.buffers) for event in events if not job.fill]

    def _fill(self, pattern: tuple[int, int]) -> None:
        words, count = self.inner.reinterpret_cast(asc.int32), self.word.bytes(self.inner_size) // 4
        asc.duplicate(words, pattern[0], count)
        if pattern[1] != pattern[0]:
            asc.pipe_barrier(PipeID.PIPE_V)
            for first in range(0, count, 64):
                odd_lanes = 0xAAAAAAAAAAAAAAAA >> max(0, first + 64 - count)
                asc.duplicate(words[first:], pattern[1], [odd_lanes, 0], 1, 1, 8)
        signal(HardEvent.V_MTE3, 0)

    @asc.jit
    def prepare(self, piece: Piece, table: GlobalTensor) -> None:
        """Clear the places that no load fills, and fetch the table of offsets."""
        asc.pipe_barrier(PipeID.PIPE_ALL)
        if piece.shuffle is Shuffle.WORDS:
            asc.data_copy(self.table, table, piece.outer_size)
        if piece.clears:
            words = self.word.bytes(self.tiling.buffers * self.inner_size) // 4
            asc.duplicate(self.inner.reinterpret_cast(asc.int32), 0, words)
            signal(HardEvent.V_MTE2, MAX_BUFFERS)

    @asc.jit
    def move(self, piece: Piece, dst: GlobalTensor, src: GlobalTensor, indices: GlobalTensor, first_index: int) -> None:
        if self.job.fill:
            copy_rows(dst, self.inner, piece.store, self.tiling.to_the_byte)
            return
        inward, outward = self.stages[0], self.stages[-1]
        # A tensor of its own, because gather may read anywhere up to the end of its source.
        address = inward.stage * self.word.bytes(self.inner_size)
        tile = asc.LocalTensor(self.word, asc.TPosition.VECIN, address, self.inner_size)
        inward.acquire()
        self._load(piece, tile, src, indices, first_index)
        if self.job.vendor.cycles_per_32_bytes:
            blocks = self.word.bytes(piece.grid.tile.size) / BLOCK_BYTES
            asc.scalar_work(round(self.job.vendor.cycles_per_32_bytes * blocks))
        inward.commit()
        if not self.tiling.direct:
            loaded, tile = tile, outward.slot(self.outer, self.outer_size)
            outward.acquire()
            self._shuffle(piece, tile, loaded)
            inward.release()
            outward.commit()
        if self.job.adds:
            _add_rows(dst, tile, piece.store)
        else:
            copy_rows(dst, tile, piece.store, self.tiling.to_the_byte)
        outward.release()

    @asc.jit
    def _load(
        self, piece: Piece, inner: LocalTensor, src: GlobalTensor, indices: GlobalTensor, first_index: int
    ) -> None:
        if not self.job.index_range:
            copy_rows(inner, src, piece.load, self.tiling.to_the_byte)
            return
        dim, stride = [pair for pair in zip(piece.grid.tile.dims, piece.inner) if pair[0].indexed][0]  # noqa: RUF015
        for i in range(dim.size):
            row = _index(indices, first_index + i, self.job)
            copy_rows(inner[i * stride :], src[row * dim.src :], piece.load, self.tiling.to_the_byte)

    @asc.jit
    def _shuffle(self, piece: Piece, outer: LocalTensor, inner: LocalTensor) -> None:
        if piece.shuffle is Shuffle.SQUARES:
            rows, columns = piece.matrix
            for start in range(0, piece.inner_size, max(rows, 16) * columns):
                _transpose(outer[start:], inner[start:], rows, columns)
        elif piece.shuffle is not Shuffle.WORDS:
            moves = StridedRows.of(piece.block_moves, self.tiling.word_bytes, False)
            copy_rows(outer, inner, moves._replace(length=round_up(moves.length, self.word.per_block)), False)
        elif self.tiling.word_bytes > 1:
            self._gather(outer, inner, piece.outer_size)
        else:  # gather takes no bytes, and float16 holds each of them exactly
            asc.cast(self.wide[0], inner, asc.RoundMode.CAST_NONE, piece.inner_size)
            asc.pipe_barrier(PipeID.PIPE_V)
            self._gather(self.wide[1], self.wide[0], piece.outer_size)
            asc.pipe_barrier(PipeID.PIPE_V)
            asc.cast(outer, self.wide[1], asc.RoundMode.CAST_NONE, piece.outer_size)

    def _gather(self, dst: LocalTensor, src: LocalTensor, count: int) -> None:
        most = count if self.tiling.to_the_byte else _MOST_GATHERED
        for first in range(0, count, most):
            asc.gather(dst[first:], src, self.table[first:], 0, min(most, count - first))


def _add_rows(dst: GlobalTensor, src: LocalTensor, rows: StridedRows) -> None:
    """Adding the bits of a word to zeros stores it, and the zeros that fill its block spare its neighbours."""
    halves = src.dtype.bits // 16
    bursts, *loops = (Stride(step.times, step.dst * halves, step.src * halves) for step in (rows.bursts, *rows.loops))
    in_halves = StridedRows(rows.length * halves, bursts, tuple(loops))
    copy_rows(dst.reinterpret_cast(asc.int16), src.reinterpret_cast(asc.int16), in_halves, False)


@asc.jit
def _transpose(dst: LocalTensor, src: LocalTensor, rows: int, columns: int) -> None:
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
def _index(indices: GlobalTensor, place: int, job: LayoutJob) -> int:
    """Indices that are placeholders cost their read, but have no value, so the places are scattered evenly."""
    index = as_int64(indices.get_value(place))
    if job.stand_in_indices:
        return place * _STAND_IN_MULTIPLIER % job.index_range
    return index + job.index_range if index < 0 else index


def _locate(box: Box, counts: Sequence[int], number: int) -> tuple[int, int, int]:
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
    y: GlobalAddress, offsets: _Array, tiling: LayoutTiling, job: LayoutJob, x0: _Array = None, x1: _Array = None,
    x2: _Array = None, x3: _Array = None, x4: _Array = None, x5: _Array = None, x6: _Array = None, x7: _Array = None,
) -> None:  # fmt: skip
    start_kernel_without_pipe()
    block, blocks = asc.get_block_idx(), asc.get_block_num()
    start_as_vendor(job.vendor.code_bytes, job.vendor.start_cycles)
    mover = Mover(tiling, job)
    # The output stands in for the arrays that a launch lacks, and that nothing reads.
    out, table = global_tensor(y).reinterpret_cast(mover.word), global_tensor(offsets or y)
    sources = [global_tensor(x or y) for x in (x0, x1, x2, x3, x4, x5, x6, x7)]
    dealt = 0
    if job.adds:
        asc.set_atomic_add(asc.int16)
    for piece in tiling.pieces:
        tile, counts, first_index = piece.grid
        source = sources[tile.source].reinterpret_cast(mover.word)
        first = (block + blocks - dealt % blocks) % blocks
        if (piece.clears or piece.shuffle is Shuffle.WORDS) and first < piece.tiles:
            mover.prepare(piece, table)
        start, stop, step = first, piece.tiles, blocks
        if job.index_range:  # a run of tiles, so that the core reads only its own part of the indices
            share = asc.ceildiv(piece.tiles, blocks)
            start, stop, step = first * share, min((first + 1) * share, piece.tiles), 1
        for number in range(start, stop, step):
            dst, src, index = _locate(tile, counts, as_int64(number))
            mover.move(piece, out[dst:], source[src:], sources[1], first_index + index)
        dealt += piece.tiles
        if piece.shuffle is Shuffle.WORDS:
            table = table[piece.outer_size :]
    for stages in mover.stages:
        stages.finish()
    if job.adds:
        asc.set_atomic_none()


class JoinTiling(NamedTuple):
    rows: int
    tile_rows: int
    widths: tuple[int, ...]  # of each source's rows, in bytes


@asc.jit(auto_sync=False)
def join_kernel(
    y: GlobalAddress, tiling: JoinTiling, vendor: LayoutKernel, x0: _Array = None, x1: _Array = None, x2: _Array = None,
    x3: _Array = None, x4: _Array = None, x5: _Array = None, x6: _Array = None, x7: _Array = None,
) -> None:  # fmt: skip
    """Put the sources' rows side by side in UB, and store whole rows of the output."""
    start_kernel_without_pipe()
    start_as_vendor(vendor.code_bytes, vendor.start_cycles)
    rows, tile_rows, widths = tiling
    pitch, out = sum(widths), global_tensor(y).reinterpret_cast(asc.int8)
    sources = [global_tensor(x or y).reinterpret_cast(asc.int8) for x in (x0, x1, x2, x3, x4, x5, x6, x7)]
    tile = asc.LocalTensor(asc.int8, asc.TPosition.VECIN, 0, tile_rows * pitch)
    stages = Stages(HardEvent.MTE2_MTE3, 1)
    for row in range(asc.get_block_idx() * tile_rows, rows, asc.get_block_num() * tile_rows):
        first, count = as_int64(row), min(tile_rows, rows - row)
        stages.acquire()
        for number in asc.static_range(len(widths)):
            width, left = widths[number], sum(widths[:number])
            source = sources[number][first * width :]
            copy_blocks(tile[left:], source, width // BLOCK_BYTES, Stride(count, pitch, width))
        stages.commit()
        asc.data_copy(out[first * pitch :], tile, count * pitch)
        stages.release()
    stages.finish()
