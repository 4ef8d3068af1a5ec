import numpy as np
import pytest
from on_chip import assert_fails, assert_same, both_chips, failure, in_ub, sample
from scipy import special

from npusim import asc
from npusim.adv import maths as adv

# Each function's reference, and the range to try it on.
FUNCTIONS = {
    "sin": (np.sin, -300, 300), "cos": (np.cos, -300, 300), "tan": (np.tan, -1.5, 1.5), "asin": (np.arcsin, -1, 1),
    "acos": (np.arccos, -1, 1), "atan": (np.arctan, -30, 30), "sinh": (np.sinh, -9, 9), "cosh": (np.cosh, -9, 9),
    "tanh": (np.tanh, -60, 60), "asinh": (np.arcsinh, -99, 99), "acosh": (np.arccosh, 1, 99),
    "atanh": (np.arctanh, -0.99, 0.99), "erf": (special.erf, -4, 4), "erfc": (special.erfc, -4, 4),
    "lgamma": (special.gammaln, -6.3, 30), "digamma": (special.digamma, -6.3, 30), "log": (np.log, 0.01, 99),
    "exp": (np.exp, -9, 9), "ceil": (np.ceil, -9, 9), "floor": (np.floor, -9, 9), "trunc": (np.trunc, -9, 9),
    "round": (np.rint, -9, 9), "frac": (lambda x: x - np.trunc(x), -9, 9), "sign": (np.sign, -9, 9),
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("chip", "dtype", "tolerance"), [("910b", "float32", 1e-5), ("310p", "float16", 1e-3)])
def test_functions_match_scipy_near_zero_and_across_their_range(name, chip, dtype, tolerance):
    reference, low, high = FUNCTIONS[name]
    x = np.concatenate([sample(184, dtype, low, high), np.geomspace(max(low, 1e-3), high, 16).astype(dtype)])
    _, y = in_ub(lambda src, dst: getattr(adv, name)(dst, src, 200), x, np.zeros_like(x), chip=chip)
    near_roots = tolerance if name in ("sin", "cos", "erfc", "lgamma", "digamma") else 0
    np.testing.assert_allclose(y, reference(x.astype(np.float64)), rtol=tolerance, atol=near_roots)


def test_a_small_buffer_is_used_in_turns():
    x = sample(1000, "float32")
    _, y, buffer = in_ub(lambda src, dst, temp: adv.sin(dst, src, temp_buffer=temp), x, x, np.zeros(4096, np.uint8))
    np.testing.assert_allclose(y, np.sin(x), atol=1e-6)
    assert buffer.any()


@both_chips
def test_functions_of_two_operands(chip):
    x, n = np.float32([-2, -2, -2, 0, 0, 3, 9, 1] * 2), np.float32([3, 2, -1, 0, 2, 2.5, 0.5, 7] * 2)
    a, b = sample(16, "int16"), sample(16, "int16", seed=1)

    def body(x, n, powers, a, b, bits):
        adv.power(powers, x, n)
        adv.axpy(n, x, 0.5)
        adv.xor(bits, a, b)

    _, sums, powers, _, _, bits = in_ub(body, x, n, 0 * x, a, b, 0 * a, chip=chip)
    np.testing.assert_allclose(powers, x**n, rtol=1e-6)
    assert_same(sums, n + x / 2)
    assert_same(bits, a ^ b)


@both_chips
def test_powers_of_integers_are_exact(chip):
    x, n = np.int32([2, 10, -3, 7, -1, 0, 1, 46340]), np.int32([30, 9, 19, 0, 2**31 - 1, 5, 99, 2])
    assert_same(in_ub(lambda x, n, y: adv.power(y, x, n), x, n, x, chip=chip)[2], x**n)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: adv.ceil(x, x, 64),
        lambda x, y: adv.power(x[56:], y, x, 64),
        lambda x, y: adv.tanh(y, x, 64, temp_buffer=x),
        lambda x, y: adv.softmax(y, None, None, x, adv.SoftmaxTiling(src_m=1, src_k=64), y),
        lambda x, y: adv.rmsnorm(y, x, y, 0.1, adv.RmsNormTiling(b_length=1, s_length=1, h_length=64)),
    ],
)
def test_operands_must_lie_apart(call):
    x = sample(2048, "float32")
    assert "must not overlap" in failure(in_ub, call, x, x).message


@both_chips
def test_exp_keeps_as_many_terms_as_it_is_asked_to(chip):
    x = sample(64, "float32")
    _, rough, fine = in_ub(lambda x, y, z: (adv.exp(y, x, 64, 1), adv.exp(z, x, 64, 10)), x, x, x, chip=chip)
    np.testing.assert_allclose([rough, fine], [np.exp(x // 1) * (1 + x % 1), np.exp(x)], rtol=1e-6)


def test_trunc_may_work_in_place():
    x = sample(64, "float32")
    assert_same(in_ub(lambda x: adv.trunc(x, x), x)[0], np.trunc(x))


@both_chips
def test_quant_rounds_and_saturates(chip):
    x = sample(320, "float16")
    _, y = in_ub(lambda src, dst: adv.quant(dst, src, 40.0, 3.0), x, np.zeros(320, np.int8), chip=chip)
    assert_same(y, np.clip(np.rint(x.astype(np.float32) * 40 + 3), -128, 127))


SHAPES = pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 80), "float16"), ((2, 2112), "float32"), ((300, 16), "float16")]
)


@both_chips
@SHAPES
def test_softmax_also_reports_each_rows_sum_and_maximum(chip, shape, dtype):
    x, tiling = sample(shape, dtype), adv.SoftmaxTiling(src_m=shape[0], src_k=shape[1])
    blocks = np.zeros((shape[0], 32 // x.itemsize), dtype)
    _, y, total, top = in_ub(lambda x, y, s, m: adv.softmax(y, s, m, x, tiling), x, 0 * x, blocks, blocks, chip=chip)
    wide = x.astype(np.float64)
    np.testing.assert_allclose(y, special.softmax(wide, 1), rtol=1e-3, atol=1e-7)
    assert_same(top, blocks + x.max(1, keepdims=True))
    np.testing.assert_allclose(total[:, -1], np.exp(wide - wide.max(1, keepdims=True)).sum(1), rtol=1e-3)


@both_chips
@SHAPES
def test_rmsnorm_leaves_the_padding_out(chip, shape, dtype):
    x, gamma, valid = sample(shape, dtype), sample(shape[1], dtype, seed=1), shape[1] - 3
    tiling = adv.RmsNormTiling(b_length=1, s_length=shape[0], h_length=shape[1], original_h_length=valid)
    *_, y = in_ub(lambda x, g, y: adv.rmsnorm(y, x, g, 1e-5, tiling), x, gamma, 0 * x, chip=chip)
    wide = x[:, :valid].astype(np.float64)
    expected = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-5) * gamma[:valid]
    np.testing.assert_allclose(y[:, :valid], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("chip", "repeats"), [("910b", 2), ("310p", 4)])
def test_concat_sort_and_extract_give_the_order(dtype, chip, repeats):
    def body(scores, places, proposals, records, work, values, order):
        prepared = asc.LocalTensor(scores.dtype)
        adv.concat(prepared, scores, proposals, 4)
        asc.sort(records, prepared, places, work, repeats, True)
        adv.extract(values, order, records, repeats)

    x, places = np.random.default_rng(0).permutation(64).astype(dtype), np.arange(64, dtype=np.uint32)
    *_, values, order = in_ub(body, x, places, *[np.zeros(512, dtype)] * 3, 0 * x, 0 * places, chip=chip)
    assert_same(values, np.sort(x)[::-1])
    assert_same(order, np.argsort(-x))


def test_faults_are_reported_at_the_callers_line():
    def full(_):
        pipe, buffer = asc.TPipe(), asc.TBuf()
        pipe.init_buffer(buffer, 192 * 1024)
        adv.tanh(buffer.get(asc.float32), buffer.get(asc.float32)[64:], 64)  # here

    def shapeless(_):
        x = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, 64)
        adv.softmax(x, x, x, x, adv.SoftmaxTiling())  # here

    assert_fails(full, "capacity", "bytes of scratch memory", np.zeros(8))
    assert_fails(shapeless, "unsupported", "set tiling.src_m", np.zeros(8))
