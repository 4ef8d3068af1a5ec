"""Converters of the ONNX operators that slide a window over images."""

import math
from collections.abc import Sequence

import numpy as np

from npusim.graph import onnx_geometry as geometry
from npusim.graph.ir import Attribute, GraphTensor, Shape, derive
from npusim.graph.onnx_node import Converter, OnnxNode, RefusedVariant, UnsupportedVariant
from npusim.isa.op import ceil_div, dense_strides, round_up
from npusim.ops.conv.windows import WindowAxis

_POOLED_PIXELS = 256  # the pooling kernel takes a tap at a time, so larger images go to a reduction


def as_image(shape: Shape) -> Shape:
    """A row is an image of height one."""
    if len(shape) not in (3, 4):
        raise UnsupportedVariant(f"in {len(shape) - 2} dimensions")
    return shape if len(shape) == 4 else (*shape[:2], 1, shape[2])


def window_of(op: OnnxNode) -> dict[str, Attribute]:
    height, width = [WindowAxis(1), *geometry.window_axes(op)][-2:]
    window: dict[str, Attribute] = {
        "stride": (height.stride, width.stride),
        "dilation": (height.dilation, width.dilation),
        "padding": (height.before, height.after, width.before, width.after),
    }
    if "Pool" in op.op_type:
        window |= {"kernel": (height.kernel, width.kernel), "ceil_mode": bool(op.integer("ceil_mode"))}
    return window


def _conv(op: OnnxNode) -> None:
    x, w = (op.view(tensor, as_image(tensor.shape)) for tensor in op.given[:2])
    inputs = {"x": x, "w": w, "bias": op.optional(2)}
    op.as_shape(
        as_image(op.y.shape), lambda y: op.emit("conv2d", inputs, y, groups=op.integer("group", 1), **window_of(op))
    )


def _conv_transpose(op: OnnxNode) -> None:
    """One convolution makes each place within a stride as channels of its own, and a copy interleaves them."""
    if not all(x.constant for x in op.given[1:]):
        raise UnsupportedVariant("whose weights are not constants")
    x, w = (op.view(tensor, as_image(tensor.shape)) for tensor in op.given[:2])
    rank, groups, (batch, channels, *sizes) = len(op.x.shape) - 2, op.integer("group", 1), as_image(op.y.shape)
    strides, dilations = ((1, *op.integers(name, [1] * rank))[-2:] for name in ("strides", "dilations"))
    if op.integers("kernel_shape", w.shape[-rank:]) != w.shape[-rank:]:
        raise RefusedVariant("whose kernel_shape is not that of its weights")
    windows = [(size - 1) * dilation + 1 for size, dilation in zip(w.shape[2:], dilations)]
    cuts = (0, *geometry.transposed_pads(op, windows[-rank:], strides[-rank:]))[-2:]
    axes, taps = zip(*map(_phases, x.shape[2:], sizes, w.shape[2:], strides, dilations, cuts))
    own = channels // groups
    room = round_up(own, 16) if groups == 1 else own  # so that each place starts a plane of NC1HWC0
    outputs = groups * math.prod(strides) * room

    def spread_weights(value: np.ndarray) -> np.ndarray:
        grouped = value.reshape(groups, -1, *value.shape[1:])
        padded = np.pad(grouped, [(0, 0), (0, 0), (0, room - own), (0, 1), (0, 1)])  # the tap -1 finds a zero
        return padded[..., taps[0][:, None, :, None], taps[1][None, :, None, :]].transpose(0, 3, 4, 2, 1, 5, 6)

    def spread_bias(value: np.ndarray) -> np.ndarray:
        return np.pad(value.reshape(groups, 1, own), [(0, 0), (0, 0), (0, room - own)]).repeat(math.prod(strides), 1)

    shape, bias = (outputs, x.shape[1] // groups, axes[0].kernel, axes[1].kernel), op.optional(2)
    inputs = {
        "x": x, "w": derive(w.name, shape, w.dtype, spread_weights, w),
        "bias": bias and derive(bias.name, (outputs,), bias.dtype, spread_bias, bias),
    }  # fmt: skip
    padding = tuple(pad for axis in axes for pad in (axis.before, axis.after))
    phases = op.temporary((batch, outputs, axes[0].outputs, axes[1].outputs))
    op.emit("conv2d", inputs, phases, groups=groups, stride=(1, 1), dilation=(1, 1), padding=padding)
    y = _interleave(op, phases, (batch, groups, own), list(map(ceil_div, sizes, strides)), strides)
    if list(y.shape[2:]) != sizes:
        y = op.strided(y, op.temporary(as_image(op.y.shape)), as_image(op.y.shape), dense_strides(y.shape))
    op.emit("view", {"x": y})


def _phases(
    size: int, outputs: int, kernel: int, stride: int, dilation: int, cut: int
) -> tuple[WindowAxis, np.ndarray]:
    """Return a transposed convolution's axis as a plain one, and the original tap for each place and new tap, or -1."""
    first, last = min(0, ceil_div(cut - (kernel - 1) * dilation, stride)), (stride - 1 + cut) // stride
    reach = np.arange(stride)[:, None] + cut - np.arange(first, last + 1) * stride
    taps = np.where((reach >= 0) & (reach % dilation == 0) & (reach < kernel * dilation), reach // dilation, -1)
    after = max(0, ceil_div(outputs, stride) + last - size)
    return WindowAxis(size, last - first + 1, before=-first, after=after), taps


def _interleave(
    op: OnnxNode, phases: GraphTensor, leading: Shape, sizes: Sequence[int], strides: Sequence[int]
) -> GraphTensor:
    """`leading` is the batch, the groups and the channels of one."""
    (batch, groups, own), (image, plane, row, _) = leading, dense_strides(phases.shape)
    place = image // groups // math.prod(strides)
    shape = (*leading, sizes[0], strides[0], sizes[1], strides[1])
    y = op.temporary((batch, groups * own, sizes[0] * strides[0], sizes[1] * strides[1]))
    return op.strided(phases, y, shape, (image, image // groups, plane, row, place * strides[1], 1, place))


def _pool(op: OnnxNode) -> None:
    if op.op_type == "GlobalAveragePool" and math.prod(op.x.shape[2:]) > _POOLED_PIXELS:
        op.vector("reduce_mean", [op.x], axis=tuple(range(2, len(op.x.shape))), keepdims=True)
        return
    x, averages = op.view(op.x, as_image(op.x.shape)), "Average" in op.op_type
    name = "avg_pool2d" if averages else "max_pool2d"
    window = {} if "Global" in op.op_type else window_of(op)
    if averages and window:
        window["count_include_pad"] = bool(op.integer("count_include_pad"))
        if window.pop("dilation") != (1, 1):
            raise UnsupportedVariant("with dilations")
    op.as_shape(as_image(op.y.shape), lambda y: op.emit(name, {"x": x}, y, **window))


def _lrn(op: OnnxNode) -> None:
    """The sum over neighbouring channels is a convolution with a band of ones."""
    shape, size = op.x.shape, op.integer("size")
    if len(shape) != 4:
        raise UnsupportedVariant(f"in {len(shape) - 2} dimensions")
    if size < 1 or op.number("alpha", 1e-4) < 0:
        raise RefusedVariant("with a size below 1 or a negative alpha")
    distance = np.arange(shape[1]) - np.arange(shape[1])[:, None]
    band = ((distance >= -((size - 1) // 2)) & (distance <= size // 2)).astype(np.float32)[..., None, None]
    scaled = op.vector("mul", [op.x, math.sqrt(op.number("alpha", 1e-4) / size)], op.temporary(shape))
    inputs = {
        "x": op.vector("square", [scaled], op.temporary(shape)),
        "w": GraphTensor(f"{op.name}#band", band.shape, op.x.dtype, True, band),
    }
    value = op.emit("conv2d", inputs, op.temporary(shape), groups=1)
    bias, beta = op.number("bias", 1.0), op.number("beta", 0.75)
    for function, numbers in (("add", [bias]), ("log", []), ("mul", [-beta]), ("exp", [])):
        value = op.vector(function, [value, *numbers], op.temporary(shape))
    op.vector("mul", [op.x, value])


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"), _pool),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "LRN": _lrn,
}
