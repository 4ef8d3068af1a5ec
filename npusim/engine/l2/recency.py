"""L2's order of use, kept so that a launch need not visit the data that it pushes down.

Data gets a stamp when it is used. One table says how deep each stamp lies by now, and a launch changes only that.
"""

from typing import NamedTuple

import numpy as np

_CELLS = 128  # of the depth at which data is gone: how finely the table tells depths apart
_MAX_STAMPS = 3 * _CELLS


class Recency(NamedTuple):
    """The table, oldest first. Its first entry is at the depth where data is gone. It is never changed in place."""

    stamps: np.ndarray
    depths: np.ndarray  # distinct bytes used since
    dirty_bytes: np.ndarray  # of the data with a stamp up to this one, and after the one before

    @classmethod
    def empty(cls, deepest: float) -> "Recency":
        return cls(np.arange(2.0), np.array([deepest, 0]), np.zeros(2))

    def depth_of(self, stamps: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(stamps, self.stamps, self.depths))

    def stamp_at(self, depths: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(depths, self.depths[::-1], self.stamps[::-1]))

    def with_dirty(self, stamps: np.ndarray, added_bytes: np.ndarray) -> "Recency":
        """Enter dirty data, or with negative bytes take it out."""
        added = np.bincount(self.stamps.searchsorted(stamps), added_bytes, len(self.stamps))
        return self._replace(dirty_bytes=self.dirty_bytes + added)

    def dirty_bytes_near(self, markers: np.ndarray) -> np.ndarray:
        """Share the dirty bytes out among evenly spaced depths, which go down to 0."""
        edges = markers - (markers[0] - markers[1]) / 2
        deeper = np.interp(edges, self.depths[::-1], self.dirty_bytes.cumsum()[::-1])
        deeper[1:] -= deeper[:-1].copy()
        return np.asarray(np.maximum(deeper, 0))

    def pushed_to(self, depths: np.ndarray) -> "Recency":
        """Move each stamp to a new depth, and add stamps for the data that has come in on top."""
        deepest = self.depths[0]
        depths = np.minimum.accumulate(np.minimum(depths, deepest))
        depths[0] = deepest
        count = 1 + int(depths[-1] / deepest * _CELLS)
        steps = np.arange(1.0, count + 1)
        table = Recency(
            np.append(self.stamps, self.stamps[-1] + steps),
            np.append(depths, depths[-1] * (1 - steps / count)),
            np.append(self.dirty_bytes, np.zeros(count)),
        )
        return table._thinned() if len(table.stamps) > _MAX_STAMPS else table

    def _thinned(self) -> "Recency":
        """Keep the newest stamp of each cell, and the oldest after a gap."""
        cells = np.floor(self.depths * (_CELLS / self.depths[0]))
        ends_cell, ends_gap = cells[:-1] != cells[1:], np.append(False, cells[:-2] - cells[1:-1] > 1)
        kept = np.flatnonzero(np.append(ends_cell | ends_gap, True))
        dirty_bytes = np.diff(self.dirty_bytes.cumsum()[kept], prepend=0)
        return Recency(self.stamps[kept], self.depths[kept], dirty_bytes)
