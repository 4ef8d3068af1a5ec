"""The Gaussian error linear unit."""

from typing import Literal

import npusim
from npusim import Size
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def gelu(
    host: npusim.Host,
    shape: tuple[Size, ...] | Size = (512, 1024),
    dtype: str = "float16",
    approximate: Literal["tanh", "none"] = "tanh",
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """GELU, in its tanh form or with erf."""
    x = host.random("x", shape, dtype, -4, 4)
    y = vector.gelu(x, approximate, cores=cores, tile=tile, buffers=buffers)
    host.expect("y", y, lambda: reference.gelu(reference.wide(x), approximate))
