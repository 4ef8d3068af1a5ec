"""When get_value and set_value really meet global memory: a line at a time, through a cache that only flushes empty.

Arrays are taken to start on a line, and no line to be pushed out.
"""

from collections.abc import Iterator

import numpy as np

from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.isa.op import Memory, Pipe
from npusim.isa.traits import Trait

NEVER = 2**62


def _lines(record: LaunchRecord, series: AccessSeries) -> np.ndarray:
    return np.asarray((series.addresses + record.arrays[series.access.base].offset) // record.cache_line_bytes)


def _flushes(
    record: LaunchRecord, series: AccessSeries, lines: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray | bool]]:
    """Yield the positions of each flush of a trace, and which of some lines of the series' array it can reach."""
    listing, owner = record.listing(series.trace.body), record.arrays[series.access.base].owner
    for number, op in enumerate(listing.ops):
        if Trait.FLUSHES in op.traits:
            given = [record.arrays[a].offset + byte for a, byte in op.flushed or () if record.arrays[a].owner == owner]
            reached = op.flushed is None or np.isin(lines, np.array(given) // record.cache_line_bytes)
            yield np.flatnonzero(listing.numbers == number), reached


def written_back(record: LaunchRecord, writes: AccessSeries) -> np.ndarray:
    """Return [positions, cores]: the position of the flush after each write."""
    done = np.full(writes.addresses.shape, NEVER)
    for positions, reached in _flushes(record, writes, _lines(record, writes)):
        following = np.append(positions, NEVER)[np.searchsorted(positions, writes.positions), None]
        done = np.where(reached, np.minimum(done, following), done)
    return done


def line_filled(record: LaunchRecord, series: AccessSeries) -> np.ndarray:
    """Return [positions, cores]: the position of the access that brought each one's line into the cache."""
    owner = record.arrays[series.access.base].owner
    sharing = [series] + [
        other._replace(addresses=other.addresses[:, : series.addresses.shape[1]])
        for other in record.series_of(series.trace)
        if other.op.pipe is Pipe.S and other.access.memory is Memory.GM and other.op is not series.op
        if record.arrays[other.access.base].owner == owner
    ]
    positions, lines = np.concatenate([m.positions for m in sharing]), np.vstack([_lines(record, m) for m in sharing])
    block_ends = record.listing(series.trace.body).where(lambda op: Trait.ENDS_BLOCK in op.traits)
    emptied = [(block_ends, True), *_flushes(record, series, lines)]
    flushes_before = sum(np.searchsorted(flushes, positions)[:, None] * reached for flushes, reached in emptied)
    # Accesses of one core to one line, with no flush between, find it in the cache from the first of them.
    keys = (flushes_before * (lines.max() + 1) + lines) * lines.shape[1] + np.arange(lines.shape[1])
    residences = np.unique(keys.ravel(), return_inverse=True)[1].reshape(keys.shape)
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
        if series.op.pipe is Pipe.S and series.access.write
    ]
