"""The ways in which pyACL programs move data between Python's objects and a card."""

import numpy as np
import pytest

from npusim import InputError, KernelError, acl, asc
from npusim.acl import rt, util

TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 3
DATA = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(autouse=True)
def session():
    assert acl.init(system="2x910b") == 0
    yield
    assert acl.finalize() == 0


@pytest.fixture
def on_card():
    rt.set_device(0)
    ptr, _ = rt.malloc(DATA.nbytes, 0)
    assert rt.memcpy(ptr, DATA.nbytes, util.bytes_to_ptr(DATA.tobytes()), DATA.nbytes, TO_DEVICE) == 0
    return ptr


def test_a_copy_writes_into_bytes(on_card):
    direct, wrapped = bytes(DATA.nbytes), np.frombuffer(bytes(DATA.nbytes), np.float32)
    for ptr in (util.bytes_to_ptr(direct), util.numpy_to_ptr(wrapped)):
        assert rt.memcpy(ptr, DATA.nbytes, on_card, DATA.nbytes, TO_HOST) == 0
    assert direct == wrapped.tobytes() == DATA.tobytes()


def test_a_copy_leaves_pythons_shared_bytes_alone(on_card):
    assert rt.memcpy(util.bytes_to_ptr(b"a"), 1, on_card, 1, TO_HOST) == 107000
    assert b"a"[0] == 97


def test_an_array_is_a_view_of_the_memory_at_a_pointer(on_card):
    host, _ = rt.malloc_host(DATA.nbytes)
    array = util.ptr_to_numpy(host, (3, 4), 11)
    rt.memcpy(host, DATA.nbytes, on_card, DATA.nbytes, TO_HOST)
    np.testing.assert_array_equal(array, DATA, strict=True)
    assert [util.ptr_to_numpy(host, (2,), number).dtype for number in (1, 5, 23)] == ["int8", "int32", "float16"]
    with pytest.raises(InputError, match="52 bytes at offset 0 do not fit"):
        util.ptr_to_numpy(host, (13,), 11)
    with pytest.raises(InputError, match="not the number of a NumPy type"):
        util.ptr_to_numpy(host, (2,), 17)


def test_a_strided_array_is_made_contiguous():
    ptr, kept = util.numpy_contiguous_to_ptr(DATA.T)
    assert util.ptr_to_bytes(ptr, DATA.nbytes) == kept.tobytes() == DATA.T.tobytes()


def test_the_current_context_can_be_saved_and_restored():
    assert rt.get_context() == (0, 107002)
    rt.set_device(0)
    (default, _), (made, _) = rt.get_context(), rt.create_context(1)
    assert rt.get_context() == (made, 0) != (default, 0)
    assert (rt.set_context(default), rt.get_device()) == (0, (0, 0))
    assert (rt.set_device(1), rt.set_device(0), rt.get_context()) == (0, 0, (default, 0))
    assert (rt.set_context(made), rt.destroy_context(made), rt.get_context()) == (0, 0, (0, 107002))


def test_a_data_buffer_holds_a_pointer_and_a_size(on_card):
    buffer = acl.create_data_buffer(on_card, 48)
    assert (acl.get_data_buffer_addr(buffer), acl.get_data_buffer_size(buffer)) == (on_card, 48)
    assert (acl.update_data_buffer(buffer, on_card + 8, 40), acl.get_data_buffer_size_v2(buffer)) == (0, 40)
    assert (acl.destroy_data_buffer(buffer), acl.get_data_buffer_addr(buffer), rt.free(on_card)) == (0, 0, 0)


def test_the_log_takes_pyacls_levels(caplog):
    acl.app_log(3, "100% wrong")
    assert [(record.levelname, record.message) for record in caplog.records] == [("ERROR", "100% wrong")]


@asc.jit
def add_one(x: asc.GlobalAddress, y: asc.GlobalAddress):
    source, target = asc.GlobalTensor(), asc.GlobalTensor()
    source.set_global_buffer(x)
    target.set_global_buffer(y)
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECIN, 0, 16)
    asc.data_copy(tile, source, 16)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.adds(tile, tile, 1.0, 16)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(target, tile, 16)


def test_memory_is_unwritten_until_a_copy_a_memset_or_a_kernel_fills_it(on_card):
    (x, _), (y, _), (z, _) = (rt.malloc(64, 0) for _ in range(3))

    def launch(source, target):
        return add_one[1](acl.as_array(source, 16, "float32"), acl.as_array(target, 16, "float32"))

    assert rt.memcpy(x, 64, on_card, 32, WITHIN_DEVICE) == 0
    with pytest.raises(KernelError, match="uninitialized"):
        launch(x, y)
    assert rt.memset(x + 32, 32, 0, 32) == 0
    assert launch(x, y).findings == launch(y, z).findings == []
    np.testing.assert_array_equal(acl.as_array(z, 16, "float32"), [*range(2, 10), *[2] * 8])


def test_a_copy_of_unwritten_memory_is_unwritten(on_card):
    (x, _), (y, _), (z, _) = (rt.malloc(64, 0) for _ in range(3))
    assert rt.memcpy(y, 64, x, 64, WITHIN_DEVICE) == 0
    with pytest.raises(KernelError, match="uninitialized"):
        add_one[1](acl.as_array(y, 16, "float32"), acl.as_array(z, 16, "float32"))
