"""The vendor's reductions and norms, on the vector generator."""

import math
from collections.abc import Callable
from typing import Any

from npusim.errors import InputError
from npusim.ops.vector import Expr, expr
from npusim.ops.vector.expression import axes_of
from npusim.ops.vector.transfers import copies_bytes
from npusim.replay.elementwise import Adapter
from npusim.replay.row import Row
from npusim.replay.vendor import Manner, launch, operands, ragged_cycles
from npusim.runtime.device import Device

_REDUCE = Manner(setup_cycles=4000)
_SOFTMAX = Manner(setup_cycles=10000, buffers=1)
_NORM = Manner(setup_cycles=2500, row_cycles=25, buffers=1)
_NORM_BY_ROW = _NORM._replace(rows=1, row_cycles=200)
_LAYER_NORM = Manner(setup_cycles=7000, buffers=1, row_cycles=400)
_QUANT = Manner(setup_cycles=3000, rows=1)
_MANY_ROWS_WIDTH = 2000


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
        launch(row, _REDUCE if x.size > 1 else Manner(), function(x, reduced_axes(x.shape, row.outputs[0].shape)))

    return adapter


def _softmax(function: Callable[..., Expr]) -> Adapter:
    def adapter(row: Row) -> None:
        (x,) = operands(row, 1)
        axes = axes_of(x, row.attributes.get("axis", -1))
        inner = x.reshape(-1, math.prod(x.shape[axes[-1] + 1 :]))
        row_cycles = ragged_cycles(inner) if inner.shape[-1] > 1 else 0
        launch(row, _SOFTMAX._replace(row_cycles=row_cycles), function(x, axes))

    return adapter


def _rms_norm(function: Callable[..., Any], count: int) -> Adapter:
    """Wide rows go one at a time, and so do all but rows of 128 where copies must be whole blocks."""

    def adapter(row: Row) -> None:
        tensors = operands(row, count)
        width, results = tensors[-1].size, list(function(*tensors))
        exact = copies_bytes(Device.current().chip)
        if width <= _MANY_ROWS_WIDTH if exact else width == 128:
            launch(row, _NORM._replace(row_cycles=_NORM.row_cycles + ragged_cycles(tensors[0])), *results)
        else:  # the factors are written only once in 64 rows, which is left out
            launch(row, _NORM_BY_ROW, *results, unwritten=1)

    return adapter


def _layer(function: Callable[..., Any], count: int, manner: Manner) -> Adapter:
    return lambda row: launch(row, manner, *function(*operands(row, count)))


OPERATORS: dict[str, Adapter] = {
    "ReduceSum": _reduce(Expr.sum),
    "ReduceMean": _reduce(Expr.mean),
    "ReduceMax": _reduce(Expr.max),
    "ReduceMin": _reduce(Expr.min),
    "ReduceProd": _reduce(Expr.prod),
    "ReduceAll": _reduce(lambda x, axes: x.astype("float16").min(axes)),
    "ReduceAny": _reduce(lambda x, axes: x.astype("float16").max(axes)),
    "ArgMax": _reduce(lambda x, axes: expr.argmax(x, axes[-1] if axes else -1)),
    "LpNorm": _reduce(expr.l2_norm),
    "Softmax": _softmax(expr.softmax),
    "LogSoftmax": _softmax(expr.log_softmax),
    "RmsNorm": _rms_norm(expr.rms_norm, 2),
    "AddRmsNorm": _rms_norm(expr.add_rms_norm, 3),
    "LayerNorm": _layer(expr.layer_norm, 3, _LAYER_NORM),
    "DynamicQuant": _layer(expr.dynamic_quant, 1, _QUANT),
}
