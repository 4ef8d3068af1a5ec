"""How deep data lies in L2's order of use when it is touched again, and when dirty data drops out.

The depth of a touch is the distinct bytes used since the last touch of its region. To count those for each touch
would be slow. They are counted for all pairs of a coarse grid of times, and read off between those.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

_DEPTH_BINS = 64  # for what was touched before a chunk
_TIME_BINS = 128  # of a chunk
_FINEST_BIN, _COARSEST_BIN = 1 / 32, 1 / 8  # in capacities
_CHUNKS = 16  # bins grow, up to the coarsest, so that a launch has no more than these
GONE = 0  # the entry that lies deeper than L2 keeps anything


class Survival:
    """The share of lines that are still in L2 at each depth.

    Lines are hashed to sets, so the number that has passed through a line's set follows Poisson's law. The line is
    there for as long as that number is below the ways.
    """

    def __init__(self, capacity: float, ways: int) -> None:
        capacities, self._shares = _poisson_below(ways)
        self.capacity, self._depths = capacity, capacities * capacity
        self.shallowest, self.deepest = self._depths[[0, -1]].tolist()  # between which lines are lost

    def at(self, depth: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(depth, self._depths, self._shares))


@functools.cache
def _poisson_below(ways: int) -> tuple[np.ndarray, np.ndarray]:
    deviation = 1 / math.sqrt(ways)
    capacities = np.linspace(max(1 - 3 * deviation, 1e-9), 1 + 4.5 * deviation, 64)
    mean, count = capacities[:, None] * ways, np.arange(ways)
    log_factorial = np.cumsum(np.log(np.maximum(count, 1)))
    shares = np.exp(count * np.log(mean) - mean - log_factorial).sum(axis=1)
    shares[0], shares[-1] = 1, 0
    return capacities, shares


class Entries(NamedTuple):
    """What goes through the stack: first the `len(depth)` entries that lie in it already, and then the touches."""

    depth: np.ndarray  # of each earlier entry
    size: np.ndarray  # of each touch
    known: np.ndarray  # the bytes of each touch that its previous entry stands for
    previous: np.ndarray  # the entry of the same region before each touch, or GONE


class _Chunk(NamedTuple):
    first: int  # touch
    stop: int
    entries: np.ndarray  # those that are in the stack at some time of the chunk
    rows: np.ndarray  # the bin in which each was touched
    bins: np.ndarray  # that of each of the chunk's touches, counted from its first
    depths: np.ndarray  # [edges of all bins, edges of its own]: the distinct bytes touched between two


class Stack:
    """Time is counted in touched bytes. What was touched before a chunk lies as far before it as it is deep."""

    def __init__(self, survival: Survival, entries: Entries) -> None:
        self._survival, self._entries, self._earlier = survival, entries, len(entries.depth)
        count = len(entries.size)
        self._next_touch = np.full(self._earlier + count, count)
        self._next_touch[entries.previous] = np.arange(count)
        self._place = np.zeros(self._earlier + count)  # on the grid of the present chunk
        self._live, self._live_depth = np.arange(self._earlier), entries.depth
        self._chunks: list[_Chunk] = []
        self.touch_depth = np.empty(count)

        clock = np.cumsum(entries.size)
        bin_share = clock[-1] / (_CHUNKS * _TIME_BINS * survival.capacity)
        bin_bytes = survival.capacity * min(max(bin_share, _FINEST_BIN), _COARSEST_BIN)
        bin_bytes = max(bin_bytes, clock[-1] / count / 2)  # or a tiny L2 would take a chunk for each touch
        first = 0
        while first < count:
            begin = clock[first] - entries.size[first]
            stop = max(int(np.searchsorted(clock, begin + _TIME_BINS * bin_bytes)), first + 1)
            self._pass_chunk(first, stop, clock[first:stop] - begin, bin_bytes)
            first = stop

    def final_depth(self) -> np.ndarray:
        """Return the depth of each entry after the last touch. One that was touched again counts as gone."""
        depth = np.full(len(self._place), self._survival.deepest)
        depth[self._live] = self._live_depth
        return depth

    def write_backs(self, dirty_bytes: np.ndarray, allocated: np.ndarray) -> np.ndarray:
        """Return the dirty bytes that each touch pushes out, given those of each entry and what each touch adds."""
        written_back = np.zeros(len(allocated))
        for first, stop, entries, rows, bins, depths in self._chunks:
            dirty = np.flatnonzero(dirty_bytes[entries])
            own_bins = depths.shape[1] - 1
            ending_bin = np.append(bins, own_bins)[np.minimum(self._next_touch[entries[dirty]], stop) - first]
            shape = len(depths) - 1, own_bins + 1
            ending = _histogram(rows[dirty], ending_bin, dirty_bytes[entries[dirty]], shape)
            # Data that is touched again within a bin is at risk for half of it.
            at_risk = (np.cumsum(ending[:, ::-1], axis=1)[:, ::-1] - ending / 2)[:, :-1]
            lost = -np.diff(self._survival.at((depths[:-1] + depths[1:]) / 2), axis=1)
            added = np.maximum(np.bincount(bins, allocated[first:stop], own_bins), 1)
            written_back[first:stop] = allocated[first:stop] * ((at_risk * lost).sum(axis=0) / added)[bins]
        return written_back

    def _pass_chunk(self, first: int, stop: int, clock: np.ndarray, bin_bytes: float) -> None:
        size, known, previous = (column[first:stop] for column in self._entries[1:])
        deepest, own_bins = self._survival.deepest, min(2 * int(clock[-1] / bin_bytes / 2 + 1), _TIME_BINS)
        own = np.arange(first, stop) + self._earlier
        time = (clock - size / 2) * (own_bins / max(clock[-1], 1))
        self._place[own] = _DEPTH_BINS + time
        self._place[self._live] = np.maximum(1 - self._live_depth / deepest, 0) * (_DEPTH_BINS - 1e-9)
        bins, since = np.minimum(time.astype(np.intp), own_bins - 1), self._place[previous]
        rows = np.minimum(since.astype(np.intp), _DEPTH_BINS + bins)

        touched = _histogram(rows, bins, known, (_DEPTH_BINS + own_bins, own_bins))
        touched[GONE] += np.bincount(bins, size - known, own_bins)
        # A touch is new to the windows that start after its previous one, and not after itself.
        new = np.triu(np.cumsum(touched, axis=0), 1 - _DEPTH_BINS)
        depths = np.zeros((len(new) + 1, own_bins + 1))
        np.cumsum(new, axis=1, out=depths[1:, 1:])
        depths[0] = depths[1]
        depths[:_DEPTH_BINS] += np.linspace(deepest, 0, _DEPTH_BINS, endpoint=False)[:, None]

        depth = self.touch_depth[first:stop] = _between(depths, since, time)
        # Where data is swept in order, the depths have a ridge that this cuts off, and half the grid twice as much.
        unsure = np.flatnonzero((depth > self._survival.shallowest) & (since > GONE))
        coarse = _between(np.ascontiguousarray(depths[::2, ::2]), since[unsure] / 2, time[unsure] / 2)
        self.touch_depth[first + unsure] += depth[unsure] - coarse

        entries = np.append(self._live, own)
        all_rows = np.minimum(self._place[entries].astype(np.intp), len(new) - 1)
        self._chunks.append(_Chunk(first, stop, entries, all_rows, bins, depths))
        staying = entries[self._next_touch[entries] >= stop]
        depth = np.interp(self._place[staying], np.arange(len(depths)), depths[:, -1])
        self._place[entries] = GONE
        self._live, self._live_depth = staying[depth < deepest], depth[depth < deepest]


def _between(grid: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Interpolate in a grid at fractional places."""
    (height, width), flat = grid.shape, grid.ravel()
    row, column = np.minimum(down.astype(np.intp), height - 2), np.minimum(across.astype(np.intp), width - 2)
    corner, along = row * width + column, across - column
    upper = flat[corner] + (flat[corner + 1] - flat[corner]) * along
    lower = flat[corner + width] + (flat[corner + width + 1] - flat[corner + width]) * along
    return np.asarray(upper + (lower - upper) * (down - row))


def _histogram(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return np.bincount(rows * shape[1] + columns, weights, shape[0] * shape[1]).astype(np.float64).reshape(shape)
