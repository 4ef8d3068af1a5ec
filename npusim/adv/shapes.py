"""Functions that fill a tensor, or move elements without changing them: arange, broadcast, pad and unpad."""

from npusim import asc
from npusim.adv.rows import ROWS_AT_ONCE, combine, copy, fill_blocks, from_row, lanes_of, per_row
from npusim.adv.scratch import Elements, Scratch, claim, claim_all, need_apart, whole
from npusim.adv.steps import FLOATS, barrier, check_types, convert, is_310p, library_function, refuse_if, step
from npusim.adv.transposes import WORDS
from npusim.asc import DataType, HardEvent, LocalTensor, Struct, float16
from npusim.asc.calls import set_and_wait
from npusim.ops.vector.instructions import UbRows

__all__ = ["arange", "broadcast", "pad", "unpad"]

_EVERY_ELEMENT = 7  # a pattern of gather_mask


def _as_integers(tensor: LocalTensor) -> LocalTensor:
    return tensor.reinterpret_cast(DataType(f"uint{tensor.dtype.bits}"))


@library_function
def arange(dst: LocalTensor, first_value: float, diff_value: float, count: int) -> None:
    """The scalar unit writes the first block. Sums give the other blocks of a repeat, and then the other repeats."""
    check_types("arange", dst, dtypes=(*FLOATS, "int16", "int32"))
    block, lanes, wide = dst.dtype.per_block, lanes_of(dst), asc.float32 if dst.dtype.is_float() else asc.int32
    start, difference = asc.number(first_value, wide), asc.number(diff_value, wide)
    set_and_wait(HardEvent.V_S)
    for index in range(min(block, count)):
        dst.set_value(index, start + difference * index)
    set_and_wait(HardEvent.S_V)
    for length, end in ((block, min(lanes, count)), (lanes, count)):
        for first in range(length, end, length):
            step("adds", dst[first:], dst[first - length :], difference * length, min(length, end - first))


def _pack(dst: LocalTensor, source: UbRows, rows: int, columns: int) -> None:
    """Write the first columns of each row with no gaps between them."""
    strides = asc.GatherMaskParams(1, rows, source.pitch // dst.dtype.per_block, 0)
    step("gather_mask", dst, source.tensor, _EVERY_ELEMENT, True, columns, strides)


def spread_unit_bytes(columns: int, type_size: int) -> int:
    """Return the scratch memory in which one block of a column is broadcast. Bytes go by way of float16."""
    block = 32 // max(type_size, 2)
    rows = 32 // type_size
    return rows * (
        32 + (columns % block != 0) * whole(columns, block) * 32 // block + (type_size == 1) * 2 * (1 + columns)
    )


@asc.jit
def _spread_column(
    dst: LocalTensor, src: LocalTensor, rows: int, columns: int, temp_buffer: LocalTensor | None
) -> None:
    unit, dtype = src.dtype.per_block, float16 if src.dtype.bits == 8 else src.dtype
    used, pitch = [Elements(dst, rows * columns), Elements(src, rows)], whole(columns, dtype.per_block)
    refuse_if(is_310p() & (pitch != columns), "on the 310P, adv.broadcast is simulated for rows of whole blocks only")
    wanted = min(asc.ceildiv(rows, unit), ROWS_AT_ONCE * 8 // unit)
    address, units = claim("broadcast", temp_buffer, used, 0, spread_unit_bytes(columns, src.dtype.sizeof()), wanted)
    scratch, most_rows = Scratch(address), units * unit
    blocks = scratch.take(dtype, most_rows * dtype.per_block)
    padded = UbRows(scratch.take(dtype, most_rows * pitch * (pitch != columns)), pitch)
    values, wide = scratch.take(dtype, most_rows), scratch.take(dtype, most_rows * columns)
    for first in range(0, rows, most_rows):
        now = min(most_rows, rows - first)
        fill_blocks(blocks, convert(values, src[first:], now), now)
        result = wide if src.dtype.bits == 8 else dst[first * columns :]
        if pitch == columns:
            combine("copy", [UbRows(result, pitch), per_row(blocks)], now, columns)
        else:
            combine("copy", [padded, per_row(blocks)], now, columns)
            _pack(result, padded, now, columns)
        convert(dst[first * columns :], result, now * columns)


@asc.jit
def _copy_rows(dst: LocalTensor, src: LocalTensor, rows: int, columns: int) -> None:
    """Repeat one row. An odd number of bytes takes one more along."""
    if src.dtype.bits == 8:
        dst, src, columns = dst.reinterpret_cast(asc.uint16), src.reinterpret_cast(asc.uint16), (columns + 1) // 2
    if rows == 1:
        copy(dst, src, columns)
    else:
        combine("copy", [UbRows(dst, columns), UbRows(src, 0)], rows, columns)


@library_function
def broadcast(
    dst: LocalTensor, src: LocalTensor, dst_shape: tuple[int, ...], src_shape: tuple[int, ...], axis: int,
    temp_buffer: LocalTensor | None = None, reuse_source: bool = False,
) -> None:  # fmt: skip
    """Repeat the source along an axis on which it has one element. Both shapes have one axis, or both have two."""
    check_types("broadcast", dst, src, dtypes=(*WORDS, "int8", "uint8"))
    axes = len(dst_shape)
    asc.static_assert(axes == len(src_shape) and 0 <= axis < axes <= 2, "adv.broadcast takes one axis or two")
    (rows, columns), (src_rows, src_columns) = (1, *dst_shape)[-2:], (1, *src_shape)[-2:]
    count, src_count = rows * columns, src_rows * src_columns
    if src.dtype.bits > 8:
        dst, src = _as_integers(dst), _as_integers(src)
    if count == src_count:
        _copy_rows(dst, src, 1, count)
    elif src_count == 1:
        _fill_from(dst, src, count)
    else:
        need_apart("broadcast", "src and dst", Elements(src, src_count), Elements(dst, count))
        fits = (src_rows == rows) & (src_columns == 1) if axis else (src_rows == 1) & (src_columns == columns)
        refuse_if(fits == 0, f"adv.broadcast needs a source that is 1 along axis {axis}, and like dst along the other")
        if axis:
            _spread_column(dst, src, rows, columns, temp_buffer)
        else:
            message = "adv.broadcast along axis 0 needs rows that are whole 32-byte blocks"
            refuse_if(columns % src.dtype.per_block != 0, message, "alignment")
            _copy_rows(dst, src, rows, columns)


def _fill_from(dst: LocalTensor, src: LocalTensor, count: int) -> None:
    set_and_wait(HardEvent.V_S)
    value: int = _as_integers(src).get_value(0)
    set_and_wait(HardEvent.S_V)
    if src.dtype.bits == 8:
        dst, value, count = dst.reinterpret_cast(asc.uint16), value * 0x101, (count + 1) // 2
    step("duplicate", dst, value, count)


@asc.jit
def _fill_lanes(rows: UbRows, height: int, lanes: int, value: int) -> None:
    """Fill the lanes of each row's first block that the bits of `lanes` name."""
    stride = rows.pitch // rows.tensor.dtype.per_block
    if (lanes != 0) & (stride <= 255):
        for top in range(0, height, ROWS_AT_ONCE):
            asc.duplicate(from_row(rows, top).tensor, value, [lanes, 0], min(ROWS_AT_ONCE, height - top), 1, stride)
    elif lanes != 0:
        for row in range(height):
            asc.duplicate(from_row(rows, row).tensor, value, [lanes, 0], 1, 1, 0)
    barrier()


def pad_bytes(width: int) -> int:
    return whole(width, 16) * 4


@library_function
def pad(
    dst: LocalTensor, src: LocalTensor, left_pad: int, right_pad: int, pad_value: int, tiling: Struct,
    temp_buffer: LocalTensor | None = None,
) -> None:  # fmt: skip
    """Widen src_height rows of src_width elements to whole blocks. Rows that are so already hold src_ori_width."""
    check_types("pad", dst, src, dtypes=WORDS)
    block, size, rows, width = src.dtype.per_block, src.dtype.sizeof(), tiling.src_height, tiling.src_width
    pitch = whole(width, block)
    end = left_pad + (tiling.src_ori_width if pitch == width else width)
    refuse_if(
        (end + right_pad > pitch) | (end < pitch - block), "adv.pad fills rows up to their next 32-byte block only"
    )
    refuse_if((pitch == width) & (left_pad > 0), "adv.pad cannot pad rows of whole blocks on the left")
    if pitch == width:
        copy(_as_integers(dst), _as_integers(src), rows * pitch)
    else:  # only gather reads from the middle of a block
        used = [Elements(dst, rows * pitch), Elements(src, rows * width)]
        need_apart("pad", "src and dst", used[0], used[1])
        places = claim_all("pad", temp_buffer, used, pad_bytes(width)).take(asc.int32, pitch)
        arange(places, -left_pad * size, size, pitch)
        step("maxs", places, places, 0, pitch)
        for row in range(rows):
            asc.gather(dst[row * pitch :], src, _as_integers(places), row * width * size, end)
        barrier()
    _fill_lanes(UbRows(dst, pitch), rows, (1 << left_pad) - 1, pad_value)
    last = pitch - block
    _fill_lanes(UbRows(dst[last:], pitch), rows, ((1 << right_pad) - 1) << (end - last), pad_value)


@library_function
def unpad(
    dst: LocalTensor, src: LocalTensor, left_pad: int, right_pad: int, tiling: Struct,
    temp_buffer: LocalTensor | None = None,
) -> None:  # fmt: skip
    """Drop the last `right_pad` elements of each of src_height rows of src_width elements."""
    check_types("unpad", dst, src, dtypes=WORDS)
    refuse_if(is_310p(), "adv.unpad is not simulated on the 310P")
    refuse_if(left_pad != 0, "adv.unpad drops nothing on the left, as in Huawei's library; set left_pad to 0")
    width = tiling.src_width
    refuse_if(width % src.dtype.per_block != 0, "adv.unpad needs rows that are whole 32-byte blocks", "alignment")
    _pack(dst, UbRows(src, width), tiling.src_height, width - right_pad)
