"""Scalars and their expressions. An expression is worked out where it is used, not where it is written."""

import builtins
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.errors import InputError
from npusim.isa.dtypes import DataType
from npusim.tik.script import Script, not_tik, refuse


def data_type(name: Any) -> DataType:
    try:
        return DataType("uint8" if name == "bool" else name)
    except (InputError, TypeError) as error:
        raise refuse(str(error)) from None


def number(value: Any) -> Any:
    """Return a Python number or an Expr. An element of a tensor is read now."""
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if hasattr(value, "as_operand"):
        return value.as_operand()
    if not isinstance(value, int | float | Expr):
        raise not_tik("a number or a Scalar", value)
    return value


def combine(name: str, a: Any, b: Any) -> "Expr":
    return _Binary(name, number(a), number(b))


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    return lambda self, other: combine(name, *((other, self) if reflected else (self, other)))


class Arithmetic:
    """Python's operators, for all that `number` takes."""

    __array_ufunc__ = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__ = __floordiv__ = _operator("div")
    __rtruediv__ = __rfloordiv__ = _operator("div", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __hash__ = object.__hash__

    def __neg__(self) -> "Expr":
        return combine("mul", self, -1)

    def __invert__(self) -> "Expr":
        return combine("xor", self, -1)


class Expr(Arithmetic):
    """A number that is known only when the kernel runs. `evaluate` takes the Lowering."""

    def __init__(self, evaluate: Any) -> None:
        self.evaluate: Any = evaluate if callable(evaluate) else lambda lowering: lowering.value(evaluate)

    def astype(self, dtype: Any) -> "Expr":
        kind = data_type(dtype)
        return Expr(lambda lowering: lowering.builder.cast(lowering.value(self), kind))

    def __bool__(self) -> bool:
        raise refuse(
            "Python runs once, while the kernel is built, and cannot know this value; "
            "use if_scope and for_range, and tik.all, tik.any and tik.negate for and, or and not"
        )

    __index__ = __float__ = __bool__


class _Binary(Expr):
    def __init__(self, name: str, *operands: Any) -> None:
        super().__init__(self._evaluate)
        self.name, self.operands = name, operands

    def _evaluate(self, lowering: Any) -> Any:
        """Without recursion and each part once, since Python loops build chains that are long and share parts."""
        known: dict[int, Any] = {}
        stack = [self]
        while stack:
            node = stack[-1]
            if missing := [x for x in node.operands if isinstance(x, _Binary) and id(x) not in known]:
                stack.append(missing[0])
            else:
                values = [known[id(x)] if isinstance(x, _Binary) else lowering.value(x) for x in node.operands]
                known[id(stack.pop())] = lowering.builder.binary(node.name, *values)
        return known[id(self)]


class Index(Expr):
    """A value that the kernel cannot assign: a loop's index, or an InputScalar."""

    def __init__(self, name: str, dtype: str = "int32") -> None:
        super().__init__(lambda lowering: lowering.bound(self))
        self.name, self.dtype = name, data_type(dtype).name


class Scalar(Expr):
    def __init__(self, script: Script, dtype: Any, name: str, init_value: Any) -> None:
        super().__init__(lambda lowering: lowering.bound(self).load())
        kind = data_type(dtype)
        self.script, self.name, self.dtype = script, name, kind.name
        script.add(lambda lowering: lowering.bind(self, lowering.builder.variable(kind)))
        if init_value is not None:
            self.set_as(init_value)

    def set_as(self, value: Any, src_offset: Any = 0) -> None:
        """Assign a number, an expression or a tensor's element."""
        if hasattr(value, "read_into"):
            value.read_into(self, src_offset)
        else:
            value = number(value)
            self.script.add(lambda lowering: lowering.bound(self).store(lowering.value(value)))


class ScalarArray(list[Scalar]):
    """Scalars are registers, so an index must be a constant."""

    def __setitem__(self, index: Any, value: Any) -> None:
        self[index].set_as(value)


def minimum(a: Any, b: Any) -> Any:
    return combine("min", a, b) if builtins.any(isinstance(x, Expr) for x in (a, b)) else min(a, b)


def all(*conditions: Any) -> Any:
    return functools.reduce(operator.and_, (number(condition) != 0 for condition in conditions))


def any(*conditions: Any) -> Any:
    return functools.reduce(operator.or_, (number(condition) != 0 for condition in conditions))


def negate(condition: Any) -> Any:
    return number(condition) == 0
