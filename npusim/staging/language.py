"""What Python's operators and builtins mean inside a kernel."""

import ast
import builtins
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import Value
from npusim.isa.dtypes import float32, int32

T = TypeVar("T")


class ConstExpr(Generic[T]):
    """Marks an argument that is fixed when the kernel is compiled."""

    def __init__(self, value: T) -> None:
        self.value = value

    @staticmethod
    def unwrap(value: object) -> object:
        return value.value if isinstance(value, ConstExpr) else value


class range:
    """A loop that stays a loop. Inside a kernel, Python's `range` means this one."""

    def __init__(self, start: int, stop: int | None = None, step: int = 1) -> None:
        self.start = 0 if stop is None else start
        self.stop, self.step = start if stop is None else stop, step

    def __iter__(self) -> Iterator[int]:
        return iter(builtins.range(self.start, self.stop, self.step))

    def __reversed__(self) -> Iterator[int]:
        return reversed(list(self))


def _not(x: object) -> object:
    return x == 0 if isinstance(x, Value) else not x


def _contains(x: object, items: Iterable[object]) -> object:
    return functools.reduce(operator.or_, (x == item for item in items), False) if isinstance(x, Value) else x in items


OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert, ast.Not: _not,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: _contains, ast.NotIn: lambda x, items: _not(_contains(x, items)), ast.Subscript: operator.getitem,
}  # fmt: skip


def _extreme(name: str, native: Callable[[Iterable[float]], float]) -> Callable[..., float]:
    def pick(first: float | Iterable[float], *others: float) -> float:
        values: tuple[float, ...] = (first, *others) if others else tuple(first)  # type: ignore[arg-type]
        if not any(isinstance(value, Value) for value in values):
            return native(values)
        return functools.reduce(functools.partial(current().binary, name), values)

    return pick


def _print(*_: object, **__: object) -> None:
    raise Fault("unsupported", "a compiled kernel cannot call print; use asc.printf")


BUILTINS: dict[object, Callable[..., object]] = {
    builtins.range: range,
    min: _extreme("min", min),
    max: _extreme("max", max),
    int: lambda x: (x.cast(int32) if x.dtype.is_float() else x) if isinstance(x, Value) else int(x),
    float: lambda x: x.cast(float32) if isinstance(x, Value) else float(x),
    bool: lambda x: x != 0 if isinstance(x, Value) else bool(x),
    divmod: lambda a, b: (a // b, a % b),
    print: _print,
}
