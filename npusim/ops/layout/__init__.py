"""Operators that only move data."""

from npusim.ops.layout.formats import blocked_shape, trans_data
from npusim.ops.layout.operators import as_strided, broadcast_to, concat, copy, fill, gather, slice, transpose
from npusim.ops.layout.tiling import tuning_space

__all__ = [
    "as_strided", "blocked_shape", "broadcast_to", "concat", "copy", "fill", "gather", "slice", "trans_data",
    "transpose", "tuning_space",
]  # fmt: skip
