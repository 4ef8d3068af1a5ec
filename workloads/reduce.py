"""Reductions over any axes."""

from typing import Literal

import numpy as np

import npusim
from npusim import Size
from npusim.ops import vector
from npusim.ops.vector import reference


@npusim.workload(space=vector.tuning_space)
def reduce(
    host: npusim.Host,
    op: Literal["sum", "mean", "max", "min", "prod"] = "sum",
    shape: tuple[Size, ...] | Size = (512, 1024),
    axis: tuple[int, ...] | int = -1,
    dtype: str = "float16",
    cores: Size | None = None,
    tile: Size | None = None,
    buffers: Size = 2,
):
    """Sum, mean, maximum, minimum or product over `axis`."""
    x = host.random("x", shape, dtype, *((0.99, 1.01) if op == "prod" else (-1, 1.2)))
    y = getattr(vector, f"reduce_{op}")(x, axis, True, cores=cores, tile=tile, buffers=buffers)
    host.expect("y", y, lambda: getattr(np, op)(reference.wide(x), axis, keepdims=True))
