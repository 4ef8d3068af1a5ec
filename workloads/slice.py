"""A part of an array, copied out."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops import layout


@npusim.workload(space=layout.tuning_space)
def slice(
    host: npusim.Host,
    shape: tuple[Size, ...] = (1024, 512),
    begin: tuple[int, ...] = (0, 128),
    size: tuple[Size, ...] = (1024, 256),
    dtype: str = "float16",
    cores: Size | None = None,
    tile_bytes: Size | None = None,
    buffers: Size = 2,
):
    """The box of `size` that starts at `begin`, taken out of an array."""
    if not len(shape) == len(begin) == len(size) or any(not 0 <= b <= n - s for n, b, s in zip(shape, begin, size)):
        raise npusim.InputError(f"slice: a box of {size} at {begin} does not lie within {shape}")
    x, index = host.random("x", shape, dtype), tuple(np.s_[first : first + count] for first, count in zip(begin, size))
    y = layout.slice(x, index, cores=cores, tile_bytes=tile_bytes, buffers=buffers)
    host.expect("y", y, lambda: x[index], rtol=0)
