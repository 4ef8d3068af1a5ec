"""Stand-in values for the operands that give a result its shape, where those are known only when the model runs."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx

from npusim.errors import InputError
from npusim.graph.ir import GraphTensor
from npusim.graph.onnx_node import OnnxNode
from npusim.graph.onnx_reference import evaluate

# The place of each operator's first operand that holds sizes.
_FIRST_SIZE_OPERAND = {
    "ConstantOfShape": 0, "Range": 0, "Expand": 1, "OneHot": 1, "Pad": 1, "Reshape": 1, "Resize": 3, "Slice": 1,
    "Split": 1, "Tile": 1, "TopK": 1,
}  # fmt: skip
_MOST_LENGTHS = 4096  # in one tensor


class LengthGuess(NamedTuple):
    given: int  # for the lengths that are inputs of the graph
    computed: int  # for those that it works out from its data


class AssumedLengths:
    """Gives each length in the data its guess, and follows the graph's arithmetic on it, such as a halving."""

    def __init__(
        self, guess: LengthGuess, tensors: Mapping[str, GraphTensor], inputs: Collection[str],
        numpy_type: Callable[[GraphTensor], np.dtype],
    ) -> None:  # fmt: skip
        self.guess, self._tensors, self._inputs, self._numpy_type = guess, tensors, inputs, numpy_type
        self.used: set[int] = set()  # of the guess's two numbers
        self._steps: list[tuple[onnx.NodeProto, int]] = []
        self._followed: set[str] = set()  # the outputs of those steps

    def note(self, node: onnx.NodeProto, opset: int) -> None:
        """Hear of a node that runs on the card, in the graph's order."""
        outputs = [name for name in node.output if name in self._tensors]
        is_small = all(self._tensors[name].size <= _MOST_LENGTHS for name in outputs)
        if is_small and all(map(self._may_hold_lengths, filter(None, node.input))):
            self._steps.append((node, opset))
            self._followed.update(outputs)

    def could_settle(self, node: onnx.NodeProto) -> bool:
        """Whether the node's shape depends on operands that can be assumed."""
        unknown = self._unknown_sizes(node)
        return bool(unknown) and all(self._tensors[name].size <= _MOST_LENGTHS for name in unknown)

    def operands_of(self, node: onnx.NodeProto, op: OnnxNode) -> tuple[list[GraphTensor | None], str]:
        """Return the inputs with values for those that hold sizes, and the assumption in words."""
        unknown, values, guessed = self._unknown_sizes(node), dict[str, np.ndarray](), set[int]()

        def value(name: str) -> np.ndarray:
            x, length = self._tensors[name], self.guess.given if name in self._inputs else self.guess.computed
            if name in values or x.value is not None:
                return values.get(name, np.asarray(x.value))
            guessed.add(length)
            return np.full(x.shape, length).astype(self._numpy_type(x))

        for step, opset in self._steps_towards(unknown):
            with contextlib.suppress(InputError):  # a result that cannot be worked out is guessed too
                values |= evaluate(step, opset, {name: value(name) for name in step.input if name})
        pairs = zip(node.input, op.inputs)
        operands = [replace(x, value=value(name)) if x and name in unknown else x for name, x in pairs]
        self.used |= guessed
        length = self.guess.computed if self.guess.computed in guessed else self.guess.given
        return _made_valid(op, operands), f"a length of {length}, which assumed_length can change"

    def _unknown_sizes(self, node: onnx.NodeProto) -> list[str]:
        sizes = node.input[_FIRST_SIZE_OPERAND.get(node.op_type, len(node.input)) :]
        return [name for name in sizes if name and not self._tensors[name].constant]

    def _may_hold_lengths(self, name: str) -> bool:
        x = self._tensors[name]
        if x.constant:
            return x.value is not None
        return name in self._followed or (len(x.shape) <= 1 and x.size <= _MOST_LENGTHS)

    def _steps_towards(self, names: list[str]) -> list[tuple[onnx.NodeProto, int]]:
        needed, steps = set(names), []
        for node, opset in reversed(self._steps):
            if needed.intersection(filter(None, node.output)):
                needed.update(node.input)
                steps.append((node, opset))
        return steps[::-1]


def _made_valid(op: OnnxNode, operands: list[GraphTensor | None]) -> list[GraphTensor | None]:
    """One guess for several lengths can leave a slice empty, or the parts of a split at odds with their whole."""
    if op.op_type not in ("Slice", "Split"):
        return operands
    first = operands[1]
    assert first and first.value is not None
    if op.op_type == "Slice" and operands[2] and np.array_equal(first.value, np.asarray(operands[2].value)):
        operands[1] = replace(first, value=np.zeros_like(first.value))
    if op.op_type == "Split":
        whole = op.x.shape[op.integer("axis")]
        if first.value.sum() != whole or first.value.min() < 1:
            operands[1] = replace(first, value=np.diff(np.arange(first.size + 1) * whole // first.size))
    return operands
