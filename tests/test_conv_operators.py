import numpy as np
import pytest

import npusim
from npusim.errors import InputError
from npusim.hardware import load_chip
from npusim.ops import conv, layout
from npusim.ops.conv import reference
from npusim.ops.conv.reference import in_layout
from npusim.ops.conv.windows import axes_of
from npusim.replay.layout import infer_permutation
from npusim.replay.row import Row, TensorSpec
from npusim.replay.simulate import time_row

CHIPS = ["910b3", "310p3"]


def small_numbers(random, shape, dtype):
    """Sums of their products are exact in every type but bfloat16."""
    return random.integers(-2, 3, shape).astype(dtype)


def test_the_reference_against_a_sum_worked_by_hand():
    x, w = np.arange(9.0).reshape(1, 1, 3, 3), np.array([[[[1.0, 2], [3, 4]]]])
    assert reference.conv2d(x, w, stride=2, padding=(1, 0, 1, 0)).ravel().tolist() == [0, 11, 30, 67]


@pytest.mark.parametrize(("name", "sides"), [("SAME", (0, 1)), ("same_lower", (1, 0)), ("VALID", (0, 0))])
def test_named_paddings(name, sides):
    height, _ = axes_of((8, 8), 3, 2, 1, name)
    assert (height.before, height.after) == sides


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("seed", range(14))
def test_random_convolutions(chip, seed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    dtype = ["float16", "int8", "float32" if chip == "910b3" else "float16"][seed % 3]
    groups, inputs, outputs = pick((1, 3, 40), (1, 70, 96), (1, 24, 7), (2, 16, 16), (5, 3, 7), (35, 1, 1))
    x = small_numbers(random, (pick(1, 2, 4), groups * inputs, pick(9, 12), pick(7, 12, 40)), dtype)
    w = small_numbers(random, (groups * outputs, inputs, *pick((1, 1), (3, 3), (1, 3), (5, 2))), dtype)
    geometry = {"stride": pick(1, 2, (3, 1)), "dilation": pick(1, 2), "padding": pick(0, "SAME", (2, 0, 1, 3))}
    bias = small_numbers(random, len(w), "int32" if dtype == "int8" else dtype)
    scale = random.choice([0.5, -1], len(w)).astype(np.float32) if dtype == "int8" else None
    activation, slope = pick((None, 1), ("relu", 0), ("leaky_relu", 0.25))
    sums = reference.conv2d(x, w, groups=groups, **geometry) + bias[:, None, None]
    sums *= 1 if scale is None else scale[:, None, None]
    c0, output = (8, "float32") if dtype == "float32" else (16, "float16")
    residual = pick(None, small_numbers(random, sums.shape, output))
    sums += 0 if residual is None else residual
    with npusim.Device(chip):
        y = conv.conv2d(
            in_layout(x, "NC1HWC0", 32 // x.itemsize), conv.pack_filter(w, groups), bias, **geometry, scale=scale,
            residual=None if residual is None else in_layout(residual, "NC1HWC0", c0), activation=activation,
            negative_slope=slope, cores=pick(1, 3), tile=pick(None, (32, 16)), buffers=pick(1, 2, 2),
        )  # fmt: skip
    np.testing.assert_array_equal(y, in_layout(np.where(sums < 0, sums * slope, sums), "NC1HWC0", c0))


@pytest.mark.parametrize("chip", CHIPS)
def test_a_first_layer_with_a_c0_of_four(chip):
    random = np.random.default_rng(0)
    x, w = small_numbers(random, (1, 3, 20, 24), "float16"), small_numbers(random, (32, 3, 7, 7), "float16")
    packed = conv.pack_filter(w, small_channel=True)
    with npusim.Device(chip):
        np.testing.assert_array_equal(layout.trans_data(w, "OIHW", "FRACTAL_Z_C04"), packed.data)
        y = conv.conv2d(layout.trans_data(x, "NCHW", "NC1HWC0", c0=4), packed, stride=2, padding=3, cores=2)
    np.testing.assert_array_equal(y, in_layout(reference.conv2d(x, w, 2, 3), "NC1HWC0", 16))


def test_a_filter_too_large_for_one_fetch():
    random = np.random.default_rng(0)
    x, w = small_numbers(random, (1, 2, 32, 33), "float16"), small_numbers(random, (3, 2, 31, 31), "float16")
    with npusim.Device("910b3"):
        y = conv.conv2d(in_layout(x, "NC1HWC0", 16), conv.pack_filter(w), cores=1)
    np.testing.assert_array_equal(y, in_layout(reference.conv2d(x, w), "NC1HWC0", 16))


@pytest.mark.parametrize("chip", CHIPS)
def test_relu_comes_after_a_negative_scale(chip):
    x, w = np.array([-3, 3], np.int8).reshape(1, 1, 1, 2), np.ones((2, 1, 1, 1), np.int8)
    with npusim.Device(chip):
        y = conv.conv2d(x, w, scale=np.array([2, -2], np.float32), activation="relu")
    assert y.ravel().tolist() == [0, 6, 6, 0]


def test_batch_norm_is_folded():
    x, w = np.full((1, 1, 4, 4), 3, np.float16), np.full((1, 1, 1, 1), 2, np.float16)
    norm = conv.BatchNorm(*np.array([[4], [1], [5], [4]], np.float32), epsilon=0)
    assert (conv.conv2d(x, w, np.ones(1, np.float16), batch_norm=norm) == (3 * 2 + 1 - 5) / 2 * 4 + 1).all()


@pytest.mark.parametrize(
    ("chip", "params"),
    [
        ("910b3", {"layout": "NCHW", "dtype": "bfloat16", "activation": "leaky_relu", "batch_norm": True}),
        ("910b3", {"layout": "NHWC", "dtype": "float32", "hf32": True, "activation": "relu"}),
        ("310p3", {"layout": "NHWC", "groups": 20, "stride": 2}),
        ("310p3", {"layout": "NCHW", "dtype": "int8"}),
    ],
)
def test_plain_layouts_are_converted(chip, params):
    assert npusim.run("conv2d", chip=chip, batch=1, channels=20, filters=20, height=9, width=9, **params).correct


def test_the_cube_does_the_work_of_the_convolution_and_little_more():
    params = {"batch": 8, "channels": 128, "filters": 128, "height": 32, "width": 32}
    run = npusim.run("conv2d", chip="310p3", timing_only=True, hw={"cube.issue_cycles": 0}, **params)
    mmads = run.timeline.query("name == 'mmad'")
    fractals = 8 * 32 * 32 * 128 * 128 * 9 // 16**3
    assert (mmads.end - mmads.start).sum() == pytest.approx(fractals, rel=1e-6)
    assert run.cycles < 1.5 * fractals / 8


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding"),
    [
        ((2, 40, 13, 20), 3, 2, 1),
        ((1, 16, 6, 700), (2, 5), (1, 3), "SAME"),
        ((2, 100, 7, 7), 7, 7, 0),
        ((1, 16, 3, 280), (1, 140), (1, 140), 0),
        ((1, 16, 3, 80), (1, 20), (1, 20), 0),
    ],
)
def test_pooling(chip, shape, kernel, stride, padding):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float16)
    blocked = in_layout(x, "NC1HWC0", 16)
    with npusim.Device(chip):
        largest = conv.max_pool2d(blocked, kernel, stride, padding, cores=2)
        mean = conv.avg_pool2d(blocked, kernel, stride, padding, count_include_pad=False, cores=2)
    np.testing.assert_array_equal(largest, in_layout(reference.max_pool2d(x, kernel, stride, padding), "NC1HWC0", 16))
    expected = reference.avg_pool2d(x, kernel, stride, padding, count_include_pad=False)
    np.testing.assert_allclose(mean, in_layout(expected, "NC1HWC0", 16), rtol=1e-3, atol=1e-6)


def test_ceil_mode_keeps_a_last_short_window():
    x = np.arange(5, dtype=np.float32).reshape(1, 1, 1, 5)
    assert conv.avg_pool2d(x, (1, 2), ceil_mode=True).ravel().tolist() == [0.5, 2.5, 4]
    assert conv.max_pool2d(x, (1, 2)).ravel().tolist() == [1, 3]


def test_a_global_pool_larger_than_ub_takes_two_passes():
    x = np.random.default_rng(0).normal(size=(1, 1, 90, 90, 8)).astype(np.float32)
    np.testing.assert_allclose(conv.avg_pool2d(x, cores=2), x.mean(axis=(2, 3), keepdims=True), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": 3}, "cannot be shared among 3 groups"),
        ({"groups": 2}, "the weights take 8 channels, but the input has 4"),
        ({"dilation": 5}, "does not fit the padded 8 x 8 image"),
        ({"stride": 0}, "stride takes 1 or 2 whole numbers of at least 1"),
        ({"padding": "SOME"}, "SAME"),
        ({"bias": np.zeros(3, np.float16)}, "bias needs a value for each of 8 channels"),
        ({"tile": (20, 16)}, "multiples of 16"),
        ({"hf32": True}, "hf32 only with float32"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        conv.conv2d(np.zeros((1, 4, 8, 8), np.float16), np.zeros((8, 4, 3, 3), np.float16), **change)


def test_a_permutation_is_inferred_from_shapes():
    assert infer_permutation((84, 32, 128), (32, 84, 128)) == [1, 0, 2]
    assert infer_permutation((2, 7, 256, 256), (2, 7, 256, 256)) == [0, 1, 3, 2]


def test_replay_infers_a_stride_and_a_kernel_from_blocked_shapes():
    inputs = TensorSpec((2, 4, 28, 28, 16), "float16", "NC1HWC0"), TensorSpec((36, 8, 16, 16), "float16", "FRACTAL_Z")
    run = time_row(Row("Conv2D", inputs, (TensorSpec((2, 8, 14, 14, 16), "float16"),)), load_chip("910b3")).run
    direct = npusim.run(
        "conv2d", filters=128, stride=2, padding=(1, 0, 1, 0), bias=False, timing_only=True, cache="cold"
    )
    assert run.timeline.name.value_counts().to_dict() == direct.timeline.name.value_counts().to_dict()


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
def test_a_second_convolution_of_the_same_shape_is_not_staged_again(chip):
    first, second = (npusim.run("conv2d", chip, timing_only=True).parts[-1] for _ in range(2))
    assert first.execution.launch.program is second.execution.launch.program
