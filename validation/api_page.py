"""Prints docs/api.md, from the table of instructions, the names that asc exports and the chip files."""

import dataclasses
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, EnumType
from typing import TypeVar

from npusim import asc
from npusim.asc import unsupported
from npusim.cpp.api import declarations, spellings, unsimulated
from npusim.hardware import Chip, load_chip
from npusim.isa.operands import OperandType, Range, Structure
from npusim.isa.table import OVERLOADS, REQUIRED, Instruction

_Key = TypeVar("_Key")

_CHIPS = {"910B": load_chip("910b"), "310P": load_chip("310p"), "310B": load_chip("310b1")}
# What the chips' features allow, apart from whole rows of the table.
_FEATURES = {
    "unit flags, the bias table": "fixpipe",
    "`sync_all` without workspaces": "cross_core_flags",
    "`set_l2_cache_hint`": "l2_bypass",
}
_STARS: dict[int, str] = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
_INTERNAL_METHODS = ("operand", "over")
_INTRODUCTION = """\
# The basic API

This page lists the calls that are simulated, and what each family of chips accepts. It uses the spelling of
pyasc 1.1.1, and [Names in C++](#names-in-c) translates that. [Instruction rules](instructions.md) describes what
they do. `python -m validation.api_page > docs/api.md` writes this page."""
_NOTATION = """\
Each call has a line for each of its forms. `u8` marks an unsigned field of 8 bits, and `1..4095` gives a field's lowest
and highest value. Any other value is an error. Limits that depend on the chip or on other arguments are not shown, but
are checked too. A form that only some families of chips have ends with their names."""
_CPP_RULE = """\
In C++ only the case changes: `data_copy` is `DataCopy`, and the field `block_len` is `blockLen`. Signatures, the widths
of fields and their defaults are those of the Ascend C manual. These names differ, or have a second form:"""
_CPP_UNSIMULATED = """\
These functions of C++ compile, and give an `unsupported` error at their line if a launch reaches them. So do the
methods of `Hccl`. A field or an argument that this page lacks must stay at its default."""


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(heading: str, rows: Mapping[str, _Key], cell: Callable[[Chip, _Key], Iterable[str]]) -> str:
    """Return a table with a column per chip. Rows that agree on every chip are joined."""
    joined = defaultdict(list)
    for label, key in rows.items():
        joined[tuple(", ".join(cell(chip, key)) or "no" for chip in _CHIPS.values())].append(label)
    lines = [(heading, *_CHIPS), ("---",) * (1 + len(_CHIPS))]
    lines += [(", ".join(labels), *cells) for cells, labels in joined.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _keys(of: Callable[[Chip], Iterable[_Key]]) -> list[_Key]:
    return list(dict.fromkeys(key for chip in _CHIPS.values() for key in of(chip)))


def _listing(entries: Mapping[str, Iterable[str]]) -> str:
    """Return a block with each name above its lines. Names with the same lines are joined."""
    joined = defaultdict(list)
    for name, lines in entries.items():
        joined[tuple(lines)].append(name)
    block = []
    for lines, names in joined.items():
        if len(names) == len(lines) == 1 and lines[0].startswith("("):
            block += _wrap(names[0] + lines[0])
        else:
            block += _wrap(", ".join(names)) + [part for line in lines for part in _wrap(line, indent=4)]
    return "\n".join(["```text", *block, "```"])


def _wrap(line: str, indent: int = 0) -> list[str]:
    """Break a line between parameters, and never within one."""
    unbroken = line if line.startswith("#") else re.sub(r"(?<!,) ", "\0", line)
    parts = textwrap.wrap(unbroken, 120, initial_indent=" " * indent, subsequent_indent=" " * (indent + 8))
    return [part.replace("\0", " ") for part in parts]


def _range_text(limits: Range) -> str:
    bits = limits.high.bit_length()
    return f"u{bits}" if limits == (0, 2**bits - 1) else f"{limits.low}..{limits.high}"


def _type_text(operand: OperandType) -> str:
    """Return what a parameter's name does not tell: its range, that it is no tensor, or its structures."""
    if operand.range:
        return _range_text(operand.range)
    if operand.role == "data":
        return "number"
    return " | ".join(cls.__name__ for cls in operand.classes if issubclass(cls, Structure))


def _parameter(name: str, default: object, operand: OperandType | None = None) -> str:
    kind = _type_text(operand) if operand else ""
    if default is REQUIRED or default is dataclasses.MISSING:
        return f"{name}: {kind}" if kind else name
    value = f"{type(default).__name__}.{default.name}" if isinstance(default, Enum) else repr(default)
    return f"{name}: {kind} = {value}" if kind else f"{name}={value}"


def _python_form(function: Callable[..., object]) -> str:
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return f"({', '.join(_parameter(_STARS.get(p.kind, '') + p.name, p.default) for p in parameters)})"


def _has(chip: Chip, row: Instruction) -> bool:
    return row.exists_on(chip) and (row.needs is None or row.needs[0] in chip.features)


def _own_names(function: Callable[..., object]) -> set[str]:
    """Return the parameters that a function of asc names. One that passes all on to the table has none."""
    return inspect.signature(function).parameters.keys() - {"arguments", "keywords"}


def _forms(name: str) -> dict[str, list[Chip]]:
    """Return the forms of a call of the table, each with the chips that have it.

    Where asc spells a call in its own way, the signature of its function stands for the rows or beside them.
    """
    function, rows = getattr(asc, name), OVERLOADS[name]
    own = _own_names(function)
    as_they_are = [row for row in rows if not own or own >= {p.name for p in row.parameters}]
    forms = {
        f"({', '.join(_parameter(p.name, p.default, p.type) for p in row.parameters)})": [
            chip for chip in _CHIPS.values() if _has(chip, row)
        ]
        for row in as_they_are
    }
    if own - {p.name for row in as_they_are for p in row.parameters}:
        features = {row.needs[0] for row in rows if row.needs}
        forms[_python_form(function)] = [chip for chip in _CHIPS.values() if features.issubset(chip.features)]
    return forms


def _form_lines(name: str) -> list[str]:
    lines = []
    for form, chips in _forms(name).items():
        families = [family for family, chip in _CHIPS.items() if chip in chips]
        lines.append(form if len(families) == len(_CHIPS) else f"{form}  {', '.join(families)}")
    function = getattr(asc, name)
    if function.__doc__ and _own_names(function):
        lines.append(f"# {function.__doc__.splitlines()[0]}")
    return lines


def _element_types(chip: Chip, name: str) -> Iterable[str]:
    unit = chip.vector.instructions.get(OVERLOADS[name][0].unit)
    return unit.dtypes if unit and any(chip in chips for chips in _forms(name).values()) else ()


def _features() -> dict[str, str]:
    """Return each feature, under a label that says what it allows."""
    allowed: dict[str, list[str]] = defaultdict(list)
    for name, rows in OVERLOADS.items():
        for feature in {row.needs[0] for row in rows if row.needs}:
            allowed[feature].append(f"`{name}`")
    for text, other in _FEATURES.items():
        allowed[other].append(text)
    return {f"`{feature}` ({', '.join(texts)})": feature for feature, texts in allowed.items()}


def _fields(structure: type[Structure]) -> str:
    types = dict(structure.field_types())
    return f"({', '.join(_parameter(f.name, f.default, types[f.name]) for f in dataclasses.fields(structure))})"


def _members(cls: type) -> list[str]:
    methods = [
        name + _python_form(method)
        for name, method in inspect.getmembers(cls, callable)
        if not name.startswith("_") and name not in _INTERNAL_METHODS
    ]
    made = [_python_form(cls)] if inspect.isfunction(inspect.getattr_static(cls, "__init__")) else []
    return made + [", ".join(f".{method}" for method in methods)] * bool(methods)


def _cpp_names(functions: Iterable[str]) -> str:
    names = {function: declarations.names_of(function) for function in functions}
    odd = {name: own for name, own in names.items() if own and own != [declarations.upper_camel(name)]}
    odd |= {spelling.python.__name__: [spelling.name] for spelling in spellings.ENUMS if spelling.name}
    rows = ["| Python | C++ |", "| --- | --- |", *(f"| `{name}` | {_code(own)} |" for name, own in odd.items())]
    return "\n\n".join([_CPP_RULE, "\n".join(rows), _CPP_UNSIMULATED, _code(sorted(unsimulated.function_names()))])


def page() -> str:
    names = {n: v for n, v in sorted(vars(asc).items()) if n[0] != "_" and not inspect.ismodule(v)}
    functions = {name: value for name, value in names.items() if inspect.isfunction(value)}
    classes = {name: value for name, value in names.items() if type(value) is not EnumType and inspect.isclass(value)}
    structures = {name: cls for name, cls in classes.items() if issubclass(cls, Structure)}
    calls = [name for name in functions if name in OVERLOADS]
    typed_calls = [name for name in calls if any(_element_types(chip, name) for chip in _CHIPS.values())]
    casts = _keys(lambda chip: ((source, target) for source, to in chip.vector.casts.items() for target in to))
    sections = {
        "Instructions": f"{_NOTATION}\n\n{_listing({name: _form_lines(name) for name in calls})}",
        "Parameter structures": _listing({name: [_fields(cls)] for name, cls in structures.items()}),
        "Element types of vector instructions": _table("Call", {f"`{n}`": n for n in typed_calls}, _element_types),
        "Casts": _table(
            "`cast`, with these `RoundMode.CAST_*`",
            {f"{source} → {target}": (source, target) for source, target in casts},
            lambda chip, pair: map(str.upper, chip.vector.casts.get(pair[0], {}).get(pair[1], ())),
        ),
        "Cube": _table(
            "`mmad` of these types gives",
            {dtype: dtype for dtype in _keys(lambda chip: chip.cube.inputs)},
            lambda chip, dtype: getattr(chip.cube.inputs.get(dtype), "outputs", ()),
        ),
        "Copies and loads": _table(
            "These paths run on the pipe",
            {path.upper().replace("_TO_", " → "): path for path in _keys(lambda chip: chip.paths)},
            lambda chip, path: [chip.paths[path].pipe] if path in chip.paths else [],
        ),
        "Atomics": _table("Atomic writes", {"Element types": None}, lambda chip, _: chip.atomic_dtypes),
        "Features": _table(
            "Feature, and what it allows", _features(), lambda chip, key: ["yes"] * (key in chip.features)
        ),
        "Other functions": _listing({n: [_python_form(f)] for n, f in functions.items() if n not in OVERLOADS}),
        "Classes": _listing({name: _members(cls) for name, cls in classes.items() if name not in structures}),
        "Enumerations, types and constants": _code(name for name in names if name not in classes | functions),
        "Not simulated": "Using one of these gives an `unsupported` error at its line.\n\n"
        + _code(sorted(unsupported.NAMES)),
        "Names in C++": _cpp_names(functions),
    }
    return "\n\n".join([_INTRODUCTION, *(f"## {title}\n\n{text}" for title, text in sections.items())]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
