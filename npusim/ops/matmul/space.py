"""The tilings that are worth trying for a product, most promising first."""

import itertools
from collections.abc import Iterator, Mapping

import pydantic

from npusim import asc
from npusim.hardware import Chip
from npusim.isa.op import ceil_div, round_up
from npusim.ops.matmul.problem import MatmulProblem
from npusim.ops.matmul.shapes import TileShape, tile_units
from npusim.ops.matmul.tiling import estimate_cycles, sides

_SHAPES = 48  # of output tile
_ORDERS = ((3, 0), (3, 1), (8, 0), (1, 0))  # band and direction


class _Parameters(pydantic.BaseModel, defer_build=True):
    """Those of a workload's parameters that bear on its tiling."""

    m: int
    n: int
    k: int
    dtype: str = "int8"
    transpose_a: bool = False
    transpose_b: bool = False
    batch: int | None = None
    groups: int = 1
    bias: bool = False
    cores: int | None = None
    l1_tile: TileShape | None = None
    l0_tile: TileShape | None = None


def tiling_space(chip: Chip, params: Mapping[str, object]) -> list[dict[str, object]]:
    """The space of a workload with m, n, k and dtype. It varies those knobs that the workload has."""
    given = _Parameters.model_validate(params)
    dtype, flips = asc.DataType(given.dtype), (given.transpose_a, given.transpose_b)
    if dtype.name not in chip.cube.inputs:
        return []
    p = MatmulProblem(ceil_div(given.m, given.groups), given.n, given.k, dtype, *flips, given.batch or given.groups)
    cores, fixed = given.cores or chip.cube_cores, given.l1_tile or given.l0_tile
    unit_m, unit_n, _ = tile_units(dtype, *flips)
    shapes = [fixed[:2]] if fixed else itertools.product(_lengths(p.m, unit_m), _lengths(p.n, unit_n))
    fitting = [(m, n) for m, n in shapes if fixed or 4 * m * n <= chip.buffer_bytes("L0C")]
    ranked = sorted(fitting, key=lambda shape: estimate_cycles(chip, p, shape, cores))[:_SHAPES]
    variants = [list(_variants(chip, p, m, n, cores, given)) for m, n in ranked]
    # The best variant of every shape comes before the second best of any.
    ordered = (choice for row in itertools.zip_longest(*variants) for choice in row if choice)
    return [dict(c) for c in dict.fromkeys(tuple((k, v) for k, v in c.items() if k in params) for c in ordered)]


def _lengths(length: int, unit: int) -> list[int]:
    return sorted({*sides(length, unit, 512), *(side for side in (64, 128, 256) if side < length)})


def _tiles(
    chip: Chip, p: MatmulProblem, m: int, n: int, given: _Parameters
) -> Iterator[tuple[TileShape, TileShape, int]]:
    """Yield L1 and L0 tiles that fit, with the most L1 buffers that each can have."""
    unit, size = max(16, p.dtype.per_block), p.dtype.bytes
    room = chip.buffer_bytes("L1") - 20 * n * given.bias
    depths = dict.fromkeys(min(blocks * p.dtype.per_block, round_up(p.k, unit)) for blocks in (16, 32, 8, 64))
    for k1 in [given.l1_tile[2]] if given.l1_tile else depths:
        steps = [min(k1, unit << power) for power in range(6, -1, -1)]
        inner = [(m, n, k0) for k0 in dict.fromkeys(steps)]
        inner += [(m, round_up(ceil_div(n, 2), 2 * unit), k0) for k0 in steps if n > 4 * unit]
        fits = [
            (m0, n0, k0)
            for m0, n0, k0 in inner
            if 2 * size(m0 * k0) <= chip.buffer_bytes("L0A") and 2 * size(n0 * k0) <= chip.buffer_bytes("L0B")
        ]
        halved = [tile for tile in fits if tile[1] < n and 8 * m * tile[1] <= chip.buffer_bytes("L0C")]
        for l0_tile in [given.l0_tile] if given.l0_tile else dict.fromkeys(fits[:2] + halved[:1]):
            if size((m + n) * k1) <= room and l0_tile[2] <= k1:
                yield (m, n, k1), l0_tile, room // size((m + n) * k1)


def _variants(
    chip: Chip, p: MatmulProblem, m: int, n: int, cores: int, given: _Parameters
) -> Iterator[dict[str, object]]:
    tiles = sorted(_tiles(chip, p, m, n, given), key=lambda choice: choice[2] < 2)
    count, flags = p.tiles(m, n), "fixpipe" in chip.features
    for place, (l1_tile, l0_tile, most) in enumerate(tiles):
        sums = 4 * m * round_up(n, l0_tile[1])
        best: dict[str, object] = {
            "l1_tile": l1_tile, "l0_tile": l0_tile, "l1_buffers": min(2, most), "l0_buffers": 2, "split_k": 1,
            "l0c_buffers": 1 + (2 * sums <= chip.buffer_bytes("L0C")), "unit_flag": flags, "band": 3, "direction": 0,
            "cores": min(cores, count),
        }  # fmt: skip
        yield best
        if most > 2:
            yield best | {"l1_buffers": 3}
        if 2 * count <= cores and p.k >= 2 * l1_tile[2]:
            splits = min(cores // count, p.k // l1_tile[2])
            yield best | {"split_k": splits, "cores": splits * count}
        if place < 2:
            yield from (best | {"band": band, "direction": direction} for band, direction in _ORDERS)
            yield best | {"cores": ceil_div(count, ceil_div(count, cores))}
        if place == 0:
            yield from (best | {name: 1} for name in ("l1_buffers", "l0_buffers", "l0c_buffers"))
            yield best | {"unit_flag": False}
