"""One core's share of a Matmul's product, and the order in which the cube is asked for its base tiles."""

from dataclasses import dataclass
from typing import NamedTuple

from npusim import asc


class Turn(NamedTuple):
    """Where a tile comes: in which sweep, how far along that, and which of the tiles that lie side by side there."""

    sweep: int
    along: int
    beside: int


@dataclass(frozen=True)
class Share:
    """An m x n x k in base tiles. A sweep goes down M, or along N if `by_rows`, and is `sweep_width` tiles wide."""

    m: int
    n: int
    k: int
    base: tuple[int, int]
    by_rows: bool
    sweep_width: int = 1

    @property
    def grid(self) -> tuple[int, int]:
        return asc.ceildiv(self.m, self.base[0]), asc.ceildiv(self.n, self.base[1])

    @property
    def count(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def sweep_length(self) -> int:
        return self.grid[self.by_rows]

    @property
    def sweeps(self) -> int:
        return asc.ceildiv(self.grid[not self.by_rows], self.sweep_width)

    @asc.jit
    def width_of(self, sweep: int) -> int:
        if self.sweep_width == 1:
            return 1
        return min(self.sweep_width, self.grid[not self.by_rows] - sweep * self.sweep_width)

    def turn(self, number: int) -> Turn:
        sweep, within = (
            number // (self.sweep_length * self.sweep_width),
            number % (self.sweep_length * self.sweep_width),
        )
        width = self.width_of(sweep)
        return Turn(sweep, within, 0) if self.sweep_width == 1 else Turn(sweep, within // width, within % width)

    def indices(self, turn: Turn) -> tuple[int, int]:
        """Return the row and the column of a tile in the grid."""
        across = turn.sweep * self.sweep_width + turn.beside
        return (across, turn.along) if self.by_rows else (turn.along, across)

    @asc.jit
    def rectangle(self, turn: Turn) -> tuple[int, int, int, int]:
        """Return the top, left, rows and columns of a tile."""
        i, j = self.indices(turn)
        top, left = i * self.base[0], j * self.base[1]
        return top, left, min(self.base[0], self.m - top), min(self.base[1], self.n - left)

    def tile(self, number: int) -> tuple[int, int, int, int]:
        return self.rectangle(self.turn(number))
