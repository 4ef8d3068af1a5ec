"""Score one family of operators against measurements: python -m validation.score FAMILY --measured DIR."""

import re
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Annotated, NamedTuple

import typer

from npusim.errors import InputError, KernelError
from npusim.hardware import load_chip
from npusim.replay.profile import Entry, read_profile
from npusim.replay.simulate import Prediction, simulate


class _Scored(NamedTuple):
    entry: Entry
    prediction: Prediction
    error: float
    cpu_s: float


def _describe(entry: Entry) -> str:
    keys = ("Set", "Chip", "Cache", "OP Type", "Input Shapes", "Input Data Types", "Output Shapes", "Attributes")
    return f"#{entry.index} {' '.join(entry.cells[key] for key in keys)} blocks={entry.row.blocks}"


def _print_line(label: str, scored: list[_Scored]) -> None:
    fit, held = ([s.error for s in scored if s.entry.held_out is side] for side in (False, True))
    means = "".join(f"{fmean(map(abs, errors)):9.1%}" if errors else " " * 9 for errors in (fit, held))
    bias = f"{fmean(fit):+9.1%}" if fit else " " * 9
    cpu = [s.cpu_s for s in scored]
    print(f"{label:44}{len(scored):5}{means}{bias}{fmean(cpu):9.3f}{max(cpu):9.3f}")


def _print_row(scored: _Scored) -> None:
    entry, prediction, error, cpu_s = scored
    print(f"{error:+7.1%} {prediction.time_us:.1f}/{entry.measured_us:.1f} us, cpu {cpu_s:.2f} s {_describe(entry)}")
    pipes = (
        f"{column.removesuffix('_time(us)')} {us:.1f}" + f"/{entry.cells.get(column, '')}".rstrip("/")
        for column, us in prediction.pipes_us.items()
    )
    print(" " * 8 + ", ".join(pipes))


def score(
    family: Annotated[str, typer.Argument(help="Values of the Family column, joined by commas, or 'all'.")],
    measured: Annotated[Path, typer.Option(help="The folder of operators.csv.")],
    match: Annotated[str, typer.Option(help="A regular expression that a row's printed line must contain.")] = "",
    sample: Annotated[int, typer.Option(help="Take this many rows, evenly spaced.")] = 0,
    fit_only: Annotated[bool, typer.Option(help="Do not simulate the held-out rows.")] = False,
    worst: Annotated[int, typer.Option(help="How many of the worst fit rows to print.")] = 10,
    slowest: Annotated[int, typer.Option(help="How many of the fit rows with most CPU time to print.")] = 0,
    hw: Annotated[list[str] | None, typer.Option(metavar="KEY=NUMBER", help="Change a key of every chip.")] = None,
) -> None:
    """Print the mean error by set and operator. Rows show predicted/measured; held-out rows are never shown."""
    changes = {key: float(value) for key, value in (change.split("=") for change in hw or ())}
    entries = [
        entry
        for entry in read_profile(measured / "operators.csv")
        if {"all", entry.cells["Family"]} & set(family.split(","))
        and re.search(match, _describe(entry))
        and not (fit_only and entry.held_out)
    ]
    if 0 < sample < len(entries):
        entries = [entries[i * len(entries) // sample] for i in range(sample)]
    chips = {name: load_chip(name, changes) for name in {entry.row.chip for entry in entries}}
    scored, failed = [], defaultdict(list)
    for entry in entries:
        start = time.process_time()
        try:
            prediction = simulate(entry.row, chips[entry.row.chip])
        except (InputError, KernelError) as error:
            failed[f"{entry.row.op_type}: {error}"].append(entry.index)
            continue
        assert entry.measured_us
        scored.append(
            _Scored(entry, prediction, prediction.time_us / entry.measured_us - 1, time.process_time() - start)
        )
    print(f"{'':44}{'rows':>5}{'fit':>9}{'held out':>9}{'fit bias':>9}{'cpu s':>9}{'max':>9}")
    for columns in (("Set", "Chip", "Cache"), ("OP Type",), ("Family",)):
        groups = defaultdict(list)
        for one in scored:
            groups[" ".join(one.entry.cells[column] for column in columns)].append(one)
        for label in sorted(groups):
            _print_line(label, groups[label])
        print()
    fit = [one for one in scored if not one.entry.held_out]
    for one in sorted(fit, key=lambda s: -abs(s.error))[:worst] + sorted(fit, key=lambda s: -s.cpu_s)[:slowest]:
        _print_row(one)
    for reason, indices in failed.items():
        print(f"NOT SIMULATED, {len(indices)} rows from #{indices[0]}: {reason}")


if __name__ == "__main__":
    typer.run(score)
