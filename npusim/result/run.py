"""The result of a launch, or of a workload's launches."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from npusim.checks.writers import Writer
from npusim.engine.schedule import Schedule
from npusim.errors import Finding, InputError, unknown_name
from npusim.files import replacing
from npusim.hardware import Chip
from npusim.runtime.launch import Execution, find_writer
from npusim.views import limits, report, summary
from npusim.views.record import Operand

if TYPE_CHECKING:
    import pandas as pd

    from npusim.result.whatif import Simulator
    from npusim.views.comparison import RunComparison
    from npusim.views.explanation import Explanation

MAX_TRACE_INSTRUCTIONS = 50_000

PathLike = str | os.PathLike[str]


class Run:
    """Time, timeline and findings. A workload's Run also has its parameters, arrays and error."""

    queued = False  # on a stream, where the host's dispatch and other streams decide when it starts

    def __init__(self, name: str, chip: Chip, schedule: Schedule, findings: Sequence[Finding], blocks: int) -> None:
        self.name, self.chip, self.schedule, self.findings, self.blocks = name, chip, schedule, list(findings), blocks
        self.execution: Execution | None = None  # of a single launch
        self.launches: list[Run] = []  # the parts, where there are several
        self.started_at = 0.0  # on the device's clock
        self.on_streams: list[Run] = []  # the launches, where they ran on streams
        self.params: dict[str, Any] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.max_error: float | None = None  # against the reference; None if there was nothing to compare
        self.correct: bool | None = None
        self.mismatch: str | None = None  # the first wrong element, and what wrote it

    @classmethod
    def of_sequence(cls, name: str, runs: Sequence["Run"]) -> "Run":
        """Join launches that ran one after another."""
        findings = dict.fromkeys(finding for run in runs for finding in run.findings)
        if len(runs) > 1 and any(run.queued for run in runs):
            return cls._of_streams(name, runs, list(findings))
        joined = cls(
            name,
            runs[0].chip,
            Schedule.in_sequence([run.schedule for run in runs]),
            list(findings),
            max(run.blocks for run in runs),
        )
        joined.launches = list(runs)
        return joined

    @classmethod
    def _of_streams(cls, name: str, runs: Sequence["Run"], findings: list[Finding]) -> "Run":
        """Join launches at the times at which they ran, gaps and overlaps included."""
        schedules = [run.schedule for run in runs]  # which waits for them
        first, groups = min(run.started_at for run in runs), []
        for schedule, run in sorted(zip(schedules, runs), key=lambda pair: pair[1].started_at):
            for group in Schedule.in_sequence([schedule]).groups:  # copies
                group.begin, group.end = (time + run.started_at - first for time in (group.begin, group.end))
                groups.append(group)
        joined = cls(name, runs[0].chip, Schedule(groups), findings, max(run.blocks for run in runs))
        joined.on_streams, joined.computed = list(runs), any(run.computed for run in runs)
        return joined

    @property
    def parts(self) -> list["Run"]:
        """The single launches: this run itself, if it is one."""
        return [part for launch in self.launches for part in launch.parts] or [self]

    @functools.cached_property
    def computed(self) -> bool:
        """Whether values were computed, and not only times."""
        return any(part.execution and part.execution.numerics for part in self.parts)

    @functools.cached_property
    def operands(self) -> list[Operand]:
        """The arrays of a single launch."""
        if self.execution is None:
            return []
        moves = [op.moving for group in self.schedule.groups for op in group.ops if op.moving]
        written = {access.base for access in moves if access.write and access.memory == "GM"}
        found = []
        for number, argument in enumerate(self.execution.launch.arrays):
            array = argument.owner if argument.array is None else argument.array
            if number != self.execution.launch.program.workspace:
                found.append(Operand(argument.name, tuple(array.shape), argument.dtype.name, number in written))
        return found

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
        return limits.find_limit(self.schedule).phrase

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

    def writer(self, array: Any, index: Any) -> Writer | None:
        """Return the instruction and line that last wrote an element of an array, or of a workload's named array."""
        executions = [part.execution for part in self.on_streams or self.parts if part.execution]
        return find_writer(
            self.chip, executions, self.arrays.get(array, array) if isinstance(array, str) else array, index
        )

    def explain(self, what_if: bool = True) -> "Explanation":
        """Say where the time goes and what limits the run. With `what_if`, simulate changes that might help."""
        from npusim.views.explanation import Explanation

        if self.on_streams:  # no one path leads through launches that overlap
            return max(self.on_streams, key=lambda run: run.time_us).explain(what_if)
        can_retime = all(part.execution for part in self.parts)
        return Explanation(self, self._simulator if what_if and can_retime else None)

    def compare(self, after: "Run", labels: Sequence[str] | None = None) -> "RunComparison":
        """Say where the time went from this run to another."""
        from npusim.views.comparison import RunComparison

        if not isinstance(after, Run):
            raise InputError(f"compare takes another Run, not {type(after).__name__}; Run.load reads a saved one")
        return RunComparison(self, after, labels)

    def what_if(
        self, *, hw: Mapping[str, Any] | None = None, warm: bool = False, speed: Mapping[str, float] | None = None,
        without: str | int | Iterable[str | int] = (),
    ) -> "Run":  # fmt: skip
        """Time the same instructions again with something changed. Nothing is computed or checked.

        `hw` changes DRAM, L2 bandwidth or launch keys, `warm` puts the data in L2, and `speed` multiplies the
        throughput of pipes, as in {"Vector": 2}. `without` takes "bank conflicts", "latency", "buffer waits",
        "auto-sync", "barriers", "waits", or the line of a barrier, as 57 or "kernel.py:57".
        """
        change = self._simulator.change(hw=hw, warm=warm, speed=speed, without=without)
        parts = [
            Run(part.name, change.chip, change.schedule(execution), [], part.blocks)
            for part, execution in zip(self.parts, self._simulator.executions)
        ]
        changed = Run.of_sequence(self.name, parts)
        changed.params = dict(self.params)
        return changed

    @functools.cached_property
    def _simulator(self) -> "Simulator":
        from npusim.result.whatif import Simulator

        if not all(part.execution for part in self.parts):
            raise InputError(
                "this run has no traces to time again: it was loaded, made by what_if or joined from streams"
            )
        rows = sum(len(group.rows) for group in self.schedule.groups)
        return Simulator(self.chip, [part.execution for part in self.parts if part.execution], rows)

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
            "mismatch": self.mismatch,
            "findings": [summary.finding(f) for f in self.findings],
        }
        return head | {"params": self.params} | summary.figures(self.chip, self.schedule) | checks

    def save(self, path: PathLike, arrays: bool = True) -> None:
        """Write the run to a file that `Run.load` reads, in this release and in later ones."""
        from npusim.result import archive

        archive.save(self, path, arrays)

    @staticmethod
    def load(path: PathLike) -> "Run":
        """Read a saved run, or the one in a folder that `export` wrote."""
        from npusim.result import archive

        return archive.load(Path(path, "run.npusim") if Path(path).is_dir() else path)

    def export(self, folder: PathLike) -> None:
        """Write all that `npusim run --out` does."""
        from npusim.result.folder import write_folder

        write_folder(self, folder)

    def export_html(self, path: PathLike) -> None:
        """Write the explanation and the plots as one self-contained page. What-ifs that would be slow are left out."""
        what_if = all(part.execution for part in self.parts) and self._simulator.quick
        page = report.report_html(self, self.explain(what_if))
        with replacing(path) as scratch:
            scratch.write_text(page, encoding="utf-8")

    def export_trace(
        self, path: PathLike, cores: str | Iterable[str] | None = None, max_instructions: int = MAX_TRACE_INSTRUCTIONS
    ) -> None:
        """Write a Chrome trace. A run with too many instructions is cut to a core of each kind, and then in time."""
        from npusim.views import chrome, unroll

        with replacing(path) as scratch:
            chrome.write_trace(self, scratch, unroll.excerpt(self, cores, max_instructions))

    def export_msprof(self, folder: PathLike) -> None:
        """Write op_summary.csv and PipeUtilization.csv, with the profiler's columns."""
        from npusim.views import msprof
        from npusim.views.spreadsheet import write_csv

        write_csv(msprof.op_summary(self), Path(folder, "op_summary.csv"), na_rep="N/A")
        write_csv(msprof.pipe_utilization(self), Path(folder, "PipeUtilization.csv"), na_rep="NA")

    def _repr_html_(self) -> str:
        return report.notebook_html(self)

    def __repr__(self) -> str:
        return f"<Run {self.name} on {self.chip.name}: {self.time_us:,.2f} us>"
