"""The vendor's reductions and norms, on the vector generator."""

from collections.abc import Callable
from typing import Any

from npusim.errors import InputError
from npusim.explore.replay.elementwise import Adapter, launch, operands
from npusim.explore.replay.row import Row
from npusim.ops.vector import Expr, expr


def reduced_axes(before: tuple[int, ...], after: tuple[int, ...]) -> list[int]:
    """Profiles record no axes. Where the shapes leave a choice, take the later ones."""
    kept, axes = [size for size in after if size != 1], []
    for axis, size in enumerate(before):
        if kept and kept[0] == size and (len(before) != len(after) or after[axis] == size):
            kept.pop(0)
        else:
            axes.append(axis)
    if kept:
        raise InputError(f"no reduction turns the shape {before} into {after}")
    return axes


def _reduce(function: Callable[..., Expr]) -> Adapter:
    def adapter(row: Row) -> None:
        (x,) = operands(row, 1)
        launch(row, function(x, reduced_axes(x.shape, row.outputs[0].shape)))

    return adapter


def _softmax(function: Callable[..., Expr]) -> Adapter:
    return lambda row: launch(row, function(*operands(row, 1), row.attributes.get("axis", -1)))


def _layer(function: Callable[..., Any], count: int) -> Adapter:
    return lambda row: launch(row, *function(*operands(row, count)))


OPERATORS: dict[str, Adapter] = {
    "ReduceSum": _reduce(Expr.sum),
    "ReduceMean": _reduce(Expr.mean),
    "ReduceMax": _reduce(Expr.max),
    "ReduceMin": _reduce(Expr.min),
    "ReduceProd": _reduce(Expr.prod),
    "ReduceAll": _reduce(lambda x, axes: x.astype("float16").min(axes)),
    "ReduceAny": _reduce(lambda x, axes: x.astype("float16").max(axes)),
    "LpNorm": _reduce(expr.l2_norm),
    "Softmax": _softmax(expr.softmax),
    "LogSoftmax": _softmax(expr.log_softmax),
    "RmsNorm": _layer(expr.rms_norm, 2),
    "AddRmsNorm": _layer(expr.add_rms_norm, 3),
    "LayerNorm": _layer(expr.layer_norm, 3),
    "DynamicQuant": _layer(expr.dynamic_quant, 1),
}
