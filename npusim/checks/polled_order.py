"""The order that polling loops add to that of the flags: a vector clock for the end of each loop."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.checks.order import ISSUE, HappensBefore
from npusim.errors import Line

SEEN = ISSUE + 1  # a further column, for a core's writes that some loop has found


class Wait(NamedTuple):
    """A write that ends a core's polling. Cores and events are numbered as in `LaunchRecord.order`."""

    writer: int
    write: int  # its event
    visible: int  # the event at which it reaches global memory, which a cache can make a later one
    reader: int
    last_read: int  # a position
    lines: tuple[Line, Line]  # of the read and the write
    orders: bool = True  # false if the loop would end without it


class PolledOrder:
    """`waits` are in the order in which their reads ran."""

    def __init__(self, order: HappensBefore, waits: Sequence[Wait]) -> None:
        self._order = order
        polls, signals = ({wait.lines[side] for wait in waits} for side in (0, 1))
        self.is_poll = order.column(lambda op: op.line in polls)  # by event
        self.is_signal = order.column(lambda op: op.line in signals)
        needed = (wait for wait in waits if wait.orders)
        loops = [list(own) for _, own in itertools.groupby(needed, lambda wait: (wait.reader, wait.last_read))]
        self._clocks = np.zeros((1 + len(loops), len(order.cores), SEEN + 1), np.int32)
        # For each core: the positions at which its loops end, and the row of its clock at first and after each.
        self._ends: list[list[int]] = [[] for _ in order.cores]
        self._rows = [[0] for _ in order.cores]
        for row, own in enumerate(loops, 1):
            self._end_loop(row, own)

    def _end_loop(self, row: int, waits: Sequence[Wait]) -> None:
        order, clock, reader = self._order, self._clocks[row], waits[0].reader
        writers, writes, visible = np.array([wait[:3] for wait in waits]).T
        cores, columns = np.ogrid[: len(order.cores), :SEEN]
        clock[:, :SEEN] = order.completed(writers[:, None, None], visible[:, None, None], cores, columns).max(axis=0)
        np.maximum.at(clock[:, SEEN], writers, order.positions[writes] + 1)
        passed = map(bisect.bisect_left, self._ends, clock[:, ISSUE].tolist())
        earlier = [rows[count] for rows, count in zip(self._rows, passed)]
        clock[...] = self._clocks[[row, self._rows[reader][-1], *earlier]].max(axis=0)
        self._ends[reader].append(waits[0].last_read)
        self._rows[reader].append(row)

    def completed(
        self, core: np.ndarray, event: np.ndarray, other_core: np.ndarray, column: np.ndarray | int, polls: np.ndarray
    ) -> np.ndarray:
        """As `HappensBefore.completed`. A read that `polls` may come early, so it counts as its core's last."""
        known = np.zeros(len(core), np.int32)
        for reader, (ends, rows) in enumerate(zip(self._ends, self._rows)):
            if ends:
                passed = np.searchsorted(ends, self._order.completed(core, event, reader, ISSUE))
                passed[polls & (core == reader)] = len(ends)
                known = np.maximum(known, self._clocks[np.array(rows)[passed], other_core, column])
        return known
