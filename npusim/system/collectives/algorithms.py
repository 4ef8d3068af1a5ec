"""Collectives as steps of transfers between ranks.

A buffer is cut into equal slices. An all-gather is a set of trees, one for each slice, so that running it
backwards and adding on the way gives a reduce-scatter. The two in a row are an all-reduce.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

Numbers = int | np.ndarray  # one for all transfers, or one for each


class TransferStep(NamedTuple):
    """Transfers that run together. Each moves some slices, from `first` on, `stride` apart and wrapping round."""

    src: np.ndarray
    dst: np.ndarray
    first: np.ndarray
    slices: np.ndarray
    stride: int = 1
    reduce: bool = False


class RankGrid(NamedTuple):
    """Ranks as rows, which are full meshes, and the columns that join them."""

    rows: int
    columns: int


def _step(src: Numbers, dst: Numbers, first: Numbers, count: Numbers, stride: int = 1) -> TransferStep:
    src, dst, first, count = (part.astype(np.int32).ravel() for part in np.broadcast_arrays(src, dst, first, count))
    return TransferStep(src, dst, first, count, stride)


def _mesh(n: int) -> Iterator[TransferStep]:
    ranks = np.arange(n)
    if n > 1:
        yield _step(ranks, (ranks + ranks[1:, None]) % n, ranks, 1)


def _ring(n: int) -> Iterator[TransferStep]:
    ranks = np.arange(n)
    for hop in range(n - 1):
        yield _step(ranks, (ranks + 1) % n, (ranks - hop) % n, 1)


def _nhr(n: int) -> Iterator[TransferStep]:
    """What a rank holds doubles with each step, for any count of ranks."""
    ranks = np.arange(n)
    for held in _powers_below(n):
        yield _step(ranks, (ranks - held) % n, ranks, min(held, n - held))


def _halving_doubling(n: int) -> Iterator[TransferStep]:
    """Ranks beyond a power of two send their slice to a neighbour, and get the others' back at the end."""
    active = 1 << n.bit_length() - 1
    members, spare = np.arange(active), np.arange(n - active) * 2 + 1
    rank = np.r_[members + np.minimum(members, n - active), n]
    if spare.size:
        yield _step(spare, spare - 1, spare, 1)
    for held in _powers_below(active):
        block = members // held * held
        yield _step(rank[members], rank[members ^ held], rank[block], rank[block + held] - rank[block])
    if spare.size:
        yield _step(spare - 1, spare, (spare + 1) % n, n - 1)


def _powers_below(n: int) -> list[int]:
    return [1 << power for power in range((n - 1).bit_length())]


GATHERS: dict[str, Callable[[int], Iterator[TransferStep]]] = {
    "mesh": _mesh,
    "ring": _ring,
    "halving_doubling": _halving_doubling,
    "nhr": _nhr,
}


def _in_columns(grid: RankGrid, step: TransferStep, first: Numbers, count: Numbers, stride: int = 1) -> TransferStep:
    """Repeat a step between rows in every column."""
    columns = np.arange(grid.columns)[:, None]
    return _step(step.src * grid.columns + columns, step.dst * grid.columns + columns, first, count, stride)


def _in_rows(
    grid: RankGrid, first: Callable[[np.ndarray], Numbers], count: int, stride: int = 1
) -> Iterator[TransferStep]:
    """Every rank sends to all others of its row, starting with the slice `first(rank)`."""
    starts = np.arange(grid.rows)[:, None] * grid.columns
    for step in _mesh(grid.columns):
        yield _step(starts + step.src, starts + step.dst, first(starts + step.src), count, stride)


def all_gather(grid: RankGrid, algorithm: str, rows_first: bool) -> list[TransferStep]:
    """With `rows_first`, every column carries whole rows' slices; without, only its own."""
    rows, columns = grid
    own = np.arange(columns)[:, None]
    if algorithm == "pipeline":
        return _pipeline(grid)
    between = GATHERS[algorithm](rows)
    if rows_first:
        across = [_in_columns(grid, step, step.first * columns, step.slices * columns) for step in between]
        return [*_in_rows(grid, lambda rank: rank, 1), *across]
    across = [_in_columns(grid, step, step.first * columns + own, step.slices, columns) for step in between]
    return [*across, *_in_rows(grid, lambda rank: rank, rows, columns)]


def _pipeline(grid: RankGrid) -> list[TransferStep]:
    """While a slice makes its next hop round the column, the row shares it too."""
    ranks, steps = np.arange(grid.rows * grid.columns), []
    links = [(step.src, step.dst) for step in _in_rows(grid, lambda rank: rank, 1)]
    last = [np.concatenate(ends) for ends in zip((ranks[:0], ranks[:0]), *links)]
    others = [np.concatenate(ends) for ends in zip((ranks, (ranks + grid.columns) % len(ranks)), *links)]
    for hop in range(grid.rows):
        src, dst = others if hop < grid.rows - 1 else last
        steps.append(_step(src, dst, (src - hop * grid.columns) % len(ranks), 1))
    return [step for step in steps if step.src.size]


def reducing(gather: list[TransferStep]) -> list[TransferStep]:
    return [step._replace(src=step.dst, dst=step.src, reduce=True) for step in reversed(gather)]


def whole_buffer_all_reduce(n: int, algorithm: str) -> list[TransferStep]:
    """For small messages: one exchange over a mesh, or recursive doubling. The buffer is one slice."""
    return [_step(step.src, step.dst, 0, 1)._replace(reduce=True) for step in GATHERS[algorithm](n)]


def broadcast(grid: RankGrid, algorithm: str, root: int) -> list[TransferStep]:
    """Scatter over the root's row, pass each slice down its column, and gather in every row."""
    rows, columns = grid
    own, (root_row, root_column) = np.arange(columns), divmod(root, columns)
    others = own[own != root_column]
    if algorithm == "mesh":
        hops = [(np.zeros(rows - 1, int), np.arange(1, rows))] * (rows > 1)
    elif algorithm == "ring":
        hops = [(np.array([row]), np.array([row + 1])) for row in range(rows - 1)]
    else:
        hops = [
            (np.arange(min(held, rows - held)), np.arange(held, min(2 * held, rows))) for held in _powers_below(rows)
        ]
    down = [_step((src + root_row) % rows, (dst + root_row) % rows, 0, 1) for src, dst in hops]
    return [
        *[_step(root, root_row * columns + others, others, 1)] * (columns > 1),
        *(_in_columns(grid, step, own[:, None], 1) for step in down),
        *_in_rows(grid, lambda rank: rank % columns, 1),
    ]


def all_to_all(grid: RankGrid) -> list[TransferStep]:
    """A mesh in each row, then one partner at a time. Slice d of a rank's input goes to rank d."""
    rows, columns = grid
    row, column = np.divmod(np.arange(rows * columns), columns)
    steps = [step._replace(first=step.dst) for step in _in_rows(grid, lambda rank: rank, 1)]
    for down, right in np.ndindex(rows - 1, columns):
        partner = (row + down + 1) % rows * columns + (column + right) % columns
        steps.append(_step(row * columns + column, partner, partner, 1))
    return steps


def at_once(steps: list[TransferStep]) -> list[TransferStep]:
    """Join steps that do not reduce. Their order stays, so that no two cards call on one port first."""
    if not steps:
        return []
    src, dst, first, slices = map(np.concatenate, zip(*(step[:4] for step in steps)))
    return [TransferStep(src, dst, first, slices)]


def send(src: int, dst: int) -> list[TransferStep]:
    return [_step(np.array(src), dst, 0, 1)]
