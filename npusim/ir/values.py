"""Run-time scalars as a front end sees them while it builds a program."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

from npusim.errors import Fault
from npusim.ir.program import Block, Opcode
from npusim.isa.dtypes import DataType, float32, float64, int32, int64, uint32, uint64
from npusim.isa.enums import RoundMode
from npusim.isa.operands import RunTimeValue, is_number

if TYPE_CHECKING:
    from npusim.ir.builder import Builder

    # In a kernel `int` and `float` annotate numbers that may be known only at run time, so a Value passes for one.
    _Number = int
else:
    _Number = object


@dataclass(eq=False)
class Scope:
    """A block while it is being built. Its values can be used only while it is open."""

    depth: int = 0
    statements: Block = field(default_factory=list)
    open: bool = True
    computed: dict[tuple[object, ...], "Value"] = field(default_factory=dict)


class NeedsConstant(Fault):
    """Python has asked a run-time value for what only a constant can give."""


def _operator(opcode: Opcode, reflected: bool = False) -> Callable[["Value", float], "Value"]:
    def apply(self: "Value", other: float) -> "Value":
        if not is_number(other):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        return cast(Value, self.builder.binary(opcode, a, b))

    return apply


class Value(RunTimeValue, _Number):
    """A number that is known only when the kernel runs. Arithmetic on it adds to the program."""

    __array_ufunc__ = None
    known: float | None = None  # the value of a parameter on which the program is specialised
    declares_type = False  # whether the first name or attribute that it is assigned to keeps its type
    negative_constant = False  # whether it comes from a variable or a selection that may hold one

    def __init__(self, builder: "Builder", register: int, dtype: DataType, scope: Scope) -> None:
        self.builder, self.register, self.dtype, self.scope = builder, register, dtype, scope

    if TYPE_CHECKING:

        def __new__(cls, *_: object) -> "Value": ...

    else:
        __add__, __radd__ = _operator(Opcode.ADD), _operator(Opcode.ADD, True)
        __sub__, __rsub__ = _operator(Opcode.SUB), _operator(Opcode.SUB, True)
        __mul__, __rmul__ = _operator(Opcode.MUL), _operator(Opcode.MUL, True)
        __truediv__, __rtruediv__ = _operator(Opcode.DIV), _operator(Opcode.DIV, True)
        __floordiv__, __rfloordiv__ = _operator(Opcode.DIV), _operator(Opcode.DIV, True)
        __mod__, __rmod__ = _operator(Opcode.MOD), _operator(Opcode.MOD, True)
        __and__, __rand__ = _operator(Opcode.AND), _operator(Opcode.AND, True)
        __or__, __ror__ = _operator(Opcode.OR), _operator(Opcode.OR, True)
        __xor__, __rxor__ = _operator(Opcode.XOR), _operator(Opcode.XOR, True)
        __lshift__, __rlshift__ = _operator(Opcode.LSHIFT), _operator(Opcode.LSHIFT, True)
        __rshift__, __rrshift__ = _operator(Opcode.RSHIFT), _operator(Opcode.RSHIFT, True)
        __lt__, __le__, __gt__, __ge__ = map(_operator, (Opcode.LT, Opcode.LE, Opcode.GT, Opcode.GE))
        __eq__, __ne__ = _operator(Opcode.EQ), _operator(Opcode.NE)

        def __round__(self, digits: None = None) -> int:
            if digits is not None:
                raise Fault("unsupported", "round of a run-time value takes no digits; write round(x * 100.0) / 100.0")
            return _whole(self, "round", RoundMode.CAST_RINT)

        def __pow__(self, exponent: float, modulus: None = None) -> float:
            if modulus is not None:
                raise Fault("unsupported", "pow of a run-time value takes no modulus; write a loop of * and %")
            return power(self, exponent)

        def __rpow__(self, base: float) -> float:
            return power(base, self)

    ceildiv = _operator(Opcode.CEILDIV)

    def __neg__(self) -> int:
        return self * -1

    def __pos__(self) -> int:
        return self

    def __invert__(self) -> int:
        return self ^ -1

    def __abs__(self) -> int:
        return self if self.dtype.is_unsigned() else self.builder.binary(Opcode.MAX, self, -self)

    def __ceil__(self) -> int:
        return _whole(self, "math.ceil", RoundMode.CAST_CEIL)

    def __floor__(self) -> int:
        return _whole(self, "math.floor", RoundMode.CAST_FLOOR)

    def __trunc__(self) -> int:
        return self.cast(int32) if self.dtype.is_float() else self

    def logical_and(self, other: float) -> bool:
        return (self != 0) & (other != 0)

    def logical_or(self, other: float) -> bool:
        return (self != 0) | (other != 0)

    def cast(self, dtype: DataType) -> int:
        return self.builder.cast(self, dtype)

    def bitcast(self, dtype: DataType) -> int:
        """Return the same bits as another type of the same width."""
        if dtype.bits != self.dtype.bits:
            raise Fault("unsupported", f"a bitcast keeps the width, so it cannot turn {self.dtype} into {dtype}")
        return self.builder.compute(Opcode.BITCAST, dtype, (self,), "free")

    def __bool__(self) -> NoReturn:
        raise NeedsConstant(
            "unsupported",
            "a run-time value is tested where Python needs a constant. Mark the function that tests it "
            "@asc.jit, or annotate the argument asc.ConstExpr",
        )

    def __index__(self) -> NoReturn:
        raise NeedsConstant(
            "unsupported",
            "a run-time value is used as a length, an index or a number that Python needs as a constant. Mark a plain "
            "function @asc.jit, use an asc.array of the largest length for a list, or annotate the argument "
            "asc.ConstExpr",
        )

    __float__ = __index__

    def __hash__(self) -> NoReturn:
        raise Fault(
            "unsupported",
            "a run-time value cannot be a key of a dict or a member of a set; "
            "index a tuple or an asc.array with it, or write if and elif",
        )

    def __format__(self, _: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<run-time {self.dtype}>"


def _whole(value: Value, name: str, mode: RoundMode) -> int:
    if not value.dtype.is_float():
        raise Fault(
            "unsupported",
            f"{name} got a run-time integer, and / of integers has already rounded towards zero; "
            f"write {name}(a / b) as one expression in an @asc.jit function, or divide float(a)",
        )
    return value.builder.compute(Opcode.ROUND, int32, (value.cast(float32), mode), "float")


def square_root(value: Value) -> float:
    dtype = common_dtype(value, float32)
    return value.builder.compute(Opcode.SQRT, dtype, (value.cast(dtype),), "float")


def power(base: float, exponent: float) -> float:
    """The scalar unit has no power, so this multiplies, and takes a square root for a half."""
    if not isinstance(base, Value) or isinstance(exponent, Value) or exponent * 2 % 1:
        raise Fault(
            "unsupported",
            "** of a run-time value needs a constant exponent that is a multiple of 0.5; "
            "write 1 << n for 2 ** n, and use asc.adv.power on tensors for other powers",
        )
    if exponent < 0:
        return 1.0 / power(base, -float(exponent))
    factor: float = base if isinstance(exponent, int | np.integer) else base.cast(common_dtype(base, float32))
    result, times = square_root(base) if exponent % 1 else type(exponent)(1), int(exponent)
    while times:
        result = result * factor if times % 2 else result
        times //= 2
        factor = factor * factor if times else factor
    return result


@dataclass(eq=False)
class Variable:
    """A register that can be assigned again, in a loop or a branch."""

    builder: "Builder"
    register: int
    dtype: DataType

    def load(self) -> Value:
        return self.builder.load(self)

    def store(self, value: float) -> None:
        self.builder.store(self, value)


@dataclass(eq=False)
class ScalarArray:
    """Consecutive variables. One access at a run-time index costs the same, however many there are."""

    builder: "Builder"
    registers: range
    dtype: DataType

    def __len__(self) -> int:
        return len(self.registers)

    def __iter__(self) -> Iterator[int]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> int:
        return self.builder.load_at(self, index) if isinstance(index, Value) else self._element(index).load()

    def __setitem__(self, index: int, value: float) -> None:
        if isinstance(index, Value):
            self.builder.store_at(self, index, value)
        else:
            self._element(index).store(value)

    def _element(self, index: int) -> Variable:
        if not -len(self) <= index < len(self):
            raise Fault("out_of_bounds", f"the index {index} is outside an array of {len(self)} scalars")
        return Variable(self.builder, self.registers[index], self.dtype)


class ChosenArray(ScalarArray):
    """The one of several arrays of one type and length that a run-time index selects."""

    def __init__(self, place: int, arrays: Sequence[ScalarArray]) -> None:
        super().__init__(arrays[0].builder, arrays[0].registers, arrays[0].dtype)
        self.place, self.arrays = place, arrays

    def __getitem__(self, index: int) -> int:
        value = self.arrays[-1][index]
        for place, array in enumerate(self.arrays[:-1]):
            value = self.builder.choose(self.place == place, array[index], value)
        return self.builder.cast(value, self.dtype)

    def __setitem__(self, index: int, value: float) -> None:
        converted = self.builder.cast(value, self.dtype)
        for place, array in enumerate(self.arrays):
            array[index] = self.builder.choose(self.place == place, converted, array[index])


def dtype_of(value: object) -> DataType:
    """Return the type that a scalar has at run time: 32 bits, unless an integer needs more."""
    if isinstance(value, Value):
        return value.dtype
    if isinstance(value, (int, np.integer, np.bool_)):
        return int32 if -(2**31) <= value < 2**31 else int64 if value < 2**63 else uint64
    if is_number(value):
        return float32
    raise Fault("unsupported", f"expected a number, but got {value!r}")


def common_dtype(*values: object) -> DataType:
    """Promote as C does. A Python float does not force double precision, and a constant that fits is unsigned."""
    dtypes = [value if isinstance(value, DataType) else dtype_of(value) for value in values]
    if uint32 in dtypes:
        dtypes = [uint32 if _is_constant_in(value, 0, 2**32) else dtype for value, dtype in zip(values, dtypes)]
    return _promoted(*dtypes)


@functools.cache
def _promoted(*dtypes: DataType) -> DataType:
    if any(dtype.is_float() for dtype in dtypes):
        return float64 if float64 in dtypes else float32
    return max([int32, *dtypes], key=lambda dtype: (dtype.bits, dtype.is_unsigned()))


def merged_dtype(*values: object) -> DataType:
    """Return the type of a variable that holds any of these. A negative constant stays negative in it."""
    dtype = common_dtype(*values)
    return int64 if dtype.is_unsigned() and any(map(is_negative_constant, values)) else dtype


def is_negative_constant(value: object) -> bool:
    return value.negative_constant if isinstance(value, Value) else _is_constant_in(value, -(2**63), 0)


def _is_constant_in(value: object, start: int, stop: int) -> bool:
    return isinstance(value, (int, np.integer)) and start <= int(value) < stop
