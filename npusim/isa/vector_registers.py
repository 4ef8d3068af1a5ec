"""The special registers of the vector unit: its mask, the mask's mode, and scales."""

import numpy as np

from npusim.errors import Fault
from npusim.isa import masks
from npusim.isa.context import Context
from npusim.isa.dtypes import DataType, float16, int64
from npusim.isa.enums import MaskMode
from npusim.isa.modes import set_modes, write_register
from npusim.isa.op import Op, Pipe
from npusim.isa.operands import Data
from npusim.isa.repeats import ElementCount, lanes_per_repeat
from npusim.isa.storage import Storage
from npusim.isa.table import instruction


@instruction("set_vector_mask", "length")
def set_mask_length(
    ctx: Context, length: ElementCount, dtype: DataType | None = None, mode: MaskMode = MaskMode.NORMAL
) -> None:
    """Set the first so many lanes, or with MaskMode.COUNTER a count of elements."""
    if mode is MaskMode.COUNTER:
        set_mask_bits(ctx, 0, length, dtype, mode)
    else:
        set_modes(ctx, mask=masks.to_register(ctx, length, lanes_per_repeat(dtype or float16)))


@instruction("set_vector_mask", "bits")
def set_mask_bits(
    ctx: Context, mask_high: int, mask_low: int, dtype: DataType | None = None, mode: MaskMode = MaskMode.NORMAL
) -> None:
    register = masks.to_register(ctx, (mask_low, mask_high))
    if mode is MaskMode.COUNTER and not ctx.state.modes.counter_mask:
        message = "set_vector_mask is given a count while the mask is in normal mode, where its bits are lanes"
        remedy = "Call set_mask_count first, and again after gather_mask or a call with a count"
        ctx.warnings.append(("out_of_bounds", f"{message}. {remedy}"))
    if register and mask_high and dtype and dtype.bits > 16:
        masks.warn_of_unused(ctx, "mask_high", f"a repeat of {dtype} has only {lanes_per_repeat(dtype)} lanes")
    set_modes(ctx, mask=register)


@instruction("reset_mask")
def reset_mask(ctx: Context) -> None:
    set_modes(ctx, mask=None)


@instruction("set_mask_count")
def set_mask_count(ctx: Context) -> None:
    set_modes(ctx, counter_mask=True)


@instruction("set_mask_norm")
def set_mask_norm(ctx: Context) -> None:
    set_modes(ctx, counter_mask=False)


@instruction("set_deq_scale", "scale")
def set_deq_scale(ctx: Context, scale: Data) -> None:
    write_register(ctx, "deq_scale", float16)


@instruction("set_deq_scale", "with_offset")
def set_deq_scale_with_offset(ctx: Context, scale: Data, offset: Data, sign_mode: Data) -> None:
    """Prepare for cast_deq. The register then no longer holds a scale that `cast` can use."""

    def execute(storage: Storage, *_: object) -> None:
        storage.registers.pop("deq_scale", None)

    ctx.emit(Op(ctx.name, Pipe.S, execute=execute))


@instruction("get_gather_mask_remain_count", reads_back=int64)
def get_gather_mask_remain_count(ctx: Context) -> None:
    name = ctx.name

    def execute(storage: Storage, *_: object) -> np.ndarray:
        if "remain_count" not in storage.registers:
            raise Fault("uninitialized", f"{name} reads a register that no instruction has written")
        return storage.registers["remain_count"]

    ctx.emit(Op(name, Pipe.S, execute=execute))
