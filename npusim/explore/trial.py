"""One point of an exploration, and what came of it. A point that fails is an outcome too."""

import math
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from npusim.errors import InputError, KernelError, Line
from npusim.explore.bounds import Hopeless, LowerBound
from npusim.hardware import Chip
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.workload.definition import Workload

MISFITS = ("invalid", "capacity", "unsupported", "alignment")
"""Statuses which say that a point does not suit the workload or the chip, and not that the kernel is faulty."""


class Point(NamedTuple):
    chip: Chip
    params: dict[str, Any]
    timing_only: bool
    cache: Literal["cold", "warm"]
    hw: dict[str, Any] | None = None
    cutoff_us: float | None = None  # if given, bound the time from below, and give up past this


@dataclass
class Outcome:
    """`status` is ok, wrong, invalid, error, crashed, pruned, or the kind of the first error found."""

    status: str
    reason: str = ""
    figures: dict[str, Any] = field(default_factory=dict)
    chosen: dict[str, Any] = field(default_factory=dict)  # parameters that the host tiling set

    @property
    def time_us(self) -> float:
        return float(self.figures["time_us"]) if self.status == "ok" else math.inf

    @classmethod
    def of_run(cls, run: Run, given: dict[str, Any]) -> "Outcome":
        summary = run.summary()
        figures = {name: summary[name] for name in ("time_us", "cycles", "limit")}
        for pipes in summary["utilization"].values():
            for pipe, share in pipes.items():
                column = f"{pipe.lower()}_busy"
                figures[column] = max(share, figures.get(column, 0.0))
        figures |= {name: summary[name] for name in ("cube_tflops", "vector_tflops", "dram_gb_s", "max_error")}
        figures["warnings"] = "; ".join(finding.message for finding in run.findings)
        chosen = {
            name: value for name, value in run.params.items() if name not in given or repr(value) != repr(given[name])
        }
        if run.correct is False:
            return cls("wrong", f"differs from the reference: {run.mismatch}", figures, chosen)
        return cls("ok", "", figures, chosen)

    @classmethod
    def of_error(cls, error: Exception, workload: Workload) -> "Outcome":
        if isinstance(error, KernelError):
            errors = [finding for finding in error.findings if finding.severity == "error"]
            reasons = (f.message + (f" ({', '.join(map(str, f.lines))})" if f.lines else "") for f in errors)
            return cls(errors[0].kind, "; ".join(reasons))
        if isinstance(error, InputError):
            return cls("invalid", str(error))
        file = workload.function.__code__.co_filename
        lines = [Line(file, f.lineno or 0) for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        reason = f"{type(error).__name__}: {error}" + (f" ({lines[-1]})" if lines else "")
        return cls("invalid" if isinstance(error, AssertionError) else "error", reason)


def exit_status(rows: Sequence[Mapping[str, Any]]) -> int:
    """Points that do not fit are results like any other, so long as one runs and none shows a faulty kernel."""
    statuses = {row["status"] for row in rows}
    return 2 if statuses == {"invalid"} else int(statuses - set(MISFITS) != {"ok"})


def lean(chip: Chip) -> Chip:
    """Drop the provenance, which is most of a chip's size, since every point takes its chip to a worker."""
    return chip.model_copy(update={"provenance": {}})


def quiet_device(point: Point) -> Device:
    device = Device(point.chip, timing_only=point.timing_only, cache=point.cache, hw=point.hw)
    device.print_warnings = False
    return device


def evaluate(workload: Workload, point: Point) -> Outcome:
    try:
        device = quiet_device(point)
        bound = None if point.cutoff_us is None else LowerBound(device, point.cutoff_us)
        outcome = Outcome.of_run(workload.run_on(device, point.params), workload.bind(point.params))
    except Hopeless:
        outcome = Outcome("pruned", "its lower bound is above the leaders' times")
    except Exception as error:
        return Outcome.of_error(error, workload)
    if bound:
        outcome.figures["bound_us"] = bound.time_us
    return outcome
