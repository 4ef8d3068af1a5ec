"""Vector comparisons, the compare register, and the selections that read their bits."""

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.dtypes import float16, int32
from npusim.isa.elementwise import SELECT_SPARE_BYTES, check_overlap
from npusim.isa.enums import CMPMODE, SelMode
from npusim.isa.op import Addresses, Lanes, Memory, Tensor, ceil_div
from npusim.isa.operands import Data, Mask
from npusim.isa.repeats import Count, Extent, Operand, RepeatParams, Sweep, emit_vector, masked, strides_of
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait

_COMPARISONS = {
    CMPMODE.LT: np.less, CMPMODE.GT: np.greater, CMPMODE.EQ: np.equal,
    CMPMODE.LE: np.less_equal, CMPMODE.GE: np.greater_equal, CMPMODE.NE: np.not_equal,
}  # fmt: skip


@instruction("compare", "count", traits=Trait.TESTS_VALUES)
def compare_count(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, cmp_mode: CMPMODE, count: int, is_set_mask: bool = True
) -> None:
    _compare(ctx, dst, (src0, src1), cmp_mode, Count(count))


@instruction("compare", "repeats")
def compare_repeats(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, cmp_mode: CMPMODE, mask: Mask, repeat_times: int,
    repeat_params: RepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _compare(ctx, dst, (src0, src1), cmp_mode, masked(mask, repeat_times, strides_of(repeat_params), is_set_mask))


@instruction("compare", "register")
def compare_to_register(
    ctx: Context, src0: Tensor, src1: Tensor, cmp_mode: CMPMODE, mask: Mask, repeat_params: RepeatParams,
    is_set_mask: bool = True,
) -> None:  # fmt: skip
    _compare(ctx, None, (src0, src1), cmp_mode, masked(mask, 1, strides_of(repeat_params), is_set_mask))


@instruction("compare_scalar", "count", traits=Trait.TESTS_VALUES)
def compare_scalar_count(
    ctx: Context, dst: Tensor, src0: Tensor, src1_scalar: Data, cmp_mode: CMPMODE, count: int, is_set_mask: bool = True
) -> None:
    _compare(ctx, dst, (src0,), cmp_mode, Count(count))


@instruction("compare_scalar", "repeats")
def compare_scalar_repeats(
    ctx: Context, dst: Tensor, src0: Tensor, src1_scalar: Data, cmp_mode: CMPMODE, mask: Mask, repeat_times: int,
    repeat_params: RepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _compare(ctx, dst, (src0,), cmp_mode, masked(mask, repeat_times, strides_of(repeat_params), is_set_mask))


def _compare(ctx: Context, dst: Tensor | None, sources: tuple[Tensor, ...], mode: CMPMODE, extent: Extent) -> None:
    """Write one bit per lane to `dst`, or to the compare register. A scalar is a data operand."""
    name, dtype = ctx.name, sources[0].dtype
    need_same_dtype(name, *sources)
    if dtype is int32 and mode is not CMPMODE.EQ:
        raise Fault("unsupported", f"{name} of int32 tests equality only")
    if isinstance(extent, Count) and (dropped := extent.elements % (2048 // dtype.bits)):
        message = f"{name} of {extent.elements} elements compares only {extent.elements - dropped}"
        ctx.warnings.append(("alignment", f"{message}: the count is rounded down to 256-byte repeats"))
        extent = Count(extent.elements - dropped)
    sweep = Sweep(ctx, name, extent, dtype)
    operands = [sweep.operand(source, place) for place, source in enumerate(sources, 1)]
    if dst:
        need_memory(name, (Memory.UB,), dst)
        need_aligned(name, dst)
    bits = [dst.access(True, sweep.repeats * sweep.width // 8)] if dst else []

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        values = [operand.read(storage) for operand in operands] + [storage.column(scalar, dtype) for scalar in data]
        outcome = np.zeros((storage.lanes, sweep.repeats * sweep.width), bool)
        outcome[:, sweep.positions] = _COMPARISONS[mode](*values)
        packed = np.packbits(outcome, axis=1, bitorder="little")
        if bits:
            storage.write(bits[0], packed)
        else:
            storage.registers["cmp_mask"] = np.pad(packed, [(0, 0), (0, 16 - packed.shape[1])])

    emit_vector(
        ctx, name, "compare", dtype, sweep.repeats, execute, reads=operands, accesses=bits, flops=sweep.elements
    )


@instruction("get_cmp_mask")
def get_cmp_mask(ctx: Context, dst: Tensor) -> None:
    _move_compare_register(ctx, dst, to_tensor=True)


@instruction("set_cmp_mask")
def set_cmp_mask(ctx: Context, src: Tensor) -> None:
    _move_compare_register(ctx, src, to_tensor=False)


def _move_compare_register(ctx: Context, tensor: Tensor, to_tensor: bool) -> None:
    name = ctx.name
    need_memory(name, (Memory.UB,), tensor)
    need_aligned(name, tensor)
    access = tensor.access(to_tensor, 16)

    def execute(storage: Storage, *_: object) -> None:
        if to_tensor:
            storage.write(access, _compare_register(storage))
        else:
            storage.registers["cmp_mask"] = storage.view(access).copy()

    emit_vector(ctx, name, "copy", float16, 1, execute, accesses=[access])


def _compare_register(storage: Storage) -> np.ndarray:
    if "cmp_mask" not in storage.registers:
        raise Fault("uninitialized", "the compare register is read before compare or set_cmp_mask has written it")
    return storage.registers["cmp_mask"]


@instruction("select", "count", traits=Trait.DATA_DEPENDENT)
def select_count(
    ctx: Context, dst: Tensor, sel_mask: Tensor, src0: Tensor, src1: Tensor, sel_mode: SelMode, count: int,
    is_set_mask: bool = True,
) -> None:  # fmt: skip
    _select(ctx, dst, sel_mask, (src0, src1), sel_mode, Count(count))


@instruction("select", "scalar_count")
def select_scalar_count(
    ctx: Context, dst: Tensor, sel_mask: Tensor, src0: Tensor, src1: Data, sel_mode: SelMode, count: int,
    is_set_mask: bool = True,
) -> None:  # fmt: skip
    _select(ctx, dst, sel_mask, (src0,), sel_mode, Count(count))


@instruction("select", "repeats")
def select_repeats(
    ctx: Context, dst: Tensor, sel_mask: Tensor | None, src0: Tensor, src1: Tensor, sel_mode: SelMode, mask: Mask,
    repeat_times: int, repeat_params: RepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    extent = masked(mask, repeat_times, strides_of(repeat_params), is_set_mask)
    _select(ctx, dst, sel_mask, (src0, src1), sel_mode, extent)


@instruction("select", "scalar_repeats")
def select_scalar_repeats(
    ctx: Context, dst: Tensor, sel_mask: Tensor, src0: Tensor, src1: Data, sel_mode: SelMode, mask: Mask,
    repeat_times: int, repeat_params: RepeatParams, is_set_mask: bool = True,
) -> None:  # fmt: skip
    _select(ctx, dst, sel_mask, (src0,), sel_mode, masked(mask, repeat_times, strides_of(repeat_params), is_set_mask))


@instruction("select", "register")
def select_by_register(
    ctx: Context, dst: Tensor, src0: Tensor, src1: Tensor, repeat_times: int, repeat_params: RepeatParams,
    sel_mode: SelMode | None = None,
) -> None:  # fmt: skip
    _select(ctx, dst, None, (src0, src1), sel_mode, masked(None, repeat_times, strides_of(repeat_params), False))


def _select(
    ctx: Context, dst: Tensor, choice: Tensor | None, sources: tuple[Tensor, ...], mode: SelMode | None, extent: Extent
) -> None:
    """Take the first source where a bit of `choice`, or of the compare register, is set, and else the second."""
    name = ctx.name
    per_repeat = mode is SelMode.VSEL_CMPMASK_SPR  # every repeat uses the same first bits
    if choice is None and not per_repeat:
        raise Fault("unsupported", "a select that takes an address or a scalar from set_cmp_mask is not simulated")
    if (len(sources) == 1) != (mode is SelMode.VSEL_TENSOR_SCALAR_MODE):
        raise Fault(
            "unsupported", "select takes a scalar src1 with VSEL_TENSOR_SCALAR_MODE, and a tensor with the other modes"
        )
    need_same_dtype(name, dst, *sources)
    sweep = Sweep(ctx, name, extent, dst.dtype)
    target = sweep.operand(dst, 0)
    operands: list[Operand] = [sweep.operand(source, place) for place, source in enumerate(sources, 1)]
    check_overlap(target, operands)
    taken, size = ctx.state.top(Memory.UB), ctx.chip.buffer_bytes(Memory.UB)
    if not per_repeat and taken + SELECT_SPARE_BYTES > size:
        raise Fault(
            "capacity",
            f"this select keeps {SELECT_SPARE_BYTES} bytes of UB for itself: {taken + SELECT_SPARE_BYTES} bytes "
            f"needed, {size} available. Give init_buffer at most {size - SELECT_SPARE_BYTES} in all",
        )
    bits = []
    if choice and sweep.elements:
        need_memory(name, (Memory.UB,), choice)
        need_aligned(name, choice)
        lanes = (sweep.repeats - 1) * sweep.width + (sweep.tail or sum(sweep.runs[-1]))
        bits = [choice.access(False, ceil_div(min(lanes, sweep.width) if per_repeat else lanes, 8))]

    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        packed = storage.view(bits[0]) if bits else _compare_register(storage)
        places = sweep.positions % sweep.width if per_repeat else sweep.positions
        chosen = np.unpackbits(packed, axis=1, bitorder="little")[:, places]
        values = [operand.read(storage) for operand in operands] + [storage.column(x, dst.dtype) for x in data]
        target.write(storage, np.where(chosen, *values))

    emit_vector(ctx, name, name, dst.dtype, sweep.repeats, execute, writes=[target], reads=operands, accesses=bits)
