"""Simulating one row."""

from dataclasses import dataclass, field

from npusim.errors import InputError
from npusim.explore.replay.registry import find_operator
from npusim.explore.replay.row import Row, Sample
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
    return _launch(row, chip)[0]


def _launch(row: Row, chip: Chip) -> tuple[Run, Sample]:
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
        sample = adapter(row)
    if not runs:
        raise InputError("the operator has nothing to do")
    return Run.of_sequence(name, runs), sample if isinstance(sample, Sample) else Sample()


def simulate(row: Row, chip: Chip) -> Prediction:
    run, (repeats, once_cycles) = _launch(row, chip)

    def whole_us(cycles: float, once: float) -> float:
        return (once + (cycles - once) * repeats) / chip.clock_mhz

    pipes = {
        f"{kind}_{_PIPE_NAMES.get(pipe, pipe.lower())}_time(us)".removeprefix("core_"): whole_us(
            cycles, once_cycles * (pipe == "Scalar")
        )
        for kind, busy in mean_busy_cycles(run.schedule).items()
        for pipe, cycles in busy.items()
    }
    lead_in = run.schedule.groups[0].begin + chip.launch.core_start_cycles + once_cycles
    note = f"the first {1 / repeats:.1%} of the work was simulated, and the rest repeats it" if repeats > 1 else ""
    return Prediction(whole_us(run.schedule.cycles, lead_in), "simulated", pipes, note)
