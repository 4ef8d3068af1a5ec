"""One node of an ONNX graph as its converter sees it: its tensors and attributes, and ways to append nodes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from npusim.graph.ir import Attribute, Node, Tensor, derive, vector_node

OnnxAttribute = float | bytes | Sequence[float]
_LARGEST = {"float16": 65504.0, "int32": 2**31 - 1}


class UnsupportedVariant(Exception):
    """A variant of an operator that cannot be run. The message follows the operator's name."""


@dataclass
class OnnxNode:
    name: str
    op_type: str
    opset: int
    inputs: list[Tensor | None]  # None where an optional one is left out
    outputs: list[Tensor]
    attributes: Mapping[str, OnnxAttribute]
    nodes: list[Node]  # of the graph so far

    @property
    def given(self) -> list[Tensor]:
        return [x for x in self.inputs if x]

    @property
    def x(self) -> Tensor:
        return self.given[0]

    @property
    def y(self) -> Tensor:
        return self.outputs[0]

    def optional(self, place: int) -> Tensor | None:
        return self.inputs[place] if place < len(self.inputs) else None

    def _numbers(self, name: str, place: int | None) -> list[float] | None:
        """Return an attribute, which later opsets may have moved to the input at `place`."""
        tensor = None if place is None else self.optional(place)
        if tensor and tensor.value is None:
            raise UnsupportedVariant(f"whose '{name}' is not a constant")
        value = tensor.value if tensor else self.attributes.get(name)
        return None if value is None else np.ravel(value).tolist()

    def integers(self, name: str, default: Sequence[int] = (), place: int | None = None) -> tuple[int, ...]:
        numbers = self._numbers(name, place)
        return tuple(default if numbers is None else map(int, numbers))

    def number(self, name: str, default: float, place: int | None = None) -> float:
        return (self._numbers(name, place) or [default])[0]

    def integer(self, name: str, default: int = 0) -> int:
        return int(self.number(name, default))

    def text(self, name: str, default: str = "") -> str:
        value = self.attributes.get(name)
        return value.decode(errors="replace") if isinstance(value, bytes) else default

    def attribute(self, name: str) -> Attribute:
        value = self.attributes[name]
        return self.text(name) if isinstance(value, bytes) else tuple(value) if isinstance(value, Sequence) else value

    def temporary(self, shape: Sequence[int]) -> Tensor:
        return Tensor(f"{self.y.name}#{len(self.nodes)}", tuple(shape), self.y.dtype)

    def emit(
        self, op: str, inputs: Mapping[str, Tensor | None], y: Tensor | None = None, /, **attributes: Attribute
    ) -> Tensor:
        given = {role: tensor for role, tensor in inputs.items() if tensor}
        self.nodes.append(Node(op, self.name, [self.op_type], given, [y or self.y], attributes))
        return y or self.y

    def vector(
        self, function: str, arguments: Sequence[Tensor | float], y: Tensor | None = None, /, **keywords: Attribute
    ) -> Tensor:
        """Constants of one element become numbers, which instructions take directly."""
        rank = max(len(x.shape) for x in arguments if isinstance(x, Tensor) and not x.constant)
        given = [_as_number(x) if isinstance(x, Tensor) and len(x.shape) <= rank else x for x in arguments]
        self.nodes.append(vector_node(self.name, self.op_type, function, given, [y or self.y], **keywords))
        return y or self.y

    def view(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.shape == tuple(shape):
            return x
        if x.constant:
            return derive(x.name, tuple(shape), x.dtype, np.asarray, x)
        return self.emit("view", {"x": x}, Tensor(f"{x.name}#{len(self.nodes)}", tuple(shape), x.dtype))

    def as_shape(self, shape: Sequence[int], make: Callable[[Tensor], Tensor]) -> None:
        """Let `make` write the output as if it had another shape."""
        y = self.y if self.y.shape == tuple(shape) else self.temporary(shape)
        make(y)
        if y is not self.y:
            self.emit("view", {"x": y})

    def strided(self, y: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> None:
        self.emit("as_strided", {"x": self.x}, y, shape=tuple(shape), strides=tuple(strides), offset=offset)


def saturated(value: float, dtype: str) -> float:
    """Masks and open bounds are written with the largest float32, which a narrower type cannot hold."""
    largest = _LARGEST.get(dtype, math.inf)
    return min(max(value, -largest), largest)


def _as_number(x: Tensor) -> Tensor | float:
    if x.size != 1 or x.value is None:
        return x
    value = x.value.item()
    return int(value) if isinstance(value, bool) else saturated(value, x.dtype)
