"""ONNX operators that run on the AI CPU."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from npusim.graph.ir import AiCpuWork, Node, Shape, numbered
from npusim.graph.onnx_node import OnnxNode
from npusim.graph.onnx_reference import evaluate

RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_Compute = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


def emit(op: OnnxNode, reason: str, compute: _Compute | None) -> None:
    if largest_shapes(op):
        reason += ", and its result is taken to be as large as it can be"
    work = AiCpuWork(reason, _touched_elements(op), compute)
    op.nodes.append(Node("ai_cpu", op.name, [op.op_type], numbered(op.given), op.outputs, on_ai_cpu=work))


def _touched_elements(op: OnnxNode) -> int:
    if op.op_type.startswith("Gather"):
        return op.y.size
    if op.op_type.startswith("Scatter"):
        return op.given[-1].size
    return max(x.size for x in (*op.given, *op.outputs))


def largest_shapes(op: OnnxNode) -> list[Shape]:
    """Return bounds for the results of an operator whose shapes depend on the data, or none for any other."""
    if op.op_type == "NonZero":
        return [(len(op.x.shape), op.x.size)]
    if op.op_type == "NonMaxSuppression":
        (batch, classes, boxes), most = op.given[1].shape, op.optional(2)
        each = boxes if most and most.value is None else min(boxes, int(op.number("most", 0, 2)))
        return [(batch * classes * each, 3)]
    if op.op_type in ("Compress", "Unique"):
        shape = op.x.shape if "axis" in op.attributes else (op.x.size,)
        return [shape, *[(shape[op.integer("axis")],)] * 3]
    return []


def reference(node: onnx.NodeProto, op: OnnxNode, types: Sequence[np.dtype]) -> _Compute | None:
    """Return a function that computes the node from its inputs as npusim stores them, where that can be checked."""
    if op.op_type in RANDOM or largest_shapes(op):
        return None

    def compute(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        given = zip(filter(None, node.input), op.given, arrays, types)
        values = {name: array.astype(dtype) if x.value is None else x.value for name, x, array, dtype in given}
        results = evaluate(node, op.opset, values)
        return [results[y.name] for y in op.outputs]

    return compute
