import types

import numpy as np
import pytest

import npusim


def verdict(actual, expected, **options):
    host, run = (
        npusim.Host(npusim.Device()),
        types.SimpleNamespace(writer=lambda *_: None, max_error=None, correct=None, mismatch=None),
    )
    host.expect("y", actual, lambda: expected, **options)
    host.judge(run)
    return run


@pytest.mark.parametrize("place", [0, 2**16, 2**17])
@pytest.mark.parametrize(
    ("value", "correct"), [(1 + 2**-8, True), (1 + 2**-6, False), (np.nan, False), (np.inf, False)]
)
def test_one_wrong_element_is_found_wherever_it_is(place, value, correct):
    actual = np.ones(2**17 + 1, np.float16)
    actual[place] = value
    run = verdict(actual, np.ones(actual.size))  # allowed: four roundings of 2^-10, of its size plus the mean size
    assert run.correct is correct and (correct or f"y[{place}]" in run.mismatch)
    assert run.max_error == (value - 1 if np.isfinite(value) else np.inf)


def test_overflow_and_nan_agree_with_a_reference_that_has_them():
    assert verdict(np.array([np.inf, np.nan, 1], np.float16), np.array([1e6, np.nan, 1])).correct


def test_integers_must_be_exact():
    assert not verdict(np.array([2**60 + 1]), np.array([2**60])).correct
    assert not verdict(np.array([2**62 + 2]), np.array([2**62]), atol=1).correct
    assert verdict(np.array([2**62 + 1]), np.array([2**62]), atol=1).correct


@pytest.mark.parametrize("options", [{"atol": 1}, {"tolerance": 1}])
def test_integers_may_be_off_by_the_steps_that_are_allowed(options):
    expected = np.arange(-120, 120, dtype=np.int8)
    assert verdict(expected + 1, expected, **options).correct
    assert not verdict(expected + 2 * (expected > 100), expected, **options).correct


@pytest.mark.parametrize(
    ("share", "fill"), [(0.001, 6e4), (0.05, 300), (0.5, -65504), (0.5, -100), (0.98, -1e4), (0.9, -np.inf)]
)
@pytest.mark.parametrize("size", [1000, 100_000])
def test_huge_values_do_not_hide_errors_in_the_others(share, fill, size):
    random = np.random.default_rng(0)
    expected = random.uniform(-4, 4, size)
    expected[1:][random.random(size - 1) < share] += fill / 1.001
    actual = expected.astype(np.float16)
    assert verdict(actual, expected).correct
    actual[0] += 0.05
    assert "y[0]" in verdict(actual, expected).mismatch


def test_a_small_tolerance_allows_an_integer_no_step():
    indices = np.arange(4096, dtype=np.int32)
    assert not verdict(indices + 1, indices, tolerance=1e-3).correct
    assert verdict(indices, indices + 0.6, tolerance=1e-3).correct


@pytest.mark.parametrize(
    ("scale", "fill", "error"), [(0, -1e4, 30), (1000, -1e4, 20), (1e-3, -10, 1e-3), (1e-3, 1, 1e-3)]
)
def test_a_constant_mask_does_not_hide_errors(scale, fill, error):
    kept = np.tril(np.ones((64, 64), bool))
    expected = np.where(kept, np.random.default_rng(0).uniform(-scale, scale, kept.shape), fill)
    assert verdict(expected.astype(np.float16), expected).correct
    assert not verdict((expected + kept * error).astype(np.float16), expected).correct


def test_values_of_every_size_are_each_held_to_their_own():
    expected = np.exp(np.linspace(0, 80, 4096))
    assert not verdict(np.where(expected < 1e6, 0, expected).astype(np.float32), expected).correct


@pytest.mark.parametrize("reference", [None, ["a"], np.ones(1) * 1j, np.ma.masked_all(1)])
def test_a_reference_must_be_real_numbers(reference):
    with pytest.raises(npusim.InputError, match="real numbers"):
        verdict(np.zeros(1, np.float16), reference)


def test_outliers_do_not_hide_errors_in_small_values():
    expected = np.r_[np.full(990, 1e-4), np.ones(10)]
    assert not verdict(np.where(expected < 1, 0, 1).astype(np.float16), expected).correct


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("slope", "bias"), [(1, 0), (0, 0), (0, -50), (0.01, 0)])
def test_long_sums_that_cancel_are_right_after_any_activation(dtype, slope, bias):
    terms = np.random.default_rng(0).uniform(-1, 1, (256, 1000, 16)).astype(np.float32)
    rough, exact = terms.sum(2).cumsum(0)[-1] + bias, terms.sum((0, 2), np.float64) + bias
    actual, expected = (np.maximum(x, x * slope) for x in (rough, exact))
    assert verdict(actual.astype(dtype), expected).correct


def test_a_convolution_that_relu_leaves_little_of_matches():
    shape = {"batch": 1, "channels": 21, "filters": 1, "height": 33, "width": 18, "kernel": 1}
    assert npusim.run("conv2d", **shape, dtype="bfloat16", batch_norm=True, activation="relu").correct


@pytest.mark.parametrize(("error", "correct"), [([0.09, 1.09], True), ([0.11, 0], False), ([0, 1.11], False)])
def test_given_tolerances_add_up(error, correct):
    expected = np.array([0, 100.0])
    assert verdict(np.float32(expected + error), expected, rtol=0.01, atol=0.1).correct is correct


@pytest.mark.parametrize("options", [{"rtol": -1}, {"atol": np.nan}, {"rtol": 1, "tolerance": 1}, {"valid": 5}])
def test_bad_options_are_refused(options):
    with pytest.raises(npusim.InputError):
        verdict(np.ones(4, np.float16), np.ones(4), **options)


def test_a_reference_must_cover_all_but_declared_padding():
    actual = np.ones((4, 16), np.float16)
    assert "valid=(4, 10)" in verdict(actual, np.ones((4, 10))).mismatch
    assert verdict(actual, np.ones((4, 10)), valid=(4, 10)).correct
    assert not verdict(actual, np.ones((4, 9)), valid=(4, 10)).correct
    assert not verdict(actual, np.ones((4, 0))).correct


def test_a_reference_that_is_all_nan_is_no_match():
    assert "all NaN" in verdict(np.full(8, np.nan, np.float16), np.full(8, np.nan)).mismatch
