"""Times a planned graph: each distinct operator is simulated once, and then redispatched on the streams of a card."""

import contextlib
import functools
import gc
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npusim.errors import InputError
from npusim.graph.ir import AiCpuWork, GraphTensor, Node, Shape
from npusim.graph.launch import launch_sample
from npusim.graph.planning import MemoryPlan, Segment
from npusim.graph.residency import L2Residency, L2State
from npusim.graph.settings import OnnxSettings, Settings
from npusim.hardware import Chip
from npusim.hardware.system import System
from npusim.ops.timing import OperatorTime, Preload, other_data, time_operator
from npusim.ops.vector.expression import storage_type
from npusim.result.run import Run
from npusim.runtime import media
from npusim.runtime.ai_cpu import submit_ai_cpu
from npusim.runtime.arrays import Placeholder
from npusim.runtime.streams import Activity, Event, Stream
from npusim.system.cluster import Cluster
from npusim.system.collectives.communicator import Communicator

COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send")
_KEPT_OPERATORS = 500  # from one model to the next; each takes up to a few MiB
_RARE_SHARE = 0.1  # of an operator's calls
_STREAMING_L2S = 2  # an operator streams its inputs if they would fill L2 so many times
_LINE_ELEMENTS = 512  # where a copy starts matters only within a line of L2
_WALKED_SLICES = 2  # the first finds the weights cold, and the second stands for the rest


class NodeTask(NamedTuple):
    node: Node
    timed: OperatorTime | None  # None unless it is a kernel
    on_ai_cpu: AiCpuWork | None = None
    samples: int = 0  # of a slice of the batch


@dataclass(eq=False)
class TimedStep:
    """One pass through a graph, from time zero. Steps that share a simulation are the same object."""

    phase: str
    tasks: list[tuple[NodeTask, list[Activity]]]
    activities: list[Activity]  # those of the tasks, and the host's
    time_us: float


class Round(NamedTuple):
    """One run of a segment's nodes, which stands for `repeats` in a row."""

    nodes: list[tuple[Node, L2State]]
    samples: int
    repeats: int


def _shape(tensor: GraphTensor, samples: int) -> Shape:
    return (samples, *tensor.stored_shape[1:]) if samples and not tensor.constant else tensor.stored_shape


def signature(node: Node, samples: int = 0) -> Hashable:
    """Return all that an operator's time depends on, apart from the chip and what L2 holds."""
    inputs = tuple((role, _shape(x, samples), x.dtype, x.packing) for role, x in node.inputs.items())
    attributes = node.attributes
    if isinstance(offset := attributes.get("offset"), int):
        attributes = attributes | {"offset": offset % _LINE_ELEMENTS}
    return node.op, inputs, tuple(attributes.items()), node.calls, len(node.outputs)


def _shared_states(rounds: Sequence[Round], l2_bytes: int) -> dict[tuple[Hashable, L2State], L2State]:
    """Return the state in which to time each operator that finds a state. A rare one gives way to its commonest."""
    calls: defaultdict[Hashable, Counter[L2State]] = defaultdict(Counter)
    streaming = set()
    for visits, samples, count in rounds:
        for node, found in visits:
            calls[operator := signature(node, samples)][found] += count
            if not samples and sum(x.size_bytes for x in node.inputs.values()) > _STREAMING_L2S * l2_bytes:
                streaming.add(operator)
    shared = {}
    for operator, counts in calls.items():
        for state, count in counts.items():
            chosen = state if count > _RARE_SHARE * counts.total() else counts.most_common(1)[0][0]
            shared[operator, state] = _with_mean_dirty_share(chosen, counts) if operator in streaming else chosen
    return shared


def _with_mean_dirty_share(state: L2State, counts: Counter[L2State]) -> L2State:
    """Writing dirty data back adds little to a long stream, and in proportion, so one run serves for all amounts."""
    return state._replace(dirty=round(sum(other.dirty * count for other, count in counts.items()) / counts.total(), 1))


class SimulatedOperators:
    """Lets models that run one after another, as the points of a sweep do, share the operators of the latest chip."""

    def __init__(self) -> None:
        self._chip: Chip | None = None
        self._times: dict[Hashable, OperatorTime] = {}

    def on(self, chip: Chip) -> dict[Hashable, OperatorTime]:
        kept = list(self._times.items())[-_KEPT_OPERATORS:] if chip == self._chip else []
        self._chip, self._times = chip, dict(kept)
        return self._times


class GraphTimer:
    """In an ONNX graph, an operator whose kernel refuses its operands runs on the AI CPU."""

    def __init__(self, system: System, settings: Settings, earlier: SimulatedOperators | None = None) -> None:
        self.system, self.chip, self.settings = system, system.chip, settings
        self._falls_back = isinstance(settings, OnnxSettings)
        self._fixed_shapes = isinstance(settings, OnnxSettings) and settings.mode == "graph"
        self._simulated = earlier.on(self.chip) if earlier else {}
        self._samples: dict[Hashable, Run] = {}

    def rounds(self, segments: Sequence[Segment], memory: MemoryPlan, warm: bool = False) -> list[Round]:
        """With `warm`, L2 starts as a pass through the same graph leaves it."""
        cache = L2Residency(self.chip)
        for _ in range(1 + warm):
            rounds = [found for segment in segments for found in self._walk(segment, memory, cache)]
        return rounds

    def tasks(self, graphs: Sequence[tuple[Sequence[Round], int]]) -> list[list[NodeTask]]:
        """Return the tasks of each graph, given its rounds and how often it runs."""
        weighted = [one._replace(repeats=one.repeats * runs) for rounds, runs in graphs for one in rounds]
        states = _shared_states(weighted, self.chip.l2.size_bytes)

        def of_round(one: Round) -> list[NodeTask]:
            return [
                self._task(node, one.samples, states[signature(node, one.samples), l2])
                for node, l2 in one.nodes
                if not node.is_free
            ]

        return [[task for one in rounds for task in of_round(one) * one.repeats] for rounds, _ in graphs]

    def _walk(self, segment: Segment, memory: MemoryPlan, cache: L2Residency) -> Iterator[Round]:
        """Pass a segment through the cache, and yield each round that differs in what its nodes find there."""
        nodes = [node for node in segment.nodes if node.op != "view"]

        def visit(first: int, samples: int) -> list[tuple[Node, L2State]]:
            visits = []
            for node in nodes:
                reads, writes = (
                    [memory.span(x, first, samples) for x in xs] for xs in (node.inputs.values(), node.outputs)
                )
                found = cache.run(reads, writes)
                visits.append((node, found if self.settings.reuse_l2 else L2State((False,) * len(reads), 0)))
            return visits

        if not segment.samples:
            yield Round(visit(0, 0), 0, segment.repeats)
            return
        (whole, rest), size = divmod(segment.batch, segment.samples), segment.samples
        walked = min(whole, _WALKED_SLICES)
        for number in range(walked):
            yield Round(visit(number * size, size), size, 1 if number + 1 < walked else whole - number)
        if skipped := (whole - walked) * size:
            edges = ([x for node in nodes for x in node.inputs.values()], [x for node in nodes for x in node.outputs])
            cache.run(
                *([memory.span(x, walked * size, skipped) for x in xs if memory.outlasts_slice(x)] for xs in edges)
            )
        if rest:
            yield Round(visit(whole * size, rest), rest, 1)

    def _task(self, node: Node, samples: int, found: L2State) -> NodeTask:
        if node.op in COLLECTIVES or node.on_ai_cpu or node.op == "aipp":
            return NodeTask(node, None, node.on_ai_cpu, samples)
        inputs = tuple((role, _shape(x, samples), x.dtype) for role, x in node.inputs.items())
        # Whether a bias is in L2 matters too little to be worth another simulation.
        present = tuple(here and len(x.shape) > 1 for here, x in zip(found.inputs, node.inputs.values()))
        key = signature(node, samples), present, found.dirty, self._fixed_shapes
        if key not in self._simulated:
            try:
                self._simulated[key] = self._simulate(node, inputs, L2State(present, found.dirty))
            except InputError as refusal:
                if not self._falls_back:
                    raise
                elements = max(math.prod(_shape(x, samples)) for x in (*node.inputs.values(), *node.outputs))
                return NodeTask(node, None, AiCpuWork(f"its kernel refuses {refusal}", elements))
            gc.collect(0)  # only what this simulation left behind
        return NodeTask(node, self._simulated[key])

    def _simulate(self, node: Node, inputs: Sequence[tuple[str, Shape, str]], found: L2State) -> OperatorTime:
        arrays = {role: Placeholder(shape, storage_type(dtype)) for role, shape, dtype in inputs}
        l2 = [Preload(array) for array, here in zip(arrays.values(), found.inputs) if here]
        if found.dirty:
            l2.insert(0, other_data(self.chip, found.dirty))
        launch = functools.partial(launch_sample, node, arrays)
        name = "+".join(node.op_types)
        return time_operator(name, launch, self.chip, l2, samples=self._samples, fixed_shapes=self._fixed_shapes)

    def dispatch(self, phase: str, tasks: Sequence[NodeTask], host_us: float = 0) -> TimedStep:
        """Dispatch the tasks, after `host_us` of the host's own work, and wait for them."""
        cluster = Cluster(self.system, like_cards=True)
        device, group_of = cluster.devices[0], functools.cache(cluster.communicator)
        compute = device.stream("compute")
        links = device.stream("collectives") if any(task.node.op in COLLECTIVES for task in tasks) else compute
        pending: dict[int, Event] = {}
        dispatched = []
        if host_us:
            device.host_work(host_us, "schedule and sample")
        eager = self.settings.mode == "eager"
        with contextlib.nullcontext() if eager else cluster.graph():
            for task in tasks:
                node = task.node
                if eager:
                    device.host_work(self.system.host.framework_op_us, node.name)
                if task.on_ai_cpu:
                    dispatched.append((task, [submit_ai_cpu(compute, node.name, task.on_ai_cpu.elements)]))
                    continue
                if node.op == "aipp":
                    images, _, height, width = node.output.shape
                    dispatched.append((task, [media.aipp(compute, (width, height), task.samples or images)]))
                    continue
                if task.timed is None:
                    links.wait(compute.record())
                    _communicate(node, group_of, links)
                    pending[node.micro_batch] = links.record()
                    dispatched.append((task, cluster.activities[-1:]))
                    continue
                if node.micro_batch in pending:
                    compute.wait(pending.pop(node.micro_batch))
                dispatched.append((task, _replay(compute, task.timed, node.name)))
        return TimedStep(phase, dispatched, cluster.activities, cluster.time_us)


def _communicate(node: Node, group_of: Callable[[tuple[int, ...]], Communicator], links: Stream) -> None:
    group, array = group_of(node.cards), Placeholder(node.inputs["x"].shape, node.inputs["x"].dtype)
    if node.op == "send":
        group.send(array, 0, 1, links)
    else:
        group.call(node.op, array, links, "direct" if node.attributes.get("direct") else None)


def _replay(stream: Stream, timed: OperatorTime, name: str) -> list[Activity]:
    return stream.replay(timed.run, name) if timed.sample.repeats == 1 else [stream.hold(name, timed.time_us)]
