"""What the vector unit does to a convolution's tiles: after Fixpipe, or in its place."""

from collections.abc import Callable

import numpy as np

from npusim import asc
from npusim.asc import GlobalTensor, HardEvent, LocalTensor, PipeID, TPosition
from npusim.isa.op import round_up
from npusim.ops.conv.tiling import ConvProblem, ConvTile, ConvTiling
from npusim.ops.matmul.rows import convert
from npusim.ops.stages import Stages, local_buffer
from npusim.ops.strided import Stride, copy_blocks, signal
from npusim.runtime.arrays import HostArray, Placeholder

WRITTEN, TAKEN = 0, 1  # cross-core flags
TILES_AHEAD = 2  # that a cube core may be of its vector cores
_FINISH_ID = 2  # after the ids of the scales' two buffers
_SHRINK = np.float32(2**-11)  # brings int32 sums into the range of float16, on their way out of L0C


def in_half(bias: HostArray | None, scale: HostArray) -> tuple[HostArray | None, HostArray]:
    """Return what UbEpilogue adds and multiplies by, in float16, to requantise."""
    if isinstance(scale, Placeholder) or isinstance(bias, Placeholder):
        return None if bias is None else Placeholder(bias.shape), Placeholder(scale.shape)
    return None if bias is None else (bias * scale).astype(np.float16), (scale / _SHRINK).astype(np.float16)


def _vector(instruction: Callable[..., None], *operands: object) -> None:
    """Each instruction of an epilogue reads what the one before it wrote."""
    asc.pipe_barrier(PipeID.PIPE_V)
    instruction(*operands)


def _add_and_activate(
    result: LocalTensor, values: LocalTensor, residual: LocalTensor | None, count: int, slope: float | None
) -> None:
    """Without a residual, `values` must be `result`."""
    if residual:
        _vector(asc.add_relu if slope == 0 else asc.add, result, values, residual, count)
    if slope:
        _vector(asc.leaky_relu, result, result, slope, count)
    elif slope == 0 and not residual:
        _vector(asc.relu, result, result, count)


def _clip_and_gate(p: ConvProblem, values: LocalTensor, spare: LocalTensor, count: int) -> None:
    if p.floor is not None:
        _vector(asc.maxs, values, values, p.floor, count)
    if p.ceiling is not None:
        _vector(asc.mins, values, values, p.ceiling, count)
    if p.gate == "silu":
        _vector(asc.muls, spare, values, -1.0, count)
        _vector(asc.exp, spare, spare, count)
        _vector(asc.adds, spare, spare, 1.0, count)
        _vector(asc.div, values, values, spare, count)
    elif p.gate == "hard_swish":
        _vector(asc.muls, spare, values, 1 / 6, count)
        for instruction, number in ((asc.adds, 0.5), (asc.maxs, 0.0), (asc.mins, 1.0)):
            _vector(instruction, spare, spare, number, count)
        _vector(asc.mul, values, values, spare, count)


def _requantise(
    p: ConvProblem, out: LocalTensor, values: LocalTensor, residual: LocalTensor | None, spare: LocalTensor, count: int,
    slope: float | None,
) -> None:  # fmt: skip
    """Finish float16 `values` as int8, with an int8 residual."""
    if residual:
        _vector(convert, spare, residual, count)
        _vector(asc.axpy, values, spare, p.residual_scale, count)
    _add_and_activate(values, values, None, count, slope)
    _clip_and_gate(p, values, spare, count)
    _vector(convert, out, values, count)


class _Finish:
    """Two buffers of `size` elements in which the residual is added and the activation applied, after Fixpipe."""

    def __init__(
        self, pipe: asc.TPipe, p: ConvProblem, size: int, y: GlobalTensor, residual: GlobalTensor | None,
        filled: HardEvent = HardEvent.MTE2_MTE3,
    ) -> None:  # fmt: skip
        self.p, self.size, self.y, self.residual = p, size, y, residual
        self.values, self.others = (local_buffer(pipe, TPosition.VECIN, 2 * size, p.output) for _ in range(2))
        # These two types have no arithmetic.
        if wide := {asc.bfloat16: asc.float32, asc.int8: asc.float16}.get(p.output):
            self.wide = [local_buffer(pipe, TPosition.VECCALC, size, wide) for _ in range(2)]
        self.stages = Stages(filled, 2)

    def _compute(self, values: LocalTensor, spare: LocalTensor, count: int) -> None:
        """`spare` holds the residual, if there is one."""
        others = spare if self.residual else None
        if self.p.output is asc.int8:
            _vector(convert, self.wide[0], values, count)
            _requantise(self.p, values, self.wide[0], others, self.wide[1], count, self.p.slope)
        elif self.p.output is asc.bfloat16:
            _vector(convert, self.wide[0], values, count)
            if others:
                convert(self.wide[1], others, count)
            _add_and_activate(self.wide[0], self.wide[0], self.wide[1] if others else None, count, self.p.slope)
            _clip_and_gate(self.p, self.wide[0], self.wide[1], count)
            _vector(convert, values, self.wide[0], count)
        else:
            _add_and_activate(values, values, others, count, self.p.slope)
            _clip_and_gate(self.p, values, spare, count)


class FixpipeFinish(_Finish):
    """On a coupled core, Fixpipe writes one image's part of a tile into UB, between `take` and `send`."""

    def __init__(
        self, pipe: asc.TPipe, p: ConvProblem, t: ConvTiling, y: GlobalTensor, residual: GlobalTensor | None
    ) -> None:
        # No flag leads from MTE3 to Fixpipe, so another pipe passes a free buffer on. If MTE2 did so for each of
        # several images, it could not fetch the next tile meanwhile.
        self.through_mte2 = residual is not None or t.images == 1
        filled = HardEvent.MTE2_MTE3 if self.through_mte2 else HardEvent.V_MTE3
        super().__init__(pipe, p, t.rows * t.columns * t.channels, y, residual, filled)

    def take(self, tile: ConvTile, offset: int) -> LocalTensor:
        self.stages.acquire()
        signal(HardEvent.MTE2_FIX if self.through_mte2 else HardEvent.V_FIX, _FINISH_ID)
        if self.residual:
            blocks, planes = self._planes(tile, tile.pixels, self.p.pixels)
            copy_blocks(self.stages.slot(self.others, self.size), self.residual[offset:], blocks, planes)
        if self.through_mte2:
            signal(HardEvent.MTE2_V, 0)
        return self.stages.slot(self.values, self.size)

    def send(self, tile: ConvTile, offset: int) -> None:
        values, others = self.stages.slot(self.values, self.size), self.stages.slot(self.others, self.size)
        signal(HardEvent.FIX_V, 0)
        self._compute(values, others, tile.pixels * tile.channels)
        signal(HardEvent.V_MTE3, 0)
        copy_blocks(self.y[offset:], values, *self._planes(tile, self.p.pixels, tile.pixels))
        self.stages.release()

    def _planes(self, tile: ConvTile, target_pixels: int, source_pixels: int) -> tuple[int, Stride]:
        c0 = self.p.out_c0
        blocks = tile.pixels * (c0 // self.p.output.per_block)
        return blocks, Stride(tile.channels // c0, target_pixels * c0, source_pixels * c0)


class VectorFinish(_Finish):
    """A vector core reads its share of a tile's planes back."""

    def __init__(
        self, pipe: asc.TPipe, p: ConvProblem, t: ConvTiling, y: GlobalTensor, residual: GlobalTensor | None
    ) -> None:
        super().__init__(pipe, p, t.rows * t.columns * p.out_c0, y, residual)
        self.t = t
        for _ in range(TILES_AHEAD):
            asc.cross_core_set_flag(TAKEN, 2, PipeID.PIPE_MTE2)

    @asc.jit
    def visit(self, tile: ConvTile) -> None:
        p, count = self.p, tile.pixels * self.p.out_c0
        asc.cross_core_wait_flag(WRITTEN)
        for image in range(self.t.images):
            for channel in range(asc.get_sub_block_idx() * p.out_c0, tile.channels, asc.get_task_ratio() * p.out_c0):
                offset = tile.output_offset(p) + (image * p.channels + channel) * p.pixels
                values, others = self.stages.slot(self.values, self.size), self.stages.slot(self.others, self.size)
                self.stages.acquire()
                asc.data_copy(values, self.y[offset:], count)
                if self.residual:
                    asc.data_copy(others, self.residual[offset:], count)
                signal(HardEvent.MTE2_V, self.stages.stage)
                self._compute(values, others, count)
                signal(HardEvent.V_MTE3, self.stages.stage)
                asc.data_copy(self.y[offset:], values, count)
                self.stages.release()
        asc.cross_core_set_flag(TAKEN, 2, PipeID.PIPE_MTE2)

    def finish(self) -> None:
        self.stages.finish()


class UbEpilogue:
    """Without Fixpipe the whole epilogue runs in UB. The residual is loaded into the buffer that will be stored."""

    def __init__(
        self, pipe: asc.TPipe, p: ConvProblem, t: ConvTiling, y: GlobalTensor, bias: GlobalTensor | None,
        scales: GlobalTensor | None, residual: GlobalTensor | None,
    ) -> None:  # fmt: skip
        self.p, self.t, self.y, self.bias, self.scales, self.residual = p, t, y, bias, scales, residual
        self.size = t.m * t.channels
        self.out = local_buffer(pipe, TPosition.VECOUT, t.buffers * self.size, p.output)
        if scales or residual or p.gate:
            self.work = local_buffer(pipe, TPosition.VECCALC, self.size, asc.int32 if scales else p.output)
        if bias:
            self.biases = local_buffer(pipe, TPosition.VECIN, t.buffers * t.channels, bias.dtype)
        if scales:
            self.factors = local_buffer(pipe, TPosition.VECIN, t.buffers * t.channels, scales.dtype)
        self.stages = Stages(HardEvent.MTE2_MTE3, t.buffers)

    @asc.jit
    def store(self, tile: ConvTile, sums: LocalTensor, l0c: Stages) -> None:
        p, t, stages = self.p, self.t, self.stages
        rows, out = t.images * round_up(tile.pixels, 16), stages.slot(self.out, self.size)
        biases = factors = None
        stages.acquire()
        if self.bias:
            biases = stages.slot(self.biases, t.channels)
            asc.data_copy(biases, self.bias[tile.output_channel(p) :], tile.channels)
        if self.scales:
            factors = stages.slot(self.factors, t.channels)
            asc.data_copy(factors, self.scales[tile.output_channel(p) :], tile.channels)
        if self.residual:
            self._copy(tile, out, self.residual, False)
        signal(HardEvent.MTE2_V, stages.stage)

        finish = self._to_int8 if p.output is asc.int8 else self._to_wider
        finish(out, sums, l0c, biases, factors, rows, tile.channels)
        signal(HardEvent.V_MTE3, stages.stage)
        self._copy(tile, out, self.y, True)
        stages.release()

    def _to_wider(
        self, out: LocalTensor, sums: LocalTensor, l0c: Stages, biases: LocalTensor | None, factors: LocalTensor | None,
        rows: int, channels: int,
    ) -> None:  # fmt: skip
        p, count, values = self.p, rows * channels, self.work if self.scales or self.residual else out
        # A ReLU comes free with the last step before it.
        early_relu = p.slope == 0 and not self.residual and not self.scales
        mode = asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX, is_relu_in=early_relu and not self.bias)
        _vector(asc.data_copy, values, sums, asc.DataCopyParams(1, count // 256), mode)
        l0c.release()
        if biases:
            early_relu = early_relu and p.output.is_float()
            _by_channel(asc.add_relu if early_relu else asc.add, values, biases, rows, channels)
        if factors:
            wide = values.reinterpret_cast(asc.float32)
            _vector(convert, wide, values, count)
            _by_channel(asc.mul, wide, factors, rows, channels)
            values = wide.reinterpret_cast(p.output) if self.residual else out
            _vector(convert, values, wide, count)
        _add_and_activate(out, values, out if self.residual else None, count, None if early_relu else p.slope)
        _clip_and_gate(p, out, self.work.reinterpret_cast(p.output) if p.gate else out, count)

    def _to_int8(
        self, out: LocalTensor, sums: LocalTensor, l0c: Stages, biases: LocalTensor | None, factors: LocalTensor | None,
        rows: int, channels: int,
    ) -> None:  # fmt: skip
        p, count, halves = self.p, rows * channels, self.work.reinterpret_cast(asc.float16)
        values, paired = halves, halves[self.size :]
        word = int(np.float16(_SHRINK).view(np.uint16))
        mode = asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX, asc.DeqScale.DEQ, word)
        _vector(asc.data_copy, values, sums, asc.DataCopyParams(1, count // 256), mode)
        l0c.release()
        assert factors  # int8 comes only with a scale
        early_relu = bool(biases) and p.slope == 0 and not self.residual
        if biases:
            _by_channel(asc.mul, values, factors, rows, channels)
        last = (asc.add_relu if early_relu else asc.add) if biases else asc.mul
        _pair_planes(last, paired, values, biases or factors, rows, channels)
        _requantise(p, out, paired, out if self.residual else None, values, count, None if early_relu else p.slope)

    def _copy(self, tile: ConvTile, ub: LocalTensor, gm: GlobalTensor, outward: bool) -> None:
        p, rows = self.p, round_up(tile.pixels, 16)
        c0 = max(16, p.out_c0)
        planes, blocks = tile.channels // c0, tile.pixels * (c0 // p.output.per_block)
        pitches = self.t.images * c0 * rows, p.pixels * c0
        for image in range(self.t.images):
            local, place = ub[image * c0 * rows :], gm[tile.output_offset(p) + image * p.channels * p.pixels :]
            if outward:
                copy_blocks(place, local, blocks, Stride(planes, *pitches[::-1]))
            else:
                copy_blocks(local, place, blocks, Stride(planes, *pitches))


@asc.jit
def _by_channel(
    operation: Callable[..., None], values: LocalTensor, vector: LocalTensor, rows: int, channels: int
) -> None:
    """Combine each of an NZ tile's columns with its element of `vector`. A repeat takes one block of eight rows."""
    per_block = values.dtype.per_block
    parts = 16 // per_block
    strides = asc.BinaryRepeatParams(parts, parts, 0, 8 * parts, 8 * parts, 0)
    asc.pipe_barrier(PipeID.PIPE_V)
    for channel in range(0, channels, 16):
        for part in asc.static_range(0, 16, per_block):
            column = values[channel * rows + part :]
            operation(column, column, vector[channel + part :], 8 * per_block, rows // 8, strides)


@asc.jit
def _pair_planes(
    operation: Callable[..., None], paired: LocalTensor, values: LocalTensor, vector: LocalTensor, rows: int,
    channels: int,
) -> None:  # fmt: skip
    """As _by_channel in float16, but the result has a C0 of 32."""
    strides = asc.BinaryRepeatParams(2, 1, 0, 16, 8, 0)
    asc.pipe_barrier(PipeID.PIPE_V)
    for channel in range(0, channels, 32):
        for half in asc.static_range(0, 32, 16):
            target, source = paired[channel * rows + half :], values[(channel + half) * rows :]
            operation(target, source, vector[channel + half :], 128, rows // 8, strides)
