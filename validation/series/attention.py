"""Attention over one head. A block has 128 queries, and its scores run some tiles ahead of its products with V.

Scores, probabilities and products pass between the cube core and its vector cores through rings in global memory.
"""

from collections.abc import Callable
from typing import NamedTuple

from npusim import asc
from npusim.asc import HardEvent, PipeID, TPosition
from npusim.ops.stages import Stages, global_tensor
from npusim.ops.strided import signal
from npusim.runtime.arrays import placeholder
from npusim.runtime.device import Device
from validation.cases import Case, Series

_SIDE = 128  # of every product: a block's queries, the head size, and the keys of one part of a tile
_SQUARE = _SIDE * _SIDE
_OWN_ROWS = _SIDE // 2  # of a vector core, which takes them in as many slices as a tile has parts
_SLICE = _OWN_ROWS * _SIDE  # elements
_LANES = 64
_CUBE_WITH_VECTORS = 2


class Plan(NamedTuple):
    tiles: int
    parts: int
    lead: int  # tiles by which the scores run ahead
    slots: int
    cores: int


class _Ring(NamedTuple):
    """A core's slots in global memory, which the reader gives back half a ring at a time."""

    address: asc.GlobalAddress
    squares: int  # in a slot
    flag: int  # for a filled slot; the next number is for freed ones
    plan: Plan

    def square(self, tile: int, part: int) -> asc.GlobalTensor:
        slot = _block() % self.plan.cores * self.plan.slots + tile % self.plan.slots
        return global_tensor(self.address + (slot * self.squares + part) * _SQUARE)

    @asc.jit
    def reserve(self, tile: int) -> None:
        if tile >= self.plan.slots and tile % (self.plan.slots // 2) == 0:
            asc.cross_core_wait_flag(self.flag + 1)

    def announce(self, pipe: PipeID) -> None:
        asc.cross_core_set_flag(self.flag, _CUBE_WITH_VECTORS, pipe)

    def wait(self) -> None:
        asc.cross_core_wait_flag(self.flag)

    @asc.jit
    def free(self, tile: int) -> None:
        half = self.plan.slots // 2
        if (tile + 1) % half == 0 and tile + 1 + half < self.plan.tiles:
            asc.cross_core_set_flag(self.flag + 1, _CUBE_WITH_VECTORS, PipeID.PIPE_MTE2)


class _Rings(NamedTuple):
    scores: _Ring
    probabilities: _Ring
    products: _Ring


def _block() -> int:
    return asc.get_block_idx() // asc.get_task_ratio()


def _square(position: TPosition, place: int, dtype: asc.DataType = asc.float16) -> asc.LocalTensor:
    return asc.LocalTensor(dtype, position, place * dtype.bytes(_SQUARE), _SQUARE)


def _fetch(place: int, source: asc.GlobalTensor) -> asc.LocalTensor:
    local = _square(TPosition.A1, place)
    asc.data_copy(local, source, asc.Nd2NzParams(1, _SIDE, _SIDE, 0, _SIDE, _SIDE, 1, 0))
    return local


def _multiply(
    l0: Stages, total: asc.LocalTensor, a1: asc.LocalTensor, b1: asc.LocalTensor, b_transposed: bool, first: bool,
    last: bool,
) -> None:  # fmt: skip
    a2, b2 = _square(TPosition.A2, l0.stage), _square(TPosition.B2, l0.stage)
    whole = asc.LoadData3DParamsV2(l1_w=_SIDE, channel_size=_SIDE, k_extension=_SIDE, m_extension=_SIDE)
    l0.acquire()
    asc.load_data(a2, a1, whole)
    if b_transposed:
        for column in range(8):
            asc.load_data(b2[column * 256 :], b1, asc.LoadData2DParams(column, 8, 8, dst_gap=7))
    else:
        asc.load_data(b2, b1, whole)
    l0.commit()
    asc.mmad(total, a2, b2, asc.MmadParams(_SIDE, _SIDE, _SIDE, unit_flag=2 + last, cmatrix_init_val=first))
    l0.release()


def _write_back(out: asc.GlobalTensor, total: asc.LocalTensor) -> None:
    asc.fixpipe(out, total, asc.FixpipeParamsV220(_SIDE, _SIDE, _SIDE, _SIDE, unit_flag=3))


@asc.jit
def _cube_side(q: asc.GlobalAddress, k: asc.GlobalAddress, v: asc.GlobalAddress, rings: _Rings, plan: Plan) -> None:
    """L1 holds the queries, and then two squares each of keys, probabilities and values."""
    keys, values, l0 = Stages(HardEvent.MTE2_MTE1, 2), Stages(HardEvent.MTE2_MTE1, 2, 2), Stages(HardEvent.MTE1_M, 2)
    queries, products = _fetch(0, global_tensor(q + _block() * _SQUARE)), _square(TPosition.CO1, 1, asc.float32)
    for ahead in range(plan.lead + plan.tiles):
        tile = ahead - plan.lead
        for part in asc.static_range(plan.parts):
            first, last = part == 0, part + 1 == plan.parts
            if ahead < plan.tiles:
                if first:
                    rings.scores.reserve(ahead)
                keys.acquire()
                local = _fetch(1 + keys.stage, global_tensor(k + (ahead * plan.parts + part) * _SQUARE))
                keys.commit()
                # Until the products begin, the scores have both halves of L0C.
                scores = _square(TPosition.CO1, part % 2 * (tile < 0), asc.float32)
                _multiply(l0, scores, queries, local, True, True, True)
                keys.release()
                _write_back(rings.scores.square(ahead, part), scores)
                if last:
                    rings.scores.announce(PipeID.PIPE_FIX)
            if tile >= 0:
                if first:
                    rings.probabilities.wait()
                values.acquire()
                right = _fetch(5 + values.stage, global_tensor(v + (tile * plan.parts + part) * _SQUARE))
                left = _fetch(3 + values.stage, rings.probabilities.square(tile, part))
                if last:
                    rings.probabilities.free(tile)
                values.commit()
                _multiply(l0, products, left, right, False, first, last)
                values.release()
        if tile >= 0:
            rings.products.reserve(tile)
            _write_back(rings.products.square(tile, 0), products)
            rings.products.announce(PipeID.PIPE_FIX)
    for stages in (keys, values, l0):
        stages.finish()


def _barrier() -> None:
    asc.pipe_barrier(PipeID.PIPE_V)


class _Softmax:
    """A vector core's buffers, where the source has them, and its arithmetic."""

    def __init__(self, plan: Plan) -> None:
        self.rows, self.width = _OWN_ROWS // plan.parts, _SIDE * plan.parts
        ub = asc.LocalTensor(asc.float32, TPosition.VECCALC, 0, 48 * 1024)
        self.output, self.inputs, self.maxima = ub, ub[_SLICE:], ub[3 * _SLICE :]
        self.running_maxima, self.scratch = self.maxima[_OWN_ROWS:], self.maxima[2 * _OWN_ROWS :]
        self.sums = self.scratch[_SLICE // 8 + _SLICE :]  # past a buffer for the causal mask
        self.running_sums, self.corrections = self.sums[_OWN_ROWS:], self.sums[2 * _OWN_ROWS :]
        self.probabilities = self.corrections[plan.slots * _OWN_ROWS :].reinterpret_cast(asc.float16)
        self.spread = ub[46 * 1024 :]

    def _reduce(self, name: str, result: asc.LocalTensor, source: asc.LocalTensor) -> None:
        """Reduce rows by blocks of eight, and by pairs of blocks where fewer than eight blocks are left."""
        by_block, by_pair = (asc.block_reduce_max, asc.max) if name == "max" else (asc.block_reduce_sum, asc.add)
        width, target, spare = self.width, self.scratch, self.scratch[_SLICE // 8 :]
        while width > 1:
            repeats = self.rows * width // _LANES
            if 8 < width < _LANES:
                by_pair(target, source, source[8:], _LANES, repeats // 2, asc.BinaryRepeatParams(1, 2, 2, 8, 16, 16))
                width //= 2
            else:
                by_block(result if width == 8 else target, source, repeats, _LANES, 1, 1, 8)
                width //= 8
            source, target, spare = target, spare, target
            _barrier()

    def by_row(
        self, operation: Callable[..., None], matrix: asc.LocalTensor, column: asc.LocalTensor, rows: int
    ) -> None:
        """Combine each row, in place, with its element of the column."""
        width = _SLICE // rows
        asc.brcb(self.spread, column, rows // 8, asc.BrcbRepeatParams())
        _barrier()
        strides = asc.BinaryRepeatParams(1, 1, 0, width // 8, width // 8, 1)
        for start in range(0, width, _LANES):
            operation(matrix[start:], matrix[start:], self.spread, _LANES, rows, strides)

    @asc.jit
    def update(self, result: asc.LocalTensor, scores: asc.LocalTensor, top: int, slot: int, first: bool) -> None:
        rows, scale, correction = self.rows, _SIDE**-0.5, self.corrections[slot * _OWN_ROWS + top :]
        maxima, running_maxima = self.maxima[top:], self.running_maxima[top:]
        sums, running_sums = self.sums[top:], self.running_sums[top:]
        self._reduce("max", maxima, scores)
        _barrier()
        if not first:
            asc.max(maxima, maxima, running_maxima, rows)
            _barrier()
            asc.sub(correction, running_maxima, maxima, rows)
            _barrier()
            asc.muls(running_maxima, maxima, 1.0, rows)
            _barrier()
        self.by_row(asc.sub, scores, maxima, rows)
        if not first:
            asc.muls(correction, correction, scale, rows)
        asc.muls(scores, scores, scale, _SLICE)
        if not first:
            asc.exp(correction, correction, rows)
        asc.exp(scores, scores, _SLICE)
        asc.cast(result, scores, asc.RoundMode.CAST_ROUND, _SLICE)
        _barrier()
        if not first:
            asc.mul(running_sums, correction, running_sums, rows)
        self._reduce("sum", sums, scores)
        if not first:
            _barrier()
            asc.add(running_sums, running_sums, sums, rows)


@asc.jit
def _vector_side(out: asc.GlobalAddress, rings: _Rings, plan: Plan) -> None:
    """Scores and products take turns in the same two input buffers, and the turn also chooses the output buffer."""
    softmax, inputs, own = _Softmax(plan), Stages(HardEvent.MTE2_V, 2), asc.get_sub_block_idx() * _SLICE
    rows, gap = softmax.rows, softmax.width - _SIDE
    for stage in asc.static_range(2):
        asc.set_flag(HardEvent.MTE3_V, stage)
    for ahead in range(plan.lead + plan.tiles):
        tile = ahead - plan.lead
        if ahead < plan.tiles:
            for top in asc.static_range(0, _OWN_ROWS, rows):
                scores, result = inputs.slot(softmax.inputs, _SLICE), inputs.slot(softmax.probabilities, _SLICE)
                inputs.acquire()
                if top == 0:
                    rings.scores.wait()
                for part in asc.static_range(plan.parts):
                    source = rings.scores.square(ahead, part)[own + top * _SIDE :]
                    asc.data_copy_pad(
                        scores[part * _SIDE :], source, asc.DataCopyExtParams(rows, _SIDE * 4, 0, gap // 8)
                    )
                if top + rows == _OWN_ROWS:
                    rings.scores.free(ahead)
                inputs.commit()
                asc.wait_flag(HardEvent.MTE3_V, inputs.stage)
                softmax.update(result, scores, top, ahead % plan.slots, ahead == 0)
                signal(HardEvent.V_MTE3, 0)
                if top == 0:
                    rings.probabilities.reserve(ahead)
                for part in asc.static_range(plan.parts):
                    target = rings.probabilities.square(ahead, part)[own + top * _SIDE :]
                    asc.data_copy_pad(
                        target, result[part * _SIDE :], asc.DataCopyExtParams(rows, _SIDE * 2, gap // 16, 0)
                    )
                asc.set_flag(HardEvent.MTE3_V, inputs.stage)
                inputs.release()
            rings.probabilities.announce(PipeID.PIPE_MTE3)
        if tile >= 0:
            _accumulate(softmax, inputs, rings.products, tile)
    softmax.by_row(asc.div, softmax.output, softmax.running_sums, _OWN_ROWS)
    signal(HardEvent.V_MTE3, 0)
    asc.data_copy(global_tensor(out + _block() * _SQUARE + own), softmax.output, _SLICE)
    inputs.finish()
    for stage in asc.static_range(2):
        asc.wait_flag(HardEvent.MTE3_V, stage)


@asc.jit
def _accumulate(softmax: _Softmax, inputs: Stages, products: _Ring, tile: int) -> None:
    source = products.square(tile, 0)[asc.get_sub_block_idx() * _SLICE :]
    inputs.acquire()
    products.wait()
    if tile == 0:
        asc.data_copy(softmax.output, source, _SLICE)
        inputs.commit()
    else:
        product = inputs.slot(softmax.inputs, _SLICE)
        asc.data_copy(product, source, _SLICE)
        inputs.commit()
        softmax.by_row(
            asc.mul, softmax.output, softmax.corrections[tile % products.plan.slots * _OWN_ROWS :], _OWN_ROWS
        )
        asc.add(softmax.output, softmax.output, product, _SLICE)
    products.free(tile)
    inputs.release()


@asc.jit
def _attention(
    q: asc.GlobalAddress, k: asc.GlobalAddress, v: asc.GlobalAddress, out: asc.GlobalAddress,
    scores: asc.GlobalAddress, probabilities: asc.GlobalAddress, products: asc.GlobalAddress, plan: Plan,
) -> None:  # fmt: skip
    rings = _Rings(
        _Ring(scores, plan.parts, 0, plan), _Ring(probabilities, plan.parts, 2, plan), _Ring(products, 1, 4, plan)
    )
    if asc.ascend_is_aic():
        _cube_side(q, k, v, rings, plan)
    else:
        _vector_side(out, rings, plan)


def attention(case: Case) -> None:
    length, tiling, cores = case.sizes[0], case.tiling, Device.current().chip.cube_cores
    keys, slots = tiling["key_tile"], tiling["workspace_slots"]
    plan = Plan(length // keys, keys // _SIDE, tiling["preloaded_tiles"], slots, cores)
    _attention[length // _SIDE](
        *(placeholder(case.sizes) for _ in range(3)), placeholder(case.sizes, "float32"),
        placeholder((cores, slots, _SIDE, keys), "float32"), placeholder((cores, slots, _SIDE, keys)),
        placeholder((cores, slots, _SQUARE), "float32"), plan,
    )  # fmt: skip


# The source prefetches Q, K and V into L2 before each launch.
SERIES = {"pto_fa_seq": Series(attention, "warm")}
