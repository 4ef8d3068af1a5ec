"""The types of an instruction's operands, read from its annotations.

An operand has one of three roles. A *control* operand decides what the instruction is, so cores that disagree on one
are traced apart. The *address* in global memory says only where it goes, and a *data* operand only enters its
arithmetic. Both come with each execution, and may differ between cores and iterations at no cost.
"""

import dataclasses
import functools
import types
import typing
from enum import Enum, IntEnum
from typing import Annotated, Literal, NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.isa.dtypes import DataType
from npusim.isa.op import Tensor

Role = Literal["control", "data", "address"]


class Range(NamedTuple):
    """In `Annotated[int, Range(low, high)]`: the values that a field can hold. The decoder refuses any other."""

    low: int
    high: int


UInt8 = Annotated[int, Range(0, 2**8 - 1)]
UInt12 = Annotated[int, Range(0, 2**12 - 1)]
UInt16 = Annotated[int, Range(0, 2**16 - 1)]
UInt32 = Annotated[int, Range(0, 2**32 - 1)]

Data = Annotated[float, "data"]
"""A data operand. The decoder does not see its value; the op's `execute` gets it."""
Element = Annotated[Tensor, "address"]
"""One element of a tensor. Its address comes with each execution, also in a local buffer."""
Mask = int | tuple[int, ...] | None
"""A number of lanes, or a low and a high word of bits. None is every lane."""


class RunTimeValue:
    """A number that is known only when the kernel runs. It may stand for a member of `enum`."""

    dtype: DataType
    enum: type[IntEnum] | None = None


@dataclasses.dataclass(eq=False)
class Structure:
    """Base of the parameter structures, such as DataCopyParams."""

    @classmethod
    @functools.cache
    def field_types(cls) -> tuple[tuple[str, "OperandType"], ...]:
        return tuple((field.name, operand_type(field.type)) for field in dataclasses.fields(cls))


_NumPy = np.generic | np.ndarray
_Number = int | float | RunTimeValue


def is_number(value: object) -> bool:
    return isinstance(value, _Number) or (isinstance(value, _NumPy) and value.shape == ())


class OperandType(NamedTuple):
    classes: tuple[type, ...]
    role: Role = "control"
    item: "OperandType | None" = None  # of a tuple
    range: Range | None = None

    def __str__(self) -> str:
        return " or ".join(dict.fromkeys(map(self._describe, self.classes)))

    def _describe(self, cls: type) -> str:
        if issubclass(cls, Enum):
            return f"a {cls.__name__}, such as asc.{cls.__name__}.{next(iter(cls)).name}"
        return _WORDS.get(cls, cls.__name__) + (f", each {self.item}" if cls is tuple else "")

    @property
    def takes_numbers(self) -> bool:
        return not _NUMBERS.isdisjoint(self.classes)

    def mismatch(self, name: str, value: object) -> str | None:
        """Say why `value` is not of this type, or return None if it is."""
        if isinstance(value, Structure) and isinstance(value, self.classes):
            problems = (field.mismatch(f"{name}.{key}", getattr(value, key)) for key, field in value.field_types())
            return next(filter(None, problems), None)
        if type(value) is tuple and self.item:
            return next(filter(None, (self.item.mismatch(f"an item of {name}", item) for item in value)), None)
        if type(value) in self.classes or (self.takes_numbers and is_number(value)):
            return None
        if isinstance(value, RunTimeValue) and value.enum in self.classes:
            return None
        found = "a number" if is_number(value) else _WORDS.get(type(value), type(value).__name__)
        return f"{name} must be {self}, but is {found}"

    def check_range(self, call: str, name: str, value: object) -> None:
        if self.range:
            low, high = self.range
            if type(value) is not int or not low <= value <= high:
                need_range(call, low, high, **{name: value})
        elif isinstance(value, Structure):
            for key, field in value.field_types():
                field.check_range(call, key, getattr(value, key))


_NUMBERS = frozenset((int, float, bool))
_WORDS: dict[type, str] = {
    int: "a number", float: "a number", bool: "a number", str: "text", tuple: "a list", Tensor: "a tensor",
    DataType: "an element type, such as asc.float16", types.NoneType: "None",
}  # fmt: skip


def operand_type(annotation: object) -> OperandType:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        plain_type, note = operand_type(arguments[0]), arguments[-1]
        return plain_type._replace(range=note) if isinstance(note, Range) else plain_type._replace(role=note)
    if origin in (typing.Union, types.UnionType):
        choices = [operand_type(argument) for argument in arguments]
        item = next((choice.item for choice in choices if choice.item), None)
        return OperandType(tuple(cls for choice in choices for cls in choice.classes), choices[0].role, item)
    if origin is tuple:
        return OperandType((tuple,), item=operand_type(arguments[0]))
    if origin is Literal:
        return OperandType((str,))
    assert isinstance(annotation, type), annotation
    return OperandType((annotation,))


def plain(number: object) -> object:
    """Return a NumPy scalar as Python's own."""
    return number.item() if isinstance(number, _NumPy) else number


def need_range(name: str, low: int, high: int, /, **fields: object) -> None:
    for field, value in fields.items():
        if not isinstance(value, int):
            raise Fault("unsupported", f"{name}: {field} must be an integer, but is {value!r}")
        if not low <= value <= high:
            raise Fault("out_of_bounds", f"{name}: {field} is {value}, outside the field's range of {low} to {high}")
