"""The HTML pages and the files of a sweep, a tuning and a comparison."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from npusim.files import replacing
from npusim.views import choices, plots
from npusim.views.curves import chip_bars, curves
from npusim.views.heatmap import choice, default_axes, heatmap
from npusim.views.page import Table, write_page
from npusim.views.spreadsheet import write_csv
from npusim.views.style import offscreen_axes

_MAX_HEAT_MAPS = 8


def write_sweep_page(table: pd.DataFrame, path: Path) -> None:
    rows, names = choices.records(table), choices.varied(table)
    best = choices.quickest(rows)
    facts = {"points": ", ".join(f"{count:,} {status}" for status, count in table.status.value_counts().items())}
    figures = []
    if best:
        facts["quickest"] = choices.settings_text(best, names or ["chip"])
        facts["time"] = f"{best['time_us']:,.2f} µs, limited by {best['limit']}"
        figures = [curves(table, ax=offscreen_axes()), *_heat_maps(table)] if names else []
    sections = {"": [facts], "Times": figures, **_point_tables(table, names or ["chip"])}
    write_page(path, f"Sweep of {table.attrs['workload']}", sections, _constants(table))


def save_tuning(summary: Mapping[str, Any], trials: pd.DataFrame, best: Any, folder: Path) -> None:
    _save_data(summary, trials, folder, "trials.csv")
    sections = {
        "": [choices.tuning_facts(summary)],
        "The space": _heat_maps(trials),
        "The winner": [plots.timeline(best, ax=offscreen_axes())],
        **_point_tables(trials, summary["tuned"]),
    }
    write_page(folder / "report.html", f"Tuning of {summary['name']}", sections, _constants(trials))


def save_comparison(summary: Mapping[str, Any], table: pd.DataFrame, runs: Mapping[str, Any], folder: Path) -> None:
    _save_data(summary, table, folder, "comparison.csv")
    sections: dict[str, list[Any]] = {"": [chip_bars(table, offscreen_axes(1.1 + 0.42 * len(table)))]}
    for row in summary["chips"]:
        sections[f"On {row['chip']}"] = [choices.chip_facts(row, summary["tuned"])]
        if row["chip"] in runs:
            sections[f"On {row['chip']}"].append(plots.timeline(runs[row["chip"]], ax=offscreen_axes()))
    if runs:
        sections["Roofline"] = [plots.roofline(dict(runs), ax=offscreen_axes(4))]
    write_page(folder / "report.html", f"{summary['name']} on {', '.join(table.chip)}", sections, _constants(table))


def _save_data(summary: Mapping[str, Any], table: pd.DataFrame, folder: Path, table_name: str) -> None:
    write_csv(choices.readable(table), folder / table_name)
    with replacing(folder / "summary.json") as scratch:
        scratch.write_text(json.dumps(summary, indent=2, default=str), encoding="utf-8")


def _constants(table: pd.DataFrame) -> str:
    inputs = table.iloc[:, : table.columns.get_loc("time_us")]
    same = [name for name, column in inputs.items() if column.map(repr).nunique() == 1]
    return choices.settings_text(choices.records(inputs.head(1))[0], same)


def _heat_maps(table: pd.DataFrame) -> list[Any]:
    """One for each chip, since a tiling is chosen for a chip."""
    maps = []
    for chip, part in list(table.groupby("chip", sort=False))[:_MAX_HEAT_MAPS]:
        if len(names := default_axes(part)) > 1:
            part.attrs["workload"] = f"{table.attrs['workload']} on {chip}"
            maps.append(heatmap(part, ax=offscreen_axes(min(1.5 + 0.4 * choice(part, names[1]).nunique(), 6))))
    return maps


def _point_tables(table: pd.DataFrame, names: list[str]) -> dict[str, list[Any]]:
    ran, others = table[table.status == "ok"].sort_values("time_us", kind="stable"), table[table.status != "ok"]
    shares = [name for name in table if name.endswith("_busy")]
    warnings = ["warnings"] if len(ran) and ran.warnings.any() else []
    shown = ran[[*names, "time_us", "limit", *shares, *warnings]]
    return {
        "Points that ran, quickest first": [Table(shown, dict.fromkeys(shares, ".0%"))] if len(ran) else [],
        "Other points": [others[[*names, "status", "reason"]]] if len(others) else [],
    }
