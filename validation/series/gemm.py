"""Matrix products with explicit copies, loads and flags, each core taking one rectangle of the result."""

from typing import NamedTuple

from npusim import asc
from npusim.asc import HardEvent, PipeID, TPosition
from npusim.ops.stages import global_tensor
from npusim.ops.strided import signal
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series
from validation.series.elementwise import gelu, stream

_GELU_TILE = 8192  # elements, as in Huawei's GELU sample; the kernel that was measured alone is not published
_L0_STAGE_BYTES = 32768


class Gemm(NamedTuple):
    base: tuple[int, int, int]
    steps: tuple[int, int]  # base blocks along K in one copy of A, and of B
    share: tuple[int, int]  # of one core
    unit_flag: bool
    prefetches: bool  # a copy is issued as soon as its buffer is released, and not when its data is needed
    row_by_row: bool  # the order of a core's tiles
    activates: bool


class _Operand(NamedTuple):
    """Rows of A, or of the transposed B, which pass through two buffers in L1 in panels of `steps` base blocks."""

    source: asc.GlobalTensor
    rows: int
    k: int
    k0: int
    steps: int
    address: int
    first_event: int

    def buffer(self, panel: int) -> asc.LocalTensor:
        elements = self.rows * self.k0 * self.steps
        return asc.LocalTensor(asc.float16, TPosition.A1, self.address + panel % 2 * elements * 2, elements)

    def event(self, panel: int) -> int:
        return self.first_event + panel % 2

    @asc.jit
    def fetch(self, panel: int) -> None:
        depth = self.k0 * self.steps
        if panel * depth < self.k:
            asc.wait_flag(HardEvent.MTE1_MTE2, self.event(panel))
            layout = asc.Nd2NzParams(1, self.rows, depth, 0, self.k, self.rows, 1, 0)
            asc.data_copy(self.buffer(panel), self.source[panel * depth :], layout)
            asc.set_flag(HardEvent.MTE2_MTE1, self.event(panel))


@asc.jit
def _step(total: asc.LocalTensor, a: _Operand, b: _Operand, panel: int, step: int, gemm: Gemm) -> None:
    """Load and multiply one base block of A's panel. B's panels are as deep as A's, or a part of that."""
    b_panel, b_step, stage = panel * (a.steps // b.steps) + step // b.steps, step % b.steps, step % 2
    a2 = asc.LocalTensor(asc.float16, TPosition.A2, stage * _L0_STAGE_BYTES, a.rows * a.k0)
    b2 = asc.LocalTensor(asc.float16, TPosition.B2, stage * _L0_STAGE_BYTES, b.rows * b.k0)
    asc.wait_flag(HardEvent.M_MTE1, stage)
    if step == 0:
        asc.wait_flag(HardEvent.MTE2_MTE1, a.event(panel))
    if b_step == 0 and gemm.prefetches:  # Huawei's samples wait for both panels before they load either
        asc.wait_flag(HardEvent.MTE2_MTE1, b.event(b_panel))
    window = asc.LoadData3DParamsV2(l1_w=a.rows, channel_size=a.k0, k_extension=a.k0, m_extension=a.rows)
    asc.load_data(a2, a.buffer(panel)[step * a.k0 * a.rows :], window)
    if b_step == 0 and not gemm.prefetches:
        asc.wait_flag(HardEvent.MTE2_MTE1, b.event(b_panel))
    for start in asc.static_range(0, b.k0 * b.rows, 16 * b.rows):
        source = b.buffer(b_panel)[b_step * b.k0 * b.rows + start :]
        asc.load_data(b2[start:], source, asc.LoadData2DParams(0, b.rows // 16, 1))
    if step + 1 == a.steps:
        asc.set_flag(HardEvent.MTE1_MTE2, a.event(panel))
    if b_step + 1 == b.steps:
        asc.set_flag(HardEvent.MTE1_MTE2, b.event(b_panel))
    signal(HardEvent.MTE1_M, stage)
    done = (panel * a.steps + step) * a.k0
    mode = 2 + (done + a.k0 == a.k) if gemm.unit_flag else 0
    asc.mmad(total, a2, b2, asc.MmadParams(a.rows, b.rows, a.k0, unit_flag=mode, cmatrix_init_val=done == 0))
    asc.set_flag(HardEvent.M_MTE1, stage)


@asc.jit
def _multiply(total: asc.LocalTensor, a_rows: asc.GlobalTensor, b_rows: asc.GlobalTensor, k: int, gemm: Gemm) -> None:
    (m0, n0, k0), (a_steps, b_steps) = gemm.base, gemm.steps
    a, b = _Operand(a_rows, m0, k, k0, a_steps, 0, 0), _Operand(b_rows, n0, k, k0, b_steps, 4 * m0 * k0 * a_steps, 2)
    for panel in range(k // (a_steps * k0)):
        if panel == 0 or not gemm.prefetches:
            a.fetch(panel)
            b.fetch(panel)
        for step in asc.static_range(a_steps):
            _step(total, a, b, panel, step, gemm)
            if gemm.prefetches:
                if step == 0 and panel == 0:
                    b.fetch(1)
                    a.fetch(1)
                if (step + 1) % b_steps == 0:
                    b.fetch((panel * a_steps + step) // b_steps + 2)
                if step + 1 == a_steps:
                    a.fetch(panel + 2)


@asc.jit
def _gemm(a: asc.GlobalAddress, b: asc.GlobalAddress, c: asc.GlobalAddress, m: int, n: int, k: int, gemm: Gemm) -> None:
    (m0, n0, _), (height, width) = gemm.base, gemm.share
    j, i = divmod(asc.get_block_idx() // asc.get_task_ratio(), m // height)
    down, across = height // m0, min(width, n - j * width) // n0
    on_cube = asc.ascend_is_aic() if gemm.activates else True
    released = [(HardEvent.MTE1_MTE2, number) for number in (0, 1, 2, 3)]
    released += [(HardEvent.M_MTE1, number) for number in (0, 1)]
    if on_cube:
        for event, number in released:
            asc.set_flag(event, number)
    for tile in range(down * across):
        row, column = divmod(tile, across) if gemm.row_by_row else (tile % down, tile // down)
        top, left = i * height + row * m0, j * width + column * n0
        out = global_tensor(c + top * n + left)
        if on_cube:
            total = asc.LocalTensor(asc.float32, TPosition.CO1, 0, m0 * n0)
            _multiply(total, global_tensor(a + top * k), global_tensor(b + left * k), k, gemm)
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
        signal(HardEvent.M_FIX, 0)
    asc.fixpipe(out, total, asc.FixpipeParamsV220(n0, m0, m0, n, mode, unit_flag=3 * gemm.unit_flag))
    if not gemm.unit_flag:
        signal(HardEvent.FIX_M, 0)
    if gemm.activates:
        asc.cross_core_set_flag(0, 2, PipeID.PIPE_FIX)


@asc.jit
def _activate(tile: asc.GlobalTensor, pitch: int, rows: int, columns: int) -> None:
    x, y = [
        asc.LocalTensor(asc.float32, TPosition.VECCALC, place * rows * columns * 4, rows * columns) for place in (0, 1)
    ]
    asc.cross_core_wait_flag(0)
    asc.data_copy_pad(x, tile, asc.DataCopyExtParams(rows, columns * 4, (pitch - columns) * 4, 0))
    signal(HardEvent.MTE2_V, 0)
    gelu(y, x, rows * columns)
    signal(HardEvent.V_MTE3, 0)
    asc.data_copy_pad(tile, y, asc.DataCopyExtParams(rows, columns * 4, 0, (pitch - columns) * 4))


def gemm(case: Case) -> None:
    tiling = case.tiling
    if not tiling:
        stream(case.sizes[0] * case.sizes[1], case.dtype, case.blocks, _GELU_TILE, gelu)
        return
    sizes = dict(zip((letter.lower() for letter in case.shape if letter.isalpha()), case.sizes))
    m, n, k = sizes["m"], sizes["n"], sizes["k"]
    share = tiling.get("single_core_mn") or (m // tiling["core_grid"][0], n // tiling["core_grid"][1])
    steps = (tiling["stepK"], tiling["stepK"]) if "stepK" in tiling else (tiling["stepKa"], tiling["stepKb"])
    options = (phrase in case.structure for phrase in ("prefetches", "row by row", "signals"))
    plan = Gemm(tiling["base_mnk"], steps, share, tiling.get("unit_flag", False), *options)
    _gemm[case.blocks](
        placeholder((m, k)), placeholder((n, k)), placeholder((m, n), case.dtype.partition("->")[2]), m, n, k, plan
    )


SERIES = {
    "matmul_basic_api": Series(gemm, "cold"),
    "matmul_gelu": Series(gemm, "cold"),
    "pto_gemm": Series(gemm, "cold"),
}
