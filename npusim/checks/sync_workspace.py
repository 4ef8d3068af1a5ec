"""Writes to the global workspace of a software sync_all while another core may be polling it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.checks.order import CLOCK_COLUMN, ISSUE
from npusim.errors import Finding
from npusim.isa.op import SIGNAL, Op, Pipe
from npusim.isa.traits import Trait

_TOO_EARLY = (
    "another core can poll it before this write is done, and see what it held before. Zero it on the host, or have "
    "every core zero all of it"
)
_TOO_LATE = "another core may still be polling it, and can hang. Use the workspace for nothing else"


class _Write(NamedTuple):
    op: Op
    core: int
    event: int
    position: int
    places: np.ndarray  # its bytes in the workspace


def find_workspace_writes(record: LaunchRecord) -> Iterator[Finding]:
    for trace in record.traces:
        for polls in record.bare_addresses(trace, Trait.JOINS_ALL_CORES):
            for address in np.unique(polls.addresses).tolist():
                yield from _unordered_writes(record, polls, address)


def _unordered_writes(record: LaunchRecord, polls: AccessSeries, address: int) -> Iterator[Finding]:
    writes = list(_writes_into(record, polls, address))
    if not writes:
        return
    order, trace = record.order, polls.trace
    cores = np.array([order.numbers[core] for core in trace.cores])
    ends = polls.positions[polls.addresses[:, 0] == address, None]
    signals = record.listing(trace.body).where(lambda op: op.kind == SIGNAL)
    starts, first_event = signals[np.searchsorted(signals, ends) - 1], order.first_event(trace.cores[0])
    # The manual lets each core zero the whole workspace before its first sync_all.
    zeroed: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(polls.access.span, bool))
    for write in writes:
        zeroed[write.core][write.places] |= write.position < starts[0, 0]
    zeroes_all = np.array([zeroed[core].all() for core in cores.tolist()])
    for op, core, event, position, _ in writes:
        column = ISSUE if op.pipe is Pipe.S else CLOCK_COLUMN[op.pipe]
        before_start = order.completed(cores, first_event + starts, core, column) > position
        before_end = order.completed(cores, first_event + ends, core, column) > position
        after_end = order.completed(core, event, cores, ISSUE) > ends
        harmless = before_start | after_end | (cores == core)
        harmless[0] |= before_end[0] & zeroes_all
        if not harmless.all():
            problem = _TOO_EARLY if before_end[0].all() else _TOO_LATE
            message = f"{op.name} writes the gm_workspace of sync_all ({polls.op.line}), but {problem}"
            yield Finding("race", message, (op.line, polls.op.line))


def _writes_into(record: LaunchRecord, polls: AccessSeries, address: int) -> Iterator[_Write]:
    workspace, size = record.arrays[polls.access.base], polls.access.span
    for trace, op, access, positions, addresses in record.global_series:
        array = record.arrays[access.base]
        if not access.write or array.owner != workspace.owner:
            continue
        starts = addresses + (array.offset - workspace.offset - address)
        for row, lane in np.argwhere((starts < size) & (starts + access.span > 0)).tolist():
            places = starts[row, lane] + np.add.outer(access.burst_offsets, np.arange(access.burst))
            places = places[(places >= 0) & (places < size)]
            core, position = trace.cores[lane], int(positions[row])
            if places.size:
                yield _Write(
                    op, record.order.numbers[core], record.order.first_event(core) + position, position, places
                )
