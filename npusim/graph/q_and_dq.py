"""Clears the pairs of QuantizeLinear and DequantizeLinear out of a graph whose products will run in int8.

Rounding is left to those products, so a pair only clips. Most of those clips then turn out to change nothing.
"""

import math

from npusim.graph.ir import Graph, GraphTensor, Node, vector_node
from npusim.graph.quantise import int8_roles

_Bounds = tuple[float, float]
_UNBOUNDED = (-math.inf, math.inf)
_KEEP_BOUNDS = ("view", "transpose", "as_strided", "max_pool2d", "concat")


def simplify_q_and_dq(graph: Graph) -> None:
    if any(int8_roles(node, everywhere=False) for node in graph.nodes):
        _join_clips(graph)
        _leave_clips_to_saturation(graph)


def _clip_bounds(node: Node) -> _Bounds | None:
    function = node.call and node.call.function
    if function in ("relu", "relu6"):
        return 0.0, 6.0 if function == "relu6" else math.inf
    if function == "clip" or (function == "fake_quantize" and node.output.grid):
        low, high = node.arguments[1:]
        return None if isinstance(low, GraphTensor) or isinstance(high, GraphTensor) else (low, high)
    return None


def _join_clips(graph: Graph) -> None:
    """Clips in a row become one, and one whose input is within its bounds already is dropped."""
    readers = graph.readers()
    known, clipped, same = (
        dict[GraphTensor, _Bounds](),
        dict[GraphTensor, GraphTensor](),
        dict[GraphTensor, GraphTensor](),
    )
    for place, node in enumerate(graph.nodes):
        given, y = list(node.inputs.values()), node.output
        node.inputs = {role: same.get(x, x) for role, x in node.inputs.items()}
        if node.op in _KEEP_BOUNDS:
            parts = [known.get(x, (0.0, 0.0) if _is_zero_border(node, x) else _UNBOUNDED) for x in node.inputs.values()]
            known[y] = min(low for low, _ in parts), max(high for _, high in parts)
        elif (bounds := _clip_bounds(node)) and y not in graph.outputs:
            (x,), (low, high) = node.inputs.values(), bounds
            least, most = known.get(x, _UNBOUNDED)
            if low <= least and most <= high:
                same[y], x.grid = x, x.grid or y.grid
                readers[x] += readers[y][1:]
                continue
            if x in clipped and len(readers[x]) == len(readers[given[0]]) == 1 and max(low, least) <= min(high, most):
                x, low, high = clipped[x], max(low, least), min(high, most)
            known[y], clipped[y] = (low, high), x
            graph.nodes[place] = _clip(node, x, low, high)
    graph.prune()


def _is_zero_border(node: Node, x: GraphTensor) -> bool:
    return node.op_types == ["Pad"] and x.value is not None and not x.value.flat[0]


def _clip(node: Node, x: GraphTensor, low: float, high: float) -> Node:
    if (low, high) == (0, math.inf):
        return vector_node(node.name, "Relu", "relu", [x], node.outputs)
    return vector_node(node.name, "Clip", "clip", [x, low, high], node.outputs)


def _leave_clips_to_saturation(graph: Graph) -> None:
    """Where only int8 products read a tensor, its conversion clips it."""
    readers, same = graph.readers(), dict[GraphTensor, GraphTensor]()
    for node in graph.nodes:
        node.inputs = {role: same.get(x, x) for role, x in node.inputs.items()}
        y, bounds = node.output, _clip_bounds(node)
        if not (bounds and y.grid and all(reader and int8_roles(reader, everywhere=False) for reader in readers[y])):
            continue
        (x,), (low, high), half_step = node.inputs.values(), y.grid.bounds, y.grid.step / 2
        if bounds[0] < low + half_step and high - half_step < bounds[1] and len(readers[x]) == 1:
            same[y], x.grid = x, y.grid
    graph.prune()
