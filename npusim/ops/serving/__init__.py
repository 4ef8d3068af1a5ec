"""The operators that serving a language model adds. docs/operators/serving.md describes them."""

from npusim.ops.serving.combining import moe_combine
from npusim.ops.serving.gating import moe_gating, top_k
from npusim.ops.serving.routing import moe_route
from npusim.ops.serving.scatter import scatter_rows, write_cache

__all__ = ["moe_combine", "moe_gating", "moe_route", "scatter_rows", "top_k", "write_cache"]
