import numpy as np
import pytest
from on_chip import assert_fails, assert_same, both_chips, failure, in_ub, sample
from scipy import special
from tight_ub import in_tight_ub

import npusim
from npusim import adv, asc
from npusim.adv import scratch_sizes
from npusim.adv.formulas import FUNCTIONS as TABLE

# Each function's reference, and the range to try it on.
FUNCTIONS = {
    "sin": (np.sin, -300, 300), "cos": (np.cos, -300, 300), "tan": (np.tan, -1.5, 1.5), "asin": (np.arcsin, -1, 1),
    "acos": (np.arccos, -1, 1), "atan": (np.arctan, -30, 30), "sinh": (np.sinh, -9, 9), "cosh": (np.cosh, -9, 9),
    "tanh": (np.tanh, -60, 60), "asinh": (np.arcsinh, -99, 99), "acosh": (np.arccosh, 1, 99),
    "atanh": (np.arctanh, -0.99, 0.99), "erf": (special.erf, -4, 4), "erfc": (special.erfc, -4, 4),
    "lgamma": (special.gammaln, -6.3, 30), "digamma": (special.digamma, -6.3, 30), "log": (np.log, 0.01, 99),
    "exp": (np.exp, -9, 9), "ceil": (np.ceil, -9, 9), "floor": (np.floor, -9, 9), "trunc": (np.trunc, -9, 9),
    "round": (np.rint, -9, 9), "frac": (lambda x: x - np.trunc(x), -9, 9), "sign": (np.sign, -9, 9),
    "log2": (np.log2, 0.01, 99), "log10": (np.log10, 0.01, 99), "sigmoid": (special.expit, -9, 9),
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("chip", "dtype", "tolerance"), [("910b", "float32", 1e-5), ("310p", "float16", 1e-3)])
def test_functions_match_scipy_near_zero_and_across_their_range(name, chip, dtype, tolerance):
    reference, low, high = FUNCTIONS[name]
    x = np.concatenate([sample(184, dtype, low, high), np.geomspace(max(low, 1e-3), high, 16).astype(dtype)])
    room = scratch_sizes.elementwise(name, [200], x.itemsize, chip=npusim.Device(chip).chip).least
    function = getattr(adv, name)
    _, y = in_tight_ub(
        lambda x, y, temp: function(y, x, 200, temp_buffer=temp),
        x,
        0 * x,
        scratch=room,
        chip=chip,
        leaves_spare=name in ("sin", "cos", "tan", "lgamma", "digamma", "ceil", "floor", "trunc", "round", "frac"),
    )
    near_roots = tolerance if name in ("sin", "cos", "erfc", "lgamma", "digamma") else 0
    if name in ("sinh", "tanh", "asinh", "atanh"):  # like the library's, they go by way of a number near 1
        near_roots = np.finfo(np.float32).eps
    if name in ("log10", "sigmoid"):  # like the library's, they round each step to the source's type
        tolerance *= 2
    np.testing.assert_allclose(y, reference(x.astype(np.float64)), rtol=tolerance, atol=near_roots)


@pytest.mark.parametrize("type_size", [2, 4])
def test_the_910b_needs_no_more_scratch_memory_than_the_librarys_least(type_size):
    chip = npusim.Device("910b").chip
    for name, function in TABLE.items():
        if name != "xor" or type_size == 2:
            least = scratch_sizes.elementwise(name, [4096], type_size, chip=chip).least
            assert least == 256 * function.buffers[type_size == 4], name


def tanh_gelu(x):
    return x * 0.5 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


GELUS = {
    "gelu": tanh_gelu,
    "faster_gelu": lambda x: x * special.expit(1.702 * x),
    "faster_gelu_v2": lambda x: (
        x * (np.sign(x) * (0.5 - 0.1444 * (np.minimum(abs(0.7071 * x), 1.769) - 1.769) ** 2) + 0.5)
    ),
}


@pytest.mark.parametrize("name", GELUS)
def test_each_mode_of_gelu_has_its_precision(name):
    def body(x, plain, precise, quick, temp):
        for y, modes in ((plain, ()), (precise, (True,)), (quick, (False, True))):
            getattr(adv, name)(y, x, 200, temp, *modes)

    x = sample(200, "float16")
    expected = GELUS[name](x.astype(np.float64))
    plain, precise, quick = (abs(y - expected).mean() for y in in_tight_ub(body, x, x, x, x, scratch=768)[1:])
    assert precise < 1.01 * abs(expected.astype(np.float16) - expected).mean() < plain < quick < 2e-3


@pytest.mark.parametrize(("dtype", "room", "tolerance"), [("float32", 0, 1e-5), ("float16", 1024, 1e-2)])
@pytest.mark.parametrize(
    ("call", "reference"),
    [
        (lambda y, a, b, temp: adv.swiglu(y, a, b, 1.5, None, temp), lambda a, b: a * b * special.expit(1.5 * b)),
        (lambda y, a, b, temp: adv.geglu(y, a, b, None, temp), lambda a, b: a * tanh_gelu(b)),
        (lambda y, a, b, temp: adv.reglu(y, a, b, None, temp), lambda a, b: a * np.maximum(b, 0)),
        (lambda y, a, b, temp: adv.fmod(y, a, b, None, temp), np.fmod),
        (lambda y, a, b, temp: adv.silu(y, a), lambda a, b: a * special.expit(a)),
        (lambda y, a, b, temp: adv.clamp_min(y, a, 0.5), lambda a, b: np.maximum(a, 0.5)),
        (lambda y, a, b, temp: adv.clamp_max(y, a, 0.5), lambda a, b: np.minimum(a, 0.5)),
    ],
)
def test_gates_and_limits_need_no_scratch_memory_in_float32(call, reference, dtype, room, tolerance):
    a, b = sample((2, 200), dtype)
    y, *_ = in_tight_ub(call, a, a, b, scratch=room)
    np.testing.assert_allclose(y, reference(np.float64(a), np.float64(b)), rtol=tolerance, atol=1e-6)


def test_either_operand_of_power_may_be_a_number():
    x = sample(72, "float32")
    _, cubes, doubled = in_tight_ub(
        lambda x, y, z, temp: (adv.power(y, x, 3.0, 72, temp), adv.power(z, 2.0, x, 72, temp)), x, x, x, scratch=1280
    )
    np.testing.assert_allclose([cubes, doubled], [x**3, 2**x], rtol=1e-5)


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
    assert_same(
        in_tight_ub(lambda x, n, y, temp: adv.power(y, x, n, 8, temp), x, n, x, scratch=1792, chip=chip)[2], x**n
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: adv.acos(x, x, 64),
        lambda x, y: adv.ceil(x[8:], x, 64),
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


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if TABLE[name].in_place])
def test_working_in_place_changes_no_result(name):
    x, function = sample(64, "float32", *FUNCTIONS[name][1:]), getattr(adv, name)
    assert_same(*in_ub(lambda x, y: (function(y, x), function(x, x)), x, x))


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
