"""Follows which addresses are in L2 from one operator to the next.

The engine models L2 within a launch. This coarser account gives each operator the state that it starts from, in few
enough kinds that most operators can share a simulation.
"""

from collections.abc import Sequence
from typing import NamedTuple

from npusim.hardware import Chip

Span = tuple[int, int]
_DIRTY_STEPS = 3


class L2State(NamedTuple):
    """L2 as an operator finds it."""

    inputs: tuple[bool, ...]  # whether most of each is there
    dirty: float  # the share of what the operator brings in that pushes dirty data out


class L2Residency:
    """Least recently used first. A dead tensor stays dirty until it is pushed out, or its memory is written again."""

    def __init__(self, chip: Chip) -> None:
        self._capacity = chip.l2.size_bytes
        self._pieces: list[tuple[float, float, bool]] = []

    def run(self, reads: Sequence[Span], writes: Sequence[Span]) -> L2State:
        """Pass an operator through the cache. Its operands are used side by side."""
        fresh: list[tuple[float, float, bool]] = []
        present, brought = [], 0.0
        for number, (start, stop) in enumerate([*reads, *writes]):
            held, dirty = self._take(start, stop)
            fresh.append((start, stop, number >= len(reads) or 2 * dirty > stop - start))
            present.append(2 * held > stop - start)
            brought += stop - start - held * (number < len(reads))
        own = sum(stop - start for start, stop, _ in fresh)
        written_back = self._evict(max(self._capacity - own, 0))
        kept = min(1, self._capacity / max(own, 1))
        self._pieces += [(stop - (stop - start) * kept, stop, dirty) for start, stop, dirty in fresh]
        share = min(1, written_back / max(min(brought, self._capacity), 1))
        return L2State(tuple(present[: len(reads)]), round(share * _DIRTY_STEPS) / _DIRTY_STEPS)

    def _take(self, start: float, stop: float) -> tuple[float, float]:
        """Remove a span, and return how many of its bytes were there, and were dirty."""
        held = dirtied = 0.0
        for place in reversed([i for i, (low, high, _) in enumerate(self._pieces) if low < stop and start < high]):
            low, high, dirty = self._pieces[place]
            self._pieces[place : place + 1] = [(a, b, dirty) for a, b in ((low, start), (stop, high)) if a < b]
            size = min(high, stop) - max(low, start)
            held, dirtied = held + size, dirtied + size * dirty
        return held, dirtied

    def _evict(self, room: float) -> float:
        excess, written_back = sum(high - low for low, high, _ in self._pieces) - room, 0.0
        while excess > 0 and self._pieces:
            low, high, dirty = self._pieces.pop(0)
            if high - low > excess:
                self._pieces.insert(0, (low + excess, high, dirty))
            written_back += min(high - low, excess) * dirty
            excess -= high - low
        return written_back
