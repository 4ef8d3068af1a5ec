"""npusim replay."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from npusim.cli import options
from npusim.cli.catalog import print_table
from npusim.progress import Interrupted

if TYPE_CHECKING:
    from npusim.replay.results import OperatorTotals, Summary, Totals

Profile = Annotated[Path, typer.Argument(help="Give op_summary.csv, kernel_details.csv or a table like them.")]
Cache = Annotated[
    str, typer.Option("--cache", metavar="model|cold|warm", help="Assume this state of L2 for rows without a Cache.")
]
Operators = Annotated[
    list[Path] | None,
    typer.Option(
        "--operators", metavar="DIR", help="Simulate your own C++ operators from this folder. Repeat it for several."
    ),
]


def replay(
    profile: Profile,
    chip: Annotated[
        str | None, typer.Option("--chip", help="Predict on this chip. The default is the profile's.")
    ] = None,
    measured_on: Annotated[
        str | None, typer.Option("--from", help="Name the chip that the profile was taken on.")
    ] = None,
    hw: options.Hw = None,
    cache: Cache = "model",
    operators: Operators = None,
    jobs: options.Jobs = None,
    out: Annotated[Path | None, typer.Option("--out", metavar="FILE.csv", help="Save every row here.")] = None,
    json: options.Json = False,
    timing_only: Annotated[bool, typer.Option("--timing-only", hidden=True)] = True,
) -> None:
    """Predict each row of an msprof table, on the same chip or another."""
    # Imported here, since `npusim --help` loads this file and the operator library is slow to load.
    from npusim.replay.replaying import replay_rows
    from npusim.replay.results import summarise_with_cache_fit

    changes = options.parse_assignments("--hw", hw)
    try:
        results = replay_rows(
            profile,
            chip,
            measured_on=measured_on,
            hw=changes,
            cache=cache,
            out=out,
            operators=operators or (),
            jobs=jobs,
        )
    except Interrupted as interruption:
        so_far = interruption.table.attrs["summary"]
        if json:
            options.print_json(so_far | {"partial": True})
        else:
            _print(so_far)
        raise
    summary = summarise_with_cache_fit(results)
    if json:
        options.print_json(summary)
    else:
        _print(summary)
    if operators and not any(one["folder"] for one in summary["operators"]):
        print("warning: no row has the type of an operator in --operators", file=sys.stderr)
    if out:
        print(f"saved in {out}", file=sys.stderr)


def _print(summary: "Summary") -> None:
    timed = any(one["measured_us"] for one in summary["operators"])
    print(_headline(summary))
    if summary["inferred_chip"]:
        print(f"The profile's cycles show {summary['inferred_chip']}.")
    if assumed := summary["assumed"]["rows"]:
        time_us = summary["assumed"]["time_us"]
        print(f"{assumed:,} of those rows ({time_us:,.1f} us) rest on values that a profile lacks; --out names them.")
    if summary["vendor_us"]:
        print(f"{_vendor_share(summary)} of that is overhead fitted to Huawei's kernels.")
    if summary["host_us"]:
        print(f"{summary['host_us']:,.1f} us is the host's, as a timing loop counts it in warm rows.")
    if summary["moved_rows"]:
        print(
            f"{summary['moved_rows']:,} rows come from another chip, so their Block Dim is chosen anew"
            + ", and their errors compare the two chips" * timed
            + ". --from names the profile's chip."
        )
    if fit := summary.get("better_cache"):
        print(
            f"--cache {fit['cache']} fits this profile far better: on a sample of {fit['rows']} rows, the mean error "
            f"falls from {fit['replayed_mean_error']:.0%} to {fit['mean_error']:.0%}."
        )
    for status in ("simulated", "communication", "estimated", "unpredictable"):
        if summary[status]["rows"]:
            print()
            _print_operators(summary, status, summary[status], timed)
        if status == "communication" and summary[status]["measured_us"]:
            print(
                "The measured times of communication include waits for other cards, which one profile cannot predict."
            )
    if own := [one for one in summary["operators"] if one["folder"]]:
        print("", *map(_about_own_operator, own), sep="\n")


def _headline(summary: "Summary") -> str:
    simulated, share = summary["simulated"], summary["simulated_share"]
    line = f"{simulated['rows']:,} of {summary['rows']:,} rows simulated on {', '.join(summary['chips'])}: "
    line += f"{summary['time_us']:,.1f} us"
    if simulated["measured_us"]:
        line += f", against {simulated['measured_us']:,.1f} us measured ({simulated['sum_error']:+.1%})."
        line += f" They are {share:.1%} of the kernels' measured time."
    return line


def _about_own_operator(one: "OperatorTotals") -> str:
    start = f"{_printable(one['operator'])}, from {one['folder']}: "
    if one["status"] != "simulated":
        return start + f"estimated in {one['rows']:,} of its rows, mostly since {_printable(one['reason'], None)}"
    blocks = f"; in {one['other_block_rows']:,}, its tiling chose another block count than the profile's"
    return start + f"simulated in {one['rows']:,} of its rows" + blocks * bool(one["other_block_rows"])


def _print_operators(summary: "Summary", status: str, totals: "Totals", timed: bool) -> None:
    def line(name: str, one: "Totals", reason: str) -> list[str]:
        last = _vendor_share(one) if status == "simulated" else _printable(reason)
        if status == "unpredictable":
            return [_printable(name), f"{one['rows']:,}", *[f"{one['measured_us'] or 0:,.1f}"] * timed, last]
        return [_printable(name), *_cells(one, timed), last]

    header = [status, "rows", "predicted us", *["measured us", "error of sum", "mean error"] * timed]
    header = [status, "rows", *["measured us"] * timed] if status == "unpredictable" else header
    lines = [line(one["operator"], one, one["reason"]) for one in summary["operators"] if one["status"] == status]
    print_table(
        [*header, {"simulated": "vendor share", "communication": ""}.get(status, "why")],
        [*lines, line("all", totals, "")],
    )


def _cells(totals: "Totals", timed: bool) -> list[str]:
    cells = [f"{totals['rows']:,}", f"{totals['time_us']:,.1f}"]
    if totals["measured_us"]:
        return [*cells, f"{totals['measured_us']:,.1f}", f"{totals['sum_error']:+.1%}", f"{totals['mean_error']:.1%}"]
    return cells + ["-"] * 3 * timed


def _vendor_share(totals: "Summary | Totals") -> str:
    return f"{totals['vendor_us'] / totals['time_us']:.1%}"


def _printable(text: str, letters: int | None = 90) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:letters])
