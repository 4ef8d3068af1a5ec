"""Stand-in values for the operands that give a result its shape, where those are known only when the model runs."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from npusim.graph.ir import GraphTensor
from npusim.graph.onnx_reference import evaluate

# The place of each operator's first operand that holds sizes.
_FIRST_SIZE_OPERAND = {
    "ConstantOfShape": 0, "Range": 0, "Expand": 1, "OneHot": 1, "Pad": 1, "Reshape": 1, "Resize": 3, "Slice": 1,
    "Split": 1, "Tile": 1, "TopK": 1,
}  # fmt: skip
_LONGEST_VECTOR = 4096  # of lengths, one for each sample


class AssumedLengths:
    """Takes each length in the data to be `length`, and follows the graph's arithmetic on it, such as a halving."""

    def __init__(self, length: int, tensors: Mapping[str, GraphTensor], element_types: Mapping[str, int]) -> None:
        self.length, self._tensors, self._element_types = length, tensors, element_types
        self.is_used = False
        self._steps: list[tuple[onnx.NodeProto, int]] = []

    def note(self, node: onnx.NodeProto, opset: int) -> None:
        """Hear of a node that runs on the card, in the graph's order."""
        if all(self._holds_lengths(name) for name in (*node.input, *node.output) if name):
            self._steps.append((node, opset))

    def operands_of(self, node: onnx.NodeProto) -> dict[str, np.ndarray]:
        """Return a value for each operand that holds sizes and is not a constant."""
        sizes = node.input[_FIRST_SIZE_OPERAND.get(node.op_type, len(node.input)) :]
        unknown = [name for name in sizes if name and not self._tensors[name].constant]
        if not unknown or any(self._tensors[name].size > _LONGEST_VECTOR for name in unknown):
            return {}
        self.is_used = True
        values: dict[str, np.ndarray] = {}
        for step, opset in self._steps_towards(unknown):
            values |= evaluate(step, opset, {name: self._value(name, values) for name in step.input if name})
        return {name: self._value(name, values) for name in unknown}

    def _holds_lengths(self, name: str) -> bool:
        x = self._tensors[name]
        return len(x.shape) <= 1 and x.size <= _LONGEST_VECTOR and (x.value is not None or not x.constant)

    def _steps_towards(self, names: list[str]) -> list[tuple[onnx.NodeProto, int]]:
        needed, steps = set(names), []
        for node, opset in reversed(self._steps):
            if needed.intersection(node.output):
                needed.update(node.input)
                steps.append((node, opset))
        return steps[::-1]

    def _value(self, name: str, computed: Mapping[str, np.ndarray]) -> np.ndarray:
        x = self._tensors[name]
        if name in computed or x.value is not None:
            return computed.get(name, np.asarray(x.value))
        return np.full(x.shape, self.length).astype(helper.tensor_dtype_to_np_dtype(self._element_types[name]))
