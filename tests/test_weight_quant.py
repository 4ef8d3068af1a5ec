"""The product with int4 and group-wise weights, against NumPy and counts worked out on paper."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, int4

import npusim
from npusim import InputError, placeholder
from npusim.engine.costs import DRAM_READ_BYTES
from npusim.isa.op import Pipe
from npusim.ops.digit_matmul import digit_matmul
from npusim.ops.matmul import Nz
from npusim.ops.weight_quant import weight_quant_matmul


@pytest.mark.parametrize("seed", range(15))
def test_matches_numpy(seed):
    random = np.random.default_rng(seed)
    stored, dtype = (int4, np.int8)[seed % 3 == 2], (np.float16, bfloat16)[seed % 4 == 3]
    groups = [(1,), (300,), (3, 0, 20), (17,), (200,)][seed // 3]
    k, n, scale_rows = (int(random.choice(sizes)) for sizes in ([64, 200, 1152], [64, 320, 1472], [32, 96, 128, 2048]))
    a = random.normal(size=(sum(groups), k)).astype(dtype)
    b = random.integers(-8, 8, (len(groups), k, n))
    scale = random.uniform(0.005, 0.02, (len(groups), -(-k // scale_rows), n)).astype(dtype)
    offset = (random.integers(-4, 4, scale.shape) * (seed % 2)).astype(dtype)
    arrays = [x if len(groups) > 1 else x[0] for x in (b.astype(stored), scale, offset)[: 2 + seed % 2]]
    with npusim.Device("910b3") as device, device.record() as runs:
        y = weight_quant_matmul(a, *arrays, scale_rows=scale_rows, group_sizes=groups if len(groups) > 1 else None)
    run_of_row = np.arange(k) // scale_rows
    weights = (b + offset.astype(float)[:, run_of_row]) * scale.astype(float)[:, run_of_row]
    parts = np.split(a.astype(float), np.cumsum(groups)[:-1])
    expected = np.concatenate([part @ matrix for part, matrix in zip(parts, weights)])
    np.testing.assert_allclose(y.astype(float), expected, atol=6e-2 if dtype is bfloat16 else 8e-3)
    assert not runs[0].findings


def test_weights_are_read_once_at_their_own_width():
    m, n, k = 16, 8192, 4096
    read = {}
    for stored in ("int4", "int8"):
        with npusim.Device("910b3", timing_only=True) as device, device.record() as runs:
            weight_quant_matmul(placeholder((m, k)), placeholder((k, n), stored), placeholder((32, n)), scale_rows=128)
        assert runs[0].schedule.flops(Pipe.M) == 2 * m * n * k
        read[stored] = runs[0].schedule.traffic(DRAM_READ_BYTES)
    assert read["int8"] - read["int4"] == pytest.approx(n * k / 2, rel=0.02)


@pytest.mark.parametrize(
    ("chip", "b", "stored", "how", "message"),
    [
        ("310p3", (128, 64), "int8", {}, "separate cube and vector cores"),
        ("910b3", (128, 64), "float16", {}, "times int4 or int8"),
        ("910b3", (64, 64), "int4", {}, "m x k times k x n"),
        ("910b3", (128, 48), "int4", {}, "multiple of 64"),
        ("910b3", (128, 64), "int4", {"scale_rows": 32}, r"weight_scale must be float16 \(4, 64\)"),
        ("910b3", (2, 128, 64), "int4", {"group_sizes": (1, 2)}, "share out the 4 rows"),
    ],
)
def test_bad_operands_are_named(chip, b, stored, how, message):
    with npusim.Device(chip, timing_only=True), pytest.raises(InputError, match=message):
        weight_quant_matmul(placeholder((4, 128)), placeholder(b, stored), placeholder((1, 64)), **how)


@pytest.mark.parametrize(
    ("stored", "m", "n", "k", "scale_rows", "dtype"),
    [
        (int4, 1, 11008, 512, 128, np.float16),
        (int4, 7, 320, 448, 128, bfloat16),
        (int4, 16, 1472, 256, 64, np.float16),
        (int4, 64, 1472, 512, None, np.float16),
        (np.int8, 64, 2048, 4224, None, np.float16),
        (np.int8, 3, 64, 192, 64, bfloat16),
    ],
)
def test_digits_give_the_product_of_the_widened_weights(stored, m, n, k, scale_rows, dtype):
    random, run_of_row = np.random.default_rng(m), np.arange(k) // (scale_rows or k)
    a, b = random.normal(size=(m, k)).astype(dtype), random.integers(-8, 8, (k, n))
    a[0, :128] = 0
    scale = random.uniform(0.002, 0.01, (run_of_row[-1] + 1, n)).astype(dtype)
    offset = (random.integers(-4, 4, scale.shape) * (m != 16)).astype(dtype)
    with npusim.Device("910b3") as device, device.record() as runs:
        y = digit_matmul(a, Nz.pack(b.T.astype(stored)), scale, None if m == 16 else offset, scale_rows=scale_rows)
    weights = (b + offset.astype(float)[run_of_row]) * scale.astype(float)[run_of_row]
    np.testing.assert_allclose(y.astype(float), a.astype(float) @ weights, atol=2e-2 if dtype is bfloat16 else 8e-3)
    assert not runs[0].findings
