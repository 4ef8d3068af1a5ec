"""Instructions on matrices in UB whose shape is known only at run time, when the kernel picks the shortest way."""

from typing import NamedTuple

from npusim import asc
from npusim.adv.steps import barrier, convert, is_310p, refuse_if, step
from npusim.asc import DataType, LocalTensor
from npusim.ops.vector.instructions import MAX_REPEATS, UbRows, along, in_repeats

ROWS_AT_ONCE = MAX_REPEATS // 16 * 16  # a repeat for each row, and a whole number of blocks for a value of each
INSTRUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


class RowShape(NamedTuple):
    """A matrix whose rows lie `pitch` elements apart. `columns` of them count, or all if that is 0."""

    rows: int
    pitch: int
    columns: int = 0


@asc.jit
def checked(name: str, fields: str, shape: RowShape, dtype: DataType) -> RowShape:
    """Return the shape with its columns filled in. `fields` says where a caller sets it."""
    rows, pitch, columns = RowShape(*shape)
    refuse_if((rows < 0) | (pitch <= 0), f"adv.{name} has no shape to work on; set {fields}")
    refuse_if(pitch % dtype.per_block != 0, f"adv.{name} needs rows that are whole 32-byte blocks", "alignment")
    refuse_if(columns > pitch, f"adv.{name} is given more columns than its rows have room for")
    return RowShape(rows, pitch, columns if columns > 0 else pitch)


def lanes_of(tensor: LocalTensor) -> int:
    return 8 * tensor.dtype.per_block


def from_row(operand: UbRows, row: int) -> UbRows:
    return operand._replace(tensor=operand.tensor[row * operand.pitch :])


def per_row(blocks: LocalTensor) -> UbRows:
    """Return an operand in which one block stands for each row."""
    return UbRows(blocks, blocks.dtype.per_block, 0)


def fill_blocks(blocks: LocalTensor, values: LocalTensor, count: int) -> None:
    """Fill one block with each value. The count is rounded up to a whole block of values.

    The 310P's brcb needs the spare UB, which a kernel may have taken. A transpose of 16 equal rows does not.
    """
    if not is_310p():
        step("brcb", blocks, values, asc.ceildiv(count, 8), asc.BrcbRepeatParams())
        return
    per_block = values.dtype.per_block
    repeats = asc.ceildiv(count, per_block)
    # Of 32 bits, each value gets two blocks, and both go to one place.
    targets = [blocks[row * per_block // 16 * per_block :] for row in range(16)]
    moves = asc.number(repeats > 1, asc.int32)  # a single repeat would start one stride on
    asc.trans_data_to_5hd(
        targets, [values] * 16, asc.TransDataTo5HDParams(False, False, repeats, per_block * moves, moves)
    )
    barrier()


@asc.jit
def _by_strips(operands: list[UbRows], rows: int, columns: int) -> bool:
    """Whether strips of one repeat through all rows take fewer instructions than whole rows."""
    widest = 0
    for operand in operands:
        widest = max(widest, operand.pitch)
    tensor = operands[0].tensor
    return (widest <= MAX_REPEATS * tensor.dtype.per_block) & (asc.ceildiv(columns, lanes_of(tensor)) <= 2 * rows)


@asc.jit
def _strip(op: str, operands: list[UbRows], rows: int, columns: int) -> None:
    strides = [x.pitch // x.tensor.dtype.per_block for x in operands]
    for top in range(0, rows, ROWS_AT_ONCE):
        in_repeats(op, [from_row(x, top) for x in operands], columns, min(ROWS_AT_ONCE, rows - top), strides)


@asc.jit
def combine(op: str, operands: list[UbRows], rows: int, columns: int) -> None:
    """Apply a binary instruction, or copy, to a rectangle."""
    lanes = lanes_of(operands[0].tensor)
    if _by_strips(operands, rows, columns):
        for first in range(0, columns, lanes):
            _strip(op, [x.shifted(first) for x in operands], rows, min(lanes, columns - first))
    else:
        for row in range(rows):
            along(op, [from_row(x, row) for x in operands], columns)
    barrier()


def copy(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    along("copy", [UbRows(dst, 0), UbRows(src, 0)], count)
    barrier()


def move(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    """Copy or cast, as the types demand."""
    (copy if dst.dtype is src.dtype else convert)(dst, src, count)


@asc.jit
def move_rows(dst: UbRows, src: UbRows, rows: int, columns: int) -> None:
    if (dst.pitch == columns) & (src.pitch == columns):
        move(dst.tensor, src.tensor, rows * columns)
    elif dst.tensor.dtype is src.tensor.dtype:
        combine("copy", [dst, src], rows, columns)
    else:
        for row in range(rows):
            convert(from_row(dst, row).tensor, from_row(src, row).tensor, columns)


@asc.jit
def accumulate_strips(op: str, total: UbRows, source: UbRows, rows: int, columns: int) -> None:
    """Fold each strip of the source into `total`, which has one repeat for each row."""
    lanes = lanes_of(total.tensor)
    if _by_strips([total, source], rows, columns):
        for first in range(0, columns, lanes):
            _strip(op, [total, source.shifted(first), total], rows, min(lanes, columns - first))
            barrier()
    else:
        asc.set_mask_count()
        asc.set_vector_mask(columns, total.tensor.dtype, asc.MaskMode.COUNTER)
        for row in range(rows):
            in_repeats(op, [from_row(x, row) for x in (total, source, total)], 0, 1, [0, 8, 0], set_mask=False)
        asc.set_mask_norm()
        barrier()


@asc.jit
def fold_columns(op: str, total: UbRows, source: UbRows, rows: int, columns: int) -> None:
    """Fold rows of more than one repeat into one repeat each. `total` may be the source."""
    lanes = lanes_of(source.tensor)
    folded = 2 * lanes
    if columns >= folded:
        combine(op, [total, source, source.shifted(lanes)], rows, lanes)
    else:
        folded = lanes
        combine("copy", [total, source], rows, lanes)
    if columns > folded:
        accumulate_strips(op, total, source.shifted(folded), rows, columns - folded)


@asc.jit
def fold_rows(op: str, dst: LocalTensor, source: UbRows, work: LocalTensor, rows: int, columns: int) -> None:
    """Reduce each column, by folding the lower rows onto the upper. `work` holds half of them, or is the source."""
    pitch, tensor, left = source.pitch, source.tensor, rows
    if left > 2:
        half = (left + 1) // 2
        getattr(asc, op)(work, tensor, tensor[half * pitch :], (left - half) * pitch)
        if left % 2 != 0:
            along("copy", [UbRows(x[(half - 1) * pitch :], 0) for x in (work, tensor)], pitch)
        barrier()
        left = half
        while left > 2:
            half = (left + 1) // 2
            getattr(asc, op)(work, work, work[half * pitch :], (left - half) * pitch)
            barrier()
            left = half
        getattr(asc, op)(dst, work, work[pitch:], columns)
    elif left == 2:
        getattr(asc, op)(dst, tensor, tensor[pitch:], columns)
    else:
        along("copy", [UbRows(dst, 0), source], columns)
    barrier()
