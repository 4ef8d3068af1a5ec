"""The result of a launch, or of a workload's launches."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from npusim.engine.schedule import Schedule
from npusim.errors import Finding, InputError, unknown_name
from npusim.hardware import Chip
from npusim.runtime.launch import Execution
from npusim.views import limits, summary

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """Time, timeline and findings. A workload's Run also has its parameters, arrays and error."""

    def __init__(self, name: str, chip: Chip, schedule: Schedule, findings: Sequence[Finding], blocks: int) -> None:
        self.name, self.chip, self.schedule, self.findings, self.blocks = name, chip, schedule, list(findings), blocks
        self.execution: Execution | None = None  # of a single launch
        self.launches: list[Run] = []  # the parts, where there are several
        self.params: dict[str, Any] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.max_error: float | None = None  # against the reference; None if there was nothing to compare
        self.correct: bool | None = None

    @classmethod
    def of_sequence(cls, name: str, runs: Sequence["Run"]) -> "Run":
        """Join launches that ran one after another."""
        findings = dict.fromkeys(finding for run in runs for finding in run.findings)
        joined = cls(
            name,
            runs[0].chip,
            Schedule.in_sequence([run.schedule for run in runs]),
            list(findings),
            max(run.blocks for run in runs),
        )
        joined.launches = list(runs)
        return joined

    @property
    def cycles(self) -> int:
        """From the start of the task to its end, launch included: the profiler's task duration."""
        return round(self.schedule.cycles)

    @property
    def time_us(self) -> float:
        return self.schedule.cycles / self.chip.clock_mhz

    @functools.cached_property
    def limit(self) -> str:
        """What limits the run, in a few words, such as "DRAM bandwidth" or "Cube pipe"."""
        return limits.find_limit(self.chip, self.schedule).phrase

    @functools.cached_property
    def timeline(self) -> "pd.DataFrame":
        """A row per instruction and core. `start`, `end` and `done` count cycles."""
        from npusim.views import tables

        return tables.timeline(self.chip, self.schedule)

    @functools.cached_property
    def utilization(self) -> "pd.DataFrame":
        """The share of the run for which each pipe (columns) of each core (rows) was busy."""
        from npusim.views import tables

        return tables.utilization(self.chip, self.schedule)

    def plot(self, kind: str = "timeline", ax: Any = None, **options: Any) -> Any:
        """Draw the timeline, utilization, activity, stalls, buffers, bandwidth or roofline, and return the axes."""
        from npusim.views.plots import KINDS

        if kind not in KINDS:
            raise InputError(unknown_name("plot", str(kind), KINDS))
        return KINDS[kind](self, ax, **options)

    def summary(self) -> dict[str, Any]:
        """Return the headline figures, ready for JSON."""
        head = {
            "name": self.name,
            "chip": self.chip.name,
            "time_us": self.time_us,
            "cycles": self.cycles,
            "blocks": self.blocks,
            "limit": self.limit,
        }
        checks = {
            "max_error": self.max_error,
            "correct": self.correct,
            "findings": [summary.finding(f) for f in self.findings],
        }
        return head | {"params": self.params} | summary.figures(self.chip, self.schedule) | checks

    def __repr__(self) -> str:
        return f"<Run {self.name} on {self.chip.name}: {self.time_us:,.2f} us>"
