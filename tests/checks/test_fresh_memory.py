"""Global memory from malloc and empty is unwritten, from launch to launch, until something writes it."""

import numpy as np
import pytest
from on_chip import both_chips, drain, failure, in_gm, on_device
from small_kernels import arrays, load, ub

import npusim
from npusim import asc, tik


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


def test_the_host_may_write_bytes_that_look_like_the_pattern():
    with npusim.Device("910b") as device:
        x, y = device.malloc(33, "uint8"), device.malloc(32, "int16")
        x[:] = [*range(32), 0xF5]
        device.stream().fill(y, 0x7FF5)
        device.synchronize()
        assert not on_device(keep_last_of(33), x, np.zeros(64, np.uint8)).findings
        assert not on_device(keep_last_of(32), y, np.zeros(64, np.int16)).findings


def keep_last_of(count):
    def body(x, y):
        y.set_value(0, x.get_value(count - 1))
        asc.data_cache_clean_and_invalid(asc.CacheLine.ENTIRE_DATA_CACHE, y)

    return body


@pytest.mark.parametrize(
    "view", [lambda a: a[128:], lambda a: a[::2], lambda a: a[::-2], lambda a: a.reshape(2, 128).T]
)
def test_marks_follow_any_view_on_any_device(view):
    x, y = arrays(size=128)
    part = view(npusim.Device().malloc(256, "float32"))
    assert failure(in_gm, copy(128), part, y).kind == "uninitialized"
    in_gm(copy(128), x, part)
    assert not in_gm(copy(128), part, y).findings
    np.testing.assert_array_equal(y, x)


def test_a_copy_on_a_stream_takes_the_marks_along():
    with npusim.Device("910b") as device:
        source, target = device.malloc(128, "float32"), device.malloc(128, "float32")
        source[:101], target[:] = 1, 2
        on_device(copy(128), target, *arrays(1))
        device.stream().copy(target, source)
        device.synchronize()
        assert "starting at element 101" in failure(on_device, copy(128), target, *arrays(1)).message


def test_padding_stays_unwritten_in_a_workspace_from_kernel_to_kernel():
    x, y = arrays(size=128)
    with npusim.Device("910b") as device:
        between = device.workspace(128, "float32")
        assert not on_device(lambda x, w: asc.data_copy(w, load(ub(), x, 40), 128), x, between).findings
        assert not on_device(copy(40), between, y).findings
        assert "starting at element 40" in failure(on_device, copy(128), between, y).message


@pytest.mark.parametrize("mode", [asc.set_atomic_add, asc.set_atomic_max, asc.set_atomic_min])
@pytest.mark.parametrize("dtype", [asc.float32, asc.int32])
def test_an_atomic_copy_needs_a_written_output(mode, dtype):
    def body(x, y):
        tile = load(ub().reinterpret_cast(dtype), x)
        mode(dtype)
        asc.data_copy(y, tile, 128)
        asc.set_atomic_none()

    with npusim.Device("910b") as device:
        assert failure(on_device, body, np.ones(128, dtype.numpy), device.empty(128, dtype)).kind == "uninitialized"


def test_garbage_in_an_allocated_output_is_named_though_part_is_read_back():
    def body(x, y):
        asc.data_copy(y, load(ub(), x, 64), 128)
        drain()
        load(ub(512), y, 8)

    with npusim.Device("910b") as device:
        (finding,) = on_device(body, *arrays(1), device.malloc(128, "float32")).findings
    assert "in 64 elements" in finding.message


def test_a_tik_workspace_is_unwritten():
    t = tik.Tik()
    y, work = t.Tensor("float32", (64,), tik.scope_gm), t.Tensor("float32", (64,), tik.scope_gm, is_workspace=True)
    tile = t.Tensor("float32", (64,), tik.scope_ubuf)
    t.data_move(tile, work, 0, 1, 8, 0, 0)
    t.data_move(y, tile, 0, 1, 8, 0, 0)
    assert failure(t.BuildCCE("k", [], [y]), np.zeros(64, np.float32)).kind == "uninitialized"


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
