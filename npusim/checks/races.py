"""Accesses to the same bytes that nothing orders: within a pipe, between pipes and between cores."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npusim.checks import data_cache
from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.checks.listing import Listing
from npusim.checks.order import CLOCK_COLUMN, ISSUE, SCALAR, HappensBefore
from npusim.checks.overlaps import ATOMIC, READ, WRITE, ByteRanges, Footprints, disjoint, neighbours, ranges
from npusim.checks.polled_order import SEEN, PolledOrder
from npusim.errors import Line
from npusim.isa.op import Access, Memory, Op, Pipe
from npusim.isa.sync import Core
from npusim.trace.traces import Trace

_SPACE = 2**44  # each memory, and each array in global memory, gets an address range of its own
_MEMORIES = {memory: number * _SPACE for number, memory in enumerate(Memory)}
_SMALL_TILE_FRACTALS = 10


class RacingAccess(NamedTuple):
    """One of the two accesses of a race. `start` counts from the start of its memory, or of its argument."""

    core: Core
    op: Op
    access: Access
    start: int
    unflushed: bool
    stale: bool  # it comes after the other, but finds its line in the data cache from before
    wave: int  # how many blocks its core has finished


class Race(NamedTuple):
    first: RacingAccess
    second: RacingAccess
    inverted: bool  # flags do order the two, but against the order in which npusim computes them


class _AccessTable(NamedTuple):
    """Columns with a row for each access, in an order that agrees with happens-before."""

    core: np.ndarray
    event: np.ndarray
    kind: np.ndarray
    footprint: np.ndarray
    column: np.ndarray  # it is complete once this column of a clock ...
    done: np.ndarray  # ... is past this position
    begun: np.ndarray  # the event at which it takes its bytes from memory, which a cache can make an earlier one
    wave: np.ndarray  # nothing orders different ones: a chip hands blocks to whichever core is free


def _overtakes(op: Op) -> int:
    """Return the kinds of access, from this one up, in which a later op of the same pipe can overtake `op`."""
    if op.pipe is Pipe.V:
        return READ
    if op.pipe is Pipe.M and op.flops:
        result = next(access for access in op.accesses if access.write)
        return WRITE if result.size_bytes < _SMALL_TILE_FRACTALS * 1024 else WRITE + 1
    return ATOMIC if op.pipe in (Pipe.MTE2, Pipe.MTE3) else WRITE + 1


def _search(
    order: HappensBefore,
    groups: Sequence[Footprints],
    rows: _AccessTable,
    lanes: Sequence[int],
    origin: Callable[[Access], int],
    polled: PolledOrder | None = None,
) -> Iterator[Race]:
    """Yield a race for each pair of source lines. Each of `lanes` is added to the cores' numbers in turn."""
    pipes, overtakes = order.column(lambda op: CLOCK_COLUMN[op.pipe]), order.column(_overtakes)
    for a, b in neighbours(ByteRanges.of(groups), rows.footprint, rows.kind):
        event, later = rows.event[a], rows.event[b]
        in_order = (np.minimum(rows.kind[a], rows.kind[b]) < overtakes[event]) | (event == later)
        exposed = ~(in_order & (pipes[event] == pipes[later]) & (rows.core[a] == rows.core[b]))
        exposed |= rows.wave[a] != rows.wave[b]
        a, b = a[exposed], b[exposed]
        for lane in lanes:
            unordered = ~_precedes(order, rows, a, b, lane)
            if polled:
                unordered &= ~(_waits_between(order, rows, a, b, polled) | _waits_between(order, rows, b, a, polled))
            if unordered.any():
                yield from _examples(order, groups, rows, a[unordered], b[unordered], lane, origin)
                break


def _precedes(order: HappensBefore, rows: _AccessTable, a: np.ndarray, b: np.ndarray, lane: int) -> np.ndarray:
    completed = order.completed(rows.core[b] + lane, rows.begun[b], rows.core[a] + lane, rows.column[a])
    return np.asarray((completed > rows.done[a]) & (rows.wave[a] == rows.wave[b]))


def _waits_between(
    order: HappensBefore, rows: _AccessTable, a: np.ndarray, b: np.ndarray, polled: PolledOrder
) -> np.ndarray:
    """Return whether a chain of polled writes leads from each of `a` to each of `b`, or `b` polls for `a`."""
    polls, later = polled.is_poll[rows.event[b]], (rows.core[b], rows.begun[b], rows.core[a])
    ordered = polled.completed(*later, rows.column[a], polls) > rows.done[a]
    seen = polled.completed(*later, SEEN, polls) > order.positions[rows.event[a]]
    ordered |= polled.is_signal[rows.event[a]] & (seen | polls)
    return np.asarray(ordered & (rows.wave[a] == rows.wave[b]))


def _examples(
    order: HappensBefore, groups: Sequence[Footprints], rows: _AccessTable, a: np.ndarray, b: np.ndarray, lane: int,
    origin: Callable[[Access], int],
) -> Iterator[Race]:  # fmt: skip
    numbers: dict[tuple[Line, str], int] = {}
    lines = order.column(lambda op: numbers.setdefault((op.line, op.name), len(numbers)))
    by_time = np.lexsort((-a, b))
    a, b = a[by_time], b[by_time]
    sorts = (lines[rows.event[a]] * len(numbers) + lines[rows.event[b]]) * 2 + (rows.core[a] == rows.core[b])
    firsts = np.sort(np.unique(sorts, return_index=True)[1])
    a, b = a[firsts], b[firsts]
    group_of = np.repeat(np.arange(len(groups)), [len(group.starts) for group in groups])
    starts = np.concatenate([group.starts for group in groups])

    def side(row: int, other: int) -> RacingAccess:
        footprint, core, event = rows.footprint[row], rows.core[row] + lane, rows.event[row]
        access = groups[group_of[footprint]].access
        known = order.completed(rows.core[other] + lane, rows.event[other], core, rows.column[row])
        unflushed = rows.done[row] == data_cache.NEVER or order.positions[event] < known <= rows.done[row]
        stale = order.completed(core, event, rows.core[other] + lane, rows.column[other]) > rows.done[other]
        start = int(starts[footprint]) - origin(access)
        return RacingAccess(order.cores[core], order.ops[event], access, start, unflushed, stale, int(rows.wave[row]))

    for first, second, inverted in zip(a, b, _precedes(order, rows, b, a, lane)):
        yield Race(side(first, second), side(second, first), inverted)


def local_races(
    order: HappensBefore, cores: Sequence[Core], listing: Listing, scalars: Sequence[AccessSeries] = (),
    without: Collection[Op] = (),
) -> Iterator[Race]:  # fmt: skip
    """Check the buffers of `cores`, which all ran `listing` and are neighbours in `order`, but for some ops."""
    if not any(op.accesses for op in listing.ops):
        return
    groups, table = _fixed_accesses(listing, without)
    if scalars:
        groups, table = _with_scalar_accesses(groups, table, scalars, len(cores))
    position, footprint, kind, column = table
    core = np.full(len(position), order.numbers[cores[0]])
    event = order.first_event(cores[0]) + position
    rows = _AccessTable(core, event, kind, footprint, column, position, event, np.zeros_like(event))
    yield from _search(order, groups, rows, range(len(cores)), lambda access: _MEMORIES[access.memory])


def _fixed_accesses(listing: Listing, without: Collection[Op]) -> tuple[list[Footprints], np.ndarray]:
    """Return the distinct footprints, and [4, accesses]: each one's position, footprint, kind and clock column."""
    numbers: dict[Access, int] = {}
    entries, counts = [], []
    for op in listing.ops:
        touched = sorted([] if op in without else _ordered_accesses(op), key=lambda access: access.write)
        entries += [(numbers.setdefault(a, len(numbers)), WRITE * a.write, CLOCK_COLUMN[op.pipe]) for a in touched]
        counts.append(len(touched))
    groups = [Footprints(access, np.array([_MEMORIES[access.memory] + access.start])) for access in numbers]
    sizes = np.array(counts)
    position, entry = ranges((np.cumsum(sizes) - sizes)[listing.numbers], sizes[listing.numbers])
    return groups, np.vstack([position, np.array(entries)[entry].T])


def _ordered_accesses(op: Op) -> list[Access]:
    """Return the local accesses that can race. What a read finds past its tensor is judged in strays.py."""
    if not op.strays:
        return list(op.accesses)
    own = [part for access in op.accesses for part in (_inside(access) if access in op.strays else [access])]
    return own + [access for access in op.strays if access.write]


def _inside(access: Access) -> Iterator[Access]:
    """Yield the parts of an access that lie before the end of its tensor."""
    if access.start >= access.end:
        return
    if not access.dims or access.start + access.span <= access.end:
        yield access._replace(burst=min(access.burst, access.end - access.start))
        return
    (count, stride), row = access.dims[0], access._replace(dims=access.dims[1:])
    whole = max(0, (access.end - row.start - row.span) // stride + 1) if stride else 0
    if whole:
        yield access._replace(dims=((whole, stride), *row.dims))
    for number in range(whole, count if stride else 1):
        yield from _inside(row._replace(start=row.start + number * stride))


def _with_scalar_accesses(
    groups: list[Footprints], table: np.ndarray, scalars: Sequence[AccessSeries], cores: int
) -> tuple[list[Footprints], np.ndarray]:
    """All cores have the same other accesses, so each core's address can be tried against them in one go."""
    groups, parts, taken = list(groups), [table], len(groups)
    for series in scalars:
        starts, footprint = np.unique(series.addresses.ravel(), return_inverse=True)
        groups.append(Footprints(series.access, _MEMORIES[series.access.memory] + starts))
        columns = series.positions.repeat(cores), taken + footprint, WRITE * series.access.write, SCALAR
        parts.append(np.array(np.broadcast_arrays(*columns)))
        taken += len(starts)
    table = np.hstack(parts)
    return groups, table[:, np.argsort(table[0], kind="stable")]


def _contested(record: LaunchRecord, accesses: Sequence[AccessSeries]) -> list[AccessSeries]:
    """Return the accesses to those arrays in which some byte is touched twice, and may be changed."""
    by_owner: dict[int, list[AccessSeries]] = defaultdict(list)
    for series in accesses:
        by_owner[record.arrays[series.access.base].owner].append(series)
    found = []
    for some in by_owner.values():
        kinds = {_kind(series) for series in some}
        if len(kinds) > 1 or WRITE in kinds:
            groups = [Footprints(m.access, m.addresses.ravel() + record.arrays[m.access.base].offset) for m in some]
            found += [] if disjoint(groups) else _first_cores_if_apart(some, groups)
    return found


def _first_cores_if_apart(some: list[AccessSeries], groups: Sequence[Footprints]) -> list[AccessSeries]:
    """If each core keeps to a range of its own, and those of a trace use theirs alike, one can stand for them."""
    extents: dict[Trace, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
    for series, group in zip(some, groups):
        starts = group.starts.reshape(series.addresses.shape)
        shifts, low, high = starts - starts[:, :1], starts.min(axis=0), starts.max(axis=0) + series.access.span
        shift, lowest, highest = extents.get(series.trace, (shifts[0], low, high))
        if series.trace.body.cross_core or (shifts != shift).any():
            return some
        extents[series.trace] = shift, np.minimum(low, lowest), np.maximum(high, highest)
    _, lows, highs = map(np.concatenate, zip(*extents.values()))
    apart = ByteRanges(lows, highs, np.arange(len(lows))).disjoint()
    return [series._replace(addresses=series.addresses[:, :1]) for series in some] if apart else some


def _kind(series: AccessSeries) -> int:
    return ATOMIC + ("add", "max", "min").index(series.op.atomic) if series.op.atomic else WRITE * series.access.write


def global_races(
    record: LaunchRecord, accesses: Sequence[AccessSeries], polled: PolledOrder | None = None
) -> Iterator[Race]:
    if suspects := _contested(record, accesses):
        groups, rows = _global_accesses(record, suspects)
        yield from _search(record.order, groups, rows, [0], functools.partial(_origin, record), polled)


def events_read_back(record: LaunchRecord, owner: int) -> set[int]:
    """Return the events of `record.order` whose writes to an array the launch reads again, as with a workspace."""
    suspects = _contested(record, [m for m in record.global_series if record.arrays[m.access.base].owner == owner])
    if not suspects:
        return set()
    groups, rows = _global_accesses(record, suspects)
    pairs = neighbours(ByteRanges.of(groups), rows.footprint, rows.kind)
    return {event for a, b in pairs for event in np.unique(rows.event[a[rows.kind[b] == READ]]).tolist()}


def _origin(record: LaunchRecord, access: Access) -> int:
    return record.arrays[access.base].owner * _SPACE + record.arrays[access.base].offset


def _global_accesses(record: LaunchRecord, suspects: Sequence[AccessSeries]) -> tuple[list[Footprints], _AccessTable]:
    order, groups, parts, taken = record.order, [], [], 0
    for series in suspects:
        trace, column = series.trace, CLOCK_COLUMN[series.op.pipe]
        begun = done = series.positions[:, None]
        if column == SCALAR:
            column = ISSUE
        if data_cache.is_cached(series):
            begun = data_cache.line_filled(record, series)
            done = data_cache.written_back(record, series) if series.access.write else done
        starts, footprint = np.unique(series.addresses, return_inverse=True)
        groups.append(Footprints(series.access, _origin(record, series.access) + starts))
        core = order.numbers[trace.cores[0]] + np.arange(series.addresses.shape[1])
        event = order.first_event(trace.cores[0]) + series.positions[:, None]
        part = np.empty((len(_AccessTable._fields), *series.addresses.shape), np.int64)
        begun = order.first_event(trace.cores[0]) + begun
        # The system workspace is shared out by core, not by block.
        wave = 0 if record.arrays[series.access.base].scratch else record.waves(trace, series.positions)[:, None]
        for field, values in zip(part, (core, event, _kind(series), taken + footprint, column, done, begun, wave)):
            field[...] = values
        parts.append(part.reshape(len(part), -1))
        taken += len(starts)
    table = np.hstack(parts)
    core, event = table[:2]
    turn = (order.epoch(core, event) * len(order.cores) + core) * len(order.ops) + event
    return groups, _AccessTable(*table[:, np.argsort(turn)])
