"""Rotary position embedding."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def rotary_embedding(
    host: npusim.Host,
    tokens: Size = 256,
    heads: Size = 16,
    head_size: Size = 128,
    dtype: str = "float16",
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """Turn the two halves of each head by its token's angles."""
    x = host.random("x", (tokens, heads, head_size), dtype)
    cos, sin = (host.random(name, (tokens, 1, head_size), dtype) for name in ("cos", "sin"))
    y = vector.rotary_embedding(x, cos, sin, cores=cores, tile=tile, buffers=buffers)

    def expected():
        first, second = np.split(reference.wide(x), 2, -1)
        return reference.wide(x) * reference.wide(cos) + np.concatenate([-second, first], -1) * reference.wide(sin)

    host.expect("y", y, expected)
