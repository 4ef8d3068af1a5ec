"""When get_value and set_value really meet global memory: a line at a time, through a cache that only flushes empty.

Arrays are taken to start on a line, and no line to be pushed out.
"""

import numpy as np

from npusim.checks.listing import Moves, Record
from npusim.isa.op import Memory, Pipe

FLUSH = "data_cache_clean_and_invalid"
NEVER = 2**62


def _lines(record: Record, moves: Moves) -> np.ndarray:
    return np.asarray((moves.addresses + record.arrays[moves.access.base].offset) // record.cache_line_bytes)


def written_back(record: Record, writes: Moves) -> np.ndarray:
    """Return the position of the flush after each write."""
    flushes = np.append(record.listing(writes.trace.body).where(lambda op: op.name == FLUSH), NEVER)
    return np.asarray(flushes[np.searchsorted(flushes, writes.positions)])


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
    emptied = record.listing(moves.trace.body).where(lambda op: op.name in (FLUSH, "block_end"))
    spells = np.searchsorted(emptied, positions)[:, None]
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
