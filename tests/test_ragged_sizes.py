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


# Each operator on many rows of one width. `new` makes an array of a shape.
NARROW = {
    "exp": lambda new, r, w: vector.exp(new(r, w)),
    "add_bias": lambda new, r, w: vector.add(new(r, w), new(w)),
    "less": lambda new, r, w: vector.less(new(r, w), new(w)),
    "scale_rows": lambda new, r, w: vector.mul(new(r, w), new(r, 1)),
    "row_sum": lambda new, r, w: vector.reduce_sum(new(r, w), -1),
    "column_sum": lambda new, r, w: vector.reduce_sum(new(r, w), 0),
    "softmax": lambda new, r, w: vector.softmax(new(r, w)),
    "rms_norm": lambda new, r, w: vector.rms_norm(new(r, w), new(w)),
    "layer_norm": lambda new, r, w: vector.layer_norm(new(r, w), new(w), new(w)),
    "swiglu": lambda new, r, w: vector.swiglu(new(r, 2 * w)),
    "rotary_embedding": lambda new, r, w: vector.rotary_embedding(*(new(r, 2 * w) for _ in range(3))),
    "dynamic_quant": lambda new, r, w: vector.dynamic_quant(new(r, w)),
    "argmax": lambda new, r, w: vector.argmax(new(r, w)),
    "triu": lambda new, r, w: vector.triu(new(r, w)),
    "transpose": lambda new, r, w: layout.transpose(new(r, w)),
    "transpose_back": lambda new, r, w: layout.transpose(new(w, r)),
    "swap_outer_axes": lambda new, r, w: layout.transpose(new(r // 64, 64, w), (1, 0, 2)),
    "concat": lambda new, r, w: layout.concat([new(r, w), new(r, w)], 1),
    "slice": lambda new, r, w: layout.slice(new(r, 2 * w), np.s_[:, :w]),
    "gather": lambda new, r, w: layout.gather(new(r, w), placeholder(r, "int32")),
    "repeat_column": lambda new, r, w: layout.broadcast_to(new(r, 1), (r, w)),
    "repeat_row": lambda new, r, w: layout.broadcast_to(new(1, w), (r, w)),
    "to_nz": lambda new, r, w: layout.trans_data(new(r, w), "ND", "NZ"),
    "from_nz": lambda new, r, w: layout.trans_data(new(-(-w // 16), r // 16, 16, 16), "NZ", "ND", (r, w)),
    "to_nc1hwc0": lambda new, r, w: layout.trans_data(new(r // 64, 64, 1, w), "NCHW", "NC1HWC0"),
}


# The 310P moves words within a block only by its slow gather or by more copies. docs/operators.md states these
# limits. Each comes with the width that is nearest to it.
SLOWER_ON_310P = {
    "transpose_back": (3.2, 127), "concat": (3.2, 31), "to_nz": (3.2, 79), "swap_outer_axes": (4.2, 79),
    "from_nz": (4.2, 127),
}  # fmt: skip


def narrow_time_us(chip, name, width):
    """The inputs are in L2, as an earlier operator leaves them."""

    def new(*shape):
        device.preload(array := placeholder(shape))
        return array

    with npusim.Device(chip, timing_only=True) as device, device.record() as runs:
        NARROW[name](new, 4096, int(width))
    return sum(run.time_us for run in runs)


@pytest.mark.parametrize("name", SLOWER_ON_310P)
def test_the_slowest_narrow_rows_of_the_310p_keep_to_their_stated_limits(name):
    limit, width = SLOWER_ON_310P[name]
    assert narrow_time_us("310p3", name, width) < limit * narrow_time_us("310p3", name, width + 1)


@pytest.mark.parametrize(
    ("chip", "name"),
    [("910b3", name) for name in NARROW] + [("310p3", name) for name in NARROW if name not in SLOWER_ON_310P],
)
def test_narrow_rows_take_at_most_two_and_a_half_times_as_long_as_whole_blocks(chip, name):
    random = np.random.default_rng(list(NARROW).index(name))
    for aligned in (16, random.choice([32, 48, 80, 128, 208])):
        width = aligned - random.integers(1, 16)
        assert narrow_time_us(chip, name, width) < 2.5 * narrow_time_us(chip, name, aligned), width


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize("width", [17, 33, 63, 127])
def test_many_ragged_rows_arrive_whole_on_the_310p(dtype, width):
    x = np.random.default_rng(width).integers(-100, 100, (1500, width)).astype(dtype)
    with npusim.Device("310p3") as device, device.record() as runs:
        joined = layout.concat([x, -x], 1, cores=2)
        back = layout.trans_data(layout.trans_data(x, "ND", "NZ", cores=2), "NZ", "ND", x.shape)
    np.testing.assert_array_equal(joined, np.concatenate([x, -x], 1), strict=True)
    np.testing.assert_array_equal(back, x, strict=True)
    assert not [finding for run in runs for finding in run.findings]


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize("width", [1, 3, 24, 67, 1001])
def test_ragged_rows_are_joined_to_add_a_bias(dtype, width):
    random = np.random.default_rng(width)
    x, bias, wide = (random.integers(-40, 40, shape).astype(dtype) for shape in ((2, 160, width), width, 2 * width))
    with npusim.Device("310p3") as device, device.record() as runs:
        half = vector.tensor(wide).narrow(0, width, width)
        total, below = vector.evaluate(vector.tensor(x) + bias + half, vector.tensor(x) < bias)
    np.testing.assert_array_equal(total, x + bias + wide[width:], strict=True)
    np.testing.assert_array_equal(below, x < bias, strict=True)
    assert not [finding for run in runs for finding in run.findings]


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("chip", ["910b3", "310p3"])
def test_ragged_rows_come_back_from_blocked_formats(chip, dtype, seed):
    random = np.random.default_rng(seed)
    x = random.integers(-100, 100, (*random.integers(1, [3, 4, 40]), random.integers(9, 130))).astype(dtype)
    with npusim.Device(chip) as device, device.record() as runs:
        for plain, blocked in (("ND", "NZ"), ("NHWC", "NC1HWC0"), ("NHWC", "FRACTAL_Z")):
            there = layout.trans_data(x, plain, blocked)
            back = layout.trans_data(there, blocked, plain, x.shape, tile_bytes=[None, 64, 2048][seed % 3])
            np.testing.assert_array_equal(back, x, strict=True)
    assert not [finding for run in runs for finding in run.findings]
