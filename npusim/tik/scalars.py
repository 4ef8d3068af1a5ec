"""Scalars and their expressions. An expression is worked out where it is used, not where it is written."""

import builtins
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeVar, cast

import numpy as np

from npusim.errors import InputError
from npusim.ir import values
from npusim.ir.program import COMPARISONS, Opcode
from npusim.ir.values import Value, Variable, common_dtype, dtype_of
from npusim.isa.dtypes import DataType, int32
from npusim.tik.script import Declared, Script, not_tik, refuse

if TYPE_CHECKING:
    from npusim.tik.lowering import TikLowering

    _Base = int  # as in a jit kernel, `int` and `float` also annotate numbers that are known only at run time
else:
    _Base = object

Number = TypeVar("Number", bound=float)


def data_type(name: str) -> DataType:
    try:
        return DataType("uint8" if name == "bool" else name)
    except (InputError, TypeError) as error:
        raise refuse(str(error)) from None


def number(value: Number) -> Number:
    """Return a Python number or an Expr. An element of a tensor is read now."""
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, Numeric):
        return cast(Number, value.as_expr())
    if not isinstance(value, int | float):
        raise not_tik("a number or a Scalar", value)
    return value


def _kind_of(value: float) -> DataType:
    return value.kind if isinstance(value, Expr) else dtype_of(value)


def _operator(opcode: str, reflected: bool = False) -> Callable[[float, float], "Expr"]:
    return lambda self, other: Binary(opcode, *((other, self) if reflected else (self, other)))


class Numeric(_Base):
    """Python's operators, for expressions and the elements of tensors."""

    __array_ufunc__ = None
    kind: DataType

    if not TYPE_CHECKING:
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

    def __neg__(self) -> int:
        return self * -1

    def __invert__(self) -> int:
        return self ^ -1

    @property
    def dtype(self) -> str:
        return self.kind.name

    def as_expr(self) -> "Expr":
        raise NotImplementedError

    def read(self, offset: int, script: Script, store: Callable[["TikLowering", float], None]) -> None:
        """Record a statement that gives this number to `store`."""
        if isinstance(offset, Expr) or offset:
            raise refuse("src_offset is only for a value that comes from a tensor")
        script.add(lambda lowering: store(lowering, lowering.value(self)))


class Expr(Numeric):
    """A number that is known only when the kernel runs."""

    def __init__(self, value: float | Callable[["TikLowering"], float], kind: DataType | None = None) -> None:
        if callable(value):
            self.evaluate, self.kind = value, kind or int32
        else:
            operand = number(value)
            self.evaluate, self.kind = lambda lowering: lowering.value(operand), _kind_of(operand)

    def as_expr(self) -> "Expr":
        return self

    def astype(self, dtype: str) -> "Expr":
        kind = data_type(dtype)
        return Expr(lambda lowering: lowering.builder.cast(lowering.value(self), kind), kind)

    def __bool__(self) -> NoReturn:
        raise refuse(
            "Python runs once, while the kernel is built, and cannot know this value; "
            "use if_scope and for_range, and tik.all, tik.any and tik.negate for and, or and not"
        )

    __index__ = __float__ = __bool__


class Binary(Expr):
    def __init__(self, opcode: str, a: float, b: float) -> None:
        self.opcode, self.operands = Opcode(opcode), (number(a), number(b))
        self.promoted = common_dtype(*(x.kind if isinstance(x, Expr) else x for x in self.operands))
        super().__init__(self._evaluate, int32 if self.opcode in COMPARISONS else self.promoted)

    def _evaluate(self, lowering: "TikLowering") -> float:
        """Without recursion and each part once, since Python loops build chains that are long and share parts."""
        known: dict[int, float] = {}
        stack = [self]
        while stack:
            node = stack[-1]
            if missing := [x for x in node.operands if isinstance(x, Binary) and id(x) not in known]:
                stack.append(missing[0])
            else:
                operands = [known[id(x)] if isinstance(x, Binary) else lowering.value(x) for x in node.operands]
                known[id(stack.pop())] = node._apply(lowering, operands)
        return known[id(self)]

    def _apply(self, lowering: "TikLowering", operands: list[float]) -> float:
        """The builder takes a constant's type from its size, but here it may have been declared, as int64 say."""
        builder, kind = lowering.builder, self.promoted
        if kind.is_float() or builtins.any(isinstance(x, Value) for x in operands):
            a, b = (builder.cast(x, kind) if isinstance(x, Value) else x for x in operands)
            return builder.binary(self.opcode, a, b)
        return builder.compute(self.opcode, kind, [builder.cast(x, kind) for x in operands], "free")


class Index(Expr, Declared[float]):
    """A value that the kernel cannot assign: a loop's index, or an InputScalar."""

    def __init__(self, name: str, dtype: str) -> None:
        super().__init__(lambda lowering: lowering.bound(self), data_type(dtype))
        self.name = name


class Scalar(Expr, Declared[Variable]):
    def __init__(self, script: Script, dtype: str, name: str, init_value: float | None) -> None:
        super().__init__(lambda lowering: lowering.bound(self).load(), data_type(dtype))
        self.script, self.name = script, name
        script.add(lambda lowering: lowering.bind(self, lowering.builder.variable(self.kind)))
        if init_value is not None:
            self.set_as(init_value)

    def set_as(self, value: float, src_offset: int = 0) -> None:
        """Assign a number, an expression or a tensor's element."""
        source = value if isinstance(value, Numeric) else Expr(number(value))
        source.read(number(src_offset), self.script, self._store)

    def _store(self, lowering: "TikLowering", value: float) -> None:
        lowering.bound(self).store(value)


class _ArrayElement(Scalar):
    def __init__(self, array: "ScalarArray", index: int) -> None:
        Expr.__init__(self, lambda lowering: lowering.bound(array)[lowering.value(index)], array.kind)
        self.script, self.name, self.array, self.index = array.script, array.name, array, index

    def _store(self, lowering: "TikLowering", value: float) -> None:
        lowering.bound(self.array)[lowering.value(self.index)] = value


class ScalarArray(Declared[values.ScalarArray]):
    def __init__(self, script: Script, dtype: str, name: str, initial: Sequence[float]) -> None:
        self.script, self.name, self.kind, self.length = script, name, data_type(dtype), len(initial)
        numbers = [*map(number, initial)]
        script.add(lambda to: to.bind(self, to.builder.scalar_array(self.kind, [*map(to.value, numbers)])))

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Scalar]:
        return (self[index] for index in range(self.length))

    def __getitem__(self, index: int) -> Scalar:
        if _kind_of(index := number(index)).is_float():
            raise refuse(f"an index of '{self.name}' must be an integer")
        return _ArrayElement(self, index)

    def __setitem__(self, index: int, value: float) -> None:
        self[index].set_as(value)


def minimum(a: int, b: int) -> int:
    return Binary("min", a, b) if isinstance(a, Expr) or isinstance(b, Expr) else min(a, b)


def all(*conditions: float) -> bool:
    return functools.reduce(operator.and_, (number(condition) != 0 for condition in conditions))


def any(*conditions: float) -> bool:
    return functools.reduce(operator.or_, (number(condition) != 0 for condition in conditions))


def negate(condition: float) -> bool:
    return number(condition) == 0
