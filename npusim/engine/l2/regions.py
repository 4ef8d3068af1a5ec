"""The regions that L2 is tracked by: the tiles that a launch moves, split where they overlap."""

from typing import NamedTuple

import numpy as np

from npusim.engine.l2.model import TileShapes

_MAX_REGIONS_PER_TILE = 16
_MAX_EXTRA_REGIONS = 2**20  # beyond one for each tile; each costs about 200 bytes while a launch passes through L2


class Regions(NamedTuple):
    """One entry for each region. Rows with gaps between them make `size` less than `stop - start`."""

    allocation: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    size: np.ndarray


def expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (i, j) for every j below counts[i]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _distinct(values: np.ndarray) -> np.ndarray:
    # np.unique hashes when asked for the values alone, which is many times slower on large arrays.
    ordered = np.sort(values, axis=None)
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])])


def find_regions(shapes: TileShapes, shape: np.ndarray, address: np.ndarray) -> tuple[Regions, np.ndarray, np.ndarray]:
    """Return the regions, and the region and the transfer of each touch. A transfer's touches are consecutive."""
    listed = list(zip(*(column.tolist() for column in shapes)))
    numbers = {entry: number for number, entry in enumerate(sorted(set(listed)))}
    same = np.array([numbers[entry] for entry in listed])
    keys, tile_of_transfer = np.unique(same[shape] << 40 | address, return_inverse=True)
    tiles, start = TileShapes(*np.array(list(numbers))[keys >> 40].T), keys & (1 << 40) - 1
    parts, counts, members, total = [], [], [], 0
    bounds = np.searchsorted(tiles.allocation, _distinct(tiles.allocation)).tolist()
    for low, high in zip(bounds, [*bounds[1:], len(keys)]):
        chosen = TileShapes(*(column[low:high] for column in tiles))
        *extents, count, member = _split_overlaps(chosen, start[low:high])
        parts.append((np.full(len(extents[0]), chosen.allocation[0]), *extents))
        counts.append(count)
        members.append(member + total)
        total += len(extents[0])
    count, member = np.concatenate(counts), np.concatenate(members)
    if len(member) == len(count):
        touches = member[tile_of_transfer], np.arange(len(address))
    else:
        transfer, nth = expand(count[tile_of_transfer])
        touches = member[(np.cumsum(count) - count)[tile_of_transfer][transfer] + nth], transfer
    return Regions(*map(np.concatenate, zip(*parts))), *touches


def _commonest_pitch(tiles: TileShapes, size: np.ndarray) -> int:
    """Return the row pitch by which most bytes are moved, or one wider than any array if no rows have gaps."""
    strided = (tiles.rows > 1) & (tiles.pitch > tiles.burst)
    if not strided.any():
        return 1 << 40
    pitches, which = np.unique(tiles.pitch[strided], return_inverse=True)
    return int(pitches[np.bincount(which, size[strided]).argmax()])


def _split_overlaps(tiles: TileShapes, start: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the regions' starts, stops and sizes, then how many and which make up each tile.

    The array is seen as a matrix with its commonest row pitch, and cut along every edge of a tile. A tile
    that is no rectangle in that matrix is a region by itself. In an array that the launch writes, such as a workspace,
    it stands for its whole span instead, since it has to meet what was written there in another shape.
    """
    size = tiles.rows * tiles.burst
    whole = start, start + tiles.span, size, np.ones(len(start), np.int64), np.arange(len(start))
    if (start[1:] >= whole[1][:-1]).all():
        return whole
    width = _commonest_pitch(tiles, size)
    top, left = np.divmod(start, width)
    is_rectangle = (tiles.rows > 1) & (tiles.pitch == width) & (left + tiles.burst <= width)
    fits = is_rectangle | (tiles.rows == 1) | (tiles.in_written_array > 0)
    rows, length = np.where(is_rectangle, tiles.rows, 1), np.where(is_rectangle, tiles.burst, tiles.span)
    wraps = left + length > width
    bottom = np.where(wraps, (start + length + width - 1) // width, top + rows)
    left, right = np.where(wraps, 0, left), np.where(wraps, width, left + length)
    if not fits.any():
        return whole
    ys, xs = _distinct(np.append(top[fits], bottom[fits])), _distinct(np.append(left[fits], right[fits]))
    y, x = np.searchsorted(ys, top), np.searchsorted(xs, left)
    across = np.where(fits, np.searchsorted(xs, right) - x, 1)
    count = np.where(fits, np.searchsorted(ys, bottom) - y, 1) * across
    if count.max() == 1 and not (wraps & fits).any() and len(_distinct(start)) == len(start):
        return whole
    if count.sum() > max(min(_MAX_REGIONS_PER_TILE * len(start), len(start) + _MAX_EXTRA_REGIONS), 4096):
        return whole
    tile, nth = expand(count)
    cell = (y[tile] + nth // across[tile]) * len(xs) + x[tile] + nth % across[tile]
    cells, member = np.unique(np.where(fits[tile], cell, -1 - tile), return_inverse=True)
    loose, (row, column) = -1 - cells[cells < 0], np.divmod(cells[cells >= 0], len(xs))
    return (
        np.concatenate([start[loose], ys[row] * width + xs[column]]),
        np.concatenate([whole[1][loose], (ys[row + 1] - 1) * width + xs[column + 1]]),
        np.concatenate([size[loose], (ys[row + 1] - ys[row]) * (xs[column + 1] - xs[column])]),
        count,
        member,
    )
