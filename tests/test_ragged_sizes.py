"""A size one under a multiple of 32 bytes must not fall onto a much slower path."""

import numpy as np
import pytest

import npusim
from npusim import placeholder
from npusim.ops import conv, layout, vector
from npusim.ops.attention import flash_attention
from npusim.ops.matmul import Nz, matmul

# Each operator, as a function of three sizes that are aligned but for one.
OPERATORS = {
    "linear": lambda m, n, k: matmul(placeholder((m, k)), placeholder((n, k)), transpose_b=True),
    "matmul": lambda m, n, k: matmul(placeholder((m, k)), placeholder((k, n))),
    "int8_linear": lambda m, n, k: matmul(placeholder((m, k), "int8"), placeholder((n, k), "int8"), transpose_b=True),
    "batch_matmul": lambda m, n, k: matmul(placeholder((6, m, k // 4)), placeholder((6, k // 4, n))),
    "attention": lambda m, n, _: flash_attention(placeholder((1, m, 2, 64)), *[placeholder((1, n, 2, 64))] * 2),
    "conv2d": lambda c, w, n: conv.conv2d(placeholder((1, c, 8, w // 8)), placeholder((n, c, 1, 1))),
    "transpose": lambda m, n, _: layout.transpose(placeholder((m, n))),
    "to_nz": lambda m, n, _: layout.trans_data(placeholder((m, n)), "ND", "NZ"),
    "from_nz": lambda m, n, _: layout.trans_data(Nz.pack(placeholder((m, n))).array, "NZ", "ND", (m, n)),
    "from_nhwc": lambda c, w, _: layout.trans_data(placeholder((1, 4, w, c)), "NHWC", "NC1HWC0"),
    "concat": lambda m, n, k: layout.concat([placeholder((m, n)), placeholder((m, k))], 1),
    "narrow_concat": lambda m, n, _: layout.concat([placeholder((m, n)), placeholder((m, n % 16 or 16))], 1),
    "slice": lambda m, n, _: layout.slice(placeholder((m, 1024)), np.s_[:, :n]),
    "gather": lambda m, n, _: layout.gather(placeholder((5000, n)), placeholder(m, "int32")),
    "add_bias": lambda m, n, _: vector.add(placeholder((m, n)), placeholder(n)),
    "softmax": lambda m, n, _: vector.softmax(placeholder((m, n))),
    "layer_norm": lambda m, n, _: vector.layer_norm(placeholder((m, n)), placeholder(n), placeholder(n)),
}


def time_us(chip, name, sizes):
    with npusim.Device(chip, timing_only=True) as device, device.record() as runs:
        OPERATORS[name](*map(int, sizes))
    return sum(run.time_us for run in runs)


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize("name", OPERATORS)
def test_one_element_less_takes_at_most_two_and_a_half_times_as_long(chip, name):
    sizes = np.random.default_rng(list(OPERATORS).index(name)).choice([256, 384, 512, 1024], 3)
    aligned = time_us(chip, name, sizes)
    for less in np.eye(3, dtype=int):
        assert time_us(chip, name, sizes - less) < 2.5 * aligned, sizes - less


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "bool"])
@pytest.mark.parametrize("widths", [(3, 3), (1, 40, 2), (5,) * 11, (15, 15)])
def test_columns_narrower_than_a_block_are_joined_on_all_cores(dtype, widths):
    random = np.random.default_rng(0)
    parts = [random.integers(-100, 100, (700, width)).astype(dtype) for width in widths]
    with npusim.Device("310p3") as device, device.record() as runs:
        joined = layout.concat(parts, 1)
    np.testing.assert_array_equal(joined, np.concatenate(parts, 1), strict=True)
    assert not [finding for run in runs for finding in run.findings]
    assert sum(run.time_us for run in runs) < 100  # the scalar unit would take 30 ns for each element
