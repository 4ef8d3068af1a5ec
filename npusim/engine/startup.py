"""What a launch costs beside its instructions: the task's start, the cores' start, and the fetch of their code."""

import dataclasses
from collections import Counter, OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from npusim.hardware import Chip
from npusim.isa.op import Op, Pipe
from npusim.isa.traits import CODE_FETCH, CODE_TURN
from npusim.trace.traces import Repeat, Stretch, Trace

_WORD_BYTES = 8
# Cores ask for several lines of code at once, so even the first one to go on has waited half as long as the last.
_UNSHARED_WAIT = 0.5


class StartUp(NamedTuple):
    launch_cycles: float  # from the task's start until its last core starts
    spread_cycles: float  # by which the first core gets to the kernel's first line before the last
    core_cycles: float  # that each core then spends before the kernel's first line
    bodies: Mapping[Stretch, Stretch]  # for that of each trace, the same with its waits for code and for cold data


class CodeCache:
    """Which kernel's code the cores have. It lasts from launch to launch."""

    def __init__(self) -> None:
        self._code: Hashable = None
        self.has_next = False  # whether they also have the code of the next kernel, whichever it is

    def fetch(self, traces: Sequence[Trace]) -> bool:
        """Give the cores a kernel's code, and return whether they had it already."""
        code = frozenset((op.line, op.name) for trace in traces for op in trace.body.counts)
        cached = self.has_next or code == self._code
        self._code, self.has_next = code, False
        return cached


def start_up(chip: Chip, traces: Sequence[Trace], argument_bytes: int, ran_before: bool) -> StartUp:
    """A kernel that `ran_before` finds its code in the cores, and what its scalar unit reads in L2."""
    launch, cores = chip.launch, Counter(core.kind for trace in traces for core in trace.cores)
    arguments_cycles = argument_bytes / _WORD_BYTES * launch.argument_word_cycles
    kinds = {trace.body: trace.cores[0].kind for trace in traces}
    turns = {kind: 0 if ran_before else _turns_cycles(chip, count) for kind, count in cores.items()}
    return StartUp(
        launch_cycles=(launch.task_us + launch.per_core_us * cores.total()) * chip.clock_mhz,
        spread_cycles=launch.per_core_us * (cores.total() - 1) * chip.clock_mhz + _UNSHARED_WAIT * max(turns.values()),
        core_cycles=launch.core_start_cycles + arguments_cycles + (len(cores) > 1) * launch.mixed_start_cycles,
        bodies={body: _with_waits(chip, body, turns[kind], ran_before) for body, kind in kinds.items()},
    )


def code_bytes(body: Stretch) -> int:
    """Return the size of the code that a stretch runs."""
    return sum({op.call_site: op.code_bytes for op in body.counts if op.code_bytes}.values())


def _turns_cycles(chip: Chip, cores: int) -> float:
    """The cores take turns at the first fill. That leaves them apart, so they do not meet at the later ones."""
    return (cores - 1) * chip.instruction_cache.turn_us * chip.clock_mhz


def _with_waits(chip: Chip, body: Stretch, turns_cycles: float, ran_before: bool) -> Stretch:
    cache = _InstructionCache(chip, ran_before)
    if ran_before:
        return body if code_bytes(body) <= cache.capacity else Stretch(cache.run(body))
    turns = [Op(CODE_TURN, Pipe.S, busy=turns_cycles, line=next(reversed(body.counts)).line)] if turns_cycles else []
    run = cache.run_once_each if code_bytes(body) <= cache.capacity else cache.run
    return Stretch((*turns, *run(_with_cold_data(body, chip.scalar.cold_miss_cycles))))


def _with_cold_data(body: Stretch, cycles_per_miss: float) -> Stretch:
    """Make each miss in the scalar data cache miss L2 too."""
    slower = {
        op: dataclasses.replace(op, issue=op.issue + op.data_misses * cycles_per_miss)
        for op in body.counts
        if op.data_misses
    }
    return body.replacing(slower)


class _InstructionCache:
    """One core's. It keeps the code of the calls that ran last."""

    def __init__(self, chip: Chip, is_in_l2: bool) -> None:
        self._settings, self._is_in_l2 = chip.instruction_cache, is_in_l2
        self.capacity = self._settings.size_kib * 1024
        self._held: OrderedDict[int, int] = OrderedDict()  # bytes by call site, least recently run first
        self._free_bytes = self.capacity
        self._fetched: set[int] = set()
        self._fill: Op | None = None  # the latest, which brings further code along until it is full
        self._fill_bytes = 0

    def run(self, stretch: Stretch) -> tuple[Op | Repeat, ...]:
        """Return the stretch's items, with an op before each that has to wait for its code."""
        items: list[Op | Repeat] = []
        self._fill = None
        for item in stretch.items:
            if isinstance(item, Op):
                if item.code_bytes:
                    self._fetch(item, items)
                items.append(item)
            elif code_bytes(item.body) <= self.capacity:
                for op in item.body.counts:
                    if op.code_bytes:
                        self._fetch(op, items)
                items.append(item)
            else:
                items += self.run(item.body)
                items.append(Repeat(Stretch(self.run(item.body)), item.times - 1))
        self._fill = None
        return tuple(items)

    def run_once_each(self, stretch: Stretch) -> tuple[Op | Repeat, ...]:
        """The same for code that fits, of which only an item's first run can wait. That is far quicker."""
        items: list[Op | Repeat] = []
        done = 0
        for item in stretch.item_counts:
            waits: list[Op | Repeat] = []
            for op in item.body.counts if isinstance(item, Repeat) else [item]:
                if op.code_bytes:
                    self._fetch(op, waits)
            if waits:
                place = stretch.items.index(item, done)
                items += [*stretch.items[done:place], *waits]
                done = place
        return (*items, *stretch.items[done:])

    def _fetch(self, op: Op, items: list[Op | Repeat]) -> None:
        if op.call_site in self._held:
            self._held.move_to_end(op.call_site)
            return
        settings = self._settings
        from_l2 = self._is_in_l2 or op.call_site in self._fetched
        fill_cycles = settings.fill_cycles if from_l2 else settings.cold_fill_cycles
        if fill_cycles:
            if self._fill is None or self._fill_bytes >= settings.fill_bytes:
                self._fill, self._fill_bytes = Op(CODE_FETCH, Pipe.S, line=op.line), 0
                items.append(self._fill)
            self._fill.busy += fill_cycles * op.code_bytes / settings.fill_bytes
            self._fill_bytes += op.code_bytes
        self._fetched.add(op.call_site)
        self._held[op.call_site] = op.code_bytes
        self._free_bytes -= op.code_bytes
        while self._free_bytes < 0:
            self._free_bytes += self._held.popitem(last=False)[1]
