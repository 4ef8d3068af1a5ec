"""What pyACL keeps for a process: its devices, and what each pointer and handle stands for."""

import itertools
from typing import ClassVar, NamedTuple, TypeVar

from npusim.acl.codes import INVALID_DEVICE, NO_CONTEXT, AclError
from npusim.errors import InputError
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device
from npusim.runtime.streams import Event, Stream
from npusim.system.cluster import Cluster

WINDOW_BITS = 40  # each block starts a window of its own, so that an overrun cannot land in another
WINDOW_BYTES = 2**WINDOW_BITS
FIRST_ADDRESS = 2**48  # above all real memory, so that a C++ program which follows such a pointer crashes

T = TypeVar("T")


class Handles(dict[int, T]):
    """The live objects of one kind, by their handles."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __missing__(self, handle: int) -> T:
        raise InputError(f"{handle!r} is not the handle of a live {self._kind}")

    def replace(self, handle: int, value: T) -> None:
        self.destroy(handle)
        self[handle] = value

    def destroy(self, handle: int) -> T:
        value = self[handle]
        del self[handle]
        return value


class DataBuffer(NamedTuple):
    ptr: int
    size: int


class Session:
    current: ClassVar["Session | None"] = None  # pyACL's calls take no object that could hold it

    def __init__(self, devices: list[Device]) -> None:
        self.devices, self.cluster = devices, devices[0].cluster
        self._device: Device | None = None
        self._context = 0  # the current one
        self._default_contexts: dict[Device, int] = {}
        self.blocks: dict[int, HostArray] = {}  # bytes, by the address of the first
        self.contexts = Handles[Device]("context")
        self.streams = Handles[Stream]("stream")
        self.events = Handles[Event | None]("event")  # None until it is recorded
        self.data_buffers = Handles[DataBuffer]("data buffer")
        self._numbers, self._addresses = itertools.count(1), itertools.count(FIRST_ADDRESS, WINDOW_BYTES)

    @property
    def device(self) -> Device:
        if self._device is None:
            raise AclError(NO_CONTEXT, "no device is set; call acl.rt.set_device first")
        return self._device

    @property
    def context(self) -> int:
        if self._context not in self.contexts:
            raise AclError(NO_CONTEXT, "there is no context; call acl.rt.set_device or acl.rt.create_context first")
        return self._context

    def default_context(self, device: Device) -> int:
        """Return the context that `set_device` makes."""
        if self._default_contexts.get(device) not in self.contexts:
            self._default_contexts[device] = self.add(self.contexts, device)
        return self._default_contexts[device]

    def device_at(self, device_id: int) -> Device:
        if device_id not in range(len(self.devices)):
            raise AclError(INVALID_DEVICE, f"there is no device {device_id!r} among {len(self.devices)}")
        return self.devices[device_id]

    def select(self, context: int | None) -> None:
        """Kernels run on the device of the selected context, as they do inside `with device:`."""
        device = None if context is None else self.contexts[context]
        if self._device:
            self._device.__exit__()
        self._device, self._context = device and device.__enter__(), context or 0

    def is_selected(self, device: Device) -> bool:
        return self._device is device

    def add(self, handles: Handles[T], value: T) -> int:
        handle = next(self._numbers)
        handles[handle] = value
        return handle

    def allocate(self, device: Device, size: int) -> HostArray:
        return device.malloc(size, "uint8")

    def map(self, block: HostArray) -> int:
        """Give bytes an address."""
        address = next(self._addresses)
        self.blocks[address] = block
        return address

    def bytes_at(self, ptr: int, count: int) -> HostArray:
        offset = ptr % WINDOW_BYTES
        block = self.blocks.get(ptr - offset)
        if block is None:
            raise InputError(f"{ptr:#x} is not in live memory: it was never allocated, or it has been freed")
        if not 0 <= count <= block.size - offset:
            raise InputError(f"{count:,} bytes at offset {offset:,} do not fit in a block of {block.size:,}")
        return Placeholder(count, "uint8", block) if isinstance(block, Placeholder) else block[offset:][:count]


def devices_of(device: Device) -> list[Device]:
    """Return the devices of its Cluster, or the one device if it was made on its own."""
    return device.cluster.devices if isinstance(device.cluster, Cluster) else [device]


def session() -> Session:
    """Return the process's session. By default it has the open Device and the rest of its Cluster, or else 8x910b."""
    if Session.current is None:
        opened = Device.innermost()
        Session.current = Session(Cluster().devices if opened is None else devices_of(opened))
    return Session.current
