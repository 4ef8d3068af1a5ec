"""The tilings that are worth trying for a product, most promising first."""

import itertools
from collections.abc import Iterator
from typing import Any

from npusim import asc
from npusim.hardware import Chip
from npusim.isa.op import ceil_div, round_up
from npusim.ops.matmul.shapes import Tile, tile_units
from npusim.ops.matmul.tiling import Problem, estimate_cycles, sides

_SHAPES = 48  # of output tile
_ORDERS = ((3, 0), (3, 1), (8, 0), (1, 0))  # band and direction


def tiling_space(chip: Chip, params: dict[str, Any]) -> list[dict[str, Any]]:
    """The space of a workload with m, n, k and dtype. It varies those knobs that the workload has."""
    dtype = asc.DataType(params.get("dtype", "int8"))
    if dtype.name not in chip.cube.inputs:
        return []
    flips = params.get("transpose_a", False), params.get("transpose_b", False)
    groups = params.get("groups", 1)
    p = Problem(ceil_div(params["m"], groups), params["n"], params["k"], dtype, *flips, params.get("batch", groups))
    cores, fixed = params["cores"] or chip.cube_cores, params["l1_tile"] or params.get("l0_tile")
    unit_m, unit_n, _ = tile_units(dtype, *flips)
    shapes = [tuple(fixed[:2])] if fixed else itertools.product(_lengths(p.m, unit_m), _lengths(p.n, unit_n))
    fitting = [(m, n) for m, n in shapes if fixed or 4 * m * n <= chip.buffer_bytes("L0C")]
    ranked = sorted(fitting, key=lambda shape: estimate_cycles(chip, p, shape, cores))[:_SHAPES]
    variants = [list(_variants(chip, p, m, n, cores, params)) for m, n in ranked]
    # The best variant of every shape comes before the second best of any.
    ordered = (choice for row in itertools.zip_longest(*variants) for choice in row if choice)
    return [dict(c) for c in dict.fromkeys(tuple((k, v) for k, v in c.items() if k in params) for c in ordered)]


def _lengths(length: int, unit: int) -> list[int]:
    return sorted({*sides(length, unit, 512), *(side for side in (64, 128, 256) if side < length)})


def _tiles(chip: Chip, p: Problem, m: int, n: int, params: dict[str, Any]) -> Iterator[tuple[Tile, Tile, int]]:
    """Yield L1 and L0 tiles that fit, with the most L1 buffers that each can have."""
    unit, size = max(16, p.dtype.per_block), p.dtype.bytes
    room = chip.buffer_bytes("L1") - 20 * n * bool(params.get("bias"))
    depths = dict.fromkeys(min(blocks * p.dtype.per_block, round_up(p.k, unit)) for blocks in (16, 32, 8, 64))
    for k1 in [params["l1_tile"][2]] if params["l1_tile"] else depths:
        steps = [min(k1, unit << power) for power in range(6, -1, -1)]
        inner = [(m, n, k0) for k0 in dict.fromkeys(steps)]
        inner += [(m, round_up(ceil_div(n, 2), 2 * unit), k0) for k0 in steps if n > 4 * unit]
        fits = [
            (m0, n0, k0)
            for m0, n0, k0 in inner
            if 2 * size(m0 * k0) <= chip.buffer_bytes("L0A") and 2 * size(n0 * k0) <= chip.buffer_bytes("L0B")
        ]
        halved = [tile for tile in fits if tile[1] < n and 8 * m * tile[1] <= chip.buffer_bytes("L0C")]
        for l0_tile in [params["l0_tile"]] if params.get("l0_tile") else dict.fromkeys(fits[:2] + halved[:1]):
            if size((m + n) * k1) <= room and l0_tile[2] <= k1:
                yield (m, n, k1), l0_tile, room // size((m + n) * k1)


def _variants(chip: Chip, p: Problem, m: int, n: int, cores: int, params: dict[str, Any]) -> Iterator[dict[str, Any]]:
    tiles = sorted(_tiles(chip, p, m, n, params), key=lambda choice: choice[2] < 2)
    count, flags = p.tiles(m, n), "fixpipe" in chip.features
    for place, (l1_tile, l0_tile, most) in enumerate(tiles):
        sums = 4 * m * round_up(n, l0_tile[1])
        best = {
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
