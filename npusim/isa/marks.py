"""Cores that wait for one another by polling global memory, as ib_wait, wait_pre_block and GroupBarrier do.

Each place that they poll is a mark, which works as a cross-core flag that every core can see. The workspace itself is
only checked, not written. Each row takes the block's index, so that no two cores fold into one, and a call can wait
only once, at its end.
"""

from typing import Literal

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_aligned, need_memory
from npusim.isa.op import (
    AWAIT,
    BLOCK_BYTES,
    FIRST_MARK_ID,
    SIGNAL,
    Addresses,
    CoreKind,
    CrossCoreFlag,
    Memory,
    Op,
    Pipe,
    Tensor,
)
from npusim.isa.storage import Storage
from npusim.isa.sync import MARK, MARK_IN_TURN
from npusim.isa.table import instruction

# How the core sets a mark: after all its work and a look at the slot, or behind its copies out.
Style = Literal["in_turn", "after_all", "after_copies"]


def mark_id(array: int, address: int) -> int:
    """Return the even id of the block at an address. The odd one after it is its partner."""
    return FIRST_MARK_ID + 2 * (array * 2**40 + address // BLOCK_BYTES)


def _poll_cycles(ctx: Context) -> float:
    return ctx.chip.paths["gm_to_ub"].latency_cycles


@instruction("check_marks")
def check_workspaces(
    ctx: Context, call: str, gm_workspace: Tensor, size: int, ub_workspace: Tensor | None, ub_size: int,
    zeroed: bool, blocks: int, resident: int,
) -> None:  # fmt: skip
    """`zeroed` asks that the `size` bytes hold zeros."""
    ctx.need_one_task()
    if ctx.core is CoreKind.CUBE:
        return
    if blocks > resident:
        raise Fault("deadlock", f"{call} joins blocks that must all be running, but only {resident} of {blocks} can be")
    need_memory(call, (Memory.GM,), gm_workspace)
    used = []
    if ub_workspace:
        need_memory(call, (Memory.UB,), ub_workspace)
        need_aligned(call, ub_workspace)
        for workspace in (gm_workspace, ub_workspace):
            ctx.need_dtype(f"a workspace of {call}", workspace.dtype, ("int32",))
        used.append(ub_workspace.access(True, ub_size))
    polled = gm_workspace.access(False, size)

    def execute(storage: Storage, address: Addresses, _: object) -> None:
        gm, start = storage.gm, int(np.max(address))
        unwritten = polled.base in gm.unwritten and gm.unwritten[polled.base][start : start + size].any()
        if zeroed and (unwritten or gm.read(polled, start).any()):
            raise Fault("flag", f"the workspace of {call} is not zeroed, so it can hang or pass early")
        for access in used:
            storage.view(access)[...] = 0

    op = Op(call, Pipe.S, accesses=tuple(used), execute=execute)
    ctx.emit(op)
    # Polling is no access that could race, so only the workspace's two ends are noted.
    op.moving = gm_workspace.access(False, 0, (2, size))


@instruction("set_mark")
def set_mark(ctx: Context, call: str, array: int, address: int, partner: bool, style: Style, block: int) -> None:
    if ctx.core is CoreKind.CUBE:
        return
    flag = CrossCoreFlag(mark_id(array, address) + partner, MARK_IN_TURN if style == "in_turn" else MARK)
    store = ctx.chip.paths["ub_to_gm"].latency_cycles
    busy = {"in_turn": _poll_cycles(ctx) + store, "after_all": store, "after_copies": 0}[style]
    # Atomic updates that wait to be applied in block order must not pass those of the core that is let go.
    ctx.emit(Op(call, Pipe.S, busy=busy, execute=lambda storage, *_: storage.gm.finish()))
    if style == "after_copies":
        ctx.emit(Op(call, Pipe.MTE3, SIGNAL, flag=flag, latency=store))
    else:
        ctx.emit(Op(call, Pipe.S, SIGNAL, flag=flag))
    ctx.update(marks=ctx.state.marks | {flag.id})


@instruction("await_mark")
def await_mark(
    ctx: Context, call: str, array: int, address: int, partner: bool, once_set: int, polls: bool, block: int
) -> None:
    """Wait for a mark. If `once_set` is an address, wait only if this block has set the mark there before.

    `polls` adds the time of the read that finds the mark.
    """
    if ctx.core is CoreKind.CUBE or (once_set >= 0 and mark_id(array, once_set) not in ctx.state.marks):
        return
    ctx.emit(Op(call, Pipe.S, AWAIT, flag=CrossCoreFlag(mark_id(array, address) + partner)))
    if polls:
        ctx.emit(Op(call, Pipe.S, busy=_poll_cycles(ctx)))
