"""What the kernels share that move whole rows to the places that indices name."""

import math
from typing import NamedTuple

import numpy as np

from npusim import asc
from npusim.errors import InputError
from npusim.isa.op import BLOCK_BYTES, ceil_div
from npusim.ops.cores import BYTES_PER_CYCLE, best_cores
from npusim.ops.layout.launch import layout_kernels
from npusim.ops.strided import as_int64
from npusim.ops.vector.transfers import Bursts, copies_bytes, copy
from npusim.ops.vendor import start_cycles
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device

PIECE_BYTES = 16384  # of a row, that are in UB at a time
_ROW_CYCLES = 300  # about what a row costs beside its bytes
_STAND_IN_STEP = 2654435761  # a prime, so its multiples visit every place once


class RowShare(NamedTuple):
    """Each core takes a run of `per_core` rows."""

    rows: int
    per_core: int
    code_bytes: int
    start_cycles: int

    @property
    def cores(self) -> int:
        return ceil_div(self.rows, self.per_core)

    @asc.jit
    def own(self) -> tuple[int, int]:
        """Return the first row of this core, and the end of its run."""
        first = asc.get_block_idx() * self.per_core
        return first, min(first + self.per_core, self.rows)


def share_rows(rows: int, moved_bytes: int, cores: int | None, multiple: int = 1) -> RowShare:
    """`moved_bytes` are those of one row, in and out. A core's run is a `multiple` of rows."""
    if cores is not None and cores < 1:
        raise InputError(f"cores must be at least 1, but is {cores}")
    chip, vendor = Device.current().chip, layout_kernels().plain
    wanted = cores or best_cores(chip, rows * (_ROW_CYCLES + moved_bytes / BYTES_PER_CYCLE), vendor.turn_cycles)
    per_core = ceil_div(rows, min(wanted, chip.vector_cores) * multiple) * multiple
    return RowShare(rows, per_core, vendor.code_bytes, start_cycles(vendor, ceil_div(rows, per_core)))


class Indices(NamedTuple):
    """Indices below `limit`. Those that are a placeholder cost their read, and are taken to be scattered evenly."""

    limit: int
    stand_in: bool

    @staticmethod
    def of(name: str, indices: HostArray, limit: int) -> "Indices":
        if indices.dtype not in (np.int32, np.int64):
            raise InputError(f"{name} takes indices of int32 or int64, not {indices.dtype}")
        if isinstance(indices, np.ndarray) and indices.size and indices.max() >= limit:
            raise InputError(f"{name}: the index {indices.max()} is not below {limit}")
        return Indices(limit, isinstance(indices, Placeholder))

    def choose(self, value: int, position: int) -> int:
        return as_int64(position) * _STAND_IN_STEP % self.limit if self.stand_in else as_int64(value)


def row_bytes(name: str, rows: HostArray, axes: int = 1) -> int:
    """Return the size of what follows the leading axes."""
    chip, size = Device.current().chip, math.prod(rows.shape[axes:]) * rows.itemsize
    if not rows.size:
        raise InputError(f"{name} got an empty array of {rows.shape}")
    if size % BLOCK_BYTES and not copies_bytes(chip):
        raise InputError(f"{name}: the {chip.name} stores whole blocks of {BLOCK_BYTES} bytes, but a row has {size}")
    return size


def pieces(length: int, most: int) -> list[tuple[int, int]]:
    """Return the start and the length of each piece of a row."""
    return [(start, min(most, length - start)) for start in range(0, length, most)]


def copy_run(target: asc.GlobalTensor | asc.LocalTensor, source: asc.GlobalTensor | asc.LocalTensor, n: int) -> None:
    copy(target, source, Bursts(1, n, n, n))


def leading(array: HostArray, rows: int) -> HostArray:
    """Return the first rows of an array, in the same memory."""
    if isinstance(array, Placeholder):
        return Placeholder((rows, *array.shape[1:]), array.dtype, array.owner)
    return array[:rows]
