"""Times a launch's traces again with something changed. Nothing is traced or computed again."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence

import simpy

from npusim.checks.hazards import find_hazards
from npusim.checks.order import Deadlocked
from npusim.engine import rehearsal
from npusim.engine.cores import ChipState
from npusim.engine.schedule import Schedule
from npusim.engine.startup import start_up
from npusim.engine.task import KernelTask, Prepared
from npusim.engine.traffic import Demands, LaunchTraffic
from npusim.errors import InputError, KernelError, Line, unknown_name
from npusim.hardware import Chip, load_chip
from npusim.isa.op import TRANSFER, WORK, Op, Pipe, Route
from npusim.isa.traits import SCALAR_CODE
from npusim.result.execution import Execution
from npusim.trace.traces import Trace
from npusim.views.advice import WhatIf, is_barrier, is_inserted
from npusim.views.stalls import releases_buffer

# Other keys shape the instructions, the tiling or what L2 held before, so they need a new run.
_RETIMABLE = ("dram.", "l2.bandwidth_gb_s", "l2.requests_per_ns", "launch.task_us", "launch.per_core_us")
_LATENCIES = ("l2.read_latency_cycles", "l2.write_latency_cycles", "dram.latency_cycles")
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
    """The arguments of Run.what_if, checked. `barriers` are the lines of the run's barriers."""

    def __init__(
        self, chip: Chip, barriers: Sequence[Line], hw: Mapping[str, object] | None = None, warm: bool = False,
        speed: Mapping[str, float] | None = None, without: str | int | Iterable[str | int] = (),
    ) -> None:  # fmt: skip
        _check_retimable(hw or {})
        self.warm, self.speed, self.without = warm, _pipe_speeds(speed or {}), _removals(without, barriers)
        self.chip = load_chip(chip, {**(hw or {}), **dict.fromkeys(_LATENCIES if "latency" in self.without else (), 0)})
        self._changes_memory = bool(hw) or warm or "latency" in self.without

    def schedule(self, execution: Execution, shared: dict[Execution, Demands] | None = None) -> Schedule:
        """Changes that leave the memory system alone have the same demands, which they keep in `shared`."""
        traces = self._traces(execution)
        moves_faster = any(op.pipe in self.speed for trace in traces for op in trace.transfer_ops)
        known = {} if shared is None or self._changes_memory or moves_faster else shared

        def prepare() -> Prepared:
            ran_before = self.warm or execution.code_cached
            start = start_up(self.chip, traces, execution.launch.program.argument_bytes, ran_before)
            if execution in known:
                return Prepared(start, known[execution])
            warm = self.warm or execution.warm
            traffic = LaunchTraffic(self.chip, execution.l2_before, execution.addresses, traces, warm)
            prepared, _ = rehearsal.prepare(traffic, start, execution.fold, execution.shortcuts)
            known[execution] = prepared.demands
            return prepared

        state = ChipState(simpy.Environment(), self.chip)
        return KernelTask(state, traces, prepare, execution.fold, execution.shortcuts).run_alone()

    def is_safe(self, execution: Execution) -> bool | None:
        """Whether the changed kernel has no new race, or None if a timing-only run cannot tell."""
        launch, longest = execution.launch, max(trace.body.size for trace in execution.traces)
        if not execution.numerics and (launch.program.scalar_accesses or longest > _MAX_CHECKED_OPS):
            return None

        def errors(traces: list[Trace]) -> set[tuple[Line, ...]]:
            findings = find_hazards(launch.as_record(self.chip, traces), launch.policy, True)
            return {finding.lines for finding in findings if finding.severity == "error"}

        try:
            found = errors(self._traces(execution))
        except Deadlocked:
            return False
        return not found or found <= errors(execution.traces)  # such as a moved-back tail, which only values excuse

    def _traces(self, execution: Execution) -> list[Trace]:
        bodies = dict.fromkeys(trace.body for trace in execution.traces)
        edited = {op: self._edit(op) for op in dict.fromkeys(op for body in bodies for op in body.counts)}
        rewritten = {body: body.replacing(edited) for body in bodies}
        return [
            dataclasses.replace(
                trace, body=rewritten[trace.body], transfer_ops=[edited[op] for op in trace.transfer_ops]
            )
            for trace in execution.traces
        ]

    def _edit(self, original: Op) -> Op:
        op = dataclasses.replace(original, issue=original.issue / self.speed.get(Pipe.S, 1))
        if self._removes(op):  # the scalar code that led up to it still runs
            return Op(
                SCALAR_CODE, Pipe.S, issue=max(op.issue - self.chip.scalar.issue_cycles, 0), line=op.line,
                data_misses=op.data_misses, call_site=op.call_site, code_bytes=op.code_bytes,
            )  # fmt: skip
        if "bank conflicts" in self.without:
            op.busy, op.conflict = op.busy - op.conflict, 0
        if "latency" in self.without and op.kind in (WORK, TRANSFER):
            op.latency = 0
        factor = self.speed.get(op.pipe, 1)
        op.busy, op.conflict = op.busy / factor, op.conflict / factor
        if op.route and factor != 1:
            op.route = _faster(op.route, factor)
        return op

    def _removes(self, op: Op) -> bool:
        if is_barrier(op) and self.without & _names_of(op.line):
            return True
        return any(name in self.without and test(op) for name, test in _REMOVABLE.items())


class Retimer:
    """Times the launches of a run again, one after another, and remembers the answers."""

    def __init__(self, chip: Chip, executions: list[Execution], rows: int) -> None:
        self.chip, self.executions = chip, executions
        traces = [trace for execution in executions for trace in execution.traces]
        self.barriers = list(dict.fromkeys(op.line for trace in traces for op in trace.body.counts if is_barrier(op)))
        transfers = sum(trace.addresses.size for trace in traces)
        self._effort = rows + transfers // 4 + 500 * len(executions)  # of one rerun, in simulated instructions
        self._cycles: dict[str, float] = {}

    @property
    def quick(self) -> bool:
        """Whether a dozen reruns would take no more than seconds, or have been made already."""
        return len(self._cycles) > 1 or self._effort <= _QUICK_EFFORT

    def speedups(self, changes: Sequence[WhatIf]) -> list[float]:
        """Each is against a rerun with no change, which differs from the run itself if that shared the chip.

        A change that makes the kernel hang, such as dropping one side of a sync_all, gives NaN.
        """
        asked = [WhatIf(), *changes]
        new = {repr(c): Change(self.chip, self.barriers, **c) for c in asked if repr(c) not in self._cycles}
        cycles = dict.fromkeys(new, 0.0)
        for execution in self.executions:
            shared: dict[Execution, Demands] = {}
            for key, change in new.items():
                try:
                    cycles[key] += change.schedule(execution, shared).cycles
                except KernelError:
                    cycles[key] = math.nan
        self._cycles |= cycles
        return [self._cycles["{}"] / self._cycles[repr(c)] for c in changes]

    def is_safe(self, *, without: str) -> bool | None:
        verdicts = set(map(Change(self.chip, self.barriers, without=without).is_safe, self.executions))
        return False if False in verdicts else None if None in verdicts else True


def _check_retimable(keys: Iterable[str]) -> None:
    for key in keys:
        if not key.startswith(_RETIMABLE):
            allowed = ", ".join(_RETIMABLE).replace(".,", ".*,")
            raise InputError(f"what_if can change {allowed}; for '{key}', run again with hw=")


def _pipe_speeds(speed: Mapping[str, float]) -> dict[Pipe, float]:
    pipes = {pipe.value.lower(): pipe for pipe in Pipe}
    for name, factor in speed.items():
        if str(name).lower() not in pipes:
            raise InputError(unknown_name("pipe", str(name), Pipe))
        if not (isinstance(factor, int | float) and 1e-3 <= factor <= 1e6):
            raise InputError(f"a pipe's speed is a factor from 0.001 to 1e6, but got {speed}")
    return {pipes[str(name).lower()]: factor for name, factor in speed.items()}


def _removals(without: str | int | Iterable[str | int], barriers: Sequence[Line]) -> set[str]:
    names = {str(name).strip() for name in ([without] if isinstance(without, str | int) else without)}
    for name in names.difference(_WITHOUT, *map(_names_of, barriers)):
        raise InputError(unknown_name("thing to do without", name, {*_WITHOUT, *map(str, barriers)}))
    return names


def _names_of(line: Line) -> set[str]:
    """A user may write "kernel.py:57" or just 57 for the line or one of its callers, or else the whole chain."""
    return {line.with_callers, *(str(name) for each in (line, *line.callers) for name in (each, each.number))}


def _faster(route: Route, factor: float) -> Route:
    factors = {"bytes_per_cycle": factor, "requests_in_flight": factor, "request_cycles": 1 / factor}
    changed = {key: old * by for key, by in factors.items() if (old := getattr(route.path, key))}
    return route._replace(path=route.path.model_copy(update=changed))
