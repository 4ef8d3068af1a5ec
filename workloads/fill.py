"""One value, written all over an array."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops import layout


@npusim.workload(space=layout.tuning_space)
def fill(
    host: npusim.Host,
    length: Size = 2**20,
    value: float = 1,
    dtype: str = "float16",
    cores: Size | None = None,
    tile_bytes: Size | None = None,
    buffers: Size = 2,
):
    """A vector of one value."""
    y = layout.fill(length, value, dtype, cores=cores, tile_bytes=tile_bytes, buffers=buffers)
    host.expect("y", y, lambda: np.full(length, value, y.dtype), rtol=0)
