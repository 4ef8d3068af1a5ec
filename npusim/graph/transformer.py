"""The graph of one step of a decoder, on one card of a tensor-parallel group."""

import itertools
from collections import Counter
from collections.abc import Iterator

from npusim.graph.batching import BatchStep
from npusim.graph.config import ACTIVATIONS
from npusim.graph.ir import Attribute, Graph, GraphTensor, Node, PackedMatrix, Shape, vector_node
from npusim.graph.planning import Segment
from npusim.graph.schemes import Scheme
from npusim.graph.shard import Layer, Linear, Mlp, Shard
from npusim.isa.dtypes import DataType
from npusim.isa.op import ceil_div
from npusim.ops.matmul.operands import Nz


def step_graph(shard: Shard, step: BatchStep) -> tuple[Graph, list[Segment]]:
    """The first layer is built apart, and one of each kind stands for all the others of that kind."""
    nodes: list[Node] = []
    halves = _halves(step) if shard.settings.overlap and shard.settings.tp > 1 and step.queries > 1 else [step]
    micro_batches = [_MicroBatch(shard, part, number, nodes) for number, part in enumerate(halves)]
    segments = []

    def add_segment(repeats: int, parts: list[Iterator[None]]) -> None:
        # Micro-batches take turns, each up to its next collective.
        start = len(nodes)
        list(itertools.zip_longest(*parts))
        segments.append(Segment(nodes[start:], repeats))

    add_segment(1, [part.embed() for part in micro_batches])
    for layer, repeats in [(shard.layers[0], 1), *Counter(shard.layers[1:]).items()]:
        weights: dict[str, GraphTensor] = {}
        add_segment(repeats, [part.layer(layer, weights) for part in micro_batches])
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
        self.ids = GraphTensor("ids", (step.tokens,), "int32")
        self.weights: dict[str, GraphTensor] = {}
        self.hidden: GraphTensor
        self.residual: GraphTensor | None = None

    def embed(self) -> Iterator[None]:
        table = self._weight("embed_tokens", (self.shard.vocabulary, self.model.hidden_size))
        shape = (self.step.tokens, self.model.hidden_size)
        self.hidden = self._emit("gather", "embed_tokens", "Gather", {"x": table, "indices": self.ids}, shape)
        self._all_reduce("embed_tokens")
        yield

    def layer(self, layer: Layer, weights: dict[str, GraphTensor]) -> Iterator[None]:
        self.weights = weights
        qkv = self._linear(layer.qkv, self._norm("input_layernorm"))
        self.hidden = self._linear(layer.output, self._attention(qkv, layer.window))
        self._all_reduce("o_proj")
        yield
        x = self._norm("post_attention_layernorm")
        parts = [self._experts(layer.experts, x)] if layer.experts else []
        if layer.mlp:
            parts.append(self._mlp(layer.mlp, x))
        self.hidden = self._vector("shared_expert_add", "Add", "add", *parts) if len(parts) > 1 else parts[0]
        self._all_reduce("down_proj")
        yield

    def head(self) -> Iterator[None]:
        x, rows = self._norm("norm"), self.step.sampled
        if rows:
            logits = self._linear(self.shard.lm_head, self._view(x, (rows, x.shape[1])))
            if self.settings.tp > 1:
                whole = (rows, self.shard.vocabulary * self.settings.tp)
                logits = self._emit("all_gather", "lm_head.all_gather", "AllGather", {"x": logits}, whole)
            self._vector("sample", "ReduceMax", "reduce_max", logits, shape=(rows,), axis=-1)
        yield

    def _attention(self, qkv: GraphTensor, window: int | None) -> GraphTensor:
        shard, step, size, tokens = self.shard, self.step, self.model.head_size, self.step.tokens
        rotated = shard.heads + shard.key_heads
        qk = self._columns("split_qk", "Slice", qkv, 0, rotated * size, (tokens, rotated, size))
        if self.model.family.qk_norm:
            qk = self._vector("qk_norm", "RmsNorm", "rms_norm", qk, self._weight("qk_norm", (size,)))
        angles = [self._weight(name, (tokens, 1, size)) for name in ("cos", "sin")]
        qk = self._vector("rotary_emb", "RotaryEmbedding", "rotary_embedding", qk, *angles)
        self._columns("write_kv_cache", "ReshapeAndCache", qkv, shard.heads * size, 2 * shard.key_heads * size)
        kinds = [("prefill", step.prompts, step.queries, step.keys), ("decode", step.decodes, 1, step.context)]
        results = []
        for name, requests, queries, keys in (kind for kind in kinds if kind[1]):
            how: dict[str, Attribute] = {"causal": True} if name == "prefill" else {"paged": True}
            if window:
                keys = min(keys, window + queries - 1)  # the cache has dropped the others
            if window and window < keys:
                how["window"] = window
            inputs = {"q": self._view(qk, (requests, queries, shard.heads, size))} | {
                role: GraphTensor("kv_cache", (requests, keys, shard.key_heads, size), self.dtype, True)
                for role in "kv"
            }
            shape = (tokens, shard.heads * size)
            results.append(self._emit("flash_attention", f"{name}_attention", "FlashAttention", inputs, shape, **how))
        return results[0]

    def _experts(self, mlp: Mlp, x: GraphTensor) -> GraphTensor:
        """Tokens choose their experts independently and evenly."""
        model, (tokens, hidden) = self.model, x.shape
        experts, chosen = model.num_experts, model.num_experts_per_tok
        rows, active = tokens * chosen, round(experts * (1 - (1 - chosen / experts) ** tokens))
        groups = tuple(rows // active + (group < rows % active) for group in range(active))
        scores = self._vector("router", "Softmax", "softmax", self._linear(self.shard.router, x))
        order = self._weight("order", (rows,), "int32")
        x = self._emit("gather", "dispatch", "Gather", {"x": x, "indices": order}, (rows, hidden))
        x = self._mlp(mlp, x, groups)
        operands = self._view(x, (tokens, chosen, hidden)), self._view(scores, (tokens, chosen, 1))
        return self._vector("combine", "Combine", "weighted_sum", *operands, shape=(tokens, hidden))

    def _mlp(self, mlp: Mlp, x: GraphTensor, groups: tuple[int, ...] = ()) -> GraphTensor:
        x = self._gate("experts.act_fn" if groups else "act_fn", self._linear(mlp.gate_up, x, groups))
        return self._linear(mlp.down, x, groups)

    def _linear(self, linear: Linear, x: GraphTensor, groups: tuple[int, ...] = ()) -> GraphTensor:
        """`groups` has the rows of each expert that is in use. The weights of the others are not read."""
        name, scheme = linear.name, linear.scheme
        if scheme and scheme.activations == "mixed":
            scheme = scheme._replace(activations="dynamic" if self.step.prompts else "static")
        op = self.shard.operator(linear, x.shape[0])
        stored = self.shard.stored(linear._replace(scheme=scheme, experts=len(groups)), op)
        if op == "digit_matmul":
            b = stored["b"]
            b.shape, b.packing = Nz.stored_shape(b.shape, DataType(b.dtype).per_block), PackedMatrix(b.shape)
        inputs = {role: self.weights.setdefault(f"{name}.{role}{y.shape}", y) for role, y in stored.items()}
        inputs = self._activations(name, scheme, x) | inputs
        how: dict[str, Attribute] = {"group_sizes": groups} if groups else {}
        if op == "matmul":
            how |= {"transpose_b": True, "out_dtype": self.dtype}
        elif scheme and scheme.group_size:
            how["scale_rows"] = scheme.group_size
        static = scheme is not None and scheme.activations == "static"
        fuses_bias = op == "matmul" and (self.settings.fuse_matmul or static)
        bias = None if fuses_bias else inputs.pop("bias", None)
        y = self._emit(op, name, "GroupedMatmul" if groups else "MatMul", inputs, (x.shape[0], linear.columns), **how)
        return self._vector(f"{name}.bias", "Add", "add", y, bias) if bias else y

    def _activations(self, name: str, scheme: Scheme | None, x: GraphTensor) -> dict[str, GraphTensor]:
        """Return the operands that a product takes in place of x."""
        rows, depth = x.shape
        if scheme is None or scheme.activations == "float":
            if scheme and scheme.reordered:
                inputs = {"x": x, "indices": self._weight(f"{name}.order", (depth,), "int32")}
                x = self._emit("gather", f"{name}.reorder", "Gather", inputs, x.shape, axis=1)
            return {"a": x}
        a, token_scale = GraphTensor(name, x.shape, "int8"), GraphTensor(name, (rows,), "float32")
        if scheme.activations == "static":
            factors = [self._weight(f"{name}.input_{role}", (depth,)) for role in ("scale", "offset")]
            self._append(vector_node(f"{name}.quantize", "AscendQuant", "quantize", [x, *factors], [a]))
            return {"a": a}
        self._append(vector_node(f"{name}.quantize", "DynamicQuant", "dynamic_quant", [x], [a, token_scale]))
        return {"a": a, "token_scale": token_scale}

    def _norm(self, name: str) -> GraphTensor:
        gamma = self._weight(name, (self.model.hidden_size,))
        if self.residual and self.settings.fuse_elementwise:
            outputs = [GraphTensor(name, self.hidden.shape, self.dtype) for _ in range(2)]
            self._append(
                vector_node(name, "AddRmsNorm", "residual_rms_norm", [self.hidden, self.residual, gamma], outputs)
            )
            x, self.residual = outputs
            return x
        added = self.residual and self._vector(f"{name}.add", "Add", "add", self.hidden, self.residual)
        self.residual = added or self.hidden
        return self._vector(name, "RmsNorm", "rms_norm", self.residual, gamma)

    def _gate(self, name: str, x: GraphTensor) -> GraphTensor:
        """The first half of the columns, after the activation, multiplies the second."""
        rows, half = x.shape[0], x.shape[1] // 2
        function, keywords = ACTIVATIONS[self.model.hidden_act]
        if self.settings.fuse_elementwise and function == "silu":
            return self._vector(name, "SwiGlu", "swiglu", x, shape=(rows, half))
        gate, value = (self._columns(f"{name}.split", "Slice", x, start, half) for start in (0, half))
        gate = self._vector(name, function.title().replace("_", ""), function, gate, shape=gate.shape, **keywords)
        return self._vector(f"{name}.mul", "Mul", "mul", gate, value)

    def _all_reduce(self, name: str) -> None:
        if self.settings.tp > 1:
            self._append(Node("all_reduce", f"{name}.all_reduce", ["AllReduce"], {"x": self.hidden}, []))

    def _columns(
        self, name: str, op_type: str, x: GraphTensor, start: int, count: int, shape: Shape = ()
    ) -> GraphTensor:
        where: dict[str, Attribute] = {"shape": (x.shape[0], count), "strides": (x.shape[1], 1), "offset": start}
        y = GraphTensor(name, shape or (x.shape[0], count), self.dtype)
        return self._append(Node("as_strided", name, [op_type], {"x": x}, [y], where)).output

    def _view(self, x: GraphTensor, shape: Shape) -> GraphTensor:
        return self._emit("view", x.name, "Reshape", {"x": x}, shape)

    def _weight(self, name: str, shape: Shape, dtype: str = "") -> GraphTensor:
        return self.weights.setdefault(f"{name}{shape}", GraphTensor(name, shape, dtype or self.dtype, True))

    def _vector(
        self, name: str, op_type: str, function: str, *inputs: GraphTensor, shape: Shape = (), **keywords: Attribute
    ) -> GraphTensor:
        y = GraphTensor(name, shape or inputs[0].shape, self.dtype)
        return self._append(vector_node(name, op_type, function, inputs, [y], **keywords)).output

    def _emit(
        self, op: str, name: str, op_type: str, inputs: dict[str, GraphTensor], shape: Shape, /, **attributes: Attribute
    ) -> GraphTensor:
        return self._append(
            Node(op, name, [op_type], inputs, [GraphTensor(name, shape, self.dtype)], attributes)
        ).output

    def _append(self, node: Node) -> Node:
        node.micro_batch = self.number
        self.nodes.append(node)
        return node
