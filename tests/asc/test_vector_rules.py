"""The rules of Huawei's manual and library for vector calls: masks, edge values, overlaps, scratch, and each chip."""

import numpy as np
import pytest
from on_chip import assert_same, both_chips, drain, failure, in_gm, in_ub, sample

import npusim
from npusim import asc
from npusim.asc import CMPMODE, MaskMode, ReduceOrder, RoundMode, SelMode
from npusim.asc import BinaryRepeatParams as Binary
from npusim.asc import UnaryRepeatParams as Unary

FULL = 2**64 - 1
NONE = RoundMode.CAST_NONE
SCALAR, TENSOR = SelMode.VSEL_TENSOR_SCALAR_MODE, SelMode.VSEL_TENSOR_TENSOR_MODE


def ub(place, dtype=asc.float32, count=None):
    """Return one of eight tensors of zeros, which lie 16 KiB apart."""
    return asc.LocalTensor(dtype, asc.TPosition.VECCALC, 16384 * place, count or 16384 // dtype.sizeof())


def half(place, count=None):
    return ub(place, asc.float16, count)


def rows(tensor, step):
    return [tensor[row * step :] for row in range(16)]


@asc.jit
def _calling(body):
    body()


def run(calls, chip="910b", **options):
    def body():
        asc.duplicate(ub(0, asc.int32, 32768), 0, 32768)
        calls()
        asc.set_mask_norm()
        asc.reset_mask()

    with npusim.Device(chip, **options):
        return _calling[1](body)


def counting(call):
    """Return calls that make `call` in counter mode."""
    return lambda: (asc.set_mask_count(), call())


def changed(result, old=0):
    return np.flatnonzero(result != old).tolist()


# Masks


@both_chips
def test_a_count_gives_way_to_a_mask_that_is_set_outside(chip):
    def body(outside, after, inside):
        asc.set_mask_count()
        asc.set_vector_mask(200, asc.float16, MaskMode.COUNTER)
        asc.adds(outside, outside, 1, 1, is_set_mask=False)
        asc.adds(after, after, 1, 0, 1, Unary(), is_set_mask=False)
        asc.adds(inside, inside, 1, [130, 0], 1, Unary(1, 1, 9, 9))
        asc.set_mask_norm()

    results = in_ub(body, *[np.zeros(256, np.float16)] * 3, chip=chip)
    assert list(map(changed, results)) == [[*range(200)], [*range(200)], [*range(128), 144, 145]]


LEAVES = {
    "count form": (lambda: asc.exp(ub(1), ub(2), 5), range(128)),
    "mask form": (lambda: asc.exp(ub(1), ub(2), 5, 1, Unary()), range(5)),
    "every float32 lane": (lambda: asc.exp(ub(1), ub(2), 64, 1, Unary()), range(64)),
    "compare": (lambda: asc.compare(ub(1, asc.uint8), ub(2), ub(2), CMPMODE.EQ, 64), range(3)),
    "masked compare": (lambda: asc.compare_scalar(ub(1, asc.uint8), ub(2), 0, CMPMODE.EQ, 64, 1, Unary()), range(3)),
    "brcb": (lambda: asc.brcb(ub(1), ub(2), 1, asc.BrcbRepeatParams()), range(128)),
    "gather": (lambda: asc.gather(ub(1), ub(2), ub(3, asc.uint32), 0, 70), range(6)),
    "gather_mask": (counting(lambda: asc.gather_mask(ub(1), ub(2), 1, True, 12, asc.GatherMaskParams())), [2, 3]),
    "reduce_max": (lambda: asc.reduce_max(ub(1), ub(2), ub(3), 64, 3, 8, True), [0, 2, 4]),
    "reduce_max with a tail": (lambda: asc.reduce_max(ub(1), ub(2), ub(3), 70), [0, 1]),
    "reduce_sum": (lambda: asc.reduce_sum(ub(1), ub(2), ub(3), 64, 5, 8), [0, 2]),
    "transpose": (lambda: asc.transpose(half(1), half(2)), range(3)),
}


@both_chips
@pytest.mark.parametrize("name", LEAVES)
def test_the_mask_that_a_call_leaves(name, chip):
    def body(marks):
        asc.duplicate(ub(1, asc.int32, 12288), 0, 12288)
        asc.set_vector_mask(3, asc.float16)
        LEAVES[name][0]()
        asc.duplicate(marks, 1, 0, 1, 1, 8, is_set_mask=False)

    assert changed(in_ub(body, np.zeros(256, np.int16), chip=chip)[0]) == list(LEAVES[name][1])


@both_chips
@pytest.mark.parametrize("mask", [0, 8, [0b101, 0]])
def test_a_comparison_into_a_tensor_takes_every_lane(mask, chip):
    x, y = sample(128, "float32"), sample(128, "float32", seed=1)
    body = lambda x, y, bits: asc.compare(bits, x, y, CMPMODE.LT, mask, 2, Binary())  # noqa: E731
    assert_same(in_ub(body, x, y, np.zeros(16, np.uint8), chip=chip)[2], np.packbits(x < y, bitorder="little"))


def test_copy_counts_per_repeat_in_counter_mode():
    def body(x, y):
        asc.set_mask_count()
        asc.copy(y, x, [150, 0], 3, asc.CopyRepeatParams(1, 1, 10, 11))
        asc.set_mask_norm()

    x = sample((3, 176), "int16")
    assert_same(in_ub(body, x, np.zeros((3, 160), np.int16))[1], np.pad(x[:, :150], [(0, 0), (0, 10)]))


@both_chips
@pytest.mark.parametrize(
    ("name", "members"), [("block_reduce_sum", 8), ("block_reduce_min", 8), ("pair_reduce_sum", 2)]
)
def test_groups_without_an_active_lane_keep_their_destination(name, members, chip):
    bits, x = 0x0F00_0000_8100_FF00, sample((2, 64), "float32").round()
    old = np.full((2, 64 // members), 99, np.float32)
    _, result = in_ub(lambda x, y: getattr(asc, name)(y, x, 2, [bits, 0], 1, 1, 8), x, old, chip=chip)
    groups = np.ma.array(x, mask=[[not bits >> lane & 1 for lane in range(64)]] * 2).reshape(2, -1, members)
    assert_same(result, getattr(groups, name[-3:])(axis=2).filled(99))


@pytest.mark.parametrize(("chip", "first", "second"), [("910b", 80, 80), ("310p", 64, 16)])
def test_gather_mask_counts_per_repeat_only_on_the_910b(chip, first, second):
    def body(x, y):
        y.set_value(127, asc.gather_mask(y, x, 1, True, 80, asc.GatherMaskParams(1, 2, 16, 0)))

    _, y = in_ub(body, np.arange(256, dtype=np.int32), np.zeros(128, np.int32), chip=chip)
    assert y[: y[127]].tolist() == [*range(0, first, 2), *range(128, 128 + second, 2)]


def test_select_passes_its_bits_and_its_scalar_through_the_compare_register():
    def body(bits, x, filler, saved, filled):
        asc.select(filled, bits, x, x, SelMode.VSEL_CMPMASK_SPR, 64)
        asc.get_cmp_mask(saved[16:])
        asc.set_cmp_mask(filler)
        asc.select(filled, bits, x, 2, Binary())

    bits, x = sample(16, "uint8"), sample(128, "float32")
    *_, saved, filled = in_ub(body, bits, x, np.float32([7] * 4), np.zeros(32, np.uint8), x)
    assert_same(saved[16:], bits)
    assert_same(filled, np.where(np.unpackbits(bits, bitorder="little"), x, 7))


# Layouts and values


@both_chips
def test_the_index_of_an_extreme_counts_the_elements_that_a_stride_skips(chip):
    x = np.zeros((3, 80), np.float32)
    x[2, 5], x[1, 70] = 1, 2
    body = lambda x, y, work: asc.reduce_max(y, x, work, 64, 3, 10, True)  # noqa: E731
    assert in_ub(body, x, x[0], x[0], chip=chip)[1].view(np.uint32)[1] == 165


def test_an_inactive_lane_is_never_the_extreme():
    x = np.full(64, -np.inf, np.float32)
    assert in_ub(lambda x, y: asc.whole_reduce_max(y, x, [0b1000, 0], 1, 1, 1, 8), x, x)[1].view(np.uint32)[1] == 3


@both_chips
def test_one_repeat_of_trans_data_to_5hd_starts_a_stride_further(chip):
    def body(x, y):
        asc.trans_data_to_5hd(rows(y, 16), rows(x, 16), asc.TransDataTo5HDParams(False, False, 1, 16, 32))

    x = sample((3, 16, 16), "int16")
    assert_same(in_ub(body, x, 0 * x, chip=chip)[1], [0 * x[0], x[2].T, 0 * x[0]])


@both_chips
@pytest.mark.parametrize(("to_high", "from_high"), [(False, True), (True, False), (True, True)])
def test_bytes_are_transposed_by_half_blocks(to_high, from_high, chip):
    def body(x, y):
        asc.trans_data_to_5hd(rows(y, 32), rows(x, 32), asc.TransDataTo5HDParams(to_high, from_high))

    x = sample((16, 2, 16), "int8")
    expected = 0 * x
    expected[:, int(to_high)] = x[:, int(from_high)].T
    assert_same(in_ub(body, x, 0 * x, chip=chip)[1], expected)


@both_chips
@pytest.mark.parametrize("stride", [0, 2])
def test_brcb_takes_a_block_stride_of_zero_for_one(stride, chip):
    x, step = sample(8, "float32"), stride or 1
    body = lambda x, y: asc.brcb(y, x, 1, asc.BrcbRepeatParams(stride, 8))  # noqa: E731
    assert_same(in_ub(body, x, np.zeros((16, 8), np.float32), chip=chip)[1][: 8 * step : step].T, [x] * 8)


def test_int4_casts_take_masks_and_strides():
    def body(x, packed, back):
        nibbles = packed.reinterpret_cast(asc.int4)
        asc.cast(nibbles, x, RoundMode.CAST_RINT, [0b111100, 0], 2, Unary(1, 1, 2, 8))
        asc.cast(back, nibbles, NONE, 6, 2, Unary(1, 1, 8, 2))

    x = sample((2, 128), "float16").round()
    _, _, back = in_ub(body, x, np.zeros(128, np.uint8), 0 * x)
    assert_same(back, np.pad(x[:, 2:6], [(0, 0), (2, 122)]))


def test_bitwise_calls_count_halves_of_int32():
    x, y = sample(16, "int32"), sample(16, "int32", seed=1)
    assert_same(in_ub(lambda x, y: asc.bitwise_or(y, x, y, 16), x, y)[1], [*(x | y)[:8], *y[8:]])


def test_a_signed_left_shift_keeps_the_sign():
    def body(signed, unsigned):
        asc.shift_left(signed, signed, 2, 2)
        asc.shift_left(unsigned, unsigned, 2, 2)

    x = np.uint16([0x8421, 0x7001])
    signed, unsigned = in_ub(body, x.view(np.int16), x)
    assert [signed.view(np.uint16).tolist(), unsigned.tolist()] == [[0x9084, 0x4004], [0x1084, 0xC004]]


@pytest.mark.parametrize(("chip", "expected"), [("910b", np.inf), ("310p", 65504 - 64000)])
def test_a_product_overflows_before_it_is_added(chip, expected):
    _, y = in_ub(lambda x, y: asc.axpy(y, x, 280, 1), np.float16([250]), np.float16([-64000]), chip=chip)
    assert y[0] == expected


def test_nan_is_not_even_unequal():
    x = np.float32([np.nan, 1, 2, np.inf] * 16)
    _, bits = in_ub(lambda x, bits: asc.compare_scalar(bits, x, 1, CMPMODE.NE, 64), x, np.zeros(8, np.uint8))
    assert bits.tolist() == [0b11001100] * 8


@pytest.mark.parametrize(("name", "power"), [("reciprocal", -1), ("rsqrt", -0.5)])
def test_estimates_have_eight_bits(name, power):
    x = np.float32([1, 0, np.inf, *np.geomspace(1e-6, 1e6, 4000)])
    (y,) = in_ub(lambda t: getattr(asc, name)(t, t, x.size), x)
    assert y[:3].tolist() == [511 / 512, np.inf, 0]
    assert 2.5e-3 < abs(y[3:] / x[3:] ** power - 1).max() < 3.3e-3


def test_casts_may_overwrite_lanes_that_they_have_read():
    def body(x):
        narrow = x.reinterpret_cast(asc.float16)
        asc.cast(narrow, x, NONE, 256)
        asc.adds(narrow[256:], narrow, 0, 256)
        asc.cast(x, narrow[256:], NONE, 256)

    x = sample(256, "float32")
    assert_same(in_ub(body, x)[0], x.astype(np.float16))


@both_chips
@pytest.mark.parametrize("name", ["reduce_sum", "reduce_max"])
def test_a_reduction_orders_its_result_before_the_copy_out(name, chip):
    def body(out):
        asc.duplicate(ub(0), 2, 512)
        drain()
        getattr(asc, name)(ub(0), ub(0)[64:], ub(1), 200)
        asc.data_copy(out, ub(0), 8)

    out = np.zeros(8, np.float32)
    assert not in_gm(body, out, chip=chip).findings
    assert out[0] == (400 if name == "reduce_sum" else 2)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_310p_sorts_and_merges_proposals(dtype):
    def body(proposals, indices, runs, merged):
        asc.sort(runs, proposals, indices, merged, 2)
        sources = asc.MrgSortSrcList(runs.dtype, runs, runs[asc.get_sort_offset(16, runs.dtype) :])
        asc.mrg_sort(merged, sources, [16, 16, 0, 0], [0] * 4, 3, 1)

    x, indices = sample((32, 8), dtype), np.arange(32, dtype=np.uint32) + 70000
    labelled, _, _, merged = in_ub(body, x, indices, 0 * x, 0 * x, chip="310p")
    fields = [1, 5] if dtype == "float16" else [5]
    assert_same(labelled.take(fields, 1).view(np.uint32).ravel(), indices)
    assert merged.tobytes() == labelled[np.argsort(-x[:, 4], kind="stable")].tobytes()


# Findings


def with_all_of_ub(call):
    return lambda: (asc.TPipe().init_buffer(asc.TBuf(), 250 * 1024), call())


def runs_in(tensor, length=32):
    return asc.MrgSortSrcList(asc.float32, *[tensor[2 * length * run :] for run in range(4)])


BITS, OFFSETS = (lambda: ub(4, asc.uint8)), (lambda: ub(5, asc.uint32))
ERRORS = {
    "counter mode": [
        counting(lambda: asc.adds(ub(0), ub(1), 1, 5, 1, Unary())),
        counting(lambda: asc.abs(ub(0), ub(1), [FULL, 0], 1, Unary())),
        counting(lambda: asc.abs(ub(0), ub(1), [0xFFFFF, 0], 1, Unary())),
        counting(lambda: asc.gather(ub(0), ub(1), OFFSETS(), 0, 8)),
        counting(lambda: asc.reduce_max(ub(0), ub(1), ub(2), 8)),
        counting(lambda: (asc.set_vector_mask(5, asc.float32), asc.adds(ub(0), ub(1), 1, 1, False))),
        counting(lambda: asc.compare(ub(0), ub(1), CMPMODE.EQ, [200, 0], Binary())),
    ],
    "an earlier repeat": [
        lambda: asc.add(ub(0), ub(0), ub(1), 64, 2, Binary(1, 1, 1, 0, 0, 8)),
        lambda: asc.max(ub(0, asc.int16), ub(1, asc.int16), ub(0, asc.int16), 64, 2, Binary(1, 1, 1, 0, 8, 0)),
        lambda: asc.block_reduce_sum(ub(0)[64:], ub(0), 2, 64, 1, 1, 8),
        lambda: asc.reduce_max(ub(1), ub(0), ub(0)[64:], 128),
        lambda: asc.compare(ub(0, asc.uint8)[256:], ub(0), ub(1), CMPMODE.EQ, 128),
        lambda: asc.select(ub(4), BITS(), ub(0), ub(1), TENSOR, 128),
        lambda: asc.gather(ub(5)[64:], ub(0), OFFSETS(), 0, 128),
        lambda: asc.gather_mask(ub(0)[64:], ub(0), 1, False, 0, asc.GatherMaskParams(1, 2, 8, 0)),
        lambda: asc.trans_data_to_5hd(
            rows(half(0)[256:], 16), rows(half(0), 16), asc.TransDataTo5HDParams(False, False, 2, 16, 16)
        ),
    ],
    "another lane": [
        lambda: asc.cast(ub(0), half(0), NONE, 64),
        lambda: asc.abs(ub(0), ub(0)[8:], 64),
        lambda: asc.gather(ub(0), ub(0), OFFSETS(), 0, 64),
        lambda: asc.trans_data_to_5hd(rows(half(0)[16:], 16), rows(half(0), 16), asc.TransDataTo5HDParams()),
    ],
    "must not overlap": [
        lambda: asc.mul_add_dst(ub(0), half(0)[64:], half(1), 64),
        lambda: asc.brcb(ub(0), ub(0)[56:], 1, asc.BrcbRepeatParams()),
        lambda: asc.transpose(half(0), half(0)[16:]),
        lambda: asc.sort32(ub(0), ub(0), OFFSETS(), 1),
        lambda: asc.sort(ub(0), ub(1), OFFSETS(), ub(0), 2, True),
        lambda: asc.mrg_sort(ub(0), runs_in(ub(0)), asc.MrgSort4Info([32] * 4)),
    ],
    "shared_tmp_buffer of 56 elements": [lambda: asc.reduce_min(ub(0), ub(1), ub(2, count=48), 64, 22, 8, True)],
    "tmp of 128 elements": [lambda: asc.sort(ub(0), ub(1), OFFSETS(), ub(2, count=64), 2, True)],
    "multiple of 32": [lambda: asc.reduce_sum(ub(0), ub(1), ub(2)[4:], 64, 2, 8)],
    "range of 0 to": [
        lambda: asc.add(ub(0), ub(1), ub(2), 8, 1, Binary(1, 256, 1)),
        lambda: asc.gather_mask(ub(0), ub(1), 1, False, 0, asc.GatherMaskParams(256)),
        lambda: asc.gather(ub(0), ub(1), OFFSETS(), 0, 16384),
        lambda: asc.shift_right(ub(0, asc.int32), ub(1, asc.int32), 33, 8),
        lambda: asc.shift_left(ub(0, asc.int16), ub(1, asc.int16), -1, 8),
    ],
    "does not take": [
        lambda: asc.compare(ub(0, asc.int32), ub(1, asc.int32), CMPMODE.EQ, 64, Binary()),
        lambda: asc.gather(ub(0), ub(1), ub(5, asc.int32), 0, 8),
        lambda: asc.gatherb(ub(0), ub(1), OFFSETS(), 1, asc.GatherRepeatParams()),
        lambda: asc.gather_mask(half(0), half(1), OFFSETS(), False, 0, asc.GatherMaskParams()),
    ],
    "does not give": [lambda: asc.scalar_cast(1.5, asc.float16, RoundMode.CAST_RINT)],
    "must be BinaryRepeatParams": [lambda: asc.add(ub(0), ub(1), ub(2), 8, 1, Unary())],
    "four runs of one length": [lambda: asc.mrg_sort(ub(0), runs_in(ub(1)), asc.MrgSort4Info([16] * 4, False, 15, 2))],
    "both lanes of each byte": [lambda: asc.cast(BITS().reinterpret_cast(asc.int4), half(0), NONE, [6, 0], 1, Unary())],
    "which overwrites it": [
        lambda: (asc.set_cmp_mask(BITS()), asc.select(ub(0), BITS(), ub(1), 0, SCALAR, 8), asc.get_cmp_mask(BITS()))
    ],
    "without an offset": [
        lambda: (asc.set_deq_scale(2), asc.set_deq_scale(2, 0, True), asc.cast(half(0), ub(1, asc.int32), NONE, 8))
    ],
}
ERRORS_OF_THE_310P = {
    "has no": [
        lambda: asc.copy(ub(0), ub(1), 64, 1, asc.CopyRepeatParams(1, 1, 8, 8)),
        lambda: asc.whole_reduce_min(ub(0), ub(1), 64, 1, 1, 1, 8, ReduceOrder.ORDER_ONLY_VALUE),
        lambda: asc.whole_reduce_max(ub(0), ub(1), 64, 1, 1, 1, 8, ReduceOrder.ORDER_ONLY_INDEX),
        lambda: asc.gather_mask(ub(0), ub(1), 7, False, 0, asc.GatherMaskParams()),
        lambda: asc.sort32(ub(0), ub(1), OFFSETS(), 1),
        lambda: asc.mrg_sort(ub(0), runs_in(ub(1)), asc.MrgSort4Info([32] * 4)),
    ],
    "8192 bytes of UB": [with_all_of_ub(lambda: asc.brcb(ub(0), ub(1), 1, asc.BrcbRepeatParams()))],
    "a mask without lanes": [lambda: asc.abs(ub(0), ub(1), 0, 1, Unary())],
    "range of 0 to 255": [lambda: asc.gather(ub(0), ub(1), OFFSETS(), 0, 8, 2, 256)],
}
WARNINGS = {
    "a debug build stops": [lambda: asc.compare(half(0), ub(1), ub(2), CMPMODE.EQ, 64)],
    "acts as 64": [lambda: asc.abs(ub(0), ub(1), 128, 1, Unary())],
    "counter mode": [
        counting(lambda: asc.abs(ub(0), ub(1), [0xFF, 0], 1, Unary())),
        counting(lambda: asc.abs(ub(0), ub(1), [0b1010, 0], 4, Unary())),
    ],
    "Call set_mask_count first": [lambda: asc.set_vector_mask(64, asc.float32, MaskMode.COUNTER)],
    "has left no lane": [
        lambda: (
            asc.gather_mask(ub(0), ub(1), 1, False, 0, asc.GatherMaskParams()),
            asc.adds(ub(0), ub(1), 1, 1, False),
        )
    ],
    "has no effect": [
        lambda: asc.add(ub(0), ub(1), ub(2), 8, is_set_mask=False),
        lambda: asc.adds(ub(0), ub(1), 1, 200, is_set_mask=False),
        lambda: asc.compare(BITS(), ub(0), ub(1), CMPMODE.EQ, 8, 1, Binary()),
        lambda: asc.select(ub(0), BITS(), ub(1), ub(2), TENSOR, 0, 1, Binary(), is_set_mask=False),
        lambda: asc.repeat_reduce_sum(ub(0), ub(1), 1, 64, 2, 1, 1, 8),
        lambda: asc.trans_data_to_5hd(rows(half(0), 16), rows(half(1), 16), asc.TransDataTo5HDParams(True)),
    ],
    "16-bit words": [lambda: asc.bitwise_and(ub(0, asc.int32), ub(1, asc.int32), ub(2, asc.int32), 8)],
    "works on 16 elements": [lambda: asc.bitwise_or(ub(0, asc.uint8), ub(1, asc.uint8), ub(2, asc.uint8), 8)],
    "should be of an unsigned type": [lambda: asc.select(ub(0), ub(4), ub(1), 0, SCALAR, 64)],
    "does not promise": [lambda: asc.axpy(ub(0), ub(1), 2, 64, 2, Unary(1, 1, 0, 8))],
}


def cases(table):
    return [pytest.param(words, calls, id=f"{words} {i}") for words in table for i, calls in enumerate(table[words])]


@pytest.mark.parametrize(("words", "calls"), cases(ERRORS))
def test_errors(words, calls):
    assert words in failure(run, calls).message


@pytest.mark.parametrize(("words", "calls"), cases(ERRORS_OF_THE_310P))
def test_errors_of_the_310p(words, calls):
    assert words in failure(run, calls, "310p").message


@pytest.mark.parametrize(("words", "calls"), cases(WARNINGS))
def test_warnings(words, calls):
    (finding,) = run(calls).findings
    assert words in finding.message


def test_an_overlap_can_be_allowed():
    findings = run(ERRORS["another lane"][0], allow=["race"]).findings
    assert [(finding.kind, finding.severity) for finding in findings] == [("race", "warning")]
