"""Times a launch's traces again with something changed. Nothing is traced or computed again."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import simpy

from npusim.checks.hazards import find_hazards
from npusim.checks.order import Stuck
from npusim.engine.memory import MemorySystem
from npusim.engine.schedule import Schedule
from npusim.engine.task import Task
from npusim.engine.traffic import find_demands
from npusim.errors import InputError, KernelError, unknown_name
from npusim.hardware import Chip, load_chip
from npusim.isa.op import TRANSFER, WORK, Op, Pipe
from npusim.runtime.launch import Execution
from npusim.trace.traces import Repeat, Stretch, Trace
from npusim.views.advice import is_barrier, is_inserted
from npusim.views.stalls import releases_buffer

# Other keys shape the instructions, the tiling or what L2 held before, so they need a new run.
_RETIMABLE = ("dram.", "l2.bandwidth_gb_s", "l2.requests_per_ns", "launch.task_us", "launch.per_core_us")
_REMOVABLE = {
    "barriers": is_barrier,
    "auto-sync": is_inserted,
    "buffer waits": releases_buffer,
    "waits": lambda op: op.flag is not None or is_barrier(op),
}
_WITHOUT = ("bank conflicts", "latency", *_REMOVABLE)
_QUICK_EFFORT = 2**18
_MAX_CHECKED_OPS = 2**18  # for each group, in a run that did not have its races checked


class Change:
    """See Run.what_if. `ops` are those of the run, among which a barrier's line is looked for."""

    def __init__(
        self, chip: Chip, ops: Iterable[Op], hw: Mapping[str, Any] | None = None, warm: bool = False,
        speed: Mapping[str, float] | None = None, without: str | int | Iterable[str | int] = (),
    ) -> None:  # fmt: skip
        for key in hw or ():
            if not key.startswith(_RETIMABLE):
                keys = ", ".join(_RETIMABLE).replace(".,", ".*,")
                raise InputError(f"what_if can change {keys}; for '{key}', run again with hw=")
        self.warm, self.speed = warm, {_pipe(name): factor for name, factor in (speed or {}).items()}
        if not all(isinstance(factor, int | float) and 1e-3 <= factor <= 1e6 for factor in self.speed.values()):
            raise InputError(f"a pipe's speed is a factor from 0.001 to 1e6, but got {speed}")
        self.without = {str(name).strip() for name in ([without] if isinstance(without, str | int) else without)}
        self.chip = load_chip(chip, {**(hw or {}), **({"dram.latency_cycles": 0} if "latency" in self.without else {})})
        self._changes_memory = bool(hw) or warm or "latency" in self.without
        barriers = {str(op.line): op.line for op in ops if is_barrier(op)}
        for name in self.without.difference(_WITHOUT):
            if not any(name in (text, str(line.number)) for text, line in barriers.items()):
                raise InputError(unknown_name("thing to do without", name, [*_WITHOUT, *barriers]))

    def schedule(self, execution: Execution, plain: list[Any] | None = None) -> Schedule:
        """`plain` carries the execution's unchanged memory demands from one change to the next."""
        env, traces = simpy.Environment(), self._traces(execution)
        moves_faster = any(op.pipe in self.speed for trace in traces for op in trace.transfer_ops)
        known = [] if plain is None or self._changes_memory or moves_faster else plain
        if not known:
            warm = self.warm or execution.warm
            known.append(find_demands(self.chip, execution.l2_before.copy(), execution.placed, traces, warm))
        task = Task(self.chip, MemorySystem(env, self.chip), traces, known[0], execution.fold, execution.shortcuts)
        env.run()
        if not task.process.triggered:
            raise KernelError([task.deadlock()])
        return task.schedule()

    def is_safe(self, execution: Execution) -> bool | None:
        """Whether the changed kernel has no new race, or None if a timing-only run cannot tell."""
        launch, longest = execution.launch, max(trace.body.size for trace in execution.traces)
        if not execution.numerics and (launch.program.scalar_accesses or longest > _MAX_CHECKED_OPS):
            return None

        def errors(traces: list[Trace]) -> set[object]:
            findings = find_hazards(launch.record(self.chip, traces), launch.policy, True)
            return {finding.lines for finding in findings if finding.severity == "error"}

        try:
            found = errors(self._traces(execution))
        except Stuck:
            return False
        return not found or found <= errors(execution.traces)  # such as a moved-back tail, which only values excuse

    def _traces(self, execution: Execution) -> list[Trace]:
        edit = functools.cache(self._edit)

        @functools.cache
        def rewrite(stretch: Stretch) -> Stretch:
            return Stretch(
                tuple(Repeat(rewrite(i.body), i.times) if isinstance(i, Repeat) else edit(i) for i in stretch.items)
            )

        return [
            dataclasses.replace(trace, body=rewrite(trace.body), transfer_ops=list(map(edit, trace.transfer_ops)))
            for trace in execution.traces
        ]

    def _edit(self, original: Op) -> Op:
        op = dataclasses.replace(original, issue=original.issue / self.speed.get(Pipe.S, 1))
        if any(name in self.without and test(op) for name, test in _REMOVABLE.items()) or (
            is_barrier(op) and self.without & {str(op.line), str(op.line.number)}
        ):
            # The scalar code that led up to it still runs.
            return Op("scalar", Pipe.S, issue=max(op.issue - self.chip.scalar.issue_cycles, 0), line=op.line)
        if "bank conflicts" in self.without:
            op.busy, op.conflict = op.busy - op.conflict, 0
        if "latency" in self.without and op.kind in (WORK, TRANSFER):
            op.latency = 0
        factor = self.speed.get(op.pipe, 1)
        op.busy, op.conflict = op.busy / factor, op.conflict / factor
        if op.route and factor != 1:
            path = op.route.path
            rates = {
                key: rate * factor
                for key in ("bytes_per_cycle", "miss_bytes_per_cycle")
                if (rate := getattr(path, key))
            }
            op.route = op.route._replace(
                path=path.model_copy(update=rates),
                request_cycles=op.route.request_cycles / factor,
                unaligned_row_cycles=op.route.unaligned_row_cycles / factor,
            )
        return op


class Simulator:
    """Times the launches of a run again, one after another, and remembers the answers."""

    def __init__(self, chip: Chip, executions: list[Execution], rows: int) -> None:
        self.chip, self.executions = chip, executions
        transfers = sum(trace.addresses.size for execution in executions for trace in execution.traces)
        self.effort = rows + transfers // 4 + 500 * len(executions)  # of one rerun, in simulated instructions
        self._cycles: dict[str, float] = {}

    def change(self, **changes: Any) -> Change:
        ops = (op for execution in self.executions for trace in execution.traces for op in trace.body.counts)
        return Change(self.chip, ops, **changes)

    @property
    def quick(self) -> bool:
        """Whether a dozen reruns would take no more than seconds, or have been made already."""
        return len(self._cycles) > 1 or self.effort <= _QUICK_EFFORT

    def speedups(self, changes: Sequence[Mapping[str, Any]]) -> list[float]:
        """Each is against a rerun with no change, which differs from the run itself if that shared the chip.

        A change that makes the kernel hang, such as dropping one side of a sync_all, gives NaN.
        """
        new = {repr(c): self.change(**c) for c in ({}, *changes) if repr(c) not in self._cycles}
        cycles = dict.fromkeys(new, 0.0)
        for execution in self.executions:
            plain: list[Any] = []
            for key, change in new.items():
                try:
                    cycles[key] += change.schedule(execution, plain).cycles
                except KernelError:
                    cycles[key] = math.nan
        self._cycles |= cycles
        return [self._cycles["{}"] / self._cycles[repr(c)] for c in changes]

    def is_safe(self, **changes: Any) -> bool | None:
        verdicts = set(map(self.change(**changes).is_safe, self.executions))
        return False if False in verdicts else None if None in verdicts else True


def _pipe(name: str) -> Pipe:
    pipes = {pipe.value.lower(): pipe for pipe in Pipe}
    if str(name).lower() not in pipes:
        raise InputError(unknown_name("pipe", str(name), Pipe))
    return pipes[str(name).lower()]
