import numpy as np
import pytest
from on_chip import CHIPS, assert_same, both_chips, failure, in_ub, sample

import npusim
from npusim import asc
from npusim.hardware import load_chip
from npusim.ops import vector
from npusim.ops.vector import Kind, expr, reference, tensor
from npusim.replay.row import Row, TensorSpec
from npusim.replay.simulate import time_row
from npusim.replay.vector import reduced_axes


def launched(chip, function, **settings):
    """Return the function's result and its launches, none of which may have a finding."""
    with npusim.Device(chip, **settings) as device, device.record() as runs:
        result = function()
    assert [finding for run in runs for finding in run.findings] == []
    return result, runs


WORKLOADS = [
    *[("unary", {"op": op, "shape": 300}) for op in reference.UNARY],
    *[("binary", {"op": op, "shape": (5, 32), "other_shape": (5, 1)}) for op in reference.BINARY],
    ("gelu", {"shape": (3, 999), "approximate": "none", "dtype": "float32"}),
    ("swiglu", {"rows": 9, "columns": 14}),
    ("softmax", {"rows": 7, "columns": 50}),
    ("softmax", {"rows": 300, "columns": 20, "axis": 0, "log": True}),
    ("softmax", {"rows": 2, "columns": 30_001, "dtype": "float32"}),
    ("rms_norm", {"rows": 11, "columns": 1000, "residual": True}),
    ("layer_norm", {"rows": 33, "columns": 256, "tile": 1024, "buffers": 1}),
    ("reduce", {"op": "mean", "shape": (6, 40, 9), "axis": (0, 2)}),
    ("reduce", {"op": "prod", "shape": (3, 70)}),
    ("quantize", {"rows": 5, "columns": 333}),
    ("quantize", {"rows": 5, "columns": 333, "dynamic": False}),
    ("rotary_embedding", {"tokens": 9, "heads": 3, "head_size": 24}),
]


@pytest.mark.parametrize("case", range(len(WORKLOADS)), ids=[params.get("op", name) for name, params in WORKLOADS])
def test_workloads_match_numpy_without_findings(case):
    name, params = WORKLOADS[case]
    for chip in [CHIPS[case % 2]] if name in ("unary", "binary") else CHIPS:
        run = npusim.run(name, chip, **params)
        assert (run.correct, run.findings) == (True, [])


@both_chips
@pytest.mark.parametrize("source", ["bool", "int8", "int16", "int32", "int64", "float16", "float32"])
def test_every_cast_has_a_route(chip, source):
    x = (sample(40, "float32") * 25).astype(source)
    targets = ["bool", "int8", "int16", "int32", "int64", "float16", "float32"]
    results, _ = launched(chip, lambda: vector.evaluate(*(tensor(x).astype(target) for target in targets)))
    for target, y in zip(targets, results):
        assert y.dtype == target
        assert_same(y, x.astype(target))


@pytest.mark.parametrize("seed", range(24))
def test_broadcasts_and_reductions_of_random_shapes(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.choice([1, 2, 5, 16, 33], random.integers(1, 4)))
    x = sample(shape, random.choice(["int32", "float32"]), seed=seed)
    y = sample([size if random.random() < 0.5 else 1 for size in shape], x.dtype)
    axes = tuple(axis for axis in range(x.ndim) if random.random() < 0.5)
    shifted = tensor(x) - (tensor(x) + y).max(axes, keepdims=True)
    options = {"cores": int(random.integers(1, 9)), "tile": int(random.choice([64, 4096]))}
    (chosen, total), _ = launched(
        CHIPS[seed % 2], lambda: vector.evaluate(expr.where(tensor(x) > y, shifted, y), shifted.sum(axes), **options)
    )
    expected = x - (x + y).max(axes, keepdims=True)
    assert_same(chosen, np.where(x > y, expected, y))
    np.testing.assert_allclose(total, expected.sum(axes), rtol=1e-5, atol=1e-5)


@both_chips
@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_unequal_parts_are_joined_without_touching_each_other(chip, dtype):
    parts = [sample((3, width), dtype, seed=width) for width in (32, 5, 16)]
    y, _ = launched(chip, lambda: vector.evaluate(expr.concatenate(parts)))
    assert_same(y, np.concatenate(parts, -1))


@both_chips
def test_argmax_takes_the_first_of_equals_and_triu_follows_its_diagonal(chip):
    x = np.rint(sample((4, 9, 20), "float16"))
    results, _ = launched(chip, lambda: (vector.argmax(x), vector.argmax(x, 1), vector.triu(x, 2)))
    for y, expected in zip(results, (x.argmax(-1), x.argmax(1), np.triu(x, 2))):
        assert_same(y, expected)


@both_chips
def test_large_integers_stay_exact(chip):
    a, b = np.int32([2**31 - 1, -(2**31), 2**24 + 1, 5]), np.int32([-(2**31), 2**31 - 1, 2**24, 5])
    big = a.astype(np.int64)
    (greater, product), _ = launched(chip, lambda: vector.evaluate(tensor(a) > b, tensor(big) * b + 1))
    np.testing.assert_array_equal(greater, a > b)
    np.testing.assert_array_equal(product, big * b + 1)


@both_chips
@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "int32", "uint32", "int64"])
def test_integer_remainders_are_exact(chip, dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    a, b = rng.integers(limits.min, limits.max, (2, 200), dtype, endpoint=True)
    b >>= rng.integers(0, limits.bits, 200).astype(dtype)
    a[:4], b[:4] = [limits.min, limits.max] * 2, np.array([-1, 0, limits.max, limits.min]).astype(dtype)
    results, _ = launched(chip, lambda: vector.evaluate(expr.mod(a, b), expr.mod(a, 7)))
    with np.errstate(all="ignore"):
        assert [y.tolist() for y in results] == [(a % b).tolist(), (a % 7).tolist()]


@both_chips
@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_integer_powers_wrap_like_numpys(chip, dtype):
    x, n = np.array([[2, 10, -3, 7, -1, 0, 5, 0], [21, 7, 45, 0, 32767, 0, 1001, 3]], dtype)
    results, _ = launched(chip, lambda: vector.evaluate(*(expr.power(x, y) for y in (n, 13, 0, -1))))
    assert [y.tolist() for y in results] == [y.tolist() for y in (x**n, x**13, x**0, x * (abs(x) == 1))]


def test_where_the_chip_differs_from_numpy_the_operators_do_not():
    x, whole = np.float32([np.nan, 1, 2] * 50), np.int32([-(2**31), 2**30, -5])
    (unequal, shifted), _ = launched("910b", lambda: (vector.not_equal(x, 1), vector.shift_left(whole, 1)))
    assert_same(unequal, x != 1)
    assert_same(shifted, whole << 1)


@both_chips
def test_activations_survive_extreme_inputs(chip):
    x = np.float32([-3e4, -200, -20, 0, 20, 200, 3e4])
    for name in ("sigmoid", "tanh", "gelu", "silu", "mish", "softplus", "elu"):
        with np.errstate(over="ignore"):
            expected = reference.UNARY[name].function(x.astype(np.float64))
        y, _ = launched(chip, lambda name=name: getattr(vector, name)(x))
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-8)


def test_a_norm_and_the_chain_around_it_are_one_launch_that_moves_each_byte_once():
    x, gamma = npusim.placeholder((400, 1024), "bfloat16"), npusim.placeholder(1024, "bfloat16")
    fused = expr.gelu(expr.rms_norm(tensor(x) * 2, gamma)[0])
    _, (run,) = launched("910b", lambda: vector.evaluate(fused, cores=4), timing_only=True)
    moved = run.timeline.groupby("pipe", observed=True)["bytes"].sum()
    assert (moved["MTE2"], moved["MTE3"]) == (x.nbytes + 4 * gamma.nbytes, x.nbytes)


def test_a_second_buffer_overlaps_copies_with_work():
    one, two = (npusim.run("gelu", timing_only=True, cores=1, tile=4096, buffers=n).time_us for n in (1, 2))
    assert two < 0.85 * one


def test_a_formula_runs_on_tensors_in_ub():
    x, bias = sample((5, 48), "float32"), sample(48, "float32", seed=1)
    kinds = ["float32", ("float32", Kind.PER_COLUMN)]
    formula = vector.Formula(lambda x, b: expr.relu(x + b).astype("float16"), kinds, load_chip("910b"), 48, rows=5)

    def body(x, bias, y, scratch):
        formula.emit(y, [x, bias], scratch, rows=asc.number(4, asc.int32))

    _, _, y, _ = in_ub(body, x, bias, np.ones((5, 48), np.float16), np.zeros(formula.scratch_bytes, np.uint8))
    assert_same(y, [*np.maximum(x + bias, 0)[:4].astype(np.float16), np.ones(48)])


def test_a_formula_that_needs_scratch_memory_says_so():
    formula = vector.Formula(expr.gelu, ["float32"], load_chip("910b"), 64)
    with pytest.raises(npusim.KernelError, match=f"needs {formula.scratch_bytes:,} bytes of scratch"):
        in_ub(lambda x: formula.emit(x, [x], None), sample(64, "float32"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: vector.add(x, np.ones(3, np.float16)), r"\(2, 5\) and \(3,\) do not broadcast"),
        (lambda x: vector.softmax(x, 2), "has no axis 2"),
        (lambda x: vector.swiglu(x), "does not split into 2"),
        (lambda x: vector.relu(x.astype(np.float64)), "do not take float64"),
        (lambda x: vector.relu(x, cores=0), "cores must be a whole number above zero"),
        (lambda x: vector.cast(x, "int8", "nearest"), "unknown rounding 'nearest'"),
        (lambda x: vector.less(x.astype(np.int16), 100_000), "int16 cannot hold the number 100000"),
        (lambda x: vector.bitwise_and(x, x), "takes integers"),
    ],
)
def test_bad_operands_are_explained(call, message):
    with pytest.raises(npusim.InputError, match=message):
        call(np.ones((2, 5), np.float16))


def test_a_finding_points_at_the_call():
    finding = failure(launched, "310p", lambda: vector.relu(sample(8, "bfloat16")))
    assert "vector.relu" in finding.lines[0].text


def test_replay_infers_axes_and_moves_the_rows_bytes():
    assert reduced_axes((32, 384, 169), (384,)) == [0, 2]
    assert reduced_axes((8, 8), (1, 8)) == [0]
    assert reduced_axes((8, 8), (8,)) == [1]
    inputs = (TensorSpec((64, 256), "float32"), TensorSpec((64, 256), "bfloat16"))
    run = time_row(Row("Add", inputs, inputs[:1], blocks=4), load_chip("910b")).run
    moved = run.timeline.groupby("pipe", observed=True)["bytes"].sum()
    assert (run.blocks, moved["MTE2"], moved["MTE3"]) == (4, 64 * 256 * 6, 64 * 256 * 4)
