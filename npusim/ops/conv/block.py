"""The block layer of the convolution: one tile, from global memory through img2col to its sums in L0C."""

from typing import Any, NamedTuple

from npusim import asc
from npusim.asc import HardEvent, TPosition
from npusim.isa.op import round_up
from npusim.ops.conv.tiling import Problem, Tiling
from npusim.ops.conv.windows import Reach, part_of
from npusim.ops.matmul import tiles
from npusim.ops.matmul.rows import has
from npusim.ops.stages import Stages, local_buffer
from npusim.ops.strided import Step, copy_blocks

_BIAS_ID = 4


class Tile(NamedTuple):
    group: Any
    image: Any
    pixel: Any  # the first, in the flattened output image
    pixels: Any
    vertical: Reach
    horizontal: Reach
    channel: Any  # the first, within the group
    channels: Any
    channel_number: Any  # among the core's tiles of channels
    first_pixels: Any  # whether these are the first pixels that the core computes

    def output_channel(self, p: Problem) -> Any:
        return self.channel if p.groups == 1 else self.group * p.group_channels + self.channel

    def output_offset(self, p: Problem) -> Any:
        """Where the tile starts in an NC1HWC0 array of the output's shape."""
        return (self.image * p.channels + self.output_channel(p)) * p.pixels + self.pixel * p.out_c0


class BlockConv:
    """Call `multiply` for each tile, take its sums, call `l0c.release`, and call `finish` at the end."""

    @asc.jit
    def __init__(self, pipe: asc.TPipe, p: Problem, t: Tiling, x: Any, w: Any, bias: Any) -> None:
        self.p, self.t, self.x, self.w, self.input_turn = p, t, x, w, 0
        size, sums = p.dtype.sizeof(), tiles.accumulator_of(p.dtype)
        self.input_size, self.weight_size = t.input_bytes // size, t.weight_bytes // size
        self.depth = t.step_fractals * p.dtype.per_block
        self.a1 = local_buffer(pipe, TPosition.A1, t.input_slots * self.input_size, p.dtype)
        self.b1 = local_buffer(pipe, TPosition.B1, t.weight_slots * self.weight_size, p.dtype)
        self.a2 = local_buffer(pipe, TPosition.A2, t.buffers * t.m * self.depth, p.dtype)
        self.b2 = local_buffer(pipe, TPosition.B2, t.buffers * t.channels * self.depth, p.dtype)
        self.c = local_buffer(pipe, TPosition.CO1, t.l0c_buffers * t.m * t.channels, sums)
        self.unit_flag = has("fixpipe") and t.l0c_buffers == 1 and t.images == 1 and t.buffers > 1
        self.l1, self.l0 = Stages(HardEvent.MTE2_MTE1, t.buffers), Stages(HardEvent.MTE1_M, t.buffers)
        self.l0c = Stages(HardEvent.M_FIX if has("fixpipe") else HardEvent.M_V, t.l0c_buffers)
        self.bias: Any = bias if has("fixpipe") else None
        self.bias2: Any = None
        if self.bias:
            self.bias1 = local_buffer(pipe, TPosition.C1, t.channels, sums)
            self.bias2 = local_buffer(pipe, TPosition.C2, t.channels, sums)
            self.bias_l1 = Stages(HardEvent.MTE2_MTE1, 1, _BIAS_ID)
            self.bias_table = Stages(HardEvent.MTE1_M, 1, _BIAS_ID)

    def finish(self) -> None:
        for stages in (self.l1, self.l0, self.l0c, *((self.bias_l1, self.bias_table) if self.bias else ())):
            stages.finish()

    @asc.jit
    def multiply(self, tile: Tile) -> Any:
        """Return the tile's sums, as NZ whose rows are each image's pixels, padded to 16."""
        p, t = self.p, self.t
        sums = self.l0c.slot(self.c, t.m * t.channels)
        if not self.unit_flag:
            self.l0c.acquire()
        if self.bias:
            self._load_bias(tile)
        total = p.planes if p.groups == 1 else part_of(p.planes, tile.group * p.group_planes, p.group_planes)
        for plane in range(0, total, t.planes):
            planes = part_of(total, plane, t.planes) if isinstance(total, int) else min(t.planes, total - plane)
            fractals = p.fractals(planes)
            if not t.input_stays or (t.planes == p.planes and tile.channel_number == 0):
                self.input_turn = (self.input_turn + 1) % t.buffers
            for start in self._fetches(fractals):
                count = (
                    fractals if t.fetch_fractals == p.fractals(t.planes) else min(t.fetch_fractals, fractals - start)
                )
                a1, b1 = self._fetch(tile, plane, planes, start, count)
                for inner in range(0, count, t.step_fractals):
                    step = min(t.step_fractals, count - inner)
                    first = plane + start + inner == 0
                    last = plane + planes == total and start + inner + step == fractals if self.unit_flag else False
                    self.l0.acquire()
                    self._load_input(tile, a1, planes, start + inner, step)
                    self._multiply(tile, sums, b1, inner, step, first, last)
                self.l1.release()
        if not self.unit_flag:
            self.l0c.hand_over()
        return sums

    def _fetches(self, fractals: Any) -> Any:
        """Only a very large filter needs several fetches of weights for the same planes."""
        t = self.t
        return [0] if t.fetch_fractals == self.p.fractals(t.planes) else asc.range(0, fractals, t.fetch_fractals)

    @asc.jit
    def _fetch(self, tile: Tile, plane: Any, planes: Any, start: Any, fractals: Any) -> tuple[Any, Any]:
        p, t = self.p, self.t
        number = plane // t.planes
        a1 = self.a1[(number if t.input_stays and t.planes < p.planes else self.input_turn) * self.input_size :]
        slot = tile.channel_number * asc.ceildiv(p.planes, t.planes) + number if t.weights_stay else self.l1.stage
        b1 = self.b1[slot * self.weight_size :]
        plane = plane if p.groups == 1 else plane + tile.group * p.group_planes
        self.l1.acquire()
        if start == 0 and (not t.input_stays or tile.channel_number == 0):
            self._fetch_input(tile, a1, plane, planes)
        if not t.weights_stay or tile.first_pixels:
            k0, n = p.dtype.per_block, round_up(tile.channels, 16)
            weights = self.w[((p.fractals(plane) + start) * p.group_channels + tile.channel) * k0 :]
            copy_blocks(b1, weights, n, Step(fractals, n * k0, p.group_channels * k0))
        self.l1.hand_over()
        return a1, b1

    @asc.jit
    def _fetch_input(self, tile: Tile, a1: Any, plane: Any, planes: Any) -> None:
        p, t, rows, columns = self.p, self.t, tile.vertical, tile.horizontal
        row, corner = columns.length * p.c0, rows.first * p.row_pitch + columns.first
        each_plane = Step(planes, rows.length * row, p.plane_pitch * p.c0)
        for image in asc.static_range(t.images):
            to = a1[image * t.image_bytes // p.dtype.sizeof() :]
            source = self.x[(((tile.image + image) * p.planes + plane) * p.plane_pitch + corner) * p.c0 :]
            if p.height.size == 1 or (t.columns == p.width.outputs and p.row_pitch == p.width.size):
                copy_blocks(to, source, rows.length * row // p.dtype.per_block, each_plane)
            else:
                for i in range(rows.length):
                    copy_blocks(to[i * row :], source[i * p.row_pitch * p.c0 :], row // p.dtype.per_block, each_plane)

    def _load_input(self, tile: Tile, a1: Any, planes: Any, start: Any, fractals: Any) -> None:
        p, t, rows, columns = self.p, self.t, tile.vertical, tile.horizontal
        a2, k0 = self.l0.slot(self.a2, t.m * self.depth), p.dtype.per_block
        window = asc.LoadData3DParamsV2(
            (columns.before, columns.after, rows.before, rows.after), rows.length, columns.length, planes * p.c0,
            fractals * k0, tile.pixels, start * k0, 0, p.width.stride, p.height.stride, p.width.kernel,
            p.height.kernel, p.width.dilation, p.height.dilation,
        )  # fmt: skip
        asc.load_data(a2, a1, window)
        for image in range(1, t.images):
            to = a2[image * t.m // t.images * k0 * fractals :]
            asc.load_data(to, a1[image * t.image_bytes // p.dtype.sizeof() :], window)

    @asc.jit
    def _multiply(self, tile: Tile, sums: Any, b1: Any, start: Any, fractals: Any, first: Any, last: Any) -> None:
        t, k0, n = self.t, self.p.dtype.per_block, round_up(tile.channels, 16)
        a2, b2 = self.l0.slot(self.a2, t.m * self.depth), self.l0.slot(self.b2, t.channels * self.depth)
        asc.load_data(b2, b1[start * (n * k0) :], asc.LoadData2DParams(0, fractals * (n // 16), 1))
        self.l0.hand_over()
        size = t.images * round_up(tile.pixels, 16), n, fractals * k0
        tiles.mmad(sums, a2, b2, size, first, self.bias2, 2 + last if self.unit_flag else 0)
        self.l0.release()
        if self.bias and first:
            self.bias_table.release()

    def _load_bias(self, tile: Tile) -> None:
        count = round_up(tile.channels, 16)
        self.bias_l1.acquire()
        asc.data_copy(self.bias1, self.bias[tile.output_channel(self.p) :], count)
        self.bias_l1.hand_over()
        self.bias_table.acquire()
        asc.data_copy(self.bias2, self.bias1, count)
        self.bias_l1.release()
        self.bias_table.hand_over()
