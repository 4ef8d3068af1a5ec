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


def test_padded_copies_out_write_exactly_their_bytes():
    y, _ = by_way_of_ub(None, lambda y, ub: asc.data_copy_pad(y[1:], ub, DataCopyExtParams(2, 6, 1, 2)), X, 9)
    assert y.tolist() == [-2, 0, 1, 2, -2, 32, 33, 34, -2]


@both_chips
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nd_to_nz(dtype, chip):
    x, c0 = sample((5, 50), dtype), asc.DataType(dtype).per_block
    columns = -(-37 // c0)
    params = asc.Nd2NzParams(1, 5, 37, 0, 50, 16, 1, 0)
    y, _ = by_way_of_ub(lambda ub, x: asc.data_copy(ub, x, params), None, x, columns * 16 * c0, chip=chip)
    matrix = y.reshape(columns, 16, c0).swapaxes(0, 1).reshape(16, -1)
    assert_same(matrix[:5], np.pad(x[:, :37], [(0, 0), (0, columns * c0 - 37)]))
    assert (matrix[5:] == -1).all()


@both_chips
def test_nz_to_nd(chip):
    params = asc.Nz2NdParamsFull(1, 20, 32, 1, 32, 48, 1)
    y, _ = by_way_of_ub(None, lambda y, ub: asc.data_copy(y, ub, params), X, 20 * 48, chip=chip)
    matrix = X.reshape(2, 32, 16).swapaxes(0, 1).reshape(32, 32)[:20]
    assert_same(y.reshape(20, 48), np.pad(matrix, [(0, 0), (0, 16)], constant_values=-2))


@both_chips
@pytest.mark.parametrize(("how", "combine"), [("add", np.sum), ("max", np.max), ("min", np.min)])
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
