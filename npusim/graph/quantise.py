"""Turns convolutions and products with constant weights into int8, with a scale for each output channel."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from npusim.graph.ir import Graph, GraphTensor, Int8Grid, Node, derive, vector_node
from npusim.isa.op import ceil_div
from npusim.ops.conv.convolution import GATES

_LARGEST = 127


def quantise(graph: Graph, ranges: Mapping[str, float], everywhere: bool) -> None:
    """Quantise the products that the graph itself does, or `everywhere` all that can be.

    `ranges` has the largest magnitude of each other activation, by name. Timing does not need them.
    """
    nodes: list[Node] = []
    narrow = _stay_int8(graph, everywhere)
    quantised: dict[GraphTensor, tuple[GraphTensor, Int8Grid]] = {}

    def grid_of(x: GraphTensor) -> Int8Grid:
        return x.grid or Int8Grid((ranges.get(x.name) or _LARGEST) / _LARGEST)

    def as_int8(x: GraphTensor) -> tuple[GraphTensor, Int8Grid]:
        if x not in quantised:
            y, grid = quantised[x] = dataclasses.replace(x, dtype="int8", c0=2 * x.c0), grid_of(x)
            function, arguments = "quantize_planes" if x.c0 else "quantize", [1 / grid.step, float(grid.zero)]
            nodes.append(vector_node(x.name, "Quantize", function, [x, *arguments], [y]))
        return quantised[x]

    for node in graph.nodes:
        if roles := int8_roles(node, everywhere):
            node.inputs[roles[0]], grid = as_int8(node.inputs[roles[0]])
            y, residual, out_grid = node.output, node.inputs.get("residual"), Int8Grid(1)
            if y in narrow:
                # The sums may be rounded to int8 before the residual is added, and can be as large as it is.
                out_grid = max(grid_of(y), grid_of(residual or y))
                node.outputs = [dataclasses.replace(y, dtype="int8", c0=2 * y.c0)]
                node.attributes["requantise"], quantised[y] = True, (node.output, out_grid)
                _move_activation(node, out_grid)
                if residual:
                    node.inputs["residual"], residual_grid = as_int8(residual)
                    node.attributes["residual_scale"] = residual_grid.step / out_grid.step
            if grid.zero and node.op == "conv2d":
                node.attributes["pad_value"] = grid.zero
            _quantise_weights(node, roles[1], grid, out_grid)
        nodes.append(node)
    graph.nodes = nodes


def _move_activation(node: Node, grid: Int8Grid) -> None:
    """Restate a clip, or a ReLU whose zero has moved, for the int8 result."""
    activation = node.attributes.get("activation")
    bounds = (0, math.inf) if activation == "relu" and grid.zero else node.attributes.get("bounds")
    if isinstance(bounds, tuple):
        moved = tuple(float(np.clip(bound / grid.step + grid.zero, -128, 127)) for bound in bounds)
        node.attributes |= {"activation": "clip", "bounds": moved}


def _stay_int8(graph: Graph, everywhere: bool) -> set[GraphTensor]:
    """Return the results of int8 convolutions that only others read, and that therefore need no float form."""
    readers, narrow = graph.readers(), set[GraphTensor]()

    def takes_int8(reader: Node | None, x: GraphTensor) -> bool:
        if not reader or reader.op != "conv2d" or not int8_roles(reader, everywhere):
            return False
        return reader.output in narrow or reader.inputs.get("residual") is not x

    for node in reversed(graph.nodes):
        y, residual = node.output, node.inputs.get("residual")
        able = node.op == "conv2d" and int8_roles(node, everywhere) and y.shape[1] % 32 == 0
        able = able and node.attributes.get("activation") not in GATES and not (residual and residual.constant)
        if any(x and x.grid and x.grid.zero for x in (y, residual)):
            able = able and not residual and node.attributes.get("activation") != "leaky_relu"
        if able and all(takes_int8(reader, y) for reader in readers[y]):
            narrow.add(y)
    return narrow


def int8_roles(node: Node, everywhere: bool) -> tuple[str, str] | None:
    """Return the names of the activation and the weights. Layers that would not fill int8's blocks stay as they are."""
    roles = {"conv2d": ("x", "w"), "matmul": ("a", "b")}.get(node.op)
    if not roles:
        return None
    x, w = (node.inputs[role] for role in roles)
    fits = node.groups == 1 and ceil_div(x.shape[1], 16) % 2 == 0 if node.op == "conv2d" else len(w.shape) == 2
    wanted = (everywhere or (x.grid and w.integers)) and x.dtype == "float16"
    return roles if fits and wanted and w.constant and not x.constant else None


def _quantise_weights(node: Node, role: str, grid: Int8Grid, out_grid: Int8Grid) -> None:
    """The int32 bias takes in both zero points."""
    w, bias = node.inputs[role], node.inputs.get("bias")
    axis = 0 if node.op == "conv2d" or node.attributes.get("transpose_b") else 1
    others = tuple(other for other in range(len(w.shape)) if other != axis)
    shape = (w.shape[axis],)
    steps = derive(w.name, shape, "float32", lambda v: np.maximum(abs(v).max(others), 1e-8) / _LARGEST, w)
    node.inputs[role] = derive(w.name, w.shape, "int8", lambda v, s: np.rint(v / np.expand_dims(s, others)), w, steps)
    node.inputs["scale"] = derive(w.name, shape, "float32", lambda s: s * grid.step / out_grid.step, steps)

    def whole_bias(integers: np.ndarray, step: np.ndarray, given: np.ndarray | int = 0) -> np.ndarray:
        offset, most = (given + out_grid.zero * out_grid.step) / (step * grid.step), np.iinfo(np.int32).max // 2
        return np.asarray(np.clip(np.rint(offset) - grid.zero * integers.sum(others, np.float64), -most, most))

    if bias or grid.zero or out_grid.zero:
        node.inputs["bias"] = derive(
            w.name, shape, "int32", whole_bias, node.inputs[role], steps, *filter(None, [bias])
        )
