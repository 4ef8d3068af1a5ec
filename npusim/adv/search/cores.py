"""Shares a product out among cores."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from npusim.adv.search.buffers import Problem
from npusim.isa.op import ceil_div, round_up
from npusim.ops.matmul.shapes import TileShape

Split = tuple[int, int, int]  # the cores along M, N and K
_BURST_BYTES = 256
_SMALL_RESULT = 26214  # elements of C for each core, which is four fifths of the usual base tile
# How many times longer than whole bursts rows of these lengths take to load. Any other takes four times as long.
_SLOWDOWNS = {128: 2, 192: 2.7, 256: 1, 320: 2, 384: 1.5, 448: 1.7, 512: 1}


class Sharing(NamedTuple):
    """With a `base`, the share was chosen for that tile."""

    single: TileShape
    base: TileShape | None = None


class _Rated(NamedTuple):
    split: Split
    base: TileShape
    work: int
    traffic: float
    common_loads: float  # the part of its loads that a core has in common with others


def _in_bursts(problem: Problem, size: int, cores: int) -> int | None:
    """Return a core's part, rounded up to whole bursts, or None if that would leave a core idle."""
    part = round_up(ceil_div(size, cores), _BURST_BYTES * 8 // problem.dtype.bits)
    return size if cores == 1 else part if part < ceil_div(size, cores - 1) else None


def _is_stored_across(problem: Problem, axis: int) -> bool:
    """Whether the rows of A or B in memory run along M or N, so that cutting those shortens the bursts."""
    return problem.transposes[axis] != bool(axis)


def _usual_base(problem: Problem) -> TileShape:
    return *((256, 128) if all(problem.transposes) else (128, 256)), 4 * problem.dtype.per_block


def _small_base(problem: Problem, m: int, n: int) -> TileShape:
    k = min(4 * problem.dtype.per_block, round_up(problem.shape[2], 32))
    base_m = min(128, round_up(m, problem.units[0]))
    return base_m, min(384 if k <= 32 and base_m <= 64 else 256, round_up(n, problem.units[1])), k


def _rate(problem: Problem, split: Split, base: TileShape | None) -> _Rated:
    """Without a base, the product is a small one, and each split gets its own."""
    parts, slowdowns = [], []
    for axis, (size, cores) in enumerate(zip(problem.shape[:2], split)):
        lengths = [_BURST_BYTES * 8 // problem.dtype.bits] if base else _SLOWDOWNS
        wants_bursts = _is_stored_across(problem, axis) and any(size % length == 0 for length in lengths)
        rounded = _in_bursts(problem, size, cores) if wants_bursts else ceil_div(size, cores)
        parts.append(rounded or ceil_div(size, cores))
        slowdowns.append(1 if rounded else _SLOWDOWNS.get(parts[-1], 4))
    (m, n), cores = parts, split[0] * split[1]
    if base:
        slowdowns = [1 if slowdowns == [1, 1] else 2] * 2
    elif m < 32 and n < 32:  # so little at a time keeps at most 20 cores busy
        slowdowns = [slowdown * max(1, cores / 20) for slowdown in slowdowns]
    base = base or _small_base(problem, m, n)
    traffic = slowdowns[0] * m * ceil_div(n, base[1]) + slowdowns[1] * n * ceil_div(m, base[0])
    common = ((cores - split[0]) * base[0] + (cores - split[1]) * base[1]) / (cores * (base[0] + base[1]))
    return _Rated(split, base, m * n, traffic, common)


def _is_better_large(one: _Rated, other: _Rated) -> bool:
    intensities = one.work / one.traffic, other.work / other.traffic
    if abs(intensities[0] - intensities[1]) > 1:
        return intensities[0] > intensities[1]
    return (
        one.common_loads > other.common_loads
        if abs(one.work - other.work) < other.work / 100
        else one.work < other.work
    )


def _is_better_small(one: _Rated, other: _Rated) -> bool:
    if abs(one.traffic - other.traffic) > one.traffic / 20:
        return one.traffic < other.traffic
    if abs(one.work - other.work) < other.work / 100:
        return one.common_loads > other.common_loads
    return one.work / one.traffic > other.work / other.traffic


def _best(rated: list[_Rated], is_better: Callable[[_Rated, _Rated], bool]) -> _Rated:
    return functools.reduce(lambda best, one: one if is_better(one, best) else best, rated)


def _pairs(cores: int) -> list[Split]:
    return [(m, cores // m, 1) for m in range(1, cores + 1) if cores % m == 0]


def share_by_tiles(problem: Problem, cores: int, result_bits: int) -> Sharing | None:
    """The 910B's rule where set_shape leaves M and N open. Return None for a long and flat product."""
    m, n, k = problem.shape
    if m * n >= _SMALL_RESULT * cores:
        if m < 128:
            return None
        split, base, *_ = _best([_rate(problem, s, _usual_base(problem)) for s in _pairs(cores)], _is_better_large)
    else:
        splits = [split for used in range(cores, 0, -1) for split in _pairs(used)]
        if m <= 128 and n >= 128 * cores:
            splits = [(1, cores, 1)]
        elif n <= 256 and m >= 128 * cores:
            splits = [(cores, 1, 1)]
        split, (base_m, base_n, _), *_ = _best([_rate(problem, s, None) for s in splits], _is_better_small)
        depth, unit = 2**15 * 8 // problem.dtype.bits // max(base_m, base_n), problem.units[2]
        base = base_m, base_n, min(depth // unit * unit, round_up(k, unit))
    single_m, single_n = ceil_div(m, split[0]), ceil_div(n, split[1])
    mostly_writes = 2 * single_m * single_n * result_bits > (single_m + single_n) * k * problem.dtype.bits
    if _is_stored_across(problem, 0):
        single_m = _in_bursts(problem, round_up(m, 16), split[0]) or single_m
    if _is_stored_across(problem, 1) or mostly_writes:
        single_n = _in_bursts(problem, round_up(n, 16), split[1]) or single_n
    return Sharing((min(m, single_m), min(n, single_n), k), base)


def _power_of_two_above(fractals: int) -> int:
    return fractals if fractals < 16 else min(2048, 1 << (fractals - 1).bit_length()) if fractals > 16 else 2048


def _core_counts(fractals: int, cores: int, extra: tuple[int, ...]) -> list[int]:
    rounded = _power_of_two_above(fractals)
    counts = range(1, min(cores, fractals) + 1)
    return sorted({n for n in counts if 0 in (fractals % n, rounded % n, cores % n)} | {n for n in extra if n})


def _has_divisors(fractals: int) -> bool:
    """Whether base tiles of several sizes can cut a share evenly."""
    found = sum(fractals % side == 0 for side in range(1, 65))
    return fractals <= 8 or (
        found > 2 and (fractals <= 128 or found + sum(fractals % n == 0 for n in range(65, 129)) > 4)
    )


def _evenly_cut(fractals: int, cores: int) -> int:
    """Return a core's part, moved towards that of a power of two until base tiles can cut it."""
    part, limit = ceil_div(fractals, cores), ceil_div(_power_of_two_above(fractals), cores)
    while part != limit and not _has_divisors(part):
        part += 1 if part < limit else -1
    return part


class _Steps(NamedTuple):
    """What a split leaves for each core, in fractals."""

    split: Split
    multiplications: int
    loaded: int
    cuts_rows_short: bool
    has_long_rows: bool


def _steps(problem: Problem, sizes: TileShape, split: Split) -> _Steps:
    m, n, k = ceil_div(sizes[0], split[0]), ceil_div(sizes[1], split[1]), max(1, sizes[2] // split[2])
    m0 = min(m, 64, 128 // min(16, n))
    n0 = min(n, 64, 128 // m0)
    multiplications = ceil_div(m, m0) * ceil_div(n, n0) * ceil_div(k, min(k, 64 // max(m0, n0)))
    n0 = min(16, n)
    m0, rows_in_l1 = min(16, m, 128 // n0), problem.l1_bytes // (512 * k)
    once = sizes[0] * split[1], sizes[1] * split[0]
    for_each_tile = sizes[0] * ceil_div(sizes[1], n0), sizes[1] * ceil_div(sizes[0], m0)
    if min(m + 2 * n0, n + 2 * m0, m + n) <= rows_in_l1:
        loaded = sum(once)
    elif 2 * min(m0, n0) < rows_in_l1:
        loaded = min(once[0] + for_each_tile[1], once[1] + for_each_tile[0])
    else:
        loaded = sum(for_each_tile)
    across = [axis for axis in (0, 1) if _is_stored_across(problem, axis)]
    is_long = [(m, n)[axis] >= 16 for axis in across]
    cuts_short = any(sizes[axis] >= 16 and not long for axis, long in zip(across, is_long))
    return _Steps(split, multiplications, loaded * k, cuts_short, all(is_long) and math.prod(split) > 1)


def _replaces(new: _Steps, old: _Steps, rows_matter: bool) -> bool:
    """Until a split with long rows is found, any that does not shorten them wins, so the last of those."""
    if rows_matter and old.has_long_rows == new.cuts_rows_short:
        return not new.cuts_rows_short
    cores = math.prod(new.split), math.prod(old.split)
    if (new.multiplications, -cores[0]) < (old.multiplications, -cores[1]):
        return True
    return cores[0] == cores[1] and new.loaded < old.loaded


def share_by_steps(
    problem: Problem, cores: int, splits_k: bool, allowed: Callable[[TileShape], bool]
) -> Sharing | None:
    """Keep rows long, then take the fewest multiplications for each core, the most cores and the least to load."""
    c0 = problem.dtype.per_block
    sizes = m, n, k = ceil_div(problem.shape[0], 16), ceil_div(problem.shape[1], 16), ceil_div(problem.shape[2], c0)

    def single(split: Split) -> TileShape:
        depth = ceil_div(k, split[2]) * c0 if splits_k else problem.shape[2]
        return ceil_div(16 * m, split[0]), ceil_div(16 * n, split[1]), depth

    fits_l0 = m * n <= cores and max(m, n) * k <= 128
    if fits_l0 and allowed(whole := single((1, 1, 2 if splits_k and k > 32 else 1))):
        return Sharing(whole)
    square = math.sqrt(m / n * cores)  # the cores along M that make the shares square
    along_m, along_n = math.ceil(square), math.ceil(cores / square)
    counts = _core_counts(n, cores, (along_n, cores // along_m)), _core_counts(m, cores, (along_m, cores // along_n))
    splits = [(b, a, c) for a, b, c in itertools.product(*counts, _core_counts(k, cores, ()) if splits_k else [1])]
    rated = [_steps(problem, sizes, split) for split in splits if math.prod(split) <= cores and allowed(single(split))]
    if not rated:
        return None
    rows_matter = problem.transposes != (False, True)
    chosen = functools.reduce(lambda old, new: new if _replaces(new, old, rows_matter) else old, rated).split
    evened = ceil_div(m, _evenly_cut(m, chosen[0])), ceil_div(n, _evenly_cut(n, chosen[1])), chosen[2]
    return Sharing(single(evened if math.prod(evened) <= cores and allowed(single(evened)) else chosen))
