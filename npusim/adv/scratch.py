"""Where the high-level functions keep their intermediate values."""

from typing import Any

from npusim.ir.builder import current
from npusim.isa.context import Context
from npusim.isa.dtypes import int32
from npusim.isa.op import BLOCK_BYTES, Memory
from npusim.ops.vector.routine import check_room


def _pipe_top(ctx: Context) -> tuple[int]:
    return (dict(ctx.state.tops).get(Memory.UB, 0),)


def claim(temp_buffer: Any, fixed_bytes: Any, unit_bytes: Any, units: Any) -> tuple[Any, Any]:
    """Return a byte address with room for `fixed_bytes` and up to `units` units, and how many units fit.

    The room is the caller's buffer if that holds a unit, and else the top of what TPipe has left free.
    """
    builder = current()
    (first,) = builder.call(_pipe_top, results=(int32,))
    end = builder.notes.get("automatic_top", builder.chip.buffer_bytes(Memory.UB))
    if temp_buffer is not None:
        enough = temp_buffer.end - temp_buffer.address >= fixed_bytes + unit_bytes
        first, end = builder.choose(enough, temp_buffer.address, first), builder.choose(enough, temp_buffer.end, end)
    builder.call(check_room, end - first, fixed_bytes + unit_bytes)
    fitting = builder.binary("min", (end - first - fixed_bytes) // unit_bytes, builder.binary("max", units, 1))
    return (end - fixed_bytes - fitting * unit_bytes) // BLOCK_BYTES * BLOCK_BYTES, fitting
