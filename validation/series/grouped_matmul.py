"""Huawei's quantised grouped product: the cube fills a ring of int32 tiles, and the vector cores finish them."""

import math
from typing import NamedTuple

from npusim import asc
from npusim.asc import KernelType, PipeID
from npusim.ops.matmul import BlockMmad, BlockShape, Epilogue, Matrix, Terms
from npusim.ops.matmul.ring import block_number, own_rows
from npusim.ops.matmul.rows import RowWriter, chunk_rows
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series
from validation.series.matmul_api import measured_kernel_work

_FILLED, _EMPTIED, _CUBE_WITH_VECTORS = 0, 1, 2
_CHUNK_WORK = 600  # scalar cycles of the library's dequantisation, broadcast and GELU calls; fitted to this series


class Plan(NamedTuple):
    sizes: tuple[int, ...]  # groups, m, n, k
    shape: BlockShape
    single: tuple[int, int]
    slots: int


@asc.jit
def _grouped(
    a: asc.GlobalAddress,
    b: asc.GlobalAddress,
    c: asc.GlobalAddress,
    scale: asc.GlobalAddress,
    tokens: asc.GlobalAddress,
    ring: asc.GlobalAddress,
    plan: Plan,
) -> None:
    """A slot holds a core's whole share. Each base tile is announced, and the slot is given back as one."""
    (groups, m, n, k), (height, width, _), (_, share) = plan.sizes, plan.shape.l1_tile, plan.single
    pipe, tasks = asc.TPipe(), groups * (m // height) * (n // share)
    turns = asc.ceildiv(tasks - block_number(), asc.get_block_num())
    if asc.ascend_is_aic():
        block = BlockMmad(pipe, plan.shape, asc.int8, asc.int32)
        for turn in range(turns):
            top, left, slot = _place(turn, ring, plan)
            if turn >= plan.slots:
                asc.cross_core_wait_flag(_EMPTIED)
            for side in range(0, share, width):
                weights = Matrix.over(b + top // m * k * n, k, nz=True).at(0, left + side)
                block.multiply(Matrix.over(a, k).at(top, 0), weights, height, width, k)
                block.store(slot.skip(side * height), height, width)
                asc.cross_core_set_flag(_FILLED, _CUBE_WITH_VECTORS, PipeID.PIPE_FIX)
        block.finish()
    else:
        terms, rows = Terms(Matrix.over(scale, n), Matrix.over(tokens, m)), chunk_rows(width)
        epilogue = Epilogue(pipe, rows, width, terms, "fast_gelu", _CHUNK_WORK)
        writer = RowWriter(pipe, rows * width, c.dtype)
        for turn in range(turns):
            top, left, slot = _place(turn, ring, plan)
            for side in range(0, share, width):
                asc.cross_core_wait_flag(_FILLED)
                out, own = Matrix.over(c, n).at(top, left + side), terms.at(top, left + side, top // m)
                epilogue.from_memory(writer, out, slot.skip(side * height), own, own_rows(height), width)
            if turn + plan.slots < turns:
                asc.cross_core_set_flag(_EMPTIED, _CUBE_WITH_VECTORS, PipeID.PIPE_MTE2)


def _place(turn: int, ring: asc.GlobalAddress, plan: Plan) -> tuple[int, int, Matrix]:
    """The order is not stated. This is the diagonal one of Huawei's matmul operators, over each group."""
    task, (height, share) = block_number() + turn * asc.get_block_num(), plan.single
    down, across = plan.sizes[1] // height, plan.sizes[2] // share
    group, place = task // (down * across), task % (down * across)
    row, column = group * down + place % down, (place + place // math.lcm(down, across)) % across
    slot = ring + (block_number() * plan.slots + turn % plan.slots) * height * share
    return row * height, column * share, Matrix.over(slot, plan.shape.l1_tile[1])


def grouped(case: Case) -> None:
    (groups, m, n, k), tiling = case.sizes, case.tiling
    base_m, base_n, base_k = base = tiling["base_mnk"]
    # The depths in L1 are not stated; these are the library's for such a tile.
    shape = BlockShape((base_m, base_n, 4 * base_k), base, scalar=measured_kernel_work(mdl=True))
    plan = Plan((groups, m, n, k), shape, tiling["single_core_mn"], tiling["workspace_slots"])
    _grouped[case.blocks](
        placeholder((groups * m, k), "int8"), placeholder((groups, k, n), "int8"), placeholder((groups * m, n)),
        placeholder((groups, n), "float32"), placeholder(groups * m, "float32"),
        placeholder((case.blocks, plan.slots, *plan.single), "int32"), plan,
        kernel_type=KernelType.MIX_AIC_1_2 if tiling["aiv_per_aic"] == 2 else KernelType.MIX_AIC_1_1,
    )  # fmt: skip


SERIES = {"quant_group_matmul": Series(grouped, "cold")}
