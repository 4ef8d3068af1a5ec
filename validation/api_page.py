"""Prints docs/api.md, from the names that asc exports and from the chip files."""

import inspect
from collections.abc import Callable, Iterable
from enum import EnumType
from typing import Any

from npusim import asc
from npusim.asc import unsupported
from npusim.hardware import Chip, load_chip
from npusim.isa.elementwise import ARITHMETIC

_CHIPS = {"910B": "910b", "310P": "310p"}
# The entry of vector.instructions behind each call that has none in ARITHMETIC.
_UNITS = {
    **{name: name for name in ("select", "brcb", "gather", "gatherb", "gather_mask", "transpose", "trans_data_to_5hd")},
    **dict.fromkeys(("compare", "compare_scalar"), "compare"),
    **dict.fromkeys(("sort32", "sort", "mrg_sort"), "sort"),
    **dict.fromkeys(("reduce_sum", "whole_reduce_sum", "repeat_reduce_sum"), "repeat_sum"),
    **dict.fromkeys(("reduce_max", "reduce_min", "whole_reduce_max", "whole_reduce_min"), "repeat_max"),
    **dict.fromkeys(("block_reduce_max", "block_reduce_min"), "block_max"),
    "block_reduce_sum": "block_sum",
    "pair_reduce_sum": "pair_sum",
} | {name: entry.unit for name, entry in ARITHMETIC.items()}
_FEATURES = {
    "`data_copy_pad`": "data_copy_pad",
    "`fixpipe`, unit flags, the bias table": "fixpipe",
    "`cross_core_set_flag`, `cross_core_wait_flag`, `sync_all` without workspaces": "cross_core_flags",
    "`set_l2_cache_hint`": "l2_bypass",
}
_INTRODUCTION = """\
# The `asc` API

What `npusim.asc` has, and what each family of chips accepts. Arguments are those of pyasc 1.1.1.
[Kernels](kernels.md) describes the language, and [matmul](operators/matmul-api.md) and
[vector operators](operators/vector.md) describe `asc.adv`.
`python -m validation.api_page > docs/api.md` writes this page."""


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(heading: str, rows: dict[str, Any], cell: Callable[[Chip, Any], Iterable[str]]) -> str:
    """Return a table with a column per chip. Rows that agree on every chip are joined."""
    chips, joined = [load_chip(name) for name in _CHIPS.values()], dict[tuple[str, ...], list[str]]()
    for label, key in rows.items():
        joined.setdefault(tuple(", ".join(cell(chip, key)) or "no" for chip in chips), []).append(label)
    lines = [(heading, *_CHIPS), ("---",) * (1 + len(chips))]
    lines += [(", ".join(labels), *cells) for cells, labels in joined.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _keys(of: Callable[[Chip], Iterable[Any]]) -> list[Any]:
    return list(dict.fromkeys(key for name in _CHIPS.values() for key in of(load_chip(name))))


def _class_entry(name: str, cls: type) -> str:
    methods = [
        m for m, _ in inspect.getmembers(cls, callable) if not m.startswith("_") and m not in ("operand", "over")
    ]
    return f"| `{name}` | {_code(getattr(cls, '__dataclass_fields__', methods))} |"


def page() -> str:
    names = {n: v for n, v in sorted(vars(asc).items()) if n[0] != "_" and not inspect.ismodule(v)}
    classes = {name: value for name, value in names.items() if type(value) is not EnumType and inspect.isclass(value)}
    casts = _keys(lambda chip: ((source, target) for source, to in chip.vector.casts.items() for target in to))
    sections = {
        "Vector instructions": _table(
            "Call",
            {f"`{name}`": unit for name, unit in sorted(_UNITS.items())},
            lambda chip, unit: getattr(chip.vector.instructions.get(unit), "dtypes", ()),
        ),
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
        "Atomics": _table("Call", {"`set_atomic_add`, `_max`, `_min`": None}, lambda chip, _: chip.atomic_dtypes),
        "Calls that only some chips have": _table(
            "Call", _FEATURES, lambda chip, feature: ["yes"] * (feature in chip.features)
        ),
        "Other functions": _code(n for n, value in names.items() if inspect.isfunction(value) and n not in _UNITS),
        "Classes": "\n".join(
            ["| Class | Methods or fields |", "|---|---|", *map(_class_entry, classes, classes.values())]
        ),
        "Enumerations, types and constants": _code(
            name for name, value in names.items() if name not in classes and not inspect.isfunction(value)
        ),
        "Not simulated": "Using one of these gives an `unsupported` error at its line.\n\n"
        + _code(sorted(unsupported.NAMES)),
    }
    return "\n\n".join([_INTRODUCTION, *(f"## {title}\n\n{text}" for title, text in sections.items())]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
