"""Every layout operator moves boxes: elements that strides place in a source and in the output."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npusim.isa.op import BLOCK_BYTES, ceil_div, round_up

_SECTOR_BYTES = 128


class Dim(NamedTuple):
    size: int
    src: int  # strides
    dst: int
    zeros: int = 0  # further places that the output has, and that are cleared
    indexed: bool = False  # the source is addressed through an array of indices

    @property
    def padded(self) -> int:
        return self.size + self.zeros


class Box(NamedTuple):
    dims: tuple[Dim, ...]
    src_offset: int = 0
    dst_offset: int = 0
    source: int = 0  # which of the operator's inputs
    row: int = 0  # if given, the output's rows are so long, and what the inner dims hold beyond that is dropped

    @property
    def size(self) -> int:
        return math.prod(dim.padded for dim in self.dims)

    @property
    def run(self) -> int:
        """The elements that lie together both in the source and in the output. The dims must be simplified."""
        first = self.dims[0]
        return first.size if (first.src, first.dst, first.zeros, first.indexed) == (1, 1, 0, False) else 1


def simplified(dims: Sequence[Dim]) -> tuple[Dim, ...]:
    """Return the fewest dims that mean the same, the output's innermost first."""
    merged: list[Dim] = []
    for dim in sorted((d for d in dims if d.padded > 1 or d.indexed), key=lambda d: d.dst):
        last = merged[-1] if merged else None
        joins = last and not (last.zeros or last.indexed or dim.indexed)
        if last and joins and (dim.src, dim.dst) == (last.size * last.src, last.size * last.dst):
            merged[-1] = Dim(last.size * dim.size, last.src, last.dst, last.size * dim.zeros)
        else:
            merged.append(dim)
    return tuple(merged) or (Dim(1, 1, 1),)


def in_words(boxes: Sequence[Box], item_bytes: int) -> tuple[list[Box], int]:
    """Restate boxes in the widest word, of up to 4 bytes, that never has to be taken apart. Return its bytes too."""
    found, word = [], 4
    for box in boxes:
        dims = [d._replace(src=d.src * item_bytes, dst=d.dst * item_bytes) for d in box.dims]
        dims = list(simplified([Dim(item_bytes, 1, 1), *dims]))
        if (dims[0].src, dims[0].dst, dims[0].indexed) != (1, 1, False):
            dims.insert(0, Dim(1, 1, 1))
        offsets = box.src_offset * item_bytes, box.dst_offset * item_bytes
        word = math.gcd(word, box.row * item_bytes)
        word = math.gcd(word, dims[0].size, dims[0].zeros, *offsets, *(s for d in dims[1:] for s in (d.src, d.dst)))
        found.append((dims, offsets, box))
    restated = []
    for (run, *rest), (src_offset, dst_offset), box in found:
        dims = [Dim(run.size // word, 1, 1, run.zeros // word)]
        dims += [d._replace(src=d.src // word, dst=d.dst // word) for d in rest]
        row = box.row * item_bytes // word
        restated.append(Box(simplified(dims), src_offset // word, dst_offset // word, box.source, row))
    return restated, word


def source_order(dims: Sequence[Dim]) -> list[int]:
    return sorted(range(len(dims)), key=lambda axis: (dims[axis].indexed, dims[axis].src))


def choose_tile(box: Box, words: int, word_bytes: int, both_sides: bool) -> list[int]:
    """Grow a tile to at most `words`, always on the side, source or output, whose rows are the shorter.

    If only the source's rows start inside sectors, they fetch too much at each end, and grow four times as long.
    """
    dims = box.dims
    tile = [dim.size if dim.zeros or dim.dst < box.row else 1 for dim in dims]
    orders = [list(range(len(dims))), source_order(dims)][: 1 + both_sides]

    def off_sectors(strides: Iterator[int]) -> bool:
        return any(pitch > _SECTOR_BYTES and pitch % _SECTOR_BYTES for pitch in (s * word_bytes for s in strides))

    weights = [4 if off_sectors(d.src for d in dims) and not off_sectors(d.dst for d in dims) else 1, 1]

    def frontier(order: list[int], weight: int) -> tuple[int, int]:
        place = next(place for place, axis in enumerate(order) if tile[axis] < dims[axis].size)
        return weight * math.prod(tile[axis] + dims[axis].zeros for axis in order[: place + 1]), order[place]

    while any(extent < dim.size for extent, dim in zip(tile, dims)):
        axis = min(map(frontier, orders, weights))[1]
        grown = min(2 * tile[axis], dims[axis].size)
        if math.prod(extent + dim.zeros for extent, dim in zip(tile, dims)) // tile[axis] * grown > words:
            break
        tile[axis] = grown
    for axis, dim in enumerate(dims):  # even tiles leave no short one at the end
        even = ceil_div(dim.size, ceil_div(dim.size, tile[axis]))
        tile[axis] = min(tile[axis], round_up(even, BLOCK_BYTES if min(dim.src, dim.dst) == 1 else 1))
    return tile


class TileGrid(NamedTuple):
    """Tiles of one shape. `tile` is the first of them, and `counts` says how many follow along each dim."""

    tile: Box
    counts: tuple[int, ...]
    first_index: int  # along the indexed dim, if there is one


def grids(box: Box, tile: Sequence[int], word_bytes: int) -> Iterator[TileGrid]:
    """Cut a box into its whole tiles and its edges."""

    def segments(dim: Dim, extent: int) -> list[tuple[int, int, int]]:
        count, rest = divmod(dim.size, extent)
        if rest and rest * min(dim.src or dim.dst, dim.dst) * word_bytes < BLOCK_BYTES:
            count, rest = count - 1, rest + extent  # an edge of less than a block joins the last tile
        return [part for part in ((0, extent, count), (count * extent, rest, 1)) if part[1] and part[2]]

    for parts in itertools.product(*map(segments, box.dims, tile)):
        starts, extents, counts = zip(*parts)
        placed = list(zip(box.dims, starts))
        first = Box(
            tuple(dim._replace(size=extent) for dim, extent in zip(box.dims, extents)),
            box.src_offset + sum(dim.src * start for dim, start in placed if not dim.indexed),
            box.dst_offset + sum(dim.dst * start for dim, start in placed),
            box.source,
            box.row,
        )
        yield TileGrid(first, counts, sum(start for dim, start in placed if dim.indexed))
