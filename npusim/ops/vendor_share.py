"""How much of an operator's time is the scalar work that it took over from Huawei's kernel."""

import numpy as np

from npusim.engine.schedule import GroupSchedule
from npusim.isa.op import TRANSFER, WORK, Pipe
from npusim.isa.traits import Trait
from npusim.result.run import Run


def vendor_cycles(run: Run) -> float:
    """Return the cycles in which the busiest core does only that work, while its other pipes are idle."""
    total = 0.0
    for launch in filter(_states_work, run.parts):
        last_of_kind = {group.cores[0].kind: group for group in sorted(launch.schedule.groups, key=lambda g: g.end)}
        exposed = {group: _exposed_cycles(group) for group in last_of_kind.values()}
        # Not the last core to end, which in a mixed kernel may mostly wait for the other kind.
        busiest = max(exposed, key=lambda group: exposed[group] + _longest_pipe_cycles(group))
        total += exposed[busiest]
    return total


def _states_work(launch: Run) -> bool:
    return any(Trait.STATED in op.traits for group in launch.schedule.groups for op in group.ops)


def _longest_pipe_cycles(group: GroupSchedule) -> float:
    return max((cycles for pipe, cycles in group.busy_cycles.items() if pipe is not Pipe.S), default=0)


def _exposed_cycles(group: GroupSchedule) -> float:
    stated = group.rows_where(lambda op: Trait.STATED in op.traits)
    _, start, end, _ = group.own_times[stated].T
    times, busy_so_far = _other_pipes_busy(group)
    hidden = np.interp(end, times, busy_so_far) - np.interp(start, times, busy_so_far)
    return float((end - start - hidden) @ group.weight[stated])


def _other_pipes_busy(group: GroupSchedule) -> tuple[np.ndarray, np.ndarray]:
    """Return times in order, and for how long until each any pipe but the scalar unit has had work under way."""
    works = group.rows_where(lambda op: op.kind in (WORK, TRANSFER) and op.pipe is not Pipe.S)
    _, start, _, done = group.own_times[works].T
    times = np.r_[0, start, done]
    order = times.argsort()
    under_way = np.r_[0, np.ones(len(start)), -np.ones(len(done))][order].cumsum()
    return times[order], np.r_[0, (np.diff(times[order]) * (under_way[:-1] > 0)).cumsum()]
