"""Run-time scalars as a front end sees them while it builds a program."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from npusim.errors import Fault
from npusim.ir.statements import Block
from npusim.isa.dtypes import DataType

if TYPE_CHECKING:
    from npusim.ir.builder import Builder


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply(self: "Value", other: Any) -> Any:
        if not is_scalar(other):
            return NotImplemented
        return self.builder.binary(name, *((other, self) if reflected else (self, other)))

    return apply


class Value:
    """A number that is known only when the kernel runs. Arithmetic on it adds to the program."""

    __array_ufunc__ = None

    def __init__(self, builder: "Builder", register: int, dtype: DataType, block: Block) -> None:
        self.builder, self.register, self.dtype, self.block = builder, register, dtype, block

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("div"), _operator("div", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __and__, __rand__ = _operator("and_"), _operator("and_", True)
    __or__, __ror__ = _operator("or_"), _operator("or_", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __hash__ = object.__hash__
    ceildiv = _operator("ceildiv")

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> "Value":
        return self

    def __invert__(self) -> Any:
        return self ^ -1

    def __abs__(self) -> Any:
        return self.builder.binary("max", self, -self)

    def logical_and(self, other: Any) -> Any:
        return (self != 0) & (other != 0)

    def logical_or(self, other: Any) -> Any:
        return (self != 0) | (other != 0)

    def cast(self, dtype: DataType) -> Any:
        return self.builder.cast(self, dtype)

    def __bool__(self) -> bool:
        raise Fault(
            "unsupported",
            "a run-time value is used where Python needs a constant. Mark the function that tests it "
            "@asc.jit, or annotate the argument asc.ConstExpr",
        )

    __index__ = __float__ = __bool__

    def __repr__(self) -> str:
        return f"<run-time {self.dtype}>"


class Variable:
    """A register that can be assigned again, in a loop or a branch."""

    def __init__(self, builder: "Builder", dtype: DataType) -> None:
        self.builder, self.dtype = builder, dtype
        self.depth = builder.block.depth
        self.register = builder.new_register(dtype)

    def load(self) -> Value:
        return self.builder.load(self)

    def store(self, value: Any) -> None:
        self.builder.store(self, value)


def is_scalar(value: Any) -> bool:
    return isinstance(value, Value | int | float) or getattr(value, "shape", None) == ()
