import numpy as np
import pytest
from ml_dtypes import bfloat16

import npusim
from npusim import InputError, placeholder
from npusim.isa.op import Pipe
from npusim.ops.attention import flash_attention, latent_attention, launch_sample, paged_attention
from npusim.ops.timing import time_operator


def by_rows(q, k, v, causal, scale, window=None):
    """One query at a time, in float64, over just the keys that it sees."""
    out = np.zeros((*q.shape[:3], v.shape[3]))
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    for b, token, head in np.ndindex(q.shape[:3]):
        stop = token + 1 + max(k.shape[1] - q.shape[1], 0) if causal else None
        seen = slice(max(stop - window, 0) if window else 0, stop)
        shared = head * k.shape[2] // q.shape[2]
        weights = np.exp(scale * k[b, seen, shared] @ q[b, token, head])
        out[b, token, head] = weights @ v[b, seen, shared] / weights.sum()
    return out


def check(chip, batch, queries, keys, heads, sizes, causal, dtype=np.float16, layout="BSND", **knobs):
    random = np.random.default_rng(queries + keys)
    shapes = (queries, heads[0], sizes[0]), (keys, heads[1], sizes[0]), (keys, heads[1], sizes[1])
    arrays = [random.normal(size=(batch, *shape)).astype(dtype) for shape in shapes]
    order = ["BSND".index(axis) for axis in layout]
    with npusim.Device(chip) as device, device.record() as runs:
        laid_out = (np.ascontiguousarray(array.transpose(order)) for array in arrays)
        out = flash_attention(*laid_out, causal=causal, scale=0.2, layout=layout, **knobs)
    expected = by_rows(*arrays, causal, 0.2, knobs.get("window")).transpose(order)
    np.testing.assert_allclose(out.astype(float), expected, atol=3e-2 if dtype is bfloat16 else 4e-3)
    assert not runs[0].findings


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize(
    "case",
    [
        (1, 200, 1333, (2, 1), (80, 80), True),  # a chunk of a prefill, ragged everywhere
        (3, 1, 700, (8, 2), (128, 128), False),  # decoding with grouped queries
        (5, 1, 70, (3, 3), (64, 64), False),  # one row, which leaves a vector core idle
        (2, 3, 150, (6, 2), (64, 32), True),  # several tokens of packed heads
        (1, 70, 40, (2, 2), (576, 512), True),  # the widest heads, and more queries than keys
        (1, 150, 1100, (1, 1), (256, 272), True),  # sums that wait in global memory between three steps
    ],
)
def test_matches_numpy(chip, case):
    check(chip, *case, cores=2)


@pytest.mark.parametrize("seed", range(8))
def test_random_shapes_and_tilings(seed):
    pick = np.random.default_rng(seed).choice
    chip, key_heads = ("910b3", "310p3")[seed % 4 == 3], int(pick([1, 2]))
    knobs = {"query_tile": int(pick([16, 48])), "key_tile": int(pick([64, 128])), "cores": int(pick([1, 3, 8]))}
    if chip == "910b3":
        knobs |= {"lag": int(pick(5)), "dtype": pick([np.float16, bfloat16])}
    sizes = int(pick([24, 72, 144])), int(pick([20, 136]) if chip == "910b3" else 48)
    lengths, heads = (int(pick([1, 2, 9, 17, 100])), int(pick(300) + 1)), (key_heads * int(pick([1, 3])), key_heads)
    check(chip, 2, *lengths, heads, sizes, bool(seed % 3), layout=str(pick(["BSND", "BNSD", "SBND"])), **knobs)


@pytest.mark.parametrize("seed", range(16))
def test_a_window_matches_numpy(seed):
    pick = np.random.default_rng(seed).choice
    chip, queries = ("910b3", "310p3")[seed % 3 == 2], (1, 5, 100, 300)[seed % 4]
    knobs = {"query_tile": int(pick([16, 64])), "key_tile": int(pick([64, 128])), "cores": int(pick([1, 3, 8]))}
    knobs |= {"window": int(pick([1, 2, 63, 64, 65, 200])), "paged": bool(pick(2))}
    check(chip, 2, queries, queries + int(pick([0, 70, 256, 333])), (2, 1), (32, 32), True, **knobs)


def test_a_window_under_the_default_tiles_matches_numpy():
    check("910b3", 1, 400, 1500, (1, 1), (64, 64), True, window=700, cores=2)


def paged_case(lengths, queries, heads, page_tokens):
    """Pages are shuffled, and all that no sequence uses is NaN."""
    random, width = np.random.default_rng(sum(lengths)), -(-max(lengths) // page_tokens)
    table = random.permutation(len(lengths) * width).astype(np.int32).reshape(-1, width)
    q = random.normal(size=(len(lengths), queries, heads[0], 64)).astype(np.float16)
    ordered = random.normal(size=(2, len(lengths), width * page_tokens, heads[1], 64)).astype(np.float16)
    for sequence, length in enumerate(lengths):
        ordered[:, sequence, length:] = np.nan
    caches = np.empty((2, table.size, page_tokens, heads[1], 64), np.float16)
    caches[:, table.ravel()] = ordered.reshape(caches.shape)
    return q, ordered, caches, table, np.array(lengths, np.int32)


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize(
    "case", [([1, 700, 128, 333], 1, (4, 2), 128), ([3, 650], 3, (2, 2), 256), ([150, 600], 150, (2, 1), 128)]
)
def test_a_paged_cache_matches_numpy_and_takes_as_long_when_only_timed(chip, case):
    q, ordered, caches, table, lengths = paged_case(*case)
    with npusim.Device(chip) as device, device.record() as runs:
        out = paged_attention(q, *caches, table, lengths, causal=True, scale=0.2, cores=3)
    for i, length in enumerate(lengths):
        expected = by_rows(q[i : i + 1], *ordered[:, i : i + 1, :length], True, 0.2)
        np.testing.assert_allclose(out[i : i + 1].astype(float), expected, atol=4e-3)
    assert not runs[0].findings
    with npusim.Device(chip, timing_only=True) as device, device.record() as timed_runs:
        paged_attention(*(placeholder(x.shape) for x in (q, *caches)), table, lengths, causal=True, cores=3)
    assert timed_runs[0].time_us == pytest.approx(runs[0].time_us, rel=0.01)


@pytest.mark.parametrize(
    ("page_tokens", "table", "lengths", "message"),
    [
        (16, [[0, 1]], [20], "multiple of 128 tokens, not 16"),
        (128, [[0, 1]], [257], r"lengths\[0\] is 257, but it must be from 1 to 256"),
        (128, [[0, 4]], [129], r"block_table\[0\] names a page outside"),
        (128, [[0], [1]], [1, 1], "each of the 1 sequences"),
    ],
)
def test_a_bad_page_table_is_named(page_tokens, table, lengths, message):
    q, cache = placeholder((1, 1, 2, 64)), placeholder((4, page_tokens, 2, 64))
    with npusim.Device(timing_only=True), pytest.raises(InputError, match=message):
        paged_attention(q, cache, cache, np.array(table, np.int32), np.array(lengths, np.int32))


def test_interleaved_heads_match_numpy():
    check("910b3", 2, 40, 2100, (4, 2), (32, 32), True, cores=3)


def timed(**params):
    return npusim.run("attention", chip="910b2", timing_only=True, **params)


def test_the_cube_does_the_counted_work_and_a_causal_mask_saves_its_share():
    block = 2 * 2 * 128**3
    full, causal = (timed(queries=1024, heads=24, causal=causal) for causal in (False, True))
    assert full.schedule.flops(Pipe.M) == 24 * 8 * 8 * block
    assert causal.schedule.flops(Pipe.M) == 24 * (8 * 9 // 2) * block


def test_a_window_leaves_each_tile_of_queries_its_band_of_keys():
    blocks = sum(min(tile + 1, 3) for tile in range(8))  # its own, and the two that 256 keys reach back into
    assert timed(queries=1024, heads=24, window=256).schedule.flops(Pipe.M) == 24 * blocks * 2 * 2 * 128**3


@pytest.mark.parametrize(("keys", "window"), [(4096, 1024), (4608, 3072), (6144, 1536)])
def test_a_sample_stands_for_a_windowed_prefill(keys, window):
    arrays = [placeholder((1, tokens, 5, 128)) for tokens in (4096, keys, keys)]
    chip, how = npusim.load_chip("910b3"), {"causal": True, "window": window, "cores": 5}
    sampled = time_operator("sample", lambda: launch_sample(*arrays, **how), chip)
    whole = time_operator("whole", lambda: flash_attention(*arrays, **how) and None, chip)
    assert sampled.sample.repeats > 2 and sampled.time_us == pytest.approx(whole.time_us, rel=0.05)


def test_running_ahead_overlaps_the_cube_and_the_vector_cores():
    serial, ahead = (timed(queries=128, keys=8192, heads=1, causal=False, lag=lag).time_us for lag in (0, 2))
    assert ahead < 0.7 * serial


def test_decoding_reads_shared_keys_once():
    run = timed(batch=24, queries=1, keys=8192, heads=32, kv_heads=4)
    from_dram = run.summary()["dram_gb_s"] * run.time_us * 1e3
    assert from_dram == pytest.approx(24 * 8192 * 4 * 128 * 2 * 2, rel=0.05)


def test_a_length_past_the_limit_is_refused():
    with pytest.raises(InputError, match="past the limit of 524,288"):
        timed(queries=10**6, heads=64)


@pytest.mark.parametrize(
    ("chip", "k", "dtype", "knobs", "message"),
    [
        ("910b3", (1, 64, 3, 64), "float16", {}, "a divisor of its heads"),
        ("910b3", (1, 0, 4, 64), "float16", {}, "none empty"),
        ("910b3", (1, 64, 4, 64), "float32", {}, "takes float16 or bfloat16"),
        ("310p3", (1, 64, 4, 64), "bfloat16", {}, "takes float16 throughout"),
        ("910b3", (1, 64, 4, 64), "float16", {"key_tile": 100}, "key_tile=100: .* from 64 to 512"),
        ("910b3", (1, 64, 4, 64), "float16", {"window": 8}, "window=8 needs causal=True"),
        ("910b3", (1, 32, 4, 64), "float16", {"window": 8, "causal": True}, "no more queries than keys"),
        ("910b3", (1, 64, 4, 64), "float16", {"window": 0, "causal": True}, "window=0: .* from 1 up"),
        ("910b3", (1, 64, 4, 64), "float16", {"layout": "BSDN"}, "unknown attention layout"),
    ],
)
def test_bad_arguments_are_named(chip, k, dtype, knobs, message):
    with npusim.Device(chip, timing_only=True), pytest.raises(InputError, match=message):
        flash_attention(placeholder((1, 64, 4, 64), dtype), placeholder(k, dtype), placeholder(k, dtype), **knobs)


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize(
    ("case", "knobs"),
    [
        ((1, 1, 2300, (8, 2), (128, 128), False), {}),
        ((2, 3, 515, (6, 2), (64, 32), True), {"key_parts": 5, "layout": "BNSD"}),  # the last part hides from a query
        ((3, 1, 200, (2, 2), (64, 48), False), {"key_parts": 4, "cores": 5}),  # two parts have no keys
    ],
)
def test_keys_split_among_cores_match_numpy(chip, case, knobs):
    check(chip, *case, **knobs)


def test_splitting_the_keys_speeds_up_a_long_decode_of_few_heads():
    q, cache = placeholder((1, 1, 8, 128)), placeholder((1, 32768, 1, 128))

    def time_us(**knobs):
        with npusim.Device("910b3", timing_only=True) as device, device.record() as runs:
            flash_attention(q, cache, placeholder(cache.shape), **knobs)
        return sum(run.time_us for run in runs)

    assert time_us() < time_us(key_parts=1) / 3


def test_split_pages_follow_each_sequence_s_length():
    random = np.random.default_rng(5)
    q, (k, v) = random.normal(size=(2, 1, 4, 64)), random.normal(size=(2, 12, 128, 1, 64))
    q, k, v = (x.astype(np.float16) for x in (q, k, v))
    table, lengths = random.permutation(12).reshape(2, 6).astype(np.int32), np.array([700, 90], np.int32)
    with npusim.Device("910b3"):
        out = paged_attention(q, k, v, table, lengths, scale=0.2, key_parts=3)
    for i, length in enumerate(lengths):
        keys, values = (x[table[i]].reshape(1, -1, 1, 64)[:, :length] for x in (k, v))
        np.testing.assert_allclose(out[i : i + 1], by_rows(q[i : i + 1], keys, values, False, 0.2), atol=4e-3)


@pytest.mark.parametrize(("chip", "heads", "keys"), [("910b3", 128, 600), ("910b3", 64, 2100), ("310p3", 16, 200)])
def test_latent_attention_takes_its_values_from_the_keys(chip, heads, keys):
    random = np.random.default_rng(heads)
    q, cache = (random.normal(size=(1, *shape, 576)).astype(np.float16) for shape in ((1, heads), (keys, 1)))
    with npusim.Device(chip):
        out = latent_attention(q, cache, value_size=512)
    np.testing.assert_allclose(out, by_rows(q, cache, cache[..., :512], False, 576**-0.5), atol=4e-3)


@pytest.mark.parametrize(("queries", "keys", "size"), [(1, 700, 128), (3, 2100, 64), (70, 70, 80)])
def test_int8_attention_is_within_the_rounding_of_its_weights(queries, keys, size):
    random = np.random.default_rng(keys)
    q, k, v = (random.integers(-127, 128, (2, *shape, size), np.int8) for shape in ((queries, 4), (keys, 2), (keys, 2)))
    with npusim.Device("910b3"):
        out = flash_attention(q, k, v, causal=True, scale=1e-5, value_scale=0.01)
    np.testing.assert_allclose(out, 0.01 * by_rows(q, k, v, True, 1e-5), atol=1e-2)
