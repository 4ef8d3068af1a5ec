"""Flags and barriers, within a core and between cores."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from npusim.errors import Fault
from npusim.hardware.chip import Feature
from npusim.isa import scalar
from npusim.isa.context import Context, need_aligned, need_memory
from npusim.isa.dtypes import int32
from npusim.isa.enums import HardEvent, PipeID
from npusim.isa.op import (
    AWAIT,
    BARRIER,
    BARRIER_ALL,
    BLOCK_BYTES,
    SET,
    SIGNAL,
    SOFTWARE_FLAG_ID,
    WAIT,
    Addresses,
    CoreKind,
    CrossCoreFlag,
    Flag,
    Lanes,
    Memory,
    Op,
    Pipe,
    Tensor,
)
from npusim.isa.operands import Data, need_range
from npusim.isa.state import Event
from npusim.isa.storage import Storage
from npusim.isa.table import instruction
from npusim.isa.traits import Trait

# CUBE_AND_ONE_VECTOR + n pairs a cube core with its vector core n, as the messages of a Matmul do.
SAME_KIND, SIBLINGS, CUBE_AND_VECTORS, EVERY_CORE, CUBE_AND_ONE_VECTOR = range(5)
# A mark in global memory is set by one core, and all can see it. Those IN_TURN are pairs: full, and empty again.
MARK, MARK_IN_TURN = -1, -2
# The ids that the hardware sync_all uses, by its mode.
SYNC_ALL_FLAG_IDS: dict[int | None, tuple[int, ...]] = {SAME_KIND: (14,), EVERY_CORE: (11, 12, 13)}
_FIRST_MESSAGE_FLAG_ID = SOFTWARE_FLAG_ID + 1  # past the ids that kernels can name
_MOST_CLIENTS = 8
_CROSS_CORE_FLAGS: tuple[Feature, str] = (
    "cross_core_flags",
    "cross-core flags; its cube and vector units share a core and use set_flag and wait_flag",
)


def _flag(ctx: Context, event: Event, event_id: int) -> Flag:
    need_range(ctx.name, 0, ctx.chip.cores.event_ids - 1, event_id=event_id)
    for pipe in () if ctx.rules.mixed else event:
        ctx.need_pipe(pipe, f"{ctx.name} on {event[0].name}_{event[1].name}")
    return Flag(*event, event_id)


def emit_set(ctx: Context, event: Event, event_id: int) -> None:
    flag = _flag(ctx, event, event_id)
    ctx.emit(Op(ctx.name, flag.source, SET, flag=flag, latency=ctx.chip.sync.flag_cycles))


def emit_wait(ctx: Context, event: Event, event_id: int) -> None:
    flag = _flag(ctx, event, event_id)
    ctx.emit(Op(ctx.name, flag.target, WAIT, flag=flag))


@instruction("set_flag", traits=Trait.PLAIN_FLAG)
def set_flag(ctx: Context, event: HardEvent, event_id: int = 0) -> None:
    emit_set(ctx, event.pipes, event_id)


@instruction("wait_flag", traits=Trait.PLAIN_FLAG)
def wait_flag(ctx: Context, event: HardEvent, event_id: int = 0) -> None:
    emit_wait(ctx, event.pipes, event_id)


@instruction("pipe_barrier")
def pipe_barrier(ctx: Context, pipe: PipeID) -> None:
    """Drain one pipe, or all of them."""
    if pipe is PipeID.PIPE_S:
        raise Fault("unsupported", "pipe_barrier does not take PIPE_S: the scalar pipe is always in order")
    ctx.emit(Op(ctx.name, pipe.pipe, BARRIER) if pipe.pipe else Op(ctx.name, Pipe.S, BARRIER_ALL))


@instruction("cross_core_set_flag", needs=_CROSS_CORE_FLAGS)
def cross_core_set_flag(ctx: Context, flag_id: int, mode_id: int, pipe: PipeID) -> None:
    name, mode = ctx.name, mode_id
    need_range(name, 0, 2, mode_id=mode)
    if pipe.pipe is None or pipe.pipe is Pipe.S:
        raise Fault("unsupported", f"{name} does not take PIPE_S or PIPE_ALL; name the pipe that did the work")
    if mode == SIBLINGS and ctx.core is CoreKind.CUBE:
        raise Fault("unsupported", f"{name} in mode 1 joins two vector cores, but this is a cube core")
    flag = CrossCoreFlag(flag_id & 15, mode)
    ctx.emit(Op(name, pipe.pipe, SIGNAL, flag=flag, latency=ctx.chip.sync.cross_core_cycles))


@instruction("cross_core_wait_flag", needs=_CROSS_CORE_FLAGS)
def cross_core_wait_flag(ctx: Context, flag_id: int, mode_id: int = 0, pipe: PipeID = PipeID.PIPE_S) -> None:
    """Stop issuing until the flag comes. The chip goes by the id alone."""
    ctx.emit(Op("cross_core_wait_flag", Pipe.S, AWAIT, flag=CrossCoreFlag(flag_id & 15)))


@instruction("sync_all", traits=Trait.JOINS_ALL_CORES)
def sync_all(ctx: Context, vector_only: bool, in_software: bool, only_cores: int = 0) -> None:
    if vector_only and in_software and ctx.core is CoreKind.CUBE:
        return
    if in_software:
        # Each core stores its mark to global memory and polls for the others'.
        latency = ctx.chip.paths["ub_to_gm"].latency_cycles + 2 * ctx.chip.paths["gm_to_ub"].latency_cycles
    else:
        ctx.need("cross_core_flags", "hardware sync_all; pass it a GM and a UB workspace for the software form")
        latency = ctx.chip.sync.cross_core_cycles
    pipe_barrier(ctx, PipeID.PIPE_ALL)
    mode = SAME_KIND if vector_only else EVERY_CORE
    flag = CrossCoreFlag(SOFTWARE_FLAG_ID if in_software else SYNC_ALL_FLAG_IDS[mode][-1], mode)
    ctx.emit(Op("sync_all", Pipe.S, SIGNAL, flag=flag, latency=latency, only_cores=only_cores))
    ctx.emit(Op("sync_all", Pipe.S, AWAIT, flag=CrossCoreFlag(flag.id)))


@instruction("check_arrival", op_name="sync_all")
def check_arrival(ctx: Context, used_cores: int, blocks: int, resident: int, is_unused: bool) -> None:
    """Refuse a software sync_all that can never end. `is_unused` says that this block is past `used_cores`."""
    ctx.need_one_task()
    if ctx.chip.architecture == 300:
        raise Fault("unsupported", f"the {ctx.chip.name} has no sync_all; its blocks run one after another")
    if ctx.core is CoreKind.CUBE:
        return
    if not 0 <= used_cores <= blocks:
        problem = f"is given a used_cores of {used_cores}, but the launch has only {blocks} blocks"
    elif (used_cores or blocks) > resident:
        problem = f"waits for all {used_cores or blocks} blocks, but only {resident} run at a time"
    elif is_unused:
        problem = f"joins only the first {used_cores} blocks, but a later one calls it too"
    else:
        return
    raise Fault("deadlock", f"sync_all {problem}")


@instruction("count_arrival", op_name="sync_all")
def count_arrival(ctx: Context, gm_workspace: Tensor, ub_workspace: Tensor, cores: int, core: Data) -> None:
    """What the software sync_all does to its workspaces. Each core counts its arrivals in 32 bytes of its own.

    The counts must start out equal, as they are once they are zeroed, or after an earlier kernel's sync_all.
    """
    if ctx.core is CoreKind.CUBE:
        return
    need_memory(ctx.name, (Memory.GM,), gm_workspace)
    need_memory(ctx.name, (Memory.UB,), ub_workspace)
    if (gm_workspace.dtype, ub_workspace.dtype) != (int32, int32):
        raise Fault("unsupported", "sync_all takes workspaces of int32")
    need_aligned(ctx.name, ub_workspace)
    size = cores * BLOCK_BYTES
    shared, own, copy = gm_workspace.access(False, size), gm_workspace.access(True, 4), ub_workspace.access(True, size)
    advice = f"give it {BLOCK_BYTES} zeroed bytes for each of the {cores} cores, and use them for nothing else"

    def execute(storage: Storage, address: Addresses, data: tuple[Lanes, ...]) -> None:
        start, gm = int(np.max(address)), storage.gm
        if np.min(address) != start or not 0 <= start <= gm.arrays[shared.base].size - size:
            raise Fault(
                "out_of_bounds", f"sync_all's gm_workspace is too small, or not the same on all cores; {advice}"
            )
        if shared.base in gm.unwritten and gm.unwritten[shared.base][start : start + size].any():
            raise Fault("uninitialized", f"sync_all's gm_workspace was never written, so it can hang; {advice}")
        blocks = gm.read(shared, start)
        counts, mine = blocks.view(np.int32)[0, :: BLOCK_BYTES // 4], np.atleast_1d(data[0])
        ahead = counts - counts[mine, None]  # the cores that are traced first have counted this arrival already
        if ((ahead != 0) & (ahead != 1)).any():
            raise Fault("flag", f"sync_all's gm_workspace holds other data, so it can hang or pass early; {advice}")
        storage.write(copy, blocks)
        gm.update(own, start + BLOCK_BYTES * mine, np.ones((len(mine), 1), np.int32), mine, np.add)

    op = Op(ctx.name, Pipe.S, accesses=(copy,), execute=execute)
    ctx.emit(op)
    # Polling is no access that could race with the other cores' counting, so only the workspace's two ends are noted.
    op.moving = gm_workspace.access(False, 0, (2, size))
    pipe_barrier(ctx, PipeID.PIPE_ALL)


@instruction("matmul_message")
def send_message(ctx: Context, client: int, pipe: Pipe) -> None:
    """Signal between a cube core and its vector core number `client`, once `pipe` has done its work."""
    flag = CrossCoreFlag(_FIRST_MESSAGE_FLAG_ID + client, CUBE_AND_ONE_VECTOR + client)
    scalar.work(ctx, ctx.chip.matmul_api.message_cycles)
    ctx.emit(Op(ctx.name, pipe, SIGNAL, flag=flag, latency=ctx.chip.sync.cross_core_cycles))


@instruction("matmul_wait")
def receive_message(ctx: Context, client: int) -> None:
    ctx.emit(Op(ctx.name, Pipe.S, AWAIT, flag=CrossCoreFlag(_FIRST_MESSAGE_FLAG_ID + client)))
    scalar.work(ctx, ctx.chip.matmul_api.message_cycles)


def message_client(flag: CrossCoreFlag) -> int | None:
    """Return the number of the vector core whose Matmul messages a flag carries, if it carries any."""
    client = flag.id - _FIRST_MESSAGE_FLAG_ID
    return client if 0 <= client < _MOST_CLIENTS and flag.mode in (None, CUBE_AND_ONE_VECTOR + client) else None


class Core(NamedTuple):
    """A core: AI core number `unit` itself, its cube core, or its vector core `sub`."""

    kind: CoreKind
    unit: int
    sub: int = 0


Payload = TypeVar("Payload")
_Round = tuple[Core, CrossCoreFlag, int, int]  # its first sender, its flag, its only_cores and its number


class Semaphores(Generic[Payload]):
    """The counters behind cross-core flags.

    A round is complete when every sender has set the flag. Each receiver then gets a token: the list
    of the payloads that the senders gave.
    """

    def __init__(self, cores: Iterable[Core]) -> None:
        self._cores = list(cores)
        self._parties: dict[tuple[Core, int | None], tuple[Core, int, list[Core]]] = {}
        self._sent: Counter[tuple[Core, CrossCoreFlag, int]] = Counter()
        self._arrived: dict[_Round, Counter[Core]] = defaultdict(Counter)
        self.rounds: dict[_Round, list[Payload]] = defaultdict(list)
        self.tokens: dict[tuple[Core, int], deque[list[Payload]]] = defaultdict(deque)

    def signal(
        self, core: Core, flag: CrossCoreFlag, payload: Payload, only_cores: int = 0, stands_for: int = 1
    ) -> list[Core]:
        """Record a set, and return the cores that it releases.

        With `only_cores`, a round joins the so many cores that set it. A folded core `stands_for` several of them.
        """
        if (core, flag.mode) not in self._parties:
            self._parties[core, flag.mode] = self._party(core, flag.mode)
        first_sender, senders, receivers = self._parties[core, flag.mode]
        if flag.mode == MARK_IN_TURN:  # this core has taken the partner, so no other can
            for other in self._cores:
                if other != core and self.tokens[other, flag.id ^ 1]:
                    self.tokens[other, flag.id ^ 1].popleft()
        self._sent[core, flag, only_cores] += 1
        key = (first_sender, flag, only_cores, self._sent[core, flag, only_cores])
        self.rounds[key].append(payload)
        if only_cores:
            self._arrived[key][core] = stands_for
            if self._arrived[key].total() < only_cores:
                return []
            receivers = list(self._arrived.pop(key))
        elif len(self.rounds[key]) < senders:
            return []
        token = self.rounds.pop(key)
        for receiver in receivers:
            self.tokens[receiver, flag.id].append(token)
        return receivers

    def _party(self, core: Core, mode: int | None) -> tuple[Core, int, list[Core]]:
        if mode in (MARK, MARK_IN_TURN):
            return core, 1, self._cores
        near = [c for c in self._cores if mode in (SAME_KIND, EVERY_CORE) or c.unit == core.unit]
        if mode is not None and mode >= CUBE_AND_ONE_VECTOR:
            others = [c for c in near if c.kind is not core.kind]
            return core, 1, [c for c in others if c.kind is CoreKind.CUBE or c.sub == mode - CUBE_AND_ONE_VECTOR]
        senders = [c for c in near if mode == EVERY_CORE or c.kind is core.kind]
        receivers = [c for c in near if c.kind is not core.kind] if mode == CUBE_AND_VECTORS else senders
        return senders[0], len(senders), receivers
