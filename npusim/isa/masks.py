"""How vector calls read the mask register, and what they leave in it.

The register has 128 bits. In normal mode each is a lane of every repeat. In counter mode its low word is a count of
elements. `Modes.mask` is None if all bits are set, a number if the first so many are, or else the low and high word.
"""

import functools
import itertools

from npusim.errors import Fault
from npusim.isa.context import Context
from npusim.isa.operands import Mask, need_range

MASK_BITS = 128
_WORD = 2**64
COUNTER_MODE = "the mask is in counter mode, since set_mask_count has not been followed by set_mask_norm"

Register = int | tuple[int, int] | None
Runs = tuple[tuple[int, int], ...]  # of active lanes, each (first lane, lanes)


def to_register(ctx: Context, mask: Mask, width: int = MASK_BITS) -> Register:
    """Return what the register holds after a call with this mask, for repeats of `width` lanes."""
    if mask is None:
        return None
    if isinstance(mask, tuple):
        low, high, *_ = *(word % _WORD for word in mask), 0, 0
        return None if low == high == _WORD - 1 else (low, high)
    need_range(ctx.name, 0, _WORD - 1, mask=mask)
    if mask > width and not ctx.state.modes.counter_mask:
        message = f"{ctx.name}: mask is {mask}, but a repeat has {width} lanes, so it acts as {width}"
        ctx.warnings.append(("out_of_bounds", message))
    return None if mask >= MASK_BITS else mask


@functools.lru_cache(maxsize=1024)
def active_runs(register: Register, width: int) -> Runs:
    if not isinstance(register, tuple):
        lanes = width if register is None else min(register, width)
        return ((0, lanes),) if lanes else ()
    return runs_of(register[0] | register[1] << 64, width)


def runs_of(bits: int, width: int) -> Runs:
    groups = itertools.groupby(range(width), lambda lane: bits >> lane & 1)
    return tuple((lanes[0], len(lanes)) for lanes in (list(group) for on, group in groups if on))


def counted_elements(ctx: Context, set_by_call: bool) -> int:
    """Return the count that the register holds in counter mode. Bits that were meant as lanes are an error."""
    register = ctx.state.modes.mask
    if isinstance(register, tuple) and register[0] < 2**32:
        return register[0]
    if isinstance(register, int) and register <= 1:
        return register
    if not set_by_call:
        remedy = "give set_vector_mask a count with MaskMode.COUNTER before this call"
    else:
        remedy = "give a count as mask=[count, 0]"
    low = register[0] if isinstance(register, tuple) else 2 ** min(register or 64, 64) - 1
    raise Fault(
        "out_of_bounds",
        f"{ctx.name} takes the bits of a mask of lanes for a count of {low} elements: {COUNTER_MODE}. "
        f"Call set_mask_norm first, or {remedy}",
    )


def warn_of_unused(ctx: Context, argument: str, reason: str) -> None:
    """Say that the chip, like npusim, does not do what an argument seems to ask for."""
    ctx.warnings.append(("unsupported", f"{ctx.name}: {argument} has no effect; {reason}"))
