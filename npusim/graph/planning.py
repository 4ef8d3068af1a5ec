"""Plans the order of work and the addresses of tensors: slices of the batch, and the reuse of memory."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from npusim.graph.ir import Graph, GraphTensor, Node
from npusim.hardware import Chip
from npusim.isa.op import round_up
from npusim.ops.conv.filters import SMALL_C0

_ALIGNMENT_BYTES = 512

_L2_SHARE = 0.9  # past this, many sets are full and lose lines
_FEWEST_SLICED = 3  # nodes in a row


class Segment(NamedTuple):
    """Nodes that run once, or `repeats` times, or once for each slice of `samples` out of `batch`."""

    nodes: list[Node]
    repeats: int = 1
    samples: int = 0
    batch: int = 0


def owners(nodes: Sequence[Node]) -> dict[GraphTensor, GraphTensor]:
    """Return, for each view, the tensor whose memory it shares."""
    found: dict[GraphTensor, GraphTensor] = {}
    for node in nodes:
        if node.op == "view":
            found[node.output] = found.get(node.inputs["x"], node.inputs["x"])
    return found


def _lifetimes(graph: Graph) -> dict[GraphTensor, tuple[int, int]]:
    """Return the places of the first and the last node that need each activation's memory."""
    owner, last = owners(graph.nodes), len(graph.nodes) - 1
    uses = [(-1, graph.inputs)]
    uses += [(place, [*node.inputs.values(), *node.outputs]) for place, node in enumerate(graph.nodes)]
    spans: dict[GraphTensor, tuple[int, int]] = {}
    for place, tensors in [*uses, (last + 1, graph.outputs)]:
        for tensor in (owner.get(x, x) for x in tensors):
            if not tensor.constant:
                spans[tensor] = spans.get(tensor, (place,))[0], place
    return spans


def _is_by_image(node: Node, batch: int) -> bool:
    tensors = [*node.inputs.values(), *node.outputs]
    if not any(x.c0 for x in tensors) or node.attributes.get("axis") == 0:
        return False
    return all(x.shape[0] == batch for x in tensors if not x.constant) and (
        node.op == "conv2d" or all(x.shape[0] == 1 for x in tensors if x.constant)
    )


def _liveness(graph: Graph) -> tuple[list[int], list[int]]:
    """Return, for each node, the bytes of activations that are alive, and how many tensors outlive it."""
    live, crossing = [0] * (len(graph.nodes) + 2), [0] * (len(graph.nodes) + 2)
    for tensor, (first, last) in _lifetimes(graph).items():
        for place in range(max(first, 0), last + 1):
            live[place] += tensor.size_bytes
            crossing[place] += place < last
    return live, crossing


def _goes_with_convolutions(node: Node, writers: Mapping[GraphTensor, Node]) -> bool:
    """Whether it is one, converts their layout, or is the pooling that ATC fuses with a network's first."""
    if node.op != "max_pool2d":
        return node.op in ("conv2d", "trans_data", "aipp")
    before = writers.get(node.inputs["x"])
    return before is not None and before.op == "conv2d" and before.inputs["x"].shape[1] <= SMALL_C0


def slice_batch(graph: Graph, chip: Chip, only_convolutions: bool) -> list[Segment]:
    """Run as many images at a time through a segment of layers as keep its activations in L2.

    A segment ends only where one tensor is all that goes on, so a residual block is never cut.
    With `only_convolutions`, a block that has other work takes the whole batch.
    """
    batch, writers = graph.batch, graph.writers()
    room = chip.l2.size_bytes * _L2_SHARE
    live, crossing = _liveness(graph)
    segments: list[Segment] = []
    block: list[Node] = []
    fitting, is_worthwhile = batch, False
    for place, node in enumerate(graph.nodes):
        block.append(node)
        weights = sum(x.size_bytes for x in node.inputs.values() if x.constant)
        can_slice = _is_by_image(node, batch) and (not only_convolutions or _goes_with_convolutions(node, writers))
        fitting = min(fitting, int((room - weights) * batch // max(live[place], 1)) if can_slice else 0)
        if crossing[place] <= 1 or node is graph.nodes[-1]:
            samples = 1 << fitting.bit_length() - 1 if 0 < fitting < batch else 0
            is_worthwhile |= 0 < 2 * fitting <= batch  # a batch that nearly fits finds most of its data in L2 anyway
            if segments and segments[-1].samples == samples:
                segments[-1].nodes.extend(block)
            else:
                segments.append(Segment(block, 1, samples, batch))
            block, fitting = [], batch
    return _without_short_slices(segments) if is_worthwhile else [Segment(graph.nodes)]


def _without_short_slices(segments: Sequence[Segment]) -> list[Segment]:
    """A segment's input and output leave L2, so a short one joins a sliced neighbour or takes the whole batch."""
    joined: list[Segment] = []
    for segment in segments:
        last = joined[-1] if joined else None
        if last and last.samples and segment.samples and min(len(last.nodes), len(segment.nodes)) < _FEWEST_SLICED:
            joined[-1] = last._replace(nodes=last.nodes + segment.nodes, samples=min(last.samples, segment.samples))
        else:
            joined.append(segment)
    return [part._replace(samples=0) if len(part.nodes) < _FEWEST_SLICED else part for part in joined]


class _Buffer(NamedTuple):
    """The memory that an activation needs, from the node at `first` to that at `last`."""

    tensor: GraphTensor
    size_bytes: int
    first: int
    last: int
    within_slice: bool = False  # it holds one slice of the batch at a time


def _buffers(graph: Graph, segments: Sequence[Segment]) -> Iterator[_Buffer]:
    starts = [0, *itertools.accumulate(len(segment.nodes) for segment in segments)]
    sliced = {
        place: (segment, start, stop - 1)
        for segment, start, stop in zip(segments, starts, starts[1:])
        if segment.samples
        for place in range(start, stop)
    }
    for tensor, (first, last) in _lifetimes(graph).items():
        if first in sliced and last <= sliced[first][2]:
            segment = sliced[first][0]
            yield _Buffer(tensor, tensor.size_bytes // segment.batch * segment.samples, first, last, within_slice=True)
        else:  # every slice needs it
            first = sliced[first][1] if first in sliced else first
            last = sliced[last][2] if last in sliced else last
            yield _Buffer(tensor, tensor.size_bytes, first, last)


class MemoryPlan:
    """Addresses for all tensors. Activations come first, from zero; constants lie beyond the peak."""

    def __init__(self, graph: Graph, segments: Sequence[Segment], reuse: bool) -> None:
        self._owner = owners(graph.nodes)
        self._addresses: dict[GraphTensor, int] = {}
        self.peak_bytes = self.constant_bytes = 0
        buffers = sorted(_buffers(graph, segments), key=lambda buffer: buffer.first)
        self._within_slice = {buffer.tensor for buffer in buffers if buffer.within_slice}
        self._place_activations(buffers, reuse)
        for tensor in dict.fromkeys(x for node in graph.nodes for x in node.inputs.values() if x.constant):
            self._addresses[tensor] = self.peak_bytes + self.constant_bytes
            self.constant_bytes += round_up(tensor.size_bytes, _ALIGNMENT_BYTES)

    def _place_activations(self, buffers: Sequence[_Buffer], reuse: bool) -> None:
        taken: list[tuple[int, int, int]] = []  # start, stop, and the last node that needs it
        for buffer in buffers:
            taken = [entry for entry in taken if entry[2] >= buffer.first]
            size = round_up(buffer.size_bytes, _ALIGNMENT_BYTES)
            address = self._addresses[buffer.tensor] = _first_gap(taken, size) if reuse else self.peak_bytes
            bisect.insort(taken, (address, address + size, buffer.last))
            self.peak_bytes = max(self.peak_bytes, address + size)

    def span(self, tensor: GraphTensor, first: int = 0, samples: int = 0) -> tuple[int, int]:
        """Return where a tensor starts and stops, or so many samples of it."""
        owner = self._owner.get(tensor, tensor)
        start, size = self._addresses[owner], tensor.size_bytes
        if samples and not tensor.constant:
            each = size // tensor.shape[0]
            start, size = start + each * first * (owner not in self._within_slice), each * samples
        return start, start + size

    def outlasts_slice(self, tensor: GraphTensor) -> bool:
        return not tensor.constant and self._owner.get(tensor, tensor) not in self._within_slice


def _first_gap(taken: Sequence[tuple[int, int, int]], size: int) -> int:
    address = 0
    for start, stop, _ in taken:
        if start - address >= size:
            break
        address = stop
    return address
