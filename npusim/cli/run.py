"""npusim run."""

import sys
from typing import Any

import typer

from npusim.cli import options
from npusim.explore.catalog import find_workload
from npusim.hardware import DEFAULT_CHIP
from npusim.runtime.run import Run

_CORES = {"aic": "cube cores", "aiv": "vector cores", "core": "AI cores"}


def run(
    workload: options.Workload,
    chip: options.Chip = DEFAULT_CHIP,
    set_: options.Set = None,
    hw: options.Hw = None,
    timing_only: options.TimingOnly = False,
    cache: options.Cache = "cold",
    out: options.OutDir = None,
    json: options.Json = False,
) -> None:
    """Simulate a workload once."""
    params, changes = options.parse_assignments("--set", set_), options.parse_assignments("--hw", hw)
    result = find_workload(workload).run(chip, params, timing_only=timing_only, cache=cache, hw=changes)  # type: ignore[arg-type]
    if json:
        options.print_json(result.summary())
    else:
        print(describe(result))
    if out:
        from npusim.runtime.folder import write_folder

        write_folder(result, out)
        print(f"saved in {out}", file=sys.stderr)
    if result.correct is False:
        raise typer.Exit(1)


def _text(value: Any) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def describe(run: Run) -> str:
    figures = run.summary()
    settings = " ".join(f"{name}={_text(value)}" for name, value in run.params.items() if value is not None)
    verdict = (
        "not computed"
        if run.correct is None
        else f"{'matches' if run.correct else 'WRONG: differs from'} the reference"
    )
    if run.max_error is not None:
        verdict += f", largest error {run.max_error:.3g}"
    rows = [("time", f"{run.time_us:,.2f} us ({run.cycles:,} cycles)"), ("result", verdict)]
    for kind, pipes in figures["utilization"].items():
        shares = "  ".join(f"{pipe} {share:.0%}" for pipe, share in pipes.items())
        rows.append((_CORES[kind], f"{shares} busy"))
    reached = {
        "cube": f"{figures['cube_tflops']:,.1f} TFLOPS",
        "vector": f"{figures['vector_tflops']:,.2f} TFLOPS",
        "dram": f"{figures['dram_gb_s']:,.0f} GB/s",
    }
    names = {"cube": "cube", "vector": "vector", "dram": "DRAM"}
    peaks = [
        f"{names[unit]} {share:.1%} ({reached[unit]})" for unit, share in figures["share_of_peak"].items() if share
    ]
    rows.append(("of peak", "  ".join(peaks) or "none"))
    return "\n".join([f"{run.name} on {run.chip.name}  {settings}", *(f"  {label:<14}{text}" for label, text in rows)])
