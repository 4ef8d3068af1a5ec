"""The graph of one step of a decoder, on one card of a tensor-parallel group."""

import itertools
from collections.abc import Iterator

from npusim.errors import InputError
from npusim.graph.batching import BatchStep
from npusim.graph.config import Architecture
from npusim.graph.ir import Attribute, Graph, Node, Shape, Tensor, vector_node
from npusim.graph.planning import Segment
from npusim.graph.settings import ServingSettings
from npusim.isa.dtypes import DataType
from npusim.isa.op import ceil_div


class Shard:
    """One card's share of the model. Key heads are copied where there are fewer than cards."""

    def __init__(self, model: Architecture, settings: ServingSettings) -> None:
        self.model, self.settings, tp = model, settings, settings.tp
        if model.num_attention_heads % tp or (model.key_heads % tp and tp % model.key_heads):
            raise InputError(
                f"tp={tp} cannot share out {model.num_attention_heads} query heads and {model.key_heads} key heads"
            )
        self.heads, self.key_heads = model.num_attention_heads // tp, max(1, model.key_heads // tp)
        dense = model.shared_expert_intermediate_size if model.num_experts else model.intermediate_size
        self.mlp, self.expert_mlp = ceil_div(dense, tp), ceil_div(model.moe_intermediate_size, tp)
        self.vocabulary = ceil_div(model.vocab_size, tp)

    @property
    def weight_bytes(self) -> int:
        model, wide = self.model, DataType(self.settings.float_type)
        columns = 2 * (self.heads + self.key_heads) * model.head_size + 3 * (
            self.mlp + model.num_experts * self.expert_mlp
        )
        layer = DataType(self.settings.dtype).bytes(columns) + wide.bytes(2 + model.num_experts)
        tables = wide.bytes(self.vocabulary * (1 if model.tie_word_embeddings else 2) + 1)
        return int(model.hidden_size * (model.num_hidden_layers * layer + tables))

    @property
    def cache_bytes_per_token(self) -> int:
        return 2 * 2 * self.model.num_hidden_layers * self.key_heads * self.model.head_size


def step_graph(shard: Shard, step: BatchStep) -> tuple[Graph, list[Segment]]:
    """The first layer is built apart, and the second stands for all others."""
    nodes: list[Node] = []
    halves = _halves(step) if shard.settings.overlap and shard.settings.tp > 1 and step.queries > 1 else [step]
    micro_batches = [_MicroBatch(shard, part, number, nodes) for number, part in enumerate(halves)]
    segments, others = [], shard.model.num_hidden_layers - 1

    def add_segment(repeats: int, parts: list[Iterator[None]]) -> None:
        # Micro-batches take turns, each up to its next collective.
        start = len(nodes)
        list(itertools.zip_longest(*parts))
        segments.append(Segment(nodes[start:], repeats))

    add_segment(1, [part.embed() for part in micro_batches])
    for repeats in (1, others) if others else (1,):
        weights: dict[str, Tensor] = {}
        add_segment(repeats, [part.layer(weights) for part in micro_batches])
    add_segment(1, [part.head() for part in micro_batches])
    return Graph(nodes, [part.ids for part in micro_batches], []), segments


def _halves(step: BatchStep) -> list[BatchStep]:
    tokens = step.tokens // 2
    first = step._replace(tokens=step.tokens - tokens, sampled=0)
    second = step._replace(tokens=tokens, decodes=0)
    if step.prompts > 1:
        return [first._replace(prompts=step.prompts // 2), second._replace(prompts=ceil_div(step.prompts, 2))]
    later = step.queries // 2
    return [first._replace(queries=step.queries - later, keys=step.keys - later), second._replace(queries=later)]


class _MicroBatch:
    """Builds the nodes of one micro-batch. The generators yield after each collective."""

    def __init__(self, shard: Shard, step: BatchStep, number: int, nodes: list[Node]) -> None:
        self.shard, self.model, self.settings, self.step = shard, shard.model, shard.settings, step
        self.number, self.nodes, self.dtype = number, nodes, shard.settings.float_type
        self.ids = Tensor("ids", (step.tokens,), "int32")
        self.weights: dict[str, Tensor] = {}
        self.hidden: Tensor
        self.residual: Tensor | None = None

    def embed(self) -> Iterator[None]:
        table = self._weight("embed_tokens", (self.shard.vocabulary, self.model.hidden_size))
        shape = (self.step.tokens, self.model.hidden_size)
        self.hidden = self._emit("gather", "embed_tokens", "Gather", {"x": table, "indices": self.ids}, shape)
        self._all_reduce("embed_tokens")
        yield

    def layer(self, weights: dict[str, Tensor]) -> Iterator[None]:
        self.weights = weights
        self.hidden = self._linear("o_proj", self._attention(self._norm("input_layernorm")), self.model.hidden_size)
        self._all_reduce("o_proj")
        yield
        x = self._norm("post_attention_layernorm")
        parts = [self._experts(x)] if self.model.num_experts else []
        if self.shard.mlp:
            gated = self._swiglu("act_fn", self._linear("gate_up_proj", x, 2 * self.shard.mlp))
            parts.append(self._linear("down_proj", gated, self.model.hidden_size))
        self.hidden = self._vector("shared_expert_add", "Add", "add", *parts) if len(parts) > 1 else parts[0]
        self._all_reduce("down_proj")
        yield

    def head(self) -> Iterator[None]:
        x, rows = self._norm("norm"), self.step.sampled
        if rows:
            logits = self._linear("lm_head", self._view(x, (rows, x.shape[1])), self.shard.vocabulary, quantised=False)
            if self.settings.tp > 1:
                whole = (rows, self.shard.vocabulary * self.settings.tp)
                logits = self._emit("all_gather", "lm_head.all_gather", "AllGather", {"x": logits}, whole)
            self._vector("sample", "ReduceMax", "reduce_max", logits, shape=(rows,), axis=-1)
        yield

    def _attention(self, x: Tensor) -> Tensor:
        shard, step, size, tokens = self.shard, self.step, self.model.head_size, self.step.tokens
        rotated, width = shard.heads + shard.key_heads, (shard.heads + 2 * shard.key_heads) * size
        biased = self.model.attention_bias or self.model.model_type.startswith("qwen2")
        qkv = self._linear("qkv_proj", x, width, biased)
        qk = self._columns("split_qk", "Slice", qkv, 0, rotated * size, (tokens, rotated, size))
        if self.model.model_type.startswith("qwen3"):
            qk = self._vector("qk_norm", "RmsNorm", "rms_norm", qk, self._weight("qk_norm", (size,)))
        angles = [self._weight(name, (tokens, 1, size)) for name in ("cos", "sin")]
        qk = self._vector("rotary_emb", "RotaryEmbedding", "rotary_embedding", qk, *angles)
        self._columns("write_kv_cache", "ReshapeAndCache", qkv, shard.heads * size, 2 * shard.key_heads * size)
        kinds = [("prefill", step.prompts, step.queries, step.keys), ("decode", step.decodes, 1, step.context)]
        results = []
        for name, requests, queries, keys in (kind for kind in kinds if kind[1]):
            inputs = {"q": self._view(qk, (requests, queries, shard.heads, size))} | {
                role: Tensor("kv_cache", (requests, keys, shard.key_heads, size), self.dtype, True) for role in "kv"
            }
            how = {"causal": True} if name == "prefill" else {"paged": True}
            shape = (tokens, shard.heads * size)
            results.append(self._emit("flash_attention", f"{name}_attention", "FlashAttention", inputs, shape, **how))
        return results[0]

    def _experts(self, x: Tensor) -> Tensor:
        """Tokens choose their experts independently and evenly."""
        model, (tokens, hidden) = self.model, x.shape
        experts, chosen = model.num_experts, model.num_experts_per_tok
        rows, active = tokens * chosen, round(experts * (1 - (1 - chosen / experts) ** tokens))
        groups = tuple(rows // active + (group < rows % active) for group in range(active))
        scores = self._vector("router", "Softmax", "softmax", self._linear("gate", x, experts, quantised=False))
        order = self._weight("order", (rows,), "int32")
        x = self._emit("gather", "dispatch", "Gather", {"x": x, "indices": order}, (rows, hidden))
        x = self._swiglu(
            "experts.act_fn", self._linear("experts.gate_up_proj", x, 2 * self.shard.expert_mlp, groups=groups)
        )
        x = self._linear("experts.down_proj", x, hidden, groups=groups)
        operands = self._view(x, (tokens, chosen, hidden)), self._view(scores, (tokens, chosen, 1))
        return self._vector("combine", "Combine", "weighted_sum", *operands, shape=(tokens, hidden))

    def _linear(
        self, name: str, x: Tensor, columns: int, biased: bool = False, quantised: bool = True,
        groups: tuple[int, ...] = (),
    ) -> Tensor:  # fmt: skip
        (rows, depth), inputs = x.shape, {"a": x}
        stacked = (len(groups),) * bool(groups)
        if quantised and self.settings.dtype == "int8":
            outputs = [Tensor(name, x.shape, "int8"), Tensor(name, (rows,), "float32")]
            self._append(vector_node(f"{name}.quantize", "DynamicQuant", "dynamic_quant", [x], outputs))
            scale = self._weight(f"{name}.scale", (*stacked, columns), "float32")
            inputs = {"a": outputs[0], "token_scale": outputs[1], "scale": scale}
        inputs["b"] = self._weight(name, (*stacked, columns, depth), inputs["a"].dtype)
        bias = self._weight(f"{name}.bias", (columns,), "float32")
        if biased and self.settings.fuse_matmul:
            inputs["bias"] = bias
        how: dict[str, Attribute] = {"transpose_b": True, "out_dtype": self.dtype, "group_sizes": groups or None}
        y = self._emit("matmul", name, "GroupedMatmul" if groups else "MatMul", inputs, (rows, columns), **how)
        return self._vector(f"{name}.bias", "Add", "add", y, bias) if biased and "bias" not in inputs else y

    def _norm(self, name: str) -> Tensor:
        gamma = self._weight(name, (self.model.hidden_size,))
        if self.residual and self.settings.fuse_elementwise:
            outputs = [Tensor(name, self.hidden.shape, self.dtype) for _ in range(2)]
            self._append(
                vector_node(name, "AddRmsNorm", "residual_rms_norm", [self.hidden, self.residual, gamma], outputs)
            )
            x, self.residual = outputs
            return x
        added = self.residual and self._vector(f"{name}.add", "Add", "add", self.hidden, self.residual)
        self.residual = added or self.hidden
        return self._vector(name, "RmsNorm", "rms_norm", self.residual, gamma)

    def _swiglu(self, name: str, x: Tensor) -> Tensor:
        rows, half = x.shape[0], x.shape[1] // 2
        if self.settings.fuse_elementwise:
            return self._vector(name, "SwiGlu", "swiglu", x, shape=(rows, half))
        gate, value = (self._columns(f"{name}.split", "Slice", x, start, half) for start in (0, half))
        return self._vector(f"{name}.mul", "Mul", "mul", self._vector(name, "Silu", "silu", gate), value)

    def _all_reduce(self, name: str) -> None:
        if self.settings.tp > 1:
            self._append(Node("all_reduce", f"{name}.all_reduce", ["AllReduce"], {"x": self.hidden}, []))

    def _columns(self, name: str, op_type: str, x: Tensor, start: int, count: int, shape: Shape = ()) -> Tensor:
        where: dict[str, Attribute] = {"shape": (x.shape[0], count), "strides": (x.shape[1], 1), "offset": start}
        y = Tensor(name, shape or (x.shape[0], count), self.dtype)
        return self._append(Node("as_strided", name, [op_type], {"x": x}, [y], where)).output

    def _view(self, x: Tensor, shape: Shape) -> Tensor:
        return self._emit("view", x.name, "Reshape", {"x": x}, shape)

    def _weight(self, name: str, shape: Shape, dtype: str = "") -> Tensor:
        return self.weights.setdefault(f"{name}{shape}", Tensor(name, shape, dtype or self.dtype, True))

    def _vector(
        self, name: str, op_type: str, function: str, *inputs: Tensor, shape: Shape = (), **keywords: Attribute
    ) -> Tensor:
        y = Tensor(name, shape or inputs[0].shape, self.dtype)
        return self._append(vector_node(name, op_type, function, inputs, [y], **keywords)).output

    def _emit(
        self, op: str, name: str, op_type: str, inputs: dict[str, Tensor], shape: Shape, /, **attributes: Attribute
    ) -> Tensor:
        return self._append(Node(op, name, [op_type], inputs, [Tensor(name, shape, self.dtype)], attributes)).output

    def _append(self, node: Node) -> Node:
        node.micro_batch = self.number
        self.nodes.append(node)
        return node
