"""Expressions that only models and profiles call for: the forms in which Huawei's compiler and kernels compute."""

import inspect
from collections.abc import Sequence

from npusim.ops.vector import expr
from npusim.ops.vector.expression import Expr

half_softmax = inspect.unwrap(expr.softmax)  # without the widening to float32


def softmax_by_division(x: Expr, axis: Sequence[int]) -> Expr:
    wide = x.astype("float32")
    grown = expr.exp(wide - wide.max(axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


def half_layer_norm(x: Expr, gamma: Expr, beta: Expr | None = None, *, epsilon: float) -> Expr:
    """Only the variance is summed in float32."""
    axes = range(-gamma.ndim, 0)
    centred = x - x.mean(axes, keepdims=True)
    scale = expr.rsqrt((centred * centred).astype("float32").mean(axes, keepdims=True) + epsilon)
    scaled = centred * scale.astype(x.dtype) * gamma
    return scaled if beta is None else scaled + beta


def residual_rms_norm(x: Expr, residual: Expr, gamma: Expr) -> tuple[Expr, Expr]:
    """As add_rms_norm, without the statistics, which only training needs."""
    normalised, _, total = expr.add_rms_norm(x, residual, gamma)
    return normalised, total


def rms_norm_in_steps(x: Expr, gamma: Expr) -> tuple[Expr, Expr]:
    """Each square is scaled before the sum, and the rows are rounded before gamma scales them."""
    wide = x.astype("float32")
    scale = expr.rsqrt(
        (wide * wide * (1 / max(1, gamma.size))).sum(range(-max(1, gamma.ndim), 0), keepdims=True) + 1e-6
    )
    return (wide * scale).astype(x.dtype) * gamma, scale


def mish_by_definition(x: Expr) -> Expr:
    wide = x.astype("float32")
    return wide * expr.tanh(expr.relu(wide) + expr.log(expr.exp(-abs(wide)) + 1))


def quantize_planes(x: Expr, factor: float) -> Expr:
    """Turn NC1HWC0 with a C0 of 16 into int8 with one of 32."""
    batch, planes, height, width, c0 = x.shape
    halves = x.reshape(batch, planes // 2, 2, height * width, c0).split(2, 2)
    return expr.quantize(expr.concatenate(halves), factor).reshape(batch, planes // 2, height, width, 2 * c0)


def affine(x: Expr, scale: Expr | float, shift: Expr | float) -> Expr:
    return x * scale + shift


def prelu(x: Expr, slope: Expr | float) -> Expr:
    return expr.relu(x) + expr.minimum(x, 0) * slope


def full(shape: Sequence[int], value: float, dtype: str) -> Expr:
    return expr.constant(value, dtype).broadcast_to(shape)
