"""npusim new."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from npusim.cli import options
from npusim.explore.op_info import OpInfo
from npusim.names import snake_case
from npusim.project.generator import new_project


def new(
    description: Annotated[
        Path, typer.Argument(metavar="OPERATOR.json", help="Give the operator's description, as for msopgen.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write this folder. The default is the operator's name.")
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(
            "--language",
            "--lang",
            metavar="asc|tik|dsl|cpp",
            help="Write the kernel in this language. The default is the description's, or asc.",
        ),
    ] = None,
    op: Annotated[str | None, typer.Option(metavar="NAME", help="Choose an operator, if the file has several.")] = None,
    json: options.Json = False,
) -> None:
    """Start an operator project: a kernel that already runs, its tiling, a reference and a test."""
    info = OpInfo.load(description, op)
    folder = out or Path(snake_case(info.name))
    files = new_project(info, folder, language)
    if json:
        options.print_json({"op": info.name, "folder": folder, "files": files})
        return
    quoted = shlex.quote(str(folder))
    print(f"{info.name}: wrote {', '.join(str(file.relative_to(folder)) for file in files)} in {folder}")
    if folder / "kernel.py" in files:
        print(f"Edit kernel.py and reference.py, then:\n  npusim run {quoted}\n  pytest {quoted}")
    else:
        print(f"Edit the kernel and reference.py, then:\n  pytest {quoted}")
        print(
            "README.md says how to run it, tune it and build it for a card. --language asc gives a project in Python."
        )
