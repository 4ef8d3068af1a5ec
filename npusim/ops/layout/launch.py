"""The host side of the layout kernel."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.hardware.vendor import LayoutKernel, LayoutKernels
from npusim.isa.dtypes import DataTypeLike
from npusim.isa.op import BLOCK_BYTES, Memory, ceil_div
from npusim.ops.cores import BYTES_PER_CYCLE, best_cores
from npusim.ops.layout.boxes import Box, Dim, in_words
from npusim.ops.layout.kernel import MAX_BUFFERS, MAX_SOURCES, JoinTiling, LayoutJob, join_kernel, layout_kernel
from npusim.ops.layout.tiling import LayoutTiling, Shuffle
from npusim.ops.strided import MAX_BURSTS
from npusim.ops.vector import evaluate, tensor
from npusim.ops.vector.transfers import copies_bytes, with_slack
from npusim.ops.vendor import has_fixed_shapes, start_cycles, vendor_kernels
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device

_JOINED_ROW_BYTES = 2048


class LayoutOptions(TypedDict, total=False):
    cores: int | None
    tile_bytes: int | None
    buffers: int


def layout_kernels() -> LayoutKernels:
    """Return what a layout operator that is launched now must add, to stand in for Huawei's on this chip."""
    vendor = vendor_kernels()
    kernels = vendor.layout_310p if Device.current().chip.coupled else vendor.layout
    if has_fixed_shapes():  # no tiling data is read, and the code for other shapes is left out
        generated = LayoutKernel(code_bytes=vendor.vector.generated_code_bytes)
        return kernels._replace(plain=generated, copy=generated, transpose=generated, trans_data=generated)
    return kernels


def _on_cores(vendor: LayoutKernel, cores: int) -> LayoutKernel:
    return vendor._replace(start_cycles=start_cycles(vendor, cores))


def _best_cores(chip: Chip, size_bytes: int, vendor: LayoutKernel, gather_cycles: float = 0) -> int:
    work_cycles = size_bytes / BLOCK_BYTES * vendor.cycles_per_32_bytes + gather_cycles
    return best_cores(chip, 2 * size_bytes / BYTES_PER_CYCLE + work_cycles, vendor.turn_cycles)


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
    stand_in_indices = bool(index_range) and isinstance(sources[1], Placeholder)
    job = LayoutJob(vendor or layout_kernels().plain, None, index_range, stand_in_indices)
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


def join_rows(y: HostArray, sources: Sequence[HostArray], rows: int, cores: int | None) -> bool:
    """Concatenate short rows of whole blocks as Huawei's kernel does, in UB. Return whether the sources have such."""
    chip, vendor = Device.current().chip, layout_kernels().plain
    if rows < 2 or len(sources) > MAX_SOURCES:
        return False
    widths = tuple(x.nbytes // rows for x in sources)
    if any(not width or width % BLOCK_BYTES for width in widths) or sum(widths) > _JOINED_ROW_BYTES:
        return False
    cores = cores or _best_cores(chip, y.nbytes, vendor)
    share, most = ceil_div(rows, cores), min(MAX_BURSTS, chip.buffer_bytes(Memory.UB) // sum(widths))
    if most:
        tiling = JoinTiling(rows, ceil_div(share, ceil_div(share, most)), widths)
        join_kernel[cores](y, tiling, _on_cores(vendor, cores), *sources)
    return most > 0


def fill_words(y: HostArray, pattern: tuple[int, int], **options: Unpack[LayoutOptions]) -> HostArray:
    """Repeat two 32-bit words throughout `y`."""
    least = 0 if copies_bytes(Device.current().chip) else BLOCK_BYTES // y.itemsize
    job = LayoutJob(layout_kernels().copy, pattern, 0, False)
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
        size_bytes = sum(box.size for box in boxes) * word_bytes
        wanted = cores or _best_cores(chip, size_bytes, job.vendor)
        tiling = LayoutTiling.choose(chip, boxes, word_bytes, wanted, tile_bytes, buffers)
        if not cores and (more := _best_cores(chip, size_bytes, job.vendor, tiling.gather_cycles(chip))) > wanted:
            wanted, tiling = more, LayoutTiling.choose(chip, boxes, word_bytes, more, tile_bytes, buffers)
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
        job = self.job._replace(adds=adds, vendor=_on_cores(self.job.vendor, blocks))
        layout_kernel[blocks](self.y, offsets, tiling, job, *self.sources)
