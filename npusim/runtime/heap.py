"""A device's memory: what has been allocated, against its capacity."""

import weakref
from typing import TYPE_CHECKING, Any

from npusim.errors import InputError
from npusim.runtime.arrays import Placeholder, is_array, to_argument

if TYPE_CHECKING:
    from npusim.runtime.device import Device


class Heap:
    def __init__(self, device: "Device") -> None:
        self._device = device
        self.capacity_bytes = int(device.chip.dram.size_gib * 2**30)
        self.used_bytes = self.peak_bytes = 0
        self._releases: dict[int, Any] = {}

    def allocate(self, shape: Any, dtype: Any) -> Any:
        size_bytes = to_argument("array", Placeholder(shape, dtype)).size_bytes
        free_bytes = self.capacity_bytes - self.used_bytes
        if size_bytes > free_bytes:
            raise InputError(
                f"device {self._device.index} ({self._device.chip.name}) is out of memory by "
                f"{(size_bytes - free_bytes) / 2**20:,.1f} MiB: {size_bytes / 2**20:,.1f} MiB were asked for, and "
                f"{free_bytes / 2**20:,.1f} of {self.capacity_bytes / 2**20:,.0f} MiB are free"
            )
        array = self._device.zeros(shape, dtype)
        self.used_bytes += size_bytes
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        self._releases[id(array)] = weakref.finalize(array, self._release, id(array), size_bytes)
        return array

    def free(self, array: Any) -> None:
        if id(array) not in self._releases:
            raise InputError("free takes an array that this device's malloc returned, and takes it only once")
        self._releases[id(array)]()

    def __contains__(self, array: Any) -> bool:
        """Whether an array, or the one that it is a view of, lies in this memory."""
        return is_array(array) and id(getattr(array, "base", None) if _is_view(array) else array) in self._releases

    def _release(self, key: int, size_bytes: int) -> None:
        self.used_bytes -= size_bytes
        del self._releases[key]


def _is_view(array: Any) -> bool:
    return getattr(array, "base", None) is not None
