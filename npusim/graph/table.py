"""The table of a model's operators: where its time goes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from npusim.graph.ir import Node
from npusim.graph.timing import NodeTask, TimedStep
from npusim.ops.timing import OperatorTime
from npusim.views.resources import dram_bytes


class OperatorRow(TypedDict):
    phase: str
    name: str
    type: str
    shape: str
    calls: int
    time_us: float
    share: float
    vendor_us: float
    dram_mib: float
    limit: str
    status: str  # simulated, or estimated on the AI CPU


class _Calls(NamedTuple):
    task: NodeTask
    number: int
    time_us: float  # of them all


def operator_rows(steps: Sequence[TimedStep]) -> list[tuple[OperatorRow, NodeTask]]:
    """Return a row for each operator and phase, with the task that took most of its time."""
    # The layers of a language model share their names, and so a row.
    by_name = steps[0].phase != "inference"
    groups: defaultdict[tuple[str, str | Node], list[_Calls]] = defaultdict(list)
    for step, count in Counter(steps).items():
        for task, activities in step.tasks:
            time_us = count * sum(activity.time_us for activity in activities)
            groups[step.phase, task.node.name if by_name else task.node].append(_Calls(task, count, time_us))
    total_us = sum(step.time_us for step in steps)
    return [_row(phase, calls, total_us) for (phase, _), calls in groups.items()]


def _row(phase: str, calls: Sequence[_Calls], total_us: float) -> tuple[OperatorRow, NodeTask]:
    task, time_us = _costliest(calls), sum(one.time_us for one in calls)
    kernels = Counter[OperatorTime]()
    for one in calls:
        if one.task.timed:
            kernels[one.task.timed] += one.number
    row: OperatorRow = {
        "phase": phase,
        "name": task.node.name,
        "type": "+".join(dict.fromkeys(task.node.op_types)),
        "shape": "x".join(map(str, (task.node.outputs or [task.node.inputs["x"]])[0].shape)),
        "calls": sum(one.number for one in calls),
        "time_us": time_us,
        "share": time_us / total_us,
        "vendor_us": sum(timed.vendor_us * count for timed, count in kernels.items()),
        "dram_mib": sum(_dram_bytes(timed) * count for timed, count in kernels.items()) / 2**20,
        "limit": _limit(task),
        "status": "estimated" if task.on_ai_cpu else "simulated",
    }
    return row, task


def _costliest(calls: Sequence[_Calls]) -> NodeTask:
    """Calls that share a simulation count together."""
    times: defaultdict[OperatorTime | Node, float] = defaultdict(float)
    for task, _, time_us in calls:
        times[task.timed or task.node] += time_us
    return max((one.task for one in calls), key=lambda task: times[task.timed or task.node])


def _dram_bytes(timed: OperatorTime) -> float:
    return dram_bytes(timed.run.schedule) * timed.sample.repeats


def _limit(task: NodeTask) -> str:
    if task.timed:
        return task.timed.run.limit
    if task.on_ai_cpu:
        return "AI CPU"
    return "AIPP" if task.node.op == "aipp" else "Links"
