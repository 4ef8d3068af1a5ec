"""acl.util: between Python's objects and host pointers."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from npusim.acl.session import session
from npusim.errors import InputError
from npusim.runtime.arrays import Placeholder

_TYPES_BY_NUMBER = {np.dtype(code).num: np.dtype(code) for code in "?bBhHiIlLqQefd"}


def numpy_to_ptr(data: np.ndarray) -> int:
    """Return a pointer to the array's own memory."""
    if not isinstance(data, np.ndarray) or not data.flags.c_contiguous:
        raise InputError("numpy_to_ptr takes a contiguous NumPy array; numpy_contiguous_to_ptr takes any")
    return session().map(_writable(data.reshape(-1).view(np.uint8)))


def numpy_contiguous_to_ptr(data: np.ndarray) -> tuple[int, np.ndarray]:
    """Return a pointer to the array, or to a contiguous copy of it, and that array."""
    contiguous = np.asarray(data, order="C")
    return numpy_to_ptr(contiguous), contiguous


def bytes_to_ptr(data: bytes | bytearray) -> int:
    """Return a pointer to the object's own memory."""
    return numpy_to_ptr(np.frombuffer(data, np.uint8))


def ptr_to_bytes(ptr: int, size: int) -> bytes:
    return _values_at(ptr, size).tobytes()


def ptr_to_numpy(ptr: int, shape: Sequence[int], type_num: int) -> np.ndarray:
    """Return the memory at a pointer as an array, without a copy. `type_num` is NumPy's, such as 11 for float32."""
    if type_num not in _TYPES_BY_NUMBER:
        raise InputError(f"{type_num!r} is not the number of a NumPy type, such as np.dtype('float32').num")
    dtype = _TYPES_BY_NUMBER[type_num]
    return _values_at(ptr, Placeholder(shape).size * dtype.itemsize).view(dtype).reshape(shape)


def _values_at(ptr: int, size: int) -> np.ndarray:
    block = session().bytes_at(ptr, size)
    if not isinstance(block, np.ndarray):
        raise InputError(f"{ptr:#x} is in the memory of a timing-only device, which holds no values")
    return block


def _writable(block: np.ndarray) -> np.ndarray:
    """pyACL copies into a bytes object, and its programs rely on that."""
    owner: object = block
    while isinstance(owner, np.ndarray):
        owner = owner.base
    # Python shares one object among all equal bytes of length 1, so those stay read-only.
    if not isinstance(owner, bytes) or len(owner) < 2:
        return block
    interface = block.__array_interface__ | {"data": (block.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, keep_alive=owner))
