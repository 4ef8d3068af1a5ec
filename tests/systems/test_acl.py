"""The ways in which pyACL programs move data between Python's objects and a card."""

import numpy as np
import pytest

from npusim import InputError, acl
from npusim.acl import rt, util

TO_DEVICE, TO_HOST = 1, 2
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
