"""Options that mean the same in every command, and how their values are read."""

import contextlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Protocol, TextIO, TypeAlias

import typer

from npusim.errors import InputError, Kind, allowed_kinds
from npusim.files import json_text
from npusim.result.execution import CacheState
from npusim.workload import definition
from npusim.workload.catalog import find_workload

Workload = Annotated[
    list[str],
    typer.Argument(
        metavar="WORKLOAD",
        help="Give C++ files, an operator's folder, FILE.py[:NAME], a pyasc script, or a name from `npusim workloads`. "
        "sweep and compare also take an ONNX model or a config.json.",
        show_default=False,
    ),
]
Defines = Annotated[list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro for C++.")]
Include = Annotated[list[Path] | None, typer.Option("-I", metavar="DIR", help="Look for C++ headers in this folder.")]
Chip = Annotated[
    str, typer.Option("--chip", metavar="CHIP", help="Simulate this chip, given by its name or its YAML file.")
]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set a C++ constant, an input or a parameter.")
]
Hw = Annotated[
    list[str] | None,
    typer.Option("--hw", metavar="KEY=VALUE", help="Change a parameter of the chip, such as clock_mhz."),
]
TimingOnly = Annotated[
    bool,
    typer.Option("--timing-only", help="Compute only the time, without the results and the checks that need them."),
]
_CACHE = typer.Option(
    "--cache",
    metavar="cold|warm|steady",
    help="Start with an L2 that is empty, holds the data, or is full of other kernels' results.",
)
Cache = Annotated[CacheState, _CACHE]
CacheOrDefault = Annotated[CacheState | None, _CACHE]  # a model has a default of its own
Allow = Annotated[
    list[str] | None,
    typer.Option("--allow", metavar="KIND", help="Treat errors of this kind as warnings. Repeat it for several."),
]
OutDir = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Save the results in this folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Chips = Annotated[
    list[str] | None,
    typer.Option(
        "--chip", metavar="CHIP", help="Simulate this chip, given by its name or file. Repeat it for several."
    ),
]
Vary = Annotated[
    list[str] | None,
    typer.Option(
        "--vary",
        metavar="NAME=VALUES",
        help="Try each value of a list or a range, as in 1,2,4 or 1..8 or 16..256:16 or 1024..65536:x2.",
    ),
]
Trials = Annotated[
    int | None, typer.Option("--trials", min=1, metavar="N", help="Try at most this many valid candidates.")
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs", "-j", min=1, metavar="N", help="Use this many processes. The default is one for each CPU core."
    ),
]
Cluster = Annotated[
    str | None, typer.Option("--cluster", metavar="ADDRESS", help="Send the work to this Dask scheduler.")
]

Value: TypeAlias = bool | int | float | str | tuple["Value", ...] | None

_MAX_VALUES = 100_000
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NUMBER = r"[+-]?(\d[\d_]*\.?\d*|\.\d+)(e[+-]?\d{1,3})?"


def parse_value(text: str) -> Value:
    """Read 4096, 1.6e3, 2**20, true, none, a tuple as 128x256x64 or 128,256,64, or else plain text."""
    text = text.strip()
    lowered = text.lower()
    if lowered in _WORDS:
        return _WORDS[lowered]
    if re.fullmatch(r"[+-]?\d{1,30}", text):
        return int(text)
    if re.fullmatch(_NUMBER, lowered):
        return _number(lowered)
    if power := re.fullmatch(r"(\d{1,6})(?:\*\*|\^)(\d{1,2})", text):
        return int(power[1]) ** int(power[2])
    if text[:1] + text[-1:] in ("()", "[]"):
        return tuple(parse_value(part) for part in text[1:-1].split(",") if part.strip())
    if re.fullmatch(r"-?\d{1,30}(\s*[x×,]\s*-?\d{1,30})+", lowered):
        return tuple(int(part) for part in re.split("[x×,]", lowered))
    return text


def _number(text: str) -> int | float:
    """1e6 and 1_000 are whole numbers, but 2.0 is not."""
    number = float(text.replace("_", ""))
    is_whole = number.is_integer() and abs(number) < 2**64 and ("e" in text or "." not in text)
    return int(number) if is_whole else number


def _split_assignments(option: str, assignments: list[str] | None) -> dict[str, str]:
    texts: dict[str, str] = {}
    for assignment in assignments or ():
        name, separator, text = (part.strip() for part in assignment.partition("="))
        if not (name and separator and text):
            raise InputError(f"{option} takes NAME=VALUE, but got '{assignment}'")
        if name in texts:
            raise InputError(f"{option} gives '{name}' twice")
        texts[name] = text
    return texts


def _value_for(workload: definition.Workload | None, name: str, text: str) -> Value:
    """What goes to a whole program stays text unless it is a number or a bool, so that 0x10 is no pair."""
    value = parse_value(text)
    if workload and workload.takes_text and (name == "args" or not isinstance(value, int | float)):
        return text.strip()
    return value


def parse_assignments(
    option: str, assignments: list[str] | None, workload: definition.Workload | None = None
) -> dict[str, Value]:
    return {name: _value_for(workload, name, text) for name, text in _split_assignments(option, assignments).items()}


def parse_lists(
    option: str, assignments: list[str] | None, workload: definition.Workload | None = None
) -> dict[str, list[Value]]:
    """Read values and ranges between commas. A tuple among them is 128x256x64 or (128,256,64)."""
    lists: dict[str, list[Value]] = {}
    for name, text in _split_assignments(option, assignments).items():
        lists[name] = []
        for item in re.findall(r"(?:\([^()]*\)|\[[^\[\]]*\]|[^,;，])+", text):
            if span := re.fullmatch(r"\s*(\d[^/:]*?)\.\.([^/:]+)(?::\s*([x*]?)(.+))?", item):
                lists[name] += _range(f"{option} {name}={item}", *span.groups())
            elif item.strip():
                lists[name].append(_value_for(workload, name, item))
    return lists


def _range(where: str, first: str, last: str, times: str | None, by: str | None) -> list[int]:
    value, stop, step = map(parse_value, (first, last, by or "1"))
    usage = f"{where}: a range is FIRST..LAST, FIRST..LAST:STEP or FIRST..LAST:xFACTOR, whole and rising"
    if not (type(value) is int and type(stop) is int and type(step) is int):
        raise InputError(usage)
    if value > stop or step < 1 or (times and value * step <= value):
        raise InputError(usage)
    values = []
    while value <= stop:
        values.append(value)
        value = value * step if times else value + step
        if len(values) > _MAX_VALUES:
            raise InputError(f"{where}: more values than the limit of {_MAX_VALUES:,} points")
    return values


def parse_choices(
    set_: list[str] | None, vary: list[str] | None, workload: definition.Workload
) -> dict[str, Value | list[Value]]:
    """Return the single values of --set and the lists of --vary together."""
    fixed, varied = parse_assignments("--set", set_, workload), parse_lists("--vary", vary, workload)
    if both := fixed.keys() & varied.keys():
        raise InputError(f"'{min(both)}' is given by both --set and --vary")
    return {**fixed, **varied}


def parse_allow(names: list[str] | None) -> frozenset[Kind]:
    return allowed_kinds(kind for name in names or () for kind in name.split(","))


def load_workload(names: list[str], defines: list[str] | None, include: list[Path] | None) -> definition.Workload:
    return find_workload(names if len(names) > 1 else names[0], defines, include)


def output_aside(as_json: bool) -> contextlib.redirect_stdout[TextIO]:
    """What a kernel or a program prints must not end up in the JSON."""
    return contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout)


def print_json(value: Mapping[str, object]) -> None:
    print(json_text(value))


class Reportable(Protocol):
    def summary(self) -> Mapping[str, object]: ...
    def save(self, folder: Path, /) -> None: ...


def report(found: Reportable, as_json: bool, out: Path | None) -> None:
    """Print a result, and save it if asked."""
    print(json_text(found.summary()) if as_json else found)
    if out:
        found.save(out)
        print(f"saved in {out}", file=sys.stderr)
