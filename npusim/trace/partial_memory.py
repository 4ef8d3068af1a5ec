"""Memory of which a timing-only run knows only some bytes, and the execution of an op on it.

Beside each byte lies its gap: 0 if its value is known, or else the number of the reason why it is not.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from npusim.hardware import Chip
from npusim.isa.op import Access, Addresses, Lanes, Memory, Op
from npusim.isa.storage import POISON, GlobalMemory, Storage
from npusim.isa.traits import Trait

KNOWN = 0
UNWRITTEN = 1  # mostly padding, so arithmetic may take such bytes, as it does in a run with numerics
_LAST_REASON = 255

Gaps = int | np.ndarray  # one number if all bytes have the same


class Reasons(list[str]):
    """Why bytes have no value, by their gap."""

    def __init__(self) -> None:
        super().__init__(["", "global memory that nothing has written"])

    def gap(self, reason: str) -> int:
        if reason not in self and len(self) <= _LAST_REASON:
            self.append(reason if len(self) < _LAST_REASON else "a placeholder")
        return self.index(reason) if reason in self else _LAST_REASON


class Contents(NamedTuple):
    """The bytes of an allocation. Nothing changes them, so they may be the user's own."""

    size: int
    gaps: Gaps
    values: np.ndarray | None = None  # None for zeros
    gap_as_output: int | None = None  # of a blank placeholder: its gap in a kernel that writes to it

    def writable(self) -> tuple[np.ndarray, np.ndarray]:
        """Return copies of the values and the gaps."""
        values = np.zeros(self.size, np.uint8) if self.values is None else self.values.copy()
        return values, np.full(self.size, self.gaps, np.uint8)


class ArraySource(NamedTuple):
    """Where the values of one of a launch's arrays come from. They are loaded only if an op needs them."""

    allocation: int  # which the views of one array share
    offset: int
    load: Callable[[], Contents]


class Inputs(NamedTuple):
    sources: Sequence[ArraySource]
    reasons: Reasons


@dataclass
class PartialBuffers:
    """What a group of cores holds."""

    values: Storage
    gaps: Storage
    register_gaps: dict[str, int] = field(default_factory=dict)
    latest_ops: dict[Op, None] = field(default_factory=dict)  # in the order of their last execution

    def select(self, lanes: np.ndarray) -> "PartialBuffers":
        values, gaps = self.values.select(lanes), self.gaps.select(lanes)
        return PartialBuffers(values, gaps, dict(self.register_gaps), dict(self.latest_ops))


class PartialMemory:
    """Global memory during one attempt to trace a launch. An allocation is copied when an op first writes to it."""

    def __init__(self, sources: Sequence[ArraySource], sizes: Sequence[int], outputs: Collection[int]) -> None:
        """`outputs` are the allocations that the kernel may write."""
        self._sources, self._sizes, self._outputs = sources, sizes, outputs
        self._values, self._gaps = (GlobalMemory([np.zeros(0, np.uint8)] * len(sources)) for _ in range(2))
        self._loaded: dict[int, Contents] = {}
        self._copied: set[int] = set()

    def buffers(self, chip: Chip, lanes: int) -> PartialBuffers:
        """Fresh buffers hold what they would in a run with numerics."""
        return PartialBuffers(Storage(chip, self._values, lanes), Storage(chip, self._gaps, lanes, KNOWN))

    def allow_overruns(self) -> None:
        self._values.overrun_fill, self._gaps.overrun_fill = POISON, UNWRITTEN

    def contents(self, array: int) -> Contents:
        """Return all of an array's allocation, as it is now."""
        self._values.finish()
        return self._load(array)

    def known_bytes(self, array: int) -> np.ndarray | None:
        """Return an array that the kernel cannot change, if all of it is known."""
        gaps = self._load(array).gaps
        is_known = self._sources[array].allocation not in self._outputs and not np.any(gaps)
        return self._values.arrays[array] if is_known else None

    def execute(
        self, op: Op, accesses: Sequence[Access], buffers: PartialBuffers, address: Addresses, data: tuple[Lanes, ...],
        operand_gap: int,
    ) -> tuple[np.ndarray | None, int]:  # fmt: skip
        """Give an op its effect as far as its inputs are known. Return what it reads back, and the gap of its results.

        One unknown input makes all results unknown, except in a plain copy. `operand_gap` is that of its scalars.
        """
        assert op.execute
        reads, writes = [a for a in accesses if not a.write], [a for a in accesses if a.write]
        found = [self._read_gaps(op, access, buffers, address) for access in reads]
        worst = [gaps if isinstance(gaps, int) else int(gaps.max()) for gaps in found]
        gap = max([operand_gap, *worst, *(buffers.register_gaps.get(name, KNOWN) for name in op.uses)])
        results: Gaps = KNOWN if gap == UNWRITTEN and writes else gap
        if gap and _is_plain_copy(op, reads, writes):
            results = found[0]
        for access in writes:
            self._write_gaps(op, access, buffers, address, results)
        set_gap = gap
        if op.sets_from is not None:
            set_gap = max((own for own, access in zip(worst, reads) if access in op.sets_from), default=KNOWN)
        buffers.register_gaps |= dict.fromkeys(op.sets, set_gap if set_gap > UNWRITTEN else KNOWN)
        has_effect = min(set_gap, results if isinstance(results, int) else results.min()) <= UNWRITTEN
        return op.execute(buffers.values, address, data) if has_effect else None, gap

    def _read_gaps(self, op: Op, access: Access, buffers: PartialBuffers, address: Addresses) -> Gaps:
        if access.memory is Memory.GM:
            gaps = self._load(access.base).gaps
            return gaps if isinstance(gaps, int) else self._gaps.read(access, address)
        if access.memory not in buffers.gaps.buffers:
            return KNOWN
        if access is op.moving:
            return np.asarray(buffers.gaps.buffer(access.memory)[_element_bytes(access, buffers, address)])
        return buffers.gaps.view(access).copy()

    def _write_gaps(self, op: Op, access: Access, buffers: PartialBuffers, address: Addresses, gaps: Gaps) -> None:
        if access.memory is Memory.GM:
            self._copy(access.base)
            if op.atomic:
                gaps = np.maximum(self._gaps.read(access, address), gaps)
            shape = (buffers.gaps.lanes, *(count for count, _ in access.dims), access.burst)
            self._gaps.write(access, address, np.broadcast_to(gaps, shape))
        elif access.memory in buffers.gaps.buffers or np.any(gaps):
            if access is op.moving:
                buffers.gaps.buffer(access.memory)[_element_bytes(access, buffers, address)] = gaps
            else:
                buffers.gaps.view(access)[...] = gaps

    def _load(self, array: int) -> Contents:
        allocation = self._sources[array].allocation
        if allocation not in self._loaded:
            contents = self._sources[array].load()
            if contents.gap_as_output is not None and allocation in self._outputs:
                contents = Contents(contents.size, contents.gap_as_output)
            if contents.values is None and np.min(contents.gaps) <= UNWRITTEN:
                contents = contents._replace(values=np.zeros(contents.size, np.uint8))
            self._show(allocation, contents)
        return self._loaded[allocation]

    def _copy(self, array: int) -> None:
        allocation = self._sources[array].allocation
        if allocation not in self._copied:
            values, gaps = self._load(array).writable()
            self._copied.add(allocation)
            self._show(allocation, Contents(values.size, gaps, values))

    def _show(self, allocation: int, contents: Contents) -> None:
        """Let ops see an allocation through each array that is a view of it."""
        self._loaded[allocation] = contents
        for array, (source, size) in enumerate(zip(self._sources, self._sizes)):
            for memory, whole in (self._values, contents.values), (self._gaps, contents.gaps):
                if source.allocation == allocation and isinstance(whole, np.ndarray):
                    memory.arrays[array] = whole[source.offset : source.offset + size]
                    if allocation in self._copied:  # there is nothing to roll back
                        memory.originals[array] = memory.arrays[array]


def _is_plain_copy(op: Op, reads: Sequence[Access], writes: Sequence[Access]) -> bool:
    shapes = {(access.burst, *(count for count, _ in access.dims)) for access in (*reads, *writes)}
    return Trait.COPIES in op.traits and len(reads) == len(writes) == len(shapes) == 1 and not op.uses


def _element_bytes(access: Access, buffers: PartialBuffers, address: Addresses) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of a scalar access into a buffer."""
    places = np.atleast_1d(address)[..., None] + np.arange(access.burst)
    return np.arange(buffers.gaps.lanes)[:, None], places.clip(0, buffers.gaps.chip.buffer_bytes(access.memory) - 1)
