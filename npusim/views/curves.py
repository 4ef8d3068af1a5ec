"""A sweep's times as curves, and a comparison's as bars."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from npusim.errors import InputError
from npusim.views.exploration_text import MODEL_RATES, MODEL_RESULTS, records, row_name, settings_text, varied
from npusim.views.heatmap import column_or_part, label_levels, levels, time_text
from npusim.views.style import MARKERS, axes, legend

MAX_CURVES = 8

# Paul Tol's muted palette: safe with colour blindness, and unlike the pipes' colours.
_COLOURS = ("#332288", "#CC6677", "#117733", "#999933", "#882255", "#44AA99", "#AA4499", "#88CCEE")


def curves(
    table: pd.DataFrame,
    x: str | None = None,
    by: str | Sequence[str] | None = None,
    y: str = "time_us",
    ax: Axes | None = None,
) -> Axes:
    """Draw a column against a choice, with a curve for each value of `by`.

    Each point is its fastest row or, for a model's throughput or latency, the row in which that is best.
    """
    counts = {name: len(levels(table[name])[1]) for name in varied(table)}
    x = x or max(counts, key=lambda name: (name != "chip", counts[name]), default=None)
    if x is None:
        raise InputError("curves need a sweep in which something varies")
    by = _default_by(counts, x) if by is None else by
    names = [by] if isinstance(by, str) else list(by)
    places, x_levels = levels(column_or_part(table, x))
    chosen = pd.DataFrame({name: column_or_part(table, name) for name in names}, table.index)
    labels = [settings_text(row, names) for row in records(chosen)] if names else ""
    values = column_or_part(table, y)
    costs = -values if y in MODEL_RATES else values if y in MODEL_RESULTS else table.time_us
    points = pd.DataFrame({"label": labels, "place": places, "y": values, "cost": costs})
    points = points[table.status == "ok"]

    hidden = [name for name in counts if name not in (x, *names)]
    title = f"{table.attrs.get('workload', 'sweep')}: {y} by {x}" + (
        f", at the best {', '.join(hidden)}" * bool(hidden)
    )
    ax = axes(ax, title)
    for (label, curve), (colour, marker) in zip(
        points.groupby("label", sort=False), itertools.cycle(zip(_COLOURS, MARKERS))
    ):
        best = curve.sort_values("cost").drop_duplicates("place").set_index("place").y.reindex(range(len(x_levels)))
        marker = marker if len(x_levels) <= 64 else ""
        ax.plot(best.index, best.to_numpy(float), color=colour, marker=marker, label=label.replace("$", r"\$"))
    label_levels(ax.xaxis, x_levels)
    ax.set_xlabel(x, parse_math=False)
    _scale_y(ax, y, points.y)
    if names and len(points):
        legend(ax)
    return ax


def _default_by(counts: dict[str, int], x: str) -> list[str]:
    """Take the other varied choices in turn, as far as their curves stay few enough."""
    by: list[str] = []
    for name in counts:
        if name != x and np.prod([counts[other] for other in (*by, name)]) <= MAX_CURVES:
            by.append(name)
    return by


def _scale_y(ax: Axes, y: str, values: pd.Series) -> None:
    ax.set_ylabel("time (µs)" if y == "time_us" else y, parse_math=False)
    if y == "time_us" and values.max() > 20 * values.min():
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:,g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        ax.set_ylim(0, 1.08 * values.max() if values.max() > 0 else 1)
        ax.yaxis.set_major_formatter("{x:,.10g}")
    ax.grid(axis="y", alpha=0.4)


def bars_height(chips: int) -> float:
    return 1.1 + 0.42 * chips


def chip_bars(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each chip's time with what limits it, or why it has none."""
    ax = axes(ax, f"{table.attrs.get('workload', 'workload')}: time, and what limits it", bars_height(len(table)))
    times = table.time_us.where(table.status == "ok", 0)
    bars = ax.barh(range(len(table)), times, 0.65, color=_COLOURS[0])
    notes = [
        f"{time_text(time_us)} µs, {limit}" if status == "ok" else status
        for time_us, limit, status in zip(table.time_us, table.limit, table.status)
    ]
    ax.bar_label(bars, notes, padding=5, fontsize="small")
    label_levels(ax.yaxis, [row_name(row, table.attrs.get("problem", ())) for row in records(table)])
    ax.set(xlabel="time (µs)", xlim=(0, 1.4 * times.max() or 1), ylim=(len(table) - 0.5, -0.5))
    ax.xaxis.set_major_formatter("{x:,.10g}")
    return ax
