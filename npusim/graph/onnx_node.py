"""One node of an ONNX graph as its converter sees it: its tensors and attributes, and ways to append nodes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto, helper

from npusim.graph.ir import Attribute, GraphTensor, Node, derive, vector_node

OnnxAttribute = float | bytes | Sequence[float]
_LARGEST = {"float16": 65504.0, "int32": 2**31 - 1}


class UnsupportedVariant(Exception):
    """A variant of an operator that no kernel runs, so it goes to the AI CPU. The message follows its name."""


class RefusedVariant(Exception):
    """A variant that is invalid, or has no one meaning in inference."""


@dataclass
class OnnxNode:
    name: str
    op_type: str
    opset: int
    inputs: list[GraphTensor | None]  # None where an optional one is left out
    outputs: list[GraphTensor]
    attributes: Mapping[str, OnnxAttribute]
    nodes: list[Node]  # of the graph so far
    float_type: str = "float32"
    read: set[str] = field(default_factory=set)  # the attributes that were asked for
    used: list[GraphTensor | None] = field(default_factory=list)  # the outputs by place, with None for the unread

    @property
    def given(self) -> list[GraphTensor]:
        return [x for x in self.inputs if x]

    @property
    def x(self) -> GraphTensor:
        return self.given[0]

    @property
    def y(self) -> GraphTensor:
        return self.outputs[0]

    def optional(self, place: int) -> GraphTensor | None:
        return self.inputs[place] if place < len(self.inputs) else None

    def output(self, place: int) -> GraphTensor | None:
        return self.used[place] if place < len(self.used) else None

    def numbers(self, name: str, place: int | None = None) -> list[float] | None:
        """Return an attribute, which later opsets may have moved to the input at `place`."""
        self.read.add(name)
        tensor = None if place is None else self.optional(place)
        if tensor and tensor.value is None:
            raise UnsupportedVariant(f"whose '{name}' is not a constant")
        value = tensor.value if tensor else self.attributes.get(name)
        return None if value is None else np.ravel(value).tolist()

    def integers(self, name: str, default: Sequence[int] = (), place: int | None = None) -> tuple[int, ...]:
        numbers = self.numbers(name, place)
        return tuple(default if numbers is None else map(int, numbers))

    def number(self, name: str, default: float, place: int | None = None) -> float:
        return (self.numbers(name, place) or [default])[0]

    def integer(self, name: str, default: int = 0) -> int:
        return int(self.number(name, default))

    def text(self, name: str, default: str = "") -> str:
        self.read.add(name)
        value = self.attributes.get(name)
        return value.decode(errors="replace") if isinstance(value, bytes) else default

    def attribute(self, name: str) -> Attribute:
        self.read.add(name)
        value = self.attributes[name]
        return self.text(name) if isinstance(value, bytes) else tuple(value) if isinstance(value, Sequence) else value

    def temporary(self, shape: Sequence[int], dtype: str = "") -> GraphTensor:
        return GraphTensor(f"{self.y.name}#{len(self.nodes)}", tuple(shape), dtype or self.y.dtype)

    def emit(
        self,
        op: str,
        inputs: Mapping[str, GraphTensor | None],
        y: GraphTensor | None = None,
        /,
        **attributes: Attribute,
    ) -> GraphTensor:
        given = {role: tensor for role, tensor in inputs.items() if tensor}
        self.nodes.append(Node(op, self.name, [self.op_type], given, [y or self.y], attributes))
        return y or self.y

    def vector(
        self,
        function: str,
        arguments: Sequence[GraphTensor | float],
        y: GraphTensor | None = None,
        /,
        **keywords: Attribute,
    ) -> GraphTensor:
        """Constants of one element become numbers, which instructions take directly."""
        rank = max(len(x.shape) for x in arguments if isinstance(x, GraphTensor) and not x.constant)
        given = [_as_number(x) if isinstance(x, GraphTensor) and len(x.shape) <= rank else x for x in arguments]
        self.nodes.append(vector_node(self.name, self.op_type, function, given, [y or self.y], **keywords))
        return y or self.y

    def view(self, x: GraphTensor, shape: Sequence[int]) -> GraphTensor:
        if x.shape == tuple(shape):
            return x
        if x.constant:
            return derive(x.name, tuple(shape), x.dtype, np.asarray, x)
        return self.emit("view", {"x": x}, GraphTensor(f"{x.name}#{len(self.nodes)}", tuple(shape), x.dtype))

    def constant(self, value: np.ndarray, dtype: str = "") -> GraphTensor:
        return GraphTensor(f"{self.name}#{len(self.nodes)}#constant", value.shape, dtype or self.y.dtype, True, value)

    def transposed(self, x: GraphTensor, perm: Sequence[int]) -> GraphTensor:
        shape, moved = tuple(x.shape[axis] for axis in perm), [axis for axis in perm if x.shape[axis] > 1]
        if moved == sorted(moved):
            return self.view(x, shape)
        if x.constant:
            return derive(x.name, shape, x.dtype, lambda value: value.transpose(perm), x)
        return self.emit("transpose", {"x": x}, self.temporary(shape, x.dtype), perm=tuple(perm))

    def as_shape(self, shape: Sequence[int], make: Callable[[GraphTensor], GraphTensor]) -> None:
        """Let `make` write the output as if it had another shape."""
        y = self.y if self.y.shape == tuple(shape) else self.temporary(shape)
        make(y)
        if y is not self.y:
            self.emit("view", {"x": y})

    def strided(
        self, x: GraphTensor, y: GraphTensor, shape: Sequence[int], strides: Sequence[int], offset: int = 0
    ) -> GraphTensor:
        return self.emit("as_strided", {"x": x}, y, shape=tuple(shape), strides=tuple(strides), offset=offset)


Converter = Callable[[OnnxNode], None]
"""Appends nodes that end in the operator's outputs."""


def attributes_of(node: NodeProto) -> dict[str, OnnxAttribute]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def broadcasts_as_numpy(op: OnnxNode) -> bool:
    """Before opset 7, an attribute could say where the second operand's axes start."""
    trailing = len(op.x.shape) - len(op.given[1].shape)
    return op.integer("axis", trailing) == trailing


def softmax_axes(op: OnnxNode) -> tuple[int, ...]:
    """Before opset 13, all axes from the given one on count as one."""
    rank, flattens = len(op.x.shape), op.opset < 13
    axis = op.integer("axis", 1 if flattens else -1)
    if not -rank <= axis < rank:
        raise RefusedVariant(f"along axis {axis} of {rank}")
    return tuple(range(axis % rank, rank)) if flattens else (axis % rank,)


def saturated(value: float, dtype: str) -> float:
    """Masks and open bounds are written with the largest float32, which a narrower type cannot hold."""
    largest = _LARGEST.get(dtype, math.inf)
    return min(max(value, -largest), largest)


def _as_number(x: GraphTensor) -> GraphTensor | float:
    if x.size != 1 or x.value is None or x.dtype == "bool":
        return x
    value: float = x.value.item()
    return saturated(value, x.dtype) if math.isfinite(value) else value
