"""The parts of the kernel language that are not instructions: constants, ranges, arrays and structures."""

import builtins
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from npusim.asc.enums import Property
from npusim.errors import Fault, InputError, unknown_name
from npusim.ir.builder import current
from npusim.ir.values import Value
from npusim.isa.dtypes import DataType, float32, int32
from npusim.staging.records import Record, checked_index

T = TypeVar("T")


class ConstExpr(Generic[T]):
    """Marks an argument that is fixed when the kernel is compiled."""

    def __init__(self, value: T) -> None:
        self.value = value

    @staticmethod
    def unwrap(value: Any) -> Any:
        return value.value if isinstance(value, ConstExpr) else value


class range:
    """A loop that stays a loop. Inside a kernel, Python's `range` means this one."""

    def __init__(self, start: Any, stop: Any = None, step: Any = 1) -> None:
        self.start: Any = 0 if stop is None else start
        self.stop, self.step = start if stop is None else stop, step

    def __iter__(self) -> Iterator[Any]:
        return iter(builtins.range(self.start, self.stop, self.step))

    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self))


def static_range(*bounds: int) -> builtins.range:
    """A loop that is unrolled, so that its index is a constant."""
    return builtins.range(*bounds)


def static_assert(test: Any, message: str | None = None) -> None:
    if not test:
        raise Fault("unsupported", f"static_assert fails: {message}" if message else "static_assert fails")


def ceildiv(x: Any, y: Any) -> Any:
    return current().binary("ceildiv", x, y) if isinstance(x, Value) or isinstance(y, Value) else -(-x // y)


def number(value: Any, dtype: DataType) -> Any:
    """Return a run-time scalar of the given type."""
    return current().variable(dtype, value).load()


def property(prop: Property) -> int:
    sizes = {Property.TOTAL_L1_SIZE: "L1", Property.TOTAL_L0C_SIZE: "L0C"}
    return current().chip.buffer_bytes(sizes[prop]) if prop in sizes else 32


class Array:
    """A small array of scalars, which a run-time index can read and write."""

    def __init__(self, dtype: DataType, values: list[Any]) -> None:
        self.dtype = dtype
        self._variables = [current().variable(dtype, value) for value in values]

    def __len__(self) -> int:
        return len(self._variables)

    def __iter__(self) -> Iterator[Any]:
        return (variable.load() for variable in self._variables)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, Value):
            return self._variables[index].load()
        index = checked_index(current(), index, len(self))
        value = self._variables[0].load()
        for place, variable in enumerate(self._variables[1:], 1):
            value = current().choose(index == place, variable.load(), value)
        return value

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(index, Value):
            self._variables[index].store(value)
            return
        index = checked_index(current(), index, len(self))
        for place, variable in enumerate(self._variables):
            variable.store(current().choose(index == place, value, variable.load()))


def array(dtype: DataType, length_or_values: Any, fill_value: Any = None) -> Array:
    if isinstance(length_or_values, int):
        return Array(dtype, [0 if fill_value is None else fill_value] * length_or_values)
    return Array(dtype, list(length_or_values))


class _Declaration:
    if TYPE_CHECKING:  # on an instance of the Struct, the name holds a value

        def __get__(self, instance: Any, owner: Any = None) -> Any: ...
        def __set__(self, instance: Any, value: Any) -> None: ...


class Field(_Declaration):
    specialises: ClassVar[bool] = False  # whether the kernel is staged for each value, which it reads as `known`

    def __init__(self, dtype: DataType, default: Any = 0, name: str | None = None, enum: Any = None) -> None:
        self.dtype, self.default = dtype, default


class StructField(_Declaration):
    def __init__(self, struct_cls: type["Struct"], default: Any = None, name: str | None = None) -> None:
        self.struct_cls, self.default = struct_cls, default


class Struct(Record):
    """A tiling structure: filled on the host, and read by the kernel as run-time values."""

    _fields: ClassVar[dict[str, Field | StructField]] = {}

    def __init_subclass__(cls, pack: int = 8) -> None:
        cls._fields = cls._fields | {name: f for name, f in vars(cls).items() if isinstance(f, Field | StructField)}

    def __init__(self, **values: Any) -> None:
        for name, field in self._fields.items():
            nested = isinstance(field, StructField) and field.default is None
            setattr(self, name, values.pop(name, field.struct_cls() if nested else field.default))  # type: ignore[union-attr]
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._fields:
            raise InputError(f"{type(self).__name__}: " + unknown_name("field", name, self._fields))
        super().__setattr__(name, value)

    def create_local(self) -> Any:
        """Return a copy that the kernel may change."""
        return self._with()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"


def _extreme(name: str, native: Callable[..., Any]) -> Callable[..., Any]:
    def pick(*values: Any) -> Any:
        values = values if len(values) > 1 else tuple(values[0])
        if not any(isinstance(value, Value) for value in values):
            return native(values)
        return functools.reduce(functools.partial(current().binary, name), values)

    return pick


def _print(*_: Any, **__: Any) -> None:
    raise Fault("unsupported", "a compiled kernel cannot call print; use asc.printf")


# What Python's builtins mean inside a kernel.
BUILTINS: dict[Any, Callable[..., Any]] = {
    builtins.range: range,
    min: _extreme("min", min),
    max: _extreme("max", max),
    int: lambda x: (x.cast(int32) if x.dtype.is_float() else x) if isinstance(x, Value) else int(x),
    float: lambda x: x.cast(float32) if isinstance(x, Value) else float(x),
    bool: lambda x: x != 0 if isinstance(x, Value) else bool(x),
    divmod: lambda a, b: (a // b, a % b),
    print: _print,
}
