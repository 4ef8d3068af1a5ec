"""Calls from a kernel into Python code that is not jit. It runs once, while the kernel is compiled."""

import sys
import traceback
import types
from collections.abc import Callable, Iterable
from enum import Enum
from typing import TypeGuard

from npusim.errors import KernelError
from npusim.staging.call_stacks import stack_of
from npusim.staging.kernel import StagingBuilder
from npusim.staging.records import Cell, Record, assign
from npusim.staging.source import Source


def adopt(builder: StagingBuilder, created: object) -> None:
    """Take over the attributes that plain Python code gave a new object."""
    for name, value in dict(vars(created)).items():
        if (id(created), name) not in builder.attribute_scopes:
            del vars(created)[name]
            assign(builder, created, name, value)


def is_users_object(value: object) -> bool:
    """Whether it is of a class of the user's, whose attributes the kernel may keep in variables."""
    if type(value).__module__.startswith(("npusim.", "builtins")):
        return False
    return hasattr(value, "__dict__") and not callable(value) and not isinstance(value, Record | Enum)


def is_users_function(function: object) -> TypeGuard[types.FunctionType]:
    plain = getattr(function, "__func__", function)
    return isinstance(plain, types.FunctionType) and not Source.is_library(plain.__code__.co_filename)


def _users_objects(values: Iterable[object], found: dict[int, object]) -> dict[int, object]:
    for value in values:
        if is_users_object(value) and id(value) not in found:
            found[id(value)] = value
            _users_objects(vars(value).values(), found)
    return found


def call_traced(
    builder: StagingBuilder, function: Callable[..., object], arguments: list[object], keywords: dict[str, object]
) -> object:
    """Call a function, giving the instructions and errors that come from the user's lines in it those lines."""
    outer, builder.plain_call = builder.plain_call, sys._getframe()
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        if not isinstance(error, KernelError):
            builder.line = stack_of(traceback.walk_tb(error.__traceback__), builder.line) or builder.line
        raise
    finally:
        builder.plain_call = outer


def call_plain(
    builder: StagingBuilder, function: Callable[..., object], arguments: list[object], keywords: dict[str, object]
) -> object:
    """Call a user's function. What it does to the attributes of its arguments counts as assignments here."""
    owners = _users_objects([getattr(function, "__self__", None), *arguments, *keywords.values()], {}).values()
    stored = [(owner, dict(vars(owner))) for owner in owners]
    shown = [{name: v.load() if type(v) is Cell else v for name, v in fields.items()} for _, fields in stored]
    for (owner, _), fields in zip(stored, shown):
        vars(owner).update(fields)
    changes = []
    try:
        result = call_traced(builder, function, arguments, keywords)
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
