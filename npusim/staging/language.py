"""What Python's operators and builtins mean inside a kernel."""

import ast
import builtins
import functools
import math
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Generic, TypeVar, cast

import numpy as np

from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import ScalarArray, Value, common_dtype, square_root
from npusim.isa.dtypes import DataType, float32, int64
from npusim.isa.operands import is_number
from npusim.staging import maths, ranges, refusals

T = TypeVar("T")


class ConstExpr(Generic[T]):
    """Marks an argument that is fixed when the kernel is compiled."""

    def __init__(self, value: T) -> None:
        self.value = value

    @staticmethod
    def unwrap(value: object) -> object:
        return value.value if isinstance(value, ConstExpr) else value


def _not(x: object) -> object:
    return x == 0 if isinstance(x, Value) else not x


def _sequence_of_values(items: object) -> bool:
    """Whether it is an asc.array, or a tuple or a list with a run-time value anywhere in it."""
    if isinstance(items, tuple | list):
        return any(isinstance(item, Value) or _sequence_of_values(item) for item in items)
    return isinstance(items, ScalarArray)


def _equal(a: object, b: object) -> object:
    """Python would stop at the first pair of items that differ, which needs constants."""
    sequences = tuple, list, ScalarArray
    if not (isinstance(a, sequences) and isinstance(b, sequences) and _sequence_of_values((a, b))):
        return a == b
    if len(a) != len(b) or isinstance(a, tuple) != isinstance(b, tuple):
        return False
    return functools.reduce(operator.and_, map(_equal, a, b), True)


def _unequal(a: object, b: object) -> object:
    return _not(_equal(a, b)) if isinstance(a, tuple | list | ScalarArray) and _sequence_of_values((a, b)) else a != b


def _ordering(compare: Callable[..., object]) -> Callable[[object, object], object]:
    def ordered(a: object, b: object) -> object:
        if isinstance(a, tuple | list) and _sequence_of_values((a, b)):
            raise Fault("unsupported", "tuples or lists of run-time values have no order; compare their items in turn")
        return compare(a, b)

    return ordered


def _is(a: object, b: object) -> object:
    if a is b or not (_holds_value((a, b)) and is_number(a) and is_number(b)):
        return a is b
    if any(isinstance(each, bool | Enum) or getattr(each, "enum", None) for each in (a, b)):
        return a == b
    raise Fault("unsupported", "'is' cannot compare run-time numbers; write ==")


def _contains(x: object, items: Iterable[object]) -> object:
    if isinstance(items, ranges.range) and not items.is_constant() and isinstance(x, int | Value):
        builder, offset = current(), x - items.start
        inside = builder.choose(items.step > 0, (offset >= 0) & (x < items.stop), (offset <= 0) & (x > items.stop))
        return inside & (offset % items.step == 0)
    if not isinstance(items, str) and _sequence_of_values((x, items)):
        return functools.reduce(operator.or_, (_equal(x, item) for item in items), False)
    return x in items


def _holds_value(items: object) -> bool:
    return isinstance(items, ScalarArray) or (
        isinstance(items, tuple | list) and any(isinstance(item, Value) for item in items)
    )


def _mod(a: float | str, b: float) -> object:
    if isinstance(a, str) and (isinstance(b, Value) or _holds_value(b)):
        raise refusals.formatted_value()
    if _holds_value((a, b)) and common_dtype(a, b).is_float():
        raise Fault("unsupported", "% of run-time values needs integers; for floats write a - math.floor(a / b) * b")
    return a % b


OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: _mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert, ast.Not: _not,
    ast.Lt: _ordering(operator.lt), ast.LtE: _ordering(operator.le), ast.Gt: _ordering(operator.gt),
    ast.GtE: _ordering(operator.ge), ast.Eq: _equal, ast.NotEq: _unequal, ast.MatMult: operator.matmul,
    ast.Is: _is, ast.IsNot: lambda a, b: _not(_is(a, b)),
    ast.In: _contains, ast.NotIn: lambda x, items: _not(_contains(x, items)), ast.Subscript: operator.getitem,
}  # fmt: skip


def _extreme(name: str) -> Callable[..., float]:
    def pick(first: float | Iterable[float], *others: float, **keywords: object) -> float:
        if keywords:
            raise Fault("unsupported", f"{name} of run-time values takes no key or default; compare them with if")
        values: tuple[float, ...] = (first, *others) if others else tuple(first)  # type: ignore[arg-type]
        if not all(map(is_number, values)):
            raise Fault("unsupported", f"{name} takes only numbers once one is a run-time value; compare them with if")
        return functools.reduce(functools.partial(current().binary, name), values)

    return pick


def _print(*_: object, **__: object) -> None:
    raise Fault("unsupported", "a compiled kernel cannot call print; use asc.printf, or asc.dump_tensor for a tensor")


def _any(items: Iterable[object]) -> object:
    found: int = False
    for item in items:
        if isinstance(item, Value):
            found = item != 0 if found is False else found | (item != 0)
        elif item:
            return True
    return found


def _all(items: Iterable[object]) -> object:
    holds: int = True
    for item in items:
        if isinstance(item, Value):
            holds = item != 0 if holds is True else holds & (item != 0)
        elif not item:
            return False
    return holds


def _enumerate(iterable: Iterable[object], start: int = 0) -> object:
    return ((start + place, item) for place, item in enumerate(iterable))


def rounded_quotient(rounding: Callable[..., object], a: float, b: float) -> int:
    """Return math.ceil, math.floor, round or int of a / b, before which integers must not round towards zero."""
    if not _holds_value((a, b)) or common_dtype(a, b).is_float():
        return cast(int, meaning(rounding, [quotient := a / b])(quotient))
    builder = current()
    if rounding in (int, math.trunc):
        return builder.binary("div", a, b)
    if rounding is round:
        return round(builder.cast(a, float32) / b)
    sign = 1 if rounding is math.ceil else -1
    rounded_up = builder.binary("trips", sign * builder.cast(a, int64), builder.cast(b, int64))
    return builder.cast(sign * rounded_up, common_dtype(a, b))


_ALWAYS: dict[object, Callable[..., object]] = {builtins.range: ranges.range, print: _print, any: _any, all: _all}
_ON_RUN_TIME_RANGES: dict[object, Callable[..., object]] = {
    len: ranges.run_time_len,
    enumerate: ranges.run_time_enumerate,
    reversed: ranges.run_time_reversed,
    zip: ranges.run_time_zip,
}
_ON_RUN_TIME_ITEMS: dict[object, Callable[..., object]] = {
    min: _extreme("min"),
    max: _extreme("max"),
    math.fsum: lambda items: sum(items, 0.0),
}
_ON_RUN_TIME_VALUES: dict[object, Callable[..., object]] = {
    **dict.fromkeys((min, np.minimum), _extreme("min")),
    **dict.fromkeys((max, np.maximum), _extreme("max")),
    **maths.FUNCTIONS,
    int: Value.__trunc__,
    np.sqrt: square_root,
    enumerate: _enumerate,
    **{
        kind: functools.partial(Value.cast, dtype=DataType(kind))
        for kind in (
            np.int8,
            np.int16,
            np.int32,
            np.int64,
            np.uint8,
            np.uint16,
            np.uint32,
            np.uint64,
            np.float16,
            np.float32,
        )
    },
    float: lambda x: x.cast(float32),
    bool: lambda x: x != 0,
    divmod: lambda a, b: (a // b, _mod(a, b)),
    np.abs: abs,
}


def meaning(function: Callable[..., object], arguments: Sequence[object]) -> Callable[..., object]:
    """Return what stands for a function of Python, math or NumPy with these arguments and keywords. Any other stays."""
    if not isinstance(function, type | types.BuiltinFunctionType | np.ufunc):
        return function
    if any(map(ranges.has_run_time_length, arguments)):
        table = _ON_RUN_TIME_RANGES
    elif _holds_value(arguments):
        table = _ON_RUN_TIME_VALUES
    else:
        table = _ON_RUN_TIME_ITEMS if _sequence_of_values(arguments) else {}
    return table.get(function) or _ALWAYS.get(function, function)
