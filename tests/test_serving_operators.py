import ml_dtypes
import numpy as np
import pytest

import npusim
from npusim import InputError, placeholder
from npusim.ops import serving


@pytest.fixture(params=["910b3", "310p3", "310b1"])
def device(request):
    with npusim.Device(request.param) as opened:
        yield opened


def normal(shape, dtype="float16", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def test_a_cache_write_changes_only_its_slots(device):
    key, value, slots = normal((5, 2, 32)), normal((5, 2, 16), seed=1), np.int32([17, 3, -1, 31, 0])
    caches = normal((4, 8, 2, 32), seed=2), normal((4, 8, 2, 16), seed=3)
    expected = [cache.copy() for cache in caches]
    for cache, rows in zip(expected, (key, value)):
        cache.reshape(32, 2, -1)[slots[slots >= 0]] = rows[slots >= 0]
    serving.write_cache(key, value, *caches, slots, cores=2)
    for cache, wanted in zip(caches, expected):
        np.testing.assert_array_equal(cache, wanted)


@pytest.mark.parametrize("row", [(), (3,), (9000,)])
def test_rows_of_any_length_are_scattered(row):
    table, rows, indices = (
        normal((20, *row), "float32"),
        normal((2, 3, *row), "float32", 1),
        np.int64([[4, 0, 19], [7, 8, 2]]),
    )
    expected = table.copy()
    expected[indices] = rows
    with npusim.Device():
        np.testing.assert_array_equal(serving.scatter_rows(table, indices, rows, cores=4), expected)


def test_a_cache_write_is_charged_for_its_rows_alone():
    new, cache = placeholder((12, 4, 128)), placeholder((3000, 128, 4, 128))
    with npusim.Device(timing_only=True) as device, device.record() as runs:
        serving.write_cache(new, new, cache, cache, placeholder(12, "int32"))
    assert runs[0].timeline.query("pipe == 'MTE3'")["bytes"].sum() == 2 * new.nbytes


def gating_by_numpy(logits, bias, k, scoring, groups, top_groups):
    grown = np.exp(logits.astype(np.float64))
    scores = grown / grown.sum(1, keepdims=True) if scoring == "softmax" else grown / (1 + grown)
    keys = (scores if bias is None else scores + bias).reshape(len(logits), groups, -1).copy()
    ratings = np.sort(keys)[..., -1 if bias is None else -2 :].sum(-1)
    np.put_along_axis(keys, np.argsort(-ratings)[:, top_groups:, None], -np.inf, 1)
    experts = np.argsort(-keys.reshape(logits.shape), kind="stable")[:, :k]
    return np.take_along_axis(scores, experts, 1), experts


@pytest.mark.parametrize(
    ("count", "k", "scoring", "biased", "groups", "top_groups"),
    [(60, 4, "softmax", False, 1, 1), (160, 6, "softmax", False, 8, 3), (256, 8, "sigmoid", True, 8, 4)],
)
def test_gating_chooses_the_best_experts_of_the_best_groups(device, count, k, scoring, biased, groups, top_groups):
    logits, bias = normal((5, count), "float32"), normal(count, "float32", 1) / 4 if biased else None
    scores, expected = gating_by_numpy(logits, bias, k, scoring, groups, top_groups)
    weights, experts = serving.moe_gating(
        logits, bias, k=k, scoring=scoring, groups=groups, top_groups=top_groups, renormalise=biased, scale=2.5, cores=2
    )
    np.testing.assert_array_equal(experts, expected)
    np.testing.assert_allclose(weights, 2.5 * scores / (scores.sum(1, keepdims=True) if biased else 1), rtol=1e-3)


def test_top_k_of_halves(device):
    x = np.random.default_rng(0).permutation(3 * 333).reshape(3, 333).astype(np.float16) - 900
    values, places = serving.top_k(x, k=50)
    np.testing.assert_array_equal(places, np.argsort(-x)[:, :50])
    np.testing.assert_array_equal(values, -np.sort(-x)[:, :50])


@pytest.mark.parametrize(("tokens", "k", "cores"), [(13, 3, 3), (1, 8, None)])
def test_routing_sorts_by_expert_and_combining_undoes_it(device, tokens, k, cores):
    x, weights = normal((tokens, 48)), normal((tokens, k), seed=1)
    experts = np.random.default_rng(2).integers(-1, 11, (tokens, k)).astype(np.int32)
    rows, places, counts = serving.moe_route(x, experts, expert_count=11, cores=cores)
    order = np.argsort(experts.ravel(), kind="stable")[np.sum(experts < 0) :]
    np.testing.assert_array_equal(counts, np.bincount(experts[experts >= 0], minlength=11))
    np.testing.assert_array_equal(rows[: len(order)], x[order // k])
    np.testing.assert_array_equal(places.ravel()[order], np.arange(len(order)))
    assert (places[experts < 0] == -1).all()
    expected = x * (weights.astype(np.float32) * (experts >= 0)).sum(1, keepdims=True)
    np.testing.assert_allclose(serving.moe_combine(rows, places, weights, cores=cores), expected, atol=1e-2)


def test_long_ragged_rows_of_bfloat16_are_combined():
    rows, weights = normal((4, 8300), ml_dtypes.bfloat16), normal((2, 2), "float32")
    places = np.int32([[3, 0], [1, 2]])
    with npusim.Device():
        y = serving.moe_combine(rows, places, weights)
    expected = (rows.astype(np.float32)[places] * weights[..., None]).sum(1)
    np.testing.assert_allclose(y.astype(np.float32), expected, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize("chip", ["910b3", "310p3", "310b1"])
def test_a_layer_of_experts_is_timed_without_values(chip):
    x = placeholder((16, 256))
    with npusim.Device(chip, timing_only=True) as device:
        weights, experts = serving.moe_gating(placeholder((16, 64)), k=8, groups=2, top_groups=1)
        rows, places, _ = serving.moe_route(x, experts, expert_count=64)
        with device.record() as runs:
            assert serving.moe_combine(rows, places, weights).shape == x.shape
    assert runs[0].timeline.query("pipe == 'MTE2'")["bytes"].sum() == pytest.approx(8 * x.nbytes, rel=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: serving.scatter_rows(normal((4, 16)), np.int32([4]), normal((1, 16))), "index 4 is not below 4"),
        (lambda: serving.scatter_rows(normal((4, 16)), np.int32([1, 2]), normal((1, 16))), "one for each index"),
        (lambda: serving.moe_gating(normal((2, 8)), k=5, groups=2, top_groups=1), "k must be from 1 to 4"),
        (lambda: serving.moe_gating(normal((2, 8)), k=2, scoring="tanh"), "scoring"),
        (lambda: serving.moe_route(normal((1, 16)), np.int32([[8]]), expert_count=8), "index 8 is not below 8"),
        (lambda: serving.moe_combine(normal((2, 16)), np.int32([[0, 1]]), normal((1, 3))), "tokens x k"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with npusim.Device(), pytest.raises(InputError, match=message):
        call()
