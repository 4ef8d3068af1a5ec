"""The fast L2 model, which takes a whole launch in a few array operations.

A touch hits if less than the capacity has been touched since the last touch of its region. That amount
is estimated from the time between the two, through the launch's average footprint.
"""

import copy
from collections.abc import Callable, Collection

import numpy as np

from npusim.engine.l2.contents import Contents, RegionState, SlabMap
from npusim.engine.l2.model import Allocation, L2Model, L2Outcome, L2Requests
from npusim.engine.l2.regions import Regions, find_regions
from npusim.engine.l2.touches import Touches
from npusim.hardware import Chip

_WRITE_BACK_KNOTS = 32  # per capacity


class FastL2(L2Model):
    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self._keeps_all, self._keeps_none = chip.l2.keeps_all_ratio, chip.l2.keeps_none_ratio
        self._contents = Contents(self.capacity, self._keeps_none)
        self._pending_update: Callable[[], None] | None = None

    @property
    def contents(self) -> Contents:
        """What the last launch left is worked out only if something comes after it."""
        update, self._pending_update = self._pending_update, None
        if update:
            update()
        return self._contents

    def copy(self, needed: Collection[Allocation] | None = None) -> "FastL2":
        contents = self.contents.copy(needed)
        other = copy.copy(self)
        other._contents = contents
        return other

    def preload(self, allocation: Allocation, dirty: float) -> None:
        self.contents.preload(allocation, dirty)

    def access(self, requests: L2Requests, warm: bool) -> L2Outcome:
        regions, region, transfer = find_regions(requests.shapes, requests.shape, requests.address)
        touches = Touches(requests, regions, region, transfer)
        if warm:
            self._pass_through(requests.allocations, regions, touches)
        hit, written_back = self._pass_through(requests.allocations, regions, touches)
        # The other kind of core has written these first, even if the estimated order says otherwise.
        hit[touches.first_reads_of_partners_writes()] = 1
        missed, sharers = touches.share_fetches(hit)
        return touches.by_transfer(L2Outcome(missed, sharers, written_back))

    def _pass_through(
        self, allocations: list[Allocation], regions: Regions, touches: Touches
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of each touch that hits, and the bytes that it pushes out to DRAM."""
        contents, first_sizes = self.contents, touches.size[touches.first]
        slabs = SlabMap(allocations, regions) if contents.has_any(allocations) else None
        if slabs:
            before = RegionState(*(column[touches.region[touches.first]] for column in contents.look_up(slabs)))
        else:
            before = RegionState(*np.zeros((3, len(first_sizes))))
        occupied = contents.size_bytes + np.cumsum(first_sizes * (1 - before.present))

        hit = self._survives(touches.reuse_distance)
        distance = np.minimum(before.depth + np.cumsum(first_sizes), occupied)
        hit[touches.first] = np.minimum(before.present, 1) * self._survives(distance)

        # A write makes new dirty data unless the region is still dirty from an earlier one.
        was_dirty = touches.written_before.astype(np.float64)
        was_dirty[touches.first] = np.minimum(before.dirty / np.maximum(before.present, 1e-9), 1)
        dirtied = touches.size * touches.write * (1 - hit * was_dirty)
        written_back = self._write_backs(touches.size * (1 - hit), dirtied)

        left, deepest = touches.left_behind, occupied[-1]
        self._pending_update = lambda: contents.add_launch(slabs or SlabMap(allocations, regions), left, deepest)
        return hit, written_back

    def _survives(self, distance: np.ndarray) -> np.ndarray:
        """Sets fill unevenly, so data is lost over a range of distances around the capacity."""
        return np.clip((self._keeps_none - distance / self.capacity) / (self._keeps_none - self._keeps_all), 0, 1)

    def _write_backs(self, allocated: np.ndarray, dirtied: np.ndarray) -> np.ndarray:
        """Dirty bytes leave once the capacity has been allocated after them, those of earlier launches first."""
        held, filled = self.contents.size_bytes, np.cumsum(allocated)
        if held + filled[-1] <= self.capacity:
            return np.zeros(len(allocated))
        knots = np.linspace(0, filled[-1], 2 + int(_WRITE_BACK_KNOTS * min(filled[-1] / self.capacity, 1e4)))
        places, amounts = knots, np.interp(knots, np.r_[0, filled], np.r_[0, np.cumsum(dirtied)])
        if self.contents.residents:
            sizes, dirty = self.contents.oldest_first()
            places = np.r_[-held, np.cumsum(sizes) - held, knots[1:]]
            amounts = np.r_[0, np.cumsum(dirty), dirty.sum() + amounts[1:]]
        return np.maximum(np.diff(np.interp(np.r_[0, filled] - self.capacity, places, amounts)), 0)
