"""A run as DataFrames."""

import numpy as np
import pandas as pd

from npusim.engine.schedule import Schedule
from npusim.engine.task import core_name
from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.isa.op import Pipe
from npusim.views.recorded_run import core_cycles, count_chosen
from npusim.views.summary import busy_cycles
from npusim.views.unroll import Excerpt, instructions

MAX_TIMELINE_ROWS = 2**24


def timeline(chip: Chip, schedule: Schedule, excerpt: Excerpt | None = None) -> pd.DataFrame:
    """An instruction occupies its pipe from `start` to `end`, and its result can be used from `done`."""
    if excerpt is None and schedule.instructions > MAX_TIMELINE_ROWS:
        raise InputError(
            f"the timeline would have {schedule.instructions:,} rows, past the limit of {MAX_TIMELINE_ROWS:,}; "
            "use the utilisation table or the plot, or a smaller problem"
        )
    cores, until = excerpt or (list(core_cycles(schedule)), np.inf)
    ops = {op: number for number, op in enumerate(dict.fromkeys(op for group in schedule.groups for op in group.ops))}
    parts = []
    for group in count_chosen(schedule, cores):
        rows, times = instructions(group, until)
        op = np.array([ops[op] for op in group.ops], np.int32)[group.op_numbers[rows]]
        parts += [(cores.index(core), op, times) for core in group.cores if core in cores]
    parts.sort(key=lambda part: part[0])
    op, times = np.concatenate([part[1] for part in parts]), np.concatenate([part[2] for part in parts])
    core = np.repeat([part[0] for part in parts], [len(part[1]) for part in parts])

    def label(values: list[str]) -> pd.Categorical:
        return pd.Categorical(values).take(op)

    return pd.DataFrame(
        {
            "core": pd.Categorical.from_codes(core, [core_name(chip, c) for c in cores]),
            "pipe": label([o.pipe.value for o in ops]),
            "name": label([o.name for o in ops]),
            "start": times[:, 0],
            "end": times[:, 1],
            "done": times[:, 2],
            "bytes": np.array([o.size_bytes for o in ops])[op],
            "line": label([str(o.line) for o in ops]),
        }
    )


def utilization(chip: Chip, schedule: Schedule) -> pd.DataFrame:
    busy = {core_name(chip, core): pipes for core, pipes in busy_cycles(schedule).items()}
    columns = {pipe.value: [pipes.get(pipe, 0.0) for pipes in busy.values()] for pipe in Pipe}
    table = pd.DataFrame(columns, pd.Index(list(busy), name="core")) / schedule.cycles
    return table.loc[:, table.any()].rename_axis(columns="pipe")
