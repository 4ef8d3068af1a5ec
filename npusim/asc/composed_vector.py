"""Vector calls that Huawei's library makes of several instructions."""

from collections.abc import Sequence

from npusim.asc.calls import issue, set_and_wait, when
from npusim.asc.tensors import LocalTensor
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.isa.context import isa_version
from npusim.isa.dtypes import DataType, float16, float32, int16, int32, int64, uint16
from npusim.isa.enums import HardEvent, PipeID
from npusim.isa.repeats import lanes_per_repeat
from npusim.isa.vector_structures import BinaryRepeatParams, BrcbRepeatParams, GatherRepeatParams, UnaryRepeatParams


def create_vec_index(
    dst: LocalTensor, first_value: float, count: int | Sequence[int] | None = None, repeat_times: int | None = None,
    dst_blk_stride: int = 1, dst_rep_stride: int = 8, *, mask: int | Sequence[int] | None = None,
) -> None:  # fmt: skip
    """Write `first_value` and the numbers after it. With `repeat_times`, the third argument is a mask."""
    if dst.dtype not in (int16, int32, float16, float32):
        raise Fault(
            "unsupported", f"create_vec_index does not take {dst.dtype}; it takes int16, int32, float16, float32"
        )
    lanes = count if mask is None else mask
    if repeat_times is not None and lanes is not None:
        _index_by_repeats(dst, first_value, lanes, repeat_times, dst_blk_stride, dst_rep_stride)
    elif count is None or isinstance(count, Sequence) or mask is not None:
        raise Fault("unsupported", "create_vec_index takes a count, or a mask and repeat_times")
    else:
        _index_by_count(dst, first_value, count)


def _index_by_count(dst: LocalTensor, first_value: float, count: int) -> None:
    """The scalar unit writes one block. Each further block, and then each further repeat, adds to the one before."""
    builder, per_block, width = current(), dst.dtype.per_block, lanes_per_repeat(dst.dtype)
    with builder.range(0, builder.binary("min", count, per_block)) as lane:
        dst.set_value(lane, _plus(first_value, lane, dst.dtype))
    set_and_wait(HardEvent.S_V)
    for step, stop in (per_block, builder.binary("min", count, width)), (width, count):
        with builder.range(step, stop, step) as start:
            lanes = builder.binary("min", step, stop - start)
            issue("adds", dst[start:], dst[start - step :], step, lanes, 1, UnaryRepeatParams())
            issue("pipe_barrier", PipeID.PIPE_V)


def _index_by_repeats(
    dst: LocalTensor, first_value: float, mask: int | Sequence[int], repeats: int, block_stride: int, repeat_stride: int
) -> None:
    """The scalar unit writes the first repeat. Each further one adds to the one before."""
    builder, per_block, width = current(), dst.dtype.per_block, lanes_per_repeat(dst.dtype)
    with when(repeats > 0), builder.range(0, width) as lane:
        if isinstance(mask, Sequence):
            low, high, *_ = (builder.cast(word, int64) for word in (*mask, 0))
            active = builder.choose(lane < 64, low, high) >> lane % 64 & 1
        else:
            active = lane < mask
        with when(active):
            place = lane // per_block * per_block * block_stride + lane % per_block
            dst.set_value(place, _plus(first_value, lane, dst.dtype))
    set_and_wait(HardEvent.S_V)
    pitch, strides = repeat_stride * per_block, UnaryRepeatParams(block_stride, block_stride)
    with builder.range(1, repeats) as repeat:
        issue("adds", dst[repeat * pitch :], dst[(repeat - 1) * pitch :], width, mask, 1, strides)
        issue("pipe_barrier", PipeID.PIPE_V)


def _plus(value: float, lane: int, dtype: DataType) -> float:
    builder, wide = current(), float32 if dtype.is_float() else int32
    return builder.cast(builder.cast(value, dtype), wide) + builder.cast(lane, wide)


def bilinear_interpolation(
    dst: LocalTensor, src0: LocalTensor, src0_offset: LocalTensor, src1: LocalTensor, mask: int | Sequence[int],
    h_repeat: int, repeat_mode: bool, dst_blk_stride: int, v_r_offset: int, v_repeat: int,
    shared_tmp_buffer: LocalTensor,
) -> None:  # fmt: skip
    """Gather repeats of eight blocks, weigh them, and sum each `h_repeat` of them into one of `v_repeat` results.

    `src1` has a weight for each block with `repeat_mode`, and else one for each repeat.
    """
    builder, width, repeats = current(), lanes_per_repeat(float16), h_repeat * v_repeat
    if {dst.dtype, src0.dtype, src1.dtype} != {float16}:
        raise Fault("unsupported", "bilinear_interpolation takes only float16")
    if isa_version(builder.chip) == 200:
        # The library adds the address of src0 to the offsets first.
        issue(
            "adds",
            shared_tmp_buffer.reinterpret_cast(int32),
            src0_offset.reinterpret_cast(int32),
            src0.address,
            8 * repeats,
        )
        issue("pipe_barrier", PipeID.PIPE_V)
        issue(
            "weigh_blocks",
            dst,
            src0,
            src0_offset,
            src1,
            mask,
            h_repeat,
            repeat_mode,
            dst_blk_stride,
            v_r_offset,
            v_repeat,
        )
        return
    products = shared_tmp_buffer.reinterpret_cast(float16)
    weights = products[repeats * width :]
    gathered, blocks = products.reinterpret_cast(uint16), src0.reinterpret_cast(uint16)
    issue("gatherb", gathered, blocks, src0_offset, repeats, GatherRepeatParams())
    issue("brcb", weights, src1, src1.size // 8, BrcbRepeatParams())
    issue("pipe_barrier", PipeID.PIPE_V)
    steps = BinaryRepeatParams(1, builder.choose(repeat_mode, 1, 0), 1, 8, builder.choose(repeat_mode, 8, 1), 8)
    issue("mul", products, weights, products, width, repeats, steps)
    issue("pipe_barrier", PipeID.PIPE_V)
    with when(h_repeat > 1), builder.range(0, v_repeat) as result:
        total = products[result * h_repeat * width :]
        issue("add", total, total[width:], total, mask, h_repeat - 1, BinaryRepeatParams(1, 1, 1, 0, 8, 0))
    issue("pipe_barrier", PipeID.PIPE_V)
    steps_out = UnaryRepeatParams(dst_blk_stride, 1, v_r_offset // float16.per_block, 8 * h_repeat)
    issue("adds", dst, products, 0, mask, v_repeat, steps_out)
