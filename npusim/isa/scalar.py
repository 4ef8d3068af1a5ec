"""Work of the scalar unit: single reads and writes, its data cache, and stated work."""

from typing import cast

import numpy as np

from npusim.errors import Fault, Kind
from npusim.isa.context import Context, need_memory
from npusim.isa.op import Access, Addresses, Lanes, Memory, Op, Pipe, Tensor
from npusim.isa.operands import Data, Element
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait


def _element(ctx: Context, tensor: Tensor, write: bool) -> Op:
    name = ctx.name
    need_memory(name, (Memory.GM, Memory.UB), tensor)
    if tensor.dtype.bits < 8:
        raise Fault("unsupported", f"{name} cannot address half a byte; reinterpret the tensor as int8")
    size = tensor.dtype.sizeof()
    return Op(name, Pipe.S, busy=ctx.chip.scalar.access_cycles, moving=tensor.access(write, size), size_bytes=size)


@instruction("get_value", traits=Trait.DATA_DEPENDENT | Trait.TESTS_VALUES, reads_back="element")
def get_value(ctx: Context, tensor: Element) -> None:
    op, dtype = _element(ctx, tensor, False), tensor.dtype
    element = cast(Access, op.moving)

    def execute(storage: Storage, address: Addresses, _: object) -> np.ndarray:
        if tensor.memory is Memory.GM:
            return storage.read(element, address).view(dtype.numpy)[:, 0]
        return np.asarray(storage.elements(Memory.UB, dtype)[np.arange(storage.lanes), address // dtype.sizeof()])

    op.execute = execute
    ctx.emit(op)


@instruction("set_value")
def set_value(ctx: Context, tensor: Element, value: Data) -> None:
    op, dtype = _element(ctx, tensor, True), tensor.dtype

    def execute(storage: Storage, address: Addresses, data: tuple[Lanes, ...]) -> None:
        column = storage.column(data[0], dtype)
        if tensor.memory is Memory.GM:
            storage.write(tensor.access(True, dtype.sizeof()), column.view(np.uint8), address)
        else:
            elements = storage.elements(Memory.UB, dtype)
            lanes, places, values = np.arange(storage.lanes), address // dtype.sizeof(), column[:, 0]
            if storage.gm.overrun_fill is not None:  # some access has been allowed to go outside
                lanes, places, values = np.broadcast_arrays(lanes, places, values)
                inside = (places >= 0) & (places < elements.shape[1])
                lanes, places, values = lanes[inside], places[inside], values[inside]
            elements[lanes, places] = values

    op.execute = execute
    ctx.emit(op)


def flush_op(ctx: Context) -> Op:
    return Op("data_cache_clean_and_invalid", Pipe.S, busy=ctx.chip.scalar.cache_miss_cycles)


@instruction("data_cache_clean_and_invalid", traits=Trait.FLUSHES)
def flush_data_cache(ctx: Context, line_of: Tensor | None = None) -> None:
    """Flush the whole cache, or the one line at which a global tensor starts."""
    op = flush_op(ctx)
    ctx.emit(op)
    # Only now, since a flush is no access that auto-sync would order.
    op.moving = line_of and line_of.access(False, 0)


@instruction("scalar_work", traits=Trait.STATED)
def work(ctx: Context, cycles: float) -> None:
    """State scalar work that the source does not show. This call is npusim's own."""
    if not 0 <= cycles < 1e12:
        raise Fault("out_of_bounds", f"scalar_work needs a number of cycles that is not negative, but got {cycles}")
    ctx.emit(Op("scalar_work", Pipe.S, busy=float(cycles)))


@instruction("bookkeeping")
def bookkeeping(ctx: Context) -> None:
    """Nothing of its own: it carries the cycles of the scalar code before it."""


class ConstantsFound(Exception):
    """Stops a trial run with the values on which the program is to be specialised."""

    def __init__(self, site: int, values: tuple[int, ...]) -> None:
        self.site, self.values = site, values


@instruction("need_constants")
def need_constants(ctx: Context, site: int, values: tuple[int, ...], assumed: tuple[int, ...]) -> None:
    if not assumed:
        raise ConstantsFound(site, values)
    if values != assumed:
        raise Fault("unsupported", "the sizes of this call's buffers must be the same on every core and in every round")


@instruction("fail")
def fail(ctx: Context, message: str, kind: Kind = "unsupported") -> None:
    """Stop the launch with a finding."""
    raise Fault(kind, message)
