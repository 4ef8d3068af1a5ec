import numpy as np
import pytest
from on_chip import assert_same, both_chips, in_ub, sample

from npusim import asc
from npusim.asc import ReduceOrder

floats = pytest.mark.parametrize("dtype", ["float16", "float32"])


def whole_numbers(shape, dtype):
    """Their sums are exact in any order."""
    return sample(shape, dtype).round()


@both_chips
@floats
@pytest.mark.parametrize("how", ["sum", "max", "min"])
def test_block_whole_and_tensor_reductions(how, dtype, chip):
    c0 = asc.DataType(dtype).per_block
    x, out, reduce = whole_numbers((3, 9 * c0), dtype), np.full(64, 99, dtype), getattr(np, how)
    stride = 2 if how == "sum" else 1  # a maximum or a minimum comes with its index

    def body(x, blocks, wholes, counted, masked, work):
        getattr(asc, f"block_reduce_{how}")(blocks, x, 3, 8 * c0, 1, 1, 9)
        getattr(asc, f"whole_reduce_{how}")(wholes, x, 50, 3, stride, 1, 9)
        getattr(asc, f"reduce_{how}")(counted, x, work, 201)
        getattr(asc, f"reduce_{how}")(masked, x, work, 50, 3, 9)

    _, blocks, wholes, counted, masked, _ = in_ub(body, x, out, out, out, out, out, chip=chip)
    assert_same(blocks[:25], [*reduce(x[:, : 8 * c0].reshape(24, c0), 1), 99])
    assert_same(wholes[:8:2], [*reduce(x[:, :50], 1), 99])
    assert_same([counted[0], masked[0]], [reduce(x.ravel()[:201]), reduce(x[:, :50])])


@both_chips
@floats
def test_indices_of_extremes(dtype, chip):
    x, out = sample((4, 64), dtype), np.zeros(32, dtype)
    stride, unsigned = 2 * x.itemsize, f"u{x.itemsize}"

    def body(x, value_index, index_value, overall, work):
        asc.whole_reduce_max(value_index, x, 64, 4, 1, 1, stride)
        asc.whole_reduce_min(index_value, x, 64, 4, 1, 1, stride, ReduceOrder.ORDER_INDEX_VALUE)
        asc.reduce_min(overall, x, work, 256, cal_index=True)

    _, value_index, index_value, overall, _ = in_ub(body, x, *[out] * 4, chip=chip)
    assert_same([value_index[0:8:2], value_index.view(unsigned)[1:8:2]], [x.max(1), x.argmax(1)])
    assert_same([index_value[1:8:2], index_value.view(unsigned)[0:8:2]], [x.min(1), x.argmin(1)])
    assert_same([overall[0], overall.view(unsigned)[1]], [x.min(), x.argmin()])


@floats
def test_a_value_or_an_index_alone(dtype):
    def body(x, values, indices):
        asc.whole_reduce_min(values, x, 64, 4, 1, 1, 2 * x.dtype.sizeof(), ReduceOrder.ORDER_ONLY_VALUE)
        asc.whole_reduce_max(indices, x, 64, 4, 1, 1, 2 * x.dtype.sizeof(), ReduceOrder.ORDER_ONLY_INDEX)

    x, out = sample((4, 64), dtype), np.zeros(8, dtype)
    _, values, indices = in_ub(body, x, out, out)
    assert_same([values[:4], indices.view(np.uint32)[:4]], [x.min(1), x.argmax(1)])


@both_chips
def test_pair_and_repeat_sums(chip):
    def body(x, pairs, repeats):
        asc.pair_reduce_sum(pairs, x, 2, 64, 1, 1, 8)
        asc.repeat_reduce_sum(repeats, x, 2, 10, 0, 1, 1, 8)

    x = whole_numbers(128, "float32")
    _, pairs, repeats = in_ub(body, x, x[:64], x[:2], chip=chip)
    assert_same(pairs, x[0::2] + x[1::2])
    assert_same(repeats, [x[:10].sum(), x[64:74].sum()])


@pytest.mark.parametrize(("chip", "across_repeats"), [("910b", 2048), ("310p", 2050)])
def test_sums_round_at_every_step(chip, across_repeats):
    """2048 + 1 is 2048 in float16. A tree adds the last two ones first, and keeps them."""

    def body(near, apart, tree, total, work):
        asc.whole_reduce_sum(tree, near, 4, 1, 1, 1, 8)
        asc.reduce_sum(total, apart, work, 512)

    near, apart = np.float16([2048, 1, 1, 1]), np.zeros(512, np.float16)
    apart[::128] = near
    _, _, tree, total, _ = in_ub(body, near, apart, near, near, near, chip=chip)
    assert (tree[0], total[0]) == (2050, across_repeats)


@both_chips
@floats
def test_brcb_and_gather(dtype, chip):
    x, index = sample(300, dtype), np.random.default_rng(0).integers(0, 280, 256)
    c0 = 32 // x.itemsize

    def body(x, offsets, spread, counted, masked):
        asc.brcb(spread, x, 2, asc.BrcbRepeatParams(1, 8))
        asc.gather(counted, x, offsets, 32, 200)
        asc.gather(masked, x, offsets, 0, 10, 2, 1 + 10 // c0)

    out = np.zeros(256, dtype)
    _, _, spread, counted, masked = in_ub(body, x, (index * x.itemsize).astype(np.uint32), out, out, out, chip=chip)
    assert_same(spread[: 16 * c0], x[:16].repeat(c0))
    assert_same(counted[:201], [*x[index[:200] + c0], 0])
    assert_same([masked[:10], masked[16:26]], [x[index[:10]], x[index[8 * c0 :][:10]]])


def test_gatherb_moves_blocks():
    x, order = sample((16, 16), "uint16"), np.random.default_rng(0).permutation(16)
    body = lambda x, offsets, out: asc.gatherb(out, x, offsets, 2, asc.GatherRepeatParams())  # noqa: E731
    assert_same(in_ub(body, x, (order * 32).astype(np.uint32), x)[2], x[order])


@both_chips
def test_gather_mask(chip):
    def body(x, bits, odd, chosen, counts):
        asc.gather_mask(odd, x, 2, False, 0, asc.GatherMaskParams(1, 2, 8, 0))
        counts.set_value(0, asc.get_gather_mask_remain_count())
        asc.gather_mask(chosen, x, bits, True, 100, asc.GatherMaskParams(1, 1, 8, 1))
        counts.set_value(1, asc.get_gather_mask_remain_count())

    x = sample(128, "float32")
    bits = np.packbits(x > 0, bitorder="little").view(np.uint32)
    if chip == "310p":  # the count is split into repeats, and the bits of each start a block
        bits = np.pad(bits.reshape(2, 2), [(0, 0), (0, 6)])
    _, _, odd, chosen, counts = in_ub(body, x, bits, x[:64], x, np.zeros(2, np.int32), chip=chip)
    positive = x[:100][x[:100] > 0]
    assert counts.tolist() == [64, len(positive)]
    assert_same(odd, x[1::2])
    assert_same(chosen[: len(positive)], positive)


@both_chips
def test_transposes(chip):
    def body(square, flipped, by_rows, tall, wide):
        asc.transpose(flipped, square)
        asc.trans_data_to_5hd(
            *([t[row * 16 :] for row in range(16)] for t in (by_rows, square)), asc.TransDataTo5HDParams()
        )
        dsts = [wide[row // 2 * 32 + row % 2 * 8 :] for row in range(16)]
        srcs = [tall[row * 8 :] for row in range(16)]
        asc.trans_data_to_5hd(dsts, srcs, asc.TransDataTo5HDParams(False, False, 2, 2, 16))

    square, tall = sample((16, 16), "float16"), sample((32, 8), "float32")
    _, flipped, by_rows, _, wide = in_ub(body, square, square, square, tall, tall.reshape(8, 32), chip=chip)
    assert_same([flipped, by_rows], [square.T] * 2)
    assert_same(wide, tall.T)


@floats
def test_sorts_and_merges(dtype):
    def body(scores, indices, runs, merged, whole, work):
        asc.sort32(runs, scores, indices, 3)
        sources = [runs[asc.get_sort_offset(32 * run, scores.dtype) :] for run in range(3)]
        asc.mrg_sort(merged, asc.MrgSortSrcList(scores.dtype, *sources), asc.MrgSort4Info([32] * 4, False, 7, 1))
        asc.sort(whole, scores, indices, work, 3, is_full_sort=True)

    scores = whole_numbers(96, dtype)
    records = np.zeros((96, 8 // scores.itemsize), dtype)
    *_, runs, merged, whole, _ = in_ub(body, scores, np.arange(96, dtype=np.uint32), *[records] * 4)
    order = sorted(range(96), key=lambda i: -scores[i])
    assert runs.view(np.uint32)[:, 1].tolist() == sorted(order, key=lambda i: i // 32)
    for result in (merged, whole):
        assert_same([result[:, 0], result.view(np.uint32)[:, 1]], [scores[order], order])
