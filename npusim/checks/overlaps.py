"""Which strided accesses share bytes, without looking at each byte or at each pair of accesses."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npusim.isa.op import Access

# Atomic updates are of three kinds, ATOMIC and the next two: add, max and min commute only with their own.
READ, ATOMIC, WRITE = 0, 1, 4
_BATCH = 2**21  # (access, probe) pairs held at once


class Footprints(NamedTuple):
    """The bytes of an access, from each of several starts."""

    access: Access
    starts: np.ndarray


class ByteRanges(NamedTuple):
    starts: np.ndarray
    stops: np.ndarray
    footprints: np.ndarray  # ascending: the footprint that each belongs to

    @staticmethod
    def of(groups: Sequence[Footprints]) -> "ByteRanges":
        layouts = [_layout(group.access.burst, group.access.dims) for group in groups]
        lengths, counts, sizes = np.array([(n, len(o), len(g.starts)) for g, (n, o) in zip(groups, layouts)]).T
        counts, lengths = np.repeat(counts, sizes), np.repeat(lengths, counts * sizes)
        starts = np.concatenate([o if size == 1 else np.tile(o, size) for (_, o), size in zip(layouts, sizes.tolist())])
        starts += np.repeat(np.concatenate([group.starts for group in groups]), counts)
        return ByteRanges(starts, starts + lengths, np.repeat(np.arange(len(counts)), counts))

    def disjoint(self) -> bool:
        return bool((np.sort(self.starts)[1:] >= np.sort(self.stops)[:-1]).all())


def disjoint(groups: Sequence[Footprints]) -> bool:
    """Whether no byte is touched twice."""
    return (_as_tiles(groups) or ByteRanges.of(groups)).disjoint()


def _as_tiles(groups: Sequence[Footprints]) -> ByteRanges | None:
    """If all are tiles of one matrix, let one row stand for each band of rows in which no tile starts or ends."""
    dims = [[dim for dim in group.access.dims if dim[0] > 1] for group in groups]
    pitches = {pitch for some in dims for _, pitch in some}
    if len(pitches) != 1 or 0 in pitches or max(map(len, dims)) > 1:
        return None
    shapes = [(some[0][0] if some else 1, group.access.burst) for some, group in zip(dims, groups)]
    heights, widths = np.repeat(shapes, [len(group.starts) for group in groups], axis=0).T
    (pitch,) = pitches
    rows, columns = np.divmod(np.concatenate([group.starts for group in groups]), pitch)
    if (columns + widths > pitch).any():
        return None
    tops, bottoms = np.unique([rows, rows + heights], return_inverse=True)[1].reshape(2, -1)
    tiles, bands = ranges(tops, bottoms - tops)
    starts = bands * pitch + columns[tiles]
    return ByteRanges(starts, starts + widths[tiles], tiles)


@functools.lru_cache(maxsize=256)
def _layout(burst: int, dims: tuple[tuple[int, int], ...]) -> tuple[int, np.ndarray]:
    """Return the length of the bursts, joined where they touch, and their offsets."""
    offsets = np.zeros(1, np.int64)
    for count, stride in sorted(dims, key=lambda dim: dim[1]):
        if stride <= burst:
            burst += (count - 1) * stride
        else:
            offsets = (np.arange(count)[:, None] * stride + offsets).ravel()
    return burst, offsets


def touches(access: Access, first: int, stop: int) -> bool:
    """Whether the access meets a range of bytes that is counted from its start."""
    if stop <= 0 or first >= access.span:
        return False
    burst, offsets = _layout(access.burst, access.dims)
    return bool(((offsets < stop) & (first < offsets + burst)).any())


def ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Write the ranges out one after another. Return which range each number is from, and the numbers."""
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) + (firsts - np.cumsum(counts) + counts)[which]


def _probes(bursts: ByteRanges) -> np.ndarray:
    """Return one byte for each combination of footprints that covers some byte."""
    # A combination is known by the sum of its members' hashes.
    hashes = bursts.footprints.astype(np.uint64) + np.uint64(1)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes *= np.uint64(factor)
        hashes ^= hashes >> np.uint64(29)
    edges = np.concatenate([bursts.starts, bursts.stops])
    order = np.argsort(edges)
    edges, sums = edges[order], np.cumsum(np.concatenate([hashes, -hashes])[order])
    last = np.flatnonzero(edges[1:] != edges[:-1])
    return np.sort(edges[last[np.unique(sums[last], return_index=True)[1]]])


def neighbours(
    bursts: ByteRanges, footprints: np.ndarray, kinds: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Given accesses in order, yield the (earlier, later) pairs that conflict on a byte with no write between.

    If all of these are ordered, then so is every conflicting pair.
    """
    probes = _probes(bursts)
    low, high = np.searchsorted(probes, bursts.starts), np.searchsorted(probes, bursts.stops)
    uses = np.bincount(footprints, minlength=bursts.footprints[-1] + 1)
    step = max(1, len(probes) // (int((high - low) @ uses[bursts.footprints]) // _BATCH + 1))
    for first in range(0, len(probes), step):
        lows, highs = np.maximum(low, first), np.minimum(high, first + step)
        burst, touched = ranges(lows, np.maximum(highs - lows, 0))
        counts = np.bincount(bursts.footprints[burst], minlength=len(uses))
        access, entry = ranges((np.cumsum(counts) - counts)[footprints], counts[footprints])
        order = np.argsort(touched[entry].astype(np.min_scalar_type(len(probes))), kind="stable")
        access = access[order]
        earlier, later = _adjacent(touched[entry[order]], kinds[access])
        yield access[earlier], access[later]


def _adjacent(probe: np.ndarray, kind: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each access with the run before it on its probe. A run is some reads, atomics of a kind, or a write."""
    opens = np.ones(len(probe), bool)
    opens[1:] = (probe[1:] != probe[:-1]) | (kind[1:] != kind[:-1]) | (kind[1:] == WRITE)
    firsts, before = np.flatnonzero(opens), np.cumsum(opens) - 2
    follows = (before >= 0) & (probe[firsts[before]] == probe)
    later, earlier = ranges(firsts[before], np.where(follows, firsts[before + 1] - firsts[before], 0))
    # A read does not vouch for the write before it if both are in a pipe that keeps its own order.
    writes = np.flatnonzero(kind == WRITE)
    again = np.flatnonzero(probe[writes[1:]] == probe[writes[:-1]])
    return np.concatenate([earlier, writes[again]]), np.concatenate([later, writes[again + 1]])


def shared_bytes(one: Footprints, other: Footprints) -> tuple[int, int, int]:
    """Return the first byte that both touch, the end of the last, and how many there are."""
    sides = ByteRanges.of([one]), ByteRanges.of([other])
    edges = np.unique(np.concatenate([edge for side in sides for edge in side[:2]]))
    depths = [
        np.searchsorted(np.sort(side.starts), edges, "right") - np.searchsorted(np.sort(side.stops), edges, "right")
        for side in sides
    ]
    both = np.flatnonzero((depths[0] > 0) & (depths[1] > 0))
    return int(edges[both[0]]), int(edges[both[-1] + 1]), int((edges[both + 1] - edges[both]).sum())


def describe_bytes(first: int, stop: int, count: int) -> str:
    return f"bytes {first} to {stop}" + (f" ({count} of them)" if count < stop - first else "")
