"""Sorting tokens by their experts: a counting sort, in which each core counts and then places a run of tokens."""

import math
from typing import NamedTuple

from npusim import asc
from npusim.asc import GlobalAddress, GlobalTensor, HardEvent, LocalTensor, PipeID
from npusim.errors import InputError
from npusim.ir.builder import current
from npusim.isa.op import round_up
from npusim.ops.layout.launch import output
from npusim.ops.serving.rows import Indices, RowShare, copy_run, leading, row_bytes, share_rows
from npusim.ops.serving.scatter import BUFFER_BYTES, RowMover
from npusim.ops.stages import global_tensor, start_as_vendor, start_kernel_without_pipe
from npusim.ops.strided import signal
from npusim.ops.vector.transfers import copies_bytes
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device

MAX_EXPERTS, MAX_CHOICES = 512, 32
_BLOCK = asc.int32.per_block
_EVENT = 4  # past those of the mover's buffers


class _Routing(NamedTuple):
    share: RowShare
    chosen: int  # experts of each token
    row_bytes: int
    experts: Indices
    places: Indices
    together: int  # tokens whose places are stored in one copy


class _Counters:
    """One int32 for each expert, in UB."""

    def __init__(self, plan: _Routing) -> None:
        self.plan, self.pitch = plan, round_up(plan.experts.limit, _BLOCK)
        sizes = (self.pitch, self.pitch, self.pitch, plan.share.cores * self.pitch, MAX_CHOICES * _BLOCK, 512)
        starts = [BUFFER_BYTES + 4 * sum(sizes[:place]) for place in range(len(sizes))]
        self.own, self.earlier, self.total, self.of_cores, self.places, self.for_sync = (
            LocalTensor(asc.int32, asc.TPosition.VECCALC, start, size) for start, size in zip(starts, sizes)
        )
        for counter in (self.own, self.earlier, self.total):
            asc.duplicate(counter, 0, self.pitch)
        asc.duplicate(self.places, 0, MAX_CHOICES * _BLOCK)
        signal(HardEvent.V_S, _EVENT)

    @asc.jit
    def take(self, counter: LocalTensor, experts: GlobalTensor, pair: int) -> int:
        """Count one more for a token's expert. Return the count before, or -1 if the choice is dropped."""
        expert, before = self.plan.experts.choose(experts.get_value(pair), pair), -1
        if self.plan.experts.stand_in:
            expert = 0  # all counters cost the same
        if expert >= 0:
            before = counter.get_value(expert)
            counter.set_value(expert, before + 1)
        return before

    @asc.jit
    def exchange(self, workspace: GlobalTensor, flags: GlobalTensor) -> None:
        """Add up the counts of all cores, and those of the cores before this one."""
        cores, pitch = self.plan.share.cores, self.pitch
        signal(HardEvent.S_MTE3, _EVENT)
        asc.data_copy(workspace[asc.get_block_idx() * pitch :], self.own, pitch)
        asc.pipe_barrier(PipeID.PIPE_ALL)
        if not current().chip.coupled:
            asc.sync_all()
        elif cores > 1:
            asc.sync_all(flags, self.for_sync, cores)
        asc.data_copy(self.of_cores, workspace, cores * pitch)
        signal(HardEvent.MTE2_V, _EVENT)
        for core in range(cores):
            if core == asc.get_block_idx():
                asc.adds(self.earlier, self.total, 0, pitch)
                asc.pipe_barrier(PipeID.PIPE_V)
            asc.add(self.total, self.total, self.of_cores[core * pitch :], pitch)
            asc.pipe_barrier(PipeID.PIPE_V)
        signal(HardEvent.V_S, _EVENT)

    @asc.jit
    def add_starts(self) -> None:
        """Make `earlier` the row at which this core's tokens of each expert begin."""
        start = 0
        for expert in range(self.plan.experts.limit):
            self.earlier.set_value(expert, self.earlier.get_value(expert) + start)
            start += self.total.get_value(expert)


@asc.jit(auto_sync=False, kernel_type=asc.KernelType.MIX_AIV_1_0)
def routing_kernel(
    x: GlobalAddress, experts: GlobalAddress, rows: GlobalAddress, places: GlobalAddress, counts: GlobalAddress,
    workspace: GlobalAddress, flags: GlobalAddress, plan: _Routing,
) -> None:  # fmt: skip
    start_kernel_without_pipe()
    start_as_vendor(plan.share.code_bytes, plan.share.start_cycles)
    counters, choices, chosen = _Counters(plan), global_tensor(experts), plan.chosen
    first, stop = plan.share.own()
    for pair in range(first * chosen, stop * chosen):
        counters.take(counters.own, choices, pair)
    counters.exchange(global_tensor(workspace), global_tensor(flags))
    if first == 0:
        signal(HardEvent.V_MTE3, _EVENT)
        copy_run(global_tensor(counts), counters.total, plan.experts.limit)
    counters.add_starts()
    mover = RowMover()
    for token in range(first, stop):
        pair, held = token * chosen, token % plan.together
        taken = [counters.take(counters.earlier, choices, pair + choice) for choice in asc.static_range(chosen)]
        for choice in asc.static_range(chosen):
            counters.places.set_value(held * chosen + choice, taken[choice])
        if held == plan.together - 1 or token == stop - 1:
            signal(HardEvent.S_MTE3, _EVENT)
            copy_run(global_tensor(places)[pair - held * chosen :], counters.places, plan.together * chosen)
            signal(HardEvent.MTE3_S, _EVENT)
        targets = [plan.places.choose(taken[choice], pair + choice) for choice in asc.static_range(chosen)]
        mover.move(global_tensor(rows), targets, global_tensor(x), token, plan.row_bytes)
    mover.stages.finish()


def moe_route(
    x: HostArray, experts: HostArray, *, expert_count: int, cores: int | None = None
) -> tuple[HostArray, HostArray, HostArray]:
    """Give each expert the rows of its tokens. `experts` is tokens x k, and a negative one drops that choice.

    Return the rows, sorted by expert and then by token; the row of each choice, or -1; and each expert's count of rows.
    """
    if x.ndim != 2 or experts.ndim != 2 or x.shape[0] != experts.shape[0]:
        raise InputError(f"moe_route takes tokens x width and tokens x k, not {x.shape} and {experts.shape}")
    device, (tokens, chosen), size = Device.current(), experts.shape, row_bytes("moe_route", x)
    if not (1 <= expert_count <= MAX_EXPERTS and 1 <= chosen <= MAX_CHOICES):
        raise InputError(
            f"moe_route takes 1 to {MAX_CHOICES} of up to {MAX_EXPERTS} experts, not {chosen} of {expert_count}"
        )
    indices = Indices.of("moe_route", experts, expert_count)
    together = 1 if copies_bytes(device.chip) else _BLOCK // math.gcd(_BLOCK, chosen)
    if device.chip.architecture == 300:  # its cores cannot meet to add up their counts
        cores = 1 if cores is None else min(cores, 1)
    share = share_rows(tokens, (1 + chosen) * size, cores, together)
    plan = _Routing(share, chosen, size, indices, indices._replace(limit=experts.size), together)
    rows, counts = output((experts.size, x.shape[1]), x.dtype), device.zeros(round_up(expert_count, _BLOCK), "int32")
    places = device.zeros((round_up(tokens, together), chosen), "int32")
    workspace, flags = (device.zeros((share.cores, width), "int32") for width in (counts.size, _BLOCK))
    routing_kernel[share.cores](x, experts, rows, places, counts, workspace, flags, plan)
    return rows, leading(places, tokens), leading(counts, expert_count)
