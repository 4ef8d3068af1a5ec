"""TIK and the DSL, spelled as operators for the real toolkit spell them."""

import numpy as np
import pytest
from on_chip import both_chips, sample

import npusim
from npusim import dsl, tik

X = sample(256, "float16")
X[::7] = 0


def through_ub(body, chip="910b3"):
    t = tik.Tik()
    x, y = (t.Tensor("float16", (256,), name=name, scope=tik.scope_gm) for name in "xy")
    u, v = (t.Tensor("float16", (256,), name=name, scope=tik.scope_ubuf) for name in "uv")
    t.data_move(u, x, 0, 1, 16, 0, 0)
    body(t, v, u)
    t.data_move(y, v, 0, 1, 16, 0, 0)
    t.BuildCCE(kernel_name="spelling", inputs=[x], outputs=[y])
    with npusim.Device(chip):
        return t.tikdb.start_debug({"x": X})[0]


def elements_in_conditions(t, v, u):
    with t.for_range(0, 256) as i:
        with t.if_scope(u[i] == 0):
            v[i].set_as(7)
        with t.elif_scope(u[i] > 0):
            v[i].set_as(u[i] * 2)
        with t.elif_scope(u[i] < -1):
            v[i].set_as(-u[i])
        with t.else_scope():
            v[i] = u[1]


def scalars(t, v, u):
    held = t.ScalarArray("float32", 2, "held", [0, 16])
    t.scalar_sqrt(held[0], held[1])
    t.vec_muls(128, v, u, held[0], 2, 8, 8)
    t.vec_adds(128, v, v, u[1], 2, 8, 8)


def compare_register(t, v, u):
    t.vec_dup(128, v, 0, 2, 8)
    for start in (0, 128):
        positive = t.vcmp_gt(128, u[start], v[start], 1, 1)
        t.vsel(128, 0, v[start], positive, u[start], v[start], 1, 1, 1, 1, 8, 8, 8)


def compare_with_scalar(t, v, u):
    bits = t.Tensor("uint16", (16,), name="bits", scope=tik.scope_ubuf)
    t.vcmpvs_gt(bits, u, 0.0, 2, 1, 8)
    t.vsel(128, 1, v, bits, u, 0.0, 2, 1, 1, 1, 8, 8, 8)


def compare_through_a_tensor(t, v, u):
    bits = t.Tensor("uint16", (16,), name="bits", scope=tik.scope_ubuf)
    t.vec_dup(128, v, 0, 2, 8)
    for start in (0, 128):
        t.vcmpv_gt(bits, u[start], v[start], 1, 1, 1, 8, 8)
        t.vsel(128, 0, v[start], t.mov_tensor_to_cmpmask(bits), u[start], v[start], 1, 1, 1, 1)


@both_chips
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (elements_in_conditions, np.select([X == 0, X > 0, X < -1], [7, 2 * X, -X], X[1])),
        (scalars, X * 4 + X[1]),
        (compare_register, np.maximum(X, 0)),
        (compare_through_a_tensor, np.maximum(X, 0)),
        (compare_with_scalar, np.maximum(X, 0)),
        (lambda t, v, u: t.vtranspose(v, u), X.reshape(16, 16).T.ravel()),
        (lambda t, v, u: t.tensor_mov(v, u, "", 1, 16, 0, 0), X),
    ],
)
def test_tik(body, expected, chip):
    np.testing.assert_array_equal(through_ub(body, chip), expected)


def test_an_expression_may_be_long_and_share_its_parts():
    def body(t, v, u):
        value = t.Scalar("int32", init_value=3)
        for _ in range(1000):
            value = (value + value) % 5
        t.vec_dup(128, v, value, 2, 8)

    assert (through_ub(body) == 3 * 2**1000 % 5).all()


def test_a_whole_tensor_is_no_number():
    with pytest.raises(npusim.KernelError, match=r"index one element, as u\[0\]"):
        through_ub(lambda t, v, u: t.if_scope(u == 0))


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda x: 1 - -x * x / 2, 1 + X * X / 2),
        (lambda x: dsl.vmuls(dsl.clip(x, 1, -0.5), dsl.const(2, x.dtype)), X.clip(-0.5, 1) * 2),
        (lambda x: dsl.sum(dsl.broadcast(x, dsl.shape_to_list(x.shape)), axis=[0]), [X.astype(float).sum()]),
    ],
)
def test_dsl(compute, expected):
    with dsl.compute():
        x = dsl.placeholder([256], name="x", dtype="float16")
        y = compute(x)
    result = np.zeros(len(expected), np.float16)
    dsl.build(dsl.auto_schedule(y), {"name": "spelling", "print_ir": False, "tensor_list": (x, y)})(X, result)
    np.testing.assert_allclose(result, expected, rtol=2e-3)
