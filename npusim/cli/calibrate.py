"""npusim calibrate."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from npusim.cli import options
from npusim.cli.catalog import print_table
from npusim.cli.replay import Cache, Operators, Profile


def calibrate(
    profile: Profile,
    chip: Annotated[
        str | None, typer.Option("--chip", metavar="CHIP", help="Start from this chip. The default is the profile's.")
    ] = None,
    hw: options.Hw = None,
    key: Annotated[
        list[str] | None, typer.Option("--key", metavar="KEY", help="Fit only this parameter. Repeat it for several.")
    ] = None,
    cache: Cache = "model",
    rows: Annotated[
        int, typer.Option("--rows", min=1, metavar="N", help="Fit to at most this many distinct rows.")
    ] = 48,
    rounds: Annotated[int, typer.Option("--rounds", min=1, metavar="N", help="Improve the fit this many times.")] = 3,
    operators: Operators = None,
    jobs: options.Jobs = None,
    out: Annotated[Path | None, typer.Option("--out", metavar="FILE.yaml", help="Save the chip file here.")] = None,
    json: options.Json = False,
) -> None:
    """Fit a chip file to a profile of your own card, and test it on rows that the fit left out."""
    # Imported here, since `npusim --help` loads this file and the operator library is slow to load.
    from npusim.replay import calibration

    changes = options.parse_assignments("--hw", hw)
    found = calibration.calibrate(
        profile, chip, out=out, hw=changes, keys=key or (), cache=cache, rows=rows, rounds=rounds,
        operators=operators or (), jobs=jobs,
    )  # fmt: skip
    sides = {"fit": (found.fit_rows, *found.fit_errors), "held_out": (found.held_out_rows, *found.held_out_errors)}
    if json:
        errors = {side: dict(zip(("rows", "error_before", "error_after"), row)) for side, row in sides.items()}
        values = {name: {"before": old, "after": new} for name, (old, new) in found.changes.items()}
        options.print_json({"time_us": found.time_us, "chip": found.chip.name, **errors, "keys": values})
    else:
        moves = [(name, f"{old:g}", f"{new:g}", f"{new / old - 1:+.1%}") for name, (old, new) in found.changes.items()]
        print_table((f"key of {found.chip.name}", "before", "after", "change"), moves)
        print()
        lines = [
            (side.replace("_", " "), count, f"{old:.1%}", f"{new:.1%}") for side, (count, old, new) in sides.items()
        ]
        print_table(("", "rows", "mean error before", "after"), lines)
    if found.same_shapes:
        print("warning: with so few different rows, those left out only repeat the fitted ones", file=sys.stderr)
    if found.held_out_errors[1] > found.held_out_errors[0]:
        print("warning: the rows left out got worse; keep the shipped chip, or give more rows", file=sys.stderr)
    print(f"saved in {out}" if out else "nothing was saved; --out FILE.yaml writes the chip file", file=sys.stderr)
