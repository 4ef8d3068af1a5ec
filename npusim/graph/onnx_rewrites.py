"""Restates ONNX nodes by others: quantised ones with Q and DQ, sequences by slices, and functions by their bodies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol, cast

import onnx
from onnx import NodeProto, helper

from npusim.graph.onnx_node import attributes_of

_RUNTIME = "com.microsoft"  # the domain of ONNX Runtime, whose quantiser writes most quantised graphs
_LIKE_ONNX = ("QuantizeLinear", "DequantizeLinear")
_ON_FLOATS = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid", "Softmax")
_KEEP_VALUES = ("Flatten", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


class _Schema(Protocol):
    """What the stubs of the onnx package leave out of OpSchema."""

    has_function: bool
    has_context_dependent_function: bool
    function_body: onnx.FunctionProto
    attributes: Mapping[str, onnx.defs.OpSchema.Attribute]

    def get_context_dependent_function(self, node: bytes, types: list[bytes], /) -> bytes: ...


def with_q_and_dq(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Give each operator on quantised tensors float operands, between a DequantizeLinear and a QuantizeLinear."""
    rewritten: list[NodeProto] = []
    factors: dict[str, Sequence[str]] = {}  # the scale and zero point of each quantised tensor that has only one
    for node in nodes:
        if node.op_type in _KEEP_VALUES and node.input[0] in factors and len(node.output) == 1:
            same = factors[node.input[0]]
            new = list(_around(node, node.op_type, [[node.input[0], *same]], same, others=node.input[1:]))
        else:
            new = list(_restated(node)) or [node]
        if new[-1].op_type == "QuantizeLinear" and not {"axis", "block_size"} & attributes_of(new[-1]).keys():
            factors[new[-1].output[0]] = new[-1].input[1:]
        rewritten += new
    return rewritten


def _restated(node: NodeProto) -> Iterator[NodeProto]:
    given, plain, attributes = list(node.input), node.op_type.removeprefix("QLinear"), attributes_of(node)
    triples = [given[start : start + 3] for start in range(0, len(given) - 2, 3)]
    if node.op_type == "QLinearMatMul" and len(given) == 8:
        yield from _around(node, plain, triples, given[6:], axes=(-2, -1))
    elif node.op_type == "QLinearConv" and len(given) >= 8:
        yield from _with_bias(node, plain, triples[:2], "".join(given[8:]), given[6:8], 0)
    elif node.domain != _RUNTIME:
        return
    elif node.op_type in _LIKE_ONNX:
        yield _renamed(node, node.op_type, given, node.output)
    elif node.op_type == "QGemm" and len(given) >= 6 and attributes.get("alpha", 1) == 1:
        yield from _with_bias(
            node, "Gemm", triples[:2], "".join(given[6:7]), given[7:], int(not attributes.get("transB"))
        )
    elif node.op_type == "QLinearConcat":
        yield from _around(node, plain, [given[start : start + 3] for start in range(2, len(given), 3)], given[:2])
    elif plain in _ON_FLOATS and plain != node.op_type and not attributes.get("channels_last"):
        count = 2 if plain in ("Add", "Mul") else 1
        yield from _around(node, plain, triples[:count], given[3 * count :])


def _with_bias(
    node: NodeProto, op_type: str, operands: list[list[str]], bias: str, result: Sequence[str], axis: int
) -> Iterator[NodeProto]:
    """The int32 bias has the product of the operands' scales."""
    scale = f"{node.output[0]}#bias_scale"
    if bias:
        yield helper.make_node("Mul", [operand[1] for operand in operands], [scale])
    yield from _around(node, op_type, operands + [[bias, scale]] * bool(bias), result, axes=(1, axis, 0))


def _around(
    node: NodeProto, op_type: str, operands: Sequence[Sequence[str]], result: Sequence[str], axes: Sequence[int] = (),
    others: Sequence[str] = (),
) -> Iterator[NodeProto]:  # fmt: skip
    """Each operand is a tensor with its scale and zero point, and `result` has those two for the output."""
    y = node.output[0]
    floats = [f"{y}#{place}" for place in range(len(operands))]
    for place, operand in enumerate(operands):
        yield helper.make_node("DequantizeLinear", operand, [floats[place]], axis=axes[place] if axes else None)
    yield _renamed(node, op_type, [*floats, *others], [f"{y}#float" if any(result) else y])
    if any(result):
        yield helper.make_node("QuantizeLinear", [f"{y}#float", *result], [y])


def _renamed(node: NodeProto, op_type: str, inputs: Sequence[str], outputs: Sequence[str]) -> NodeProto:
    new = helper.make_node(op_type, inputs, outputs, node.name or node.output[0])
    new.attribute.extend(attribute for attribute in node.attribute if attribute.name not in ("channels_last", "opset"))
    return new


def without_sequences(graph: onnx.GraphProto) -> list[NodeProto]:
    """PyTorch's split and unbind may become a sequence from which parts are only picked. Slice those directly."""
    other_uses = {name for node in graph.node if node.op_type != "SequenceAt" for name in node.input}
    other_uses |= {value.name for value in graph.output}
    splits = {n.output[0]: n for n in graph.node if n.op_type == "SplitToSequence" and n.output[0] not in other_uses}
    nodes: list[NodeProto] = []
    for node in graph.node:
        if node.op_type == "SequenceAt" and node.input[0] in splits:
            nodes += _part_of(splits[node.input[0]], node)
        elif not any(name in splits for name in node.output):
            nodes.append(node)
    return nodes


def _part_of(split: NodeProto, pick: NodeProto) -> list[NodeProto]:
    (x, *sizes), y, attributes, nodes = split.input, pick.output[0], attributes_of(split), list[NodeProto]()
    axis = cast(int, attributes.get("axis", 0))

    def add(op_type: str, *inputs: str) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"{y}#{len(nodes)}"]))
        return str(nodes[-1].output[0])

    def vector(number: int) -> str:
        value = helper.make_tensor("", onnx.TensorProto.INT64, [1], [number])
        nodes.append(helper.make_node("Constant", [], [f"{y}#{len(nodes)}"], value=value))
        return str(nodes[-1].output[0])

    if not any(sizes):
        index = add("Reshape", pick.input[1], vector(1)) if attributes.get("keepdims", 1) else pick.input[1]
        return [*nodes, helper.make_node("Gather", [x, index], [y], pick.name, axis=axis)]
    # One size stands for all parts, so the sizes are repeated until they reach this part.
    count = add("Add", add("Reshape", pick.input[1], vector(1)), vector(1))
    so_far = add("Slice", add("Tile", add("Reshape", sizes[0], vector(-1)), count), vector(0), count)
    end = add("ReduceSum", so_far)
    bounds = add("Sub", end, add("Gather", so_far, vector(-1))), end, vector(axis)
    return [*nodes, helper.make_node("Slice", [x, *bounds], [y], pick.name)]


def function_body(
    node: NodeProto, opset: int, types: Mapping[str, onnx.TypeProto]
) -> tuple[list[NodeProto], int] | None:
    """Return the nodes by which ONNX defines an operator, if it does, and their opset."""
    schema, function = cast(_Schema, onnx.defs.get_schema(node.op_type, opset)), onnx.FunctionProto()
    if schema.has_function:
        function = schema.function_body
    elif schema.has_context_dependent_function:
        given = [types.get(name, onnx.TypeProto()).SerializeToString() for name in node.input]
        function.ParseFromString(schema.get_context_dependent_function(node.SerializeToString(), given))
    if not function.node:
        return None
    prefix = node.name or next(filter(None, node.output))
    names = dict.fromkeys(function.input, "") | dict(zip(function.input, node.input)) | {"": ""}
    names |= {inner: outer for inner, outer in zip(function.output, node.output) if outer}
    defaults = {name: one.default_value for name, one in schema.attributes.items() if one.default_value.name}
    values = defaults | {attribute.name: attribute for attribute in node.attribute}
    body = []
    for inner in function.node:
        inputs, outputs = ([names.get(x, f"{prefix}/{x}") for x in listed] for listed in (inner.input, inner.output))
        body.append(helper.make_node(inner.op_type, inputs, outputs, f"{prefix}/{inner.output[0]}"))
        for attribute in inner.attribute:
            if source := values.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
                copy = body[-1].attribute.add()
                copy.CopyFrom(source)
                copy.name = attribute.name
    return body, max(entry.version for entry in function.opset_import)


def chosen_branch(node: NodeProto, condition: bool) -> list[NodeProto]:
    """Return the nodes that an If runs."""
    name = "then_branch" if condition else "else_branch"
    branch = next(attribute.g for attribute in node.attribute if attribute.name == name)
    constants = [helper.make_node("Constant", [], [stored.name], value=stored) for stored in branch.initializer]
    results = [helper.make_node("Identity", [inner.name], [outer]) for inner, outer in zip(branch.output, node.output)]
    return [*constants, *branch.node, *results]
