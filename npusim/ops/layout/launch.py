"""The host side of the layout kernel."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.hardware.vendor import LayoutKernel
from npusim.isa.dtypes import DataTypeLike
from npusim.isa.op import BLOCK_BYTES
from npusim.ops.layout.boxes import Box, in_words
from npusim.ops.layout.kernel import MAX_BUFFERS, LayoutJob, layout_kernel, scalar_layout_kernel, word_type
from npusim.ops.layout.tiling import LayoutTiling, Shuffle
from npusim.ops.vendor import vendor_kernels
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device

_BYTES_PER_CYCLE = 32  # about what one core moves in and out again when its source is not in L2


class LayoutOptions(TypedDict, total=False):
    cores: int | None
    tile_bytes: int | None
    buffers: int


def _best_cores(chip: Chip, size_bytes: int, vendor: LayoutKernel) -> int:
    """Each further core takes a share of the work, and adds its start. The sum is least where the two are equal."""
    alone = size_bytes / _BYTES_PER_CYCLE + size_bytes / BLOCK_BYTES * vendor.cycles_per_32_bytes
    start = (chip.launch.per_core_us + chip.launch.cold_code_per_core_us) * chip.clock_mhz
    return min(chip.vector_cores, math.ceil(math.sqrt(alone / max(start, 1))))


def output(shape: Sequence[int] | int, dtype: DataTypeLike) -> HostArray:
    """Return an operator's output. Kernels see booleans as bytes."""
    device = Device.current()
    if dtype not in (bool, "bool"):
        return device.zeros(shape, dtype)
    return device.zeros(shape, "uint8") if device.timing_only else np.zeros(shape, bool)


def move_boxes(
    y: HostArray, sources: Sequence[HostArray], boxes: Sequence[Box], *, vendor: LayoutKernel | None = None,
    fill: tuple[int, int] | None = None, index_range: int = 0, cores: int | None = None,
    tile_bytes: int | None = None, buffers: int = 2,
) -> HostArray:  # fmt: skip
    """Launch the kernel that moves `boxes` from `sources` to `y`, and return `y`."""
    device = Device.current()
    if not 1 <= buffers <= MAX_BUFFERS:
        raise InputError(f"buffers must be from 1 to {MAX_BUFFERS}, but is {buffers}")
    if tile_bytes is not None and tile_bytes < BLOCK_BYTES:
        raise InputError(f"tile_bytes must be at least {BLOCK_BYTES}, but is {tile_bytes}")
    if cores is not None and cores < 1:
        raise InputError(f"cores must be at least 1, but is {cores}")
    boxes, word_bytes = in_words([box for box in boxes if box.size], y.itemsize)
    if not boxes:
        return y
    vendor = vendor or vendor_kernels().layout.plain
    job = LayoutJob(vendor, fill, index_range, device.timing_only)
    wanted = cores or _best_cores(device.chip, sum(box.size for box in boxes) * word_bytes, vendor)
    tiling = LayoutTiling.choose(device.chip, boxes, word_bytes, wanted, tile_bytes, buffers)
    too_short = tiling.too_short([x.nbytes // word_bytes for x in sources])
    for box in (boxes[number] for number in sorted(too_short)):
        source, indices = None if fill else sources[box.source], sources[1] if index_range else None
        scalar_layout_kernel[1](y, source, indices, box, word_type(word_bytes), job)
    tiling = tiling._replace(pieces=tuple(piece for piece in tiling.pieces if piece.box not in too_short))
    if not tiling.pieces:
        return y
    entries = sum(piece.outer_size for piece in tiling.pieces if piece.shuffle is Shuffle.WORDS)
    offsets = None if not entries else device.zeros(entries, "uint32") if device.timing_only else tiling.offsets()
    blocks = cores or min(wanted, sum(piece.tiles for piece in tiling.pieces))
    layout_kernel[blocks](y, offsets, tiling, job, *sources)
    return y
