"""Elementwise kernels that stream tiles through UB."""

from collections.abc import Callable

from npusim import asc
from npusim.asc import HardEvent, TPosition
from npusim.ops.stages import global_tensor
from npusim.runtime.arrays import placeholder
from npusim.runtime.device import Device
from validation.cases import Case, Series

Compute = Callable[[asc.LocalTensor, asc.LocalTensor, int], None]  # takes the result, the source and a count
_ADD_BUFFER = 32768  # bytes, whatever the tile's length


@asc.jit
def _add_rows(
    x: asc.GlobalAddress,
    y: asc.GlobalAddress,
    z: asc.GlobalAddress,
    rows: int,
    width: int,
    tile: int,
    setup: tuple[int, bool, bool, bool],
) -> None:
    buffers, bypass, conflict_free, by_scalar = setup
    share, extra = divmod(rows, asc.get_block_num())
    first, mine = asc.get_block_idx() * share + min(asc.get_block_idx(), extra), share + (asc.get_block_idx() < extra)
    x_gm, y_gm, z_gm = [global_tensor(array + first * width) for array in (x, y, z)]
    for source in (x_gm, y_gm) if bypass else ():
        source.set_l2_cache_hint(asc.CacheMode.CACHE_MODE_DISABLE)
    for stage in asc.static_range(buffers):
        asc.set_flag(HardEvent.V_MTE2, stage)
        asc.set_flag(HardEvent.MTE3_V, stage)
    for start in range(0, mine * width, tile):
        count, stage = min(tile, mine * width - start), start // tile % buffers
        if conflict_free:
            places = 2 * stage * _ADD_BUFFER, 2 * stage * _ADD_BUFFER + tile * 2, 4 * _ADD_BUFFER + stage * tile * 2
        else:
            places = 3 * stage * _ADD_BUFFER, (3 * stage + 1) * _ADD_BUFFER, (3 * stage + 2) * _ADD_BUFFER
        a, b, total = [asc.LocalTensor(x.dtype, TPosition.VECCALC, place, tile) for place in places]
        asc.wait_flag(HardEvent.V_MTE2, stage)
        asc.data_copy(a, x_gm[start:], count)
        asc.data_copy(b, y_gm[start:], count)
        asc.set_flag(HardEvent.MTE2_V, stage)
        asc.wait_flag(HardEvent.MTE2_V, stage)
        asc.wait_flag(HardEvent.MTE3_V, stage)
        if by_scalar:
            for i in range(count):
                total.set_value(i, a.get_value(i) + b.get_value(i))
        else:
            asc.add(total, a, b, count)
        asc.set_flag(HardEvent.V_MTE2, stage)
        asc.set_flag(HardEvent.V_MTE3, stage)
        asc.wait_flag(HardEvent.V_MTE3, stage)
        asc.data_copy(z_gm[start:], total, count)
        asc.set_flag(HardEvent.MTE3_V, stage)
    for stage in asc.static_range(buffers):
        asc.wait_flag(HardEvent.V_MTE2, stage)
        asc.wait_flag(HardEvent.MTE3_V, stage)


def add_ladder(case: Case) -> None:
    tiling = case.tiling
    setup = tiling["buffers"], tiling["l2_bypass"], tiling["bank_conflict_free"], "scalar loop" in case.structure
    _add_rows[case.blocks](*(placeholder(case.sizes) for _ in range(3)), *case.sizes, tiling["tile_elems"], setup)


@asc.jit
def _stream(
    x: asc.GlobalAddress, y: asc.GlobalAddress, length: int, per_core: int, tile: int, compute: Compute
) -> None:
    """The textbook pipeline: copy in, compute, copy out, with both queues double-buffered."""
    first = asc.get_block_idx() * per_core
    x_gm, y_gm = global_tensor(x + first), global_tensor(y + first)
    pipe, inputs, outputs = asc.TPipe(), asc.TQue(TPosition.VECIN, 1), asc.TQue(TPosition.VECOUT, 1)
    pipe.init_buffer(inputs, 2, tile * x.dtype.sizeof())
    pipe.init_buffer(outputs, 2, tile * x.dtype.sizeof())
    for start in range(0, min(per_core, length - first), tile):
        count = min(tile, min(per_core, length - first) - start)
        source = inputs.alloc_tensor(x.dtype)
        asc.data_copy(source, x_gm[start:], count)
        inputs.enque(source)
        source, result = inputs.deque(x.dtype), outputs.alloc_tensor(x.dtype)
        compute(result, source, count)
        outputs.enque(result)
        inputs.free_tensor(source)
        result = outputs.deque(x.dtype)
        asc.data_copy(y_gm[start:], result, count)
        outputs.free_tensor(result)


def _split(length: int, cores: int, tile: int) -> tuple[int, int]:
    """Give each core a run of whole tiles. Return the cores that get any, and the length of a run."""
    per_core = asc.ceildiv(asc.ceildiv(length, tile), cores) * tile
    return asc.ceildiv(length, per_core), per_core


def stream(length: int, dtype: str, cores: int, tile: int, compute: Compute) -> None:
    blocks, per_core = _split(length, cores, tile)
    _stream[blocks](placeholder(length, dtype), placeholder(length, dtype), length, per_core, tile, compute)


@asc.jit
def gelu(result: asc.LocalTensor, x: asc.LocalTensor, count: int) -> None:
    """x / (1 + exp(-1.5958 (x + 0.044715 x^3))), one instruction per operation, with barriers between them."""
    for operation, operands in (
        (asc.mul, (x, x)), (asc.mul, (result, x)), (asc.muls, (result, 0.044715)), (asc.add, (x, result)),
        (asc.muls, (result, -1.5957691)), (asc.exp, (result,)), (asc.adds, (result, 1.0)),
    ):  # fmt: skip
        operation(result, *operands, count)
        asc.pipe_barrier(asc.PipeID.PIPE_V)
    asc.div(result, x, result, count)


@asc.jit
def _relu(
    x: asc.GlobalAddress, y: asc.GlobalAddress, tiling: asc.GlobalAddress, length: int, per_core: int, tile: int
) -> None:
    # The source reads its sizes from global memory. A timing-only run cannot use what it reads, but it pays for it.
    global_tensor(tiling).get_value(0)
    _stream(x, y, length, per_core, tile, asc.relu)


def relu(case: Case) -> None:
    (length,), tile = case.sizes, case.tiling["tile_elems"]
    blocks, per_core = _split(length, case.tiling["requested_blocks"], tile)
    _relu[blocks](placeholder(length), placeholder(length), placeholder(4, "int64"), length, per_core, tile)


def device_copy(case: Case) -> None:
    stream(case.sizes[0] // 2, "float16", Device.current().chip.vector_cores, 16384, asc.data_copy)


SERIES = {
    "add_ladder": Series(add_ladder, "cold"),
    "cannbot_relu": Series(relu, "warm"),
    "device_copy": Series(device_copy, "warm"),
}
