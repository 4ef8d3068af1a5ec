"""Accounts for every cycle of every pipe: busy, or held up for a named cause."""

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from npusim.engine.costs import DRAM, L2, LATENCY, SOLO
from npusim.engine.schedule import GroupSchedule, Schedule
from npusim.isa.op import AWAIT, BARRIER, BARRIER_ALL, TRANSFER, WAIT, Flag, Op, Pipe
from npusim.isa.sync import Core
from npusim.isa.traits import Trait
from npusim.views.recorded_run import PIPE_ORDER, RowColumns, launch_spans


class Cause(StrEnum):
    BUSY = "busy"
    BANK_CONFLICT = "bank conflict"
    L2 = "L2"
    DRAM = "DRAM"
    BARRIER = "barrier"
    NO_FREE_BUFFER = "no free buffer"
    FLAG_S = "flag from Scalar"
    FLAG_MTE2 = "flag from MTE2"
    FLAG_MTE1 = "flag from MTE1"
    FLAG_M = "flag from Cube"
    FLAG_FIX = "flag from Fixpipe"
    FLAG_V = "flag from Vector"
    FLAG_MTE3 = "flag from MTE3"
    ANOTHER_CORE = "another core"
    FULL_QUEUE = "full queue"
    NOT_ISSUED = "not issued yet"
    CODE_FETCH = "code fetch"
    LAUNCH = "launch"
    FINISHED = "finished"


CAUSES = list(Cause)
_NUMBER = {cause: number for number, cause in enumerate(Cause)}

# A flag that runs against the flow of data returns a buffer to the pipe that fills it.
_RELEASES = {
    (Pipe.MTE1, Pipe.MTE2), (Pipe.M, Pipe.MTE2), (Pipe.V, Pipe.MTE2), (Pipe.MTE3, Pipe.MTE2), (Pipe.M, Pipe.MTE1),
    (Pipe.FIX, Pipe.M), (Pipe.V, Pipe.M), (Pipe.MTE3, Pipe.V),
}  # fmt: skip


def releases_buffer(op: Op) -> bool:
    """Whether the op sets or awaits a flag that says that a buffer is free again."""
    if not isinstance(op.flag, Flag) or Trait.PASSES_BUFFER in op.traits:
        return False
    # Any other flag of a queue is that of free_tensor.
    return Trait.PLAIN_FLAG not in op.traits or (op.flag.source, op.flag.target) in _RELEASES


def cause_of(op: Op) -> Cause:
    """Return what the time that an op spends on its pipe counts as."""
    if op.traits & (Trait.STARTS_CORE | Trait.STARTS_BLOCK):
        return Cause.LAUNCH
    if Trait.AWAITS_CODE in op.traits:
        return Cause.CODE_FETCH
    if op.kind == WAIT:
        assert isinstance(op.flag, Flag)
        if Trait.ENDS_BLOCK in op.traits:
            return Cause.FINISHED
        return Cause.NO_FREE_BUFFER if releases_buffer(op) else Cause(f"flag from {op.flag.source}")
    if op.kind in (BARRIER, BARRIER_ALL):
        return Cause.FINISHED if Trait.ENDS_BLOCK in op.traits else Cause.BARRIER
    return Cause.ANOTHER_CORE if op.kind == AWAIT else Cause.BUSY


def contention_cycles(group: GroupSchedule) -> dict[Cause, np.ndarray]:
    """Return the cycles for which each row held its pipe longer than it would have alone and without conflicts."""
    length = group.own_times[:, 2] - group.own_times[:, 1]
    queueing = np.maximum(length - group.demands[:, SOLO], 0) * (group.by_row("kind", -1) == TRANSFER)
    at_l2 = np.minimum(group.l2_delay, queueing)
    return {Cause.L2: at_l2, Cause.DRAM: queueing - at_l2, Cause.BANK_CONFLICT: group.by_row("conflict")}


def trailing_contention_cycles(group: GroupSchedule) -> dict[Cause, np.ndarray]:
    """Return the cycles for which each row's last requests still queued after it had left its pipe.

    The schedule does not say where, so they count for whichever of L2 and DRAM the transfer loads more.
    """
    latency = group.own_times[:, 3] - group.own_times[:, 2]
    queueing = np.maximum(latency - group.demands[:, LATENCY], 0) * (group.by_row("kind", -1) == TRANSFER)
    at_dram = queueing * (group.demands[:, DRAM] > group.demands[:, L2])
    return {Cause.L2: queueing - at_dram, Cause.DRAM: at_dram}


class _Charge(NamedTuple):
    """Cycles that some rows spend on a cause, or on a cause each, and the ops to charge them to."""

    cause: int | np.ndarray
    cycles: np.ndarray
    ops: np.ndarray


def account(group: GroupSchedule) -> dict[Pipe, np.ndarray]:
    """Return [ops + 1, causes] for each pipe, in cycles from the start of the group to its end.

    Time is charged to the op that spends it or holds things up. The last row is for time that has no op.
    """
    ledger = _Ledger(group)
    return {pipe: ledger.of_scalar() if pipe is Pipe.S else ledger.of_pipe(pipe) for pipe in ledger.rows.pipes}


class Waits(NamedTuple):
    """For each row of a group, when it blocks one pipe, in cycles from the start of the launch."""

    start: np.ndarray
    end: np.ndarray
    cause: np.ndarray  # a place in CAUSES


def waits(group: GroupSchedule) -> dict[Pipe, Waits]:
    """Return when each pipe is blocked, and by what. A row that does not block a pipe takes no time in its arrays."""
    ledger, found = _Ledger(group), {}
    rows, shift = ledger.rows, group.times[:, 0] - group.own_times[:, 0]
    for pipe in rows.pipes:
        start, end, cause = (ledger.held, ledger.free, ledger.holder) if pipe is Pipe.S else ledger.waits_of(pipe)
        blocks = ~np.isin(cause, [_NUMBER[own] for own in (Cause.BUSY, Cause.LAUNCH, Cause.FINISHED)])
        found[pipe] = Waits(start + shift, np.where(blocks, end, start) + shift, cause)
    return found


class _Ledger:
    def __init__(self, group: GroupSchedule) -> None:
        self.group, self.rows = group, RowColumns(group)
        rows = self.rows
        self.cause = np.array([*(_NUMBER[cause_of(op)] for op in group.ops), _NUMBER[Cause.BUSY]])[group.op_numbers]
        # The scalar unit takes each row from `taken` until `free`, and is held up from `held`.
        self.scalar, self.free = rows.scalar, rows.free
        self.taken = np.r_[0, self.free[:-1]]
        self.held = np.where(self.scalar, rows.start, np.minimum(self.taken + group.by_row("issue"), self.free))
        self.holder = np.where(self.scalar | (rows.kind < 0), self.cause, _NUMBER[Cause.FULL_QUEUE])

    def of_scalar(self) -> np.ndarray:
        ops = self.group.op_numbers
        charges = [
            _Charge(_NUMBER[Cause.BUSY], self.held - self.taken, ops),
            _Charge(self.holder, self.free - self.held, ops),
        ]
        return self._total(charges, self.group.weight, {})

    def of_pipe(self, pipe: Pipe) -> np.ndarray:
        group, rows, mine = self.group, self.rows, self.rows.on(pipe)
        start, end, works, cause = rows.start[mine], rows.end[mine], rows.works[mine], self.cause[mine]
        ops, busy = group.op_numbers[mine], _NUMBER[Cause.BUSY]
        before = np.r_[0, end[:-1]]
        drained = np.maximum.accumulate(np.where(works, rows.done[mine], 0))
        latest = np.maximum.accumulate(np.where(works, np.arange(len(mine)) + 1, 0))
        last_work = np.r_[-1, ops][latest]
        drained_before, work_before = np.r_[0, drained[:-1]], np.r_[-1, last_work[:-1]]

        # Results still under way keep a pipe busy, as the profiler counts, unless a barrier waits for them.
        idle_from = np.clip(drained_before, before, start)
        waits_from = np.where(rows.kind[mine] == WAIT, np.clip(drained_before, start, end), start)
        delays = {_NUMBER[cause]: cycles[mine] for cause, cycles in contention_cycles(group).items()}
        awaiting = idle_from - before + waits_from - start
        charges = []
        for queue, cycles in trailing_contention_cycles(group).items():  # which is the end of that wait
            queued_from = drained_before - np.r_[0, cycles[mine]][np.r_[0, latest[:-1]]]
            queued = idle_from - np.clip(queued_from, before, idle_from)
            queued += waits_from - np.clip(queued_from, start, waits_from)
            charges.append(_Charge(_NUMBER[queue], queued, work_before))
            awaiting -= queued
        charges += [
            _Charge(busy, awaiting, work_before),
            _Charge(cause, end - waits_from - sum(delays.values()), ops),
            *(_Charge(number, cycles, ops) for number, cycles in delays.items()),
        ]

        # A wait that would have held the pipe up anyway takes the blame for the idle time before it.
        excused = (rows.kind[mine] == WAIT) & ((end > start) | (cause == _NUMBER[Cause.FINISHED]))
        charges += self._while_empty(mine, idle_from, excused)
        missed, issuing = self._skipped_without(mine)
        charges.append(_Charge(np.where(excused, cause, _NUMBER[Cause.NOT_ISSUED]), (missed - issuing)[:-1], ops))
        charges.append(
            _Charge(np.where(cause == _NUMBER[Cause.FINISHED], cause, _NUMBER[Cause.NOT_ISSUED]), issuing[:-1], ops)
        )
        over = min(max(drained[-1], end[-1]), self.free[-1])
        tail = {
            (last_work[-1], Cause.BUSY): over - end[-1],
            (-1, Cause.FINISHED): self.free[-1] - over + missed[-1],
        }
        return self._total(charges, group.weight[mine], tail)

    def waits_of(self, pipe: Pipe) -> Waits:
        """A row blocks its own pipe while it waits, and an empty one while it holds up the scalar unit."""
        rows, mine = self.rows, self.rows.on(pipe)
        is_mine = rows.pipe == PIPE_ORDER.index(pipe)
        drained = np.maximum.accumulate(np.where(is_mine & rows.works, rows.done, 0))
        empty_from = np.maximum(drained, np.maximum.accumulate(np.where(is_mine, rows.end, 0)))
        start, end = np.where(is_mine, rows.start, self.held), np.where(is_mine, rows.end, self.free)
        next_cause = np.r_[self.cause[mine], _NUMBER[Cause.FINISHED]][np.searchsorted(mine, np.arange(len(start)))]
        cause = np.where(is_mine | (next_cause == _NUMBER[Cause.FINISHED]), next_cause, self.holder)
        return Waits(np.clip(np.where(is_mine, drained, empty_from), start, end), end, cause)

    def _while_empty(self, mine: np.ndarray, idle_from: np.ndarray, excused: np.ndarray) -> Iterator[_Charge]:
        """Before each of its rows, an empty pipe shares what holds up the scalar unit, unless it has finished."""
        start, cause, ops = self.rows.start[mine], self.cause[mine], self.group.op_numbers[mine]
        rest, has_finished = start - idle_from, cause == _NUMBER[Cause.FINISHED]
        for holder in np.unique(self.holder[self.holder != _NUMBER[Cause.BUSY]]):
            held, culprit = self._held(holder, idle_from, start)
            held *= ~has_finished
            rest = rest - held
            if holder == _NUMBER[Cause.FULL_QUEUE]:
                yield _Charge(np.where(excused, cause, holder), held, np.where(excused, ops, culprit))
            else:
                yield _Charge(holder, held, culprit)
        yield _Charge(np.where(has_finished, cause, _NUMBER[Cause.NOT_ISSUED]), rest, ops)

    def _skipped_without(self, mine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the skipped cycles of loops in which a pipe has no part: before each of its rows, and at the end.

        The second array has those of them in which the scalar unit works.
        """
        missed, issuing = np.zeros((2, len(mine) + 1))
        for index, skip in self.group.skips.items():
            first, stop, following = np.searchsorted(mine, (skip.first, skip.stop, index))
            if skip.frozen and first == stop:
                window = slice(skip.first, skip.stop)
                works, passes = ((until[window] - self.taken[window]).sum() for until in (self.held, self.free))
                missed[following] += skip.copies * skip.cycles
                issuing[following] += skip.copies * skip.cycles * works / passes
        return missed, issuing

    def _held(self, holder: int, begin: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return for how long `holder` stopped the scalar unit in each interval, and the last op at which it did."""
        chosen = np.flatnonzero(self.holder == holder)
        held, free = self.held[chosen], self.free[chosen]
        total = np.cumsum(free - held)
        curve = np.c_[held, free].ravel(), np.c_[total - (free - held), total].ravel()
        latest = np.maximum.accumulate(np.where(free > held, chosen, chosen[0]))
        culprit = latest[np.maximum(np.searchsorted(held, end) - 1, 0)]
        return np.interp(end, *curve) - np.interp(begin, *curve), self.group.op_numbers[culprit]

    def _total(self, charges: list[_Charge], weight: np.ndarray, tail: dict[tuple[int, Cause], float]) -> np.ndarray:
        height = len(self.group.ops) + 1
        simulated, skipped = np.zeros((2, height, len(CAUSES)))
        for cause, cycles, ops in charges:
            cells = ops % height * len(CAUSES) + cause
            for table, times in ((simulated, np.minimum(weight, 1)), (skipped, np.maximum(weight - 1, 0))):
                table += np.bincount(cells, cycles * times, table.size).reshape(table.shape)
        for (op, last_cause), left in tail.items():
            simulated[op, _NUMBER[last_cause]] += left
        # Pipes advance through a steady loop at nearly, not exactly, the pace at which it was skipped.
        if skipped.any():
            skipped *= (self.group.end - self.group.begin - simulated.sum()) / skipped.sum()
        return np.asarray(np.maximum(simulated + skipped, 0))


Accounts = dict[GroupSchedule, dict[Pipe, np.ndarray]]


def accounts(schedule: Schedule) -> Accounts:
    return {group: account(group) for group in schedule.groups}


def by_core(schedule: Schedule, found: Accounts) -> dict[Core, dict[Pipe, np.ndarray]]:
    """Return cycles by cause for each pipe of each core. Each adds up to the whole run."""
    cores: dict[Core, dict[Pipe, np.ndarray]] = defaultdict(lambda: defaultdict(lambda: np.zeros(len(CAUSES))))
    for span in launch_spans(schedule):
        for group in span.groups:
            for pipe, table in found[group].items():
                cycles = table.sum(axis=0)
                cycles[_NUMBER[Cause.LAUNCH]] += span.begin - span.start
                for core in group.cores:
                    cores[core][pipe] += cycles
    for pipes in cores.values():
        for cycles in pipes.values():
            cycles[_NUMBER[Cause.FINISHED]] += max(schedule.cycles - cycles.sum(), 0)
    return {core: {pipe: cores[core][pipe] for pipe in Pipe if pipe in cores[core]} for core in sorted(cores)}


def by_kind(cores: dict[Core, dict[Pipe, np.ndarray]]) -> dict[tuple[str, Pipe], np.ndarray]:
    """Average over the cores of each kind that used the pipe."""
    found = defaultdict(list)
    for core, pipes in cores.items():
        for pipe, cycles in pipes.items():
            found[core.kind.value, pipe].append(cycles)
    return {key: np.mean(cycles, axis=0) for key, cycles in found.items()}
