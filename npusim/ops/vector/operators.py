"""The vector operators' expressions by name, and how one is run on arrays."""

import functools
import inspect
import operator
from collections.abc import Callable

from npusim.ops.vector import expr
from npusim.ops.vector.evaluation import evaluate
from npusim.ops.vector.expression import Expr, binary, compare, tensor
from npusim.runtime.arrays import HostArray, is_array

_BUILDERS = ("Expr", "tensor", "constant", "concatenate")
_BINARY = ("add", "sub", "mul", "div", "bitwise_and", "bitwise_or")
_COMPARISONS = {"less": "LT", "less_equal": "LE", "greater": "GT", "greater_equal": "GE"}

Expression = Callable[..., Expr | tuple[Expr, ...]]
"""Builds an operator's results from its operands, and computes nothing."""

EXPRESSIONS: dict[str, Expression] = {
    **{name: function for name, function in vars(expr).items() if name[0] != "_" and name not in _BUILDERS},
    **{name: functools.partial(binary, name) for name in _BINARY},
    **{name: functools.partial(compare, mode) for name, mode in _COMPARISONS.items()},
    **{f"reduce_{name}": getattr(Expr, name) for name in ("sum", "mean", "max", "min", "prod")},
    "neg": operator.neg,
    "abs": operator.abs,
    "bitwise_not": operator.invert,
    "logical_and": lambda a, b: a.astype("bool") & b.astype("bool"),
    "logical_or": lambda a, b: a.astype("bool") | b.astype("bool"),
    "logical_not": lambda x: ~x.astype("bool"),
    "cast": Expr.astype,
    "broadcast_to": Expr.broadcast_to,
}


def as_tuple(results: Expr | tuple[Expr, ...]) -> tuple[Expr, ...]:
    return results if isinstance(results, tuple) else (results,)


def on_arrays(name: str, expression: Expression) -> Callable[..., HostArray | tuple[HostArray, ...]]:
    """Return a function that builds the expression from arrays, and evaluates it."""

    def run(
        *arguments: object, cores: int | None = None, tile: int | None = None, rows: int | None = None,
        buffers: int = 2, name: str = name, **keywords: object,
    ) -> HostArray | tuple[HostArray, ...]:  # fmt: skip
        results = expression(*(tensor(x) if is_array(x) else x for x in arguments), **keywords)
        return evaluate(*as_tuple(results), cores=cores, tile=tile, rows=rows, buffers=buffers, name=name)

    run.__name__ = run.__qualname__ = name
    run.__doc__ = expression.__doc__ if inspect.isfunction(expression) else None
    return run
