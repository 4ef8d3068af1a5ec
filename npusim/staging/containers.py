"""Keeps Python's own containers from changing in a run-time loop or branch, whose body is staged just once."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from npusim.errors import Fault
from npusim.ir.builder import Builder

MUTABLE = (list, dict, set, np.ndarray)
_REFUSAL = "a list, dict, set, NumPy array or iterator cannot change inside a run-time loop or branch; use asc.array"


def made_here(builder: Builder, container: Any) -> Any:
    builder.notes[id(container)] = (builder.block, container)
    return container


def _is_from_outside(builder: Builder, value: Any) -> bool:
    return isinstance(value, MUTABLE) and builder.notes.get(id(value), (builder.top,))[0] is not builder.block


def check_may_change(builder: Builder, value: Any) -> None:
    if _is_from_outside(builder, value):
        raise Fault("unsupported", _REFUSAL)


@contextmanager
def unchanged(builder: Builder, function: Any, arguments: Sequence[Any]) -> Iterator[None]:
    """Refuse a call that changes a container that it is given, or one that its object holds."""
    if function is next and builder.block is not builder.top:
        raise Fault("unsupported", _REFUSAL)
    owner: Any = getattr(function, "__self__", None)
    held = vars(owner).values() if hasattr(function, "__func__") and hasattr(owner, "__dict__") else ()
    watched = [(value, value.copy()) for value in (owner, *held, *arguments) if _is_from_outside(builder, value)]
    yield
    if not all(_same(*pair) for pair in watched):
        raise Fault("unsupported", _REFUSAL)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray):
        return bool(one.tobytes() == other.tobytes())
    if isinstance(one, dict):
        return one.keys() == other.keys() and _same([*one.values()], [*other.values()])
    return bool(one == other) if isinstance(one, set) else len(one) == len(other) and all(map(operator.is_, one, other))
