"""npusim tune."""

import typer

from npusim.cli import options
from npusim.cli.sweep import exit_status
from npusim.explore import tuning
from npusim.explore.problem_tunings import ProblemTunings
from npusim.hardware import DEFAULT_CHIP
from npusim.outputs import check_folder


def tune(
    workload: options.Workload,
    chip: options.Chip = DEFAULT_CHIP,
    set_: options.Set = None,
    vary: options.Vary = None,
    defines: options.Defines = None,
    include: options.Include = None,
    hw: options.Hw = None,
    timing_only: options.TimingOnly = False,
    cache: options.Cache = "cold",
    allow: options.Allow = None,
    trials: options.Trials = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    out: options.OutDir = None,
    json: options.Json = False,
) -> None:
    """Find the fastest tiling, and run it with all checks. --set fixes a parameter; --vary replaces its choices."""
    if out:
        check_folder(out, ["report.html", "summary.json", "trials.csv"])
    try:
        with options.output_aside(json):
            loaded = options.load_workload(workload, defines, include)
            found = tuning.tune(
                loaded, chip, hw=options.parse_assignments("--hw", hw), timing_only=timing_only, cache=cache,
                trials=trials, jobs=jobs, cluster=cluster, params=options.parse_choices(set_, vary, loaded),
                allow=options.parse_allow(allow),
            )  # fmt: skip
    except (tuning.TuningInterrupted, tuning.ProblemsInterrupted) as stop:
        options.report(stop.result, json, out)
        raise
    options.report(found, json, out)
    if isinstance(found, ProblemTunings):
        raise typer.Exit(exit_status(found.rows))
    if found.best.correct is False:
        raise typer.Exit(1)
