"""The layers of neural networks that run on the vector unit, as expressions."""

import numpy as np

from npusim.errors import InputError
from npusim.isa.dtypes import DataTypeLike
from npusim.ops.vector.expression import Axes, Expr, ExprLike, TensorLike, axes_of, concatenate, tensor, where
from npusim.ops.vector.functions import equal, exp, in_float32, log, maximum, rsqrt, silu, sqrt

__all__ = [
    "add_rms_norm", "arange", "argmax", "dequantize", "dynamic_quant", "l2_norm", "layer_norm", "log_softmax",
    "quantize", "rms_norm", "rotary_embedding", "softmax", "swiglu", "triu",
]  # fmt: skip

_MOST_PLACES = 2**24  # float32 counts exactly up to here
_SMALLEST_SCALE = 1e-30  # keeps a row of zeros from dividing by zero


def _wide(x: TensorLike) -> Expr:
    return tensor(x).astype("float32")


@in_float32
def softmax(x: Expr, axis: Axes = -1) -> Expr:
    grown = exp(x - x.max(axis, keepdims=True))
    return grown * (1 / grown.sum(axis, keepdims=True))


@in_float32
def log_softmax(x: Expr, axis: Axes = -1) -> Expr:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))


@in_float32
def l2_norm(x: Expr, axis: Axes = None, keepdims: bool = False) -> Expr:
    norm = sqrt((x * x).sum(axis, keepdims=True))
    return norm if keepdims else norm.reshape(x.sum(axis).shape)


def arange(length: int) -> Expr:
    """Return 0, 1, 2 and so on as float32, from a table that the host provides."""
    if length > _MOST_PLACES:
        raise InputError(f"an axis of {length:,} is past the limit of {_MOST_PLACES:,} places that can be numbered")
    return tensor(np.arange(length, dtype=np.float32))


def argmax(x: TensorLike, axis: int = -1, keepdims: bool = False) -> Expr:
    """Return the int32 place of the first largest element."""
    x = tensor(x)
    (axis,) = axes_of(x, axis)
    places = arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    first = where(equal(x, x.max(axis, keepdims=True)), places, x.shape[axis] - 1).min(axis, keepdims=True)
    return first.astype("int32") if keepdims else first.astype("int32").reshape(x.max(axis).shape)


def triu(x: TensorLike, diagonal: int = 0) -> Expr:
    """Zero what lies below a diagonal of the last two axes."""
    x = tensor(x)
    rows, columns = (arange(x.shape[axis]) for axis in axes_of(x, (-2, -1)))
    return where(columns >= rows.reshape(-1, 1) + diagonal, x, 0)


def _last_axes(gamma: Expr) -> range:
    return range(-max(1, gamma.ndim), 0)


def rms_norm(x: TensorLike, gamma: TensorLike, epsilon: float = 1e-6) -> tuple[Expr, Expr]:
    """Normalise over the axes that gamma has. Return the result and the float32 reciprocal of the root mean square."""
    x, gamma = tensor(x), _wide(gamma)
    wide = _wide(x)
    scale = rsqrt((wide * wide).mean(_last_axes(gamma), keepdims=True) + epsilon)
    return (wide * scale * gamma).astype(x.dtype), scale


def add_rms_norm(
    x: TensorLike, residual: TensorLike, gamma: TensorLike, epsilon: float = 1e-6
) -> tuple[Expr, Expr, Expr]:
    """Return what rms_norm does for the sum, and then the sum."""
    total = tensor(x) + residual
    return *rms_norm(total, gamma, epsilon), total


def layer_norm(
    x: TensorLike, gamma: TensorLike, beta: TensorLike | None = None, epsilon: float = 1e-5
) -> tuple[Expr, Expr, Expr]:
    """Return the result, and in float32 the mean and the reciprocal of the standard deviation."""
    x, gamma = tensor(x), _wide(gamma)
    mean = _wide(x).mean(_last_axes(gamma), keepdims=True)
    scaled, scale = rms_norm(_wide(x) - mean, gamma, epsilon)
    return (scaled if beta is None else scaled + _wide(beta)).astype(x.dtype), mean, scale


def swiglu(x: TensorLike, axis: int = -1) -> Expr:
    """The first half along the axis gates the second."""
    gate, value = tensor(x).split(2, axis)
    return (silu(_wide(gate)) * _wide(value)).astype(gate.dtype)


def rotary_embedding(x: TensorLike, cos: TensorLike, sin: TensorLike) -> Expr:
    """Return x * cos + rotate_half(x) * sin, where the last axis holds the two halves."""
    x = tensor(x)
    (first, second), cosines, sines = ([_wide(half) for half in tensor(y).split(2)] for y in (x, cos, sin))
    halves = first * cosines[0] - second * sines[0], second * cosines[1] + first * sines[1]
    return concatenate([half.astype(x.dtype) for half in halves])


def quantize(x: TensorLike, scale: ExprLike, offset: ExprLike = 0.0) -> Expr:
    """Return x * scale + offset as int8, rounded to nearest even and saturated."""
    return (_wide(x) * scale + offset).astype("int8", "rint")


def dequantize(x: TensorLike, scale: ExprLike, dtype: DataTypeLike = "float16") -> Expr:
    return (_wide(x) * scale).astype(dtype)


def dynamic_quant(x: TensorLike) -> tuple[Expr, Expr]:
    """Scale each row to fill int8. Return the rows, and the float32 factors that restore them."""
    wide = _wide(x)
    scale = abs(wide).max(-1, keepdims=True) * (1 / 127)
    return (wide * (1 / maximum(scale, _SMALLEST_SCALE))).astype("int8", "rint"), scale.reshape(wide.shape[:-1])
