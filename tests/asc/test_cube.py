import numpy as np
import pytest
from on_chip import assert_same, both_chips, drain, in_gm, sample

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
    asc.data_copy(l1, gm, count)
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
