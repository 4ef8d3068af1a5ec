"""What a block is instantiated by: tile shapes, stages and the scalar work that it states."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npusim import asc
from npusim.errors import InputError
from npusim.isa.dtypes import DataTypeLike
from npusim.isa.op import round_up

TileShape = tuple[int, int, int]
MAX_STAGES = 6  # a pair of pipes has eight event ids; the bias takes one and the compiler another


class ScalarWork(NamedTuple):
    """Cycles of bookkeeping that the block adds, where it stands in for the Matmul API or for a vendor's kernel."""

    start: int = 0  # once: reading the tiling and laying out buffers
    tile: int = 0  # for each output tile
    fetch: int = 0  # for each copy into L1
    step: int = 0  # for each multiplication
    chunk: int = 0  # on a vector core, for each chunk of an epilogue
    code_bytes: int = 0  # of a closed kernel, in place of the size of the kernel's own code


@dataclass(frozen=True)
class BlockShape:
    """Tiles are (m, n, k). `a_depth` gives A its own k in L1, a multiple or a divisor of B's.

    The `resident` operand, 0 for A or 1 for B, has `resident_buffers` for all of K, and can stay from tile to tile.
    """

    l1_tile: TileShape
    l0_tile: TileShape
    l1_buffers: int = 2
    l0_buffers: int = 2
    l0c_buffers: int = 1
    unit_flag: bool = False
    a_depth: int | None = None
    resident: int | None = None
    resident_buffers: int = 1
    scalar: ScalarWork = ScalarWork()  # noqa: RUF009

    def __post_init__(self) -> None:
        if any(inner > outer for inner, outer in zip(self.l0_tile, self.l1_tile)):
            raise InputError(f"l0_tile={self.l0_tile} is larger than l1_tile={self.l1_tile}")
        if self.a_depth is not None:
            need_whole("a_depth", self.a_depth, self.l0_tile[2], 2**16)
        shallow, deep = sorted(self.depths)
        if (deep % shallow and self.resident is None) or (deep > shallow and shallow % self.l0_tile[2]):
            raise InputError(f"the depths in L1, {self.depths}, must be multiples of L0's and divide one another")
        l1_limit = MAX_STAGES if self.deep_side is None else MAX_STAGES // 2
        for name, limit in (("l1_buffers", l1_limit), ("l0_buffers", MAX_STAGES), ("l0c_buffers", MAX_STAGES)):
            need_whole(name, getattr(self, name), 1, limit)

    @staticmethod
    def choose(
        m: int, n: int, k: int, dtype: DataTypeLike, l1_tile: TileShape | None = None, l0_tile: TileShape | None = None,
        l1_buffers: int = 2, l0_buffers: int = 2, l0c_buffers: int = 1, unit_flag: bool = False, *,
        transpose_a: bool = False, transpose_b: bool = False, a_depth: int | None = None,
    ) -> "BlockShape":  # fmt: skip
        """Fill in tiles that were left open as catlass does: 128 x 256, with 512 B of K in L1 and 128 B in L0."""
        dtype = asc.DataType(dtype)
        units, depth = tile_units(dtype, transpose_a, transpose_b), 4 * dtype.per_block
        if l1_tile is None and l0_tile:
            l1_tile = (l0_tile[0], l0_tile[1], l0_tile[2] * max(1, 4 * depth // max(1, l0_tile[2])))
        elif l1_tile is None:
            m, n, k = map(round_up, (m, n, k), units)
            l1_tile = (min(128, m), min(256, n), min(4 * depth, k))
        l1_tile = _checked("l1_tile", l1_tile, units, dtype)
        l0_tile = _checked("l0_tile", l0_tile or (*l1_tile[:2], min(depth, l1_tile[2])), units, dtype)
        return BlockShape(l1_tile, l0_tile, l1_buffers, l0_buffers, l0c_buffers, unit_flag, a_depth)

    @property
    def depths(self) -> tuple[int, int]:
        return self.a_depth or self.l1_tile[2], self.l1_tile[2]

    @property
    def deep_side(self) -> int | None:
        """The operand that has stages of its own, if the two are not fetched together."""
        a_depth, b_depth = self.depths
        return self.resident if self.resident is not None or a_depth == b_depth else int(b_depth > a_depth)

    def buffers_of(self, side: int) -> int:
        return self.resident_buffers if side == self.resident else self.l1_buffers

    @property
    def l1_elements(self) -> tuple[int, int]:
        """The sizes of A's and of B's buffers in L1."""
        a, b = (self.buffers_of(side) * self.l1_tile[side] * self.depths[side] for side in (0, 1))
        return a, b

    @property
    def parts(self) -> list[tuple[int, int]]:
        """The corners of the L0 tiles within an L1 tile. Each has its own place in L0C."""
        (m1, n1, _), (m0, n0, _) = self.l1_tile, self.l0_tile
        return [(i, j) for i in range(0, m1, m0) for j in range(0, n1, n0)]

    @property
    def passes(self) -> list[list[tuple[int, tuple[int, int]]]]:
        """The numbered parts that go through a panel's K together.

        Beside a resident operand each goes alone, so that Fixpipe stores one while the cube sums the next.
        """
        parts = list(enumerate(self.parts))
        return [parts] if self.resident is None else [[part] for part in parts]


def _checked(name: str, tile: Sequence[int], units: TileShape, dtype: asc.DataType) -> TileShape:
    if len(tile) != 3 or any(side < 1 or side % unit for side, unit in zip(tile, units)):
        raise InputError(f"{name}={tuple(tile)}: m, n and k must be multiples of {units} for {dtype}")
    return tile[0], tile[1], tile[2]


def tile_units(dtype: asc.DataType, transpose_a: bool, transpose_b: bool) -> TileShape:
    """What the sides of a tile are multiples of. Narrow types are transposed in whole squares."""
    square = max(16, dtype.per_block)
    return square if transpose_a else 16, 16 if transpose_b else square, square


def need_whole(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InputError(f"{name}={value!r}: it must be a whole number from {low} to {high}")
