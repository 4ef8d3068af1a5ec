"""The order in which cores visit the grid of output tiles."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from npusim import asc
from npusim.ir.builder import current


@asc.jit
def swizzle(task: int, rows: int, columns: int, band: int = 3, direction: int = 0) -> tuple[int, int]:
    """Walk the grid in bands of rows, snaking along them, so that neighbours share operands in L2.

    Direction 1 takes bands of columns. Return the task's row and column.
    """
    if direction:
        return swizzle(task, columns, rows, band)[::-1]
    number, place = task // (band * columns), task % (band * columns)
    height = min(band, rows - number * band)
    column = place // height
    return number * band + place % height, columns - 1 - column if number % 2 else column


@asc.jit
def place_tile(
    task: int, m: int, n: int, tile: Sequence[int], band: int = 3, direction: int = 0, strip: int | None = None
) -> tuple[int, int, int, int]:
    """Return the top, left, rows and columns of a task's tile in an m x n result.

    The whole tiles come first, swizzled, and then the last column and the last row, so that the small tiles fill
    the last wave. With `strip`, so many columns of tiles are finished at a time instead, to keep their part of B
    in L2.
    """
    height, width = tile[:2]
    if strip is None:
        rows, columns = m // height, n // width
        whole, beside = rows * columns, rows * (n % width > 0)
        i, j = swizzle(min(task, max(whole - 1, 0)), max(rows, 1), max(columns, 1), band, direction)
        if task >= whole + beside:
            i, j = rows, task - whole - beside
        elif task >= whole:
            i, j = task - whole, columns
    else:
        rows, columns = asc.ceildiv(m, height), asc.ceildiv(n, width)
        number, place = divmod(task, rows * strip)
        i, j = swizzle(place, rows, min(strip, columns - number * strip), band, direction)
        j += number * strip
    return i * height, j * width, min(height, m - i * height), min(width, n - j * width)


@asc.jit
def _part(count: int, parts: int, number: int) -> tuple[int, int]:
    """Return the start and the length of one of `parts` equal parts. The last ones may be short."""
    share = asc.ceildiv(count, parts)
    return number * share, min(share, count - number * share)


class TileTask(NamedTuple):
    """One output tile of one batch item or group, over one part of K. A group's `top` counts from the first group."""

    item: int
    top: int
    left: int
    rows: int
    columns: int
    split: int
    follows: bool = False  # whether the core's last tile had the same rows, or in direction 1 the same columns


class GroupList(NamedTuple):
    """The rows of each group, which the kernel reads from global memory."""

    sizes: asc.GlobalTensor
    groups: int


class Grid(NamedTuple):
    """The tasks of a launch. `groups` holds the rows of each group, which then stand in for `items` and `m`.

    `partition` cuts the items, rows and columns into so many parts, and gives each core one block of tiles, with
    all their parts of K.
    """

    items: int
    m: int
    n: int
    tile: tuple[int, int]
    splits: int = 1
    band: int = 3
    direction: int = 0
    strip: int | None = None
    groups: tuple[int, ...] | GroupList = ()
    partition: tuple[int, int, int] | None = None

    @asc.jit
    def walk(self, visit: Callable[[TileTask], None], core: int, cores: int) -> None:
        """Deal the tasks out in turn, and call `visit(task)` for those of this core."""
        columns = asc.ceildiv(self.n, self.tile[1])
        if self.partition:
            self._walk_block(visit, core, self.partition)
        elif self.groups:
            top, first = 0, core
            for group in range(self.groups.groups if isinstance(self.groups, GroupList) else len(self.groups)):
                m = self._rows_of(group)
                tasks = asc.ceildiv(m, self.tile[0]) * columns
                for number in range(first, tasks, cores):
                    visit(self._task(group, number, top, m, 0))
                top, first = top + m, (first + cores - tasks % cores) % cores
        else:
            tiles = asc.ceildiv(self.m, self.tile[0]) * columns
            for number in range(core, self.items * tiles * self.splits, cores):
                tile, split = divmod(number, self.splits) if self.splits > 1 else (number, 0)
                item, tile = (0, tile) if isinstance(self.items, int) and self.items == 1 else divmod(tile, tiles)
                visit(self._task(item, tile, 0, self.m, split))

    @asc.jit
    def _rows_of(self, group: int) -> int:
        if isinstance(self.groups, GroupList):
            return current().cast(self.groups.sizes.get_value(group), asc.int32)
        return self.groups[group]

    @asc.jit
    def _walk_block(self, visit: Callable[[TileTask], None], core: int, parts: tuple[int, int, int]) -> None:
        """Go along the block's rows of tiles, or in direction 1 down its columns."""
        height, width = self.tile
        first_item, items = _part(self.items, parts[0], core // (parts[1] * parts[2]))
        first_row, rows = _part(asc.ceildiv(self.m, height), parts[1], core // parts[2] % parts[1])
        first_column, columns = _part(asc.ceildiv(self.n, width), parts[2], core % parts[2])
        for item in range(items):
            for outer in range(columns if self.direction else rows):
                for split in range(self.splits):
                    for inner in range(rows if self.direction else columns):
                        i, j = (inner, outer) if self.direction else (outer, inner)
                        top, left = (first_row + i) * height, (first_column + j) * width
                        size = min(height, self.m - top), min(width, self.n - left)
                        visit(TileTask(first_item + item, top, left, *size, split, inner > 0))

    def _task(self, item: int, number: int, start: int, m: int, split: int) -> TileTask:
        top, left, rows, columns = place_tile(number, m, self.n, self.tile, self.band, self.direction, self.strip)
        return TileTask(item, start + top, left, rows, columns, split)
