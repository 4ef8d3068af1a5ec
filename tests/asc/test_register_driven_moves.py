"""Copies and loads that go by slices or by special registers, against NumPy."""

import numpy as np
import pytest
from on_chip import assert_same, both_chips, drain, failure, in_gm, sample

from npusim import asc

AT = asc.TPosition


def local(position, dtype, count, address=0):
    return asc.LocalTensor(asc.DataType(dtype), AT[position], address, count)


def to_nz(matrix):
    return matrix.reshape(len(matrix), -1, 32 // matrix.itemsize).swapaxes(0, 1).copy()


@both_chips
@pytest.mark.parametrize("gap", [7, 8])
def test_slices_go_in_and_out(chip, gap):
    def body(x, dense, back):
        tile = local("VECIN", "float32", 192)
        spread = [asc.SliceInfo(3, 34 + gap, gap, 2, 50), asc.SliceInfo(1, 4, 2, 1, 5), asc.SliceInfo(1, 3, 0, 1, 4)]
        packed = [asc.SliceInfo(0, 31, 0, 2, 32), asc.SliceInfo(0, 1, 0, 1, 2), asc.SliceInfo(0, 2, 0, 1, 3)]
        asc.data_copy(tile, x, packed, spread, 3)
        drain()
        asc.data_copy(dense, tile, 192)
        asc.data_copy(back, tile, spread, packed, 3)

    x, dense = sample((4, 5, 50), "float32"), np.zeros((3, 2, 32), np.float32)
    chosen, back, expected = (
        np.ix_([1, 2, 3], [1, 4], np.r_[3:19, 19 + gap : 35 + gap]),
        np.zeros_like(x),
        np.zeros_like(x),
    )
    in_gm(body, x, dense, back, chip=chip)
    expected[chosen] = x[chosen]
    assert_same(dense, x[chosen])
    assert_same(back, expected)


@pytest.mark.parametrize(
    ("chip", "fill"), [("910b", asc.init_output), ("910b", asc.init_global_memory), ("310p", asc.init_global_memory)]
)
@pytest.mark.parametrize("size", [0, 5, 40_003])
def test_filling_global_memory(chip, fill, size):
    z = np.zeros(40_010, np.float32)
    in_gm(lambda z: fill(z, size, 2.5), z, chip=chip)
    assert_same(z, np.where(np.arange(z.size) < size, 2.5, 0))


def test_a_count_of_int4_is_one_of_bytes():
    def body(z, x):
        tile = local("VECIN", "int4", 64)
        asc.data_copy(tile, x.reinterpret_cast(asc.int4), 32)
        drain()
        asc.data_copy(z, tile.reinterpret_cast(asc.int8), 32)

    x, z = sample(32, "int8"), np.zeros(32, np.int8)
    assert "moves 64 of them" in in_gm(body, z, x).findings[0].message
    assert_same(z, x)


def multiply_by_identity(load, rows, columns, x, chip="910b", dtype="float16"):
    """Return the matrix that `load` puts in L0A from `x` in L1."""
    result = "float32" if dtype == "float16" else "int32"
    identity = to_nz(np.eye(columns, dtype="float16" if dtype == "float16" else "int8"))
    if dtype == "int4":
        identity = nibbles(np.eye(columns, dtype=np.int8).reshape(columns, -1, 64).swapaxes(0, 1))

    def body(z, x_gm, b_gm):
        a1, b1 = local("A1", "int8", x.nbytes), local("B1", "int8", identity.nbytes, 2**16)
        a2, b2 = local("A2", dtype, 2**14), local("B2", dtype, columns**2)
        total = local("CO1", result, rows * columns)
        asc.data_copy(a1, x_gm.reinterpret_cast(asc.int8), x.nbytes)
        asc.data_copy(b1, b_gm.reinterpret_cast(asc.int8), identity.nbytes)
        drain()
        load(a2, a1.reinterpret_cast(a2.dtype))
        asc.load_data(b2, b1.reinterpret_cast(b2.dtype), asc.LoadData2DParams(0, identity.nbytes // 512, 1))
        drain()
        asc.mmad(total, a2, b2, asc.MmadParams(rows, columns, columns))
        drain()
        drain_to(z, total, rows, columns, chip)

    z = np.zeros((rows, columns), result)
    in_gm(body, z, x, identity, chip=chip)
    return z


def nibbles(values):
    return (values[..., 0::2] & 15 | values[..., 1::2] << 4).astype(np.int8)


def drain_to(z, total, rows, columns, chip):
    if chip == "910b":
        asc.fixpipe(z, total, asc.FixpipeParamsV220(columns, rows, rows, columns))
        return
    tile = local("CO2", total.dtype, rows * columns, 4096)
    matrix = asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX)
    asc.data_copy(tile, total, asc.DataCopyParams(1, rows * columns // 256), matrix)
    drain()
    asc.data_copy(z, tile, asc.Nz2NdParamsFull(1, rows, columns, 1, rows, columns, 1))


IMAGE = sample((2, 8, 8, 16), "float16")  # C1HWC0


def img2col(pad_value):
    padded = np.pad(IMAGE, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=pad_value)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return windows.transpose(1, 2, 0, 4, 5, 3).reshape(64, -1)


@both_chips
@pytest.mark.parametrize("packed", [False, True])
def test_img2col_goes_by_its_registers(chip, packed):
    def load(a2, a1):
        asc.set_fmatrix(8, 8, [1, 1, 1, 1])
        asc.set_load_data_padding_value(3)
        if packed:
            window, filters = 16 << 48 | 128 << 32 | 48 << 16 | 32, 0x010103030101
            asc.load_data(a2, a1, asc.LoadData3DParamsV2Pro(32, ext_config=window, filter_config=filters))
        else:
            asc.load_data(a2, a1, asc.LoadData3DParamsV2([0] * 4, 1, 1, 32, 32, 48, 128, 16, 1, 1, 3, 3), False, False)

    assert_same(multiply_by_identity(load, 48, 32, IMAGE, chip), img2col(3)[16:, 128:160])


@pytest.mark.parametrize(
    ("mode", "rows", "columns"), [(0, np.r_[0:16, 32:48], np.r_[16:32]), (1, np.r_[0:16], np.r_[16:32, 48:64])]
)
def test_img2col_repeats(mode, rows, columns):
    def load(a2, a1):
        asc.set_load_data_repeat(asc.LoadDataRepeatParam(2, 2, mode))
        asc.load_data(a2, a1, asc.LoadData3DParamsV2([1] * 4, 8, 8, 32, 16, 16, 16, 0, 1, 1, 3, 3))

    assert_same(multiply_by_identity(load, len(rows), len(columns), IMAGE), img2col(0)[np.ix_(rows, columns)])


def test_img2col_wraps_at_the_boundary():
    def load(a2, a1):
        asc.set_load_data_boundary(3072)
        asc.load_data(a2, a1, asc.LoadData3DParamsV2([0] * 4, 8, 8, 32, 32, 64))

    pixels = IMAGE.reshape(128, 16)
    assert_same(multiply_by_identity(load, 64, 32, IMAGE), np.hstack([pixels[:64], pixels[np.r_[64:96, 0:32]]]))


def test_img2col_of_int4():
    x = np.random.default_rng(0).integers(-8, 8, (2, 32, 64)).astype(np.int8)

    def load(a2, a1):
        asc.load_data(a2, a1, asc.LoadData3DParamsV2([0] * 4, 1, 32, 128, 128, 32))

    assert_same(multiply_by_identity(load, 32, 128, nibbles(x), dtype="int4"), np.hstack(x))


@pytest.mark.parametrize("mode", [0, 1])
def test_img2col_a_fractal_at_a_time(mode):
    def load(a2, a1):
        for step in range(2):
            tap, top = (2, 1 + 2 * step) if mode == 0 else (2 + step, 1)
            params = asc.LoadData3DParamsV1([1] * 4, 8, 8, 1, tap % 3, tap // 3, -1, top, 1, 1, 3, 3, pad_value=2)
            params.repeat_mode, params.repeat_time, params.jump_stride = mode, 2, 1 + mode
            asc.load_data(a2[step * (256 if mode else 512) :], a1, params)

    assert_same(multiply_by_identity(load, 32, 32, IMAGE, "310p"), img2col(2)[16:48, 176:208])


def test_a_sparse_product():
    m, n, k, rng = 32, 48, 128, np.random.default_rng(0)
    a, weights = sample((m, k), "int8"), sample((n, k // 2), "int8", seed=1)
    places = np.sort(rng.permuted(np.tile(np.arange(4), (n, k // 4, 1)), axis=2)[..., :2])
    b = np.zeros((n, k // 4, 4), np.int32)
    np.put_along_axis(b, places, weights.reshape(places.shape), 2)
    index = (to_nz((places - [0, 1]).reshape(n, -1).astype(np.uint8)).reshape(-1, 4) << [0, 2, 4, 6]).sum(axis=1)

    def body(z, a_gm, b_gm, index_gm):
        a2, b2, total = local("A2", "int8", m * k), local("B2", "int8", n * k // 2), local("CO1", "int32", m * n)
        b1, index1 = local("B1", "int8", n * k // 2), local("B1", "uint8", n * k // 8, 2**16)
        asc.load_data(a2, a_gm, asc.LoadData2DParams(0, m * k // 512, 1))
        asc.data_copy(b1, b_gm, n * k // 2)
        asc.data_copy(index1, index_gm, n * k // 8)
        drain()
        asc.load_data_with_sparse(b2, b1, index1, asc.LoadData2DParams(0, n * k // 1024))
        drain()
        asc.mmad_with_sparse(total, a2, b2, asc.MmadParams(m, n, k))
        drain()
        drain_to(z, total, m, n, "910b")

    z, fractals = np.zeros((m, n), np.int32), a.reshape(-1, 16, k // 32, 32).swapaxes(1, 2).copy()
    in_gm(body, z, fractals, to_nz(weights), index.astype(np.uint8))
    assert_same(z, a @ b.reshape(n, k).T)


def square(x_gm):
    a2, b2, total = local("A2", "int8", 512), local("B2", "int8", 512), local("CO1", "int32", 256)
    for tile in a2, b2:
        asc.load_data(tile, x_gm, asc.LoadData2DParams(0, 1, 1))
    drain()
    asc.mmad(total, a2, b2, asc.MmadParams(16, 16, 32))
    drain()
    return total


@pytest.mark.parametrize(("by_column", "by_fixpipe"), [(False, False), (True, False), (True, True)])
def test_a_copy_from_l0c_goes_by_its_registers(by_column, by_fixpipe):
    def body(z, x_gm, words_gm):
        total, staged, words = square(x_gm), local("C1", "uint64", 16), local("C2PIPE2GM", "uint64", 16)
        asc.data_copy(staged, words_gm, 16)
        drain()
        asc.data_copy(words, staged, 16)
        asc.set_fix_pipe_config(words)
        asc.set_fix_pipe_pre_quant_flag(int(np.float32(0.5).view(np.uint32)))
        asc.set_fixpipe_nz2nd_flag(1, 0, 0)
        mode = asc.QuantModes.VDEQF16 if by_column else asc.QuantModes.DEQF16
        if by_fixpipe:
            asc.fixpipe(z, total, asc.FixpipeParamsV220(16, 16, 16, 16, mode, relu_en=True))
        else:
            asc.data_copy(z, total, asc.DataCopyCO12DstParams(16, 16, 16, 16, mode, relu_pre=1, nz2nd_en=True))

    x, z, scales = (
        sample((16, 32), "int8", -0.3, 0.3),
        np.zeros((16, 16), np.float16),
        np.arange(16, dtype=np.float32) / 4,
    )
    in_gm(body, z, x, scales.view(np.uint32).astype(np.uint64))
    assert_same(z, (np.maximum(x.astype(int) @ x.T, 0) * (scales if by_column else 0.5)).astype(np.float16))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"quant_pre": asc.QuantModes.DEQF16}, "set_fix_pipe_pre_quant_flag"),
        ({"quant_pre": asc.QuantModes.VDEQF16}, "set_fix_pipe_config"),
        ({"nz2nd_en": True}, "set_fixpipe_nz2nd_flag"),
    ],
)
def test_a_copy_from_l0c_names_the_register_that_it_lacks(fields, words):
    def body(z, x_gm):
        asc.data_copy(z, square(x_gm), asc.DataCopyCO12DstParams(16, 16, 16, 16, **fields))

    assert words in failure(in_gm, body, np.zeros(256, np.float16), np.zeros(512, np.int8)).message


def test_rows_are_broadcast_into_l0c():
    def body(z, x):
        rows, total = local("VECIN", "float32", 48), local("CO1", "float32", 512)
        asc.data_copy(rows, x, 48)
        drain()
        asc.broadcast_vec_to_mm(total, rows, 2, 1, 2, 0)
        drain_to(z, total, 16, 32, "310p")

    x, z = sample(48, "float32"), np.zeros((16, 32), np.float32)
    in_gm(body, z, x, chip="310p")
    assert_same(z, np.tile(x[np.r_[0:16, 32:48]], (16, 1)))


@pytest.mark.parametrize("mode", [asc.DeqScale.VDEQ, asc.DeqScale.VDEQ16])
def test_the_310p_scales_each_column_on_the_way_out_of_l0c(mode):
    def body(z, x_gm, words_gm):
        words, tile = local("VECIN", words_gm.dtype, 16, 1024), local("CO2", "float16", 256)
        asc.data_copy(words, words_gm, 16)
        total = square(x_gm)
        enhanced = asc.DataCopyEnhancedParams(
            asc.BlockMode.BLOCK_MODE_MATRIX, mode, deq_tensor_addr=words.get_phy_addr()
        )
        asc.data_copy(tile, total, asc.DataCopyParams(1, 1), enhanced)
        drain()
        asc.data_copy(z, tile, 256)

    x, z, scales = sample((16, 32), "int8", -0.3, 0.3), np.zeros((16, 16), np.float16), np.arange(16) / 4
    wide = scales.astype(np.float32).view(np.uint32).astype(np.uint64)
    in_gm(body, z, x, scales.astype(np.float16) if mode is asc.DeqScale.VDEQ else wide, chip="310p")
    assert_same(z, (x.astype(int) @ x.T * scales).astype(np.float16))


@pytest.mark.parametrize("padding", [0.0, 1.0])
def test_an_atomic_tail_may_add_zeros_to_the_next_row(padding):
    def body(z):
        row, start = local("VECIN", "float32", 16), 11 * asc.get_block_idx()
        asc.duplicate(row, padding, 16)
        asc.duplicate(row, 2.0, 11)
        drain()
        asc.data_copy(z[start:], row, 8)
        asc.set_atomic_add(asc.float32)
        asc.data_copy(z[start + 8 :], row[8:], 8)
        asc.set_atomic_none()

    z = np.zeros(40, np.float32)
    if padding:
        assert failure(in_gm, body, z, chip="310p", blocks=3).kind == "race"
    else:
        assert "adds only zeros" in in_gm(body, z, chip="310p", blocks=3).findings[0].message
        assert_same(z, [2] * 33 + [0] * 7)


def test_copies_into_a_memory_that_nothing_reads_only_warn():
    def body(x):
        for start in 0, 64:
            asc.data_copy(local("VECIN", "float32", 64), x[start:], 64)

    (finding,) = in_gm(body, sample(128, "float32")).findings
    assert (finding.kind, finding.severity) == ("race", "warning")
