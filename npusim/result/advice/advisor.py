"""Tries the change that each diagnosis asks for, by the most exact means that there is."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from npusim.engine.schedule import Schedule
from npusim.errors import Finding, InputError, KernelError
from npusim.ir.program import MatmulTiling, Program
from npusim.isa.op import Pipe
from npusim.result.advice import edits
from npusim.result.advice.estimates import Estimator
from npusim.result.advice.knobs import Knob, Knobs, cube_tiling_knob
from npusim.result.resimulation import Resimulator, engine_effort, traffic_effort
from npusim.views.advice import rules
from npusim.views.advice.cores import available_cores
from npusim.views.advice.cube import usual_product
from npusim.views.advice.diagnosis import Advice, Diagnosis, Remedy, is_python
from npusim.views.advice.evidence import Evidence
from npusim.views.recorded_run import RecordedRun
from npusim.views.resources import op_counts, transferred_bytes

_WORTH_DOING = 1.05
_STAGING_EFFORT = 15_000
_CORE_REMEDIES = (Remedy.MORE_CORES, Remedy.EVEN_SPLIT, Remedy.FEWER_BLOCKS)


class Rerunnable(Protocol):
    """The workload that made a run."""

    @property
    def params(self) -> Mapping[str, object]: ...

    def candidates(self) -> Sequence[Mapping[str, object]]: ...

    def run(self, changes: Mapping[str, object]) -> RecordedRun | None: ...


class _Trial(NamedTuple):
    knob: Knob
    cycles: Callable[[], float | None]  # of the whole run; None if the change fails, or leaves work out
    is_exact: bool


class Advisor:
    """Advises on the launch of `facts`, which is one of those in `run`. `can_afford` rations the simulations."""

    def __init__(
        self, run: RecordedRun, facts: Evidence, simulator: Resimulator, workload: Rerunnable | None,
        can_afford: Callable[[], bool],
    ) -> None:  # fmt: skip
        self._run, self._facts, self._simulator, self._can_afford = run, facts, simulator, can_afford
        self._workload, self._launch = workload, simulator.execution.launch
        self._estimator = Estimator(facts, simulator)
        self._knobs = Knobs(facts, workload.params if workload else {}, self._launch.named_values)
        # Other constants would have to be compiled, which takes many times as long as a run.
        self._is_python = all(is_python(op.line) for op in facts.counts)

    def advice(self) -> list[Advice]:
        """Return those with a simulated gain, the greatest first, and then the others that are worth giving."""
        facts, timed, untimed = self._facts, [], []
        slowest = facts.slowest[facts.block_kind].cores[0] if len(facts.slowest) == 1 else None
        traces = [trace for trace in self._simulator.execution.traces if slowest in trace.cores]
        for diagnosis in rules.diagnose(facts, edits.distinct_bytes(traces[0]) if traces else {}):
            advice = self._try(diagnosis) if diagnosis.action or diagnosis.in_library else Advice(diagnosis, "")
            if advice and advice.cycles:
                timed.append(advice)
            elif advice and (rules.is_sure(facts, diagnosis) or not (diagnosis.action or diagnosis.in_library)):
                untimed.append(advice)
        unique = {advice.action: advice for advice in reversed(timed)}
        return sorted(reversed(unique.values()), key=lambda advice: advice.cycles or 0) + untimed

    def _try(self, diagnosis: Diagnosis) -> Advice | None:
        """Return None if the change is found to gain nothing."""
        if diagnosis.remedy is Remedy.MORE_BUFFERS and self._knobs.halves_the_tile(diagnosis):
            diagnosis = diagnosis._replace(factor=0.5)
        was_tried = False
        for knob, cycles, is_exact in self._trials(diagnosis):
            if not self._can_afford():
                break
            try:
                found = cycles()
            except (KernelError, InputError):  # such as a tiling that does not fit
                found = None
            if found and self._run.schedule.cycles / found >= _WORTH_DOING:
                return Advice(diagnosis, knob.action, knob.settings, found, is_exact)
            was_tried = True
        knob = self._knobs.in_source(diagnosis)
        return None if was_tried else Advice(diagnosis, knob.action, knob.settings)

    def _trials(self, diagnosis: Diagnosis) -> Iterator[_Trial]:
        is_about_cube = diagnosis.remedy in (Remedy.CUBE_TILING, Remedy.LARGER_BASE_TILE)
        has_own_tiling = is_about_cube and not self._launch.program.matmuls
        candidates = self._workload.candidates() if self._workload and has_own_tiling else []
        parameters = list(self._knobs.parameters(diagnosis, candidates))
        if self._is_python:
            yield from (_Trial(knob, functools.partial(self._rerun, knob), True) for knob in parameters)
        if diagnosis.remedy in _CORE_REMEDIES:
            yield from self._block_counts(parameters)
        if is_about_cube:
            yield from self._cube_tilings(diagnosis)
        if self._estimator.can_estimate(diagnosis):
            knob = self._knobs.in_source(diagnosis)
            if parameters and not self._is_python and diagnosis.remedy not in _CORE_REMEDIES:
                knob = parameters[0]
            yield _Trial(knob, lambda: self._in_whole_run(self._estimator.cycles(diagnosis)), False)

    def _block_counts(self, parameters: list[Knob]) -> Iterator[_Trial]:
        """A kernel that divides its work by the block count needs no other change. It may need a divisor, though."""
        blocks, cores = self._facts.run.blocks, available_cores(self._facts)
        for count in dict.fromkeys((cores, 1 << cores.bit_length() - 1)):
            if count > blocks or cores < blocks:
                name = next((name for knob in parameters for name in knob.settings), "block_dim")
                knob = Knob({name: count}, f"Launch {count} blocks in place of {blocks}: set {name}={count}.")
                yield _Trial(knob, functools.partial(self._relaunch, count, self._launch.program), True)

    def _cube_tilings(self, diagnosis: Diagnosis) -> Iterator[_Trial]:
        product, matmuls = usual_product(self._facts), self._launch.program.matmuls
        assert product
        sizes = product.m, product.n
        for matmul in sorted(matmuls, key=lambda own: (own.fields["base_m"], own.fields["base_n"]) != sizes)[:1]:
            for fields in matmul.alternatives(product.whole_k):
                if bool({"base_m", "base_n"} & fields.keys()) == (diagnosis.remedy is Remedy.LARGER_BASE_TILE):
                    yield _Trial(
                        cube_tiling_knob(matmul, fields), functools.partial(self._retile, matmul, fields), True
                    )

    def _retile(self, matmul: MatmulTiling, fields: Mapping[str, int]) -> float | None:
        self._simulator.effort += _STAGING_EFFORT
        return self._relaunch(self._facts.run.blocks, matmul.restage(fields))

    def _relaunch(self, blocks: int, program: Program) -> float | None:
        part, execution = self._facts.run, self._simulator.execution
        allowed = frozenset(finding.kind for finding in part.findings) - {"capacity"}
        self._simulator.effort += traffic_effort(execution.traces)
        traces, warnings = self._launch.trace_changed(part.chip, blocks, program, execution.fold, allowed)
        schedule = self._simulator.with_traces(traces)
        return self._in_whole_run(schedule.cycles) if _is_as_good(schedule, warnings, part) else None

    def _rerun(self, knob: Knob) -> float | None:
        assert self._workload
        run = self._workload.run(knob.settings)
        self._simulator.effort += _STAGING_EFFORT + traffic_effort(self._simulator.execution.traces)
        self._simulator.effort += engine_effort(run.schedule) if run else 0
        return run.schedule.cycles if run and _is_as_good(run.schedule, run.findings, self._run) else None

    def _in_whole_run(self, cycles: float | None) -> float | None:
        """Other launches of the same kernel and size gain as much."""
        part = self._facts.run
        alike = [
            p for p in self._run.parts if (p.name, p.blocks, p.operands) == (part.name, part.blocks, part.operands)
        ]
        before = sum(launch.schedule.cycles for launch in alike)
        return cycles and self._run.schedule.cycles - before * (1 - cycles / part.schedule.cycles)


def _is_as_good(schedule: Schedule, findings: Sequence[Finding], before: RecordedRun) -> bool:
    """A change must bring no new kind of warning. One that leaves work out, or does it twice, is no cure either."""
    (written, flops), (old_written, old_flops) = _work(schedule), _work(before.schedule)
    has_news = {finding.kind for finding in findings} - {finding.kind for finding in before.findings}
    return not has_news and old_written <= written <= 1.1 * old_written and flops >= 0.9 * old_flops


def _work(schedule: Schedule) -> tuple[int, int]:
    counts = op_counts(schedule)
    written = sum(transferred_bytes(op) * count for op, count in counts.items() if op.moving and op.moving.write)
    return written, sum(op.flops * count for op, count in counts.items() if op.pipe is Pipe.M)
