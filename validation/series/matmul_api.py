"""Huawei's ladder of tunings of one product on the Matmul API, written on the block template that adv.Matmul uses."""

from npusim import asc
from npusim.adv.requests import Share
from npusim.adv.tiling import api_scalar_work
from npusim.ops.matmul import BlockMmad, BlockShape, Matrix, ScalarWork
from npusim.runtime.arrays import placeholder
from npusim.runtime.device import Device
from validation.cases import Case, Series

_START_CYCLES = 4500  # to read the tiling and set the API up; taken to be as in MatMulV3


def measured_kernel_work(mdl: bool) -> ScalarWork:
    """Return the scalar work of one of Huawei's samples on the Matmul API."""
    return api_scalar_work(Device.current().chip, mdl)._replace(start=_START_CYCLES)


@asc.jit
def _ladder(
    a: asc.GlobalAddress,
    b: asc.GlobalAddress,
    c: asc.GlobalAddress,
    sizes: tuple[int, ...],
    single: tuple[int, int],
    shape: BlockShape,
) -> None:
    """Each core takes one rectangle of each pass over M, and walks down its columns of tiles."""
    m, n, k, passes = sizes
    left, right, out = Matrix.over(a, k), Matrix.over(b, k, transposed=True), Matrix.over(c, n)
    block = BlockMmad(asc.TPipe(), shape, a.dtype, c.dtype)
    j, i = divmod(asc.get_block_idx(), m // passes // single[0])
    share = Share(single[0], min(single[1], n - j * single[1]), k, shape.l1_tile[:2], False)
    for start in range(i * single[0], m, m // passes):
        for number in range(share.count):
            top, side, rows, columns = share.tile(number)
            top, side = start + top, j * single[1] + side
            block.multiply(left.at(top, 0), right.at(0, side), rows, columns, k)
            block.store(out.at(top, side), rows, columns)
    block.finish()


def ladder(case: Case) -> None:
    (m, n, k), tiling = case.sizes, case.tiling
    base_m, base_n, base_k = base = tiling["base_mnk"]
    if "depthA1" in tiling:
        a_steps = tiling["depthA1"] // 2
        b_steps = tiling.get("depthB1", tiling["depthA1"]) // 2  # where it is not stated, taken to be as A's
        work = measured_kernel_work(mdl=True)
        if tiling.get("const_tiling"):
            api = Device.current().chip.matmul_api
            work = work._replace(fetch=api.constant_fetch_cycles, step=api.constant_step_cycles)
        l1_tile, unit_flag = (base_m, base_n, b_steps * base_k), tiling.get("unit_flag", False)
        shape = BlockShape(l1_tile, base, unit_flag=unit_flag, a_depth=a_steps * base_k, scalar=work)
    else:  # MTE2 and MTE1 add up to the whole time, so L1 has one buffer
        shape = BlockShape(base, base, l1_buffers=1, scalar=measured_kernel_work(mdl=False))
    arrays = placeholder((m, k)), placeholder((n, k)), placeholder((m, n))
    _ladder[case.blocks](*arrays, (m, n, k, tiling.get("m_passes", 1)), tiling["single_core_mn"], shape)


SERIES = {"matmul_ladder": Series(ladder, "cold")}
