"""The special registers of the vector unit: its mask, the mask's mode, and those that hold results."""

import numpy as np

from npusim.isa import masks, rounding
from npusim.isa.context import Context
from npusim.isa.dtypes import DataType, float16, int64
from npusim.isa.enums import MaskMode
from npusim.isa.modes import set_modes
from npusim.isa.op import Op, Pipe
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


def read_register(ctx: Context, register: str, column: int = 0) -> None:
    """Read back a register that an instruction has filled with [lanes, columns]."""
    unset = f"{ctx.name} reads a register that no instruction has written"

    def execute(storage: Storage, *_: object) -> np.ndarray:
        return rounding.widen(storage.register(register, unset)[:, column])

    ctx.uses = (register,)
    ctx.emit(Op(ctx.name, Pipe.S, execute=execute))


@instruction("get_gather_mask_remain_count", reads_back=int64)
def get_gather_mask_remain_count(ctx: Context) -> None:
    read_register(ctx, "remain_count")
