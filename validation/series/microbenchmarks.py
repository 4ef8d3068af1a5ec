"""Single-core loops that keep one unit busy."""

import re
from typing import cast

from npusim import asc
from npusim.asc import PipeID, TPosition
from npusim.asc.jit import Kernel
from npusim.ops.stages import global_tensor
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series

_SIDE = 128
_TILE = _SIDE * _SIDE
_K_TILES = 32  # of A and B, which the steps of a product go through in turn


def _local(position: TPosition, elements: int, address: int = 0, dtype: asc.DataType = asc.float16) -> asc.LocalTensor:
    return asc.LocalTensor(dtype, position, address, elements)


@asc.jit()  # with the brackets, mypy lets a kernel without arrays be launched
def _placed_adds(addresses: tuple[int, ...], strides: tuple[int, ...]) -> None:
    dst, src0, src1 = [_local(TPosition.VECCALC, 4096, address, asc.float32) for address in addresses]
    for _ in range(1000):
        asc.add(dst, src0, src1, 64, 64, asc.BinaryRepeatParams(1, strides[0], 1, 8, strides[1], 8))


def bank_conflict(case: Case) -> None:
    stated = re.search(r"block stride (\d+), repeat stride (\d+)", case.structure)
    strides = tuple(map(int, stated.groups())) if stated else (1, 8)
    _placed_adds[1](tuple(int(case.tiling[name], 16) for name in ("dst", "src0", "src1")), strides)


def _queue(pipe: asc.TPipe, position: TPosition, size_bytes: int) -> asc.TQue:
    queue = asc.TQue(position, 1)
    pipe.init_buffer(queue, 1, size_bytes)
    return queue


@asc.jit
def _cube_steps(a: asc.GlobalAddress, b: asc.GlobalAddress, c: asc.GlobalAddress, steps: int) -> None:
    pipe = asc.TPipe()
    in_l1 = [_queue(pipe, position, 2 * _TILE) for position in (TPosition.A1, TPosition.B1)]
    in_l0 = [_queue(pipe, position, 2 * _TILE) for position in (TPosition.A2, TPosition.B2)]
    totals = _queue(pipe, TPosition.CO1, 4 * _TILE)
    for step in range(steps):
        tile, loaded = step % _K_TILES, [queue.alloc_tensor(asc.float16) for queue in in_l1]
        for l1, corner, pitch in zip(loaded, (a + tile * _SIDE, b + tile * _TILE), (_K_TILES * _SIDE, _SIDE)):
            asc.data_copy(l1, global_tensor(corner), asc.Nd2NzParams(1, _SIDE, _SIDE, 0, pitch, _SIDE, 1, 0))
        for queue, l1 in zip(in_l1, loaded):
            queue.enque(l1)
        for source, target, transpose in zip(in_l1, in_l0, (False, True)):
            l1, l0 = source.deque(asc.float16), target.alloc_tensor(asc.float16)
            for row in asc.static_range(8):
                asc.load_data(l0[row * 16 * _SIDE :], l1, asc.LoadData2DParams(row, 8, 8, if_transpose=transpose))
            target.enque(l0)
            source.free_tensor(l1)
        operands, total = [queue.deque(asc.float16) for queue in in_l0], totals.alloc_tensor(asc.float32)
        asc.mmad(total, *operands, asc.MmadParams(_SIDE, _SIDE, _SIDE))
        totals.enque(total)
        for queue, l0 in zip(in_l0, operands):
            queue.free_tensor(l0)
        total = totals.deque(asc.float32)
        asc.fixpipe(global_tensor(c), total, asc.FixpipeParamsV220(_SIDE, _SIDE, _SIDE, _SIDE))
        totals.free_tensor(total)


@asc.jit
def _hand_off(a: asc.GlobalAddress, b: asc.GlobalAddress, c: asc.GlobalAddress, steps: int) -> None:
    """The source sets no flags between the vector core's pipes."""
    if asc.ascend_is_aic():
        _cube_steps(a, b, c, steps)
        asc.sync_all(is_aiv_only=False)
    else:
        x, y, z = [_local(TPosition.VECCALC, 128, 512 * place, asc.float32) for place in (0, 1, 2)]
        asc.sync_all(is_aiv_only=False)
        for local in (x, y):
            asc.data_copy(local, global_tensor(c), 128)
        asc.add(z, x, y, 128)
        asc.data_copy(global_tensor(c), z, 128)


@asc.jit
def _multiply_adds(out: asc.GlobalAddress, factor: float) -> None:
    total = 1.0
    for _ in range(1_000_000):
        total = total * factor + factor
    global_tensor(out).set_value(0, total)


@asc.jit()
def _vector_loop(names: tuple[str, ...]) -> None:
    x, y, z = [_local(TPosition.VECCALC, 256, 512 * place) for place in (0, 1, 2)]
    for _ in range(10_000):
        for name in names:
            getattr(asc, name)(*((z, x, y) if len(names) == 1 else (z, z)), 256)


@asc.jit
def _to_l1(x: asc.GlobalAddress, copies_before_wrapping: int) -> None:
    for copy in range(1280):
        place = asc.get_block_idx() * copies_before_wrapping + copy % copies_before_wrapping
        asc.data_copy(_local(TPosition.A1, 2**17), global_tensor(x + place * 2**17), 2**17)


@asc.jit
def _to_l0a() -> None:
    for _ in range(1280 * 16):
        asc.load_data(_local(TPosition.A2, 8192), _local(TPosition.A1, 8192), asc.LoadData2DParams(0, 32, 1))


@asc.jit
def _write_backs(c: asc.GlobalAddress) -> None:
    for _ in range(1280):
        asc.fixpipe(
            global_tensor(c),
            _local(TPosition.CO1, _TILE, 0, asc.float32),
            asc.FixpipeParamsV220(_SIDE, _SIDE, _SIDE, _SIDE),
        )


@asc.jit
def _in_and_out(x: asc.GlobalAddress, y: asc.GlobalAddress) -> None:
    tile = _local(TPosition.VECIN, 2**15)
    for copy in range(5120):
        asc.data_copy(tile, global_tensor(x + copy * 2**15), 2**15)
        asc.pipe_barrier(PipeID.PIPE_MTE2)
        asc.data_copy(global_tensor(y + copy * 2**15), tile, 2**15)
        asc.pipe_barrier(PipeID.PIPE_MTE3)


def microbenchmark(case: Case) -> None:
    name, tiles = (
        case.name,
        (placeholder(_K_TILES * _TILE), placeholder(_K_TILES * _TILE), placeholder(_TILE, "float32")),
    )
    if name.startswith("mandatory_handoff"):
        _hand_off[1](*tiles, int(name.rpartition("K")[2]) // _SIDE, kernel_type=asc.KernelType.MIX_AIC_1_1)
    elif name.startswith("vector_peak"):
        _vector_loop[1](
            ("exp", "ln", "sqrt", "rsqrt") if name.endswith("transcendental") else (name.rpartition("_")[2],)
        )
    else:
        launches = {
            "cube_peak_fp16": (_cube_steps, *tiles, 960),
            "scalar_peak": (_multiply_adds, tiles[2], 0.5),
            "mte_gm_to_l1": (_to_l1, placeholder(1280 * 2**17), 1280),
            "mte_hbm_allcore": (_to_l1, placeholder(20 * 64 * 2**17), 64),
            "mte_l1_to_l0a": (_to_l0a,),
            "mte_l0c_to_gm": (_write_backs, tiles[2]),
        }
        kernel, *arguments = launches.get(name, (_in_and_out, placeholder(5120 * 2**15), placeholder(5120 * 2**15)))
        cast(Kernel, kernel)[case.blocks](*arguments)


SERIES = {"ub_bank_conflict": Series(bank_conflict, "warm"), "vtriton_micro": Series(microbenchmark, "warm")}
