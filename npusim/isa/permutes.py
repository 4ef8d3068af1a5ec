"""Vector instructions that move elements between lanes: broadcast, gather and transpose."""

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.enums import GatherMaskMode
from npusim.isa.op import BLOCK_BYTES, Access, Execute, Memory, Tensor, ceil_div
from npusim.isa.operands import Mask, need_range
from npusim.isa.repeats import Count, Extent, Operand, Repeats, Strides, Sweep, emit_vector, masked, overlap_fault
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait
from npusim.isa.vector_structures import BrcbRepeatParams, GatherMaskParams, GatherRepeatParams, TransDataTo5HDParams

# The built-in patterns of gather_mask: keep one element in so many, starting at this one.
_PATTERNS = {1: (2, 0), 2: (2, 1), 3: (4, 0), 4: (4, 1), 5: (4, 2), 6: (4, 3), 7: (1, 0)}
_MAX_GAPS = 63


def check_operands(name: str, dst: Tensor, src: Tensor, *others: Tensor) -> None:
    need_same_dtype(name, dst, src)
    need_memory(name, (Memory.UB,), dst, src, *others)
    need_aligned(name, dst, src, *others)


def _unmasked(ctx: Context, name: str, dst: Tensor, repeats: int, strides: Strides) -> Sweep:
    """Return a sweep over every lane that leaves the mask registers alone."""
    modes = ctx.state.modes
    ctx.set_modes(counter_mask=False)
    sweep = Sweep(ctx, name, Repeats(None, repeats, (strides,)), dst.dtype, 4095)
    ctx.update(modes=modes)
    return sweep


@instruction("brcb", traits=Trait.REARRANGES)
def brcb(ctx: Context, dst: Tensor, src0: Tensor, repeat_times: int, repeat_params: BrcbRepeatParams) -> None:
    """Fill one block with each of eight source elements per repeat."""
    src, repeats, strides = src0, repeat_times, (repeat_params.dst_blk_stride, repeat_params.dst_rep_stride)
    check_operands("brcb", dst, src)
    target = _unmasked(ctx, "brcb", dst, repeats, strides).operand(dst, 0)
    source = src.access(False, src.dtype.bytes(8 * repeats))
    extent = src.address, src.address + source.burst
    if target.may_meet(*extent):
        read = src.address // src.dtype.sizeof() + target.sweep.positions // src.dtype.per_block
        if (target.sweep.lead(target.index, read) > 0).any():
            raise overlap_fault("brcb", "an earlier repeat", extent, target.extent)

    def execute(storage: Storage, *_: object) -> None:
        target.write(storage, storage.view(source).view(src.dtype.numpy).repeat(src.dtype.per_block, axis=1))

    emit_vector(ctx, "brcb", "brcb", dst.dtype, repeats, execute, writes=[target], accesses=[source])


@instruction("gather", "count", traits=Trait.DATA_DEPENDENT)
def gather_count(ctx: Context, dst: Tensor, src: Tensor, src_offset: Tensor, src_base: int, count: int) -> None:
    """Offsets and `src_base` count bytes."""
    _gather(ctx, dst, src, src_offset, src_base, Count(count))


@instruction("gather", "repeats")
def gather_repeats(
    ctx: Context, dst: Tensor, src: Tensor, src_offset: Tensor, src_base: int, mask: Mask, repeat_times: int,
    dst_rep_stride: int,
) -> None:  # fmt: skip
    _gather(ctx, dst, src, src_offset, src_base, masked(mask, repeat_times, [(1, dst_rep_stride)]))


def _gather(ctx: Context, dst: Tensor, src: Tensor, offsets: Tensor, base: int, extent: Extent) -> None:
    name, dtype = "gather", dst.dtype
    check_operands(name, dst, src, offsets)
    ctx.need_dtype(f"the offsets of {name}", offsets.dtype, ("uint32", "int32"))
    sweep = Sweep(ctx, name, extent, dtype, 4095)
    target, src = sweep.operand(dst, 0), src._replace(address=src.address + base)
    table = offsets.access(False, 4 * sweep.elements)
    if len(sweep.runs) > 1 or (sweep.repeats > 1 and sweep.runs != [(0, sweep.width)]):
        table = offsets.access(False, 4 * (int(sweep.positions[-1]) + 1))

    source = _Scattered(name, src, dtype.sizeof())

    def execute(storage: Storage, *_: object) -> None:
        raw = storage.view(table).view(np.uint32)
        target.write(storage, source.read(storage, raw if raw.shape[1] == sweep.elements else raw[:, sweep.positions]))

    source.emit(ctx, sweep.repeats, execute, target, table)


@instruction("gatherb", traits=Trait.DATA_DEPENDENT)
def gather_blocks(
    ctx: Context, dst: Tensor, src0: Tensor, offset: Tensor, repeat_times: int, repeat_params: GatherRepeatParams
) -> None:
    name, src, offsets, repeats = ctx.name, src0, offset, repeat_times
    strides = repeat_params.dst_blk_stride, repeat_params.dst_rep_stride
    check_operands(name, dst, src, offsets)
    target = _unmasked(ctx, name, dst, repeats, strides).operand(dst, 0)
    table = offsets.access(False, 32 * repeats)

    source = _Scattered(name, src, BLOCK_BYTES)

    def execute(storage: Storage, *_: object) -> None:
        target.write(storage, source.read(storage, storage.view(table).view(np.uint32)))

    source.emit(ctx, repeats, execute, target, table)


class _Scattered:
    """The source of a gather. It counts as read to its end, until the numerics show which items really are."""

    def __init__(self, name: str, src: Tensor, item_bytes: int) -> None:
        self.name, self.src, self.item_bytes = name, src, item_bytes
        self.offsets = self.index = np.zeros((0, 0), np.int64)

    def emit(self, ctx: Context, repeats: int, execute: Execute, target: Operand, table: Access) -> None:
        name, src, self.target = self.name, self.src, target
        anywhere = src.access(False, src.end - src.address)
        emit_vector(ctx, name, name, src.dtype, repeats, execute, writes=[target], accesses=[table, anywhere])
        if repeats:
            self.op, self.others = ctx.ops[-1], ctx.ops[-1].accesses[:-1]
            self.seen = np.zeros(src.end // self.item_bytes, bool)

    def read(self, storage: Storage, offsets: np.ndarray) -> np.ndarray:
        offsets = offsets[:1] if (offsets == offsets[:1]).all() else offsets
        if not np.array_equal(offsets, self.offsets):
            self.offsets, self.index = offsets.copy(), self._items(offsets)
            if not self.seen[self.index].all():
                self.seen[self.index] = True
                self.op.accesses = (*self.others, *self._accesses())
        items = storage.buffer(Memory.UB).view(f"u{self.item_bytes}" if self.item_bytes <= 8 else f"V{self.item_bytes}")
        found = items.take(self.index[0], 1) if len(self.index) == 1 else np.take_along_axis(items, self.index, 1)
        return found.view(self.src.dtype.numpy)

    def _items(self, offsets: np.ndarray) -> np.ndarray:
        name, end, addresses = self.name, self.src.end, offsets.astype(np.int64) + self.src.address
        if addresses.max() + self.item_bytes > end:
            raise Fault("out_of_bounds", f"{name} reads UB byte {addresses.max()}, past its tensor's end at {end}")
        if (addresses % self.item_bytes).any():
            raise Fault("alignment", f"{name} offsets count bytes, and must be multiples of {self.item_bytes}")
        target, size = self.target, self.src.dtype.sizeof()
        extent = int(addresses.min()), int(addresses.max()) + self.item_bytes
        if target.may_meet(*extent):
            read = (addresses // size).repeat(self.item_bytes // size, axis=1)
            if (target.sweep.lead(target.index, read) > 0).any():
                raise overlap_fault(name, "an earlier repeat", extent, target.extent)
        return addresses // self.item_bytes

    def _accesses(self) -> list[Access]:
        """Describe the items seen as evenly spaced rows, or else as a few stretches that leave out the widest gaps."""
        edges = np.flatnonzero(np.diff(self.seen, prepend=False, append=False)) * self.item_bytes - self.src.address
        starts, stops = edges[::2], edges[1::2]
        lengths, pitches = set((stops - starts).tolist()), set(np.diff(starts).tolist())
        if len(lengths) == len(pitches) == 1:
            return [self.src.access(False, lengths.pop(), (len(starts), pitches.pop()), offset=int(starts[0]))]
        gaps = np.sort(np.argsort(stops[:-1] - starts[1:], kind="stable")[:_MAX_GAPS])
        stretches = zip(starts[[0, *gaps + 1]].tolist(), stops[[*gaps, -1]].tolist())
        return [self.src.access(False, stop - start, offset=start) for start, stop in stretches]


@instruction("gather_mask", traits=Trait.DATA_DEPENDENT)
def gather_mask(
    ctx: Context, dst: Tensor, src0: Tensor, src1_pattern: Tensor | int, reduce_mode: bool, mask: int,
    params: GatherMaskParams, gather_mask_mode: GatherMaskMode | None = None,
) -> None:  # fmt: skip
    """Pack the chosen elements together. Each repeat covers 256 B, or `mask` elements in `reduce_mode`."""
    name, dtype, src, pattern, repeats = ctx.name, dst.dtype, src0, src1_pattern, params.repeat_times
    strides, pattern_stride = (params.src0_block_stride, params.src0_repeat_stride), params.src1_repeat_stride
    check_operands(name, dst, src, *([pattern] if isinstance(pattern, Tensor) else []))
    need_range(name, 0, 65535, repeat_times=repeats, src0_block_stride=strides[0], src0_repeat_stride=strides[1])
    count = mask if reduce_mode else 8 * dtype.per_block
    need_range(name, 0, 2**31 - 1, mask=count)
    dims = (repeats, strides[1] * BLOCK_BYTES), (ceil_div(count, dtype.per_block), strides[0] * BLOCK_BYTES)
    source = src.access(False, BLOCK_BYTES, *dims)
    if isinstance(pattern, Tensor):
        bits = [pattern.access(False, ceil_div(count, 8), (repeats, pattern_stride * BLOCK_BYTES))]
        target = dst.access(True, min(dtype.bytes(repeats * count), dst.end - dst.address))
    else:
        need_range(name, 1, 7, src1_pattern=pattern)
        bits, (period, phase) = [], _PATTERNS[pattern]
        target = dst.access(True, dtype.bytes(repeats * len(range(phase, count, period))))

    def execute(storage: Storage, *_: object) -> None:
        values = storage.view(source).reshape(storage.lanes, repeats, -1).view(dtype.numpy)[..., :count]
        if bits:
            keep = np.unpackbits(storage.view(bits[0]), axis=2, count=count, bitorder="little").astype(bool)
        else:
            keep = np.broadcast_to(np.arange(count) % period == phase, values.shape)
        kept = storage.registers["remain_count"] = keep.sum(axis=(1, 2))
        if dtype.bytes(kept.max()) > target.burst:
            raise Fault("out_of_bounds", f"{name} keeps {kept.max()} elements, more than its destination holds")
        for lane, room in enumerate(storage.view(target).view(dtype.numpy)):
            room[: kept[lane]] = values[lane][keep[lane]]

    steps = repeats * ceil_div(count, 8 * dtype.per_block)
    emit_vector(ctx, name, name, dtype, steps, execute, accesses=[source, *bits, target])


@instruction("transpose", traits=Trait.REARRANGES)
def transpose(ctx: Context, dst: Tensor, src: Tensor) -> None:
    """Transpose one 16 x 16 matrix of a 16-bit type."""
    check_operands("transpose", dst, src)
    source, target = src.access(False, 512), dst.access(True, 512)

    def execute(storage: Storage, *_: object) -> None:
        matrix = storage.view(source).view(np.uint16).reshape(-1, 16, 16)
        storage.write(target, matrix.swapaxes(1, 2).reshape(-1, 256).view(np.uint8))

    emit_vector(ctx, "transpose", "transpose", dst.dtype, 2, execute, accesses=[source, target])


@instruction("trans_data_to_5hd", traits=Trait.REARRANGES)
def transpose_blocks(
    ctx: Context, dst_list: tuple[Tensor, ...], src_list: tuple[Tensor, ...], params: TransDataTo5HDParams
) -> None:
    """Transpose the matrix whose 16 rows are the blocks of `src_list` into the 16 blocks of `dst_list`."""
    name, dsts, srcs = ctx.name, dst_list, src_list
    repeats, dst_stride, src_stride = params.repeat_times, params.dst_rep_stride, params.src_rep_stride
    if len(dsts) != 16 or len(srcs) != 16:
        raise Fault("unsupported", f"{name} takes two lists of 16 tensors")
    dtype = dsts[0].dtype
    check_operands(name, dsts[0], srcs[0], *dsts, *srcs)
    need_range(name, 0, 255, repeat_times=repeats)
    need_range(name, 0, 65535, dst_rep_stride=dst_stride, src_rep_stride=src_stride)
    sources = [src.access(False, BLOCK_BYTES, (repeats, src_stride * BLOCK_BYTES)) for src in srcs]
    targets = [dst.access(True, BLOCK_BYTES, (repeats, dst_stride * BLOCK_BYTES)) for dst in dsts]

    def execute(storage: Storage, *_: object) -> None:
        rows = np.stack([storage.view(source) for source in sources], axis=2).view(dtype.numpy)
        blocks = np.ascontiguousarray(rows.swapaxes(2, 3)).reshape(rows.shape).view(np.uint8)
        for row, target in enumerate(targets):
            storage.write(target, blocks[:, :, row])

    emit_vector(ctx, name, name, dtype, repeats, execute, accesses=[*_joined(sources), *_joined(targets)])


def _joined(rows: list[Access]) -> list[Access]:
    """Make one access of evenly spaced rows of one buffer, which is quicker to check."""
    first, pitch = rows[0], rows[1].start - rows[0].start
    if pitch <= 0 or any(row != first._replace(start=first.start + i * pitch) for i, row in enumerate(rows)):
        return rows
    return [first._replace(dims=(*first.dims, (len(rows), pitch)))]
