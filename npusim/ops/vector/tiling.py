"""The host tiling: lays an expression's axes out as outer axes, rows and columns, and cuts those into tiles."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.hardware.vendor import KernelStart, VectorKernel
from npusim.isa.op import ceil_div, round_up
from npusim.ops.cores import best_cores, cores_to_try
from npusim.ops.vector.expression import Shape
from npusim.ops.vector.lowering import Kind

MAX_ROWS = 224  # under the 255 repeats of an instruction, and whole blocks of any type
MAX_BUFFERS = 4
BYTES_PER_CORE = 4096  # the least work worth another core, as in Huawei's elementwise template
_TILES_PER_CORE, _LEAST_TILE = 4, 8192  # several tiles let copies overlap, unless they become short
_SHORT_ROW = 16
LINE_ELEMENTS = 256  # cuts between columns fall on multiples of this, and so on cache lines


class Imitation(NamedTuple):
    """How a launch stands in for Huawei's kernel. The defaults add nothing."""

    start: KernelStart = KernelStart()
    kernel: VectorKernel = VectorKernel()
    blocks: int = 0  # that it is launched with, even if some get no work
    eager_cores: int = 0  # up to so many, it takes a core for each BYTES_PER_CORE, whatever the core's start costs

    def continued(self) -> "Imitation":
        """Huawei's kernel makes all its passes in one launch, so a further launch does not start anew."""
        return self._replace(start=KernelStart(self.start.code_bytes), blocks=0)


@dataclasses.dataclass(frozen=True)
class VectorOptions:
    """`tile` and `rows` bound a tile's elements and rows."""

    cores: int | None = None
    tile: int | None = None
    rows: int | None = None
    buffers: int = 2
    name: str = "vector"
    vendor: Imitation = Imitation()  # noqa: RUF009

    def __post_init__(self) -> None:
        for name in ("cores", "tile", "rows", "buffers"):
            value = getattr(self, name)
            if value is not None and (not hasattr(value, "__index__") or value < 1):
                raise InputError(f"{self.name}: {name} must be a whole number above zero, not {value!r}")
        if self.buffers > MAX_BUFFERS:
            raise InputError(f"{self.name}: buffers can be at most {MAX_BUFFERS}, not {self.buffers}")


def tuning_space(chip: Chip, params: Mapping[str, object]) -> dict[str, list[int]]:
    return {"tile": [1024, 2048, 4096, 8192, 16384, 32768], "buffers": [1, 2], "cores": cores_to_try(chip)}


class LoopAxis(NamedTuple):
    size: int
    strides: Shape  # of each operand, in elements; 0 where it is broadcast
    reduced: bool = False


class LoopNest(NamedTuple):
    outer: tuple[LoopAxis, ...]
    rows: LoopAxis
    columns: LoopAxis

    def kind(self, operand: int) -> Kind:
        per_row = Kind.PER_ROW if self.rows.strides[operand] else Kind.SINGLE
        return per_row | (Kind.PER_COLUMN if self.columns.strides[operand] else Kind.SINGLE)

    @property
    def reduced(self) -> Kind:
        """The kind of value that a reduction leaves."""
        return Kind.PER_COLUMN if self.rows.reduced else Kind.PER_ROW

    def with_rows_joined(self, count: int) -> "LoopNest":
        rows = LoopAxis(self.rows.size // count, tuple(stride * count for stride in self.rows.strides))
        return LoopNest(self.outer, rows, self.columns._replace(size=self.columns.size * count))


def arrange(axes: Sequence[LoopAxis], operands: int) -> LoopNest:
    """Merge the axes that every operand walks through as one. At most one of the merged axes may be reduced."""
    merged: list[LoopAxis] = []
    for axis in (axis for axis in axes if axis.size > 1):
        if merged and merged[-1][1:] == (tuple(stride * axis.size for stride in axis.strides), axis.reduced):
            axis = axis._replace(size=axis.size * merged.pop().size)
        merged.append(axis)
    if not merged or max(merged[-1].strides) > 1:
        merged.append(LoopAxis(1, (1,) * operands))
    *others, columns = merged
    if not others:
        strides = tuple(columns.size if stride else int(columns.reduced) for stride in columns.strides)
        return LoopNest((), LoopAxis(1, strides), columns)
    # Rows are the reduced axis, or else the next one, unless that would make tiles tiny.
    choice = next((place for place, axis in enumerate(others) if axis.reduced), None)
    if choice is None:
        choice = len(others) - 1
        tiny = BYTES_PER_CORE if columns.size > _SHORT_ROW else _SHORT_ROW * _SHORT_ROW  # each row becomes a burst
        for place, axis in enumerate(others):
            dense = all(along or down <= 1 for along, down in zip(columns.strides, axis.strides))
            if dense and others[choice].size * columns.size < tiny and axis.size > others[choice].size:
                choice = place
    rows = others.pop(choice)
    return LoopNest(tuple(others), rows, columns)


class VectorTiling(NamedTuple):
    """A strip is the tiles of the same rows. A core takes `strips` of them, and `tiles` tiles of each."""

    rows: int
    columns: int
    pitch: int
    strips: int
    tiles: int
    strip_groups: int
    tile_groups: int

    @property
    def blocks(self) -> int:
        return self.strip_groups * self.tile_groups


def _even(length: int, parts: int, most: int, multiple: int) -> int:
    """Return a piece of at most `most` that cuts each of `parts` shares into near-equal pieces."""
    share = ceil_div(length, parts)
    multiple = multiple if most >= multiple else 1
    return min(length, round_up(ceil_div(share, ceil_div(share, most // multiple * multiple)), multiple))


def choose_tiling(
    space: LoopNest, chip: Chip, options: VectorOptions, block: int, ub_bytes: Callable[[int, int], int],
    element_cycles: float,
) -> VectorTiling:  # fmt: skip
    """`block` is the narrowest type's elements in 32 bytes, and ub_bytes(rows, pitch) what a tile needs.

    `element_cycles` is about how long a core takes for each element.
    """
    height, width, outer = space.rows.size, space.columns.size, math.prod(axis.size for axis in space.outer)
    room = chip.buffer_bytes("UB")
    elements = outer * height * round_up(width, block)
    paying = min(best_cores(chip, elements * element_cycles), ceil_div(elements * 32 // block, BYTES_PER_CORE))
    eager = min(options.vendor.eager_cores, ceil_div(outer * height * width * 32 // block, BYTES_PER_CORE))
    cores = options.cores or min(chip.vector_cores, max(paying, eager))
    limit = options.tile or max(_LEAST_TILE, elements // (cores * _TILES_PER_CORE))
    if not options.tile and (space.rows.reduced or space.columns.reduced):  # a cut there would cost another launch
        limit = room if space.rows.reduced else max(limit, round_up(width, block))

    def widest(rows: int) -> int:
        blocks = range(1, min(ceil_div(width, block), room // 32) + 1)
        fitting = bisect.bisect(blocks, room, key=lambda n: ub_bytes(rows, n * block))
        return min(fitting, max(1, limit // (rows * block))) * block

    def tallest(pitch: int) -> int:
        counts = range(1, min(height, options.rows or MAX_ROWS, MAX_ROWS) + 1)
        return min(bisect.bisect(counts, room, key=lambda n: ub_bytes(n, pitch)), max(1, limit // pitch))

    most_columns = widest(1)
    if not most_columns:
        raise InputError(f"{options.name}: the expression has too many live values for UB; evaluate it in parts")
    if space.rows.reduced:
        # All of the rows if they fit beside a fair width, and else tall tiles, whose results are reduced again.
        rows = tallest(min(round_up(width, block), most_columns, 2 * block if height <= MAX_ROWS else LINE_ELEMENTS))
        rows = rows if rows == height else max(2, _even(height, ceil_div(cores, outer), rows, 1))
        most_columns, sharers = widest(rows), cores // (outer * ceil_div(height, rows))
    else:
        rows, sharers = 1, 1 if space.columns.reduced and width <= most_columns else cores // (outer * height)
    cut = LINE_ELEMENTS if min(most_columns, width // max(1, sharers)) >= LINE_ELEMENTS else block
    columns = width if sharers <= 1 and width <= most_columns else _even(width, max(1, sharers), most_columns, cut)
    pitch = round_up(columns, block)
    if not space.rows.reduced and columns == width:
        most_rows = tallest(pitch)
        # Without byte-exact copies, a value per row is cheapest to store in whole blocks.
        multiple = 8 if space.columns.reduced and "data_copy_pad" not in chip.features else 1
        rows = _even(height, ceil_div(cores, outer), most_rows, multiple)
        if outer > 1:  # equal tiles keep the cores in step
            rows = next((n for n in range(rows, rows // 2, -1) if height % n == 0), rows)
    all_strips, all_tiles = outer * ceil_div(height, rows), ceil_div(width, columns)
    strips = ceil_div(all_strips, cores)
    tiles = ceil_div(all_tiles, max(1, cores // all_strips))
    return VectorTiling(rows, columns, pitch, strips, tiles, ceil_div(all_strips, strips), ceil_div(all_tiles, tiles))
