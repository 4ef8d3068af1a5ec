"""What pyACL keeps for a process: its devices, and what each pointer and handle stands for."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from npusim.errors import InputError
from npusim.hardware.system import DEFAULT_SYSTEM, SystemLike
from npusim.runtime.arrays import Placeholder
from npusim.runtime.device import Device
from npusim.system.cluster import Cluster

REPEATED_INIT, INVALID_PARAM, INVALID_DEVICE, NO_CONTEXT, OUT_OF_MEMORY = 100002, 107000, 107001, 107002, 207001

_FIRST_ADDRESS, _PAGE_BYTES = 2**44, 2**21


class Failure(InputError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Session:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._device: Device | None = None
        self.blocks: dict[int, Any] = {}  # bytes, by the address of the first
        self.handles: dict[str, dict[int, Any]] = {"context": {}, "stream": {}, "event": {}}
        self._numbers, self._next_address = itertools.count(1), _FIRST_ADDRESS

    @property
    def device(self) -> Device:
        if self._device is None:
            raise Failure(NO_CONTEXT, "no device is set; call acl.rt.set_device first")
        return self._device

    def device_at(self, device_id: int) -> Device:
        if device_id not in range(len(self.cluster.devices)):
            raise Failure(INVALID_DEVICE, f"there is no device {device_id!r} among {len(self.cluster.devices)}")
        return self.cluster.devices[device_id]

    def select(self, device: Device | None) -> None:
        """Kernels run on the selected device, as they do inside `with device:`."""
        if self._device:
            self._device.__exit__()
        self._device = device and device.__enter__()

    def is_selected(self, device: Device) -> bool:
        return self._device is device

    def add(self, kind: str, value: Any) -> int:
        handle = next(self._numbers)
        self.handles[kind][handle] = value
        return handle

    def find(self, kind: str, handle: int, remove: bool = False) -> Any:
        if handle not in self.handles[kind]:
            raise InputError(f"{handle!r} is not the handle of a live {kind}")
        return self.handles[kind].pop(handle) if remove else self.handles[kind][handle]

    def map(self, block: Any) -> int:
        """Give bytes an address. A free page follows, so that an overrun cannot land in the next block."""
        address = self._next_address
        self._next_address += (block.size // _PAGE_BYTES + 2) * _PAGE_BYTES
        self.blocks[address] = block
        return address

    def bytes_at(self, ptr: int, count: int) -> Any:
        for address, block in self.blocks.items():
            if 0 <= (offset := ptr - address) < max(block.size, 1):
                if not 0 <= count <= block.size - offset:
                    raise InputError(f"{count:,} bytes at offset {offset:,} do not fit in a block of {block.size:,}")
                return Placeholder(count, "uint8", block) if isinstance(block, Placeholder) else block[offset:][:count]
        raise InputError(f"{ptr:#x} is not in live memory from malloc, malloc_host, numpy_to_ptr or bytes_to_ptr")


@dataclass
class State:
    session: Session | None = None
    message: str | None = None


STATE = State()  # pyACL's calls take no object that could hold it


def start(system: SystemLike | None = None, **options: Any) -> Session:
    opened = None if system or options else Device.innermost()
    STATE.session = Session(opened.cluster if opened else Cluster(system or DEFAULT_SYSTEM, **options))
    return STATE.session


def session() -> Session:
    return STATE.session or start()


def call(results: int = 0) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a function pyACL's manner: its results, which are zeros if it fails, and then an error code."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            try:
                value, code = function(*arguments, **keywords), 0
                values = value if results > 1 else (value,)
            except InputError as error:
                values, code = (0,) * results, getattr(error, "code", INVALID_PARAM)
                STATE.message = f"{function.__name__}: {error}"
            return (*values, code) if results else code

        return wrapped

    return decorate
