"""Loads into L0A and L0B: whole fractals, transposed squares, and img2col."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context, need_aligned, need_memory, need_same_dtype
from npusim.isa.copies import move, need_disjoint, warn_library_differs
from npusim.isa.dtypes import DataType, int4, pack, unpack
from npusim.isa.op import BLOCK_BYTES, FRACTAL_BYTES, Access, Lanes, Memory, Tensor, ceil_div, round_up
from npusim.isa.operands import need_range
from npusim.isa.storage import Storage
from npusim.isa.structures import LoadData2DParams, LoadData2dTransposeParams, LoadData3DParamsV2
from npusim.isa.table import instruction
from npusim.isa.traits import Trait

_TYPES_310P = ("int4", "int8", "uint8", "float16")
_TYPES_910B = (*_TYPES_310P, "bfloat16", "int32", "uint32", "float32")


def _check(ctx: Context, dst: Tensor, src: Tensor, two_d: bool = False) -> None:
    """Only the plain 2D form reads global memory, writes L1 and takes 16-bit integers."""
    name, types = ctx.name, _TYPES_910B if ctx.version == 220 else _TYPES_310P
    need_memory(name, (Memory.L1, Memory.GM) if two_d else (Memory.L1,), src)
    need_memory(name, (Memory.L0A, Memory.L0B, Memory.L1) if two_d else (Memory.L0A, Memory.L0B), dst)
    need_same_dtype(name, dst, src)
    need_aligned(name, dst, src)
    ctx.need_dtype(name, dst.dtype, (*types, "int16", "uint16") if two_d else types)


def _skip_to_start(
    advance: Callable[[int, int, DataType], int], dst: Tensor, src: Tensor, params: LoadData2DParams
) -> tuple[Tensor, Tensor, LoadData2DParams]:
    """Point a source in global memory at its lowest fractal, which may then differ between cores at no cost."""
    if src.memory is not Memory.GM:
        return dst, src, params
    lowest = params.start_index
    if not isinstance(params.addr_mode, int) or params.addr_mode:
        lowest = lowest - (params.addr_mode != 0) * (params.repeat_times - 1) * params.src_stride
    address = advance(src.address, lowest * 16 * src.dtype.per_block, src.dtype)
    beyond_field = params.start_index & ~0xFFFF  # 0, unless the decoder is to refuse it
    return dst, src._replace(address=address), dataclasses.replace(params, start_index=beyond_field)


@instruction("load_data", "2d", traits=Trait.REARRANGES, prepare=_skip_to_start)
def load_2d(ctx: Context, dst: Tensor, src: Tensor, params: LoadData2DParams) -> None:
    """Move whole fractals."""
    name, transpose, repeats, src_stride = ctx.name, params.if_transpose, params.repeat_times, params.src_stride
    backwards = params.addr_mode and repeats > 1 and src_stride
    _check(ctx, dst, src, two_d=True)
    if transpose and (dst.dtype.bits != 16 or src.memory is Memory.GM):
        remedy = "use load_data_with_transpose" if ctx.version == 220 else "transpose others in UB"
        raise Fault("unsupported", f"{name} transposes only 16-bit types from L1; {remedy}")
    if dst.dtype is int4 and src.memory is Memory.GM:
        raise Fault("unsupported", f"{name} takes int4 only from L1; load it from GM as int8")
    if backwards and dst.memory is not Memory.L1:
        raise Fault("unsupported", f"{name} steps backwards only from GM to L1; elsewhere addr_mode must be 0")

    def transposed(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
        fractals = raw.view(np.uint16).reshape(-1, repeats, 16, 16).swapaxes(2, 3)
        return fractals.reshape(-1, repeats, 256).view(np.uint8)

    if repeats:
        target = dst.access(True, FRACTAL_BYTES, (repeats, (1 + params.dst_gap) * FRACTAL_BYTES))
        start = params.start_index * FRACTAL_BYTES
        source = src.access(False, FRACTAL_BYTES, (repeats, src_stride * FRACTAL_BYTES), offset=start)
        transform = transposed if transpose else _last_first if backwards else None
        ctx.emit(move(ctx, name, target, source, dst.dtype, transform))


def _last_first(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
    return raw[:, ::-1]


@instruction("load_data_with_transpose", traits=Trait.REARRANGES, only_in=220)
def load_transposed(ctx: Context, dst: Tensor, src: Tensor, params: LoadData2dTransposeParams) -> None:
    """Transpose squares: one fractal of a 16-bit type, two of an 8-bit or 32-bit type, or four of int4."""
    name, dtype, repeats, src_stride = ctx.name, dst.dtype, params.repeat_times, params.src_stride
    _check(ctx, dst, src)
    if dtype is int4 and dst.memory is Memory.L0A:
        raise Fault("unsupported", f"{name} takes int4 only into L0B")
    if not repeats:
        return
    side, lowest = max(16, dtype.per_block), params.start_index
    square = dtype.bytes(side * side)
    parts = square // FRACTAL_BYTES
    if backwards := params.addr_mode and repeats > 1 and src_stride:
        warn_library_differs(ctx, "ignores addr_mode", "load the squares one at a time")
        lowest -= (repeats - 1) * src_stride

    def transposed(_: Storage, raw: np.ndarray, __: object) -> np.ndarray:
        raw = raw[:, ::-1] if backwards else raw
        values = unpack(raw, int4) if dtype is int4 else raw.view(f"u{dtype.sizeof()}")
        if dtype.bits == 32:  # the two fractals lie side by side, not one above the other
            turned = values.reshape(-1, repeats, 2, 2, 8, 8).transpose(0, 1, 3, 2, 5, 4)
        else:
            turned = values.reshape(-1, repeats, side, side).swapaxes(2, 3)
        fractals = np.ascontiguousarray(turned).reshape(len(raw), repeats, parts, -1)
        return pack(fractals, int4) if dtype is int4 else fractals.view(np.uint8)

    dims = (repeats, (1 + params.dst_gap) * FRACTAL_BYTES), (parts, (1 + params.dst_frac_gap) * FRACTAL_BYTES)
    target = dst.access(True, FRACTAL_BYTES, *dims)
    need_disjoint(ctx, target, "dst_gap or dst_frac_gap")
    source = src.access(False, square, (repeats, src_stride * square), offset=lowest * square)
    ctx.emit(move(ctx, name, target, source, dtype, transposed))


def _is_plain_matrix(w: LoadData3DParamsV2) -> bool:
    return (w.filter_h, w.filter_w, w.stride_h, w.stride_w) == (1, 1, 1, 1) and not any(w.pad_list)


@instruction("load_data", "3d", op_name="load_data_3d", traits=Trait.REARRANGES)
def load_3d(ctx: Context, dst: Tensor, src: Tensor, params: LoadData3DParamsV2) -> None:
    """img2col from C1HWC0, where a last plane of 4, 8 or 16 channels has no padding. L0B always gets the transpose."""
    name, dtype, c0 = ctx.name, dst.dtype, dst.dtype.per_block
    _check(ctx, dst, src)
    w = _with_whole_filter(ctx, params)
    transpose = w.en_transpose or dst.memory is Memory.L0B
    if dtype is int4:
        raise Fault("unsupported", f"{name} of int4 is not simulated; use the 2D form")
    if transpose and dtype.bits == 8:
        remedy = "use load_data_with_transpose" if ctx.version == 220 else "transpose them in UB"
        raise Fault("unsupported", f"{name} cannot transpose 8-bit types; {remedy}")
    if not all((w.l1_h, w.l1_w, w.channel_size, w.k_extension, w.m_extension, w.filter_h, w.filter_w)):
        return
    _check_window(name, w, c0)
    rows, columns = (w.k_extension, w.m_extension) if transpose else (w.m_extension, w.k_extension)
    # The transpose turns whole fractals of 16 rows, which for 32-bit types become two of 8 columns.
    padded_columns = round_up(columns, 16) if transpose and dst.memory is Memory.L0A else columns
    row_fractals, column_fractals = ceil_div(rows, 16), ceil_div(padded_columns, c0)
    target = dst.access(True, row_fractals * column_fractals * FRACTAL_BYTES)
    part = _part_read(w, c0)
    source = part.access(src, w)

    @functools.cache
    def gather_index() -> np.ndarray:
        index = _img2col_index(w, c0, part)
        matrix = np.full((row_fractals * 16, column_fractals * c0), -1)
        matrix[:rows, :columns] = index.T if transpose else index
        fractals = matrix.reshape(row_fractals, 16, column_fractals, c0)
        return fractals.transpose((2, 0, 1, 3) if dst.memory is Memory.L0B else (0, 2, 1, 3)).ravel()

    whole_fractals = c0 == 16 and not (w.k_extension % 16 or w.channel_size % 16 or w.m_extension % 16)
    is_reordering = _is_plain_matrix(w) and whole_fractals and part.pixels == w.m_extension

    def img2col(storage: Storage, raw: np.ndarray, data: tuple[Lanes, ...]) -> np.ndarray:
        if is_reordering:
            fractals = raw.view(np.uint16).reshape(storage.lanes, part.planes, -1, 16, 16)
            order = (0, 2, 1, 4, 3) if dst.memory is Memory.L0B else (0, 1, 2, 4, 3) if transpose else (0, 2, 1, 3, 4)
            return fractals.transpose(order).reshape(storage.lanes, -1).view(np.uint8)
        values = raw.reshape(storage.lanes, -1).view(dtype.numpy)
        pad = np.broadcast_to(storage.column(data[0], dtype), (storage.lanes, 1))
        return np.concatenate([values, pad], axis=1).take(gather_index(), axis=1).view(np.uint8)

    cycles = target.burst // FRACTAL_BYTES * _cycles_per_fractal(ctx, dst.memory, w)
    op = move(ctx, name, target, source, dtype, img2col, cycles=cycles)
    op.latency += ctx.chip.dma.img2col_setup_cycles
    ctx.emit(op)


def _with_whole_filter(ctx: Context, w: LoadData3DParamsV2) -> LoadData3DParamsV2:
    if w.f_matrix_ctrl:
        raise Fault("unsupported", f"{ctx.name}: f_matrix_ctrl must be False, since the call sets only the left map")
    if not (w.filter_size_w or w.filter_size_h):
        return w
    if ctx.version == 200:
        raise Fault("unsupported", f"{ctx.name} does not take filters of 256 or more on the {ctx.chip.name}")
    width, height = w.filter_w + 256 * bool(w.filter_size_w), w.filter_h + 256 * bool(w.filter_size_h)
    return dataclasses.replace(w, filter_w=width, filter_h=height)


def _check_window(name: str, w: LoadData3DParamsV2, c0: int) -> None:
    if len(w.pad_list) != 4:
        raise Fault("unsupported", f"{name}: pad_list must be [left, right, top, bottom], but is {list(w.pad_list)}")
    need_range(name, 0, 255, **dict(zip(("pad left", "pad right", "pad top", "pad bottom"), w.pad_list)))
    if not (w.stride_w and w.stride_h):
        raise Fault("unsupported", f"{name} with a stride of 0 is not simulated; use 1")
    if w.k_start_pt % c0:
        raise Fault("alignment", f"{name}: k_start_pt must be a multiple of {c0}, but is {w.k_start_pt}")
    remainders = [count for count in (0, 4, 8, 16) if count < c0]
    if w.channel_size % c0 not in remainders:
        rule = f"a multiple of {c0} plus one of {remainders}"
        raise Fault("alignment", f"{name}: channel_size must be {rule}, but is {w.channel_size}")
    rows, columns = max(0, w.output_shape[0]) * max(0, w.output_shape[1]), w.channel_size * w.filter_h * w.filter_w
    row_stop, column_stop = w.m_start_pt + w.m_extension, w.k_start_pt + w.k_extension
    if row_stop > round_up(rows, 16) or column_stop > round_up(columns, c0) or w.m_start_pt >= rows:
        raise Fault(
            "out_of_bounds",
            f"{name} loads rows {w.m_start_pt} to {row_stop} and columns {w.k_start_pt} to {column_stop} "
            f"of an img2col matrix of {rows} x {columns}",
        )
    for field, length, unit, left in (
        ("k_extension", w.k_extension, c0, round_up(columns, c0) - column_stop),
        ("m_extension", w.m_extension, 1 if c0 == 8 else 16, round_up(rows, 16) - row_stop),
    ):
        if length % unit and left >= unit:
            message = f"{field} must be a multiple of {unit} unless it reaches the last fractal, but is {length}"
            raise Fault("alignment", f"{name}: {message}")


class _Part(NamedTuple):
    """The planes of a feature map that a load reads, and the pixels of each."""

    first_plane: int
    planes: int
    first_pixel: int
    pixels: int
    last_channels: int  # in each pixel of the last of these planes

    def access(self, src: Tensor, w: LoadData3DParamsV2) -> Access:
        plane, pixel = w.l1_h * w.l1_w * BLOCK_BYTES, src.dtype.bytes(self.last_channels)
        start = self.first_plane * plane + self.first_pixel * pixel
        if self.planes > 1 and pixel < BLOCK_BYTES:
            return src.access(False, (self.planes - 1) * plane + self.pixels * pixel, offset=start)
        return src.access(False, self.pixels * pixel, (self.planes, plane), offset=start)


def _part_read(w: LoadData3DParamsV2, c0: int) -> _Part:
    plane_columns = w.filter_h * w.filter_w * c0
    first, last = w.k_start_pt // plane_columns, (w.k_start_pt + w.k_extension - 1) // plane_columns
    planes, last_channels = last - first + 1, min(c0, w.channel_size - last * c0)
    if planes > 1 and last_channels < c0:  # planes of two widths are read whole
        return _Part(first, planes, 0, w.l1_h * w.l1_w, last_channels)
    if _is_plain_matrix(w):
        return _Part(first, planes, w.m_start_pt, min(w.m_extension, w.l1_h * w.l1_w - w.m_start_pt), last_channels)
    pad, out_width = w.pad_list[2], w.output_shape[1]
    top = min(max(0, w.m_start_pt // out_width * w.stride_h - pad), w.l1_h - 1)
    bottom = (w.m_start_pt + w.m_extension - 1) // out_width * w.stride_h - pad + (w.filter_h - 1) * w.dilation_filter_h
    return _Part(first, planes, top * w.l1_w, (min(max(bottom, top), w.l1_h - 1) - top + 1) * w.l1_w, last_channels)


def _img2col_index(w: LoadData3DParamsV2, c0: int, part: _Part) -> np.ndarray:
    """Return, for each element of the window, its place among the elements read, or -1 for padding."""
    (out_height, out_width), taps = w.output_shape, w.filter_h * w.filter_w
    out_y, out_x = np.divmod(np.arange(w.m_start_pt, w.m_start_pt + w.m_extension)[:, None], out_width)
    plane, column = np.divmod(np.arange(w.k_start_pt, w.k_start_pt + w.k_extension), taps * c0)
    channels = np.minimum(c0, w.channel_size - plane * c0)
    tap, channel = np.divmod(column, channels)
    y = out_y * w.stride_h - w.pad_list[2] + tap // w.filter_w * w.dilation_filter_h
    x = out_x * w.stride_w - w.pad_list[0] + tap % w.filter_w * w.dilation_filter_w
    inside = (y >= 0) & (y < w.l1_h) & (x >= 0) & (x < w.l1_w) & (out_y < out_height) & (tap < taps)
    place = (plane - part.first_plane) * part.pixels * c0 + (y * w.l1_w + x - part.first_pixel) * channels + channel
    return np.where(inside, place, -1)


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
