"""Adapters for convolution and pooling. What the attributes leave out is inferred from the shapes."""

import math
from collections.abc import Sequence

from pydantic import JsonValue

from npusim.errors import InputError
from npusim.ops.conv import Filter, pack_filter
from npusim.ops.conv.filters import SMALL_C0
from npusim.ops.conv.images import Images
from npusim.ops.registry import Operator
from npusim.replay.row import Row
from npusim.runtime.arrays import Placeholder


def _images(row: Row) -> tuple[Images, Images]:
    layout = "NHWC" if row.input_formats[0] == "NHWC" else None
    return Images.of(row.op_type, row.input(0), layout), Images.of(row.op_type, row.output, layout)


def _pair(row: Row, *names: str) -> list[int]:
    """Return an attribute's values for the height and the width. It may list all four axes."""
    values = next((row.integers(name) for name in names if name in row.attributes), [])
    if len(values) == 4:
        return values[1:3] if row.input_formats[0] == "NHWC" else values[2:]
    return values * 2 if len(values) == 1 else values


def _strides(row: Row, x: Images, y: Images, windows: Sequence[int]) -> list[int]:
    """Take the least stride that needs no negative padding."""
    sides = zip((x.height, x.width), (y.height, y.width), windows)
    return _pair(row, "strides") or [max(0, size - window) // outputs + 1 for size, outputs, window in sides]


def _padding(row: Row, x: Images, y: Images, windows: Sequence[int], strides: Sequence[int]) -> JsonValue:
    sides = zip((x.height, x.width), (y.height, y.width), windows, strides)
    totals = [max(0, (outputs - 1) * stride + window - size) for size, outputs, window, stride in sides]
    return row.attributes.get("pads") or [side for total in totals for side in (total - total // 2, total // 2)]


def _filter(row: Row, x: Images, y: Images) -> tuple[Placeholder | Filter, Sequence[int], int]:
    """Return the weights as conv2d takes them, the kernel's size, and the groups."""
    w, (name, _, groups) = row.input(1), row.input_formats[1].partition(":")
    if w.ndim != 4 or not w.size:
        raise InputError("the weights do not have four dimensions")
    if x.layout != "NC1HWC0":
        inputs, sides = (w.shape[3], w.shape[1:3]) if x.layout == "NHWC" else (w.shape[1], w.shape[2:])
        return w, sides, max(1, x.channels // inputs)
    stated = row.integers("groups") or [int(groups or 1)]
    count = x.channels if "depthwise" in row.op_type.lower() else stated[0]
    small = name.endswith("C04") or x.array.shape[4] == SMALL_C0
    taps = w.shape[0] * w.shape[3] // x.channels
    kernel = _pair(row, "kernel") or ([math.isqrt(taps)] * 2 if small or math.isqrt(taps) ** 2 == taps else [1, taps])
    shape = (y.channels, max(1, x.channels // count), *kernel)
    return pack_filter(Placeholder(shape, w.dtype), count, small), kernel, count


def conv2d(row: Row, operator: Operator) -> None:
    """float32 runs as hf32, as it does by default in CANN and in torch_npu."""
    x, y = _images(row)
    (w, kernel, groups), dilations = _filter(row, x, y), _pair(row, "dilations") or (1, 1)
    windows = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    strides, quantised = _strides(row, x, y, windows), x.array.dtype == "int8"
    bias = row.optional_input(2) and Placeholder(y.channels, "int32" if quantised else row.input(2).dtype)
    operator.launch(
        x.array, w, bias, stride=strides, padding=_padding(row, x, y, windows, strides), dilation=dilations,
        groups=groups, layout=x.layout, cores=row.blocks,
        scale=Placeholder(y.channels, "float32") if quantised and y.array.dtype != "int32" else None,
        hf32=x.array.dtype == "float32" and bool(row.attributes.get("enable_hf32", True)),
    )  # fmt: skip


def pool(row: Row, operator: Operator) -> None:
    """Without attributes, the windows are taken to be the smallest that cover the input."""
    x, y = _images(row)
    sides = (x.height, y.height), (x.width, y.width)
    strides = _pair(row, "strides") or [max(1, size // outputs) for size, outputs in sides]
    kernel = _pair(row, "kernel", "ksize") or [max(1, n - (m - 1) * stride) for (n, m), stride in zip(sides, strides)]
    operator.launch(x.array, kernel, strides, _padding(row, x, y, kernel, strides), layout=x.layout, cores=row.blocks)
