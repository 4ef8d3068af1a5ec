"""Simulating one row."""

from dataclasses import dataclass, field

from npusim.errors import InputError
from npusim.explore.replay.registry import find_operator
from npusim.explore.replay.row import Row
from npusim.hardware import Chip
from npusim.runtime.device import Device
from npusim.runtime.run import Run
from npusim.views.summary import mean_busy_cycles

# The inputs that a model has just computed. The others are weights or cached keys, last used a whole step ago.
_ACTIVATIONS = {
    **dict.fromkeys(("MatMul", "QuantBatchMatmul", "WeightQuantBatchMatmul", "GroupedMatmul", "Gemm"), slice(1)),
    **dict.fromkeys(("BatchMatMul", "Conv2D", "DepthwiseConv2D", "RmsNorm", "LayerNorm"), slice(1)),
    "IncreFlashAttention": slice(1),
    "AddRmsNorm": slice(2),
    "Gather": slice(1, None),
}
_PIPE_NAMES = {"Vector": "vec", "Cube": "mac"}


@dataclass
class Prediction:
    time_us: float
    status: str = "simulated"
    pipes_us: dict[str, float] = field(default_factory=dict)  # by the profiler's column
    note: str = ""


def run_row(row: Row, chip: Chip) -> Run:
    """Run the row's operator on a fresh device, with L2 as `row.cache` says."""
    found = find_operator(row.op_type)
    if found is None:
        raise InputError("not in the operator library")
    name, adapter = found
    runs: list[Run] = []
    with Device(chip, timing_only=True, cache="warm" if row.cache == "warm" else "cold") as device:
        device.on_launch.append(runs.append)
        for array in row.inputs[_ACTIVATIONS.get(name, slice(None))] if row.cache == "model" else ():
            if array is not None and array.size:
                device.preload(array, dirty=True)
        adapter(row)
    if not runs:
        raise InputError("the operator has nothing to do")
    return runs[0] if len(runs) == 1 else Run.of_sequence(name, runs)


def simulate(row: Row, chip: Chip) -> Prediction:
    run = run_row(row, chip)
    pipes = {
        f"{kind}_{_PIPE_NAMES.get(pipe, pipe.lower())}_time(us)".removeprefix("core_"): cycles / chip.clock_mhz
        for kind, busy in mean_busy_cycles(run.schedule).items()
        for pipe, cycles in busy.items()
    }
    return Prediction(run.time_us, pipes_us=pipes)
