"""Global memory from malloc and empty is unwritten, from launch to launch, until something writes it."""

import numpy as np
import pytest
from on_chip import both_chips, drain, failure, in_gm, on_device
from small_kernels import arrays, load, ub

import npusim
from npusim import asc


def copy(count):
    return lambda x, y: asc.data_copy(y, load(ub(), x, count), count)


@both_chips
@pytest.mark.parametrize("allocate", ["malloc", "empty"])
@pytest.mark.parametrize("written", [0, 120, 128])
def test_unwritten_bytes_are_followed_across_launches(chip, allocate, written):
    x, y = arrays(size=128)
    with npusim.Device(chip) as device:
        between = getattr(device, allocate)(128, "float32")
        if written:
            on_device(copy(written), x, between)
        if written == 128:
            assert not on_device(copy(128), between, y).findings
            np.testing.assert_array_equal(y, x)
        else:
            finding = failure(on_device, copy(128), between, y)
            assert finding.kind == "uninitialized" and f"starting at element {written}" in finding.message


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_what_the_host_writes_counts(dtype):
    def body(x, y):
        tile = asc.LocalTensor(x.dtype, asc.TPosition.VECCALC, 0, 128)
        asc.data_copy(y, load(tile, x), 128)

    y = np.zeros(128, dtype)
    with npusim.Device("910b") as device:
        x = device.malloc(128, dtype)
        x[:100] = 3
        assert "starting at element 100" in failure(on_device, body, x, y).message
        x[100:] = 0
        assert not on_device(body, x, y).findings
    assert y.sum() == 300


def test_an_atomic_add_needs_a_written_output():
    def body(x, y):
        asc.set_atomic_add(asc.float32)
        copy(128)(x, y)
        asc.set_atomic_none()

    with npusim.Device("910b") as device:
        assert failure(on_device, body, *arrays(1), device.empty(128, "float32")).kind == "uninitialized"


@both_chips
@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_reading_an_output_back_does_not_hide_garbage(chip, rounds):
    @asc.jit
    def body(x, y):
        for _ in range(rounds):
            asc.add(ub(512), ub(512), load(ub(), x), 128)
            drain()
            asc.data_copy(y, ub(512), 128)
            drain()
            load(ub(1024), y)
        asc.data_copy(y, ub(1024), 128)

    assert failure(in_gm, body, *arrays(), chip=chip).kind == "uninitialized"


def test_a_block_cannot_use_what_the_last_one_left_in_ub():
    @asc.jit
    def body(x, y):
        if asc.get_block_idx() < 8:
            load(ub(), x)
        asc.data_copy(y[asc.get_block_idx() * 128 :], ub(), 128)

    assert failure(in_gm, body, *arrays(size=2048), chip="310p", blocks=9).kind == "uninitialized"
