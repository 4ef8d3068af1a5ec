"""What follows from the order in which a launch touches its regions, whatever L2 held before."""

import numpy as np

from npusim.engine.l2.contents import LeftBehind
from npusim.engine.l2.model import L2Outcome, L2Requests
from npusim.engine.l2.regions import Regions


class Touches:
    """A touch is one transfer's use of one region. The arrays have an entry for each, in the order of time."""

    def __init__(self, requests: L2Requests, regions: Regions, region: np.ndarray, transfer: np.ndarray) -> None:
        self._requests, self._region_count = requests, len(regions.size)
        self.region, self._transfer = region, transfer
        self.write = requests.write[transfer]
        self.size = regions.size[region].astype(np.float64)
        self._splits_transfers = len(transfer) > len(requests.size)
        if self._splits_transfers:
            self.size *= (requests.size / np.bincount(transfer, self.size))[transfer]

        # Sorted by region, each touch follows the previous one of its region. NumPy sorts 16-bit keys by radix.
        keys = region.astype(np.uint16) if self._region_count < 2**16 else region
        self._by_region = order = np.argsort(keys, kind="stable")
        repeats = np.r_[False, region[order[1:]] == region[order[:-1]]]
        self._previous = np.empty_like(order)
        self._previous[order] = np.where(repeats, np.roll(order, 1), -1)
        self.first = self._previous < 0
        self.written_before = self._follows_a_write(repeats)

        clock = np.cumsum(self.size)  # time is counted in touched bytes
        since = np.where(self.first, clock[-1], clock - clock[self._previous])
        footprint = _Footprint(since, self.size, float(self.size[self.first].sum()))
        self.reuse_distance = footprint.within(since)
        last = order[np.r_[~repeats[1:], True]]
        depth = footprint.within(clock[-1] - clock[last] + self.size[last] / 2)
        self.left_behind = LeftBehind(depth, np.bincount(region, self.write) > 0, footprint.total)

    def _follows_a_write(self, repeats: np.ndarray) -> np.ndarray:
        order, position = self._by_region, np.arange(len(repeats))
        last_write = np.maximum.accumulate(np.where(self.write[order], position, -1))
        first_touch = np.maximum.accumulate(np.where(repeats, 0, position))
        written = np.empty_like(repeats)
        written[order] = repeats & (np.roll(last_write, 1) >= first_touch)
        return written

    def first_reads_of_partners_writes(self) -> np.ndarray:
        """Mark the reads that come first in a region that the other kind of core writes."""
        if self._requests.core_kind is None:
            return np.zeros_like(self.first)
        kind = self._requests.core_kind[self._transfer]
        writes = np.bincount((2 * self.region + kind)[self.write], minlength=2 * self._region_count)
        return self.first & ~self.write & (writes[2 * self.region + 1 - kind] > 0)

    def share_fetches(self, hit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Cores that touch a region together miss as the first of them does. Return that miss, and their count."""
        requests, order, previous = self._requests, self._by_region, self._previous
        core, progress = requests.core[self._transfer], requests.progress[self._transfer]
        joins = ~self.first & (core != core[previous])
        joins &= progress - progress[previous] <= requests.size[self._transfer] / 2
        joins &= self.write == self.write[previous]  # what another core has just written needs no fetch
        leads = ~joins[order]
        fetch = np.empty_like(order)
        fetch[order] = np.cumsum(leads) - 1
        return (1 - hit[order[leads]])[fetch], np.bincount(fetch)[fetch]

    def by_transfer(self, by_touch: L2Outcome) -> L2Outcome:
        if not self._splits_transfers:
            return by_touch
        share = self.size / self._requests.size[self._transfer]
        return L2Outcome(
            np.bincount(self._transfer, by_touch.missed * share),
            np.bincount(self._transfer, by_touch.sharers * share),
            np.bincount(self._transfer, by_touch.written_back),
        )


class _Footprint:
    """The distinct bytes in a window of so many touched bytes, on average over the launch."""

    def __init__(self, since: np.ndarray, size: np.ndarray, total: float) -> None:
        self.total = total
        bins = (np.log2(since) * 8).astype(np.int64)
        weight = np.bincount(bins, size)
        used = weight > 0
        self._windows = np.r_[0, np.bincount(bins, size * since)[used] / weight[used]]
        # A window grows by the touches whose previous touch lies further back than its length.
        further_back = 1 - np.r_[0, np.cumsum(weight[used])[:-1]] / weight.sum()
        self._distinct = np.r_[0, np.cumsum(np.diff(self._windows) * further_back)]

    def within(self, window: np.ndarray) -> np.ndarray:
        return np.minimum(np.interp(window, self._windows, self._distinct), self.total)
