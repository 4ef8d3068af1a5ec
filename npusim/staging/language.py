"""What Python's operators and builtins mean inside a kernel."""

import ast
import builtins
import functools
import math
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import ScalarArray, Value, common_dtype, square_root
from npusim.isa.dtypes import DataType, float32, int64
from npusim.staging import ranges, refusals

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


def _contains(x: object, items: Iterable[object]) -> object:
    if isinstance(items, ranges.range) and not items.is_constant() and isinstance(x, int | Value):
        builder, offset = current(), x - items.start
        inside = builder.choose(items.step > 0, (offset >= 0) & (x < items.stop), (offset <= 0) & (x > items.stop))
        return inside & (offset % items.step == 0)
    if isinstance(x, Value) or _holds_value(items):
        return functools.reduce(operator.or_, (x == item for item in items), False)
    return x in items


def _holds_value(items: object) -> bool:
    return isinstance(items, ScalarArray) or (
        isinstance(items, tuple | list) and any(isinstance(item, Value) for item in items)
    )


def _modulo(a: float | str, b: float) -> object:
    if isinstance(a, str) and (isinstance(b, Value) or _holds_value(b)):
        raise refusals.formatted_value()
    if _holds_value((a, b)) and common_dtype(a, b).is_float():
        raise Fault("unsupported", "% of run-time values needs integers; for floats write a - math.floor(a / b) * b")
    return a % b


OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: _modulo, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert, ast.Not: _not,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: _contains, ast.NotIn: lambda x, items: _not(_contains(x, items)), ast.Subscript: operator.getitem,
}  # fmt: skip


def _extreme(name: str) -> Callable[..., float]:
    def pick(first: float | Iterable[float], *others: float, **keywords: object) -> float:
        if keywords:
            raise Fault("unsupported", f"{name} of run-time values takes no key or default; compare them with if")
        values: tuple[float, ...] = (first, *others) if others else tuple(first)  # type: ignore[arg-type]
        return functools.reduce(functools.partial(current().binary, name), values)

    return pick


def _print(*_: object, **__: object) -> None:
    raise Fault("unsupported", "a compiled kernel cannot call print; use asc.printf, or asc.dump_tensor for a tensor")


def rounded_quotient(rounding: Callable[[float], int], a: float, b: float) -> int:
    """Return math.ceil, math.floor or round of a / b, before which integers must not round towards zero."""
    if not _holds_value((a, b)) or common_dtype(a, b).is_float():
        return rounding(a / b)
    builder = current()
    if rounding is round:
        return round(builder.cast(a, float32) / b)
    sign = 1 if rounding is math.ceil else -1
    rounded_up = builder.binary("trips", sign * builder.cast(a, int64), builder.cast(b, int64))
    return builder.cast(sign * rounded_up, common_dtype(a, b))


_ALWAYS: dict[object, Callable[..., object]] = {builtins.range: ranges.range, print: _print}
_ON_RUN_TIME_RANGES: dict[object, Callable[..., object]] = {
    len: ranges.run_time_len,
    enumerate: ranges.run_time_enumerate,
    reversed: ranges.run_time_reversed,
    zip: ranges.run_time_zip,
}
_ON_RUN_TIME_ITEMS: dict[object, Callable[..., object]] = {
    min: _extreme("min"),
    max: _extreme("max"),
    any: lambda items: functools.reduce(operator.or_, (item != 0 for item in items)),
    all: lambda items: functools.reduce(operator.and_, (item != 0 for item in items)),
}
_ON_RUN_TIME_VALUES: dict[object, Callable[..., object]] = {
    **dict.fromkeys((min, np.minimum), _extreme("min")),
    **dict.fromkeys((max, np.maximum), _extreme("max")),
    **dict.fromkeys((int, math.trunc), Value.__trunc__),
    **dict.fromkeys((math.sqrt, np.sqrt), square_root),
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
    divmod: lambda a, b: (a // b, _modulo(a, b)),
    np.abs: abs,
    math.ceil: Value.__ceil__,
    math.floor: Value.__floor__,
    math.fabs: lambda x: abs(x * 1.0),
    math.pow: lambda x, y: (x * 1.0) ** y,
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: lambda x: abs(x) < math.inf,
}


def meaning(function: Callable[..., object], arguments: Sequence[object]) -> Callable[..., object]:
    """Return what stands for a function of Python, math or NumPy with these arguments. Any other stays."""
    if not isinstance(function, type | types.BuiltinFunctionType | np.ufunc):
        return function
    if any(map(ranges.has_run_time_length, arguments)):
        table = _ON_RUN_TIME_RANGES
    elif _holds_value(arguments):
        table = _ON_RUN_TIME_VALUES
    else:
        table = _ON_RUN_TIME_ITEMS if len(arguments) == 1 and _holds_value(arguments[0]) else {}
    return table.get(function) or _ALWAYS.get(function, function)
