from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from on_chip import CHIPS, assert_same, both_chips, failure, in_gm, in_ub, sample

import npusim
from npusim import asc
from npusim.asc import CMPMODE, RoundMode, SelMode
from npusim.isa import rounding
from npusim.isa.elementwise import ARITHMETIC

S = 3  # the scalar operand
# Name -> its operands, and its meaning on two sources and the old destination, which keeps its own type.
MEANINGS = {
    "add": ("xy", lambda x, y, d: x + y),
    "sub": ("xy", lambda x, y, d: x - y),
    "mul": ("xy", lambda x, y, d: x * y),
    "div": ("xy", lambda x, y, d: x / y),
    "max": ("xy", lambda x, y, d: np.where(x > y, x, y)),
    "min": ("xy", lambda x, y, d: np.where(x < y, x, y)),
    "bitwise_and": ("xy", lambda x, y, d: x & y),
    "bitwise_or": ("xy", lambda x, y, d: x | y),
    "add_relu": ("xy", lambda x, y, d: (x + y).clip(0)),
    "sub_relu": ("xy", lambda x, y, d: (x - y).clip(0)),
    "mul_add_dst": ("xy", lambda x, y, d: (x * y).astype(d.dtype) + d),
    "fused_mul_add": ("xy", lambda x, y, d: (x * d).astype(d.dtype) + y),
    "fused_mul_add_relu": ("xy", lambda x, y, d: ((x * d).astype(d.dtype) + y).clip(0)),
    "adds": ("xs", lambda x, y, d: x + S),
    "muls": ("xs", lambda x, y, d: x * S),
    "maxs": ("xs", lambda x, y, d: x.clip(S)),
    "mins": ("xs", lambda x, y, d: x.clip(None, S)),
    "leaky_relu": ("xs", lambda x, y, d: np.where(x < 0, S * x, x)),
    "shift_left": ("xs", lambda x, y, d: x * 2**S),
    "shift_right": ("xs", lambda x, y, d: x // 2**S),
    "axpy": ("xs", lambda x, y, d: (S * x).astype(d.dtype) + d),
    "abs": ("x", lambda x, y, d: abs(x)),
    "relu": ("x", lambda x, y, d: x.clip(0)),
    "exp": ("x", lambda x, y, d: np.exp(x)),
    "ln": ("x", lambda x, y, d: np.log(x)),
    "sqrt": ("x", lambda x, y, d: x**0.5),
    "rsqrt": ("x", lambda x, y, d: x**-0.5),
    "reciprocal": ("x", lambda x, y, d: 1 / x),
    "bitwise_not": ("x", lambda x, y, d: -1 - x),
}
BITS = [0xF0F0_0000_FFFF_8001, 0x8000_0000_0001_FFFE]


def places(lanes, repeats, per_block, block_stride, repeat_stride):
    """The manual's address formula, in elements."""
    return np.array(
        [
            (r * repeat_stride + lane // per_block * block_stride) * per_block + lane % per_block
            for r in range(repeats)
            for lane in lanes
        ]
    )


def test_every_arithmetic_instruction_has_a_meaning_here():
    assert MEANINGS.keys() | {"copy", "duplicate"} == ARITHMETIC.keys()


@both_chips
@pytest.mark.parametrize("name", MEANINGS)
def test_arithmetic_in_count_mask_and_bit_mask_form(name, chip):
    operands, meaning = MEANINGS[name]
    unit = npusim.load_chip(chip).vector.instructions.get(ARITHMETIC[name].unit)
    if unit is None:
        x = sample(128, "int16")
        assert "has no" in failure(in_ub, lambda t: getattr(asc, name)(t, t, 1, 128), x, chip=chip).message
        return
    for dtype in map(asc.DataType, unit.dtypes):
        low = 0.1 if name in ("ln", "sqrt", "rsqrt", "div", "reciprocal") else -4
        x, y, old = (sample(1024, dtype, low, seed=seed) for seed in range(3))
        c0, width = dtype.per_block, 8 * dtype.per_block
        strides = (2, 17), (1, 9), (1, 0)
        params = asc.BinaryRepeatParams(2, 1, 1, 17, 9, 0) if operands == "xy" else asc.UnaryRepeatParams(2, 1, 17, 9)

        def body(x, y, counted, masked, scattered, operands=operands, params=params, width=width):
            sources = [{"x": x, "y": y, "s": S}[letter] for letter in operands]
            getattr(asc, name)(counted, *sources, count=333)
            getattr(asc, name)(masked, *sources, width - 5, 3, params)
            getattr(asc, name)(scattered, *sources, mask=BITS, repeat_times=2, repeat_params=params)

        results = in_ub(body, x, y, old, old, old, chip=chip)[2:]
        bits = [lane for lane in range(width) if BITS[lane // 64] >> lane % 64 & 1]
        forms = (
            [np.arange(333)] * 3,
            *([places(on, n, c0, *s) for s in strides] for on, n in [(range(width - 5), 3), (bits, 2)]),
        )
        wide = np.float64 if dtype.is_float() else np.int64
        for result, (to, from_x, from_y) in zip(results, forms):
            expected = old.copy()
            expected[to] = meaning(x[from_x].astype(wide), y[from_y].astype(wide), old[to])
            if name in ("rsqrt", "reciprocal"):
                np.testing.assert_allclose(result, expected, rtol=3.3e-3)
            elif name in ("exp", "ln"):
                np.testing.assert_allclose(result, expected, rtol=2 * np.finfo(dtype.numpy).eps, atol=2e-6)
            else:
                assert_same(result, expected)


def test_duplicate_and_copy():
    def body(x, counted, masked, copied):
        asc.duplicate(counted, 7, 100)
        asc.duplicate(masked, 7, 20, 2, 2, 9)
        asc.copy(copied, x, 64, 2, asc.CopyRepeatParams(1, 0, 8, 1))

    x, zeros = sample(256, "int32"), np.zeros(256, np.int32)
    _, counted, masked, copied = in_ub(body, x, zeros, zeros, zeros)
    assert counted.tolist() == [7] * 100 + [0] * 156
    assert np.flatnonzero(masked).tolist() == places(range(20), 2, 8, 2, 9).tolist()
    assert copied.tolist() == x[:8].tolist() * 8 + x[8:16].tolist() * 8 + [0] * 128


def test_mask_registers():
    def body(normal, counter, reset):
        params = asc.UnaryRepeatParams()
        asc.set_vector_mask(0, 0b1010, asc.float32, asc.MaskMode.NORMAL)
        asc.adds(normal, normal, 1, 0, 2, params, is_set_mask=False)
        asc.set_mask_count()
        asc.set_vector_mask(100, asc.float32, asc.MaskMode.COUNTER)
        asc.adds(counter, counter, 1, 0, 1, params, is_set_mask=False)
        asc.set_mask_norm()
        asc.reset_mask()
        asc.adds(reset, reset, 1, 0, 1, params, is_set_mask=False)

    results = in_ub(body, *[np.zeros(128, np.float32)] * 3)
    assert [np.flatnonzero(r).tolist() for r in results] == [[1, 3, 65, 67], [*range(100)], [*range(64)]]


def test_a_zero_repeat_stride_accumulates():
    x = sample((5, 64), "int32")
    _, total = in_ub(lambda x, t: asc.add(t, x, t, 64, 5, asc.BinaryRepeatParams(1, 1, 1, 0, 8, 0)), x, x[0] * 0)
    assert_same(total, x.sum(0))


def test_half_sources_accumulate_into_float():
    x, old = sample(100, "float16"), sample(100, "float32", seed=1)
    _, result = in_ub(lambda x, d: asc.mul_add_dst(d, x, x, 100), x, old)
    assert_same(result, x.astype(np.float32) ** 2 + old)


@pytest.mark.parametrize(("chip", "expected"), [("910b", [np.inf, np.nan]), ("310p", [65504, 0])])
def test_only_the_310p_saturates(chip, expected):
    def body(a, b):
        asc.exp(a, a, 1)
        asc.sqrt(b, b, 1)

    assert_same(np.concatenate(in_ub(body, np.float16([12]), np.float16([-1]), chip=chip)), expected)


def rounded(value, step, mode):
    """Round to a multiple of `step`, in exact arithmetic."""
    below, rest = divmod(value, step)
    nearest = rest * 2 > step
    up = {
        "floor": False, "ceil": True, "trunc": value < 0, "odd": below % 2 == 0,
        "round": nearest or (rest * 2 == step and value > 0),
    }.get(mode, nearest or (rest * 2 == step and below % 2 == 1))  # fmt: skip
    return (below + (up and rest != 0)) * step


def cast_on_paper(value, source, target, mode):
    exact = Fraction(float(value) if source.is_float() else int(value))
    if not target.is_float():
        limits = ml_dtypes.iinfo(target.numpy)
        return min(max(rounded(exact, 1, mode), limits.min), limits.max)
    limits = ml_dtypes.finfo(target.numpy)
    step = Fraction(2) ** (max(int(np.frexp(float(exact))[1]) - 1, limits.minexp) - limits.nmant)
    return float(rounded(exact, 1 if source is target else step, mode))


CASTS = [
    (chip, asc.DataType(source), asc.DataType(target), modes)
    for chip in CHIPS
    for source, targets in npusim.load_chip(chip).vector.casts.items()
    for target, modes in targets.items()
    if "int4" not in (source, target) and (source, target) != ("int32", "float16")
]


@pytest.mark.parametrize(("chip", "source", "target", "modes"), CASTS, ids=str)
def test_casts_in_every_rounding_mode(chip, source, target, modes):
    if source.is_float():
        ties = [0.5, 1.5, 2.5, 0.49999997, 127.5, 300, 2049, 2051, 257, 259, 40000, 1e-7, 3 * 2.0**-25]
        values = np.concatenate([ties, np.negative(ties), sample(46, "float32", -200, 200)])
    else:
        ties = [2049, 2051, 4098, 32767, 40000, 2**24 + 1, 2**24 + 3, 2**31 - 1, 2**40 + 2**16, 2**40 + 2**16 + 1]
        limits = np.iinfo(source.numpy)
        values = np.concatenate([ties, np.negative(ties), np.arange(-26, 26)]).clip(limits.min, limits.max)
    values = values.astype(source.numpy)

    def body(x, *outputs):
        for output, mode in zip(outputs, modes):
            asc.cast(output, x, RoundMode[f"CAST_{mode.upper()}"], 72)

    for result, mode in zip(in_ub(body, values, *[np.zeros(72, target.numpy)] * len(modes), chip=chip)[1:], modes):
        assert result.tolist() == [cast_on_paper(value, source, target, mode) for value in values], mode


@both_chips
def test_cast_in_mask_form_and_with_a_scale(chip):
    def body(x, wide, sums, scaled):
        asc.cast(wide, x, RoundMode.CAST_NONE, 60, 2, asc.UnaryRepeatParams(1, 1, 8, 4))
        asc.set_deq_scale(0.25)
        asc.cast(scaled, sums, RoundMode.CAST_NONE, 128)

    x, sums = sample(128, "float16"), sample(128, "int32")
    _, wide, _, scaled = in_ub(body, x, np.zeros(128, np.float32), sums, x, chip=chip)
    assert_same(wide, np.where(np.arange(128) % 64 < 60, x, 0))
    assert_same(scaled, sums / 4)


def test_int4_is_packed_low_half_first_and_clamps():
    def body(x, packed, back):
        asc.cast(packed.reinterpret_cast(asc.int4), x, RoundMode.CAST_RINT, 256)
        asc.cast(back, packed.reinterpret_cast(asc.int4), RoundMode.CAST_NONE, 256)

    x = np.resize(np.float16([1, -2, 9, -30]), 256)
    _, packed, back = in_ub(body, x, np.zeros(128, np.uint8), x)
    assert packed.tolist() == [0xE1, 0x87] * 64
    assert back.tolist() == [1, -2, 7, -8] * 64


@both_chips
@pytest.mark.parametrize("mode", CMPMODE)
def test_compare_and_select(mode, chip):
    def body(x, y, bits, scalar_bits, chosen, filled, by_register):
        asc.compare(bits, x, y, mode, 256)
        asc.compare_scalar(scalar_bits, x, 1, mode, 8 * x.dtype.per_block, x.dtype.sizeof(), asc.UnaryRepeatParams())
        asc.select(chosen, bits, x, y, SelMode.VSEL_TENSOR_TENSOR_MODE, 250)
        asc.select(filled, scalar_bits, x, 9, SelMode.VSEL_TENSOR_SCALAR_MODE, 256)
        asc.compare(x, y, mode, 8 * x.dtype.per_block, asc.BinaryRepeatParams())
        asc.select(by_register, x, y, 2, asc.BinaryRepeatParams(), SelMode.VSEL_CMPMASK_SPR)

    test = {"LT": "__lt__", "GT": "__gt__", "EQ": "__eq__", "LE": "__le__", "GE": "__ge__", "NE": "__ne__"}[mode.name]
    dtype = ("float16", "float32")[mode % 2]
    x, y, raw = sample(256, dtype).round(), sample(256, dtype, seed=1).round(), np.zeros(32, np.uint8)
    _, _, bits, _, chosen, filled, by_register = in_ub(body, x, y, raw, raw, y, y, y, chip=chip)
    holds, width = getattr(x, test)(y), 256 // x.itemsize
    assert_same(bits, np.packbits(holds, bitorder="little"))
    assert_same(chosen, np.where(holds & (np.arange(256) < 250), x, y))
    assert_same(filled, np.where(getattr(x, test)(1), x, 9))
    assert_same(by_register[: 2 * width], np.where(np.tile(holds[:width], 2), x[: 2 * width], y[: 2 * width]))


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_compare_writes_the_same_bits_into_a_wider_type(dtype):
    def body(x, y, bits):
        asc.compare(bits, x, y, CMPMODE.LT, 256)

    x, y = sample(256, "float32"), sample(256, "float32", seed=1)
    bits = in_ub(body, x, y, np.zeros(32, np.uint8).view(dtype))[2]
    assert_same(bits.view(np.uint8), np.packbits(x < y, bitorder="little"))


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_select_reads_the_same_bits_from_a_signed_type(dtype, capsys):
    def body(x, y, bits, z):
        asc.select(z, bits, x, y, asc.SelMode.VSEL_TENSOR_TENSOR_MODE, 256)

    x, y = sample(256, "float32"), sample(256, "float32", seed=1)
    z = in_ub(body, x, y, np.packbits(x < y, bitorder="little").view(dtype), np.zeros_like(x))[3]
    assert_same(z, np.where(x < y, x, y))
    assert "warning [unsupported]: the sel_mask of select" in capsys.readouterr().err


def test_the_compare_register_can_be_saved_and_restored():
    def body(bits, saved):
        asc.set_cmp_mask(bits)
        asc.get_cmp_mask(saved)

    bits = np.arange(16, dtype=np.uint8)
    assert_same(in_ub(body, bits, bits * 0)[1], bits)


def test_vector_cycles_are_repeats_times_the_rate():
    def body():
        x = asc.LocalTensor(asc.float16, asc.TPosition.VECCALC, 0, 4096)
        asc.duplicate(x, 1, 4096)
        asc.exp(x, x, 1000)

    hw = {"vector.instructions.exp.cycles_per_repeat_16bit": 5}
    row = in_gm(body, hw=hw).timeline.query("name == 'exp'").iloc[0]
    assert row.end - row.start == pytest.approx(8 * 5)


def test_every_float16_widens_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for values in (halves, halves[np.isfinite(halves)], halves[:0x7C01]):
        assert rounding.widen(values).tobytes() == values.astype(np.float32).tobytes()
