"""A model as tensors and operators, which importers build and passes rewrite."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from npusim.isa.op import ceil_div
from npusim.ops.conv import Filter
from npusim.ops.matmul.operands import Nz
from npusim.ops.vector.expression import storage_type
from npusim.runtime.arrays import HostArray

Shape = tuple[int, ...]
Attribute = float | str | tuple[float, ...] | None


class PackedMatrix(NamedTuple):
    """Says that a constant holds a matrix of this shape as NZ."""

    shape: Shape

    def wrap(self, array: HostArray) -> Nz:
        return Nz(array, self.shape)


class PackedFilter(NamedTuple):
    """Says that a constant holds OIHW weights of this shape as FRACTAL_Z."""

    shape: Shape
    groups: int
    c0: int

    def wrap(self, array: HostArray) -> Filter:
        return Filter(array, self.shape, self.groups, self.c0)


class Int8Grid(NamedTuple):
    """The integer q stands for (q - zero) * step."""

    step: float
    zero: int = 0

    @property
    def bounds(self) -> tuple[float, float]:
        return (-128 - self.zero) * self.step, (127 - self.zero) * self.step


@dataclass(eq=False)
class GraphTensor:
    name: str
    shape: Shape
    dtype: str
    constant: bool = False
    value: np.ndarray | None = None  # of a constant; a model that is only timed has no weights
    c0: int = 0  # the channels in a block of NC1HWC0, or 0 for row-major
    packing: PackedMatrix | PackedFilter | None = None
    integers: bool = False  # of weights that the model stores as int8, or of the sums of an integer product
    grid: Int8Grid | None = None  # of an activation that the model quantises with a fixed scale

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_shape(self) -> Shape:
        if not self.c0:
            return self.shape
        batch, channels, height, width = self.shape
        return batch, ceil_div(channels, self.c0), height, width, self.c0

    @property
    def size_bytes(self) -> int:
        return int(storage_type(self.dtype).bytes(math.prod(self.stored_shape)))


def derive(
    name: str, shape: Shape, dtype: str, function: Callable[..., ArrayLike], *sources: GraphTensor
) -> GraphTensor:
    """Return a constant that the compiler works out from others. It has a value if they all have."""
    values = [source.value for source in sources]
    known = all(value is not None for value in values)
    value = np.asarray(function(*values)).reshape(shape) if known else None
    return GraphTensor(name, shape, dtype, True, value, integers=sources[0].integers)


class ValueRef(NamedTuple):
    """A value inside a vector operator: its inputs are counted first, and then the results of its calls."""

    number: int


class VectorCall(NamedTuple):
    """One function of a vector operator."""

    function: str
    arguments: tuple[ValueRef | float, ...]
    keywords: tuple[tuple[str, Attribute], ...]
    dtype: str


class AiCpuWork(NamedTuple):
    reason: str  # why no kernel runs it
    elements: int
    compute: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]] | None = None  # for a check of the values


@dataclass(eq=False)
class Node:
    """`op` names an operator of the registry, which takes the inputs and the attributes.

    It may also be "vector" for `calls` that run as one kernel, "view" for a free change of shape, "ai_cpu" for what
    has no kernel, or a collective.
    """

    op: str
    name: str
    op_types: list[str]  # the model's own operators that went into it
    inputs: dict[str, GraphTensor]
    outputs: list[GraphTensor]
    attributes: dict[str, Attribute] = field(default_factory=dict)
    calls: tuple[VectorCall, ...] = ()
    micro_batch: int = 0  # these do not wait for each other's collectives
    cards: tuple[int, ...] = ()  # that take part in a collective
    on_ai_cpu: AiCpuWork | None = None
    is_free: bool = False  # the operators before it write their results where it would put them

    @property
    def output(self) -> GraphTensor:
        return self.outputs[0]

    @property
    def groups(self) -> int:
        """Those of a convolution."""
        groups = self.attributes["groups"]
        assert isinstance(groups, int)
        return groups

    @property
    def call(self) -> VectorCall | None:
        """The function of a vector operator that has just one."""
        return self.calls[0] if len(self.calls) == 1 else None

    @property
    def arguments(self) -> list[GraphTensor | float]:
        """The tensors and numbers that `call` takes."""
        inputs = list(self.inputs.values())
        return [inputs[x.number] if isinstance(x, ValueRef) else x for x in self.calls[0].arguments]


def numbered(tensors: Sequence[GraphTensor]) -> dict[str, GraphTensor]:
    """Return inputs that the operator takes in order, and not by name."""
    return {str(number): tensor for number, tensor in enumerate(tensors)}


def vector_node(
    name: str, op_type: str, function: str, arguments: Sequence[GraphTensor | float], outputs: Sequence[GraphTensor], /,
    **keywords: Attribute,
) -> Node:  # fmt: skip
    inputs = list(dict.fromkeys(x for x in arguments if isinstance(x, GraphTensor)))
    references = tuple(ValueRef(inputs.index(x)) if isinstance(x, GraphTensor) else x for x in arguments)
    call = VectorCall(function, references, tuple(keywords.items()), outputs[0].dtype)
    return Node("vector", name, [op_type], numbered(inputs), list(outputs), calls=(call,))


@dataclass
class Graph:
    """Nodes are in the order in which they run."""

    nodes: list[Node]
    inputs: list[GraphTensor]
    outputs: list[GraphTensor]

    @property
    def batch(self) -> int:
        return next((x.shape[0] for x in self.inputs if x.shape), 1)

    def readers(self) -> defaultdict[GraphTensor, list[Node | None]]:
        """None stands for the host, which reads the outputs."""
        found: defaultdict[GraphTensor, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs.values()):
                found[tensor].append(node)
        for tensor in self.outputs:
            found[tensor].append(None)
        return found

    def writers(self) -> dict[GraphTensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def prune(self) -> None:
        """Drop the nodes whose results nothing needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs.values())
                kept.append(node)
        self.nodes = kept[::-1]
