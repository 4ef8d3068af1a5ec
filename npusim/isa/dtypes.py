"""Element types."""

import functools
import importlib
import re
import types
from typing import ClassVar

import numpy as np

from npusim.errors import InputError, unknown_name

_NAMES = (
    "int4", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "bfloat16", "float32", "float64",
)  # fmt: skip
_ALIASES = {
    "half": "float16", "fp16": "float16", "bf16": "bfloat16", "float": "float32", "fp32": "float32",
    "double": "float64",
}  # fmt: skip


class DataType:
    """An element type. There is one instance per type, found by name or by NumPy dtype."""

    _instances: ClassVar[dict[str, "DataType"]] = {}
    name: str
    bits: int

    def __new__(cls, name: "DataTypeLike") -> "DataType":
        if isinstance(name, DataType):
            return name
        text = name.strip().lower() if isinstance(name, str) else np.dtype(name).name
        text = _ALIASES.get(text, text)
        if text not in cls._instances:
            if text not in _NAMES:
                raise InputError(unknown_name("element type", text, _NAMES))
            self = cls._instances[text] = super().__new__(cls)
            self.name = text
            self.bits = int(re.sub(r"\D", "", text))
        return cls._instances[text]

    def __reduce__(self) -> tuple[type["DataType"], tuple[str]]:
        return DataType, (self.name,)

    def __repr__(self) -> str:
        return self.name

    @property
    def _library(self) -> types.ModuleType:
        # Importing ml_dtypes would be the largest part of a small run.
        return importlib.import_module("ml_dtypes") if self.name in ("bfloat16", "int4") else np

    @functools.cached_property
    def numpy(self) -> np.dtype:
        return np.dtype(getattr(self._library, self.name))

    @functools.cached_property
    def limits(self) -> np.finfo | np.iinfo:
        """The type's finfo or iinfo."""
        return (self._library.finfo if self.is_float() else self._library.iinfo)(self.numpy)

    def sizeof(self) -> int:
        return max(1, self.bits // 8)

    def bytes(self, count: int) -> int:
        """Return the bytes that `count` elements take; two int4 share one."""
        return (count + 1) // 2 if self.bits == 4 else count * (self.bits // 8)

    @property
    def per_block(self) -> int:
        """Elements in a 32 B block, which Ascend C calls C0."""
        return 256 // self.bits

    def is_float(self) -> bool:
        return "float" in self.name

    def is_int(self) -> bool:
        return self.name.startswith("int")

    def is_signed(self) -> bool:
        return not self.is_unsigned()

    def is_unsigned(self) -> bool:
        return self.name.startswith("uint")


DataTypeLike = DataType | str | np.dtype | type

int4, int8, uint8, int16, uint16, int32, uint32, int64, uint64 = map(DataType, _NAMES[:9])
float16, bfloat16, float32, float64 = map(DataType, _NAMES[9:])


def unpack(raw: np.ndarray, dtype: DataType) -> np.ndarray:
    """View bytes as elements along the last axis. int4 comes back as int8, low half first."""
    if dtype is not int4:
        return raw.view(dtype.numpy)
    signed = raw.view(np.int8)
    return np.stack([signed << 4 >> 4, signed >> 4], axis=-1).reshape(*raw.shape[:-1], -1)


def pack(values: np.ndarray, dtype: DataType) -> np.ndarray:
    """The inverse of `unpack`."""
    if dtype is not int4:
        return np.ascontiguousarray(values, dtype.numpy).view(np.uint8)
    nibbles = values.astype(np.int8).view(np.uint8) & 15
    return np.asarray(nibbles[..., 0::2] | nibbles[..., 1::2] << 4)
