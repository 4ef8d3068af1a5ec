"""Vector instructions that compute and narrow in one step, and the register that holds their scale."""

from collections.abc import Callable

import numpy as np

from npusim.errors import Fault
from npusim.isa import masks, rounding
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.drains import SIGNED_OUTPUT, quantise
from npusim.isa.dtypes import float16, int32
from npusim.isa.elementwise import SPARE_UB_BYTES, cast_lanes, deq_scale, need_spare_ub
from npusim.isa.enums import HardEvent
from npusim.isa.op import BLOCK_BYTES, REPEAT_BYTES, Addresses, Lanes, Memory, Op, Pipe, Tensor, ceil_div
from npusim.isa.operands import Data, Mask, UInt8
from npusim.isa.overlaps import need_apart
from npusim.isa.repeats import (
    Count,
    ElementCount,
    Extent,
    Operand,
    Repeats,
    Sweep,
    emit_library_flags,
    emit_vector,
    strides_of,
    sweep_of,
)
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.vector_structures import BinaryRepeatParams, UnaryRepeatParams, VdeqInfo

_LANES_PER_BLOCK = 16  # of int16
_HALVED = (("float16", "int8"), ("int16", "int8"), ("float32", "float16"))
# For each call: what it computes, and the pairs of a source's type and a result's.
_FUSED: dict[str, tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], tuple[tuple[str, str], ...]]] = {
    "add_relu_cast": (lambda x, y: np.maximum(x + y, 0), _HALVED),
    "sub_relu_cast": (lambda x, y: np.maximum(x - y, 0), _HALVED),
    "mul_cast": (np.multiply, (("float16", "int8"), ("float16", "uint8"))),
    "add_deq_relu": (np.add, (("int32", "float16"),)),
}
_ADD_DEQ_RELU_STEPS = 8  # on the 910B: an add, two casts, three multiplications, a duplicate and a maximum


@instruction("set_deq_scale", "scale")
def set_deq_scale(ctx: Context, scale: Data) -> None:
    """The scale from int32 to float16."""
    _set_register(ctx, "deq_scale", lambda storage, data: storage.column(data[0], float16))


@instruction("set_deq_scale", "with_offset")
def set_deq_word(ctx: Context, scale: Data, offset: Data, sign_mode: Data) -> None:
    """The quantisation of cast_deq from int16, without is_vec_deq."""
    _set_register(ctx, "deq_word", lambda _, data: _word(*data))


@instruction("set_deq_scale", "by_lane")
def set_deq_words(ctx: Context, vdeq: Tensor, vdeq_info: VdeqInfo) -> None:
    """The same with is_vec_deq. The scalar unit writes 16 words to `vdeq`, where cast_deq reads them."""
    name, lanes = ctx.name, _LANES_PER_BLOCK
    need_memory(name, (Memory.UB,), vdeq)
    need_aligned(name, vdeq)
    ctx.need_dtype(name, vdeq.dtype, ("uint64",))
    if {len(vdeq_info.scale), len(vdeq_info.offset), len(vdeq_info.sign_mode)} != {lanes}:
        raise Fault("unsupported", f"{name}: a VdeqInfo has {lanes} scales, offsets and sign modes")
    target = vdeq.access(True, 8 * lanes)

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        _clear_register(storage)
        for lane in range(lanes):
            storage.view(target).view(np.int64)[:, lane] = _word(*data[lane::lanes])[:, 0]

    ctx.set_modes(deq_words=vdeq)
    emit_library_flags(ctx, HardEvent.V_S)
    ctx.emit(Op(name, Pipe.S, busy=lanes * ctx.chip.scalar.store_cycles, accesses=(target,), execute=execute))
    emit_library_flags(ctx, HardEvent.S_V)


def _word(scale: Lanes, offset: Lanes, signed: Lanes) -> np.ndarray:
    """Return a quantisation word as [lanes or 1, 1]."""
    bits = np.atleast_1d(scale).astype(np.float32).view(np.uint32).astype(np.int64)
    word = bits | (np.asarray(offset, np.int64) & 511) << 37 | np.asarray(signed, bool) * SIGNED_OUTPUT
    return np.asarray(word[:, None])


def _clear_register(storage: Storage) -> None:
    """The three forms of set_deq_scale write one register."""
    for form in ("deq_scale", "deq_word"):
        storage.registers.pop(form, None)


def _set_register(ctx: Context, form: str, value: Callable[[Storage, tuple[Lanes, ...]], np.ndarray]) -> None:
    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        _clear_register(storage)
        storage.registers[form] = np.broadcast_to(value(storage, data), (storage.lanes, 1))

    ctx.set_modes(deq_words=None)
    ctx.sets = ("deq_scale",)
    ctx.emit(Op(ctx.name, Pipe.S, execute=execute))


def _need_types(ctx: Context, dst: Tensor, src: Tensor, pairs: tuple[tuple[str, str], ...]) -> None:
    if (src.dtype.name, dst.dtype.name) not in pairs:
        choices = ", ".join(f"{source} into {result}" for source, result in pairs)
        raise Fault("unsupported", f"{ctx.name} does not turn {src.dtype} into {dst.dtype}; it turns {choices}")


@instruction(_FUSED, "count", unit="cast")
def fused_count(ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, count: ElementCount) -> None:
    _fused(ctx, dst, src0, src1, Count(count))


@instruction(_FUSED, "repeats", unit="cast")
def fused_repeats(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, mask: Mask, repeat_times: UInt8,
    repeat_params: BinaryRepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _fused(ctx, dst, src0, src1, Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask))


def _fused(ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, extent: Extent) -> None:
    """The result is rounded once, to nearest even."""
    name, (function, types), saturate = ctx.name, _FUSED[ctx.name], ctx.chip.vector.saturates
    need_same_dtype(name, src0, src1)
    _need_types(ctx, dst, src0, types)
    sweep = sweep_of(ctx, extent, src0.dtype)
    target, sources = sweep.operand(dst, 0), [sweep.operand(src0, 1), sweep.operand(src1, 2)]
    for source in sources:
        source.need_no_overlap(ctx, target)

    def execute(storage: Storage, *_: object) -> None:
        values = function(*(source.read(storage).astype(np.float64) for source in sources))
        if src0.dtype is int32:
            values = np.maximum(values * deq_scale(storage, name), 0)
        target.write(storage, rounding.convert(values, dst.dtype, "rint", saturate))

    ctx.uses = ("deq_scale",) if src0.dtype is int32 else ()
    steps, passes = sweep.repeats, 1
    if src0.dtype is int32 and ctx.version == 220:  # the library goes through its spare UB, a part at a time
        need_spare_ub(ctx)
        steps, passes = (_ADD_DEQ_RELU_STEPS * n for n in (steps, ceil_div(steps * REPEAT_BYTES, SPARE_UB_BYTES)))
    emit_vector(ctx, src0.dtype, steps, execute, writes=[target], reads=sources, flops=sweep.elements, passes=passes)


@instruction("cast_deq", "count", unit="cast")
def cast_deq_count(
    ctx: Context, dst: Tensor, src: Tensor, count: ElementCount, is_vec_deq: bool = True, half_block: bool = True
) -> None:
    _cast_deq(ctx, dst, src, Count(count), is_vec_deq, half_block)


@instruction("cast_deq", "repeats", unit="cast")
def cast_deq_repeats(
    ctx: Context, dst: Tensor, src: Tensor, mask: Mask, repeat_times: UInt8, repeat_params: UnaryRepeatParams,
    is_set_mask: bool = True, is_vec_deq: bool = True, half_block: bool = True,
) -> None:  # fmt: skip
    extent = Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask)
    _cast_deq(ctx, dst, src, extent, is_vec_deq, half_block)


def _cast_deq(ctx: Context, dst: Tensor, src: Tensor, extent: Extent, by_lane: bool, second_half: bool) -> None:
    """A block of int16 becomes half of a block of bytes. From int32 this is `cast`, which has no such choices."""
    name, words = ctx.name, ctx.state.modes.deq_words
    _need_types(ctx, dst, src, (("int16", "int8"), ("int16", "uint8"), *[("int32", "float16")] * (ctx.version == 220)))
    if src.dtype is int32:
        cast_lanes(ctx, dst, src, "rint", extent)
        return
    if by_lane and not words:
        raise Fault("uninitialized", f"{name} with is_vec_deq needs set_deq_scale(vdeq, vdeq_info) first")
    sweep = sweep_of(ctx, extent, src.dtype)
    source, targets = sweep.operand(src, 1), _half_blocks(sweep, dst, second_half)
    table = [words.access(False, 8 * _LANES_PER_BLOCK)] if by_lane and words else []
    if dst.address != src.address:
        need_apart(
            ctx, "src and dst, unless they are the same,", source.footprint, [a for t in targets for a in t.footprint]
        )

    def execute(storage: Storage, *_: object) -> None:
        if table:
            word = storage.view(table[0]).view(np.int64)[:, sweep.positions % _LANES_PER_BLOCK]
        else:
            word = storage.register("deq_word", f"{name} needs set_deq_scale(scale, offset, sign_mode) first")
        values = quantise(source.read(storage), dst.dtype, word, False)
        for target, part in zip(targets, np.split(values, [targets[0].sweep.elements], axis=1)):
            target.write(storage, part)

    ctx.uses = () if table else ("deq_scale",)
    emit_vector(
        ctx, src.dtype, sweep.repeats, execute, writes=targets, reads=[source], accesses=table, flops=sweep.elements
    )


def _half_blocks(sweep: Sweep, dst: Tensor, second_half: bool) -> list[Operand]:
    """Return the bytes that the whole repeats write, and those of the tail."""
    lanes, strides = _LANES_PER_BLOCK, sweep.strides[0] if sweep.strides else (1, 8)

    def operand(runs: masks.Runs, first_repeat: int, repeats: int) -> Operand:
        active = [lane for first, length in runs for lane in range(first, first + length)]
        bits = sum(1 << lane // lanes * BLOCK_BYTES + second_half * lanes + lane % lanes for lane in active)
        tensor = dst._replace(address=dst.address + first_repeat * strides[1] * BLOCK_BYTES)
        return Sweep(sweep.name, REPEAT_BYTES, repeats, [strides], masks.runs_of(bits, REPEAT_BYTES)).operand(tensor, 0)

    parts = operand(sweep.runs, 0, sweep.whole), operand(((0, sweep.tail),), sweep.whole, 1)
    return [part for part in parts if part.sweep.elements]
