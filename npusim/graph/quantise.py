"""Turns convolutions and products with constant weights into int8, with a scale for each output channel."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from npusim.graph.ir import Graph, GraphTensor, Node, derive, vector_node

_LARGEST = 127


def quantise(graph: Graph, ranges: Mapping[str, float]) -> None:
    """`ranges` has the largest magnitude of each activation, by name. Timing does not need them."""
    nodes: list[Node] = []
    narrow = _stay_int8(graph)
    quantised: dict[GraphTensor, tuple[GraphTensor, float]] = {}  # each with the size of its steps

    def step_of(*tensors: GraphTensor) -> float:
        return (max(ranges.get(x.name, 0) for x in tensors) or _LARGEST) / _LARGEST

    def as_int8(x: GraphTensor) -> tuple[GraphTensor, float]:
        if x not in quantised:
            y, step = quantised[x] = dataclasses.replace(x, dtype="int8", c0=2 * x.c0), step_of(x)
            nodes.append(vector_node(x.name, "Quantize", "quantize_planes" if x.c0 else "quantize", [x, 1 / step], [y]))
        return quantised[x]

    for node in graph.nodes:
        if roles := _roles(node):
            node.inputs[roles[0]], step = as_int8(node.inputs[roles[0]])
            y, residual, out_step = node.output, node.inputs.get("residual"), 1.0
            if y in narrow:
                # The sums may be rounded to int8 before the residual is added, and can be as large as it is.
                out_step = step_of(y, residual or y)
                node.outputs = [dataclasses.replace(y, dtype="int8", c0=2 * y.c0)]
                node.attributes["requantise"], quantised[y] = True, (node.output, out_step)
                if residual:
                    node.inputs["residual"], residual_step = as_int8(residual)
                    node.attributes["residual_scale"] = residual_step / out_step
            _quantise_weights(node, roles[1], step, out_step)
        nodes.append(node)
    graph.nodes = nodes


def _stay_int8(graph: Graph) -> set[GraphTensor]:
    """Return the results of int8 convolutions that only others read, and that therefore need no float form."""
    readers, narrow = graph.readers(), set[GraphTensor]()

    def takes_int8(reader: Node | None, x: GraphTensor) -> bool:
        if not reader or reader.op != "conv2d" or not _roles(reader):
            return False
        return reader.output in narrow or reader.inputs.get("residual") is not x

    for node in reversed(graph.nodes):
        y, residual = node.output, node.inputs.get("residual")
        able = node.op == "conv2d" and _roles(node) and y.shape[1] % 32 == 0 and not (residual and residual.constant)
        if able and all(takes_int8(reader, y) for reader in readers[y]):
            narrow.add(y)
    return narrow


def _roles(node: Node) -> tuple[str, str] | None:
    """Return the names of the activation and the weights. Layers that would not fill int8's blocks stay as they are."""
    if node.op == "conv2d":
        x = node.inputs["x"]
        return ("x", "w") if node.groups == 1 and x.stored_shape[1] % 2 == 0 else None
    constant = node.op == "matmul" and node.inputs["b"].constant and len(node.inputs["b"].shape) == 2
    return ("a", "b") if constant else None


def _quantise_weights(node: Node, role: str, step: float, out_step: float) -> None:
    w, bias = node.inputs[role], node.inputs.get("bias")
    axis = 0 if node.op == "conv2d" or node.attributes.get("transpose_b") else 1
    others = tuple(other for other in range(len(w.shape)) if other != axis)
    shape = (w.shape[axis],)
    steps = derive(w.name, shape, "float32", lambda v: np.maximum(abs(v).max(others), 1e-8) / _LARGEST, w)
    node.inputs[role] = derive(w.name, w.shape, "int8", lambda v, s: np.rint(v / np.expand_dims(s, others)), w, steps)
    node.inputs["scale"] = derive(w.name, shape, "float32", lambda s: s * step / out_step, steps)
    if bias:
        whole = np.iinfo(np.int32).max // 2
        node.inputs["bias"] = derive(
            bias.name, shape, "int32", lambda b, s: np.clip(np.rint(b / (s * step)), -whole, whole), bias, steps
        )
