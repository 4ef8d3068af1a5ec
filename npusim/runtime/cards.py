"""What streams share: the cores, memory and host thread of each card, and one clock for all cards."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import simpy

from npusim.engine.cores import ChipState
from npusim.engine.links import Links
from npusim.engine.task import KernelTask, simulate_until
from npusim.errors import InputError
from npusim.hardware.system import System
from npusim.isa.op import CoreKind
from npusim.isa.sync import Core
from npusim.runtime.arrays import HostArray
from npusim.runtime.dispatch import Activity, HostThread, QueuePoint, TaskQueue
from npusim.runtime.heap import Heap
from npusim.runtime.ordering import RaceDetector
from npusim.runtime.value_history import ValueHistory

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

CoreNeeds = Sequence[tuple[simpy.Container, int]]  # so many cores from each pool


class Card:
    """A kernel starts when all the cores that it needs are free. Kernels get them in the order in which they ask."""

    def __init__(self, index: int, state: ChipState, heap: Heap, host: HostThread) -> None:
        self.index, self.memory, self.heap, self.host = index, state.memory, heap, host
        self.queues: list[TaskQueue] = []  # one for each stream
        self._ai_cores = simpy.Container(state.env, state.chip.cube_cores, state.chip.cube_cores)
        aiv_cores = max(1, state.chip.aiv_cores)  # simpy has no empty pool
        self._vector_cores = simpy.Container(state.env, aiv_cores, aiv_cores)
        dvpp = state.chip.dvpp
        counts = {
            "ai_cpu": state.chip.ai_cpu.cores, "jpeg_decoder": dvpp.jpeg_decoders, "video_decoder": dvpp.video_decoders,
            "resizer": dvpp.resizers,
        }  # fmt: skip
        # What the tasks of each kind share, other than kernels.
        self.units = {kind: simpy.Container(state.env, count, count) for kind, count in counts.items()}
        self.units["aipp"] = self._ai_cores

    def needs_of(self, cores: Iterable[Core]) -> CoreNeeds:
        """AI cores come first, so that waits cannot form a cycle."""
        kinds = [core.kind for core in set(cores)]
        vector = kinds.count(CoreKind.VECTOR)
        needs = [(self._ai_cores, len(kinds) - vector), (self._vector_cores, vector)]
        return [(pool, min(count, int(pool.capacity))) for pool, count in needs if count]


class BaseCluster:
    """Cards on one clock, with their links and their timeline. `npusim.Cluster` adds devices and collectives.

    With `like_cards`, one card is simulated, and stands for all of the system's.
    """

    def __init__(self, system: System, env: simpy.Environment | None = None, like_cards: bool = False) -> None:
        self.system, self.chip, self.like_cards = system, system.chip, like_cards
        self.env = env or simpy.Environment()
        self.simulated_cards = 1 if like_cards else system.cards
        self.cards: list[Card] = []
        self.values = ValueHistory()  # of all cards, since copies cross them
        self.links = Links(self.env, self.chip)
        self.races = RaceDetector()
        self.activities: list[Activity] = []  # in the order of submission
        self.running: list[KernelTask] = []

    def __repr__(self) -> str:
        return f"Cluster({self.system.name!r})"

    def add_card(self, state: ChipState, heap: Heap) -> Card:
        index = len(self.cards)
        if index == self.simulated_cards:
            raise InputError(f"{self} has all its cards already; use one of its `devices`")
        self.cards.append(Card(index, state, heap, HostThread(self.env, self.system, index, self.activities)))
        return self.cards[index]

    def card_of(self, array: HostArray) -> Card | None:
        """Return the card whose `malloc` an array came from, or None if it lies on the host."""
        return next((card for card in self.cards if array in card.heap), None)

    @contextmanager
    def graph(self) -> Iterator[None]:
        """Device.graph on every card."""
        with ExitStack() as stack:
            for card in self.cards:
                stack.enter_context(card.host.graph())
            yield

    def synchronize(self) -> None:
        self.drain(queue for card in self.cards for queue in card.queues)

    def drain(self, queues: Iterable[TaskQueue]) -> None:
        """Let the host wait for all that these queues hold."""
        for point in [queue.mark() for queue in queues]:
            self.wait_for(point)

    def wait_for(self, point: QueuePoint) -> None:
        simulate_until(self.env, point.reached, self.running)
        self.races.forget(point.after)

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

    def plot(
        self, ax: "Axes | None" = None, *, devices: int | Iterable[int] | None = None, start_us: float = 0.0,
        end_us: float | None = None,
    ) -> "Axes":  # fmt: skip
        """Draw the timeline, and return the axes."""
        from npusim.views import streams

        return streams.plot(self.timeline, ax, devices=devices, start_us=start_us, end_us=end_us)
