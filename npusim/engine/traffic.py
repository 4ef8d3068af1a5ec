"""Passes a launch's transfers through L2 in the order in which the cores reach them, and gives each its demands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.engine.costs import COLUMNS, Traffic, TransferOps, cost_table, tabulate
from npusim.engine.l2.model import Allocation, L2Model, L2Outcome, L2Requests, TileShapes
from npusim.hardware import Chip
from npusim.isa.op import CoreKind
from npusim.isa.sync import Core
from npusim.trace.traces import Trace


class ArrayAddress(NamedTuple):
    """Where an array of the launch lies."""

    allocation: Allocation
    offset: int


Demands = list[np.ndarray]
"""[COLUMNS, transfers, cores] for each trace."""


def find_demands(
    chip: Chip, l2: L2Model, arrays: Sequence[ArrayAddress], traces: Sequence[Trace], warm: bool
) -> Demands:
    """Pass a launch through `l2`. If `warm`, it finds its data as a run of itself would leave them."""
    if not any(trace.addresses.size for trace in traces):
        return [np.zeros((COLUMNS, 0, len(trace.cores))) for trace in traces]
    allocations = list(dict.fromkeys(array.allocation for array in arrays))
    numbers = {op: number for number, op in enumerate(dict.fromkeys(op for t in traces for op in t.transfer_ops))}
    ops = tabulate(numbers, [(allocations.index(a.allocation), a.offset) for a in arrays], chip.l2.line_bytes)
    op_numbers = [np.array([numbers[op] for op in t.transfer_ops], np.int32)[t.transfer_numbers] for t in traces]
    cores = sorted(core for trace in traces for core in trace.cores)
    traffic = _traffic(traces, cores, ops, op_numbers)
    # An access outside its array, which the user can allow, is timed as one at the array's edge.
    sizes = np.array([allocation.size_bytes for allocation in allocations])[ops.allocation]
    np.clip(traffic.address, 0, sizes[traffic.op], out=traffic.address)
    outcome = _pass_through(l2, allocations, cores, ops, traffic, warm, in_order=len(traces) == 1)
    ends = np.cumsum([trace.addresses.size for trace in traces])
    parts = np.split(cost_table(chip, ops, traffic, outcome), ends[:-1], axis=1)
    return [part.reshape(COLUMNS, *trace.addresses.shape) for part, trace in zip(parts, traces)]


def _traffic(traces: Sequence[Trace], cores: list[Core], ops: TransferOps, op_numbers: list[np.ndarray]) -> Traffic:
    """Cores of a kind move bytes at the same pace, and the kinds of a mixed kernel finish together."""
    sizes = [(ops.rows * ops.burst)[op] for op in op_numbers]
    longest: dict[CoreKind, int] = {}
    for trace, size in zip(traces, sizes):
        longest[trace.cores[0].kind] = max(longest.get(trace.cores[0].kind, 1), int(size.sum()))
    core_numbers = {core: number for number, core in enumerate(cores)}
    parts = []
    for trace, op, size in zip(traces, op_numbers, sizes):
        progress = (np.cumsum(size) - size) * (max(longest.values()) / longest[trace.cores[0].kind])
        core = np.array([core_numbers[core] for core in trace.cores], np.int16)
        address = (trace.addresses + ops.offset[op, None]).ravel()
        lanes = len(core)
        parts.append((op.repeat(lanes), address, np.tile(core, len(op)), progress.astype(np.int64).repeat(lanes)))
    return Traffic(*map(np.concatenate, zip(*parts)))


def _pass_through(
    l2: L2Model, allocations: list[Allocation], cores: list[Core], ops: TransferOps, traffic: Traffic, warm: bool,
    in_order: bool,
) -> L2Outcome:  # fmt: skip
    count = len(traffic.op)
    order = np.arange(count) if in_order else np.argsort(traffic.progress << 16 | traffic.core, kind="stable")
    cached = order[~ops.bypass[traffic.op[order]]]
    # A transfer that bypasses L2 misses, shares with no one and pushes nothing out.
    outcome = L2Outcome(*(np.full(count, value, np.float32) for value in (1, 1, 0)))
    if not len(cached):
        return outcome
    op, address, core, progress = (column[cached] for column in traffic)
    kinds = np.array([one.kind is cores[0].kind for one in cores], np.int8)
    requests = L2Requests(
        allocations=allocations,
        shapes=TileShapes(ops.allocation, ops.rows, ops.burst, ops.pitch, ops.span),
        shape=op,
        address=address,
        size=(ops.rows * ops.burst)[op],
        write=ops.write[op],
        core=core,
        progress=progress,
        core_kind=None if kinds.all() else kinds[core],
    )
    for column, found in zip(outcome, l2.access(requests, warm)):
        column[cached] = found
    return outcome
