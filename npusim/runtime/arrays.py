"""The arrays that a launch takes: NumPy arrays, CPU torch tensors and placeholders."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from npusim.errors import InputError
from npusim.isa.dtypes import DataType, bfloat16, int4, pack, unpack


class Placeholder:
    """The shape and type of an array, without its bytes, for timing-only runs."""

    def __init__(self, shape: Any, dtype: Any = "float16", base: "Placeholder | None" = None) -> None:
        self.shape: tuple[int, ...] = tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)
        if min(self.shape, default=0) < 0:
            raise InputError(f"a placeholder's shape cannot be negative: {self.shape}")
        self.dtype, self.base = DataType(dtype).numpy, base
        self.size, self.ndim, self.itemsize = math.prod(self.shape), len(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize

    def reshape(self, *shape: Any) -> "Placeholder":
        return Placeholder(np.broadcast_to(0, self.shape).reshape(*shape).shape, self.dtype, self.base or self)

    def __repr__(self) -> str:
        return f"placeholder({self.shape}, {self.dtype.name!r})"


HostArray = np.ndarray | Placeholder
"""What operators take and return. A CPU torch tensor is accepted in the same places."""


def placeholder(shape: Any, dtype: Any = "float16") -> Placeholder:
    """Stand in for an array in a timing-only run."""
    return Placeholder(shape, dtype)


@dataclass(eq=False)
class Argument:
    """An array as the device sees it. Views of one array share an owner, and so an allocation."""

    name: str
    dtype: DataType
    size_bytes: int
    owner: Any
    owner_bytes: int
    offset: int
    array: np.ndarray | None

    @property
    def in_place(self) -> bool:
        return self.array is not None and self.array.flags.c_contiguous and self.dtype is not int4

    def as_bytes(self) -> np.ndarray:
        if self.array is None:
            raise InputError(
                f"'{self.name}' is a placeholder, which has no values; use timing_only=True, or pass an array"
            )
        flat = self.array.reshape(-1)
        if self.dtype is int4:
            flat = np.pad(flat.astype(np.int8), (0, flat.size % 2))
        raw = flat.view(np.uint8) if self.in_place else pack(flat, self.dtype)
        if not self.array.flags.writeable:
            raw.flags.writeable = False
        return raw

    def write_back(self, raw: np.ndarray) -> None:
        """Copy results into an array that the kernel could not work on in place."""
        if self.array is not None and not self.in_place:
            self.array[...] = unpack(raw, self.dtype)[: self.array.size].reshape(self.array.shape)


def _is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | Placeholder) or _is_torch(value)


def _from_torch(name: str, tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise InputError(f"'{name}' is on the device '{tensor.device}'; npusim takes CPU tensors")
    if tensor.dtype is torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16).numpy().view(bfloat16.numpy))
    return np.asarray(tensor.detach().numpy())


def to_argument(name: str, value: Any) -> Argument:
    if isinstance(value, Placeholder):
        dtype = DataType(value.dtype)
        return Argument(name, dtype, dtype.bytes(value.size), value.base or value, dtype.bytes(value.size), 0, None)
    if _is_torch(value):
        owner = value if value._base is None else value._base
        array, whole = _from_torch(name, value), _from_torch(name, owner)
    else:
        array = whole = value
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        owner = whole
    if not array.dtype.isnative:
        raise InputError(f"'{name}' is not in this machine's byte order; convert it with astype")
    try:
        dtype = DataType("uint8" if array.dtype == bool else array.dtype)
    except InputError:
        raise InputError(f"'{name}' has the element type {array.dtype}, which Ascend chips do not") from None
    argument = Argument(name, dtype, dtype.bytes(array.size), value, dtype.bytes(array.size), 0, array)
    if argument.in_place and whole.flags.c_contiguous:
        argument.owner, argument.owner_bytes, argument.offset = (
            owner,
            whole.nbytes,
            array.ctypes.data - whole.ctypes.data,
        )
    return argument
