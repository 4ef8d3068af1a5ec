"""The order between two cores when one polls an element of global memory, in a loop, until the other writes it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npusim.checks import data_cache
from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.checks.second_run import SecondRun
from npusim.errors import Line
from npusim.ir.program import Call, Loop, Program, walk
from npusim.isa.op import Access, Addresses, Memory, Pipe, Tensor
from npusim.isa.storage import POISON, GlobalMemory
from npusim.isa.traits import TRAITS, Trait


class Wait(NamedTuple):
    """A write that ends a core's polling. Cores and events are numbered as in `LaunchRecord.order`."""

    writer: int
    write: int  # its event
    visible: int  # the event at which it reaches global memory, which a cache can make a later one
    reader: int
    last_read: int  # a position
    lines: tuple[Line, Line]  # of the read and the write


def _polling_lines(program: Program) -> set[Line]:
    """Return the scalar reads in while loops that touch no buffer, and that can see another core's write."""
    lines = set()
    for loop in (s for s in walk(program.body) if isinstance(s, Loop) and not s.counted):
        calls = [(s, TRAITS[s.instruction.op_name]) for s in walk([loop]) if isinstance(s, Call)]
        if any(isinstance(o, Tensor) and o.memory is not Memory.GM for call, _ in calls for o in call.operands):
            continue
        flushes = any(Trait.FLUSHES in traits for _, traits in calls)
        reads = ((call, traits) for call, traits in calls if call.read_back is not None)
        lines |= {call.line for call, traits in reads if flushes or Trait.BYPASSES_CACHE in traits}
    return lines


class _WatchedReads(GlobalMemory):
    """Notes whether the last read of each address found other bytes than the launch started with."""

    def __init__(self, gm: GlobalMemory, reads: list[Access]) -> None:
        super().__init__(gm.arrays)
        self.originals, self.overrun_fill = gm.originals, gm.overrun_fill
        self._watched = set(map(id, reads))
        self.changed: dict[tuple[int, int], bool] = {}

    def read(self, access: Access, addresses: Addresses) -> np.ndarray:
        found = super().read(access, addresses)
        if id(access) in self._watched and access.base in self.originals:
            for address, value in zip(np.atleast_1d(addresses).tolist(), found):
                original = self.originals[access.base][address : address + access.burst]
                self.changed[access.base, address] = not np.array_equal(value, original)
        return found


def find_waits(record: LaunchRecord, second_run: SecondRun) -> list[Wait]:
    """A loop that ends on the value which the launch started with has waited for nothing."""
    lines = _polling_lines(second_run.program)
    polls = [s for s in record.global_series if s.op.line in lines and s.op.pipe is Pipe.S and not s.access.write]
    if not polls:
        return []
    watch = _WatchedReads(second_run.gm, [series.access for series in polls])
    with second_run.on(None, POISON, watch):
        pass
    waits: list[Wait] = []
    for series in polls:
        for core, addresses in zip(series.trace.cores, series.addresses.T):
            reader = record.order.numbers[core]
            for address, position in dict(zip(addresses.tolist(), series.positions.tolist())).items():
                if watch.changed.get((series.access.base, address)):
                    waits += _ends_of_wait(record, series, address, reader, position)
    return waits


def _ends_of_wait(record: LaunchRecord, poll: AccessSeries, address: int, reader: int, position: int) -> Iterator[Wait]:
    polled, order = record.arrays[poll.access.base], record.order
    for series in record.global_series:
        array = record.arrays[series.access.base]
        if not series.access.write or array.owner != polled.owner:
            continue
        within = address + polled.offset - array.offset - series.addresses
        for row, lane in np.argwhere((within >= 0) & (within < series.access.span)).tolist():
            core, written = series.trace.cores[lane], int(series.positions[row])
            visible = (
                int(data_cache.written_back(record, series)[row, lane]) if data_cache.is_cached(series) else written
            )
            if order.numbers[core] != reader and visible != data_cache.NEVER:
                first, lines = order.first_event(core), (poll.op.line, series.op.line)
                yield Wait(order.numbers[core], first + written, first + visible, reader, position, lines)
