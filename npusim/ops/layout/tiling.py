"""How a tile lies in UB on its way in and on its way out, and what turns the one into the other."""

import math
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.isa.op import BLOCK_BYTES, Memory, round_up
from npusim.ops.cores import cores_to_try
from npusim.ops.layout.boxes import Box, Dim, TileGrid, choose_tile, grids, source_order
from npusim.ops.strided import Stride, StridedRows

_LONG_ROW_BYTES = 256  # rows this long are worth a burst each
_SHORT_ROW_BYTES = 64
_MANY_ROWS = 128
_REPEAT_BYTES = 256
_USUAL_TILE_BYTES = 65536  # larger tiles copy no faster, and overlap less
_HOLE_BYTES = 128  # reading across a gap of this size is cheaper than a new burst
_LEAST_TILE_BYTES, _LEAST_EDGE_BYTES = 4096, 2048


class Shuffle(Enum):
    NONE = "the tile leaves as it came"
    BLOCKS = "copies within UB move whole blocks"
    SQUARES = "trans_data_to_5hd transposes 16 rows at a time"
    WORDS = "gather fetches each word through a table of offsets"


class Piece(NamedTuple):
    """A grid of equal tiles, and the way of each through UB. Sizes and strides count words."""

    grid: TileGrid
    shuffle: Shuffle
    inner: tuple[int, ...]  # each dim's stride in the buffer that is loaded
    outer: tuple[int, ...]  # and in the one that is stored
    inner_size: int
    outer_size: int
    load: StridedRows
    store: StridedRows
    short: bool  # whether its rows are stored as whole blocks that zeros complete
    matrix: tuple[int, int] = (0, 0)  # the rows and columns that SQUARES transposes

    @property
    def tiles(self) -> int:
        return math.prod(self.grid.counts)

    @property
    def clears(self) -> bool:
        return self.short or any(dim.zeros for dim in self.grid.tile.dims)

    @property
    def block_moves(self) -> list[Stride]:
        return list(map(Stride, (dim.padded for dim in self.grid.tile.dims), self.outer, self.inner))


class LayoutTiling(NamedTuple):
    pieces: tuple[Piece, ...]
    word_bytes: int
    buffers: int
    to_the_byte: bool

    @property
    def direct(self) -> bool:
        return all(piece.shuffle is Shuffle.NONE for piece in self.pieces)

    @property
    def buffer_words(self) -> tuple[int, int, int]:
        """The sizes of a buffer to load, of one to store, and of the table of offsets."""
        inner, outer = max(p.inner_size for p in self.pieces), max(p.outer_size for p in self.pieces)
        table = max((p.outer_size for p in self.pieces if p.shuffle is Shuffle.WORDS), default=0)
        return inner, 0 if self.direct else outer, table

    @property
    def ub_bytes(self) -> int:
        inner, outer, table = self.buffer_words
        widened = 2 * (inner + outer) if table and self.word_bytes == 1 else 0
        return (inner + outer) * self.word_bytes * self.buffers + 4 * table + widened

    def gather_cycles(self, chip: Chip) -> float:
        """Return how long one core would take for all gathers. Bytes are gathered as float16."""
        per_repeat = chip.vector.repeat_cycles(chip.vector.instructions["gather"], 8 * self.word_bytes)
        words = sum(piece.tiles * piece.outer_size for piece in self.pieces if piece.shuffle is Shuffle.WORDS)
        return words * max(2, self.word_bytes) / _REPEAT_BYTES * per_repeat

    @staticmethod
    def choose(
        chip: Chip, boxes: Sequence[Box], word_bytes: int, cores: int, tile_bytes: int | None, buffers: int
    ) -> "LayoutTiling":
        """Take the largest tile, up to `tile_bytes`, that UB holds and that leaves work for every core."""
        room, to_the_byte = chip.buffer_bytes(Memory.UB), "data_copy_pad" in chip.features
        share = max(_LEAST_TILE_BYTES, sum(box.size for box in boxes) * word_bytes // cores)
        budget = min(share, tile_bytes or _USUAL_TILE_BYTES, room // buffers)
        while True:
            pieces = []
            for box in boxes:
                # An edge of short rows is slow for its size, so all cores share it too.
                size = min(budget, max(_LEAST_EDGE_BYTES, box.size * word_bytes // cores)) if len(boxes) > 1 else budget
                tile = choose_tile(box, size // word_bytes, word_bytes, box.run * word_bytes < _LONG_ROW_BYTES)
                pieces += [_piece(grid, word_bytes, to_the_byte) for grid in grids(box, tile, word_bytes)]
            tiling = LayoutTiling(tuple(pieces), word_bytes, buffers, to_the_byte)
            if tiling.ub_bytes <= room:
                return tiling
            if budget < BLOCK_BYTES:
                raise InputError(
                    f"{buffers} buffers for tiles of {budget:,} bytes need {tiling.ub_bytes:,} bytes of UB, "
                    f"and the {chip.name} has {room:,}"
                )
            budget = budget * 2 // 3

    def overrun(self, source_words: Sequence[int]) -> set[int]:
        """Return the sources that a load of whole blocks may read past."""
        per_block, found = BLOCK_BYTES // self.word_bytes, set()
        for piece in self.pieces if source_words and not self.to_the_byte else ():
            tile, counts, _ = piece.grid
            last = tile.src_offset + sum((d.size * count - 1) * d.src for d, count in zip(tile.dims, counts))
            at_end = last + per_block > source_words[tile.source] or any(dim.indexed for dim in tile.dims)
            if at_end and piece.shuffle in (Shuffle.WORDS, Shuffle.SQUARES):
                found.add(tile.source)
        return found

    def short_rows(self) -> Iterator[tuple[int, int]]:
        """Yield the byte at which each piece's first short row starts, and one that divides the steps to its others."""
        for piece in (piece for piece in self.pieces if piece.short):
            tile, counts, _ = piece.grid
            steps = [step.dst for step in (piece.store.bursts, *piece.store.loops)]
            steps += [dim.size * dim.dst for dim, count in zip(tile.dims, counts) if count > 1]
            yield tile.dst_offset * self.word_bytes, math.gcd(*steps) * self.word_bytes

    def offsets(self) -> np.ndarray:
        """Return the tables of all pieces that gather words, one after another."""
        return np.concatenate([self._table(piece) for piece in self.pieces if piece.shuffle is Shuffle.WORDS])

    def _table(self, piece: Piece) -> np.ndarray:
        per_block, dims = BLOCK_BYTES // self.word_bytes, piece.grid.tile.dims
        places = np.indices([dim.size for dim in dims]).reshape(len(dims), -1)
        if row := piece.grid.tile.row:
            places = places[:, np.dot([dim.dst * (dim.dst < row) for dim in dims], places) < row]
        table = np.full(piece.outer_size, piece.inner_size - 1 if piece.clears else 0)
        table[np.dot(piece.outer, places)] = np.dot(piece.inner, places)
        # Without data_copy_pad, the last block of a ragged row holds the row's last 32 B.
        length = piece.store.length
        if not self.to_the_byte and length > per_block and length % per_block:
            rows = table.reshape(-1, round_up(length, per_block))
            rows[:, -per_block:] = rows[:, length - per_block : length].copy()
        return (table * max(2, self.word_bytes)).astype(np.uint32)


def tuning_space(chip: Chip, _: object) -> dict[str, list[int]]:
    """The knobs of every layout workload."""
    return {"tile_bytes": [4096, 8192, 16384, 32768, 65536], "buffers": [1, 2], "cores": cores_to_try(chip)}


def _piece(grid: TileGrid, word_bytes: int, to_the_byte: bool) -> Piece:
    dims, per_block = grid.tile.dims, BLOCK_BYTES // word_bytes
    by_output, by_source = list(range(len(dims))), source_order(dims)
    run, clears = grid.tile.run, any(dim.zeros for dim in dims)

    def build(shuffle: Shuffle, inner: "_Layout", outer: "_Layout", hole: int = 0) -> Piece:
        loads = [Stride(d.size, ub, d.src) for d, ub in zip(dims, inner.strides) if not d.indexed]
        stores = [Stride(d.padded, d.dst, ub) for d, ub in zip(dims, outer.strides)]
        load, store = (
            StridedRows.of(loads, word_bytes, to_the_byte, hole),
            StridedRows.of(stores, word_bytes, to_the_byte),
        )
        if not to_the_byte and shuffle in (Shuffle.WORDS, Shuffle.SQUARES):  # which leave the surplus behind
            load = load._replace(length=round_up(load.length, per_block))
        short = not to_the_byte and store.length < per_block
        size = inner.size + per_block * (shuffle is Shuffle.WORDS and (clears or short))  # a block of zeros
        return Piece(grid, shuffle, inner.strides, outer.strides, size, outer.size, load, store, short)

    if row := grid.tile.row:
        inner = _stack(dims, [([0], per_block), ([axis for axis in by_source if axis], 1)])
        outer = _stack(dims, [([0], per_block), (by_output[1:], 1)]) if to_the_byte else _in_rows(dims, row, per_block)
        steps = [Stride(d.size, d.dst, ub) for d, ub in zip(dims, outer.strides) if d.dst >= row]
        store = StridedRows.of([Stride(row, 1, 1), *steps], word_bytes, to_the_byte)
        return build(Shuffle.BLOCKS if to_the_byte else Shuffle.WORDS, inner, outer)._replace(store=store, short=False)

    # A tile of short rows that start inside blocks reads across the gaps between them, which only a gather can undo.
    gappy = any(d.src % per_block and d.src <= dims[0].size + _HOLE_BYTES // word_bytes for d in dims[1:])
    one_row = len(dims) == 1 and run == dims[0].padded and (to_the_byte or run >= per_block)
    # Without data_copy_pad a ragged row takes two copies each way, and one copy takes only every 16th row or so.
    # Such rows must be long or many to beat a gather.
    many_rows = any(dim.size >= _MANY_ROWS and not dim.indexed for dim in dims[1:])
    copied_from = _SHORT_ROW_BYTES if to_the_byte else BLOCK_BYTES if many_rows else _LONG_ROW_BYTES
    if (
        (run % per_block == 0 and not (gappy and run * word_bytes < _LONG_ROW_BYTES))
        or run * word_bytes >= copied_from
        or one_row
    ):
        inner = outer = _stack(dims, [([0], per_block), (by_output[1:], 1)])
        if run % per_block == 0 and run * word_bytes < _LONG_ROW_BYTES:
            inner = _stack(dims, [([0], per_block), ([axis for axis in by_source if axis], 1)])
        return build(Shuffle.NONE if inner == outer and not clears else Shuffle.BLOCKS, inner, outer)

    hole = _HOLE_BYTES // word_bytes
    read, written = [(d.size, d.src) for d in dims], [(d.padded, d.dst) for d in dims]
    inner = _as_in_memory(read, by_source, per_block, hole, [d.indexed for d in dims])
    outer = _as_in_memory(written, by_output, per_block, 0, [False] * len(dims))
    by_words = build(Shuffle.WORDS, inner, outer, hole)
    if word_bytes == 1 or by_words.short or by_source[0] == 0 or any(dim.indexed for dim in dims):
        return by_words
    # The source's innermost dims become the columns of a matrix, and the output's its rows.
    rows = _leading(written, by_output, by_source[:1])
    columns = _leading(read, by_source, rows)
    if not rows or not columns or any(dims[axis].zeros for axis in columns):
        return by_words
    others = [axis for axis in by_output if axis not in rows + columns]
    # Matrices of 32-bit words that have only eight rows are transposed in pairs.
    height = 8 if per_block == 8 and math.prod(dims[axis].padded for axis in rows) <= 8 else 16
    inner = _stack(dims, [(columns, per_block), (rows, height), (others, 16 // height)])
    outer = _stack(dims, [(rows, height), (columns, per_block), (others, 16 // height)])
    by_squares = build(Shuffle.SQUARES, inner, outer)
    rows_moved = (by_squares.load, by_words.load), (by_squares.store, by_words.store)
    shorter = any(ours.length < min(theirs.length, 2 * _SHORT_ROW_BYTES // word_bytes) for ours, theirs in rows_moved)
    if shorter or (by_squares.store.length % per_block and not to_the_byte) or inner.size > 4 * grid.tile.size:
        return by_words
    return by_squares._replace(matrix=(outer.strides[columns[0]], inner.strides[rows[0]]))


class _Layout(NamedTuple):
    strides: tuple[int, ...]
    size: int


def _stack(dims: Sequence[Dim], groups: Sequence[tuple[Sequence[int], int]]) -> _Layout:
    """Lay out groups of axes, innermost first, padding each group to its multiple."""
    strides, size = [0] * len(dims), 1
    for axes, multiple in groups:
        count = 1
        for axis in axes:
            strides[axis], count = size * count, count * dims[axis].padded
        size *= round_up(count, multiple)
    return _Layout(tuple(strides), size)


def _as_in_memory(
    dims: Sequence[tuple[int, int]], order: Sequence[int], per_block: int, hole: int, apart: Sequence[bool]
) -> _Layout:
    """Keep the strides of global memory for as long as they make one row, and stack such rows."""
    strides, size, in_row = [0] * len(dims), 1, True
    for axis in order:
        count, stride = dims[axis]
        if count == 1:
            continue
        if in_row and not apart[axis] and stride <= size + hole:
            strides[axis], size = stride, size + (count - 1) * stride
        else:
            strides[axis], in_row = round_up(size, per_block), False
            size = strides[axis] * count
    return _Layout(tuple(strides), round_up(size, per_block))


def _in_rows(dims: Sequence[Dim], row: int, per_block: int) -> _Layout:
    """Lay out a tile as the output has it, where the inner dims are cut off at `row`."""
    within = [dim.dst for dim in dims if dim.dst < row]
    rows = [(row, 1), *((dim.size, dim.dst) for dim in dims[len(within) :])]
    (_, *strides), size = _as_in_memory(rows, range(len(rows)), per_block, 0, [False] * len(rows))
    return _Layout((*within, *strides), size)


def _leading(dims: Sequence[tuple[int, int]], order: Sequence[int], taken: Sequence[int]) -> list[int]:
    """Return the first axes of `order` that are contiguous in memory, up to one that is taken."""
    axes, length = list[int](), 1
    for axis in order:
        count, stride = dims[axis]
        if axis in taken or stride != length:
            break
        axes.append(axis)
        length *= count
    return axes
