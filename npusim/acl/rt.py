"""acl.rt: devices, contexts, memory, streams and events."""

from typing import Any

import numpy as np

from npusim.acl.session import OUT_OF_MEMORY, Failure, call, session
from npusim.errors import InputError
from npusim.runtime.streams import Event, Stream

_SIDES = ("host", "device")
_KIND_FROM_POINTERS = 4


@call(1)
def get_device_count() -> int:
    return len(session().cluster.devices)


@call()
def set_device(device_id: int) -> None:
    session().select(session().device_at(device_id))


@call(1)
def get_device() -> int:
    return session().device.index


@call()
def reset_device(device_id: int) -> None:
    """Wait for the device, and free its memory."""
    device = session().device_at(device_id)
    device.synchronize()
    for ptr in [ptr for ptr, block in session().blocks.items() if block in device.heap]:
        device.free(session().blocks.pop(ptr))
    if session().is_selected(device):
        session().select(None)


@call(1)
def get_run_mode() -> int:
    """1: the program runs on the host."""
    return 1


@call()
def synchronize_device() -> None:
    session().device.synchronize()


@call(1)
def create_context(device_id: int) -> int:
    session().select(session().device_at(device_id))
    return session().add("context", session().device)


@call()
def set_context(context: int) -> None:
    session().select(session().find("context", context))


@call()
def destroy_context(context: int) -> None:
    session().find("context", context, remove=True)


@call(1)
def malloc(size: int, policy: int = 0) -> int:
    """The policy, which chooses a page size, has no effect."""
    device, size = session().device, _size(size)
    try:
        return session().map(device.malloc(size, "uint8"))
    except (InputError, MemoryError) as error:
        raise Failure(OUT_OF_MEMORY, str(error)) from None


@call(1)
def malloc_host(size: int) -> int:
    return session().map(np.zeros(_size(size), np.uint8))


@call()
def free(dev_ptr: int) -> None:
    block = _take_block(dev_ptr, "device")
    session().cluster.device_of(block).free(block)  # type: ignore[union-attr]


@call()
def free_host(host_ptr: int) -> None:
    _take_block(host_ptr, "host")


@call(2)
def get_mem_info(attr: int = 0) -> tuple[int, int]:
    """Return the free and the total bytes."""
    heap = session().device.heap
    return heap.capacity_bytes - heap.used_bytes, heap.capacity_bytes


@call()
def memcpy(dst: int, dest_max: int, src: int, count: int, kind: int) -> None:
    """`kind` is 0 for host to host, 1 for host to device, 2 for device to host and 3 for device to device."""
    _copy(dst, dest_max, src, count, kind, 0)


@call()
def memcpy_async(dst: int, dest_max: int, src: int, count: int, kind: int, stream: int) -> None:
    _copy(dst, dest_max, src, count, kind, stream)


@call()
def memset(dev_ptr: int, max_count: int, value: int, count: int) -> None:
    _fill(dev_ptr, max_count, value, count, 0)


@call()
def memset_async(dev_ptr: int, max_count: int, value: int, count: int, stream: int) -> None:
    _fill(dev_ptr, max_count, value, count, stream)


@call(1)
def create_stream() -> int:
    """The handle also serves in `kernel[blocks, stream]`."""
    stream = session().device.stream()
    session().handles["stream"][stream.handle] = stream
    return stream.handle


@call()
def synchronize_stream(stream: int) -> None:
    _stream(stream).synchronize()


@call()
def destroy_stream(stream: int) -> None:
    session().find("stream", stream, remove=True).synchronize()


@call(1)
def create_event() -> int:
    return session().add("event", None)


@call()
def destroy_event(event: int) -> None:
    session().find("event", event, remove=True)


@call()
def record_event(event: int, stream: int) -> None:
    session().find("event", event)
    session().handles["event"][event] = _stream(stream).record()


@call()
def reset_event(event: int, stream: int) -> None:
    session().find("event", event), _stream(stream)
    session().handles["event"][event] = None


@call()
def stream_wait_event(stream: int, event: int) -> None:
    _stream(stream).wait(_recorded(event))


@call()
def synchronize_event(event: int) -> None:
    _recorded(event).synchronize()


@call(1)
def query_event_status(event: int) -> int:
    """Return 1 if the stream has reached the event, and 0 if not yet."""
    recorded = session().find("event", event)
    return int(recorded is not None and recorded.query())


@call(1)
def event_elapsed_time(start: int, end: int) -> float:
    """In milliseconds."""
    return (_recorded(end).time_us - _recorded(start).time_us) / 1000


def _size(size: int) -> int:
    if not hasattr(size, "__index__") or size < 1:
        raise InputError(f"the size must be a whole number of bytes above zero, not {size!r}")
    return size


def _side(array: Any) -> str:
    return _SIDES[session().cluster.device_of(array) is not None]


def _take_block(ptr: int, side: str) -> Any:
    if ptr not in session().blocks or _side(session().blocks[ptr]) != side:
        raise InputError(f"{ptr:#x} is not the start of a live block of {side} memory")
    return session().blocks.pop(ptr)


def _stream(handle: int | None) -> Stream:
    return session().find("stream", handle) if handle else session().device.scheduler.streams[0]


def _recorded(handle: int) -> Event:
    event: Event | None = session().find("event", handle)
    if event is None:
        raise InputError(f"event {handle} has not been recorded; call record_event first")
    return event


def _destination(ptr: int, room: int, count: int) -> Any:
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
