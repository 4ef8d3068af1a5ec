"""The cards of a system on one clock, with the links between them and to the host."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import simpy

from npusim.engine.links import Links
from npusim.engine.memory import MemorySystem
from npusim.engine.pipes import Process
from npusim.engine.task import Task
from npusim.errors import InputError, KernelError
from npusim.hardware import ChipLike
from npusim.hardware.system import DEFAULT_SYSTEM, SystemLike, load_system, system_of
from npusim.runtime.device import Device
from npusim.runtime.ordering import Clock, Ordering
from npusim.runtime.streams import Activity, Stream
from npusim.system.collectives.communicator import Communicator
from npusim.system.collectives.timing import link_between, ports

if TYPE_CHECKING:
    import pandas as pd


class Cluster:
    """The devices of a system, such as "8x910b". Other options are those of Device.

    With `like_cards`, every card is taken to do the same work at the same time. Only the first is simulated,
    so `devices` has one entry, and nothing is computed.
    """

    def __init__(
        self, system: SystemLike = DEFAULT_SYSTEM, *, chip: ChipLike | None = None, like_cards: bool = False,
        hw: Mapping[str, Any] | None = None, **options: Any,
    ) -> None:  # fmt: skip
        self.system, self.like_cards = load_system(system, chip, hw), like_cards
        self.chip, self.env = self.system.chip, simpy.Environment()
        self.activities: list[Activity] = []  # in the order of submission
        self.running: list[Task] = []
        self.ordering = Ordering()
        self.links = Links(self.env, self.chip)
        options["timing_only"] = like_cards or options.get("timing_only", False)
        self.devices = [Device(self.chip, **options) for _ in range(1 if like_cards else self.system.cards)]
        for index, device in enumerate(self.devices):
            device.index, device.cluster = index, self
            device.env, device.memory = self.env, MemorySystem(self.env, self.chip)

    @classmethod
    def around(cls, device: Device) -> "Cluster":
        cluster = cls(system_of(device.chip))
        cluster.devices, cluster.env, cluster.links = [device], device.env, Links(device.env, device.chip)
        return cluster

    def __repr__(self) -> str:
        return f"Cluster({self.system.name!r})"

    def communicator(self, cards: Iterable[int] | None = None) -> Communicator:
        """Return a group for collectives, of all cards or of those given in the order of their ranks."""
        return Communicator(self, list(range(self.system.cards) if cards is None else cards))

    @contextmanager
    def graph(self) -> Iterator[None]:
        """Device.graph on every card."""
        with ExitStack() as stack:
            for device in self.devices:
                stack.enter_context(device.graph())
            yield

    def synchronize(self) -> None:
        self.wait([stream for device in self.devices for stream in device.scheduler.streams])

    @property
    def time_us(self) -> float:
        """The time at which all that has been submitted has ended. Reading it waits for that."""
        self.synchronize()
        return float(self.env.now / self.chip.clock_mhz)

    @property
    def timeline(self) -> "pd.DataFrame":
        """A row for each task, and each piece of host work, by device and stream."""
        from npusim.views import streams

        self.synchronize()
        return streams.timeline(self.activities)

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the timeline, and return the axes. Options: `devices`, `start_us` and `end_us`."""
        from npusim.views import streams

        return streams.plot(self.timeline, ax, **options)

    def wait(self, streams: Sequence[Stream]) -> None:
        for event in [stream.record() for stream in streams]:
            event.synchronize()

    def wait_for(self, event: simpy.Event, clock: Clock) -> None:
        """Simulate until `event`, which comes after the tasks that `clock` counts."""
        while not event.triggered:
            try:
                self.env.step()
            except simpy.core.EmptySchedule:
                raise KernelError([task.deadlock() for task in self.running]) from None
        self.ordering.host_has_seen(clock)

    def device_of(self, array: Any) -> Device | None:
        """Return the device whose `malloc` an array came from, or None if it lies on the host."""
        return next((device for device in self.devices if array in device.heap), None)

    def plan_copy(self, dst: Any, src: Any, size_bytes: int) -> tuple[str, Callable[[], Process]]:
        """Return a copy's name and its process, from where its arrays lie."""
        to, source = self.device_of(dst), self.device_of(src)
        host, links = self.system.host, []
        if to and to is source:
            name, latency_us, gb_s = "device copy", self.system.dma.copy_latency_us, self.system.dma.copy_gb_s
        elif to and source:
            link = link_between(self.system, source.index, to.index)
            name, latency_us, gb_s = "device to device", link.latency_us, min(link.link_gb_s, link.card_gb_s)
            links = ports(link, source.index, to.index)
        elif to:
            name, latency_us, gb_s = "host to device", host.copy_latency_us, host.to_device_gb_s
            links = [("pcie", "in", to.index)]
        elif source:
            name, latency_us, gb_s = "device to host", host.copy_latency_us, host.to_host_gb_s
            links = [("pcie", "out", source.index)]
        else:
            raise InputError("both arrays of the copy lie on the host; get one of them from a device's malloc")
        cycles = latency_us * self.chip.clock_mhz + size_bytes / self.chip.bytes_per_cycle(gb_s)
        traffic = [(device.memory, size_bytes) for device in (to, source) if device]
        return name, functools.partial(self.links.carry, links, cycles, traffic)
