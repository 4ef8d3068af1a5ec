"""One launch on a chip's clock. Every schedule and every deadlock comes from here, whoever asks for the launch."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

import simpy

from npusim.engine.cores import ChipState, CoreGroup, Crossbar
from npusim.engine.folding import FoldedCores, fold_cores
from npusim.engine.pipes import Process
from npusim.engine.schedule import GroupSchedule, Schedule
from npusim.engine.traffic import Demands
from npusim.errors import Finding, KernelError, Line
from npusim.hardware import Chip
from npusim.isa.sync import Core
from npusim.trace.traces import Trace


def start_up(chip: Chip, traces: Sequence[Trace], demands: Demands) -> tuple[float, float]:
    """Return the cycles before the cores start, and those that each then spends before the kernel's first line."""
    launch, cores = chip.launch, sum(len(trace.cores) for trace in traces)
    # Cores that lack the code all fetch the same addresses, one after another.
    per_core_us = launch.per_core_us + (0 if demands.code_cached else launch.cold_code_per_core_us)
    mixed = len({trace.cores[0].kind for trace in traces}) > 1
    launch_cycles = (launch.task_us + per_core_us * cores) * chip.clock_mhz
    return launch_cycles, launch.core_start_cycles + mixed * launch.mixed_start_cycles


class KernelTask:
    """`find_demands` is called when the kernel starts, since the demands depend on what L2 holds by then."""

    def __init__(
        self, state: ChipState, traces: Sequence[Trace], find_demands: Callable[[], Demands], fold: bool,
        shortcuts: bool, warnings: Sequence[Finding] = (),
    ) -> None:  # fmt: skip
        self.traces, self._state, self._find_demands = traces, state, find_demands
        self._fold, self._shortcuts, self._findings = fold, shortcuts, list(warnings)
        self._groups: list[CoreGroup] = []
        self._schedule: Schedule | None = None

    def start(self) -> simpy.Process:
        """Put the kernel on the cores now. The process ends with the last core, or when the kernel is aborted."""
        demands, env = self._find_demands(), self._state.env
        folded = fold_cores(self.traces, demands, self._fold)
        self._process = env.process(self._run(folded, *start_up(self._state.chip, self.traces, demands)))
        return self._process

    def run_alone(self) -> Schedule:
        """Simulate the kernel from start to end, on a chip that has nothing else to do."""
        process, env = self.start(), self._state.env
        env.run()
        simulate_until(env, process, [self])
        return self.schedule()

    @property
    def finished(self) -> bool:
        return self._schedule is not None

    def schedule(self) -> Schedule:
        """Return what the cores did, once the process has ended. A kernel that hung raises its deadlock again."""
        if self._schedule is None:
            raise KernelError(self._findings)
        return self._schedule

    def abort(self) -> list[Finding]:
        """Take a kernel that hangs off its cores. Return its warnings, and who waits for what."""
        self._findings.append(_deadlock(self._state.chip, self._groups))
        self._state.groups = [group for group in self._state.groups if group not in self._groups]
        if self._process.is_alive:
            self._process.interrupt()
        return self._findings

    def _run(self, folded: list[FoldedCores], launch_cycles: float, start_cycles: float) -> Process:
        state, chip, env = self._state, self._state.chip, self._state.env
        started_at = env.now
        yield env.timeout(launch_cycles)
        state.memory.align_cores()
        crossbar = Crossbar([cores.stand_in for cores in folded])
        # One dispatcher visits the cores in turn, and gives a block to each that is free.
        round_cycles = chip.launch.per_core_us * chip.clock_mhz * sum(len(trace.cores) for trace in self.traces)
        self._groups = [CoreGroup(state, crossbar, f, self._shortcuts, start_cycles, round_cycles) for f in folded]
        with contextlib.suppress(simpy.Interrupt):
            yield env.all_of([group.process for group in self._groups])
            groups = [
                GroupSchedule(g.cores, g.rows, g.demands, launch_cycles, launch_cycles + g.clock + g.skipped)
                for g in self._groups
            ]
            self._schedule = Schedule(groups, started_at)
            crossbar.stop()


def simulate_until(env: simpy.Environment, event: simpy.Event, running: Iterable[KernelTask]) -> None:
    """If nothing is left to happen before `event`, the running kernels hang: abort them, and raise why."""
    try:
        while not event.triggered:
            env.step()
    except simpy.core.EmptySchedule:
        raise KernelError([finding for task in running for finding in task.abort()]) from None


def _deadlock(chip: Chip, groups: Iterable[CoreGroup]) -> Finding:
    waits: dict[tuple[str, str, Line], list[Core]] = {}
    for group in groups:
        for op in group.blocked():
            waits.setdefault((op.pipe, f"{op.name} at {op.line} for {op.flag}", op.line), []).extend(group.cores)
    parts = []
    for (pipe, wait, _), cores in waits.items():
        who = core_name(chip, min(cores)) + (f" and {len(cores) - 1} more" if len(cores) > 1 else "")
        parts.append(f"the {pipe} pipe of {who} waits in {wait}")
    flags = "it" if len(parts) == 1 else "them"
    message = f"the kernel hangs: {'; '.join(parts)}. Nothing that can still run sets {flags}"
    return Finding("deadlock", message, tuple(dict.fromkeys(line for _, _, line in waits)))


def core_name(chip: Chip, core: Core) -> str:
    per_unit = chip.cores.vector_cores_per_ai_core if core.kind == "aiv" else 1
    return f"{core.kind}{core.unit * per_unit + core.sub}"
