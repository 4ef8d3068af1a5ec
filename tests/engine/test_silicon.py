"""Findings on real 910B chips, from the samples add_high_performance and data_copy of github.com/cannmirror/asc-devkit
at 0da921b9."""

import pytest

import npusim
from validation.cases import compare, read_cases


def add(**params):
    return npusim.run("add", "910b1", timing_only=True, length=8192 * 8192, **{"tile": 16384} | params).time_us


def test_a_second_buffer_gains_little_in_a_large_add_and_bypassing_l2_gains_much():
    single, double, bypassed = add(buffers=1), add(buffers=2), add(buffers=2, bypass_l2=True)
    assert (single, double, bypassed) == pytest.approx((268.5, 264.02, 187.68), rel=0.05)
    assert 0 < 1 - double / single < 0.05  # 1.7% on the chip
    assert 1 - bypassed / double == pytest.approx(0.29, abs=0.04)


def test_add_on_one_core_and_in_small_tiles():
    assert add(cores=1, tile=4096, buffers=1) == pytest.approx(6909.6, rel=0.05)
    assert add(tile=4096, buffers=1) == pytest.approx(306.58, rel=0.06)


@pytest.mark.parametrize(
    "label", [*(f"copy_gm_to_ub {number}" for number in (3, 4, 5, 6, 7)), "copy_gm_to_l1 2", "copy_gm_to_l1 3"]
)
def test_copies(label):
    (case,) = [case for case in read_cases() if case.label == label]
    assert abs(compare(case).error) < 0.08
