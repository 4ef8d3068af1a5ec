import ml_dtypes
import numpy as np
import pytest

import npusim
from npusim.errors import InputError
from npusim.hardware import load_chip
from npusim.isa.op import Pipe
from npusim.ops import layout
from npusim.ops.matmul import Nz, matmul, quantisation_words
from npusim.replay.row import Row, TensorSpec
from npusim.replay.simulate import time_row

BOTH = pytest.mark.parametrize("chip", ["910b3", "310p3"])
ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "fast_gelu": lambda x: x / (1 + np.exp(-1.702 * x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def values(shape, dtype="float16", seed=0):
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(getattr(ml_dtypes, dtype, dtype))
    return (random.uniform(-1, 1, shape) if "float" in dtype.name else random.integers(-8, 8, shape)).astype(dtype)


def wide(array):
    return array.astype(np.float64)


def flipped(array, flip=True):
    return np.ascontiguousarray(array.swapaxes(-1, -2)) if flip else array


def check(actual, expected):
    assert actual.shape == expected.shape
    eps = max(float(ml_dtypes.finfo(actual.dtype).eps), 1e-5) if "float" in actual.dtype.name else 0
    np.testing.assert_allclose(wide(actual), expected, rtol=2 * eps, atol=2 * eps * np.abs(expected).mean())


def run(chip, *operands, **keywords):
    with npusim.Device(chip) as device, device.record() as runs:
        result = matmul(*operands, **keywords)
    assert not [finding for launch in runs for finding in launch.findings]
    return result


TYPES = [("910b3", t) for t in ("float16", "bfloat16", "float32", "int8")] + [("310p3", t) for t in ("float16", "int8")]


@pytest.mark.parametrize("chip, dtype", TYPES)
@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False), (True, True)])
def test_every_type_and_transpose(chip, dtype, transposes):
    a, b = values((75, 150), dtype), values((150, 83), dtype)
    result = run(
        chip, *map(flipped, (a, b), transposes), transpose_a=transposes[0], transpose_b=transposes[1], cores=2,
        l1_tile=(64, 64, 64), l0_tile=(32, 64, 32),
    )  # fmt: skip
    check(result, wide(a) @ wide(b))


@pytest.mark.parametrize("seed", range(12))
def test_random_products_with_the_library_tiling(seed):
    random = np.random.default_rng(seed)
    chip, dtype = TYPES[seed % len(TYPES)]
    m, n, k = (int(2 ** random.uniform(0, top)) for top in (8.5, 9, 10))
    flip_a, flip_b, nz_a, nz_b, biased = random.integers(0, 2, 5).astype(bool)
    a, b = values((m, k), dtype), values((k, n), dtype, 1)
    bias = values((n,), "int32" if dtype == "int8" else dtype) if biased else None
    stored = [Nz.pack(x) if nz else x for x, nz in ((flipped(a, flip_a), nz_a), (flipped(b, flip_b), nz_b))]
    result = run(chip, *stored, bias, transpose_a=flip_a, transpose_b=flip_b, cores=3)
    check(result, wide(a) @ wide(b) + (wide(bias) if biased else 0))


@BOTH
@pytest.mark.parametrize(
    "knobs",
    [
        {"l1_tile": (32, 64, 32), "a_depth": 96, "l0c_buffers": 2, "unit_flag": True, "band": 2, "direction": 1},
        {"l1_tile": (64, 64, 128), "l0_tile": (32, 32, 16), "a_depth": 32, "l1_buffers": 3, "l0_buffers": 1},
        {"split_k": 3},
    ],
)
def test_knobs_leave_the_result_alone(chip, knobs):
    a, b, bias = values((100, 200)), values((130, 200)), values((130,), "float32")
    check(run(chip, a, b, bias, transpose_b=True, cores=2, **knobs), wide(a) @ wide(b).T + bias)


@pytest.mark.parametrize("k", [151, 150])
def test_int8_rows_of_any_length_on_the_310p(k):
    a, b, scale = values((75, k), "int8"), values((83, k), "int8"), values((83,), "float32")
    check(run("310p3", a, b, scale=scale, transpose_b=True, cores=2), wide(a) @ wide(b).T * scale)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_ragged_transposes_leave_no_unit_flag_set(dtype):
    a, b = values((72, 100), dtype), values((72, 80), dtype)
    result = run("910b3", a, b, transpose_a=True, cores=1, l1_tile=(32, 64, 64), unit_flag=True)
    check(result, wide(a).T @ wide(b))


def test_quantisation_words_give_signed_bytes():
    a, b = values((20, 64), "int8"), values((64, 40), "int8")
    result = run("910b3", a, b, scale=quantisation_words(np.full(40, 0.25)), out_dtype="int8")
    check(result, np.rint(wide(a) @ wide(b) / 4).clip(-128, 127))


@BOTH
def test_int4(chip):
    a, b = values((40, 200), "int4"), values((50, 200), "int4")
    check(run(chip, a, b, transpose_b=True, cores=1), wide(a) @ wide(b).T)


def test_hf32_rounds_the_inputs():
    a, b = np.full((16, 16), 1 + 2**-14, np.float32), np.eye(16, dtype=np.float32)
    assert (run("910b3", a, b, hf32=True) == 1).all()
    assert (run("910b3", a, b) == a).all()


@BOTH
def test_batches_broadcast(chip):
    a, b, residual = values((2, 1, 20, 40)), values((3, 40, 48)), values((2, 3, 20, 48))
    check(run(chip, a, b, residual=residual, cores=2), wide(a) @ wide(b) + residual)


@BOTH
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nz_output(chip, dtype):
    a, b = values((2, 40, 64)), values((64, 70))
    result = run(chip, a, Nz.pack(b), out_nz=True, out_dtype=dtype, activation="relu")
    check(result.unpack(), np.maximum(wide(a) @ wide(b), 0))


@pytest.mark.parametrize("activation", list(ACTIVATIONS)[1:])
def test_activations(activation):
    a, b, residual = values((70, 32)), values((32, 50)), values((70, 50))
    result = run("910b3", a, b, activation=activation, residual=residual, cores=1)
    check(result, ACTIVATIONS[activation](wide(a) @ wide(b)) + residual)


@BOTH
@pytest.mark.parametrize("bias_type", ["int32", "float32"])
def test_grouped_dequantisation(chip, bias_type):
    sizes = [70, 0, 1, 33]
    a, b, bias = values((104, 96), "int8"), values((4, 96, 100), "int8"), values((4, 100), bias_type)
    scale, tokens = values((4, 100), "float32", 1) / 50, values((104,), "float32")
    result = run(
        chip, a, Nz.pack(b), bias, scale=scale, token_scale=tokens, group_sizes=sizes, activation="silu", cores=3,
        l1_tile=(32, 64, 64),
    )  # fmt: skip
    group = np.repeat(range(4), sizes)
    sums, (early, late) = (
        np.einsum("mk,mkn->mn", wide(a), wide(b)[group]),
        (bias[group], 0)[:: 1 if bias_type == "int32" else -1],
    )
    check(result, ACTIVATIONS["silu"]((sums + early) * scale[group] * tokens[:, None] + late))


def test_fixpipe_dequantises_with_ten_bits_of_the_scale():
    a, b, scale = values((40, 64), "int8"), values((64, 300), "int8"), values((300,)).astype(np.float32)
    check(run("910b3", a, b, scale=quantisation_words(scale), cores=1), wide(a) @ wide(b) * scale)


@pytest.mark.parametrize("chip, dtype", [("910b3", "float16"), ("910b3", "bfloat16"), ("310p3", "float16")])
@pytest.mark.parametrize("flip", [False, True])
def test_int8_weights(chip, dtype, flip):
    a, b, scale, offset = (
        values((9, 200), dtype),
        values((200, 90), "int8"),
        values((90,), dtype),
        values((90,), "int8"),
    )
    result = run(
        chip, a, flipped(b, flip), transpose_b=flip, weight_scale=scale, weight_offset=offset.astype(a.dtype), cores=1,
        l1_tile=(16, 64, 64), activation="leaky_relu" if flip else None,
    )  # fmt: skip
    weights = ((wide(b) + offset) * wide(scale)).astype(np.float32).astype(a.dtype)
    check(result, ACTIVATIONS["leaky_relu" if flip else None](wide(a) @ wide(weights)))


@pytest.mark.parametrize(
    "operands, keywords, message",
    [
        (((4, 8), (9, 4)), {}, "inner sizes differ"),
        (((2, 4, 8), (3, 8, 4)), {}, "do not broadcast"),
        (((4, 8), (8, 4), (5,)), {}, "bias must hold 4 values"),
        (((4, 8), (2, 8, 4)), {"group_sizes": [1, 2]}, "share out the 4 rows"),
        (((4, 8), (8, 4)), {"activation": "gelo"}, "gelu"),
        (((4, 8), (8, 4)), {"l1_tiles": 1}, "l1_tile"),
        (((4, 8), (8, 4)), {"l1_tile": (16, 16, 20)}, "multiples of"),
        (((4, 8), (8, 4)), {"out_dtype": "int32"}, "not int32"),
    ],
)
def test_bad_input_is_named(operands, keywords, message):
    with pytest.raises(InputError, match=message):
        matmul(*map(values, operands), **keywords)


@pytest.mark.parametrize("band, direction, strip", [(1, 0, None), (3, 1, None), (4, 0, 2), (2, 1, 3)])
def test_every_order_visits_each_tile(band, direction, strip):
    a, b = values((100, 16)), values((16, 120))
    result = run("910b3", a, b, l1_tile=(16, 16, 16), cores=5, band=band, direction=direction, strip=strip)
    check(result, wide(a) @ wide(b))


def test_a_cube_bound_product_takes_the_cycles_of_its_fractals():
    hw = {"cube.issue_cycles": 0, "paths.l1_to_l0a.bytes_per_cycle": 1e4, "paths.l1_to_l0b.bytes_per_cycle": 1e4}
    hw |= {"paths.gm_to_l1.bytes_per_cycle": 1e4, "paths.gm_to_l1.request_cycles": 0.1, "l2.bank_busy_cycles": 0.1}
    short, long = (
        npusim.run("matmul", m=128, n=256, k=k, timing_only=True, cache="warm", hw=hw).cycles for k in (2304, 4352)
    )
    assert long - short == pytest.approx(8 * 16 * 128, rel=0.01)


@pytest.mark.parametrize(
    "inputs, formats, output, flops",
    [
        ([(64, 32), (48, 32)], ["ND", "ND"], (64, 48), 64 * 48 * 32),
        ([(32, 64), (32, 48)], ["ND", "ND"], (64, 48), 64 * 48 * 32),
        ([(2, 1, 16, 16), (2, 3, 16, 16)], ["FRACTAL_NZ"] * 2, (2, 48), 2 * 48 * 32),
        ([(3, 16, 32), (3, 32, 48)], ["ND", "ND"], (3, 16, 48), 3 * 16 * 48 * 32),
    ],
)
def test_replay_finds_the_product_from_the_shapes(inputs, formats, output, flops):
    tensors = tuple(TensorSpec(shape, "float16", layout) for shape, layout in zip(inputs, formats))
    run = time_row(Row("MatMulV2", tensors, (TensorSpec(output, "float16"),)), load_chip("910b3")).run
    assert run.schedule.flops(Pipe.M) == 2 * flops


def test_the_library_cuts_stored_rows_on_whole_lines():
    with npusim.Device("910b2", timing_only=True) as device, device.record() as runs:
        matmul(npusim.placeholder((1, 4096)), npusim.placeholder((4096, 14336)))
    assert runs[0].summary()["dram_gb_s"] * runs[0].time_us * 1e3 == pytest.approx(2 * 4096 * 14336, rel=0.01)


@pytest.mark.parametrize(("chip", "dtype"), [("910b3", "int64"), ("310p3", "int32")])
def test_a_group_list_in_memory_is_followed_with_and_without_numerics(chip, dtype):
    random, sizes = np.random.default_rng(0), np.array([0, 300, 17, 83], dtype)
    a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((400, 64), (4, 64, 96)))
    with npusim.Device(chip) as device, device.record() as runs:
        c = matmul(a, b, group_sizes=sizes)
    np.testing.assert_array_equal(c, np.einsum("mk,mkn->mn", a, b.repeat(sizes, 0)))
    with npusim.Device(chip, timing_only=True) as device, device.record() as timed:
        matmul(npusim.placeholder(a.shape), npusim.placeholder(b.shape), group_sizes=sizes)
    assert timed[0].time_us == pytest.approx(runs[0].time_us, rel=0.01) and not runs[0].findings


def test_a_timing_only_run_takes_a_group_list_from_an_earlier_launch():
    """Tiles of 64 rows: 1 + 4 of them for 10 and 246 rows, where equal groups would have 2 + 2."""
    a, b = npusim.placeholder((256, 64)), npusim.placeholder((2, 64, 64))
    with npusim.Device(timing_only=True) as device, device.record() as runs:
        sizes = layout.copy(np.array([10, 246], np.int32))
        matmul(a, b, group_sizes=sizes, l1_tile=(64, 64, 64), cores=1)
    assert (runs[-1].timeline.name == "mmad").sum() == 5
