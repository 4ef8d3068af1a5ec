"""Vector instructions that work lane by lane: arithmetic and casts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.isa import masks, rounding
from npusim.isa.context import Context, need_same_dtype
from npusim.isa.dtypes import float16, float32, int4, int8, int16, int32, uint8, uint32
from npusim.isa.enums import RoundMode
from npusim.isa.op import Access, Addresses, Lanes, Memory, Tensor, ceil_div
from npusim.isa.operands import Data, Mask, UInt8, UInt16
from npusim.isa.overlaps import need_apart
from npusim.isa.repeats import (
    DENSE,
    Count,
    ElementCount,
    Extent,
    Operand,
    Repeats,
    Sweep,
    emit_vector,
    lanes_per_repeat,
    strides_of,
    sweep_of,
)
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait
from npusim.isa.vector_structures import BinaryRepeatParams, CopyRepeatParams, UnaryRepeatParams

SPARE_UB_BYTES = 8192  # at the top of UB, where Huawei's library keeps values of its own


class Arithmetic(NamedTuple):
    """The operands are the sources, then the scalar if there is one, then the old destination if it is read.

    `function` takes them. If there are `factors`, it takes their rounded product and the remaining operand instead.
    """

    unit: str
    function: Callable[..., np.ndarray]
    factors: tuple[int, int] | None = None
    estimated: bool = False  # `function` then takes the chip's approximation_bits too
    can_accumulate: bool = False  # a repeat's second source may be what the one before it wrote
    can_widen: bool = False  # float16 sources may go into a float32 destination

    @property
    def reads_dst(self) -> bool:
        return self.factors is not None


def _relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0)


def _add_relu(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return _relu(x + y)


def _checked_shift(bits: np.ndarray) -> np.ndarray:
    most = 8 * bits.itemsize
    if (wrong := bits[(bits < 0) | (bits > most)]).size:
        raise Fault("out_of_bounds", f"a shift of {bits.dtype} by {wrong[0]} bits is outside the range of 0 to {most}")
    return bits


def _shift_left(x: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """A signed type keeps its sign bit."""
    limits = np.iinfo(x.dtype)
    return np.asarray(x << _checked_shift(bits) & limits.max | x & limits.min)


_BINARY = {
    "add": Arithmetic("add", np.add, can_accumulate=True),
    "sub": Arithmetic("sub", np.subtract, can_accumulate=True),
    "mul": Arithmetic("mul", np.multiply, can_accumulate=True),
    "div": Arithmetic("div", np.divide),
    "max": Arithmetic("max", np.maximum, can_accumulate=True),
    "min": Arithmetic("min", np.minimum, can_accumulate=True),
    "bitwise_and": Arithmetic("and", np.bitwise_and),
    "bitwise_or": Arithmetic("or", np.bitwise_or),
    "add_relu": Arithmetic("add_relu", _add_relu, can_accumulate=True),
    "sub_relu": Arithmetic("sub_relu", lambda x, y: _relu(x - y), can_accumulate=True),
    "mul_add_dst": Arithmetic("mul_add_dst", np.add, factors=(0, 1), can_widen=True),
    "fused_mul_add": Arithmetic("fused_mul_add", np.add, factors=(0, 2)),
    "fused_mul_add_relu": Arithmetic("fused_mul_add", _add_relu, factors=(0, 2)),
}
_WITH_SCALAR = {
    "adds": Arithmetic("adds", np.add),
    "muls": Arithmetic("muls", np.multiply),
    "maxs": Arithmetic("maxs", np.maximum),
    "mins": Arithmetic("mins", np.minimum),
    "leaky_relu": Arithmetic("leaky_relu", lambda x, slope: np.where(x < 0, x * slope, x)),
    "shift_left": Arithmetic("shift", _shift_left),
    "shift_right": Arithmetic("shift", lambda x, bits: x >> _checked_shift(bits)),
    "axpy": Arithmetic("axpy", np.add, factors=(0, 1), can_widen=True),
}
_UNARY = {
    "abs": Arithmetic("abs", np.abs),
    "relu": Arithmetic("relu", _relu),
    "exp": Arithmetic("exp", np.exp),
    "ln": Arithmetic("ln", np.log),
    "sqrt": Arithmetic("sqrt", np.sqrt),
    "rsqrt": Arithmetic("rsqrt", lambda x, bits: rounding.estimate(x, 2, bits), estimated=True),
    "reciprocal": Arithmetic("reciprocal", lambda x, bits: rounding.estimate(x, 1, bits), estimated=True),
    "bitwise_not": Arithmetic("not", np.invert),
}
_MOVES = {
    "copy": Arithmetic("copy", lambda x: x),
    "duplicate": Arithmetic("duplicate", lambda scalar: scalar),
}
ARITHMETIC = _BINARY | _WITH_SCALAR | _UNARY | _MOVES


def _unit(name: str) -> str:
    return ARITHMETIC[name].unit


def need_spare_ub(ctx: Context) -> None:
    """Refuse a call whose library code uses the top of UB, if TPipe has handed that out."""
    if shortage := _spare_ub_shortage(ctx):
        ctx.report("capacity", shortage)


def spare_ub_writes(ctx: Context, size_bytes: int) -> tuple[Access, ...]:
    """Warn if TPipe has handed out the spare UB, of which a call writes only the first bytes. Return that write."""
    if not (shortage := _spare_ub_shortage(ctx)):
        return ()
    start = ctx.chip.buffer_bytes(Memory.UB) - SPARE_UB_BYTES
    ctx.warnings.append(("capacity", f"{shortage}. It overwrites bytes {start} to {start + size_bytes}"))
    return (Access(Memory.UB, True, start, size_bytes, (), start, start + SPARE_UB_BYTES),)


def _spare_ub_shortage(ctx: Context) -> str:
    needed, size = ctx.state.top(Memory.UB) + SPARE_UB_BYTES, ctx.chip.buffer_bytes(Memory.UB)
    if needed <= size or ctx.chip.architecture == 300:  # whose spare UB lies past the part that kernels get
        return ""
    return (
        f"this {ctx.name} keeps {SPARE_UB_BYTES} bytes of UB for itself: {needed} bytes needed, {size} available. "
        f"Give init_buffer at most {size - SPARE_UB_BYTES} in all"
    )


def _check_overlaps(ctx: Context, target: Operand, sources: list[Operand]) -> bool:
    """Refuse the overlaps that the chip leaves undefined. Return whether a repeat reads an earlier one's result."""
    entry, chained = ARITHMETIC[ctx.name], False
    accumulates = entry.can_accumulate and target.dtype in (float16, float32, int32)
    for place, source in enumerate(sources):
        if source.dtype is not target.dtype:
            need_apart(ctx, "a float16 source and a float32 destination", source.footprint, target.footprint)
        may_chain = accumulates and place == 1 and 0 in (target.repeat_stride, source.repeat_stride)
        if may_chain and source.overlap_with(target) == "an earlier repeat":
            chained = True
        else:
            source.need_no_overlap(ctx, target)
    if entry.reads_dst and not target.contiguous and target.overlap_with(target) == "an earlier repeat":
        message = f"{ctx.name} reads in dst what an earlier repeat wrote there, which the manual does not promise"
        ctx.warnings.append(("race", f"{message} to work; use a call for each repeat"))
        chained = True
    return chained


def _arithmetic(ctx: Context, dst: Tensor, sources: tuple[Tensor, ...], extent: Extent | Sweep) -> None:
    """Run an entry of ARITHMETIC. Its scalar, if it has one, is a data operand."""
    name, entry, vector = ctx.name, ARITHMETIC[ctx.name], ctx.chip.vector
    widens = entry.can_widen and (dst.dtype, sources[0].dtype) == (float32, float16)
    need_same_dtype(name, *sources, *(() if widens else (dst,)))
    sweep = extent if isinstance(extent, Sweep) else sweep_of(ctx, extent, dst.dtype)
    target = sweep.operand(dst, 0)
    operands = [sweep.operand(source, place) for place, source in enumerate(sources, 1)]
    parts: list[slice | None] = [None]
    if _check_overlaps(ctx, target, operands):
        per_repeat = sum(length for _, length in sweep.runs)
        parts = [slice(i, i + per_repeat) for i in range(0, sweep.elements, per_repeat)]
    scalar_dtype = sources[0].dtype if sources else dst.dtype
    precision = [vector.approximation_bits] if entry.estimated else []

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        for part in parts:
            values = [operand.read(storage, part) for operand in operands]
            values += [storage.column(scalar, scalar_dtype) for scalar in data]
            if name in _MOVES:
                target.write(storage, values[0], part)
                continue
            values = [rounding.widen(value) for value in values]
            if entry.factors:
                values.append(rounding.widen(target.read(storage, part)))
                first, second = entry.factors
                product = rounding.finish(values.pop(second) * values.pop(first), dst.dtype, vector.saturates)
                values.insert(0, rounding.widen(product))
            result = entry.function(*values, *precision)
            target.write(storage, rounding.finish(result, dst.dtype, vector.saturates), part)

    reads = [*operands, target] if entry.reads_dst else operands
    flops = 0 if name in _MOVES else sweep.elements * (1 + entry.reads_dst)
    steps = sweep.repeats * ceil_div(sweep.width, lanes_per_repeat(dst.dtype))
    emit_vector(ctx, dst.dtype, steps, execute, writes=[target], reads=reads, flops=flops)


@instruction(_UNARY, "count", traits=Trait.LANEWISE, unit=_unit)
def unary_count(ctx: Context, dst: Tensor, src: Tensor, count: ElementCount) -> None:
    _arithmetic(ctx, dst, (src,), Count(count))


@instruction(_UNARY, "repeats", unit=_unit)
def unary_repeats(
    ctx: Context, dst: Tensor, src: Tensor, mask: Mask, repeat_times: UInt8, repeat_params: UnaryRepeatParams,
    is_set_mask: bool = True,
) -> None:  # fmt: skip
    _arithmetic(ctx, dst, (src,), Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask))


@instruction(_BINARY, "count", traits=Trait.LANEWISE, unit=_unit)
def binary_count(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, count: ElementCount, is_set_mask: bool = True
) -> None:
    if not is_set_mask:
        masks.warn_of_unused(ctx, "is_set_mask=False", "with a count, this call always sets the mask and its mode")
    if ctx.name in ("bitwise_and", "bitwise_or") and dst.dtype in (int8, uint8, int32, uint32) and ctx.version == 220:
        need_same_dtype(ctx.name, dst, src0, src1)
        message = (
            f"{ctx.name} of {dst.dtype} counts 16-bit words, so it works on {count * 16 / dst.dtype.bits:g} elements"
        )
        ctx.warnings.append(("unsupported", f"{message}; reinterpret the tensors as int16"))
        dst, src0, src1 = (tensor._replace(dtype=int16) for tensor in (dst, src0, src1))
    _arithmetic(ctx, dst, (src0, src1), Count(count))


@instruction(_BINARY, "repeats", unit=_unit)
def binary_repeats(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, mask: Mask, repeat_times: UInt8,
    repeat_params: BinaryRepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _arithmetic(ctx, dst, (src0, src1), Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask))


@instruction("axpy", "count", traits=Trait.LANEWISE)
def axpy_count(ctx: Context, dst: Tensor, src: Tensor, scalar: Data, count: ElementCount) -> None:
    _arithmetic(ctx, dst, (src,), Count(count))


@instruction([name for name in _WITH_SCALAR if name != "axpy"], "count", traits=Trait.LANEWISE, unit=_unit)
def with_scalar_count(
    ctx: Context, dst: Tensor, src: Tensor, scalar: Data, count: ElementCount, is_set_mask: bool = True
) -> None:
    """Without `is_set_mask`, the mask and its mode decide how many elements it works on."""
    sweep = sweep_of(ctx, Count(count) if is_set_mask else Repeats(None, 1, [DENSE] * 2, False), dst.dtype)
    if count > 1 and count != sweep.elements:
        masks.warn_of_unused(ctx, "count", f"with is_set_mask=False, the mask gives {sweep.elements} elements")
    _arithmetic(ctx, dst, (src,), sweep)


@instruction(_WITH_SCALAR, "repeats", unit=_unit)
def with_scalar_repeats(
    ctx: Context, dst: Tensor, src: Tensor, scalar: Data, mask: Mask, repeat_times: UInt8,
    repeat_params: UnaryRepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _arithmetic(ctx, dst, (src,), Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask))


@instruction("duplicate", "count", traits=Trait.LANEWISE | Trait.FILLS)
def duplicate_count(ctx: Context, dst: Tensor, scalar: Data, count: ElementCount) -> None:
    _arithmetic(ctx, dst, (), Count(count))


@instruction("duplicate", "repeats")
def duplicate_repeats(
    ctx: Context, dst: Tensor, scalar: Data, mask: Mask, repeat_times: UInt8, dst_block_stride: UInt16,
    dst_repeat_stride: UInt8, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _arithmetic(ctx, dst, (), Repeats(mask, repeat_times, [(dst_block_stride, dst_repeat_stride)], is_set_mask))


@instruction("copy", traits=Trait.LANEWISE, only_in=220)
def copy(
    ctx: Context, dst: Tensor, src: Tensor, mask: Mask, repeat_time: UInt8, repeat_params: CopyRepeatParams,
    is_set_mask: bool = True,
) -> None:  # fmt: skip
    """In counter mode, each of the repeats moves the whole count."""
    p = repeat_params
    strides = (p.dst_stride, p.dst_repeat_size), (p.src_stride, p.src_repeat_size)
    if not ctx.state.modes.counter_mask:
        _arithmetic(ctx, dst, (src,), Repeats(mask, repeat_time, strides, is_set_mask))
        return
    onward = [(block_stride, 8 * block_stride) for block_stride, _ in strides]
    sweep = sweep_of(ctx, Repeats(mask, 1, onward, is_set_mask), dst.dtype)
    if repeat_time != 1 and sweep.elements:
        sweep = Sweep(ctx.name, sweep.elements, repeat_time, strides)
    _arithmetic(ctx, dst, (src,), sweep)


@instruction("cast", "count", traits=Trait.CONVERTS)
def cast_count(ctx: Context, dst: Tensor, src: Tensor, round_mode: RoundMode, count: ElementCount) -> None:
    cast_lanes(ctx, dst, src, round_mode.rounding, Count(count))


@instruction("cast", "repeats")
def cast_repeats(
    ctx: Context, dst: Tensor, src: Tensor, round_mode: RoundMode, mask: Mask, repeat_times: UInt8,
    repeat_params: UnaryRepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    cast_lanes(ctx, dst, src, round_mode.rounding, Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask))


def cast_lanes(ctx: Context, dst: Tensor, src: Tensor, mode: str, extent: Extent) -> None:
    vector = ctx.chip.vector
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
    sweep = sweep_of(ctx, extent, widest)
    target, source = sweep.operand(dst, 0), sweep.operand(src, 1)
    source.need_no_overlap(ctx, target)
    if int4 in (dst.dtype, src.dtype) and (sweep.tail % 2 or any(first % 2 or n % 2 for first, n in sweep.runs)):
        raise Fault("unsupported", "a cast to or from int4 needs an even count, or a mask with both lanes of each byte")
    scales = (src.dtype, dst.dtype) == (int32, float16)
    ctx.uses = ("deq_scale",) if scales else ()
    if scales and mode not in ("none", "rint"):
        masks.warn_of_unused(ctx, "round_mode", "a cast of int32 to float16 always rounds to nearest even")

    def execute(storage: Storage, *_: object) -> None:
        values = source.read(storage)
        if not scales:
            target.write(storage, rounding.convert(values, dst.dtype, mode, vector.saturates))
            return
        scaled = values * deq_scale(storage, "a cast of int32 to float16")
        target.write(storage, rounding.finish(scaled, float16, vector.saturates))

    emit_vector(ctx, widest, sweep.repeats, execute, writes=[target], reads=[source], flops=sweep.elements)


def deq_scale(storage: Storage, user: str) -> np.ndarray:
    unset = f"{user} multiplies by the scale of set_deq_scale; set it first, without an offset or a sign mode"
    return storage.register("deq_scale", unset).astype(np.float64)
