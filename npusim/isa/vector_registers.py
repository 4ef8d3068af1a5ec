"""The special registers of the vector unit: its mask, the mask's mode, and scales."""

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context
from npusim.isa.dtypes import DataType, float16, int64
from npusim.isa.enums import MaskMode
from npusim.isa.modes import set_modes, write_register
from npusim.isa.op import Op, Pipe
from npusim.isa.operands import Data
from npusim.isa.storage import Storage
from npusim.isa.table import instruction


@instruction("set_vector_mask", "length")
def set_mask_length(ctx: Context, length: int, dtype: DataType | None = None, mode: MaskMode = MaskMode.NORMAL) -> None:
    set_modes(ctx, mask=length)


@instruction("set_vector_mask", "bits")
def set_mask_bits(
    ctx: Context, mask_high: int, mask_low: int, dtype: DataType | None = None, mode: MaskMode = MaskMode.NORMAL
) -> None:
    set_modes(ctx, mask=(mask_low, mask_high))


@instruction("reset_mask")
def reset_mask(ctx: Context) -> None:
    set_modes(ctx, mask=None)


@instruction("set_mask_count")
def set_mask_count(ctx: Context) -> None:
    set_modes(ctx, counter_mask=True)


@instruction("set_mask_norm")
def set_mask_norm(ctx: Context) -> None:
    set_modes(ctx, counter_mask=False)


@instruction("set_deq_scale")
def set_deq_scale(ctx: Context, scale: Data) -> None:
    write_register(ctx, "deq_scale", float16)


@instruction("get_gather_mask_remain_count", reads_back=int64)
def get_gather_mask_remain_count(ctx: Context) -> None:
    name = ctx.name

    def execute(storage: Storage, *_: object) -> np.ndarray:
        if "remain_count" not in storage.registers:
            raise Fault("uninitialized", f"{name} reads a register that no instruction has written")
        return storage.registers["remain_count"]

    ctx.emit(Op(name, Pipe.S, execute=execute))
