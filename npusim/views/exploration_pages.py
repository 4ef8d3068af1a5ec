"""The HTML pages and the files of a sweep, a tuning and a comparison."""

import json
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from npusim.files import replacing
from npusim.outputs import replacing_folder
from npusim.views import exploration_text as choices
from npusim.views import plots
from npusim.views.curves import bars_height, chip_bars, curves
from npusim.views.heatmap import column_or_part, default_axes, heatmap, heatmap_height
from npusim.views.page import Block, Sections, Table, write_page
from npusim.views.recorded_run import RecordedRun
from npusim.views.spreadsheet import write_csv
from npusim.views.style import offscreen_axes

_MAX_HEAT_MAPS = 8


def write_sweep_page(table: pd.DataFrame, path: Path) -> None:
    names, best = choices.varied(table), choices.fastest_of_sweep(table)
    facts = {"points": ", ".join(f"{count:,} {status}" for status, count in table.status.value_counts().items())}
    images = []
    if best:
        facts["fastest"] = choices.settings_text(best, names or ["chip"])
        facts["time"] = f"{best['time_us']:,.2f} µs, limited by {best['limit']}"
    if names and (table.status == "ok").any():
        results = [name for name in choices.MODEL_RESULTS if name in table and table[name].notna().any()]
        images = [curves(table, y=name, ax=offscreen_axes()) for name in (*results, "time_us")]
        # A heat map marks the least time, which says nothing among a model's batches or cameras.
        images += [] if results and table.attrs.get("problem") else _heat_maps(table)
    sections: Sections = {
        "": [facts, *choices.unchecked_notes(table)],
        "Times": images,
        **_point_tables(table, names or ["chip"]),
    }
    write_page(path, f"Sweep of {table.attrs['workload']}", sections, _constants(table))


def save_tuning(summary: Mapping[str, object], trials: pd.DataFrame, best: RecordedRun, folder: Path) -> None:
    tuning = choices.TuningSummary.model_validate(summary)
    sections: Sections = {
        "": [choices.tuning_facts(tuning)],
        "The space": _heat_maps(trials),
        "The winner": [plots.timeline(best, ax=offscreen_axes())],
        **_point_tables(trials, tuning.tuned),
    }
    _save(folder, summary, trials, "trials.csv", f"Tuning of {tuning.name}", sections)


def save_problem_tunings(
    summary: Mapping[str, object], winners: pd.DataFrame, trials: pd.DataFrame, folder: Path
) -> None:
    found = choices.ProblemTuningsSummary.model_validate(summary)
    names = [*found.problem, *found.tuned]
    columns = [
        name for name in (*names, "time_us", "gain_over_default", "limit", "status", "reason") if name in winners
    ]
    ran = (winners.status == "ok").any()
    sections: Sections = {
        "The best for each problem": [winners[columns], *choices.problem_notes(found)],
        "Times": [curves(winners, found.problem[0], ax=offscreen_axes())] if ran else [],
        **{f"With {name}": [choices.tuning_facts(tuning)] for name, tuning in found.tunings.items()},
        **_point_tables(trials, names),
    }
    _save(folder, summary, trials, "trials.csv", f"Tuning of {found.name}", sections)


def save_comparison(
    summary: Mapping[str, object], table: pd.DataFrame, runs: Mapping[str, RecordedRun],
    tables: Mapping[str, list[Block]], folder: Path,
) -> None:  # fmt: skip
    """A chip has either the run of a kernel, or the tables of a model."""
    comparison = choices.ComparisonSummary.model_validate(summary)
    sections: dict[str, list[Block]] = {"": [chip_bars(table, offscreen_axes(bars_height(len(table))))]}
    sections[""] += [choices.PARTIAL_COMPARISON] * comparison.partial
    for row in comparison.chips:
        chip = choices.row_name(row, comparison.problem)
        timelines = [plots.timeline(runs[chip], ax=offscreen_axes())] if chip in runs else []
        sections[f"On {chip}"] = [choices.chip_facts(row, comparison.tuned), *timelines, *tables.get(chip, ())]
    if runs:
        sections["Roofline"] = [plots.roofline(dict(runs), ax=offscreen_axes(4))]
    _save(folder, summary, table, "comparison.csv", f"{comparison.name} on {', '.join(table.chip.unique())}", sections)


def _save(
    folder: Path, summary: Mapping[str, object], table: pd.DataFrame, table_name: str, title: str, sections: Sections
) -> None:
    with replacing_folder(folder) as scratch:
        write_csv(choices.readable(table), scratch / table_name)
        with replacing(scratch / "summary.json") as path:
            path.write_text(json.dumps(summary, indent=2, default=str), encoding="utf-8")
        write_page(scratch / "report.html", title, sections, _constants(table))


def _constants(table: pd.DataFrame) -> str:
    inputs = table.iloc[:, : table.columns.get_loc("time_us")]
    same = [name for name, column in inputs.items() if column.map(repr).nunique() == 1]
    return choices.settings_text(choices.records(inputs.head(1))[0], same)


def _heat_maps(table: pd.DataFrame) -> list[Axes]:
    """One for each chip, since a tiling is chosen for a chip."""
    maps = []
    for chip, part in list(table.groupby("chip", sort=False))[:_MAX_HEAT_MAPS]:
        if len(names := default_axes(part)) > 1:
            part.attrs["workload"] = f"{table.attrs['workload']} on {chip}"
            maps.append(heatmap(part, ax=offscreen_axes(heatmap_height(column_or_part(part, names[1]).nunique()))))
    return maps


def _point_tables(table: pd.DataFrame, names: list[str]) -> Sections:
    ran, others = table[table.status == "ok"].sort_values("time_us", kind="stable"), table[table.status != "ok"]
    shares = [name for name in table if name.endswith("_busy")]
    warnings = ["warnings"] if len(ran) and ran.warnings.any() else []
    shown = ran[
        [*names, "time_us", *(name for name in choices.MODEL_RESULTS if name in table), "limit", *shares, *warnings]
    ]
    return {
        "Points that ran, fastest first": [Table(shown, dict.fromkeys(shares, ".0%"))] if len(ran) else [],
        "Other points": [others[[*names, "status", "reason"]]] if len(others) else [],
    }
