"""Runs a launch's numerics again, for the few questions that traces cannot answer."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.checks.unwritten import feeding
from npusim.errors import Line
from npusim.isa.op import SIGNAL, Access, Addresses, Execute, Lanes, Op, Pipe
from npusim.isa.storage import POISON, Combine, GlobalMemory, Storage
from npusim.isa.sync import EVERY_CORE, MARK, MARK_IN_TURN, SAME_KIND, Core
from npusim.trace.tracer import Group, Tracer

Interceptor = Callable[[Op, Execute, Storage, Addresses, tuple[Lanes, ...]], np.ndarray | None]


@contextmanager
def intercepted(ops: Iterable[Op], interceptor: Interceptor) -> Iterator[None]:
    """Have a second run execute these ops through a function, which gets each op and its own `execute`."""
    originals = {op: op.execute for op in ops if op.execute}
    for op, execute in originals.items():
        op.execute = functools.partial(interceptor, op, execute)
    try:
        yield
    finally:
        for op, execute in originals.items():
            op.execute = execute


class _Rewrites(GlobalMemory):
    """Notes the bytes that some writes to one array write more than once, with their old values and their new."""

    def __init__(self, gm: GlobalMemory, writes: Sequence[Access]) -> None:
        super().__init__(gm.arrays)
        self.originals, self.overrun_fill = gm.originals, gm.overrun_fill
        self._watched = set(map(id, writes))  # another line may have an equal access
        index = writes[0].base
        self._values, self._written = (GlobalMemory([np.zeros_like(gm.arrays[index])] * (index + 1)) for _ in range(2))
        self._values.overrun_fill = self._written.overrun_fill = None if gm.overrun_fill is None else 0
        self.old: list[np.ndarray] = []
        self.new: list[np.ndarray] = []

    def write(self, access: Access, addresses: int | np.ndarray, data: np.ndarray) -> None:
        super().write(access, addresses, data)
        if id(access) not in self._watched:
            return
        shape = (max(len(data), np.size(addresses)), *(count for count, _ in access.dims), access.burst)
        for address, values in zip(np.broadcast_to(addresses, shape[0]).tolist(), np.broadcast_to(data, shape)):
            again = self._written.read(access, address).view(bool)
            self._written.write(access, address, np.ones_like(again))
            self.old.append(self._values.read(access, address)[again])
            self._values.write(access, address, values[None])
            self.new.append(self._values.read(access, address)[again])


class _Additions(GlobalMemory):
    """Marks the bytes of one array that some accesses write, and those to which they add anything but zero."""

    def __init__(self, gm: GlobalMemory, writes: Sequence[Access]) -> None:
        super().__init__(gm.arrays)
        self.originals, self.overrun_fill = gm.originals, gm.overrun_fill
        self._watched, size = set(map(id, writes)), gm.arrays[writes[0].base].size
        self.written, self.added_to = np.zeros(size, bool), np.zeros(size, bool)

    def write(self, access: Access, addresses: int | np.ndarray, data: np.ndarray) -> None:
        super().write(access, addresses, data)
        if id(access) in self._watched:
            places, inside = self._places(access, addresses)
            self.written[places[inside]] = True

    def update(
        self, access: Access, addresses: int | np.ndarray, values: np.ndarray, blocks: Lanes, combine: Combine
    ) -> None:
        super().update(access, addresses, values, blocks, combine)
        if id(access) in self._watched:
            places, inside, raw = np.broadcast_arrays(*self._places(access, addresses), values.view(np.uint8))
            self.added_to[places[inside & (raw != 0)]] = True


class SecondRun:
    def __init__(
        self,
        tracer: Tracer,
        groups: Sequence[Group],
        scalars: Sequence[int | float],
        record: LaunchRecord,
        unwritten: dict[int, np.ndarray],
    ) -> None:
        """`unwritten` marks the bytes of global memory that nothing had written at the start."""
        assert tracer.gm is not None
        self.chip, self.gm, self.program, self.record = tracer.chip, tracer.gm, tracer.program, record
        self.unwritten_reads, self._unwritten = dict(self.gm.unwritten_reads), unwritten
        self._tracer, self._groups, self._scalars = tracer, groups, scalars
        self._running = tracer

    def running_cores(self) -> list[Core]:
        """Return the cores that execute an op while it is intercepted."""
        return self._running.running_cores

    def with_partners(self, cores: Iterable[Core]) -> set[Core] | None:
        """Add the cores without which these would not get the same results. None is all of them."""
        traces, chosen = self.record.traces, set(cores)
        modes = {flag.mode for trace in traces for kind, flag in trace.body.cross_core if kind == SIGNAL}
        if modes & {SAME_KIND, EVERY_CORE, MARK, MARK_IN_TURN} or any(
            series.op.atomic for series in self.record.global_series
        ):
            return None
        units = {core.unit for core in chosen} if modes else set()
        chosen.update(core for trace in traces for core in trace.cores if core.unit in units)
        return chosen if len(chosen) < sum(len(trace.cores) for trace in traces) else None

    @contextmanager
    def on(
        self, cores: set[Core] | None, fill: int, gm: GlobalMemory | None = None
    ) -> Iterator[tuple[LaunchRecord, GlobalMemory]]:
        """Run these cores from the start, and yield their record and the first run's results.

        Global memory holds the second run's results until the block ends.
        """
        groups = []
        for group in self._groups:
            if lanes := [lane for lane, core in enumerate(group.cores) if cores is None or core in cores]:
                placement = {name: v[lanes] if isinstance(v, np.ndarray) else v for name, v in group.placement.items()}
                groups.append(Group([group.cores[lane] for lane in lanes], placement))
        refilled = self._unwritten if fill != POISON and self.unwritten_reads else {}
        for index in refilled:
            self.gm.keep_original(index)
        results = {index: self.gm.arrays[index].copy() for index in self.gm.originals}
        self.gm.roll_back()
        for index, marks in refilled.items():
            self.gm.arrays[index][marks.view(bool)] = fill
        left, self.gm.unwritten = self.gm.unwritten, {}
        try:
            self._running = self._tracer.again(gm or self.gm, fill)
            traces = self._running.trace(groups, self._scalars)
            first = GlobalMemory([results.get(index, array) for index, array in enumerate(self.gm.arrays)])
            first.overrun_fill = self.gm.overrun_fill
            yield self.record.with_traces(traces), first
        finally:
            self.gm.unwritten = left
            for index, result in results.items():
                self.gm.arrays[index][:] = result

    def _writes(self, index: int, lines: frozenset[Line]) -> list[AccessSeries]:
        return [
            s for s in self.record.global_series if s.access.write and s.access.base == index and s.op.line in lines
        ]

    def adds_only_zeros(self, index: int, lines: frozenset[Line]) -> bool:
        """Whether the atomic sums of these lines add zero wherever their plain writes go."""
        additions = _Additions(self.gm, [series.access for series in self._writes(index, lines)])
        with self.on(None, POISON, additions):
            return not (additions.written & additions.added_to).any()

    def repeats_its_values(self, index: int, lines: frozenset[Line]) -> bool:
        """Whether these lines give an element of an array the same value each time that they write it.

        Values that come from different inputs and are all alike could agree by luck, and do not count.
        """
        ops = [op for body in self.record.bodies for op in body.counts]
        writes = self._writes(index, lines)
        rewrites = _Rewrites(self.gm, [series.access for series in writes])
        with self.on(None, POISON, rewrites):
            old, new = (np.concatenate([np.zeros(0, np.uint8), *parts]) for parts in (rewrites.old, rewrites.new))
        if not len(new):  # the writes meet only outside the array, where the user has allowed them
            return True
        sources = feeding(ops, [series.op for series in writes]) | {*filter(_reads_back, ops)}
        places = {  # a read that comes after its core's last write cannot have fed one
            (read.op.line, address)
            for write in writes
            for read in self.record.series_of(write.trace)
            if read.op in sources and not read.access.write
            for address in np.unique(read.addresses[read.positions < write.positions.max()]).tolist()
        }
        one_input = len(lines) == 1 and len(places) == len({line for line, _ in places})
        size = self.record.arrays[index].itemsize
        by_luck = bool(places) and not one_input and np.array_equal(new[size:], new[:-size])
        return np.array_equal(old, new) and not by_luck


def _reads_back(op: Op) -> bool:
    """Whether the op brings a value into a register, from where it may go anywhere."""
    return op.pipe is Pipe.S and op.moving is not None and op.moving.burst > 0 and not op.moving.write
