"""The vector operators by name. Each builds its expression from arrays and evaluates it."""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from npusim.ops.vector import expr
from npusim.ops.vector.evaluation import evaluate
from npusim.ops.vector.expression import Expr, binary, compare, tensor
from npusim.ops.vector.tiling import Options
from npusim.runtime.arrays import is_array

_KNOBS = [field.name for field in dataclasses.fields(Options)]
_BUILDERS = ("Expr", "tensor", "constant", "concatenate")
_BINARY = ("add", "sub", "mul", "div", "bitwise_and", "bitwise_or")
_COMPARISONS = {"less": "LT", "less_equal": "LE", "greater": "GT", "greater_equal": "GE"}

EXPRESSIONS: dict[str, Callable[..., Any]] = {
    **{name: function for name, function in inspect.getmembers(expr, callable) if name not in _BUILDERS},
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


def _operator(name: str) -> Callable[..., Any]:
    def run(*arguments: Any, **keywords: Any) -> Any:
        options = {"name": name} | {knob: keywords.pop(knob) for knob in _KNOBS if knob in keywords}
        results = EXPRESSIONS[name](*(tensor(x) if is_array(x) else x for x in arguments), **keywords)
        return evaluate(*(results if isinstance(results, tuple) else [results]), **options)

    run.__name__ = run.__qualname__ = name
    run.__doc__ = EXPRESSIONS[name].__doc__ if inspect.isfunction(EXPRESSIONS[name]) else None
    return run


OPERATORS = {name: _operator(name) for name in EXPRESSIONS}
