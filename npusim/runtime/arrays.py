"""The arrays that a launch takes: NumPy arrays, CPU torch tensors and placeholders."""

import math
import operator
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, SupportsIndex, TypeGuard

import numpy as np

from npusim.errors import InputError
from npusim.isa.dtypes import DataType, DataTypeLike, bfloat16, int4, pack, unpack

if TYPE_CHECKING:
    import torch

ShapeLike = int | Iterable[int]


class Placeholder:
    """The shape and type of an array, without its bytes, for timing-only runs."""

    def __init__(self, shape: ShapeLike, dtype: DataTypeLike = "float16", base: "HostArray | None" = None) -> None:
        self.shape: tuple[int, ...] = tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)
        if min(self.shape, default=0) < 0:
            raise InputError(f"a placeholder's shape cannot be negative: {self.shape}")
        self.dtype, self.base = DataType(dtype).numpy, base
        self.size, self.ndim, self.itemsize = math.prod(self.shape), len(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize
        self.blank: Literal["zeros", "unwritten"] | None = None  # what it holds, if it was allocated for an output
        self.assignments = 0

    @property
    def owner(self) -> "HostArray":
        """The array that this is a view of, or else itself."""
        return self if self.base is None else self.base

    def reshape(self, *shape: int | Sequence[int]) -> "Placeholder":
        sizes = [size for part in shape for size in np.ravel(part).tolist()]
        return Placeholder(np.broadcast_to(0, self.shape).reshape(sizes).shape, self.dtype, self.owner)

    def __setitem__(self, where: object, values: object) -> None:
        """Drop the values, so that host code which fills its arrays also serves a timing-only run."""
        if isinstance(self.owner, Placeholder):
            self.owner.blank = None
            self.owner.assignments += 1

    def __repr__(self) -> str:
        return f"placeholder({self.shape}, {self.dtype.name!r})"


HostArray = np.ndarray | Placeholder
"""What operators take and return. A CPU torch tensor is accepted in the same places."""


def placeholder(shape: object, dtype: DataTypeLike = "float16") -> Placeholder:
    """Stand in for an array in a timing-only run."""
    try:
        return Placeholder(np.asarray(shape).tolist(), dtype)
    except TypeError:
        raise InputError(f"placeholder takes a shape and an element type, not {shape!r} and {dtype!r}") from None


def zeros_like(like: Placeholder, timing_only: bool) -> HostArray:
    return like if timing_only else np.zeros(like.shape, like.dtype)


@dataclass(eq=False)
class Argument:
    """An array as the device sees it. Views of one array share an owner, and so an allocation."""

    name: str
    dtype: DataType
    size_bytes: int
    owner: HostArray
    owner_bytes: int
    offset: int
    array: np.ndarray | None
    base: HostArray | None = None  # the array that it is a view of, if the kernel gets a packed copy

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

    def byte_of(self, view: np.ndarray, place: tuple[int, ...]) -> int | None:
        """Return where the kernel sees an element of a host array, or None if this argument does not hold it."""
        held = self.array
        assert held is not None
        byte = view.ctypes.data - held.ctypes.data + sum(map(operator.mul, place, view.strides))
        if held.flags.c_contiguous:
            return byte * self.dtype.bits // (8 * held.itemsize) if 0 <= byte < held.nbytes else None
        if (view.ctypes.data, view.shape, view.strides) != (held.ctypes.data, held.shape, held.strides):
            return None
        return int(np.ravel_multi_index(place, view.shape)) * self.dtype.bits // 8


def _is_torch(value: object) -> TypeGuard["torch.Tensor"]:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_array(value: object) -> TypeGuard[HostArray]:
    return isinstance(value, np.ndarray | Placeholder) or _is_torch(value)


def _from_torch(name: str, tensor: "torch.Tensor") -> np.ndarray:
    import torch

    if tensor.device.type != "cpu":
        raise InputError(f"'{name}' is on the device '{tensor.device}'; npusim takes CPU tensors")
    if tensor.dtype is torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16).numpy().view(bfloat16.numpy))
    return np.asarray(tensor.detach().numpy())


def whole_of(array: np.ndarray) -> np.ndarray:
    """Return the array that this is a view of, or else itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def to_argument(name: str, value: HostArray) -> Argument:
    if isinstance(value, Placeholder):
        dtype = DataType(value.dtype)
        return Argument(name, dtype, dtype.bytes(value.size), value.owner, dtype.bytes(value.size), 0, None)
    if _is_torch(value):
        owner = value if value._base is None else value._base
        array, whole = _from_torch(name, value), _from_torch(name, owner)
    else:
        array = value
        owner = whole = whole_of(value)
    if not array.dtype.isnative:
        raise InputError(f"'{name}' is not in this machine's byte order; convert it with astype")
    try:
        dtype = DataType("uint8" if array.dtype == bool else array.dtype)
    except InputError:
        raise InputError(f"'{name}' has the element type {array.dtype}, which Ascend chips do not") from None
    argument = Argument(name, dtype, dtype.bytes(array.size), value, dtype.bytes(array.size), 0, array)
    if argument.in_place and whole.flags.c_contiguous:
        argument.owner, argument.owner_bytes = owner, whole.nbytes
        argument.offset = array.ctypes.data - whole.ctypes.data
    elif owner is not value:
        argument.base = owner
    return argument


def find_element(array: object, index: int | Sequence[int]) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return an array's values, and an element's place on each axis. A single number indexes the flattened array."""
    view = to_argument("the array", array).array if is_array(array) else None
    if view is None:
        raise InputError(f"expected an array that the kernel took, but got {type(array).__name__}")
    try:
        place: Iterable[SupportsIndex] = index if np.iterable(index) else np.unravel_index(index, view.shape)
        return view, tuple(range(size)[i] for i, size in zip(place, view.shape, strict=True))
    except (IndexError, TypeError, ValueError):
        raise InputError(f"{index!r} is not the index of one element of an array of shape {view.shape}") from None
