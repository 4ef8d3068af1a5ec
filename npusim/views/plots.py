"""Plots of runs. Each draws on the axes that it is given, or on new ones, and returns them."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from npusim.engine.costs import DRAM_READ_BYTES, DRAM_WRITE_BYTES
from npusim.errors import InputError
from npusim.isa.op import Memory, Pipe
from npusim.isa.sync import Core
from npusim.views import resources
from npusim.views import stalls as accounting
from npusim.views.gantt import Gantt
from npusim.views.recorded_run import (
    PIPE_ORDER,
    CoreNames,
    RecordedRun,
    choose_cores,
    count_chosen,
    distinct_labels,
    title,
)
from npusim.views.stalls import Cause
from npusim.views.style import CAUSE_STYLES, FAINT, INK, MARKERS, PIPE_COLOURS, axes, cause_key, legend
from npusim.views.summary import busy_cycles
from npusim.views.unroll import Unrolled, unroll

_UNIT_COLOURS = {"cube": PIPE_COLOURS[Pipe.M], "vector": PIPE_COLOURS[Pipe.V]}
_BUFFER_STYLES = {
    Memory.UB: (Pipe.V, "-"), Memory.L1: (Pipe.MTE2, "-"), Memory.L0A: (Pipe.MTE1, "-"), Memory.L0B: (Pipe.MTE1, "--"),
    Memory.L0C: (Pipe.M, "-"), Memory.BIAS: (Pipe.S, ":"), Memory.FIXBUF: (Pipe.FIX, ":"),
}  # fmt: skip


def timeline(
    run: RecordedRun,
    ax: Axes | None = None,
    *,
    cores: CoreNames = None,
    start_us: float = 0.0,
    end_us: float | None = None,
) -> Axes:
    """A track for each pipe of the chosen cores.

    A pale tail is the time until a result can be used, and a low band a wait.
    """
    window, chosen = _window(run, start_us, end_us), choose_cores(run, cores)
    chart = Gantt(axes(ax, f"{title(run)}: {run.time_us:,.2f} µs", tracks_height(len(chosen))))
    chart.add(run, chosen)
    return chart.show(*window)


def side_by_side(
    first: RecordedRun,
    second: RecordedRun,
    ax: Axes | None = None,
    *,
    labels: Sequence[str] | None = None,
    cores: CoreNames = None,
    start_us: float = 0.0,
    end_us: float | None = None,
) -> Axes:
    """Two timelines on one time axis."""
    runs = first, second
    longest = max(runs, key=lambda run: run.time_us)
    window, chosen = _window(longest, start_us, end_us), [choose_cores(run, cores) for run in runs]
    chart = Gantt(axes(ax, "", tracks_height(sum(map(len, chosen))) + 0.4))
    for run, shown, label in zip(runs, chosen, labels or distinct_labels(runs)):
        chart.add(run, shown, f"{label}: {run.time_us:,.2f} µs")
    return chart.show(*window)


def tracks_height(cores: int) -> float:
    return min(1.2 + 1.3 * cores, 14)


def stalls_height(pipes: int) -> float:
    return max(1.2 + 0.35 * pipes, 3)


def utilization(run: RecordedRun, ax: Axes | None = None) -> Axes:
    """Each pipe's busy share of the run: the mean over cores, and a line from the least to the most busy."""
    shares: dict[tuple[str, Pipe], list[float]] = {}
    for core, pipes in busy_cycles(run.schedule).items():
        for pipe in (pipe for pipe in Pipe if pipe in pipes):
            shares.setdefault((core.kind.value, pipe), []).append(pipes[pipe] / run.schedule.cycles)
    ax = axes(ax, f"{title(run)}: how busy each pipe is", 1.1 + 0.3 * len(shares))
    for y, ((_, pipe), found) in enumerate(shares.items()):
        ax.barh(y, np.mean(found), color=PIPE_COLOURS[pipe])
        ax.hlines(y, min(found), max(found), color=INK, linewidth=1)
        ax.annotate(f"{np.mean(found):.0%}", (max(found), y), (4, 0), textcoords="offset points", va="center")
    return _share_axes(ax, shares)


def stalls(run: RecordedRun, ax: Axes | None = None) -> Axes:
    """Where each pipe's time goes, as the mean over the cores of each kind."""
    pipes = accounting.by_kind(accounting.by_core(run.schedule, accounting.accounts(run.schedule)))
    shares = np.array(list(pipes.values())) / run.schedule.cycles
    ax = axes(ax, f"{title(run)}: where each pipe's time goes", stalls_height(len(pipes)))
    keys = []
    for cause, share, left in zip(Cause, shares.T, (np.cumsum(shares, axis=1) - shares).T):
        colour, hatch = CAUSE_STYLES[cause]
        ax.barh(range(len(pipes)), share, left=left, facecolor=colour, hatch=hatch, edgecolor="white", linewidth=0.5)
        if share.max() >= 0.005:
            keys.append(cause_key(cause))
    legend(ax, handles=keys)
    return _share_axes(ax, pipes)


def _label_pipes(ax: Axes, rows: Iterable[tuple[str, Pipe]]) -> None:
    labels = [f"{kind} {pipe}" for kind, pipe in rows]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)


def _share_axes(ax: Axes, rows: Iterable[tuple[str, Pipe]]) -> Axes:
    _label_pipes(ax, rows)
    ax.set(xlim=(0, 1), xlabel="share of the run")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


class _Intervals:
    """Equal intervals of a run, for the plots over time."""

    def __init__(self, run: RecordedRun, start_us: float, end_us: float | None, bins: int) -> None:
        if not isinstance(bins, int) or not 1 <= bins <= 10_000:
            raise InputError(f"bins must be a whole number from 1 to 10,000, not {bins!r}")
        self.run, self.edges_us = run, np.linspace(*_window(run, start_us, end_us), bins + 1)
        self.edges = self.edges_us * run.chip.clock_mhz

    def views(self, chosen: list[Core]) -> list[tuple[Unrolled, int]]:
        """Return each group that has some of the cores, and how many."""
        counts, edges = count_chosen(self.run.schedule, chosen), self.edges
        return [(unroll(group, edges[0], edges[-1], edges[1] - edges[0]), count) for group, count in counts.items()]

    def draw(self, ax: Axes, values: np.ndarray, label: str, colour: str, dashes: str = "-") -> None:
        ax.stairs(values, self.edges_us, baseline=None, linewidth=1.5, label=label, color=colour, ls=dashes)

    def finish(self, ax: Axes, label: str, shares: bool = True) -> Axes:
        ax.set(xlim=self.edges_us[[0, -1]], ylim=(0, 1.04 if shares else None), xlabel="time (µs)", ylabel=label)
        if shares:
            ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.grid(axis="y", alpha=0.3)
        if ax.get_legend_handles_labels()[0]:
            legend(ax)
        return ax


def activity(
    run: RecordedRun,
    ax: Axes | None = None,
    *,
    cores: CoreNames = "all",
    start_us: float = 0.0,
    end_us: float | None = None,
    bins: int = 100,
) -> Axes:
    """Each pipe's busy share over time, as the mean over the chosen cores of each kind."""
    intervals, chosen = _Intervals(run, start_us, end_us, bins), choose_cores(run, cores)
    tracks: dict[tuple[str, Pipe], np.ndarray] = {}
    for view, count in intervals.views(chosen):
        kind = view.group.cores[0].kind
        for pipe in view.group.busy_cycles:
            share = view.busy_share(pipe, intervals.edges) * count / sum(core.kind is kind for core in chosen)
            tracks[kind, pipe] = tracks.get((kind, pipe), 0) + share
    order = sorted(tracks, key=lambda track: (track[0], PIPE_ORDER.index(track[1])))
    ax = axes(ax, f"{title(run)}: how busy each pipe is over time (a full row is 100%)", 1.2 + 0.4 * len(tracks))
    for y, track in enumerate(order):
        ax.axhspan(y - 0.42, y + 0.42, color=FAINT, alpha=0.5, linewidth=0, zorder=0)
        tops = y + 0.42 - 0.84 * np.minimum(tracks[track], 1)
        ax.stairs(tops, intervals.edges_us, baseline=y + 0.42, fill=True, color=PIPE_COLOURS[track[1]])
    _label_pipes(ax, order)
    ax.set(xlim=intervals.edges_us[[0, -1]], xlabel="time (µs)")
    return ax


def buffers(
    run: RecordedRun,
    ax: Axes | None = None,
    *,
    cores: CoreNames = None,
    start_us: float = 0.0,
    end_us: float | None = None,
    bins: int = 100,
) -> Axes:
    """The share of each buffer that holds data which is being written or still to be read."""
    intervals, chosen = _Intervals(run, start_us, end_us, bins), choose_cores(run, cores)
    views, ax = intervals.views(chosen), axes(ax, f"{title(run)}: live data in each buffer")
    for memory, peak in resources.peak_buffer_bytes(run.schedule).items():
        size, live, kinds = run.chip.buffer_bytes(memory), np.zeros(bins), set()
        for view, count in views:
            done = view.group.times[:, 3]
            for part_bytes, rows, cycles in resources.live_spans(view.group, memory):
                life = np.bincount(rows, cycles, len(done))
                live += view.rate(done - life, done, life, intervals.edges) * part_bytes * count
                kinds.add(view.group.cores[0].kind)
        if kinds:
            pipe, dashes = _BUFFER_STYLES[memory]
            live /= sum(core.kind in kinds for core in chosen)
            label = f"{memory}: {peak / 1024:,.4g} of {size // 1024:,} KiB taken"
            intervals.draw(ax, np.minimum(live, peak) / size, label, PIPE_COLOURS[pipe], dashes)
    return intervals.finish(ax, "share of the buffer")


def bandwidth(
    run: RecordedRun, ax: Axes | None = None, *, start_us: float = 0.0, end_us: float | None = None, bins: int = 100
) -> Axes:
    """Traffic between the cores and L2, and between L2 and DRAM, over time."""
    intervals, chip = _Intervals(run, start_us, end_us, bins), run.chip
    ax, (l2, dram) = axes(ax, f"{title(run)}: memory traffic"), np.zeros((2, bins))
    for view, count in intervals.views(choose_cores(run, "all")):
        group = view.group
        _, start, _, done = group.times.T  # data is under way until the last request has passed the queues
        dram_bytes = group.demands[:, [DRAM_READ_BYTES, DRAM_WRITE_BYTES]].sum(1)
        l2 += view.rate(start, done, resources.transferred_by_row(group), intervals.edges) * count
        dram += view.rate(start, done, dram_bytes, intervals.edges) * count
    for name, rate, peak, colour in (("L2", l2, chip.l2, "#a67bd0"), (chip.dram.label, dram, chip.dram, INK)):
        intervals.draw(ax, rate * chip.clock_mhz / 1e3, name, colour)
        ax.axhline(peak.bandwidth_gb_s, color=colour, ls=":", linewidth=1, label=f"{name} peak")
    return intervals.finish(ax, "GB/s", shares=False)


def roofline(runs: RecordedRun | Sequence[RecordedRun] | Mapping[str, RecordedRun], ax: Axes | None = None) -> Axes:
    """Runs under the roofs of their chips. One with no DRAM traffic is an arrow at the right edge."""
    if not isinstance(runs, Mapping):
        listed = list(runs) if isinstance(runs, Sequence) else [runs]
        runs = dict(zip(distinct_labels(listed), listed)) if listed else {}
    ax = axes(ax, "roofline", 3.6)
    places = {label: place for label, run in runs.items() if (place := resources.roofline(run.chip, run.schedule))}
    if not places:
        ax.text(0.5, 0.5, "no arithmetic", ha="center", transform=ax.transAxes)
        return ax
    roofs = {(runs[label].chip.name, p.unit, float(f"{p.peak_tflops:.3g}"), p.dram_gb_s) for label, p in places.items()}
    marked = [p.flops_per_byte for p in places.values() if p.flops_per_byte < np.inf]
    marked += [peak * 1e3 / gb_s for *_, peak, gb_s in roofs]
    left, right = min(marked) / 8, max(marked) * 8
    for number, (chip, unit, peak, gb_s) in enumerate(sorted(roofs)):
        label, dashes = f"{chip} {unit}: {peak:g} TFLOPS, {gb_s:,.0f} GB/s", ("-", "--", ":", "-.")[number % 4]
        corners = [left, peak * 1e3 / gb_s, right], [left * gb_s / 1e3, peak, peak]
        ax.plot(*corners, label=label, color=_UNIT_COLOURS[unit], ls=dashes)
    for number, (label, place) in enumerate(places.items()):
        marker = MARKERS[number % len(MARKERS)] if place.flops_per_byte < np.inf else ">"
        label = f"{label}: {place.tflops / place.roof_tflops:.0%} of its roof"
        x, colour = min(place.flops_per_byte, right), _UNIT_COLOURS[place.unit]
        ax.plot(x, place.tflops, marker, label=label, clip_on=False, color=colour, markeredgecolor=INK)
    return _roofline_axes(ax, left, right, top=max(peak for _, _, peak, _ in roofs) * 2)


def _roofline_axes(ax: Axes, left: float, right: float, top: float) -> Axes:
    ax.set(
        xscale="log", yscale="log", xlim=(left, right), xlabel="operations per byte of DRAM traffic", ylabel="TFLOPS"
    )
    ax.set_ylim(top=top)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(major_formatter="{x:,.12g}", minor_formatter=NullFormatter())
    if ax.get_ylim()[1] < 200 * ax.get_ylim()[0]:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.grid(alpha=0.3)
    legend(ax)
    return ax


def _window(run: RecordedRun, start_us: float, end_us: float | None) -> tuple[float, float]:
    end_us = run.time_us if end_us is None else end_us
    if not 0 <= start_us < min(end_us, run.time_us) or not np.isfinite(end_us):
        raise InputError(f"nothing lies from {start_us:g} to {end_us:g} us: the run takes {run.time_us:,.2f} us")
    return start_us, end_us


KINDS: dict[str, Callable[..., Axes]] = {
    plot.__name__: plot for plot in (timeline, utilization, activity, stalls, buffers, bandwidth, roofline)
}
