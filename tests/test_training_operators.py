"""Gradients against finite differences of the functions in NumPy, and the optimiser against its definition."""

import numpy as np
import pytest

import npusim
from npusim.ops.attention import flash_attention_grad
from npusim.ops.registry import OPERATORS

RANDOM = np.random.default_rng(0)
X, GRAD = RANDOM.normal(size=(2, 3, 32))
GAMMA, COS, SIN = RANDOM.normal(size=(3, 32))


def slope(function, x, grad):
    found = np.zeros(x.shape)
    for place in np.ndindex(x.shape):
        step = np.zeros(x.shape)
        step[place] = 1e-5
        found[place] = ((function(x + step) - function(x - step)) * grad).sum() / 2e-5
    return found


def launch(name, *arrays, **keywords):
    with npusim.Device("910b3"):
        return OPERATORS[name].launch(*(np.asarray(x, np.float32) for x in arrays), **keywords)


def silu(x):
    return x / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def reciprocal_rms(x):
    return (x * x).mean(-1, keepdims=True) ** -0.5


def centred(x):
    return x - x.mean(-1, keepdims=True)


@pytest.mark.parametrize(
    ("name", "function", "arguments"),
    [
        ("relu_grad", lambda x: np.maximum(x, 0), [X]),
        ("silu_grad", silu, [X]),
        ("gelu_grad", lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))), [X]),
        ("softmax_grad", softmax, [softmax(X)]),
        ("swiglu_grad", lambda x: silu(x[:, :16]) * x[:, 16:], [X]),
        ("rotary_embedding_grad", lambda x: x * COS + np.hstack([-x[:, 16:], x[:, :16]]) * SIN, [COS, SIN]),
    ],
)
def test_the_gradient_of_a_function_of_one_tensor(name, function, arguments):
    grad = GRAD[:, : function(X).shape[1]]
    np.testing.assert_allclose(launch(name, grad, *arguments), slope(function, X, grad), atol=1e-4)


def test_the_gradients_of_the_norms():
    of_x, of_gamma = launch("rms_norm_grad", GRAD, X, reciprocal_rms(X), GAMMA)
    np.testing.assert_allclose(of_x, slope(lambda x: x * reciprocal_rms(x) * GAMMA, X, GRAD), atol=1e-4)
    np.testing.assert_allclose(of_gamma, slope(lambda gamma: X * reciprocal_rms(X) * gamma, GAMMA, GRAD), atol=1e-4)
    of_x, _, of_beta = launch("layer_norm_grad", GRAD, X, reciprocal_rms(centred(X)), X - centred(X), GAMMA)
    expected = slope(lambda x: centred(x) * reciprocal_rms(centred(x)) * GAMMA, X, GRAD)
    np.testing.assert_allclose(of_x, expected, atol=1e-4)
    np.testing.assert_allclose(of_beta, GRAD.sum(0), atol=1e-4)


def test_the_first_step_of_adam_moves_each_weight_by_its_rate():
    weight, mean, square = launch("adam_w", X, 0 * X, 0 * X, GRAD, rate=0.1, decay=0.5)
    np.testing.assert_allclose(weight, 0.95 * X - 0.1 * np.sign(GRAD), atol=1e-5)
    np.testing.assert_allclose([mean, square], [0.1 * GRAD, 0.001 * GRAD**2], atol=1e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_the_gradient_of_attention(causal):
    shapes = (1, 2, 130, 16), (1, 1, 140, 16), (1, 1, 140, 16), (1, 2, 130, 16)
    q, k, v, grad = (RANDOM.normal(size=shape).astype(np.float16) for shape in shapes)

    def scores(q, k):
        return np.where(np.tri(130, 140, 10 if causal else 140), q.astype(float) @ k.swapaxes(2, 3) / 4, -np.inf)

    def attend(q, k, v):
        return softmax(scores(q, k)) @ v

    log_totals = np.log(np.exp(scores(q, k)).sum(-1)).astype(np.float32)
    with npusim.Device("910b3", hw={"l2.size_mib": 0.375}):  # so that it takes two blocks of queries
        found = flash_attention_grad(q, k, v, attend(q, k, v).astype(np.float16), log_totals, grad, causal=causal)
    for place, of_operand in enumerate(found):
        direction = RANDOM.normal(size=of_operand.shape)
        moved = (
            [x + sign * 1e-5 * direction if i == place else x for i, x in enumerate((q, k, v))] for sign in (1, -1)
        )
        expected = (np.subtract(*(attend(*operands) for operands in moved)) * grad).sum() / 2e-5
        assert (of_operand * direction).sum() == pytest.approx(expected, abs=0.05)
