"""The arrays that a product takes, and how they are stored."""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from npusim import asc
from npusim.errors import InputError
from npusim.isa.drains import SIGNED_OUTPUT
from npusim.isa.op import ceil_div, round_up
from npusim.ops.matmul.kernel import OperandLayout
from npusim.runtime.arrays import HostArray, Placeholder, is_array

_Held = TypeVar("_Held", bound=HostArray, covariant=True)
_Array = TypeVar("_Array", np.ndarray, Placeholder)


class Nz(NamedTuple, Generic[_Held]):
    """An array in FRACTAL_NZ, (..., columns / C0, rows / 16, 16, C0), with the shape that it has in ND."""

    array: _Held
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @staticmethod
    def stored_shape(shape: tuple[int, ...], c0: int) -> tuple[int, ...]:
        return (*shape[:-2], ceil_div(shape[-1], c0), ceil_div(shape[-2], 16), 16, c0)

    @staticmethod
    def pack(array: _Array) -> "Nz[_Array]":
        """Convert on the host, as is done once for weights. It takes no simulated time."""
        *batch, strips, fractals, _, c0 = stored = Nz.stored_shape(array.shape, asc.DataType(array.dtype).per_block)
        if isinstance(array, Placeholder):
            return Nz(Placeholder(stored, array.dtype), array.shape)
        padded = np.zeros((*batch, fractals * 16, strips * c0), array.dtype)
        padded[..., : array.shape[-2], : array.shape[-1]] = array
        return Nz(padded.reshape(*batch, -1, strips, c0).swapaxes(-2, -3).copy().reshape(stored), array.shape)

    def unpack(self) -> np.ndarray:
        *batch, strips, fractals, _, c0 = self.array.shape
        rows = (
            np.asarray(self.array).reshape(*batch, strips, -1, c0).swapaxes(-2, -3).reshape(*batch, fractals * 16, -1)
        )
        return rows[..., : self.shape[-2], : self.shape[-1]]


class MatmulOperand(NamedTuple):
    """A batch of matrices of `stored` rows and columns, which the product may take transposed."""

    array: HostArray
    batch: tuple[int, ...]
    stored: tuple[int, int]
    transposed: bool = False
    nz: bool = False

    @staticmethod
    def of(name: str, value: HostArray | Nz, transposed: bool) -> "MatmulOperand":
        array, nz = (value.array, True) if isinstance(value, Nz) else (value, False)
        if not is_array(array):
            raise InputError(f"matmul: {name} must be an array or a placeholder, not {type(value).__name__}")
        shape, dtype = tuple(value.shape), asc.DataType(array.dtype)
        if len(shape) < 2 or 0 in shape:
            raise InputError(f"matmul: {name} must have at least two axes and no empty one, but has the shape {shape}")
        if nz and tuple(array.shape) != Nz.stored_shape(shape, dtype.per_block):
            raise InputError(f"matmul: {name} has the shape {array.shape}, which is not the NZ form of {shape}")
        if dtype.bits < 8 and not nz and shape[-1] % 2:
            raise InputError(f"matmul: the rows of {name} must be whole bytes, but have {shape[-1]} int4 elements")
        return MatmulOperand(array, shape[:-2], (shape[-2], shape[-1]), bool(transposed), nz)

    @property
    def dtype(self) -> asc.DataType:
        return asc.DataType(self.array.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored[::-1] if self.transposed else self.stored

    @property
    def pitch(self) -> int:
        return round_up(self.stored[0], 16) if self.nz else self.stored[1]

    @property
    def matrix_size(self) -> int:
        return int(self.array.size) // math.prod(self.batch)

    def layout(self, batch: tuple[int, ...]) -> OperandLayout:
        """Say which matrix belongs to each item of the batch that this one is broadcast to."""
        own = (1,) * (len(batch) - len(self.batch)) + self.batch
        if own == batch:
            terms = [(1, 2**31 - 1, 1)] * (math.prod(batch) > 1)
        else:
            axes = [axis for axis, size in enumerate(own) if size > 1]
            terms = [(math.prod(batch[axis + 1 :]), own[axis], math.prod(own[axis + 1 :])) for axis in axes]
        return OperandLayout(self.transposed, self.nz, tuple(terms))


def read_groups(
    name: str, sizes: Sequence[int] | HostArray | None, rows: int
) -> tuple[tuple[int, ...], HostArray | None]:
    """Return the sizes to tile for, and the array from which the kernel reads them, if they came as one.

    The host cannot see what an earlier launch of a timing-only run wrote, so it then tiles for equal groups.
    """
    if sizes is None:
        return (), None
    array = sizes if isinstance(sizes, np.ndarray | Placeholder) else None
    if array is not None and (array.dtype.name not in ("int32", "int64") or len(array.shape) != 1):
        raise InputError(f"{name}: group_sizes must have one axis of int32 or int64, not {array.dtype} {array.shape}")
    if isinstance(sizes, Placeholder):
        groups = tuple(ceil_div(rows - group, sizes.size) for group in range(sizes.size))
    else:
        groups = tuple(map(int, sizes))
    if min(groups, default=-1) < 0 or sum(groups) != rows:
        raise InputError(f"{name}: group_sizes must share out the {rows} rows of a")
    return groups, array


def quantisation_words(scales: HostArray) -> HostArray:
    """Pack float scales as Fixpipe takes them, on the host. It uses only 10 bits of each mantissa.

    An 8-bit result is signed.
    """
    if isinstance(scales, Placeholder):
        return Placeholder(scales.shape, "uint64")
    return np.asarray(scales, np.float32).view(np.uint32).astype(np.uint64) | np.uint64(SIGNED_OUTPUT)
