"""Vector comparisons, the compare register, and the selections that read their bits."""

from collections.abc import Callable

import numpy as np

from npusim.errors import Fault
from npusim.isa import masks
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.dtypes import float16, int32
from npusim.isa.elementwise import spare_ub_writes
from npusim.isa.enums import CMPMODE, SelMode
from npusim.isa.op import Access, Addresses, Lanes, Memory, Tensor, ceil_div
from npusim.isa.operands import Data, Mask, UInt8
from npusim.isa.overlaps import may_meet
from npusim.isa.repeats import (
    Count,
    ElementCount,
    Extent,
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
from npusim.isa.vector_structures import BinaryRepeatParams, UnaryRepeatParams

_REGISTER_BYTES = 16
_SPARE_ELEMENTS = 32
_COMPARISONS: dict[CMPMODE, Callable[..., np.ndarray]] = {
    CMPMODE.LT: np.less, CMPMODE.GT: np.greater, CMPMODE.EQ: np.equal, CMPMODE.LE: np.less_equal,
    CMPMODE.GE: np.greater_equal,
    CMPMODE.NE: lambda x, y: (x < y) | (x > y),  # unlike in IEEE 754, this too is false for NaN
}  # fmt: skip


@instruction("compare", "count", traits=Trait.TESTS_VALUES)
def compare_count(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, cmp_mode: CMPMODE, count: ElementCount
) -> None:
    _compare(ctx, dst, (src0, src1), cmp_mode, _whole_repeats(ctx, src0, count))


@instruction("compare", "repeats")
def compare_repeats(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, cmp_mode: CMPMODE, mask: Mask, repeat_times: UInt8,
    repeat_params: BinaryRepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask)
    _compare(ctx, dst, (src0, src1), cmp_mode, _every_lane(ctx, src0, extent))


@instruction("compare", "register")
def compare_to_register(
    ctx: Context, src0: Tensor, src1: Tensor, cmp_mode: CMPMODE, mask: Mask, repeat_params: BinaryRepeatParams,
    is_set_mask: bool = True,
) -> None:  # fmt: skip
    ctx.need_dtype("compare into the register", src0.dtype, ("float16", "float32"))
    sweep = sweep_of(ctx, Repeats(mask, 1, strides_of(repeat_params), is_set_mask), src0.dtype)
    if sweep.repeats > 1:
        message = f"the compare register holds one repeat, not {sweep.elements} elements"
        raise Fault("out_of_bounds", f"{message}: {masks.COUNTER_MODE}")
    _compare(ctx, None, (src0, src1), cmp_mode, sweep)


@instruction("compare_scalar", "count", traits=Trait.TESTS_VALUES, unit="compare")
def compare_scalar_count(
    ctx: Context, dst: Tensor, src0: Tensor, src1_scalar: Data, cmp_mode: CMPMODE, count: ElementCount
) -> None:
    _compare(ctx, dst, (src0,), cmp_mode, _whole_repeats(ctx, src0, count))


@instruction("compare_scalar", "repeats", unit="compare")
def compare_scalar_repeats(
    ctx: Context, dst: Tensor, src0: Tensor, src1_scalar: Data, cmp_mode: CMPMODE, mask: Mask, repeat_times: UInt8,
    repeat_params: UnaryRepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask)
    _compare(ctx, dst, (src0,), cmp_mode, _every_lane(ctx, src0, extent))


def _whole_repeats(ctx: Context, source: Tensor, count: int) -> Sweep:
    width = lanes_per_repeat(source.dtype)
    if count % width:
        message = f"{ctx.name} of {count} elements compares only {count - count % width}"
        ctx.warnings.append(("alignment", f"{message}: the count is rounded down to 256-byte repeats"))
    return Sweep(ctx.name, width, count // width)


def _every_lane(ctx: Context, source: Tensor, extent: Repeats) -> Sweep:
    """A comparison into a tensor neither reads nor sets the mask."""
    sweep = Sweep(ctx.name, lanes_per_repeat(source.dtype), extent.times, extent.strides)
    if extent.set_mask and masks.active_runs(masks.to_register(ctx, extent.mask), sweep.width) not in ((), sweep.runs):
        masks.warn_of_unused(ctx, "mask", f"it compares all {sweep.width} lanes of each repeat")
    return sweep


def _compare(ctx: Context, dst: Tensor | None, sources: tuple[Tensor, ...], mode: CMPMODE, sweep: Sweep) -> None:
    """Write one bit per lane to `dst`, or to the compare register. A scalar is a data operand."""
    name, dtype = ctx.name, sources[0].dtype
    need_same_dtype(name, *sources)
    if dtype is int32 and mode is not CMPMODE.EQ:
        raise Fault("unsupported", f"{name} of int32 tests equality only")
    operands = [sweep.operand(source, place) for place, source in enumerate(sources, 1)]
    bits = []
    if dst:
        if str(dst.dtype) not in ("uint8", "int8"):  # the library only casts the pointer
            message = (
                f"the dst of {name} should be uint8, not {dst.dtype}. The bits are the same, but a debug build stops"
            )
            ctx.warnings.append(("unsupported", message))
        need_memory(name, (Memory.UB,), dst)
        need_aligned(name, dst)
        repeat_bytes = sweep.width // 8
        bits = [dst.access(True, sweep.repeats * repeat_bytes)]
        for operand in operands:
            operand.need_read_before(ctx, dst.access(True, repeat_bytes, (sweep.repeats, repeat_bytes)))

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        values = [operand.read(storage) for operand in operands] + [storage.column(scalar, dtype) for scalar in data]
        outcome = _COMPARISONS[mode](*values)
        if bits:
            storage.write(bits[0], np.packbits(outcome, axis=1, bitorder="little"))
        else:
            lanes = np.zeros((storage.lanes, 8 * _REGISTER_BYTES), bool)
            lanes[:, sweep.positions] = outcome
            storage.registers["cmp_mask"] = np.packbits(lanes, axis=1, bitorder="little")

    ctx.sets = () if bits else ("cmp_mask",)
    emit_vector(ctx, dtype, sweep.repeats, execute, reads=operands, accesses=bits, flops=sweep.elements)


@instruction("get_cmp_mask")
def get_cmp_mask(ctx: Context, dst: Tensor) -> None:
    _move_compare_register(ctx, dst, to_tensor=True)


@instruction("set_cmp_mask")
def set_cmp_mask(ctx: Context, src: Tensor) -> None:
    _move_compare_register(ctx, src, to_tensor=False)


def _move_compare_register(ctx: Context, tensor: Tensor, to_tensor: bool) -> None:
    need_memory(ctx.name, (Memory.UB,), tensor)
    need_aligned(ctx.name, tensor, to=_REGISTER_BYTES)
    access = tensor.access(to_tensor, _REGISTER_BYTES)

    def execute(storage: Storage, *_: object) -> None:
        if to_tensor:
            storage.write(access, _compare_register(storage))
        else:
            storage.registers["cmp_mask"] = storage.view(access).copy()

    ctx.uses, ctx.sets = (("cmp_mask",), ()) if to_tensor else ((), ("cmp_mask",))
    ctx.unit = "duplicate"  # for its time alone; the tensor may have any type
    emit_vector(ctx, float16, 1, execute, accesses=[access])


def _compare_register(storage: Storage) -> np.ndarray:
    if "cmp_mask" not in storage.registers:
        raise Fault(
            "uninitialized",
            "the compare register is read before compare or set_cmp_mask has written it, or after a select with "
            "VSEL_TENSOR_SCALAR_MODE or VSEL_TENSOR_TENSOR_MODE, which overwrites it",
        )
    return storage.registers["cmp_mask"]


@instruction("select", "count", traits=Trait.DATA_DEPENDENT)
def select_count(
    ctx: Context, dst: Tensor, sel_mask: Tensor, src0: Tensor, src1: Tensor, sel_mode: SelMode, count: ElementCount
) -> None:
    _select(ctx, dst, sel_mask, (src0, src1), sel_mode, Count(count))


@instruction("select", "scalar_count")
def select_scalar_count(
    ctx: Context, dst: Tensor, sel_mask: Tensor, src0: Tensor, src1: Data, sel_mode: SelMode, count: ElementCount
) -> None:
    _select(ctx, dst, sel_mask, (src0,), sel_mode, Count(count))


@instruction("select", "repeats")
def select_repeats(
    ctx: Context, dst: Tensor, sel_mask: Tensor | None, src0: Tensor, src1: Tensor, sel_mode: SelMode, mask: Mask,
    repeat_times: UInt8, repeat_params: BinaryRepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = _with_own_mask(ctx, Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask))
    _select(ctx, dst, sel_mask, (src0, src1), sel_mode, extent)


@instruction("select", "scalar_repeats")
def select_scalar_repeats(
    ctx: Context, dst: Tensor, sel_mask: Tensor, src0: Tensor, src1: Data, sel_mode: SelMode, mask: Mask,
    repeat_times: UInt8, repeat_params: BinaryRepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = _with_own_mask(ctx, Repeats(mask, repeat_times, strides_of(repeat_params), is_set_mask))
    _select(ctx, dst, sel_mask, (src0,), sel_mode, extent)


@instruction("select", "register")
def select_by_register(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, repeat_times: UInt8, repeat_params: BinaryRepeatParams,
    sel_mode: SelMode,
) -> None:  # fmt: skip
    """The bits are in the compare register, and the mask is the one that set_vector_mask left."""
    _select(ctx, dst, None, (src0, src1), sel_mode, Repeats(None, repeat_times, strides_of(repeat_params), False))


@instruction("select", "scalar_register")
def select_scalar_in_register(
    ctx: Context, dst: Tensor, sel_mask: Tensor, src0: Tensor, repeat_times: UInt8, repeat_params: BinaryRepeatParams
) -> None:
    """The scalar is the first element that set_cmp_mask was given, and the mask the one that set_vector_mask left."""
    extent = Repeats(None, repeat_times, strides_of(repeat_params), False)
    _select(ctx, dst, sel_mask, (src0,), SelMode.VSEL_TENSOR_SCALAR_MODE, extent, scalar_in_register=True)


def _with_own_mask(ctx: Context, extent: Repeats) -> Repeats:
    if not extent.set_mask:
        masks.warn_of_unused(ctx, "is_set_mask=False", "a select that has a mask argument always uses it")
    return extent._replace(set_mask=True)


def _select(
    ctx: Context, dst: Tensor, choice: Tensor | None, sources: tuple[Tensor, ...], mode: SelMode, extent: Extent,
    scalar_in_register: bool = False,
) -> None:  # fmt: skip
    """Take the first source where a bit of `choice`, or of the compare register, is set, and else the second."""
    name = ctx.name
    per_repeat = mode is SelMode.VSEL_CMPMASK_SPR  # every repeat uses the same first bits
    if choice is None and not per_repeat:
        raise Fault("unsupported", "a select that takes the address of its bits from set_cmp_mask is not simulated")
    if (len(sources) == 1) != (mode is SelMode.VSEL_TENSOR_SCALAR_MODE):
        raise Fault(
            "unsupported", "select takes a scalar src1 with VSEL_TENSOR_SCALAR_MODE, and a tensor with the other modes"
        )
    need_same_dtype(name, dst, *sources)
    sweep = sweep_of(ctx, extent, dst.dtype)
    target = sweep.operand(dst, 0)
    operands = [sweep.operand(source, place) for place, source in enumerate(sources, 1)]
    for operand in operands:
        operand.need_no_overlap(ctx, target)
    hidden: tuple[Access, ...] = ()
    if not per_repeat and not scalar_in_register:  # the library passes the scalar, or the bits' address, through UB
        hidden = spare_ub_writes(ctx, _SPARE_ELEMENTS * (dst.dtype if len(sources) == 1 else int32).sizeof())
    bits = []
    if choice and sweep.elements:
        if not choice.dtype.is_unsigned():  # the library only casts the pointer
            message = (
                f"the sel_mask of {name} should be of an unsigned type, not {choice.dtype}. "
                "The bits are the same, but a debug build stops"
            )
            ctx.warnings.append(("unsupported", message))
        need_memory(name, (Memory.UB,), choice)
        need_aligned(name, choice)
        lanes = min(sweep.lanes_spanned, sweep.width) if per_repeat else sweep.lanes_spanned
        bits = [choice.access(False, ceil_div(lanes, 8))]
        if not per_repeat and may_meet(target.footprint, bits):
            target.need_written_after(ctx, bits[0], choice.address + sweep.positions // 8, 8)

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        packed = storage.view(bits[0]) if bits else _compare_register(storage)
        places = sweep.positions % sweep.width if per_repeat else sweep.positions
        chosen = np.unpackbits(packed, axis=1, bitorder="little")[:, places]
        values = [operand.read(storage) for operand in operands] + [storage.column(x, dst.dtype) for x in data]
        # The library passes the bits, their address or the scalar through the compare register.
        if scalar_in_register:
            values.append(_compare_register(storage).view(dst.dtype.numpy)[:, :1])
        elif not per_repeat:
            storage.registers.pop("cmp_mask", None)
        elif choice:
            storage.registers["cmp_mask"] = storage.buffer(Memory.UB)[:, choice.address :][:, :_REGISTER_BYTES].copy()
        target.write(storage, np.where(chosen, *values))

    ctx.uses = ("cmp_mask",) if scalar_in_register or not bits else ()
    ctx.sets = ("cmp_mask",) if per_repeat and choice else ()
    emit_vector(
        ctx, dst.dtype, sweep.repeats, execute, writes=[target], reads=operands, accesses=bits, hidden_writes=hidden
    )
