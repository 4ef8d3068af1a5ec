"""npusim sweep."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npusim.cli import options
from npusim.errors import InputError
from npusim.explore import sweeping
from npusim.explore.trial import DOES_NOT_FIT
from npusim.hardware import Chip
from npusim.progress import Interrupted
from npusim.views import exploration_text as choices
from npusim.workload.definition import Workload

if TYPE_CHECKING:
    import pandas as pd

Out = Annotated[
    Path | None,
    typer.Option(
        "--out", metavar="DIR|FILE.csv", help="Save the table and a page here, and resume from what is there."
    ),
]


def sweep(
    workload: options.Workload,
    vary: options.Vary = None,
    chip: options.Chips = None,
    set_: options.Set = None,
    defines: options.Defines = None,
    include: options.Include = None,
    hw: options.Hw = None,
    timing_only: options.TimingOnly = False,
    cache: options.CacheOrDefault = None,
    allow: options.Allow = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    out: Out = None,
    json: options.Json = False,
) -> None:
    """Run every combination of choices. --vary takes a parameter, a chip key such as dram.bandwidth_gb_s, or chip."""
    with options.output_aside(json):
        found = options.load_workload(workload, defines, include)
    params = options.parse_choices(set_, vary, found)
    changes = dict[str, object](options.parse_lists("--hw", hw))
    chips = take_hardware(params, changes, chip, found)
    try:
        with options.output_aside(json):
            table = sweeping.sweep(
                found, chips, hw=changes, timing_only=timing_only, cache=cache, out=out, jobs=jobs,
                cluster=cluster, params=params, allow=options.parse_allow(allow),
            )  # fmt: skip
    except Interrupted as interruption:
        if len(interruption.table):
            _print(interruption.table, json, partial=True)
        if out:
            raise
        raise Interrupted("interrupted; with --out, a sweep can resume", interruption.table) from None
    _print(table, json, partial=False)
    if out:
        print(f"saved in {out}", file=sys.stderr)
    raise typer.Exit(exit_status(choices.records(table)))


def _print(table: "pd.DataFrame", as_json: bool, partial: bool) -> None:
    if not as_json:
        print(choices.describe_sweep(table))
        return
    rows = choices.records(table)
    best = choices.fastest(rows)
    found = {"time_us": best and best["time_us"], "best": best, "points": rows, "partial": partial}
    if disagreement := choices.disagreement(rows, table.attrs["problem"]):
        found["disagreement"] = disagreement
    options.print_json({"name": table.attrs["workload"], **found})


def take_hardware(
    params: dict[str, options.Value | list[options.Value]], changes: dict[str, object], chip: list[str] | None,
    found: Workload,
) -> list[str] | None:  # fmt: skip
    """Move the chip keys of --vary from `params` to `changes`, and return the chips, if any is named."""
    chips = list(chip or [])
    for name, values in _varied_hardware(params, found).items():
        del params[name]
        key = name.removeprefix("hw.")
        if name == "chip":
            chips += map(str, values)
        elif key in changes:
            raise InputError(f"'{key}' is given by both --hw and --vary")
        else:
            changes[key] = values
    return chips or None


def _varied_hardware(
    given: Mapping[str, options.Value | list[options.Value]], workload: Workload
) -> dict[str, list[options.Value]]:
    """Return those lists of --vary that are of chips or of a chip's key."""

    def is_chip_key(name: str) -> bool:
        return not workload.has_parameter(name) and ("." in name or name in Chip.model_fields)

    return {
        name: values
        for name, values in given.items()
        if isinstance(values, list) and (name == "chip" or is_chip_key(name))
    }


def exit_status(rows: Sequence[Mapping[str, object]]) -> int:
    """Points that do not fit are results like any other, so long as one runs and none shows a faulty kernel."""
    statuses = {row["status"] for row in rows}
    return 2 if statuses == {"invalid"} else int(statuses - set(DOES_NOT_FIT) != {"ok"})
