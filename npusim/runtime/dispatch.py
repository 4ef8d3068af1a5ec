"""How tasks reach a card: the host thread that dispatches them, and the queue of each stream."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import simpy

from npusim.engine.pipes import Process
from npusim.errors import InputError
from npusim.hardware.system import System
from npusim.runtime.ordering import VectorClock, merge


class Activity:
    """A task of a stream, or work of the host. Its times are NaN until it has run."""

    __slots__ = ("device", "end_us", "kind", "name", "size_bytes", "start_us", "stream", "submitted_us")

    def __init__(self, device: int, stream: str, kind: str, name: str, size_bytes: int = 0) -> None:
        self.device, self.stream, self.kind, self.name, self.size_bytes = device, stream, kind, name, size_bytes
        self.submitted_us = self.start_us = self.end_us = math.nan

    @property
    def time_us(self) -> float:
        return self.end_us - self.start_us

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name} on device {self.device}, {self.stream}: {self.time_us:,.2f} us>"


class HostThread:
    """Feeds one card, and runs ahead of it. Its work is added to `activities`."""

    def __init__(self, env: simpy.Environment, system: System, device: int, activities: list[Activity]) -> None:
        self._env, self._costs, self._clock_mhz = env, system.host, system.chip.clock_mhz
        self._device, self._activities = device, activities
        self.free_at = 0.0  # cycles
        self.in_graph = False

    @property
    def now_us(self) -> float:
        return max(self.free_at, self._env.now) / self._clock_mhz

    def work(self, time_us: float, name: str) -> None:
        activity = Activity(self._device, "host", "host", name)
        activity.submitted_us = activity.start_us = self.now_us
        self.free_at = max(self.free_at, self._env.now) + checked_duration(time_us) * self._clock_mhz
        activity.end_us = activity.start_us + time_us
        self._activities.append(activity)

    def dispatch(self, task: Activity) -> None:
        if not self.in_graph:
            self.work(self._costs.collective_us if task.kind == "collective" else self._costs.launch_us, task.name)
        task.submitted_us = self.now_us
        self._activities.append(task)

    @contextmanager
    def graph(self) -> Iterator[None]:
        nested, self.in_graph = self.in_graph, True
        if not nested:
            self.work(self._costs.graph_launch_us, "graph")
        try:
            yield
        finally:
            self.in_graph = nested


class QueuePoint(NamedTuple):
    """A place in a queue, with the tasks of all streams that are known to end before it."""

    reached: simpy.Event  # its value is the time, in cycles
    after: VectorClock


class TaskQueue:
    """Runs processes one after another, each no earlier than the host has dispatched it."""

    def __init__(self, env: simpy.Environment, host: HostThread) -> None:
        self._env, self._host = env, host
        self.after: VectorClock = {}  # what the next task is known to follow
        self._waiting: deque[tuple[float, Process]] = deque()
        self.busy = False

    def put(self, process: Process) -> None:
        self._waiting.append((self._host.free_at, process))
        if not self.busy:
            self.busy = True
            self._env.process(self._work())

    def mark(self) -> QueuePoint:
        """Return the point after all that has been put in so far."""
        point = QueuePoint(self._env.event(), dict(self.after))

        def reach() -> Process:
            point.reached.succeed(self._env.now)
            yield from ()

        self.put(reach())
        return point

    def wait_for(self, point: QueuePoint) -> None:
        """Hold back what is put in from now on until a point of another queue is reached."""

        def wait() -> Process:
            yield point.reached

        merge(self.after, point.after)
        self.put(wait())

    def _work(self) -> Process:
        while self._waiting:
            dispatched, process = self._waiting.popleft()
            if dispatched > self._env.now:
                yield self._env.timeout(dispatched - self._env.now)
            yield from process
        self.busy = False


def checked_duration(time_us: float) -> float:
    if not 0 <= time_us < math.inf:
        raise InputError(f"a duration is zero or more microseconds, not {time_us!r}")
    return time_us
