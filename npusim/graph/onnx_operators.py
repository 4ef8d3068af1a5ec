"""What each ONNX operator becomes. A converter appends nodes that end in the operator's outputs."""

import functools
import inspect
import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from npusim.graph import onnx_geometry as geometry
from npusim.graph.ir import Attribute, GraphTensor, Shape, derive, numbered, vector_node
from npusim.graph.onnx_node import OnnxNode, UnsupportedVariant, broadcasts_as_numpy, saturated, softmax_axes
from npusim.isa.op import dense_strides
from npusim.ops.conv.windows import WindowAxis
from npusim.ops.registry import OPERATORS, find_onnx_type

Converter = Callable[[OnnxNode], None]
_SHORT_INTEGERS = ("int8", "uint8", "int16", "uint16")  # they wrap around in ONNX, and saturate on the chip
_LONGEST_RESIZE = 2**24
# A converter reads every attribute but these, or the node is refused.
_OBSOLETE_ATTRIBUTES = ("broadcast", "consumed_inputs")
_WITHOUT_EFFECT = {
    # The output's shape has them in it.
    "Cast": ("to", "saturate", "round_mode"),  # the last two are for 8-bit floats
    "Flatten": ("axis",),
    "Reshape": ("allowzero",),
    "Slice": ("ends",),
    "Split": ("split", "num_outputs"),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), ("axes",)),
    # These belong to variants that are refused.
    "BatchNormalization": ("momentum", "spatial"),
    "Dropout": ("ratio", "seed"),
    "MaxPool": ("storage_order",),
    "Resize": ("antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "keep_aspect_ratio_policy"),
}


def convert(op: OnnxNode, converter: Converter) -> None:
    if op.opset < 7:
        _check_early_opset(op)
    converter(op)
    unread = op.attributes.keys() - op.read - {*_OBSOLETE_ATTRIBUTES, *_WITHOUT_EFFECT.get(op.op_type, ())}
    if unread:
        raise UnsupportedVariant(f"with {', '.join(sorted(unread))}")


def _check_early_opset(op: OnnxNode) -> None:
    """Before opset 7, operands did not broadcast as NumPy's do, and layers trained unless told otherwise."""
    if op.op_type in ("BatchNormalization", "Dropout") and not op.integer("is_test"):
        raise UnsupportedVariant("in training mode")
    if op.op_type == "PRelu" and op.given[1].size > 1 and len(op.given[1].shape) < len(op.x.shape) - 1:
        raise UnsupportedVariant("with a slope for each channel, before opset 7")
    if "broadcast" in op.attributes and op.op_type != "Gemm" and not broadcasts_as_numpy(op):
        raise UnsupportedVariant("that broadcasts along an axis, before opset 7")


def _plain(name: str, op: OnnxNode) -> None:
    """The registry's operator takes the inputs in order and the attributes by name."""
    operator, inputs = OPERATORS[name], op.given
    attributes = {key: op.attribute(key) for key in op.attributes if key not in (*op.read, *_OBSOLETE_ATTRIBUTES)}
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
    height, width = [WindowAxis(1), *geometry.window_axes(op)][-2:]
    window: dict[str, Attribute] = {
        "stride": (height.stride, width.stride),
        "dilation": (height.dilation, width.dilation),
        "padding": (height.before, height.after, width.before, width.after),
    }
    if op.op_type != "Conv":
        window |= {"kernel": (height.kernel, width.kernel), "ceil_mode": bool(op.integer("ceil_mode"))}
    return window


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
    window = {} if "Global" in op.op_type else _window(op)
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
    if size < 1 or op.number("alpha", 1e-4) < 0:
        raise UnsupportedVariant("with a size below 1 or a negative alpha")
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
    def times(x: GraphTensor, factor: float) -> GraphTensor:
        if factor == 1:
            return x
        if x.constant:
            return derive(x.name, x.shape, x.dtype, lambda value: value * factor, x)
        return op.vector("mul", [x, factor], op.temporary(x.shape))

    if "float" not in op.x.dtype:
        raise UnsupportedVariant("of integers")
    inputs, c = {"a": op.x, "b": times(op.given[1], op.number("alpha", 1))}, op.optional(2)
    beta = op.number("beta", 1)
    c = times(c, beta) if c and beta else None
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


def _pow(op: OnnxNode) -> None:
    base, exponent = op.given
    if "float" in exponent.dtype and "float" not in base.dtype:
        # A float result that falls just short of a whole number would be cut to the one below.
        if exponent.value is None or (exponent.value % 1).any():
            raise UnsupportedVariant("of integers, with an exponent that may have a fraction")
        exponent = derive(exponent.name, exponent.shape, base.dtype, lambda value: value.astype(np.int64), exponent)
    op.vector("power", [base, exponent])


def _cast(op: OnnxNode) -> None:
    if op.x.dtype == op.y.dtype:
        op.emit("view", {"x": op.x})
    elif op.y.dtype in _SHORT_INTEGERS and "int" in op.x.dtype and not np.can_cast(op.x.dtype, op.y.dtype):
        _wrap_around(op, _as_int32(op, op.x))
    else:
        op.vector("cast", [op.x], dtype=op.y.dtype)


def _arithmetic(name: str, op: OnnxNode) -> None:
    if op.y.dtype not in _SHORT_INTEGERS:
        op.vector(name, op.given)
        return
    wide = [x if x.constant else _as_int32(op, x) for x in op.given]
    _wrap_around(op, op.vector(name, wide, op.temporary(op.y.shape, "int32")))


def _as_int32(op: OnnxNode, x: GraphTensor) -> GraphTensor:
    return x if x.dtype == "int32" else op.vector("cast", [x], op.temporary(x.shape, "int32"), dtype="int32")


def _wrap_around(op: OnnxNode, x: GraphTensor) -> None:
    """Keep the low bits of `x` as the output."""
    limits = np.iinfo(op.y.dtype)
    for function, number in (("sub", limits.min), ("bitwise_and", limits.max - limits.min), ("add", limits.min)):
        if number:
            x = op.vector(function, [x, number], op.temporary(x.shape, "int32"))
    op.vector("cast", [x], dtype=op.y.dtype)


def _gelu(op: OnnxNode) -> None:
    op.vector("gelu", [op.x], approximate=op.text("approximate", "none"))


def _clip(op: OnnxNode) -> None:
    low, high = op.number("min", -math.inf, 1), op.number("max", math.inf, 2)
    if (low, high) == (0, 6):
        op.vector("relu6", [op.x])
    else:
        op.vector("clip", [op.x, saturated(low, op.x.dtype), saturated(high, op.x.dtype)])


def _softmax(name: str, op: OnnxNode) -> None:
    axes = softmax_axes(op)
    op.vector(name, [op.x], axis=axes if len(axes) > 1 else axes[0])


def _reduce(name: str, op: OnnxNode) -> None:
    axes, keepdims = op.integers("axes", place=1), bool(op.integer("keepdims", 1))
    if op.integer("noop_with_empty_axes") and not axes:
        if name == "l2_norm":
            op.vector("abs", [op.x])
        else:
            _reshape(op)
    elif name == "reduce_mean" and "float" not in op.x.dtype:
        # Multiplying by the count's reciprocal could fall just short of a whole number.
        total = op.vector("reduce_sum", [op.x], op.temporary(op.y.shape), axis=axes or None, keepdims=keepdims)
        op.vector("div", [total, op.x.size // op.y.size])
    else:
        op.vector(name, [op.x], axis=axes or None, keepdims=keepdims)


def _batch_norm(op: OnnxNode) -> None:
    x, gamma, beta, mean, variance = op.given
    if op.integer("training_mode") or len(op.outputs) > 1:
        raise UnsupportedVariant("in training mode")
    if not all(part.constant for part in op.given[1:]):
        raise UnsupportedVariant("whose statistics are not constants")
    if any(part.shape != x.shape[1:2] for part in op.given[1:]):
        raise UnsupportedVariant("without one statistic for each channel")
    shape, epsilon = (x.shape[1], *[1] * (len(x.shape) - 2)), op.number("epsilon", 1e-5)
    scale = derive(gamma.name, shape, x.dtype, lambda g, v: g / np.sqrt(v + epsilon), gamma, variance)
    shift = derive(beta.name, shape, x.dtype, lambda b, m, s: b - m * s.ravel(), beta, mean, scale)
    op.vector("affine", [x, scale, shift])


def _layer_norm(name: str, op: OnnxNode) -> None:
    if op.given[1].shape != op.x.shape[op.integer("axis", -1) :]:
        raise UnsupportedVariant("with a broadcast scale")
    if op.integer("stash_type", TensorProto.FLOAT) != TensorProto.FLOAT:
        raise UnsupportedVariant("whose stash_type is not float32")
    op.nodes.append(vector_node(op.name, op.op_type, name, op.given, [op.y], epsilon=op.number("epsilon", 1e-5)))


# Moving data


def _reshape(op: OnnxNode) -> None:
    if op.y.size != op.x.size:
        raise UnsupportedVariant(f"from {op.x.shape} to {op.y.shape}")
    op.emit("view", {"x": op.x})


def _dropout(op: OnnxNode) -> None:
    if op.number("training_mode", 0, 2) and op.number("ratio", 0.5, 1):
        raise UnsupportedVariant("in training mode")
    _reshape(op)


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
        strides[axis] *= min(step, op.x.shape[axis])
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
    if indices.value is not None and ((indices.value < -op.x.shape[axis]) | (indices.value >= op.x.shape[axis])).any():
        raise UnsupportedVariant("with an index outside its axis")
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
        axes += [(size, stride), (wanted // size, 0)][:: 1 if inner else -1]
    if op.y.size == op.x.size:
        _reshape(op)
    else:
        op.strided(op.y, [n for n, _ in axes], [step for _, step in axes])


def _resize(op: OnnxNode) -> None:
    if op.text("mode", "nearest") != "nearest":
        raise UnsupportedVariant("with interpolation")
    if max(op.y.shape) > _LONGEST_RESIZE:
        raise UnsupportedVariant(f"to an axis longer than {_LONGEST_RESIZE:,}")
    sources = geometry.nearest_sources(op)
    repeats = [np.array_equal(s, np.arange(n).repeat(len(s) // n)) for s, n in zip(sources, op.x.shape)]
    if all(repeats):
        _repeat(True, op)
        return
    x = op.x
    for axis, places in enumerate(sources):
        if not np.array_equal(places, np.arange(x.shape[axis])):
            x = _take(op, x, places, axis)
    op.emit("view", {"x": x})


def _take(op: OnnxNode, x: GraphTensor, places: np.ndarray, axis: int) -> GraphTensor:
    """Gathering single elements is slow, so the last axis of an image changes places with the channels meanwhile."""
    if axis == len(x.shape) - 1 > 1:
        perm = (0, axis, *range(2, axis), 1)

        def swapped(x: GraphTensor) -> GraphTensor:
            return op.emit("transpose", {"x": x}, op.temporary([x.shape[other] for other in perm]), perm=perm)

        return swapped(_take(op, swapped(x), places, 1))
    indices = GraphTensor(f"{op.name}#{len(op.nodes)}#places", places.shape, "int32", True, places)
    y = op.temporary((*x.shape[:axis], len(places), *x.shape[axis + 1 :]))
    return op.emit("gather", {"x": x, "indices": indices}, y, axis=axis)


def _pad(op: OnnxNode) -> None:
    pads, x = op.integers("pads", place=1), op.x
    if op.text("mode", "constant") != "constant":
        raise UnsupportedVariant(f"with mode={op.text('mode')}")
    if min(pads, default=0) < 0:
        raise UnsupportedVariant("with negative pads")
    axes, fill = op.integers("axes", range(len(x.shape)), 3), op.number("value", 0, 2)
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        axis %= len(x.shape)
        first, last, whole = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after, op.y.shape[axis]))
        borders = [GraphTensor(op.name, shape, x.dtype, True, np.broadcast_to(fill, shape)) for shape in (first, last)]
        if before or after:
            parts = [part for part in (borders[0], x, borders[1]) if part.size]
            x = op.emit("concat", numbered(parts), op.temporary(whole), axis=axis)
    op.emit("view", {"x": x})


_with = functools.partial

# Only for the operators that are not one of the registry's as they stand.
_CONVERTERS: dict[str, Converter] = {
    **{f"Reduce{how}": _with(_reduce, f"reduce_{how.lower()}") for how in ("Max", "Mean", "Min", "Prod", "Sum")},
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"), _pool),
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    **{name: _with(_arithmetic, name.lower()) for name in ("Add", "Mul", "Sub")},
    **dict.fromkeys(("Expand", "Tile"), _with(_repeat, False)),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Conv": _conv,
    "Div": _div,
    "Dropout": _dropout,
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
    "Pow": _pow,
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
