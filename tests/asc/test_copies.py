from collections import Counter

import numpy as np
import pytest
from on_chip import assert_same, both_chips, drain, in_gm, sample

from npusim import asc
from npusim.asc import DataCopyExtParams, DataCopyParams, TPosition


def by_way_of_ub(inward, outward, x, size, **options):
    """Copy `x` into a UB tensor of -1s, and from there into an array of -2s."""

    def body(x, y):
        ub = asc.LocalTensor(x.dtype, TPosition.VECCALC, 0, 2048)
        asc.duplicate(ub, -1, 2048)
        drain()
        inward(ub, x) if inward else asc.data_copy(ub, x, 1024)
        drain()
        outward(y, ub) if outward else asc.data_copy(y, ub, size)

    y = np.full(size, -2, x.dtype)
    return y, in_gm(body, x, y, **options)


X = np.arange(1024, dtype=np.int16)


@both_chips
def test_a_count_is_rounded_down_with_a_warning(chip, capsys):
    y, run = by_way_of_ub(lambda ub, x: asc.data_copy(ub, x[3:], 43), None, X, 48, chip=chip)
    assert y.tolist() == [*range(3, 35)] + [-1] * 16
    assert [(f.kind, f.severity) for f in run.findings] == [("alignment", "warning")]
    assert "moves only 32" in capsys.readouterr().err


@both_chips
def test_strided_copies_count_gaps_in_blocks(chip):
    y, _ = by_way_of_ub(lambda ub, x: asc.data_copy(ub, x, DataCopyParams(3, 2, 3, 1)), None, X, 144, chip=chip)
    assert_same(y.reshape(3, 48), np.pad(X[:240].reshape(3, 80)[:, :32], [(0, 0), (0, 16)], constant_values=-1))
    y, _ = by_way_of_ub(None, lambda y, ub: asc.data_copy(y, ub, DataCopyParams(2, 1, 2, 1)), X, 48, chip=chip)
    assert y.tolist() == [*range(16)] + [-2] * 16 + [*range(48, 64)]


@pytest.mark.parametrize(
    ("pad", "row"),
    [
        ((False, 0, 0, 7), lambda data: data + data[:1] * 11),
        ((True, 2, 1, 7), lambda data: [7, 7] + data + [7] * 9),
    ],
)
def test_padded_copies_in(pad, row):
    def inward(ub, x):
        asc.data_copy_pad(ub, x[1:], DataCopyExtParams(2, 10, 6, 1), asc.DataCopyPadExtParams(x.dtype, *pad))

    y, _ = by_way_of_ub(inward, None, X, 48)
    assert y.tolist() == row([1, 2, 3, 4, 5]) + [-1] * 16 + row([9, 10, 11, 12, 13])


def test_set_pad_value_fills_when_is_pad_is_off():
    def inward(ub, x):
        asc.set_pad_value(5)
        asc.data_copy_pad(ub, x, DataCopyExtParams(1, 4), asc.DataCopyPadExtParams(x.dtype, False, 0, 14))

    assert by_way_of_ub(inward, None, X, 16)[0].tolist() == [0, 1] + [5] * 14


def test_a_plain_padding_value_is_the_bits_of_an_element():
    def inward(ub, x):
        asc.data_copy_pad(ub, x, DataCopyParams(1, 4), asc.DataCopyPadParams(True, 1, 0, 0xC000))

    assert by_way_of_ub(inward, None, X.astype(np.float16), 16)[0].tolist() == [-2, 0, 1] + [-2] * 13


def test_a_copy_with_is_pad_overwrites_what_set_pad_value_set():
    def inward(ub, x):
        asc.set_pad_value(5)
        asc.data_copy_pad(ub, x, DataCopyExtParams(1, 32), asc.DataCopyPadExtParams(x.dtype, True, 0, 0, 9))
        asc.data_copy_pad(ub[16:], x, DataCopyExtParams(1, 4), asc.DataCopyPadExtParams(x.dtype, False, 0, 14))

    assert by_way_of_ub(inward, None, X, 32)[0].tolist() == [*range(16), 0, 1] + [9] * 14


def test_padded_copies_out_write_exactly_their_bytes():
    y, _ = by_way_of_ub(None, lambda y, ub: asc.data_copy_pad(y[1:], ub, DataCopyExtParams(2, 6, 1, 2)), X, 9)
    assert y.tolist() == [-2, 0, 1, 2, -2, 32, 33, 34, -2]


def by_way_of_l1(inward, x, size, chip="910b"):
    """Return the first `size` elements of L1, which held -1 before `inward` ran, and the Run."""

    def body(x, y):
        l1 = asc.LocalTensor(x.dtype, TPosition.A1, 0, size)
        asc.data_copy(l1, y, size)
        drain()
        inward(l1, x)
        drain()
        if chip == "310p":
            l1, source = asc.LocalTensor(x.dtype, TPosition.VECCALC, 0, size), l1
            asc.data_copy(l1, source, size)
            drain()
        asc.data_copy(y, l1, size)

    y = np.full(size, -1, x.dtype)
    return y, in_gm(body, x, y, chip=chip)


def nd_to_nz(x, size, strip, fields):
    """The manual's definition, an element at a time."""
    matrices, rows, columns, src_matrix, src_row, c0_stride, n_stride, dst_matrix = fields
    nz, c0 = np.full(size, -1, x.dtype), 32 // x.itemsize
    for i, row, column in np.ndindex(matrices, rows, -(-columns // c0) * c0):
        place = i * dst_matrix + (column // strip * c0_stride + row * n_stride) * c0 + column % strip
        nz[place] = x[i * src_matrix + row * src_row + column] if column < columns else 0
    return nz


@pytest.mark.parametrize(
    ("chip", "dtype", "fields"),
    [
        ("910b", "float16", (2, 8, 23, 384, 32, 37, 2, 320)),
        ("910b", "float16", (2, 2, 24, 144, 48, 11, 2, 96)),
        ("910b", "int8", (1, 5, 37, 0, 50, 16, 1, 0)),
        ("910b", "float32", (1, 5, 37, 0, 50, 16, 1, 0)),
        ("310p", "float16", (2, 5, 37, 300, 50, 16, 1, 128)),
        ("310p", "float32", (1, 5, 37, 0, 50, 16, 1, 0)),
    ],
)
def test_nd_to_nz_into_l1(chip, dtype, fields):
    x = sample(1024, dtype)
    y, run = by_way_of_l1(lambda l1, x: asc.data_copy(l1, x, asc.Nd2NzParams(*fields)), x, 2048, chip)
    assert_same(y, nd_to_nz(x, 2048, 32 // x.itemsize, fields))
    assert not run.findings


@pytest.mark.parametrize("dtype", ["float16", "int16", "float32"])
def test_the_310p_routine_gives_the_manuals_layout_for_any_shape(dtype):
    rng, c0 = np.random.default_rng(0), 32 // np.dtype(dtype).itemsize
    x = sample(8192, dtype)
    for rows, columns, gap in [(64, 32, 0), (33, 48, c0), *rng.integers(1, [70, 70, 9], (4, 3)).tolist()]:
        fields = (1, rows, columns, 0, columns + gap, rows + 3, 1, 0)
        y, run = by_way_of_l1(lambda l1, x, f=fields: asc.data_copy(l1, x, asc.Nd2NzParams(*f)), x, 6144, "310p")
        assert_same(y, nd_to_nz(x, 6144, c0, fields))
        assert not run.findings


@pytest.mark.parametrize(("pitch", "copies_in"), [(64, 4), (65, 2 * 40)])
def test_the_310p_takes_squares_of_32_through_ub_one_after_another(pitch, copies_in):
    def body(x):
        l1 = asc.LocalTensor(asc.half, asc.TPosition.A1, 0, 48 * 64)
        asc.data_copy(l1, x, asc.Nd2NzParams(1, 40, 64, 0, pitch, 48, 1, 0))

    timeline = in_gm(body, sample(4096, "float16"), chip="310p").timeline
    work = timeline[timeline.name.isin(["data_copy", "adds"])]
    assert Counter(work["pipe"]) == {"MTE2": copies_in, "Vector": 8, "MTE3": 8}
    in_order = work.sort_values("start")
    turns = in_order["pipe"][in_order["pipe"] != in_order["pipe"].shift()]
    assert list(turns) == ["MTE2", "Vector", "MTE3"] * 4


def test_nd_to_nz_counts_int4_in_bytes():
    def inward(l1, x):
        nibbles = l1.reinterpret_cast(asc.int4), x.reinterpret_cast(asc.int4)
        asc.data_copy(*nibbles, asc.Nd2NzParams(1, 3, 40, 0, 50, 16, 1, 0))

    x = sample(256, "int8")
    assert_same(by_way_of_l1(inward, x, 1024)[0], nd_to_nz(x, 1024, 32, (1, 3, 40, 0, 50, 16, 1, 0)))


@pytest.mark.parametrize(
    ("chip", "dtype", "strip", "fields", "library"),
    [
        ("910b", "float16", 16, (1, 32, 32, 0, 32, 32, 1, 0), None),
        ("910b", "int32", 8, (1, 5, 24, 0, 50, 16, 1, 0), None),
        ("910b", "float32", 16, (1, 5, 32, 0, 50, 32, 2, 0), None),
        ("910b", "float32", 16, (1, 5, 24, 0, 50, 32, 2, 0), None),
        ("910b", "float16", 16, (1, 5, 37, 0, 50, 16, 1, 0), "with its first element"),
        ("910b", "float16", 16, (1, 5, 32, 0, 50, 16, 2, 0), "dst_nz_n_stride of 1"),
        ("910b", "float16", 16, (2, 2, 24, 144, 48, 11, 2, 96), "each matrix stride once"),
        ("310p", "float32", 8, (1, 5, 32, 0, 48, 16, 1, 0), "src_d_value in blocks"),
    ],
)
def test_nd_to_nz_into_ub_warns_where_the_library_departs_from_the_manual(chip, dtype, strip, fields, library):
    x = sample(1024, dtype)
    y, run = by_way_of_ub(lambda ub, x: asc.data_copy(ub, x, asc.Nd2NzParams(*fields)), None, x, 1024, chip=chip)
    assert_same(y, nd_to_nz(x, 1024, strip, fields))
    assert [library in finding.message for finding in run.findings] == [True] * bool(library)


@both_chips
def test_load_data_steps_backwards_from_global_memory(chip):
    x, params = np.arange(8, dtype=np.float16).repeat(256), asc.LoadData2DParams(6, 4, 2, 0, 1, False, 1)
    y, _ = by_way_of_l1(lambda l1, x: asc.load_data(l1, x, params), x, 2048, chip)
    assert y[::256].tolist() == [6, -1, 4, -1, 2, -1, 0, -1]


def test_init_const_value_fills_blocks_on_the_910b_and_fractals_on_the_310p():
    def inward(l1, _):
        asc.init_const_value(l1, asc.InitConstValueParams(2, 3, 5, 7))

    y, run = by_way_of_l1(inward, X, 768)
    assert (y[::16].tolist(), run.findings) == (([7] * 3 + [-1] * 5) * 2 + [-1] * 32, [])
    y, run = by_way_of_l1(inward, X, 768, "310p")
    assert y[::16].tolist() == [7] * 32 + [-1] * 16
    assert "512 bytes a repeat" in run.findings[0].message


@both_chips
def test_nz_to_nd(chip):
    params = asc.Nz2NdParamsFull(1, 20, 32, 1, 32, 48, 1)
    y, _ = by_way_of_ub(None, lambda y, ub: asc.data_copy(y, ub, params), X, 20 * 48, chip=chip)
    matrix = X.reshape(2, 32, 16).swapaxes(0, 1).reshape(32, 32)[:20]
    assert_same(y.reshape(20, 48), np.pad(matrix, [(0, 0), (0, 16)], constant_values=-2))


@pytest.mark.parametrize(
    ("chip", "how", "combine"),
    [("910b", "add", np.sum), ("910b", "max", np.max), ("910b", "min", np.min), ("310p", "add", np.sum)],
)
def test_atomics_over_waves_of_blocks(how, combine, chip):
    def body(x, total, last):
        ub, block = asc.LocalTensor(x.dtype, TPosition.VECCALC, 0, 16), asc.get_block_idx()
        asc.data_copy(ub, x[block * 16 :], 16)
        drain()
        getattr(asc, f"set_atomic_{how}")(x.dtype)
        asc.data_copy(total, ub, 16)
        asc.set_atomic_none()
        asc.data_copy(last[block * 16 :], ub, 16)

    x, total, copied = sample((50, 16), "int16"), np.ones(16, np.int16), np.ones((50, 16), np.int16)
    in_gm(body, x, total, copied, blocks=50, chip=chip)
    assert_same(total, combine([np.ones(16), *x], 0))
    assert_same(copied, x)


@pytest.mark.parametrize(("chip", "earlier", "result"), [("310p", None, 4), ("910b", None, 4), ("910b", "max", 3)])
def test_set_atomic_type_turns_the_last_operation_on(chip, earlier, result):
    def outward(y, ub):
        if earlier:
            asc.set_atomic_max(y.dtype)
            asc.set_atomic_none()
        asc.set_atomic_type(y.dtype)
        asc.data_copy(y, ub, 16)
        asc.set_atomic_none()

    y, _ = by_way_of_ub(None, outward, X, 16, chip=chip)
    assert y[6 if earlier is None else 3] == result


def test_init_soc_state_turns_atomics_off_and_keeps_the_pad_value():
    def inward(ub, x):
        asc.set_pad_value(5)
        asc.set_atomic_add(x.dtype)
        asc.init_soc_state()
        asc.data_copy_pad(ub, x, DataCopyExtParams(1, 4), asc.DataCopyPadExtParams(x.dtype, False, 0, 14))

    assert by_way_of_ub(inward, None, X, 16)[0].tolist() == [0, 1] + [5] * 14
