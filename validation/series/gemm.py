"""Matrix products with explicit copies, loads and flags, each core taking one rectangle of the result."""

from typing import NamedTuple

from npusim import asc
from npusim.asc import HardEvent, PipeID, TPosition
from npusim.ops.stages import global_tensor
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series
from validation.series.elementwise import gelu, stream

_GELU_TILE = 8192  # elements; the source does not state it


class Gemm(NamedTuple):
    base: tuple[int, int, int]
    steps: tuple[int, int]  # base blocks along K in one copy of A, and of B
    share: tuple[int, int]  # of one core
    unit_flag: bool
    hands_off: bool


def _a_buffer(gemm: Gemm, stage: int) -> asc.LocalTensor:
    elements = gemm.base[0] * gemm.base[2] * gemm.steps[0]
    return asc.LocalTensor(asc.float16, TPosition.A1, stage * elements * 2, elements)


@asc.jit
def _fetch_a(a: asc.GlobalTensor, start: int, k: int, gemm: Gemm, stage: int) -> None:
    rows, columns = gemm.base[0], gemm.base[2] * gemm.steps[0]
    asc.wait_flag(HardEvent.MTE1_MTE2, stage)
    asc.data_copy(_a_buffer(gemm, stage), a[start:], asc.Nd2NzParams(1, rows, columns, 0, k, rows, 1, 0))


@asc.jit
def _tile(
    a: asc.GlobalTensor, b: asc.GlobalTensor, k: int, gemm: Gemm, stages: tuple[int, int]
) -> tuple[asc.LocalTensor, tuple[int, int]]:
    """Multiply one base tile over all of K. B is stored transposed."""
    (m0, n0, k0), (a_steps, b_steps) = gemm.base, gemm.steps
    total = asc.LocalTensor(asc.float32, TPosition.CO1, 0, m0 * n0)
    a_stage, b_stage = stages
    for a_start in range(0, k, a_steps * k0):
        a1 = _a_buffer(gemm, a_stage)
        for b_start in range(a_start, a_start + a_steps * k0, b_steps * k0):
            b1 = asc.LocalTensor(
                asc.float16, TPosition.B1, (2 * m0 * a_steps + b_stage * n0 * b_steps) * k0 * 2, n0 * k0 * b_steps
            )
            asc.wait_flag(HardEvent.MTE1_MTE2, 2 + b_stage)
            asc.data_copy(b1, b[b_start:], asc.Nd2NzParams(1, n0, b_steps * k0, 0, k, n0, 1, 0))
            if b_start == 0 or a_steps == b_steps:
                _fetch_a(a, a_start, k, gemm, a_stage)
            asc.set_flag(HardEvent.MTE2_MTE1, b_stage)
            # A's other buffer is free by the time of the last B that goes with this one.
            if a_steps > b_steps and b_start + b_steps * k0 == a_start + a_steps * k0 < k:
                _fetch_a(a, a_start + a_steps * k0, k, gemm, 1 - a_stage)
            asc.wait_flag(HardEvent.MTE2_MTE1, b_stage)
            for step in asc.static_range(b_steps):
                a2 = asc.LocalTensor(asc.float16, TPosition.A2, step % 2 * 32768, m0 * k0)
                b2 = asc.LocalTensor(asc.float16, TPosition.B2, step % 2 * 32768, n0 * k0)
                asc.wait_flag(HardEvent.M_MTE1, step % 2)
                column = b_start - a_start + step * k0
                asc.load_data(
                    a2,
                    a1,
                    asc.LoadData3DParamsV2(
                        l1_w=m0, channel_size=a_steps * k0, k_extension=k0, m_extension=m0, k_start_pt=column
                    ),
                )
                asc.load_data(b2, b1[step * k0 * n0 :], asc.LoadData2DParams(0, n0 * k0 // 256, 1))
                asc.set_flag(HardEvent.MTE1_M, step % 2)
                asc.wait_flag(HardEvent.MTE1_M, step % 2)
                unit_flag = 2 + (a_start + column + k0 == k) if gemm.unit_flag else 0
                asc.mmad(
                    total,
                    a2,
                    b2,
                    asc.MmadParams(m0, n0, k0, unit_flag=unit_flag, cmatrix_init_val=a_start + column == 0),
                )
                asc.set_flag(HardEvent.M_MTE1, step % 2)
            asc.set_flag(HardEvent.MTE1_MTE2, 2 + b_stage)
            b_stage = 1 - b_stage
        asc.set_flag(HardEvent.MTE1_MTE2, a_stage)
        a_stage = 1 - a_stage
    return total, (a_stage, b_stage)


@asc.jit
def _gemm(a: asc.GlobalAddress, b: asc.GlobalAddress, c: asc.GlobalAddress, m: int, n: int, k: int, gemm: Gemm) -> None:
    core, (m0, n0, _) = asc.get_block_idx() // asc.get_task_ratio(), gemm.base
    down = asc.ceildiv(m, gemm.share[0])
    top, left = core % down * gemm.share[0], core // down * gemm.share[1]
    on_cube = asc.ascend_is_aic() if gemm.hands_off else True
    released = [(HardEvent.MTE1_MTE2, i) for i in asc.static_range(4)] + [
        (HardEvent.M_MTE1, 0),
        (HardEvent.M_MTE1, 1),
        (HardEvent.FIX_M, 0),
    ]
    if on_cube:
        for event, number in released:
            asc.set_flag(event, number)
    stages = (0, 0)
    for column in range(left, min(left + gemm.share[1], n), n0):
        for row in range(top, top + gemm.share[0], m0):
            out = global_tensor(c + row * n + column)
            if on_cube:
                if not gemm.unit_flag:
                    asc.wait_flag(HardEvent.FIX_M)
                total, stages = _tile(global_tensor(a + row * k), global_tensor(b + column * k), k, gemm, stages)
                _write_back(out, total, n, gemm)
            else:
                _activate(out[asc.get_sub_block_idx() * m0 // 2 * n :], n, m0 // 2, n0)
    if on_cube:
        for event, number in released:
            asc.wait_flag(event, number)


@asc.jit
def _write_back(out: asc.GlobalTensor, total: asc.LocalTensor, n: int, gemm: Gemm) -> None:
    m0, n0, _ = gemm.base
    mode = asc.QuantModes.F322F16 if out.dtype is asc.float16 else asc.QuantModes.NoQuant
    if not gemm.unit_flag:
        asc.set_flag(HardEvent.M_FIX)
        asc.wait_flag(HardEvent.M_FIX)
    asc.fixpipe(out, total, asc.FixpipeParamsV220(n0, m0, m0, n, mode, unit_flag=3 * gemm.unit_flag))
    if not gemm.unit_flag:
        asc.set_flag(HardEvent.FIX_M)
    if gemm.hands_off:
        asc.cross_core_set_flag(0, 2, PipeID.PIPE_FIX)


@asc.jit
def _activate(tile: asc.GlobalTensor, pitch: int, rows: int, columns: int) -> None:
    x, y = [
        asc.LocalTensor(asc.float32, TPosition.VECCALC, place * rows * columns * 4, rows * columns) for place in (0, 1)
    ]
    asc.cross_core_wait_flag(0)
    asc.data_copy(x, tile, asc.DataCopyParams(rows, columns // 8, (pitch - columns) // 8, 0))
    asc.pipe_barrier(PipeID.PIPE_ALL)
    gelu(y, x, rows * columns)
    asc.pipe_barrier(PipeID.PIPE_ALL)
    asc.data_copy(tile, y, asc.DataCopyParams(rows, columns // 8, 0, (pitch - columns) // 8))


def gemm(case: Case) -> None:
    tiling = case.tiling
    if not tiling:
        stream(case.sizes[0] * case.sizes[1], case.dtype, case.blocks, _GELU_TILE, gelu)
        return
    sizes = dict(zip((letter.lower() for letter in case.shape if letter.isalpha()), case.sizes))
    m, n, k = sizes["m"], sizes["n"], sizes["k"]
    share = tiling.get("single_core_mn") or (m // tiling["core_grid"][0], n // tiling["core_grid"][1])
    steps = (tiling["stepK"], tiling["stepK"]) if "stepK" in tiling else (tiling["stepKa"], tiling["stepKb"])
    # The fused kernel is built on the one of matmul_basic_api, unit flags included.
    unit_flag = tiling.get("unit_flag", case.series == "matmul_gelu")
    plan = Gemm(tiling["base_mnk"], steps, share, unit_flag, "signals" in case.structure)
    _gemm[case.blocks](
        placeholder((m, k)), placeholder((n, k)), placeholder((m, n), case.dtype.partition("->")[2]), m, n, k, plan
    )


SERIES = {
    "matmul_basic_api": Series(gemm, "cold"),
    "matmul_gelu": Series(gemm, "cold"),
    "pto_gemm": Series(gemm, "cold"),
}
