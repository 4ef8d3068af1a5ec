"""A change of element type."""

import npusim
from npusim import Size
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def cast(
    host: npusim.Host,
    shape: tuple[Size, ...] | Size = (512, 1024),
    dtype: str = "float16",
    to: str = "float32",
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """Cast from `dtype` to `to`."""
    x = host.random("x", shape, dtype, 0, 100)
    y = vector.cast(x, to, cores=cores, tile=tile, buffers=buffers)
    host.expect("y", y.view("uint8") if y.dtype == bool else y, lambda: reference.wide(x).astype(y.dtype), rtol=0)
