"""Between floats and integers, by a scale and an offset that are numbers or tensors."""

from typing import NamedTuple

from npusim import asc
from npusim.adv import lanewise
from npusim.adv.formulas import FUNCTIONS
from npusim.adv.rows import RowShape, checked, combine, from_row, move_rows, per_row
from npusim.adv.scratch import Elements, Scratch, claim, claim_all, need_apart, whole
from npusim.adv.steps import FLOATS, check_types, convert, library_function, refuse_if, step
from npusim.asc import DataType, LocalTensor, float16, float32
from npusim.isa.op import BLOCK_BYTES
from npusim.ops.vector.instructions import UbRows

__all__ = ["QuantConfig", "antiquant", "dequant", "quant"]

_GROUPS_AT_ONCE = 16  # of a transposed source; their scales fill a block


class QuantConfig(NamedTuple):
    """Counts that replace the call's own, where they are not 0."""

    calc_count: int = 0
    offset_count: int = 0
    scale_count: int = 0
    work_local_size: int = 0


@asc.jit
def _with_each_row(op: str, matrix: UbRows, operand: LocalTensor | float, rows: int, columns: int) -> None:
    """Add, or multiply by, a number or one value for each column."""
    if isinstance(operand, LocalTensor):
        combine(op, [matrix, matrix, UbRows(operand, 0)], rows, columns)
    else:
        step(op + "s", matrix.tensor, matrix.tensor, operand, (rows - 1) * matrix.pitch + columns)


def _converted(operand: LocalTensor | float, spare: LocalTensor, count: int) -> LocalTensor | float:
    return convert(spare, operand, count) if isinstance(operand, LocalTensor) else operand


def quant(
    dst: LocalTensor, src: LocalTensor, scale: LocalTensor | float, offset: LocalTensor | float,
    count: int | None = None, temp_buffer: LocalTensor | None = None, reuse_source: bool = False,
    config: QuantConfig | None = None, scale_count: int | None = None, offset_count: int | None = None,
) -> None:  # fmt: skip
    """Write src * scale + offset as int8, computed in float16. Tensors of scales and offsets repeat along src."""
    check_types("quant", src)
    check_types("quant", dst, dtypes=("int8",))
    config = QuantConfig(*config or ())
    count = config.calc_count or (src.get_size() if count is None else count)
    if not isinstance(scale, LocalTensor):
        refuse_if(isinstance(offset, LocalTensor), "adv.quant takes a tensor of offsets only with one of scales")
        expression = FUNCTIONS["quant"].expression
        lanewise.apply("quant", lambda x: expression(x, scale, offset), dst, [src], count, temp_buffer, in_place=True)
        return
    columns = config.scale_count or (scale.get_size() if scale_count is None else scale_count)
    if isinstance(offset, LocalTensor):
        offsets = config.offset_count or (offset.get_size() if offset_count is None else offset_count)
        refuse_if(offsets != columns, "adv.quant needs as many offsets as scales")
    _quant_by_channel(dst, src, scale, offset, count, columns, temp_buffer)


@library_function
def _quant_by_channel(
    dst: LocalTensor, src: LocalTensor, scale: LocalTensor, offset: LocalTensor | float, count: int, columns: int,
    temp_buffer: LocalTensor | None,
) -> None:  # fmt: skip
    refuse_if((columns <= 0) | (columns % 32 != 0), "adv.quant needs a multiple of 32 scales", "alignment")
    refuse_if(count % columns != 0, "adv.quant needs a count that is a multiple of the number of scales")
    height, shared = count // columns, 2 * (src.dtype is float32)
    # Where not even one row fits, the columns go in parts.
    used, room = [Elements(dst, count), Elements(src, count)], (shared + 1) * 32 * 2
    address, units = claim("quant", temp_buffer, used, 0, room, count // 32)
    width = min(columns, units * 32)
    scratch, most_rows = Scratch(address), min(height, units * room // (2 * width) - shared)
    spares = [scratch.take(float16, width * shared // 2) for _ in range(2)]
    work = UbRows(scratch.take(float16, most_rows * width), width)
    for left in range(0, columns, width):
        now = min(width, columns - left)
        scales = convert(spares[0], scale[left:], now)
        offsets = _converted(offset[left:] if isinstance(offset, LocalTensor) else offset, spares[1], now)
        for top in range(0, height, most_rows):
            rows, first = min(most_rows, height - top), top * columns + left
            source = UbRows(src[first:], columns)
            if src.dtype is float32:
                move_rows(work, source, rows, now)
                source = work
            combine("mul", [work, source, UbRows(scales, 0)], rows, now)
            _with_each_row("add", work, offsets, rows, now)
            move_rows(UbRows(dst[first:], columns), work, rows, now)


@asc.jit
def _scales_as_float32(scale: LocalTensor | float, spare: LocalTensor, count: int) -> LocalTensor | float:
    if not isinstance(scale, LocalTensor) or scale.dtype is not asc.uint64:
        return _converted(scale, spare, count)
    # The lower half of each is a float32.
    step("gather_mask", spare, scale.reinterpret_cast(float32), 1, True, 2 * count, asc.GatherMaskParams(1, 1, 8, 0))
    return spare


@library_function
def dequant(
    dst: LocalTensor, src: LocalTensor, scale: LocalTensor | float, shape: RowShape,
    temp_buffer: LocalTensor | None = None, multi_row: bool = False,
) -> None:  # fmt: skip
    """Write src * scale, for a scale of each column or one of all. Each row of dst starts at a 32-byte block.

    Without `multi_row`, a single row is cut into rows of `shape.columns`, if those are whole blocks of dst.
    """
    check_types("dequant", dst, dtypes=(*FLOATS, "bfloat16"))
    check_types("dequant", src, dtypes=("int32",))
    if isinstance(scale, LocalTensor):
        check_types("dequant", scale, dtypes=("float32", "bfloat16", "uint64"))
    height, pitch, columns = checked("dequant", "shape", shape, src.dtype)
    if not multi_row and (height == 1) & (columns % dst.dtype.per_block == 0) & (pitch % columns == 0):
        height, pitch = pitch // columns, columns
    target, source = UbRows(dst, whole(pitch, dst.dtype.per_block)), UbRows(src, pitch)
    used, width = [Elements(dst, height * target.pitch), Elements(src, height * pitch)], whole(columns, 8)
    address, most_rows = claim("dequant", temp_buffer, used, width * 4, width * 4, height)
    scratch = Scratch(address)
    scales = _scales_as_float32(scale, scratch.take(float32, width), columns)
    spare = UbRows(scratch.take(float32, most_rows * width), width)
    for first in range(0, height, most_rows):
        rows = min(most_rows, height - first)
        if dst.dtype is float32 and isinstance(scales, LocalTensor):
            move_rows(from_row(target, first), from_row(source, first), rows, columns)
            _with_each_row("mul", from_row(target, first), scales, rows, columns)
        else:
            move_rows(spare, from_row(source, first), rows, columns)
            _with_each_row("mul", spare, scales, rows, columns)
            move_rows(from_row(target, first), spare, rows, columns)


def antiquant_bytes(count: int, scales: int, transposed: bool, dtype: DataType) -> int:
    """bfloat16 goes by way of float16 and float32."""
    widened = (whole(count, 16) * 6 + whole(scales, 16) * 8) * (dtype is asc.bfloat16)
    return widened + transposed * _GROUPS_AT_ONCE * BLOCK_BYTES


@library_function
def antiquant(
    dst: LocalTensor, src: LocalTensor, offset: LocalTensor | float | None, scale: LocalTensor | float, k: int,
    temp_buffer: LocalTensor | None = None, is_transpose: bool = False, count: int | None = None,
    scale_count: int | None = None,
) -> None:  # fmt: skip
    """Write (src + offset) * scale, for a source of [k, n], or of [n, k] if it is transposed.

    Tensors of scales and offsets are [groups, n], or [n, groups]. Each group covers k / groups neighbours along k.
    """
    name = "antiquant"
    check_types(name, dst, dtypes=("float16", "bfloat16"))
    check_types(name, src, dtypes=("int8", "int4"))
    count = src.get_size() if count is None else count
    scales = (scale.get_size() if scale_count is None else scale_count) if isinstance(scale, LocalTensor) else 0
    used = [Elements(dst, count), Elements(src, count)]
    need_apart(name, "src and dst", used[0], used[1])
    spreads, scratch = is_transpose and isinstance(scale, LocalTensor), Scratch(0)
    if spreads or dst.dtype is not float16:
        scratch = claim_all(name, temp_buffer, used, antiquant_bytes(count, scales, spreads, dst.dtype))
    if dst.dtype is float16:
        work = convert(dst, src, count)
    else:
        narrow, work = scratch.take(float16, whole(count, 16)), scratch.take(float32, whole(count, 16))
        convert(work, convert(narrow, src, count), count)
        scale = _converted(scale, scratch.take(float32, whole(scales, 16)), scales)
        if offset is not None:
            offset = _converted(offset, scratch.take(float32, whole(scales, 16)), scales)
    blocks = scratch.take(work.dtype, _GROUPS_AT_ONCE * work.dtype.per_block)
    for op, operand in (("add", offset), ("mul", scale)):
        if isinstance(operand, LocalTensor):
            _with_groups(op, work, operand, count, scales, k, is_transpose, blocks)
        elif operand is not None:
            step(op + "s", work, work, operand, count)
    convert(dst, work, count)


@asc.jit
def _with_groups(
    op: str, work: LocalTensor, values: LocalTensor, count: int, scales: int, k: int, is_transpose: bool,
    blocks: LocalTensor,
) -> None:  # fmt: skip
    is_uneven = (k <= 0) | (scales <= 0) or (count % k != 0) | (count % scales != 0) | (scales * k % count != 0)
    refuse_if(is_uneven, "adv.antiquant needs a source of k * n elements, and n scales for each group along k")
    size, n = count // scales, count // k
    message = "adv.antiquant needs rows, and transposed groups, that are whole 32-byte blocks"
    refuse_if((size if is_transpose else n) % work.dtype.per_block != 0, message, "alignment")
    if is_transpose:
        for first in range(0, scales, _GROUPS_AT_ONCE):
            groups, now = UbRows(work[first * size :], size), min(_GROUPS_AT_ONCE, scales - first)
            step("brcb", blocks, values[first:], asc.ceildiv(now, 8), asc.BrcbRepeatParams())
            combine(op, [groups, groups, per_row(blocks)], now, size)
    else:
        for group in range(k // size):
            _with_each_row(op, UbRows(work[group * size * n :], n), values[group * n :], size, n)
