"""The parts of the kernel language that are not instructions: constants, arrays and structures."""

import builtins
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar

from npusim.errors import Fault, InputError, unknown_name
from npusim.ir.builder import check_array_length, current
from npusim.ir.values import ScalarArray, Value
from npusim.isa.dtypes import DataType
from npusim.isa.enums import Property
from npusim.staging.records import Record

_Inner = TypeVar("_Inner", bound="Struct")


def static_range(*bounds: int) -> range:
    """A loop that is unrolled, so that its index is a constant."""
    return range(*bounds)


def static_assert(test: object, message: str | None = None) -> None:
    if not test:
        raise Fault("unsupported", f"static_assert fails: {message}" if message else "static_assert fails")


def ceildiv(x: int, y: int) -> int:
    return current().binary("ceildiv", x, y) if isinstance(x, Value) or isinstance(y, Value) else -(-x // y)


def number(value: float, dtype: DataType) -> int:
    """Return a run-time scalar of the given type. The name or attribute that gets it keeps that type."""
    scalar = current().variable(dtype, value).load()
    scalar.declares_type = True
    return scalar


def property(prop: Property) -> int:
    sizes = {Property.TOTAL_L1_SIZE: "L1", Property.TOTAL_L0C_SIZE: "L0C"}
    return current().chip.buffer_bytes(sizes[prop]) if prop in sizes else 32


def array(dtype: DataType, length_or_values: int | Iterable[float], fill_value: float | None = None) -> ScalarArray:
    """Return an array of scalars, which a run-time index can read and write."""
    if fill_value is not None and isinstance(length_or_values, Iterable):
        raise Fault("unsupported", "asc.array takes values, or a length and a fill_value, but not both")
    if not isinstance(length_or_values, Iterable):
        check_array_length(length_or_values)
        length_or_values = [0 if fill_value is None else fill_value] * length_or_values
    return current().scalar_array(dtype, list(length_or_values))


class Field:
    specialises: ClassVar[bool] = False  # whether the kernel is staged for each value, which it reads as `known`

    def __init__(self, dtype: DataType, default: float = 0, name: str | None = None, enum: type | None = None) -> None:
        self.dtype, self.default = dtype, default

    if TYPE_CHECKING:  # on an instance of the Struct, the name holds a number

        def __get__(self, instance: "Struct", owner: type) -> int: ...
        def __set__(self, instance: "Struct", value: float) -> None: ...


class StructField(Generic[_Inner]):
    def __init__(self, struct_cls: type[_Inner], default: _Inner | None = None, name: str | None = None) -> None:
        self.struct_cls, self._default = struct_cls, default

    @builtins.property
    def default(self) -> _Inner:
        return self._default or self.struct_cls()

    if TYPE_CHECKING:  # on an instance of the outer Struct, the name holds the inner one

        def __get__(self, instance: "Struct", owner: type) -> _Inner: ...
        def __set__(self, instance: "Struct", value: _Inner) -> None: ...


class Struct(Record):
    """A tiling structure: filled on the host, and read by the kernel as run-time values."""

    _fields: ClassVar[dict[str, "Field | StructField[Struct]"]] = {}

    def __init_subclass__(cls, pack: int = 8) -> None:
        cls._fields = cls._fields | {name: f for name, f in vars(cls).items() if isinstance(f, Field | StructField)}

    def __init__(self, **values: object) -> None:
        for name, field in self._fields.items():
            setattr(self, name, values.pop(name) if name in values else field.default)
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self._fields:
            raise InputError(f"{type(self).__name__}: " + unknown_name("field", name, self._fields))
        field = self._fields[name]
        if isinstance(field, Field) and isinstance(value, Value):
            value = value.cast(field.dtype)
        elif isinstance(field, Field) and field.dtype.is_float() and isinstance(value, int):
            value = float(value)  # or a division by a run-time integer would round
        super().__setattr__(name, value)

    if TYPE_CHECKING:  # fields may be given as a dictionary

        def __getattr__(self, name: str) -> int: ...

    def create_local(self) -> Self:
        """Return a copy that the kernel may change."""
        inner = {name: getattr(self, name) for name, field in self._fields.items() if isinstance(field, StructField)}
        return self._with(**{name: struct.create_local() for name, struct in inner.items()})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"
