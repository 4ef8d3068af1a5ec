import numpy as np
import pytest
from on_chip import assert_same, both_chips, drain, failure, in_gm, sample

import npusim
from npusim import asc
from npusim.asc import LoadData2DParams, QuantModes, TPosition

M, N = 32, 32


def fractals(matrix, c0):
    """Rows of fractals, each 16 x C0: ZZ."""
    return matrix.reshape(-1, 16, matrix.shape[1] // c0, c0).swapaxes(1, 2).copy()


def zn(matrix, c0):
    return fractals(matrix.T, c0).swapaxes(0, 1).copy()


def local(position, dtype, address=0):
    return asc.LocalTensor(dtype, TPosition[position], address, 8192)


def load_whole(l0, gm, count, l1_address):
    l1 = local("A1", gm.dtype, l1_address)
    asc.data_copy(l1, gm, asc.DataCopyParams(1, gm.dtype.bytes(count) // 32))
    drain()
    asc.load_data(l0, l1, LoadData2DParams(0, gm.dtype.bytes(count) // 512, 1))


def product(
    a, b, out, *, k, m=M, n=N, chip="910b", load_a=None, load_b=None, multiply=None, store=None, extra=(), **kw
):
    """Multiply operands that are already laid out for L0. Each step can be replaced."""

    def body(a_gm, b_gm, out_gm, *more):
        l0a, l0b = local("A2", a_gm.dtype), local("B2", b_gm.dtype)
        l0c = local("CO1", asc.float32 if a_gm.dtype.is_float() else asc.int32)
        load_a(l0a, a_gm) if load_a else load_whole(l0a, a_gm, a.size, 0)
        load_b(l0b, b_gm) if load_b else load_whole(l0b, b_gm, b.size, 2**16)
        drain()
        multiply(l0c, l0a, l0b, *more) if multiply else asc.mmad(l0c, l0a, l0b, asc.MmadParams(m, n, k))
        drain()
        if store:
            store(out_gm, l0c, *more)
        elif chip == "910b":
            asc.fixpipe(out_gm, l0c, asc.FixpipeParamsV220(n, m, -(-m // 16) * 16, n))
        else:
            ub, fractal_mode = local("CO2", l0c.dtype), asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX)
            asc.data_copy(ub, l0c, asc.DataCopyParams(1, m * n // 256), fractal_mode)
            drain()
            for strip in range(0, n, 16):
                asc.data_copy(out_gm[strip:], ub[strip * m :], asc.DataCopyParams(m, 2, 0, (n - 16) // 8))

    return in_gm(body, a, b, out, *extra, chip=chip, **kw)


def operands(dtype, k=64):
    dtype = asc.DataType(dtype)
    random = np.random.default_rng(0)
    a, b = (random.integers(0 if dtype.is_unsigned() else -7, 8, shape) for shape in [(M, k), (k, N)])
    return a, b, fractals(a, dtype.per_block).astype(dtype.numpy), zn(b, dtype.per_block).astype(dtype.numpy)


@pytest.mark.parametrize(
    ("chip", "dtype"),
    [(chip, t) for chip in ("910b", "310p") for t in npusim.load_chip(chip).cube.inputs if t != "hfloat32"],
)
def test_mmad_of_every_type(chip, dtype):
    a, b, left, right = operands(dtype)
    out = np.zeros((M, N), np.float32 if "float" in dtype else np.int32)
    product(left, right, out, k=64, chip=chip)
    assert_same(out, a @ b)


def test_mmad_ignores_padding_and_takes_a_cycle_per_fractal_product():
    a, b, left, right = operands("float16")
    out = np.zeros((20, 17), np.float32)
    run = product(left, right, out, m=20, n=17, k=50, hw={"cube.issue_cycles": 2})
    assert_same(out, a[:20, :50] @ b[:50, :17])
    row = run.timeline.query("name == 'mmad'").iloc[0]
    assert row.end - row.start == pytest.approx(2 + 2 * 2 * 4)


def test_one_row_is_read_as_a_plain_vector():
    a, b, _, right = operands("float16")
    out = np.zeros((1, N), np.float32)
    product(a.astype(np.float16), right, out, m=1, k=64)
    assert_same(out, a[:1] @ b)


def test_bias_then_accumulation():
    def multiply(c, a, b, bias_gm):
        l1, table = local("C1", asc.float32, 2**17), asc.LocalTensor(asc.float32, TPosition.C2, 0, N)
        asc.data_copy(l1, bias_gm, N)
        drain()
        asc.data_copy(table, l1, N)
        drain()
        asc.mmad(c, a, b, table, asc.MmadParams(M, N, 64, cmatrix_init_val=False))
        asc.pipe_barrier(asc.PipeID.PIPE_M)
        asc.mmad(c, a, b, asc.MmadParams(M, N, 64, cmatrix_init_val=False))

    (a, b, left, right), bias, out = operands("float16"), np.arange(N, dtype=np.float32), np.zeros((M, N), np.float32)
    product(left, right, out, k=64, multiply=multiply, extra=[bias])
    assert_same(out, 2 * a @ b + bias)


def test_hf32_drops_low_mantissa_bits():
    def multiply(c, a, b):
        asc.set_hf32_mode(True)
        asc.mmad(c, a, b, asc.MmadParams(M, N, 8))
        asc.set_hf32_mode(False)

    out = np.zeros((M, N), np.float32)
    product(np.full(M * 8, 1 + 2**-14, np.float32), np.ones(N * 8, np.float32), out, k=8, multiply=multiply)
    assert (out == 8).all()


@pytest.mark.parametrize(
    ("chip", "dtype", "call"),
    [("910b", "float16", "2d"), ("310p", "float16", "2d")] + [("910b", t, "T") for t in ("float16", "int8", "float32")],
)
def test_b_from_row_major_through_a_transposing_load(chip, dtype, call):
    side, parts = max(16, asc.DataType(dtype).per_block), 1 if dtype == "float16" else 2

    def load_b(l0b, gm):
        l1, c0 = local("B1", gm.dtype, 2**16), gm.dtype.per_block
        for row in range(64 // side):
            for column in range(N // side):
                square = l1[(row * N // side + column) * side * side :]
                asc.data_copy(square, gm[(row * N + column) * side :], asc.Nd2NzParams(1, side, side, 0, N, side, 1, 0))
        drain()
        for row in range(64 // side):
            first, squares, to = row * N // side, N // side, l0b[row * side * N :]
            if call == "2d":
                asc.load_data(to, l1, LoadData2DParams(first, squares, 1, 0, 0, True))
            else:
                gaps = (0, squares - 1) if c0 == 8 else (parts - 1, 0)
                asc.load_data_with_transpose(to, l1, asc.LoadData2dTransposeParams(first, squares, 1, *gaps))

    a, b, left, _ = operands(dtype)
    out = np.zeros((M, N), np.int32 if dtype == "int8" else np.float32)
    product(left, b.astype(dtype), out, k=64, chip=chip, load_b=load_b)
    assert_same(out, a @ b)


@both_chips
def test_img2col_gives_a_convolution(chip):
    image, weights = sample((2, 7, 15, 16), "float16").round(), sample((2, 3, 2, 16, N), "float16", seed=1).round()

    def load_a(l0a, gm):
        l1 = local("A1", gm.dtype)
        asc.data_copy(l1, gm, image.size)
        drain()
        asc.load_data(
            l0a, l1, asc.LoadData3DParamsV2((1, 1, 1, 1), 7, 15, 32, 192, M, 0, 0, 2, 2, 2, 3, 2, 1, pad_value=1)
        )

    out = np.zeros((M, N), np.float32)
    product(image, zn(weights.reshape(192, N), 16), out, k=192, chip=chip, load_a=load_a)
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=1).astype(np.float32)
    windows = [padded[:, y : y + 3, x : x + 3 : 2].ravel() for y in range(0, 7, 2) for x in range(0, 15, 2)]
    assert_same(out, np.array(windows) @ weights.reshape(192, N))


def test_init_const_value_fills_l0():
    def load_a(l0a, _):
        asc.init_const_value(l0a, asc.InitConstValueParams(1, M * 64 // 256, 0, 2))

    (_, b, left, right), out = operands("float16"), np.zeros((M, N), np.float32)
    product(left, right, out, k=64, load_a=load_a)
    assert_same(out, np.full((M, 64), 2) @ b)


def word(scale, offset=0):
    return int(np.float32(scale).view(np.uint32)) | offset % 512 << 37 | 1 << 46


@pytest.mark.parametrize(
    ("dtype", "result", "fields", "meaning"),
    [
        ("float16", "float16", {"quant_pre": QuantModes.F322F16, "relu_en": True}, lambda c: c.clip(0)),
        ("float16", "bfloat16", {"quant_pre": QuantModes.F322BF16}, lambda c: c),
        ("int8", "float16", {"quant_pre": QuantModes.DEQF16, "deq_scalar": word(0.25 + 2**-14)}, lambda c: c / 4),
        ("int8", "int8", {"quant_pre": QuantModes.REQ8, "deq_scalar": word(0.5, -3)},
         lambda c: (np.rint(c / 2) - 3).clip(-128, 127)),
        ("float16", "int8", {"quant_pre": QuantModes.QF322B8_PRE, "deq_scalar": word(0.5), "relu_en": True},
         lambda c: np.rint(c / 2).clip(0, 127)),
    ],
)  # fmt: skip
def test_fixpipe_converts(dtype, result, fields, meaning):
    (a, b, left, right), out = operands(dtype), np.zeros((M, N), asc.DataType(result).numpy)
    params = asc.FixpipeParamsV220(N, M, M, N, **fields)
    product(left, right, out, k=64, store=lambda gm, c: asc.fixpipe(gm, c, params))
    assert_same(out, meaning(a @ b).astype(np.float32).astype(out.dtype))


def test_fixpipe_to_nz_with_a_scale_per_column():
    def store(gm, c, words):
        l1 = local("C1", asc.uint64, 2**17)
        asc.data_copy(l1, words, N)
        drain()
        asc.fixpipe(gm, c, l1, asc.FixpipeParamsV220(N, M, M, M, QuantModes.VDEQF16), asc.FixpipeConfig.cfg_nz())

    (a, b, left, right), out = operands("int8"), np.zeros((2, M, 16), np.float16)
    scales = 2.0 ** (np.arange(N) % 5 - 2)
    product(left, right, out, k=64, store=store, extra=[np.array([word(s) for s in scales], np.uint64)])
    assert_same(out.swapaxes(0, 1).reshape(M, N), a @ b * scales)


def test_unit_flags_replace_the_flags_between_cube_and_fixpipe():
    def multiply(c, a, b, out):
        for half in range(2):
            asc.mmad(c, a, b, asc.MmadParams(M, N, 64, unit_flag=2))
            asc.pipe_barrier(asc.PipeID.PIPE_M)
            asc.mmad(c, a, b, asc.MmadParams(M, N, 64, unit_flag=3, cmatrix_init_val=False))
            asc.fixpipe(out[half * M * N :], c, asc.FixpipeParamsV220(N, M, M, N, unit_flag=3))

    (a, b, left, right), out = operands("float16"), np.zeros((2, M, N), np.float32)
    product(left, right, left.copy(), k=64, multiply=multiply, store=lambda *_: None, extra=[out])
    assert_same(out, [2 * a @ b] * 2)


def test_one_mmad_can_leave_in_two_fixpipes_under_unit_flags():
    def multiply(c, a, b, out):
        for turn in range(2):
            asc.mmad(c, a, b, asc.MmadParams(M, N, 64, unit_flag=3))
            for left in (16, 0):
                asc.fixpipe(out[turn * M * N + left :], c[left * M :], asc.FixpipeParamsV220(16, M, M, N, unit_flag=3))

    (a, b, left, right), out = operands("float16"), np.zeros((2, M, N), np.float32)
    run = product(left, right, left.copy(), k=64, multiply=multiply, store=lambda *_: None, extra=[out])
    assert_same(out, [a @ b] * 2)
    assert not run.findings


def test_columns_that_no_fixpipe_takes_keep_their_unit_flags():
    def half_drained(turns):
        def multiply(c, a, b, out):
            for _ in range(turns):
                asc.mmad(c, a, b, asc.MmadParams(M, N, 64, unit_flag=3))
                asc.fixpipe(out, c, asc.FixpipeParamsV220(16, M, M, N, unit_flag=3))

        _, _, left, right = operands("float16")
        out = np.zeros((M, N), np.float32)
        return product(left, right, left.copy(), k=64, multiply=multiply, store=lambda *_: None, extra=[out])

    assert [(f.severity, "L0C byte 2048" in f.message) for f in half_drained(1).findings] == [("warning", True)]
    finding = failure(half_drained, 2)
    assert (finding.kind, "L0C byte 2048" in finding.message) == ("deadlock", True)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("signed", [False, True])
def test_the_word_decides_whether_bytes_are_signed(dtype, signed):
    (a, b, left, right), out = operands("int8"), np.zeros((M, N), dtype)
    params = asc.FixpipeParamsV220(N, M, M, N, QuantModes.REQ8, word(1) & ~((not signed) << 46))
    product(left, right, out, k=64, store=lambda gm, c: asc.fixpipe(gm, c, params))
    assert_same(out.view(np.int8 if signed else np.uint8), (a @ b).clip(*((-128, 127) if signed else (0, 255))))


@pytest.mark.parametrize("n", [16, 32, 48])
def test_bytes_in_nz_pair_their_strips_but_an_odd_last_one(n):
    def store(gm, c):
        params = asc.FixpipeParamsV220(n, 24, M, 40, QuantModes.REQ8, word(0.25))
        asc.fixpipe(gm, c, params, asc.FixpipeConfig.cfg_nz())

    a, b = (sample(shape, "int8") // 16 for shape in [(M, 32), (32, 48)])
    out, expected = np.full((2, 2, 40 * 32), 99, np.int8)
    product(fractals(a, 32), zn(b, 32), out, k=32, n=48, store=store)
    c = np.rint(a.astype(int) @ b / 4).clip(-128, 127)[:24, :n]
    for strip, left in zip(expected, range(0, n, 32)):
        strip[: c[:, left : left + 32].size] = c[:, left : left + 32].ravel()
    assert_same(out, expected)


def test_channel_split_halves_the_strips():
    (a, b, left, right), out = operands("float16"), np.zeros((3, M, 8), np.float32)
    params = asc.FixpipeParamsV220(24, M, M, M, is_channel_split=True)
    product(left, right, out, k=64, store=lambda gm, c: asc.fixpipe(gm, c, params, asc.FixpipeConfig.cfg_nz()))
    assert_same(out.swapaxes(0, 1).reshape(M, 24), (a @ b)[:, :24])


def test_fixpipe_moves_several_matrices_to_rows():
    (a, b, left, right), out = operands("float16"), np.zeros((2, 16, 40), np.float32)
    params = asc.FixpipeParamsV220(N, 16, M, 40, nd_num=2, src_nd_stride=1, dst_nd_stride=640)
    product(left, right, out, k=64, store=lambda gm, c: asc.fixpipe(gm, c, params))
    assert_same(out.reshape(M, 40), np.pad(a @ b, [(0, 0), (0, 8)]))


def test_fixpipe_into_l1_writes_nz_whatever_its_config():
    def store(gm, c):
        l1 = local("C1", asc.float16, 2**17)
        asc.fixpipe(l1, c, asc.FixpipeParamsV220(N, M, M, M, QuantModes.F322F16))
        drain()
        asc.data_copy(gm, l1, M * N)

    (a, b, left, right), out = operands("float16"), np.zeros((2, M, 16), np.float16)
    run = product(left, right, out, k=64, store=store)
    assert_same(out.swapaxes(0, 1).reshape(M, N), a @ b)
    assert "writes NZ" in run.findings[0].message


@pytest.mark.parametrize(
    ("result", "fields", "meaning"),
    [
        ("float16", (asc.DeqScale.DEQ, 0xB400), lambda c: c / -4),
        ("float16", (asc.DeqScale.DEQ16, word(0.25), 0, True), lambda c: c.clip(0) / 4),
        ("int16", (asc.DeqScale.DEQ16, 2 << 32), lambda c: c >> 3),
        ("int8", (asc.DeqScale.DEQ8, word(0.5, 3) & ~(1 << 46), 2), lambda c: (np.rint(c / 2) + 3).clip(-128, 127)),
    ],
)
def test_the_310p_dequantises_on_the_way_to_ub(result, fields, meaning):
    def store(gm, c):
        ub, enhanced = local("CO2", gm.dtype), asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX, *fields)
        asc.data_copy(ub, c, asc.DataCopyParams(1, M * N // 256), enhanced)
        drain()
        asc.data_copy(gm, ub, M * N)

    (a, b, left, right), out = operands("int8"), np.zeros((2, M, 16), result)
    product(left, right, out, k=64, chip="310p", store=store)
    assert_same(out.swapaxes(0, 1).reshape(M, N), meaning(a @ b))


def test_the_310p_accumulates_onto_float16_from_ub():
    def multiply(c, a, b, start):
        ub, matrix = local("CO2", asc.float16, 2**16), asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX)
        asc.data_copy(ub, start, M * N)
        drain()
        asc.data_copy(c, ub, asc.DataCopyParams(1, M * N // 256), matrix)
        drain()
        asc.mmad(c, a, b, asc.MmadParams(M, N, 64, cmatrix_init_val=False))

    (a, b, left, right), out = operands("float16"), np.zeros((M, N), np.float32)
    product(left, right, out, k=64, chip="310p", multiply=multiply, extra=[np.full(M * N, 1.5, np.float16)])
    assert_same(out, a @ b + 1.5)


def with_bias(dtype, bias, copy, **fields):
    def multiply(c, a, b, bias_gm):
        l1, table = local("C1", bias_gm.dtype, 2**17), asc.LocalTensor(c.dtype, TPosition.C2, 0, 64)
        asc.data_copy(l1, bias_gm, bias.size)
        drain()
        asc.data_copy(table, l1, copy)
        drain()
        asc.mmad(c, a, b, table, asc.MmadParams(M, N, 64, **fields))

    (a, b, left, right), out = operands(dtype), np.zeros((M, N), bias.dtype)
    return a @ b, out, product(left, right, out, k=64, multiply=multiply, extra=[bias])


def test_the_bias_table_is_filled_with_gaps():
    bias = np.arange(40, dtype=np.float32)
    c, out, _ = with_bias("float16", bias, asc.DataCopyParams(2, 1, 1, 0), cmatrix_init_val=False)
    assert_same(out, c + np.r_[bias[:16], bias[24:]])


def test_a_count_for_the_bias_table_is_rounded_down_to_64_bytes():
    _, _, run = with_bias("float16", np.ones(40, np.float32), 40, cmatrix_init_val=False)
    assert "moves only 32" in run.findings[0].message


def test_an_mmad_that_starts_from_zero_leaves_its_bias_out():
    c, out, run = with_bias("float16", np.ones(N, np.float32), N)
    assert_same(out, c)
    assert "cmatrix_init_val=False" in run.findings[0].message


def test_integer_sums_saturate():
    c, out, _ = with_bias("int8", np.full(N, 2**31 - 9, np.int32), N, cmatrix_init_val=False)
    assert_same(out, np.minimum(c + (2**31 - 9), 2**31 - 1))


@pytest.mark.parametrize(("dtype", "addr_mode"), [("int4", 0), ("int8", 0), ("int8", 1)])
def test_transposed_squares_of_narrow_types(dtype, addr_mode):
    side = asc.DataType(dtype).per_block

    def load_b(l0b, gm):
        l1 = local("B1", gm.dtype, 2**16)
        asc.data_copy(l1, gm, asc.DataCopyParams(1, 2 * side))
        drain()
        params = asc.LoadData2dTransposeParams(addr_mode, 2, 1, side // 16 - 1, 0, addr_mode)
        asc.load_data_with_transpose(l0b, l1, params)

    a, b = (np.random.default_rng(1).integers(-7, 8, shape) for shape in [(M, 2 * side), (2 * side, side)])
    stored = b.reshape(2, side, side)[:: -1 if addr_mode else 1]
    out, kind = np.zeros((M, side), np.int32), asc.DataType(dtype).numpy
    run = product(fractals(a, side).astype(kind), stored.astype(kind), out, k=2 * side, n=side, load_b=load_b)
    assert_same(out, a @ b)
    assert ["ignores addr_mode" in finding.message for finding in run.findings] == [True] * addr_mode


def test_a_transposed_float32_a_has_rows_of_whole_16s():
    def load_a(l0a, gm):
        l1 = local("A1", gm.dtype)
        asc.data_copy(l1, gm, asc.Nd2NzParams(1, 24, M, 0, M, 24, 1, 0))
        drain()
        asc.load_data(l0a, l1, asc.LoadData3DParamsV2((0, 0, 0, 0), 1, 24, M, M, 24, en_transpose=True))

    def multiply(c, a, b):
        asc.mmad(c, a, b, asc.MmadParams(M, N, 24, k_direction_align=True))

    (a, b, _, right), out = operands("float32", 24), np.zeros((M, N), np.float32)
    product(a.T.astype(np.float32, order="C"), right, out, k=24, load_a=load_a, multiply=multiply)
    assert_same(out, a @ b)


def test_img2col_may_start_inside_a_fractal_and_reach_past_the_last_row():
    rows, start = M - 7, 7
    a, b, _, right = operands("float16", 16)
    stored = np.concatenate([np.ones((start, 16)), a[:rows]]).astype(np.float16)

    def load_a(l0a, gm):
        l1 = local("A1", gm.dtype)
        asc.data_copy(l1, gm, stored.size)
        drain()
        asc.load_data(l0a, l1, asc.LoadData3DParamsV2((0, 0, 0, 0), 1, len(stored), 16, 16, M, 0, start))

    out = np.zeros((M, N), np.float32)
    product(stored, right, out, k=16, load_a=load_a)
    assert_same(out[:rows], a[:rows].astype(np.float32) @ b)


@pytest.mark.parametrize(("channels", "start"), [(4, 0), (20, 0), (40, 64), (40, 128)])
def test_img2col_reads_a_last_plane_of_few_channels_without_padding(channels, start):
    image = sample((5, 9, channels), "float16").round()
    planes = [image[..., first : first + 16] for first in range(0, channels, 16)]
    windows = np.array([np.concatenate([p[y : y + 2, x : x + 2].ravel() for p in planes]) for y, x in np.ndindex(4, 8)])
    stored, k = np.concatenate([*map(np.ravel, planes), np.zeros(16, np.float16)]), 4 * channels - start

    def load_a(l0a, gm):
        l1 = local("A1", gm.dtype)
        asc.data_copy(l1, gm, stored.size // 16 * 16)
        drain()
        asc.load_data(l0a, l1, asc.LoadData3DParamsV2((0, 0, 0, 0), 5, 9, channels, k, M, start, 0, 1, 1, 2, 2))

    (_, b, _, right), out = operands("float16", k), np.zeros((M, N), np.float32)
    product(stored, right, out, k=k, load_a=load_a)
    assert_same(out, windows[:, start:].astype(np.float32) @ b)
