"""TransData: between the plain formats and the blocked ones that the cube reads."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Unpack

from npusim.errors import InputError, unknown_name
from npusim.hardware.vendor import LayoutKernel
from npusim.isa.op import BLOCK_BYTES, ceil_div, dense_strides, round_up
from npusim.ops.layout.boxes import Box, Dim
from npusim.ops.layout.launch import LayoutOptions, layout_kernels, move_boxes, output
from npusim.ops.layout.operators import transpose
from npusim.ops.vector.transfers import copies_bytes
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device

# Where each plain format keeps N (or O), C (or I), H and W.
_PLAIN = {"NCHW": (0, 1, 2, 3), "NHWC": (0, 3, 1, 2), "HWCN": (3, 2, 0, 1)}
BLOCKED = ("NZ", "NC1HWC0", "FRACTAL_Z", "FRACTAL_Z_C04")
_ALIASES = {"FRACTAL_NZ": "NZ", "OIHW": "NCHW", "OHWI": "NHWC", "HWIO": "HWCN"}
_JOINED_ROW_BYTES, _GATHERED_ROW_BYTES = 1024, 256  # without data_copy_pad, only a gather can join a row


class _Axis(NamedTuple):
    """An axis of the plain array, which the blocked one cuts into blocks."""

    size: int
    stride: int
    block: int
    between: int  # strides in the blocked array
    within: int = 0


def format_name(name: str) -> str:
    spelt = str(name).strip().upper()
    spelt = _ALIASES.get(spelt, spelt)
    if spelt not in ("ND", *_PLAIN, *BLOCKED):
        raise InputError(unknown_name("format", str(name), ("ND", *_PLAIN, *BLOCKED, *_ALIASES)))
    return spelt


def _blocking(
    shape: Sequence[int], plain: str, blocked: str, c0: int, groups: int
) -> tuple[tuple[int, ...], list[_Axis]]:
    """Return the blocked shape, and how the plain axes map to it."""
    strides = dense_strides(shape)
    if blocked == "NZ":
        if len(shape) < 2:
            raise InputError(f"NZ holds matrices, but the shape is {tuple(shape)}")
        *batch, rows, columns = shape
        strip = ceil_div(rows, 16) * 16 * c0
        return (*batch, ceil_div(columns, c0), ceil_div(rows, 16), 16, c0), [
            _Axis(math.prod(batch), rows * columns, 1, ceil_div(columns, c0) * strip),
            _Axis(rows, columns, 16, 16 * c0, c0),
            _Axis(columns, 1, c0, strip, 1),
        ]
    if len(shape) != 4:
        raise InputError(f"{blocked} holds arrays of four dimensions, but the shape is {tuple(shape)}")
    order = _PLAIN.get(plain, _PLAIN["NCHW"])
    (n, c, h, w), (n_stride, c_stride, _, pixel_stride) = ([part[axis] for axis in order] for part in (shape, strides))
    c1, pixels = ceil_div(c, c0), h * w
    if blocked == "NC1HWC0":
        return (n, c1, h, w, c0), [
            _Axis(n, n_stride, 1, c1 * pixels * c0),
            _Axis(c, c_stride, c0, pixels * c0, 1),
            _Axis(pixels, pixel_stride, 1, c0),
        ]
    n1 = ceil_div(n // groups, 16)
    filters, row = _Axis(n // groups, n_stride, 16, 16 * c0, c0), n1 * 16 * c0
    if blocked == "FRACTAL_Z":
        return (groups * c1 * pixels, n1, 16, c0), [
            _Axis(groups, n // groups * n_stride, 1, c1 * pixels * row),
            filters,
            _Axis(c, c_stride, c0, pixels * row, 1),
            _Axis(pixels, pixel_stride, 1, row),
        ]
    if c > 4:
        raise InputError(f"FRACTAL_Z_C04 holds up to 4 input channels, but the filter has {c}")
    taps = _Axis(pixels, pixel_stride, c0 // 4, row, 4)
    return (ceil_div(pixels * 4, c0), n1, 16, c0), [filters, _Axis(c, c_stride, 4, 0, 1), taps]


def blocked_shape(shape: Sequence[int], src: str, dst: str, c0: int = 16, groups: int = 1) -> tuple[int, ...]:
    """Return the shape that an array in the plain format `src` has in the blocked format `dst`."""
    return _blocking(shape, format_name(src), format_name(dst), c0, groups)[0]


def _boxes(axes: Sequence[_Axis], to_blocked: bool) -> list[Box]:
    """Each axis has its whole blocks, and may have a last one that zeros complete."""

    def parts(axis: _Axis) -> list[tuple[list[Dim], int, int]]:
        whole, rest = divmod(axis.size, axis.block)
        body = [Dim(whole, axis.block * axis.stride, axis.between), Dim(axis.block, axis.stride, axis.within)]
        last = [Dim(rest, axis.stride, axis.within, axis.block - rest)]
        last_offsets = (axis.size - rest) * axis.stride, whole * axis.between
        return [(body, 0, 0)] * bool(whole) + [(last, *last_offsets)] * bool(rest)

    boxes = []
    for chosen in itertools.product(*map(parts, axes)):
        dims = tuple(dim for part in chosen for dim in part[0])
        plain, blocked = sum(part[1] for part in chosen), sum(part[2] for part in chosen)
        back = Box(tuple(Dim(dim.size, dim.dst, dim.src) for dim in dims), blocked, plain)
        boxes.append(Box(dims, plain, blocked) if to_blocked else back)
    return boxes


def _boxes_to_plain(axes: Sequence[_Axis], item_bytes: int) -> list[Box]:
    """Short rows that end inside a block are put together in UB, since stores of their parts would share sectors."""
    longest = _JOINED_ROW_BYTES if copies_bytes(Device.current().chip) else _GATHERED_ROW_BYTES
    for axis in axes:
        whole_blocks = axis.stride == axis.within == 1 and axis.block * item_bytes % BLOCK_BYTES == 0
        if whole_blocks and axis.size % axis.block and axis.block < axis.size <= longest // item_bytes:
            padded = axis._replace(size=round_up(axis.size, axis.block))
            boxes = _boxes([padded if other is axis else other for other in axes], to_blocked=False)
            return [box._replace(row=axis.size) for box in boxes]
    return _boxes(axes, to_blocked=False)


def _vendor_kernel(src: str, dst: str, plain_shape: Sequence[int], item_bytes: int) -> LayoutKernel:
    """Huawei's kernel is slow on a filter's small planes. Without data_copy_pad, those of an image are no easier."""
    kernels, is_slow = layout_kernels(), "FRACTAL_Z" in src + dst
    if {src, dst} == {"NCHW", "NC1HWC0"} and not copies_bytes(Device.current().chip):
        plane_bytes = math.prod(plain_shape[2:]) * item_bytes
        is_slow = plane_bytes % BLOCK_BYTES > 0 and item_bytes < plane_bytes <= kernels.ragged_plane_bytes
    cycles = kernels.to_fractal_z_cycles if dst in BLOCKED else kernels.from_fractal_z_cycles
    return kernels.trans_data._replace(cycles_per_32_bytes=cycles) if is_slow else kernels.trans_data


def trans_data(
    x: HostArray, src: str, dst: str, shape: Sequence[int] | None = None, *, c0: int | None = None, groups: int = 1,
    **options: Unpack[LayoutOptions],
) -> HostArray:  # fmt: skip
    """Convert between ND, NCHW, NHWC or HWCN and NZ, NC1HWC0, FRACTAL_Z or FRACTAL_Z_C04.

    From a blocked format, `shape` is the plain result's, which says how much is padding; a batch of images may
    be given as -1. Into one, `c0` is the length of a block's row, by default 32 bytes. FRACTAL_Z holds `groups` equal
    filter banks one after another.
    """
    src, dst = format_name(src), format_name(dst)
    if src in _PLAIN and dst in _PLAIN:
        return transpose(x, [_PLAIN[src][_PLAIN[dst].index(axis)] for axis in range(4)], **options)
    if (src in BLOCKED) == (dst in BLOCKED):
        raise InputError(f"trans_data converts between a plain format and a blocked one, not from {src} to {dst}")
    if c0 is not None and c0 < 1:
        raise InputError(f"trans_data: c0 must be at least 1, but is {c0}")
    if dst in BLOCKED:
        result, axes = _blocking(x.shape, src, dst, c0 or BLOCK_BYTES // x.itemsize, groups)
    elif shape is None:
        raise InputError(f"trans_data from {src} needs the result's shape, to know what is padding")
    else:
        result = (x.shape[0], *shape[1:]) if src == "NC1HWC0" and -1 in shape[:1] else tuple(shape)
        expected, axes = _blocking(result, dst, src, x.shape[-1], groups)
        if expected != x.shape:
            raise InputError(f"trans_data: {result} in {dst} is {expected} in {src}, but the array is {x.shape}")
    boxes = _boxes(axes, to_blocked=True) if dst in BLOCKED else _boxes_to_plain(axes, x.itemsize)
    vendor = _vendor_kernel(src, dst, x.shape if dst in BLOCKED else result, x.itemsize)
    return move_boxes(output(result, x.dtype), [x], boxes, vendor=vendor, **options)
