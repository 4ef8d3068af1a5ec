"""The modes that outlive a block and a kernel: who set them, who leaves them set, and whom they then affect."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from npusim.errors import Fault, Finding, Line
from npusim.isa.context import Context
from npusim.isa.op import Op, Pipe
from npusim.isa.state import CoreState, Modes, Setter
from npusim.isa.traits import Trait


class _Lasting(NamedTuple):
    description: str
    remedy: str
    affects: Callable[[Op], bool]


def _is_vector_work(op: Op) -> bool:
    return op.pipe is Pipe.V and bool(op.accesses)


_LASTING = {
    "atomic": _Lasting("atomic mode on", "set_atomic_none()", lambda op: bool(op.route and op.route.atomic)),
    "counter_mask": _Lasting("the mask in counter mode", "set_mask_norm()", _is_vector_work),
    "mask": _Lasting("a partial vector mask", "reset_mask()", _is_vector_work),
    "pad_value": _Lasting("a pad value", "set_pad_value(0)", lambda op: Trait.PADS in op.traits),
}


def _is_set(modes: Modes, mode: str) -> bool:
    value = getattr(modes, mode)
    if mode == "mask":
        return value is not None and not (isinstance(value, tuple) and all(word % 2**64 == 2**64 - 1 for word in value))
    return bool(value)


def note_changes(ctx: Context, line: Line) -> None:
    """After an instruction: remember it if all that it did was set modes, and say if a stale mode affected it."""
    setters = ctx.state.setters
    if changed := ctx.written_modes & _LASTING.keys():
        own = [Setter(mode, ctx.name, line) for mode in changed if not ctx.ops and _is_set(ctx.state.modes, mode)]
        setters = tuple(sorted([setter for setter in setters if setter.mode not in changed] + own))
        ctx.update(setters=setters)
    for mode, call, set_at, stale in setters:
        if stale and any(map(_LASTING[mode].affects, ctx.ops)):
            message = (
                f"{ctx.name} runs with {_LASTING[mode].description}, which {call} ({set_at}) left behind in an earlier "
                f"block or kernel; call {_LASTING[mode].remedy} there, or at the start of this kernel"
            )
            ctx.findings.append(Finding("state", message, (line, set_at), "warning"))


def explain(fault: Fault, state: CoreState, operands: Collection[str]) -> None:
    """Name counter mode in the error of a call that takes a mask, since it changes what the mask means."""
    for setter in state.setters:
        if setter.mode == "counter_mask" and "mask" in operands and fault.kind == "out_of_bounds":
            fault.args = (f"{fault}. Counter mode has been on since {setter.call} ({setter.line})",)


def leave_block(ctx: Context) -> None:
    """Reset all of a core's state that does not outlive a block, and warn of what does."""
    modes, setters = ctx.state.modes, ctx.state.setters
    for mode, call, line, stale in setters:
        if not stale:
            message = (
                f"the kernel ends with {_LASTING[mode].description}, from {call}. That stays so for the next block or "
                f"kernel on this core; call {_LASTING[mode].remedy} before the end"
            )
            ctx.findings.append(Finding("state", message, (line,), "warning"))
    kept = Modes(**{mode: getattr(modes, mode) for mode in _LASTING}, atomic_dtype=modes.atomic and modes.atomic_dtype)
    kept = kept._replace(atomic_operation=modes.atomic or "add")
    ctx.state = inherited(CoreState(kept, setters=tuple(s._replace(stale=True) for s in setters)), ctx.rules.reads_mask)


def inherited(state: CoreState, reads_mask: bool) -> CoreState:
    """Nearly every vector call leaves its mask behind. Where no call can read it, cores need not differ by it."""
    if reads_mask or state.modes.counter_mask or any(setter.mode == "mask" for setter in state.setters):
        return state
    return state._replace(modes=state.modes._replace(mask=None))


def reset_soc_state(ctx: Context) -> None:
    """What InitSocState does, and so a new TPipe. The 310P's leaves the mask alone."""
    ctx.set_modes(atomic=None)
    if ctx.version == 220:
        ctx.set_modes(mask=None, counter_mask=False)
