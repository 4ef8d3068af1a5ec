"""The fast L2 model, which takes a whole launch in a few array operations.

It follows regions in place of lines, and gives each touch the share of its lines that can be expected to hit.
"""

import copy
import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from npusim.engine.l2.contents import Contents, RegionState, SlabMap
from npusim.engine.l2.model import Allocation, L2Model, L2Outcome, L2Requests
from npusim.engine.l2.scratch import sure_hits
from npusim.engine.l2.stack import GONE, Entries, Stack, Survival
from npusim.engine.l2.touches import Touches, Uses
from npusim.hardware import Chip

_MARKERS = 129
_REPEAT_SHARE = 1 / 32  # of L2: a region that is used again within so many bytes keeps its place in the order of use


class _Others(NamedTuple):
    """The data that a launch does not touch, gathered at markers that start at evenly spaced depths."""

    depth: np.ndarray
    dirty_bytes: np.ndarray


class _Pass(NamedTuple):
    hit: np.ndarray  # the share of each touch
    written_back: np.ndarray  # the bytes that each touch pushes out to DRAM
    regions: RegionState  # afterwards
    others: _Others


class FastL2(L2Model):
    def __init__(self, chip: Chip) -> None:
        self._survival = Survival(chip.l2.size_bytes, chip.l2.ways)
        self._contents = Contents(self._survival.deepest)
        self._markers = np.linspace(self._survival.deepest, 0, _MARKERS)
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

    def fill_with_dirty_data(self) -> None:
        self.contents.fill_with_dirty_data()

    def access(self, requests: L2Requests, warm: bool) -> L2Outcome:
        left_out = sure_hits(requests, self._survival.shallowest)
        if left_out is None:
            return self._access(requests, warm)
        requests = requests.select(~left_out)  # under the same name, so that the others' memory is freed
        return self._access(requests, warm).placed(~left_out, len(left_out), missed=0)

    def _access(self, requests: L2Requests, warm: bool) -> L2Outcome:
        contents, touches = self.contents, Touches(requests)
        uses, kept = touches.uses.without_repeats(_REPEAT_SHARE * self._survival.capacity)
        sizes = touches.regions.size
        # The pending update keeps this alive, so it must not refer to the arrays that have every transfer.
        slabs = functools.cache(functools.partial(SlabMap, requests.allocations, touches.regions))
        resident = contents.has_each(requests.allocations)
        known = slabs(resident) if any(resident) else None
        before = contents.look_up(known) if known else RegionState(*np.zeros((3, len(sizes))))
        markers = self._markers
        done = self._pass_through(uses, sizes, before, _Others(markers, contents.other_dirty_bytes(known, markers)))
        if warm:
            done = self._pass_through(uses, sizes, done.regions, done.others)
        regions, pushed = done.regions, done.others.depth
        self._pending_update = lambda: contents.add_launch(slabs((True,) * len(resident)), regions, markers, pushed)
        hit, written_back = np.ones(len(touches.uses.size)), np.zeros(len(touches.uses.size))
        hit[kept], written_back[kept] = done.hit, done.written_back
        return touches.by_transfer(L2Outcome(*touches.share_fetches(hit), written_back))

    def _pass_through(self, uses: Uses, sizes: np.ndarray, before: RegionState, others: _Others) -> _Pass:
        """The stack's entries are the markers, of which the deepest is GONE, the regions there, and the uses."""
        there = np.flatnonzero(before.present)
        earlier = _MARKERS + len(there)
        previous, present = uses.previous + earlier, np.ones(len(uses.size))
        previous[uses.first], present[uses.first] = GONE, before.present
        previous[uses.first[there]] = _MARKERS + np.arange(len(there))
        entries = Entries(np.append(others.depth, before.depth[there]), uses.size, uses.size * present, previous)
        stack = Stack(self._survival, entries)

        survives = self._survival.at(stack.touch_depth)
        hit, dirty = present * survives, uses.dirty_after(before.dirty, survives)
        dirty_bytes = np.concatenate([others.dirty_bytes, (before.dirty * sizes)[there], dirty * uses.size])
        written_back = stack.write_backs(dirty_bytes, uses.size * (1 - hit))

        depth = stack.final_depth()
        left = depth[earlier + uses.last]
        kept = (left < self._survival.deepest).astype(np.float64)
        after = RegionState(kept, dirty[uses.last] * kept, left)
        return _Pass(hit, written_back, after, others._replace(depth=depth[:_MARKERS]))
