"""npusim run."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from npusim.cli import options
from npusim.errors import KernelError
from npusim.outputs import check_folder
from npusim.project.scripts import default_chip
from npusim.result.folder import RUN_FILES, write_folder
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.views import summary
from npusim.views.report import describe

Explain = Annotated[bool, typer.Option("--explain", help="Say where the time goes, and what would make it shorter.")]
DumpIr = Annotated[bool, typer.Option("--dump-ir", help="Print the IR of each kernel before it runs.")]
Against = Annotated[
    Path | None, typer.Option("--against", metavar="RUN", help="Compare with a saved run, or with a folder from --out.")
]


def run(
    workload: options.Workload,
    chip: options.Chip = "",
    set_: options.Set = None,
    defines: options.Defines = None,
    include: options.Include = None,
    hw: options.Hw = None,
    timing_only: options.TimingOnly = False,
    cache: options.Cache = "cold",
    allow: options.Allow = None,
    explain: Explain = False,
    against: Against = None,
    dump_ir: DumpIr = False,
    out: options.OutDir = None,
    json: options.Json = False,
) -> None:
    """Simulate a workload once."""
    changes = options.parse_assignments("--hw", hw)
    chip = chip or default_chip(workload[0])
    if out:
        check_folder(out, RUN_FILES)
    before = Run.load(against) if against else None
    device = Device(
        chip, timing_only=timing_only, cache=cache, hw=changes, allow=options.parse_allow(allow), dump_ir=dump_ir
    )
    try:
        with options.output_aside(json):
            found = options.load_workload(workload, defines, include)
            result = found.run_on(device, options.parse_assignments("--set", set_, found))
    except KernelError as error:
        if json:
            options.print_json({"time_us": None, "findings": [summary.finding_json(each) for each in error.findings]})
        raise
    extras = {"explanation": result.explain() if explain else None, "comparison": before and before.compare(result)}
    if json:
        options.print_json(result.summary() | {name: extra.to_dict() for name, extra in extras.items() if extra})
    else:
        print(_describe(result), *filter(None, extras.values()), sep="\n\n")
    if out:
        note = write_folder(result, out)
        print(f"saved in {out}; open report.html" + (f"\n{note}" if note else ""), file=sys.stderr)
    if result.correct is False:
        raise typer.Exit(1)


def _describe(result: Run) -> str:
    if not (others := result.other_cache_times_us):
        return describe(result)
    return f"{describe(result)}\n  {'cache':<14}{summary.cache_text(result.cache, result.time_us, others.items())}"
