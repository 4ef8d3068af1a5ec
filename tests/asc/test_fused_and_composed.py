"""Vector calls that narrow as they compute, and those that the library composes, against NumPy."""

import numpy as np
import pytest
from on_chip import assert_same, both_chips, drain, failure, in_gm, in_ub, sample, ub

from npusim import asc

LAYOUTS = asc.TransposeType


def saturated(values, dtype):
    if dtype == "float16":
        return values.astype(dtype)
    return np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)


@both_chips
@pytest.mark.parametrize(
    ("name", "source", "result", "function"),
    [
        ("add_relu_cast", "float32", "float16", lambda x, y: np.maximum(x + y, 0)),
        ("add_relu_cast", "int16", "int8", lambda x, y: np.maximum(x + y, 0)),
        ("sub_relu_cast", "float16", "int8", lambda x, y: np.maximum(x - y, 0)),
        ("mul_cast", "float16", "int8", np.multiply),
        ("mul_cast", "float16", "uint8", np.multiply),
        ("add_deq_relu", "int32", "float16", lambda x, y: np.maximum((x + y) * 0.375, 0)),
    ],
)
def test_a_fused_cast(chip, name, source, result, function):
    def body(z, x, y):
        asc.set_deq_scale(0.375)
        getattr(asc, name)(z, x, y, 300)

    x, y = (sample(320, source, -20, 20, seed) for seed in (1, 2))
    z, *_ = in_ub(body, np.ones(320, result), x, y, chip=chip)
    assert_same(z, [*saturated(function(x.astype(float), y.astype(float)), result)[:300], *[1] * 20])


@both_chips
@pytest.mark.parametrize("count", [5, 128, 300])
@pytest.mark.parametrize("by_lane", [False, True])
def test_cast_deq_fills_half_of_each_block(chip, count, by_lane):
    scales, offsets = (np.arange(16) / 8, np.arange(16) - 8) if by_lane else (np.full(16, 0.75), np.full(16, -3))

    def body(z, x, words):
        if by_lane:
            asc.set_deq_scale(words, asc.VdeqInfo(scales.tolist(), offsets.tolist(), [True] * 16))
        else:
            asc.set_deq_scale(0.75, -3, True)
        asc.cast_deq(z, x, count, by_lane, half_block=by_lane)

    x = sample((19, 16), "int16", -10, 10)
    z, *_ = in_ub(body, np.ones((19, 2, 16), np.int8), x, np.zeros(16, np.uint64), chip=chip)
    expected = np.where(np.arange(x.size).reshape(x.shape) < count, np.rint(x * scales) + offsets, 1)
    assert_same(z[:, int(by_lane)], np.clip(expected, -128, 127))
    assert (z[:, int(not by_lane)] == 1).all()


@both_chips
@pytest.mark.parametrize("dtype", ["int16", "int32", "float16", "float32"])
@pytest.mark.parametrize("count", [0, 3, 41, 128, 300])
def test_create_vec_index(chip, dtype, count):
    (z,) = in_ub(lambda z: asc.create_vec_index(z, -7, count), np.zeros(320, dtype), chip=chip)
    assert_same(z, [*range(-7, count - 7), *[0] * (320 - count)])


@pytest.mark.parametrize(("mask", "lanes"), [(20, range(20)), ([0b1001, 2**63], [0, 3, 127])])
def test_create_vec_index_with_a_mask_and_strides(mask, lanes):
    (z,) = in_ub(lambda z: asc.create_vec_index(z, 5, mask, 3, 2, 16), np.zeros((3, 8, 2, 16), np.int16))
    expected = np.where(np.isin(np.arange(128), lanes), 5 + np.arange(384).reshape(3, 128), 0)
    assert_same(z[:, :, 0].reshape(3, 128), expected)
    assert not z[:, :, 1].any()


@both_chips
@pytest.mark.parametrize("per_block", [False, True])
def test_bilinear_interpolation(chip, per_block):
    x, weights = sample((48, 16), "int16").astype(np.float16), np.arange(48, dtype=np.float16) % 5
    blocks = np.random.default_rng(0).permutation(48)

    def body(z, x, offsets, weights, work):
        asc.bilinear_interpolation(z, x, offsets, weights, 128, 3, per_block, 1, 128, 2, work)

    z, *_ = in_ub(
        body,
        np.zeros(256, np.float16),
        x,
        (32 * blocks).astype(np.uint32),
        weights,
        np.zeros(3072, np.uint8),
        chip=chip,
    )
    products = x[blocks] * (weights if per_block else weights[:6].repeat(8))[:, None]
    assert_same(z, products.reshape(2, 3, 128).sum(axis=1).ravel())


def test_scatter():
    def body(*arrays):
        tiles = [asc.LocalTensor(a.dtype, asc.TPosition.VECCALC, 1024 * place, 200) for place, a in enumerate(arrays)]
        for tile, array in zip(tiles, arrays):
            asc.data_copy(tile, array, 200)
        drain()
        asc.scatter(*tiles, 32, 150)
        drain()
        asc.data_copy(arrays[0], tiles[0], 200)

    z, x, places = np.zeros(200, np.float32), sample(200, "float32"), np.zeros(200, int)
    places[:150] = np.random.default_rng(0).permutation(192)[:150]
    expected = z.copy()
    expected[8 + places[:150]] = x[:150]
    in_gm(body, z, x, (4 * places).astype(np.uint32), chip="310p")
    assert_same(z, expected)
    assert "equal offsets" in failure(in_gm, body, z, x, np.zeros(200, np.uint32), chip="310p").message


@both_chips
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("layout", [LAYOUTS.TRANSPOSE_NCHW2NHWC, LAYOUTS.TRANSPOSE_NHWC2NCHW])
def test_transpose_of_images(chip, dtype, channels, layout):
    x = sample((2, channels, 64) if layout is LAYOUTS.TRANSPOSE_NCHW2NHWC else (2, 64, channels), dtype)

    def body(z, x, work):
        asc.transpose(z, x, work, asc.TransposeParamsExt(2, channels, 4, 16, layout))
        asc.duplicate(work.reinterpret_cast(asc.int16), 0, 3584)

    z, *_ = in_ub(body, np.zeros(x.size, dtype), x, np.zeros(7168, np.uint8), chip=chip)
    assert_same(z, x.swapaxes(1, 2).ravel())


@pytest.mark.parametrize("in_tensors", [False, True])
def test_trans_data_to_5hd_on_addresses(in_tensors):
    def body(z, x, *tables):
        lists = [[tensor.get_phy_addr(16 * row) for row in range(16)] for tensor in (z, x)]
        for table, addresses in zip(tables, lists):
            for row, address in enumerate(addresses):
                table.set_value(row, address)
        asc.trans_data_to_5hd(*(tables if in_tensors else lists), asc.TransDataTo5HDParams(), asc.float16)

    x = sample((16, 16), "float16")
    z, *_ = in_ub(body, np.zeros_like(x), x, np.zeros(16, np.uint64), np.zeros(16, np.uint64))
    assert_same(z, x.T)


@pytest.mark.parametrize("in_tensors", [False, True])
def test_trans_data_to_5hd_takes_its_type_from_get_phy_addr(in_tensors):
    def body(z, x, wide_z, wide_x, z_table, x_table):
        for pair in ((z, x), (wide_z, wide_x)):
            lists = [[tensor.get_phy_addr(tensor.dtype.per_block * row) for row in range(16)] for tensor in pair]
            for table, addresses in zip((z_table, x_table), lists):
                for row, address in enumerate(addresses):
                    table.set_value(row, address)
            asc.trans_data_to_5hd(*((z_table, x_table) if in_tensors else lists), asc.TransDataTo5HDParams())

    x, wide, tables = sample((16, 16), "int16"), sample((16, 8), "float32"), np.zeros((2, 16), np.uint64)
    z, _, wide_z, *_ = in_ub(body, np.zeros_like(x), x, np.zeros_like(wide.T, order="C"), wide, *tables)
    assert_same(z, x.T)
    assert_same(wide_z, wide.T)


def test_trans_data_to_5hd_asks_for_the_type_of_bare_addresses():
    def body():
        rows = [32 * row for row in range(16)]
        asc.trans_data_to_5hd(rows, rows, asc.TransDataTo5HDParams())

    assert "cannot tell the element type" in failure(in_gm, body).message


def test_region_proposals_are_sorted_and_merged():
    def body(z, x, proposals, merged):
        asc.proposal_concat(proposals, x, 4, 4)
        asc.rp_sort16(proposals, proposals, 4)
        runs = asc.MrgSortSrcList(asc.float16, *(proposals[128 * run :] for run in range(4)))
        asc.mrg_sort4(merged, runs, asc.MrgSort4Info([16] * 4))
        asc.proposal_extract(z, merged, 4, 4)

    x = sample(64, "float16")
    z, *_ = in_ub(body, np.zeros_like(x), x, np.zeros(512, np.float16), np.zeros(512, np.float16), chip="310p")
    assert_same(z, np.sort(x)[::-1])


def test_a_merge_stops_at_the_first_exhausted_run():
    def body(z, a, b, c, counts):
        taken = [0] * 4
        asc.mrg_sort(z, asc.MrgSortSrcList(asc.float32, a, b, c), [4, 2, 3, 0], taken, 0b111, 1, True)
        for run, count in enumerate(taken):
            counts.set_value(run, count)

    runs = [np.array([[score, 0] for score in run], np.float32) for run in ([9, 6, 2, 1], [8, 5], [7, 4, 3])]
    z, *_, counts = in_ub(body, np.zeros((9, 2), np.float32), *runs, np.zeros(4, np.int32))
    assert (z[:, 0].tolist(), counts.tolist()) == ([9, 8, 7, 6, 5, 0, 0, 0, 0], [2, 2, 1, 0])


def test_reductions_leave_their_results_in_registers():
    def body(results, x, work):
        asc.reduce_sum(work, x, work[64:], 192)
        results.set_value(0, asc.get_acc_val())
        for place, reduce in (1, asc.whole_reduce_max), (3, asc.whole_reduce_min):
            reduce(work, x, 64, 3, 1, 1, 8)
            value, index = asc.get_reduce_max_min_count()
            results.set_value(place, value)
            results.set_value(place + 1, index)

    x = sample(192, "int32").astype(np.float32)
    results, *_ = in_ub(body, np.zeros(5, np.float32), x, np.zeros(128, np.float32))
    assert results.tolist() == [x.sum(), x.max(), x.argmax(), x.min(), x.argmin()]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda: asc.mul_cast(ub(asc.float16), ub(), ub(), 8), "does not turn float32 into float16"),
        (lambda: asc.cast_deq(ub(asc.int8), ub(asc.int16), 8), "set_deq_scale(vdeq, vdeq_info)"),
        (lambda: asc.cast_deq(ub(asc.int8), ub(asc.int16), 8, False), "set_deq_scale(scale, offset, sign_mode)"),
        (lambda: asc.create_vec_index(ub(asc.int8), 0, 8), "does not take int8"),
        (lambda: asc.scatter(ub(), ub(), ub(asc.uint32), 0, 8), "has no scatter"),
        (lambda: ub().set_value(0, asc.get_acc_val()), "no instruction has written"),
    ],
)
def test_refusals(body, words):
    assert words in failure(in_gm, lambda _: body(), np.zeros(8, np.float32)).message
