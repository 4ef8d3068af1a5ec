"""Softmax, in one launch where a row fits in UB."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def softmax(
    host: npusim.Host,
    rows: Size = 512,
    columns: Size = 1024,
    axis: int = -1,
    log: bool = False,
    dtype: str = "float16",
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """Softmax, or its logarithm, along the rows or (axis=0) down the columns."""
    x = host.random("x", (rows, columns), dtype, -4, 4)
    y = (vector.log_softmax if log else vector.softmax)(x, axis, cores=cores, tile=tile, buffers=buffers)
    host.expect("y", y, lambda: (np.asarray if log else np.exp)(reference.log_softmax(reference.wide(x), axis)))
