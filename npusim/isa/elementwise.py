"""Vector instructions that work lane by lane: arithmetic and casts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.isa import rounding
from npusim.isa.context import Context, need_same_dtype
from npusim.isa.dtypes import float16, float32, int4, int32, pack, unpack
from npusim.isa.enums import RoundMode
from npusim.isa.op import Addresses, Lanes, Tensor
from npusim.isa.operands import Data, Mask
from npusim.isa.repeats import (
    Count,
    Extent,
    Operand,
    RepeatParams,
    Sweep,
    emit_vector,
    masked,
    overlap_fault,
    strides_of,
)
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait
from npusim.isa.vector_structures import CopyRepeatParams


class Arithmetic(NamedTuple):
    """`function` takes the sources, then the scalar if there is one, then the old destination if it is read."""

    unit: str
    function: Callable[..., np.ndarray]
    reads_dst: bool = False
    approximate: bool = False
    can_accumulate: bool = False  # a repeat may read what the one before it wrote
    can_widen: bool = False  # float16 sources may go into a float32 destination


def _relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0)


_BINARY = {
    "add": Arithmetic("add", np.add, can_accumulate=True),
    "sub": Arithmetic("sub", np.subtract, can_accumulate=True),
    "mul": Arithmetic("mul", np.multiply, can_accumulate=True),
    "div": Arithmetic("div", np.divide),
    "max": Arithmetic("max", np.maximum, can_accumulate=True),
    "min": Arithmetic("min", np.minimum, can_accumulate=True),
    "bitwise_and": Arithmetic("and", np.bitwise_and),
    "bitwise_or": Arithmetic("or", np.bitwise_or),
    "add_relu": Arithmetic("add_relu", lambda x, y: _relu(x + y), can_accumulate=True),
    "sub_relu": Arithmetic("sub_relu", lambda x, y: _relu(x - y), can_accumulate=True),
    "mul_add_dst": Arithmetic("mul_add_dst", lambda x, y, d: x * y + d, reads_dst=True, can_widen=True),
    "fused_mul_add": Arithmetic("fused_mul_add", lambda x, y, d: x * d + y, reads_dst=True),
    "fused_mul_add_relu": Arithmetic("fused_mul_add", lambda x, y, d: _relu(x * d + y), reads_dst=True),
}
_WITH_SCALAR = {
    "adds": Arithmetic("adds", np.add),
    "muls": Arithmetic("muls", np.multiply),
    "maxs": Arithmetic("maxs", np.maximum),
    "mins": Arithmetic("mins", np.minimum),
    "leaky_relu": Arithmetic("leaky_relu", lambda x, slope: np.where(x < 0, x * slope, x)),
    "shift_left": Arithmetic("shift", np.left_shift),
    "shift_right": Arithmetic("shift", np.right_shift),
    "axpy": Arithmetic("axpy", lambda x, a, d: x * a + d, reads_dst=True, can_widen=True),
}
_UNARY = {
    "abs": Arithmetic("abs", np.abs),
    "relu": Arithmetic("relu", _relu),
    "exp": Arithmetic("exp", np.exp),
    "ln": Arithmetic("ln", np.log),
    "sqrt": Arithmetic("sqrt", np.sqrt),
    "rsqrt": Arithmetic("rsqrt", lambda x: 1 / np.sqrt(x), approximate=True),
    "reciprocal": Arithmetic("reciprocal", lambda x: 1 / x, approximate=True),
    "bitwise_not": Arithmetic("not", np.invert),
}
_MOVES = {
    "copy": Arithmetic("copy", lambda x: x),
    "duplicate": Arithmetic("duplicate", lambda scalar: scalar),
}
SELECT_SPARE_BYTES = 8192
ARITHMETIC = _BINARY | _WITH_SCALAR | _UNARY | _MOVES


def check_overlap(target: Operand, sources: list[Operand], may_chain: bool = False) -> bool:
    """Refuse the overlaps that the chip leaves undefined. Return whether a repeat reads an earlier one's result."""
    overlaps = {source.overlap_with(target): source for source in sources}
    for overlap, source in overlaps.items():
        if overlap == "another lane" or (overlap and not may_chain):
            raise overlap_fault(target.sweep.name, overlap, source.extent, target.extent)
    return "an earlier repeat" in overlaps


def _arithmetic(ctx: Context, dst: Tensor, sources: tuple[Tensor, ...], extent: Extent) -> None:
    """Run an entry of ARITHMETIC. Its scalar, if it has one, is a data operand."""
    name, entry, vector = ctx.name, ARITHMETIC[ctx.name], ctx.chip.vector
    widens = entry.can_widen and (dst.dtype, sources[0].dtype) == (float32, float16)
    need_same_dtype(name, *sources, *(() if widens else (dst,)))
    sweep = Sweep(ctx, name, extent, dst.dtype, 4095 if name == "copy" else 255)
    target = sweep.operand(dst, 0)
    operands = [sweep.operand(source, place) for place, source in enumerate(sources, 1)]
    may_chain = entry.can_accumulate and 0 in (target.repeat_stride, operands[-1].repeat_stride)
    chained = check_overlap(target, operands, may_chain)
    per_repeat = max(1, sweep.elements // max(1, sweep.whole) if not sweep.tail else sweep.width)
    one_by_one = chained or (entry.reads_dst and target.repeat_stride == 0)
    parts = [slice(i, i + per_repeat) for i in range(0, sweep.elements, per_repeat)] if one_by_one else [None]
    scalar_dtype = sources[0].dtype if sources else dst.dtype

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        for part in parts:
            values = [operand.read(storage, part) for operand in operands]
            values += [storage.column(scalar, scalar_dtype) for scalar in data]
            if entry.reads_dst:
                values.append(target.read(storage, part))
            if name in _MOVES:
                target.write(storage, values[0], part)
                continue
            result = entry.function(*map(rounding.widen, values))
            if entry.approximate:
                result = rounding.keep_mantissa_bits(result, vector.approximation_bits)
            target.write(storage, rounding.finish(result, dst.dtype, vector.saturates), part)

    reads = [*operands, target] if entry.reads_dst else operands
    flops = 0 if name in _MOVES else sweep.elements * (1 + entry.reads_dst)
    emit_vector(ctx, name, entry.unit, dst.dtype, sweep.repeats, execute, writes=[target], reads=reads, flops=flops)


@instruction(_UNARY, "count", traits=Trait.LANEWISE)
def unary_count(ctx: Context, dst: Tensor, src: Tensor, count: int, is_set_mask: bool = True) -> None:
    _arithmetic(ctx, dst, (src,), Count(count))


@instruction(_UNARY, "repeats")
def unary_repeats(
    ctx: Context, dst: Tensor, src: Tensor, mask: Mask, repeat_times: int,
    repeat_params: RepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _arithmetic(ctx, dst, (src,), masked(mask, repeat_times, strides_of(repeat_params), is_set_mask))


@instruction(_BINARY, "count", traits=Trait.LANEWISE)
def binary_count(ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, count: int, is_set_mask: bool = True) -> None:
    _arithmetic(ctx, dst, (src0, src1), Count(count))


@instruction(_BINARY, "repeats")
def binary_repeats(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, mask: Mask, repeat_times: int,
    repeat_params: RepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _arithmetic(ctx, dst, (src0, src1), masked(mask, repeat_times, strides_of(repeat_params), is_set_mask))


@instruction(_WITH_SCALAR, "count", traits=Trait.LANEWISE)
def with_scalar_count(
    ctx: Context, dst: Tensor, src: Tensor, scalar: Data, count: int, is_set_mask: bool = True
) -> None:
    _arithmetic(ctx, dst, (src,), Count(count))


@instruction(_WITH_SCALAR, "repeats")
def with_scalar_repeats(
    ctx: Context, dst: Tensor, src: Tensor, scalar: Data, mask: Mask, repeat_times: int,
    repeat_params: RepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _arithmetic(ctx, dst, (src,), masked(mask, repeat_times, strides_of(repeat_params), is_set_mask))


@instruction("duplicate", "count", traits=Trait.LANEWISE)
def duplicate_count(ctx: Context, dst: Tensor, scalar: Data, count: int) -> None:
    _arithmetic(ctx, dst, (), Count(count))


@instruction("duplicate", "repeats")
def duplicate_repeats(
    ctx: Context, dst: Tensor, scalar: Data, mask: Mask, repeat_times: int, dst_block_stride: int,
    dst_repeat_stride: int, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _arithmetic(ctx, dst, (), masked(mask, repeat_times, [(dst_block_stride, dst_repeat_stride)], is_set_mask))


@instruction("copy", traits=Trait.LANEWISE)
def copy(
    ctx: Context, dst: Tensor, src: Tensor, mask: Mask, repeat_time: int, repeat_params: CopyRepeatParams,
    is_set_mask: bool = True,
) -> None:  # fmt: skip
    p = repeat_params
    strides = (p.dst_stride, p.dst_repeat_size), (p.src_stride, p.src_repeat_size)
    _arithmetic(ctx, dst, (src,), masked(mask, repeat_time, strides, is_set_mask))


@instruction("cast", "count", traits=Trait.CONVERTS)
def cast_count(
    ctx: Context, dst: Tensor, src: Tensor, round_mode: RoundMode, count: int, is_set_mask: bool = True
) -> None:
    _cast(ctx, dst, src, round_mode.rounding, Count(count))


@instruction("cast", "repeats")
def cast_repeats(
    ctx: Context, dst: Tensor, src: Tensor, round_mode: RoundMode, mask: Mask, repeat_times: int,
    repeat_params: RepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _cast(ctx, dst, src, round_mode.rounding, masked(mask, repeat_times, strides_of(repeat_params), is_set_mask))


def _cast(ctx: Context, dst: Tensor, src: Tensor, mode: str, extent: Extent) -> None:
    name, vector = "cast", ctx.chip.vector
    modes = vector.casts.get(src.dtype.name, {}).get(dst.dtype.name)
    if modes is None:
        targets = ", ".join(vector.casts.get(src.dtype.name, ())) or "nothing"
        raise Fault(
            "unsupported", f"the {ctx.chip.name} cannot cast {src.dtype} to {dst.dtype}; it casts it to {targets}"
        )
    if mode not in modes:
        choices = ", ".join(f"CAST_{known.upper()}" for known in modes)
        raise Fault("unsupported", f"a cast of {src.dtype} to {dst.dtype} on the {ctx.chip.name} takes {choices}")
    widest = max(dst.dtype, src.dtype, key=lambda dtype: dtype.bits)
    sweep = Sweep(ctx, name, extent, widest)
    target, source = sweep.operand(dst, 0), sweep.operand(src, 1)
    check_overlap(target, [source])
    if int4 in (dst.dtype, src.dtype) and not (target.contiguous and source.contiguous and sweep.elements % 2 == 0):
        raise Fault("unsupported", "a cast to or from int4 needs an even number of consecutive elements")

    def execute(storage: Storage, *_: object) -> None:
        values = unpack(storage.view(source.accesses(False)[0]), int4) if src.dtype is int4 else source.read(storage)
        if (src.dtype, dst.dtype) == (int32, float16):
            if "deq_scale" not in storage.registers:
                raise Fault(
                    "uninitialized", "a cast of int32 to float16 multiplies by the scale of set_deq_scale; set it first"
                )
            result = rounding.finish(
                values * storage.registers["deq_scale"].astype(np.float64), float16, vector.saturates
            )
        else:
            result = rounding.convert(values, dst.dtype, mode, vector.saturates)
        if dst.dtype is int4:
            storage.write(target.accesses(True)[0], pack(result, int4))
        else:
            target.write(storage, result)

    emit_vector(ctx, name, name, widest, sweep.repeats, execute, writes=[target], reads=[source], flops=sweep.elements)
