"""Reads which arguments are lists of choices, and makes their combinations."""

import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from npusim.errors import InputError
from npusim.hardware import Chip, load_chip
from npusim.hardware.system import load_system, system_of
from npusim.workload.definition import Workload
from npusim.workload.model import ModelWorkload

MAX_POINTS = 100_000

Converter = Callable[[str, object], object]  # takes a name and a value; raises InputError if the value does not suit
_T = TypeVar("_T")


def check_size(points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(f"{points:,} points are past the limit of {MAX_POINTS:,}; vary fewer values at a time")


def combinations(axes: Mapping[str, Sequence[object]]) -> list[dict[str, object]]:
    check_size(math.prod(map(len, axes.values())))
    return [dict(zip(axes, values)) for values in itertools.product(*axes.values())]


def split(given: Mapping[str, object], convert: Converter) -> tuple[dict[str, object], dict[str, list[object]]]:
    """Return the single values, and the axes."""
    fixed, axes = {}, {}
    for name, value in given.items():
        if isinstance(value, str | bytes | Mapping | type) or not isinstance(value, Iterable):
            fixed[name] = convert(name, value)
            continue
        values, is_axis = _convert_collection(name, value, convert)
        if not values:
            raise InputError(f"'{name}' has no values to try")
        if is_axis:
            axes[name] = values
        else:
            fixed[name] = values[0]
    return fixed, axes


def _convert_collection(name: str, collection: Iterable[object], convert: Converter) -> tuple[list[object], bool]:
    """Return its values, and whether they are an axis. A tuple is one value and a list is several, if the type fits."""
    items = _items(name, collection)
    errors = []
    for is_axis in (False, True) if isinstance(collection, tuple) else (True, False):
        try:
            return distinct(convert(name, value) for value in (items if is_axis else [tuple(items)])), is_axis
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _items(name: str, collection: Iterable[object]) -> list[object]:
    if isinstance(collection, set | frozenset):
        collection = sorted(collection, key=repr)
    elif isinstance(collection, np.ndarray):
        collection = collection.tolist()
    items = list(itertools.islice(collection, MAX_POINTS + 1))
    if len(items) > MAX_POINTS:
        raise InputError(f"'{name}' has more values than the limit of {MAX_POINTS:,} points")
    return items


def distinct(values: Iterable[_T]) -> list[_T]:
    """Drop repeats, of values that need not be hashable."""
    return list({repr(value): value for value in values}.values())


def named_chips(chips: object, hw: Mapping[str, object] | None = None) -> dict[str, Chip]:
    """Load one chip or several. Different chips of one name are numbered."""
    named: dict[str, Chip] = {}
    for given in chips if isinstance(chips, Iterable) and not isinstance(chips, str | Chip) else [chips]:
        if not isinstance(given, Chip | str | os.PathLike):
            raise InputError(f"{given!r} is not a chip; give a chip's name, a YAML file or a Chip")
        chip = load_chip(given, hw)
        if chip not in named.values():
            names = itertools.chain([chip.name], (f"{chip.name} ({number})" for number in itertools.count(2)))
            named[next(name for name in names if name not in named)] = chip
    if not named:
        raise InputError("'chip' has no values to try")
    return named


def chips_of_systems(workload: Workload, given: Mapping[str, object]) -> dict[str, Chip]:
    """Return the chip of each system that a model is given. It runs there unless a chip is named."""
    if not isinstance(workload, ModelWorkload) or "system" not in given:
        return {}
    fixed, axes = split({"system": given["system"]}, workload.convert)
    systems = axes.get("system") or [fixed["system"]]
    return {str(system): load_system(system).chip for system in systems if isinstance(system, str | os.PathLike)}


def belongs(chip: Chip, params: Mapping[str, object], own_chips: Mapping[str, Chip]) -> bool:
    """Whether a point is wanted on this chip, given the result of `chips_of_systems`."""
    return not own_chips or own_chips.get(str(params["system"]), chip) == chip


def split_chip_keys(
    workload: Workload, chip: Chip, hw: Mapping[str, object], other_points: int
) -> tuple[dict[str, object], dict[str, list[object]]]:
    """Return the single values and the axes, unless with `other_points` for each they make too many."""

    def check(key: str, value: object) -> object:
        (system_of if isinstance(workload, ModelWorkload) else load_chip)(chip, {key: value})
        return value

    # Checking a value is slow, so lists of numbers are counted first.
    lists = (values for values in hw.values() if isinstance(values, list | range | np.ndarray) and len(values))
    check_size(other_points * math.prod(len(values) for values in lists if isinstance(values[0], numbers.Real)))
    fixed, axes = split(hw, check)
    check_size(other_points * math.prod(map(len, axes.values())))
    return fixed, axes
