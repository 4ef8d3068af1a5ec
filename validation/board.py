"""The kernels of 310b.csv against their measurements: the fit, and the section of the accuracy report."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from npusim.adv import TCubeTiling, host
from npusim.hardware import load_chip
from npusim.replay.fitting import Fit, fittable_parameters
from npusim.runtime.arrays import placeholder
from npusim.runtime.device import Device
from validation import board_kernels
from validation.markdown import mean_error, table

_CHIP = "310b1"
_STREAM_BYTES = 128 * 2**20
_MOST_TILES = 2**14  # of a stream that is scored by its rate; they still pass through L2 twice
_LOOPS = 8192


class BoardRow(NamedTuple):
    kernel: str
    case: str
    value: float
    held_out: bool


def read_rows(folder: Path) -> list[BoardRow]:
    with Path(folder, "310b.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return [BoardRow(row["kernel"], row["case"], float(row["value"]), i % 3 == 2) for i, row in enumerate(rows)]


def _stream_us(size_bytes: int, tile_bytes: int, blocks: int, buffers: int, mode: str) -> float:
    x, y = placeholder((size_bytes // 2,)), placeholder((size_bytes // 2,))
    tiles = size_bytes // tile_bytes // blocks
    return board_kernels.stream[blocks](x, y, tiles, (tile_bytes // 2, buffers, mode)).time_us


def _product_us(case: str) -> float:
    sizes = [int(size) for size in re.findall(r"(?<=[MNK])\d+|\d+(?=\^3)", case)]
    m, n, k = sizes * 3 if len(sizes) == 1 else sizes
    maker, tiling = host.MultiCoreMatmulTiling(host.get_ascendc_platform()), TCubeTiling()
    for set_type in (maker.set_a_type, maker.set_b_type):
        set_type(host.TPosition.GM, host.CubeFormat.ND, host.DataType.DT_FLOAT16, False)
    maker.set_c_type(host.TPosition.GM, host.CubeFormat.ND, host.DataType.DT_FLOAT)
    maker.set_dim(1)
    maker.set_shape(m, n, k)
    if base := re.search(r"base (\d+),(\d+),(\d+)", case):
        maker.set_fix_split(*map(int, base.groups()))
    maker.get_tiling(tiling)
    arrays = placeholder((m, k)), placeholder((k, n)), placeholder((m, n), "float32")
    return board_kernels.product[1](*arrays, tiling).time_us


def error(row: BoardRow, hw: Mapping[str, float] | None = None) -> float:
    """Return predicted / measured - 1 for the time. Each was the best of three runs, so the cache is warm."""
    with Device(_CHIP, hw=hw, timing_only=True, cache="warm"):
        if row.kernel == "bench_mc":
            return _stream_us(_STREAM_BYTES, 2**14, int(row.case.split()[-2]), 4, "read+add") / row.value - 1
        if row.kernel == "cube_matmul":
            return _product_us(row.case) / row.value - 1
        mode, rest = row.case.rsplit(", ", 1)
        if row.kernel == "bench_stream2":
            tile_bytes = int(float(rest.split()[0]) * 1024)
            size_bytes = min(_STREAM_BYTES // tile_bytes, _MOST_TILES) * tile_bytes
            work, time_us = size_bytes * (1 + (mode == "read+write")), _stream_us(size_bytes, tile_bytes, 1, 2, mode)
        else:
            work = 2 * _LOOPS * board_kernels.VECTOR_TILE
            time_us = board_kernels.compute[1](placeholder((16,)), _LOOPS, mode).time_us
        return time_us * row.value * 1e3 / work - 1


def fit(folder: Path, rounds: int = 4) -> dict[str, float]:
    """Fit the parameters that rest on these kernels, to the rows that are not held out."""
    rows, chip = [row for row in read_rows(folder) if not row.held_out], load_chip(_CHIP)
    source = chip.provenance["dram.latency_cycles"]
    start = {key: value for key, value in fittable_parameters(chip).items() if chip.provenance.get(key) == source}

    def residuals(values: Mapping[str, float], numbers: Sequence[int]) -> list[list[float]]:
        return [[math.log1p(error(rows[number], values))] for number in numbers]

    search = Fit(residuals, len(rows), start)
    for _ in range(rounds):
        if not search.improve():
            break
    return search.values


def section(folder: Path) -> str:
    scored = [(row, error(row)) for row in read_rows(folder)]
    groups = {"All": scored} | {f"`{r.kernel}`": [s for s in scored if s[0].kernel == r.kernel] for r, _ in scored}
    lines = []
    for name, group in groups.items():
        worst, found = max(group, key=lambda entry: abs(entry[1]))
        means = (mean_error(e for row, e in group if row.held_out is side) for side in (True, False))
        lines.append([name, len(group), *means, f"{found:+.0%}: {worst.case}"])
    return f"{_INTRODUCTION}\n\n{table(['Kernel', 'Rows', 'Held out', 'Fit', 'Worst'], lines)}\n\n{_METHOD}\n"


_INTRODUCTION = """## The 310B

All rows come from one Orange Pi AIpro 20T, measured by dong-12345/qwen38-27B-ascendc. The kernels in
`validation/board_kernels.py` have the structure of the measured ones. Every third row is held out of the fit
(`python -m validation fit-board FOLDER`), though all were in view when the mechanisms were chosen.
The target is 20%."""

_METHOD = """The benchmark's host code counts two vector instructions for each iteration of `bench_compute_mc`, but its
"independent Add" and "Muls" issue only one. Their published rates are therefore twice the real ones, and they are
scored here by the time that this count implies. No measurement covers the 310B4."""
