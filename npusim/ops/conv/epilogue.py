"""The ways from a tile's sums to the output: Fixpipe, the vector cores after it, or UB on a coupled core."""

from typing import Any

import numpy as np

from npusim import asc
from npusim.asc import HardEvent, PipeID, RoundMode, TPosition
from npusim.isa.op import round_up
from npusim.ops.conv.block import Tile
from npusim.ops.conv.tiling import Problem, Tiling
from npusim.ops.matmul.tiles import accumulator_of
from npusim.ops.stages import Stages, local_buffer
from npusim.ops.strided import Step, copy_blocks, signal
from npusim.runtime.arrays import Placeholder

_WRITTEN, _TAKEN = 0, 1  # cross-core flags
_TILES_AHEAD = 2  # that a cube core may be of its vector cores
_SHRINK = np.float32(2**-11)  # brings int32 sums into the range of float16, on their way out of L0C


def in_half(bias: Any, scale: Any) -> tuple[Any, Any]:
    """Return what UbDrain adds and multiplies by, in float16, to requantise."""
    if isinstance(scale, Placeholder) or isinstance(bias, Placeholder):
        return bias and Placeholder(bias.shape), Placeholder(scale.shape)
    return None if bias is None else (bias * scale).astype(np.float16), (scale / _SHRINK).astype(np.float16)


def _barrier() -> None:
    asc.pipe_barrier(PipeID.PIPE_V)


def _add_and_activate(result: Any, values: Any, residual: Any, count: Any, slope: float | None) -> None:
    """Without a residual, `values` must be `result`."""
    if residual:
        _barrier()
        (asc.add_relu if slope == 0 else asc.add)(result, values, residual, count)
    if slope:
        _barrier()
        asc.leaky_relu(result, result, slope, count)
    elif slope == 0 and not residual:
        _barrier()
        asc.relu(result, result, count)


def _requantise(p: Problem, out: Any, values: Any, residual: Any, spare: Any, count: Any, slope: float | None) -> None:
    """Finish float16 `values` as int8, with an int8 residual."""
    if residual:
        _barrier()
        asc.cast(spare, residual, RoundMode.CAST_NONE, count)
        _barrier()
        asc.axpy(values, spare, p.residual_scale, count)
    _add_and_activate(values, values, None, count, slope)
    _barrier()
    asc.cast(out, values, RoundMode.CAST_NONE, count)


class FixpipeDrain:
    """Converts, scales and applies ReLU on the way out. For more than that, it calls on the vector cores."""

    def __init__(self, pipe: asc.TPipe, p: Problem, t: Tiling, y: Any, scales: Any) -> None:
        self.p, self.t, self.y, self.scales = p, t, y, scales
        if scales:
            self.words = local_buffer(pipe, TPosition.C1, 2 * t.channels, asc.uint64)
            self.stages = Stages(HardEvent.MTE2_FIX, 2)

    def store(self, tile: Tile, sums: Any, l0c: Stages, unit_flag: bool) -> None:
        p, t, words = self.p, self.t, []
        modes = {"float16": asc.QuantModes.F322F16, "bfloat16": asc.QuantModes.F322BF16}
        mode = modes.get(p.output.name, asc.QuantModes.NoQuant)
        if self.scales:
            mode = asc.QuantModes.VREQ8 if p.output is asc.int8 else asc.QuantModes.VDEQF16
            words = [self.stages.slot(self.words, t.channels)]
            self.stages.acquire()
            asc.data_copy(words[0], self.scales[tile.output_channel(p) :], tile.channels)
            self.stages.hand_over()
        rows = round_up(tile.pixels, 16)
        fields = asc.FixpipeParamsV220(
            tile.channels, tile.pixels, t.images * rows, p.pixels * p.out_c0 // p.output.per_block, mode,
            relu_en=p.slope == 0 and not p.needs_vector, unit_flag=3 * unit_flag, is_channel_split=p.out_c0 == 8,
        )  # fmt: skip
        for image in range(t.images):
            out = self.y[tile.output_offset(p) + image * p.channels * p.pixels :]
            asc.fixpipe(out, sums[image * 16 * rows :], *words, fields, asc.FixpipeConfig.cfg_nz())
        l0c.release(not unit_flag)
        if self.scales:
            self.stages.release()
        if p.needs_vector:
            asc.cross_core_wait_flag(_TAKEN)
            asc.cross_core_set_flag(_WRITTEN, 2, PipeID.PIPE_FIX)

    def finish(self) -> None:
        if self.scales:
            self.stages.finish()
        for _ in range(_TILES_AHEAD * self.p.needs_vector):
            asc.cross_core_wait_flag(_TAKEN)


class VectorFinish:
    """A vector core reads its share of a tile's planes back, adds the residual and applies the activation."""

    def __init__(self, pipe: asc.TPipe, p: Problem, t: Tiling, y: Any, residual: Any) -> None:
        self.p, self.t, self.y, self.residual = p, t, y, residual
        self.size = t.rows * t.columns * p.out_c0
        self.values, self.others = (local_buffer(pipe, TPosition.VECIN, 2 * self.size, p.output) for _ in range(2))
        # These two types have no arithmetic.
        if wide := {asc.bfloat16: asc.float32, asc.int8: asc.float16}.get(p.output):
            self.wide = [local_buffer(pipe, TPosition.VECCALC, self.size, wide) for _ in range(2)]
        self.stages = Stages(HardEvent.MTE2_MTE3, 2)
        for _ in range(_TILES_AHEAD):
            asc.cross_core_set_flag(_TAKEN, 2, PipeID.PIPE_MTE2)

    @asc.jit
    def visit(self, tile: Tile) -> None:
        p, count = self.p, tile.pixels * self.p.out_c0
        asc.cross_core_wait_flag(_WRITTEN)
        for image in range(self.t.images):
            for channel in range(asc.get_sub_block_idx() * p.out_c0, tile.channels, asc.get_task_ratio() * p.out_c0):
                offset = tile.output_offset(p) + (image * p.channels + channel) * p.pixels
                values, others = self.stages.slot(self.values, self.size), self.stages.slot(self.others, self.size)
                self.stages.acquire()
                asc.data_copy(values, self.y[offset:], count)
                if self.residual:
                    asc.data_copy(others, self.residual[offset:], count)
                signal(HardEvent.MTE2_V, self.stages.stage)
                self._compute(values, others if self.residual else None, count)
                signal(HardEvent.V_MTE3, self.stages.stage)
                asc.data_copy(self.y[offset:], values, count)
                self.stages.release()
        asc.cross_core_set_flag(_TAKEN, 2, PipeID.PIPE_MTE2)

    def _compute(self, values: Any, others: Any, count: Any) -> None:
        if self.p.output is asc.int8:
            _barrier()
            asc.cast(self.wide[0], values, RoundMode.CAST_NONE, count)
            _requantise(self.p, values, self.wide[0], others, self.wide[1], count, self.p.slope)
            return
        if self.p.output is not asc.bfloat16:
            _add_and_activate(values, values, others, count, self.p.slope)
            return
        _barrier()
        for wide, narrow in zip(self.wide, (values, others) if others else (values,)):
            asc.cast(wide, narrow, RoundMode.CAST_NONE, count)
        _add_and_activate(self.wide[0], self.wide[0], others and self.wide[1], count, self.p.slope)
        _barrier()
        asc.cast(values, self.wide[0], RoundMode.CAST_RINT, count)

    def finish(self) -> None:
        self.stages.finish()


class UbDrain:
    """On a coupled core the whole epilogue runs in UB. The residual is loaded into the buffer that will be stored."""

    def __init__(self, pipe: asc.TPipe, p: Problem, t: Tiling, y: Any, bias: Any, scales: Any, residual: Any) -> None:
        self.p, self.t, self.y, self.bias, self.scales, self.residual = p, t, y, bias, scales, residual
        self.size = t.m * t.channels
        self.out = local_buffer(pipe, TPosition.VECOUT, t.buffers * self.size, p.output)
        if scales or residual:
            self.work = local_buffer(
                pipe, TPosition.VECCALC, self.size, accumulator_of(p.dtype) if scales else p.output
            )
        if bias:
            self.biases = local_buffer(pipe, TPosition.VECIN, t.buffers * t.channels, bias.dtype)
        if scales:
            self.factors = local_buffer(pipe, TPosition.VECIN, t.buffers * t.channels, scales.dtype)
        self.stages = Stages(HardEvent.MTE2_MTE3, t.buffers)

    @asc.jit
    def store(self, tile: Tile, sums: Any, l0c: Stages, unit_flag: bool) -> None:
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

    def _to_wider(self, out: Any, sums: Any, l0c: Stages, biases: Any, factors: Any, rows: Any, channels: Any) -> None:
        p, count, values = self.p, rows * channels, self.work if self.scales or self.residual else out
        # A ReLU comes free with the last step before it.
        early_relu = p.slope == 0 and not self.residual and not self.scales
        mode = asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX, is_relu_in=early_relu and not self.bias)
        _barrier()
        asc.data_copy(values, sums, asc.DataCopyParams(1, count // 256), mode)
        l0c.release()
        if self.bias:
            early_relu = early_relu and p.output.is_float()
            _by_channel(asc.add_relu if early_relu else asc.add, values, biases, rows, channels)
        if self.scales:
            wide = values.reinterpret_cast(asc.float32)
            _barrier()
            asc.cast(wide, values, RoundMode.CAST_NONE, count)
            _by_channel(asc.mul, wide, factors, rows, channels)
            values = wide.reinterpret_cast(p.output) if self.residual else out
            _barrier()
            asc.cast(values, wide, RoundMode.CAST_NONE, count)
        _add_and_activate(out, values, out if self.residual else None, count, None if early_relu else p.slope)

    def _to_int8(self, out: Any, sums: Any, l0c: Stages, biases: Any, factors: Any, rows: Any, channels: Any) -> None:
        p, count, halves = self.p, rows * channels, self.work.reinterpret_cast(asc.float16)
        values, paired = halves, halves[self.size :]
        word = int(_SHRINK.view(np.uint32))
        mode = asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX, asc.DeqScale.DEQ, word)
        _barrier()
        asc.data_copy(values, sums, asc.DataCopyParams(1, count // 256), mode)
        l0c.release()
        early_relu = bool(biases) and p.slope == 0 and not self.residual
        if biases:
            _by_channel(asc.mul, values, factors, rows, channels)
        last = (asc.add_relu if early_relu else asc.add) if biases else asc.mul
        _pair_planes(last, paired, values, biases or factors, rows, channels)
        _requantise(p, out, paired, self.residual and out, values, count, None if early_relu else p.slope)

    def _copy(self, tile: Tile, ub: Any, gm: Any, outward: bool) -> None:
        p, rows = self.p, round_up(tile.pixels, 16)
        c0 = max(16, p.out_c0)
        planes, blocks = tile.channels // c0, tile.pixels * (c0 // p.output.per_block)
        pitches = self.t.images * c0 * rows, p.pixels * c0
        for image in range(self.t.images):
            local, place = ub[image * c0 * rows :], gm[tile.output_offset(p) + image * p.channels * p.pixels :]
            if outward:
                copy_blocks(place, local, blocks, Step(planes, *pitches[::-1]))
            else:
                copy_blocks(local, place, blocks, Step(planes, *pitches))

    def finish(self) -> None:
        self.stages.finish()


@asc.jit
def _by_channel(operation: Any, values: Any, vector: Any, rows: Any, channels: Any) -> None:
    """Combine each of an NZ tile's columns with its element of `vector`. A repeat takes one block of eight rows."""
    per_block = values.dtype.per_block
    parts = 16 // per_block
    strides = asc.BinaryRepeatParams(parts, parts, 0, 8 * parts, 8 * parts, 0)
    _barrier()
    for channel in range(0, channels, 16):
        for part in asc.static_range(0, 16, per_block):
            column = values[channel * rows + part :]
            operation(column, column, vector[channel + part :], 8 * per_block, rows // 8, strides)


@asc.jit
def _pair_planes(operation: Any, paired: Any, values: Any, vector: Any, rows: Any, channels: Any) -> None:
    """As _by_channel in float16, but the result has a C0 of 32."""
    strides = asc.BinaryRepeatParams(2, 1, 0, 16, 8, 0)
    _barrier()
    for channel in range(0, channels, 32):
        for half in asc.static_range(0, 32, 16):
            target, source = paired[channel * rows + half :], values[(channel + half) * rows :]
            operation(target, source, vector[channel + half :], 128, rows // 8, strides)
