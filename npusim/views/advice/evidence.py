"""The facts about one launch from which its faults are told."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from npusim.engine.costs import DRAM, L2, MISSED_BYTES
from npusim.engine.schedule import GroupSchedule, Schedule
from npusim.errors import Line
from npusim.isa.op import BARRIER_ALL, SET, TRANSFER, WORK, Access, CoreKind, Memory, Op, Pipe, ceil_div
from npusim.views.advice.diagnosis import Buffers
from npusim.views.path import PathStep
from npusim.views.recorded_run import LaunchSpan, RecordedRun
from npusim.views.stalls import releases_buffer

_MOST_IN_TURN = 4  # parts of one tensor that still count as buffers, and not as rows

_Extent = tuple[Memory, int, int]


class Hold(NamedTuple):
    """A wait on the critical path that a kernel could do without, and the first work that it held back."""

    wait: Op
    work: Op


class Evidence:
    """`steps` are the critical path of the launch."""

    def __init__(self, run: RecordedRun, span: LaunchSpan, steps: Sequence[PathStep]) -> None:
        self.run, self.chip, self.span, self.steps = run, run.chip, span, steps
        self.schedule = Schedule(span.groups)
        self.cycles = span.end - span.start
        self.running = max(span.end - span.begin - span.start_up, 1)
        by_end = sorted(span.groups, key=lambda group: group.end)
        self.slowest = {group.cores[0].kind: group for group in by_end}
        self.cores = Counter(core.kind for group in span.groups for core in group.cores)
        # A mixed kernel has a block for each cube core.
        self.block_kind = CoreKind.CUBE if CoreKind.CUBE in self.cores else by_end[-1].cores[0].kind
        self.rounds = ceil_div(run.blocks, self.cores[self.block_kind])

    @functools.cached_property
    def counts(self) -> Counter[Op]:
        """How often the slowest core of each kind runs each op."""
        counts: Counter[Op] = Counter()
        for group in self.slowest.values():
            counts.update(dict(zip(group.ops, np.bincount(group.op_numbers + 1, group.weight)[1:].tolist())))
        return counts

    @functools.cached_property
    def calls(self) -> Counter[tuple[Line, str]]:
        """The same for each line and instruction, whatever its operands."""
        calls: Counter[tuple[Line, str]] = Counter()
        for op, count in self.counts.items():
            calls[op.line, op.name] += count
        return calls

    def times(self, op: Op) -> float:
        """Return how often a core makes an op's call in each of its blocks."""
        return self.calls[op.line, op.name] / self.rounds

    def times_per_flag(self, op: Op) -> float:
        """Return how often an op's call is made before its pipe passes anything on."""
        return self.calls[op.line, op.name] / self._flags_by_pipe[op.pipe]

    @functools.cached_property
    def _flags_by_pipe(self) -> dict[Pipe, float]:
        flags = [op for op in self.counts if op.kind in (SET, BARRIER_ALL)]
        return {
            pipe: max([1, *(self.calls[op.line, op.name] for op in flags if op.pipe is pipe or op.kind != SET)])
            for pipe in Pipe
        }

    @functools.cached_property
    def on_path(self) -> Counter[Op]:
        cycles: dict[Op, float] = defaultdict(float)
        for step in self.steps:
            cycles[step.op] += step.cycles * step.repeats
        return Counter(cycles)

    def path_cycles(self, test: Callable[[Op], object]) -> float:
        return sum(cycles for op, cycles in self.on_path.items() if test(op))

    def ranked(self, test: Callable[[Op], object]) -> list[Op]:
        """Return the ops that pass a test, those with most time on the critical path first."""
        return sorted(filter(test, {**self.counts, **self.on_path}), key=lambda op: -self.on_path[op])

    @functools.cached_property
    def holds(self) -> Counter[Hold]:
        """The path's cycles after each wait of the scalar unit or for a free buffer, up to the next such wait."""
        avoidable = functools.cache(lambda op: op.pipe is Pipe.S or releases_buffer(op))
        cycles: dict[Hold, float] = defaultdict(float)
        wait = work = None
        for step in self.steps:
            if nearest := next(filter(avoidable, step.waits), None):
                wait, work = nearest, None
            if work is None and step.pipe is not Pipe.S:
                work = step.op
            if wait and work:
                cycles[Hold(wait, work)] += step.cycles * step.repeats
        return Counter(cycles)

    def held(self, test: Callable[[Hold], object]) -> tuple[list[Hold], float]:
        """Return the holds that pass a test, the longest first, and the most that overlap could gain without them."""
        found = [hold for hold, _ in self.holds.most_common() if test(hold)]
        return found, min(sum(self.holds[hold] for hold in found), self.slack)

    @functools.cached_property
    def memory_cycles(self) -> float:
        return max(self.schedule.traffic(DRAM), self.schedule.traffic(L2))

    @functools.cached_property
    def slack(self) -> float:
        """By how much the launch outlasts its busiest pipe, L2 and DRAM."""
        busiest = max(cycles for group in self.slowest.values() for cycles in self._busy(group))
        return max(self.running - max(busiest, self.memory_cycles), 0)

    def _busy(self, group: GroupSchedule) -> Iterable[float]:
        return (cycles - self.span.start_up * (pipe is Pipe.S) for pipe, cycles in group.busy_cycles.items())

    def above_floor(self, changed: Callable[[Op], object]) -> float:
        """Return by how much the launch outlasts its bytes at DRAM, and the work of the ops that stay as they are."""
        work: dict[Pipe, float] = defaultdict(float)
        for op, count in self.counts.items():
            work[op.pipe] += op.busy * count * (op.kind == WORK and op.pipe is not Pipe.S and not changed(op))
        at_dram = self.schedule.traffic(MISSED_BYTES) / self.chip.bytes_per_cycle(self.chip.dram.bandwidth_gb_s)
        return max(self.running - max(at_dram, *work.values()), 0)

    @functools.cached_property
    def transfers(self) -> list[Op]:
        return self.ranked(lambda op: op.kind == TRANSFER and op.moving)

    @functools.cached_property
    def buffers(self) -> list[Buffers]:
        """Those that the kernel's own instructions use."""
        declared = {extent: op for op in self.counts for extent in op.reserves if not op.in_library}
        uses: dict[_Extent, list[tuple[Op, Access]]] = defaultdict(list)
        for op, access in self._local_accesses:
            uses[access.memory, access.base, access.end].append((op, access))
        queues: dict[object, list[tuple[Op, Access]]] = defaultdict(list)
        for extent, found in uses.items():
            owner = declared.get(extent)
            writers = frozenset(op.line for op, access in found if access.write)
            if owner or not all(op.in_library for op, _ in found):
                queues[owner if owner and len(owner.reserves) > 1 else (extent[0], writers, owner)] += found
        return [self._buffers(found, declared) for found in queues.values()]

    def _buffers(self, uses: list[tuple[Op, Access]], declared: dict[_Extent, Op]) -> Buffers:
        extents = {(access.memory, access.base, access.end) for _, access in uses}
        owner = next(filter(None, map(declared.get, sorted(extents))), None)
        starts: dict[Line, set[int]] = defaultdict(set)  # a line that fills parts of one tensor in turn
        for op, access in uses:
            if access.write and op.pipe is not Pipe.S and self.times_per_flag(op) <= 1:
                starts[op.line].add(access.start)
        in_turn = min(map(len, starts.values()), default=1)
        return Buffers(
            memory=uses[0][1].memory,
            number=max(len(owner.reserves) if owner else len(extents), in_turn if in_turn <= _MOST_IN_TURN else 1),
            size_bytes=sum(end - base for _, base, end in (owner.reserves if owner else extents)),
            used_bytes=covered_bytes(access for _, access in uses),
            writers=frozenset(op.pipe for op, access in uses if access.write),
            readers=frozenset(op.pipe for op, access in uses if not access.write),
            fillers=frozenset(op.line for op, access in uses if access.write),
            users=frozenset(op.line for op, _ in uses),
            declared=owner.line if owner else None,
        )

    @functools.cached_property
    def _local_accesses(self) -> list[tuple[Op, Access]]:
        accesses = ((op, access) for op in self.counts for access in (*op.accesses, op.moving))
        return [(op, access) for op, access in accesses if access and access.memory is not Memory.GM]

    def free_bytes(self, memory: Memory) -> int:
        reserved = [end for op in self.counts for own, _, end in op.reserves if own is memory and not op.in_library]
        used = [
            access.start + access.span if op.in_library else access.end
            for op, access in self._local_accesses
            if access.memory is memory
        ]
        return max(self.chip.buffer_bytes(memory) - max([0, *reserved, *used]), 0)

    def has_room(self, extra: Iterable[tuple[Memory, float]]) -> bool:
        """Return whether so many more bytes fit in each memory."""
        needed: dict[Memory, float] = defaultdict(float)
        for memory, size in extra:
            needed[memory] += size
        return all(size <= self.free_bytes(memory) for memory, size in needed.items())


def covered_bytes(accesses: Iterable[Access]) -> int:
    """Return how many bytes lie within the span of any access."""
    total = reached = 0
    for start, stop in sorted({(access.start, access.start + access.span) for access in accesses}):
        total += max(stop - max(start, reached), 0)
        reached = max(reached, stop)
    return total


def moved(op: Op) -> Access:
    assert op.moving
    return op.moving
