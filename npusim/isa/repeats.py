"""Which elements a vector instruction touches, and what that costs: counts, masks, repeats and strides."""

import functools
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.isa import banks, masks
from npusim.isa.autosync import AUTO_EVENT_ID
from npusim.isa.context import Context, need_aligned, need_memory
from npusim.isa.dtypes import DataType, int4, pack, unpack
from npusim.isa.enums import HardEvent
from npusim.isa.op import (
    BLOCK_BYTES,
    REPEAT_BYTES,
    SET,
    WAIT,
    Access,
    Execute,
    Flag,
    Memory,
    Op,
    Pipe,
    Tensor,
    ceil_div,
    round_up,
)
from npusim.isa.operands import Mask, Range
from npusim.isa.overlaps import Items, Overlap, may_meet, report_overlap, span_of, written_before_read
from npusim.isa.scalar_code import ScalarCode
from npusim.isa.storage import Storage
from npusim.isa.vector_structures import BinaryRepeatParams, UnaryRepeatParams

Strides = tuple[int, int]  # between blocks and between repeats, both in blocks
DENSE = (1, 8)
_FURTHER_PASS = ScalarCode(integer=4, branch=1, issue=4)  # a barrier, a mask and an instruction
ElementCount = Annotated[int, Range(0, 2**31 - 1)]


class Count(NamedTuple):
    """The count form: so many consecutive elements. It leaves the mask at every lane, in normal mode."""

    elements: int


class Repeats(NamedTuple):
    """The mask form. With `set_mask` false, the mask is whatever the register holds."""

    mask: Mask
    times: int
    strides: Sequence[Strides]  # the destination's, then each source's
    set_mask: bool = True


Extent = Count | Repeats


def strides_of(p: UnaryRepeatParams | BinaryRepeatParams) -> list[Strides]:
    """Return the destination's strides, then each source's."""
    dst = p.dst_blk_stride, p.dst_rep_stride
    if isinstance(p, UnaryRepeatParams):
        return [dst, (p.src_blk_stride, p.src_rep_stride)]
    return [dst, (p.src0_blk_stride, p.src0_rep_stride), (p.src1_blk_stride, p.src1_rep_stride)]


def lanes_per_repeat(dtype: DataType) -> int:
    return REPEAT_BYTES * 8 // max(dtype.bits, 16)


class Sweep:
    """The lanes that an instruction works on: `runs` in each of `whole` repeats, then the first `tail` of one more."""

    def __init__(
        self, name: str, width: int, whole: int, strides: Sequence[Strides] = (), runs: masks.Runs | None = None,
        tail: int = 0,
    ) -> None:  # fmt: skip
        self.name, self.width, self.strides, self.tail = name, width, strides, tail
        self.runs = ((0, width),) if runs is None else runs
        self.whole = whole if self.runs else 0
        self.repeats = self.whole + bool(tail)
        self.elements = self.whole * sum(length for _, length in self.runs) + tail

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """The active lanes, numbered through all repeats."""
        lanes = np.concatenate([np.arange(first, first + length) for first, length in self.runs])
        return (np.arange(self.repeats)[:, None] * self.width + lanes).ravel()[: self.elements]

    @property
    def lanes_spanned(self) -> int:
        """The lanes up to the last active one, through all repeats."""
        return (self.repeats - 1) * self.width + (self.tail or sum(self.runs[-1])) if self.elements else 0

    def operand(self, tensor: Tensor, place: int) -> "Operand":
        """Return a tensor as the instruction's operand number `place`, the destination being 0."""
        need_memory(self.name, (Memory.UB,), tensor)
        need_aligned(self.name, tensor)
        dense = (1, ceil_div(tensor.dtype.bytes(self.width), BLOCK_BYTES))
        return Operand(self, tensor, *(self.strides[place] if self.strides else dense))


def counted_sweep(name: str, width: int, count: int, strides: Sequence[Strides] = ()) -> Sweep:
    return Sweep(name, width, count // width, strides, tail=count % width)


def sweep_of(ctx: Context, extent: Extent, widest: DataType) -> Sweep:
    """Resolve an extent against the mask registers, and leave them as the library does."""
    name, width = ctx.name, lanes_per_repeat(widest)
    if isinstance(extent, Count):
        ctx.set_modes(mask=None, counter_mask=False)
        return counted_sweep(name, width, extent.elements)
    if extent.set_mask:
        ctx.set_modes(mask=masks.to_register(ctx, extent.mask, width))
    else:
        ctx.depend_on("mask")
    if ctx.depend_on("counter_mask").counter_mask:
        count = masks.counted_elements(ctx, extent.set_mask)
        sweep = counted_sweep(name, width, count, extent.strides)
        looks_like_lanes = count > 1 and count & (count + 1) == 0
        if extent.set_mask and (looks_like_lanes or extent.times not in (0, 1, sweep.repeats)):
            message = f"{name} takes its mask for a count of {count} elements, and does not read its repeat count"
            ctx.warnings.append(("out_of_bounds", f"{message}: {masks.COUNTER_MODE}"))
        return sweep
    runs = masks.active_runs(ctx.state.modes.mask, width)
    if not runs and extent.times and ctx.version == 200:
        raise Fault("unsupported", f"{name}: the {ctx.chip.name} does not take a mask without lanes; skip the call")
    if not runs and extent.times and not extent.set_mask:
        message = f"{name} does nothing: an earlier call, such as gather_mask, has left no lane in the mask"
        ctx.warnings.append(("uninitialized", f"{message}. Call set_vector_mask before is_set_mask=False"))
    return Sweep(name, width, extent.times, extent.strides, runs)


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
    def stream(self) -> banks.BlockStream:
        lanes = sum(self.sweep.runs[-1]) if self.sweep.whole else self.sweep.tail
        blocks = ceil_div(lanes, self.dtype.per_block)
        step = self.repeat_stride if blocks <= 8 else 8 * self.block_stride  # a copy's repeat can be longer
        return banks.BlockStream(self.tensor.address // BLOCK_BYTES, min(blocks, 8), self.block_stride, step)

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
        if self.dtype is int4:
            return unpack(self._ub(storage).take(self.index[::2] // 2, axis=1), int4)
        return self._ub(storage).view(self.dtype.numpy)[:, self._where(part)]

    def _ub(self, storage: Storage) -> np.ndarray:
        """Another operand may lie just past this one, so a stray fill goes into a copy."""
        ub = storage.buffer(Memory.UB)
        if storage.stray_fill is not None:
            ub = ub.copy()
            ub[:, self.tensor.end :] = storage.stray_fill
        return ub

    def write(self, storage: Storage, values: np.ndarray, part: slice | None = None) -> None:
        if self.dtype is int4:
            storage.buffer(Memory.UB)[:, self.index[::2] // 2] = pack(values, int4)
        else:
            storage.elements(Memory.UB, self.dtype)[:, self._where(part)] = values

    def read_repeats(self, storage: Storage, inactive: float) -> np.ndarray:
        """Return [lanes, repeats, width], with `inactive` in the lanes that the mask leaves out."""
        sweep = self.sweep
        values = np.full((storage.lanes, sweep.repeats * sweep.width), inactive, self.dtype.numpy)
        values[:, sweep.positions] = self.read(storage)
        return values.reshape(storage.lanes, sweep.repeats, sweep.width)

    @functools.cached_property
    def footprint(self) -> list[Access]:
        return self.accesses(False) if self.sweep.elements else []

    @property
    def by_repeat(self) -> Items:
        return Items(self.index, self.dtype.bits, self.sweep.positions // self.sweep.width)

    @property
    def by_lane(self) -> Items:
        return Items(self.index, self.dtype.bits, self.sweep.positions)

    def overlap_with(self, dst: "Operand") -> Overlap | None:
        """Return how this source meets the destination, unless it is the same elements or is read before them."""
        if self.tensor.end <= dst.tensor.address or dst.tensor.end <= self.tensor.address:
            return None
        alike = self.dtype.bits == dst.dtype.bits
        if alike and self.tensor.address == dst.tensor.address and self._walks_like(dst):
            return None
        if not may_meet(self.footprint, dst.footprint):
            return None
        if written_before_read(dst.by_repeat, self.by_repeat):
            return "an earlier repeat"
        if written_before_read(dst.by_lane, self.by_lane):
            return "another lane"
        # A cast may overwrite the lanes that it has already read.
        return "another lane" if alike and dst.written_by_other_lanes(self.index) else None

    def _walks_like(self, other: "Operand") -> bool:
        """Whether both step through their tensors in the same way, and meet no element twice."""
        if self.contiguous and other.contiguous:
            return True
        blocks = ceil_div(min(self.sweep.lanes_spanned, self.sweep.width), self.dtype.per_block)
        same = (self.block_stride, self.repeat_stride) == (other.block_stride, other.repeat_stride)
        return same and 0 < blocks * self.block_stride <= self.repeat_stride

    def written_by_other_lanes(self, places: np.ndarray) -> bool:
        """Given the element that each lane reads, return whether another lane of its repeat writes one of them."""
        repeat = self.sweep.positions // self.sweep.width
        read, written = (index * self.sweep.repeats + repeat for index in (places, self.index))
        return bool(np.isin(read[read != written], written).any())

    def need_no_overlap(self, ctx: Context, dst: "Operand") -> None:
        if overlap := self.overlap_with(dst):
            report_overlap(ctx, overlap, span_of(self.footprint), span_of(dst.footprint))

    def need_read_before(self, ctx: Context, results: Access) -> None:
        """Refuse results that a repeat writes, as one burst of `results`, where a later repeat reads."""
        if not may_meet(self.footprint, [results]):
            return
        places = results.start + results.burst_offsets[:, None] + np.arange(results.burst)
        if written_before_read(Items(places, 8, np.arange(results.bursts).repeat(results.burst)), self.by_repeat):
            report_overlap(ctx, "an earlier repeat", span_of(self.footprint), span_of([results]))

    def need_written_after(self, ctx: Context, source: Access, places: np.ndarray, bits: int) -> None:
        """Refuse to write where a later repeat reads. Each lane reads one of `places`, counted in so many bits."""
        if may_meet(self.footprint, [source]):
            written = self.by_repeat
            if written_before_read(written, Items(places, bits, written.turns)):
                report_overlap(ctx, "an earlier repeat", span_of([source]), span_of(self.footprint))


def need_scratch(ctx: Context, parameter: str, work: Tensor, elements: int) -> None:
    given = (work.end - work.address) // work.dtype.sizeof()
    if given < elements:
        needed = round_up(elements, work.dtype.per_block)
        ctx.report("out_of_bounds", f"this {ctx.name} needs a {parameter} of {needed} elements, but it has {given}")


def emit_library_flags(ctx: Context, *events: HardEvent) -> None:
    """Set and await the flags that Huawei's library has inside a call."""
    for event in events:
        flag = Flag(*event.pipes, AUTO_EVENT_ID)
        ctx.emit(Op("set_flag", flag.source, SET, flag=flag, latency=ctx.chip.sync.flag_cycles))
        ctx.emit(Op("wait_flag", flag.target, WAIT, flag=flag))


def emit_vector(
    ctx: Context,
    dtype: DataType,
    repeats: int,
    execute: Execute,
    *,
    writes: Sequence[Operand] = (),
    reads: Sequence[Operand] = (),
    accesses: Sequence[Access] = (),
    flops: int = 0,
    passes: int = 1,
    hidden_writes: tuple[Access, ...] = (),
) -> None:
    """Emit a vector op at the rate of the row's unit, slowed by its operands' bank conflicts.

    `passes` counts the dependent instructions that the library runs for this one call. Its `hidden_writes` go to
    the library's spare UB.
    """
    name, vector = ctx.name, ctx.chip.vector
    timing = vector.instructions.get(ctx.unit)
    if timing is None:
        raise Fault("unsupported", f"the {ctx.chip.name} has no {name} instruction")
    if timing.dtypes:
        ctx.need_dtype(name, dtype, timing.dtypes)
    if not repeats:
        return
    narrowest = min((operand.dtype.bits for operand in (*writes, *reads)), default=dtype.bits)
    rate = vector.repeat_cycles(timing, narrowest)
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
    access_cycles = REPEAT_BYTES / vector.width_bytes  # UB's ports are as wide as the unit
    each = [max(rate, (1 + delay) * access_cycles) if delay else rate for delay in delays]
    busy = max(unhindered, repeats * sum(each) / len(each))
    if any(o.block_stride == 0 and o.stream.blocks > 1 for o in writes):
        raise Fault("out_of_bounds", f"{name}: dst_blk_stride is 0, so all blocks of a repeat would write one block")
    lane_reads = [a for o in reads for a in o.accesses(False)]
    touched = lane_reads + [a for o in writes for a in o.accesses(True)]
    op = Op(name, Pipe.V, busy=busy + (passes - 1) * timing.latency_cycles, latency=timing.latency_cycles)
    op.accesses, op.execute, op.conflict, op.flops = (*touched, *accesses), execute, busy - unhindered, flops
    op.size_bytes = sum(access.size_bytes for access in op.accesses if access.write)
    ctx.loop_cycles += (passes - 1) * _FURTHER_PASS.cycles(ctx.chip.scalar)
    op.peak_cycles = dtype.bytes(flops) / (2 * vector.width_bytes)
    op.strays = hidden_writes
    ctx.emit(op, lane_reads)
