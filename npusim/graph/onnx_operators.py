"""The table of converters for ONNX's operators, with those of the operators that run on the vector unit."""

import functools
import inspect
import math

import numpy as np
from onnx import TensorProto

from npusim.graph import onnx_images, onnx_moves, onnx_products, onnx_quantised
from npusim.graph.ir import GraphTensor, Node, derive, numbered, vector_node
from npusim.graph.onnx_node import (
    Converter,
    OnnxNode,
    RefusedVariant,
    UnsupportedVariant,
    broadcasts_as_numpy,
    saturated,
    softmax_axes,
)
from npusim.ops.registry import OPERATORS, find_onnx_type
from npusim.ops.serving.gating import MAX_SCORES

_SHORT_INTEGERS = ("int8", "uint8", "int16", "uint16")  # they wrap around in ONNX, and saturate on the chip
# A converter reads every attribute but these, or the node goes to the AI CPU.
_OBSOLETE_ATTRIBUTES = ("broadcast", "consumed_inputs")
_WITHOUT_EFFECT = {
    # The output's shape has them in it.
    "Cast": ("to", "saturate", "round_mode"),  # the last two are for 8-bit floats
    "CastLike": ("saturate", "round_mode"),
    "QuantizeLinear": ("output_dtype", "saturate"),
    "DequantizeLinear": ("output_dtype",),
    "Flatten": ("axis",),
    "Reshape": ("allowzero",),
    "Slice": ("ends",),
    "Split": ("split", "num_outputs"),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), ("axes",)),
    "TopK": ("sorted",),
    # These belong to other variants.
    "Attention": ("qk_matmul_output_mode", "softmax_precision"),
    "BatchNormalization": ("momentum", "spatial"),
    "Dropout": ("ratio", "seed"),
    "MaxPool": ("storage_order",),
    "Resize": (
        "antialias",
        "cubic_coeff_a",
        "exclude_outside",
        "extrapolation_value",
        "keep_aspect_ratio_policy",
        "nearest_mode",
    ),
}
_SEVERAL_RESULTS = ("DynamicQuantizeLinear", "GRU", "LSTM", "RNN", "Split", "TopK")


def convert(op: OnnxNode, converter: Converter) -> None:
    if op.opset < 7:
        _check_early_opset(op)
    if op.op_type == "Dropout" and op.number("training_mode", 0, 2) and op.number("ratio", 0.5, 1):
        raise RefusedVariant("in training mode")
    if op.op_type == "BatchNormalization" and (op.integer("training_mode") or len(op.outputs) > 1):
        raise RefusedVariant("in training mode")
    if op.op_type not in _SEVERAL_RESULTS and any(op.used[1:]):
        raise UnsupportedVariant("with its further outputs")
    onnx_quantised.settle_wide_floats(op)
    converter(op)
    unread = op.attributes.keys() - op.read - {*_OBSOLETE_ATTRIBUTES, *_WITHOUT_EFFECT.get(op.op_type, ())}
    if unread:
        raise UnsupportedVariant(f"with {', '.join(sorted(unread))}")


def _check_early_opset(op: OnnxNode) -> None:
    """Before opset 7, operands did not broadcast as NumPy's do, and layers trained unless told otherwise."""
    if op.op_type in ("BatchNormalization", "Dropout") and not op.integer("is_test"):
        raise RefusedVariant("in training mode")
    if op.op_type == "PRelu" and op.given[1].size > 1 and len(op.given[1].shape) < len(op.x.shape) - 1:
        raise RefusedVariant("with a slope for each channel, before opset 7")
    if "broadcast" in op.attributes and op.op_type != "Gemm" and not broadcasts_as_numpy(op):
        raise RefusedVariant("that broadcasts along an axis, before opset 7")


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
    if not all(x.constant for x in op.given[1:]):
        bounds = zip((op.optional(1), op.optional(2)), (-math.inf, math.inf))
        op.vector("clip", [op.x, *(x or saturated(unbounded, op.x.dtype) for x, unbounded in bounds)])
        return
    low, high = op.number("min", -math.inf, 1), op.number("max", math.inf, 2)
    if (low, high) == (0, 6):
        op.vector("relu6", [op.x])
    else:
        op.vector("clip", [op.x, saturated(low, op.x.dtype), saturated(high, op.x.dtype)])


def _softmax(name: str, op: OnnxNode) -> None:
    axes = softmax_axes(op)
    op.vector(name, [op.x], axis=axes if len(axes) > 1 else axes[0])


def _reduce(name: str, op: OnnxNode) -> None:
    axes = tuple(axis + len(op.x.shape) * (axis < 0) for axis in op.integers("axes", place=1))
    keepdims = bool(op.integer("keepdims", 1))
    if op.integer("noop_with_empty_axes") and not axes:
        if name == "l2_norm":
            op.vector("abs", [op.x])
        else:
            onnx_moves.reshape(op)
    elif name == "reduce_mean" and "float" not in op.x.dtype:
        # Multiplying by the count's reciprocal could fall just short of a whole number.
        total = op.vector("reduce_sum", [op.x], op.temporary(op.y.shape), axis=axes or None, keepdims=keepdims)
        op.vector("div", [total, op.x.size // op.y.size])
    elif len(op.x.shape) == 4 and sorted(axes) == [2, 3]:  # as an image, the result can stay in NC1HWC0
        op.as_shape((*op.x.shape[:2], 1, 1), lambda y: op.vector(name, [op.x], y, axis=(2, 3), keepdims=True))
    else:
        op.vector(name, [op.x], axis=axes or None, keepdims=keepdims)


def _batch_norm(op: OnnxNode) -> None:
    x, gamma, beta, mean, variance = op.given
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


def _instance_norm(op: OnnxNode) -> None:
    x, *vectors = op.given
    gamma, beta = (op.view(vector, (vector.size, *[1] * (len(x.shape) - 2))) for vector in vectors)
    axes = tuple(range(2, len(x.shape)))
    op.vector("instance_norm", [x, gamma, beta], axis=axes, epsilon=op.number("epsilon", 1e-5))


def _group_norm(op: OnnxNode) -> None:
    x, groups, epsilon = op.x, op.integer("num_groups"), op.number("epsilon", 1e-5)
    if op.given[1].shape != x.shape[1:2] or op.integer("stash_type", TensorProto.FLOAT) != TensorProto.FLOAT:
        raise UnsupportedVariant("without a scale for each channel, or whose stash_type is not float32")
    shape = (x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    arguments = [op.view(x, shape), *(op.view(vector, (*shape[1:3], 1)) for vector in op.given[1:])]
    op.as_shape(shape, lambda y: op.vector("instance_norm", arguments, y, axis=(2, 3), epsilon=epsilon))


def _arg_extreme(op: OnnxNode) -> None:
    if op.integer("select_last_index") or (op.op_type == "ArgMin" and "float" not in op.x.dtype):
        raise UnsupportedVariant("with select_last_index, or the smallest of integers")
    x = op.x if op.op_type == "ArgMax" else op.vector("neg", [op.x], op.temporary(op.x.shape, op.x.dtype))
    op.vector("argmax", [x], axis=op.integer("axis"), keepdims=bool(op.integer("keepdims", 1)))


def _top_k(op: OnnxNode) -> None:
    x, k = op.x, int(op.number("k", 1, 1))
    along_rows = op.integer("axis", -1) in (-1, len(x.shape) - 1) and op.integer("largest", 1)
    if not along_rows or "float" not in x.dtype or x.shape[-1] > MAX_SCORES:
        raise UnsupportedVariant(f"other than the largest of rows of up to {MAX_SCORES:,} floats")
    rows = op.view(x, (x.size // x.shape[-1], x.shape[-1]))
    results = [op.temporary((rows.shape[0], k), y.dtype) for y in op.outputs]
    op.nodes.append(Node("top_k", op.name, [op.op_type], {"x": rows}, results, {"k": k}))
    for result, y in zip(results, op.outputs):
        op.emit("view", {"x": result}, y)


def _triangle(op: OnnxNode) -> None:
    diagonal, (rows, columns) = int(op.number("k", 0, 1)), op.x.shape[-2:]
    kept = (
        ~np.tri(rows, columns, diagonal - 1, bool) if op.integer("upper", 1) else np.tri(rows, columns, diagonal, bool)
    )
    op.vector("where", [op.constant(kept, "bool"), op.x, 0])


def _mean(op: OnnxNode) -> None:
    total = op.x
    for x in op.given[1:]:
        total = op.vector("add", [total, x], op.temporary(np.broadcast_shapes(total.shape, x.shape)))
    op.vector("mul", [total, 1 / len(op.given)])


def _mod(op: OnnxNode) -> None:
    if op.integer("fmod") or "float" in op.x.dtype:
        raise UnsupportedVariant("of floats, or with fmod")
    op.vector("mod", op.given)


_with = functools.partial

# Only for the operators that are not one of the registry's as they stand.
_CONVERTERS: dict[str, Converter] = {
    **{f"Reduce{how}": _with(_reduce, f"reduce_{how.lower()}") for how in ("Max", "Mean", "Min", "Prod", "Sum")},
    **{name: _with(_arithmetic, name.lower()) for name in ("Add", "Mul", "Sub")},
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **onnx_images.CONVERTERS,
    **onnx_moves.CONVERTERS,
    **onnx_products.CONVERTERS,
    **onnx_quantised.CONVERTERS,
    "BatchNormalization": _batch_norm,
    "CastLike": _cast,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "Mean": _mean,
    "Mod": _mod,
    "TopK": _top_k,
    "Trilu": _triangle,
    "Cast": _cast,
    "Clip": _clip,
    "Div": _div,
    "Gelu": _gelu,
    "HardSigmoid": _with(_function, "hard_sigmoid", alpha=0.2, beta=0.5),
    "LayerNormalization": _with(_layer_norm, "layer_norm"),
    "LeakyRelu": _with(_function, "leaky_relu", alpha=0.01),
    "LogSoftmax": _with(_softmax, "log_softmax"),
    "Max": _with(_variadic, "maximum"),
    "Min": _with(_variadic, "minimum"),
    "Pow": _pow,
    "ReduceL2": _with(_reduce, "l2_norm"),
    "RMSNormalization": _with(_layer_norm, "rms_norm"),
    "Softmax": _with(_softmax, "softmax"),
    "Sum": _with(_variadic, "add"),
}


def find_converter(op_type: str) -> Converter | None:
    operator = find_onnx_type(op_type)
    return _CONVERTERS.get(op_type, functools.partial(_plain, operator.name) if operator else None)
