"""The timeline of a cluster by device and stream, as a table and as a plot."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

import pandas as pd

from npusim.errors import InputError
from npusim.views.style import axes, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = ("device", "stream", "kind", "name", "submitted_us", "start_us", "end_us", "time_us", "size_bytes")
_COLOURS = {
    "kernel": "#D55E00", "collective": "#0072B2", "copy": "#009E73", "host": "#999999", "ai_cpu": "#5b2a86",
    "jpeg_decoder": "#56B4E9", "video_decoder": "#56B4E9", "resizer": "#CC79A7", "aipp": "#E69F00",
}  # fmt: skip
_DEFAULT_DEVICES = 8
_LETTERS_ACROSS = 150  # of the labels' size


class StreamActivity(Protocol):
    """A task of a stream, or work of the host."""

    device: int
    stream: str
    kind: str
    name: str
    submitted_us: float
    start_us: float
    end_us: float
    size_bytes: int

    @property
    def time_us(self) -> float: ...


def timeline(activities: Iterable[StreamActivity]) -> pd.DataFrame:
    return pd.DataFrame(
        [[getattr(activity, column) for column in _COLUMNS] for activity in activities], columns=_COLUMNS
    )


def plot(
    table: pd.DataFrame, ax: "Axes | None" = None, *, devices: int | Iterable[int] | None = None, start_us: float = 0.0,
    end_us: float | None = None,
) -> "Axes":  # fmt: skip
    """A track for each stream, and one for the host thread that feeds them. By default, the first eight devices."""
    from matplotlib.patches import Patch

    used = sorted(set(table["device"].tolist()))
    chosen = used[:_DEFAULT_DEVICES] if devices is None else [devices] if isinstance(devices, int) else list(devices)
    if not chosen or not set(chosen) <= set(used):
        raise InputError(f"nothing to plot: work was submitted to the devices {used}, and {chosen} were asked for")
    total_us = table["end_us"].max()
    end_us = total_us if end_us is None else end_us
    if not start_us < end_us:
        raise InputError(f"the window from {start_us:g} to {end_us:g} us is empty")
    table = table[table["device"].isin(chosen)].sort_values("device", kind="stable")
    tracks = table.groupby(["device", "stream"], sort=False)
    ax = axes(ax, f"Tasks by device and stream: {total_us:,.1f} µs", min(1.3 + 0.35 * len(tracks), 14))
    for y, (_, track) in enumerate(tracks):
        _draw_track(ax, track, y, start_us, end_us)
    ax.set_yticks(range(len(tracks)), [f"{device}: {stream}" for (device, stream), _ in tracks], parse_math=False)
    ax.set(xlim=(start_us, end_us), ylim=(len(tracks) - 0.5, -0.5), xlabel="time (µs)", ylabel="device: stream")
    kinds = set(table["kind"])
    legend(ax, handles=[Patch(color=colour, label=kind) for kind, colour in _COLOURS.items() if kind in kinds])
    return ax


def _draw_track(ax: "Axes", track: pd.DataFrame, y: int, start_us: float, end_us: float) -> None:
    letter_us = (end_us - start_us) / _LETTERS_ACROSS
    track = track.assign(start_us=track["start_us"].clip(lower=start_us), end_us=track["end_us"].clip(upper=end_us))
    track = track[track["end_us"] > track["start_us"]]
    widths = track["end_us"] - track["start_us"]
    ax.broken_barh(
        list(zip(track["start_us"], widths)), (y - 0.4, 0.8), facecolors=track["kind"].map(_COLOURS).tolist(),
        edgecolors="white", linewidths=((widths > letter_us / 2) * 0.5).tolist(),
    )  # fmt: skip
    for task in track[widths > letter_us * (track["name"].map(len) + 1)].itertuples():
        middle = (task.start_us + task.end_us) / 2
        ax.text(middle, y, task.name, ha="center", va="center", color="white", size="x-small", parse_math=False)
