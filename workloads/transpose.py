"""Any permutation of an array's axes, through UB."""

import npusim
from npusim import Size
from npusim.ops import layout


@npusim.workload(space=layout.tuning_space)
def transpose(
    host: npusim.Host,
    shape: tuple[Size, ...] = (512, 1024),
    perm: tuple[int, ...] | None = None,
    dtype: str = "float16",
    cores: Size | None = None,
    tile_bytes: Size | None = None,
    buffers: Size = 2,
):
    """Permutation of the axes of an array; by default their reversal."""
    x = host.random("x", shape, dtype)
    y = layout.transpose(x, perm, cores=cores, tile_bytes=tile_bytes, buffers=buffers)
    host.expect("y", y, lambda: x.transpose(perm), rtol=0)
