"""Loads into L0A and L0B: whole fractals, transposed squares, and img2col."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.copies import move
from npusim.isa.dtypes import DataType
from npusim.isa.op import FRACTAL_BYTES, Lanes, Memory, Tensor, ceil_div, round_up
from npusim.isa.operands import need_range
from npusim.isa.storage import Storage
from npusim.isa.structures import LoadData2DParams, LoadData2dTransposeParams, LoadData3DParamsV2
from npusim.isa.table import instruction
from npusim.isa.traits import Trait


def _check(ctx: Context, name: str, dst: Tensor, src: Tensor, from_gm: bool = False) -> None:
    need_memory(name, (Memory.L1, Memory.GM) if from_gm else (Memory.L1,), src)
    need_memory(name, (Memory.L0A, Memory.L0B, Memory.L1), dst)
    need_same_dtype(name, dst, src)
    need_aligned(name, dst, src)
    if dst.dtype.is_float():
        ctx.need_dtype(name, dst.dtype, [dtype for dtype in ctx.chip.cube.inputs if dtype != "hfloat32"])


def _skip_to_start(
    advance: Callable[[int, int, DataType], int], dst: Tensor, src: Tensor, params: LoadData2DParams
) -> tuple[Tensor, Tensor, LoadData2DParams]:
    """Make the start index part of the address, so that in global memory it may differ between cores at no cost."""
    first = advance(src.address, params.start_index * 16 * src.dtype.per_block, src.dtype)
    return dst, src._replace(address=first), dataclasses.replace(params, start_index=0)


@instruction("load_data", "2d", traits=Trait.REARRANGES, prepare=_skip_to_start)
def load_2d(ctx: Context, dst: Tensor, src: Tensor, params: LoadData2DParams) -> None:
    """Move whole fractals."""
    name, transpose = ctx.name, params.if_transpose
    repeats, src_stride, dst_gap = params.repeat_times, params.src_stride, params.dst_gap
    _check(ctx, name, dst, src, from_gm=True)
    need_range(name, 0, 255, repeat_times=repeats)
    need_range(name, 0, 65535, src_stride=src_stride, dst_gap=dst_gap)
    if transpose and (dst.dtype.bits != 16 or src.memory is Memory.GM):
        raise Fault("unsupported", f"{name} transposes only 16-bit types from L1; use load_data_with_transpose")

    def transposed(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
        fractals = raw.view(np.uint16).reshape(-1, repeats, 16, 16).swapaxes(2, 3)
        return fractals.reshape(-1, repeats, 256).view(np.uint8)

    if repeats:
        target = dst.access(True, FRACTAL_BYTES, (repeats, (1 + dst_gap) * FRACTAL_BYTES))
        source = src.access(False, FRACTAL_BYTES, (repeats, src_stride * FRACTAL_BYTES))
        ctx.emit(move(ctx, name, target, source, dst.dtype, transposed if transpose else None))


@instruction("load_data_with_transpose", traits=Trait.REARRANGES)
def load_transposed(ctx: Context, dst: Tensor, src: Tensor, params: LoadData2dTransposeParams) -> None:
    """Transpose squares: one fractal of a 16-bit type, or two of an 8-bit or 32-bit type."""
    name, dtype, start, repeats = ctx.name, dst.dtype, params.start_index, params.repeat_times
    src_stride, dst_gap, fractal_gap = params.src_stride, params.dst_gap, params.dst_frac_gap
    _check(ctx, name, dst, src)
    ctx.need_dtype(name, dtype, ("int8", "uint8", "float16", "bfloat16", "float32", "int32", "uint32"))
    need_range(name, 0, 255, repeat_times=repeats)
    need_range(name, 0, 65535, start_index=start, src_stride=src_stride, dst_gap=dst_gap, dst_frac_gap=fractal_gap)
    parts, side = (1 if dtype.bits == 16 else 2), max(16, dtype.per_block)
    square = parts * FRACTAL_BYTES

    def transposed(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
        values = raw.view(f"u{dtype.sizeof()}")
        if dtype.bits == 32:  # the two fractals lie side by side, not one above the other
            halves = values.reshape(-1, repeats, 2, 2, 8, 8).transpose(0, 1, 3, 2, 5, 4)
        else:
            halves = values.reshape(-1, repeats, side, side).swapaxes(2, 3)
        return np.ascontiguousarray(halves).reshape(len(raw), repeats, parts, -1).view(np.uint8)

    if repeats:
        dims = (repeats, (1 + dst_gap) * FRACTAL_BYTES), (parts, (1 + fractal_gap) * FRACTAL_BYTES)
        source = src.access(False, square, (repeats, src_stride * square), offset=start * square)
        ctx.emit(move(ctx, name, dst.access(True, FRACTAL_BYTES, *dims), source, dtype, transposed))


def _is_plain_matrix(w: LoadData3DParamsV2) -> bool:
    return (w.filter_h, w.filter_w, w.stride_h, w.stride_w) == (1, 1, 1, 1) and not any(w.pad_list)


@instruction("load_data", "3d", op_name="load_data_3d", traits=Trait.REARRANGES)
def load_3d(ctx: Context, dst: Tensor, src: Tensor, params: LoadData3DParamsV2) -> None:
    """img2col from C1HWC0. A load into L0B always transposes."""
    name, dtype, w = ctx.name, dst.dtype, params
    if w.filter_size_w or w.filter_size_h:
        raise Fault("unsupported", "load_data does not take filters of 256 or more")
    _check(ctx, name, dst, src)
    _check_window(name, w, dtype.per_block)
    if dtype.bits == 4:
        raise Fault("unsupported", f"{name} of int4 is not simulated; use the 2D form")
    if not w.k_extension or not w.m_extension:
        return
    c0, size = dtype.per_block, dtype.sizeof()
    pixel = min(c0, w.channel_size)  # 4 or 8 channels are stored without padding
    transpose = w.en_transpose or dst.memory is Memory.L0B
    if transpose and dtype.bits == 8:
        raise Fault("unsupported", f"{name} cannot transpose 8-bit types; use load_data_with_transpose")
    rows, columns = (w.k_extension, w.m_extension) if transpose else (w.m_extension, w.k_extension)
    row_fractals, column_fractals = ceil_div(rows, 16), ceil_div(columns, c0)
    target = dst.access(True, row_fractals * column_fractals * FRACTAL_BYTES)

    taps, plane = w.filter_h * w.filter_w * pixel, w.l1_h * w.l1_w * pixel * size
    first_plane = w.k_start_pt // taps
    planes = ceil_div(w.k_start_pt + w.k_extension, taps) - first_plane if pixel == c0 else 1
    first_pixel, pixels = _pixels_read(w)
    offset = first_plane * plane + first_pixel * pixel * size
    source = src.access(False, pixels * pixel * size, (planes, plane), offset=offset)

    @functools.cache
    def gather_index() -> np.ndarray:
        index = _img2col_index(w, pixel, first_plane, first_pixel, pixels, planes)
        matrix = np.full((row_fractals * 16, column_fractals * c0), -1)
        matrix[:rows, :columns] = index.T if transpose else index
        fractals = matrix.reshape(row_fractals, 16, column_fractals, c0)
        return fractals.transpose((2, 0, 1, 3) if dst.memory is Memory.L0B else (0, 2, 1, 3)).ravel()

    def img2col(storage: Storage, raw: np.ndarray, data: tuple[Lanes, ...]) -> np.ndarray:
        if _is_plain_matrix(w) and not (w.m_extension % 16 or w.k_extension % 16 or c0 != 16 or pixel != 16):
            fractals = raw.view(np.uint16).reshape(storage.lanes, planes, -1, 16, 16)
            order = (0, 2, 1, 4, 3) if dst.memory is Memory.L0B else (0, 1, 2, 4, 3) if transpose else (0, 2, 1, 3, 4)
            return fractals.transpose(order).reshape(storage.lanes, -1).view(np.uint8)
        values = raw.reshape(storage.lanes, -1).view(dtype.numpy)
        pad = np.broadcast_to(storage.column(data[0], dtype), (storage.lanes, 1))
        return np.concatenate([values, pad], axis=1).take(gather_index(), axis=1).view(np.uint8)

    cycles = target.burst // FRACTAL_BYTES * _cycles_per_fractal(ctx, dst.memory, w)
    op = move(ctx, name, target, source, dtype, img2col, cycles=cycles)
    op.latency += ctx.chip.dma.img2col_setup_cycles
    ctx.emit(op)


def _check_window(name: str, w: LoadData3DParamsV2, c0: int) -> None:
    if len(w.pad_list) != 4:
        raise Fault("unsupported", f"{name}: pad_list must be [left, right, top, bottom], but is {list(w.pad_list)}")
    need_range(name, 0, 255, **dict(zip(("pad left", "pad right", "pad top", "pad bottom"), w.pad_list)))
    need_range(name, 1, 32767, l1_h=w.l1_h, l1_w=w.l1_w)
    need_range(name, 1, 65535, channel_size=w.channel_size)
    need_range(name, 0, 65535, k_extension=w.k_extension, m_extension=w.m_extension, k_start_pt=w.k_start_pt)
    need_range(name, 0, 65535, m_start_pt=w.m_start_pt)
    need_range(name, 1, 63, stride_w=w.stride_w, stride_h=w.stride_h)
    need_range(name, 1, 255, filter_w=w.filter_w, filter_h=w.filter_h)
    need_range(name, 1, 255, dilation_filter_w=w.dilation_filter_w, dilation_filter_h=w.dilation_filter_h)
    if w.k_start_pt % c0:
        raise Fault("alignment", f"{name}: k_start_pt must be a multiple of {c0}, but is {w.k_start_pt}")
    if w.channel_size % c0 and w.channel_size > c0:
        raise Fault("alignment", f"{name}: channel_size must be a multiple of {c0}, but is {w.channel_size}")
    rows, columns = max(0, w.output_shape[0]) * max(0, w.output_shape[1]), w.channel_size * w.filter_h * w.filter_w
    if (
        w.m_start_pt + w.m_extension > round_up(rows, 16)
        or w.k_start_pt + w.k_extension > round_up(columns, c0)
        or w.m_start_pt >= rows
    ):
        raise Fault(
            "out_of_bounds",
            f"{name} loads rows {w.m_start_pt} to {w.m_start_pt + w.m_extension} and columns {w.k_start_pt} to "
            f"{w.k_start_pt + w.k_extension} of an img2col matrix of {rows} x {columns}",
        )


def _pixels_read(w: LoadData3DParamsV2) -> tuple[int, int]:
    """Return the first pixel of each plane that the load reads, and how many."""
    if _is_plain_matrix(w):
        return w.m_start_pt, min(w.m_extension, w.l1_h * w.l1_w - w.m_start_pt)
    top, out_width = w.pad_list[2], w.output_shape[1]
    first = min(max(0, w.m_start_pt // out_width * w.stride_h - top), w.l1_h - 1)
    last = (w.m_start_pt + w.m_extension - 1) // out_width * w.stride_h - top + (w.filter_h - 1) * w.dilation_filter_h
    return first * w.l1_w, (min(max(last, first), w.l1_h - 1) - first + 1) * w.l1_w


def _img2col_index(
    w: LoadData3DParamsV2, pixel: int, first_plane: int, first_pixel: int, pixels: int, planes: int
) -> np.ndarray:
    """Return, for each element of the window, its place among the elements read, or -1 for padding."""
    out_height, out_width = w.output_shape
    out_y, out_x = np.divmod(np.arange(w.m_start_pt, w.m_start_pt + w.m_extension)[:, None], out_width)
    tap, channel = np.divmod(np.arange(w.k_start_pt, w.k_start_pt + w.k_extension), pixel)
    plane, tap = np.divmod(tap, w.filter_h * w.filter_w)
    y = out_y * w.stride_h - w.pad_list[2] + tap // w.filter_w * w.dilation_filter_h
    x = out_x * w.stride_w - w.pad_list[0] + tap % w.filter_w * w.dilation_filter_w
    inside = (y >= 0) & (y < w.l1_h) & (x >= 0) & (x < w.l1_w) & (out_y < out_height)
    place = ((plane - first_plane) * pixels + y * w.l1_w + x - first_pixel) * pixel + channel
    return np.where(inside & (plane - first_plane < planes), place, -1)


def _cycles_per_fractal(ctx: Context, memory: Memory, w: LoadData3DParamsV2) -> float:
    """The manual's rates: a stride skips over data that is read all the same, and each further row costs a cycle."""
    to_a, base = (FRACTAL_BYTES / ctx.path(Memory.L1, m).bytes_per_cycle for m in (Memory.L0A, memory))
    slowest = base + 7 * to_a
    if w.stride_w not in (1, 2, 4, 8):
        return slowest
    out_width = w.output_shape[1]
    straddles = 0.0 if _is_plain_matrix(w) or out_width % 16 == 0 else 15 / out_width
    row_cycles = 2 * straddles if straddles < 1 else 1 + straddles
    return min(slowest, base + (w.stride_w - 1) * to_a + row_cycles)
