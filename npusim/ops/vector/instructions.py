"""Issues the asc calls of one step, for a tile of `rows` by `columns` whose rows lie `pitch` elements apart."""

from collections.abc import Callable
from typing import NamedTuple, cast

from npusim import asc
from npusim.asc import LocalTensor, calls
from npusim.ir.builder import current
from npusim.isa.context import isa_version
from npusim.isa.dtypes import DataType, float16, float32
from npusim.isa.op import ceil_div, round_up
from npusim.ops.vector.lowering import Kind, UbSlot, VectorStep

MAX_REPEATS = 255
_SCALAR_NAMES = {"bitwise_and": "and", "bitwise_or": "or", "shift_left": "lshift", "shift_right": "rshift"}

Tensors = dict[UbSlot | VectorStep, LocalTensor]
"""Where each value lies, and the working room of each reduction."""


class TileSize(NamedTuple):
    """`rows` may be a run-time value up to `most_rows`. So may `columns` and `pitch` of one row without reductions."""

    rows: int
    columns: int
    pitch: int
    most_rows: int

    def count(self, kind: Kind) -> int:
        """Return how many elements a dense value of this kind spans."""
        if kind is Kind.FULL and self.most_rows > 1:
            return (self.rows - 1) * self.pitch + self.columns
        return self.columns if Kind.PER_COLUMN in kind else self.rows if kind is Kind.PER_ROW else 1


class UbRows(NamedTuple):
    """An operand's rows. With a `block_stride` of 0, one block stands for a whole row."""

    tensor: LocalTensor
    pitch: int
    block_stride: int = 1

    def shifted(self, columns: int) -> "UbRows":
        return self._replace(tensor=self.tensor[columns:]) if self.block_stride else self


def in_repeats(
    op: str, operands: list[UbRows], mask: int, times: int, repeat_strides: list[int], set_mask: bool = True
) -> None:
    """Issue a binary instruction, or copy, in its mask form."""
    tensors = [operand.tensor for operand in operands]
    strides = [operand.block_stride for operand in operands] + repeat_strides
    if op != "copy":
        getattr(asc, op)(*tensors, mask, times, asc.BinaryRepeatParams(*strides), set_mask)
    elif isa_version(current().chip) == 220:
        asc.copy(*tensors, mask, times, asc.CopyRepeatParams(*strides), set_mask)
    else:  # the 310P has no copy, and an integer sum keeps every bit
        words = [tensor.reinterpret_cast(DataType(f"int{tensor.dtype.bits}")) for tensor in tensors]
        asc.adds(*words, 0, mask, times, asc.UnaryRepeatParams(*strides), set_mask)


def along(op: str, operands: list[UbRows], count: int) -> None:
    """Apply a binary instruction, or copy, to consecutive elements."""
    if op != "copy" and all(operand.block_stride for operand in operands):
        getattr(asc, op)(*(operand.tensor for operand in operands), count)
        return
    asc.set_mask_count()
    asc.set_vector_mask(count, operands[0].tensor.dtype, asc.MaskMode.COUNTER)
    in_repeats(op, operands, 0, 1, [8 * operand.block_stride for operand in operands], set_mask=False)
    asc.set_mask_norm()
    asc.reset_mask()


def reduce_rows(how: str, target: LocalTensor, source: UbRows, columns: int, rows: int, work: LocalTensor) -> None:
    """Write the sum, max or min of each row of up to 64 float32. `work` holds two a row, and may be the source."""
    reduce, fields = getattr(asc, f"whole_reduce_{how}"), (columns, rows, 1, 1, source.pitch // 8)
    if how == "sum":
        reduce(target, source.tensor, *fields)
    elif isa_version(current().chip) == 220:
        reduce(target, source.tensor, *fields, asc.ReduceOrder.ORDER_ONLY_VALUE)
    else:  # the 310P writes an index after each value. Unlike asc.gather_mask, this call reads no count back
        reduce(work, source.tensor, *fields)
        asc.pipe_barrier(asc.PipeID.PIPE_V)
        calls.issue("gather_mask", target, work, 1, True, 2 * rows, asc.GatherMaskParams(1, 1, 8, 0))


def across(op: str, operands: list[UbRows], tile: TileSize, columns: int) -> None:
    """Apply it to a rectangle: a row at a time, or a strip of 256 bytes at a time, whichever takes fewer calls."""
    per_block = operands[0].tensor.dtype.per_block
    lanes, strides = 8 * per_block, [operand.pitch // per_block for operand in operands]
    if tile.most_rows == 1:
        along(op, operands, columns)
    elif tile.most_rows < ceil_div(columns, lanes) or max(*strides, tile.most_rows) > MAX_REPEATS:
        with current().range(0, tile.rows) as row:
            along(op, [x._replace(tensor=x.tensor[row * x.pitch :]) if x.pitch else x for x in operands], columns)
    else:
        for first in range(0, columns, lanes):
            in_repeats(op, [x.shifted(first) for x in operands], min(lanes, columns - first), tile.rows, strides)


def _in_batches(repeats: int, most: int, issue: Callable[[int, int], None]) -> None:
    """Call issue(first, count) for runs of repeats that one instruction can take and that keep its start aligned."""
    batch = MAX_REPEATS // 16 * 16
    if most <= MAX_REPEATS:
        issue(0, repeats)
        return
    with current().range(0, repeats, batch) as first:
        issue(first, current().binary("min", repeats - first, batch))


def work_elements(step: VectorStep, rows: int, pitch: int) -> int:
    """Return the room that a step needs beside its operands."""
    if step.op != "reduce":
        return 0
    return rows * _half(pitch) if step.target.kind is Kind.PER_ROW else ceil_div(rows, 2) * pitch


def _half(columns: int) -> int:
    return round_up(ceil_div(columns, 2), 64 if columns > 64 else 8)


def _reduce_each_row(step: VectorStep, tensors: Tensors, tile: TileSize) -> None:
    """Fold the right half of the rows onto the left until one repeat holds a row, and then reduce the repeats."""
    how, target, source, work = step.mode, tensors[step.target], tensors[step.slots[0]], tensors[step]
    name = {"add": "sum", "max": "max", "min": "min"}.get(how) if source.dtype is float32 else None
    rows, columns = UbRows(source, tile.pitch), tile.columns
    if name and columns == tile.pitch and columns % 64 == 0 and 128 < columns <= MAX_REPEATS * 64 // tile.most_rows:
        getattr(asc, f"block_reduce_{name}")(work, source, tile.rows * (columns // 64), 64, 1, 1, 8)
        rows, columns = UbRows(work, columns // 8), columns // 8
    while not step.by_scalar and columns > (64 if name else 8):
        half = _half(columns)
        folded = rows if rows.tensor is work else UbRows(work, half)
        if folded is not rows and columns < 2 * half:  # the middle has no partner
            paired = (columns - half) // 8 * 8
            across("copy", [folded.shifted(paired), rows.shifted(paired)], tile, half - paired)
        across(how, [folded, rows, rows.shifted(half)], tile, columns - half)
        rows, columns = folded, half
    if name:
        pitch = rows.pitch * (tile.most_rows > 1)
        _in_batches(
            tile.rows, tile.most_rows,
            lambda row, n: reduce_rows(name, target[row:], UbRows(rows.tensor[row * pitch :], pitch), columns, n, work),
        )  # fmt: skip
        return
    with current().range(0, tile.rows) as row:
        _fold_by_scalar(how, target, row, rows.tensor, row * rows.pitch, columns, 1)


def _fold_by_scalar(
    how: str, target: LocalTensor, place: int, source: LocalTensor, first: int, count: int, step: int
) -> None:
    total = current().variable(source.dtype, source.get_value(first))
    with current().range(1, count) as index:
        total.store(current().binary(how, total.load(), source.get_value(first + index * step)))
    target.set_value(place, total.load())


def _reduce_each_column(step: VectorStep, tensors: Tensors, tile: TileSize) -> None:
    """Fold the lower half of the rows onto the upper until one is left."""
    how, target, source, work = step.mode, tensors[step.target], tensors[step.slots[0]], tensors[step]
    rows, pitch = tile.rows, tile.pitch
    if step.by_scalar:
        with current().range(0, tile.columns) as column:
            _fold_by_scalar(how, target, column, source, column, rows, pitch)
        return
    if rows == 1:
        along("copy", [UbRows(target, 0), UbRows(source, 0)], tile.columns)
    while rows > 1:
        half = ceil_div(rows, 2)
        count = (rows - half - 1) * pitch + tile.columns
        getattr(asc, how)(work if half > 1 else target, source, source[half * pitch :], count)
        if source is not work and rows % 2:
            middle = (half - 1) * pitch
            along("copy", [UbRows(work[middle:], 0), UbRows(source[middle:], 0)], tile.columns)
        source, rows = work, half


def _by_scalar(step: VectorStep, tensors: Tensors, tile: TileSize) -> None:
    """What the vector unit lacks, such as int64 arithmetic, the scalar unit does an element at a time."""
    builder, kind, op = current(), step.target.kind, step.op
    with (
        builder.range(0, tile.rows if Kind.PER_ROW in kind else 1) as row,
        builder.range(0, tile.columns if Kind.PER_COLUMN in kind else 1) as column,
    ):
        places = {Kind.SINGLE: 0, Kind.PER_COLUMN: column, Kind.PER_ROW: row, Kind.FULL: row * tile.pitch + column}
        a, *others = (tensors[x].get_value(places[x.kind]) if isinstance(x, UbSlot) else x for x in step.sources)
        if op == "select":
            if_true, if_false = cast(list[int], others)  # only 64-bit integers come this way
            a = builder.choose(a != 0, if_true, if_false)
        elif others:
            a = builder.binary(_SCALAR_NAMES.get(op, op), a, others[0])
        elif op not in ("copy", "duplicate"):
            a = builder.binary("xor", a, -1) if op == "bitwise_not" else builder.binary("max", a, 0)
        tensors[step.target].set_value(places[kind], a)


def _as_float(tensor: LocalTensor) -> LocalTensor:
    """select takes floats only, but moves their bits unchanged."""
    dtype = tensor.dtype
    return tensor if dtype.is_float() else tensor.reinterpret_cast(float32 if dtype.bits == 32 else float16)


def issue(step: VectorStep, tensors: Tensors, tile: TileSize) -> None:
    op, kind, target = step.op, step.target.kind, tensors[step.target]
    slots, count = step.slots, tile.count(kind)
    sources, numbers = [tensors[slot] for slot in slots], [x for x in step.sources if not isinstance(x, UbSlot)]
    if op == "reduce":
        (_reduce_each_row if kind is Kind.PER_ROW else _reduce_each_column)(step, tensors, tile)
    elif step.by_scalar:
        _by_scalar(step, tensors, tile)
    elif op == "spread":
        block = 8 * target.dtype.per_block
        _in_batches(
            (count + 7) // 8, ceil_div(tile.most_rows, 8),
            lambda first, n: asc.brcb(target[first * block :], sources[0][first * 8 :], n, asc.BrcbRepeatParams()),
        )  # fmt: skip
    elif op == "cast":
        asc.cast(target, sources[0], asc.RoundMode[f"CAST_{step.mode.upper()}"], count)
    elif op == "compare":
        lanes = 8 * sources[0].dtype.per_block
        compare = asc.compare_scalar if numbers else asc.compare
        compare(target, *sources, *numbers, asc.CMPMODE[step.mode], (count + lanes - 1) // lanes * lanes)
    elif op == "select":
        choice = asc.SelMode.VSEL_TENSOR_SCALAR_MODE if numbers else asc.SelMode.VSEL_TENSOR_TENSOR_MODE
        asc.select(_as_float(target), sources[0], *map(_as_float, sources[1:]), *numbers, choice, count)
    elif step.target.form == "bits":
        asc.bitwise_not(*(bits.reinterpret_cast(asc.uint16) for bits in (target, *sources)), (count + 15) // 16)
    elif op == "shift_left":  # on a signed type it would keep the sign bit, where NumPy shifts it out
        unsigned = DataType(f"uint{target.dtype.bits}")
        asc.shift_left(*(tensor.reinterpret_cast(unsigned) for tensor in (target, *sources)), *numbers, count)
    elif op != "copy" and all(slot.kind == kind for slot in slots):
        getattr(asc, op)(target, *sources, *numbers, count)
    else:
        operands = [_rows_of(slot, tensors[slot], tile) for slot in (step.target, *slots)]
        if all(slot.kind in (kind, Kind.SINGLE) for slot in slots):
            along(op, operands, count)
        else:
            across(op, operands, tile, tile.columns)


def _rows_of(slot: UbSlot, tensor: LocalTensor, tile: TileSize) -> UbRows:
    if slot.form == "blocks":
        return UbRows(tensor, slot.dtype.per_block * (slot.kind is Kind.PER_ROW), 0)
    return UbRows(tensor, tile.pitch if slot.kind is Kind.FULL else 0)
