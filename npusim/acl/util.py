"""acl.util: between Python's objects and host pointers."""

import numpy as np

from npusim.acl.session import session
from npusim.errors import InputError


def numpy_to_ptr(data: np.ndarray) -> int:
    """Return a pointer to the array's own memory."""
    if not isinstance(data, np.ndarray) or not data.flags.c_contiguous:
        raise InputError("numpy_to_ptr takes a contiguous NumPy array")
    return session().map(data.reshape(-1).view(np.uint8))


def bytes_to_ptr(data: bytes | bytearray) -> int:
    """Return a pointer to the object's own memory. A copy can write to a bytearray, but not to bytes."""
    return session().map(np.frombuffer(data, np.uint8))


def ptr_to_bytes(ptr: int, size: int) -> bytes:
    block = session().bytes_at(ptr, size)
    if not isinstance(block, np.ndarray):
        raise InputError(f"{ptr:#x} is in the memory of a timing-only device, which holds no values")
    return block.tobytes()
