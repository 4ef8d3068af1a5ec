"""npusim model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from npusim.cli import options
from npusim.views.report import describe

File = Annotated[Path, typer.Argument(help="Give an ONNX graph or a Hugging Face config.json.", show_default=False)]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE",
        help="Set batch, dtype, mode, camera, a symbolic size, or a pass as in fusion=false. A language model also "
        "takes input, output, tp, dp, ep, pp, quantization and kv_cache.",
    ),
]  # fmt: skip
System = Annotated[
    str, typer.Option("--system", help="Simulate this system, given by its name or file. The default is the chip's.")
]
Check = Annotated[bool, typer.Option("--check", help="Also compute a small ONNX graph, against ONNX's reference.")]
Rtol = Annotated[float | None, typer.Option("--rtol", help="Allow this relative error in --check.")]
Atol = Annotated[float | None, typer.Option("--atol", help="Allow this absolute error on top of that.")]
Open = Annotated[str, typer.Option("--open", metavar="OPERATOR", help="Explain one operator, by its row or its name.")]
TimingOnly = Annotated[bool, typer.Option("--timing-only", help="Compute only the time, which is the default.")]


def model(
    file: File,
    chip: options.Chip = "",
    system: System = "",
    set_: Set = None,
    hw: options.Hw = None,
    check: Check = False,
    rtol: Rtol = None,
    atol: Atol = None,
    timing_only: TimingOnly = False,
    open_: Open = "",
    out: options.OutDir = None,
    json: options.Json = False,
) -> None:
    """Time a whole model."""
    from npusim.graph import run_model

    if check and timing_only:
        raise typer.BadParameter("--check computes values, so it does not go with --timing-only")
    settings, changes = options.parse_assignments("--set", set_), options.parse_assignments("--hw", hw)
    result = run_model(file, chip or None, system or None, changes, check, settings, rtol, atol)
    opened = result.open(int(open_) if open_.isdecimal() else open_) if open_ else None
    if json:
        options.print_json(result.summary() | ({"opened": opened.summary()} if opened else {}))
        for note in result.notes:
            print(note, file=sys.stderr)
    else:
        print(result, *([describe(opened), opened.explain()] if opened else []), sep="\n\n")
    if out:
        result.export(out)
        if opened:
            opened.export(out / "operator")
        print(f"saved in {out}; open report.html", file=sys.stderr)
    if result.correct is False:
        raise typer.Exit(1)
