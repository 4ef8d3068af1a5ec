"""The Matmul API from C++, against NumPy."""

from pathlib import Path

import numpy as np
import pytest

import npusim
from npusim import KernelError, cpp
from npusim.adv.tiling import CPP_FIELD_NAMES

A, B = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float16)
PRODUCT = A.astype(np.float32) @ B


@pytest.fixture(scope="module")
def module():
    return cpp.load(Path(__file__).with_name("programs") / "matmul.cpp")


def tiling(rows=64, base_m=16):
    fields = dict.fromkeys(("M", "N", "Ka", "Kb", "singleCoreN", "singleCoreK", "baseN"), 64)
    fields |= {"singleCoreM": rows, "baseM": base_m, "baseK": 32, "depthA1": 2, "depthB1": 2}
    return np.array([fields.get(name, 0) for name in [*CPP_FIELD_NAMES.values(), "unused"]], np.int32)


@pytest.mark.parametrize(
    "name, chip, rows, marked",
    [("served", "910b", 32, 7), ("served_one_to_one", "910b", 64, 7), ("served", "310p", 64, 0)],
)
def test_vector_cores_iterate_and_the_cube_s_own_code_runs(module, name, chip, rows, marked):
    for base_m in (16, 32):  # each shapes a program of its own
        c, mark = np.zeros((64, 64), np.float32), np.zeros(16, np.int32)
        with npusim.Device(chip):
            assert module[name][1](A, B, c, mark, tiling(rows, base_m).tobytes()).findings == []
        np.testing.assert_array_equal(c, 2 * PRODUCT)
        assert mark[0] == marked


@pytest.mark.parametrize("which", [0, 1])
def test_an_object_is_chosen_at_run_time(module, which):
    c = np.zeros((64, 64), np.float32)
    assert module.chosen[1](A, B, c, tiling(), which).findings == []
    np.testing.assert_array_equal(c, A.astype(np.float32) @ (B.T if which else B))


def test_matmul_impl_runs_on_the_cube_alone_with_a_constant_tiling(module):
    sums, c = np.zeros((2, 64, 64), np.float32)
    run = module.by_hand[1](A, B, sums, c)
    np.testing.assert_array_equal(c, PRODUCT)
    assert run.findings == []
    assert (run.timeline.name == "mmad").sum() == 2 * 4


def test_calls_need_no_wait_and_no_end(module):
    c = np.zeros((64, 64), np.float32)
    assert module.unwaited[1](A, B, c, tiling().tobytes(), False).findings == []
    np.testing.assert_array_equal(c, PRODUCT)


def test_a_call_that_is_not_simulated_is_refused_at_its_line(module):
    with pytest.raises(KernelError, match=r"(?s)SetAntiQuantScalar is part of Ascend C.*if \(anti_quant\)"):
        module.unwaited[1](A, B, np.zeros((64, 64), np.float32), tiling().tobytes(), True)
