"""Kernels that only move data: strided loads, and ND to NZ through UB."""

from npusim import asc
from npusim.asc import HardEvent, TPosition
from npusim.ops.stages import global_tensor
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series


@asc.jit
def _load_tile(source: asc.GlobalTensor, tile: tuple[int, int], width: int, columns: int, position: TPosition) -> None:
    local = asc.LocalTensor(asc.float16, position, 0, tile[0] * tile[1])
    if position is TPosition.A1:
        asc.data_copy(local, source, asc.Nd2NzParams(1, tile[0], columns, 0, width, tile[0], 1, 0))
    else:
        asc.data_copy_pad(local, source, asc.DataCopyExtParams(tile[0], columns * 2, (width - columns) * 2, 0))


@asc.jit
def _load_own_rows(
    x: asc.GlobalAddress,
    rows: int,
    width: int,
    slices: int,
    passes: int,
    tile: tuple[int, int],
    position: TPosition,
) -> None:
    mine = global_tensor(x + asc.get_block_idx() * rows * width)
    for part in range(slices):
        for _ in range(passes):
            for row in range(0, rows, tile[0]):
                for column in range(part * width // slices, (part + 1) * width // slices, tile[1]):
                    _load_tile(mine[row * width + column :], tile, width, min(tile[1], width - column), position)


@asc.jit
def _load_everything(
    x: asc.GlobalAddress, rows: int, width: int, rotation: int, tile: tuple[int, int], position: TPosition
) -> None:
    """Each core reads the rows of every core past L2, from the first share or, with rotation, from its own."""
    x_gm, cores = global_tensor(x), asc.get_block_num()
    x_gm.set_l2_cache_hint(asc.CacheMode.CACHE_MODE_DISABLE)
    for turn in range(cores):
        top = (turn + rotation * asc.get_block_idx()) % cores * rows
        for row in range(top, top + rows, tile[0]):
            for column in range(0, width, tile[1]):
                _load_tile(x_gm[row * width + column :], tile, width, tile[1], position)


def load(case: Case) -> None:
    (rows, width), tile = case.sizes, case.tiling["tile"]
    position = TPosition.A1 if case.series.endswith("l1") else TPosition.VECIN
    x, text = placeholder(case.sizes), case.structure
    if "Every core reads" in text:
        _load_everything[case.blocks](x, rows // case.blocks, width, int("rotated" in text), tile, position)
    else:
        slices, passes = 4 if "Four column slices" in text else 1, 4 if "4 times" in text else 1
        _load_own_rows[case.blocks](x, rows // case.blocks, width, slices, passes, tile, position)


@asc.jit
def _nd_to_nz(
    x: asc.GlobalAddress, y: asc.GlobalAddress, size: int, grid: tuple[int, int], tile: tuple[int, int], stride: int
) -> None:
    """Each vector repeat spreads one row of eight blocks, `stride` blocks apart."""
    i, j = divmod(asc.get_block_idx(), grid[1])
    share, extra = divmod(asc.ceildiv(size, tile[0]), grid[0])  # in whole tiles, so the first cores have one more
    top, height = (i * share + min(i, extra)) * tile[0], (share + (i < extra)) * tile[0]
    left, width = j * size // grid[1], size // grid[1]
    for stage in asc.static_range(2):
        asc.set_flag(HardEvent.V_MTE2, stage)
        asc.set_flag(HardEvent.MTE3_V, stage)
    stage = 0
    for row in range(top, min(top + height, size), tile[0]):
        rows = min(tile[0], size - row)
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
