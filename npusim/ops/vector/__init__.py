"""Vector operators, all from one generator, which makes a tiled kernel of an expression. `dir(vector)` lists them.

`vector.gelu(x)` runs an operator on arrays. `vector.expr.gelu(x)` only builds its expression, to be fused with
others by `evaluate`, or issued on UB tensors inside another kernel by a `Formula`.

Each takes `cores`, the most elements of a `tile`, its most `rows`, and 1 to 4 `buffers`. A reduction shares a launch
with the work around it if a tile holds its whole axis. On the 310P, rows that end inside a block are added into a
cleared output with atomics.

Arithmetic in float16 and float32 rounds at each step, while reductions and longer functions work in float32. Mixed
operands take the wider type, `div` of integers gives float32, and sums of small integers are int32.
"""

from collections.abc import Callable

from npusim.errors import unknown_name
from npusim.ops.vector import expr
from npusim.ops.vector.evaluation import evaluate
from npusim.ops.vector.expression import Expr, tensor
from npusim.ops.vector.lowering import Kind
from npusim.ops.vector.operators import EXPRESSIONS, on_arrays
from npusim.ops.vector.routine import Formula
from npusim.ops.vector.tiling import tuning_space
from npusim.runtime.arrays import HostArray

__all__ = ["EXPRESSIONS", "Expr", "Formula", "Kind", "evaluate", "expr", "tensor", "tuning_space"]


def __getattr__(name: str) -> Callable[..., HostArray | tuple[HostArray, ...]]:
    if name not in EXPRESSIONS:
        raise AttributeError(unknown_name("vector operator", name, EXPRESSIONS))
    return on_arrays(name, EXPRESSIONS[name])


def __dir__() -> list[str]:
    return [*__all__, *EXPRESSIONS]
