"""Quantisation to int8."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def quantize(
    host: npusim.Host,
    rows: Size = 256,
    columns: Size = 4096,
    dtype: str = "float16",
    dynamic: bool = True,
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """Quantise by a scale for each column, or with `dynamic` by one found for each row."""
    x = host.random("x", (rows, columns), dtype)
    if dynamic:
        y, scale = vector.dynamic_quant(x, cores=cores, tile=tile, buffers=buffers)
        host.expect("scale", scale, lambda: abs(reference.wide(x)).max(-1) / 127)
        # The reference is not rounded, as a tie may go either way.
        host.expect("y", y, lambda: reference.wide(x) / scale[:, None], atol=0.501)
    else:
        scale = host.random("scale", columns, "float32", 50, 200)
        y = vector.quantize(x, scale, cores=cores, tile=tile, buffers=buffers)
        host.expect("y", y, lambda: np.clip(np.rint(x.astype(np.float32) * scale), -128, 127))
