"""Passes that join operators, so that a result goes on to the next without a trip through memory."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.graph.ir import Call, Graph, Node, Slot, Tensor, derive, numbered, vector_node
from npusim.ops.matmul import fractal
from npusim.ops.matmul.epilogue import ACTIVATIONS

_MAX_INPUTS, _MAX_CALLS = 8, 32  # of a fused kernel: each needs room in UB


def recognise_activations(graph: Graph) -> None:
    """Exporters spell GELU out with Erf, and SiLU with Sigmoid. Put them together again."""
    writers = graph.writers()

    def arguments(value: Any, function: str) -> list[Any]:
        node = writers.get(value)
        return node.arguments if node and node.call and node.call.function == function else []

    def factors(value: Any, depth: int = 2) -> list[Any]:
        pair = arguments(value, "mul") if depth else []
        return [factor for part in pair for factor in factors(part, depth - 1)] or [value]

    def is_product(parts: list[Any], x: Tensor, number: float) -> bool:
        others = [part for part in parts if part is not x]
        return len(parts) == 2 == len(others) + 1 and isinstance(others[0], float) and abs(others[0] - number) < 1e-3

    def gelu_of(parts: list[Any]) -> Tensor | None:
        for gate in parts:
            terms, rest = arguments(gate, "add"), [part for part in parts if part is not gate]
            for scaled in (inner for term in terms if 1 in terms for inner in arguments(term, "erf")):
                for x in (part for part in rest if isinstance(part, Tensor)):
                    if is_product(rest, x, 0.5) and is_product(factors(scaled, 1), x, math.sqrt(0.5)):
                        return x
        return None

    for place, node in enumerate(graph.nodes):
        if pair := arguments(node.output, "mul"):
            gated = [x for x, gate in (pair, pair[::-1]) if arguments(gate, "sigmoid") == [x]]
            if gated:
                graph.nodes[place] = vector_node(node.name, "Silu", "silu", gated[:1], node.outputs)
            elif x := gelu_of(factors(node.output)):
                graph.nodes[place] = vector_node(node.name, "Gelu", "gelu", [x], node.outputs, approximate="none")
    graph.prune()


def use_half_maths(graph: Graph) -> None:
    """Compute softmax and layer norm in float16, but for their sums."""
    for node in graph.nodes:
        if node.call and node.call.function in ("softmax", "layer_norm"):
            node.calls = (node.call._replace(function=f"half_{node.call.function}"),)


def fuse_convolutions(graph: Graph) -> None:
    """Fold batch norms into the weights, and take a residual and an activation into the epilogue."""
    _fuse_epilogues(graph, "conv2d", _into_conv)


def fuse_matmuls(graph: Graph) -> None:
    """Take a bias, an activation and a residual into the epilogue."""
    _fuse_epilogues(graph, "matmul", _into_matmul)
    _fuse_epilogues(graph, "fractal_matmul", _into_matmul)


def _fuse_epilogues(graph: Graph, op: str, absorb: Callable[[Node, str, list[Any]], bool]) -> None:
    """A fused node runs where its last part did, by when any residual is there."""
    readers = graph.readers()
    places = {node: place for place, node in enumerate(graph.nodes)}
    for node in [node for node in graph.nodes if node.op == op]:
        while len(readers[node.output]) == 1 and (after := readers[node.output][0]) in places:
            assert after
            call = after.call
            if not call or (after.output.shape, after.output.dtype) != (node.output.shape, node.output.dtype):
                break
            others = [x for x in after.arguments if x is not node.output]
            leads = after.arguments[0] is node.output or call.function in ("add", "mul")
            if not leads or len(others) + 1 != len(call.arguments) or not absorb(node, call.function, others):
                break
            node.outputs, node.kinds, places[node] = after.outputs, node.kinds + after.kinds, places.pop(after)
    graph.nodes = sorted(places, key=places.__getitem__)


def _per_channel(node: Node, x: Any, axis: int) -> Tensor | None:
    """Return `x` as a vector, if it is a constant that varies only along this axis of the result."""
    shape = node.output.shape
    if not isinstance(x, Tensor):
        x = Tensor(node.name, (), node.output.dtype, True, np.array(x, np.float32))
    sizes = (1,) * (len(shape) - len(x.shape)) + x.shape
    if not x.constant or sizes[axis] != x.size:
        return None
    return derive(x.name, (shape[axis],), x.dtype, lambda value: np.resize(value, shape[axis]), x)


def _add_bias(node: Node, shift: Tensor) -> None:
    bias = node.inputs.get("bias")
    node.inputs["bias"] = derive(bias.name, bias.shape, bias.dtype, operator.add, bias, shift) if bias else shift


def _take_residual(node: Node, function: str, others: list[Any]) -> bool:
    fits = function == "add" and isinstance(others[0], Tensor) and others[0].shape == node.output.shape
    if not fits or "residual" in node.inputs:
        return False
    node.inputs["residual"] = others[0]
    return True


def _into_conv(node: Node, function: str, others: list[Any]) -> bool:
    if "activation" in node.attributes:
        return False
    if function in ("relu", "leaky_relu"):
        node.attributes |= {"activation": function} | dict(zip(["negative_slope"], others))
        return True
    vectors: list[Any] = [_per_channel(node, x, 1) for x in others]
    if function not in ("add", "mul", "affine") or not all(vectors) or "residual" in node.inputs:
        return _take_residual(node, function, others)
    for role in node.inputs.keys() & ({"w", "bias"} if function != "add" else ()):
        x = node.inputs[role]
        node.inputs[role] = derive(x.name, x.shape, x.dtype, lambda value, by: (value.T * by).T, x, vectors[0])
    if function != "mul":
        _add_bias(node, vectors[-1])
    return True


def _into_matmul(node: Node, function: str, others: list[Any]) -> bool:
    bare = "activation" not in node.attributes and "residual" not in node.inputs
    general = node.op == "matmul"
    if bare and function in (ACTIVATIONS if general else fractal.ACTIVATIONS) and not others:
        node.attributes["activation"] = function
        return True
    if bare and function == "add" and (shift := _per_channel(node, others[0], -1)):
        _add_bias(node, shift)
        return True
    return general and _take_residual(node, function, others)


def fuse_elementwise(graph: Graph) -> None:
    """Let a vector operator compute those of its inputs that nothing else reads."""
    readers = graph.readers()
    group_of: dict[Node | None, list[Node]] = {}
    for node in reversed(graph.nodes):
        if node.op != "vector":
            continue
        groups = [group_of.get(reader) for reader in readers[node.output]]
        group = groups[0] if groups and all(other is groups[0] for other in groups) else None
        # A smaller result would be computed again for each place that it is broadcast to, unless it is a row's own.
        sizes = [x.size for x in node.inputs.values()] + [node.output.size]
        if group and len(node.outputs) == 1 and len(group) < _MAX_CALLS and len(_outer([node, *group])) <= _MAX_INPUTS:
            reduced = any("axis" in dict(member.call.keywords) for member in group if member.call)
            if max(sizes) >= group[-1].output.size or reduced or node.output.shape[-1:] == (1,):
                group.insert(0, node)
                group_of[node] = group
        group_of.setdefault(node, [node])
    graph.nodes = [
        _joined(group_of[node]) if len(group_of.get(node, ())) > 1 else node
        for node in graph.nodes
        if node not in group_of or group_of[node][-1] is node
    ]


def _outer(members: list[Node]) -> list[Tensor]:
    inner = {member.output for member in members}
    return list(dict.fromkeys(x for member in members for x in member.inputs.values() if x not in inner))


def _joined(members: list[Node]) -> Node:
    inputs = _outer(members)
    slots = {tensor: Slot(number) for number, tensor in enumerate(inputs + [member.output for member in members])}
    calls: list[Call] = [
        member.calls[0]._replace(arguments=tuple(slots.get(x, x) for x in member.arguments)) for member in members
    ]
    kinds = [kind for member in members for kind in member.kinds]
    return Node("vector", members[0].name, kinds, numbered(inputs), members[-1].outputs, calls=tuple(calls))
