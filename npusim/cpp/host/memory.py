"""A program's memory: that of the devices, which is in this process, and its own, which is in the worker."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from npusim.acl import rt
from npusim.acl.codes import OUT_OF_MEMORY, AclError, returns_code, returns_value_and_code
from npusim.acl.session import FIRST_ADDRESS, WINDOW_BYTES, Session
from npusim.cpp.host.worker import Worker
from npusim.errors import InputError
from npusim.runtime import fresh_memory
from npusim.runtime.arrays import HostArray, Placeholder, to_argument
from npusim.runtime.device import Device
from npusim.runtime.streams import Event
from npusim.runtime.value_history import MAX_KEPT_ARRAY_BYTES


class _Mirrored(NamedTuple):
    """Memory of the worker's, with the address of the session's block that stands for it."""

    start: int
    size: int
    mirror: int


class _Arriving(NamedTuple):
    """The result of an asynchronous copy to the host, which the program must not see before `event`."""

    address: int
    raw: np.ndarray
    event: Event


def _holder(blocks: dict[int, _Mirrored], address: int) -> _Mirrored | None:
    return next((block for block in blocks.values() if 0 <= address - block.start < block.size), None)


class ProgramMemory(Session):
    def __init__(self, devices: list[Device], worker: Worker, warn: Callable[[str], None]) -> None:
        super().__init__(devices)
        self._worker, self._warn = worker, warn
        self.device_addresses: set[int] = set()  # of all blocks, the freed ones too
        self._pinned: dict[int, _Mirrored] = {}  # from aclrtMallocHost
        self._shared: dict[int, _Mirrored] = {}  # from GmAlloc
        self._thread = 0
        self._contexts_of_threads: dict[int, int] = {}
        self._arriving: list[_Arriving] = []
        self._known: set[int] = set()  # in a timing-only run, the blocks that hold the values that a card's would

    def switch_thread(self, thread: int) -> None:
        """Each thread has its own current context."""
        if thread != self._thread:
            self._contexts_of_threads[self._thread], self._thread = self._context, thread
            context = self._contexts_of_threads.get(thread)
            self.select(context if context in self.contexts else None)

    def allocate(self, device: Device, size: int, patterned: bool = False) -> HostArray:
        """ACL does not say what a block is for, so padding that a kernel leaves in one is no error.

        New memory holds zeros, as it mostly does on a card, where programs that rely on that pass. They get a warning.
        """
        like = Placeholder(size, "uint8")
        if device.timing_only and size <= MAX_KEPT_ARRAY_BYTES:  # it may be for tiling data or indices
            return device.heap.allocate(like, lambda: np.zeros(size, np.uint8))
        return device.heap.allocate(
            like, lambda: fresh_memory.allocate(like, device.timing_only, "unknown", patterned=patterned)
        )

    def map(self, block: HostArray) -> int:
        address = super().map(block)
        if self.cluster.card_of(block):
            self.device_addresses.add(address)
        return address

    @returns_value_and_code
    def malloc_host(self, size: int, address: int) -> int:
        if size and not address:
            raise AclError(OUT_OF_MEMORY, f"the host cannot allocate {size:,} bytes")
        if not size:
            raise InputError("the size must be above zero")
        self._pinned[address] = _Mirrored(address, size, self.map(np.empty(size, np.uint8)))
        return address

    @returns_code
    def free_host(self, address: int) -> None:
        if address not in self._pinned:
            raise InputError(f"{address:#x} is not the start of a live block from aclrtMallocHost")
        block = self._pinned.pop(address)
        del self.blocks[block.mirror]
        self._arriving = [copy for copy in self._arriving if not 0 <= copy.address - address < block.size]

    def gm_alloc(self, size: int, address: int) -> int:
        if size and not address:
            raise InputError(f"the host cannot allocate {size:,} bytes")
        if self._device is None:  # a CPU debug build sets none
            self.select(self.default_context(self.devices[0]))
        if size:
            mirror = self.map(self.allocate(self.device, size, patterned=True))  # the host writes it directly
            block = self._shared[address] = _Mirrored(address, size, mirror)
            self._known.add(block.mirror)
            self._write(address, self.blocks[block.mirror])  # the pattern of memory that was never written
        return address

    def gm_free(self, address: int) -> int:
        if address and address not in self._shared:
            raise InputError(f"{address:#x} is not the start of a live block from GmAlloc")
        return rt.free(self._shared.pop(address).mirror) if address else 0

    def memcpy(self, dst: int, dest_max: int, src: int, count: int, kind: int, stream: int = 0) -> int:
        if not count:
            return 0
        with self._reachable(dst, count) as target, self._reachable(src, count) as source:
            if not (code := self._check(target, source, count)) and count <= dest_max and src < FIRST_ADDRESS:
                wanted = not isinstance(self.bytes_at(target, count), Placeholder)
                self._read(src, self.bytes_at(source, count), wanted)
            if code := code or rt.memcpy_async(target, dest_max, source, count, kind, stream):
                return code
            has_values = src < FIRST_ADDRESS or self._has_values(src)
            written, read = self.bytes_at(target, count), self.bytes_at(source, count)
            if self.devices[0].timing_only and has_values:
                written[...] = read
            if dst < FIRST_ADDRESS <= src:
                self._check_written(read)
            self._finish(dst, written, has_values, stream)
            self._wait_if_pageable(stream, dst, src)
        return 0

    def memset(self, dst: int, max_count: int, value: int, count: int, stream: int = 0) -> int:
        with self._reachable(dst, count) as target:
            if code := rt.memset_async(target, max_count, value, count, stream):
                return code
            self._finish(dst, self.bytes_at(target, count), True, stream)
            self._wait_if_pageable(stream, dst)
        return 0

    def deliver(self) -> None:
        """Let the program see the results of the asynchronous copies that have ended."""
        ended = [copy for copy in self._arriving if copy.event.point.reached.triggered]
        self._arriving = [copy for copy in self._arriving if not copy.event.point.reached.triggered]
        for copy in ended:
            self._worker.write(copy.address, copy.raw)

    @contextmanager
    def lent_to_kernel(self, arguments: bytes) -> Iterator[tuple[bytes, dict[int, HostArray]]]:
        """Give a launch's arguments as the device must see them, and its memory. GmAlloc's is copied there and back."""
        words, lent = [word for (word,) in struct.iter_unpack("Q", arguments)], set()
        for place, word in enumerate(words):
            if block := _holder(self._shared, word):
                words[place] += block.mirror - block.start
                lent.add(block)
        for block in lent:
            self._read(block.start, self.blocks[block.mirror])
        memory = {address: block for address, block in self.blocks.items() if block in self.device.heap}
        yield struct.pack(f"{len(words)}Q", *words), memory
        for block in lent:
            self._write(block.start, self.blocks[block.mirror])

    def forget_values(self, written: list[HostArray]) -> None:
        """A kernel has written these blocks, and a timing-only run has not computed what."""
        self._known = {address for address in self._known if all(self.blocks.get(address) is not b for b in written)}

    def _has_values(self, ptr: int) -> bool:
        address = ptr - ptr % WINDOW_BYTES
        is_computed = not self.devices[0].timing_only
        return isinstance(self.blocks[address], np.ndarray) and (is_computed or address in self._known)

    @contextmanager
    def _reachable(self, ptr: int, count: int) -> Iterator[int]:
        """Give the session's address for one of the program's."""
        if ptr >= FIRST_ADDRESS or not ptr or count >= WINDOW_BYTES:
            yield ptr
        elif block := _holder(self._pinned, ptr):
            yield block.mirror + ptr - block.start
        else:
            address = self.map(np.empty(count, np.uint8))
            yield address
            del self.blocks[address]

    @returns_code
    def _check(self, target: int, source: int, count: int) -> None:
        self.bytes_at(target, count)
        self.bytes_at(source, count)

    def _read(self, address: int, into: HostArray, wanted: bool = True) -> None:
        """A copy that follows one to the host in its stream finds that one's result."""
        if wanted and isinstance(into, np.ndarray):
            self._worker.read(address, into)
            for copy in self._arriving:
                start, stop = max(address, copy.address), min(address + into.size, copy.address + copy.raw.size)
                if start < stop:
                    into[start - address : stop - address] = copy.raw[start - copy.address : stop - copy.address]

    def _write(self, address: int, raw: HostArray) -> None:
        if isinstance(raw, np.ndarray):
            self._worker.write(address, raw)

    def _finish(self, dst: int, written: HostArray, has_values: bool, stream: int) -> None:
        if dst >= FIRST_ADDRESS:
            (self._known.add if has_values else self._known.discard)(dst - dst % WINDOW_BYTES)
        elif has_values and stream and isinstance(written, np.ndarray):
            self._arriving.append(_Arriving(dst, written.copy(), self.streams[stream].record()))
        elif has_values:
            self._write(dst, written)

    def _wait_if_pageable(self, stream: int, *pointers: int) -> None:
        """On a card too, a call is asynchronous only if its host memory is from aclrtMallocHost."""
        if stream and any(ptr < FIRST_ADDRESS and not _holder(self._pinned, ptr) for ptr in pointers):
            self.streams[stream].synchronize()

    def _check_written(self, source: HostArray) -> None:
        marks = fresh_memory.LaunchMarks([to_argument("the source", source)]).unwritten.get(0)
        if marks is not None and marks.all():
            self._warn(
                f"all {marks.size:,} bytes copied to the host were never written, or come from a kernel's buffer that "
                "never was, so they hold no result"
            )
        elif marks is not None and marks.any():
            self._warn(
                f"{np.count_nonzero(marks):,} of the {marks.size:,} bytes copied to the host, from byte "
                f"{marks.argmax():,} on, were never written, or come from a kernel's buffer that never was; "
                "that is harmless if they are padding"
            )
