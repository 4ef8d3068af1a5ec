"""npusim compare."""

from typing import Annotated

import typer

from npusim.cli import options
from npusim.cli.sweep import exit_status, take_hardware
from npusim.explore import comparing
from npusim.outputs import check_folder


def compare(
    workload: options.Workload,
    chip: options.Chips = None,
    set_: options.Set = None,
    vary: options.Vary = None,
    defines: options.Defines = None,
    include: options.Include = None,
    hw: options.Hw = None,
    tune: Annotated[bool, typer.Option(help="Give each chip its best tiling, or else the workload's default.")] = True,
    timing_only: options.TimingOnly = False,
    cache: options.CacheOrDefault = None,
    allow: options.Allow = None,
    trials: options.Trials = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    out: options.OutDir = None,
    json: options.Json = False,
) -> None:
    """Set chips side by side, by default 910b3 and 310p3, and say what limits each."""
    if out:
        check_folder(out, ["report.html", "summary.json", "comparison.csv"])
    try:
        with options.output_aside(json):
            loaded = options.load_workload(workload, defines, include)
            params = options.parse_choices(set_, vary, loaded)
            changes = dict[str, object](options.parse_assignments("--hw", hw))
            chips = take_hardware(params, changes, chip, loaded)
            found = comparing.compare(
                loaded, chips, hw=changes, tune=tune,
                timing_only=timing_only, cache=cache, trials=trials, jobs=jobs, cluster=cluster,
                params=params, allow=options.parse_allow(allow),
            )  # fmt: skip
    except comparing.ComparisonInterrupted as stop:
        options.report(stop.result, json, out)
        raise
    options.report(found, json, out)
    raise typer.Exit(exit_status(found.rows))
