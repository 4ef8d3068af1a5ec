"""What the fast L2 model keeps between launches. Each allocation is cut into equal slabs for that."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from npusim.engine.l2.model import Allocation
from npusim.engine.l2.regions import Regions, expand

_SLABS = 512
_MAX_TOLD_APART = 256  # allocations; those used longest ago then only take up room
_MERGED = -1  # their number together


class RegionState(NamedTuple):
    """What earlier launches have left of each region, or of each slab."""

    present: np.ndarray  # the share of it that was touched
    dirty: np.ndarray  # the share that was dirty then
    depth: np.ndarray  # distinct bytes used since, which say how much of both is left


class _Resident(NamedTuple):
    """What is left of one allocation. It is never changed in place, so copies of the cache can share it."""

    slab_bytes: float
    slabs: RegionState
    # A slab knows only its mean, so the last launch's regions are kept too, for a launch that has the same.
    keys: np.ndarray = np.zeros(0, np.int64)
    regions: RegionState = RegionState(*np.zeros((3, 0)))

    def pushed(self, deeper: Callable[[np.ndarray], np.ndarray]) -> "_Resident":
        slabs, regions = (state._replace(depth=deeper(state.depth)) for state in (self.slabs, self.regions))
        return _Resident(self.slab_bytes, slabs, self.keys, regions)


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

    def share_by_slab(self, weight: np.ndarray | None = None) -> np.ndarray:
        """Return [allocation, slab]: the share that the regions cover, each multiplied by its weight."""
        size = self.regions.size[self._region] * self._share
        weighted = size if weight is None else size * weight[self._region]
        by_slab = np.bincount(self._slab, weighted, len(self.allocations) * _SLABS).reshape(-1, _SLABS)
        return np.asarray(by_slab / self.slab_bytes[:, None])


class Contents:
    """The allocations of which something is in L2. Data at the depth `deepest` is gone."""

    def __init__(self, deepest: float) -> None:
        self._deepest = deepest
        self.residents: dict[int, _Resident] = {}

    def has_any(self, allocations: Iterable[Allocation]) -> bool:
        return any(allocation.number in self.residents for allocation in allocations)

    def look_up(self, slabs: SlabMap) -> RegionState:
        found = {i: self.residents[a.number] for i, a in enumerate(slabs.allocations) if a.number in self.residents}
        by_slab = np.zeros((3, len(slabs.allocations), _SLABS))
        for index, (_, (present, dirty, depth), _, _) in found.items():
            kept = depth < self._deepest
            by_slab[:, index] = present * kept, dirty * kept, present * kept * depth
        present, dirty, depth = map(slabs.mean_by_region, by_slab)
        state = RegionState(np.minimum(present, 1), np.minimum(dirty, 1), depth / np.maximum(present, 1e-9))
        for index, resident in found.items():
            if len(resident.keys):
                regions, keys = slabs.regions_of(index)
                places = np.minimum(np.searchsorted(resident.keys, keys), len(resident.keys) - 1)
                same = resident.keys[places] == keys
                for column, exact in zip(state, resident.regions):
                    column[regions[same]] = exact[places[same]]
        return state

    def other_dirty_bytes(self, slabs: SlabMap | None, markers: np.ndarray) -> np.ndarray:
        """Return the dirty bytes outside a launch's regions that lie nearest to each marker. Those go down to 0."""
        if not self.residents:
            return np.zeros(len(markers))
        touched = dict(zip((a.number for a in slabs.allocations), slabs.share_by_slab())) if slabs else {}
        parts = [
            (np.maximum(r.slabs.dirty - touched.get(number, 0), 0) * r.slab_bytes, r.slabs.depth)
            for number, r in self.residents.items()
        ]
        dirty, depth = np.concatenate(parts, axis=1)
        nearest = np.rint(np.maximum(1 - depth / markers[0], 0) * (len(markers) - 1)).astype(np.intp)
        return np.bincount(nearest, dirty, len(markers))

    def add_launch(self, slabs: SlabMap, left: RegionState, markers: np.ndarray, pushed: np.ndarray) -> None:
        """Put a launch's regions on top. They have pushed data from the depths `markers` down to `pushed`."""
        self._push(lambda depth: np.interp(depth, markers[::-1], pushed[::-1]))
        weights = None, left.present, left.dirty, left.present * left.depth
        touched, kept, dirtied, depths = map(slabs.share_by_slab, weights)
        for index, allocation in enumerate(slabs.allocations):
            regions, keys = slabs.regions_of(index)
            if not len(regions):
                continue
            older = self.residents.pop(allocation.number, None)
            present, dirty, depth = older.slabs if older else np.zeros((3, _SLABS))
            present, dirty = (np.maximum(s - touched[index], 0) * (depth < self._deepest) for s in (present, dirty))
            depth = (present * depth + depths[index]) / np.maximum(present + kept[index], 1e-9)
            by_slab = RegionState(np.minimum(present + kept[index], 1), np.minimum(dirty + dirtied[index], 1), depth)
            order = np.argsort(keys)
            by_region = RegionState(*(column[regions[order]] for column in left))
            self.residents[allocation.number] = _Resident(slabs.slab_bytes[index], by_slab, keys[order], by_region)
        self._forget()

    def preload(self, allocation: Allocation, dirty: float) -> None:
        size = allocation.size_bytes
        self.residents.pop(allocation.number, None)
        self._push(lambda depth: depth + size)
        depth = size * (1 - (np.arange(_SLABS) + 0.5) / _SLABS)
        slabs = RegionState(np.ones(_SLABS), np.full(_SLABS, float(dirty)), depth)
        self.residents[allocation.number] = _Resident(size / _SLABS, slabs)
        self._forget()

    def fill_with_dirty_data(self) -> None:
        self.residents = {}
        self.preload(Allocation(_MERGED, int(self._deepest)), dirty=1)

    def copy(self, needed: Collection[Allocation] | None) -> "Contents":
        """A copy that will meet only the `needed` allocations stays small, however many others there are."""
        other = Contents(self._deepest)
        other.residents = dict(self.residents)
        if needed is not None and len(self.residents) > len(needed) + 16:
            other._merge(self.residents.keys() - {allocation.number for allocation in needed})
        return other

    def _push(self, deeper: Callable[[np.ndarray], np.ndarray]) -> None:
        self.residents = {number: resident.pushed(deeper) for number, resident in self.residents.items()}

    def _forget(self) -> None:
        """Drop the allocations that are gone, and merge the oldest if there are too many."""
        nearest = {
            number: r.slabs.depth.min(initial=self._deepest, where=r.slabs.present > 0)
            for number, r in self.residents.items()
        }
        self.residents = {number: r for number, r in self.residents.items() if nearest[number] < self._deepest}
        if len(self.residents) > _MAX_TOLD_APART:
            self._merge(sorted(self.residents, key=nearest.__getitem__)[_MAX_TOLD_APART * 3 // 4 :])

    def _merge(self, numbers: Collection[int]) -> None:
        """Replace allocations by one, whose slabs hold their bytes by depth."""
        parts = [self.residents.pop(number) for number in sorted({_MERGED, *numbers} & self.residents.keys())]
        slab_bytes = np.repeat([r.slab_bytes for r in parts], _SLABS)
        present, dirty, depth = np.concatenate([r.slabs for r in parts], axis=1)
        slab = np.minimum(depth * (_SLABS / self._deepest), _SLABS - 1).astype(np.intp)
        present, dirty, depth = (np.bincount(slab, v * slab_bytes, _SLABS) for v in (present, dirty, present * depth))
        self.residents[_MERGED] = _Resident(1, RegionState(present, dirty, depth / np.maximum(present, 1e-9)))
