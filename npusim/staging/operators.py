"""What Python's operators mean inside a kernel."""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

from npusim.ir.values import Value

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Not: lambda x: x == 0 if isinstance(x, Value) else not x,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda x, items: _contains(items, x), ast.NotIn: lambda x, items: OPERATORS[ast.Not](_contains(items, x)),
}  # fmt: skip


def _contains(items: Any, x: Any) -> Any:
    return functools.reduce(operator.or_, (x == item for item in items), False) if isinstance(x, Value) else x in items
