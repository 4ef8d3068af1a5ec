"""What a launch costs before the kernel's first line: the task's start, the cores' start, and their code."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from npusim.hardware import Chip
from npusim.trace.traces import Trace


class StartUp(NamedTuple):
    launch_cycles: float  # from the task's start until its last core starts
    spread_cycles: float  # the part of that between the start of the first core and of the last
    core_cycles: float  # that each core then spends before the kernel's first line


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


def start_up(chip: Chip, traces: Sequence[Trace], code_cached: bool) -> StartUp:
    launch, cores = chip.launch, sum(len(trace.cores) for trace in traces)
    # Cores that lack the code all fetch the same addresses, one after another.
    per_core_us = launch.per_core_us + (0 if code_cached else launch.cold_code_per_core_us)
    mixed = len({trace.cores[0].kind for trace in traces}) > 1
    return StartUp(
        launch_cycles=(launch.task_us + per_core_us * cores) * chip.clock_mhz,
        spread_cycles=per_core_us * (cores - 1) * chip.clock_mhz,
        core_cycles=launch.core_start_cycles + mixed * launch.mixed_start_cycles,
    )
