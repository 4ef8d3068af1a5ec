"""When get_value and set_value really meet global memory: a line at a time, through a cache that only flushes empty.

Arrays are taken to start on a line, and no line to be pushed out.
"""

import numpy as np

from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.isa.op import Memory, Pipe
from npusim.isa.traits import Trait

NEVER = 2**62


def is_cached(series: AccessSeries) -> bool:
    op = series.op
    return op.pipe is Pipe.S and series.access.memory is Memory.GM and Trait.BYPASSES_CACHE not in op.traits


def _lines(record: LaunchRecord, series: AccessSeries) -> np.ndarray:
    return np.asarray((series.addresses + record.arrays[series.access.base].offset) // record.cache_line_bytes)


def _keys(lines: np.ndarray, positions: np.ndarray, length: int) -> np.ndarray:
    """Return numbers that sort [positions, cores] by line and core, and then by position."""
    return (lines * lines.shape[1] + np.arange(lines.shape[1])) * length + positions[:, None]


def _next_flush(record: LaunchRecord, series: AccessSeries, lines: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return [positions, cores]: where each of some lines of the series' array is next flushed, or NEVER."""
    listing, owner = record.listing(series.trace.body), record.arrays[series.access.base].owner
    whole = listing.where(lambda op: Trait.FLUSHES in op.traits and not op.moving)
    following = np.append(whole, NEVER)[np.searchsorted(whole, positions), None].repeat(lines.shape[1], axis=1)
    length = len(listing.numbers)
    wanted = _keys(lines, positions, length)
    for flush in record.bare_addresses(series.trace, Trait.FLUSHES):
        if record.arrays[flush.access.base].owner == owner:
            given = np.sort(_keys(_lines(record, flush)[:, : lines.shape[1]], flush.positions, length), axis=None)
            found = np.append(given, NEVER)[np.searchsorted(given, wanted)]
            following = np.where(found // length == wanted // length, np.minimum(following, found % length), following)
    return following


def written_back(record: LaunchRecord, writes: AccessSeries) -> np.ndarray:
    """Return [positions, cores]: the position of the flush after each write."""
    return _next_flush(record, writes, _lines(record, writes), writes.positions)


def line_filled(record: LaunchRecord, series: AccessSeries) -> np.ndarray:
    """Return [positions, cores]: the position of the access that brought each one's line into the cache."""
    owner = record.arrays[series.access.base].owner
    sharing = [series] + [
        other._replace(addresses=other.addresses[:, : series.addresses.shape[1]])
        for other in record.series_of(series.trace)
        if is_cached(other) and other.op is not series.op
        if record.arrays[other.access.base].owner == owner
    ]
    positions, lines = np.concatenate([m.positions for m in sharing]), np.vstack([_lines(record, m) for m in sharing])
    # Accesses of one block to one line, with no flush between, find it in the cache from the first of them.
    waves, cores = record.waves(series.trace, positions)[:, None], np.arange(lines.shape[1])
    stays = np.stack(np.broadcast_arrays(_next_flush(record, series, lines, positions), waves, lines, cores))
    order = np.lexsort(stays.reshape(len(stays), -1))
    changes = (np.diff(stays.reshape(len(stays), -1)[:, order]) != 0).any(axis=0)
    residences = np.empty(lines.shape, np.int64)
    residences.flat[order] = np.concatenate([[0], np.cumsum(changes)])
    firsts = np.full(residences.max() + 1, NEVER)
    np.minimum.at(firsts, residences.ravel(), positions.repeat(lines.shape[1]))
    return np.asarray(firsts[residences[: len(series.positions)]])


def whole_lines_written(record: LaunchRecord) -> list[AccessSeries]:
    """Return the scalar writes, each as a write of its whole line."""
    size = record.cache_line_bytes
    return [
        series._replace(
            access=series.access._replace(burst=size),
            addresses=_lines(record, series) * size - record.arrays[series.access.base].offset,
        )
        for series in record.global_series
        if is_cached(series) and series.access.write
    ]
