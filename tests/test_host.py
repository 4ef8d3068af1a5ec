import types

import numpy as np
import pytest

import npusim


def verdict(actual, expected):
    host, run = (
        npusim.Host(npusim.Device()),
        types.SimpleNamespace(writer=lambda *_: None, max_error=None, correct=None),
    )
    host.expect("y", actual, lambda: expected)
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
