"""A simulated chip, and the one path by which a kernel is launched on it."""

import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypedDict

import simpy

from npusim.collector import without_cycle_collection
from npusim.engine import rehearsal
from npusim.engine.cores import ChipState
from npusim.engine.l2.model import Allocation
from npusim.engine.startup import CodeCache, StartUp, start_up
from npusim.engine.task import KernelTask, Prepared
from npusim.engine.traffic import ArrayAddress, Demands, LaunchTraffic
from npusim.errors import allowed_kinds
from npusim.hardware import DEFAULT_CHIP, ChipLike, load_chip
from npusim.hardware.system import system_of
from npusim.ir.printer import program_text
from npusim.ir.verifier import verify
from npusim.isa.dtypes import DataTypeLike
from npusim.isa.state import CoreState
from npusim.isa.sync import Core
from npusim.result.cache_states import starting_l2
from npusim.result.execution import CacheState, Execution, check_cache_state
from npusim.result.run import Run
from npusim.runtime import fresh_memory
from npusim.runtime.arrays import Argument, HostArray, Placeholder, ShapeLike, to_argument
from npusim.runtime.cards import BaseCluster
from npusim.runtime.heap import Heap
from npusim.runtime.launch import Launch
from npusim.runtime.streams import DeviceStreams, Stream
from npusim.runtime.value_history import ValueHistory
from npusim.trace.traces import Trace

_OPEN: ContextVar[tuple["Device", ...]] = ContextVar("devices", default=())


class DeviceOptions(TypedDict, total=False):
    """The keywords of Device that say how to simulate."""

    timing_only: bool
    cache: CacheState
    fold: bool
    shortcuts: bool
    allow: Iterable[str]


class Device:
    """Kernels launched inside `with Device(...)` run on it, one after another, and find L2 as the last left it.

    `timing_only` skips the numerics. L2 starts empty if `cache` is "cold", and full of other kernels' dirty data if
    it is "steady". If it is "warm", each launch finds L2 as a run of the same launch would leave it.
    `fold` simulates cores that do the same work once, and `shortcuts` does the same for the periods of steady loops.
    `hw` changes keys of the chip, such as {"dram.bandwidth_gb_s": 2000}. A Cluster passes itself as `cluster` to make
    its devices. Errors of the kinds in `allow` become warnings, where the run can go on.
    `dump_ir` prints each kernel's IR before its first launch.
    Kernels on streams overlap instead; see `stream`.
    """

    def __init__(
        self,
        chip: ChipLike = DEFAULT_CHIP,
        *,
        timing_only: bool = False,
        cache: CacheState = "cold",
        fold: bool = True,
        shortcuts: bool = True,
        hw: Mapping[str, object] | None = None,
        allow: str | Iterable[str] = (),
        dump_ir: bool = False,
        cluster: BaseCluster | None = None,
    ) -> None:
        check_cache_state(cache)
        self.chip = load_chip(chip, hw)
        self.timing_only, self.cache, self.fold, self.shortcuts = timing_only, cache, fold, shortcuts
        self.index = len(cluster.cards) if cluster else 0
        self.env = cluster.env if cluster else simpy.Environment()
        self.l2 = starting_l2(self.chip, cache)
        self._l2_is_used = False
        self._code_cache = CodeCache()
        self.heap = Heap(self.chip, self.index)
        self.values = cluster.values if cluster else ValueHistory()  # stays empty in a run with numerics
        self.on_launch: list[Callable[[Run], object]] = []
        self.on_demands: list[Callable[[list[Trace], StartUp, Demands], object]] = []  # called before a kernel starts
        self.print_warnings = True
        self.allow = allowed_kinds(allow)
        self._left: dict[Core, CoreState] = {}  # the modes that kernels have left set
        self._dumped: set[str] | None = set() if dump_ir else None
        self._state = ChipState(self.env, self.chip)
        self._allocations: dict[int, tuple[weakref.ref[HostArray], Allocation]] = {}
        self._allocation_count = 0
        self._streams = self._join(cluster) if cluster else None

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

    def launch(self, launch: Launch, stream: Stream | int | None = None) -> Run:
        """Compute, time and check one launch. If it fails, the arrays keep their old values."""
        # Until a device uses streams, it has no host and no queues, and a kernel starts as the last one ends.
        chosen = self.streams.choose(stream) if stream or self._streams else None
        if self._dumped is not None and (text := program_text(launch.program)) not in self._dumped:
            self._dumped.add(text)
            print(text, end="\n\n")
            verify(launch.program)
        name, numerics = launch.program.name, not self.timing_only
        launch.add_system_workspace(self.timing_only)
        with (
            without_cycle_collection(),
            launch.rewording(),
            launch.global_memory() if numerics else nullcontext(self.values.inputs(launch.arrays)) as memory,
        ):
            traced = launch.trace(self.chip, memory, self.fold, self.shortcuts, self.allow, self._left)
            traces, warnings, left, _ = traced
            addresses = [self._address(argument) for argument in launch.arrays]
            cache = None if self._l2_is_used and self.cache != "warm" else self.cache
            execution = Execution(launch, traces, addresses, cache, self.fold, self.shortcuts, numerics)
            execution.stream = id(chosen) if chosen else None
            self._l2_is_used = True
            prepare = functools.partial(self._prepare, execution)
            task = KernelTask(self._state, traces, prepare, self.fold, self.shortcuts, warnings)
            schedule = chosen.launch(name, task, launch.arrays) if chosen else task.run_alone()
        if self.timing_only:
            launch.note_in(self.values, traced)
        warnings, fresh_core = launch.reworded(warnings), CoreState()
        self._left = {core: state for core, state in (self._left | left).items() if state != fresh_core}
        run = Run(name, self.chip, schedule, warnings, launch.blocks, execution)
        for finding in warnings if self.print_warnings else ():
            print(finding, file=sys.stderr)
        for listener in self.on_launch:
            listener(run)
        return run

    @contextmanager
    def record(self) -> Iterator[list[Run]]:
        """Collect the Run of each launch on this device inside the block. It does not wait for those on streams."""
        runs: list[Run] = []
        self.on_launch.append(runs.append)
        try:
            yield runs
        finally:
            self.on_launch.remove(runs.append)

    def zeros(self, shape: ShapeLike, dtype: DataTypeLike = "float16") -> HostArray:
        """Return an array for an operator's output or workspace: a placeholder if the device only times."""
        return fresh_memory.allocate(Placeholder(shape, dtype), self.timing_only, "read back", zeroed=True)

    def empty(self, shape: ShapeLike, dtype: DataTypeLike = "float16") -> HostArray:
        """Return an array for an output. Its bytes count as never written until a kernel or the host writes them."""
        return fresh_memory.allocate(Placeholder(shape, dtype), self.timing_only)

    def workspace(self, shape: ShapeLike, dtype: DataTypeLike = "float16") -> HostArray:
        """Return never-written memory that only kernels use. They may leave padding in it, which stays unwritten."""
        return fresh_memory.allocate(Placeholder(shape, dtype), self.timing_only, "any")

    def malloc(self, shape: ShapeLike, dtype: DataTypeLike = "float16") -> HostArray:
        """Return never-written memory, which counts against the device's capacity until it is freed or dropped."""
        like = Placeholder(shape, dtype)
        return self.heap.allocate(like, lambda: fresh_memory.allocate(like, self.timing_only))

    def free(self, array: HostArray) -> None:
        self.heap.free(array)

    def preload(self, array: HostArray, dirty: float = 0) -> None:
        """Put an array in L2, as a kernel would that has just read it, and written the share `dirty` of it."""
        self.l2.preload(self._address(to_argument("array", array)).allocation, dirty)
        self._l2_is_used = True

    def preload_code(self) -> None:
        """Give the cores the code of the next kernel that starts, as an earlier run of that kernel would have."""
        self._code_cache.has_next = True

    @property
    def streams(self) -> DeviceStreams:
        """A device made on its own becomes the only card of a server when it first needs them."""
        if self._streams is None:
            self._streams = self._join(BaseCluster(system_of(self.chip), self.env))
        return self._streams

    @property
    def cluster(self) -> BaseCluster:
        """The cards that share this one's clock, with their timeline."""
        return self.streams.cluster

    def stream(self, name: str | None = None) -> Stream:
        """Create a stream. Launch on it with `kernel[blocks, stream](...)`, or inside `with stream:`."""
        return self.streams.create(name)

    def graph(self) -> AbstractContextManager[None]:
        """The host dispatches all that is submitted inside this block as one graph, for the cost of one launch."""
        return self.streams.card.host.graph()

    def host_work(self, time_us: float, name: str = "host") -> None:
        """Keep the host busy, so that what it submits next comes later."""
        self.streams.card.host.work(time_us, name)

    def synchronize(self) -> None:
        """Wait for all of the device's streams."""
        self.cluster.drain(self.streams.card.queues)

    def _join(self, cluster: BaseCluster) -> DeviceStreams:
        cluster.values = self.values
        return DeviceStreams(self, cluster, cluster.add_card(self._state, self.heap), not self.timing_only, self.allow)

    def _prepare(self, execution: Execution) -> Prepared:
        execution.l2_before = self.l2.copy([address.allocation for address in execution.addresses])
        execution.code_cached = self._code_cache.fetch(execution.traces) or execution.warm
        start = start_up(self.chip, execution.traces, execution.launch.program.argument_bytes, execution.code_cached)

        def on_demands(demands: Demands) -> None:
            for listener in self.on_demands:
                listener(execution.traces, start, demands)

        traffic = LaunchTraffic(self.chip, self.l2, execution.addresses, execution.traces, execution.warm)
        prepared, self.l2 = rehearsal.prepare(traffic, start, self.fold, self.shortcuts, on_demands)
        return prepared

    def _address(self, argument: Argument) -> ArrayAddress:
        """Arrays get allocations in the order of their first use, so addresses repeat from run to run."""
        owner, allocation = self._allocations.get(id(argument.owner), (lambda: None, None))
        if allocation is None or owner() is not argument.owner:
            self._allocation_count += 1
            allocation = Allocation(self._allocation_count, argument.owner_bytes)
            self._allocations[id(argument.owner)] = (weakref.ref(argument.owner), allocation)
        return ArrayAddress(allocation, argument.offset)
