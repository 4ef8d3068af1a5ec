"""Arrays joined along an axis."""

import numpy as np

import npusim
from npusim import Size
from npusim.ops import layout


@npusim.workload(space=layout.tuning_space)
def concat(
    host: npusim.Host,
    shape: tuple[Size, ...] = (1024, 256),
    sizes: tuple[Size, ...] = (256, 128, 128),
    axis: int = -1,
    dtype: str = "float16",
    cores: Size | None = None,
    tile_bytes: Size | None = None,
    buffers: Size = 2,
):
    """Concatenation of arrays that differ from `shape` only in their `sizes` along `axis`."""
    if not -len(shape) <= axis < len(shape):
        raise npusim.InputError(f"concat: axis {axis} is outside the shape {shape}")
    before, after = shape[:axis], shape[axis:][1:]
    parts = [host.random(f"x{number}", (*before, size, *after), dtype) for number, size in enumerate(sizes)]
    y = layout.concat(parts, axis, cores=cores, tile_bytes=tile_bytes, buffers=buffers)
    host.expect("y", y, lambda: np.concatenate(parts, axis), rtol=0)
