"""pyACL's error codes. A call returns its results, which are zeros if it fails, and then a code."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from npusim.errors import InputError

REPEATED_INIT, INVALID_PARAM, INVALID_DEVICE, NO_CONTEXT, OUT_OF_MEMORY = 100002, 107000, 107001, 107002, 207001

P = ParamSpec("P")
T = TypeVar("T")

_unread: list[str] = []  # why the last call failed, until that is asked for


class AclError(InputError):
    """Bad input with a code of its own. Any other InputError gives INVALID_PARAM."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def get_recent_err_msg() -> str | None:
    """Return, once, why the last call failed."""
    return _unread.pop() if _unread else None


def code_of(error: InputError, call: str) -> int:
    """Keep the reason for `get_recent_err_msg`, and return the code."""
    _unread[:] = [f"{call}: {error}"]
    return error.code if isinstance(error, AclError) else INVALID_PARAM


def returns_value_and_code(function: Callable[P, T]) -> Callable[P, tuple[T | int, int]]:
    @functools.wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> tuple[T | int, int]:
        try:
            return function(*arguments, **keywords), 0
        except InputError as error:
            return 0, code_of(error, function.__name__)

    return wrapped


def returns_code(function: Callable[P, None]) -> Callable[P, int]:
    with_value = returns_value_and_code(function)

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> int:
        return with_value(*arguments, **keywords)[1]

    return wrapped


def returns_value(function: Callable[P, int]) -> Callable[P, int]:
    with_code = returns_value_and_code(function)

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> int:
        return with_code(*arguments, **keywords)[0]

    return wrapped
