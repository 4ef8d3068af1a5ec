"""The nodes of a layer's attention, from its projections to the heads' results."""

from npusim.graph.ir import Attribute, GraphTensor, Node
from npusim.graph.shard import LatentProjections, Layer, Linear
from npusim.graph.step_nodes import StepNodes


def attend(nodes: StepNodes, layer: Layer, x: GraphTensor) -> GraphTensor:
    if isinstance(layer.qkv, Linear):
        y = _grouped_attention(nodes, nodes.linear(layer.qkv, x), layer.window)
    else:
        y = _latent_attention(nodes, layer.qkv, x, layer.window)
    y.shape = (nodes.step.tokens, layer.output.depth)  # the prefill and the decode of a step fill one tensor
    return y


def _grouped_attention(nodes: StepNodes, qkv: GraphTensor, window: int | None) -> GraphTensor:
    shard, step, size, tokens = nodes.shard, nodes.step, nodes.model.head_size, nodes.step.tokens
    rotated = shard.heads + shard.key_heads
    qk = nodes.columns("split_qk", "Slice", qkv, 0, rotated * size, (tokens, rotated, size))
    if nodes.model.use_qk_norm:
        qk = nodes.rms_norm("qk_norm", qk)
    qk = _rotate(nodes, "rotary_emb", qk)
    _write_cache(nodes, *(nodes.view(x, (tokens, shard.key_heads * size)) for x in (qk, qkv)))
    results = []
    if step.prompts:
        keys = _cached_keys(step.keys, step.queries, window)
        k, v = (_cache((step.prompts, keys, shard.key_heads, size), nodes.dtype) for _ in range(2))
        results.append(_prefill(nodes, nodes.view(qk, (step.prompts, step.queries, shard.heads, size)), k, v, window))
    if step.decodes:
        q = _as_cached(nodes, "decode_attention", nodes.view(qk, (step.decodes, 1, shard.heads, size)))
        shape = (step.decodes, _cached_keys(step.context, 1, window), shard.key_heads, size)
        inputs = {"q": q, "k": _cache(shape, q.dtype), "v": _cache(shape, q.dtype)}
        results.append(nodes.emit("flash_attention", "decode_attention", "FlashAttention", inputs, q.shape, paged=True))
    return results[0]


def _latent_attention(
    nodes: StepNodes, projections: LatentProjections, x: GraphTensor, window: int | None
) -> GraphTensor:
    """A prefill widens the cache into keys and values. A decode moves that product to its queries and results."""
    model, step, heads, tokens = nodes.model, nodes.step, nodes.shard.heads, nodes.step.tokens
    rank, plain, rotary = model.kv_lora_rank, model.qk_nope_head_dim, model.qk_rope_head_dim
    narrow = nodes.rms_norm("q_a_layernorm", nodes.linear(projections.q_down, x)) if projections.q_down else x
    q = nodes.view(nodes.linear(projections.q_up, narrow), (tokens, heads, plain + rotary))
    q = _rotate(nodes, "rotary_emb", q)
    kv = nodes.linear(projections.kv_down, x)
    latent = nodes.rms_norm("kv_a_layernorm", nodes.columns("split_kv", "Slice", kv, 0, rank))
    position = _rotate(nodes, "rotary_emb.k", nodes.view(kv, (tokens, 1, rank + rotary)))
    _write_cache(nodes, latent, nodes.view(position, (tokens, rotary)))
    results = []
    if step.prompts:
        keys = _cached_keys(step.keys, step.queries, window)
        earlier = keys > step.queries
        shape = (step.prompts * keys, rank)
        wide = nodes.linear(projections.kv_up, _cache(shape, nodes.dtype) if earlier else nodes.view(latent, shape))
        k, v = (nodes.view(wide, (step.prompts, keys, heads, size)) for size in (plain + rotary, model.v_head_dim))
        results.append(
            _prefill(nodes, nodes.view(q, (step.prompts, step.queries, heads, plain + rotary)), k, v, window)
        )
    if step.decodes:
        results.append(_latent_decode(nodes, q, window))
    return results[0]


def _latent_decode(nodes: StepNodes, q: GraphTensor, window: int | None) -> GraphTensor:
    model, requests, heads = nodes.model, nodes.step.decodes, nodes.shard.heads
    rank, width = model.kv_lora_rank, model.kv_lora_rank + model.qk_rope_head_dim

    def times(name: str, x: GraphTensor, depth: int, columns: int) -> GraphTensor:
        inputs = {"a": nodes.view(x, (heads, requests, depth)), "b": nodes.weight(name, (heads, depth, columns))}
        return nodes.emit("matmul", name, "BatchMatMul", inputs, (heads, requests, columns))

    absorbed = times("kv_b_proj.keys", q, model.qk_nope_head_dim, rank)
    q = nodes.emit("transpose", "q_by_token", "Transpose", {"x": absorbed}, (requests, 1, heads, width), perm=(1, 0, 2))
    q = _as_cached(nodes, "decode_attention", q)
    inputs = {"q": q, "cache": _cache((requests, _cached_keys(nodes.step.context, 1, window), 1, width), q.dtype)}
    y = nodes.emit(
        "latent_attention", "decode_attention", "LatentAttention", inputs, (requests, heads, rank), value_size=rank
    )
    return times("kv_b_proj.values", y, rank, model.v_head_dim)


def _prefill(nodes: StepNodes, q: GraphTensor, k: GraphTensor, v: GraphTensor, window: int | None) -> GraphTensor:
    how: dict[str, Attribute] = {"causal": True}
    if window and window < k.shape[1]:
        how["window"] = window
    return nodes.emit(
        "flash_attention", "prefill_attention", "FlashAttention", {"q": q, "k": k, "v": v}, q.shape, **how
    )


def _rotate(nodes: StepNodes, name: str, x: GraphTensor) -> GraphTensor:
    """Where only a part of each head is rotated, that is done in place."""
    tokens, heads, size = x.shape
    part = nodes.view(x, (tokens, heads, nodes.model.rotary_size))
    angles = [nodes.weight(role, (tokens, 1, part.shape[2])) for role in ("cos", "sin")]
    y = nodes.vector(name, "RotaryEmbedding", "rotary_embedding", part, *angles)
    return y if part.shape[2] == size else x


def _write_cache(nodes: StepNodes, key: GraphTensor, value: GraphTensor) -> None:
    """Only the slots that are written cost time, so the caches have no others."""
    key, value = (_as_cached(nodes, f"write_kv_cache.{role}", x) for role, x in (("k", key), ("v", value)))
    inputs = {
        "key": key, "value": value, "key_cache": _cache(key.shape, key.dtype),
        "value_cache": _cache(value.shape, value.dtype), "slots": nodes.weight("slots", key.shape[:1], "int32"),
    }  # fmt: skip
    written = [GraphTensor("kv_cache", x.shape, x.dtype) for x in (key, value)]
    nodes.append(Node("write_cache", "write_kv_cache", ["ReshapeAndCache"], inputs, written))


def _as_cached(nodes: StepNodes, name: str, x: GraphTensor) -> GraphTensor:
    return nodes.quantize(name, x) if nodes.shard.cache_type == "int8" else x


def _cache(shape: tuple[int, ...], dtype: str) -> GraphTensor:
    return GraphTensor("kv_cache", shape, dtype, True)


def _cached_keys(keys: int, queries: int, window: int | None) -> int:
    """The cache has dropped those that are outside every query's window."""
    return min(keys, window + queries - 1) if window else keys
