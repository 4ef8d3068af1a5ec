"""Where the high-level functions keep their intermediate values."""

from npusim.asc import LocalTensor
from npusim.ir.builder import current
from npusim.isa.op import BLOCK_BYTES


def claim(temp_buffer: LocalTensor | None, fixed_bytes: int, unit_bytes: int, units: int) -> tuple[int, int]:
    """Return a byte address with room for `fixed_bytes` and up to `units` units, and how many units fit.

    The room is the caller's buffer if that holds a unit, and else the top of what TPipe has left free.
    """
    builder = current()
    first: int = builder.call("free_ub_start")[0]
    end = builder.free_ub_end
    if temp_buffer is not None:
        enough = temp_buffer.end - temp_buffer.address >= fixed_bytes + unit_bytes
        first, end = builder.choose(enough, temp_buffer.address, first), builder.choose(enough, temp_buffer.end, end)
    builder.call("check_scratch", end - first, fixed_bytes + unit_bytes)
    fitting = builder.binary("min", (end - first - fixed_bytes) // unit_bytes, builder.binary("max", units, 1))
    return (end - fixed_bytes - fitting * unit_bytes) // BLOCK_BYTES * BLOCK_BYTES, fitting
