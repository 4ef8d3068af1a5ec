"""Reads which arguments are lists of choices, makes their combinations, and lays outcomes out as a table."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from npusim.errors import InputError
from npusim.explore.trial import Outcome
from npusim.hardware import Chip, load_chip
from npusim.isa.op import Pipe

if TYPE_CHECKING:
    import pandas as pd

MAX_POINTS = 100_000

_ALWAYS = ("time_us", "status", "reason", "limit", "cycles")
_IF_KNOWN = (
    "relative_time", "limit_detail", "bound_us", *(f"{pipe.lower()}_busy" for pipe in Pipe),
    "cube_tflops", "vector_tflops", "dram_gb_s", "max_error", "warnings",
)  # fmt: skip


def check_size(points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(f"{points:,} points are past the limit of {MAX_POINTS:,}; vary fewer values at a time")


def combinations(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    check_size(math.prod(map(len, axes.values())))
    return [dict(zip(axes, values)) for values in itertools.product(*axes.values())]


def split(given: Mapping[str, Any], convert: Callable[[str, Any], Any]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Return the single values, and the axes. A tuple is one value and a list is several, if the type allows it."""
    fixed, axes = {}, {}
    for name, value in given.items():
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable) or isinstance(value, type):
            fixed[name] = convert(name, value)
            continue
        if isinstance(value, set | frozenset):
            value = sorted(value, key=repr)
        items = list(itertools.islice(value.tolist() if isinstance(value, np.ndarray) else value, MAX_POINTS + 1))
        if len(items) > MAX_POINTS:
            raise InputError(f"'{name}' has more values than the limit of {MAX_POINTS:,} points")
        errors = []
        for whole in (True, False) if isinstance(value, tuple) else (False, True):
            try:
                if whole:
                    fixed[name] = convert(name, tuple(items))
                else:
                    axes[name] = distinct(convert(name, item) for item in items)
                break
            except InputError as error:
                errors.append(error)
        else:
            raise errors[0]
        if axes.get(name) == []:
            raise InputError(f"'{name}' has no values to try")
    return fixed, axes


def distinct(values: Iterable[Any]) -> list[Any]:
    """Drop repeats, of values that need not be hashable."""
    return list({repr(value): value for value in values}.values())


def named_chips(chips: Any, hw: Mapping[str, Any] | None = None) -> dict[str, Chip]:
    """Load one chip or several. Different chips of one name are numbered."""
    named: dict[str, Chip] = {}
    several = isinstance(chips, Iterable) and not isinstance(chips, str | Chip)
    for chip in (load_chip(chip, hw) for chip in (chips if several else [chips])):
        if chip not in named.values():
            names = itertools.chain([chip.name], (f"{chip.name} ({number})" for number in itertools.count(2)))
            named[next(name for name in names if name not in named)] = chip
    if not named:
        raise InputError("'chip' has no values to try")
    return named


def column(parameter: str) -> str:
    """Return a parameter's column, which must not be one of the results'."""
    return f"param_{parameter}" if parameter in ("chip", *_ALWAYS, *_IF_KNOWN) else parameter


def row(place: Mapping[str, Any], params: Mapping[str, Any], outcome: Outcome, kept: Iterable[str] = ()) -> Any:
    """Parameters show what the host tiling made of them, but those in `kept` show what was asked for."""
    values = {**params, **outcome.chosen} | {name: params[name] for name in kept if params[name] is not None}
    results = outcome.figures | {"status": outcome.status, "reason": outcome.reason}
    return {**place, **{column(name): value for name, value in values.items()}, **results}


def table(rows: Sequence[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    seen = dict.fromkeys(name for row in rows for name in row)
    inputs = [name for name in seen if name not in (*_ALWAYS, *_IF_KNOWN)]
    frame = pd.DataFrame(rows, columns=[*inputs, *_ALWAYS, *(name for name in _IF_KNOWN if name in seen)])
    # Whole numbers stay whole where a failed point leaves a gap.
    for name in ("cycles", *inputs):
        values = [row.get(name) for row in rows]
        if {type(value) for value in values} == {int, type(None)}:
            frame[name] = pd.array(values, "Int64")
    return frame.astype({name: float for name in ("time_us", "max_error") if name in frame})
