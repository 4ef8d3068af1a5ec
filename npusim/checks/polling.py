"""Finds the writes of other cores that end each loop which polls global memory."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from npusim.checks import data_cache
from npusim.checks.late_writes import FoundWrite, Poll, is_poll, needless_writes
from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.checks.polled_order import Wait
from npusim.checks.second_run import SecondRun, intercepted
from npusim.errors import Line
from npusim.ir.program import Loop, walk
from npusim.isa.op import Addresses, Execute, Lanes, Op, Pipe
from npusim.isa.storage import POISON, GlobalMemory, Storage
from npusim.isa.sync import Core
from npusim.trace.polling import polling_reads

_LOOPS_TRIED = 2  # for each core and line, since a loop then takes an iteration for each core that it waits for


class _Execution(NamedTuple):
    series: AccessSeries
    row: int
    lane: int

    @property
    def core(self) -> Core:
        return self.series.trace.cores[self.lane]

    @property
    def position(self) -> int:
        return int(self.series.positions[self.row])

    @property
    def places(self) -> np.ndarray:
        """The bytes that it touches, counted from the start of its array."""
        access = self.series.access
        offsets = np.add.outer(access.burst_offsets, np.arange(access.burst)).ravel()
        return np.asarray(self.series.addresses[self.row, self.lane] + offsets)


class _Write(NamedTuple):
    execution: _Execution
    time: int
    turn: int  # as in a Poll
    places: np.ndarray  # the polled bytes that it writes, counted from the start of their owner
    old: np.ndarray
    previous: _Execution | None  # its core's last write to them

    def within(self, places: np.ndarray) -> FoundWrite:
        _, offsets, own = np.intersect1d(places, self.places, return_indices=True)
        return FoundWrite(self.execution.core, self.turn, offsets, self.old[own])


class _Watcher:
    """Follows a second run, and notes whose writes the last read of each polling loop finds."""

    def __init__(
        self, record: LaunchRecord, gm: GlobalMemory, lines: set[Line], running_cores: Callable[[], list[Core]]
    ) -> None:
        self._record, self._gm, self._lines, self._running_cores = record, gm, lines, running_cores
        self._series = {
            (core, series.op): (series, lane)
            for series in record.global_series
            for lane, core in enumerate(series.trace.cores)
        }
        self._polled: dict[int, np.ndarray] = {}  # by owner: the bytes that any core polls, in order
        for series in (series for series in record.global_series if series.op.line in lines):
            array = record.arrays[series.access.base]
            firsts = np.unique(series.addresses, return_index=True)[1]
            own = [_Execution(series, *divmod(int(first), len(series.trace.cores))).places for first in firsts]
            known = self._polled.get(array.owner, np.zeros(0, np.int64))
            self._polled[array.owner] = np.union1d(known, np.concatenate(own) + array.offset)
        self._counts: Counter[tuple[Core, Op]] = Counter()
        self._turns: Counter[Core] = Counter()
        self._times = itertools.count()
        self._writes: dict[tuple[int, int], list[_Write]] = defaultdict(list)  # that made a polled byte's value
        self._last_reads: dict[Poll, tuple[_Execution, list[_Write]]] = {}  # in the order in which they ran

    def execute(
        self, op: Op, execute: Execute, storage: Storage, address: Addresses, data: tuple[Lanes, ...]
    ) -> np.ndarray | None:
        executions = []
        for core in self._running_cores():
            series, lane = self._series[core, op]
            executions.append(_Execution(series, self._counts[core, op], lane))
            self._counts[core, op] += 1
            if series.access.write:
                self._note_write(executions[-1])
        result = execute(storage, address, data)
        for execution in executions:
            if is_poll(op, self._lines):
                self._note_poll(execution)
            else:
                self._turns[execution.core] += 1  # any other access shows that its loop has ended
        return result

    def found_by_copies(self) -> dict[Poll, list[FoundWrite]]:
        """A scalar read takes only the element that its loop tests, but a copy takes whole blocks."""
        found, tried = {}, Counter[tuple[Core, Line]]()
        for poll, (read, writes) in self._last_reads.items():
            if read.series.op.pipe is not Pipe.S and writes and tried[poll.core, poll.line] < _LOOPS_TRIED:
                tried[poll.core, poll.line] += 1
                places = read.places + self._record.arrays[read.series.access.base].offset
                found[poll] = [write.within(places) for write in writes]
        return found

    def waits(self, needless: set[tuple[Poll, Core, int]]) -> Iterator[Wait]:
        """A loop that can do without a write may still need the one before it, if that core has run ahead."""
        for poll, (read, writes) in self._last_reads.items():
            for write in writes:
                is_needed = (poll, write.execution.core, write.turn) not in needless
                yield from self._wait(read, write.execution, is_needed)
                if not is_needed and write.previous:
                    yield from self._wait(read, write.previous, True)

    def _note_poll(self, read: _Execution) -> None:
        """A loop that ends on the value which the launch started with has waited for nothing."""
        index = read.series.access.base
        array, places = self._record.arrays[index], self._inside(read)
        changed = self._gm.arrays[index][places] != self._gm.originals.get(index, self._gm.arrays[index])[places]
        places = places[changed] + array.offset
        found = {write.time: write for place in places.tolist() for write in self._writes[array.owner, place]}
        address = int(read.series.addresses[read.row, read.lane])
        poll = Poll(read.core, self._turns[read.core], read.series.op.line, index, address)
        self._last_reads.pop(poll, None)
        self._last_reads[poll] = (
            read,
            [found[time] for time in sorted(found) if found[time].execution.core != read.core],
        )

    def _inside(self, execution: _Execution) -> np.ndarray:
        places = execution.places
        return places[(places >= 0) & (places < self._gm.arrays[execution.series.access.base].size)]

    def _note_write(self, execution: _Execution) -> None:
        index, core = execution.series.access.base, execution.core
        array = self._record.arrays[index]
        if array.owner not in self._polled:
            return
        places = np.intersect1d(self._inside(execution) + array.offset, self._polled[array.owner])
        earlier = (each for place in places.tolist() for each in self._writes[array.owner, place])
        previous = next((each.execution for each in earlier if each.execution.core == core), None)
        old = self._gm.arrays[index][places - array.offset]
        write = _Write(execution, next(self._times), self._turns[core], places, old, previous)
        for place in places.tolist():
            # Cores may take turns at a counter, so each one's last write counts.
            others = [each for each in self._writes[array.owner, place] if each.execution.core != core]
            self._writes[array.owner, place] = [*others, write]

    def _wait(self, read: _Execution, write: _Execution, orders: bool) -> Iterator[Wait]:
        record, visible = self._record, write.position
        if data_cache.is_cached(write.series):
            visible = int(data_cache.written_back(record, write.series)[write.row, write.lane])
        if visible != data_cache.NEVER:
            first, numbers = record.order.first_event(write.core), record.order.numbers
            lines = read.series.op.line, write.series.op.line
            events = first + write.position, first + visible
            yield Wait(numbers[write.core], *events, numbers[read.core], read.position, lines, orders)


def find_waits(record: LaunchRecord, second_run: SecondRun) -> list[Wait]:
    loops = (statement for statement in walk(second_run.program.body) if isinstance(statement, Loop))
    lines = {call.line for loop in loops for call in polling_reads(loop)}
    if not any(series.op.line in lines for series in record.global_series):
        return []
    watcher = _Watcher(record, second_run.gm, lines, second_run.running_cores)
    with intercepted({series.op for series in record.global_series}, watcher.execute), second_run.on(None, POISON):
        found = watcher.found_by_copies()
    return list(watcher.waits(needless_writes(second_run, lines, found) if found else set()))
