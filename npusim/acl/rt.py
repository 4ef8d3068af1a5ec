"""acl.rt: devices, contexts, memory, streams and events."""

import numpy as np

from npusim.acl.codes import OUT_OF_MEMORY, AclError, code_of, returns_code, returns_value_and_code
from npusim.acl.session import session
from npusim.errors import InputError
from npusim.runtime.arrays import HostArray
from npusim.runtime.streams import Event, Stream

_SIDES = ("host", "device")
_KIND_FROM_POINTERS = 4


@returns_value_and_code
def get_device_count() -> int:
    return len(session().devices)


@returns_code
def set_device(device_id: int) -> None:
    session().select(session().default_context(session().device_at(device_id)))


@returns_value_and_code
def get_device() -> int:
    return session().device.index


@returns_code
def reset_device(device_id: int) -> None:
    """Wait for the device, and free its memory."""
    device = session().device_at(device_id)
    device.synchronize()
    for ptr in [ptr for ptr, block in session().blocks.items() if block in device.heap]:
        device.free(session().blocks.pop(ptr))
    if session().is_selected(device):
        session().select(None)


@returns_value_and_code
def get_run_mode() -> int:
    """1: the program runs on the host."""
    return 1


@returns_code
def synchronize_device() -> None:
    session().device.synchronize()


@returns_value_and_code
def create_context(device_id: int) -> int:
    session().select(session().add(session().contexts, session().device_at(device_id)))
    return session().context


@returns_value_and_code
def get_context() -> int:
    return session().context


@returns_code
def set_context(context: int) -> None:
    session().select(context)


@returns_code
def destroy_context(context: int) -> None:
    session().contexts.destroy(context)


@returns_value_and_code
def malloc(size: int, policy: int = 0) -> int:
    """The policy, which chooses a page size, has no effect."""
    device, size = session().device, _size(size)
    try:
        return session().map(session().allocate(device, size))
    except (InputError, MemoryError) as error:
        raise AclError(OUT_OF_MEMORY, str(error)) from None


@returns_value_and_code
def malloc_host(size: int) -> int:
    return session().map(np.zeros(_size(size), np.uint8))


@returns_code
def free(dev_ptr: int) -> None:
    block = _take_block(dev_ptr, "device")
    card = session().cluster.card_of(block)
    assert card
    card.heap.free(block)


@returns_code
def free_host(host_ptr: int) -> None:
    _take_block(host_ptr, "host")


def get_mem_info(attr: int = 0) -> tuple[int, int, int]:
    """Return the free and the total bytes, and the code."""
    try:
        heap = session().device.heap
    except InputError as error:
        return 0, 0, code_of(error, "get_mem_info")
    return heap.capacity_bytes - heap.used_bytes, heap.capacity_bytes, 0


@returns_code
def memcpy(dst: int, dest_max: int, src: int, count: int, kind: int) -> None:
    """`kind` is 0 for host to host, 1 for host to device, 2 for device to host and 3 for device to device."""
    _copy(dst, dest_max, src, count, kind, 0)


@returns_code
def memcpy_async(dst: int, dest_max: int, src: int, count: int, kind: int, stream: int) -> None:
    _copy(dst, dest_max, src, count, kind, stream)


@returns_code
def memset(dev_ptr: int, max_count: int, value: int, count: int) -> None:
    _fill(dev_ptr, max_count, value, count, 0)


@returns_code
def memset_async(dev_ptr: int, max_count: int, value: int, count: int, stream: int) -> None:
    _fill(dev_ptr, max_count, value, count, stream)


@returns_value_and_code
def create_stream() -> int:
    """The handle also serves in `kernel[blocks, stream]`."""
    stream = session().device.stream()
    session().streams[stream.handle] = stream
    return stream.handle


@returns_code
def synchronize_stream(stream: int) -> None:
    _stream(stream).synchronize()


@returns_code
def destroy_stream(stream: int) -> None:
    session().streams.destroy(stream).synchronize()


@returns_value_and_code
def create_event() -> int:
    return session().add(session().events, None)


@returns_code
def destroy_event(event: int) -> None:
    session().events.destroy(event)


@returns_code
def record_event(event: int, stream: int) -> None:
    session().events.replace(event, _stream(stream).record())


@returns_code
def reset_event(event: int, stream: int) -> None:
    _stream(stream)  # checks the handle
    session().events.replace(event, None)


@returns_code
def stream_wait_event(stream: int, event: int) -> None:
    _stream(stream).wait(_recorded(event))


@returns_code
def synchronize_event(event: int) -> None:
    _recorded(event).synchronize()


@returns_value_and_code
def query_event_status(event: int) -> int:
    """Return 1 if the stream has reached the event, and 0 if not yet."""
    recorded = session().events[event]
    return int(recorded is not None and recorded.query())


@returns_value_and_code
def event_elapsed_time(start: int, end: int) -> float:
    """In milliseconds."""
    return (_recorded(end).time_us - _recorded(start).time_us) / 1000


def _size(size: int) -> int:
    if not hasattr(size, "__index__") or size < 1:
        raise InputError(f"the size must be a whole number of bytes above zero, not {size!r}")
    return size


def _side(array: HostArray) -> str:
    return _SIDES[session().cluster.card_of(array) is not None]


def _take_block(ptr: int, side: str) -> HostArray:
    if ptr not in session().blocks or _side(session().blocks[ptr]) != side:
        raise InputError(f"{ptr:#x} is not the start of a live block of {side} memory")
    return session().blocks.pop(ptr)


def _stream(handle: int | None) -> Stream:
    return session().streams[handle] if handle else session().device.streams.default


def _recorded(handle: int) -> Event:
    event = session().events[handle]
    if event is None:
        raise InputError(f"event {handle} has not been recorded; call record_event first")
    return event


def _destination(ptr: int, room: int, count: int) -> HostArray:
    if count > room:
        raise InputError(f"{count:,} bytes do not fit in the {room:,} that the destination is said to hold")
    target = session().bytes_at(ptr, count)
    if isinstance(target, np.ndarray) and not target.flags.writeable:
        raise InputError("the destination is read-only; use malloc_host, a bytearray or a writable array")
    return target


def _copy(dst: int, dest_max: int, src: int, count: int, kind: int, stream: int) -> None:
    target, source = _destination(dst, dest_max, count), session().bytes_at(src, count)
    actual = 2 * _SIDES.index(_side(source)) + _SIDES.index(_side(target))
    if kind not in (actual, _KIND_FROM_POINTERS):
        raise InputError(f"the pointers go from {_side(source)} to {_side(target)}, which is kind {actual}, not {kind}")
    if actual:
        _stream(stream).copy(target, source)
    else:
        target[...] = source


def _fill(ptr: int, max_count: int, value: int, count: int, stream: int) -> None:
    target = _destination(ptr, max_count, count)
    if _side(target) == "device":
        _stream(stream).fill(target, value % 256)
    else:
        target[...] = value % 256
