"""Flash attention from the operator library. One query a sequence is decoding; as many as keys is prefill."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops.attention.host import Attention


def reference(q, k, v, causal, window=None):
    group = q.shape[2] // k.shape[2]
    q, k, v = (x.astype(np.float32).transpose(0, 2, 1, 3) for x in (q, k.repeat(group, 2), v.repeat(group, 2)))
    scores = q @ k.swapaxes(2, 3) / np.float32(q.shape[3] ** 0.5)
    if causal:
        queries, keys = scores.shape[2:]
        scores[..., ~np.tri(queries, keys, max(keys - queries, 0), bool)] = -np.inf
        if window:
            scores[..., np.tri(queries, keys, keys - queries - window, bool)] = -np.inf
    weights = np.exp(scores - scores.max(axis=3, keepdims=True))
    return (weights / weights.sum(axis=3, keepdims=True) @ v).transpose(0, 2, 1, 3)


def attention_space(chip, params):
    if chip.coupled:
        return {"query_tile": [16, 32, 64], "key_tile": [64, 128]}
    return {"query_tile": [32, 64, 128], "key_tile": [128, 256, 512], "lag": [0, 1, 2, 3]}


@npusim.workload(space=attention_space)
def attention(
    host: npusim.Host,
    batch: Size = 1,
    queries: Size = 512,
    keys: Size | None = None,
    heads: Size = 8,
    kv_heads: Size | None = None,
    head_size: Size = 128,
    causal: bool = True,
    dtype: str = "float16",
    cores: Size | None = None,
    query_tile: Size | None = None,
    key_tile: Size | None = None,
    lag: int | None = None,
    window: Size | None = None,
    key_parts: Size | None = None,
):
    """Flash attention with grouped queries, on the cube and vector units together."""
    keys, kv_heads = keys or queries, kv_heads or heads
    q = host.random("q", (batch, queries, heads, head_size), dtype, -4, 4)
    k, v = (host.random(name, (batch, keys, kv_heads, head_size), dtype) for name in "kv")
    tiled = Attention(
        q, k, v, causal=causal, cores=cores, query_tile=query_tile, key_tile=key_tile, lag=lag, window=window,
        key_parts=key_parts,
    )  # fmt: skip
    host.choose(keys=keys, kv_heads=kv_heads, cores=tiled.cores, key_parts=tiled.tiling.parts)
    host.choose(query_tile=tiled.tiling.rows, key_tile=tiled.tiling.keys, lag=tiled.tiling.lag)
    host.expect("out", tiled.launch(), lambda: reference(q, k, v, causal, window))
