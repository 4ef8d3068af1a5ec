"""Special registers that change what later instructions do: atomics, HF32 and pad values."""

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context
from npusim.isa.dtypes import DataType, uint16
from npusim.isa.enums import AtomicDtype, AtomicOp, TPosition
from npusim.isa.leftovers import reset_soc_state
from npusim.isa.op import Addresses, Lanes, Op, Pipe
from npusim.isa.storage import Storage
from npusim.isa.table import instruction


def set_modes(ctx: Context, **modes: object) -> None:
    ctx.set_modes(**modes)
    ctx.code.issue += 1


@instruction("init_soc_state")
def init_soc_state(ctx: Context) -> None:
    """Turn atomics off and, on the 910B, reset the mask. HF32 and the pad value stay as they are."""
    set_atomic_none(ctx)
    reset_soc_state(ctx)


@instruction("set_pad_value", only_in=220)
def set_pad_value(ctx: Context, padding_value: float, pos: TPosition | None = None) -> None:
    """The 910B has one such register, so `pos` has no effect."""
    if pos not in (None, TPosition.MAX, TPosition.VECIN, TPosition.VECOUT):
        ctx.warnings.append(("unsupported", "set_pad_value affects only copies into UB; pos is VECIN or VECOUT"))
    set_modes(ctx, pad_value=padding_value)


@instruction("set_hf32_mode")
def set_hf32_mode(ctx: Context, hf32_mode: bool) -> None:
    if hf32_mode and "hfloat32" not in ctx.chip.cube.inputs:
        raise Fault("unsupported", f"the {ctx.chip.name} has no HF32 mode")
    set_modes(ctx, hf32=hf32_mode)


@instruction("set_hf32_trans_mode", only_in=220)
def set_hf32_trans_mode(ctx: Context, trans_mode: bool) -> None:
    set_modes(ctx, hf32_ties_away=trans_mode)


@instruction("set_atomic_type")
def set_atomic_type(ctx: Context, dtype: DataType | None = None) -> None:
    """One field holds both the type and whether atomics are on, so this turns them on."""
    if dtype:
        ctx.need_dtype("an atomic copy", dtype, ctx.chip.atomic_dtypes)
    set_modes(ctx, atomic=ctx.state.modes.atomic_operation, atomic_dtype=dtype)


@instruction("set_atomic_add")
@instruction("set_atomic_max set_atomic_min", only_in=220)
def set_atomic(ctx: Context, dtype: DataType | None = None) -> None:
    ctx.set_modes(atomic_operation=ctx.name.removeprefix("set_atomic_"))
    set_atomic_type(ctx, dtype)


@instruction("set_atomic_none")
def set_atomic_none(ctx: Context) -> None:
    set_modes(ctx, atomic=None, atomic_dtype=None)


def write_register(ctx: Context, register: str, dtype: DataType) -> None:
    def execute(storage: Storage, _: Addresses, data: tuple[Lanes, ...]) -> None:
        storage.registers[register] = np.broadcast_to(storage.column(data[0], dtype), (storage.lanes, 1))

    ctx.sets = (register,)
    ctx.emit(Op(ctx.name, Pipe.S, execute=execute))


@instruction("set_store_atomic_config", only_in=220)
def set_store_atomic_config(ctx: Context, atomic_type: AtomicDtype, atomic_op: AtomicOp = AtomicOp.ATOMIC_SUM) -> None:
    """The register is for the scalar unit's atomic store, which no call of the API issues."""
    set_modes(ctx, store_atomic=(int(atomic_type), int(atomic_op)))


@instruction("get_store_atomic_config", only_in=220, results=(uint16, uint16))
def get_store_atomic_config(ctx: Context) -> tuple[int, int]:
    ctx.code.issue += 1
    return ctx.state.modes.store_atomic


@instruction("set_mm_layout_transform")
def set_mm_layout_transform(ctx: Context, mm_layout_mode: bool) -> None:
    """The order in which an mmad goes through its fractals has no effect on its result or on its time here."""
    ctx.code.issue += 1
