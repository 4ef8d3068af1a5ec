"""Expressions over whole tensors, with NumPy's broadcasting. They compute nothing until they are evaluated."""

import dataclasses
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from npusim.errors import InputError, Line, unknown_name
from npusim.isa.dtypes import DataType, DataTypeLike
from npusim.isa.op import dense_strides
from npusim.isa.operands import is_number
from npusim.runtime.arrays import HostArray, Placeholder, is_array, to_argument
from npusim.staging.source import Source

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None

_LINE: ContextVar[Line | None] = ContextVar("line", default=None)
_ROUNDINGS = ("trunc", "rint", "round", "floor", "ceil")
_UNSUPPORTED = ("float64", "int4")
_FLOAT_ONLY = ("div", "exp", "ln", "sqrt", "rsqrt", "reciprocal", "leaky_relu")
_INTEGER_ONLY = ("bitwise_and", "bitwise_or", "bitwise_not", "shift_left", "shift_right")


def user_line() -> Line:
    """Return the innermost line being run that is not npusim's own."""
    if line := _LINE.get():
        return line
    frame = sys._getframe(1)
    # By its module's file, since the code that a dataclass generates has none of its own.
    while frame.f_back and Source.is_library(frame.f_globals.get("__file__") or ""):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


@contextmanager
def written_at(line: Line) -> Iterator[None]:
    """Attribute the expressions that are built inside to a line of the user's."""
    token = _LINE.set(line)
    try:
        yield
    finally:
        _LINE.reset(token)


class View(NamedTuple):
    """Where a tensor lies in an array, counted in elements."""

    array: HostArray
    offset: int
    strides: Shape
    spare: bool = False  # whether the block behind the array is free to be overwritten


_NOWHERE = View(Placeholder(0), 0, ())


def dtype_name(dtype: DataTypeLike) -> str:
    return "bool" if dtype is bool or str(dtype) == "bool" else str(DataType(dtype).name)


def storage_type(dtype: str) -> DataType:
    return DataType("uint8" if dtype == "bool" else dtype)


_Operator = Callable[["Expr", "ExprLike"], "Expr"]


def _operators(op: str) -> tuple[_Operator, _Operator]:
    return (lambda a, b: binary(op, a, b)), (lambda a, b: binary(op, b, a))


def _comparison(mode: str) -> _Operator:
    return lambda a, b: compare(mode, a, b)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """One node of an expression."""

    op: str
    args: tuple["Expr", ...]
    shape: Shape
    dtype: str
    view: View = _NOWHERE  # of a tensor
    mode: str = ""  # of a rounding, a comparison or a reduction
    number: float | None = None  # a constant's value, a slope or a shift
    axis: int = 0  # along which parts are joined, or places from `start` on are taken
    start: int = 0
    line: Line = dataclasses.field(default_factory=user_line)

    __array_ufunc__ = None
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("div")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("LT", "LE", "GT", "GE"))

    def __neg__(self) -> "Expr":
        return binary("mul", self, -1)

    def __abs__(self) -> "Expr":
        return unary("abs", self) if self.is_float else binary("max", self, -self)

    def __invert__(self) -> "Expr":
        return binary("sub", 1, self) if self.dtype == "bool" else unary("bitwise_not", self)

    def __bool__(self) -> bool:
        raise InputError("an expression has no truth value before it is evaluated; choose with where(test, a, b)")

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def astype(self, dtype: DataTypeLike, rounding: str = "trunc") -> "Expr":
        """Cast. `rounding` (trunc, rint, round, floor or ceil) applies from floats to integers, which saturate."""
        name = dtype_name(dtype)
        if rounding not in _ROUNDINGS:
            raise InputError(unknown_name("rounding", str(rounding), _ROUNDINGS))
        if name in _UNSUPPORTED:
            raise InputError(f"the vector operators cannot cast to {name}")
        if name == self.dtype:
            return self
        if self.op == "constant" and "float" in name:
            return dataclasses.replace(self, dtype=name)
        return compare("NE", self, 0) if name == "bool" else Expr("cast", (self,), self.shape, name, mode=rounding)

    def broadcast_to(self, shape: Iterable[int]) -> "Expr":
        wanted = tuple(shape)
        if broadcast_shapes(self.shape, wanted) != wanted:
            raise InputError(f"the shape {self.shape} cannot be broadcast to {wanted}")
        return self if wanted == self.shape else Expr("broadcast", (self,), wanted, self.dtype)

    def reshape(self, *shape: int | Sequence[int]) -> "Expr":
        try:
            wanted = Placeholder(self.shape).reshape(*shape).shape
        except ValueError as error:
            raise InputError(str(error)) from None
        if wanted == self.shape:
            return self
        if self.op == "tensor" and self.view.strides == dense_strides(self.shape):
            return dataclasses.replace(self, shape=wanted, view=self.view._replace(strides=dense_strides(wanted)))
        return Expr("reshape", self.args if self.op == "reshape" else (self,), wanted, self.dtype)

    def narrow(self, axis: int, start: int, length: int) -> "Expr":
        """Take `length` places along an axis."""
        (axis,) = axes_of(self, axis)
        if not 0 <= start <= start + length <= self.shape[axis]:
            raise InputError(f"places {start} to {start + length} lie outside axis {axis} of the shape {self.shape}")
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        if self.op != "tensor":
            return Expr("narrow", (self,), shape, self.dtype, axis=axis, start=start)
        view = self.view._replace(offset=self.view.offset + start * self.view.strides[axis])
        return dataclasses.replace(self, shape=shape, view=view)

    def split(self, parts: int, axis: int = -1) -> list["Expr"]:
        length, left = divmod(self.shape[axes_of(self, axis)[0]], parts)
        if left:
            raise InputError(f"axis {axis} of the shape {self.shape} does not split into {parts} equal parts")
        return [self.narrow(axis, part * length, length) for part in range(parts)]

    def reduce(self, how: str, axis: Axes = None, keepdims: bool = False) -> "Expr":
        """Reduce by add, mul, max or min. Floats are reduced in float32, and small integers in int32."""
        axes = axes_of(self, axis)
        wide = self.astype("float32" if self.is_float else "int64" if self.dtype in ("int64", "uint32") else "int32")
        shape = tuple(1 if place in axes else size for place, size in enumerate(self.shape))
        if not self.size and 0 not in shape:
            raise InputError(f"cannot reduce an empty axis of the shape {self.shape}")
        result = wide if shape == self.shape else Expr("reduce", (wide,), shape, wide.dtype, mode=how)
        result = result.astype(self.dtype) if self.is_float or how in ("max", "min") else result
        return result if keepdims else result.reshape([size for place, size in enumerate(shape) if place not in axes])

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "Expr":
        return self.reduce("add", axis, keepdims)

    def prod(self, axis: Axes = None, keepdims: bool = False) -> "Expr":
        return self.reduce("mul", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> "Expr":
        return self.reduce("max", axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> "Expr":
        return self.reduce("min", axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> "Expr":
        axes = axes_of(self, axis)
        total = self.astype("float32").sum(axes, keepdims=True)
        mean = (total * (total.size / (self.size or 1))).astype(self.dtype if self.is_float else "float32")
        return mean if keepdims else mean.reshape([size for place, size in enumerate(self.shape) if place not in axes])


TensorLike = Expr | HostArray
ExprLike = TensorLike | float


def tensor(array: object, dtype: DataTypeLike | None = None) -> Expr:
    """Wrap an array or a placeholder. `dtype="bool"` marks bytes that hold 0 and 1."""
    if isinstance(array, Expr):
        return array
    if not is_array(array):
        raise InputError(f"expected a NumPy array, a CPU torch tensor or a placeholder, not {type(array).__name__}")
    argument = to_argument("an operand", array)
    name = dtype_name(dtype or (array if argument.array is None else argument.array).dtype)
    if name in _UNSUPPORTED:
        raise InputError(f"the vector operators do not take {name}; convert it with astype")
    if storage_type(name) is not argument.dtype:
        raise InputError(f"an array of {argument.dtype} cannot be read as {name}")
    shape = tuple(array.shape)
    return Expr("tensor", (), shape, name, View(array, 0, dense_strides(shape)))


def constant(value: float, dtype: DataTypeLike) -> Expr:
    """A number, which inside a kernel may be a run-time scalar."""
    return Expr("constant", (), (), dtype_name(dtype), number=value.item() if isinstance(value, np.generic) else value)


def axes_of(x: Expr, axis: Axes) -> tuple[int, ...]:
    given = range(x.ndim) if axis is None else axis if isinstance(axis, Iterable) else [axis]
    for place in given:
        if not -x.ndim <= operator.index(place) < x.ndim:
            raise InputError(f"the shape {x.shape} has no axis {place}")
    return tuple(sorted({place % x.ndim for place in given}))


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast together") from None


def _promote(dtypes: set[str]) -> str:
    floats = {dtype for dtype in dtypes if "float" in dtype}
    if floats or len(dtypes) == 1:
        return "float32" if len(floats) > 1 else (floats or dtypes).pop()
    return "int64" if "uint64" in dtypes else np.result_type(*dtypes).name


def unify(*operands: ExprLike, floating: bool = False) -> list[Expr]:
    """Give operands one type. A number takes the type of the tensors, but a fraction makes integers float32."""
    given = [tensor(x) if isinstance(x, TensorLike) or is_array(x) or not is_number(x) else x for x in operands]
    dtype = _promote({x.dtype for x in given if isinstance(x, Expr)} or {"float32"})
    fractional = any("float" in str(getattr(x, "dtype", type(x))) for x in given)
    if (floating or fractional) and "float" not in dtype:
        dtype = "float32"
    for number in (x for x in given if isinstance(x, int | np.integer) and dtype.startswith("int")):
        if not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            raise InputError(f"{dtype} cannot hold the number {number}; cast the tensor to a wider type")
    return [x.astype(dtype) if isinstance(x, Expr) else constant(x, dtype) for x in given]


def _node(op: str, args: Sequence[Expr], dtype: str, mode: str = "", number: float | None = None) -> Expr:
    if op in _INTEGER_ONLY and "float" in dtype:
        raise InputError(f"{op} takes integers, not {dtype}")
    return Expr(op, tuple(args), broadcast_shapes(*(arg.shape for arg in args)), dtype, mode=mode, number=number)


def unary(op: str, x: ExprLike, number: float | None = None, mode: str = "") -> Expr:
    (x,) = unify(x, floating=op in _FLOAT_ONLY)
    return _node(op, [x], x.dtype, mode, number)


def binary(op: str, a: ExprLike, b: ExprLike) -> Expr:
    a, b = unify(a, b, floating=op in _FLOAT_ONLY)
    if a.dtype == "bool":
        op = {"bitwise_and": "min", "bitwise_or": "max", "add": "max"}.get(op, op)
    return _node(op, [a, b], a.dtype)


def compare(mode: str, a: ExprLike, b: ExprLike) -> Expr:
    return _node("compare", unify(a, b), "bool", mode)


def where(test: TensorLike, if_true: ExprLike, if_false: ExprLike) -> Expr:
    choices = unify(if_true, if_false)
    return _node("where", [tensor(test).astype("bool"), *choices], choices[0].dtype)


def concatenate(parts: Sequence[ExprLike], axis: int = -1) -> Expr:
    """Join expressions. Parts of one shape are computed by one kernel."""
    joined = unify(*parts)
    (axis,) = axes_of(joined[0], axis)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in joined}) > 1:
        raise InputError(f"the shapes {[x.shape for x in joined]} differ in more than axis {axis}")
    shape = list(joined[0].shape)
    shape[axis] = sum(x.shape[axis] for x in joined)
    return Expr("concatenate", tuple(joined), tuple(shape), joined[0].dtype, axis=axis)


class _HasArguments(Protocol):
    @property
    def args(self) -> Sequence[Self]: ...


Node = TypeVar("Node", bound=_HasArguments)


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Return every node once, after its arguments."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done:
            stack += [(node, True), *((arg, False) for arg in reversed(node.args))]
    return list(done)


def substitute(roots: Sequence[Expr], old: Expr, new: Expr) -> list[Expr]:
    changed = {old: new}
    for node in in_order(roots):
        if node is not old and any(arg in changed for arg in node.args):
            changed[node] = dataclasses.replace(node, args=tuple(changed.get(arg, arg) for arg in node.args))
    return [changed.get(root, root) for root in roots]
