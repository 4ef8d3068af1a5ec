import math

import pytest

from npusim.replay.fitting import Fit

SIZES = [1, 10, 100, 1000, 10_000]


def residuals_against(measured):
    def residuals(values, cases):
        return [[math.log((values["latency"] + SIZES[i] / values["rate"]) / measured[i])] for i in cases]

    return residuals


def test_it_finds_the_parameters_despite_an_outlier_and_leaves_alone_what_nothing_measures():
    measured = [5 + size / 20 for size in SIZES]
    measured[2] *= 2
    fit = Fit(residuals_against(measured), len(SIZES), {"latency": 3, "rate": 35, "unseen": 7})
    while fit.improve():
        pass
    assert fit.values == pytest.approx({"latency": 5, "rate": 20, "unseen": 7}, rel=0.03)


def test_leaving_out_the_only_cases_that_see_a_parameter_returns_it_to_its_prior():
    fit = Fit(
        lambda values, cases: [[math.log(values["ab"[i]] / 5)] for i in cases], 2, {"a": 5, "b": 5}, {"a": 4, "b": 4}
    )
    fit.measure_slopes()
    assert fit.without([1]) == pytest.approx({"a": 5, "b": 4}, rel=0.01)
