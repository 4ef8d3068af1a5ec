"""The accuracy report's section on the operator library: measured operators, and a whole training step."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from npusim.replay.replaying import replay_rows
from npusim.replay.results import Result, mean_error, summarise
from validation.markdown import table

_TRAINING_PROFILE, _TRAINING_CHIP = "profiles/llm_training_910b4.kernel_details.csv", "910b4"
_NOT_FORWARD = ("hcom", "grad", "backprop", "applyadam")
_WORST_ROWS = 12


def _family(name: str) -> Callable[[dict[str, str]], bool]:
    return lambda cells: cells["Family"] == name and cells["Set"] != "gemm_grid"


# Each line of the table: which rows it holds, and the target for their mean error.
GROUPS: dict[str, tuple[Callable[[dict[str, str]], bool], float]] = {
    "`gemm_grid`": (lambda cells: cells["Set"] == "gemm_grid", 0.08),
    "Other matmul": (_family("matmul"), 0.08),
    "int8 matmul": (_family("int8_matmul"), 0.06),
    "Attention": (_family("attention"), 0.08),
    "Convolution": (_family("conv"), 0.08),
    "Elementwise": (_family("elementwise"), 0.18),
    "Reduction and norm": (_family("reduction"), 0.17),
    "Layout": (_family("layout"), 0.24),
    "All 310P rows": (lambda cells: cells["Chip"].startswith("310p"), 0.18),
}


def _errors(results: Sequence[Result]) -> list[str]:
    """Return the count of rows, and the mean errors of the held-out ones and of the rest."""
    means = (mean_error(r for r in results if r.entry.held_out is side) for side in (True, False))
    return [str(len(results)), *("" if mean is None else f"{mean:.1%}" for mean in means)]


def _by_group(results: Sequence[Result]) -> str:
    rows = []
    for name, (holds, target) in GROUPS.items():
        chosen = [result for result in results if holds(result.entry.cells)]
        held_out = mean_error(result for result in chosen if result.entry.held_out)
        verdict = "" if held_out is None else "met" if held_out <= target else "missed"
        rows.append([name, *_errors(chosen), f"{target:.0%}", verdict])
    return table(("Operators", "Rows", "Held out", "Fit", "Target", "On held-out rows"), rows)


def _by_set(results: Sequence[Result]) -> str:
    sets = defaultdict(list)
    for result in results:
        sets[result.entry.cells["Set"]].append(result)
    return table(("Set", "Rows", "Held out", "Fit"), ([f"`{name}`", *_errors(sets[name])] for name in sorted(sets)))


def _worst(results: Sequence[Result]) -> str:
    worst: dict[tuple[str, str], Result] = {}
    for result in sorted((r for r in results if not r.entry.held_out), key=lambda r: -abs(r.error or 0)):
        worst.setdefault((result.job.row.op_type, result.entry.cells["Set"]), result)
    rows = (
        [*key, r.job.chip.name, r.entry.cells["Input Shapes"], r.entry.measured_us, f"{r.prediction.time_us:.1f}"]
        for key, r in list(worst.items())[:_WORST_ROWS]
    )
    return table(("Operator", "Set", "Chip", "Inputs", "Measured, us", "Predicted, us"), rows)


def _training(results: Sequence[Result]) -> str:
    forward = summarise([r for r in results if not any(word in r.job.row.op_type.lower() for word in _NOT_FORWARD)])
    simulated = forward["simulated"]
    simulated_us, estimated_us = (totals["measured_us"] or 0 for totals in (simulated, forward["estimated"]))
    share = simulated_us / (simulated_us + estimated_us)
    rows = (
        [one["operator"], one["status"], one["rows"], f"{one['measured_us']:,.0f}", f"{one['sum_error']:+.1%}"]
        for one in forward["operators"][:_WORST_ROWS]
    )
    return (
        f"One training step of a language model on a 910B4 has {len(results):,} rows. Without communication and the "
        f"backward and optimiser operators, {share:.1%} of its time is simulated (target: 90%), and the sum of those "
        f"rows is off by {simulated['sum_error']:+.1%} (target: 5%). Many of its shapes are also among the fit rows "
        "above, and the scalar work of FlashAttentionScore was fitted to this profile.\n\n"
        + table(("Operator", "Status", "Rows", "Measured, us", "Error of the sum"), rows)
    )


def section(measured_dir: str | Path, jobs: int | None = None) -> str:
    """Replay operators.csv and the training profile, and return the Markdown."""
    results = replay_rows(Path(measured_dir, "operators.csv"), jobs=jobs)
    training = replay_rows(Path(measured_dir, _TRAINING_PROFILE), measured_on=_TRAINING_CHIP, jobs=jobs)
    simulated = sum(result.prediction.status == "simulated" for result in results)
    paragraphs = (
        "## The operator library against Huawei's operators",
        f"`npusim replay` simulates {simulated:,} of the {len(results):,} rows of operators.csv. The errors are the "
        "mean of |predicted / measured - 1| over all rows. Every third row was held out: neither a chip parameter "
        "nor a kernel's scalar work was fitted to it. Huawei's tilings are only partly public, so these errors "
        "include the difference between its kernels and ours.",
        _by_group(results),
        _by_set(results),
        "### A whole profile",
        _training(training),
        "### Worst rows",
        "These are the worst fit rows, one for each operator and set.",
        _worst(results),
    )
    return "\n\n".join(paragraphs) + "\n"
