"""pyACL's data buffers, each a pointer with a size. A failed call returns 0."""

from npusim.acl.codes import returns_code, returns_value
from npusim.acl.session import DataBuffer, session


def create_data_buffer(data: int, size: int) -> int:
    return session().add(session().data_buffers, DataBuffer(data, size))


@returns_code
def update_data_buffer(data_buffer: int, data: int, size: int) -> None:
    session().data_buffers.replace(data_buffer, DataBuffer(data, size))


@returns_code
def destroy_data_buffer(data_buffer: int) -> None:
    """The memory that it points to stays."""
    session().data_buffers.destroy(data_buffer)


@returns_value
def get_data_buffer_addr(data_buffer: int) -> int:
    return session().data_buffers[data_buffer].ptr


@returns_value
def get_data_buffer_size(data_buffer: int) -> int:
    return session().data_buffers[data_buffer].size


get_data_buffer_size_v2 = get_data_buffer_size
