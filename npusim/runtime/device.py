"""A simulated chip: its clock, its cache and its memory."""

import functools
import gc
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import simpy

from npusim.engine.l2.fast import FastL2
from npusim.engine.l2.model import Allocation, L2Model
from npusim.engine.memory import MemorySystem
from npusim.engine.task import Task
from npusim.engine.traffic import ArrayAddress, find_demands
from npusim.errors import InputError, KernelError, unknown_name
from npusim.hardware import DEFAULT_CHIP, ChipLike, load_chip
from npusim.result.run import Run
from npusim.runtime.arrays import Argument, Placeholder, to_argument
from npusim.runtime.launch import Execution, Launch
from npusim.trace.traces import Trace

if TYPE_CHECKING:
    from npusim.runtime.heap import Heap
    from npusim.runtime.streams import Scheduler, Stream
    from npusim.system.cluster import Cluster

_OPEN: ContextVar[tuple["Device", ...]] = ContextVar("devices", default=())


class Device:
    """Kernels launched inside `with Device(...)` run on it, one after another, and find L2 as the last left it.

    `timing_only` skips the numerics. With `cache="warm"` each launch finds L2 as a run of the same launch
    would leave it. `fold` simulates like cores once, and `shortcuts` does the same for the periods of steady
    loops. `hw` changes keys of the chip, such as {"dram.bandwidth_gb_s": 2000}.
    Kernels on streams overlap instead; see `stream`.
    """

    def __init__(
        self,
        chip: ChipLike = DEFAULT_CHIP,
        *,
        timing_only: bool = False,
        cache: Literal["cold", "warm"] = "cold",
        fold: bool = True,
        shortcuts: bool = True,
        hw: Mapping[str, Any] | None = None,
    ) -> None:
        if cache not in ("cold", "warm"):
            raise InputError(unknown_name("cache state", str(cache), ("cold", "warm")))
        self.chip = load_chip(chip, hw)
        self.timing_only, self.cache, self.fold, self.shortcuts = timing_only, cache, fold, shortcuts
        self.env = simpy.Environment()
        self.l2: L2Model = FastL2(self.chip)
        self.memory = MemorySystem(self.env, self.chip)
        self.on_launch: list[Any] = []  # called with each Run
        self.on_demands: list[Any] = []  # called with each launch's traces and demands, before it is scheduled
        self.print_warnings = True
        self._allocations: dict[int, tuple[Any, Allocation]] = {}
        self._allocated = 0
        self.index = 0  # among the cards of its cluster

    def __enter__(self) -> "Device":
        _OPEN.set((*_OPEN.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        opened = _OPEN.get()
        last = max((place for place, device in enumerate(opened) if device is self), default=len(opened))
        _OPEN.set(opened[:last] + opened[last + 1 :])

    @staticmethod
    def current() -> "Device":
        """Return the innermost open device, or else a fresh default one."""
        return Device.innermost() or Device()

    @staticmethod
    def innermost() -> "Device | None":
        return _OPEN.get()[-1] if _OPEN.get() else None

    def zeros(self, shape: Any, dtype: Any = "float16") -> Any:
        """Return an array for an operator's output or workspace: a placeholder if the device only times."""
        blank = Placeholder(shape, dtype)
        return blank if self.timing_only else np.zeros(blank.shape, blank.dtype)

    @contextmanager
    def record(self) -> Iterator[list[Run]]:
        """Collect the Run of each launch on this device inside the block."""
        runs: list[Run] = []
        self.on_launch.append(runs.append)
        try:
            yield runs
        finally:
            self.on_launch.remove(runs.append)

    def preload(self, array: Any, dirty: float = 0) -> None:
        """Put an array in L2, as a kernel would that has just read it, and written the share `dirty` of it."""
        self.l2.preload(self._place(to_argument("array", array)).allocation, dirty)

    def preload_code(self) -> None:
        """Give the cores the code of the next kernel that starts, as an earlier run of that kernel would have."""
        self.l2.has_next_code = True

    @functools.cached_property
    def cluster(self) -> "Cluster":
        """The cards that share this one's clock. A device made on its own is the only card of a server."""
        from npusim.system.cluster import Cluster

        return Cluster.around(self)

    @functools.cached_property
    def scheduler(self) -> "Scheduler":
        from npusim.runtime.streams import Scheduler

        return Scheduler(self)

    @functools.cached_property
    def heap(self) -> "Heap":
        """Device memory: what `malloc` has handed out, and the capacity."""
        from npusim.runtime.heap import Heap

        return Heap(self)

    def malloc(self, shape: Any, dtype: Any = "float16") -> Any:
        """Return zeros that count against the device's memory until they are freed or dropped."""
        return self.heap.allocate(shape, dtype)

    def free(self, array: Any) -> None:
        self.heap.free(array)

    def stream(self, name: str | None = None) -> "Stream":
        """Create a stream. Launch on it with `kernel[blocks, stream](...)`, or inside `with stream:`."""
        return self.scheduler.create_stream(name)

    def graph(self) -> AbstractContextManager[None]:
        """The host dispatches all that is submitted inside this block as one graph, for the cost of one launch."""
        return self.scheduler.graph()

    def host_work(self, time_us: float, name: str = "host") -> None:
        """Keep the host busy, so that what it submits next comes later."""
        self.scheduler.host_work(time_us, name)

    def synchronize(self) -> None:
        """Wait for all of the device's streams."""
        self.cluster.wait(self.scheduler.streams)

    def launch(self, launch: Launch, stream: Any = None) -> Run:
        """Compute, time and check one launch. If it fails, the arrays keep their old values."""
        queue = self.scheduler.choose(stream) if stream or vars(self).keys() & {"scheduler", "cluster"} else None
        with without_cycle_collection(), nullcontext() if self.timing_only else launch.global_memory() as gm:
            traces, warnings = launch.trace(self.chip, gm, self.fold, self.shortcuts)
            placed = [self._place(argument) for argument in launch.arrays]
            if queue:
                run: Run = queue.launch(launch, traces, placed, warnings)
            else:
                task, execution = self.start(launch, traces, placed)
                self.env.run()
                if not task.process.triggered:
                    raise KernelError([*warnings, task.deadlock()])
                run = Run(launch.program.name, self.chip, task.schedule(), warnings, launch.blocks)
                run.execution, run.started_at = execution, task.started
        for finding in warnings if self.print_warnings else ():
            print(finding, file=sys.stderr)
        for listener in self.on_launch:
            listener(run)
        return run

    def start(self, launch: Launch, traces: list[Trace], placed: list[ArrayAddress]) -> tuple[Task, Execution]:
        """Put a traced launch on the cores now, with L2 as it is."""
        warm = self.cache == "warm"
        numerics = not self.timing_only
        l2_before = self.l2.copy([array.allocation for array in placed])
        execution = Execution(launch, traces, placed, l2_before, warm, self.fold, self.shortcuts, numerics)
        tables = find_demands(self.chip, self.l2, placed, traces, warm)
        for listener in self.on_demands:
            listener(traces, tables)
        return Task(self.chip, self.memory, traces, tables, self.fold, self.shortcuts), execution

    def _place(self, argument: Argument) -> ArrayAddress:
        """Arrays get allocations in the order of their first use, so addresses repeat from run to run."""
        owner, allocation = self._allocations.get(id(argument.owner), (lambda: None, None))
        if allocation is None or owner() is not argument.owner:
            self._allocated += 1
            allocation = Allocation(self._allocated, argument.owner_bytes)
            self._allocations[id(argument.owner)] = (weakref.ref(argument.owner), allocation)
        return ArrayAddress(allocation, argument.offset)


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """A launch makes a great many small objects that all stay alive, which the collector would scan in vain."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
