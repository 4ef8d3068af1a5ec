"""A 3 x 3 convolution as an implicit matrix product, each core taking one image and a share of the filters."""

from typing import NamedTuple

from npusim import asc
from npusim.asc import HardEvent, TPosition
from npusim.isa.queues import KEPT_IDS
from npusim.ops.conv.windows import WindowAxis
from npusim.ops.stages import Stages, global_tensor, local_buffer
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series

_TAPS = 9
_IMAGE_LOADED, _FILTERS_LOADED = 0, 1


class Conv(NamedTuple):
    planes: int
    height: int
    width: int
    filters: int
    base: tuple[int, int, int]
    steps: int  # base blocks along K in one copy
    grid: tuple[int, int]


@asc.jit
def _conv(x: asc.GlobalAddress, w: asc.GlobalAddress, y: asc.GlobalAddress, conv: Conv) -> None:
    (m0, n0, k0), pixels, share = conv.base, conv.height * conv.width, conv.filters // conv.grid[1]
    x_gm, w_gm, y_gm = [global_tensor(array) for array in (x, w, y)]
    image, left = asc.get_block_idx() // conv.grid[1], asc.get_block_idx() % conv.grid[1] * share
    depth, pipe = conv.steps * k0, asc.TPipe()
    planes, band = depth // (16 * _TAPS), (m0 // conv.width + 4) * conv.width * depth // _TAPS
    sizes = (TPosition.A1, band), (TPosition.B1, depth * n0), (TPosition.A2, m0 * k0), (TPosition.B2, k0 * n0)
    a1, b1, a2, b2 = [local_buffer(pipe, position, 2 * size, asc.float16) for position, size in sizes]
    total = local_buffer(pipe, TPosition.CO1, m0 * n0, asc.float32)
    l1, l0 = Stages(HardEvent.MTE2_MTE1, 2), Stages(HardEvent.MTE1_M, 2, KEPT_IDS)
    l0c = Stages(HardEvent.M_FIX, 1)
    for pixel in range(0, pixels, m0):
        top = pixel // conv.width
        rows = WindowAxis(conv.height, 3, 1, 1, 1, 1).reach(top, (pixel + m0 - 1) // conv.width - top + 1)
        length = rows.length * conv.width
        for column in range(left, left + share, n0):
            l0c.acquire()
            for plane in range(0, conv.planes, planes):
                l1.acquire()
                source = x_gm[((image * conv.planes + plane) * pixels + rows.first * conv.width) * 16 :]
                asc.data_copy(l1.slot(a1, band), source, asc.DataCopyParams(planes, length, pixels - length, 0))
                asc.set_flag(HardEvent.MTE2_MTE1, _IMAGE_LOADED)
                source = w_gm[(plane * _TAPS * conv.filters + column) * 16 :]
                asc.data_copy(
                    l1.slot(b1, depth * n0), source, asc.DataCopyParams(depth // 16, n0, conv.filters - n0, 0)
                )
                asc.set_flag(HardEvent.MTE2_MTE1, _FILTERS_LOADED)
                for start in asc.static_range(0, depth, k0):
                    a, b = l0.slot(a2, m0 * k0), l0.slot(b2, k0 * n0)
                    window = asc.LoadData3DParamsV2(
                        (1, 1, rows.before, rows.after), rows.length, conv.width, planes * 16, k0, m0, start,
                        pixel % conv.width, filter_w=3, filter_h=3,
                    )  # fmt: skip
                    l0.acquire()
                    if start == 0:
                        asc.wait_flag(HardEvent.MTE2_MTE1, _IMAGE_LOADED)
                    asc.load_data(a, l1.slot(a1, band), window)
                    if start == 0:
                        asc.wait_flag(HardEvent.MTE2_MTE1, _FILTERS_LOADED)
                    for row in asc.static_range(0, k0, 16):
                        strip = l1.slot(b1, depth * n0)[(start + row) * n0 :]
                        asc.load_data(b[row * n0 :], strip, asc.LoadData2DParams(0, n0 // 16, 1))
                    l0.commit()
                    asc.mmad(total, a, b, asc.MmadParams(m0, n0, k0, cmatrix_init_val=plane + start == 0))
                    l0.release()
                l1.release()
            l0c.commit()
            fields = asc.FixpipeParamsV220(n0, m0, m0, pixels, asc.QuantModes.F322F16)
            out = y_gm[(image * conv.filters + column) * pixels + pixel * 16 :]
            asc.fixpipe(out, total, fields, asc.FixpipeConfig.cfg_nz())
            l0c.release()
    for stages in (l1, l0, l0c):
        stages.finish()


def convolution(case: Case) -> None:
    x, w, tiling = placeholder(case.sizes[:5]), placeholder(case.sizes[5:]), case.tiling
    batch, planes, height, width, _ = x.shape
    plan = Conv(planes, height, width, w.shape[1] * 16, tiling["base_mnk"], tiling["stepK"], tiling["core_grid"])
    _conv[case.blocks](x, w, placeholder((batch, w.shape[1], height, width, 16)), plan)


SERIES = {"pto_conv2d": Series(convolution, "cold")}
