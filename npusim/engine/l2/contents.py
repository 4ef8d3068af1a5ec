"""What the fast L2 model keeps between launches. Each allocation is cut into equal slabs for that."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from npusim.engine.l2.model import Allocation
from npusim.engine.l2.regions import Regions, expand

_SLABS = 512
_MAX_TOLD_APART = 256  # allocations; those used longest ago then only take up room
_MERGED = -1  # their number together


class RegionState(NamedTuple):
    """What earlier launches have left of each region."""

    present: np.ndarray  # share of the region
    dirty: np.ndarray  # share of the region
    depth: np.ndarray  # bytes used since


class LeftBehind(NamedTuple):
    """Each region of a launch, as that launch ends."""

    depth: np.ndarray
    written: np.ndarray
    distinct_bytes: float  # of all regions together


@dataclass
class _Resident:
    """What is left of one allocation, by slab."""

    slab_bytes: float
    present: np.ndarray  # share of the slab
    dirty: np.ndarray  # share of the slab
    depth: np.ndarray  # bytes used since
    regions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # the last launch's, as keys


class SlabMap:
    """Which slabs each region of a launch lies in."""

    def __init__(self, allocations: list[Allocation], regions: Regions) -> None:
        self.allocations, self.regions = allocations, regions
        self.slab_bytes = np.array([max(allocation.size_bytes, 1) / _SLABS for allocation in allocations])
        self._keys = regions.start * 1000003 + regions.size
        slab_bytes = self.slab_bytes[regions.allocation]
        first = np.minimum(regions.start // slab_bytes, _SLABS - 1).astype(np.int64)
        last = np.minimum((regions.stop - 1) // slab_bytes, _SLABS - 1).astype(np.int64)
        # The rest has an entry for each pair of a region and a slab that overlap.
        self._region, nth = expand(last - first + 1)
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
        return np.bincount(self._region, by_slab.ravel()[self._slab] * self._share)

    def bytes_by_slab(self, weight: np.ndarray | None = None) -> np.ndarray:
        """Return [allocation, slab]: the bytes of the regions, each multiplied by its weight."""
        size = self.regions.size[self._region] * self._share
        weighted = size if weight is None else size * weight[self._region]
        return np.bincount(self._slab, weighted, len(self.allocations) * _SLABS).reshape(-1, _SLABS)


class Contents:
    """The allocations of which something is in L2. Data that lies deeper than `keeps_none` capacities is gone."""

    def __init__(self, capacity: float, keeps_none: float) -> None:
        self._capacity, self._keeps_none = capacity, keeps_none
        self.residents: dict[int, _Resident] = {}

    @property
    def size_bytes(self) -> float:
        return sum(float(r.present.sum()) * r.slab_bytes for r in self.residents.values())

    def has_any(self, allocations: Iterable[Allocation]) -> bool:
        return any(allocation.number in self.residents for allocation in allocations)

    def oldest_first(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bytes, and the dirty bytes, of every slab."""
        columns = [[r.depth, r.present * r.slab_bytes, r.dirty * r.slab_bytes] for r in self.residents.values()]
        depth, size, dirty = np.concatenate(columns, axis=1)
        order = np.argsort(-depth, kind="stable")
        return size[order], dirty[order]

    def look_up(self, slabs: SlabMap) -> RegionState:
        found = {i: self.residents[a.number] for i, a in enumerate(slabs.allocations) if a.number in self.residents}
        by_slab = np.zeros((3, len(slabs.allocations), _SLABS))
        for index, resident in found.items():
            by_slab[:, index] = resident.present, resident.dirty, resident.depth
        present, dirty, depth = map(slabs.mean_by_region, by_slab)
        # A slab knows only what share of it is there, but a region that is used again as it was is there whole.
        for index, resident in found.items():
            if len(resident.regions):
                regions, keys = slabs.regions_of(index)
                places = np.minimum(np.searchsorted(resident.regions, keys), len(resident.regions) - 1)
                same = regions[(resident.regions[places] == keys) & (present[regions] > 0)]
                dirty[same], present[same] = dirty[same] / present[same], 1
        return RegionState(present, dirty, depth)

    def add_launch(self, slabs: SlabMap, left: LeftBehind, deepest: float) -> None:
        """Put a launch's regions on top. They push older data down, but no further than `deepest`."""
        for older in self.residents.values():
            older.depth = np.minimum(older.depth + left.distinct_bytes, deepest)
        touched, dirtied, depths = map(slabs.bytes_by_slab, (None, left.written, left.depth))
        for index, allocation in enumerate(slabs.allocations):
            slab_bytes, used = slabs.slab_bytes[index], touched[index] > 0
            resident = self.residents.setdefault(allocation.number, _Resident(slab_bytes, *np.zeros((3, _SLABS))))
            resident.present = np.maximum(resident.present, np.minimum(touched[index] / slab_bytes, 1))
            resident.dirty = np.maximum(resident.dirty, np.minimum(dirtied[index] / slab_bytes, 1))
            if used.any():
                resident.regions = np.sort(slabs.regions_of(index)[1])
            resident.depth[used] = depths[index, used] / touched[index, used]
        self._evict()

    def preload(self, allocation: Allocation, dirty: float) -> None:
        size = allocation.size_bytes
        self.residents.pop(allocation.number, None)
        for older in self.residents.values():
            older.depth += size
        depth = size * (1 - (np.arange(_SLABS) + 0.5) / _SLABS)
        dirty_shares = np.full(_SLABS, float(dirty))
        self.residents[allocation.number] = _Resident(size / _SLABS, np.ones(_SLABS), dirty_shares, depth)
        self._evict()

    def copy(self, needed: Collection[Allocation] | None) -> "Contents":
        """A copy that will meet only the `needed` allocations stays small, however many others there are."""
        other = Contents(self._capacity, self._keeps_none)
        other.residents = dict(self.residents)
        if needed is not None and len(self.residents) > len(needed) + 16:
            other._merge(self.residents.keys() - {allocation.number for allocation in needed})
        for number, r in other.residents.items():
            other.residents[number] = _Resident(
                r.slab_bytes, r.present.copy(), r.dirty.copy(), r.depth.copy(), r.regions
            )
        return other

    def _evict(self) -> None:
        residents = self.residents
        for number, resident in list(residents.items()):
            if resident.depth.max() <= self._capacity * min(1, self._keeps_none) and resident.present.any():
                continue
            gone = resident.depth > self._capacity * self._keeps_none
            resident.present[gone] = resident.dirty[gone] = 0
            resident.dirty[resident.depth > self._capacity] = 0
            if not resident.present.any():
                del residents[number]
        if len(residents) > _MAX_TOLD_APART:
            by_age = sorted(residents, key=lambda n: residents[n].depth[residents[n].present > 0].min())
            self._merge(by_age[_MAX_TOLD_APART * 3 // 4 :])

    def _merge(self, numbers: Collection[int]) -> None:
        """Replace allocations by one, whose slabs hold their bytes by depth."""
        parts = [self.residents.pop(number) for number in sorted({_MERGED, *numbers} & self.residents.keys())]
        slab_bytes = np.array([[r.slab_bytes] for r in parts])
        present = np.ravel(slab_bytes * [r.present for r in parts])
        dirty = np.ravel(slab_bytes * [r.dirty for r in parts])
        depth = np.concatenate([r.depth for r in parts])
        slab = np.minimum(depth * (_SLABS / (self._capacity * self._keeps_none)), _SLABS - 1).astype(np.intp)
        present, dirty, depth = (np.bincount(slab, values, _SLABS) for values in (present, dirty, present * depth))
        self.residents[_MERGED] = _Resident(1, present, dirty, depth / np.maximum(present, 1e-9))
