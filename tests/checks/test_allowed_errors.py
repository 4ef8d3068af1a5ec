"""How a launch goes on after an error that the user has allowed, and where it cannot."""

import numpy as np
import pytest
from on_chip import drain, failure, in_gm, on_device
from small_kernels import arrays, load, ub

import npusim
from npusim import asc


@pytest.mark.parametrize("timing_only", [False, True])
@pytest.mark.parametrize("offset", [-8, -(2**20), 2**28])
@pytest.mark.parametrize("writes", [False, True])
def test_a_copy_outside_its_array_takes_as_long_as_one_inside(timing_only, offset, writes):
    def time_at(start):
        def body(x):
            asc.duplicate(ub(), 1.0, 64)
            drain()
            place = x[asc.get_block_idx() + start :]
            asc.data_copy(*((place, ub()) if writes else (ub(), place)), 64)

        with npusim.Device("910b", allow="out_of_bounds", timing_only=timing_only):
            return on_device(body, np.zeros(128, np.float32)).time_us

    assert time_at(offset) == pytest.approx(time_at(0), rel=0.05)


@pytest.mark.parametrize("size", [8, 16])
def test_writes_that_meet_outside_their_array_are_no_further_error(size):
    @asc.jit
    def copy(x: asc.GlobalAddress, y: asc.GlobalAddress):
        source, target, tile = asc.GlobalTensor(), asc.GlobalTensor(), asc.LocalTensorAuto(x.dtype, 64)
        source.set_global_buffer(x + 64 * asc.get_block_idx())
        target.set_global_buffer(y + 8 * asc.get_block_idx())
        asc.data_copy(tile, source, 64)
        asc.data_copy(target, tile, 64)

    x, y = np.arange(128, dtype=np.float32), np.zeros(size, np.float32)
    with npusim.Device("910b", allow="out_of_bounds"):
        if size == 8:  # the second block starts at its end
            copy[2](x, y)
            assert y.tolist() == x[:8].tolist()
        else:
            with pytest.raises(npusim.KernelError, match=r"error \[race\]"):
                copy[2](x, y)


@pytest.mark.parametrize("tiles", [1, 2])
def test_the_buffers_that_fit_can_be_used_after_an_overflow(tiles):
    def body(x, y):
        pipe, queue = asc.TPipe(), asc.TQueBind(asc.TPosition.VECIN, asc.TPosition.VECOUT, 1)
        pipe.init_buffer(queue, 2, 2**17)
        for i in range(tiles):
            tile = queue.alloc_tensor(asc.float32)
            asc.data_copy(tile, x[64 * i :], 64)
            drain()
            asc.data_copy(y[64 * i :], tile, 64)
            queue.free_tensor(tile)

    x, y = arrays(size=128)
    expected = [*x[:64], *y[64:]]
    assert "UB overflows" in failure(in_gm, body, x, y).message
    overflow, *others = in_gm(body, x, y, allow="capacity").findings
    assert "UB overflows" in overflow.message
    assert ["left out" in finding.message for finding in others] == [True, True] * (tiles - 1)
    assert y.tolist() == expected


def test_a_set_value_outside_ub_is_left_out():
    def body(x, y):
        tile = load(ub(), x, 128)
        tile.set_value(10**6, 1.0)
        tile.set_value(0, 7.0)
        drain()
        asc.data_copy(y, tile, 128)

    x, y = arrays(size=128)
    (finding,) = in_gm(body, x, y, allow="out_of_bounds").findings
    assert "left out" in finding.message
    assert y.tolist() == [7, *x[1:]]


def test_state_needs_no_allowing():
    with pytest.raises(npusim.InputError, match="always warnings"):
        npusim.Device("910b", allow="state")
