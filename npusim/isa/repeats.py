"""Which elements a vector instruction touches, and what that costs: counts, masks, repeats and strides."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.isa import banks
from npusim.isa.context import Context, need_aligned, need_memory
from npusim.isa.dtypes import DataType
from npusim.isa.op import BLOCK_BYTES, REPEAT_BYTES, Access, Execute, Memory, Op, Pipe, Tensor, ceil_div
from npusim.isa.operands import Mask, need_range
from npusim.isa.storage import Storage
from npusim.isa.vector_structures import BinaryRepeatParams, UnaryRepeatParams

Strides = tuple[int, int]  # between blocks and between repeats, both in blocks
Overlap = Literal["an earlier repeat", "another lane"]  # what writes bytes that an instruction also reads


class Count(NamedTuple):
    """The count form: so many consecutive elements."""

    elements: int


class Repeats(NamedTuple):
    """The mask form. With `set_mask` false, the mask is whatever set_vector_mask left."""

    mask: int | tuple[int, int] | None
    times: int
    strides: tuple[Strides, ...]  # the destination's, then each source's
    set_mask: bool = True


Extent = Count | Repeats
DENSE = (1, 8)
RepeatParams = UnaryRepeatParams | BinaryRepeatParams


def masked(mask: Mask, times: int, strides: Sequence[Strides], set_mask: bool = True) -> Repeats:
    if not isinstance(mask, tuple):
        return Repeats(mask, times, tuple(strides), set_mask)
    low, high, *_ = *mask, 0, 0
    return Repeats((low, high), times, tuple(strides), set_mask)


def strides_of(p: RepeatParams) -> list[Strides]:
    """Return the destination's strides, then each source's."""
    dst = p.dst_blk_stride, p.dst_rep_stride
    if isinstance(p, UnaryRepeatParams):
        return [dst, (p.src_blk_stride, p.src_rep_stride), DENSE]
    return [dst, (p.src0_blk_stride, p.src0_rep_stride), (p.src1_blk_stride, p.src1_rep_stride)]


class Sweep:
    """An extent resolved against the mask registers: the lanes that are active in each repeat."""

    def __init__(
        self,
        ctx: Context,
        name: str,
        extent: Extent,
        widest: DataType,
        max_repeat_stride: int = 255,
        max_repeats: int = 255,
    ) -> None:
        self.name = name
        self.width = REPEAT_BYTES * 8 // max(widest.bits, 16)
        self.runs = [(0, self.width)]
        self.strides: tuple[Strides, ...] = ()
        count = None
        if isinstance(extent, Count):
            count = extent.elements
            ctx.set_modes(mask=None, counter_mask=False)
        else:
            self.strides = extent.strides
            for block_stride, repeat_stride in self.strides:
                need_range(name, 0, 65535, blk_stride=block_stride)
                need_range(name, 0, max_repeat_stride, rep_stride=repeat_stride)
            if extent.set_mask:
                ctx.set_modes(mask=extent.mask)
            mask = ctx.state.modes.mask
            if ctx.state.modes.counter_mask:
                count = mask[0] if isinstance(mask, tuple) else mask or 0
            else:
                need_range(name, 0, max_repeats, repeat_times=extent.times)
                self.runs = self._runs(mask)
                self.whole, self.tail = extent.times if self.runs else 0, 0
        if count is not None:
            need_range(name, 0, 2**31 - 1, count=count)
            self.whole, self.tail = divmod(count, self.width)
        self.repeats = self.whole + bool(self.tail)
        self.elements = self.whole * sum(length for _, length in self.runs) + self.tail

    def _runs(self, mask: int | tuple[int, int] | None) -> list[tuple[int, int]]:
        """Return the stretches of active lanes, as (first lane, lanes)."""
        if mask is None:
            return [(0, self.width)]
        if not isinstance(mask, tuple):
            need_range(self.name, 0, self.width, mask=mask)
            return [(0, mask)] if mask else []
        bits = mask[0] % 2**64 | mask[1] % 2**64 << 64
        groups = itertools.groupby(range(self.width), lambda lane: bits >> lane & 1)
        return [(lanes[0], len(lanes)) for lanes in (list(group) for on, group in groups if on)]

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """The active lanes, numbered through all repeats."""
        lanes = np.concatenate([np.arange(first, first + length) for first, length in self.runs])
        return (np.arange(self.repeats)[:, None] * self.width + lanes).ravel()[: self.elements]

    def lead(self, written: np.ndarray, read: np.ndarray) -> np.ndarray:
        """Given a place for each active lane, return by how many repeats a write comes before each read, or below 0."""
        repeat = self.positions // self.width
        places, firsts = np.unique(written, return_index=True)
        nearest = np.minimum(np.searchsorted(places, read), len(places) - 1)
        return np.where(places[nearest] == read, repeat - repeat[firsts[nearest]], -1)

    def operand(self, tensor: Tensor, place: int) -> "Operand":
        """Return a tensor as the instruction's operand number `place`, the destination being 0."""
        need_memory(self.name, (Memory.UB,), tensor)
        need_aligned(self.name, tensor)
        dense = (1, ceil_div(tensor.dtype.bytes(self.width), BLOCK_BYTES))
        return Operand(self, tensor, *(self.strides[place] if self.strides else dense))


class Operand:
    """A tensor as one instruction walks through it."""

    def __init__(self, sweep: Sweep, tensor: Tensor, block_stride: int, repeat_stride: int) -> None:
        self.sweep, self.tensor, self.dtype = sweep, tensor, tensor.dtype
        self.block_stride, self.repeat_stride = block_stride, repeat_stride
        first, length = sweep.runs[0] if sweep.runs else (0, 0)
        unbroken = sweep.repeats <= 1 or repeat_stride * self.dtype.per_block == length
        self.contiguous = block_stride == 1 and len(sweep.runs) == 1 and first == 0 and unbroken

    def accesses(self, write: bool) -> list[Access]:
        sweep = self.sweep
        if self.contiguous:
            return [self.tensor.access(write, self.dtype.bytes(sweep.elements))]
        found = [a for run in sweep.runs if sweep.whole for a in self._run_accesses(write, *run, 0, sweep.whole)]
        return found + self._run_accesses(write, 0, sweep.tail, sweep.whole, 1)

    def _run_accesses(self, write: bool, lane: int, length: int, first_repeat: int, repeats: int) -> list[Access]:
        per_block, block_pitch = self.dtype.per_block, self.block_stride * BLOCK_BYTES
        over_repeats = (repeats, self.repeat_stride * BLOCK_BYTES)
        found = []
        while length:
            block, within = divmod(lane, per_block)
            offset = first_repeat * over_repeats[1] + block * block_pitch + self.dtype.bytes(within)
            lanes = length if self.block_stride == 1 else min(length, per_block - within)
            blocks = length // per_block if lanes == per_block else 1
            dims = (over_repeats, (blocks, block_pitch)) if blocks > 1 else (over_repeats,)
            found.append(self.tensor.access(write, self.dtype.bytes(lanes), *dims, offset=offset))
            lane, length = lane + lanes * blocks, length - lanes * blocks
        return found

    @property
    def stream(self) -> banks.Stream:
        lanes = sum(self.sweep.runs[-1]) if self.sweep.whole else self.sweep.tail
        blocks = ceil_div(lanes, self.dtype.per_block)
        return banks.Stream(self.tensor.address // BLOCK_BYTES, blocks, self.block_stride, self.repeat_stride)

    @functools.cached_property
    def index(self) -> np.ndarray:
        """Where each active element lies in UB, counted in elements."""
        repeat, lane = np.divmod(self.sweep.positions, self.sweep.width)
        block, within = np.divmod(lane, self.dtype.per_block)
        blocks = self.tensor.address // BLOCK_BYTES + repeat * self.repeat_stride + block * self.block_stride
        return np.asarray(blocks * self.dtype.per_block + within)

    def _where(self, part: slice | None) -> np.ndarray | slice:
        if part or not self.contiguous:
            return self.index[part or slice(None)]
        first = self.tensor.address // self.dtype.sizeof()
        return slice(first, first + self.sweep.elements)

    def read(self, storage: Storage, part: slice | None = None) -> np.ndarray:
        return storage.elements(Memory.UB, self.dtype)[:, self._where(part)]

    def write(self, storage: Storage, values: np.ndarray, part: slice | None = None) -> None:
        storage.elements(Memory.UB, self.dtype)[:, self._where(part)] = values

    def read_repeats(self, storage: Storage, inactive: float) -> np.ndarray:
        """Return [lanes, repeats, width], with `inactive` in the lanes that the mask leaves out."""
        sweep = self.sweep
        values = np.full((storage.lanes, sweep.repeats * sweep.width), inactive, self.dtype.numpy)
        values[:, sweep.positions] = self.read(storage)
        return values.reshape(storage.lanes, sweep.repeats, sweep.width)

    @functools.cached_property
    def extent(self) -> tuple[int, int]:
        """Its address, and the byte just past the last that it touches."""
        return self.tensor.address, max(access.start + access.span for access in self.accesses(False))

    def may_meet(self, start: int, stop: int) -> bool:
        """Whether its extent meets a range of bytes. One that passes its tensor's end is refused elsewhere."""
        return self.sweep.elements > 0 and self.extent[0] < stop and start < self.extent[1] <= self.tensor.end

    def overlap_with(self, dst: "Operand") -> Overlap | None:
        """Return how this source meets the destination, unless it is the same elements or is read before them."""
        sweep, mine, theirs = self.sweep, self.tensor, dst.tensor
        if not sweep.elements or not self.may_meet(*dst.extent) or not dst.may_meet(*self.extent):
            return None
        alike = self.dtype.bits == dst.dtype.bits
        if alike and self.contiguous and dst.contiguous and mine.address == theirs.address:
            return None
        # Types of different widths are compared by the block.
        read, written = (o.index if alike else o.index // o.dtype.per_block for o in (self, dst))
        lead = sweep.lead(written, read)
        if (lead > 0).any():
            return "an earlier repeat"
        return "another lane" if alike and ((lead == 0) & (read != written)).any() else None


def overlap_fault(name: str, overlap: Overlap, source: tuple[int, int], target: tuple[int, int]) -> Fault:
    return Fault(
        "race",
        f"{name} reads bytes that {overlap} of the same instruction writes: a source is at UB bytes {source[0]} to "
        f"{source[1]}, and the destination at {target[0]} to {target[1]}. Move them apart",
    )


def emit_vector(
    ctx: Context,
    name: str,
    unit: str,
    dtype: DataType,
    repeats: int,
    execute: Execute,
    *,
    writes: Sequence[Operand] = (),
    reads: Sequence[Operand] = (),
    accesses: Sequence[Access] = (),
    flops: int = 0,
    passes: int = 1,
) -> None:
    """Emit a vector op at the rate of the chip's instruction `unit`, slowed by its operands' bank conflicts.

    `passes` counts the dependent instructions that the library runs for this one call.
    """
    vector = ctx.chip.vector
    timing = vector.instructions.get(unit)
    if timing is None:
        raise Fault("unsupported", f"the {ctx.chip.name} has no {name} instruction")
    if timing.dtypes:
        ctx.need_dtype(name, dtype, timing.dtypes)
    if not repeats:
        return
    rate = timing.cycles_per_repeat_16bit if dtype.bits <= 16 else timing.cycles_per_repeat_32bit
    streams = tuple(operand.stream for operand in writes), tuple(operand.stream for operand in reads)
    pattern = banks.conflicts(*streams, min(repeats, vector.bank_groups), vector.bank_groups, vector.bank_span_kib * 32)
    delays = [
        max(
            found.reads * vector.read_conflict_cycles,
            found.writes * vector.write_conflict_cycles,
            found.read_write * vector.read_write_conflict_cycles,
        )
        for found in pattern
    ]
    unhindered = max(vector.min_cycles, repeats * rate)
    busy = max(unhindered, repeats * sum(max(rate, 1 + delay) for delay in delays) / len(delays))
    if any(o.block_stride == 0 and o.stream.blocks > 1 for o in writes):
        raise Fault("out_of_bounds", f"{name}: dst_blk_stride is 0, so all blocks of a repeat would write one block")
    touched = [a for o in reads for a in o.accesses(False)] + [a for o in writes for a in o.accesses(True)]
    op = Op(name, Pipe.V, busy=busy + (passes - 1) * timing.latency_cycles, latency=timing.latency_cycles)
    op.accesses, op.execute, op.conflict, op.flops = (*touched, *accesses), execute, busy - unhindered, flops
    op.size_bytes = sum(access.size_bytes for access in op.accesses if access.write)
    op.peak_cycles = dtype.bytes(flops) / (2 * REPEAT_BYTES)
    ctx.emit(op)
