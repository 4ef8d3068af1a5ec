"""The bytes that instructions work on: global memory, and the buffers of a group of cores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.hardware.chip import Chip
from npusim.isa.console import Console
from npusim.isa.dtypes import DataType
from npusim.isa.op import Access, Addresses, Lanes, Memory

# Fresh buffers hold NaN in every float type, so that reading one cannot look right by luck.
POISON = 0xFF

Combine = Callable[[np.ndarray, np.ndarray], np.ndarray]


class _Atomic(NamedTuple):
    block: int
    address: int
    access: Access
    values: np.ndarray
    combine: Combine


class GlobalMemory:
    """The arrays of a launch, as bytes.

    Atomic updates wait until something needs their bytes, and are then applied in block order. Float
    sums therefore do not depend on how blocks were grouped.
    """

    def __init__(self, arrays: Sequence[np.ndarray], unwritten: dict[int, np.ndarray] | None = None) -> None:
        self.arrays = list(arrays)
        # For the arrays that have any: 1 for each byte that nothing has written yet.
        self.unwritten = unwritten or {}
        self.unwritten_reads: dict[int, int] = {}  # by the id of an access that took such a byte: the first one
        self.overrun_fill: int | None = None  # what lies outside the arrays, once an access may go there
        self.originals: dict[int, np.ndarray] = {}
        self._atomics: list[_Atomic] = []

    def read(self, access: Access, addresses: Addresses) -> np.ndarray:
        """Return [lanes or 1, *dims, burst]."""
        self._settle(access, addresses)
        if self._overruns(access, addresses):
            places, inside = self._places(access, addresses)
            self.unwritten_reads.setdefault(id(access), int(places[~inside][0]))
            values = np.full(places.shape, self.overrun_fill, np.uint8)
            values[inside] = self.arrays[access.base][places[inside]]
            return values
        if access.base in self.unwritten and id(access) not in self.unwritten_reads:
            self._note_unwritten(access, addresses)
        return self._windows(access)[np.atleast_1d(addresses)]

    def write(self, access: Access, addresses: Addresses, data: np.ndarray) -> None:
        self.keep_original(access.base)
        self._settle(access, addresses)
        data = data if type(addresses) is np.ndarray else data[-1]
        if self._overruns(access, addresses):
            places, inside = self._places(access, addresses)
            self.arrays[access.base][places[inside]] = np.broadcast_to(data, places.shape)[inside]
            self.unwritten.get(access.base, np.zeros_like(self.arrays[access.base]))[places[inside]] = 0
            return
        self._windows(access)[addresses] = data
        if access.base in self.unwritten:
            self._windows(access, self.unwritten[access.base])[addresses] = 0

    def update(self, access: Access, addresses: Addresses, values: np.ndarray, blocks: Lanes, combine: Combine) -> None:
        if self._overruns(access, addresses):
            for address, lane in zip(np.broadcast_to(addresses, len(values)).tolist(), values):
                self.write(access, address, combine(self.read(access, address).view(lane.dtype), lane).view(np.uint8))
            return
        self.keep_original(access.base)
        if access.base in self.unwritten:
            self._note_unwritten(access, addresses)
            self._windows(access, self.unwritten[access.base])[addresses] = 0
        columns = (np.broadcast_to(column, len(values)).tolist() for column in (blocks, addresses))
        for block, address, lane in zip(*columns, values.copy()):
            self._atomics.append(_Atomic(block, address, access, lane, combine))

    def finish(self) -> None:
        self._apply(self._atomics)
        self._atomics = []

    def roll_back(self) -> None:
        """Put every array back as the launch found it."""
        self._atomics = []
        for index, original in reversed(self.originals.items()):
            self.arrays[index][:] = original

    def keep_original(self, index: int) -> None:
        if index not in self.originals:
            if not self.arrays[index].flags.writeable:
                raise Fault("unsupported", "the kernel writes to an array that NumPy marks as read-only")
            self.originals[index] = self.arrays[index].copy()

    def _overruns(self, access: Access, addresses: Addresses) -> bool:
        if self.overrun_fill is None:
            return False
        return bool(np.min(addresses) < 0 or np.max(addresses) + access.span > self.arrays[access.base].size)

    def _places(self, access: Access, addresses: Addresses) -> tuple[np.ndarray, np.ndarray]:
        """Return the place of each byte of an access, as [lanes or 1, *dims, burst], and which lie in the array."""
        offsets = access.burst_offsets.reshape(*(count for count, _ in access.dims), 1) + np.arange(access.burst)
        places = np.add.outer(np.atleast_1d(addresses), offsets)
        return places, (places >= 0) & (places < self.arrays[access.base].size)

    def _note_unwritten(self, access: Access, addresses: Addresses) -> None:
        marks = self._windows(access, self.unwritten[access.base])[np.atleast_1d(addresses)]
        if marks.any():
            self.unwritten_reads.setdefault(id(access), int(self._places(access, addresses)[0][marks != 0].min()))

    def _settle(self, access: Access, addresses: Addresses) -> None:
        array = self.arrays[access.base]
        if not self._atomics or not any(np.may_share_memory(array, self.arrays[i]) for i in self.originals):
            return
        origins = [a.ctypes.data - array.ctypes.data for a in self.arrays]
        starts = np.array([origins[a.access.base] + a.address for a in self._atomics])[:, None]
        stops = starts + np.array([a.access.span for a in self._atomics])[:, None]
        needed = ((starts < addresses + access.span) & (addresses < stops)).any(axis=1)
        self._apply([atomic for atomic, now in zip(self._atomics, needed) if now])
        self._atomics = [atomic for atomic, now in zip(self._atomics, needed) if not now]

    def _apply(self, atomics: list[_Atomic]) -> None:
        for atomic in sorted(atomics, key=lambda a: a.block):
            target = self._windows(atomic.access)[atomic.address].view(atomic.values.dtype)
            if atomic.access.span < atomic.access.size_bytes:  # bursts overlap, and each must count
                for index in np.ndindex(target.shape[:-1]):
                    target[index] = atomic.combine(target[index], atomic.values[index])
            else:
                target[...] = atomic.combine(target, atomic.values)

    def _windows(self, access: Access, marks: np.ndarray | None = None) -> np.ndarray:
        """View the array, or marks of its bytes, as the access would see it from every possible address."""
        array = self.arrays[access.base] if marks is None else marks
        shape = (array.size - access.span + 1, *(count for count, _ in access.dims), access.burst)
        return np.ndarray(shape, np.uint8, array, 0, (1, *(stride for _, stride in access.dims), 1))


class Storage:
    """The buffers and data registers of a group of cores, with one lane per core."""

    def __init__(
        self, chip: Chip, gm: GlobalMemory, lanes: int, poison: int = POISON, console: Console | None = None
    ) -> None:
        self.chip = chip
        self.gm = gm
        self.lanes = lanes
        self.poison = poison
        self.console = console  # without one, printf is silent
        self.stray_fill: int | None = None  # if set, the bytes that a vector operand finds past its tensor
        self.blocks: Lanes = 0  # the block that each lane is running
        self.buffers: dict[Memory, np.ndarray] = {}
        self.registers: dict[str, np.ndarray] = {}  # each with a first axis of lanes
        self._views: dict[Access, np.ndarray] = {}

    def select(self, lanes: np.ndarray) -> "Storage":
        part = Storage(self.chip, self.gm, len(lanes), self.poison, self.console)
        part.buffers = {memory: buffer[lanes] for memory, buffer in self.buffers.items()}
        part.registers = {name: register[lanes] for name, register in self.registers.items()}
        return part

    def start_block(self) -> None:
        """A block cannot count on what the last one left. A run that looks for that has its own poison."""
        for buffer in self.buffers.values() if self.poison != POISON else ():
            buffer[...] = self.poison

    def buffer(self, memory: Memory) -> np.ndarray:
        if memory not in self.buffers:
            self.buffers[memory] = np.full((self.lanes, self.chip.buffer_bytes(memory)), self.poison, np.uint8)
        return self.buffers[memory]

    def register(self, name: str, if_unset: str) -> np.ndarray:
        if name not in self.registers:
            raise Fault("uninitialized", if_unset)
        return self.registers[name]

    def elements(self, memory: Memory, dtype: DataType) -> np.ndarray:
        return self.buffer(memory).view(dtype.numpy)

    def view(self, access: Access) -> np.ndarray:
        """Return the bytes of a local access in place, as [lanes, *dims, burst]."""
        view = self._views.get(access)
        if view is None:
            buffer = self.buffer(access.memory)
            shape = (self.lanes, *(count for count, _ in access.dims), access.burst)
            strides = (buffer.shape[1], *(stride for _, stride in access.dims), 1)
            view = self._views[access] = np.ndarray(shape, np.uint8, buffer, access.start, strides)
        return view

    def read(self, access: Access, address: Addresses = 0) -> np.ndarray:
        return self.gm.read(access, address) if access.memory is Memory.GM else self.view(access)

    def write(self, access: Access, data: np.ndarray, address: Addresses = 0) -> None:
        if access.memory is Memory.GM:
            self.gm.write(access, address, data)
        elif access.burst <= 64 and data.strides[-1] == 1:
            # Moving each short burst as one item is several times faster than byte by byte.
            self.view(access).view(f"V{access.burst}")[...] = data.view(f"V{access.burst}")
        else:
            self.view(access)[...] = data

    def column(self, value: Lanes, dtype: DataType) -> np.ndarray:
        """Return a scalar operand, which may differ by lane, as [lanes or 1, 1] in the operands' type."""
        return np.asarray(value).astype(dtype.numpy).reshape(-1, 1)
