"""Reductions of a matrix along either axis, and running sums. The results of rows are consecutive elements."""

from collections.abc import Callable

from npusim import asc
from npusim.adv import lanewise, maths
from npusim.adv.rows import (
    INSTRUCTIONS,
    ROWS_AT_ONCE,
    RowShape,
    accumulate_strips,
    checked,
    copy,
    fold_columns,
    fold_rows,
    from_row,
    lanes_of,
    move,
    move_rows,
)
from npusim.adv.scratch import Elements, Scratch, claim, claim_all, need_apart, whole
from npusim.adv.steps import FLOATS, barrier, check_types, convert, library_function, need_910b, refuse_if, step
from npusim.adv.transposes import transpose_matrix
from npusim.asc import LocalTensor, float16, float32
from npusim.errors import Fault
from npusim.isa.op import REPEAT_BYTES
from npusim.ops.vector import Expr
from npusim.ops.vector.instructions import UbRows

__all__ = [
    "cumsum", "mean", "reduce_all", "reduce_any", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod",
    "reduce_sum", "reduce_xor_sum", "sum",
]  # fmt: skip

PRODUCT_ROW_BYTES = REPEAT_BYTES * 3 // 2


def partial_sums_bytes(columns: int, type_size: int) -> int:
    """Return the room for a sum of each repeat of one row."""
    return whole(whole(columns * type_size, REPEAT_BYTES) // REPEAT_BYTES * type_size, 32)


@asc.jit
def _sum_row(dst: LocalTensor, row: LocalTensor, columns: int, work: LocalTensor) -> None:
    """Sum each repeat, and then those sums, until one is left."""
    lanes, left = lanes_of(row), columns
    if left > lanes:
        _sum_repeats(work, row, left)
        left = asc.ceildiv(left, lanes)
        while left > lanes:
            _sum_repeats(work, work, left)
            left = asc.ceildiv(left, lanes)
        step("whole_reduce_sum", dst, work, left, 1, 1, 1, 8)
    else:
        asc.whole_reduce_sum(dst, row, left, 1, 1, 1, 8)


def _sum_repeats(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    asc.set_mask_count()
    asc.set_vector_mask(count, src.dtype, asc.MaskMode.COUNTER)
    step("whole_reduce_sum", dst, src, 0, 1, 1, 1, 8, False)
    asc.set_mask_norm()


@library_function
def sum(dst: LocalTensor, src: LocalTensor, shape: RowShape, temp_buffer: LocalTensor | None = None) -> None:
    """Sum each row, in the source's own type."""
    check_types("sum", dst, src)
    rows, pitch, columns = checked("sum", "shape", shape, src.dtype)
    size = partial_sums_bytes(columns, src.dtype.sizeof())
    if columns > lanes_of(src):
        scratch = claim_all("sum", temp_buffer, [Elements(dst, rows), Elements(src, rows * pitch)], size)
        work = scratch.take(src.dtype, size // src.dtype.sizeof())
        for row in range(rows):
            _sum_row(dst[row:], src[row * pitch :], columns, work)
    else:
        for row in range(rows):
            asc.whole_reduce_sum(dst[row:], src[row * pitch :], columns, 1, 1, 1, 8)
    barrier()


@library_function
def mean(
    dst: LocalTensor, src: LocalTensor, shape: RowShape, temp_buffer: LocalTensor | None = None,
    in_float32: bool = False,
) -> None:  # fmt: skip
    """Average each row. `in_float32` keeps the sums of float16 from overflowing."""
    check_types("mean", dst, src)
    rows, pitch, columns = checked("mean", "shape", shape, src.dtype)
    factor = 1.0 / float(columns)
    if src.dtype is float32 or not in_float32:
        sum(dst, src, shape, temp_buffer)
        step("muls", dst, dst, factor, rows)
        return
    size = partial_sums_bytes(columns, 4)
    scratch = claim_all("mean", temp_buffer, [Elements(dst, rows), Elements(src, rows * pitch)], size + pitch * 4)
    wide, work = scratch.take(float32, pitch), scratch.take(float32, size // 4)
    for row in range(rows):
        _sum_row(work, convert(wide, src[row * pitch :], columns), columns, work)
        barrier()
        step("muls", work, work, factor, 1)
        step("whole_reduce_sum", dst[row:], convert(wide.reinterpret_cast(float16), work, 1), 1, 1, 1, 1, 8)


@asc.jit
def _reduce_repeats(how: str, dst: LocalTensor, source: UbRows, rows: int, columns: int) -> None:
    stride, order = source.pitch // dst.dtype.per_block, [] if how == "sum" else [asc.ReduceOrder.ORDER_ONLY_VALUE]
    for top in range(0, rows, ROWS_AT_ONCE):
        now = min(ROWS_AT_ONCE, rows - top)
        getattr(asc, "whole_reduce_" + how)(dst[top:], from_row(source, top).tensor, columns, now, 1, 1, stride, *order)
    barrier()


@asc.jit
def _each_row(
    name: str, how: str, dst: LocalTensor, src: LocalTensor, shape: RowShape, temp_buffer: LocalTensor | None,
    reuse_source: bool,
) -> None:  # fmt: skip
    (rows, pitch, columns), lanes, source = shape, lanes_of(src), UbRows(src, shape.pitch)
    if columns <= lanes:
        _reduce_repeats(how, dst, source, rows, columns)
    elif reuse_source:
        fold_columns(INSTRUCTIONS[how], source, source, rows, columns)
        _reduce_repeats(how, dst, source, rows, lanes)
    else:
        used = [Elements(dst, rows), Elements(src, rows * pitch)]
        address, most_rows = claim(name, temp_buffer, used, 0, REPEAT_BYTES, rows)
        total = UbRows(Scratch(address).take(src.dtype, most_rows * lanes), lanes)
        for first in range(0, rows, most_rows):
            now = min(most_rows, rows - first)
            fold_columns(INSTRUCTIONS[how], total, from_row(source, first), now, columns)
            _reduce_repeats(how, dst[first:], total, now, lanes)


@asc.jit
def _multiply_each_row(dst: LocalTensor, src: LocalTensor, shape: RowShape, temp_buffer: LocalTensor | None) -> None:
    """No instruction multiplies the lanes of a repeat, so the even ones meet the odd ones until one is left."""
    rows, pitch, columns = shape
    used = [Elements(dst, rows), Elements(src, rows * pitch)]
    scratch = claim_all("reduce_prod", temp_buffer, used, rows * PRODUCT_ROW_BYTES)
    total, even = scratch.take(float32, rows * 64), scratch.take(float32, rows * 32)
    step("duplicate", total, 1.0, rows * 64)
    accumulate_strips("mul", UbRows(total, 64), UbRows(src, pitch), rows, columns)
    for left in asc.static_range(5, -1, -1):
        for target, pattern in ((even, 1), (total, 2)):
            step("gather_mask", target, total, pattern, True, rows * 2 ** (left + 1), asc.GatherMaskParams(1, 1, 8, 0))
        step("mul", total if left else dst, total, even, rows * 2**left)


@asc.jit
def _each_column(
    name: str, op: str, dst: LocalTensor, src: LocalTensor, shape: RowShape, temp_buffer: LocalTensor | None,
    reuse_source: bool,
) -> None:  # fmt: skip
    rows, pitch, columns = shape
    work, size = src, (rows + 1) // 2 * pitch
    if not reuse_source:
        used = [Elements(dst, columns), Elements(src, rows * pitch)]
        work = claim_all(name, temp_buffer, used, size * src.dtype.sizeof()).take(src.dtype, size)
    fold_rows(op, dst, UbRows(src, pitch), work, rows, columns)


@asc.jit
def _reduce_bytes(
    name: str, how: str, dst: LocalTensor, src: LocalTensor, shape: RowShape, pattern: str,
    temp_buffer: LocalTensor | None, reuse_source: bool,
) -> None:  # fmt: skip
    """Bytes hold 0 and 1. Down the columns, pairs of them go through a bitwise instruction."""
    rows, pitch, columns = shape
    if pattern == "RA":
        pairs, op = RowShape(rows, pitch // 2, (columns + 1) // 2), "bitwise_or" if how == "max" else "bitwise_and"
        words = [tensor.reinterpret_cast(asc.uint16) for tensor in (dst, src)]
        _each_column(name, op, words[0], words[1], pairs, temp_buffer, reuse_source)
        return
    used = [Elements(dst, rows), Elements(src, rows * pitch)]
    scratch = claim_all(name, temp_buffer, used, (pitch + whole(rows, 16)) * 2)
    wide, results = scratch.take(float16, pitch), scratch.take(float16, whole(rows, 16))
    for row in range(rows):
        convert(wide, src[row * pitch :], columns)
        _each_row(name, how, results[row:], wide, RowShape(1, pitch, columns), None, True)
    convert(dst, results, rows)


@library_function
def _reduce(
    name: str, how: str, dst: LocalTensor, src: LocalTensor, shape: tuple[int, int], pattern: str,
    temp_buffer: LocalTensor | None, reuse_source: bool,
) -> None:  # fmt: skip
    rows, columns = shape
    padded = checked(name, "shape", RowShape(rows, whole(columns, src.dtype.per_block), columns), src.dtype)
    results = rows if pattern == "AR" else columns
    need_apart(name, "src and dst", Elements(src, rows * padded.pitch), Elements(dst, results))
    if src.dtype is asc.uint8:
        _reduce_bytes(name, how, dst, src, padded, pattern, temp_buffer, reuse_source)
    elif pattern == "RA":
        _each_column(name, INSTRUCTIONS[how], dst, src, padded, temp_buffer, reuse_source)
    elif how == "prod":
        _multiply_each_row(dst, src, padded, temp_buffer)
    else:
        _each_row(name, how, dst, src, padded, temp_buffer, reuse_source)
    if name == "reduce_mean":
        step("muls", dst, dst, 1.0 / float(columns if pattern == "AR" else rows), results)


def _with_pattern(name: str, how: str, dtypes: tuple[str, ...] = ("float32",)) -> Callable[..., None]:
    def call(
        dst: LocalTensor, src: LocalTensor, shape: tuple[int, int], pattern: str = "AR",
        temp_buffer: LocalTensor | None = None, reuse_source: bool = False, src_inner_pad: bool = True,
    ) -> None:  # fmt: skip
        """The pattern AR reduces each row, and RA each column. Each row of the source starts at a 32-byte block."""
        need_910b(name)
        check_types(name, dst, src, dtypes=dtypes)
        if pattern not in ("AR", "RA"):
            raise Fault("unsupported", f"adv.{name} takes the pattern AR or RA, not {pattern}")
        is_ragged = (src_inner_pad == 0) & (shape[1] % src.dtype.per_block != 0)
        refuse_if(is_ragged, f"adv.{name} needs rows that are padded to 32-byte blocks", "alignment")
        _reduce(name, how, dst, src, shape, pattern, temp_buffer, reuse_source)

    call.__name__ = call.__qualname__ = name
    return call


reduce_sum, reduce_mean = _with_pattern("reduce_sum", "sum"), _with_pattern("reduce_mean", "sum")
reduce_max, reduce_min = _with_pattern("reduce_max", "max", FLOATS), _with_pattern("reduce_min", "min", FLOATS)
reduce_prod = _with_pattern("reduce_prod", "prod")
reduce_any = _with_pattern("reduce_any", "max", ("uint8", "float32"))
reduce_all = _with_pattern("reduce_all", "min", ("uint8", "float32"))


def xor_sum_bytes(count: int) -> int:
    return whole(count, 16) * 6 + partial_sums_bytes(count, 4)


@library_function
def reduce_xor_sum(
    dst: LocalTensor, src0: LocalTensor, src1: LocalTensor, count: int, temp_buffer: LocalTensor | None = None,
    is_reuse_source: bool = False,
) -> None:  # fmt: skip
    """Write the sum of src0 ^ src1 to the first element of dst."""
    check_types("reduce_xor_sum", dst, src0, src1, dtypes=("int16",))
    used = [Elements(dst, 1), Elements(src0, count), Elements(src1, count)]
    scratch, length = claim_all("reduce_xor_sum", temp_buffer, used, xor_sum_bytes(count)), whole(count, 16)
    bits, wide = scratch.take(asc.int16, length), scratch.take(float32, length)
    work = scratch.take(float32, partial_sums_bytes(count, 4) // 4)
    maths.xor(bits, src0, src1, count, wide)
    lanewise.apply("reduce_xor_sum", _to_float32, wide, [bits], count, work, False)
    _sum_row(work, wide, count, work)
    barrier()
    step("cast", wide.reinterpret_cast(asc.int32), work, asc.RoundMode.CAST_RINT, 1)
    convert(dst, wide.reinterpret_cast(asc.int32), 1)


def _to_float32(x: Expr) -> Expr:
    return x.astype("float32")


@asc.jit
def _add_up_rows(dst: LocalTensor, src: LocalTensor, rows: int, pitch: int) -> None:
    """Write rows from the second on."""
    for row in range(1, rows):
        step("add", dst[row * pitch :], dst[(row - 1) * pitch :], src[row * pitch :], pitch)


@library_function
def cumsum(
    dst: LocalTensor, last_row: LocalTensor | None, src: LocalTensor, shape: tuple[int, int], is_last_axis: bool = True,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False,
) -> None:  # fmt: skip
    """Write running sums along the rows, or down the columns. `last_row` gets a copy of the result's last row."""
    check_types("cumsum", dst, src)
    rows, pitch, _ = checked("cumsum", "shape", RowShape(*shape), src.dtype)
    used = [Elements(tensor, rows * pitch) for tensor in (dst, src)]
    if is_last_axis:  # no instruction adds along a row, so the columns become rows
        width = whole(pitch, 16)
        address, strips = claim("cumsum", temp_buffer, used, 0, 2 * 16 * width * 4, asc.ceildiv(rows, 16))
        scratch, height = Scratch(address), strips * 16
        upright, turned = scratch.take(float32, height * width), scratch.take(float32, height * width)
        for first in range(0, rows, height):
            count = min(height, rows - first) * pitch
            move(upright, src[first * pitch :], count)
            transpose_matrix(UbRows(turned, height), UbRows(upright, pitch), height, pitch)
            _add_up_rows(turned, turned, pitch, height)
            transpose_matrix(UbRows(upright, width), UbRows(turned, height), width, height)
            move_rows(UbRows(dst[first * pitch :], pitch), UbRows(upright, width), count // pitch, pitch)
    elif src.dtype is float32:
        copy(dst, src, pitch)
        _add_up_rows(dst, src, rows, pitch)
    else:
        wide = claim_all("cumsum", temp_buffer, used, rows * pitch * 4).take(float32, rows * pitch)
        _add_up_rows(wide, convert(wide, src, rows * pitch), rows, pitch)
        convert(dst, wide, rows * pitch)
    if last_row is not None:
        copy(last_row, dst[(rows - 1) * pitch :], pitch)
