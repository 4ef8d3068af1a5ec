"""The graph of one step of a decoder, on one card of one stage."""

import itertools
from collections import Counter
from collections.abc import Iterator

from npusim.graph.attention_nodes import attend
from npusim.graph.batching import BatchStep
from npusim.graph.expert_nodes import run_experts
from npusim.graph.ir import Graph, GraphTensor, Node, vector_node
from npusim.graph.planning import Segment
from npusim.graph.shard import Layer, Shard
from npusim.graph.step_nodes import StepNodes
from npusim.isa.op import ceil_div


def step_graph(shard: Shard, step: BatchStep, stage: int) -> tuple[Graph, list[Segment]]:
    """The stage's first layer is built apart, and one of each kind stands for all the others of that kind."""
    nodes: list[Node] = []
    tp, _, ep, pp = shard.parallelism
    halves = _halves(step) if shard.settings.overlap and tp * ep > 1 and step.queries > 1 else [step]
    micro_batches = [_Decoder(StepNodes(shard, part, stage, number, nodes)) for number, part in enumerate(halves)]
    segments = []

    def add_segment(repeats: int, parts: list[Iterator[None]]) -> None:
        # Micro-batches take turns, each up to its next collective.
        start = len(nodes)
        list(itertools.zip_longest(*parts))
        segments.append(Segment(nodes[start:], repeats))

    add_segment(1, [part.receive() if stage else part.embed() for part in micro_batches])
    first, *others = shard.stages[stage]
    for layer, repeats in [(first, 1), *Counter(others).items()]:
        weights: dict[str, GraphTensor] = {}
        add_segment(repeats, [part.layer(layer, weights) for part in micro_batches])
    add_segment(1, [part.head() if stage == pp - 1 else part.send() for part in micro_batches])
    return Graph(nodes, [part.given for part in micro_batches], []), segments


def _halves(step: BatchStep) -> list[BatchStep]:
    tokens = step.tokens // 2
    first = step._replace(tokens=step.tokens - tokens, sampled=0)
    second = step._replace(tokens=tokens, decodes=0)
    if step.prompts > 1:
        return [first._replace(prompts=step.prompts // 2), second._replace(prompts=ceil_div(step.prompts, 2))]
    later = step.queries // 2
    return [first._replace(queries=step.queries - later, keys=step.keys - later), second._replace(queries=later)]


class _Decoder:
    """The layers of one micro-batch. The generators yield after each collective."""

    def __init__(self, nodes: StepNodes) -> None:
        self.nodes, self.shard, self.tp = nodes, nodes.shard, nodes.shard.parallelism.tp
        self.shape = (nodes.step.tokens, nodes.model.hidden_size)
        self.given: GraphTensor
        self.hidden: GraphTensor
        self.residual: GraphTensor | None = None

    def embed(self) -> Iterator[None]:
        self.given = GraphTensor("ids", self.shape[:1], "int32")
        inputs = {"x": self.nodes.weight("embed_tokens", (self.shard.vocabulary, self.shape[1])), "indices": self.given}
        self.hidden = self.nodes.emit("gather", "embed_tokens", "Gather", inputs, self.shape)
        self.nodes.collective("all_reduce", "embed_tokens", self.hidden, self.tp)
        yield

    def receive(self) -> Iterator[None]:
        """The stage before has paid for the transfer."""
        self.given = GraphTensor("received", (2, *self.shape), self.nodes.dtype)
        self.hidden, self.residual = (self.nodes.view(self.given, self.shape) for _ in range(2))
        yield

    def send(self) -> Iterator[None]:
        """Each card sends the hidden states and the residual to its counterpart in the next stage."""
        cards = tuple(self.shard.parallelism.cards(self.nodes.stage + later)[0] for later in (0, 1))
        both = GraphTensor("sent", (2, *self.shape), self.nodes.dtype)
        self.nodes.append(Node("send", "stage.send", ["Send"], {"x": both}, [], cards=cards))
        yield

    def layer(self, layer: Layer, weights: dict[str, GraphTensor]) -> Iterator[None]:
        nodes = self.nodes
        nodes.weights = weights
        self.hidden = nodes.linear(layer.output, attend(nodes, layer, self._norm("input_layernorm")))
        nodes.collective("all_reduce", "o_proj", self.hidden, self.tp)
        yield
        self._norm_output("post_self_attn_layernorm")
        x = self._norm("post_attention_layernorm")
        routed = (yield from run_experts(nodes, layer.experts, x)) if layer.experts else None
        plain = nodes.mlp(layer.mlp, x) if layer.mlp else None
        routed_is_whole = routed is not None and self.shard.parallelism.exchanges_tokens
        if plain and routed_is_whole:
            nodes.collective("all_reduce", "down_proj", plain, self.tp)
        parts = [part for part in (routed, plain) if part]
        self.hidden = nodes.vector("shared_expert_add", "Add", "add", *parts) if len(parts) > 1 else parts[0]
        if not routed_is_whole:
            nodes.collective("all_reduce", "down_proj", self.hidden, self.tp)
        yield
        self._norm_output("post_mlp_layernorm")

    def head(self) -> Iterator[None]:
        nodes, x, rows = self.nodes, self._norm("norm"), self.nodes.step.sampled
        if rows:
            logits = nodes.linear(self.shard.lm_head, nodes.view(x, (rows, x.shape[1])))
            logits = nodes.collective("all_gather", "lm_head", logits, self.tp, (rows, self.shard.vocabulary * self.tp))
            nodes.vector("sample", "ReduceMax", "reduce_max", logits, shape=(rows,), axis=-1)
        yield

    def _norm_output(self, name: str) -> None:
        if self.shard.model.family.norms_outputs:
            self.hidden = self.nodes.rms_norm(name, self.hidden)

    def _norm(self, name: str) -> GraphTensor:
        """Add the latest result to the residual, and return the normalised sum."""
        nodes = self.nodes
        if self.residual and nodes.settings.fuse_elementwise:
            inputs = [self.hidden, self.residual, nodes.weight(name, self.shape[1:])]
            outputs = [GraphTensor(name, self.shape, nodes.dtype) for _ in range(2)]
            nodes.append(vector_node(name, "AddRmsNorm", "residual_rms_norm", inputs, outputs))
            x, self.residual = outputs
            return x
        added = self.residual and nodes.vector(f"{name}.add", "Add", "add", self.hidden, self.residual)
        self.residual = added or self.hidden
        return nodes.rms_norm(name, self.residual)
