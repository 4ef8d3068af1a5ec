"""Vector reductions: over pairs, blocks, repeats or a whole tensor."""

import numpy as np

from npusim.isa import rounding
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.dtypes import DataType
from npusim.isa.enums import ReduceOrder
from npusim.isa.op import Memory, Tensor, ceil_div
from npusim.isa.operands import Mask, need_range
from npusim.isa.repeats import DENSE, Count, Extent, Sweep, emit_vector, masked
from npusim.isa.storage import Storage
from npusim.isa.table import instruction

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


def _extreme(values: np.ndarray, how: str, fields: tuple[str, ...]) -> np.ndarray:
    """Return the value and the index along the last axis, as wide as the data. An index alone takes 32 bits."""
    index = (values.argmax if how == "max" else values.argmin)(axis=-1, keepdims=True)
    if fields == ("index",):
        return index.astype(np.uint32)
    columns = {
        "value": np.take_along_axis(values, index, -1),
        "index": index.astype(f"u{values.itemsize}").view(values.dtype),
    }
    return np.concatenate([columns[field] for field in fields], axis=-1)


@instruction("block_reduce_sum block_reduce_max block_reduce_min")
def block_reduce(
    ctx: Context, dst: Tensor, src: Tensor, repeat: int, mask: Mask, dst_rep_stride: int, src_blk_stride: int,
    src_rep_stride: int, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = masked(mask, repeat, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    _reduce_groups(ctx, "block", dst, src, extent, dst_rep_stride)


@instruction("pair_reduce_sum")
def pair_reduce_sum(
    ctx: Context, dst: Tensor, src: Tensor, repeat_time: int, mask: Mask, dst_rep_stride: int, src_blk_stride: int,
    src_rep_stride: int, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = masked(mask, repeat_time, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    _reduce_groups(ctx, "pair", dst, src, extent, dst_rep_stride)


@instruction("whole_reduce_sum")
def whole_reduce_sum(
    ctx: Context, dst: Tensor, src: Tensor, mask: Mask, repeat_time: int, dst_rep_stride: int, src_blk_stride: int,
    src_rep_stride: int, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = masked(mask, repeat_time, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    _reduce_groups(ctx, "repeat", dst, src, extent, dst_rep_stride)


@instruction("whole_reduce_max whole_reduce_min")
def whole_reduce_extreme(
    ctx: Context, dst: Tensor, src: Tensor, mask: Mask, repeat_time: int, dst_rep_stride: int, src_blk_stride: int,
    src_rep_stride: int, order: ReduceOrder = ReduceOrder.ORDER_VALUE_INDEX, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = masked(mask, repeat_time, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    _reduce_groups(ctx, "repeat", dst, src, extent, dst_rep_stride, _FIELDS[order])


@instruction("repeat_reduce_sum")
def repeat_reduce_sum(
    ctx: Context, dst: Tensor, src: Tensor, repeat_time: int, mask: Mask, dst_blk_stride: int, src_blk_stride: int,
    dst_rep_stride: int, src_rep_stride: int, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = masked(mask, repeat_time, [DENSE, (src_blk_stride, src_rep_stride)], is_set_mask)
    _reduce_groups(ctx, "repeat", dst, src, extent, dst_rep_stride)


def _reduce_groups(
    ctx: Context, group: str, dst: Tensor, src: Tensor, extent: Extent, dst_stride: int,
    fields: tuple[str, ...] = ("value",),
) -> None:  # fmt: skip
    """Reduce each pair, block or repeat. `dst_stride` counts the results of one repeat."""
    name, how, dtype = ctx.name, ctx.name.rpartition("_")[2], src.dtype
    need_same_dtype(name, dst, src)
    need_memory(name, (Memory.UB,), dst)
    need_range(name, 0, 65535, dst_rep_stride=dst_stride)
    sweep = Sweep(ctx, name, extent, dtype, 65535)
    source = sweep.operand(src, 1)
    members = {"pair": 2, "block": dtype.per_block, "repeat": sweep.width}[group]
    group_bytes = 4 if fields == ("index",) else dtype.bytes(len(fields))
    result_bytes = sweep.width // members * group_bytes
    need_aligned(name, dst, to=min(32, result_bytes))
    # Groups past the last active lane are not written.
    groups = ceil_div(sum(sweep.runs[-1]), members) if sweep.runs else 0
    pitch = dst_stride * result_bytes
    targets = [dst.access(True, groups * group_bytes, (sweep.whole, pitch))] if sweep.whole else []
    if sweep.tail:
        targets.append(
            dst.access(True, ceil_div(sweep.tail, members) * group_bytes, (1, 0), offset=sweep.whole * pitch)
        )
    saturate = ctx.chip.vector.saturates

    def execute(storage: Storage, *_: object) -> None:
        values = source.read_repeats(storage, _INACTIVE[how]).reshape(storage.lanes, sweep.repeats, -1, members)
        result = _tree_sum(values, dtype, saturate) if how == "sum" else _extreme(values, how, fields)
        raw = np.ascontiguousarray(result).reshape(storage.lanes, sweep.repeats, -1).view(np.uint8)
        first = 0
        for target in targets:
            storage.write(target, raw[:, first : first + target.bursts, : target.burst])
            first += target.bursts

    unit = f"{group}_{'sum' if how == 'sum' else 'max'}"
    emit_vector(ctx, name, unit, dtype, sweep.repeats, execute, reads=[source], accesses=targets, flops=sweep.elements)


@instruction("reduce_sum", "count")
def reduce_sum_count(ctx: Context, dst: Tensor, src: Tensor, shared_tmp_buffer: Tensor, count: int) -> None:
    _reduce_all(ctx, dst, src, shared_tmp_buffer, Count(count), False)


@instruction("reduce_sum", "repeats")
def reduce_sum_repeats(
    ctx: Context, dst: Tensor, src: Tensor, shared_tmp_buffer: Tensor, mask: Mask, repeat_time: int, src_rep_stride: int
) -> None:
    _reduce_all(ctx, dst, src, shared_tmp_buffer, masked(mask, repeat_time, [DENSE, (1, src_rep_stride)]), False)


@instruction("reduce_max reduce_min", "count")
def reduce_extreme_count(
    ctx: Context, dst: Tensor, src: Tensor, shared_tmp_buffer: Tensor, count: int, cal_index: bool = False
) -> None:
    _reduce_all(ctx, dst, src, shared_tmp_buffer, Count(count), cal_index)


@instruction("reduce_max reduce_min", "repeats")
def reduce_extreme_repeats(
    ctx: Context, dst: Tensor, src: Tensor, shared_tmp_buffer: Tensor, mask: Mask, repeat_time: int,
    src_rep_stride: int, cal_index: bool = False,
) -> None:  # fmt: skip
    _reduce_all(ctx, dst, src, shared_tmp_buffer, masked(mask, repeat_time, [DENSE, (1, src_rep_stride)]), cal_index)


def _reduce_all(ctx: Context, dst: Tensor, src: Tensor, work: Tensor, extent: Extent, with_index: bool) -> None:
    """Reduce a whole tensor: each repeat first, then the repeats' results, which pass through `work`."""
    name, how, dtype, saturate = ctx.name, ctx.name.rpartition("_")[2], src.dtype, ctx.chip.vector.saturates
    need_same_dtype(name, dst, src)
    need_memory(name, (Memory.UB,), dst, work)
    need_aligned(name, dst, to=dtype.bytes(1 if how == "sum" else 2))
    sweep = Sweep(ctx, name, extent, dtype, 65535, max_repeats=4095)
    source = sweep.operand(src, 1)
    # A core with its own accumulator register adds the repeats' sums one after another.
    accumulates = how == "sum" and isinstance(extent, Count) and not ctx.chip.coupled
    target = dst.access(True, dtype.bytes(1 + with_index))
    scratch = [] if accumulates else [work.access(True, dtype.bytes(sweep.repeats * (1 if how == "sum" else 2)))]

    def execute(storage: Storage, *_: object) -> None:
        values = source.read_repeats(storage, _INACTIVE[how])
        if how != "sum":
            result = _extreme(values.reshape(storage.lanes, -1), how, ("value", "index")[: 1 + with_index])
        elif accumulates:
            total = np.add.accumulate(_tree_sum(values, dtype, saturate), axis=1)[:, -1:]
            result = rounding.finish(total, dtype, saturate)
        else:
            result = _tree_sum(_tree_sum(values, dtype, saturate), dtype, saturate)[:, None]
        for access in scratch:
            storage.view(access)[...] = storage.poison
        storage.write(target, np.ascontiguousarray(result).view(np.uint8))

    second_pass = 0 if accumulates or sweep.repeats <= 1 else ceil_div(sweep.repeats * 2, sweep.width)
    unit = "repeat_sum" if how == "sum" else "repeat_max"
    emit_vector(
        ctx, name, unit, dtype, sweep.repeats + second_pass, execute, reads=[source], accesses=[*scratch, target],
        flops=sweep.elements, passes=2 if accumulates else 1 + min(second_pass, 2),
    )  # fmt: skip
