"""A copy within global memory, through UB."""

import npusim
from npusim import Size
from npusim.ops import layout


@npusim.workload(space=layout.tuning_space)
def tensor_copy(
    host: npusim.Host,
    length: Size = 2**20,
    dtype: str = "float16",
    cores: Size | None = None,
    tile_bytes: Size | None = None,
    buffers: Size = 2,
):
    """Copy of a vector."""
    x = host.random("x", length, dtype)
    y = layout.copy(x, cores=cores, tile_bytes=tile_bytes, buffers=buffers)
    host.expect("y", y, lambda: x, rtol=0)
