"""One launch on the device's clock: groups the cores, runs them, and gives the schedule or the deadlock."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npusim.engine.cores import CoreGroup, Crossbar
from npusim.engine.costs import LATENCY, SOLO
from npusim.engine.memory import MemorySystem
from npusim.engine.pipes import Process
from npusim.engine.schedule import Schedule
from npusim.engine.traffic import Demands
from npusim.errors import Finding
from npusim.hardware import Chip
from npusim.isa.sync import Core
from npusim.trace.traces import Trace

# Cores with the same trace are folded only if their transfers take as long, to within this share.
_FOLD_TOLERANCE = 0.06


def start_up(chip: Chip, traces: Sequence[Trace], demands: Demands) -> tuple[float, float]:
    """Return the cycles before the cores start, and those that each then spends before the kernel's first line."""
    launch, cores = chip.launch, sum(len(trace.cores) for trace in traces)
    # Cores that lack the code all fetch the same addresses, one after another.
    per_core_us = launch.per_core_us + (0 if demands.code_cached else launch.cold_code_per_core_us)
    mixed = len({trace.cores[0].kind for trace in traces}) > 1
    return (
        launch.task_us + per_core_us * cores
    ) * chip.clock_mhz, launch.core_start_cycles + mixed * launch.mixed_start_cycles


class Task:
    """Starts at once. `process` ends with the last core, or never if the kernel deadlocks."""

    def __init__(
        self, chip: Chip, memory: MemorySystem, traces: Sequence[Trace], demands: Demands, fold: bool,
        shortcuts: bool,
    ) -> None:  # fmt: skip
        self.chip, self.memory, self.shortcuts = chip, memory, shortcuts
        self.started = memory.env.now
        self.groups: list[CoreGroup] = []
        self._members = _fold(traces, demands, fold)
        self.launch_cycles, self._start_cycles = start_up(chip, traces, demands)
        # One dispatcher visits the cores in turn, and hands a block to each that is free.
        self._round_cycles = chip.launch.per_core_us * chip.clock_mhz * sum(len(trace.cores) for trace in traces)
        self.process = memory.env.process(self._run())

    def _run(self) -> Process:
        env = self.memory.env
        yield env.timeout(self.launch_cycles)
        self.memory.align_cores()
        crossbar = Crossbar(list(self._members))
        for member, (cores, body, table) in self._members.items():
            self.groups.append(
                CoreGroup(
                    self.chip,
                    self.memory,
                    crossbar,
                    member,
                    cores,
                    body,
                    table,
                    self.shortcuts,
                    self._start_cycles,
                    self._round_cycles,
                )
            )
        yield env.all_of([group.process for group in self.groups])

    def schedule(self) -> Schedule:
        return Schedule.of(self.groups, self.launch_cycles)

    def deadlock(self) -> Finding:
        """Say who waits for what, once nothing is left to happen."""
        waits: dict[Any, list[Core]] = {}
        for group in self.groups:
            if group in self.memory.groups:
                self.memory.groups.remove(group)
            for op in group.blocked():
                waits.setdefault((op.pipe, op.name, op.flag, op.line), []).extend(group.cores)
        parts = []
        for (pipe, name, flag, line), cores in waits.items():
            who = core_name(self.chip, min(cores)) + (f" and {len(cores) - 1} more" if len(cores) > 1 else "")
            parts.append(f"the {pipe} pipe of {who} waits in {name} at {line} for {flag}")
        message = (
            "the kernel hangs: "
            + "; ".join(parts)
            + ". Nothing that can still run sets "
            + ("it" if len(parts) == 1 else "them")
        )
        return Finding("deadlock", message, tuple(dict.fromkeys(line for *_, line in waits)))


def core_name(chip: Chip, core: Core) -> str:
    per_unit = chip.cores.vector_cores_per_ai_core if core.kind == "aiv" else 1
    return f"{core.kind}{core.unit * per_unit + core.sub}"


def _fold(
    traces: Sequence[Trace], demands: Sequence[np.ndarray], fold: bool
) -> dict[Core, tuple[list[Core], Any, np.ndarray]]:
    """Return each group's place in the model chip, with its cores, their trace and their mean demands."""
    times = [(table[SOLO] + table[LATENCY]).sum(axis=0, dtype=np.float64) + 1 for table in demands]
    fastest: dict[Any, float] = {}
    for trace, time in zip(traces, times):
        fastest[trace.body] = min(fastest.get(trace.body, np.inf), time.min())
    kinds, sources = {}, {}
    for number, (trace, time) in enumerate(zip(traces, times)):
        pace = (np.log(time / fastest[trace.body]) / _FOLD_TOLERANCE).astype(int).tolist()
        for lane, core in enumerate(trace.cores):
            kinds[core] = (core.kind, trace.body, pace[lane] if fold else core)
            sources[core] = (number, lane)
    # Cores that trade flags fold only together with their partners.
    coupled = any(trace.body.cross_core for trace in traces)
    units: dict[Any, list[Core]] = {}
    for core in sorted(kinds):
        units.setdefault(core.unit if coupled else core, []).append(core)
    teams: dict[Any, int] = {}
    members: dict[Core, list[Core]] = {}
    for cores in units.values():
        signature = tuple(kinds[core] for core in cores)
        team = teams.setdefault(signature, len(teams))
        for core in cores:
            members.setdefault(Core(core.kind, team, cores[signature.index(kinds[core])].sub), []).append(core)
    folded = {}
    for member, cores in members.items():
        lanes: dict[int, list[int]] = {}
        for core in cores:
            lanes.setdefault(sources[core][0], []).append(sources[core][1])
        total: Any = sum(
            demands[n] @ np.bincount(chosen, minlength=demands[n].shape[2]).astype(np.float32)
            for n, chosen in lanes.items()
        )
        folded[member] = (sorted(cores), kinds[cores[0]][1], total.T.astype(np.float64, order="C") / len(cores))
    return folded
