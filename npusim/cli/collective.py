"""npusim collective."""

import re
import sys
from typing import Annotated

import typer

from npusim.cli import options
from npusim.errors import InputError
from npusim.hardware.system import DEFAULT_SYSTEM, load_system
from npusim.outputs import check_file
from npusim.system import collectives
from npusim.system.collectives.benchmark import CollectiveResult, parse_bytes

MAX_SIZES = 1000


def collective(
    name: Annotated[
        str, typer.Argument(help="Choose all_reduce, all_gather, reduce_scatter, broadcast, all_to_all or send.")
    ],
    sizes: Annotated[
        str,
        typer.Option(
            "--bytes",
            metavar="SIZES",
            help="Time these sizes, as in 64MiB or 1K,4K or 1M..8M:1M. The range 8K..64M doubles at each step.",
        ),
    ] = "8K..64M",
    system: Annotated[
        str, typer.Option(help="Simulate this system, such as 64x910b, 4x310p or a YAML file.")
    ] = DEFAULT_SYSTEM,
    ranks: Annotated[int | None, typer.Option(help="Use only this many of the cards.")] = None,
    algorithm: Annotated[
        str | None,
        typer.Option(
            help="Replace HCCL's choice with mesh, ring, halving_doubling, nhr, pipeline, pairwise or direct."
        ),
    ] = None,
    dtype: Annotated[str, typer.Option(help="Use elements of this type.")] = "float32",
    op: Annotated[str, typer.Option(metavar="sum|prod|max|min", help="Reduce with this operation.")] = "sum",
    root: Annotated[int, typer.Option(help="Broadcast or send from this rank.")] = 0,
    mode: Annotated[
        str, typer.Option(metavar="eager|graph", help="In graph mode, the host spends no time on each call.")
    ] = "eager",
    check: Annotated[bool, typer.Option("--check", help="Move real data, and compare it with NumPy's.")] = False,
    timing_only: Annotated[
        bool, typer.Option("--timing-only", help="Compute only the time, which is the default.")
    ] = False,
    chip: Annotated[str | None, typer.Option(help="Put another chip in the system.")] = None,
    hw: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Change a parameter of the system or its chip.")
    ] = None,
    out: options.OutDir = None,
    json: options.Json = False,
) -> None:
    """Time a collective, and print hccl_test's table. Few cases have been measured: see docs/systems.md."""
    if check and timing_only:
        raise InputError("--check needs the data that --timing-only leaves out; give one of them")
    loaded = load_system(system, chip, options.parse_assignments("--hw", hw))
    results = [
        collectives.collective(
            name, size, loaded, ranks=ranks, dtype=dtype, op=op, root=root, algorithm=algorithm, mode=mode, check=check
        )
        for size in reversed(parse_sizes(sizes))  # so that one past a limit is refused at once
    ][::-1]
    rows = [result.summary() for result in results]
    if json:
        options.print_json(rows[-1] | {"rows": rows})
    else:
        print(table(results))
    if out:
        import pandas as pd

        from npusim.views.spreadsheet import write_csv

        check_file(out / "collective.csv", "collective.csv")
        write_csv(pd.DataFrame(rows), out / "collective.csv")
        print(f"saved in {out}", file=sys.stderr)
    raise typer.Exit(any(result.correct is False for result in results))


def parse_sizes(text: str) -> list[int]:
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text.strip()):
        raise InputError(f"--bytes {text} could be one size or several; leave out the commas, or add B to each size")
    sizes = []
    for item in text.split(","):
        first, is_range, rest = item.partition("..")
        last, _, by = (part.strip() for part in rest.partition(":"))
        size, stop, by = parse_bytes(first), parse_bytes(last if is_range else first), by or "x2"
        factor, step = (parse_bytes(by[1:]), 0) if by[0] in "x*" else (1, parse_bytes(by))
        if size > stop or size * factor + step == size:
            raise InputError(f"--bytes {item}: a range is FIRST..LAST, FIRST..LAST:xFACTOR or FIRST..LAST:STEP, rising")
        while size <= stop:
            sizes.append(size)
            size = size * factor + step
            if len(sizes) > MAX_SIZES:
                raise InputError(f"--bytes {text}: more sizes than the limit of {MAX_SIZES:,}")
    return sizes


def table(results: list[CollectiveResult]) -> str:
    first, verdicts = results[0], {True: "success", False: "failed", None: "NULL"}
    algorithms = ", then ".join(dict.fromkeys(result.algorithm for result in results))
    lines = [
        f"{first.collective} over {first.ranks} ranks of {first.system}, {first.dtype}, {first.mode}, by {algorithms}",
        "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:",
        *(
            f"{r.size_bytes:<17} | {r.time_us:<14.2f} | {r.bandwidth_gb_s:<20.5f} | {verdicts[r.correct]}"
            for r in results
        ),
    ]
    return "\n".join(lines)
