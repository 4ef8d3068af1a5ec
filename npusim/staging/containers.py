"""Keeps Python's own containers from changing in a run-time loop or branch, whose body is staged just once."""

import copy
import operator
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from npusim.errors import Fault
from npusim.staging.kernel import StagingBuilder

MUTABLE = (list, dict, set, np.ndarray, deque, bytearray)
_REFUSAL = (
    "a list, dict, set or NumPy array cannot change inside a run-time loop or branch; "
    "make an asc.array before it and assign to its items, or unroll the loop with asc.static_range"
)
_CHOSEN = (
    "a list cannot change once a run-time index, branch or loop has selected it; "
    "use an asc.array, or change a copy made with list(...)"
)
_ITERATOR = (
    "a generator, or what iter, zip, enumerate or reversed gives, can be gone through only once, and cannot "
    "change inside a run-time loop or branch that it was made before; make it where it is used, "
    "or keep its items in a list"
)
_Made = TypeVar("_Made")


def made_here(builder: StagingBuilder, container: _Made) -> _Made:
    builder.container_scopes[id(container)] = (builder.scope, container)
    return container


def freeze(builder: StagingBuilder, container: object) -> None:
    """A list that is selected at run time is staged as a copy, and the two must stay equal.

    Of an iterator that a run-time loop has gone through, it is not known what is left.
    """
    builder.container_scopes[id(container)] = (None, container)


def is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__")


def check_may_advance(builder: StagingBuilder, value: object) -> None:
    if is_iterator(value) and builder.container_scopes.get(id(value), (builder.top,))[0] is not builder.scope:
        raise Fault("unsupported", _ITERATOR)


def _refusal(builder: StagingBuilder, container: object) -> Fault:
    is_frozen = builder.container_scopes.get(id(container), (builder.top,))[0] is None
    return Fault("unsupported", _CHOSEN if is_frozen and builder.scope is builder.top else _REFUSAL)


def _is_from_outside(builder: StagingBuilder, value: object) -> bool:
    return (
        isinstance(value, MUTABLE) and builder.container_scopes.get(id(value), (builder.top,))[0] is not builder.scope
    )


def check_may_change(builder: StagingBuilder, value: object) -> None:
    if _is_from_outside(builder, value):
        raise _refusal(builder, value)


@contextmanager
def unchanged(builder: StagingBuilder, function: object, arguments: Sequence[object]) -> Iterator[None]:
    """Refuse a call that changes a container that it is given, or one that its object holds."""
    owner = getattr(function, "__self__", None)
    held = vars(owner).values() if hasattr(function, "__func__") and hasattr(owner, "__dict__") else ()
    watched = [(value, copy.copy(value)) for value in (owner, *held, *arguments) if _is_from_outside(builder, value)]
    yield
    for value, before in watched:
        if not _same(value, before):
            raise _refusal(builder, value)


def _same(one: object, other: object) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one.tobytes() == other.tobytes()
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and _same([*one.values()], [*other.values()])
    if isinstance(one, list | deque) and isinstance(other, list | deque):
        return len(one) == len(other) and all(map(operator.is_, one, other))
    return one == other
