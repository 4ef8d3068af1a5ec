"""What the fast L2 model keeps between launches. Each allocation is cut into equal slabs for that."""

import copy
import functools
import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from npusim.engine.l2.model import Allocation
from npusim.engine.l2.recency import Recency
from npusim.engine.l2.regions import Regions, expand

_SLABS = 512
_MAX_TOLD_APART = 256  # allocations; those used longest ago then only take up room
_OTHERS = -1  # the number of an allocation that no launch has


class RegionState(NamedTuple):
    """What earlier launches have left of each region, or of each slab."""

    present: np.ndarray  # the share of it that was touched
    dirty: np.ndarray  # the share that was dirty then
    depth: np.ndarray  # distinct bytes used since, which say how much of both is left


class _Stamped(NamedTuple):
    """A RegionState that stays true while later launches push it down; see recency.py."""

    present: np.ndarray
    dirty: np.ndarray
    stamp: np.ndarray


class _Resident(NamedTuple):
    """What is left of one allocation. It is never changed in place, so copies of the cache can share it."""

    slab_bytes: float
    slabs: _Stamped
    # A slab knows only its mean, so the last launch's regions are kept too, for a launch that has the same.
    keys: np.ndarray = np.zeros(0, np.int64)
    regions: _Stamped = _Stamped(*np.zeros((3, 0)))


class SlabMap:
    """Which slabs each region of a launch lies in, for the allocations that are `wanted`."""

    def __init__(self, allocations: list[Allocation], regions: Regions, wanted: tuple[bool, ...]) -> None:
        self.allocations, self.regions = allocations, regions
        self.slab_bytes = np.array([max(allocation.size_bytes, 1) / _SLABS for allocation in allocations])
        self._keys = regions.start * 1000003 + regions.size
        slab_bytes = self.slab_bytes[regions.allocation]
        first = np.minimum(regions.start // slab_bytes, _SLABS - 1).astype(np.int64)
        last = np.minimum((regions.stop - 1) // slab_bytes, _SLABS - 1).astype(np.int64)
        # The rest has an entry for each pair of a region and a slab that overlap.
        self._region, nth = expand((last - first + 1) * np.array(wanted)[regions.allocation])
        slab, width = first[self._region] + nth, slab_bytes[self._region]
        start, stop = regions.start[self._region], regions.stop[self._region]
        overlap = np.minimum(stop, (slab + 1) * width) - np.maximum(start, slab * width)
        self._share = np.maximum(overlap, 0) / (stop - start)
        self._slab = regions.allocation[self._region] * _SLABS + slab

    def regions_of(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the regions of one allocation, and keys by which a later launch can recognise them."""
        chosen = np.flatnonzero(self.regions.allocation == index)
        return chosen, self._keys[chosen]

    def mean_by_region(self, by_slab: np.ndarray) -> np.ndarray:
        return np.bincount(self._region, by_slab.ravel()[self._slab] * self._share, len(self.regions.size))

    @functools.cached_property
    def touched(self) -> np.ndarray:
        """[allocation, slab]: the share that the regions cover."""
        return self.share_by_slab(np.ones(len(self.regions.size)))

    def share_by_slab(self, weight: np.ndarray) -> np.ndarray:
        """Return [allocation, slab]: the share that the regions cover, each multiplied by its weight."""
        weighted = (self.regions.size * weight)[self._region] * self._share
        by_slab = np.bincount(self._slab, weighted, len(self.allocations) * _SLABS).reshape(-1, _SLABS)
        return np.asarray(by_slab / self.slab_bytes[:, None])


class Contents:
    """The allocations that were used last, oldest first. Data at the depth `deepest` is gone."""

    def __init__(self, deepest: float) -> None:
        self._deepest = deepest
        self.recency = Recency.empty(deepest)
        self.residents: dict[int, _Resident] = {}

    def has_each(self, allocations: Iterable[Allocation]) -> tuple[bool, ...]:
        return tuple(allocation.number in self.residents for allocation in allocations)

    def look_up(self, slabs: SlabMap) -> RegionState:
        found = {i: self.residents[a.number] for i, a in enumerate(slabs.allocations) if a.number in self.residents}
        by_slab = np.zeros((3, len(slabs.allocations), _SLABS))
        for index, resident in found.items():
            present, dirty, depth = self._now(resident.slabs)
            by_slab[:, index] = present, dirty, present * depth
        present, dirty, depth = map(slabs.mean_by_region, by_slab)
        state = RegionState(np.minimum(present, 1), np.minimum(dirty, 1), depth / np.maximum(present, 1e-9))
        for index, resident in found.items():
            if len(resident.keys):
                regions, keys = slabs.regions_of(index)
                places = np.minimum(resident.keys.searchsorted(keys), len(resident.keys) - 1)
                same = resident.keys[places] == keys
                regions, places = regions[same], places[same]
                for column, exact in zip(state, self._now(resident.regions)):
                    column[regions] = exact[places]
        return state

    def other_dirty_bytes(self, slabs: SlabMap | None, markers: np.ndarray) -> np.ndarray:
        """Return the dirty bytes outside a launch's regions that lie nearest to each marker. Those go down to 0."""
        recency = self.recency
        for allocation, touched in zip(slabs.allocations, slabs.touched) if slabs else ():
            if own := self.residents.get(allocation.number):
                recency = recency.with_dirty(own.slabs.stamp, -np.minimum(own.slabs.dirty, touched) * own.slab_bytes)
        return recency.dirty_bytes_near(markers)

    def add_launch(self, slabs: SlabMap, left: RegionState, markers: np.ndarray, pushed: np.ndarray) -> None:
        """Put a launch's regions on top. They have pushed data from the depths `markers` down to `pushed`."""
        self.recency = self.recency.pushed_to(np.interp(self.recency.depths, markers[::-1], pushed[::-1]))
        kept, dirtied, depths = map(slabs.share_by_slab, (left.present, left.dirty, left.present * left.depth))
        stamped = _Stamped(left.present, left.dirty, self.recency.stamp_at(left.depth))
        for index, allocation in enumerate(slabs.allocations):
            regions, keys = slabs.regions_of(index)
            if not len(regions):
                continue
            present, dirty, depth = kept[index], dirtied[index], depths[index]
            if older := self._take_out(allocation):
                untouched = np.maximum(older.present - slabs.touched[index], 0)
                present, depth = present + untouched, depth + untouched * older.depth
                dirty = dirty + np.maximum(older.dirty - slabs.touched[index], 0)
            stamp = self.recency.stamp_at(depth / np.maximum(present, 1e-9))
            by_slab, order = _Stamped(np.minimum(present, 1), np.minimum(dirty, 1), stamp), keys.argsort()
            by_region = _Stamped(*(column[regions[order]] for column in stamped))
            self._put_in(allocation, _Resident(slabs.slab_bytes[index], by_slab, keys[order], by_region))

    def preload(self, allocation: Allocation, dirty: float) -> None:
        size = allocation.size_bytes
        self._take_out(allocation)
        self.recency = self.recency.pushed_to(self.recency.depths + size)
        stamp = self.recency.stamp_at(size * (1 - (np.arange(_SLABS) + 0.5) / _SLABS))
        slabs = _Stamped(np.ones(_SLABS), np.full(_SLABS, float(dirty)), stamp)
        self._put_in(allocation, _Resident(size / _SLABS, slabs))

    def fill_with_dirty_data(self) -> None:
        self.preload(Allocation(_OTHERS, math.ceil(self._deepest)), dirty=1)
        self.residents = {}

    def copy(self, needed: Collection[Allocation] | None) -> "Contents":
        """A copy that will meet only the `needed` allocations stays small, however many others there are."""
        other = copy.copy(self)
        if needed is None:
            other.residents = dict(self.residents)
        else:
            other.residents = {a.number: self.residents[a.number] for a in needed if a.number in self.residents}
        return other

    def _now(self, stamped: _Stamped) -> RegionState:
        depth = self.recency.depth_of(stamped.stamp)
        is_left = depth < self._deepest
        return RegionState(stamped.present * is_left, stamped.dirty * is_left, depth)

    def _take_out(self, allocation: Allocation) -> RegionState | None:
        resident = self.residents.pop(allocation.number, None)
        if resident is None:
            return None
        self.recency = self.recency.with_dirty(resident.slabs.stamp, -resident.slabs.dirty * resident.slab_bytes)
        return self._now(resident.slabs)

    def _put_in(self, allocation: Allocation, resident: _Resident) -> None:
        self.recency = self.recency.with_dirty(resident.slabs.stamp, resident.slabs.dirty * resident.slab_bytes)
        self.residents[allocation.number] = resident
        if len(self.residents) > _MAX_TOLD_APART:
            del self.residents[next(iter(self.residents))]
