"""Simulating one row."""

import gc
from dataclasses import dataclass, field

from npusim.errors import InputError, KernelError
from npusim.hardware import Chip
from npusim.replay.estimate import roofline_us, size_bytes
from npusim.replay.registry import find_operator
from npusim.replay.row import Row, Sample
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.views.summary import mean_busy_cycles

_COLLECT_EFFORT = 15_000
# The inputs that a model has just computed. The others are weights or cached keys, last used a whole step ago.
_ACTIVATIONS = {
    **dict.fromkeys(("MatMul", "QuantBatchMatmul", "WeightQuantBatchMatmul", "GroupedMatmul", "Gemm"), slice(1)),
    **dict.fromkeys(("BatchMatMul", "Conv2D", "DepthwiseConv2D", "RmsNorm", "LayerNorm"), slice(1)),
    "IncreFlashAttention": slice(1),
    "AddRmsNorm": slice(2),
    **dict.fromkeys(("Add", "Mul", "Cast"), slice(0)),  # their adapters tell activations from parameters
    "Gather": slice(1, None),
}
MAX_TENSORS, MAX_AXES = 1024, 16
_PIPE_NAMES = {"Vector": "vec", "Cube": "mac"}


@dataclass
class Prediction:
    time_us: float
    status: str = "simulated"
    pipes_us: dict[str, float] = field(default_factory=dict)  # by the profiler's column
    note: str = ""
    effort: int = 0  # instructions that the engine stepped through


def run_row(row: Row, chip: Chip) -> Run:
    """Run the row's operator on a fresh device, with L2 as `row.cache` says."""
    return _launch(row, chip)[0]


def _launch(row: Row, chip: Chip) -> tuple[Run, Sample]:
    found = find_operator(row.op_type)
    if found is None:
        raise InputError("not in the operator library")
    if row.on_cpu:
        raise InputError("it ran on the AI CPU")
    tensors = row.input_tensors + row.output_tensors
    if len(tensors) > MAX_TENSORS or any(len(tensor.shape) > MAX_AXES for tensor in tensors if tensor):
        raise InputError(f"past the limit of {MAX_TENSORS} tensors of {MAX_AXES} axes")
    if size_bytes(tensors) > chip.dram.size_gib * 2**30:
        raise InputError(f"its tensors do not fit in the {chip.dram.size_gib:g} GiB of the {chip.name}")
    name, adapter = found
    runs: list[Run] = []
    with Device(chip, timing_only=True, cache="warm" if row.cache == "warm" else "cold") as device:
        device.on_launch.append(runs.append)
        if row.cache == "model":
            # Within a model L2 is full. Its neighbours are taken to write as large a share of their bytes as it does.
            written = size_bytes(row.output_tensors) / max(size_bytes(tensors), 1)
            device.preload(device.zeros(int(device.l2.capacity), "uint8"), dirty=written)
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
    effort = sum(len(group.rows) for group in run.schedule.groups)
    lead_in = max(group.times[0, 2] for group in run.schedule.groups) + once_cycles if repeats > 1 else 0
    note = f"{1 / repeats:.1%} of the work was simulated, and stands for the rest" if repeats > 1 else ""
    return Prediction(whole_us(run.schedule.cycles, lead_in), "simulated", pipes, note, effort)


def predict(row: Row, chip: Chip) -> Prediction:
    """Simulate the row, or else estimate it and say why."""
    try:
        prediction = simulate(row, chip)
        if prediction.effort > _COLLECT_EFFORT:
            gc.collect()  # dead runs hold large arrays in cycles, which the collector's object counts underrate
        return prediction
    except InputError as error:
        reason = str(error)
    except KernelError as error:
        reason = error.findings[-1].message
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Operators come in more forms than their adapters know, and one odd row must not cost the whole profile.
        reason = f"its tensors or attributes are not those of a {row.op_type} ({type(error).__name__}: {error})"
    if not any(row.input_tensors + row.output_tensors):
        reason = "the profile has no shapes for it, so only its launch is counted"
    return Prediction(roofline_us(row, chip), "estimated", note=reason)
