"""LayerNorm."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def layer_norm(
    host: npusim.Host,
    rows: Size = 512,
    columns: Size = 1024,
    dtype: str = "float16",
    epsilon: float = 1e-5,
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """Normalisation of each row to mean 0 and variance 1, then a scale and a shift."""
    x = host.random("x", (rows, columns), dtype, -1, 3)
    gamma, beta = host.random("gamma", columns, dtype), host.random("beta", columns, dtype)
    y, _, _ = vector.layer_norm(x, gamma, beta, epsilon, cores=cores, tile=tile, buffers=buffers)

    def expected():
        values, scale, shift = map(reference.wide, (x, gamma, beta))
        return (values - values.mean(-1, keepdims=True)) / np.sqrt(
            values.var(-1, keepdims=True) + epsilon
        ) * scale + shift

    host.expect("y", y, expected)
