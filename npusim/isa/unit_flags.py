"""The full-or-empty bit on each 512 bytes of L0C, which lets a fixpipe trail an mmad with no flag between them.

A set of such units is an integer with one bit for each. An instruction that flips units sets one stand-in flag, and
the first instruction of the other pipe that touches any of them waits for it.
"""

from npusim.errors import Fault
from npusim.isa.context import Context
from npusim.isa.op import SET, WAIT, Access, Flag, Op, Pipe
from npusim.isa.state import UnitFlags

_UNIT_BYTES = 512


def _units(access: Access) -> int:
    units = 0
    for start in (access.start + access.burst_offsets).tolist():
        first, last = start // _UNIT_BYTES, (start + access.burst - 1) // _UNIT_BYTES
        units |= (2 << last) - (1 << first)
    return units


def _first_byte(units: int) -> int:
    return ((units & -units).bit_length() - 1) * _UNIT_BYTES


def _undrained(units: int) -> int:
    """A fractal is two units. A fixpipe that ends within the first also empties the second."""
    return units & int("01" * (units.bit_length() // 2 + 1), 2)


def emit_under_unit_flag(ctx: Context, op: Op, in_l0c: Access, unit_flag: int, lead: float) -> None:
    """With 2, the op waits until its units are ready. With 3, it then flips them."""
    if unit_flag == 1:
        raise Fault("out_of_bounds", f"{op.name}: unit_flag must be 0, 2 or 3, but is 1")
    has_unit_flags = "fixpipe" in ctx.chip.features
    if unit_flag and not has_unit_flags:
        advice = "order the cube and the vector unit with M_V and V_M flags"
        ctx.warnings.append(("unsupported", f"the {ctx.chip.name} ignores the unit flag of {op.name}; {advice}"))
    if not (unit_flag and has_unit_flags):
        ctx.emit(op)
        return
    units, (full, pending) = _units(in_l0c), ctx.state.unit_flags
    partner = Pipe.FIX if op.pipe is Pipe.M else Pipe.M
    if stuck := _undrained(units & full) if op.pipe is Pipe.M else units & ~full:
        missing = (
            "no fixpipe with unit_flag=3 has emptied" if op.pipe is Pipe.M else "no mmad with unit_flag=3 has filled"
        )
        raise Fault("deadlock", f"{op.name} waits for ever on its unit flag: {missing} L0C byte {_first_byte(stuck)}")
    awaited = {(flag, flipped) for flag, flipped in pending if flag.source is partner and flipped & units}
    for flag, _ in sorted(awaited):
        ctx.emit(Op("unit_flag", op.pipe, WAIT, flag=flag, lead=lead))
    ctx.emit(op)
    pending -= awaited
    if unit_flag == 3:
        flag = Flag(op.pipe, partner, _first_byte(units), True)
        ctx.emit(Op("unit_flag", op.pipe, SET, flag=flag))
        pending |= {(flag, units)}
        full = full | units if op.pipe is Pipe.M else full & ~units
    ctx.update(unit_flags=UnitFlags(full, pending))


def finish(ctx: Context) -> None:
    """Consume the stand-in flags at the end of a block."""
    full, pending = ctx.state.unit_flags
    for flag, _ in sorted(pending):
        ctx.emit(Op("unit_flag", flag.target, WAIT, flag=flag))
    if left := _undrained(full):
        message = (
            f"the unit flag of L0C byte {_first_byte(left)} is still set when the kernel ends, and can hang the next "
            "kernel's mmad; move all that an mmad fills out with unit_flag=3"
        )
        ctx.warnings.append(("flag", message))
