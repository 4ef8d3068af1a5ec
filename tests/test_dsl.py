import numpy as np
import pytest
from on_chip import assert_same, both_chips, sample

import npusim
from npusim import dsl


def run(function, *arrays, chip="910b", dynamic=False):
    """Build `function` on placeholders like the arrays. Return its output, sized as the DSL infers it, and the Run."""

    def build(dynamic):
        inputs = [dsl.placeholder([-1] * a.ndim if dynamic else a.shape, a.dtype) for a in arrays]
        output = function(*inputs)
        return output, dsl.build(dsl.auto_schedule(output), {"tensor_list": [*inputs, output]})

    declared = build(False)[0]
    result = np.zeros(declared.shape, declared.dtype)
    with npusim.Device(chip):
        return result, build(dynamic)[1](*arrays, result)


X, Y, Z = (sample((3, 37), "float32", seed=seed) for seed in range(3))
CALLS = [
    (lambda x, y, z: dsl.vdiv(dsl.vsub(x, y), dsl.vadds(dsl.vabs(z), 1)), (X - Y) / (abs(Z) + 1)),
    (lambda x, y, z: dsl.vmla(dsl.vmax(x, y), dsl.vmins(y, 1), z), np.maximum(X, Y) * np.minimum(Y, 1) + Z),
    (lambda x, y, z: dsl.vmadd(x, dsl.vlrelu(y, 0.5), z), X * Z + np.where(Y < 0, Y / 2, Y)),
    (lambda x, y, z: dsl.vaxpy(dsl.vsubrelu(x, y), dsl.vmod(z, y), 3), np.maximum(X - Y, 0) * 3 + Z % Y),
    (lambda x, y, z: dsl.vrec(dsl.vrsqrt(dsl.vexp(x))), np.exp(X / 2)),
    (lambda x, y, z: dsl.vsel(dsl.vcmp(x, y, "ge"), z, 7), np.where(X >= Y, Z, 7)),
    (lambda x, y, z: dsl.vcmpsel(x, 1, "gt"), np.where(X > 1, X, 0)),
    (lambda x, y, z: dsl.vcmp(x, 0.5, "lt"), X < 0.5),
    (lambda x, y, z: dsl.vand(dsl.floor(x), dsl.round(y)), np.floor(X).astype(int) & np.rint(Y).astype(int)),
    (lambda x, y, z: dsl.cast_to(x, "int8"), np.trunc(X)),
    (lambda x, y, z: dsl.vsub(x, dsl.broadcast(dsl.reduce_max(x, 1, True), x.shape)), X - X.max(1, keepdims=True)),
    (lambda x, y, z: dsl.vmul(dsl.broadcast(2, x.shape, "float32"), dsl.reduce_mean(x, 0)), 0 * X + 2 * X.mean(0)),
    (lambda x, y, z: dsl.reduce_prod(x, [0]), X.prod(0)),
]


@pytest.mark.parametrize(("chip", "dynamic"), [("910b", False), ("310p", True)])
@pytest.mark.parametrize(("function", "expected"), CALLS)
def test_calls_match_numpy(function, expected, chip, dynamic):
    np.testing.assert_allclose(run(function, X, Y, Z, chip=chip, dynamic=dynamic)[0], expected, rtol=1e-5, atol=1e-5)


def test_a_chain_is_one_kernel_whose_instructions_carry_the_users_lines():
    def chain(x, y):
        grown = dsl.vexp(x)
        return dsl.vadd(grown, y)

    result = run(chain, X, Y)[1]
    assert len(result.parts) == 1
    timeline = result.timeline.set_index("name").astype(str)
    for name, offset in (("exp", 1), ("add", 2)):
        assert f"test_dsl.py:{chain.__code__.co_firstlineno + offset}" in list(timeline.loc[name])


@both_chips
def test_matmul_feeds_and_is_fed_by_vector_calls(chip):
    a, b = sample((20, 48), "float16"), sample((32, 48), "float16", seed=1)
    y, result = run(lambda a, b: dsl.vrelu(dsl.matmul(dsl.vabs(a), b, trans_b=True)), a, b, chip=chip, dynamic=True)
    np.testing.assert_allclose(y, np.maximum(abs(a).astype(np.float32) @ b.T, 0), rtol=2e-3, atol=1e-2)
    assert len(result.parts) >= 3


def test_convolution_and_pooling():
    x, w = sample((1, 4, 7, 7), "float16"), sample((6, 4, 3, 3), "float16", seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)]), (3, 3), (2, 3))
    y, _ = run(lambda x, w: dsl.conv(x, w, {"pad_h": [1, 1], "stride_w": 2}), x, w)
    np.testing.assert_allclose(y, np.einsum("nchwij,ocij->nohw", windows[:, :, :, ::2], w, dtype="f"), 2e-3, 1e-2)
    y, _ = run(lambda x: dsl.pooling2d(x, (2, 2), (2, 2), "MAX", data_mode=0), x)
    assert_same(y, np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)], "edge").reshape(1, 4, 4, 2, 4, 2).max((3, 5)))
    y, _ = run(lambda x: dsl.pooling2d(x, None, None, "GAP"), x)
    np.testing.assert_allclose(y, x.mean((2, 3), keepdims=True), atol=1e-3)


def test_a_registered_operator_serves_every_shape_in_its_range():
    @dsl.register_operator("Double")
    def double(x, y, kernel_name="double"):
        data = dsl.placeholder(dsl.variable_shape([x])[0], x["dtype"], "x")
        dsl.build(dsl.auto_schedule(dsl.vmuls(data, 2)), {"name": kernel_name})

    kernel = dsl.get_operator("Double")({"shape": (-1,), "range": [(1, 500)], "dtype": "float16"}, {})
    for length in (1, 500):
        x, y = sample(length, "float16"), np.zeros(length, np.float16)
        assert kernel(x, y).time_us > 0
        assert_same(y, x * 2)
    with pytest.raises(npusim.InputError, match=r"'x' is float16\[\?\].*500.* but the array is float16\[501\]"):
        kernel(np.zeros(501, np.float16), np.zeros(501, np.float16))
    with npusim.Device(timing_only=True):
        assert kernel(npusim.placeholder(500), npusim.placeholder(500)).time_us > 0


def test_an_output_may_be_an_input_or_part_of_a_larger_array():
    x = dsl.placeholder((5,), "float32")
    kernel, memory = dsl.build(dsl.auto_schedule(dsl.vadds(x, 1))), np.zeros(64, np.float32)
    with npusim.Device("310p"):
        kernel(np.ones(5, np.float32), memory[:5])
        kernel(memory[:5], memory[:5])
    assert_same(memory, [3] * 5 + [0] * 59)


def test_errors_quote_the_users_line():
    x, y = dsl.placeholder((4, 8), "float16"), dsl.placeholder((4, 8), "float32")
    with pytest.raises(npusim.InputError, match=r"one type, but got float16 and float32.*\n.*dsl.vadd\(x, y\)"):
        dsl.vadd(x, y)
    with pytest.raises(npusim.InputError, match="do not broadcast"):
        dsl.vadd(x, dsl.placeholder((3,), "float16"))
    with pytest.raises(npusim.InputError, match="is missing from the tensor_list"):
        dsl.build(dsl.auto_schedule(dsl.vabs(x)), {"tensor_list": [x]})
    with pytest.raises(npusim.InputError, match="cannot mix the DSL and TIK"):
        dsl.vadd(x, type("Tensor", (), {"__module__": "npusim.tik.tensors"})())

    def widen(x):
        return dsl.vexp(x)

    with pytest.raises(npusim.KernelError, match="310p3 has no bfloat16") as caught:
        run(widen, sample(16, "bfloat16"), chip="310p")
    assert caught.value.findings[0].lines[0].text == "return dsl.vexp(x)"
