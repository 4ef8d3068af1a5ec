"""Tracks of a timeline. They are drawn again for each view, so that zooming in brings out single instructions."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch

from npusim.engine.schedule import GroupSchedule
from npusim.engine.task import core_name
from npusim.isa.op import Pipe
from npusim.isa.sync import Core
from npusim.isa.traits import Trait
from npusim.views.recorded_run import PIPE_ORDER, RecordedRun, RowColumns, launch_spans
from npusim.views.stalls import CAUSES, Cause, waits
from npusim.views.style import CAUSE_STYLES, FAINT, PIPE_COLOURS, cause_key, legend
from npusim.views.unroll import Unrolled, unroll

_BINS = 600
_MAX_BARS = 1200  # in a track; past that it is shaded by how busy it is
_MAX_LABELLED_TRACKS = 64
_LATENCY_OPACITY = 0.3
_HALF_TRACK, _WAIT_HEIGHT = 0.4, 0.4  # a pipe that only waits fills the lower half of its track
_VISIBLE_SHARE = 0.004  # of a track

Marks = list[tuple[np.ndarray, np.ndarray, np.ndarray]]  # starts and ends in cycles, and opacities


class _PipeTrack(NamedTuple):
    run: RecordedRun
    pipe: Pipe
    groups: tuple[GroupSchedule, ...]
    y: float


class Gantt:
    def __init__(self, ax: Axes) -> None:
        self.ax = ax
        self._tracks: list[_PipeTrack] = []
        self._labels: dict[float, str] = {}
        self._core_labels: dict[float, str] = {}
        self._drawn: list[Collection] = []
        self._columns: dict[GroupSchedule, RowColumns] = {}
        self._waits = functools.cache(waits)
        self._pipe_keys: list[Patch] = []
        self._y = 0.0

    def add(self, run: RecordedRun, cores: list[Core], heading: str = "") -> None:
        if heading:
            place = self.ax.get_yaxis_transform()
            self.ax.text(0.005, self._y + 0.15, heading, transform=place, va="center", weight="bold", parse_math=False)
            self._y += 1
        top = self._y - 0.5
        for core in cores:
            groups, name = tuple(g for g in run.schedule.groups if core in g.cores), core_name(run.chip, core)
            self._columns |= {group: RowColumns(group) for group in groups if group not in self._columns}
            self._core_labels[self._y] = name
            for pipe in Pipe:
                if any(pipe in self._columns[group].pipes for group in groups):
                    self._tracks.append(_PipeTrack(run, pipe, groups, self._y))
                    self._labels[self._y] = f"{name} {pipe}"
                    self._y += 1
            self._y += 0.4
        self._shade_launches(run, top)

    def _shade_launches(self, run: RecordedRun, top: float) -> None:
        clock = run.chip.clock_mhz
        launches = [(s.start / clock, (s.begin + s.start_up - s.start) / clock) for s in launch_spans(run.schedule)]
        self.ax.broken_barh(launches, (top, self._y - 0.9 - top), color=FAINT, linewidth=0, zorder=0)
        if launches[0][1] > 0.025 * run.time_us:
            x, y = launches[0][1] / 2, (top + self._y - 0.9) / 2
            self.ax.text(
                x, y, "launch", ha="center", va="center", rotation=90, clip_on=True, color="#666", size="small"
            )

    def show(self, start_us: float, end_us: float) -> Axes:
        labels = self._labels if len(self._labels) <= _MAX_LABELLED_TRACKS else self._core_labels
        self.ax.set_yticks(list(labels), list(labels.values()), fontsize="small")
        if labels is self._core_labels:
            pipes = [pipe for pipe in Pipe if any(track.pipe is pipe for track in self._tracks)]
            self._pipe_keys = [Patch(color=PIPE_COLOURS[pipe], label=pipe) for pipe in pipes]
        self.ax.tick_params(axis="y", length=0)
        self.ax.set(ylim=(self._y - 0.8, -0.6), xlabel="time (µs)")
        # Matplotlib keeps only weak references to methods, but keeps a function alive.
        self.ax.callbacks.connect("xlim_changed", lambda _: self._draw())
        self.ax.set_xlim(start_us, end_us)
        return self.ax

    def _draw(self) -> None:
        while self._drawn:
            self._drawn.pop().remove()
        views: dict[GroupSchedule, Unrolled] = {}
        known: dict[tuple[Pipe, tuple[GroupSchedule, ...]], tuple[list[np.ndarray], dict[Cause, np.ndarray]]] = {}
        causes: set[Cause] = set()
        for track in self._tracks:
            pipe, groups, clock = track.pipe, track.groups, track.run.chip.clock_mhz
            edges = np.linspace(min(self.ax.get_xlim()), max(self.ax.get_xlim()), _BINS + 1) * clock
            if (pipe, groups) not in known:
                views |= {g: unroll(g, edges[0], edges[-1], edges[1] - edges[0]) for g in groups if g not in views}
                own = [views[group] for group in groups]
                columns = [np.concatenate(column) for column in zip(*self._marks(own, pipe, edges))]
                known[pipe, groups] = columns, self._wait_shares(own, pipe, edges)
            marks, shares = known[pipe, groups]
            causes |= shares.keys()
            for collection in (_bars(track, marks, edges), *_wait_bands(track, shares, edges)):
                self._drawn.append(self.ax.add_collection(collection, autolim=False))
        if keys := self._pipe_keys + [cause_key(cause) for cause in Cause if cause in causes]:
            legend(self.ax, handles=keys, title=None if self._pipe_keys else "blocked by")
        elif old := self.ax.get_legend():
            old.remove()

    def _wait_shares(self, views: list[Unrolled], pipe: Pipe, edges: np.ndarray) -> dict[Cause, np.ndarray]:
        """Return the share of each interval for which a pipe is blocked, by cause."""
        shares: dict[Cause, np.ndarray] = defaultdict(lambda: np.zeros(_BINS))
        for view in views:
            if pipe not in self._columns[view.group].pipes or not len(view.rows):
                continue
            start, end, cause = self._waits(view.group)[pipe]
            for number in np.unique(cause[end > start]):
                shares[CAUSES[number]] += view.rate(start, end, (end - start) * (cause == number), edges)
        return {cause: shares[cause] for cause in Cause if cause in shares and shares[cause].mean() >= _VISIBLE_SHARE}

    def _marks(self, views: list[Unrolled], pipe: Pipe, edges: np.ndarray) -> Marks:
        marks: Marks = []
        for group, rows, shifts in views:
            columns = self._columns[group]
            issued, start, end, done = (group.times[rows] + shifts[:, None]).T
            fetches_code = group.rows_where(lambda op: op.traits == Trait.AWAITS_CODE)
            mine = (columns.works & ~fetches_code & (columns.pipe == PIPE_ORDER.index(pipe)))[rows]
            if pipe is Pipe.S:
                marks.append((issued - group.by_row("issue")[rows], issued, np.ones(len(rows))))
            else:
                marks.append((end[mine], done[mine], np.full(mine.sum(), _LATENCY_OPACITY)))
            marks.append((start[mine], end[mine], np.ones(mine.sum())))
        folded = any((view.group.op_numbers[view.rows] < 0).any() for view in views)
        if not folded and sum(len(start) for start, _, _ in marks) <= 2 * _MAX_BARS:
            return marks
        share = np.sum([view.busy_share(pipe, edges) for view in views], axis=0)
        return [(edges[:-1], edges[1:], share.clip(0, 1))]


def _bars(track: _PipeTrack, marks: list[np.ndarray], edges: np.ndarray) -> PolyCollection:
    start, end, opacity = marks
    corners = np.empty((len(start), 4, 2))
    corners[..., 0] = np.c_[start, start, end, end] / track.run.chip.clock_mhz
    corners[..., 1] = track.y + np.r_[-1, 1, 1, -1] * _HALF_TRACK
    colours = np.tile(to_rgba(PIPE_COLOURS[track.pipe]), (len(start), 1))
    colours[:, 3] = opacity
    shaded = len(start) == _BINS and start[0] == edges[0]
    # Only a bar that is wide enough to survive it gets a white edge.
    widths = 0.5 * (end - start > 3 * (edges[1] - edges[0]))
    # Matplotlib has a quick path for one array of corners, which its type hints leave out.
    bars = PolyCollection(corners, facecolors=colours, edgecolors="white", linewidths=widths)  # type: ignore[arg-type]
    bars.set(antialiased=not shaded, snap=shaded)
    return bars


def _wait_bands(track: _PipeTrack, shares: dict[Cause, np.ndarray], edges: np.ndarray) -> Iterator[PolyCollection]:
    """Stack the causes from the foot of the track."""
    x, foot = np.repeat(edges, 2)[1:-1] / track.run.chip.clock_mhz, np.full(2 * _BINS, track.y + _HALF_TRACK)
    for cause, share in shares.items():
        top = foot - np.repeat(share.clip(0, 1), 2) * _WAIT_HEIGHT
        colour, hatch = CAUSE_STYLES[cause]
        outline = np.c_[np.r_[x, x[::-1]], np.r_[foot, top[::-1]]]
        yield PolyCollection([outline], facecolors=colour, hatch=hatch, edgecolors="white", linewidths=0, label=cause)
        foot = top
