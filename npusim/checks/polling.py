"""Finds the writes of other cores that end each loop which polls global memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from npusim.checks import data_cache
from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.checks.polled_order import Wait
from npusim.checks.second_run import SecondRun, intercepted
from npusim.errors import Line
from npusim.ir.program import Loop, walk
from npusim.isa.op import Addresses, Execute, Lanes, Op
from npusim.isa.storage import POISON, GlobalMemory, Storage
from npusim.isa.sync import Core
from npusim.trace.polling import polling_reads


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
        self._writes: dict[tuple[int, int], list[_Execution]] = defaultdict(list)  # that made a polled byte's value
        self._found: list[list[Wait]] = []  # by each polling read in turn, and emptied if its loop reads again
        self._in_loop: dict[Core, dict[tuple[Op, int], int]] = defaultdict(dict)  # by read and address: its last turn

    def execute(
        self, op: Op, execute: Execute, storage: Storage, address: Addresses, data: tuple[Lanes, ...]
    ) -> np.ndarray | None:
        executions = []
        for core in self._running_cores():
            series, lane = self._series[core, op]
            executions.append(_Execution(series, self._counts[core, op], lane))
            self._counts[core, op] += 1
        result = execute(storage, address, data)
        for execution in executions:
            if execution.series.access.write:
                self._note_write(execution)
            elif op.line in self._lines:
                self._note_poll(execution)
                continue
            self._in_loop.pop(execution.core, None)  # any other access shows that its loop has ended
        return result

    def waits(self) -> list[Wait]:
        return [wait for waits in self._found for wait in waits]

    def _note_poll(self, read: _Execution) -> None:
        turns, key = self._in_loop[read.core], (read.series.op, int(read.series.addresses[read.row, read.lane]))
        if key in turns:
            self._found[turns[key]] = []
        turns[key] = len(self._found)
        self._found.append(list(self._waits_of(read)))

    def _note_write(self, write: _Execution) -> None:
        array = self._record.arrays[write.series.access.base]
        if array.owner in self._polled:
            for place in np.intersect1d(write.places + array.offset, self._polled[array.owner]).tolist():
                # Cores may take turns at a counter, so each one's last write counts.
                others = [each for each in self._writes[array.owner, place] if each.core != write.core]
                self._writes[array.owner, place] = [*others, write]

    def _waits_of(self, read: _Execution) -> Iterator[Wait]:
        """A loop that ends on the value which the launch started with has waited for nothing."""
        record, index = self._record, read.series.access.base
        array, places = record.arrays[index], read.places
        places = places[(places >= 0) & (places < self._gm.arrays[index].size)]
        changed = self._gm.arrays[index][places] != self._gm.originals.get(index, self._gm.arrays[index])[places]
        places = places[changed] + array.offset
        found = {id(write): write for place in places.tolist() for write in self._writes[array.owner, place]}
        for write in (write for write in found.values() if write.core != read.core):
            visible = write.position
            if data_cache.is_cached(write.series):
                visible = int(data_cache.written_back(record, write.series)[write.row, write.lane])
            if visible != data_cache.NEVER:
                first, numbers = record.order.first_event(write.core), record.order.numbers
                lines = read.series.op.line, write.series.op.line
                events = first + write.position, first + visible
                yield Wait(numbers[write.core], *events, numbers[read.core], read.position, lines)


def find_waits(record: LaunchRecord, second_run: SecondRun) -> list[Wait]:
    loops = (statement for statement in walk(second_run.program.body) if isinstance(statement, Loop))
    lines = {call.line for loop in loops for call in polling_reads(loop)}
    if not any(series.op.line in lines for series in record.global_series):
        return []
    watcher = _Watcher(record, second_run.gm, lines, second_run.running_cores)
    with intercepted({series.op for series in record.global_series}, watcher.execute), second_run.on(None, POISON):
        return watcher.waits()
