"""Happens-before: what the flags and barriers guarantee, as vector clocks.

A clock has a column for each pipe. The value n says that the pipe's ops at positions below n are complete.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from npusim.checks.listing import Listing, Record
from npusim.isa.op import AWAIT, BARRIER, BARRIER_ALL, SET, SIGNAL, WAIT, Op, Pipe
from npusim.isa.sync import EVERY_CORE, SAME_KIND, Core, Semaphores

Clock = tuple[int, ...]
Signal = tuple[Core, int, int]  # a cross-core set: its core, its position, and the row of what that core had heard
COLUMNS = {pipe: column for column, pipe in enumerate(Pipe)}
SCALAR = COLUMNS[Pipe.S]
ISSUE = len(Pipe)  # a further column, for what is complete as soon as the scalar unit has gone past it


class Stuck(Exception):
    """The kernel deadlocks. The engine says where, so the checks stand back."""


def pipe_clocks(ops: Sequence[Op]) -> list[Clock]:
    """Return the clock at which each op starts, or that it passes on if it sets a flag."""
    start = (0,) * len(Pipe)
    clocks, known, told = [start] * len(ops), [start] * len(Pipe), [start] * len(Pipe)
    raised: dict[Hashable, deque[Clock]] = defaultdict(deque)
    # A wait may come before its set in the program. Its pipe's ops then queue up here.
    backlogs: dict[Pipe, deque[tuple[int, Op, Clock]]] = {}

    def run(position: int, op: Op, issued: Clock) -> bool:
        column, kind = COLUMNS[op.pipe], op.kind
        clock = known[column]
        if issued is not told[column]:
            told[column] = issued
            clock = known[column] = tuple(map(max, clock, issued))
        if kind == WAIT:
            if not raised[op.flag]:
                return False
            clock = known[column] = tuple(map(max, clock, raised[op.flag].popleft()))
        elif kind in (SET, SIGNAL, BARRIER):
            clock = (*clock[:column], position, *clock[column + 1 :])
            if kind == SET:
                raised[op.flag].append(clock)
            elif kind == BARRIER:  # unlike a set, it holds its pipe up
                known[column] = clock
        elif kind == BARRIER_ALL:
            if backlogs:
                return False
            clock = known[column] = (position,) * len(Pipe)
        clocks[position] = clock
        return True

    for position, op in enumerate(ops):
        if op.pipe in backlogs or not run(position, op, known[SCALAR]):
            if op.pipe is Pipe.S:
                raise Stuck
            backlogs.setdefault(op.pipe, deque()).append((position, op, known[SCALAR]))
        while backlogs and (pipe := next((p for p, queue in backlogs.items() if run(*queue[0])), None)):
            backlogs[pipe].popleft()
            if not backlogs[pipe]:
                del backlogs[pipe]
    if backlogs:
        raise Stuck
    return clocks


class Order:
    """The order among the events of some cores.

    An event is a position in a listing, counted on through all the listings. Cores are numbered in the order given.
    With `cross_core` false, cross-core flags order nothing.
    """

    def __init__(self, listings: dict[Core, Listing], cross_core: bool = True) -> None:
        self.cores = list(listings)
        self.numbers = {core: number for number, core in enumerate(self.cores)}
        self._listings = listings
        self._first: dict[Listing, int] = {}
        self.ops: list[Op] = []  # by event
        for listing in dict.fromkeys(listings.values()):
            self._first[listing] = len(self.ops)
            self.ops += listing.sequence
        self.positions = np.concatenate([np.arange(len(listing.numbers)) for listing in self._first])
        self._clocks = [clock for listing in self._first for clock in pipe_clocks(listing.sequence)]
        # For each core and flag id: the waits' positions, and the sets of each round.
        self.waits: dict[tuple[Core, int], list[int]] = defaultdict(list)
        self.rounds: dict[tuple[Core, int], list[list[Signal]]] = defaultdict(list)
        self._heard: np.ndarray | None = None
        if cross_core and any(op.kind in (SIGNAL, AWAIT) for listing in self._first for op in listing.ops):
            self._follow_cross_core_flags()

    def column(self, field: Any) -> np.ndarray:
        """Return something about the op of each event."""
        return np.concatenate([listing.column(field) for listing in self._first])

    def first_event(self, core: Core) -> int:
        return self._first[self._listings[core]]

    @functools.cached_property
    def clocks(self) -> np.ndarray:
        distinct: dict[Clock, int] = {}
        numbers = [distinct.setdefault(clock, len(distinct)) for clock in self._clocks]
        return np.column_stack([np.array(list(distinct), np.int64)[numbers], self.positions])

    def completed(self, core: Any, event: Any, other_core: Any, column: Any) -> np.ndarray:
        """Return the position below which a pipe of `other_core` is sure to be complete when the event starts."""
        known = np.where(core == other_core, self.clocks[event, column], 0)
        if self._heard is None:
            return known
        return np.asarray(np.maximum(known, self._heard[self._row(core, event), other_core, column]))

    def epoch(self, core: Any, event: Any) -> np.ndarray:
        """Return numbers that grow along every cross-core flag."""
        return np.zeros_like(event) if self._heard is None else self._epochs[self._row(core, event)]

    def _row(self, core: Any, event: Any) -> Any:
        return self._first_rows[core] + self._awaits[event]

    def _follow_cross_core_flags(self) -> None:
        """Fill in what each core has heard of every core's pipes: one row at its start, and one after each wait."""
        awaits = [np.cumsum(listing.column(lambda op: op.kind == AWAIT)) for listing in self._first]
        self._awaits = np.concatenate(awaits)
        steps = {listing: listing.where(lambda op: op.kind in (SIGNAL, AWAIT)).tolist() for listing in self._first}
        if self._only_meet_all_together(steps):
            return self._follow_meetings(steps)
        rows = dict(zip(self._first, (counts[-1] + 1 for counts in awaits)))
        self._first_rows = np.cumsum([0, *(rows[listing] for listing in self._listings.values())])
        self._heard = np.zeros((self._first_rows[-1], len(self.cores), ISSUE + 1), np.int32)
        self._epochs = np.zeros(len(self._heard), np.int64)
        semaphores, news = Semaphores(self.cores), {}  # type: ignore[var-annotated]
        running = [self._trade(core, steps[listing], semaphores, news) for core, listing in self._listings.items()]
        while running:
            moved = [next(core, None) for core in running]
            if all(step is False for step in moved):
                raise Stuck
            running = [core for core, step in zip(running, moved) if step is not None]

    def _only_meet_all_together(self, steps: dict[Listing, list[int]]) -> bool:
        """Whether every core sets one flag for all the others and waits for it, time after time, as sync_all does."""
        flags: list[Any] = [[listing.sequence[at].flag for at in positions] for listing, positions in steps.items()]
        modes = (EVERY_CORE, SAME_KIND) if len({core.kind for core in self.cores}) == 1 else (EVERY_CORE,)
        if not flags[0] or flags[0][0].mode not in modes:
            return False
        meeting = [flags[0][0], flags[0][0]._replace(mode=None)]
        return all(some == meeting * (len(flags[0]) // 2) for some in flags)

    def _follow_meetings(self, steps: dict[Listing, list[int]]) -> None:
        """All cores hear the same at each meeting, so they can share their rows."""
        told = {}
        for listing, positions in steps.items():
            told[listing] = np.maximum.accumulate(self.clocks[self._first[listing] + np.array(positions[::2])])
        heard = np.stack([told[listing] for listing in self._listings.values()], axis=1)
        self._heard = np.concatenate([np.zeros_like(heard[:1]), heard])
        self._first_rows, self._epochs = np.zeros(len(self.cores), np.int64), np.arange(len(self._heard))

    def _trade(self, core: Core, steps: list[int], semaphores: Semaphores, news: dict[int, Any]) -> Iterator[bool]:
        """Run one core's cross-core flags. Whenever it must wait, yield whether it has moved since the last time."""
        assert self._heard is not None
        row, first, moved = int(self._first_rows[self.numbers[core]]), self.first_event(core), False
        for position in steps:
            op = self.ops[first + position]
            flag: Any = op.flag
            if op.kind == SIGNAL:
                for receiver in semaphores.signal(core, flag, (core, position, row)):
                    self.rounds[receiver, flag.id].append(semaphores.tokens[receiver, flag.id][-1])
            else:
                while not semaphores.tokens[core, flag.id]:
                    yield moved
                    moved = False
                token = semaphores.tokens[core, flag.id].popleft()
                if id(token) not in news:  # many cores may receive one token
                    news[id(token)] = self._news(token)
                heard, epoch = news[id(token)]
                np.maximum(self._heard[row], heard, out=self._heard[row + 1])
                self._epochs[row + 1] = max(self._epochs[row], epoch + 1)
                self.waits[core, flag.id].append(position)
                row += 1
            moved = True

    def _news(self, token: list[Signal]) -> tuple[np.ndarray, int]:
        assert self._heard is not None
        rows = [row for *_, row in token]
        heard = self._heard[rows].max(axis=0)
        for sender, position, _ in token:
            own = heard[self.numbers[sender]]
            np.maximum(own, (*self._clocks[self.first_event(sender) + position], position), out=own)
        return heard, self._epochs[rows].max()


def full_order(record: Record) -> Order:
    if record.order is None:
        record.order = Order({core: record.listing(trace.body) for trace in record.traces for core in trace.cores})
    return record.order
