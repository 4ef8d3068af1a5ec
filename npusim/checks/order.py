"""Happens-before: what the flags and barriers guarantee, as vector clocks.

A clock has a column for each pipe. The value n says that the pipe's ops at positions below n are complete.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from npusim.checks.listing import Listing
from npusim.isa.op import AWAIT, BARRIER, BARRIER_ALL, SET, SIGNAL, WAIT, CrossCoreFlag, Op, Pipe
from npusim.isa.sync import EVERY_CORE, SAME_KIND, Core, Semaphores

VectorClock = tuple[int, ...]
CrossCoreSet = tuple[Core, int, int]  # its core, its position, and the row of what that core knew
Index = int | np.ndarray
CLOCK_COLUMN = {pipe: column for column, pipe in enumerate(Pipe)}
SCALAR = CLOCK_COLUMN[Pipe.S]
ISSUE = len(Pipe)  # a further column, for what is complete as soon as the scalar unit has gone past it


class Deadlocked(Exception):
    """The kernel deadlocks. The engine says where, so the checks stand back."""


def pipe_clocks(ops: Sequence[Op]) -> list[VectorClock]:
    """Return the clock at which each op starts, or that it passes on if it sets a flag."""
    start = (0,) * len(Pipe)
    clocks, known, told = [start] * len(ops), [start] * len(Pipe), [start] * len(Pipe)
    raised: dict[Hashable, deque[VectorClock]] = defaultdict(deque)
    # A wait may come before its set in the program. Its pipe's ops then queue up here.
    backlogs: dict[Pipe, deque[tuple[int, Op, VectorClock]]] = {}

    def run(position: int, op: Op, issued: VectorClock) -> bool:
        column, kind = CLOCK_COLUMN[op.pipe], op.kind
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
                raise Deadlocked
            backlogs.setdefault(op.pipe, deque()).append((position, op, known[SCALAR]))
        while backlogs and (pipe := next((p for p, queue in backlogs.items() if run(*queue[0])), None)):
            backlogs[pipe].popleft()
            if not backlogs[pipe]:
                del backlogs[pipe]
    if backlogs:
        raise Deadlocked
    return clocks


class HappensBefore:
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
        self.rounds: dict[tuple[Core, int], list[list[CrossCoreSet]]] = defaultdict(list)
        self._known: np.ndarray | None = None
        if cross_core and any(op.kind in (SIGNAL, AWAIT) for listing in self._first for op in listing.ops):
            self._follow_cross_core_flags()

    def column(self, field: Callable[[Op], int]) -> np.ndarray:
        """Return something about the op of each event."""
        return np.concatenate([listing.column(field) for listing in self._first])

    def first_event(self, core: Core) -> int:
        return self._first[self._listings[core]]

    def op_at(self, core: Core, position: int) -> Op:
        return self.ops[self.first_event(core) + position]

    @functools.cached_property
    def clocks(self) -> np.ndarray:
        distinct: dict[VectorClock, int] = {}
        numbers = [distinct.setdefault(clock, len(distinct)) for clock in self._clocks]
        return np.column_stack([np.array(list(distinct), np.int64)[numbers], self.positions])

    def completed(self, core: Index, event: Index, other_core: Index, column: Index) -> np.ndarray:
        """Return the position below which a pipe of `other_core` is sure to be complete when the event starts."""
        known = np.where(core == other_core, self.clocks[event, column], 0)
        if self._known is None:
            return known
        return np.asarray(np.maximum(known, self._known[self._row(core, event), other_core, column]))

    def epoch(self, core: Index, event: Index) -> np.ndarray:
        """Return numbers that grow along every cross-core flag."""
        return np.zeros_like(event) if self._known is None else self._epochs[self._row(core, event)]

    def _row(self, core: Index, event: Index) -> Index:
        return self._first_rows[core] + self._awaits[event]

    def _follow_cross_core_flags(self) -> None:
        """Fill in what each core knows of every core's pipes: one row at its start, and one after each wait."""
        awaits = [np.cumsum(listing.column(lambda op: op.kind == AWAIT)) for listing in self._first]
        self._awaits = np.concatenate(awaits)
        steps = {listing: listing.where(lambda op: op.kind in (SIGNAL, AWAIT)).tolist() for listing in self._first}
        if self._only_sync_all(steps):
            return self._follow_sync_all(steps)
        rows = dict(zip(self._first, (counts[-1] + 1 for counts in awaits)))
        self._first_rows = np.cumsum([0, *(rows[listing] for listing in self._listings.values())])
        self._known = np.zeros((self._first_rows[-1], len(self.cores), ISSUE + 1), np.int32)
        self._epochs = np.zeros(len(self._known), np.int64)
        semaphores = Semaphores[tuple[Core, int, int]](self.cores)
        carried: dict[int, tuple[np.ndarray, int]] = {}
        running = [
            self._run_flags(core, steps[listing], semaphores, carried) for core, listing in self._listings.items()
        ]
        while running:
            moved = [next(core, None) for core in running]
            if all(step is False for step in moved):
                raise Deadlocked
            running = [core for core, step in zip(running, moved) if step is not None]

    def _only_sync_all(self, steps: dict[Listing, list[int]]) -> bool:
        """Whether every core sets one flag for all the others and waits for it, time after time, as sync_all does."""
        flags = [[listing.sequence[at].flag for at in positions] for listing, positions in steps.items()]
        modes = (EVERY_CORE, SAME_KIND) if len({core.kind for core in self.cores}) == 1 else (EVERY_CORE,)
        first = flags[0][0] if flags[0] else None
        if not isinstance(first, CrossCoreFlag) or first.mode not in modes:
            return False
        set_and_wait = [first, first._replace(mode=None)]
        return all(some == set_and_wait * (len(flags[0]) // 2) for some in flags)

    def _follow_sync_all(self, steps: dict[Listing, list[int]]) -> None:
        """All cores learn the same at each sync_all, so they can share their rows."""
        told = {}
        for listing, positions in steps.items():
            told[listing] = np.maximum.accumulate(self.clocks[self._first[listing] + np.array(positions[::2])])
        known = np.stack([told[listing] for listing in self._listings.values()], axis=1)
        self._known = np.concatenate([np.zeros_like(known[:1]), known])
        self._first_rows, self._epochs = np.zeros(len(self.cores), np.int64), np.arange(len(self._known))

    def _run_flags(
        self,
        core: Core,
        steps: list[int],
        semaphores: Semaphores[tuple[Core, int, int]],
        carried: dict[int, tuple[np.ndarray, int]],
    ) -> Iterator[bool]:
        """Run one core's cross-core flags. Whenever it must wait, yield whether it has moved since the last time."""
        assert self._known is not None
        row, moved = int(self._first_rows[self.numbers[core]]), False
        for position in steps:
            op = self.op_at(core, position)
            flag = op.flag
            assert isinstance(flag, CrossCoreFlag)
            if op.kind == SIGNAL:
                for receiver in semaphores.signal(core, flag, (core, position, row), op.only_cores):
                    self.rounds[receiver, flag.id].append(semaphores.tokens[receiver, flag.id][-1])
            else:
                while not semaphores.tokens[core, flag.id]:
                    yield moved
                    moved = False
                token = semaphores.tokens[core, flag.id].popleft()
                if id(token) not in carried:  # many cores may receive one token
                    carried[id(token)] = self._carried_by(token)
                known, epoch = carried[id(token)]
                np.maximum(self._known[row], known, out=self._known[row + 1])
                self._epochs[row + 1] = max(self._epochs[row], epoch + 1)
                self.waits[core, flag.id].append(position)
                row += 1
            moved = True

    def _carried_by(self, token: list[CrossCoreSet]) -> tuple[np.ndarray, int]:
        """Return what the senders of a round knew between them, and their latest epoch."""
        assert self._known is not None
        rows = [row for *_, row in token]
        known = self._known[rows].max(axis=0)
        for sender, position, _ in token:
            own = known[self.numbers[sender]]
            np.maximum(own, (*self._clocks[self.first_event(sender) + position], position), out=own)
        return known, self._epochs[rows].max()
