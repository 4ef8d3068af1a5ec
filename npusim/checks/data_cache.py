"""When get_value and set_value really meet global memory: a line at a time, through a cache that only flushes empty.

Arrays are taken to start on a line, and no line to be pushed out.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from npusim.checks.listing import Moves, Record
from npusim.isa.op import Memory, Pipe

FLUSH = "data_cache_clean_and_invalid"
NEVER = 2**62


def _lines(record: Record, moves: Moves) -> np.ndarray:
    return np.asarray((moves.addresses + record.arrays[moves.access.base].offset) // record.cache_line_bytes)


def _flushes(record: Record, moves: Moves, lines: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield the positions of each flush of a trace, and which of some lines of the moves' array it can reach."""
    listing, owner = record.listing(moves.trace.body), record.arrays[moves.access.base].owner
    for number, op in enumerate(listing.ops):
        if op.name == FLUSH:
            given = [record.arrays[a].offset + byte for a, byte in op.flushed or () if record.arrays[a].owner == owner]
            reached = op.flushed is None or np.isin(lines, np.array(given) // record.cache_line_bytes)
            yield np.flatnonzero(listing.numbers == number), reached


def written_back(record: Record, writes: Moves) -> np.ndarray:
    """Return [positions, cores]: the position of the flush after each write."""
    done = np.full(writes.addresses.shape, NEVER)
    for positions, reached in _flushes(record, writes, _lines(record, writes)):
        following = np.append(positions, NEVER)[np.searchsorted(positions, writes.positions), None]
        done = np.where(reached, np.minimum(done, following), done)
    return done


def line_filled(record: Record, moves: Moves) -> np.ndarray:
    """Return [positions, cores]: the position of the access that brought each one's line into the cache."""
    owner = record.arrays[moves.access.base].owner
    sharing = [moves] + [
        other._replace(addresses=other.addresses[:, : moves.addresses.shape[1]])
        for other in record.moves_of(moves.trace)
        if other.op.pipe is Pipe.S and other.access.memory is Memory.GM and other.op is not moves.op
        if record.arrays[other.access.base].owner == owner
    ]
    positions, lines = np.concatenate([m.positions for m in sharing]), np.vstack([_lines(record, m) for m in sharing])
    block_ends = record.listing(moves.trace.body).where(lambda op: op.name == "block_end")
    emptied = [(block_ends, True), *_flushes(record, moves, lines)]
    spells = sum(np.searchsorted(flushes, positions)[:, None] * reached for flushes, reached in emptied)
    keys = (spells * (lines.max() + 1) + lines) * lines.shape[1] + np.arange(lines.shape[1])
    stays = np.unique(keys.ravel(), return_inverse=True)[1].reshape(keys.shape)
    firsts = np.full(stays.max() + 1, NEVER)
    np.minimum.at(firsts, stays.ravel(), positions.repeat(lines.shape[1]))
    return np.asarray(firsts[stays[: len(moves.positions)]])


def whole_lines_written(record: Record) -> list[Moves]:
    """Return the scalar writes, each as a write of its whole line."""
    size = record.cache_line_bytes
    return [
        moves._replace(
            access=moves.access._replace(burst=size),
            addresses=_lines(record, moves) * size - record.arrays[moves.access.base].offset,
        )
        for moves in record.global_moves
        if moves.op.pipe is Pipe.S and moves.access.write
    ]
