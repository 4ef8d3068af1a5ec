"""Vector instructions that move elements between lanes: broadcast, gather and scatter."""

import numpy as np

from npusim.errors import Fault
from npusim.isa import masks, rounding
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.elementwise import need_spare_ub
from npusim.isa.enums import GatherMaskMode, HardEvent
from npusim.isa.op import BLOCK_BYTES, Access, Execute, Memory, Op, Pipe, Tensor, ceil_div
from npusim.isa.operands import Mask, UInt8, UInt12, UInt16, UInt32, need_range
from npusim.isa.overlaps import may_meet, need_apart, overlap_fault, span_of, written_before_read
from npusim.isa.repeats import (
    DENSE,
    Operand,
    Repeats,
    Strides,
    Sweep,
    counted_sweep,
    emit_library_flags,
    emit_vector,
    lanes_per_repeat,
    sweep_of,
)
from npusim.isa.scalar_code import ScalarCode
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import SCALAR_CODE, Trait
from npusim.isa.vector_structures import BrcbRepeatParams, GatherMaskParams, GatherRepeatParams

# The built-in patterns of gather_mask: keep one element in so many, starting at this one.
_PATTERNS = {1: (2, 0), 2: (2, 1), 3: (4, 0), 4: (4, 1), 5: (4, 2), 6: (4, 3), 7: (1, 0)}
_MAX_GAPS = 63
# One repeat of the 310P's brcb, by the bits of an element.
_BRCB_LOOP = {16: ScalarCode(integer=5, branch=1, issue=11), 32: ScalarCode(integer=3, branch=1, issue=4)}


def check_operands(name: str, dst: Tensor, src: Tensor, *others: Tensor) -> None:
    need_same_dtype(name, dst, src)
    need_memory(name, (Memory.UB,), dst, src, *others)
    need_aligned(name, dst, src, *others)


def _whole_blocks(ctx: Context, dst: Tensor, repeats: int, strides: Strides) -> Operand:
    """Return a destination whose every lane is written. The mask is reset, and a block stride of 0 counts as 1."""
    ctx.set_modes(mask=None)
    return Sweep(ctx.name, lanes_per_repeat(dst.dtype), repeats, [(strides[0] or 1, strides[1])]).operand(dst, 0)


@instruction("brcb", traits=Trait.REARRANGES)
def brcb(ctx: Context, dst: Tensor, src0: Tensor, repeat_times: UInt8, repeat_params: BrcbRepeatParams) -> None:
    """Fill one block with each of eight source elements per repeat."""
    name, dtype, block_stride = ctx.name, dst.dtype, repeat_params.dst_blk_stride
    check_operands(name, dst, src0)
    target = _whole_blocks(ctx, dst, repeat_times, (block_stride, repeat_params.dst_rep_stride))
    source = src0.access(False, dtype.bytes(8 * repeat_times))
    need_apart(ctx, "src0 and dst", [source], target.footprint)
    if ctx.version == 200:
        _emulate_brcb(ctx, repeat_times, block_stride)
    elif block_stride == 0:
        ctx.warnings.append(("unsupported", f"{name}: the manual does not promise that dst_blk_stride=0 acts as 1"))

    def execute(storage: Storage, *_: object) -> None:
        target.write(storage, storage.view(source).view(dtype.numpy).repeat(dtype.per_block, axis=1))

    emit_vector(ctx, dtype, repeat_times, execute, writes=[target], accesses=[source])
    if ctx.version == 200 and block_stride <= 1 and repeat_times:  # the loop goes on while the vector unit works
        cycles = repeat_times * _BRCB_LOOP[dtype.bits].cycles(ctx.chip.scalar)
        ctx.emit(Op(SCALAR_CODE, Pipe.S, busy=cycles))


def _emulate_brcb(ctx: Context, repeats: int, block_stride: int) -> None:
    """The 310P's library transposes through the top of UB. With gaps between blocks, it reads each element itself."""
    ctx.set_modes(counter_mask=False)
    if block_stride <= 1:
        need_spare_ub(ctx)
        return
    emit_library_flags(ctx, HardEvent.MTE2_S, HardEvent.V_S, HardEvent.MTE3_S)
    scalar = ctx.chip.scalar
    ctx.loop_cycles += 8 * repeats * (scalar.access_cycles + 3 * scalar.issue_cycles)  # a flag pair and a duplicate


@instruction("gather", "count", traits=Trait.DATA_DEPENDENT)
def gather_count(ctx: Context, dst: Tensor, src: Tensor, src_offset: Tensor, src_base: UInt32, count: UInt32) -> None:
    """Offsets and `src_base` count bytes."""
    _gather(ctx, dst, src, src_offset, src_base, _count_by_masks(ctx, dst, count))


def _count_by_masks(ctx: Context, tensor: Tensor, count: int) -> Sweep:
    """The library runs the mask form: once for whole repeats, and once for the rest."""
    width = lanes_per_repeat(tensor.dtype)
    need_range(ctx.name, 0, 256 * width - 1, count=count)
    if count:
        sweep_of(ctx, Repeats(count % width or width, 1, [DENSE]), tensor.dtype)
    return counted_sweep(ctx.name, width, count)


@instruction("gather", "repeats")
def gather_repeats(
    ctx: Context, dst: Tensor, src: Tensor, src_offset: Tensor, src_base: UInt32, mask: Mask, repeat_times: UInt8,
    dst_rep_stride: UInt12,
) -> None:  # fmt: skip
    if ctx.version == 200:
        need_range(ctx.name, 0, 255, dst_rep_stride=dst_rep_stride)
    sweep = sweep_of(ctx, Repeats(mask, repeat_times, [(1, dst_rep_stride)]), dst.dtype)
    _gather(ctx, dst, src, src_offset, src_base, sweep)


def _gather(ctx: Context, dst: Tensor, src: Tensor, offsets: Tensor, base: int, sweep: Sweep) -> None:
    name = ctx.name
    check_operands(name, dst, src, offsets)
    ctx.need_dtype(f"the offsets of {name}", offsets.dtype, ("uint32",))
    target, table = sweep.operand(dst, 0), offsets.access(False, 4 * sweep.lanes_spanned)
    if may_meet(target.footprint, [table]):
        target.need_written_after(ctx, table, offsets.address // 4 + sweep.positions, 32)
    source = _Scattered(name, src._replace(address=src.address + base), dst.dtype.sizeof())

    def execute(storage: Storage, *_: object) -> None:
        raw = storage.view(table).view(np.uint32)
        target.write(storage, source.read(storage, raw if raw.shape[1] == sweep.elements else raw[:, sweep.positions]))

    source.emit(ctx, sweep.repeats, execute, target, table)


@instruction("gatherb", traits=Trait.DATA_DEPENDENT, only_in=220)
def gather_blocks(
    ctx: Context, dst: Tensor, src0: Tensor, offset: Tensor, repeat_times: UInt8, repeat_params: GatherRepeatParams
) -> None:
    name = ctx.name
    check_operands(name, dst, src0, offset)
    ctx.need_dtype(f"the offsets of {name}", offset.dtype, ("uint32",))
    target = _whole_blocks(ctx, dst, repeat_times, (repeat_params.dst_blk_stride, repeat_params.dst_rep_stride))
    table = offset.access(False, BLOCK_BYTES * repeat_times)
    if may_meet(target.footprint, [table]):
        target.need_written_after(ctx, table, offset.address // 4 + target.sweep.positions // dst.dtype.per_block, 32)
    source = _Scattered(name, src0, BLOCK_BYTES)

    def execute(storage: Storage, *_: object) -> None:
        target.write(storage, source.read(storage, storage.view(table).view(np.uint32)))

    source.emit(ctx, repeat_times, execute, target, table)


@instruction(
    "weigh_blocks", op_name="bilinear_interpolation", traits=Trait.DATA_DEPENDENT, only_in=200, unit="mul_add_dst"
)
def weigh_blocks(
    ctx: Context, dst: Tensor, src0: Tensor, src0_offset: Tensor, src1: Tensor, mask: Mask, h_repeat: UInt8,
    repeat_mode: bool, dst_blk_stride: UInt16, v_r_offset: UInt16, v_repeat: UInt8,
) -> None:  # fmt: skip
    """The 310P has an instruction for bilinear_interpolation. Each product and each sum is rounded."""
    name, dtype, repeats, saturate = ctx.name, dst.dtype, h_repeat * v_repeat, ctx.chip.vector.saturates
    check_operands(name, dst, src0, src0_offset, src1)
    ctx.need_dtype(f"the offsets of {name}", src0_offset.dtype, ("uint32",))
    sweep = sweep_of(ctx, Repeats(mask, v_repeat, [(dst_blk_stride, v_r_offset // dtype.per_block)]), dtype)
    target, source = sweep.operand(dst, 0), _Scattered(name, src0, BLOCK_BYTES)
    table = src0_offset.access(False, BLOCK_BYTES * repeats)
    weights = src1.access(False, dtype.bytes(repeats * (8 if repeat_mode else 1)))

    def execute(storage: Storage, *_: object) -> None:
        shape = storage.lanes, v_repeat, h_repeat
        blocks = source.read(storage, storage.view(table).view(np.uint32)).reshape(*shape, 8, -1)
        factors = storage.view(weights).view(dtype.numpy).reshape(*shape, -1, 1)
        total, *rest = np.moveaxis(rounding.finish(rounding.widen(blocks) * factors, dtype, saturate), 2, 0)
        for products in rest:
            total = rounding.finish(rounding.widen(total) + products, dtype, saturate)
        target.write(storage, total.reshape(storage.lanes, -1)[:, sweep.positions])

    source.emit(ctx, repeats, execute, target, table, weights)


@instruction("scatter", "count", traits=Trait.DATA_DEPENDENT, only_in=200, unit="gather")
def scatter_count(ctx: Context, dst: Tensor, src: Tensor, dst_offset: Tensor, dst_base: UInt32, count: UInt32) -> None:
    """Offsets and `dst_base` count bytes."""
    _scatter(ctx, dst, src, dst_offset, dst_base, _count_by_masks(ctx, src, count))


@instruction("scatter", "repeats", only_in=200, unit="gather")
def scatter_repeats(
    ctx: Context, dst: Tensor, src: Tensor, dst_offset: Tensor, dst_base: UInt32, mask: Mask, repeat_times: UInt8,
    src_rep_stride: UInt8,
) -> None:  # fmt: skip
    sweep = sweep_of(ctx, Repeats(mask, repeat_times, [(1, src_rep_stride)]), src.dtype)
    _scatter(ctx, dst, src, dst_offset, dst_base, sweep)


def _scatter(ctx: Context, dst: Tensor, src: Tensor, offsets: Tensor, base: int, sweep: Sweep) -> None:
    name = ctx.name
    check_operands(name, dst, src, offsets)
    ctx.need_dtype(f"the offsets of {name}", offsets.dtype, ("uint32",))
    source, table = sweep.operand(src, 0), offsets.access(False, 4 * sweep.lanes_spanned)
    target = _Scattered(name, dst._replace(address=dst.address + base), dst.dtype.sizeof(), written=True)

    def execute(storage: Storage, *_: object) -> None:
        index = target.places(storage.view(table).view(np.uint32)[:, sweep.positions])
        np.put_along_axis(storage.elements(Memory.UB, dst.dtype), index, source.read(storage), 1)

    target.emit(ctx, sweep.repeats, execute, source, table)


class _Scattered:
    """The source of a gather, or the destination of a scatter.

    It counts as touched to its end, until the numerics show which items really are.
    """

    def __init__(self, name: str, tensor: Tensor, item_bytes: int, written: bool = False) -> None:
        self.name, self.tensor, self.item_bytes, self.written = name, tensor, item_bytes, written
        self.offsets = self.index = np.zeros((0, 0), np.int64)

    def emit(self, ctx: Context, repeats: int, execute: Execute, regular: Operand, *tables: Access) -> None:
        """`regular` is the other side, which the instruction walks through in order."""
        tensor, self.regular = self.tensor, regular
        accesses = [*tables, tensor.access(self.written, tensor.end - tensor.address)]
        writes, reads = ([], [regular]) if self.written else ([regular], [])
        emit_vector(ctx, tensor.dtype, repeats, execute, writes=writes, reads=reads, accesses=accesses)
        if ctx.ops:
            self.op, self.others = ctx.ops[-1], ctx.ops[-1].accesses[:-1]
            self.seen = np.zeros(tensor.end // self.item_bytes, bool)

    def places(self, offsets: np.ndarray) -> np.ndarray:
        """Return [lanes or 1, items]: where each lies in UB, counted in items."""
        offsets = offsets[:1] if (offsets == offsets[:1]).all() else offsets
        if not np.array_equal(offsets, self.offsets):
            self.offsets, self.index = offsets.copy(), self._items(offsets)
            if not self.seen[self.index].all():
                self.seen[self.index] = True
                self.op.accesses = (*self.others, *self._accesses())
        return self.index

    def read(self, storage: Storage, offsets: np.ndarray) -> np.ndarray:
        index = self.places(offsets)
        items = storage.buffer(Memory.UB).view(f"u{self.item_bytes}" if self.item_bytes <= 8 else f"V{self.item_bytes}")
        found = items.take(index[0], 1) if len(index) == 1 else np.take_along_axis(items, index, 1)
        return found.view(self.tensor.dtype.numpy)

    def _items(self, offsets: np.ndarray) -> np.ndarray:
        name, end, addresses = self.name, self.tensor.end, offsets.astype(np.int64) + self.tensor.address
        if addresses.max() + self.item_bytes > end:
            verb = "writes" if self.written else "reads"
            raise Fault("out_of_bounds", f"{name} {verb} UB byte {addresses.max()}, past its tensor's end at {end}")
        if (addresses % self.item_bytes).any():
            raise Fault("alignment", f"{name} offsets count bytes, and must be multiples of {self.item_bytes}")
        first, stop = int(addresses.min()), int(addresses.max()) + self.item_bytes
        source = self.tensor.access(False, stop - first, offset=first - self.tensor.address)
        if self.written:
            if (np.diff(np.sort(addresses)) == 0).any():
                raise Fault("race", f"{name} has two equal offsets, and which element stays there is not defined")
            if (
                may_meet(self.regular.footprint, [source])
                and np.isin(addresses // self.item_bytes, self.regular.index).any()
            ):
                raise overlap_fault(name, "another lane", span_of(self.regular.footprint), (first, stop))
        elif may_meet(self.regular.footprint, [source]):
            size = self.tensor.dtype.sizeof()
            if addresses.shape[1] * self.item_bytes != self.regular.sweep.elements * size:  # several items to a lane
                raise overlap_fault(name, "another lane", (first, stop), span_of(self.regular.footprint))
            for core in addresses:
                self._check_overlap(source, (core[:, None] // size + np.arange(self.item_bytes // size)).ravel())
        return addresses // self.item_bytes

    def _check_overlap(self, source: Access, read: np.ndarray) -> None:
        """`read` is the place of the element that each lane takes."""
        target = self.regular
        written = target.by_repeat
        if written_before_read(written, written._replace(places=read)):
            raise overlap_fault(self.name, "an earlier repeat", span_of([source]), span_of(target.footprint))
        if target.written_by_other_lanes(read):
            raise overlap_fault(self.name, "another lane", span_of([source]), span_of(target.footprint))

    def _accesses(self) -> list[Access]:
        """Describe the items seen as evenly spaced rows, or else as a few stretches that leave out the widest gaps."""
        edges = np.flatnonzero(np.diff(self.seen, prepend=False, append=False)) * self.item_bytes - self.tensor.address
        starts, stops = edges[::2], edges[1::2]
        lengths, pitches = set((stops - starts).tolist()), set(np.diff(starts).tolist())
        if len(lengths) == len(pitches) == 1:
            return [
                self.tensor.access(self.written, lengths.pop(), (len(starts), pitches.pop()), offset=int(starts[0]))
            ]
        gaps = np.sort(np.argsort(stops[:-1] - starts[1:], kind="stable")[:_MAX_GAPS])
        stretches = zip(starts[[0, *gaps + 1]].tolist(), stops[[*gaps, -1]].tolist())
        return [self.tensor.access(self.written, stop - start, offset=start) for start, stop in stretches]


@instruction("gather_mask", traits=Trait.DATA_DEPENDENT)
def gather_mask(
    ctx: Context, dst: Tensor, src0: Tensor, src1_pattern: Tensor | int, reduce_mode: bool, mask: UInt32,
    params: GatherMaskParams, gather_mask_mode: GatherMaskMode = GatherMaskMode.DEFAULT,
) -> None:  # fmt: skip
    """Pack the chosen elements together. Each repeat covers 256 B.

    In `reduce_mode` each repeat covers `mask` elements on the 910B. On the 310P, `mask` is the count of all repeats.
    """
    del gather_mask_mode  # it has one member
    name, dtype, pattern, repeats = ctx.name, dst.dtype, src1_pattern, params.repeat_times
    check_operands(name, dst, src0, *([pattern] if isinstance(pattern, Tensor) else []))
    ctx.set_modes(mask=(mask, 0), counter_mask=False)
    width, strides = lanes_per_repeat(dtype), [DENSE, (params.src0_block_stride, params.src0_repeat_stride)]
    if reduce_mode and ctx.version == 200:
        sweep = counted_sweep(name, width, mask, strides)
        if repeats not in (0, 1, sweep.repeats):
            masks.warn_of_unused(
                ctx, "repeat_times", f"on the {ctx.chip.name}, mask counts the elements of all repeats"
            )
    elif reduce_mode:
        sweep = Sweep(name, mask or width, repeats if mask else 0, strides)
    else:
        sweep = Sweep(name, width, repeats, strides)
    source, bits = sweep.operand(src0, 1), []
    if isinstance(pattern, Tensor):
        ctx.need_dtype(f"the src1_pattern of a {dtype} {name}", pattern.dtype, (f"uint{dtype.bits}",))
        pitch = params.src1_repeat_stride * BLOCK_BYTES
        if sweep.whole:
            bits.append(pattern.access(False, ceil_div(sweep.width, 8), (sweep.whole, pitch)))
        if sweep.tail:
            bits.append(pattern.access(False, ceil_div(sweep.tail, 8), (1, 0), offset=sweep.whole * pitch))
        target = dst.access(True, min(dtype.bytes(sweep.elements), dst.end - dst.address))
    else:
        need_range(name, 1, 7, src1_pattern=pattern)
        if pattern == 7 and ctx.version == 200:
            raise Fault("unsupported", f"{name}: the {ctx.chip.name} has no pattern 7, which keeps every element")
        period, phase = _PATTERNS[pattern]
        each, last = (len(range(phase, lanes, period)) for lanes in (sweep.width, sweep.tail))
        target = dst.access(True, dtype.bytes(sweep.whole * each + last))
        source.need_read_before(ctx, dst.access(True, dtype.bytes(each), (sweep.whole, dtype.bytes(each))))

    def execute(storage: Storage, *_: object) -> None:
        if not sweep.elements:
            storage.registers["remain_count"] = np.zeros((storage.lanes, 1), np.int64)
            return
        values = source.read(storage)
        if bits:
            rows = (np.unpackbits(storage.view(a), axis=2, bitorder="little")[..., : sweep.width] for a in bits)
            keep = np.hstack([row.reshape(storage.lanes, -1) for row in rows])[:, : sweep.elements].astype(bool)
        else:
            keep = np.broadcast_to(sweep.positions % sweep.width % period == phase, values.shape)
        kept = keep.sum(axis=1)
        storage.registers["remain_count"] = kept[:, None]
        if dtype.bytes(kept.max()) > target.burst:
            raise Fault("out_of_bounds", f"{name} keeps {kept.max()} elements, more than its destination holds")
        for lane, room in enumerate(storage.view(target).view(dtype.numpy)):
            room[: kept[lane]] = values[lane][keep[lane]]

    ctx.sets = ("remain_count",)
    steps = max(1, sweep.repeats * ceil_div(sweep.width, width))
    emit_vector(ctx, dtype, steps, execute, accesses=[a for a in (*source.footprint, *bits, target) if a.burst])
    if ctx.ops:
        ctx.ops[-1].sets_from = tuple(bits)
