"""The modes that outlive a block and a kernel: who set them, who leaves them set, and whom they then affect."""

from typing import NamedTuple

from npusim.errors import Fault, Finding, Line
from npusim.isa.context import Context
from npusim.isa.state import CoreState, Modes, Setter


class _Lasting(NamedTuple):
    description: str
    remedy: str


_LASTING = {
    "atomic": _Lasting("atomic mode on", "set_atomic_none()"),
    "counter_mask": _Lasting("the mask in counter mode", "set_mask_norm()"),
    "mask": _Lasting("a partial vector mask", "reset_mask()"),
    "pad_value": _Lasting("a pad value", "set_pad_value(0)"),
}


def _is_set(modes: Modes, mode: str) -> bool:
    value = getattr(modes, mode)
    if mode == "mask":
        return value is not None and not (isinstance(value, tuple) and all(word % 2**64 == 2**64 - 1 for word in value))
    return bool(value)


def _left_behind(setter: Setter) -> str:
    lasting = _LASTING[setter.mode]
    where = "at the start of this kernel" if setter.incidental else "there, or at the start of this kernel"
    return (
        f"{lasting.description}, which {setter.call} ({setter.line}) left behind in an earlier block or kernel; "
        f"call {lasting.remedy} {where}"
    )


def note_changes(ctx: Context, line: Line) -> None:
    """After an instruction: remember the modes that it has set, and say if a stale mode affected it."""
    setters = ctx.state.setters
    if changed := ctx.written_modes & _LASTING.keys():
        own = [Setter(mode, ctx.name, line, bool(ctx.ops)) for mode in changed if _is_set(ctx.state.modes, mode)]
        setters = tuple(sorted([setter for setter in setters if setter.mode not in changed] + own))
        ctx.update(setters=setters, wrote_mask=ctx.state.wrote_mask or "mask" in changed)
    for setter in setters:
        if setter.stale and ctx.ops and setter.mode in ctx.read_modes:
            message = f"{ctx.name} runs with {_left_behind(setter)}"
            ctx.findings.append(Finding("state", message, (line, setter.line), "warning"))


def explain(fault: Fault, ctx: Context) -> None:
    """Add to an instruction's error the modes that it went by, and that its own line does not show."""
    for setter in ctx.state.setters:
        if setter.mode not in ctx.read_modes:
            continue
        if setter.stale:
            fault.add_cause(f"It runs with {_left_behind(setter)}", setter.line)
        elif setter.mode == "counter_mask" and fault.kind == "out_of_bounds":
            fault.add_cause(f"The mask has been in counter mode since {setter.call} ({setter.line})", setter.line)


def leave_block(ctx: Context) -> None:
    """Reset all of a core's state that does not outlive a block, and warn of what does."""
    modes, setters = ctx.state.modes, ctx.state.setters
    for mode, call, line, incidental, stale in setters:
        if not stale and not incidental:
            message = (
                f"the kernel ends with {_LASTING[mode].description}, from {call}. That stays so for the next block or "
                f"kernel on this core; call {_LASTING[mode].remedy} before the end"
            )
            ctx.findings.append(Finding("state", message, (line,), "warning"))
    kept = Modes(**{mode: getattr(modes, mode) for mode in _LASTING}, atomic_dtype=modes.atomic and modes.atomic_dtype)
    kept = kept._replace(atomic_operation=modes.atomic or "add")
    stale_setters = tuple(setter._replace(stale=True) for setter in setters)
    ctx.state = CoreState(kept, setters=stale_setters, wrote_mask=ctx.state.wrote_mask)


def inherited(found: CoreState, reads_mask: bool) -> CoreState:
    """Nearly every vector call leaves its mask behind. Where no call can read it, cores need not differ by it."""
    return found if reads_mask or found.modes.mask is None else _with_mask_of(CoreState(), found)


def passed_on(found: CoreState, final: CoreState) -> CoreState:
    """Return what a launch leaves on a core. A mask that it never wrote is still the one that it found."""
    return final._replace(wrote_mask=False) if final.wrote_mask else _with_mask_of(found, final)


def _with_mask_of(source: CoreState, state: CoreState) -> CoreState:
    setters = [s for s in state.setters if s.mode != "mask"] + [s for s in source.setters if s.mode == "mask"]
    return state._replace(modes=state.modes._replace(mask=source.modes.mask), setters=tuple(sorted(setters)))


def reset_soc_state(ctx: Context) -> None:
    """What InitSocState does, and so a new TPipe. The 310P's leaves the mask alone."""
    ctx.set_modes(atomic=None)
    if ctx.version == 220:
        ctx.set_modes(mask=None, counter_mask=False)
