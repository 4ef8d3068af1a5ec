"""Passes that join operators, so that a result goes on to the next without a trip through memory."""

import itertools
import math
from collections.abc import Callable

from npusim.graph.folding import add_bias, fold_leading_norms, fold_pads, has_fixed_floats, per_channel
from npusim.graph.ir import Graph, GraphTensor, Node, ValueRef, derive, numbered, vector_node
from npusim.ops.conv.convolution import ACTIVATIONS as CONV_ACTIVATIONS
from npusim.ops.matmul import fractal
from npusim.ops.matmul.epilogue import ACTIVATIONS

_MAX_INPUTS, _MAX_CALLS = 8, 32  # of a fused kernel: each needs room in UB


def recognise_activations(graph: Graph) -> None:
    """Exporters spell GELU out with Erf, and SiLU with Sigmoid. Put them together again."""
    patterns = _Patterns(graph)
    for place, node in enumerate(graph.nodes):
        if x := patterns.silu_input(node.output):
            graph.nodes[place] = vector_node(node.name, "Silu", "silu", [x], node.outputs)
        elif x := patterns.hard_swish_input(node.output):
            graph.nodes[place] = vector_node(node.name, "HardSwish", "hard_swish", [x], node.outputs)
        elif x := patterns.gelu_input(node.output):
            graph.nodes[place] = vector_node(node.name, "Gelu", "gelu", [x], node.outputs, approximate="none")
    graph.prune()


class _Patterns:
    """Looks back from a tensor at the calls that made it."""

    def __init__(self, graph: Graph) -> None:
        self._writers = graph.writers()

    def silu_input(self, y: GraphTensor) -> GraphTensor | None:
        """Return x, if y is x * sigmoid(x)."""
        for x, gate in itertools.permutations(self._arguments(y, "mul"), 2):
            if isinstance(x, GraphTensor) and self._arguments(gate, "sigmoid") == [x]:
                return x
        return None

    def hard_swish_input(self, y: GraphTensor) -> GraphTensor | None:
        for x, gate in itertools.permutations(self._arguments(y, "mul"), 2):
            arguments = self._arguments(gate, "hard_sigmoid")
            if arguments[2:] == [0.5] and _tensor_times(arguments[:2], 1 / 6) is x and isinstance(x, GraphTensor):
                return x
        return None

    def gelu_input(self, y: GraphTensor) -> GraphTensor | None:
        """Return x, if y is x * 0.5 * (1 + erf(x * sqrt(0.5))) in any order."""
        factors = self._factors(y, depth=2)
        for gate in factors:
            terms, rest = self._arguments(gate, "add"), [factor for factor in factors if factor is not gate]
            x = _tensor_times(rest, 0.5)
            if x is None or 1 not in terms:
                continue
            for scaled in (inner for term in terms for inner in self._arguments(term, "erf")):
                if _tensor_times(self._factors(scaled, depth=1), math.sqrt(0.5)) is x:
                    return x
        return None

    def _arguments(self, value: GraphTensor | float, function: str) -> list[GraphTensor | float]:
        node = self._writers.get(value) if isinstance(value, GraphTensor) else None
        return node.arguments if node and node.call and node.call.function == function else []

    def _factors(self, value: GraphTensor | float, depth: int) -> list[GraphTensor | float]:
        pair = self._arguments(value, "mul") if depth else []
        return [factor for part in pair for factor in self._factors(part, depth - 1)] or [value]


def _tensor_times(factors: list[GraphTensor | float], number: float) -> GraphTensor | None:
    """Return the tensor, if the factors are one tensor and about this number."""
    for x, other in itertools.permutations(factors) if len(factors) == 2 else ():
        if isinstance(x, GraphTensor) and isinstance(other, float) and abs(other - number) < 1e-3:
            return x
    return None


def use_half_maths(graph: Graph) -> None:
    """Compute softmax and layer norm in float16, but for their sums."""
    for node in graph.nodes:
        if node.call and node.call.function in ("softmax", "layer_norm"):
            node.calls = (node.call._replace(function=f"half_{node.call.function}"),)


def fuse_convolutions(graph: Graph) -> None:
    """Fold pads and batch norms into the convolutions, and take a residual and an activation into the epilogue."""
    fold_pads(graph)
    _fuse_epilogues(graph, "conv2d", _into_conv)
    fold_leading_norms(graph)
    graph.prune()


def drop_copies(graph: Graph) -> None:
    """Remove the views that change nothing, which would stand between operators that can fuse."""
    same: dict[GraphTensor, GraphTensor] = {}
    writers, readers = graph.writers(), graph.readers()
    for node in graph.nodes:
        node.inputs = {role: same.get(x, x) for role, x in node.inputs.items()}
        if node.op == "view" and node.output not in graph.outputs:
            x = node.inputs["x"]
            origin = writers[x].inputs["x"] if x in writers and writers[x].op == "view" else x
            if alike := [one for one in (origin, x) if one.shape == node.output.shape]:
                same[node.output] = alike[0]
                if len(readers[alike[0]]) == 1:  # so that it is found among the reference's values
                    alike[0].name = node.output.name if alike[0] in writers else alike[0].name
    graph.prune()


def fuse_matmuls(graph: Graph) -> None:
    """Take a bias, an activation and a residual into the epilogue."""
    _fuse_epilogues(graph, "matmul", _into_matmul)
    _fuse_epilogues(graph, "fractal_matmul", _into_matmul)


def _fuse_epilogues(graph: Graph, op: str, absorb: Callable[[Node, str, list[GraphTensor | float]], bool]) -> None:
    """A fused node runs where its last part did, by when any residual is there."""
    readers = graph.readers()
    places = {node: place for place, node in enumerate(graph.nodes)}
    for node in [node for node in graph.nodes if node.op == op and "float" in node.output.dtype]:
        while len(readers[node.output]) == 1 and (after := readers[node.output][0]) in places:
            assert after
            call = after.call
            if not call or (after.output.shape, after.output.dtype) != (node.output.shape, node.output.dtype):
                break
            others = [x for x in after.arguments if x is not node.output]
            leads = after.arguments[0] is node.output or call.function in ("add", "mul")
            # An epilogue's GELU has the tanh form, which only float32 can tell from the exact one.
            if ("approximate", "none") in call.keywords and call.dtype == "float32":
                break
            if not leads or len(others) + 1 != len(call.arguments) or not absorb(node, call.function, others):
                break
            node.outputs, node.op_types, places[node] = after.outputs, node.op_types + after.op_types, places.pop(after)
    graph.nodes = sorted(places, key=places.__getitem__)


def _take_residual(node: Node, function: str, others: list[GraphTensor | float]) -> bool:
    residual = others[0] if function == "add" else None
    if not isinstance(residual, GraphTensor) or residual.shape != node.output.shape or "residual" in node.inputs:
        return False
    node.inputs["residual"] = residual
    return True


def _into_conv(node: Node, function: str, others: list[GraphTensor | float]) -> bool:
    if "activation" in node.attributes:
        return False
    numbers = (0.0, 6.0) if function == "relu6" else tuple(x for x in others if not isinstance(x, GraphTensor))
    if function in (*CONV_ACTIVATIONS, "relu6") and len(numbers) >= len(others):
        node.attributes["activation"] = "clip" if function == "relu6" else function
        if numbers:
            node.attributes |= {"negative_slope": numbers[0]} if function == "leaky_relu" else {"bounds": numbers}
        return True
    vectors = [vector for x in others if (vector := per_channel(node, x, 1))]
    folds = function in ("add", "mul", "affine") and len(vectors) == len(others) and has_fixed_floats(node)
    if not folds or "residual" in node.inputs:
        return _take_residual(node, function, others)
    for role in node.inputs.keys() & ({"w", "bias"} if function != "add" else ()):
        x = node.inputs[role]
        node.inputs[role] = derive(x.name, x.shape, x.dtype, lambda value, by: (value.T * by).T, x, vectors[0])
    if function != "mul":
        add_bias(node, vectors[-1])
    return True


def _into_matmul(node: Node, function: str, others: list[GraphTensor | float]) -> bool:
    bare = "activation" not in node.attributes and "residual" not in node.inputs
    general = node.op == "matmul"
    if bare and function in (ACTIVATIONS if general else fractal.ACTIVATIONS) and not others:
        node.attributes["activation"] = function
        return True
    if bare and function == "add" and (shift := per_channel(node, others[0], -1)):
        add_bias(node, shift)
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
        # Huawei's compiler keeps a global pooling apart.
        pools = dict(node.calls[0].keywords).get("axis") == (2, 3) and node.output.shape[2:] == (1, 1)
        if (
            group
            and not pools
            and len(node.outputs) == 1
            and len(group) < _MAX_CALLS
            and len(_outer([node, *group])) <= _MAX_INPUTS
        ):
            reduced = any("axis" in dict(member.call.keywords) for member in group if member.call)
            of_a_row = node.output.shape[-1:] == (1,) and node.output.shape[-2:] != (1, 1)
            if max(sizes) >= group[-1].output.size or reduced or of_a_row:
                group.insert(0, node)
                group_of[node] = group
        group_of.setdefault(node, [node])
    graph.nodes = [
        _joined(group_of[node]) if len(group_of.get(node, ())) > 1 else node
        for node in graph.nodes
        if node not in group_of or group_of[node][-1] is node
    ]


def _outer(members: list[Node]) -> list[GraphTensor]:
    inner = {member.output for member in members}
    return list(dict.fromkeys(x for member in members for x in member.inputs.values() if x not in inner))


def _joined(members: list[Node]) -> Node:
    inputs = _outer(members)
    values = inputs + [member.output for member in members]
    calls = []
    for member in members:
        arguments = tuple(ValueRef(values.index(x)) if isinstance(x, GraphTensor) else x for x in member.arguments)
        calls.append(member.calls[0]._replace(arguments=arguments))
    op_types = [op_type for member in members for op_type in member.op_types]
    return Node("vector", members[0].name, op_types, numbered(inputs), members[-1].outputs, calls=tuple(calls))
