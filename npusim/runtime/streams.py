"""Streams and events. Values are computed when work is submitted, and its timing is simulated when the host waits."""

import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from npusim.engine.pipes import Process
from npusim.engine.replay import MeanLoad
from npusim.engine.schedule import Schedule
from npusim.engine.task import KernelTask
from npusim.errors import InputError, KernelError, Kind
from npusim.result.run import Run
from npusim.runtime import fresh_memory
from npusim.runtime.arrays import Argument, HostArray, Placeholder, is_array
from npusim.runtime.cards import BaseCluster, Card, CoreNeeds
from npusim.runtime.copies import copy_process
from npusim.runtime.dispatch import Activity, QueuePoint, TaskQueue, checked_duration
from npusim.runtime.ordering import ArrayUse, VectorClock, kernel_uses


class Event:
    """A point in a stream, which other streams and the host can wait for."""

    def __init__(self, cluster: BaseCluster, card: Card, point: QueuePoint) -> None:
        self.cluster, self.point, self._host = cluster, point, card.host

    def synchronize(self) -> None:
        self.cluster.wait_for(self.point)

    def query(self) -> bool:
        """Whether the stream has come this far by the host's present time. Asking costs the host a microsecond."""
        self._host.work(1.0, "query")
        self.cluster.env.run(self._host.free_at)
        if self.point.reached.triggered:
            self.synchronize()
        return self.point.reached.triggered

    @property
    def time_us(self) -> float:
        """When the stream came here. Reading it waits for that."""
        self.synchronize()
        cycles = self.point.reached.value
        assert cycles is not None
        return cycles / self.cluster.chip.clock_mhz


class Stream:
    """Tasks run in the order of submission. On the default stream, the host also waits for each."""

    def __init__(self, owner: "DeviceStreams", name: str, synchronous: bool = False) -> None:
        self._owner, self._cluster, self._card = owner, owner.cluster, owner.card
        self.chip, self.name, self.synchronous = owner.cluster.chip, name, synchronous
        self.queue = TaskQueue(self._cluster.env, self._card.host)
        self._card.queues.append(self.queue)

    def __enter__(self) -> "Stream":
        self._owner.device.__enter__()
        self._owner.opened.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._owner.opened.pop()
        self._owner.device.__exit__(None, None, None)

    def __repr__(self) -> str:
        return f"stream '{self.name}' of device {self._card.index}"

    @property
    def handle(self) -> int:
        """The number by which pyACL knows the stream."""
        return id(self)

    def record(self) -> Event:
        """Return an event that is reached when all that has been submitted so far has ended."""
        return Event(self._cluster, self._card, self.queue.mark())

    def wait(self, event: Event) -> None:
        """Hold back what is submitted from now on until `event` is reached."""
        if not isinstance(event, Event) or event.cluster is not self._cluster:
            raise InputError("a stream waits for an event that `record` returned on a stream of the same cluster")
        self.queue.wait_for(event.point)

    def synchronize(self) -> None:
        self._cluster.drain([self.queue])

    def launch(self, name: str, task: KernelTask, arrays: Sequence[Argument]) -> Callable[[], Schedule]:
        """Queue a kernel. Return a function that waits for it, and gives its schedule."""
        cluster = self._cluster

        def process() -> Process:
            ended = task.start(any(queue.busy for queue in self._card.queues if queue is not self.queue))
            cluster.running.append(task)
            yield ended
            cluster.running.remove(task)

        def schedule() -> Schedule:
            if not task.finished:
                cluster.wait_for(end)
            return task.schedule()

        cores = self._card.needs_of(core for trace in task.traces for core in trace.cores)
        self.submit("kernel", name, process(), cores=cores, uses=[*kernel_uses(arrays, task.traces)])
        end = self.queue.mark()
        return schedule

    def replay(self, run: Run, name: str | None = None) -> list[Activity]:
        """Queue the launches of a finished run again, without simulating their instructions.

        Each holds its cores and its mean load on L2 and DRAM. It takes its old time, or more under contention.
        """
        if not isinstance(run, Run) or run.chip.clock_mhz != self._cluster.chip.clock_mhz:
            raise InputError(f"replay takes a Run that was made on this device's chip, {self._cluster.chip.name}")
        activities = []
        for part in run.parts:
            load, cores = self._owner.replayed(part.schedule)
            activities.append(self.submit("kernel", name or part.name, load.occupy(self._card.memory), cores=cores))
        return activities

    def copy(self, dst: HostArray, src: HostArray) -> Activity:
        """Copy an array. Those from a device's `malloc` lie on that device, and all others on the host."""
        if not (is_array(dst) and is_array(src)) or (dst.shape, dst.dtype) != (src.shape, src.dtype):
            shown = (f"{a.dtype}{list(a.shape)}" if is_array(a) else type(a).__name__ for a in (dst, src))
            raise InputError("copy takes two arrays of one shape and type, but got " + " and ".join(shown))
        uses = [ArrayUse.whole("dst", dst, True), ArrayUse.whole("src", src, False)]
        if self._owner.numerics and (isinstance(dst, Placeholder) or isinstance(src, Placeholder)):
            raise InputError("a placeholder has no values to copy; use timing_only=True, or pass arrays")
        size_bytes = uses[0].argument.size_bytes
        name, process = copy_process(self._cluster, dst, src, size_bytes)
        activity = self.submit("copy", name, process, uses=uses, size_bytes=size_bytes)
        if self._owner.numerics:
            fresh_memory.assign(dst, src)
        else:
            self._cluster.values.note_copy(dst, src)
        return activity

    def fill(self, dst: HostArray, value: float) -> Activity:
        """Set every element of an array on the device, which takes as long as a copy within it."""
        if dst not in self._card.heap:
            raise InputError(f"fill takes an array from the malloc of device {self._card.index}")
        use = ArrayUse.whole("dst", dst, True)
        _, process = copy_process(self._cluster, dst, dst, use.argument.size_bytes)
        activity = self.submit("copy", "fill", process, uses=[use], size_bytes=use.argument.size_bytes)
        if self._owner.numerics or not isinstance(dst, Placeholder):
            fresh_memory.assign(dst, value)
        if not self._owner.numerics:
            self._cluster.values.note_fill(dst, value)
        return activity

    def hold(self, name: str, time_us: float) -> Activity:
        """Queue a task of known duration, which takes neither cores nor bandwidth."""
        cycles = checked_duration(time_us) * self._cluster.chip.clock_mhz
        return self.submit("kernel", name, self._cluster.links.carry([], cycles, []))

    def occupy(self, kind: str, name: str, time_us: float, units: int = 1, size_bytes: int = 0) -> Activity:
        """Queue a task that holds so many of the card's units of its kind, and moves its bytes through DRAM."""
        moving = size_bytes / self.chip.bytes_per_cycle(self.chip.dram.bandwidth_gb_s)
        cycles = max(checked_duration(time_us) * self.chip.clock_mhz, moving)
        process = self._cluster.links.carry([], cycles, [(self._card.memory, size_bytes)])
        return self.submit(kind, name, process, cores=[(self._card.units[kind], units)], size_bytes=size_bytes)

    def submit(
        self, kind: str, name: str, process: Process, *, cores: CoreNeeds = (), uses: Sequence[ArrayUse] = (),
        size_bytes: int = 0, wait: bool = True,
    ) -> Activity:  # fmt: skip
        """Queue a task, at the host's cost of dispatching it. `process` runs once it has its cores."""
        label, after = repr(self), self.queue.after
        self.check_races(name, after, uses)
        after[label] = after.get(label, 0) + 1
        self._cluster.races.note(label, after[label], name, uses)
        activity = Activity(self._card.index, self.name, kind, name, size_bytes)
        self._card.host.dispatch(activity)
        self.queue.put(self._run(activity, process, cores))
        if self.synchronous and wait:
            self.synchronize()
        return activity

    def check_races(self, task: str, after: VectorClock, uses: Sequence[ArrayUse]) -> None:
        """Refuse a task that is ordered only `after` those and races with an earlier one, unless races are allowed."""
        if race := self._cluster.races.find(repr(self), after, task, uses):
            if race.kind not in self._owner.allow:
                raise KernelError([race])
            print(race.unless_allowed(self._owner.allow), file=sys.stderr)

    def _run(self, activity: Activity, process: Process, cores: CoreNeeds) -> Process:
        env, clock_mhz = self._cluster.env, self._cluster.chip.clock_mhz
        yield env.timeout(self._cluster.system.host.task_gap_us * clock_mhz)
        for pool, count in cores:
            yield pool.get(count)
        activity.start_us = env.now / clock_mhz
        yield from process
        activity.end_us = env.now / clock_mhz
        for pool, count in cores:
            pool.put(count)


class DeviceStreams:
    """The streams of one device. `device` is opened along with a stream, in `with stream:`."""

    def __init__(
        self, device: AbstractContextManager[object], cluster: BaseCluster, card: Card, numerics: bool,
        allow: frozenset[Kind],
    ) -> None:  # fmt: skip
        self.device, self.cluster, self.card, self.numerics = device, cluster, card, numerics
        self.allow = allow
        self.default = Stream(self, "default", synchronous=True)
        self.opened = [self.default]  # the innermost last
        self._all = [self.default]
        self._replayed: weakref.WeakKeyDictionary[Schedule, tuple[MeanLoad, CoreNeeds]] = weakref.WeakKeyDictionary()

    def create(self, name: str | None) -> Stream:
        name = f"stream {len(self._all)}" if name is None else str(name)
        if name in ("host", *(stream.name for stream in self._all)):
            raise InputError(f"device {self.card.index} already uses the name '{name}'; give the stream another")
        self._all.append(Stream(self, name))
        return self._all[-1]

    def choose(self, given: Stream | int | None) -> Stream:
        """Return the stream that was given, as itself or by its handle, or else the innermost open one."""
        if not given:
            return self.opened[-1]
        for stream in self._all:
            if given is stream or (isinstance(given, int) and given == stream.handle):
                return stream
        raise InputError(f"expected a stream of device {self.card.index}, made by its stream(), but got {given!r}")

    def replayed(self, schedule: Schedule) -> tuple[MeanLoad, CoreNeeds]:
        """Return what a finished launch takes of this device when it is replayed."""
        if schedule not in self._replayed:
            cores = self.card.needs_of(core for group in schedule.groups for core in group.cores)
            self._replayed[schedule] = MeanLoad.of(self.cluster.chip, schedule), cores
        return self._replayed[schedule]
