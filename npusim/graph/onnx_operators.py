"""What each ONNX operator becomes. A converter appends nodes that end in the operator's outputs."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npusim.graph.ir import Node, Shape, Tensor, derive, numbered, vector_node
from npusim.ops.registry import OPERATORS, find_onnx_type
from npusim.ops.vector.expression import dense_strides

_OBSOLETE_ATTRIBUTES = ("broadcast", "consumed_inputs")  # of early opsets; they change no result
_LARGEST = {"float16": 65504.0, "int32": 2**31 - 1}


class Lacking(Exception):
    """A variant of an operator that cannot be run. The message follows the operator's name."""


@dataclass
class Operator:
    name: str
    kind: str
    opset: int
    inputs: list[Any]
    outputs: list[Tensor]
    attributes: dict[str, Any]
    nodes: list[Node]

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    @property
    def y(self) -> Tensor:
        return self.outputs[0]

    def optional(self, place: int) -> Tensor | None:
        return self.inputs[place] if place < len(self.inputs) else None

    def get(self, name: str, default: Any = None, place: int | None = None) -> Any:
        """Return an attribute, which later opsets may have moved to the input at `place`."""
        tensor = None if place is None else self.optional(place)
        if tensor is not None and tensor.value is None:
            raise Lacking(f"whose '{name}' is not a constant")
        value = self.attributes.get(name, default) if tensor is None else tensor.value.tolist()  # type: ignore[union-attr]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def temporary(self, shape: Sequence[int]) -> Tensor:
        return Tensor(f"{self.y.name}#{len(self.nodes)}", tuple(shape), self.y.dtype)

    def emit(self, op: str, inputs: dict[str, Any], y: Tensor | None = None, /, **attributes: Any) -> Tensor:
        given = {role: tensor for role, tensor in inputs.items() if tensor is not None}
        self.nodes.append(Node(op, self.name, [self.kind], given, [y or self.y], attributes))
        return y or self.y

    def vector(self, function: str, *arguments: Any, y: Tensor | None = None, **keywords: Any) -> Tensor:
        self.nodes.append(
            vector_node(self.name, self.kind, function, _with_numbers(arguments), [y or self.y], **keywords)
        )
        return y or self.y

    def view(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.shape == tuple(shape):
            return x
        if x.constant:
            return derive(x.name, tuple(shape), x.dtype, np.asarray, x)
        return self.emit("view", {"x": x}, Tensor(f"{x.name}#{len(self.nodes)}", tuple(shape), x.dtype))

    def as_shape(self, shape: Sequence[int], make: Callable[[Tensor], Any]) -> None:
        """Let `make` write the output as if it had another shape."""
        y = self.y if self.y.shape == tuple(shape) else self.temporary(shape)
        make(y)
        if y is not self.y:
            self.emit("view", {"x": y})

    def strided(self, y: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> None:
        self.emit("as_strided", {"x": self.x}, y, shape=tuple(shape), strides=tuple(strides), offset=offset)


def _with_numbers(arguments: Sequence[Tensor | float]) -> list[Tensor | float]:
    """Constants of one element become numbers, which instructions take directly."""
    rank = max(len(x.shape) for x in arguments if isinstance(x, Tensor) and not x.constant)
    return [
        _number(x) if isinstance(x, Tensor) and x.size == 1 and len(x.shape) <= rank and x.value is not None else x
        for x in arguments
    ]


def _number(constant: Tensor) -> Any:
    """Masks are written with the largest float32, which saturates."""
    assert constant.value is not None
    value, largest = constant.value.item(), _LARGEST.get(constant.dtype, math.inf)
    return int(value) if isinstance(value, bool) else min(max(value, -largest), largest)


def _plain(name: str, op: Operator) -> None:
    """The registry's operator takes the inputs in order and the attributes by name."""
    operator, inputs = OPERATORS[name], [x for x in op.inputs if x]
    given = {key: op.get(key) for key in op.attributes if key not in _OBSOLETE_ATTRIBUTES}
    attributes = {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}
    try:
        inspect.signature(operator.expression or operator.launch).bind(*inputs, **attributes)
    except TypeError:
        raise Lacking(f"with {', '.join(attributes) or 'these inputs'}") from None
    if operator.expression:
        op.nodes.append(vector_node(op.name, op.kind, name, _with_numbers(inputs), [op.y], **attributes))
    else:
        op.emit(name, numbered(inputs), **attributes)


# Convolution and pooling


def _image(shape: Shape) -> Shape:
    """A row is an image of height one."""
    if len(shape) not in (3, 4):
        raise Lacking(f"in {len(shape) - 2} dimensions")
    return shape if len(shape) == 4 else (*shape[:2], 1, shape[2])


def _window(op: Operator) -> dict[str, Any]:
    missing = 4 - len(op.x.shape)
    pads = op.get("pads", [0] * (4 - 2 * missing))
    top, left, bottom, right = (0, pads[0], 0, pads[1]) if missing else pads
    named = {"SAME_UPPER": "SAME", "SAME_LOWER": "SAME_LOWER", "VALID": "VALID"}
    stride, dilation = ((1, 1, *op.get(name, ()))[-2:] for name in ("strides", "dilations"))
    return {
        "stride": stride,
        "dilation": dilation,
        "padding": named.get(op.get("auto_pad"), (top, bottom, left, right)),
    }


def _conv(op: Operator) -> None:
    if not all(x.constant for x in op.inputs[1:] if x):
        raise Lacking("whose weights are not constants")
    x, w = (op.view(tensor, _image(tensor.shape)) for tensor in op.inputs[:2])
    inputs = {"x": x, "w": w, "bias": op.optional(2)}
    op.as_shape(_image(op.y.shape), lambda y: op.emit("conv2d", inputs, y, groups=op.get("group", 1), **_window(op)))


def _pool(op: Operator) -> None:
    x, averages = op.view(op.x, _image(op.x.shape)), "Average" in op.kind
    name, window = "avg_pool2d" if averages else "max_pool2d", {}
    if "Global" not in op.kind:
        window = _window(op) | {"kernel": (1, *op.get("kernel_shape"))[-2:], "ceil_mode": bool(op.get("ceil_mode"))}
    if averages and window:
        window["count_include_pad"] = bool(op.get("count_include_pad"))
        if window.pop("dilation") != (1, 1):
            raise Lacking("with dilations")
    op.as_shape(_image(op.y.shape), lambda y: op.emit(name, {"x": x}, y, **window))


def _lrn(op: Operator) -> None:
    """The sum over neighbouring channels is a convolution with a band of ones."""
    shape, size = op.x.shape, op.get("size")
    if len(shape) != 4:
        raise Lacking(f"in {len(shape) - 2} dimensions")
    distance = np.arange(shape[1]) - np.arange(shape[1])[:, None]
    band = ((distance >= -((size - 1) // 2)) & (distance <= size // 2)).astype(np.float32)[..., None, None]
    scaled = op.vector("mul", op.x, math.sqrt(op.get("alpha", 1e-4) / size), y=op.temporary(shape))
    inputs = {
        "x": op.vector("square", scaled, y=op.temporary(shape)),
        "w": Tensor(f"{op.name}#band", band.shape, op.x.dtype, True, band),
    }
    value = op.emit("conv2d", inputs, op.temporary(shape), groups=1)
    for function, *arguments in (("add", op.get("bias", 1.0)), ("log",), ("mul", -op.get("beta", 0.75)), ("exp",)):
        value = op.vector(function, value, *arguments, y=op.temporary(shape))
    op.vector("mul", op.x, value)


# Matrix products


def _matmul(op: Operator) -> None:
    a, b = op.inputs
    a = op.view(a, (1, *a.shape)) if len(a.shape) == 1 else a
    b = op.view(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    if "float" not in a.dtype:
        raise Lacking("of integers")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    op.as_shape(shape, lambda y: op.emit("matmul", {"a": a, "b": b}, y))


def _gemm(op: Operator) -> None:
    def times(x: Tensor, factor: float) -> Tensor:
        if factor == 1:
            return x
        if x.constant:
            return derive(x.name, x.shape, x.dtype, lambda value: value * factor, x)
        return op.vector("mul", x, factor, y=op.temporary(x.shape))

    inputs, c = {"a": op.x, "b": times(op.inputs[1], op.get("alpha", 1))}, op.optional(2)
    c = c and times(c, op.get("beta", 1))
    transposes: dict[str, Any] = {"transpose_a": bool(op.get("transA")), "transpose_b": bool(op.get("transB"))}
    if c is None or (c.constant and c.shape[-1:] == (c.size,) == op.y.shape[1:]):
        op.emit("matmul", inputs | {"bias": c and op.view(c, (c.size,))}, **transposes)
    else:
        op.vector("add", op.emit("matmul", inputs, op.temporary(op.y.shape), **transposes), c)


# The vector unit


def _function(name: str, op: Operator, **defaults: Any) -> None:
    op.vector(name, *op.inputs, *(op.get(attribute, default) for attribute, default in defaults.items()))


def _variadic(name: str, op: Operator) -> None:
    total, *others = sorted(op.inputs, key=lambda x: x.constant)
    for x in others[:-1]:
        total = op.vector(name, total, x, y=op.temporary(np.broadcast_shapes(total.shape, x.shape)))
    op.vector(name, total, others[-1]) if others else op.emit("view", {"x": total})


def _div(op: Operator) -> None:
    divisor = op.inputs[1]
    if divisor.value is not None and "float" in divisor.dtype and (np.abs(divisor.value) > 1e-4).all():
        op.vector("mul", op.x, derive(divisor.name, divisor.shape, divisor.dtype, np.reciprocal, divisor))
    else:
        op.vector("div", *op.inputs)


def _cast(op: Operator) -> None:
    op.emit("view", {"x": op.x}) if op.x.dtype == op.y.dtype else op.vector("cast", op.x, dtype=op.y.dtype)


def _gelu(op: Operator) -> None:
    op.vector("gelu", op.x, approximate=op.get("approximate", "none"))


def _clip(op: Operator) -> None:
    largest = _LARGEST.get(op.x.dtype, math.inf)
    low, high = (np.ravel(op.get(*bound))[0].item() for bound in (("min", -largest, 1), ("max", largest, 2)))
    op.vector("relu6", op.x) if (low, high) == (0, 6) else op.vector(
        "clip", op.x, max(low, -largest), min(high, largest)
    )


def _softmax(name: str, op: Operator) -> None:
    rank, flattens = len(op.x.shape), op.opset < 13
    axis = op.get("axis", 1 if flattens else -1) % rank
    op.vector(name, op.x, axis=tuple(range(axis, rank)) if flattens else axis)


def _reduce(name: str, op: Operator) -> None:
    axes = tuple(op.get("axes", (), 1))
    if not axes and op.get("noop_with_empty_axes"):
        raise Lacking("without axes")
    op.vector(name, op.x, axis=axes or None, keepdims=bool(op.get("keepdims", 1)))


def _batch_norm(op: Operator) -> None:
    x, gamma, beta, mean, variance = op.inputs
    if op.get("training_mode") or not all(part.constant for part in op.inputs[1:]):
        raise Lacking("in training mode")
    shape, epsilon = (x.shape[1], *[1] * (len(x.shape) - 2)), op.get("epsilon", 1e-5)
    scale = derive(gamma.name, shape, x.dtype, lambda g, v: g / np.sqrt(v + epsilon), gamma, variance)
    op.vector(
        "affine", x, scale, derive(beta.name, shape, x.dtype, lambda b, m, s: b - m * s.ravel(), beta, mean, scale)
    )


def _layer_norm(name: str, op: Operator) -> None:
    if op.inputs[1].shape != op.x.shape[op.get("axis", -1) :]:
        raise Lacking("with a broadcast scale")
    given = [x for x in op.inputs if x]
    op.nodes.append(vector_node(op.name, op.kind, name, given, [op.y], epsilon=op.get("epsilon", 1e-5)))


# Moving data


def _reshape(op: Operator) -> None:
    if op.y.size != op.x.size:
        raise Lacking(f"from {op.x.shape} to {op.y.shape}")
    op.emit("view", {"x": op.x})


def _transpose(op: Operator) -> None:
    perm = tuple(op.get("perm", range(len(op.x.shape))[::-1]))
    moved = [axis for axis in perm if op.x.shape[axis] > 1]
    _reshape(op) if moved == sorted(moved) else op.emit("transpose", {"x": op.x}, perm=perm)


def _concat(op: Operator) -> None:
    op.emit("concat", numbered([x for x in op.inputs if x.size]), axis=op.get("axis") % len(op.y.shape))


def _slice(op: Operator) -> None:
    starts, strides, offset = op.get("starts", place=1), list(dense_strides(op.x.shape)), 0
    for start, axis, step in zip(starts, op.get("axes", range(len(starts)), 3), op.get("steps", [1] * len(starts), 4)):
        if step < 1:
            raise Lacking("with negative steps")
        offset += range(op.x.shape[axis])[start:].start * strides[axis]
        strides[axis] *= step
    _reshape(op) if op.y.shape == op.x.shape else op.strided(op.y, op.y.shape, strides, offset)


def _split(op: Operator) -> None:
    axis, strides, start = op.get("axis", 0), dense_strides(op.x.shape), 0
    for y in op.outputs:
        op.strided(y, y.shape, strides, start * strides[axis])
        start += y.shape[axis]


def _gather(op: Operator) -> None:
    indices, axis, strides = op.inputs[1], op.get("axis", 0) % len(op.x.shape), list(dense_strides(op.x.shape))
    if indices.value is not None and not indices.shape:
        op.strided(
            op.y,
            op.y.shape,
            strides[:axis] + strides[axis + 1 :],
            int(indices.value) % op.x.shape[axis] * strides[axis],
        )
    else:
        op.emit("gather", {"x": op.x, "indices": indices}, axis=axis)


def _repeat(inner: bool, op: Operator) -> None:
    """Along each axis, repeat every element if `inner`, and else the whole axis."""
    sizes = (1,) * (len(op.y.shape) - len(op.x.shape)) + op.x.shape
    axes = []
    for size, stride, wanted in zip(sizes, dense_strides(sizes), op.y.shape):
        if wanted % size:
            raise Lacking("by a fraction")
        axes += [(size, stride), (wanted // size, 0)][:: 1 if inner else -1]
    _reshape(op) if op.y.size == op.x.size else op.strided(op.y, [n for n, _ in axes], [step for _, step in axes])


def _resize(op: Operator) -> None:
    rule = op.get("coordinate_transformation_mode", "half_pixel"), op.get("nearest_mode", "round_prefer_floor")
    repeats = op.opset < 11 or rule == ("asymmetric", "floor") or ("half_pixel" in rule[0] and "round" in rule[1])
    if op.get("mode", "nearest") != "nearest" or not repeats:
        raise Lacking("with interpolation")
    _repeat(True, op)


def _pad(op: Operator) -> None:
    pads, x = op.get("pads", place=1), op.x
    if op.get("mode", "constant") != "constant" or min(pads) < 0:
        raise Lacking("with a mode, or with negative pads")
    axes, fill = op.get("axes", range(len(x.shape)), 3), np.ravel(op.get("value", 0, 2))[0]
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
_CONVERTERS: dict[str, Callable[[Operator], None]] = {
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


def find_converter(op_type: str) -> Callable[[Operator], None] | None:
    operator = find_onnx_type(op_type)
    return _CONVERTERS.get(op_type, functools.partial(_plain, operator.name) if operator else None)
