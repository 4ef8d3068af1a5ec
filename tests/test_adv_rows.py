"""The softmaxes, norms and reductions of adv against NumPy, each in the least scratch memory that the host gives it."""

import numpy as np
import pytest
from on_chip import assert_same, both_chips, failure, in_ub, sample
from scipy import special
from tight_ub import in_tight_ub

from npusim import adv
from npusim.adv import RowShape, host_tilings, scratch_sizes
from npusim.asc import DataType

# Each takes another way: one strip, a copy and a tail, many strips, whole rows, and several batches.
CASES = [
    ("910b", (5, 80), "float16", "most"), ("310p", (2, 2112), "float32", "most"),
    ("910b", (300, 16), "float16", "most"), ("910b", (19, 200), "float32", "least"),
    ("310p", (19, 144), "float16", "least"),
]  # fmt: skip
cases = pytest.mark.parametrize(("chip", "shape", "dtype", "size"), CASES)


def assert_close(actual, expected, atol=1e-6):
    tolerance = 2e-3 if actual.dtype == np.float16 else 2e-5
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), tolerance, max(atol, tolerance * atol))


def blocks_of(values, dtype):
    return np.repeat(values.reshape(-1, 1), 32 // np.dtype(dtype).itemsize, 1).astype(dtype)


@cases
def test_softmax_and_its_kin_leave_the_padding_out(chip, shape, dtype, size):
    x, valid = sample(shape, dtype), shape[1] - 3
    room, blocks = getattr(scratch_sizes.softmax(shape, x.itemsize), size), blocks_of(np.zeros(shape[0]), dtype)
    tiling, rows = host_tilings.softmax(shape, x.itemsize, room), RowShape(*shape, valid)

    def body(x, y, logs, again, total, top, temp):
        adv.log_softmax(logs, total, top, x, tiling, temp, shape=rows)
        adv.softmax(y, total, top, x, tiling, temp, shape=rows)
        adv.simple_softmax(again, total, top, x, tiling, temp)

    _, y, logs, again, total, top = in_tight_ub(body, x, x, x, x, blocks, blocks, scratch=room, chip=chip)
    wide = x[:, :valid].astype(np.float64)
    assert_close(y[:, :valid], special.softmax(wide, 1))
    assert_close(again[:, :valid], special.softmax(wide, 1))
    assert_close(logs[:, :valid], np.log10(special.softmax(wide, 1)))
    assert_same(top, blocks + wide.max(1, keepdims=True))
    assert_close(total, np.exp(wide - wide.max(1, keepdims=True)).sum(1, keepdims=True))


@cases
@pytest.mark.parametrize("packed", [False, True])
def test_two_steps_of_flash_softmax_make_one_softmax(chip, shape, dtype, size, packed):
    first, second = sample(shape, dtype), sample(shape, dtype, seed=1)
    kept = dtype if size == "least" else "float32"
    room = getattr(scratch_sizes.softmax_flash(shape, first.itemsize, without_brc=packed), size)
    room = room // 4 // 32 * 32 if packed and size == "least" else room  # so that batches start within a block
    statistic, scale = (np.zeros(shape[0], t) if packed else blocks_of(np.zeros(shape[0]), t) for t in (kept, dtype))

    def body(a, b, total, top, scale, temp):
        for x in (a, b):
            adv.softmax_flash_v2(
                x, total, top, x, scale, total, top, adv.SoftmaxTiling(), temp, x is b, shape=shape, without_brc=packed
            )

    a, b, total, _, scale = in_tight_ub(body, first, second, statistic, statistic, scale, scratch=room, chip=chip)
    total, scale = (values.reshape(shape[0], -1)[:, -1:].astype(np.float64) for values in (total, scale))
    expected = special.softmax(np.hstack([first, second]).astype(np.float64), 1)
    assert_close((np.hstack([a * scale, b]) / total).astype(dtype), expected)


def test_the_first_flash_softmax_divides_at_each_step():
    first, second, blocks = sample((4, 72), "float32"), sample((4, 72), "float32", seed=1), np.zeros((4, 8), np.float32)

    def body(a, b, total, top, scale):
        for x in (a, b):
            adv.softmax_flash(x, total, top, x, scale, total, top, adv.SoftmaxTiling(), None, x is b, shape=(4, 72))

    a, b, *_, scale = in_ub(body, first, second, blocks, blocks, blocks)
    assert_close(np.hstack([a * scale[:, :1], b]), special.softmax(np.hstack([first, second]).astype(np.float64), 1))


def test_flash_v3_undoes_the_shift_of_its_scores():
    shape, alpha, blocks = (8, 512), 0.75, np.zeros((8, 8), np.float32)
    scores = [sample((8, 8, 64), "float32", seed=seed) + sample((8, 8, 1), "float32", seed=2 + seed) for seed in (0, 1)]
    shifted = [(x - alpha * x.mean(2, keepdims=True)).reshape(shape).astype(np.float16) for x in scores]

    def body(a, b, mean, total, top, scale, temp):
        for count, x in enumerate((a, b), 1):
            adv.softmax_flash_v3(
                x,
                mean,
                total,
                top,
                x,
                scale,
                mean,
                total,
                top,
                adv.SoftmaxTiling(),
                temp,
                x is b,
                shape,
                count,
                8,
                alpha,
            )

    room = 3 * scratch_sizes.softmax_flash_v3(shape).least
    a, b, _, total, _, scale = in_tight_ub(body, *shifted, *[blocks] * 3, np.zeros((8, 16), np.float16), scratch=room)
    expected = special.softmax(np.hstack([x.reshape(shape) for x in scores]), 1)
    np.testing.assert_allclose(np.hstack([a * scale[:, :1], b]) / total[:, :1], expected, rtol=1e-2, atol=1e-7)


@cases
def test_the_gradient_of_softmax(chip, shape, dtype, size):
    dy, y = sample(shape, dtype), special.softmax(sample(shape, "float32", seed=1), 1).astype(dtype)
    tiling = adv.SoftmaxTiling(src_m=shape[0], src_k=shape[1])

    def body(dy, y, front, temp):
        adv.softmax_grad_front(front, dy, y, tiling, temp)
        adv.softmax_grad(y, dy, y, tiling, temp)

    room = getattr(scratch_sizes.softmax_grad(shape, y.itemsize), size)
    _, dx, front = in_tight_ub(body, dy, y, blocks_of(np.zeros(shape[0]), dtype), scratch=room, chip=chip)
    total = (dy.astype(np.float64) * y).sum(1, keepdims=True)
    assert_close(front, total)
    assert_close(dx, (dy - total) * y)


def test_rows_whose_maximum_marks_them_are_replaced():
    x, top = sample((3, 16), "float32"), blocks_of(np.float32([0, 1, 2]), "float32")
    y, _ = in_ub(lambda x, top: adv.adjust_softmax_res(x, top, 0x3F800000, 7.0, (3, 16)), x, top)
    assert_same(y, np.where(top[:, :1] == 1, 7, x))


def standardised(x, axis=1):
    x = x.astype(np.float64)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-3)


@cases
def test_rmsnorm_leaves_the_padding_out(chip, shape, dtype, size):
    x, gamma, valid = sample(shape, dtype), sample(shape[1], dtype, seed=1), shape[1] - 3
    room = getattr(scratch_sizes.rmsnorm(shape, x.itemsize), size)
    tiling = host_tilings.rmsnorm((1, *shape), x.itemsize, room, (1, shape[0], valid))
    y, _ = in_tight_ub(lambda x, g, temp: adv.rmsnorm(x, x, g, 1e-5, tiling, temp), x, gamma, scratch=room, chip=chip)
    wide = x[:, :valid].astype(np.float64)
    assert_close(y[:, :valid], wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-5) * gamma[:valid])


@cases
def test_the_layernorms_agree(chip, shape, dtype, size):
    x, (gamma, beta), few = sample(shape, dtype), sample((2, shape[1]), dtype, seed=1), np.zeros(shape[0], np.float32)
    room = getattr(scratch_sizes.layernorm(shape, x.itemsize), size)
    tiling = host_tilings.layernorm((1, *shape), room)

    def body(x, gamma, beta, plain, deep, given, mean, variance, wide_mean, rstd, temp):
        adv.deepnorm(deep, mean, variance, x, x, beta, gamma, 0.0, 1e-3, tiling, temp)
        adv.layernorm(plain, mean, variance, x, gamma, beta, 1e-3, tiling, temp)
        adv.layernorm_rstd(
            given, wide_mean, rstd, x, gamma, None, 1e-3, shape, host_tilings.layernorm_rstd(shape, room), temp
        )

    arrays = x, gamma, beta, x, x, x, few.astype(dtype), few.astype(dtype), few, few
    *_, plain, deep, bare, mean, variance, wide_mean, rstd = in_tight_ub(body, *arrays, scratch=room, chip=chip)
    wide = x.astype(np.float64)
    for result, offset in ((plain, beta), (deep, beta), (bare, 0)):
        assert_close(result, standardised(x) * gamma + offset, atol=1e-5)
    for result, expected in zip((mean, wide_mean, variance), (wide.mean(1), wide.mean(1), wide.var(1))):
        assert_close(result, expected)
    assert_close(rstd, (wide.var(1) + 1e-3) ** -0.5)


def test_normalize_takes_its_statistics_as_given():
    x, (mean, variance) = sample((11, 24), "float32"), sample((2, 11), "float32", 1, 2)

    def body(x, mean, variance, rstd, temp):
        adv.normalize(x, rstd, mean, variance, x, None, None, 0.5, (11, 24), temp)

    y, *_, rstd = in_tight_ub(body, x, mean, variance, mean, scratch=2048)
    assert_close(rstd, (variance + 0.5) ** -0.5)
    assert_close(y, (x - mean[:, None]) * rstd[:, None])


@pytest.mark.parametrize(("dtype", "size"), [("float16", "most"), ("float32", "least")])
def test_groupnorm_and_batchnorm(dtype, size):
    x, (gamma, beta) = sample((6, 6, 4, 4), dtype), sample((2, 6), dtype, seed=1)
    rooms = [
        getattr(s, size)
        for s in (scratch_sizes.groupnorm(x.shape, x.itemsize, 2), scratch_sizes.batchnorm(x.shape, x.itemsize))
    ]

    def body(x, gamma, beta, by_group, by_batch, mean, variance, temp):
        adv.groupnorm(
            by_group,
            mean,
            variance,
            x,
            gamma,
            beta,
            1e-3,
            host_tilings.groupnorm((6, 6, 4, 4), x.dtype.sizeof(), rooms[0], 2),
            temp,
        )
        adv.batchnorm(
            by_batch,
            mean,
            variance,
            x,
            gamma,
            beta,
            1e-3,
            host_tilings.batchnorm((6, 6, 16), x.dtype.sizeof(), rooms[1]),
            temp,
        )

    *_, by_group, by_batch, mean, _ = in_tight_ub(body, x, gamma, beta, x, x, x[0], x[0], scratch=max(rooms))
    expected = standardised(x.reshape(12, -1)).reshape(x.shape) * gamma[:, None, None] + beta[:, None, None]
    assert_close(by_group, expected, atol=1e-5)
    assert_close(by_batch, (standardised(x, 0).T * gamma + beta).T, atol=1e-5)
    assert_close(mean, x.astype(np.float64).mean(0))


@cases
def test_the_gradients_of_layernorm(chip, shape, dtype, size):
    x, dy, gamma = sample(shape, dtype), sample(shape, dtype, seed=1), sample(shape[1], dtype, seed=2)
    mean, variance = (f(x.astype(np.float64), axis=1).astype(dtype) for f in (np.mean, np.var))
    room = getattr(
        scratch_sizes.layernorm_grad(shape, x.itemsize).at_least(scratch_sizes.layernorm_grad_beta(shape)), size
    )
    room = min(room, 65536)

    def body(x, dy, gamma, mean, variance, dx, normal, d_gamma, d_beta, temp):
        adv.layernorm_grad(
            dx, normal, dy, x, variance, mean, gamma, 1e-3, host_tilings.layernorm_grad((1, *shape), room), temp
        )
        adv.layernorm_grad_beta(d_gamma, d_beta, normal, dy, host_tilings.layernorm_grad_beta((1, *shape)), temp)

    arrays = x, dy, gamma, mean, variance, x, x, gamma, gamma
    *_, dx, normal, d_gamma, d_beta = in_tight_ub(body, *arrays, scratch=room, chip=chip)
    change = sample(shape, "float64", seed=3) * 1e-6  # the gradient predicts the effect of a small change
    effect = ((standardised(x + change) - standardised(x)) * gamma * dy).sum(1)
    np.testing.assert_allclose((dx * change).sum(1), effect, rtol=2e-3, atol=2e-7)
    assert_close(d_gamma, (normal.astype(np.float64) * dy).sum(0), atol=1e-4)
    assert_close(d_beta, dy.astype(np.float64).sum(0), atol=1e-4)


def test_welford_gives_the_mean_and_the_variance_of_a_ragged_row():
    x, zeros = sample((3, 40), "float32"), np.zeros(40, np.float32)

    def body(x, means, squares, mean, variance, temp):
        for row, count in enumerate((40, 40, 13)):
            adv.welford_update(means, squares, means, squares, x[row * 40 :], count, 1 / (row + 1), temp)
        adv.welford_finalize(mean, variance, means, squares, 40, 1 / 93, None, 3, 13, 2, temp)

    *_, mean, variance = in_tight_ub(
        body, x, zeros, zeros, zeros, zeros, scratch=scratch_sizes.welford_finalize([40]).least
    )
    assert_close(np.float32([mean[0], variance[0]]), [x.ravel()[:93].mean(), x.ravel()[:93].var()])


@pytest.mark.parametrize(
    ("chip", "shape", "dtype"),
    [("910b", (9, 40), "float32"), ("310p", (3, 4200), "float32"), ("910b", (5, 304), "float16")],
)
def test_sum_and_mean(chip, shape, dtype):
    x, rows, few = sample(shape, dtype, 0, 1), RowShape(*shape, shape[1] - 5), np.zeros(shape[0], dtype)

    def body(x, sums, means, exact, temp):
        adv.sum(sums, x, rows, temp)
        adv.mean(means, x, rows, temp)
        adv.mean(exact, x, rows, temp, in_float32=True)

    room = scratch_sizes.mean(rows.columns, x.itemsize, 4).least
    _, sums, means, exact = in_tight_ub(body, x, few, few, few, scratch=room, chip=chip)
    for result, function in ((sums, np.sum), (means, np.mean), (exact, np.mean)):
        assert_close(result, function(x[:, :-5].astype(np.float64), axis=1))


@pytest.mark.parametrize(("shape", "reuse"), [((1, 7), False), ((2, 100), True), ((11, 333), False), ((261, 70), True)])
@pytest.mark.parametrize("pattern", ["AR", "RA"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("mean", "float32"), ("min", "float16"), ("prod", "float32"), ("any", "uint8"), ("all", "float32")],
)
def test_reductions_along_either_axis(name, dtype, pattern, shape, reuse):
    values = sample(
        (shape[0], -(-shape[1] * np.dtype(dtype).itemsize // 32) * 32 // np.dtype(dtype).itemsize), "float32", 0.9, 1.1
    )
    x = {"any": values > 1.098, "all": values < 1.098}.get(name, values).astype(dtype)
    expected = getattr(np, name)(x[:, : shape[1]].astype(np.float64), axis=int(pattern == "AR"))
    room = scratch_sizes.reduce(f"reduce_{name}", shape, DataType(dtype), pattern, reuse).least
    function = getattr(adv, f"reduce_{name}")
    _, y = in_tight_ub(
        lambda x, y, temp: function(y, x, shape, pattern, temp, reuse), x, expected.astype(dtype) * 0, scratch=room
    )
    assert_close(y.astype(np.float32) if dtype == "uint8" else y, expected)


@both_chips
def test_the_sum_of_exclusive_ors(chip):
    a, b = sample((2, 208), "int16")
    room = scratch_sizes.reduce_xor_sum([200]).least
    *_, y = in_tight_ub(
        lambda a, b, y, temp: adv.reduce_xor_sum(y, a, b, 200, temp), a, b, a[:16], scratch=room, chip=chip
    )
    assert y[0] == (a ^ b)[:200].sum()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("chip", "shape", "dtype"), [("910b", (21, 24), "float32"), ("310p", (5, 32), "float16")])
def test_cumsum(chip, shape, dtype, axis):
    x, room = sample(shape, dtype), scratch_sizes.cumsum(shape, np.dtype(dtype).itemsize, axis == 1).least
    _, y, last = in_tight_ub(
        lambda x, y, last, temp: adv.cumsum(y, last, x, shape, axis == 1, temp), x, x, x[0], scratch=room, chip=chip
    )
    assert_close(y, x.astype(np.float64).cumsum(axis), atol=1e-5)
    assert_same(last, y[-1])


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x, y: adv.sum(y, x, (2, 12)), "alignment", "whole 32-byte blocks"),
        (lambda x, y: adv.reduce_sum(y, x, (2, 12), src_inner_pad=False), "alignment", "padded"),
        (lambda x, y: adv.reduce_max(x, x, (2, 8)), "race", "must not overlap"),
        (lambda x, y: adv.softmax(y, y, y, x, adv.SoftmaxTiling(), data_format_nz=True), "unsupported", "ND format"),
    ],
)
def test_refusals(call, kind, words):
    finding = failure(in_ub, call, sample(64, "float32"), sample(64, "float32"))
    assert (finding.kind, words in finding.message) == (kind, True)
