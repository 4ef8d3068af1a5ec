"""Runs a model at one point of a sweep or a comparison."""

import os

from npusim.errors import InputError
from npusim.explore.trial import Point, PointResult, ResultCells
from npusim.graph import ModelLike, ModelRun, run_model
from npusim.graph.result import DoesNotFit
from npusim.graph.timing import SimulatedOperators
from npusim.workload.model import ModelWorkload

_simulated = SimulatedOperators()  # by the earlier points of this process


def run_point(model: ModelWorkload, point: Point) -> tuple[PointResult, ModelRun | None]:
    settings = dict(point.params)
    system = settings.pop("system", None)
    if not isinstance(system, str | os.PathLike | None):
        return PointResult("invalid", f"system={system!r}: give a system's name or its file"), None
    try:
        run = run_model(_source(model), point.chip, system, point.hw, False, settings, earlier=_simulated)
    except InputError as error:
        return PointResult("capacity" if isinstance(error, DoesNotFit) else "invalid", str(error)), None
    return PointResult("ok", "", _metrics(run)), run


def _source(model: ModelWorkload) -> ModelLike:
    if not isinstance(model.source, bytes):
        return model.source
    import onnx

    return onnx.load_from_string(model.source)


def _metrics(run: ModelRun) -> ResultCells:
    return {
        "time_us": run.time_us,
        "cycles": round(run.time_us * run.chip.clock_mhz),
        "limit": run.limit,
        **run.metrics,
        "memory_gib": sum(run.memory_bytes.values()) / 2**30,
        "estimated_us": run.estimated_us,
        "warnings": "",
        "model_notes": " ".join(run.notes),
    }


def limit_detail(run: ModelRun) -> str:
    shares = run.operators.groupby("type").share.sum().nlargest(3)
    return "Most time goes to " + ", ".join(f"{name} ({share:.0%})" for name, share in shares.items()) + "."
