"""Issues the asc calls of one step, for a tile of `rows` by `columns` whose rows lie `pitch` elements apart."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from npusim import asc
from npusim.ir.builder import current
from npusim.isa.dtypes import DataType, float16, float32
from npusim.isa.op import ceil_div, round_up
from npusim.ops.vector.lowering import Kind, Slot, Step

MAX_REPEATS = 255
_SCALAR_NAMES = {"bitwise_and": "and", "bitwise_or": "or", "shift_left": "lshift", "shift_right": "rshift"}


class Tile(NamedTuple):
    """`rows` may be a run-time value up to `most_rows`. So may `columns` and `pitch` of one row without reductions."""

    rows: Any
    columns: Any
    pitch: Any
    most_rows: int

    def count(self, kind: Kind) -> Any:
        """Return how many elements a dense value of this kind spans."""
        if kind is Kind.FULL and self.most_rows > 1:
            return (self.rows - 1) * self.pitch + self.columns
        return self.columns if Kind.PER_COLUMN in kind else self.rows if kind is Kind.PER_ROW else 1


class Rows(NamedTuple):
    """An operand's rows. With a `block_stride` of 0, one block stands for a whole row."""

    tensor: Any
    pitch: int
    block_stride: int = 1

    def shifted(self, columns: Any) -> "Rows":
        return self._replace(tensor=self.tensor[columns:]) if self.block_stride else self


def in_repeats(op: str, operands: list[Rows], mask: Any, times: Any, repeat_strides: list[int]) -> None:
    strides = [operand.block_stride for operand in operands] + repeat_strides
    params = asc.CopyRepeatParams(*strides) if op == "copy" else asc.BinaryRepeatParams(*strides)
    getattr(asc, op)(*(operand.tensor for operand in operands), mask, times, params)


def along(op: str, operands: list[Rows], count: Any) -> None:
    """Apply a binary instruction, or copy, to consecutive elements."""
    if op != "copy" and all(operand.block_stride for operand in operands):
        getattr(asc, op)(*(operand.tensor for operand in operands), count)
        return
    asc.set_mask_count()
    in_repeats(op, operands, count, 1, [8 * operand.block_stride for operand in operands])
    asc.set_mask_norm()


def across(op: str, operands: list[Rows], tile: Tile, columns: int) -> None:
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


def _in_batches(repeats: Any, most: int, issue: Callable[[Any, Any], None]) -> None:
    """Call issue(first, count) for runs of repeats that one instruction can take and that keep its start aligned."""
    batch = MAX_REPEATS // 16 * 16
    if most <= MAX_REPEATS:
        issue(0, repeats)
        return
    with current().range(0, repeats, batch) as first:
        issue(first, current().binary("min", repeats - first, batch))


def work_elements(step: Step, rows: int, pitch: int) -> int:
    """Return the room that a step needs beside its operands."""
    if step.op != "reduce":
        return 0
    return rows * _half(pitch) if step.target.kind is Kind.PER_ROW else ceil_div(rows, 2) * pitch


def _half(columns: int) -> int:
    return round_up(ceil_div(columns, 2), 64 if columns > 64 else 8)


def _reduce_each_row(how: str, vectorised: bool, target: Any, source: Any, work: Any, tile: Tile) -> None:
    """Fold the right half of the rows onto the left until one repeat holds a row, and then reduce the repeats."""
    name = {"add": "sum", "max": "max", "min": "min"}.get(how) if source.dtype is float32 else None
    rows, columns = Rows(source, tile.pitch), tile.columns
    if name and columns == tile.pitch and columns % 64 == 0 and 128 < columns <= MAX_REPEATS * 64 // tile.most_rows:
        getattr(asc, f"block_reduce_{name}")(work, source, tile.rows * (columns // 64), 64, 1, 1, 8)
        rows, columns = Rows(work, columns // 8), columns // 8
    while vectorised and columns > (64 if name else 8):
        half = _half(columns)
        folded = rows if rows.tensor is work else Rows(work, half)
        if folded is not rows and columns < 2 * half:  # the middle has no partner
            paired = (columns - half) // 8 * 8
            across("copy", [folded.shifted(paired), rows.shifted(paired)], tile, half - paired)
        across(how, [folded, rows, rows.shifted(half)], tile, columns - half)
        rows, columns = folded, half
    if name:
        order = () if name == "sum" else (asc.ReduceOrder.ORDER_ONLY_VALUE,)
        reduce, stride = getattr(asc, f"whole_reduce_{name}"), rows.pitch // 8 * (tile.most_rows > 1)
        _in_batches(
            tile.rows, tile.most_rows,
            lambda row, n: reduce(target[row:], rows.tensor[row * rows.pitch :], columns, n, 1, 1, stride, *order),
        )  # fmt: skip
        return
    with current().range(0, tile.rows) as row:
        _fold_by_scalar(how, target, row, rows.tensor, row * rows.pitch, columns, 1)


def _fold_by_scalar(how: str, target: Any, place: Any, source: Any, first: Any, count: int, step: int) -> None:
    total = current().variable(source.dtype, source.get_value(first))
    with current().range(1, count) as index:
        total.store(current().binary(how, total.load(), source.get_value(first + index * step)))
    target.set_value(place, total.load())


def _reduce_each_column(how: str, vectorised: bool, target: Any, source: Any, work: Any, tile: Tile) -> None:
    """Fold the lower half of the rows onto the upper until one is left."""
    rows, pitch = tile.rows, tile.pitch
    if not vectorised:
        with current().range(0, tile.columns) as column:
            _fold_by_scalar(how, target, column, source, column, rows, pitch)
        return
    if rows == 1:
        along("copy", [Rows(target, 0), Rows(source, 0)], tile.columns)
    while rows > 1:
        half = ceil_div(rows, 2)
        count = (rows - half - 1) * pitch + tile.columns
        getattr(asc, how)(work if half > 1 else target, source, source[half * pitch :], count)
        if source is not work and rows % 2:
            middle = (half - 1) * pitch
            along("copy", [Rows(work[middle:], 0), Rows(source[middle:], 0)], tile.columns)
        source, rows = work, half


def _by_scalar(step: Step, tensors: Mapping[Slot, Any], tile: Tile) -> None:
    """What the vector unit lacks, such as int64 arithmetic, the scalar unit does an element at a time."""
    builder, kind, op = current(), step.target.kind, step.detail
    with (
        builder.range(0, tile.rows if Kind.PER_ROW in kind else 1) as row,
        builder.range(0, tile.columns if Kind.PER_COLUMN in kind else 1) as column,
    ):
        places = {Kind.SINGLE: 0, Kind.PER_COLUMN: column, Kind.PER_ROW: row, Kind.FULL: row * tile.pitch + column}
        a, *others = (tensors[x].get_value(places[x.kind]) if isinstance(x, Slot) else x for x in step.sources)
        if op == "select":
            a = builder.choose(a != 0, *others)
        elif others:
            a = builder.binary(_SCALAR_NAMES.get(op, op), a, others[0])
        elif op != "copy":
            a = ~a if op == "bitwise_not" else builder.binary("max", a, 0)
        tensors[step.target].set_value(places[kind], a)


def _as_float(tensor: Any) -> Any:
    """select takes floats only, but moves their bits unchanged."""
    dtype: DataType = tensor.dtype
    return tensor if dtype.is_float() else tensor.reinterpret_cast(float32 if dtype.bits == 32 else float16)


def issue(step: Step, tensors: Mapping[Slot, Any], work: Any, tile: Tile) -> None:
    op, kind, target = step.op, step.target.kind, tensors[step.target]
    slots = [source for source in step.sources if isinstance(source, Slot)]
    sources = [tensors[source] if isinstance(source, Slot) else source for source in step.sources]
    count = tile.count(kind)
    if op == "by_scalar":
        _by_scalar(step, tensors, tile)
    elif op == "reduce":
        reduce = _reduce_each_row if kind is Kind.PER_ROW else _reduce_each_column
        reduce(step.detail[0], step.detail[1], target, sources[0], work, tile)
    elif op == "spread":
        block = 8 * target.dtype.per_block
        _in_batches(
            (count + 7) // 8, ceil_div(tile.most_rows, 8),
            lambda first, n: asc.brcb(target[first * block :], sources[0][first * 8 :], n, asc.BrcbRepeatParams()),
        )  # fmt: skip
    elif op == "cast":
        asc.cast(target, sources[0], asc.RoundMode[f"CAST_{step.detail.upper()}"], count)
    elif op == "compare":
        lanes = 8 * sources[0].dtype.per_block
        compare = asc.compare if len(slots) == 2 else asc.compare_scalar
        compare(target, sources[0], sources[1], asc.CMPMODE[step.detail], (count + lanes - 1) // lanes * lanes)
    elif op == "select":
        bits, a, b = sources
        mode = asc.SelMode.VSEL_TENSOR_TENSOR_MODE if len(slots) == 3 else asc.SelMode.VSEL_TENSOR_SCALAR_MODE
        asc.select(_as_float(target), bits, _as_float(a), _as_float(b) if len(slots) == 3 else b, mode, count)
    elif op != "copy" and all(slot.kind == kind for slot in slots):
        getattr(asc, op)(target, *sources, count)
    else:
        operands = [_rows_of(slot, tensors[slot], tile) for slot in (step.target, *slots)]
        if all(slot.kind in (kind, Kind.SINGLE) for slot in slots):
            along(op, operands, count)
        else:
            across(op, operands, tile, tile.columns)


def _rows_of(slot: Slot, tensor: Any, tile: Tile) -> Rows:
    if slot.form == "blocks":
        return Rows(tensor, slot.dtype.per_block * (slot.kind is Kind.PER_ROW), 0)
    return Rows(tensor, tile.pitch if slot.kind is Kind.FULL else 0)
