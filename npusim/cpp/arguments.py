"""Lays the arguments of a launch from Python out in one buffer, as a host program would."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from npusim import asc
from npusim.acl.session import WINDOW_BITS
from npusim.cpp.llvm import debug_types
from npusim.cpp.llvm.signatures import KernelParameter, Signature
from npusim.cpp.translate.values import Values
from npusim.errors import InputError, unknown_name
from npusim.isa.dtypes import DataType
from npusim.runtime.arrays import HostArray, is_array
from npusim.runtime.scalars import scalar_argument


class Packer:
    """`source_types` gives the parameters' types in the source. That takes a compile, so it is rarely asked."""

    def __init__(self, kernel: Signature, source_types: Callable[[], list[np.dtype]]) -> None:
        self._kernel, self._source_types = kernel, source_types
        self.buffer = bytearray(kernel.argument_bytes)
        self.memory: dict[int, HostArray] = {}  # by the address that each array was given
        self.names: dict[int, str] = {}

    def pack(self, arguments: Sequence[object], keywords: Mapping[str, object]) -> None:
        parameters = source_parameters(self._kernel)
        given = dict(zip(parameters, arguments))
        for name in keywords:
            if name not in parameters:
                raise InputError(f"{self._kernel.name}: " + unknown_name("parameter", name, parameters))
        if len(arguments) + len(keywords) != len(parameters) or not given.keys().isdisjoint(keywords):
            takes = f"{len(parameters)} arguments ({', '.join(parameters)})"
            raise InputError(f"{self._kernel.name} takes {takes}, but got {len(arguments) + len(keywords)}")
        for number, (name, parts) in enumerate(parameters.items()):
            raw = self._bytes(name, number, parts, (given | dict(keywords))[name])
            self.buffer[parts[0].offset : parts[0].offset + len(raw)] = raw

    def _bytes(self, name: str, number: int, parts: list[KernelParameter], value: object) -> bytes:
        first = parts[0]
        if first.by_value or ".coerce" in first.name:
            if not first.by_value or isinstance(value, Mapping):
                return self._encode(name, value, self._source_type(number))
            return self._encode(name, value, np.dtype(f"V{first.size}"))
        if first.layout.kind == "pointer":
            return self._encode(name, value, debug_types.POINTER)
        if first.layout.bits == 1 and not (isinstance(value, int | np.generic) and value in (0, 1)):
            raise InputError(f"{self._kernel.name}: argument '{name}' must be True or False, not {value!r}")
        if first.layout.kind == "float":
            return self._encode(name, value, Values.dtype_of(first.layout).numpy)
        # LLVM's integers have no sign, so only the source can say whether a negative or a large number fits.
        needs_sign = isinstance(value, int | float | np.number) and not 0 <= float(value) < 2 ** (8 * first.size - 1)
        return self._encode(name, value, self._source_type(number) if needs_sign else np.dtype(f"i{first.size}"))

    def _source_type(self, number: int) -> np.dtype:
        # An empty struct is not passed at all.
        return [dtype for dtype in self._source_types() if dtype.names != ()][number]

    def _encode(self, name: str, value: object, dtype: np.dtype) -> bytes:
        where = f"{self._kernel.name}: argument '{name}'"
        if dtype.metadata:
            return self._address(where, name, value).to_bytes(8, "little")
        if dtype.subdtype:
            element, (length, *inner) = dtype.subdtype
            if not isinstance(value, Sequence | np.ndarray) or len(value) > length:
                raise InputError(f"{where} must be a list of at most {length} values")
            own = np.dtype((element, tuple(inner))) if inner else element
            items = [self._encode(f"{name}[{place}]", item, own) for place, item in enumerate(value)]
            return b"".join(items).ljust(dtype.itemsize, b"\0")
        if dtype.names is not None and isinstance(value, Mapping):
            return self._fields(where, name, value, dtype)
        if dtype.names is not None or dtype == np.dtype(f"V{dtype.itemsize}"):
            return _whole_struct(where, value, dtype.itemsize)
        return np.array(scalar_argument(where, value, DataType(dtype)), dtype).tobytes()

    def _address(self, where: str, name: str, value: object) -> int:
        if value is None:
            return 0
        if isinstance(value, bytes | bytearray | asc.Struct):
            value = np.frombuffer(bytearray(struct_bytes(value)), np.uint8)
        if not is_array(value):
            kinds = "a NumPy array, a CPU torch tensor, a placeholder, bytes or None"
            raise InputError(f"{where} is a pointer, so it must be {kinds}, not {type(value).__name__}")
        if isinstance(value, np.ndarray) and value.dtype.names:
            value = np.atleast_1d(value).view(np.uint8)
        address = len(self.memory) + 1 << WINDOW_BITS
        self.memory[address], self.names[address] = value, name
        return address

    def _fields(self, where: str, name: str, given: Mapping[str, object], dtype: np.dtype) -> bytes:
        fields, raw = dict(dtype.fields or ()), bytearray(dtype.itemsize)
        covered = np.zeros(dtype.itemsize + 1, bool)
        for key, value in given.items():
            if key not in fields:
                raise InputError(f"{where}: " + unknown_name("field", str(key), fields))
            own, offset, *_ = fields[key]
            raw[offset : offset + own.itemsize] = self._encode(f"{name}.{key}", value, own)
            covered[offset : offset + own.itemsize] = True
        if missing := [key for key, (own, offset, *_) in fields.items() if own.itemsize and not covered[offset]]:
            raise InputError(f"{where} needs a value for each field, but has none for {', '.join(missing)}")
        return bytes(raw)


def source_parameters(kernel: Signature) -> dict[str, list[KernelParameter]]:
    """Return the parts into which each parameter of the source was split. One without a name has its number."""
    groups: dict[str, list[KernelParameter]] = {}
    numbers = itertools.count(1)
    name = ""
    for parameter in kernel.parameters:
        if not parameter.name.endswith(".coerce1"):
            own, number = parameter.name.partition(".")[0], next(numbers)
            name = own if own.isidentifier() else str(number)
        groups.setdefault(name, []).append(parameter)
    return groups


def struct_bytes(value: bytes | bytearray | asc.Struct) -> bytes:
    """Return the fields of a Struct in order, each aligned to its size."""
    if not isinstance(value, asc.Struct):
        return bytes(value)
    raw = b""
    for name, field in value._fields.items():
        part = getattr(value, name)
        own = np.array(part, field.dtype.numpy).tobytes() if isinstance(field, asc.Field) else struct_bytes(part)
        raw += bytes(-len(raw) % (len(own) if isinstance(field, asc.Field) else 8)) + own
    return raw + bytes(-len(raw) % 8)


def _whole_struct(where: str, value: object, size: int) -> bytes:
    if isinstance(value, np.ndarray | np.void):
        value = value.tobytes()
    if not isinstance(value, bytes | bytearray | asc.Struct):
        raise InputError(
            f"{where} is a struct, so it must be a dict of its fields or its bytes, not {type(value).__name__}"
        )
    raw = struct_bytes(value)
    if len(raw) != size and not (isinstance(value, asc.Struct) and size < len(raw) < size + 8):
        raise InputError(f"{where} is a struct of {size} bytes, but got {len(raw)}")
    return raw[:size]
