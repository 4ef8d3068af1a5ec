"""Vector reductions: over pairs, blocks, repeats or a whole tensor."""

from typing import Annotated

import numpy as np

from npusim.errors import Fault
from npusim.isa import masks, rounding
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.dtypes import DataType, float32
from npusim.isa.enums import HardEvent, ReduceOrder
from npusim.isa.op import Access, Memory, Op, Pipe, Tensor, ceil_div, round_up
from npusim.isa.operands import Mask, Range, UInt8, UInt16
from npusim.isa.repeats import (
    DENSE,
    Count,
    ElementCount,
    Extent,
    Operand,
    Repeats,
    Sweep,
    emit_library_flags,
    emit_vector,
    need_scratch,
    sweep_of,
)
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait
from npusim.isa.vector_registers import read_register

ManyRepeats = Annotated[int, Range(0, 2**31 - 1)]  # the library splits them into instructions of 255
_SCALAR_WRITES_RESULT = (HardEvent.V_S, HardEvent.S_V, HardEvent.S_MTE3)
_INACTIVE = {"sum": 0.0, "max": -np.inf, "min": np.inf}
_FIELDS = {
    ReduceOrder.ORDER_VALUE_INDEX: ("value", "index"),
    ReduceOrder.ORDER_INDEX_VALUE: ("index", "value"),
    ReduceOrder.ORDER_ONLY_VALUE: ("value",),
    ReduceOrder.ORDER_ONLY_INDEX: ("index",),
}


def _tree_sum(values: np.ndarray, dtype: DataType, saturate: bool) -> np.ndarray:
    """Add adjacent pairs along the last axis, rounding at each level."""
    while values.shape[-1] > 1:
        wide = rounding.widen(values)
        if wide.shape[-1] % 2:
            wide = np.concatenate([wide, np.zeros_like(wide[..., :1])], axis=-1)
        values = rounding.finish(wide[..., 0::2] + wide[..., 1::2], dtype, saturate)
    return values[..., 0]


def _extreme(values: np.ndarray, how: str, dtype: DataType, saturate: bool) -> np.ndarray:
    wide = rounding.widen(values)
    return rounding.finish((wide.max if how == "max" else wide.min)(axis=-1), dtype, saturate)


def _place_of_extreme(values: np.ndarray, how: str) -> np.ndarray:
    """The first of equal values wins."""
    return np.asarray((values.argmax if how == "max" else values.argmin)(axis=-1))


def _keep_extreme(storage: Storage, values: np.ndarray, how: str) -> None:
    """Note what a reduction saw. Few kernels ask for its extreme, so that is found only then."""
    storage.registers.pop("min" if how == "max" else "max", None)
    storage.registers[how] = values.reshape(storage.lanes, -1)


def _as_element(index: np.ndarray, dtype: DataType) -> np.ndarray:
    """An index is stored as an unsigned integer, in the place of an element."""
    return index.astype(f"u{dtype.sizeof()}").view(dtype.numpy)


@instruction("block_reduce_sum", unit="block_sum")
@instruction("block_reduce_max block_reduce_min", unit="block_max")
def block_reduce(
    ctx: Context, dst: Tensor, src: Tensor, repeat: UInt8, mask: Mask, dst_rep_stride: UInt16,
    src_blk_stride: UInt16, src_rep_stride: UInt16, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = Repeats(mask, repeat, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    _reduce_groups(ctx, "block", dst, src, extent, dst_rep_stride)


@instruction("pair_reduce_sum", unit="pair_sum")
def pair_reduce_sum(
    ctx: Context, dst: Tensor, src: Tensor, repeat_time: UInt8, mask: Mask, dst_rep_stride: UInt16,
    src_blk_stride: UInt16, src_rep_stride: UInt16, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = Repeats(mask, repeat_time, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    _reduce_groups(ctx, "pair", dst, src, extent, dst_rep_stride)


@instruction("whole_reduce_sum", unit="repeat_sum")
def whole_reduce_sum(
    ctx: Context, dst: Tensor, src: Tensor, mask: Mask, repeat_time: UInt8, dst_rep_stride: UInt16,
    src_blk_stride: UInt16, src_rep_stride: UInt16, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = Repeats(mask, repeat_time, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    _reduce_groups(ctx, "repeat", dst, src, extent, dst_rep_stride)


@instruction("whole_reduce_max whole_reduce_min", unit="repeat_max")
def whole_reduce_extreme(
    ctx: Context, dst: Tensor, src: Tensor, mask: Mask, repeat_time: UInt8, dst_rep_stride: UInt16,
    src_blk_stride: UInt16, src_rep_stride: UInt16, order: ReduceOrder = ReduceOrder.ORDER_VALUE_INDEX,
    is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = Repeats(mask, repeat_time, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    if ctx.version == 200 and len(_FIELDS[order]) == 1:
        message = f"{ctx.name}: the {ctx.chip.name} has no {order.name}, and would write an index and then a value"
        raise Fault("unsupported", f"{message}; use ORDER_VALUE_INDEX or ORDER_INDEX_VALUE")
    _reduce_groups(ctx, "repeat", dst, src, extent, dst_rep_stride, _FIELDS[order])


@instruction("repeat_reduce_sum", unit="repeat_sum")
def repeat_reduce_sum(
    ctx: Context, dst: Tensor, src: Tensor, repeat_time: UInt8, mask: Mask, dst_blk_stride: int, src_blk_stride: UInt16,
    dst_rep_stride: UInt16, src_rep_stride: UInt16, is_set_mask: bool = True,
) -> None:  # fmt: skip
    if dst_blk_stride > 1:
        masks.warn_of_unused(ctx, "dst_blk_stride", "a repeat has one result")
    extent = Repeats(mask, repeat_time, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    _reduce_groups(ctx, "repeat", dst, src, extent, dst_rep_stride)


def _active_groups(runs: masks.Runs, members: int) -> list[tuple[int, int]]:
    """Return the ranges of groups that have an active lane, each from its first to just past its last."""
    ranges: list[tuple[int, int]] = []
    for lane, lanes in runs:
        first = lane // members
        if ranges and first <= ranges[-1][1]:
            first = ranges.pop()[0]
        ranges.append((first, ceil_div(lane + lanes, members)))
    return ranges


def _reduce_groups(
    ctx: Context, group: str, dst: Tensor, src: Tensor, extent: Extent, dst_stride: int,
    fields: tuple[str, ...] = ("value",),
) -> None:  # fmt: skip
    """Reduce each pair, block or repeat that has an active lane. `dst_stride` counts the results of one repeat."""
    name, how, dtype, saturate = ctx.name, ctx.name.rpartition("_")[2], src.dtype, ctx.chip.vector.saturates
    need_same_dtype(name, dst, src)
    need_memory(name, (Memory.UB,), dst)
    sweep = sweep_of(ctx, extent, dtype)
    source = sweep.operand(src, 1)
    members = {"pair": 2, "block": dtype.per_block, "repeat": sweep.width}[group]
    group_bytes = 4 if fields == ("index",) else dtype.bytes(len(fields))
    result_bytes = sweep.width // members * group_bytes
    need_aligned(name, dst, to=min(32, result_bytes))
    pitch = dst_stride * result_bytes
    # Each is a first repeat, a first byte of its results, and the access that writes from there on.
    targets: list[tuple[int, int, Access]] = []
    for repeat, repeats, runs in (0, sweep.whole, sweep.runs), (sweep.whole, bool(sweep.tail), ((0, sweep.tail),)):
        for first, stop in _active_groups(runs, members) if repeats else ():
            byte, size = first * group_bytes, (stop - first) * group_bytes
            targets.append((repeat, byte, dst.access(True, size, (int(repeats), pitch), offset=repeat * pitch + byte)))
    for repeat, _, target in targets:
        if repeat == 0:  # no repeat comes after the tail
            source.need_read_before(ctx, target)

    def results(storage: Storage) -> np.ndarray:
        values = source.read_repeats(storage, _INACTIVE[how]).reshape(storage.lanes, sweep.repeats, -1, members)
        if how == "sum":
            return _tree_sum(values, dtype, saturate)
        if group == "repeat":
            _keep_extreme(storage, values, how)
        if fields == ("value",):
            return _extreme(values, how, dtype, saturate)
        lanes = np.concatenate([np.arange(first, first + length) for first, length in sweep.runs])
        index = lanes[_place_of_extreme(values[..., lanes], how)]
        if fields == ("index",):
            return index.astype(np.uint32)
        columns = {"value": _extreme(values, how, dtype, saturate), "index": _as_element(index, dtype)}
        return np.concatenate([columns[field] for field in fields], axis=-1)

    def execute(storage: Storage, *_: object) -> None:
        raw = np.ascontiguousarray(results(storage)).view(np.uint8)
        for repeat, byte, target in targets:
            storage.write(target, raw[:, repeat : repeat + target.bursts, byte : byte + target.burst])

    writes = [target for *_, target in targets]
    ctx.sets = ("extreme",) if how != "sum" and group == "repeat" else ()
    emit_vector(ctx, dtype, sweep.repeats, execute, reads=[source], accesses=writes, flops=sweep.elements)


@instruction("reduce_sum", "count", unit="repeat_sum")
def reduce_sum_count(ctx: Context, dst: Tensor, src: Tensor, shared_tmp_buffer: Tensor, count: ElementCount) -> None:
    if ctx.version == 200:
        _reduce_in_passes(ctx, dst, src, shared_tmp_buffer, Count(count), False)
    else:
        need_same_dtype(ctx.name, dst, src, shared_tmp_buffer)
        _accumulate(ctx, dst, src, count)


@instruction("reduce_sum", "repeats", unit="repeat_sum")
def reduce_sum_repeats(
    ctx: Context, dst: Tensor, src: Tensor, shared_tmp_buffer: Tensor, mask: Mask, repeat_time: ManyRepeats,
    src_rep_stride: UInt16,
) -> None:  # fmt: skip
    extent = Repeats(mask, repeat_time, [DENSE, (1, src_rep_stride)])
    _reduce_in_passes(ctx, dst, src, shared_tmp_buffer, extent, False)


@instruction("reduce_max reduce_min", "count", unit="repeat_max")
def reduce_extreme_count(
    ctx: Context, dst: Tensor, src: Tensor, shared_tmp_buffer: Tensor, count: ElementCount, cal_index: bool = False
) -> None:
    _reduce_in_passes(ctx, dst, src, shared_tmp_buffer, Count(count), cal_index)


@instruction("reduce_max reduce_min", "repeats", unit="repeat_max")
def reduce_extreme_repeats(
    ctx: Context, dst: Tensor, src: Tensor, shared_tmp_buffer: Tensor, mask: Mask, repeat_time: ManyRepeats,
    src_rep_stride: UInt16, cal_index: bool = False,
) -> None:  # fmt: skip
    extent = Repeats(mask, repeat_time, [DENSE, (1, src_rep_stride)])
    _reduce_in_passes(ctx, dst, src, shared_tmp_buffer, extent, cal_index)


def _result_access(ctx: Context, dst: Tensor, elements: int) -> Access:
    need_memory(ctx.name, (Memory.UB,), dst)
    need_aligned(ctx.name, dst, to=dst.dtype.bytes(elements))
    return dst.access(True, dst.dtype.bytes(elements))


def _accumulate(ctx: Context, dst: Tensor, src: Tensor, count: int) -> None:
    """Add the repeats' sums one after another in a register, which the scalar unit then stores."""
    dtype, saturate, target = src.dtype, ctx.chip.vector.saturates, _result_access(ctx, dst, 1)
    if not count:
        return
    sweep = sweep_of(ctx, Count(count), dtype)
    source = sweep.operand(src, 1)

    def execute(storage: Storage, *_: object) -> None:
        total = np.add.accumulate(_tree_sum(source.read_repeats(storage, 0), dtype, saturate), axis=1)[:, -1:]
        total = storage.registers["sum"] = np.ascontiguousarray(rounding.finish(total, dtype, saturate))
        storage.write(target, total.view(np.uint8))

    ctx.sets = ("sum",)
    emit_vector(ctx, dtype, sweep.repeats, execute, reads=[source], accesses=[target], flops=count, passes=2)
    emit_library_flags(ctx, *_SCALAR_WRITES_RESULT)


def _reduce_in_passes(ctx: Context, dst: Tensor, src: Tensor, work: Tensor, extent: Extent, with_index: bool) -> None:
    """Reduce each repeat, and then the repeats' results, which pass through `work`. A count's tail joins last."""
    name, how, dtype, saturate = ctx.name, ctx.name.rpartition("_")[2], src.dtype, ctx.chip.vector.saturates
    need_same_dtype(name, dst, src, work)
    need_memory(name, (Memory.UB,), work)
    need_aligned(name, work)
    target = _result_access(ctx, dst, 1 + with_index)
    if extent[0] in (0, (0,), (0, 0)):
        return
    if ctx.depend_on("counter_mask").counter_mask:
        message = f"{name} sets masks of lanes for its passes, which the chip takes for counts"
        raise Fault("out_of_bounds", f"{message}: {masks.COUNTER_MODE}. Call set_mask_norm first")
    sweep = sweep_of(ctx, extent, dtype)
    source = sweep.operand(src, 1)
    scratch = _scratch(ctx, work, source, how, with_index)
    # An index counts the elements that the stride skips, too.
    if with_index and sweep.elements and (source.index[-1] - src.address // dtype.sizeof()) >> dtype.bits:
        ctx.warnings.append(("out_of_bounds", f"{name} of {dtype} has 16 bits for its index, which wraps past 65535"))

    def results(storage: Storage) -> list[np.ndarray]:
        if how == "sum":
            sums = _tree_sum(source.read_repeats(storage, 0), dtype, saturate)
            if sweep.whole and sweep.tail:
                sums = np.stack([_tree_sum(sums[:, :-1], dtype, saturate), sums[:, -1]], axis=1)
            return [_tree_sum(sums, dtype, saturate)]
        values = source.read(storage)
        index = source.index[_place_of_extreme(values, how)] - src.address // dtype.sizeof()
        return [_extreme(values, how, dtype, saturate), _as_element(index, dtype)][: 1 + with_index]

    def execute(storage: Storage, *_: object) -> None:
        result = np.stack(results(storage), axis=1)
        if how != "sum":
            _keep_extreme(storage, result[:, :1], how)
        for access in scratch:
            storage.view(access)[...] = storage.poison
        storage.write(target, result.view(np.uint8))

    ctx.sets = () if how == "sum" else ("extreme",)
    second_pass = ceil_div(sweep.repeats * 2, sweep.width) if sweep.repeats > 1 else 0
    emit_vector(
        ctx, dtype, sweep.repeats + second_pass, execute,
        reads=[source], accesses=[*scratch, target], flops=sweep.elements, passes=1 + min(second_pass, 2),
    )  # fmt: skip
    if sweep.repeats:
        _end_passes(ctx, sweep, how, with_index, counted=isinstance(extent, Count))


def _scratch(ctx: Context, work: Tensor, source: Operand, how: str, with_index: bool) -> list[Access]:
    """Return what the passes write in `work`. They keep their results apart if an index has to be traced back."""
    sweep, dtype = source.sweep, work.dtype
    per_repeat, repeats = 1 if how == "sum" else 2, sweep.whole or sweep.repeats
    elements = results = per_repeat * repeats
    while with_index and results > 2:
        results = 2 * ceil_div(results, sweep.width)
        elements = round_up(elements, dtype.per_block) + results
    if sweep.whole and sweep.tail:
        elements = max(elements, 2)
    elif with_index and repeats == 1:
        return []
    need_scratch(ctx, "shared_tmp_buffer", work, elements)
    step = dtype.bytes(per_repeat)
    source.need_read_before(ctx, work.access(True, step, (repeats, step)))
    return [work.access(True, dtype.bytes(elements))]


def _end_passes(ctx: Context, sweep: Sweep, how: str, with_index: bool, counted: bool) -> None:
    """Leave the mask of the last pass, and set the flags around the scalar unit's store of the result."""
    width, by_scalar = sweep.width, True
    if sweep.whole and sweep.tail:
        ctx.set_modes(mask=2)
    elif sweep.repeats == 1:
        by_scalar = not with_index
        if counted:
            ctx.set_modes(mask=masks.to_register(ctx, sweep.elements))
    elif how == "sum":
        by_scalar = sweep.repeats <= width
        ctx.set_modes(mask=(sweep.repeats, 0) if by_scalar else ceil_div(sweep.repeats, width))
    else:
        pairs = sweep.repeats if with_index else ceil_div(sweep.repeats, width // 2)
        while pairs > width // 2:
            pairs = ceil_div(pairs, width // 2)
        high, low = divmod(4**pairs // 3, 2**64)  # every other lane, since values and indices alternate
        ctx.set_modes(mask=(low, high))
    if by_scalar:
        emit_library_flags(ctx, *_SCALAR_WRITES_RESULT)
    elif counted and how == "sum":
        emit_library_flags(ctx, HardEvent.V_S)


@instruction("get_acc_val", traits=Trait.DATA_DEPENDENT, reads_back=float32, only_in=220)
def accumulated_sum(ctx: Context) -> None:
    """The result of the last reduce_sum with a count."""
    read_register(ctx, "sum")


@instruction("get_reduced_extreme", op_name="get_reduce_max_min_count", traits=Trait.DATA_DEPENDENT, reads_back=float32)
def reduced_extreme(ctx: Context, wants_index: bool) -> None:
    """The extreme over all repeats of the last maximum or minimum, or the number of its lane among them."""
    unset = f"{ctx.name} needs a reduction to a maximum or a minimum first"

    def execute(storage: Storage, *_: object) -> np.ndarray:
        how = "max" if "max" in storage.registers else "min"
        values = storage.register(how, unset)
        index = _place_of_extreme(values, how)
        return np.asarray(index if wants_index else values[np.arange(storage.lanes), index], np.float32)

    ctx.uses = ("extreme",)
    ctx.emit(Op(ctx.name, Pipe.S, execute=execute))
