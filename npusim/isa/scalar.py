"""Work of the scalar unit: single reads and writes, special registers, and stated work."""

from typing import Any

import numpy as np

from npusim.errors import Fault, Kind
from npusim.isa.context import Context, need_memory
from npusim.isa.dtypes import DataType
from npusim.isa.op import Memory, Op, Pipe, Tensor
from npusim.isa.storage import Storage


def _element(name: str, ctx: Context, tensor: Tensor, write: bool) -> Op:
    need_memory(name, (Memory.GM, Memory.UB), tensor)
    if tensor.dtype.bits < 8:
        raise Fault("unsupported", f"{name} cannot address half a byte; reinterpret the tensor as int8")
    size = tensor.dtype.sizeof()
    return Op(name, Pipe.S, busy=ctx.chip.scalar.access_cycles, moving=tensor.access(write, size), size_bytes=size)


def get_value(ctx: Context, tensor: Tensor) -> None:
    op, dtype = _element("get_value", ctx, tensor, False), tensor.dtype

    def execute(storage: Storage, address: Any, _: Any) -> np.ndarray:
        if tensor.memory is Memory.GM:
            return storage.read(tensor.access(False, dtype.sizeof()), address).view(dtype.numpy)[:, 0]
        return np.asarray(storage.elements(Memory.UB, dtype)[np.arange(storage.lanes), address // dtype.sizeof()])

    op.execute = execute
    ctx.emit(op)


def set_value(ctx: Context, tensor: Tensor) -> None:
    op, dtype = _element("set_value", ctx, tensor, True), tensor.dtype

    def execute(storage: Storage, address: Any, data: tuple[Any, ...]) -> None:
        column = storage.column(data[0], dtype)
        if tensor.memory is Memory.GM:
            storage.write(tensor.access(True, dtype.sizeof()), column.view(np.uint8), address)
        else:
            storage.elements(Memory.UB, dtype)[np.arange(storage.lanes), address // dtype.sizeof()] = column[:, 0]

    op.execute = execute
    ctx.emit(op)


def flush_data_cache(ctx: Context, line_of: Tensor | None = None) -> None:
    """Flush the whole cache, or the line of an array at the address that is the data operand."""
    op = Op("data_cache_clean_and_invalid", Pipe.S, busy=ctx.chip.scalar.cache_miss_cycles)
    if line_of:
        flushed = op.flushed = set()
        op.execute = lambda _, __, data: flushed.update((line_of.base, byte) for byte in np.ravel(data[0]).tolist())
    ctx.emit(op)


def set_modes(ctx: Context, *fields: tuple[str, Any]) -> None:
    changes = dict(fields)
    if changes.get("hf32") and "hfloat32" not in ctx.chip.cube.inputs:
        raise Fault("unsupported", f"the {ctx.chip.name} has no HF32 mode")
    if changes.get("atomic_dtype"):
        ctx.need_dtype("an atomic copy", changes["atomic_dtype"], ctx.chip.atomic_dtypes)
    ctx.set_modes(**changes)
    ctx.scalar_cycles += ctx.chip.scalar.issue_cycles


def write_register(ctx: Context, name: str, register: str, dtype: DataType) -> None:
    def execute(storage: Storage, _: Any, data: tuple[Any, ...]) -> None:
        storage.registers[register] = np.broadcast_to(storage.column(data[0], dtype), (storage.lanes, 1))

    ctx.emit(Op(name, Pipe.S, execute=execute))


def read_register(ctx: Context, name: str, register: str) -> None:
    def execute(storage: Storage, _: Any, __: Any) -> np.ndarray:
        if register not in storage.registers:
            raise Fault("uninitialized", f"{name} reads a register that no instruction has written")
        return storage.registers[register]

    ctx.emit(Op(name, Pipe.S, execute=execute))


def work(ctx: Context, cycles: float) -> None:
    if not 0 <= cycles < 1e12:
        raise Fault("out_of_bounds", f"scalar_work needs a number of cycles that is not negative, but got {cycles}")
    ctx.emit(Op("scalar_work", Pipe.S, busy=float(cycles)))


def bookkeeping(ctx: Context) -> None:
    """Nothing of its own: it carries the cycles of the scalar code before it."""


def fail(ctx: Context, message: str, kind: Kind = "unsupported") -> None:
    raise Fault(kind, message)
