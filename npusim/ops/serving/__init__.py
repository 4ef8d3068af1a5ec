"""The vector operators that serving a language model adds.

A negative index marks padding, and its row is dropped. Only the rows that are touched cost time, and on the 310P they
must be whole blocks. No time was fitted to Huawei's kernels: in a replay or a model these start as its Gather does.
"""

from npusim.ops.serving.combining import moe_combine
from npusim.ops.serving.gating import moe_gating, top_k
from npusim.ops.serving.routing import moe_route
from npusim.ops.serving.scatter import scatter_rows, write_cache

__all__ = ["moe_combine", "moe_gating", "moe_route", "scatter_rows", "top_k", "write_cache"]
