"""What the vector operators should give, in plain NumPy, for the workloads to check against."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Reference(NamedTuple):
    """A function of float64 or int64 arrays, and a range of operands that suits it."""

    function: Callable[..., np.ndarray]
    low: float = -4
    high: float = 4
    integers: bool = False


def wide(x: np.ndarray) -> np.ndarray:
    return x.astype(np.int64 if x.dtype.kind in "iub" else np.float64)


def _special(name: str) -> Callable[[np.ndarray], np.ndarray]:
    def function(x: np.ndarray) -> np.ndarray:
        from scipy import special

        return getattr(special, name)(x)

    return function


def sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def gelu(x: np.ndarray, approximate: str = "tanh") -> np.ndarray:
    if approximate == "none":
        return x * (1 + _special("erf")(x / math.sqrt(2))) / 2
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2


def log_softmax(x: np.ndarray, axis: int) -> np.ndarray:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def rms_norm(x: np.ndarray, gamma: np.ndarray, epsilon: float) -> np.ndarray:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon) * gamma


UNARY = {
    **{name: Reference(getattr(np, name)) for name in ("abs", "exp", "expm1", "square", "sign", "sin", "cos", "tanh")},
    **{name: Reference(getattr(np, name)) for name in ("sinh", "cosh", "floor", "ceil", "trunc", "rint")},
    **{name: Reference(getattr(np, name), 0.1, 9) for name in ("log", "log1p", "sqrt", "reciprocal")},
    **{name: Reference(getattr(np, f"arc{name[1:]}"), -0.9, 0.9) for name in ("asin", "acos", "atanh")},
    **{name: Reference(lambda x: x**-0.5, 0.1, 9) for name in ("rsqrt", "fast_rsqrt")},
    "fast_reciprocal": Reference(np.reciprocal, 0.1, 9),
    "neg": Reference(np.negative),
    "tan": Reference(np.tan, -1.4, 1.4),
    "atan": Reference(np.arctan),
    "asinh": Reference(np.arcsinh),
    "acosh": Reference(np.arccosh, 1, 9),
    "erf": Reference(_special("erf")),
    "erfc": Reference(_special("erfc")),
    "lgamma": Reference(_special("gammaln"), 0.1, 9),
    "digamma": Reference(_special("digamma"), 0.1, 9),
    "round_away": Reference(lambda x: np.trunc(x + np.copysign(0.5, x))),
    "relu": Reference(lambda x: np.maximum(x, 0)),
    "relu6": Reference(lambda x: np.clip(x, 0, 6), -8, 8),
    "leaky_relu": Reference(lambda x: np.maximum(x, 0.01 * x)),
    "elu": Reference(lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0))),
    "sigmoid": Reference(sigmoid),
    "silu": Reference(lambda x: x * sigmoid(x)),
    "hard_sigmoid": Reference(lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    "hard_swish": Reference(lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "softplus": Reference(lambda x: np.logaddexp(x, 0)),
    "mish": Reference(lambda x: x * np.tanh(np.logaddexp(x, 0))),
    "gelu": Reference(gelu),
    "fast_gelu": Reference(lambda x: x * sigmoid(1.702 * x)),
    "bitwise_not": Reference(np.invert, -99, 99, integers=True),
    "logical_not": Reference(np.logical_not, integers=True),
}
BINARY = {
    **{name: Reference(getattr(np, name)) for name in ("add", "maximum", "minimum", "equal", "not_equal")},
    **{name: Reference(getattr(np, name)) for name in ("less", "less_equal", "greater", "greater_equal")},
    **{f"bitwise_{op}": Reference(getattr(np, f"bitwise_{op}"), -99, 99, integers=True) for op in ("and", "or", "xor")},
    **{name: Reference(getattr(np, name), integers=True) for name in ("logical_and", "logical_or")},
    "sub": Reference(np.subtract),
    "mul": Reference(np.multiply),
    "div": Reference(np.divide, 1, 9),
    "mod": Reference(np.mod, 1, 99, integers=True),
    "power": Reference(np.power, 1, 3),
}
