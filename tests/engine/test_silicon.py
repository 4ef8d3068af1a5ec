"""Findings on real 910B chips, from the samples add_high_performance and data_copy of github.com/cannmirror/asc-devkit
at 0da921b9."""

import pytest

import npusim
from validation.cases import Case, all_series, predict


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
    ("target", "shape", "tile", "structure", "measured_us"),
    [
        ("ub", "12288x12288", [64, 1024], "", 215.82),
        ("ub", "12288x12287", [64, 1024], "", 275.3),
        ("ub", "12288x12288", [64, 1024], "4 times", 828.06),
        ("ub", "12288x12288", [64, 1024], "Four column slices, 4 times", 365.74),
        ("ub", "6144x512", [128, 64], "Every core reads", 539.42),
        ("l1", "12288x12288", [64, 256], "", 230.24),
        ("l1", "12288x12287", [64, 256], "", 438.76),
    ],
)
def test_copies(target, shape, tile, structure, measured_us):
    series, blocks = f"copy_gm_to_{target}", 48 if target == "ub" else 24
    case = Case(series, "", "910b1", "A", shape, "fp16", blocks, {"tile": tile}, structure, measured_us, {}, "")
    assert predict(case, all_series()[series]).duration_us == pytest.approx(measured_us, rel=0.08)
