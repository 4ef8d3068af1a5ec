"""Kernels that only move data: strided loads, and ND to NZ through UB."""

from typing import Any

from npusim import asc
from npusim.asc import HardEvent, TPosition
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series
from validation.series.elementwise import global_tensor


@asc.jit
def _load_tile(source: Any, tile: Any, width: Any, columns: Any, to_l1: bool) -> None:
    local = asc.LocalTensor(asc.float16, TPosition.A1 if to_l1 else TPosition.VECIN, 0, tile[0] * tile[1])
    if to_l1:
        asc.data_copy(local, source, asc.Nd2NzParams(1, tile[0], columns, 0, width, tile[0], 1, 0))
    else:
        asc.data_copy_pad(local, source, asc.DataCopyExtParams(tile[0], columns * 2, (width - columns) * 2, 0))


@asc.jit
def _load_own_rows(
    x: Any, rows: int, width: int, slices: int, passes: int, tile: Any, to_l1: asc.ConstExpr[bool]
) -> None:
    mine = global_tensor(x + asc.get_block_idx() * rows * width)
    for part in range(slices):
        for _ in range(passes):
            for row in range(0, rows, tile[0]):
                for column in range(part * width // slices, (part + 1) * width // slices, tile[1]):
                    _load_tile(mine[row * width + column :], tile, width, min(tile[1], width - column), to_l1)


@asc.jit
def _load_everything(x: Any, rows: int, width: int, rotation: int, tile: Any, to_l1: asc.ConstExpr[bool]) -> None:
    across = width // tile[1]
    tiles = rows // tile[0] * across
    for step in range(tiles):
        row, column = divmod((step + rotation * asc.get_block_idx()) % tiles, across)
        _load_tile(global_tensor(x + row * tile[0] * width + column * tile[1]), tile, width, tile[1], to_l1)


def load(case: Case) -> None:
    (rows, width), tile, to_l1 = case.sizes, case.tiling["tile"], case.series.endswith("l1")
    x, text = placeholder(case.sizes), case.structure
    if "Every core reads" in text:
        _load_everything[case.blocks](x, rows, width, int("rotated" in text), tile, to_l1)
    else:
        slices, passes = 4 if "Four column slices" in text else 1, 4 if "4 times" in text else 1
        _load_own_rows[case.blocks](x, rows // (case.blocks or 1), width, slices, passes, tile, to_l1)


@asc.jit
def _nd_to_nz(x: Any, y: Any, size: int, grid: Any, tile: Any, stride: int) -> None:
    """Each vector repeat spreads one row of eight blocks, `stride` blocks apart."""
    height, width = asc.ceildiv(size, grid[0]), size // grid[1]
    top, left = asc.get_block_idx() // grid[1] * height, asc.get_block_idx() % grid[1] * width
    for stage in asc.static_range(2):
        asc.set_flag(HardEvent.V_MTE2, stage)
        asc.set_flag(HardEvent.MTE3_V, stage)
    stage = 0
    for row in range(top, min(top + height, size), tile[0]):
        rows = min(tile[0], min(top + height, size) - row)
        for column in range(left, left + width, tile[1]):
            nd = asc.LocalTensor(x.dtype, TPosition.VECIN, stage * tile[0] * tile[1] * 2, tile[0] * tile[1])
            nz = asc.LocalTensor(
                x.dtype, TPosition.VECOUT, (2 * tile[0] + stage * stride) * tile[1] * 2, stride * tile[1]
            )
            asc.wait_flag(HardEvent.V_MTE2, stage)
            asc.data_copy(
                nd, global_tensor(x + row * size + column), asc.DataCopyParams(rows, 8, (size - tile[1]) // 16, 0)
            )
            asc.set_flag(HardEvent.MTE2_V, stage)
            asc.wait_flag(HardEvent.MTE2_V, stage)
            asc.wait_flag(HardEvent.MTE3_V, stage)
            asc.copy(nz, nd, 128, rows, asc.CopyRepeatParams(stride, 1, 1, 8))
            asc.set_flag(HardEvent.V_MTE2, stage)
            asc.set_flag(HardEvent.V_MTE3, stage)
            asc.wait_flag(HardEvent.V_MTE3, stage)
            asc.data_copy(
                global_tensor(y + column * size + row * 16), nz, asc.DataCopyParams(8, rows, stride - rows, size - rows)
            )
            asc.set_flag(HardEvent.MTE3_V, stage)
            stage = 1 - stage
    for stage in asc.static_range(2):
        asc.wait_flag(HardEvent.V_MTE2, stage)
        asc.wait_flag(HardEvent.MTE3_V, stage)


def nd_to_nz(case: Case) -> None:
    tiling = case.tiling
    shape = tiling["core_grid"], tiling["tile"], tiling["dst_stride_blocks"]
    _nd_to_nz[case.blocks](placeholder(case.sizes), placeholder(case.sizes), case.sizes[0], *shape)


SERIES = {
    "copy_gm_to_ub": Series(load, "cold"),
    "copy_gm_to_l1": Series(load, "cold"),
    "nd2nz_bank_conflict": Series(nd_to_nz, "cold"),
}
