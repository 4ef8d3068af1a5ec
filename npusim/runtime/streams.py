"""Streams, events and the scheduler that shares a device's cores among them.

Values are computed when work is submitted. Its timing is simulated when the host waits.
"""

import functools
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import simpy

from npusim.engine.links import Footprint
from npusim.engine.pipes import Process
from npusim.engine.schedule import Schedule
from npusim.engine.traffic import ArrayAddress
from npusim.errors import Finding, InputError
from npusim.isa.op import CoreKind
from npusim.isa.sync import Core
from npusim.result.run import Run
from npusim.runtime.arrays import Placeholder, is_array
from npusim.runtime.launch import Launch
from npusim.runtime.ordering import Clock, Use, kernel_uses, merge
from npusim.trace.traces import Trace

if TYPE_CHECKING:
    from npusim.runtime.device import Device


class Activity:
    """A task of a stream, or work of the host. Its times are NaN until it has run."""

    __slots__ = ("device", "end_us", "kind", "name", "run", "size_bytes", "start_us", "stream", "submitted_us")

    def __init__(self, device: int, stream: str, kind: str, name: str, size_bytes: int = 0) -> None:
        self.device, self.stream, self.kind, self.name, self.size_bytes = device, stream, kind, name, size_bytes
        self.submitted_us = self.start_us = self.end_us = math.nan
        self.run: Run | None = None

    @property
    def time_us(self) -> float:
        return self.end_us - self.start_us

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name} on device {self.device}, {self.stream}: {self.time_us:,.2f} us>"


class Event:
    """A point in a stream, which other streams and the host can wait for."""

    def __init__(self, stream: "Stream") -> None:
        self.stream, self.reached, self.clock = stream, stream.device.env.event(), dict(stream.clock)

    def synchronize(self) -> None:
        self.stream.device.cluster.wait_for(self.reached, self.clock)

    def query(self) -> bool:
        """Whether the stream has come this far by the host's present time. Asking costs the host a microsecond."""
        scheduler, env = self.stream.device.scheduler, self.stream.device.env
        scheduler.host_work(1.0, "query")
        env.run(scheduler.host_free_at)
        if self.reached.triggered:
            self.synchronize()
        return bool(self.reached.triggered)

    @property
    def time_us(self) -> float:
        """When the stream came here. Reading it waits for that."""
        self.synchronize()
        return cast(float, self.reached.value) / self.stream.device.chip.clock_mhz


class QueuedRun(Run):
    """A launch on a stream. Reading any of its timing waits for it to end."""

    queued = True

    def __init__(self, launch: Launch, stream: "Stream", findings: list[Finding]) -> None:
        super().__init__(launch.program.name, stream.device.chip, None, findings, launch.blocks)  # type: ignore[arg-type]
        self.ended: Event

    def __getattr__(self, name: str) -> Any:
        if name not in ("schedule", "execution"):
            raise AttributeError(name)
        self.ended.synchronize()
        return vars(self)[name]


class Stream:
    """Tasks run in the order of submission. On the default stream, the host also waits for each."""

    def __init__(self, device: "Device", name: str, synchronous: bool = False) -> None:
        self.device, self.name, self.synchronous = device, name, synchronous
        self.clock: Clock = {}
        self._queue: deque[tuple[float, Process]] = deque()
        self._worker: simpy.Process | None = None

    def __enter__(self) -> "Stream":
        self.device.__enter__()
        self.device.scheduler.open_streams.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.device.scheduler.open_streams.pop()
        self.device.__exit__()

    def __repr__(self) -> str:
        return f"stream '{self.name}' of device {self.device.index}"

    @property
    def handle(self) -> int:
        """The number by which pyACL knows the stream."""
        return id(self)

    def record(self) -> Event:
        """Return an event that is reached when all that has been submitted so far has ended."""
        event = Event(self)

        def reach() -> Process:
            event.reached.succeed(self.device.env.now)
            yield from ()

        self._enqueue(reach())
        return event

    def wait(self, event: Event) -> None:
        """Hold back what is submitted from now on until `event` is reached."""
        if not isinstance(event, Event) or event.stream.device.env is not self.device.env:
            raise InputError("a stream waits for an event that `record` returned on a stream of the same cluster")
        merge(self.clock, event.clock)
        self._enqueue(reached for reached in [event.reached])

    def synchronize(self) -> None:
        self.record().synchronize()

    def replay(self, run: Run, name: str | None = None) -> list[Activity]:
        """Queue the launches of a finished run again, without simulating their instructions.

        Each holds its cores and its mean load on L2 and DRAM. It takes its old time, or more under contention.
        """
        scheduler = self.device.scheduler
        if not isinstance(run, Run) or run.chip.clock_mhz != self.device.chip.clock_mhz:
            raise InputError(f"replay takes a Run that was made on this device's chip, {self.device.chip.name}")
        activities = []
        for part in run.parts:
            footprint, cores = scheduler.summary(part)
            work = functools.partial(_occupy, footprint, self.device)
            activities.append(self.submit("kernel", name or part.name, work, cores=cores))
            activities[-1].run = part
        return activities

    def copy(self, dst: Any, src: Any) -> Activity:
        """Copy an array. Those from a device's `malloc` lie on that device, and all others on the host."""
        if not (is_array(dst) and is_array(src)) or (dst.shape, dst.dtype) != (src.shape, src.dtype):
            shown = (f"{a.dtype}{list(a.shape)}" if is_array(a) else type(a).__name__ for a in (dst, src))
            raise InputError("copy takes two arrays of one shape and type, but got " + " and ".join(shown))
        uses = [Use.of("dst", dst, True), Use.of("src", src, False)]
        if not self.device.timing_only and (isinstance(dst, Placeholder) or isinstance(src, Placeholder)):
            raise InputError("a placeholder has no values to copy; use timing_only=True, or pass arrays")
        size_bytes = uses[0].argument.size_bytes
        name, work = self.device.cluster.plan_copy(dst, src, size_bytes)
        activity = self.submit("copy", name, work, uses=uses, size_bytes=size_bytes)
        if not self.device.timing_only:
            dst[...] = src
        return activity

    def fill(self, dst: Any, value: Any) -> Activity:
        """Set every element of an array on the device, which takes as long as a copy within it."""
        if dst not in self.device.heap:
            raise InputError(f"fill takes an array from the malloc of device {self.device.index}")
        use = Use.of("dst", dst, True)
        _, work = self.device.cluster.plan_copy(dst, dst, use.argument.size_bytes)
        activity = self.submit("copy", "fill", work, uses=[use], size_bytes=use.argument.size_bytes)
        if not self.device.timing_only:
            dst[...] = value
        return activity

    def hold(self, name: str, time_us: float) -> Activity:
        """Queue a task of known duration, which takes neither cores nor bandwidth."""
        cycles = _duration(time_us) * self.device.chip.clock_mhz
        return self.submit("kernel", name, functools.partial(self.device.cluster.links.carry, [], cycles, []))

    def launch(self, launch: Launch, traces: list[Trace], placed: list[ArrayAddress], warnings: list[Finding]) -> Run:
        run, running = QueuedRun(launch, self, warnings), self.device.cluster.running
        del run.schedule, run.execution

        def work() -> Process:
            task, run.execution = self.device.start(launch, traces, placed)
            run.started_at = task.started
            running.append(task)
            yield task.process
            running.remove(task)
            run.schedule = task.schedule()

        cores = self.device.scheduler.count(core for trace in traces for core in trace.cores)
        self.submit("kernel", run.name, work, cores=cores, uses=[*kernel_uses(launch.arrays, traces)]).run = run
        run.ended = self.record()
        return run

    def submit(
        self, kind: str, name: str, work: Callable[[], Process], *, cores: Iterable[tuple[simpy.Container, int]] = (),
        uses: Sequence[Use] = (), size_bytes: int = 0, wait: bool = True,
    ) -> Activity:  # fmt: skip
        """Queue a task, at the host's cost of dispatching it. `work` runs once it has its cores."""
        device, cluster = self.device, self.device.cluster
        cluster.ordering.check(self, name, uses)
        self.clock[self] = self.clock.get(self, 0) + 1
        cluster.ordering.note(self, name, uses)
        activity = Activity(device.index, self.name, kind, name, size_bytes)
        host = cluster.system.host
        if not device.scheduler.in_graph:
            device.scheduler.host_work(host.collective_us if kind == "collective" else host.launch_us, name)
        activity.submitted_us = max(device.scheduler.host_free_at, device.env.now) / device.chip.clock_mhz
        cluster.activities.append(activity)
        self._enqueue(self._run(activity, work, cores, host.task_gap_us))
        if self.synchronous and wait:
            self.synchronize()
        return activity

    def _run(
        self,
        activity: Activity,
        work: Callable[[], Process],
        cores: Iterable[tuple[simpy.Container, int]],
        gap_us: float,
    ) -> Process:
        env, clock_mhz = self.device.env, self.device.chip.clock_mhz
        yield env.timeout(gap_us * clock_mhz)
        for pool, count in cores:
            yield pool.get(count)
        activity.start_us = env.now / clock_mhz
        yield from work()
        activity.end_us = env.now / clock_mhz
        for pool, count in cores:
            pool.put(count)

    def _enqueue(self, steps: Process) -> None:
        self._queue.append((self.device.scheduler.host_free_at, steps))
        if self._worker is None:
            self._worker = self.device.env.process(self._work())

    def _work(self) -> Process:
        env = self.device.env
        while self._queue:
            submitted, steps = self._queue.popleft()
            if submitted > env.now:
                yield env.timeout(submitted - env.now)
            yield from steps
        self._worker = None


def _duration(time_us: float) -> float:
    if not 0 <= time_us < math.inf:
        raise InputError(f"a duration is zero or more microseconds, not {time_us!r}")
    return time_us


def _occupy(footprint: Footprint, device: "Device") -> Process:
    yield footprint.occupy(device.memory)


class Scheduler:
    """One device's streams and free cores, and the host thread that feeds it.

    A kernel starts when all the cores that it needs are free; kernels get them in the order in which they ask.
    """

    def __init__(self, device: "Device") -> None:
        self.device, chip = device, device.chip
        self.streams = [Stream(device, "default", synchronous=True)]
        self.open_streams = self.streams[:1]
        self.host_free_at = 0.0
        self.in_graph = False
        self._ai_cores = simpy.Container(device.env, chip.cube_cores, chip.cube_cores)
        self._vector_cores = simpy.Container(device.env, chip.vector_cores, chip.vector_cores)
        self._summaries: weakref.WeakKeyDictionary[Schedule, Any] = weakref.WeakKeyDictionary()

    def create_stream(self, name: str | None) -> Stream:
        name = f"stream {len(self.streams)}" if name is None else str(name)
        if name in ("host", *(stream.name for stream in self.streams)):
            raise InputError(f"device {self.device.index} already uses the name '{name}'; give the stream another")
        self.streams.append(Stream(self.device, name))
        return self.streams[-1]

    def choose(self, stream: Any) -> Stream:
        """Return the stream that was given, or else the innermost open one."""
        if not stream:
            return self.open_streams[-1]
        if isinstance(stream, int):
            stream = next((known for known in self.streams if known.handle == stream), stream)
        if not isinstance(stream, Stream) or stream.device is not self.device:
            raise InputError(
                f"expected a stream of device {self.device.index}, made by its stream(), but got {stream!r}"
            )
        return stream

    def host_work(self, time_us: float, name: str) -> None:
        clock_mhz, start = self.device.chip.clock_mhz, max(self.host_free_at, self.device.env.now)
        self.host_free_at = start + _duration(time_us) * clock_mhz
        activity = Activity(self.device.index, "host", "host", name)
        activity.submitted_us = activity.start_us = start / clock_mhz
        activity.end_us = activity.start_us + time_us
        self.device.cluster.activities.append(activity)

    @contextmanager
    def graph(self) -> Iterator[None]:
        nested, self.in_graph = self.in_graph, True
        if not nested:
            self.host_work(self.device.cluster.system.host.graph_launch_us, "graph")
        try:
            yield
        finally:
            self.in_graph = nested

    def count(self, cores: Iterable[Core]) -> list[tuple[simpy.Container, int]]:
        """Return how many cores of each pool these are. AI cores come first, so that waits cannot form a cycle."""
        kinds = [core.kind for core in set(cores)]
        vector = kinds.count(CoreKind.VECTOR)
        needs = [(self._ai_cores, len(kinds) - vector), (self._vector_cores, vector)]
        return [(pool, min(count, int(pool.capacity))) for pool, count in needs if count]

    def summary(self, run: Run) -> tuple[Footprint, list[tuple[simpy.Container, int]]]:
        schedule = run.schedule
        if schedule not in self._summaries:
            cores = self.count(core for group in schedule.groups for core in group.cores)
            self._summaries[schedule] = Footprint.of(self.device.chip, schedule), cores
        return self._summaries[schedule]
