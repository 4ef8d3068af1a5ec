"""What a tiling is chosen for: a product, and the room that a chip has for it."""

from typing import NamedTuple

from npusim import asc
from npusim.hardware import Chip
from npusim.isa.op import ceil_div, round_up

_L1_OF_910B, _L1_OF_310P = 2**19, 2**20


class MatmulProblem(NamedTuple):
    m: int
    n: int
    k: int
    dtype: asc.DataType
    transpose_a: bool = False
    transpose_b: bool = False
    items: int = 1  # of a batch, or groups of `m` rows on average
    vectors: bool = False  # whether a bias or scales need room in L1
    can_split: bool = True
    nz: tuple[bool, bool] = (False, False)  # of A and of B
    plain: bool = False  # whether it has no groups, and B goes to the cube as it is stored

    @property
    def ragged(self) -> bool:
        return bool(self.m % 16 or self.n % 16 or self.k % self.dtype.per_block)

    def vector_bytes(self, tile_n: int) -> int:
        """The room in L1 for a tile's bias and scales."""
        return 20 * round_up(tile_n, 32) * self.vectors

    def tiles(self, tile_m: int, tile_n: int) -> int:
        return self.items * ceil_div(self.m, tile_m) * ceil_div(self.n, tile_n)


class Room(NamedTuple):
    cores: int
    l1_bytes: int
    l0_bytes: int  # of the smaller of L0A and L0B
    l0c_bytes: int

    @staticmethod
    def of(chip: Chip, cores: int) -> "Room":
        """The rules get no more L1 than they were made for. They would fill it before the cube could start."""
        l1, l0a, l0b, l0c = map(chip.buffer_bytes, ("L1", "L0A", "L0B", "L0C"))
        return Room(cores, min(l1, _L1_OF_310P if chip.coupled else _L1_OF_910B), min(l0a, l0b), l0c)
