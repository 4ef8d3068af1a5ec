"""Writes that run past the declared size of a tensor that the kernel placed itself, and into another one."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npusim.checks.hazards import PERIODS
from npusim.checks.launch_record import LaunchRecord
from npusim.checks.overlaps import touches
from npusim.errors import Finding, Line
from npusim.isa.op import Access, Op
from npusim.trace.traces import Trace


class _Use(NamedTuple):
    """A local access, and its places in the order of the program."""

    op: Op
    access: Access
    start: int
    positions: np.ndarray


def find_overwritten_neighbours(record: LaunchRecord) -> list[Finding]:
    found: dict[Line, Finding] = {}
    for trace in record.traces:
        if not any(_overruns(access) for op in trace.body.counts for access in op.accesses):
            continue
        uses = list(_uses(record, trace))
        for overrun in (use for use in uses if use.access is not use.op.moving and _overruns(use.access)):
            op, access = overrun.op, overrun.access
            for reader in _readers_of_lost_values(overrun, uses):
                message = (
                    f"{op.name} writes {access.memory} bytes {access.start} to {access.start + access.span}, "
                    f"outside its tensor at bytes {access.base} to {access.end}, and over the tensor at bytes "
                    f"{reader.access.base} to {reader.access.end} that {reader.op.name} ({reader.op.line}) then reads"
                )
                found.setdefault(op.line, Finding("out_of_bounds", message, (op.line, reader.op.line)))
    return list(found.values())


def _overruns(access: Access) -> bool:
    return access.write and (access.start < access.base or access.start + access.span > access.end)


def _uses(record: LaunchRecord, trace: Trace) -> Iterator[_Use]:
    scalars = record.scalar_series(trace) if len(trace.scalar_addresses) else []
    listing = record.listing(trace.body) if scalars else record.listing(trace.body, PERIODS)
    for number, op in enumerate(listing.ops):
        for access in op.accesses:
            yield _Use(op, access, access.start, np.flatnonzero(listing.numbers == number))
    for series in scalars:
        for start in np.unique(series.addresses).tolist():
            yield _Use(series.op, series.access, start, series.positions[(series.addresses == start).any(axis=1)])


def _readers_of_lost_values(overrun: _Use, uses: list[_Use]) -> Iterator[_Use]:
    """Yield the reads of a neighbour's bytes that it was given before the overrun, and has not been given again.

    A tensor that was never written is a view that picks up what the overrun put there.
    """
    write, by_tensor = overrun.access, defaultdict(list)
    for use in uses:
        other = use.access
        apart = other.memory is write.memory and (other.end <= write.base or write.end <= other.base)
        first, stop = max(use.start, other.base), min(use.start + other.span, other.end)
        if apart and touches(write, first - write.start, stop - write.start):
            by_tensor[other.base, other.end].append(use)
    for some in by_tensor.values():
        writes = [use for use in some if use.access.write]
        if not writes:
            continue
        harmful = overrun.positions[overrun.positions > min(use.positions[0] for use in writes)]
        for read in (use for use in some if not use.access.write):
            first, stop = max(read.start, write.start), min(read.start + read.access.span, write.start + write.span)
            refills = [use.positions for use in writes if use.start <= first and stop <= use.start + use.access.span]
            refilled = _latest(np.sort(np.concatenate([np.zeros(0, int), *refills])), read.positions)
            if (_latest(harmful, read.positions) > refilled).any():
                yield read


def _latest(events: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the last of the sorted events before each position, or -1."""
    return np.asarray(np.append(-1, events)[np.searchsorted(events, positions)])
