"""python -m validation: the accuracy gate and report, and the fit of the shipped chip files."""

import re
import time
from pathlib import Path
from typing import Annotated

import typer

from npusim.files import replacing
from validation import board, collectives, gate, models, operators, refit, tilings
from validation.cases import compare, read_cases

Folder = Annotated[Path, typer.Argument(exists=True, file_okay=False, help="The folder of measurements.")]
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)

_HEAD = """# Accuracy

npusim against public measurements of real chips. None was made by this project; each table names its sources.
`make accuracy MEASURED=FOLDER` regenerates this page from a folder of measurements. Two runs of one kernel on a chip
differ by about 3.6% under 10 µs, 2.7% up to 100 µs and 0.5% above.

[Timings of C++ sources](source-timings.md) has the closest test of what a user gets: public kernels, timed as they are.

These filters decide which rows count. No other row is dropped.

| Measurements | Filter |
|---|---|
| Known tilings | None. A pipe's time is scored if the pipe is busy for a fifth of the task |
| Copies on the device (trust C) | 7 of 30 count. The rest repeat a size, or are near their timer's floor |
| The vendor's operators | None. The three `_grid` sets came without their rows near the timer's floor |
| Collectives | Rows of low confidence are left aside |
| The 310B, and models | None |
| Other microbenchmarks and the AI CPU | Not scored |"""


@app.command("gate")
def check_gate(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False, help="Holds operators.csv.")] = None,
    renew: Annotated[bool, typer.Option("--renew", help="Record the present errors as those to keep to.")] = False,
) -> None:
    """Fail if the known tilings, or a sample of the vendor's operators, are predicted worse than recorded."""
    errors = gate.tiling_errors(read_cases())
    if folder:
        errors |= gate.operator_errors(folder)
    else:
        print("The gate on the vendor's operators was skipped, because no folder of measurements was given.")
    for group, error in sorted(errors.items()):
        print(f"{group:<44} {error:6.1%}")
    if renew:
        gate.record(errors)
    elif regressions := gate.regressions(errors):
        raise SystemExit("\n".join(regressions))


@app.command()
def report(folder: Folder, out: Path = Path("reports/accuracy.md")) -> None:
    """Write the accuracy report and its plot."""
    scored, image = tilings.score(folder), out.with_suffix(".png")
    sections = [_HEAD, tilings.section(scored, image.name)]
    sections += [part.section(folder).strip() for part in (operators, board, collectives, models)]
    tilings.plot(scored, image)
    with replacing(out) as path:
        path.write_text("\n\n".join(sections) + "\n", encoding="utf-8")


@app.command()
def fit(folder: Folder, rounds: int = 3) -> None:
    """Fit the parameters that are marked as fitted, and write them into hwconfigs/."""
    refit.refit(folder, rounds)


@app.command()
def fit_collectives(folder: Folder) -> None:
    """Fit the parameters of 8x910b that rest on the AlltoAll sweep, and print them."""
    print(collectives.fit(folder))


@app.command()
def fit_board(folder: Folder) -> None:
    """Fit the parameters of the 310B1 that rest on its kernels, and print them."""
    print(board.fit(folder))


@app.command()
def cases(pattern: str = "", hw: list[str] | None = None) -> None:
    """Print the error of each known tiling whose label matches, with KEY=NUMBER changed in the chip."""
    changes = {key: float(value) for key, value in (change.split("=") for change in hw or ())}
    for case in read_cases():
        if re.search(pattern, case.label):
            began = time.process_time()
            found = compare(case, changes)
            seconds = time.process_time() - began
            measured = f"{case.label[:44]:<44} {case.trust} {case.duration_us:>10.1f}"
            pipes = " ".join(f"{pipe.removesuffix('_us')} {error:+.0%}" for pipe, error in found.pipe_errors.items())
            print(f"{measured} {found.error:>+7.1%} {seconds:4.1f}s  {pipes}")


app()
