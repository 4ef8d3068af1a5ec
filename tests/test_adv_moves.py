"""The functions of adv that move, choose, sort or quantise elements, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from on_chip import assert_same, both_chips, sample
from tight_ub import in_tight_ub

import npusim
from npusim import adv, asc
from npusim.adv import TransposeKind, host_tilings, scratch_sizes

CHIP_OF = {name: npusim.Device(name).chip for name in ("910b", "310p")}


@pytest.mark.parametrize(("dtype", "count"), [("float32", 3), ("int32", 200), ("float16", 130), ("int16", 37)])
def test_arange_writes_no_more_than_its_count(dtype, count):
    (y,) = in_tight_ub(lambda y, _: adv.arange(y, -5, 3, count), np.zeros(208, dtype))
    assert_same(y, np.pad(np.arange(count) * 3 - 5, (0, 208 - count)))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
@pytest.mark.parametrize(
    ("chip", "source", "target", "axis"),
    [
        ("910b", (1,), (70,), 0), ("310p", (1, 96), (5, 96), 0), ("310p", (40, 1), (40, 160), 1),
        ("310p", (3, 1), (3, 32), 1), ("910b", (37, 1), (37, 21), 1), ("910b", (2, 32), (2, 32), 1),
    ],
)  # fmt: skip
def test_broadcast(dtype, chip, source, target, axis):
    x = sample(source, dtype)
    room = scratch_sizes.broadcast(source, target, x.itemsize).least
    _, y = in_tight_ub(
        lambda x, y, temp: adv.broadcast(y, x, target, source, axis, temp),
        x,
        np.zeros(target, dtype),
        scratch=room,
        chip=chip,
    )
    assert_same(y, np.broadcast_to(x, target))


@pytest.mark.parametrize(("chip", "dtype", "width"), [("910b", "float16", 27), ("310p", "int32", 3)])
def test_pad_widens_ragged_rows(chip, dtype, width):
    x, tiling = sample((16, width), dtype), host_tilings.pad((16, width))
    expected, room = np.pad(x, ((0, 0), (2, 3)), constant_values=9), scratch_sizes.pad(x.shape).least
    _, y = in_tight_ub(
        lambda x, y, temp: adv.pad(y, x, 2, 3, 9, tiling, temp), x, 0 * expected, scratch=room, chip=chip
    )
    assert_same(y, expected)


def test_pad_fills_the_ends_of_whole_rows_and_unpad_drops_them():
    def body(x, padded, cut, _):
        adv.pad(padded, x, 0, 3, 9, host_tilings.pad((8, 72), (8, 69)))
        adv.unpad(cut, x, 0, 3, host_tilings.unpad((8, 72)))

    x = sample((8, 72), "float32")
    _, padded, cut = in_tight_ub(body, x, 0 * x, 0 * x[:, 3:])
    assert_same(padded, np.where(np.arange(72) < 69, x, 9))
    assert_same(cut, x[:, :69])


def to_nz(x):
    *outer, rows, columns = x.shape
    return x.reshape(*outer, rows, columns // 16, 16).swapaxes(-2, -3)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("kind", TransposeKind)
def test_transposes(kind, dtype):
    x = sample((32, 48) if kind is TransposeKind.ND2ND_ONLY else (2, 16 if kind == 2 else 3, 16, 32), dtype)
    if kind is TransposeKind.ND2ND_ONLY:
        source, expected = x, x.T
    else:
        swapped = x.swapaxes(1, 2)
        merged = swapped.reshape(2, 16, -1)
        source = to_nz(merged if "WITH_N" in kind.name else x)
        expected = (swapped, to_nz(swapped), to_nz(x), x, merged, to_nz(merged))[kind - 1]
    _, y = in_tight_ub(
        lambda a, b, _: adv.transpose(b, a, kind, host_tilings.transpose(x.shape, kind)), source, 0 * expected
    )
    assert_same(y, expected)


@pytest.mark.parametrize("fractal", ["NDC1HWC0", "FRACTAL_Z_3D"])
def test_trans_data_there_and_back(fractal):
    shape = (3, 20, 2, 3, 7)
    x = sample((3, 20, 2, 32), "float16")
    padded = np.pad(x[..., :21], ((0, 13 * (fractal == "FRACTAL_Z_3D")), (0, 12), (0, 0), (0, 0))).reshape(
        -1, 2, 16, 2, 21
    )
    expected = padded.transpose((3, 1, 4, 0, 2) if fractal == "FRACTAL_Z_3D" else (0, 3, 1, 4, 2))

    def body(x, packed, back, temp):
        adv.trans_data(packed, x, shape, "NCDHW", fractal, temp)
        adv.trans_data(back, packed, shape, fractal, "NCDHW", temp)

    _, packed, back = in_tight_ub(body, x, expected + 1, 0 * x, scratch=scratch_sizes.trans_data(shape, shape).least)
    assert_same(packed, expected)
    assert_same(back[..., :21], x[..., :21])


@pytest.mark.parametrize(
    ("chip", "dtype", "mask_type", "pitch"),
    [("910b", "float32", "uint8", 64), ("310p", "float16", "int16", 48), ("910b", "float16", "uint32", 48)],
)
def test_select_by_a_mask_of_elements(chip, dtype, mask_type, pitch):
    x, mask = sample((5, 48), dtype), sample((5, pitch), mask_type) % 3

    def body(x, mask, y, temp):
        adv.select(y, x, 9.0, mask, (5, 48), pitch, temp)
        adv.select(x, 9.0, x, mask, (5, 48), pitch, temp)

    room = scratch_sizes.select(x.shape, [1], x.itemsize, mask.itemsize, CHIP_OF[chip]).least
    where_clear, _, where_set = in_tight_ub(body, x, mask, x, scratch=room, chip=chip)
    assert_same(where_set, np.where(mask[:, :48], 9, x))
    assert_same(where_clear, np.where(mask[:, :48], x, 9))


@pytest.mark.parametrize(("as_bits", "pitch"), [(False, 96), (False, 128), (True, 12), (True, 32)])
def test_dropout_tells_its_modes_apart(as_bits, pitch):
    x, keep = sample((4, 96), "float32"), sample((4, pitch * (8 if as_bits else 1)), "uint8") % 2
    mask = np.packbits(keep, 1, bitorder="little") if as_bits else keep
    y, _ = in_tight_ub(lambda x, mask, temp: adv.dropout(x, x, mask, 0.25, (4, 96), pitch, temp), x, mask, scratch=512)
    assert_same(y, x * keep[:, :96] * 4)


@pytest.mark.parametrize(
    ("chip", "dtype", "pitch", "columns", "largest", "small"),
    [
        ("910b", "float32", 96, 96, True, False), ("910b", "float16", 160, 131, False, False),
        ("310p", "float16", 64, 50, True, False), ("310p", "float32", 64, 64, False, False),
        ("910b", "float16", 32, 29, False, True), ("910b", "float32", 32, 32, True, True),
    ],
)  # fmt: skip
def test_topk(chip, dtype, pitch, columns, largest, small):
    x, k = sample((3, pitch), dtype), 11
    values, indices = np.zeros((3, k if small else 16), dtype), np.zeros((3, k if small else 16), np.int32)

    def body(x, values, indices, finish, temp):
        adv.topk(values, indices, x, None, None if small else finish, k, (3, pitch, columns), largest, temp, small)

    room = scratch_sizes.topk(pitch, 3, x.itemsize, False, small, CHIP_OF[chip]).least
    _, values, indices, _ = in_tight_ub(body, x, values, indices, np.uint8([0, 1, 0]), scratch=room, chip=chip)
    order = np.argsort(x[:, :columns] * (-1 if largest else 1), axis=1, kind="stable")[:, :k]
    assert_same(values[:, :k], np.take_along_axis(x, order, 1))
    assert_same(indices[:, :k], order if small else np.where([[0], [1], [0]], columns, order))


@both_chips
@pytest.mark.parametrize(("dtype", "size"), [("float16", "most"), ("float32", "least")])
def test_quant_rounds_in_float16_and_saturates(chip, dtype, size):
    x, (scale, offset) = sample((5, 160), dtype), sample((2, 160), dtype, seed=1) * 10

    def body(x, scale, offset, by_tensor, by_channel, temp):
        adv.quant(by_tensor, x, 40.0, 3.0, temp_buffer=temp)
        adv.quant(by_channel, x, scale, offset, temp_buffer=temp)

    room, y = getattr(scratch_sizes.elementwise("quant", x.shape, x.itemsize, chip=CHIP_OF[chip]), size), np.int8(0 * x)
    *_, by_tensor, by_channel = in_tight_ub(body, x, scale, offset, y, y, scratch=room, chip=chip)
    for result, a, b in ((by_tensor, 40, 3), (by_channel, scale, offset)):
        assert_same(result, np.clip(np.rint(np.float16(x) * np.float16(a) + np.float16(b)), -128, 127))


@pytest.mark.parametrize(
    ("dtype", "scale_type", "shape"),
    [
        ("float32", "float32", (3, 24, 24)),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, (3, 24, 19)),
        ("float16", "uint64", (1, 96, 32)),
    ],
)
def test_dequant(dtype, scale_type, shape):
    rows, pitch, columns = shape if shape[0] > 1 else (3, 32, 32)
    x, scale = sample((rows, pitch), "int32"), sample(32, "float32").astype(ml_dtypes.bfloat16).astype(np.float32)
    given = scale.view(np.uint32).astype(np.uint64) if scale_type == "uint64" else scale.astype(scale_type)
    y, room = np.zeros((rows, pitch if dtype == "float32" else 32), dtype), scratch_sizes.dequant((rows, pitch)).least
    *_, y = in_tight_ub(lambda x, scale, y, temp: adv.dequant(y, x, scale, shape, temp), x, given, y, scratch=room)
    assert_same(y[:, :columns], (np.float32(x[:, :columns]) * scale[:columns]).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("transposed", [False, True])
def test_antiquant_by_groups(dtype, transposed):
    x, (offset, scale) = sample((64, 32), "int8"), sample((2, 2, 32), "int8", -0.4, 0.4).astype(dtype)
    expected = (x + np.repeat(np.float32(offset), 32, 0)) * np.repeat(np.float32(scale), 32, 0)
    arrays = [array.T if transposed else array for array in (x, offset, scale, expected.astype(dtype))]

    def body(x, offset, scale, y, plain, temp):
        adv.antiquant(y, x, offset, scale, 64, temp, transposed)
        adv.antiquant(plain, x, None, 0.5, 64, temp, transposed)

    room = scratch_sizes.antiquant(x.shape, scale.shape, transposed, asc.DataType(dtype)).least
    *_, y, plain = in_tight_ub(body, *arrays[:3], *[np.zeros_like(arrays[3])] * 2, scratch=room)
    assert_same(y, arrays[3])
    assert_same(plain, arrays[0] / 2)
