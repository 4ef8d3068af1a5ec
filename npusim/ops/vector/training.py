"""Gradients and optimisers, as expressions. A gradient takes that of the result first."""

import math

from npusim.ops.vector import expr
from npusim.ops.vector.expression import Expr


def _wide(*tensors: Expr) -> list[Expr]:
    return [x.astype("float32") for x in tensors]


def relu_grad(grad: Expr, x: Expr) -> Expr:
    return expr.where(x > 0, grad, 0)


def silu_grad(grad: Expr, x: Expr) -> Expr:
    grad, x = _wide(grad, x)
    gate = expr.sigmoid(x)
    return grad * gate * (x * (1 - gate) + 1)


def gelu_grad(grad: Expr, x: Expr) -> Expr:
    """Of the tanh form, which is x * sigmoid(inner)."""
    grad, x = _wide(grad, x)
    square, factor = x * x, math.sqrt(8 / math.pi)
    gate = expr.sigmoid((square * 0.044715 + 1) * x * factor)
    return grad * gate * ((square * (3 * 0.044715) + 1) * x * factor * (1 - gate) + 1)


def swiglu_grad(grad: Expr, x: Expr) -> Expr:
    wide, gate, value = _wide(grad, *x.split(2))
    return expr.concatenate([half.astype(x.dtype) for half in (silu_grad(wide * value, gate), wide * expr.silu(gate))])


def softmax_grad(grad: Expr, y: Expr) -> Expr:
    grad, y = _wide(grad, y)
    return (grad - (grad * y).sum(-1, keepdims=True)) * y


def rms_norm_grad(grad: Expr, x: Expr, scale: Expr, gamma: Expr) -> tuple[Expr, Expr]:
    """`scale` is rms_norm's second result. Return the gradients of x and of gamma."""
    wide, normalised = grad.astype("float32"), x.astype("float32") * scale
    inner = wide * gamma
    along = (inner * normalised).mean(range(-gamma.ndim, 0), keepdims=True)
    return ((inner - normalised * along) * scale).astype(x.dtype), (wide * normalised).sum(range(x.ndim - gamma.ndim))


def layer_norm_grad(grad: Expr, x: Expr, scale: Expr, mean: Expr, gamma: Expr) -> tuple[Expr, Expr, Expr]:
    """Return the gradients of x, of gamma and of beta."""
    wide = grad.astype("float32")
    of_centred, of_gamma = rms_norm_grad(wide, x.astype("float32") - mean, scale, gamma)
    of_x = of_centred - (wide * gamma).mean(range(-gamma.ndim, 0), keepdims=True) * scale
    return of_x.astype(x.dtype), of_gamma, wide.sum(range(x.ndim - gamma.ndim))


def rotary_embedding_grad(grad: Expr, cos: Expr, sin: Expr) -> Expr:
    (first, second), cosines, sines = (_wide(*x.split(2)) for x in (grad, cos, sin))
    halves = first * cosines[0] + second * sines[1], second * cosines[1] - first * sines[0]
    return expr.concatenate([half.astype(grad.dtype) for half in halves])


def adam_w(
    weight: Expr, mean: Expr, square: Expr, grad: Expr, rate: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999),
    decay: float = 1e-2, epsilon: float = 1e-8, step: int = 1,
) -> tuple[Expr, Expr, Expr]:  # fmt: skip
    """Return the new weights, and the new running means of the gradient and of its square."""
    wide, new_mean, new_square, grad = _wide(weight, mean, square, grad)
    new_mean = new_mean * betas[0] + grad * (1 - betas[0])
    new_square = new_square * betas[1] + grad * grad * (1 - betas[1])
    spread = expr.sqrt(new_square * (1 / (1 - betas[1] ** step))) + epsilon
    wide = wide * (1 - rate * decay) - new_mean * (rate / (1 - betas[0] ** step)) / spread
    return wide.astype(weight.dtype), new_mean.astype(mean.dtype), new_square.astype(square.dtype)


def add_product(x: Expr, a: Expr, b: Expr, factor: float = 1.0) -> Expr:
    return x + a * b * factor


def add_quotient(x: Expr, a: Expr, b: Expr, factor: float = 1.0) -> Expr:
    return x + a / b * factor


def lerp(start: Expr, end: Expr, weight: float = 0.5) -> Expr:
    return start + (end - start) * weight
