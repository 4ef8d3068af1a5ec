"""Writes a run's report, tables, trace and arrays into a folder."""

import json
import os
from pathlib import Path

import numpy as np

from npusim.engine.task import core_name
from npusim.files import replacing
from npusim.result.archive import portable
from npusim.result.run import MAX_TRACE_INSTRUCTIONS, Run
from npusim.views import plots, tables
from npusim.views.record import choose_cores
from npusim.views.spreadsheet import write_csv
from npusim.views.style import offscreen_axes
from npusim.views.unroll import excerpt


def write_folder(run: Run, folder: str | os.PathLike[str]) -> str | None:
    """Return a note if the trace and the timeline had to leave something out."""
    folder = Path(folder)
    with replacing(folder / "summary.json") as path:
        summary = json.loads(json.dumps(run.summary(), default=str), parse_constant=lambda _: None)
        path.write_text(json.dumps(summary, indent=2), encoding="utf-8")
    if run.arrays:
        with replacing(folder / "arrays.npz") as path:
            np.savez(path, **{name: portable(array) for name, array in run.arrays.items()})  # type: ignore[arg-type]
    run.save(folder / "run.npusim", arrays=False)
    write_csv(run.utilization, folder / "utilization.csv", index=True)
    run.export_msprof(folder)
    with replacing(folder / "timeline.png") as path:
        ax = offscreen_axes(plots.lanes_height(len(choose_cores(run, None))))
        run.plot(ax=ax).figure.savefig(path, dpi=150)
    part = excerpt(run, None, MAX_TRACE_INSTRUCTIONS)
    write_csv(tables.timeline(run.chip, run.schedule, part).round(2), folder / "timeline.csv")
    run.export_trace(folder / "trace.json")
    run.export_html(folder / "report.html")
    if run.schedule.instructions <= MAX_TRACE_INSTRUCTIONS:
        return None
    cut = "" if part.until == np.inf else f" up to {part.until / run.chip.clock_mhz:,.1f} us"
    cores = " and ".join(core_name(run.chip, core) for core in part.cores)
    return f"trace.json and timeline.csv hold only {cores}{cut}; run.npusim has the whole run"
