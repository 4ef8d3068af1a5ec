"""Converters of ONNX's quantised operators. quantise.py then picks the products between Q and DQ that run in int8."""

import dataclasses

import numpy as np

from npusim.graph import onnx_geometry as geometry
from npusim.graph.ir import GraphTensor, Int8Grid, Shape, derive, vector_node
from npusim.graph.onnx_images import as_image, window_of
from npusim.graph.onnx_node import Converter, OnnxNode, UnsupportedVariant
from npusim.ops.conv.windows import WindowAxis

_NUMPY = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_Term = GraphTensor | int


def settle_wide_floats(op: OnnxNode) -> None:
    """The sums of an integer product and their scale do not fit float16, so they stay float32 until they meet."""
    if op.op_type == "Cast" and op.x.integers and "float" in op.y.dtype:
        op.y.dtype = "float32"
    wide = [x for x in op.given if x.dtype == "float32" != op.float_type and not x.constant]
    if wide and op.op_type == "Mul":
        op.inputs = [x and _in_float32(x) for x in op.inputs]
        if all(x.constant or x.size == 1 for x in op.given):
            op.y.dtype = "float32"
    elif "Linear" not in op.op_type:
        narrow = {x: op.vector("cast", [x], op.temporary(x.shape, op.float_type), dtype=op.float_type) for x in wide}
        op.inputs = [x and narrow.get(x, x) for x in op.inputs]


def _in_float32(x: GraphTensor) -> GraphTensor:
    return dataclasses.replace(x, dtype="float32") if x.constant else x


def _scale_and_zero(op: OnnxNode) -> list[GraphTensor | float]:
    if op.integer("block_size"):
        raise UnsupportedVariant("with a scale for each block")
    rank, axis, zero = len(op.x.shape), op.integer("axis", 1), op.optional(2)
    shape = (op.given[1].size, *[1] * (rank - 1 - axis % rank)) if op.given[1].size > 1 else ()
    return [op.view(_in_float32(op.given[1]), shape), op.view(_in_float32(zero), shape) if zero else 0.0]


def _quantize(op: OnnxNode) -> None:
    op.vector("quantize_linear", [op.x, *_scale_and_zero(op)], dtype=op.y.dtype)


def _dequantize(op: OnnxNode) -> None:
    """One that undoes a QuantizeLinear with the same fixed scale only rounds and clips what that one took."""
    factors = _scale_and_zero(op)
    numbers = [
        x.value.item() if isinstance(x, GraphTensor) and x.size == 1 and x.value is not None else x for x in factors
    ]
    source = next((node for node in reversed(op.nodes) if op.x in node.outputs), None)
    undoes = source and source.call and source.call.function == "quantize_linear" and source.arguments[1:] == numbers
    scale, zero = numbers
    if not (source and undoes) or isinstance(scale, GraphTensor) or isinstance(zero, GraphTensor):
        op.vector("dequantize_linear", [op.x, *factors])
        return
    low, high = ((limit - zero) * scale for limit in (np.iinfo(op.x.dtype).min, np.iinfo(op.x.dtype).max))
    if op.x.dtype in ("int8", "uint8"):
        op.y.grid = Int8Grid(scale, int(zero) - 128 * (op.x.dtype == "uint8"))
    op.vector("fake_quantize", [source.arguments[0], float(low), float(high)], step=scale)


def _dynamic_quantize(op: OnnxNode) -> None:
    y, scale, zero = op.outputs
    scale.dtype = "float32"
    op.nodes.append(vector_node(op.name, op.op_type, "dynamic_range", [op.x], [scale, zero]))
    op.vector("quantize_linear", [op.x, scale, zero], y, dtype=y.dtype)


# The cube multiplies only int8, so zero points are taken off its sums afterwards.


def _apply(op: OnnxNode, function: str, a: _Term, b: _Term) -> _Term:
    """Return an int32 sum, difference or product. Constants are worked out now, and zeros cost nothing."""
    if b == 0 or (a == 0 and function == "mul"):
        return 0 if function == "mul" else a
    x, y = (term if isinstance(term, GraphTensor) else op.constant(np.array(term), "int32") for term in (a, b))
    shape = np.broadcast_shapes(x.shape, y.shape)
    if not (x.constant and y.constant):
        return op.vector(function, [x, y], op.temporary(shape, "int32"))
    z = derive(op.name, shape, "int32", lambda u, v: _NUMPY[function](u.astype(np.int64), v), x, y)
    return 0 if z.value is not None and not z.value.any() else z


def _signed(op: OnnxNode, place: int, zero_shape: Shape) -> tuple[GraphTensor, _Term]:
    """Return an operand as int8, and its zero point. `zero_shape` is for one that differs by row or column."""
    x, given = op.given[place], op.optional(2 + place)
    shift, zero = 128 * (x.dtype == "uint8"), given and op.view(given, zero_shape if given.size > 1 else ())
    if zero and zero.constant:
        zero = dataclasses.replace(zero, dtype="int32")
    elif zero:
        zero = op.vector("cast", [zero], op.temporary(zero.shape, "int32"), dtype="int32")
    if shift and x.constant:
        x = derive(x.name, x.shape, "int8", lambda value: (value.astype(np.int16) - shift).astype(np.int8), x)
    elif shift:
        x = op.vector("quantize_linear", [x, 1.0, -shift], op.temporary(x.shape, "int8"), dtype="int8")
    is_zero = zero is None or (zero.value is not None and not zero.value.any())
    return x, -shift if zero is None or is_zero else _apply(op, "sub", zero, shift)


def _sum(op: OnnxNode, x: GraphTensor, axis: int) -> GraphTensor:
    shape = (*x.shape[:-2], *((x.shape[-2], 1) if axis == -1 else (1, x.shape[-1])))
    if x.constant:
        return derive(x.name, shape, "int32", lambda value: value.sum(axis, np.int64), x)
    return op.vector("reduce_sum", [x], op.temporary(shape, "int32"), axis=axis, keepdims=True)


def _finish(op: OnnxNode, sums: GraphTensor, *corrections: _Term) -> None:
    y: _Term = sums
    for correction in corrections:
        y = _apply(op, "sub", y, correction)
    assert isinstance(y, GraphTensor)
    op.emit("view", {"x": y}).integers = True


def _matmul_integer(op: OnnxNode) -> None:
    """(a - za)(b - zb) = a b - zb sum(a) - za (sum(b) - k zb)."""
    if min(len(x.shape) for x in op.given[:2]) < 2 or any(len(x.shape) > 1 for x in op.given[2:]):
        raise UnsupportedVariant("of a vector, or with zero points for each matrix")
    (a, a_zero), (b, b_zero) = _signed(op, 0, (op.x.shape[-2], 1)), _signed(op, 1, op.y.shape[-1:])
    sums = op.emit("matmul", {"a": a, "b": b}, op.temporary(op.y.shape))
    columns = _apply(op, "sub", _sum(op, b, -2), _apply(op, "mul", b_zero, a.shape[-1]))
    _finish(op, sums, _apply(op, "mul", _sum(op, a, -1), b_zero), _apply(op, "mul", columns, a_zero))


def _conv_integer(op: OnnxNode) -> None:
    """As for a product, but a window that reaches into the padding meets the input's zero point less often."""
    if not all(x.constant for x in (op.given[1], op.optional(3)) if x):
        raise UnsupportedVariant("whose weights are not constants")
    shape, groups = as_image(op.y.shape), op.integer("group", 1)
    (x, x_zero), (w, w_zero) = _signed(op, 0, ()), _signed(op, 1, (shape[1], 1, 1))
    x, w = (op.view(tensor, as_image(tensor.shape)) for tensor in (x, w))

    def convolved(weights: GraphTensor) -> GraphTensor:
        y = op.temporary((shape[0], weights.shape[0], *shape[2:]))
        return op.emit("conv2d", {"x": x, "w": weights}, y, groups=groups, **window_of(op))

    ones = op.constant(np.broadcast_to(np.int8(1), (shape[1] if groups > 1 else 1, *w.shape[1:])), "int8")
    taps = derive(w.name, (shape[1], *w.shape[2:]), "int32", lambda value: value.sum(1, np.int64), w)
    shifted = _apply(op, "sub", taps, _apply(op, "mul", w_zero, w.shape[1]))
    inside = [_taps_inside(axis) for axis in [WindowAxis(1), *geometry.window_axes(op)][-2:]]
    met: _Term = 0
    if isinstance(shifted, GraphTensor):
        sizes = (shape[1], *(mask.shape[1] for mask in inside))
        met = derive(w.name, sizes, "int32", lambda value: np.einsum("oab,ah,bw->ohw", value, *inside), shifted)
    _finish(op, convolved(w), _apply(op, "mul", convolved(ones), w_zero), _apply(op, "mul", met, x_zero))


def _taps_inside(axis: WindowAxis) -> np.ndarray:
    """Return, for each tap and output, whether it reads the input and not the padding. One column may stand for all."""
    outputs = axis.outputs if axis.before or axis.after else 1
    places = np.arange(axis.kernel)[:, None] * axis.dilation + np.arange(outputs) * axis.stride - axis.before
    return ((places >= 0) & (places < axis.size)).astype(np.int64)


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
    "QuantizeLinear": _quantize,
}
