"""A sweep's times as curves, and a comparison's as bars."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from npusim.errors import InputError
from npusim.views.choices import records, settings_text, varied
from npusim.views.heatmap import choice, label_levels, levels, time_text
from npusim.views.style import axes, legend

MAX_CURVES = 8

# Paul Tol's muted palette: safe with colour blindness, and unlike the pipes' colours.
_COLOURS = ("#332288", "#CC6677", "#117733", "#999933", "#882255", "#44AA99", "#AA4499", "#88CCEE")


def curves(
    table: pd.DataFrame, x: str | None = None, by: str | Sequence[str] | None = None, y: str = "time_us", ax: Any = None
) -> Any:
    """Draw a column against a choice, with a curve for each value of `by`. Each point is its quickest row."""
    counts = {name: len(levels(table[name])[1]) for name in varied(table)}
    x = x or max(counts, key=lambda name: (name != "chip", counts[name]), default=None)
    if x is None:
        raise InputError("curves need a sweep in which something varies")
    if by is None:
        by = []
        for name in counts:
            if name != x and np.prod([counts[other] for other in (*by, name)]) <= MAX_CURVES:
                by.append(name)
    names = [by] if isinstance(by, str) else list(by)
    places, x_levels = levels(choice(table, x))
    chosen = pd.DataFrame({name: choice(table, name) for name in names}, table.index)
    labels = [settings_text(row, names) for row in records(chosen)] if names else ""
    points = pd.DataFrame({"label": labels, "place": places, "y": choice(table, y), "time_us": table.time_us})
    points = points[table.status == "ok"]

    hidden = [name for name in counts if name not in (x, *names)]
    title = f"{table.attrs.get('workload', 'sweep')}: {y} by {x}" + (
        f", at the best {', '.join(hidden)}" * bool(hidden)
    )
    ax = axes(ax, title)
    for (label, curve), (colour, marker) in zip(
        points.groupby("label", sort=False), itertools.cycle(zip(_COLOURS, "osD^vPX*"))
    ):
        best = curve.sort_values("time_us").drop_duplicates("place").set_index("place").y.reindex(range(len(x_levels)))
        marker = marker if len(x_levels) <= 64 else ""
        ax.plot(best.index, best.to_numpy(float), color=colour, marker=marker, label=label.replace("$", r"\$"))
    label_levels(ax.xaxis, x_levels)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel("time (µs)" if y == "time_us" else y, parse_math=False)
    if y == "time_us" and points.y.max() > 20 * points.y.min():
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:,g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        ax.set_ylim(0, 1.08 * points.y.max() if points.y.max() > 0 else 1)
    ax.grid(axis="y", alpha=0.4)
    if names and len(points):
        legend(ax)
    return ax


def chip_bars(table: pd.DataFrame, ax: Any = None) -> Any:
    """Draw each chip's time with what limits it, or why it has none."""
    ax = axes(ax, f"{table.attrs.get('workload', 'workload')}: time, and what limits it", 1.1 + 0.42 * len(table))
    times = table.time_us.where(table.status == "ok", 0)
    bars = ax.barh(range(len(table)), times, 0.65, color=_COLOURS[0])
    notes = [
        f"{time_text(row['time_us'])} µs, {row['limit']}" if row["status"] == "ok" else row["status"]
        for row in records(table)
    ]
    ax.bar_label(bars, notes, padding=5, fontsize="small")
    label_levels(ax.yaxis, list(table.chip))
    ax.set(xlabel="time (µs)", xlim=(0, 1.4 * times.max() or 1), ylim=(len(table) - 0.5, -0.5))
    return ax
