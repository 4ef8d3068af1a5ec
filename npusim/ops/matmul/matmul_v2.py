"""How Huawei's MatMulV2 tiles a product on a 910B. Its rules are public, in cache_tiling.cc of cann-ops.

Each core gets one block of the result. The rules list ways to cut the result and to fill L1, and take the one that
their own estimate finds quickest. That estimate is the vendor's, so it does not follow a chip file's rates, and
the rules use no more L1 than Huawei's chips have. Basic tiles are ranked by a simpler estimate than Huawei's, which
often picks the same tile turned round.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from npusim.isa.op import ceil_div, round_up
from npusim.ops.matmul.problem import MatmulProblem, Room
from npusim.ops.matmul.shapes import TileShape, tile_units

_LINE_BYTES = 512
_L2_BYTES_PER_CYCLE = 96  # for one core, copying ND to NZ
_MAX_DEPTH, _MAX_STEP = 32752, 2048  # what the fields of a load and of a multiplication can count
_FEWEST_CORES = 16  # on which an operand stays in L1
_BASIC_TILES = ((128, 128), (192, 128), (128, 192), (256, 128), (128, 256))


class Cut(NamedTuple):
    partition: tuple[int, int, int]  # parts of the batch, of m and of n
    tile: TileShape  # in L0
    depths: tuple[int, int]  # of A and of B in L1
    sides: tuple[int, int] | None = None  # of A and of B in L1, if longer than the tile's


@functools.lru_cache(maxsize=256)
def choose_cut(p: MatmulProblem, room: Room) -> Cut | None:
    """Return the best cut, without the parts that would get no tile."""
    rules = _Rules(p, room)
    basic = rules.takes_basic_tiles()
    cuts = (cut for cut in (rules.basic_cuts() if basic else rules.pattern_cuts()) if max(cut.depths) <= _MAX_DEPTH)
    cut = min(cuts, key=rules.basic_cycles if basic else rules.pattern_cycles, default=None)
    if cut is None:
        return None
    counts = p.items, ceil_div(p.m, cut.tile[0]), ceil_div(p.n, cut.tile[1])
    items, rows, columns = (ceil_div(count, ceil_div(count, parts)) for count, parts in zip(counts, cut.partition))
    return cut._replace(partition=(items, rows, columns))


def _largest_divisor(length: int, most: int, unit: int) -> int:
    return max((side for side in range(unit, min(most, length) + 1, unit) if length % side == 0), default=unit)


class _Rules:
    """Pairs hold A's value and then B's. A side is m or n, and it is `along_rows` if stored rows run along it."""

    def __init__(self, p: MatmulProblem, room: Room) -> None:
        self.p, self.room, self.size = p, room, p.dtype.bits // 8
        *self.units, self.k_unit = tile_units(p.dtype, p.transpose_a, p.transpose_b)
        self.sides, self.k = (round_up(p.m, 16), round_up(p.n, 16)), round_up(p.k, self.k_unit)
        self.along_rows, self.line = (p.transpose_a, not p.transpose_b), _LINE_BYTES // self.size
        # Along K, the rules count float32 as if it were twice as wide.
        self.k_line = self.line // 2 if self.size == 4 else self.line

    def shares(self, partition: tuple[int, int, int]) -> list[int]:
        return [round_up(ceil_div(side, n), unit) for side, n, unit in zip(self.sides, partition[1:], self.units)]

    def deepest_step(self, m: int, n: int) -> int:
        fitting = self.room.l0_bytes // 2 * self.k_line // (max(m, n) * _LINE_BYTES)
        return min(fitting, _MAX_STEP) // self.k_unit * self.k_unit

    def fits(self, l1_elements: int, m: int, n: int) -> bool:
        in_l0 = 4 * m * n <= self.room.l0c_bytes and self.deepest_step(m, n) > 0
        return in_l0 and l1_elements * self.size + self.p.vector_bytes(n) <= self.room.l1_bytes

    def partitions(self) -> Iterator[tuple[int, int, int]]:
        cores, (rows, columns) = self.room.cores, (side // 16 for side in self.sides)
        for items in range(1, min(cores, self.p.items) + 1):
            for n in range(1, min(cores // items, columns) + 1):
                yield from ((items, m, n) for m in range(1, min(cores // items // n, rows) + 1))

    def pattern_cuts(self) -> Iterator[Cut]:
        p, cores, partitions = self.p, self.room.cores, list(self.partitions())
        if self.size == 4 or p.vectors or p.items > 1:
            yield from filter(None, map(self._both_resident, partitions))
        for side in (0, 1):
            for items, m, n in partitions:
                whole = (m, n)[side] == 1 or self.sides[side] > 128
                if whole and items * m * n >= _FEWEST_CORES and (cut := self._one_resident((items, m, n), side)):
                    yield cut
        most = ((items, m, n) for items, m, n in partitions if m == min(cores // items // n, self.sides[0] // 16))
        yield from filter(None, map(self._streamed, most))

    def _both_resident(self, partition: tuple[int, int, int]) -> Cut | None:
        shares = self.shares(partition)
        cut_rows = (along and parts > 1 for along, parts in zip(self.along_rows, partition[1:]))
        if any(share % self.line for share in itertools.compress(shares, cut_rows)):
            return None
        m, n = map(_largest_divisor, shares, (128, self.line), self.units)
        step = _largest_divisor(self.k, self.deepest_step(m, n), self.k_unit)
        cut = Cut(partition, (m, n, step), (self.k, self.k), (shares[0], shares[1]))
        return cut if self.fits(sum(shares) * self.k, m, n) else None

    def _one_resident(self, partition: tuple[int, int, int], side: int) -> Cut | None:
        """A core's share of the operand `side` stays in L1, and the other operand passes by."""
        shares, parts = self.shares(partition), partition[1 + side]
        held = round_up(shares[side], self.line) if parts > 1 else shares[side]
        if held * (parts - 1) >= self.sides[side]:
            return None
        own = held if held <= self.line else (128, self.line)[side]
        other = min(shares[1 - side], (256, 128)[side])
        step = _largest_divisor(self.k, self.deepest_step(own, other), self.k_unit)
        whole_lines = not self.along_rows[1 - side] and self.k % self.k_line == self.k_line % step == 0
        depth = self.k_line if whole_lines and self.fits(held * self.k + other * self.k_line, own, other) else step
        if side == 0:
            cut = Cut(partition, (own, other, step), (self.k, depth), (held, other))
        else:
            cut = Cut(partition, (other, own, step), (depth, self.k), (other, held))
        buffers = 2 if depth < self.k else 1
        return cut if held % own == 0 and self.fits(held * self.k + buffers * other * depth, *cut.tile[:2]) else None

    def _streamed(self, partition: tuple[int, int, int]) -> Cut | None:
        p, (items, rows, columns) = self.p, partition
        if p.transpose_a or rows < self.sides[0] // 16:  # shares of m grow to 128, or to 64 if they are short
            share = self.shares(partition)[0]
            partition = items, ceil_div(self.sides[0], round_up(share, 128 if share > 64 else 64)), columns
        m, n = map(self._streamed_side, (0, 1), partition[1:], self.shares(partition))
        m = 128 if m == n == 256 else m
        long = self.k_line * (2 if p.ragged and self.k >= 2 * self.k_line else 1)
        a_depth, b_depth = (
            min(self.k, short if along or self.k < long else long)
            for along, short in zip(self.along_rows, (self.line // 2, 64))
        )
        # The step grows from 128 B to the first size that divides both A's depth and the most that L0 holds.
        step, most = (
            min(self.k, self.k_line // 4),
            round_up(ceil_div(64 * self.k_line, max(m, n, 1)), p.dtype.per_block),
        )
        longer = range(step + self.k_unit, most + 1, self.k_unit)
        step = next((size for size in longer if most % size == a_depth % size == 0), step)
        depths = a_depth, max(b_depth, step)
        fits = m and n and step <= self.deepest_step(m, n) and self.fits(m * depths[0] + n * depths[1], m, n)
        return Cut(partition, (m, n, step), depths) if fits else None

    def _streamed_side(self, side: int, parts: int, share: int) -> int:
        """Return the longest tile whose multiples leave work for the last core, or 0 if it would cut lines badly."""
        longest = self.line if self.along_rows[side] else 256 if self.size == 4 and side == 0 else 128
        widest = share if parts == 1 else max(share, (self.sides[side] - 1) // (parts - 1))
        length = next((n for n in range(min(share, longest), 0, -self.units[side]) if round_up(share, n) <= widest), 0)
        return 0 if longest == self.line and share >= self.line and length % 128 else length

    def _copy_cycles(self, side: int, length: int, depth: int) -> int:
        """A row takes a request for each 512 B, and up to three for the rest. Short dense rows count as one."""
        depth, k = (size * self.line // self.k_line for size in (depth, self.k))
        rows, width, pitch = (depth, length, self.sides[side]) if self.along_rows[side] else (length, depth, k)
        if self.p.nz[side]:
            rows, width = width // 16, rows * 16
        elif width == pitch and 64 <= width * self.size <= 256:
            rows, width = 1, rows * width
        lines, rest = divmod(width * self.size, _LINE_BYTES)
        return 210 + 8 * rows * (lines + (rest // 128).bit_count() + (rest % 128 > 0))

    def pattern_cycles(self, cut: Cut) -> tuple[float, ...]:
        """Return the estimate, and then what decides between equals."""
        (m, n, step), shares = cut.tile, self.shares(cut.partition)
        counts = list(map(ceil_div, shares, (m, n)))
        fractals = [length * step * self.size // 512 for length in (m, n)]
        cube = fractals[0] * n // 16 * (2 if self.size == 4 else 1)
        each, tiles = max(cube, 2 * fractals[0] + 26, 4 * fractals[1] + 26), counts[0] * counts[1]
        (shallow, passing), (deep, held) = sorted(zip(cut.depths, (0, 1)))
        copies = list(map(self._copy_cycles, (0, 1), cut.sides or (m, n), cut.depths))
        fills = list(map(ceil_div, shares, cut.sides or (m, n)))
        if shallow == self.k:
            cycles = fills[0] * copies[0] + (fills[0] * fills[1] if fills[1] > 1 else 1) * copies[1]
            cycles += tiles * ceil_div(self.k, step) * each
        elif shallow == deep:
            cycles = tiles * ceil_div(self.k, deep) * max(sum(copies), ceil_div(deep, step) * each)
        else:
            cycles = copies[held] * (fills[held] if deep == self.k else tiles * ceil_div(self.k, deep))
            turns = tiles * ceil_div(self.k, deep) * ceil_div(deep, shallow)
            cycles += turns * max(copies[passing], ceil_div(shallow, step) * each)
        stores = tiles * m * n // 32 if self.p.items > 1 else 0
        return (cycles + stores) * ceil_div(self.p.items, cut.partition[0]), cube

    def takes_basic_tiles(self) -> bool:
        p = self.p
        pitches = (side if along else p.k for side, along in zip((p.m, p.n), self.along_rows))
        large = min(p.m, p.n, p.k) > 256 and 2 * p.k * (p.m + p.n) * self.size > self.room.cores * self.room.l1_bytes
        return self.size == 1 or (large and not any(pitch * self.size % 32 for pitch in pitches))

    def basic_cuts(self) -> Iterator[Cut]:
        """Try a few tiles on each way to fill the cores."""
        p, cores = self.p, self.room.cores
        for partition in self.partitions():
            items, rows, columns = partition
            if columns == min(cores // items // rows, self.sides[1] // 16):
                for tile in [(16, 256)] if p.m <= 16 else _BASIC_TILES:
                    m, n = map(self._basic_side, (0, 1), tile, self.shares(partition))
                    if cut := self._basic_depths(partition, m, n):
                        yield cut

    def _basic_side(self, side: int, length: int, share: int) -> int:
        """A long side that cuts no stored row shrinks, so that a core's tiles are equal."""
        if length > 128 and share > 128 and not self.along_rows[side]:
            length = max(128, ceil_div(share, ceil_div(share, length)))
        return round_up(min(length, self.sides[side]), self.units[side])

    def _basic_depths(self, partition: tuple[int, int, int], m: int, n: int) -> Cut | None:
        """An operand stays in L1 if a core needs only one tile of it. Otherwise A is as deep as fits."""
        step = min(self.k, _largest_divisor(self.line, self.deepest_step(m, n), self.k_unit))
        a_depth, b_depth = (min(self.k, max(step, self.line // (2 if along else 1))) for along in self.along_rows)
        shares, deeper = self.shares(partition), min(self.k, a_depth * (1 if any(self.along_rows) else 2))
        options = (
            (shares[0] <= m, (self.k, b_depth), m * self.k + 2 * n * b_depth),
            (shares[1] <= n, (a_depth, self.k), 2 * m * a_depth + n * self.k),
            (True, (deeper, b_depth), 2 * (m * deeper + n * b_depth)),
            (True, (a_depth, b_depth), 2 * (m * a_depth + n * b_depth)),
        )
        fitting = (depths for allowed, depths, elements in options if allowed and self.fits(elements, m, n))
        return next((Cut(partition, (m, n, step), depths) for depths in fitting), None)

    def basic_cycles(self, cut: Cut) -> tuple[float, ...]:
        """The slower of the cube and the loads, for each 32 B of K. Among equals, the block that reads least wins."""
        (m, n, _), shares = cut.tile, self.shares(cut.partition)
        tiles = ceil_div(self.p.items, cut.partition[0]) * ceil_div(shares[0], m) * ceil_div(shares[1], n)
        # A row under 256 B costs as much as one of that length.
        read = sum(max(side, self.line // 2 * along) for side, along in zip((m, n), self.along_rows))
        cube, loads = m * n / 256 * (2 if self.size == 4 else 1), read * 32 / _L2_BYTES_PER_CYCLE
        return tiles * max(cube, loads), sum(shares)
