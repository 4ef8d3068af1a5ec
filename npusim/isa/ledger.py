"""The flags and barriers of a TIK kernel, worked out from the bytes that its instructions touch.

Each instruction waits for exactly the earlier accesses that it conflicts with, and is not already behind. That is
right wherever the flags were set. `tik/releases.py` sets them early, so that pipes overlap.
"""

from collections.abc import Callable
from typing import NamedTuple

from npusim.isa import scalar
from npusim.isa.context import Context
from npusim.isa.op import BARRIER, SET, WAIT, Access, Flag, Memory, Op, Pipe
from npusim.isa.state import Ledger, Touch
from npusim.isa.table import instruction

_RESERVED_IDS = 2
_MAX_RANGES = 8  # told apart among one pipe's reads, or writes, of a buffer
_SELF_ORDERING_TILE_BYTES = 10 * 1024  # an mmad of so many result fractals needs no barrier before the next


class Ordering(NamedTuple):
    """Asks the decoder to put an instruction behind the earlier ones that it conflicts with."""

    pipes: frozenset[Pipe]  # all that the kernel uses
    barriers: bool  # whether conflicts within a pipe count
    overwrites: bool  # whether it may meet its own pipe's earlier writes to global memory


def _touch(op: Op, access: Access) -> Touch:
    whole = access is op.moving
    start, stop = (access.base, access.end) if whole else (access.start, access.start + access.span)
    return Touch(op.pipe, access.memory, access.base, start, stop, access.write)


def _conflicts(old: Touch, new: Touch, barriers: bool) -> bool:
    if old.memory is not new.memory or old.stop <= new.start or new.stop <= old.start or new.pipe in old.behind:
        return False
    if old.pipe is new.pipe:
        large_tile = new.pipe is Pipe.M and old.stop - old.start >= _SELF_ORDERING_TILE_BYTES
        if new.pipe is Pipe.S or new.memory is Memory.GM or large_tile or not barriers:
            return False
    return old.write or new.write


def order(ctx: Context, ordering: Ordering) -> None:
    """Put the flags and barriers that they must wait for before the ops that have just been decoded."""
    pipes, barriers, overwrites = ordering
    ops, ctx.ops = ctx.ops, []
    for op in ops:
        new = [_touch(op, access) for access in (*op.accesses, op.moving) if access]
        if barriers and overwrites and ctx.state.modes.atomic is None:
            _barrier(ctx, op.pipe)
        while late := [old for old in ctx.state.ledger.touches if any(_conflicts(old, t, barriers) for t in new)]:
            # A flag from another pipe may cover this pipe's own accesses too.
            _order(ctx, max(reversed(late), key=lambda touch: touch.pipe is not op.pipe), op.pipe)
        ctx.ops.append(op)
        if op.pipe is Pipe.S and any(touch.write and touch.memory is Memory.GM for touch in new):
            ctx.emit(scalar.flush_op(ctx))
        _note(ctx, new, pipes)


def _hull(touch: Touch, other: Touch) -> Touch:
    return touch._replace(start=min(touch.start, other.start), stop=max(touch.stop, other.stop))


def _note(ctx: Context, new: list[Touch], pipes: frozenset[Pipe]) -> None:
    ledger = ctx.state.ledger
    touches = [touch for touch in ledger.touches if not pipes <= touch.behind]
    for touch in new:
        alike = [old for old in touches if old[:3] == touch[:3] and old.write == touch.write]
        if len(alike) >= _MAX_RANGES:  # whatever is behind a pipe's access is behind its earlier ones too
            first, second, *rest = alike
            touches.remove(first)
            touches[touches.index(second)] = _hull(second, first)
            alike = rest
        for old in alike:
            # Adjoining accesses with no flag between them count as one, which keeps the ledger short.
            adjoins = not old.carriers and not old.behind and old.start <= touch.stop and touch.start <= old.stop
            if adjoins or (touch.start <= old.start and old.stop <= touch.stop):
                touches.remove(old)
                touch = _hull(touch, old)
        touches.append(touch)
    ctx.update(ledger=ledger._replace(touches=tuple(touches)))


def _order(ctx: Context, touch: Touch, target: Pipe) -> None:
    flag = next((flag for flag in ctx.state.ledger.pending if flag.target is target and flag in touch.carriers), None)
    if flag is None and touch.pipe is target:
        _barrier(ctx, target)
    else:
        _wait(ctx, flag or _set(ctx, touch.pipe, target))


def _change(ctx: Context, change: Callable[[Touch], Touch], pending: tuple[Flag, ...]) -> None:
    ctx.update(ledger=Ledger(tuple(map(change, ctx.state.ledger.touches)), pending))


def _barrier(ctx: Context, pipe: Pipe) -> None:
    ctx.emit(Op("auto_barrier", pipe, BARRIER))
    _change(ctx, lambda t: t._replace(behind=t.behind | {pipe}) if t.pipe is pipe else t, ctx.state.ledger.pending)


def _set(ctx: Context, source: Pipe, target: Pipe) -> Flag:
    ledger, ids = ctx.state.ledger, range(max(1, ctx.chip.cores.event_ids - _RESERVED_IDS))
    taken = [flag for flag in ledger.pending if flag[:2] == (source, target)]
    if taken and (
        len(taken) == len(ids) or not any(taken[0] in t.carriers and target not in t.behind for t in ledger.touches)
    ):
        _wait(ctx, taken.pop(0))
    flag = next(flag for flag in (Flag(source, target, number) for number in ids) if flag not in taken)
    ctx.emit(Op("auto_set_flag", source, SET, flag=flag, latency=ctx.chip.sync.flag_cycles))

    def carry(t: Touch) -> Touch:
        carried = target not in t.behind and (t.pipe is source or source in t.behind)
        return t._replace(carriers=t.carriers | {flag}) if carried else t

    _change(ctx, carry, (*ctx.state.ledger.pending, flag))
    return flag


def _wait(ctx: Context, last: Flag) -> None:
    """Wait for a flag, and for the older ones between the same pipes, which have come by then."""
    pending = ctx.state.ledger.pending
    due = [flag for flag in pending[: pending.index(last) + 1] if flag[:2] == last[:2]]
    for flag in due:
        ctx.emit(Op("auto_wait_flag", flag.target, WAIT, flag=flag))

    def deliver(t: Touch) -> Touch:
        if t.carriers.isdisjoint(due):
            return t
        carriers = frozenset(flag for flag in t.carriers if flag.target is not last.target)
        return t._replace(behind=t.behind | {last.target}, carriers=carriers)

    _change(ctx, deliver, tuple(flag for flag in pending if flag not in due))


@instruction("release_buffers")
def release(ctx: Context, source: Pipe, target: Pipe) -> None:
    """Set a flag for what `source` has done, unless `target` already has one for all of it."""
    for touch in ctx.state.ledger.touches:
        if touch.pipe is source and target not in touch.behind and all(f.target is not target for f in touch.carriers):
            _set(ctx, source, target)
            return


@instruction("settle_flags")
def settle(ctx: Context) -> None:
    """Take the flags that nothing has needed. A barrier of all pipes must follow."""
    while pending := ctx.state.ledger.pending:
        _wait(ctx, pending[0])
    ctx.update(ledger=Ledger())
