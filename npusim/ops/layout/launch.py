"""The host side of the layout kernel."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.hardware.vendor import LayoutKernel
from npusim.isa.dtypes import DataTypeLike
from npusim.isa.op import BLOCK_BYTES
from npusim.ops.layout.boxes import Box, Dim, in_words
from npusim.ops.layout.kernel import MAX_BUFFERS, MAX_SOURCES, LayoutJob, layout_kernel
from npusim.ops.layout.tiling import LayoutTiling, Shuffle
from npusim.ops.vector import evaluate, tensor
from npusim.ops.vector.transfers import copies_bytes, with_slack
from npusim.ops.vendor import vendor_kernels
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device

_BYTES_PER_CYCLE = 32  # about what one core moves in and out again when its source is not in L2


class LayoutOptions(TypedDict, total=False):
    cores: int | None
    tile_bytes: int | None
    buffers: int


def _best_cores(chip: Chip, size_bytes: int, vendor: LayoutKernel) -> int:
    """Each further core takes a share of the work, and adds its start. The sum is least where the two are equal."""
    alone = size_bytes / _BYTES_PER_CYCLE + size_bytes / BLOCK_BYTES * vendor.cycles_per_32_bytes
    start = (chip.launch.per_core_us + chip.instruction_cache.turn_us) * chip.clock_mhz
    return min(chip.vector_cores, math.ceil(math.sqrt(alone / max(start, 1))))


def output(shape: Sequence[int] | int, dtype: DataTypeLike) -> HostArray:
    """Return an operator's output, with a spare block behind it where copies need one. Kernels see bools as bytes."""
    device, boolean = Device.current(), dtype in (bool, "bool")
    like = Placeholder(shape, "uint8" if boolean else dtype)
    if device.timing_only:
        return like
    slack = 0 if copies_bytes(device.chip) else BLOCK_BYTES // like.itemsize
    flat = np.zeros(like.size + slack, bool) if boolean else np.asarray(device.zeros(like.size + slack, dtype))
    return flat[: like.size].reshape(like.shape)


def move_boxes(
    y: HostArray, sources: Sequence[HostArray], boxes: Sequence[Box], *, vendor: LayoutKernel | None = None,
    index_range: int = 0, **options: Unpack[LayoutOptions],
) -> HostArray:  # fmt: skip
    """Move `boxes`, which cover `y`, from `sources`, and return the result. A launch takes up to MAX_SOURCES."""
    device = Device.current()
    job = LayoutJob(vendor or vendor_kernels().layout.plain, None, index_range, device.timing_only)
    launches = []
    for first in range(0, len(sources), MAX_SOURCES):
        own = [box._replace(source=box.source - first) for box in boxes if 0 <= box.source - first < MAX_SOURCES]
        if any(box.size for box in own):
            launches.append(_Launch.plan(y, sources[first : first + MAX_SOURCES], own, job, **options))
    # The zeros behind a short row are overwritten by the long rows, unless they fall on another short one.
    short = [rows for launch in launches for rows in launch.tiling.short_rows()]
    adds = 0 < math.gcd(*(math.gcd(start - short[0][0], step) for start, step in short)) < BLOCK_BYTES
    if adds and any(launch.tiling.word_bytes == 1 for launch in launches):
        # Bytes cannot be added into place, but float16 holds each of them exactly.
        wide = [x if index_range and place else _cast(x, "float16") for place, x in enumerate(sources)]
        moved = move_boxes(output(y.shape, "float16"), wide, boxes, vendor=vendor, index_range=index_range, **options)
        return _cast(moved, y.dtype.name)
    if adds:
        fill_words(y, (0, 0))
    for launch in launches:
        launch.run(short=True, adds=adds)
    for launch in launches:
        launch.run()
    return y


def fill_words(y: HostArray, pattern: tuple[int, int], **options: Unpack[LayoutOptions]) -> HostArray:
    """Repeat two 32-bit words throughout `y`."""
    least = 0 if copies_bytes(Device.current().chip) else BLOCK_BYTES // y.itemsize
    job = LayoutJob(vendor_kernels().layout.copy, pattern, 0, False)
    if y.size:
        _Launch.plan(y, [], [Box((Dim(max(y.size, least), 1, 1),))], job, **options).run()
    return y


def _cast(x: HostArray, dtype: str) -> HostArray:
    result = evaluate(tensor(x).astype(dtype), name="cast")
    assert not isinstance(result, tuple)
    return result


class _Launch(NamedTuple):
    y: HostArray
    sources: Sequence[HostArray]
    tiling: LayoutTiling
    job: LayoutJob
    cores: int
    exact_cores: bool  # whether the caller asked for so many

    @staticmethod
    def plan(
        y: HostArray, sources: Sequence[HostArray], boxes: Sequence[Box], job: LayoutJob, cores: int | None = None,
        tile_bytes: int | None = None, buffers: int = 2,
    ) -> "_Launch":  # fmt: skip
        chip = Device.current().chip
        if not 1 <= buffers <= MAX_BUFFERS:
            raise InputError(f"buffers must be from 1 to {MAX_BUFFERS}, but is {buffers}")
        if tile_bytes is not None and tile_bytes < BLOCK_BYTES:
            raise InputError(f"tile_bytes must be at least {BLOCK_BYTES}, but is {tile_bytes}")
        if cores is not None and cores < 1:
            raise InputError(f"cores must be at least 1, but is {cores}")
        boxes, word_bytes = in_words([box for box in boxes if box.size], y.itemsize)
        wanted = cores or _best_cores(chip, sum(box.size for box in boxes) * word_bytes, job.vendor)
        tiling = LayoutTiling.choose(chip, boxes, word_bytes, wanted, tile_bytes, buffers)
        overrun = tiling.overrun([x.nbytes // word_bytes for x in sources])
        sources = [with_slack(x, True) if number in overrun else x for number, x in enumerate(sources)]
        spills = not tiling.to_the_byte and (y.nbytes < BLOCK_BYTES or any(piece.short for piece in tiling.pieces))
        return _Launch(with_slack(y, True) if spills else y, sources, tiling, job, wanted, cores is not None)

    def run(self, short: bool = False, adds: bool = False) -> None:
        """Launch the pieces that have short rows, or the others."""
        device, pieces = Device.current(), tuple(piece for piece in self.tiling.pieces if piece.short == short)
        if not pieces:
            return
        tiling = self.tiling._replace(pieces=pieces)
        entries = sum(piece.outer_size for piece in pieces if piece.shuffle is Shuffle.WORDS)
        offsets = None if not entries else device.zeros(entries, "uint32") if device.timing_only else tiling.offsets()
        blocks = self.cores if self.exact_cores else min(self.cores, sum(piece.tiles for piece in pieces))
        layout_kernel[blocks](self.y, offsets, tiling, self.job._replace(adds=adds), *self.sources)
