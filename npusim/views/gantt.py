"""The timeline of the pipes as a Gantt chart."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from npusim.engine.schedule import Schedule
from npusim.engine.task import core_name
from npusim.hardware import Chip
from npusim.isa.op import TRANSFER, WORK, Pipe

# Okabe and Ito's palette, which stays distinct with colour blindness.
PIPE_COLOURS = {
    Pipe.S: "#999999", Pipe.MTE2: "#0072B2", Pipe.MTE1: "#56B4E9", Pipe.M: "#D55E00", Pipe.FIX: "#CC79A7",
    Pipe.V: "#009E73", Pipe.MTE3: "#E69F00",
}  # fmt: skip


def plot_timeline(chip: Chip, schedule: Schedule, ax: Any = None, title: str = "") -> Any:
    """Draw the first core of each kind."""
    ax = ax or plt.subplots(figsize=(10, 3.5), layout="constrained")[1]
    shown = {core.kind: core for core in sorted((c for g in schedule.groups for c in g.cores), reverse=True)}
    lanes: dict[str, int] = {}
    for core in sorted(shown.values()):
        for group in (group for group in schedule.groups if core in group.cores):
            rows, shift = group.expand()
            times = (group.times[rows] + shift[:, None]) / chip.clock_mhz
            pipes, works = group.by_row("pipe", "")[rows], np.isin(group.by_row("kind", -1), (WORK, TRANSFER))[rows]
            for pipe in group.busy_cycles:
                lane = lanes.setdefault(f"{core_name(chip, core)} {pipe}", len(lanes))
                start, done = times[works & (pipes == pipe)][:, [1, 3]].T
                ax.broken_barh(list(zip(start, done - start)), (lane - 0.4, 0.8), color=PIPE_COLOURS[pipe], linewidth=0)
    ax.set_yticks(range(len(lanes)), list(lanes))
    ax.set(
        xlim=(0, schedule.cycles / chip.clock_mhz),
        ylim=(len(lanes) - 0.5, -0.5),
        xlabel="time (µs)",
        title=f"{title} on {chip.name}",
    )
    return ax
