"""L2 as a least-recently-used, write-back cache that allocates on reads and writes.

A touch hits if less than the capacity has been touched since the last touch of its region. That amount
is estimated from the time between the two, through the launch's average footprint, so that a whole
launch is a few array operations.
"""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from npusim.engine.regions import Regions, expand
from npusim.hardware import Chip

_SLABS = 512  # the parts of an allocation whose state is kept between launches
_WRITE_BACK_KNOTS = 32  # per capacity
_MAX_TOLD_APART = 256  # allocations; those used longest ago then only take up room
_POOL = -1  # their number together


class Allocation(NamedTuple):
    number: int
    size_bytes: int


class Transfers(NamedTuple):
    """A launch's transfers through L2, in the order in which the cores reach them."""

    size: np.ndarray
    write: np.ndarray
    core: np.ndarray
    progress: np.ndarray  # bytes that the core has moved so far
    side: np.ndarray | None = None  # in a mixed kernel, 0 or 1 for the kind of core


class Outcome(NamedTuple):
    """For each transfer."""

    missed: np.ndarray  # the share of its bytes that are not there yet
    sharers: np.ndarray  # cores that touch the same bytes at the same time, and share one fetch
    written_back: np.ndarray  # bytes of dirty data that it pushes out


@dataclass
class _Resident:
    """What is left of one allocation, by slab."""

    slab_bytes: float
    present: np.ndarray  # share of the slab
    dirty: np.ndarray  # share of the slab
    depth: np.ndarray  # bytes used since
    regions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # the last launch's, as keys


class L2Cache:
    def __init__(self, chip: Chip) -> None:
        self.capacity = chip.l2.size_mib * 2**20
        self._keeps_all, self._keeps_none = chip.l2.keeps_all_ratio, chip.l2.keeps_none_ratio
        self.code: object = None  # of the last kernel, which the cores still have
        self._recorded: dict[int, _Resident] = {}
        self._unrecorded: Callable[[], None] | None = None

    @property
    def _resident(self) -> dict[int, _Resident]:
        """What the last launch left is worked out only if something comes after it."""
        record, self._unrecorded = self._unrecorded, None
        if record:
            record()
        return self._recorded

    def copy(self, needed: Collection[Allocation] | None = None) -> "L2Cache":
        """A copy that will meet only the `needed` allocations stays small, however many others there are."""
        resident, other = dict(self._resident), copy.copy(self)
        if needed is not None and len(resident) > len(needed) + 16:
            self._pool(resident, resident.keys() - {allocation.number for allocation in needed})
        other._recorded = {
            number: _Resident(r.slab_bytes, r.present.copy(), r.dirty.copy(), r.depth.copy(), r.regions)
            for number, r in resident.items()
        }
        return other

    def _pool(self, resident: dict[int, _Resident], numbers: Collection[int]) -> None:
        """Replace allocations by one, whose slabs hold their bytes by depth."""
        parts = [resident.pop(number) for number in sorted({_POOL, *numbers} & resident.keys())]
        slab_bytes = np.array([[r.slab_bytes] for r in parts])
        present, dirty = (np.ravel(slab_bytes * [getattr(r, name) for r in parts]) for name in ("present", "dirty"))
        depth = np.concatenate([r.depth for r in parts])
        slab = np.minimum(depth * (_SLABS / (self.capacity * self._keeps_none)), _SLABS - 1).astype(np.intp)
        present, dirty, depth = (np.bincount(slab, values, _SLABS) for values in (present, dirty, present * depth))
        resident[_POOL] = _Resident(1, present, dirty, depth / np.maximum(present, 1e-9))

    def flush(self) -> None:
        self._resident.clear()
        self.code = None

    def forget(self, allocation: Allocation) -> None:
        self._resident.pop(allocation.number, None)

    def place(self, allocation: Allocation, dirty: float) -> None:
        """Leave an allocation as a kernel that has just read or written it from front to back would."""
        size = allocation.size_bytes
        self.forget(allocation)
        for other in self._resident.values():
            other.depth += size
        depth = size * (1 - (np.arange(_SLABS) + 0.5) / _SLABS)
        self._resident[allocation.number] = _Resident(
            size / _SLABS, np.ones(_SLABS), np.full(_SLABS, float(dirty)), depth
        )
        self._evict()

    def access(self, allocations: list[Allocation], regions: Regions, transfers: Transfers) -> Outcome:
        """Pass a launch through the cache. `regions.allocation` indexes `allocations`."""
        region, owner = regions.touch_region, regions.touch_transfer
        size = regions.size[region].astype(np.float64)
        if len(owner) > len(transfers.size):
            size *= (transfers.size / np.bincount(owner, size))[owner]
        clock = np.cumsum(size)
        order = np.argsort(region.astype(np.uint16) if len(regions.size) < 2**16 else region, kind="stable")
        again = np.r_[False, region[order[1:]] == region[order[:-1]]]
        previous = np.empty_like(order)
        previous[order] = np.where(again, np.roll(order, 1), -1)
        first = previous < 0
        since = np.where(first, clock[-1], clock - clock[previous])
        footprint = _Footprint(since, size, float(size[first].sum()))

        slabs = None
        present = dirty = depth = np.zeros(int(first.sum()))
        if any(allocation.number in self._resident for allocation in allocations):
            slabs = _Slabs(self, allocations, regions)
            present, dirty, depth = (column[region[first]] for column in slabs.by_region())
        held = sum(float(r.present.sum()) * r.slab_bytes for r in self._resident.values())
        brought = np.cumsum(size[first] * (1 - present))
        hit = self._survives(footprint.after(since))
        hit[first] = np.minimum(present, 1) * self._survives(np.minimum(depth + np.cumsum(size[first]), held + brought))

        # A write makes new dirty data unless the region is still dirty from an earlier one.
        write = transfers.write[owner]
        was_dirty = np.zeros(len(size))
        was_dirty[first] = np.minimum(dirty / np.maximum(present, 1e-9), 1)
        position = np.arange(len(order))
        last_write = np.maximum.accumulate(np.where(write[order], position, -1))
        run_start = np.maximum.accumulate(np.where(again, 0, position))
        was_dirty[order[again & (np.roll(last_write, 1) >= run_start)]] = 1
        allocated = size * (1 - hit)
        written_back = self._write_backs(allocated, size * write * (1 - hit * was_dirty), held)

        core, progress = transfers.core[owner], transfers.progress[owner]
        together = ~first & (core != core[previous]) & (progress - progress[previous] <= transfers.size[owner] / 2)
        together &= write == write[previous]  # what another core has just written needs no fetch
        party = np.empty_like(order)
        party[order] = np.cumsum(~together[order]) - 1
        if transfers.side is not None:
            # What the other kind of core writes is handed over, even if the estimated order puts the read first.
            side = transfers.side[owner]
            writes = np.bincount((2 * region + side)[write], minlength=2 * len(regions.size))
            hit[first & ~write & (writes[2 * region + 1 - side] > 0)] = 1
        missed, sharers = (1 - hit[order[~together[order]]])[party], np.bincount(party)[party]

        last = order[np.r_[~again[1:], True]]
        new_depth = footprint.after(clock[-1] - clock[last] + size[last] / 2)
        written, newer = np.bincount(region, write) > 0, held + brought[-1]
        regions = regions._replace(touch_region=region[:0], touch_transfer=owner[:0])

        def record() -> None:
            for other in self._resident.values():
                other.depth = np.minimum(other.depth + footprint.total, newer)
            (slabs or _Slabs(self, allocations, regions)).record(new_depth, written)
            self._evict()

        self._unrecorded = record
        if len(owner) == len(transfers.size):
            return Outcome(missed, sharers, written_back)
        share = size / transfers.size[owner]
        return Outcome(
            np.bincount(owner, missed * share), np.bincount(owner, sharers * share), np.bincount(owner, written_back)
        )

    def _survives(self, distance: np.ndarray) -> np.ndarray:
        """Sets fill unevenly, so data is lost over a range of distances around the capacity."""
        return np.clip((self._keeps_none - distance / self.capacity) / (self._keeps_none - self._keeps_all), 0, 1)

    def _write_backs(self, allocated: np.ndarray, dirtied: np.ndarray, held: float) -> np.ndarray:
        """Dirty bytes leave once the capacity has been allocated after them, those of earlier launches first."""
        filled = np.cumsum(allocated)
        if held + filled[-1] <= self.capacity:
            return np.zeros(len(allocated))
        knots = np.linspace(0, filled[-1], 2 + int(_WRITE_BACK_KNOTS * min(filled[-1] / self.capacity, 1e4)))
        places, amounts = knots, np.interp(knots, np.r_[0, filled], np.r_[0, np.cumsum(dirtied)])
        if self._resident:
            old = np.concatenate(
                [[-r.depth, r.present * r.slab_bytes, r.dirty * r.slab_bytes] for r in self._resident.values()], axis=1
            )
            _, sizes, dirty = old[:, np.argsort(old[0], kind="stable")]
            places = np.r_[-held, np.cumsum(sizes) - held, knots[1:]]
            amounts = np.r_[0, np.cumsum(dirty), dirty.sum() + amounts[1:]]
        return np.maximum(np.diff(np.interp(np.r_[0, filled] - self.capacity, places, amounts)), 0)

    def _evict(self) -> None:
        for number, resident in list(self._resident.items()):
            if resident.depth.max() <= self.capacity * min(1, self._keeps_none) and resident.present.any():
                continue
            gone = resident.depth > self.capacity * self._keeps_none
            resident.present[gone] = resident.dirty[gone] = 0
            resident.dirty[resident.depth > self.capacity] = 0
            if not resident.present.any():
                del self._resident[number]
        if len(self._resident) > _MAX_TOLD_APART:
            by_age = sorted(self._resident, key=lambda n: self._resident[n].depth[self._resident[n].present > 0].min())
            self._pool(self._resident, by_age[_MAX_TOLD_APART * 3 // 4 :])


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

    def after(self, window: np.ndarray) -> np.ndarray:
        return np.minimum(np.interp(window, self._windows, self._distinct), self.total)


class _Slabs:
    """Relates a launch's regions to the slabs that outlast it."""

    def __init__(self, cache: L2Cache, allocations: list[Allocation], regions: Regions) -> None:
        self._cache, self._allocations, self._regions = cache, allocations, regions
        self._keys = regions.start * 1000003 + regions.size
        self._slab_bytes = np.array([max(allocation.size_bytes, 1) / _SLABS for allocation in allocations])
        slab_bytes = self._slab_bytes[regions.allocation]
        first = np.minimum(regions.start // slab_bytes, _SLABS - 1).astype(np.int64)
        last = np.minimum((regions.stop - 1) // slab_bytes, _SLABS - 1).astype(np.int64)
        self._region, nth = expand(last - first + 1)
        slab, width = first[self._region] + nth, slab_bytes[self._region]
        overlap = np.minimum(regions.stop[self._region], (slab + 1) * width) - np.maximum(
            regions.start[self._region], slab * width
        )
        self._share = np.maximum(overlap, 0) / (regions.stop - regions.start)[self._region]
        self._slab = regions.allocation[self._region] * _SLABS + slab
        self._before = np.zeros((3, len(allocations), _SLABS))
        for index, allocation in enumerate(allocations):
            if resident := cache._resident.get(allocation.number):
                self._before[:, index] = resident.present, resident.dirty, resident.depth

    def by_region(self) -> list[np.ndarray]:
        """Return each region's present share, dirty share and depth, as earlier launches left them."""
        present, dirty, depth = (
            np.bincount(self._region, part.ravel()[self._slab] * self._share) for part in self._before
        )
        # A slab knows only what share of it is there, but a region that is used again as it was is there whole.
        for index, allocation in enumerate(self._allocations):
            resident = self._cache._resident.get(allocation.number)
            if resident and len(resident.regions):
                mine = np.flatnonzero(self._regions.allocation == index)
                places = np.minimum(np.searchsorted(resident.regions, self._keys[mine]), len(resident.regions) - 1)
                same = mine[(resident.regions[places] == self._keys[mine]) & (present[mine] > 0)]
                dirty[same], present[same] = dirty[same] / present[same], 1
        return [present, dirty, depth]

    def record(self, depth: np.ndarray, written: np.ndarray) -> None:
        size = self._regions.size[self._region] * self._share

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(self._slab, values, self._before[0].size).reshape(-1, _SLABS)

        touched, dirtied, depths = total(size), total(size * written[self._region]), total(size * depth[self._region])
        for index, allocation in enumerate(self._allocations):
            slab_bytes, used = self._slab_bytes[index], touched[index] > 0
            resident = self._cache._resident.setdefault(
                allocation.number, _Resident(slab_bytes, *np.zeros((3, _SLABS)))
            )
            resident.present = np.maximum(resident.present, np.minimum(touched[index] / slab_bytes, 1))
            resident.dirty = np.maximum(resident.dirty, np.minimum(dirtied[index] / slab_bytes, 1))
            if used.any():
                resident.regions = np.sort(self._keys[self._regions.allocation == index])
            resident.depth[used] = depths[index, used] / touched[index, used]
