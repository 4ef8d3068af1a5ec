"""What each ONNX operator becomes. A converter appends nodes that end in the operator's outputs."""

import functools
import inspect
import math
from collections.abc import Callable

import numpy as np

from npusim.graph.ir import Attribute, Shape, Tensor, derive, numbered, vector_node
from npusim.graph.onnx_node import OnnxNode, UnsupportedVariant, saturated
from npusim.ops.registry import OPERATORS, find_onnx_type
from npusim.ops.vector.expression import dense_strides

Converter = Callable[[OnnxNode], None]
_OBSOLETE_ATTRIBUTES = ("broadcast", "consumed_inputs")  # of early opsets; they change no result


def _plain(name: str, op: OnnxNode) -> None:
    """The registry's operator takes the inputs in order and the attributes by name."""
    operator, inputs = OPERATORS[name], op.given
    attributes = {key: op.attribute(key) for key in op.attributes if key not in _OBSOLETE_ATTRIBUTES}
    try:
        inspect.signature(operator.expression or operator.launch).bind(*inputs, **attributes)
    except TypeError:
        raise UnsupportedVariant(f"with {', '.join(attributes) or 'these inputs'}") from None
    if operator.expression:
        op.vector(name, inputs, **attributes)
    else:
        op.emit(name, numbered(inputs), **attributes)


# Convolution and pooling


def _image(shape: Shape) -> Shape:
    """A row is an image of height one."""
    if len(shape) not in (3, 4):
        raise UnsupportedVariant(f"in {len(shape) - 2} dimensions")
    return shape if len(shape) == 4 else (*shape[:2], 1, shape[2])


def _window(op: OnnxNode) -> dict[str, Attribute]:
    missing = 4 - len(op.x.shape)
    pads = op.integers("pads", [0] * (4 - 2 * missing))
    top, left, bottom, right = (0, pads[0], 0, pads[1]) if missing else pads
    named = {"SAME_UPPER": "SAME", "SAME_LOWER": "SAME_LOWER", "VALID": "VALID"}
    stride, dilation = ((1, 1, *op.integers(name))[-2:] for name in ("strides", "dilations"))
    return {
        "stride": stride,
        "dilation": dilation,
        "padding": named.get(op.text("auto_pad"), (top, bottom, left, right)),
    }


def _conv(op: OnnxNode) -> None:
    if not all(x.constant for x in op.given[1:]):
        raise UnsupportedVariant("whose weights are not constants")
    x, w = (op.view(tensor, _image(tensor.shape)) for tensor in op.given[:2])
    inputs = {"x": x, "w": w, "bias": op.optional(2)}
    op.as_shape(
        _image(op.y.shape), lambda y: op.emit("conv2d", inputs, y, groups=op.integer("group", 1), **_window(op))
    )


def _pool(op: OnnxNode) -> None:
    x, averages = op.view(op.x, _image(op.x.shape)), "Average" in op.op_type
    name = "avg_pool2d" if averages else "max_pool2d"
    window: dict[str, Attribute] = {}
    if "Global" not in op.op_type:
        window = _window(op)
        window["kernel"], window["ceil_mode"] = (1, *op.integers("kernel_shape"))[-2:], bool(op.integer("ceil_mode"))
    if averages and window:
        window["count_include_pad"] = bool(op.integer("count_include_pad"))
        if window.pop("dilation") != (1, 1):
            raise UnsupportedVariant("with dilations")
    op.as_shape(_image(op.y.shape), lambda y: op.emit(name, {"x": x}, y, **window))


def _lrn(op: OnnxNode) -> None:
    """The sum over neighbouring channels is a convolution with a band of ones."""
    shape, size = op.x.shape, op.integer("size")
    if len(shape) != 4:
        raise UnsupportedVariant(f"in {len(shape) - 2} dimensions")
    distance = np.arange(shape[1]) - np.arange(shape[1])[:, None]
    band = ((distance >= -((size - 1) // 2)) & (distance <= size // 2)).astype(np.float32)[..., None, None]
    scaled = op.vector("mul", [op.x, math.sqrt(op.number("alpha", 1e-4) / size)], op.temporary(shape))
    inputs = {
        "x": op.vector("square", [scaled], op.temporary(shape)),
        "w": Tensor(f"{op.name}#band", band.shape, op.x.dtype, True, band),
    }
    value = op.emit("conv2d", inputs, op.temporary(shape), groups=1)
    bias, beta = op.number("bias", 1.0), op.number("beta", 0.75)
    for function, numbers in (("add", [bias]), ("log", []), ("mul", [-beta]), ("exp", [])):
        value = op.vector(function, [value, *numbers], op.temporary(shape))
    op.vector("mul", [op.x, value])


# Matrix products


def _matmul(op: OnnxNode) -> None:
    a, b = op.given
    a = op.view(a, (1, *a.shape)) if len(a.shape) == 1 else a
    b = op.view(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    if "float" not in a.dtype:
        raise UnsupportedVariant("of integers")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    op.as_shape(shape, lambda y: op.emit("matmul", {"a": a, "b": b}, y))


def _gemm(op: OnnxNode) -> None:
    def times(x: Tensor, factor: float) -> Tensor:
        if factor == 1:
            return x
        if x.constant:
            return derive(x.name, x.shape, x.dtype, lambda value: value * factor, x)
        return op.vector("mul", [x, factor], op.temporary(x.shape))

    inputs, c = {"a": op.x, "b": times(op.given[1], op.number("alpha", 1))}, op.optional(2)
    c = c and times(c, op.number("beta", 1))
    transposes = {"transpose_a": bool(op.integer("transA")), "transpose_b": bool(op.integer("transB"))}
    if c is None or (c.constant and c.shape[-1:] == (c.size,) == op.y.shape[1:]):
        op.emit("matmul", {**inputs, "bias": c and op.view(c, (c.size,))}, **transposes)
    else:
        op.vector("add", [op.emit("matmul", inputs, op.temporary(op.y.shape), **transposes), c])


# The vector unit


def _function(name: str, op: OnnxNode, **defaults: float) -> None:
    op.vector(name, [op.x, *(op.number(attribute, default) for attribute, default in defaults.items())])


def _variadic(name: str, op: OnnxNode) -> None:
    total, *others = sorted(op.given, key=lambda x: x.constant)
    for x in others[:-1]:
        total = op.vector(name, [total, x], op.temporary(np.broadcast_shapes(total.shape, x.shape)))
    if others:
        op.vector(name, [total, others[-1]])
    else:
        op.emit("view", {"x": total})


def _div(op: OnnxNode) -> None:
    divisor = op.given[1]
    if divisor.value is not None and "float" in divisor.dtype and (np.abs(divisor.value) > 1e-4).all():
        op.vector("mul", [op.x, derive(divisor.name, divisor.shape, divisor.dtype, np.reciprocal, divisor)])
    else:
        op.vector("div", op.given)


def _cast(op: OnnxNode) -> None:
    if op.x.dtype == op.y.dtype:
        op.emit("view", {"x": op.x})
    else:
        op.vector("cast", [op.x], dtype=op.y.dtype)


def _gelu(op: OnnxNode) -> None:
    op.vector("gelu", [op.x], approximate=op.text("approximate", "none"))


def _clip(op: OnnxNode) -> None:
    low, high = op.number("min", -math.inf, 1), op.number("max", math.inf, 2)
    if (low, high) == (0, 6):
        op.vector("relu6", [op.x])
    else:
        op.vector("clip", [op.x, saturated(low, op.x.dtype), saturated(high, op.x.dtype)])


def _softmax(name: str, op: OnnxNode) -> None:
    rank, flattens = len(op.x.shape), op.opset < 13
    axis = op.integer("axis", 1 if flattens else -1) % rank
    op.vector(name, [op.x], axis=tuple(range(axis, rank)) if flattens else axis)


def _reduce(name: str, op: OnnxNode) -> None:
    axes = op.integers("axes", place=1)
    if not axes and op.integer("noop_with_empty_axes"):
        raise UnsupportedVariant("without axes")
    op.vector(name, [op.x], axis=axes or None, keepdims=bool(op.integer("keepdims", 1)))


def _batch_norm(op: OnnxNode) -> None:
    x, gamma, beta, mean, variance = op.given
    if op.integer("training_mode") or not all(part.constant for part in op.given[1:]):
        raise UnsupportedVariant("in training mode")
    shape, epsilon = (x.shape[1], *[1] * (len(x.shape) - 2)), op.number("epsilon", 1e-5)
    scale = derive(gamma.name, shape, x.dtype, lambda g, v: g / np.sqrt(v + epsilon), gamma, variance)
    shift = derive(beta.name, shape, x.dtype, lambda b, m, s: b - m * s.ravel(), beta, mean, scale)
    op.vector("affine", [x, scale, shift])


def _layer_norm(name: str, op: OnnxNode) -> None:
    if op.given[1].shape != op.x.shape[op.integer("axis", -1) :]:
        raise UnsupportedVariant("with a broadcast scale")
    op.nodes.append(vector_node(op.name, op.op_type, name, op.given, [op.y], epsilon=op.number("epsilon", 1e-5)))


# Moving data


def _reshape(op: OnnxNode) -> None:
    if op.y.size != op.x.size:
        raise UnsupportedVariant(f"from {op.x.shape} to {op.y.shape}")
    op.emit("view", {"x": op.x})


def _transpose(op: OnnxNode) -> None:
    perm = op.integers("perm", range(len(op.x.shape))[::-1])
    moved = [axis for axis in perm if op.x.shape[axis] > 1]
    if moved == sorted(moved):
        _reshape(op)
    else:
        op.emit("transpose", {"x": op.x}, perm=perm)


def _concat(op: OnnxNode) -> None:
    op.emit("concat", numbered([x for x in op.given if x.size]), axis=op.integer("axis") % len(op.y.shape))


def _slice(op: OnnxNode) -> None:
    starts, strides, offset = op.integers("starts", place=1), list(dense_strides(op.x.shape)), 0
    axes, steps = op.integers("axes", range(len(starts)), 3), op.integers("steps", [1] * len(starts), 4)
    for start, axis, step in zip(starts, axes, steps):
        if step < 1:
            raise UnsupportedVariant("with negative steps")
        offset += range(op.x.shape[axis])[start:].start * strides[axis]
        strides[axis] *= step
    if op.y.shape == op.x.shape:
        _reshape(op)
    else:
        op.strided(op.y, op.y.shape, strides, offset)


def _split(op: OnnxNode) -> None:
    axis, strides, start = op.integer("axis"), dense_strides(op.x.shape), 0
    for y in op.outputs:
        op.strided(y, y.shape, strides, start * strides[axis])
        start += y.shape[axis]


def _gather(op: OnnxNode) -> None:
    indices, axis, strides = op.given[1], op.integer("axis") % len(op.x.shape), list(dense_strides(op.x.shape))
    if indices.value is not None and not indices.shape:
        op.strided(
            op.y,
            op.y.shape,
            strides[:axis] + strides[axis + 1 :],
            int(indices.value) % op.x.shape[axis] * strides[axis],
        )
    else:
        op.emit("gather", {"x": op.x, "indices": indices}, axis=axis)


def _repeat(inner: bool, op: OnnxNode) -> None:
    """Along each axis, repeat every element if `inner`, and else the whole axis."""
    sizes = (1,) * (len(op.y.shape) - len(op.x.shape)) + op.x.shape
    axes = []
    for size, stride, wanted in zip(sizes, dense_strides(sizes), op.y.shape):
        if wanted % size:
            raise UnsupportedVariant("by a fraction")
        axes += [(size, stride), (wanted // size, 0)][:: 1 if inner else -1]
    if op.y.size == op.x.size:
        _reshape(op)
    else:
        op.strided(op.y, [n for n, _ in axes], [step for _, step in axes])


def _resize(op: OnnxNode) -> None:
    rule = op.text("coordinate_transformation_mode", "half_pixel"), op.text("nearest_mode", "round_prefer_floor")
    repeats = op.opset < 11 or rule == ("asymmetric", "floor") or ("half_pixel" in rule[0] and "round" in rule[1])
    if op.text("mode", "nearest") != "nearest" or not repeats:
        raise UnsupportedVariant("with interpolation")
    _repeat(True, op)


def _pad(op: OnnxNode) -> None:
    pads, x = op.integers("pads", place=1), op.x
    if op.text("mode", "constant") != "constant" or min(pads) < 0:
        raise UnsupportedVariant("with a mode, or with negative pads")
    axes, fill = op.integers("axes", range(len(x.shape)), 3), op.number("value", 0, 2)
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        axis %= len(x.shape)
        first, last, whole = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after, op.y.shape[axis]))
        borders = [Tensor(op.name, shape, x.dtype, True, np.broadcast_to(fill, shape)) for shape in (first, last)]
        if before or after:
            parts = [part for part in (borders[0], x, borders[1]) if part.size]
            x = op.emit("concat", numbered(parts), op.temporary(whole), axis=axis)
    op.emit("view", {"x": x})


_with = functools.partial

# Only for the operators that are not one of the registry's as they stand.
_CONVERTERS: dict[str, Converter] = {
    **{f"Reduce{how}": _with(_reduce, f"reduce_{how.lower()}") for how in ("Max", "Mean", "Min", "Prod", "Sum")},
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"), _pool),
    **dict.fromkeys(("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Expand", "Tile"), _with(_repeat, False)),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Conv": _conv,
    "Div": _div,
    "Gather": _gather,
    "Gelu": _gelu,
    "Gemm": _gemm,
    "HardSigmoid": _with(_function, "hard_sigmoid", alpha=0.2, beta=0.5),
    "LayerNormalization": _with(_layer_norm, "layer_norm"),
    "LeakyRelu": _with(_function, "leaky_relu", alpha=0.01),
    "LogSoftmax": _with(_softmax, "log_softmax"),
    "LRN": _lrn,
    "MatMul": _matmul,
    "Max": _with(_variadic, "maximum"),
    "Min": _with(_variadic, "minimum"),
    "Pad": _pad,
    "ReduceL2": _with(_reduce, "l2_norm"),
    "RMSNormalization": _with(_layer_norm, "rms_norm"),
    "Slice": _slice,
    "Softmax": _with(_softmax, "softmax"),
    "Split": _split,
    "Sum": _with(_variadic, "add"),
    "Transpose": _transpose,
}


def find_converter(op_type: str) -> Converter | None:
    operator = find_onnx_type(op_type)
    return _CONVERTERS.get(op_type, functools.partial(_plain, operator.name) if operator else None)
