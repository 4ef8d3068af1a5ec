"""A run's headline metrics, without pandas, so that the command line starts quickly."""

from collections.abc import Iterable
from typing import TypedDict

from pydantic import JsonValue

from npusim.engine.schedule import Schedule
from npusim.errors import Finding, Line
from npusim.hardware import Chip
from npusim.isa.op import Pipe
from npusim.isa.sync import Core
from npusim.views.resources import dram_bytes, vector_units

CORE_KINDS = {"aic": "cube cores", "aiv": "vector cores", "core": "AI cores"}
_CACHE_STATES = {"cold": "L2 empty", "warm": "run again on the same data", "steady": "after kernels that write"}


def busy_cycles(schedule: Schedule) -> dict[Core, dict[Pipe, float]]:
    busy: dict[Core, dict[Pipe, float]] = {}
    for group in schedule.groups:
        for core in group.cores:
            pipes = busy.setdefault(core, {})
            for pipe, cycles in group.busy_cycles.items():
                pipes[pipe] = pipes.get(pipe, 0) + cycles
    return dict(sorted(busy.items()))


def mean_busy_cycles(schedule: Schedule) -> dict[str, dict[str, float]]:
    """Return each pipe's busy cycles, averaged over the cores of each kind that ran."""
    kinds: dict[str, list[dict[Pipe, float]]] = {}
    for core, pipes in busy_cycles(schedule).items():
        kinds.setdefault(core.kind.value, []).append(pipes)
    return {
        kind: {
            p.value: sum(core.get(p, 0) for core in cores) / len(cores)
            for p in Pipe
            if any(p in core for core in cores)
        }
        for kind, cores in kinds.items()
    }


class Metrics(TypedDict):
    instructions: int
    utilization: dict[str, dict[str, float]]  # by kind of core and pipe
    cube_tflops: float
    vector_tflops: float
    dram_gb_s: float
    share_of_peak: dict[str, float]


def metrics(chip: Chip, schedule: Schedule) -> Metrics:
    time_us = schedule.cycles / chip.clock_mhz
    dram_gb_s = dram_bytes(schedule) / time_us / 1e3
    at_peak = dict.fromkeys((Pipe.M, Pipe.V), 0.0)
    for group in schedule.groups:
        cycles = group.by_row("peak_cycles") * group.weight * len(group.cores)
        for pipe in at_peak:
            at_peak[pipe] += float(cycles[group.on_pipe(pipe)].sum())
    return {
        "instructions": schedule.instructions,
        "utilization": {
            kind: {pipe: cycles / schedule.cycles for pipe, cycles in pipes.items()}
            for kind, pipes in mean_busy_cycles(schedule).items()
        },
        "cube_tflops": schedule.flops(Pipe.M) / time_us / 1e6,
        "vector_tflops": schedule.flops(Pipe.V) / time_us / 1e6,
        "dram_gb_s": dram_gb_s,
        "share_of_peak": {
            "cube": at_peak[Pipe.M] / chip.cube_cores / schedule.cycles,
            "vector": at_peak[Pipe.V] / vector_units(chip, schedule) / schedule.cycles,
            "dram": dram_gb_s / chip.dram.bandwidth_gb_s,
        },
    }


def cache_text(cache: str | None, time_us: float, other_times_us: Iterable[tuple[str, float]]) -> str:
    """Put a run's time beside its times under the other cache states."""
    own = f"{time_us:,.2f} us {cache or 'as earlier launches left L2'}"
    return f"{own}, but " + " and ".join(
        f"{us:,.2f} us {state} ({_CACHE_STATES[state]})" for state, us in other_times_us
    )


def _line(line: Line) -> dict[str, JsonValue]:
    return {"file": line.file, "line": line.number, "text": line.text}


def finding_json(found: Finding) -> dict[str, JsonValue]:
    lines: list[JsonValue] = [_line(line) | {"called_from": [*map(_line, line.callers)]} for line in found.lines]
    return {"kind": found.kind, "severity": found.severity, "message": found.message, "lines": lines}
