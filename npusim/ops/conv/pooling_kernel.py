"""The pooling kernel, on the vector unit: down the rows of each window, then along them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from npusim import asc
from npusim.asc import GlobalAddress, GlobalTensor, HardEvent, LocalTensor, PipeID, TPosition
from npusim.asc.tensors import BaseTensor
from npusim.hardware import Chip
from npusim.isa.op import BLOCK_BYTES, Memory, ceil_div
from npusim.ops.conv.windows import WindowAxis, even_part, part_of
from npusim.ops.cores import BYTES_PER_CYCLE
from npusim.ops.matmul.rows import convert
from npusim.ops.stages import Stages, global_tensor, local_buffer, start_kernel
from npusim.ops.strided import MAX_BURSTS, Stride, as_int64, copy_blocks

_MAX_REPEATS = 255
_MAX_REPEAT_STRIDE = 255

_BLOCKS_PER_CYCLE = 4  # half of a repeat, since strided windows meet in the banks of UB


class Pooling(NamedTuple):
    """A tile is `planes` x `rows` x `columns` output pixels. A pixel is the C0 channels of one block."""

    dtype: asc.DataType
    average: bool
    all_planes: int  # N x C1
    height: WindowAxis
    width: WindowAxis
    planes: int = 1
    rows: int = 1
    columns: int = 1

    @property
    def work(self) -> asc.DataType:
        return asc.float32 if self.average or self.dtype is asc.bfloat16 else self.dtype

    @property
    def steps(self) -> tuple[int, int]:
        """From one window to the next in UB, in rows and in pixels. With one window, that is the next plane or row."""
        down, along = self.height.stride, self.width.stride
        return down if self.rows > 1 else self.height.window, along if self.columns > 1 else self.width.window

    @property
    def room(self) -> tuple[int, int]:
        """The windows that a plane has room for in UB, down and along. Those past the tile's are wasted."""
        down, along = self.steps
        return ceil_div(self.height.span(self.rows), down), ceil_div(self.width.span(self.columns), along)

    @property
    def pitch(self) -> int:
        return self.room[1] * self.steps[1]

    @property
    def lines(self) -> int:
        return (self.planes - 1) * self.room[0] + self.rows

    @property
    def pixels(self) -> tuple[int, int, int]:
        """Of the buffers for the input, for the rows once combined, and for the result."""
        results = self.lines * self.room[1]
        return self.planes * self.room[0] * self.steps[0] * self.pitch, self.lines * self.pitch, results

    @property
    def ub_bytes(self) -> int:
        loaded, combined, results = self.pixels
        wide = self.work.bits // self.dtype.bits
        converted = (loaded + results) * wide * (self.work is not self.dtype)
        divisors = self.average * self.rows * self.room[1] * wide
        return BLOCK_BYTES * (2 * (loaded + results + divisors) + combined * wide + converted)

    @property
    def counts(self) -> tuple[int, ...]:
        totals = self.all_planes, self.height.outputs, self.width.outputs
        return tuple(map(ceil_div, totals, (self.planes, self.rows, self.columns)))

    @property
    def alone_cycles(self) -> float:
        """A rough time on one core: the copies, and a pass over the blocks for each tap down and each tap along."""
        height, width = self.height, self.width
        moved = height.size * width.size + height.outputs * width.outputs
        combined = height.outputs * (width.size * height.kernel + width.outputs * width.kernel)
        return self.all_planes * (moved * BLOCK_BYTES / BYTES_PER_CYCLE + combined / _BLOCKS_PER_CYCLE)

    def tiled(self, chip: Chip, cores: int) -> "Pooling | None":
        """Grow the tile along a row, down, and through the planes, while it fits and each core has work."""
        p, room = self, chip.buffer_bytes(Memory.UB)
        if p.ub_bytes > room:
            return None
        sizes = [1, 1, 1]
        for axis, total in enumerate((p.width.outputs, p.height.outputs, p.all_planes)):
            while sizes[axis] < min(total, MAX_BURSTS // 2):
                sizes[axis] = even_part(total, 2 * sizes[axis])
                grown = p._replace(columns=sizes[0], rows=sizes[1], planes=sizes[2])
                if grown.ub_bytes > room or (axis > 0 and math.prod(grown.counts) < cores):
                    return p
                p = grown
        return p


class _Sweep(NamedTuple):
    """A loop of vector instructions, each of `repeats` with `mask` lanes. Strides and starts count elements."""

    loop: Stride
    dst: int
    src: int
    mask: int
    repeats: Stride


class _Pooler:
    def __init__(self, p: Pooling, uneven: bool) -> None:
        pipe, self.p, self.c0 = start_kernel(), p, p.dtype.per_block
        self.loaded_size, combined, self.result_size = (pixels * self.c0 for pixels in p.pixels)
        self.loaded = local_buffer(pipe, TPosition.VECIN, 2 * self.loaded_size, p.dtype)
        self.results = local_buffer(pipe, TPosition.VECOUT, 2 * self.result_size, p.dtype)
        self.combined = local_buffer(pipe, TPosition.VECCALC, combined, p.work)
        if p.work is not p.dtype:
            self.wide_loaded = local_buffer(pipe, TPosition.VECCALC, self.loaded_size, p.work)
            self.wide_results = local_buffer(pipe, TPosition.VECCALC, self.result_size, p.work)
        self.factor_size = p.rows * p.room[1] * self.c0
        if uneven:
            self.factors = local_buffer(pipe, TPosition.VECIN, 2 * self.factor_size, p.work)
        self._pad(self.loaded, 2 * self.loaded_size)
        self.inward, self.outward = Stages(HardEvent.MTE2_V, 2), Stages(HardEvent.V_MTE3, 2)

    def _pad(self, tensor: LocalTensor, count: int) -> None:
        if any((self.p.height.before, self.p.height.after, self.p.width.before, self.p.width.after)):
            asc.duplicate(tensor, 0.0 if self.p.average else -math.inf, count)

    @asc.jit
    def pool(
        self, x: GlobalTensor, y: GlobalTensor, factors: GlobalTensor | None, factor: float,
        corner: tuple[int, int, int],
    ) -> None:  # fmt: skip
        p, c0, (plane, top, left) = self.p, self.c0, corner
        height, width = p.height, p.width
        planes, rows = part_of(p.all_planes, plane, p.planes), part_of(height.outputs, top, p.rows)
        columns = part_of(width.outputs, left, p.columns)
        down, along = height.reach(top, rows), width.reach(left, columns)
        used = min(down.length, height.span(rows) - down.before), min(along.length, width.span(columns) - along.before)
        loaded, table = self.inward.slot(self.loaded, self.loaded_size), None
        self.inward.acquire()
        source = x[((plane * height.size + down.first) * width.size + along.first) * c0 :]
        pitches = (p.room[0] * p.steps[0] * p.pitch, height.size * width.size), (p.pitch, width.size)
        self._copy(loaded[(down.before * p.pitch + along.before) * c0 :], source, (planes, *used), pitches, p.pitch)
        if factors:
            table, wide = self.inward.slot(self.factors, self.factor_size), p.work.bits // p.dtype.bits
            each_row = Stride(rows, p.room[1] * c0, width.outputs * c0)
            copy_blocks(table, factors[(top * width.outputs + left) * c0 :], columns * wide, each_row)
        self.inward.commit()

        results = self.outward.slot(self.results, self.result_size)
        self.outward.acquire()
        self._compute(results, loaded, planes, table, factor)
        self.inward.release()
        self.outward.commit()
        target = y[((plane * height.outputs + top) * width.outputs + left) * c0 :]
        pitches = (height.outputs * width.outputs, p.room[0] * p.room[1]), (width.outputs, p.room[1])
        self._copy(target, results, (planes, rows, columns), pitches, p.room[1])
        self.outward.release()

    @asc.jit
    def _compute(
        self, results: LocalTensor, loaded: LocalTensor, planes: int, table: LocalTensor | None, factor: float
    ) -> None:
        """An average is scaled by `table`, with a value for each pixel, or else by `factor`."""
        p = self.p
        values, pooled = (loaded, results) if p.work is p.dtype else (self.wide_loaded, self.wide_results)
        asc.pipe_barrier(PipeID.PIPE_V)
        if p.work is not p.dtype:
            convert(values, loaded, self.loaded_size)
        self._down(values)
        self._along(pooled)
        self._pad(loaded, self.loaded_size)
        asc.pipe_barrier(PipeID.PIPE_V)
        if table:
            for i in range(planes):
                part = pooled[i * p.room[0] * p.room[1] * self.c0 :]
                asc.mul(part, part, table, self.factor_size)
        elif p.average:
            asc.muls(pooled, pooled, factor, self.result_size)
        if p.work is not p.dtype:
            asc.pipe_barrier(PipeID.PIPE_V)
            convert(results, pooled, self.result_size)

    @asc.jit
    def _copy(
        self, dst: BaseTensor, src: BaseTensor, extent: Sequence[int], pitches: Sequence[tuple[int, int]], ub_pitch: int
    ) -> None:
        """Copy (planes, rows, pixels). `pitches` holds the (dst, src) pixels between planes, and between rows."""
        planes, rows = [Stride(count, to * self.c0, of * self.c0) for count, (to, of) in zip(extent, pitches)]
        if rows.dst == rows.src and extent[2] == ub_pitch:
            copy_blocks(dst, src, rows.times * extent[2], planes)
        else:
            outer, inner = (rows, planes) if self.p.planes > self.p.rows else (planes, rows)
            for i in range(outer.times):
                copy_blocks(dst[i * outer.dst :], src[i * outer.src :], extent[2], inner)

    def _down(self, values: LocalTensor) -> None:
        """Combine the rows of each window. The repeats run down the lines if those are many and short."""
        p, per_repeat = self.p, 8 * self.p.work.per_block
        line = p.pitch * self.c0
        strips, lines = _whole_and_rest(line, per_repeat), Stride(p.lines, line, p.steps[0] * line)
        if lines.src * 8 <= _MAX_REPEAT_STRIDE * per_repeat and p.lines > ceil_div(line, per_repeat):
            sweeps = [
                _Sweep(Stride(count, per_repeat, per_repeat), start, start, mask, lines)
                for start, count, mask in strips
            ]
        else:
            sweeps = [
                _Sweep(lines, start, start, mask, Stride(count, per_repeat, per_repeat))
                for start, count, mask in strips
            ]
        self._combine(self.combined, values, p.height.kernel, p.height.dilation * line, sweeps, (1, 1))

    def _along(self, pooled: LocalTensor) -> None:
        """Combine the pixels of each window, taking all lines as one. A repeat holds one block of eight pixels."""
        p, c0, per_block = self.p, self.c0, self.p.work.per_block
        step, parts = p.steps[1], c0 // per_block
        outputs = (p.lines - 1) * p.room[1] + p.columns
        if 8 * step * parts <= _MAX_REPEAT_STRIDE:
            each_part, block_strides = Stride(parts, per_block, per_block), (parts, step * parts)
            sweeps = [
                _Sweep(
                    each_part, start * c0, start * step * c0, pixels * per_block, Stride(count, 8 * c0, 8 * step * c0)
                )
                for start, count, pixels in _whole_and_rest(outputs, 8)
            ]
        else:  # windows this far apart are taken one by one
            each, once, block_strides = Stride(outputs, c0, step * c0), Stride(1, 0, 0), (1, 1)
            sweeps = [
                _Sweep(once, 0, 0, c0, each) if step * parts <= _MAX_REPEAT_STRIDE else _Sweep(each, 0, 0, c0, once)
            ]
        self._combine(pooled, self.combined, p.width.kernel, p.width.dilation * c0, sweeps, block_strides)

    @asc.jit
    def _combine(
        self, dst: LocalTensor, src: LocalTensor, taps: int, tap_stride: int, sweeps: list[_Sweep],
        block_strides: tuple[int, int],
    ) -> None:  # fmt: skip
        operation = asc.add if self.p.average and taps > 1 else asc.max  # the maximum of a value and itself copies it
        asc.pipe_barrier(PipeID.PIPE_V)
        self._apply(operation, dst, src, src[tap_stride:] if taps > 1 else src, sweeps, block_strides)
        for tap in range(2, taps):
            asc.pipe_barrier(PipeID.PIPE_V)
            self._apply(operation, dst, None, src[tap * tap_stride :], sweeps, block_strides)

    @asc.jit
    def _apply(
        self, operation: Callable[..., None], dst: LocalTensor, left: LocalTensor | None, right: LocalTensor,
        sweeps: list[_Sweep], block_strides: tuple[int, int],
    ) -> None:  # fmt: skip
        """dst = operation(left, right). Without `left` it is `dst`."""
        per_block, (dst_block, src_block) = dst.dtype.per_block, block_strides
        for loop, dst_start, src_start, mask, repeats in sweeps:
            dst_repeat, src_repeat = repeats.dst // per_block, repeats.src // per_block
            left_block, left_repeat = (src_block, src_repeat) if left else (dst_block, dst_repeat)
            strides = asc.BinaryRepeatParams(dst_block, left_block, src_block, dst_repeat, left_repeat, src_repeat)
            for i in range(loop.times):
                for first in asc.static_range(0, repeats.times, _MAX_REPEATS):
                    to = dst[i * loop.dst + (dst_start + first * repeats.dst) :]
                    of = i * loop.src + (src_start + first * repeats.src)
                    count = min(_MAX_REPEATS, repeats.times - first)
                    operation(to, left[of:] if left else to, right[of:], mask, count, strides)


def _whole_and_rest(length: int, unit: int) -> list[tuple[int, int, int]]:
    """Return (start, how many, size) for the whole units of a length and for what is left."""
    whole, rest = divmod(length, unit)
    return [part for part in ((0, whole, unit), (whole * unit, 1, rest)) if part[1] and part[2]]


@asc.jit(auto_sync=False)
def pool2d_kernel(x: GlobalAddress, y: GlobalAddress, factors: GlobalAddress | None, factor: float, p: Pooling) -> None:
    """Planes are innermost, so that the cores work on similar tiles at the same time."""
    pooler, (deep, down, along) = _Pooler(p, factors is not None), p.counts
    x_gm, y_gm, table = global_tensor(x), global_tensor(y), global_tensor(factors) if factors else None
    for number in range(as_int64(asc.get_block_idx()), deep * down * along, asc.get_block_num()):
        place = number // deep
        corner = number % deep * p.planes, place // along * p.rows, place % along * p.columns
        pooler.pool(x_gm, y_gm, table, factor, corner)
    pooler.inward.finish()
    pooler.outward.finish()
