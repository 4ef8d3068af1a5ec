"""Special registers that change what later instructions do: masks, atomics, HF32, pad values and scales."""

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context
from npusim.isa.dtypes import DataType, float16, float32, int64
from npusim.isa.enums import MaskMode, TPosition
from npusim.isa.op import Addresses, Lanes, Op, Pipe
from npusim.isa.operands import Data
from npusim.isa.state import Modes
from npusim.isa.storage import Storage
from npusim.isa.table import instruction


def _set(ctx: Context, **modes: object) -> None:
    ctx.set_modes(**modes)
    ctx.scalar_cycles += ctx.chip.scalar.issue_cycles


@instruction("init_soc_state")
def init_soc_state(ctx: Context) -> None:
    _set(ctx, **Modes()._asdict())


@instruction("set_vector_mask", "length")
def set_mask_length(ctx: Context, length: int, dtype: DataType | None = None, mode: MaskMode = MaskMode.NORMAL) -> None:
    _set(ctx, mask=length)


@instruction("set_vector_mask", "bits")
def set_mask_bits(
    ctx: Context, mask_high: int, mask_low: int, dtype: DataType | None = None, mode: MaskMode = MaskMode.NORMAL
) -> None:
    _set(ctx, mask=(mask_low, mask_high))


@instruction("reset_mask")
def reset_mask(ctx: Context) -> None:
    _set(ctx, mask=None)


@instruction("set_mask_count")
def set_mask_count(ctx: Context) -> None:
    _set(ctx, counter_mask=True)


@instruction("set_mask_norm")
def set_mask_norm(ctx: Context) -> None:
    _set(ctx, counter_mask=False)


@instruction("set_pad_value")
def set_pad_value(ctx: Context, padding_value: float, pos: TPosition | None = None) -> None:
    _set(ctx, pad_value=padding_value)


@instruction("set_hf32_mode")
def set_hf32_mode(ctx: Context, hf32_mode: bool) -> None:
    if hf32_mode and "hfloat32" not in ctx.chip.cube.inputs:
        raise Fault("unsupported", f"the {ctx.chip.name} has no HF32 mode")
    _set(ctx, hf32=hf32_mode)


@instruction("set_hf32_trans_mode")
def set_hf32_trans_mode(ctx: Context, trans_mode: bool) -> None:
    _set(ctx, hf32_ties_away=trans_mode)


@instruction("set_atomic_type")
def set_atomic_type(ctx: Context, dtype: DataType | None = None) -> None:
    if dtype:
        ctx.need_dtype("an atomic copy", dtype, ctx.chip.atomic_dtypes)
    _set(ctx, atomic_dtype=dtype)


@instruction("set_atomic_add set_atomic_max set_atomic_min")
def set_atomic(ctx: Context, dtype: DataType | None = None) -> None:
    set_atomic_type(ctx, dtype)
    ctx.set_modes(atomic=ctx.name.removeprefix("set_atomic_"))


@instruction("set_atomic_none")
def set_atomic_none(ctx: Context) -> None:
    _set(ctx, atomic=None)


def _write_register(ctx: Context, register: str, dtype: DataType) -> None:
    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        storage.registers[register] = np.broadcast_to(storage.column(data[0], dtype), (storage.lanes, 1))

    ctx.emit(Op(ctx.name, Pipe.S, execute=execute))


@instruction("set_deq_scale")
def set_deq_scale(ctx: Context, scale: Data) -> None:
    _write_register(ctx, "deq_scale", float16)


@instruction("set_load_data_padding_value")
def set_load_data_padding_value(ctx: Context, pad_value: Data) -> None:
    """As on the chip, the next load_data overwrites the register with its own `pad_value`."""
    _write_register(ctx, "load_padding", float32)


@instruction("get_gather_mask_remain_count", reads_back=int64)
def get_gather_mask_remain_count(ctx: Context) -> None:
    name = ctx.name

    def execute(storage: Storage, *_: object) -> np.ndarray:
        if "remain_count" not in storage.registers:
            raise Fault("uninitialized", f"{name} reads a register that no instruction has written")
        return storage.registers["remain_count"]

    ctx.emit(Op(name, Pipe.S, execute=execute))
