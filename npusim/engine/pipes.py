"""One pipe of a group of cores: a SimPy process with its own clock, which yields only when it must."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable
from typing import Generic, TypeVar

import numpy as np
import simpy

from npusim.engine.costs import DRAM_WAIT
from npusim.engine.memory import MemorySystem, Port
from npusim.hardware import Chip
from npusim.isa.op import BARRIER, SET, TRANSFER, WAIT, WORK, Memory, Op, Pipe

Process = Generator[simpy.Event, object, None]
PENDING = -1.0  # the end of a row that its pipe has not finished

T = TypeVar("T")


class ScheduleRow(Generic[T]):
    """The times of one instruction, or of a Skip, on its group's own clock."""

    __slots__ = ("done", "dram_share", "end", "issued", "l2_delay", "link", "op", "start", "transfer")
    transfer: int  # only a transfer has one: its place in the group's demands

    def __init__(self, op: T, issued: float, end: float = PENDING) -> None:
        self.op = op
        self.issued = self.start = issued
        self.end = self.done = end
        self.link: ScheduleRow[Op] | None = None  # the row that set an awaited flag, or the last work before a set
        self.l2_delay = 0.0
        self.dram_share = 1.0  # the part of a transfer's DRAM work that had to queue


class Flags:
    """The flags of one core. Each keeps the rows that set it, until they are awaited."""

    def __init__(self) -> None:
        self.raised: dict[Hashable, deque[ScheduleRow[Op]]] = defaultdict(deque)
        self.waiters: dict[Hashable, simpy.Event] = {}

    def set(self, row: ScheduleRow[Op]) -> None:
        flag = row.op.flag
        self.raised[flag].append(row)
        if flag in self.waiters:
            self.waiters.pop(flag).succeed()


class L1Banks:
    """A copy into L1 holds up the loads out of it that are under way, and an ND to NZ copy is held up by them.

    The overlap is known only when a copy ends, so the loads that follow pay for their side of it.
    """

    def __init__(self, chip: Chip) -> None:
        self._write_stall, self._read_stall = chip.dma.l1_write_stall_ratio, chip.dma.l1_read_stall_ratio
        self._reads: deque[tuple[float, float]] = deque()
        self._owed = 0.0

    def read(self, start: float, cycles: float) -> float:
        """Return when a load ends."""
        delay = min(self._owed, cycles * self._read_stall)
        self._owed -= delay
        self._reads.append((start, start + cycles))
        return start + cycles + delay

    def write_delay(self, start: float, end: float) -> float:
        reads, overlap = self._reads, 0.0
        while reads and reads[0][0] < end:
            first, last = reads.popleft()
            if last > start:
                overlap += last - (first if first > start else start)
        self._owed += overlap * self._read_stall
        return overlap * self._write_stall


class PipeProcess:
    """Starts its instructions in order. One may start when the one before has left the pipe, before it is done."""

    def __init__(
        self,
        barrier_cycles: float,
        l1: L1Banks,
        memory: MemorySystem,
        port: Port,
        flags: Flags,
        demands: np.ndarray,
        signal: Callable[[ScheduleRow[Op]], None],
    ) -> None:
        self.barrier_cycles, self.l1 = barrier_cycles, l1
        self.rows: list[ScheduleRow[Op]] = []
        self.next = 0  # rows before this one have their times
        self.done = 0.0  # when all of them are complete
        self.transferring = False
        self.idle: simpy.Event | None = None  # set while it has nothing to do
        self.watcher: tuple[int, simpy.Event] | None = None  # the scalar unit, waiting for `next` to pass a row
        memory.env.process(self._run(memory, port, flags, demands, signal))

    def _run(
        self,
        memory: MemorySystem,
        port: Port,
        flags: Flags,
        demands: np.ndarray,
        signal: Callable[[ScheduleRow[Op]], None],
    ) -> Generator[simpy.Event, tuple[float, float, float], None]:
        env, rows, raised, waiters = memory.env, self.rows, flags.raised, flags.waiters
        clock = done = 0.0
        index, last_work = 0, None
        while True:
            if index == len(rows):
                self.idle = env.event()
                yield self._pause(index, done, self.idle)
            row = rows[index]
            op = row.op
            if row.issued > clock:
                clock = row.issued
            row.start = clock
            kind = op.kind
            if kind == WAIT:
                sets = raised[op.flag]
                if not sets:
                    waiters[op.flag] = event = env.event()
                    yield self._pause(index, done, event)
                setter = row.link = sets.popleft()
                ready = setter.done
                if op.lead and setter.link:
                    ready = max(ready - op.lead, setter.link.start + setter.link.op.latency)
                if ready > clock:
                    clock = ready
                row.done = clock
            elif kind == SET:
                row.done, row.link = (done if done > clock else clock) + op.latency, last_work
                raised[op.flag].append(row)
                if op.flag in waiters:
                    waiters.pop(op.flag).succeed()
            elif kind in (WORK, TRANSFER):
                if kind == WORK:
                    clock = self.l1.read(clock, op.busy) if op.pipe is Pipe.MTE1 else clock + op.busy
                    latency = op.latency
                else:
                    solo, latency, *shared = demands[row.transfer, : DRAM_WAIT + 1].tolist()
                    self.transferring = True
                    clock, row.l2_delay, row.dram_share = yield self._pause(
                        index, done, memory.transfer(port, clock, solo, *shared)
                    )
                    self.transferring = False
                    if op.accesses[0].memory is Memory.L1:
                        assert op.route
                        delay = self.l1.write_delay(row.start, clock) * op.route.scatters
                        clock, row.l2_delay = clock + delay, row.l2_delay + delay
                row.done, last_work = clock + latency, row
                if clock + latency > done:
                    done = clock + latency
            elif kind == BARRIER:
                row.done = clock = max(clock, done + self.barrier_cycles) if last_work else clock
                row.link = last_work
            else:
                row.done, row.link = max(clock, done) + op.latency, last_work
                signal(row)
            row.end = clock
            index += 1

    def _pause(self, index: int, done: float, event: simpy.Event) -> simpy.Event:
        """Publish how far the pipe has got, before it yields."""
        self.next, self.done = index, done
        if self.watcher and self.watcher[0] < index:
            self.watcher[1].succeed()
            self.watcher = None
        return event
