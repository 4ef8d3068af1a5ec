"""Writes a run's report, tables, trace and arrays into a folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from npusim.engine.task import core_name
from npusim.files import json_text, replacing
from npusim.outputs import replacing_folder
from npusim.views.recorded_run import RecordedRun, choose_cores

MAX_TRACE_INSTRUCTIONS = 50_000
# All but arrays.npz, which not every run has.
RUN_FILES = (
    "report.html", "summary.json", "run.npusim", "trace.json", "op_summary.csv", "PipeUtilization.csv", "timeline.csv",
    "timeline.png", "utilization.csv",
)  # fmt: skip


class ExportedRun(RecordedRun, Protocol):
    """A Run, with the exports that it writes itself."""

    arrays: dict[str, np.ndarray]

    def summary(self) -> Mapping[str, object]: ...

    def save(self, path: Path, arrays: bool) -> None: ...

    def export_html(self, path: Path) -> None: ...

    def export_trace(self, path: Path) -> None: ...

    def export_msprof(self, folder: Path) -> None: ...


def write_folder(run: ExportedRun, folder: str | os.PathLike[str]) -> str | None:
    """Return a note if the trace and the timeline had to leave something out."""
    with replacing_folder(Path(folder)) as scratch:
        return _write_files(run, scratch)


def _write_files(run: ExportedRun, folder: Path) -> str | None:
    from npusim.result.archive import save_arrays
    from npusim.views import fonts, plots, spreadsheet, style, tables, unroll

    with replacing(folder / "summary.json") as path:
        path.write_text(json_text(run.summary(), indent=2), encoding="utf-8")
    if run.arrays:
        save_arrays(folder / "arrays.npz", run.arrays)
    run.save(folder / "run.npusim", arrays=False)
    spreadsheet.write_csv(tables.utilization(run.chip, run.schedule), folder / "utilization.csv", index=True)
    run.export_msprof(folder)
    with replacing(folder / "timeline.png") as path:
        ax = plots.timeline(run, style.offscreen_axes(plots.tracks_height(len(choose_cores(run, None)))))
        fonts.save_png(ax.figure.figure, path, dpi=150)  # axes may belong to a subfigure, and that to the figure
    part = unroll.excerpt(run, None, MAX_TRACE_INSTRUCTIONS)
    spreadsheet.write_csv(tables.timeline(run.chip, run.schedule, part).round(2), folder / "timeline.csv")
    run.export_trace(folder / "trace.json")
    run.export_html(folder / "report.html")
    if run.schedule.instructions <= MAX_TRACE_INSTRUCTIONS:
        return None
    cut = "" if part.until == np.inf else f" up to {part.until / run.chip.clock_mhz:,.1f} us"
    cores = " and ".join(core_name(run.chip, core) for core in part.cores)
    return f"trace.json and timeline.csv hold only {cores}{cut}; run.npusim has the whole run"
