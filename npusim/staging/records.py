"""Objects whose attributes a kernel may assign, in run-time loops and branches too."""

import copy
import types
from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np

from npusim.errors import Fault
from npusim.ir.builder import Builder, building, common_dtype, dtype_of
from npusim.ir.values import is_scalar


class Restage(Exception):
    """Staging has learnt that something set earlier must be a variable, or a wider one, and starts again."""


class Record:
    """Base of tensors and parameter structures."""

    def __setattr__(self, name: str, value: Any) -> None:
        builder = building()
        if builder is None:
            object.__setattr__(self, name, value)
        else:
            assign(builder, self, name, value)

    def __getattribute__(self, name: str) -> Any:
        value = object.__getattribute__(self, name)
        return value.load() if type(value) is Cell else value

    def _with(self, **changes: Any) -> Any:
        other = object.__new__(type(self))
        for name in vars(self) | changes:
            setattr(other, name, changes[name] if name in changes else getattr(self, name))
        return other


class Cell:
    """Carries a number, a tensor or a tuple of them through a loop or a branch, in variables.

    `key` names the cell across attempts at staging, so that it can come back with wider types.
    """

    def __init__(self, builder: Builder, key: Any, example: Any) -> None:
        self.builder, self.key, self.example = builder, key, example
        wider = builder.notes["lessons"].get(key, {})
        self.variables = [builder.variable(wider.get(i) or dtype_of(leaf)) for i, leaf in enumerate(_leaves(example))]

    def fits(self, value: Any) -> bool:
        return bool(_shape(value) == _shape(self.example))

    def store(self, value: Any) -> None:
        for place, (variable, leaf) in enumerate(zip(self.variables, _leaves(value))):
            needed = variable.dtype if dtype_of(leaf) is variable.dtype else common_dtype(variable.dtype, leaf)
            if needed is not variable.dtype:
                self.builder.notes["lessons"].setdefault(self.key, {})[place] = needed
                raise Restage
            variable.store(leaf)

    def load(self) -> Any:
        return _rebuild(self.example, (variable.load() for variable in self.variables))


def _is_number(value: Any) -> bool:
    return not isinstance(value, Enum | Record) and is_scalar(value)


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, Record):
        return {name: getattr(value, name) for name in sorted(vars(value))}
    return {}


def _leaves(value: Any) -> list[Any]:
    return [value] if _is_number(value) else [leaf for part in _parts(value).values() for leaf in _leaves(part)]


def _shape(value: Any) -> Any:
    if _is_number(value):
        return "number"
    if isinstance(value, tuple | list | Record):
        return type(value), [(name, _shape(part)) for name, part in _parts(value).items()]
    return value if isinstance(value, Enum | str) else id(value)


def _rebuild(example: Any, leaves: Any) -> Any:
    if _is_number(example):
        return next(leaves)
    parts = {name: _rebuild(part, leaves) for name, part in _parts(example).items()}
    if isinstance(example, tuple | list):
        return getattr(example, "_make", type(example))(parts.values())
    return example._with(**parts) if isinstance(example, Record) else example


def _within(index: Any, length: int) -> Any:
    if np.any((index < 0) | (index >= length)):
        raise Fault("out_of_bounds", f"a run-time index is outside 0 to {length - 1}")
    return index


def checked_index(builder: Builder, index: Any, length: int) -> Any:
    """The chip would not check, so this costs no time."""
    return builder._compute(_within, (index, length), index.dtype, "free", "other", can_fault=True)


def choose(builder: Builder, index: Any, options: Any) -> Any:
    """Return options[index] for a run-time index, without a branch."""
    if any(_shape(option) != _shape(options[0]) for option in options):
        raise Fault(
            "unsupported", "a run-time index needs items of one kind: numbers, or tensors of one type and position"
        )
    index, chosen = checked_index(builder, index, len(options)), _leaves(options[-1])
    for place in range(len(options) - 1):
        chosen = [builder.choose(index == place, new, old) for new, old in zip(_leaves(options[place]), chosen)]
    return _rebuild(options[0], iter(chosen))


def assign(builder: Builder, owner: Any, name: str, value: Any) -> None:
    """Set an attribute. One that is also set in another loop or branch is kept in a Cell."""
    key, fields = (type(owner).__qualname__, name), vars(owner)
    lessons, homes = builder.notes["lessons"], builder.notes.setdefault("homes", {})
    old = fields.get(name)
    if type(old) is Cell and old.builder is builder and old.fits(value):
        old.store(value)
        return
    home = homes.get((id(owner), name), (builder.top,))[0]
    if name in fields and old is not value and home is not builder.block and builder.block is not builder.top:
        if key in lessons or not _leaves(value):
            raise Fault(
                "unsupported",
                f"'{name}' is set in a run-time loop or branch to another kind of value than before, or on an "
                "object from outside the kernel; only numbers and tensors of one type can change there",
            )
        lessons[key] = {}
        raise Restage
    homes[id(owner), name] = (builder.block, owner)
    if key in lessons and _leaves(value):
        cell = Cell(builder, key, value)
        cell.store(value)
        value = cell
    object.__setattr__(owner, name, value)


def adopt(builder: Builder, created: Any) -> None:
    """Take over the attributes that plain Python code gave a new object."""
    for name, value in copy.copy(vars(created)).items():
        if (id(created), name) not in builder.notes.setdefault("homes", {}):
            del vars(created)[name]
            assign(builder, created, name, value)


def _users_objects(values: Iterable[Any], found: dict[int, Any]) -> dict[int, Any]:
    for value in values:
        is_plain = not callable(value) and not isinstance(value, Record | Enum | types.ModuleType)
        is_users = not type(value).__module__.startswith("npusim.")
        if is_plain and is_users and hasattr(value, "__dict__") and id(value) not in found:
            found[id(value)] = value
            _users_objects(vars(value).values(), found)
    return found


def call_plain(builder: Builder, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Call a function that is not jit. What it does to the attributes of its arguments counts as assignments here."""
    owners = _users_objects([getattr(function, "__self__", None), *arguments, *keywords.values()], {}).values()
    stored = [(owner, dict(vars(owner))) for owner in owners]
    shown = [{name: v.load() if type(v) is Cell else v for name, v in fields.items()} for _, fields in stored]
    for (owner, _), fields in zip(stored, shown):
        vars(owner).update(fields)
    changes = []
    try:
        result = function(*arguments, **keywords)
    finally:
        for (owner, before), fields in zip(stored, shown):
            changes += [
                (owner, name, v) for name, v in vars(owner).items() if name not in fields or v is not fields[name]
            ]
            vars(owner).clear()
            vars(owner).update(before)
    for owner, name, value in changes:
        assign(builder, owner, name, value)
    return result
