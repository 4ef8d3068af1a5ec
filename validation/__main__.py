"""python -m validation: the accuracy report, and the fit of the shipped chip files."""

import re
import time
from pathlib import Path
from typing import Annotated

import typer

from npusim.files import replacing
from validation import collectives, models, operators, refit, tilings
from validation.cases import all_series, busy_pipes, predict, read_cases

Folder = Annotated[Path, typer.Argument(exists=True, file_okay=False, help="The folder of measurements.")]
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)

_HEAD = """# Accuracy

npusim against public measurements of real chips. None was made by this project; each table names its sources.
`make accuracy MEASURED=FOLDER` regenerates this page from a folder of measurements. Two runs of one kernel on a chip
differ by about 3.6% under 10 µs, 2.7% up to 100 µs and 0.5% above."""


@app.command()
def report(folder: Folder, out: Path = Path("reports/accuracy.md")) -> None:
    """Write the accuracy report and its plot."""
    scored, image = tilings.score(folder), out.with_suffix(".png")
    sections = [_HEAD, tilings.section(scored, image.name)]
    sections += [part.section(folder).strip() for part in (operators, collectives, models)]
    tilings.plot(scored, image)
    with replacing(out) as path:
        path.write_text("\n\n".join(sections) + "\n", encoding="utf-8")


@app.command()
def fit(folder: Folder, rounds: int = 3) -> None:
    """Fit the figures that are marked as fitted, and write them into hwconfigs/."""
    refit.refit(folder, rounds)


@app.command()
def cases(folder: Folder, pattern: str = "", hw: list[str] | None = None) -> None:
    """Print the error of each case whose label matches, with KEY=NUMBER changed in the chip."""
    series, changes = all_series(), {key: float(value) for key, value in (change.split("=") for change in hw or ())}
    for case in read_cases(folder):
        if re.search(pattern, case.label):
            began = time.process_time()
            found = predict(case, series[case.series], changes)
            error, seconds = found.duration_us / case.duration_us - 1, time.process_time() - began
            pipes = " ".join(f"{c[:-3]} {found.pipes_us[c] / case.pipes_us[c] - 1:+.0%}" for c in busy_pipes(case))
            print(
                f"{case.label[:44]:<44} {case.trust} {case.duration_us:>10.1f} {error:>+7.1%} {seconds:4.1f}s  {pipes}"
            )


app()
