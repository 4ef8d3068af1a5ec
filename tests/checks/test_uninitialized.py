"""Bytes that were never written are an error only if they reach an output or steer the kernel."""

import numpy as np
import pytest
from on_chip import both_chips, drain, failure, in_gm, on_device, wrap
from small_kernels import arrays, load, marks, ub

import npusim
from npusim import asc


def store(target, tensor, count=128):
    drain()
    asc.data_copy(target, tensor, count)


@both_chips
@pytest.mark.parametrize("stored", [64, 72])
def test_padding_lanes_may_be_computed_but_not_stored(chip, stored):
    @asc.jit
    def body(x, y):
        asc.adds(ub(2048), ub(4096), 1.0, 128)  # thrown away
        asc.adds(ub(512), load(ub(), x, 64), 1.0, 128)  # read
        drain()
        asc.data_copy(y[asc.get_block_idx() * 128 :], ub(512), stored)  # write

    x, y = arrays()
    if stored == 64:
        assert not in_gm(body, x, y, chip=chip, blocks=4).findings
        np.testing.assert_array_equal(y[:512].reshape(4, 128)[:, :64], [x[:64] + 1] * 4)
    else:
        finding = failure(in_gm, body, x, y, chip=chip, blocks=4)
        assert (finding.kind, marks(finding)) == ("uninitialized", ["read", "write"])
        assert "UB byte 256" in finding.message and "in 32 elements, starting at element 64" in finding.message
        np.testing.assert_array_equal(y, arrays()[1])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_maximum_cannot_hide_them(dtype):
    @asc.jit
    def body(x, y):
        tile = load(ub().reinterpret_cast(x.dtype), x)
        asc.max(tile, tile, ub(512).reinterpret_cast(x.dtype), 128)
        store(y, tile)

    assert failure(in_gm, body, *[array.astype(dtype) for array in arrays()]).kind == "uninitialized"


def test_a_sum_that_is_accumulated_in_place_needs_a_start():
    @asc.jit
    def body(x):
        for i in range(6):
            asc.add(ub(512), ub(512), load(ub(), x[i * 128 :]), 128)
            drain()
        store(x, ub(512))

    assert "add" in failure(in_gm, body, *arrays(1)).message


def test_the_rest_of_a_results_block_only_warns():
    @asc.jit
    def body(x, y):
        asc.reduce_sum(ub(512), load(ub(), x), ub(1024), 128)
        store(y, ub(512), 8)

    x, y = arrays()
    (warning,) = in_gm(body, x, y).findings
    assert (warning.kind, warning.severity, y[0]) == ("uninitialized", "warning", 127 * 64)
    assert np.isnan(y[1:8]).all()


@pytest.mark.parametrize("is_pad", [False, True])
def test_padding_has_a_value_only_with_is_pad(is_pad):
    @asc.jit
    def body(x, y):
        load(ub(), x)
        padding = asc.DataCopyPadExtParams(asc.float32, is_pad, 0, 3, 0)
        asc.data_copy_pad(ub(), x, asc.DataCopyExtParams(1, 20, 0, 0), padding)
        store(y, ub(), 16)

    assert not in_gm(body, *arrays()).findings if is_pad else "is_pad" in failure(in_gm, body, *arrays()).message


@pytest.mark.parametrize("used", [64, 128])
def test_padding_may_pass_through_a_workspace(used):
    @asc.jit
    def body(x, workspace, y):
        store(workspace, load(ub(), x, 64))
        drain()
        store(y, load(ub(512), workspace), used)

    x, _, y = arrays(3)
    with npusim.Device("910b") as device:
        launch = (body, x, device.workspace(x.shape, x.dtype), y)
        assert not on_device(*launch).findings if used == 64 else "'c'" in failure(on_device, *launch).message


@pytest.mark.parametrize("use", ["branch", "zero", "sign", "loop", "address", "fault", "nothing"])
def test_they_must_not_steer(use):
    @asc.jit
    def body(x):
        value = ub().reinterpret_cast(asc.int32).get_value(3)  # read
        if use == "branch" and value > 0:
            x.set_value(0, 0.0)
        if use == "zero" and value == 0:
            x.set_value(0, 0.0)
        if use == "sign" and ub().get_value(3) < 0:
            x.set_value(0, 0.0)
        if use == "loop":
            for _ in range(value):
                asc.duplicate(ub(512), 0.0, 8)
        if use == "address":
            x.get_value(value & 7)
        if use == "fault":
            x.get_value(value)

    if use == "nothing":
        assert not in_gm(body, *arrays(1)).findings
        return
    with pytest.raises(npusim.KernelError) as caught:
        in_gm(body, *arrays(1))
    finding = caught.value.findings[-1]
    assert (finding.kind, marks(finding)[0]) == ("uninitialized", "read") and "they decide" in finding.message


@pytest.mark.parametrize("fold", [True, False])
def test_one_core_of_many_whose_data_leads_it_astray_is_found(fold):
    @asc.jit
    def kernel(places, y):
        for i in range(8):
            ub().set_value(i, 1.0)
        me = asc.get_block_idx()
        wrap(y).set_value(me * 16, ub().get_value(wrap(places).get_value(me)))

    with npusim.Device(fold=fold):
        assert not kernel[4](np.array([0, 3, 7, 1], np.int32), arrays(1)[0]).findings
        assert "element 32" in failure(kernel[4], np.array([0, 3, 8, 1], np.int32), arrays(1)[0]).message


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@both_chips
def test_a_ragged_matmul_reads_padding_and_is_right(chip, dtype):
    run = npusim.run("matmul", chip=chip, m=33, n=70, k=50, dtype=dtype, l1_tile=(32, 32, 32))
    assert run.correct and not run.findings


def test_a_second_run_does_not_change_the_time():
    @asc.jit
    def kernel(x, source: int):
        asc.duplicate(ub(0), wrap(x).get_value(0), 128)
        asc.adds(ub(1024), ub(source), 1.0, 128)

    with npusim.Device():
        computed = kernel[2](arrays(1)[0], 512)
    with npusim.Device(timing_only=True):
        assert kernel[2](arrays(1)[0], 512).cycles == computed.cycles


@asc.jit
def one_tile(a, b, c, a_rows: int, b_rows: int, b_columns: int, m: int, n: int, k: int, rows: int, columns: int):
    """Load corners of 32 x 32 operands, multiply m x k by k x n, and store a corner of the product."""
    a1, b1 = (asc.LocalTensor(asc.float16, asc.TPosition.A1, address, 1024) for address in (0, 2048))
    a2, b2 = (asc.LocalTensor(asc.float16, position, 0, 1024) for position in (asc.TPosition.A2, asc.TPosition.B2))
    product = asc.LocalTensor(asc.float32, asc.TPosition.CO1, 0, 1024)
    asc.data_copy(a1, wrap(a), asc.Nd2NzParams(1, a_rows, 32, 0, 32, 32, 1, 0))
    asc.data_copy(b1, wrap(b), asc.Nd2NzParams(1, b_rows, b_columns, 0, 32, 32, 1, 0))
    drain()
    for l0, l1 in ((a2, a1), (b2, b1)):
        asc.load_data(l0, l1, asc.LoadData3DParamsV2(l1_w=32, channel_size=32, m_extension=32, k_extension=32))
    for turn in range(6):
        drain()
        asc.mmad(product, a2, b2, asc.MmadParams(m, n, k, cmatrix_init_val=turn == 0))
    drain()
    asc.fixpipe(wrap(c), product, asc.FixpipeParamsV220(columns, rows, 32, 32, asc.QuantModes.F322F16))


@pytest.mark.parametrize(
    ("change", "leaks"),
    [({}, False), ({"rows": 21}, True), ({"k": 26}, True), ({"columns": 17}, True), ({"k": 17, "rows": 1}, False)],
)
def test_the_cube_ignores_padding_only_outside_m_n_and_k(change, leaks):
    sizes = {"a_rows": 20, "b_rows": 25, "b_columns": 16, "m": 30, "n": 32, "k": 25, "rows": 20, "columns": 16} | change
    a, b, c = np.ones((3, 32, 32), np.float16)
    if leaks:
        assert failure(one_tile[1], a, b, c, **sizes).kind == "uninitialized"
    else:
        assert not one_tile[1](a, b, c, **sizes).findings and c[0, 15] == 6 * sizes["k"]


def test_an_output_that_is_made_in_two_passes_is_no_workspace():
    @asc.jit
    def body(x, y):
        store(y, load(ub(), x))
        drain()
        store(y, load(ub(512), y, 64))

    assert "'b' in 64 elements, starting at element 64" in failure(in_gm, body, *arrays()).message


@pytest.mark.parametrize("mode", ["LT", "GT", "EQ"])
def test_a_comparison_cannot_hide_them(mode):
    @asc.jit
    def body(x, y):
        tile, bits = load(ub(), x), ub(2048).reinterpret_cast(asc.uint8)
        asc.compare_scalar(bits, ub(1024), 0.0, asc.CMPMODE[mode], 128)
        asc.select(tile, bits, tile, -1.0, asc.SelMode.VSEL_TENSOR_SCALAR_MODE, 128)
        store(y, tile)

    assert failure(in_gm, body, *arrays()).kind == "uninitialized"
