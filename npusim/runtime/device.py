"""A simulated chip: its clock, its cache and its memory."""

import gc
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np
import simpy

from npusim.engine.cache import Allocation, L2Cache
from npusim.engine.memory import MemorySystem
from npusim.engine.task import Task
from npusim.engine.traffic import Placed, demands
from npusim.errors import InputError, KernelError, unknown_name
from npusim.hardware import DEFAULT_CHIP, ChipLike, load_chip
from npusim.runtime.arrays import Argument, Placeholder, to_argument
from npusim.runtime.launch import Execution, Launch
from npusim.runtime.run import Run

_OPEN: ContextVar[tuple["Device", ...]] = ContextVar("devices", default=())


class Device:
    """Kernels launched inside `with Device(...)` run on it, one after another, and find L2 as the last left it.

    `timing_only` skips the numerics. With `cache="warm"` each launch finds L2 as a run of the same launch
    would leave it. `fold` simulates like cores once, and `shortcuts` does the same for the periods of steady
    loops. `hw` changes keys of the chip, such as {"dram.bandwidth_gb_s": 2000}.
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
        self.l2 = L2Cache(self.chip)
        self.memory = MemorySystem(self.env, self.chip)
        self.on_launch: list[Any] = []  # called with each Run
        self.on_demands: list[Any] = []  # called with each launch's traces and demands, before it is scheduled
        self.print_warnings = True
        self._allocations: dict[int, tuple[Any, Allocation]] = {}
        self._allocated = 0

    def __enter__(self) -> "Device":
        _OPEN.set((*_OPEN.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _OPEN.set(_OPEN.get()[:-1])

    @staticmethod
    def current() -> "Device":
        """Return the innermost open device, or else a fresh default one."""
        return _OPEN.get()[-1] if _OPEN.get() else Device()

    def zeros(self, shape: Any, dtype: Any = "float16") -> Any:
        """Return an array for an operator's output or workspace: a placeholder if the device only times."""
        blank = Placeholder(shape, dtype)
        return blank if self.timing_only else np.zeros(blank.shape, blank.dtype)

    def preload(self, array: Any, dirty: float = 0) -> None:
        """Put an array in L2, as a kernel would that has just read it, and written the share `dirty` of it."""
        self.l2.place(self._place(to_argument("array", array)).allocation, dirty)

    def launch(self, launch: Launch, stream: Any = None) -> Run:
        """Compute, time and check one launch. If it fails, the arrays keep their old values."""
        chip = self.chip
        with _without_cycle_collection(), nullcontext() if self.timing_only else launch.global_memory() as gm:
            traces, warnings = launch.trace(chip, gm, self.fold, self.shortcuts)
            placed = [self._place(argument) for argument in launch.arrays]
            warm = self.cache == "warm"
            execution = Execution(
                launch, traces, placed, self.l2.copy(), warm, self.fold, self.shortcuts, gm is not None
            )
            tables = demands(chip, self.l2, placed, traces, warm)
            for listener in self.on_demands:
                listener(traces, tables)
            task = Task(chip, self.memory, traces, tables, self.fold, self.shortcuts)
            self.env.run()
            if not task.process.triggered:
                raise KernelError([*warnings, task.deadlock()])
            run = Run(launch.program.name, chip, task.schedule(), warnings, launch.blocks)
            run.execution = execution
        for finding in warnings if self.print_warnings else ():
            print(finding, file=sys.stderr)
        for listener in self.on_launch:
            listener(run)
        return run

    def _place(self, argument: Argument) -> Placed:
        """Arrays get allocations in the order of their first use, so addresses repeat from run to run."""
        owner, allocation = self._allocations.get(id(argument.owner), (lambda: None, None))
        if allocation is None or owner() is not argument.owner:
            self._allocated += 1
            allocation = Allocation(self._allocated, argument.owner_bytes)
            self._allocations[id(argument.owner)] = (weakref.ref(argument.owner), allocation)
        return Placed(allocation, argument.offset)


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """A launch makes a great many small objects that all stay alive, which the collector would scan in vain."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
