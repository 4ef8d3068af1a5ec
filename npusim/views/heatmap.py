"""The times of a sweep or a tuning over two of its choices, as a heat map."""

import numbers
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

from npusim.errors import InputError, unknown_name
from npusim.isa.op import ceil_div
from npusim.views.exploration_text import value_text, varied
from npusim.views.style import FAINT, INK, axes

_MAX_TICKS = 24
_MAX_LABELLED = (16, 24)  # columns, rows


def column_or_part(table: pd.DataFrame, name: str) -> pd.Series:
    """Return a column, or a part of a column of tuples, such as l1_tile[0]. A tile's parts are also .m, .n and .k."""
    available = {column: table[column] for column in table} | _parts(table)
    if name not in available:
        raise InputError(unknown_name("column", name, available))
    return available[name]


def _parts(table: pd.DataFrame) -> dict[str, pd.Series]:
    parts = {}
    for name, column in table.select_dtypes("object", exclude="string").items():
        length = max((len(value) for value in column if isinstance(value, tuple)), default=0)
        for index in range(length):
            values = [v[index] if isinstance(v, tuple) and len(v) > index else None for v in column]
            for label in [f"{name}.{'mnk'[index]}"] * (length == 3) + [f"{name}[{index}]"]:
                parts[label] = pd.Series(values, table.index, object)
    return parts


def levels(values: pd.Series) -> tuple[np.ndarray, list[object]]:
    """Number the distinct values, in order if they have one. A missing value comes last, as 'auto'."""
    items = [None if pd.isna(value) is True else value for value in values]
    found = list({repr(item): item for item in items if item is not None}.values())
    if all(isinstance(item, numbers.Real) for item in found) or all(isinstance(item, tuple) for item in found):
        found.sort()
    places = {repr(item): place for place, item in enumerate(found)}
    return np.array([places.get(repr(item), len(found)) for item in items]), found + ["auto"] * (None in items)


def default_axes(table: pd.DataFrame) -> list[str]:
    """Return the varied choices, the two best for x and y first: the sides of a tile, or those with most values."""
    names, parts = varied(table), _parts(table)
    for name in names:
        sides = [f"{name}.n", f"{name}.m"] if f"{name}.m" in parts else [f"{name}[1]", f"{name}[0]"]
        if all(side in parts and parts[side].nunique() > 1 for side in sides):
            return sides
    return sorted(names, key=lambda name: -len(levels(table[name])[1]))


def heatmap(table: pd.DataFrame, x: str | None = None, y: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the least time at each x and y, over the other choices. A cell where nothing ran says why."""
    spare = [name for name in default_axes(table) if name not in (x, y)]
    if not (x or spare):
        raise InputError("a heat map needs a sweep in which something varies")
    x = x or spare.pop(0)
    y = y or (spare[0] if spare else "chip")
    (columns, x_levels), (rows, y_levels) = levels(column_or_part(table, x)), levels(column_or_part(table, y))
    times = np.full((len(y_levels), len(x_levels)), np.nan)
    np.fmin.at(times, (rows, columns), table.time_us.where(table.status == "ok").to_numpy(float))

    title = f"{table.attrs.get('workload', 'sweep')}: least time (µs) by {y} and {x}"
    ax = axes(ax, title, heatmap_height(len(y_levels)))
    scale = _colour_cells(ax, times)
    for axis, name, values in ((ax.xaxis, x, x_levels), (ax.yaxis, y, y_levels)):
        label_levels(axis, values)
        axis.set_label_text(name, parse_math=False)
    if len(x_levels) <= _MAX_LABELLED[0] and len(y_levels) <= _MAX_LABELLED[1]:
        _label_cells(ax, times, scale, dict(reversed(list(zip(zip(rows, columns), table.status)))))
    for row, column in np.argwhere(times == scale.vmin)[:1]:
        corners = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) / 2
        ax.plot(column + corners[0], row + corners[1], color=INK, clip_on=False, scalex=False, scaley=False)
    return ax


def heatmap_height(rows: int) -> float:
    return min(1.5 + 0.4 * rows, 6)


def _colour_cells(ax: Axes, times: np.ndarray) -> colors.LogNorm:
    """Draw the cells and their colour bar. Return the scale, which starts at the least time."""
    low, high = (np.nanmin(times), np.nanmax(times)) if np.isfinite(times).any() else (1, 1)
    # The scale stops short of the slowest cells, so that the good ones stay apart.
    top = float(np.clip(high, 1.05 * low, 4 * low))
    scale = colors.LogNorm(low, top)
    palette = colormaps["viridis_r"].with_extremes(bad=FAINT)
    image = ax.imshow(times, palette, scale, aspect="auto", interpolation="nearest")
    bar = ax.figure.colorbar(image, ax=ax, label="time (µs)", pad=0.015, extend="max" if high > 4 * low else "neither")
    bar.minorticks_off()
    bar.set_ticks(list(np.geomspace(low, top, 4)))
    bar.ax.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: time_text(value)))
    return scale


def _label_cells(ax: Axes, times: np.ndarray, scale: colors.LogNorm, statuses: dict[tuple[int, int], str]) -> None:
    for (row, column), status in statuses.items():
        time = times[row, column]
        text, size = (status, "x-small") if np.isnan(time) else (time_text(time), "small")
        colour = "white" if not np.isnan(time) and scale(time) > 0.45 else INK
        weight = "bold" if time == scale.vmin else "normal"
        ax.text(column, row, text, ha="center", va="center", fontsize=size, color=colour, weight=weight)


def time_text(time_us: float) -> str:
    return f"{time_us:,.{0 if time_us >= 1000 else 1 if time_us >= 100 else 2}f}"


def label_levels(axis: Axis, values: Sequence[object]) -> None:
    places = range(0, len(values), ceil_div(len(values), _MAX_TICKS))
    labels = [value_text(values[place]) for place in places]
    if isinstance(axis, XAxis) and len(labels) * max(map(len, labels)) > 70:
        axis.set_ticks(places, labels, parse_math=False, rotation=40, ha="right")
    else:
        axis.set_ticks(places, labels, parse_math=False)
