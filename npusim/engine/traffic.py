"""Passes a launch's transfers through L2 in the order in which the cores reach them, and gives each its demands."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npusim.engine.cache import Allocation, L2Cache, Outcome, Transfers
from npusim.engine.costs import (
    COLUMNS,
    Kind,
    Traffic,
    cost_table,
    kind_of,
)
from npusim.engine.regions import Shapes, find_regions
from npusim.hardware import Chip
from npusim.trace.traces import Trace


class Placed(NamedTuple):
    """Where an array of the launch lies."""

    allocation: Allocation
    offset: int


class Demands(list[np.ndarray]):
    """[COLUMNS, transfers, cores] for each trace, and whether the cores already have the kernel's code."""

    code_cached: bool


def demands(chip: Chip, cache: L2Cache, arrays: Sequence[Placed], traces: Sequence[Trace], warm: bool) -> Demands:
    """Pass a launch through `cache`, twice if `warm`."""
    tables = Demands(_tables(chip, cache, arrays, traces, warm))
    code = {(op.line, op.name) for trace in traces for op in trace.body.counts}
    tables.code_cached, cache.code = warm or code == cache.code, code
    return tables


def _tables(
    chip: Chip, cache: L2Cache, arrays: Sequence[Placed], traces: Sequence[Trace], warm: bool
) -> list[np.ndarray]:
    if not any(trace.addresses.size for trace in traces):
        return [np.zeros((COLUMNS, 0, len(trace.cores))) for trace in traces]
    allocations = list(dict.fromkeys(placed.allocation for placed in arrays))
    index = {op: number for number, op in enumerate(dict.fromkeys(op for t in traces for op in t.transfer_ops))}
    described = []
    for op in index:
        placed = arrays[op.moving.base]  # type: ignore[union-attr]
        described.append(kind_of(op, allocations.index(placed.allocation), placed.offset, chip.l2.line_bytes))
    kinds = Kind(*map(np.array, zip(*described)))
    rows = [np.array([index[op] for op in t.transfer_ops], np.int32)[t.transfer_numbers] for t in traces]
    kind, address, core, progress = traffic = _traffic(traces, kinds, rows)

    order = np.argsort(progress << 16 | core, kind="stable") if len(traces) > 1 else np.arange(len(kind))
    cached = order[~kinds.bypass[kind[order]]]
    outcome = Outcome(*(np.full(len(kind), value, np.float32) for value in (1, 1, 0)))
    if len(cached):
        shapes = Shapes(kinds.allocation, kinds.rows, kinds.burst, kinds.pitch, kinds.span)
        regions, sizes = find_regions(shapes, kind[cached], address[cached]), kinds.rows * kinds.burst
        transfers = Transfers(sizes[kind[cached]], kinds.write[kind[cached]], core[cached], progress[cached])
        core_kinds = [core.kind for core in sorted(core for trace in traces for core in trace.cores)]
        if len(set(core_kinds)) > 1:
            sides = np.array([one is core_kinds[0] for one in core_kinds], np.int8)
            transfers = transfers._replace(side=sides[transfers.core])
        for _ in range(1 + warm):
            for column, found in zip(outcome, cache.access(allocations, regions, transfers)):
                column[cached] = found
    ends = np.cumsum([trace.addresses.size for trace in traces])
    parts = np.split(cost_table(chip, kinds, traffic, outcome), ends[:-1], axis=1)
    return [part.reshape(COLUMNS, *trace.addresses.shape) for part, trace in zip(parts, traces)]


def _traffic(traces: Sequence[Trace], kinds: Kind, rows: list[np.ndarray]) -> Traffic:
    """Cores of a kind move bytes at the same pace, and the kinds of a mixed kernel finish together."""
    sizes = [(kinds.rows * kinds.burst)[row] for row in rows]
    longest: dict[Any, int] = {}
    for trace, size in zip(traces, sizes):
        longest[trace.cores[0].kind] = max(longest.get(trace.cores[0].kind, 1), int(size.sum()))
    numbers = {core: number for number, core in enumerate(sorted(c for trace in traces for c in trace.cores))}
    parts = []
    for trace, row, size in zip(traces, rows, sizes):
        progress = (np.cumsum(size) - size) * (max(longest.values()) / longest[trace.cores[0].kind])
        cores = np.array([numbers[core] for core in trace.cores], np.int16)
        address = (trace.addresses + kinds.offset[row, None]).ravel()
        lanes = len(cores)
        parts.append((row.repeat(lanes), address, np.tile(cores, len(row)), progress.astype(np.int64).repeat(lanes)))
    return Traffic(*map(np.concatenate, zip(*parts)))
