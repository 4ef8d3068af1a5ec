"""What each name of LLVM IR stands for, and the conversions between LLVM's types and a program's.

LLVM's integers have no sign. One of 8, 16, 32 or 64 bits is kept with whichever sign its last operation gave it.
A bit is an int32, and an integer of another width an int64, whose upper bits are zero. A pointer is an int64.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from npusim.cpp.llvm.code import Global, Instruction, Operand
from npusim.cpp.llvm.types import Type
from npusim.errors import Fault
from npusim.ir.builder import Builder
from npusim.ir.program import Cost, Opcode
from npusim.ir.values import Value
from npusim.isa.dtypes import DataType, bfloat16, float16, float32, float64, int32, int64

_FLOATS = {"half": float16, "bfloat": bfloat16, "float": float32, "double": float64}
_WHOLE_WIDTHS = (8, 16, 32, 64)


class Values:
    def __init__(self, builder: Builder, address_of: Callable[[str], int]) -> None:
        self.builder, self._address_of = builder, address_of
        self.paid_by_loops: set[str] = set()  # the increments of counters, which a counted loop charges itself
        self._named: dict[str, int] = {}
        self._widened: dict[int, Value] = {}  # by the register of a wider copy

    def move_to(self, instruction: Instruction) -> None:
        """Give the code that follows this instruction's line."""
        self.builder.line = instruction.line or self.builder.line

    def set(self, name: str, value: int) -> None:
        self._named[name] = value

    def get(self, operand: Operand) -> int:
        """Return a value with either sign."""
        name = operand.value
        if not isinstance(name, str):
            if operand.type.kind == "float" or operand.type.bits in _WHOLE_WIDTHS:
                return self.convert(name, self.dtype_of(operand.type))
            return int(name) % (1 << operand.type.bits)
        if name[0] == "@":
            return self._address_of(name)
        value = self._named.get(name, 0)  # what is missing comes after a `fail`
        if isinstance(value, Value) and not value.scope.open:
            value = self._named[name] = self.builder.bring_out(value)
        return value

    def canonical(self, operand: Operand) -> int:
        """Return a value in the type of `dtype_of`."""
        return self.convert(self.get(operand), self.dtype_of(operand.type))

    def signed(self, operand: Operand) -> tuple[int, DataType]:
        bits, value = operand.type.bits, self.canonical(operand)
        dtype = self.dtype_of(operand.type)
        if bits not in _WHOLE_WIDTHS:
            spare = dtype.bits - bits
            value = self.free(Opcode.RSHIFT, dtype, self.free(Opcode.LSHIFT, dtype, value, spare), spare)
        return value, dtype

    def unsigned(self, operand: Operand) -> tuple[int, DataType]:
        dtype = self.integer_dtype(operand.type.bits, is_signed=False)
        return self.convert(self.get(operand), dtype), dtype

    def fitted(self, value: int, type_: Type) -> int:
        """Return any integer as one of an LLVM type, without the bits that this has no room for."""
        dtype = self.dtype_of(type_)
        if type_.bits not in _WHOLE_WIDTHS:
            return self.free(Opcode.AND, dtype, self.convert(value, dtype), (1 << type_.bits) - 1)
        return value if isinstance(value, Value) and value.dtype.bits == dtype.bits else self.convert(value, dtype)

    def is_widened(self, value: int, bits: int) -> bool:
        """Whether a value is a wider copy of one that has at most so many bits."""
        return isinstance(value, Value) and self._widened.get(value.register, value).dtype.bits <= bits

    def unwidened(self, value: Value) -> Value:
        """Return the same number in the narrower type that it came from, if there is one."""
        source = self._widened.get(value.register)
        keeps_number = source is not None and (value.dtype.is_signed() or source.dtype.is_unsigned())
        return source if source is not None and keeps_number and source.scope.open else value

    def convert(self, value: float, dtype: DataType) -> int:
        """Convert at no cost, as a change of sign or of width is in a register."""
        if not isinstance(value, Value):
            return self.builder.cast(value, dtype)
        source = self._widened.get(value.register)
        if source is not None and source.scope.open and dtype.bits <= value.dtype.bits:
            value = source
        if value.dtype is dtype:
            return value
        result = self.free(Opcode.CAST, dtype, value)
        if isinstance(result, Value) and dtype.bits > value.dtype.bits and not dtype.is_float():
            self._widened[result.register] = value
        return result

    def reinterpret(self, value: int, source: DataType, target: DataType) -> int:
        """Return the same bits as another type of the same width."""
        if source is target or not (source.is_float() or target.is_float()):
            return self.convert(value, target)
        return self.free(Opcode.BITCAST, target, value)

    def join(self, parts: Sequence[tuple[Type, int]], type_: Type) -> int:
        """Return the value whose bytes are those of the parts, from the lowest."""
        dtype = self.dtype_of(type_)
        if len(parts) == 1 and parts[0][0].bits == type_.bits:
            return self.reinterpret(parts[0][1], self.dtype_of(parts[0][0]), dtype)
        whole, place = 0, 0
        for own, part in parts:
            bits = self.convert(self.reinterpret(part, self.dtype_of(own), self.integer_dtype(own.bits, False)), int64)
            whole = self.free(Opcode.OR, int64, whole, self.free(Opcode.LSHIFT, int64, bits, place)) if place else bits
            place += own.bits
        return self.reinterpret(self._low_bits(whole, type_), self.integer_dtype(type_.bits), dtype)

    def split(self, value: int, type_: Type, parts: Sequence[Type]) -> list[int]:
        """The inverse of `join`."""
        dtype = self.dtype_of(type_)
        if len(parts) == 1 and parts[0].bits == type_.bits:
            return [self.reinterpret(value, dtype, self.dtype_of(parts[0]))]
        whole, pieces = self.convert(self.reinterpret(value, dtype, self.integer_dtype(type_.bits)), int64), []
        for own in parts:
            pieces.append(
                self.reinterpret(self._low_bits(whole, own), self.integer_dtype(own.bits), self.dtype_of(own))
            )
            whole = self.free(Opcode.RSHIFT, int64, whole, own.bits)
        return pieces

    def _low_bits(self, whole: int, type_: Type) -> int:
        """The mask shows the tracer that the result does not grow with `whole`, as it does through a free cast."""
        masked = self.free(Opcode.AND, int64, whole, self.convert((1 << type_.bits) - 1, int64))
        return self.convert(masked, self.integer_dtype(type_.bits))

    def free(self, opcode: Opcode, dtype: DataType, *operands: float) -> int:
        """Add an operation that the chip does not need."""
        return self.builder.compute(opcode, dtype, operands, "free")

    def charged(self, opcode: Opcode, dtype: DataType, *operands: float, cost: Cost | None = None) -> int:
        """Add one of the kernel's own operations, in the place that LLVM has chosen for it."""
        cost = cost or ("float" if dtype.is_float() else "integer")
        return self.builder.compute(opcode, dtype, operands, cost, hoist=cost == "free")

    def select(self, condition: float, if_true: int, if_false: int, dtype: DataType, cost: Cost = "integer") -> int:
        if not isinstance(condition, Value):
            return if_true if condition else if_false
        return self.charged(Opcode.SELECT, dtype, condition, if_true, if_false, cost=cost)

    def truth(self, bit: Operand, expected: bool) -> int:
        value = self.canonical(bit)
        return value if expected else self.free(Opcode.XOR, int32, value, 1)

    def is_one_of(self, operand: Operand, numbers: Sequence[int]) -> int:
        value, dtype = self.canonical(operand), self.dtype_of(operand.type)
        tests = [self.charged(Opcode.EQ, dtype, value, self.get(operand._replace(value=number))) for number in numbers]
        return functools.reduce(functools.partial(self.free, Opcode.OR, int32), tests) if tests else 0

    @staticmethod
    @functools.cache
    def integer_dtype(bits: int, is_signed: bool = True) -> DataType:
        if bits > 64:
            raise Fault("unsupported", f"the scalar unit has no integers of {bits} bits")
        if bits not in _WHOLE_WIDTHS:
            return int32 if bits == 1 else int64
        return DataType(f"int{bits}" if is_signed else f"uint{bits}")

    @staticmethod
    def dtype_of(type_: Type) -> DataType:
        if type_.kind != "float":
            return Values.integer_dtype(type_.bits)
        if type_.text not in _FLOATS:
            raise Fault("unsupported", "the scalar unit has no long double")
        return _FLOATS[type_.text]


def initial_bytes(variable: Global, address_of: Callable[[Operand], int]) -> bytes:
    """Return what a global variable holds at the start. `address_of` gives the values of its pointers."""
    image = bytearray(variable.type.size)
    for offset, operand in variable.contents:
        type_, value = operand.type, address_of(operand) if isinstance(operand.value, str) else operand.value
        if isinstance(value, int):
            raw = (value % 2**type_.bits).to_bytes(type_.stored_bytes, "little")
        else:
            raw = np.array(value, Values.dtype_of(type_).numpy).tobytes()
        image[offset : offset + len(raw)] = raw
    return bytes(image)
