"""Operators that only move data. Each takes `cores`, the most `tile_bytes`, and 1 to 4 `buffers`.

An operator describes its work as boxes of strides, and one kernel moves them a tile at a time. It reorders a tile with
block copies, `trans_data_to_5hd` or `gather`. The 310P moves only whole blocks, so a row that ends inside one goes as
its whole blocks and then its last 32 bytes.
"""

from npusim.ops.layout.formats import blocked_shape, trans_data
from npusim.ops.layout.operators import as_strided, broadcast_to, concat, copy, fill, gather, slice, transpose
from npusim.ops.layout.tiling import tuning_space

__all__ = [
    "as_strided", "blocked_shape", "broadcast_to", "concat", "copy", "fill", "gather", "slice", "trans_data",
    "transpose", "tuning_space",
]  # fmt: skip
