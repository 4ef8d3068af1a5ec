"""Times a launch's traces again with something changed. Nothing is traced or computed again."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence

from npusim.engine.schedule import Schedule
from npusim.errors import InputError, KernelError, Line, unknown_name
from npusim.hardware import Chip, load_chip
from npusim.isa.op import TRANSFER, WORK, Op, Pipe, Route
from npusim.result.advice.advisor import Advisor, Rerunnable
from npusim.result.advice.edits import each_op, left_out
from npusim.result.execution import Execution
from npusim.result.resimulation import Resimulator, engine_effort
from npusim.trace.traces import Trace
from npusim.views.advice.diagnosis import Advice
from npusim.views.advice.evidence import Evidence
from npusim.views.recorded_run import RecordedRun
from npusim.views.stalls import releases_buffer
from npusim.views.what_ifs import WhatIf, is_barrier, is_inserted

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
_EFFORT = 200_000  # for one explanation, as Resimulator counts; it keeps that to well under a second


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

    def schedule(self, simulator: Resimulator, exact: bool = True) -> Schedule:
        """Unless `exact`, a change that leaves the memory system alone also leaves each transfer its hits in L2."""
        if exact or self._changes_memory or self.speed:
            return simulator.with_traces(self._traces(simulator.execution), self.chip, warm=self.warm)
        return simulator.with_bodies(lambda body: each_op(body, self._edit))

    def is_safe(self, simulator: Resimulator) -> bool | None:
        return simulator.is_safe(self._traces(simulator.execution))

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
        if self._removes(op):
            return left_out(self.chip, op)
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


def barrier_lines(executions: Iterable[Execution]) -> list[Line]:
    bodies = dict.fromkeys(trace.body for execution in executions for trace in execution.traces)
    return list(dict.fromkeys(op.line for body in bodies for op in body.counts if is_barrier(op)))


class Retimer:
    """The simulations behind one explanation. Unless it is `thorough`, it stops when their effort is spent."""

    def __init__(
        self, run: RecordedRun, simulators: list[Resimulator], workload: Rerunnable | None, thorough: bool
    ) -> None:
        self._run, self._simulators, self._workload = run, simulators, workload
        self._barriers = barrier_lines(simulator.execution for simulator in simulators)
        self._one_rerun = sum(engine_effort(simulator.schedule) for simulator in simulators)
        # Reading the schedule takes about as long as one rerun, and comes out of the same allowance.
        self._allowance = math.inf if thorough else _EFFORT - self._one_rerun

    def can_afford(self) -> bool:
        """The first simulation is always made."""
        spent = sum(simulator.effort for simulator in self._simulators)
        return not spent or spent + self._one_rerun <= self._allowance

    def advice(self, facts: Evidence) -> list[Advice]:
        simulator = self._simulators[self._run.parts.index(facts.run)]
        return Advisor(self._run, facts, simulator, self._workload, self.can_afford).advice()

    def speedup(self, what_if: WhatIf) -> float:
        """A change that makes the kernel hang, such as dropping one side of a sync_all, gives NaN."""
        change = Change(self._run.chip, self._barriers, **what_if)
        try:
            return self._alone_cycles / sum(change.schedule(own, exact=False).cycles for own in self._simulators)
        except KernelError:
            return math.nan

    @functools.cached_property
    def _alone_cycles(self) -> float:
        """A launch on a stream may have shared the chip, which its what-ifs do not."""
        return sum(
            (own.with_traces(own.execution.traces) if own.shared_the_chip else own.schedule).cycles
            for own in self._simulators
        )

    def is_safe(self, *, without: str) -> bool | None:
        change = Change(self._run.chip, self._barriers, without=without)
        verdicts = {change.is_safe(simulator) for simulator in self._simulators}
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
