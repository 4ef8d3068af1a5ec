"""A device's memory: what has been allocated, against its capacity."""

import weakref
from collections.abc import Callable

from npusim.errors import InputError
from npusim.hardware import Chip
from npusim.isa.dtypes import DataType
from npusim.runtime.arrays import HostArray, Placeholder, is_array


class Heap:
    def __init__(self, chip: Chip, device: int) -> None:
        self._name = f"device {device} ({chip.name})"
        self.capacity_bytes = int(chip.dram.size_gib * 2**30)
        self.used_bytes = self.peak_bytes = 0
        self._releases: dict[int, weakref.finalize] = {}

    def allocate(self, like: Placeholder, make: Callable[[], HostArray]) -> HostArray:
        size_bytes = DataType(like.dtype).bytes(like.size)
        free_bytes = self.capacity_bytes - self.used_bytes
        if size_bytes > free_bytes:
            raise InputError(
                f"{self._name} is out of memory by "
                f"{(size_bytes - free_bytes) / 2**20:,.1f} MiB: {size_bytes / 2**20:,.1f} MiB were asked for, and "
                f"{free_bytes / 2**20:,.1f} of {self.capacity_bytes / 2**20:,.0f} MiB are free"
            )
        array = make()
        self.used_bytes += size_bytes
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        self._releases[id(array)] = weakref.finalize(array, self._release, id(array), size_bytes)
        return array

    def free(self, array: HostArray) -> None:
        if id(array) not in self._releases:
            raise InputError("free takes an array that this device's malloc returned, and takes it only once")
        self._releases[id(array)]()

    def __contains__(self, array: object) -> bool:
        """Whether an array, or the one that it is a view of, lies in this memory."""
        base = getattr(array, "base", None)
        return is_array(array) and id(array if base is None else base) in self._releases

    def _release(self, key: int, size_bytes: int) -> None:
        self.used_bytes -= size_bytes
        del self._releases[key]
