"""The gate of a transformer's MLP."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def swiglu(
    host: npusim.Host,
    rows: Size = 256,
    columns: Size = 4096,
    dtype: str = "float16",
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """SiLU of the first half of each row, times the second half."""
    x = host.random("x", (rows, columns), dtype, -4, 4)
    y = vector.swiglu(x, cores=cores, tile=tile, buffers=buffers)

    def expected():
        gate, value = np.split(reference.wide(x), 2, -1)
        return gate * reference.sigmoid(gate) * value

    host.expect("y", y, expected)
