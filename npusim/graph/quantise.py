"""Turns convolutions and products with constant weights into int8, with a scale for each output channel."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from npusim.graph.ir import Graph, Node, Tensor, derive, vector_node

_LARGEST = 127


def quantise(graph: Graph, ranges: Mapping[str, float]) -> None:
    """`ranges` has the largest magnitude of each activation, by name. Timing does not need them."""
    nodes: list[Node] = []
    quantised: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if roles := _roles(node):
            x = node.inputs[roles[0]]
            step = (ranges.get(x.name) or _LARGEST) / _LARGEST
            if x not in quantised:
                quantised[x] = dataclasses.replace(x, dtype="int8", c0=2 * x.c0)
                function = "quantize_planes" if x.c0 else "quantize"
                nodes.append(vector_node(x.name, "Quantize", function, [x, 1 / step], [quantised[x]]))
            node.inputs[roles[0]] = quantised[x]
            _quantise_weights(node, roles[1], step)
        nodes.append(node)
    graph.nodes = nodes


def _roles(node: Node) -> tuple[str, str] | None:
    """Return the names of the activation and the weights. Layers that would not fill int8's blocks stay as they are."""
    if node.op == "conv":
        x = node.inputs["x"]
        return ("x", "w") if node.attributes["groups"] == 1 and x.stored_shape[1] % 2 == 0 else None
    constant = node.op == "matmul" and node.inputs["b"].constant and len(node.inputs["b"].shape) == 2
    return ("a", "b") if constant else None


def _quantise_weights(node: Node, role: str, step: float) -> None:
    w, bias = node.inputs[role], node.inputs.get("bias")
    axis = 0 if node.op == "conv" or node.attributes.get("transpose_b") else 1
    others = tuple(other for other in range(len(w.shape)) if other != axis)
    shape = (w.shape[axis],)
    steps = derive(w.name, shape, "float32", lambda v: np.maximum(abs(v).max(others), 1e-8) / _LARGEST, w)
    node.inputs[role] = derive(w.name, w.shape, "int8", lambda v, s: np.rint(v / np.expand_dims(s, others)), w, steps)
    scale = node.inputs["scale"] = derive(w.name, shape, "float32", lambda s: s * step, steps)
    if bias:
        whole = np.iinfo(np.int32).max // 2
        node.inputs["bias"] = derive(
            bias.name, shape, "int32", lambda b, s: np.clip(np.rint(b / s), -whole, whole), bias, scale
        )
