"""Computes one ONNX node on the host, to fold constants and to check results.

ONNX's reference evaluator does it, but for the operators that it gets wrong in some opset or release.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

from npusim.errors import InputError
from npusim.graph import onnx_geometry as geometry
from npusim.graph.ir import GraphTensor
from npusim.graph.onnx_node import OnnxNode, attributes_of, broadcasts_as_numpy, softmax_axes
from npusim.graph.onnx_rewrites import chosen_branch


def opset_for(node: onnx.NodeProto, opset: int) -> int:
    """Later opsets only add to these two, and the evaluator lacks the early ones."""
    return max(opset, 19) if node.op_type in ("QuantizeLinear", "DequantizeLinear") else opset


def evaluate(node: onnx.NodeProto, opset: int, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the node's outputs by name, given the values of its inputs."""
    feeds = {name: values[name] for name in node.input if name}
    inputs = [GraphTensor(x, feeds[x].shape, feeds[x].dtype.name, True, feeds[x]) if x else None for x in node.input]
    if node.op_type == "If":
        for inner in chosen_branch(node, bool(feeds[node.input[0]].all())):
            values = {**values, **evaluate(inner, opset, values)}
        return {name: values[name] for name in node.output}
    op = OnnxNode(
        node.name or node.output[0], node.op_type, opset_for(node, opset), inputs, [], attributes_of(node), []
    )
    with np.errstate(all="ignore"):
        own = _OWN.get(node.op_type)
        is_plain = (
            len([*filter(None, node.output)]) == 1 and op.text("coordinate_transformation_mode") != "tf_crop_and_resize"
        )
        if own and is_plain and op.text("mode", "nearest") == "nearest" and not op.integer("training_mode"):
            return {node.output[0]: own(op, *(feeds[name] for name in node.input if name)).astype(op.x.dtype)}
        if node.op_type in ("Conv", "ConvInteger"):
            node = _with_explicit_pads(node, op)
        elif "broadcast" in op.attributes and op.op_type != "Gemm" and broadcasts_as_numpy(op):
            node = helper.make_node(node.op_type, node.input, node.output)
        return _by_onnx(node, op, feeds)


def _by_onnx(node: onnx.NodeProto, op: OnnxNode, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    from onnx.reference import ReferenceEvaluator  # slow to load, and many graphs have nothing to fold

    outputs = [name for name in node.output if name]
    given, wanted = ([helper.make_empty_tensor_value_info(x) for x in names] for names in (feeds, outputs))
    try:
        evaluator = ReferenceEvaluator(helper.make_graph([node], "node", given, wanted), opsets={"": op.opset})
        return {name: np.asarray(value) for name, value in zip(outputs, evaluator.run(None, feeds))}
    except Exception as error:  # it raises all kinds, for a bad node and for one that it lacks
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"ONNX's reference cannot compute the operator '{op.name}' ({op.op_type}): {reason}") from None


def _with_explicit_pads(node: onnx.NodeProto, op: OnnxNode) -> onnx.NodeProto:
    axes = geometry.window_axes(op)
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    explicit = helper.make_node(node.op_type, node.input, node.output, pads=pads)
    explicit.attribute.extend(attribute for attribute in node.attribute if attribute.name not in ("auto_pad", "pads"))
    return explicit


def _log_softmax(op: OnnxNode, x: np.ndarray) -> np.ndarray:
    axes = softmax_axes(op)
    shifted = x.astype(np.float64) - x.max(axes, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axes, keepdims=True)))


def _batch_norm(op: OnnxNode, x: np.ndarray, *vectors: np.ndarray) -> np.ndarray:
    gamma, beta, mean, variance = (v.reshape(v.shape + (1,) * (x.ndim - 1 - v.ndim)) for v in vectors)
    return np.asarray((x - mean) / np.sqrt(variance + op.number("epsilon", 1e-5)) * gamma + beta)


def _lrn(op: OnnxNode, x: np.ndarray) -> np.ndarray:
    size, squares = op.integer("size"), x.astype(np.float64) ** 2
    sums = [squares[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1].sum(1) for c in range(x.shape[1])]
    base = op.number("bias", 1) + op.number("alpha", 1e-4) / size * np.stack(sums, 1)
    return np.asarray(x / base ** op.number("beta", 0.75))


def _l2_norm(op: OnnxNode, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
    axes = op.integers("axes", place=1) or (() if op.integer("noop_with_empty_axes") else None)
    return np.asarray(np.sqrt((x.astype(np.float64) ** 2).sum(axes, keepdims=bool(op.integer("keepdims", 1)))))


def _pool(op: OnnxNode, x: np.ndarray) -> np.ndarray:
    """Taps that do not count are NaN."""
    axes, whole = geometry.window_axes(op), [(0, 0)] * 2
    fill = 0 if op.integer("count_include_pad") else math.nan
    padded = np.pad(x.astype(np.float64), whole + [(a.before, a.after) for a in axes], constant_values=fill)
    padded = np.pad(padded, whole + [(0, axis.stride) for axis in axes], constant_values=math.nan)
    windows = sliding_window_view(padded, [axis.window for axis in axes], tuple(range(2, x.ndim)))
    starts = [slice(0, geometry.window_count(op, axis) * axis.stride, axis.stride) for axis in axes]
    taps = windows[:, :, *starts, *(slice(None, None, axis.dilation) for axis in axes)]
    over = tuple(range(x.ndim, taps.ndim))
    if op.op_type == "MaxPool":
        return np.asarray(np.fmax.reduce(taps, over))
    return np.asarray(np.nansum(taps, over) / (~np.isnan(taps)).sum(over))


def _resize(op: OnnxNode, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
    return np.asarray(x[np.ix_(*geometry.nearest_sources(op))])


_OWN: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(("AveragePool", "MaxPool"), _pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "BatchNormalization": _batch_norm,
    "GlobalMaxPool": lambda op, x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    "LogSoftmax": _log_softmax,
    "LRN": _lrn,
    "ReduceL2": _l2_norm,
    "Softmax": lambda op, x: np.exp(_log_softmax(op, x)),
    "Unsqueeze": lambda op, x, *_: np.expand_dims(x, op.integers("axes", place=1)),
}
