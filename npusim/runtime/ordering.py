"""Finds tasks on different streams that use the same bytes with no event or synchronisation between them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npusim.errors import Finding
from npusim.runtime.arrays import Argument, HostArray, to_argument
from npusim.trace.traces import Trace

_MAX_BURSTS = 2**22

VectorClock = dict[str, int]  # for each stream, how many of its tasks are known to have ended


class ArrayUse(NamedTuple):
    """What a task reads, or writes, of one array: bursts at each of `addresses`, laid out by `dims`."""

    argument: Argument
    write: bool
    start: int
    stop: int
    addresses: np.ndarray | list[int]
    dims: tuple[tuple[int, int], ...]
    burst: int

    @classmethod
    def whole(cls, name: str, array: HostArray, write: bool) -> "ArrayUse":
        argument = to_argument(name, array)
        start, size = argument.offset, argument.size_bytes
        return cls(argument, write, start, start + size, [start], (), size)

    def overlaps(self, other: "ArrayUse") -> bool:
        if max(self.start, other.start) >= min(self.stop, other.stop):
            return False
        (mine, my_bytes), (theirs, their_bytes) = self._bursts(), other._bursts()
        return bool(
            (np.searchsorted(theirs, mine + my_bytes) > np.searchsorted(theirs, mine - their_bytes, "right")).any()
        )

    def _bursts(self) -> tuple[np.ndarray, int]:
        """Return their starts in order, and their size. Past a limit, the innermost ones are taken as one."""
        starts, size = np.unique(self.addresses), self.burst
        for count, stride in self.dims:
            if len(starts) * count > _MAX_BURSTS:
                size += (count - 1) * stride
            else:
                starts = (starts[:, None] + np.arange(count) * stride).ravel()
        return np.sort(starts), size


def kernel_uses(arrays: Sequence[Argument], traces: Sequence[Trace]) -> Iterator[ArrayUse]:
    """Atomic updates commute, so they count as reads."""
    for trace in traces:
        for number, op in enumerate(trace.transfer_ops):
            access = op.moving
            assert access
            argument, write = arrays[access.base], access.write and not (op.route and op.route.atomic)
            addresses = trace.addresses[trace.transfer_numbers == number] + (argument.offset + access.start)
            if addresses.size:
                start, stop = int(addresses.min()), int(addresses.max()) + access.span
                yield ArrayUse(argument, write, start, stop, addresses, access.dims, access.burst)


def merge(clock: VectorClock, other: VectorClock) -> None:
    for stream, count in other.items():
        clock[stream] = max(clock.get(stream, 0), count)


class _Earlier(NamedTuple):
    number: int  # of the task in its stream, counted from 1
    task: str
    use: ArrayUse


class RaceDetector:
    """Streams are known by their descriptions, such as "stream 'load' of device 0"."""

    def __init__(self) -> None:
        # For each array, the last use by each stream, start, stop and direction.
        self._open: dict[int, dict[tuple[str, int, int, bool], _Earlier]] = {}

    def find(self, stream: str, after: VectorClock, task: str, uses: Iterable[ArrayUse]) -> Finding | None:
        """Return the first race between an earlier task and one that is ordered only `after` those."""
        for use in uses:
            for (other, _, _, write), earlier in self._open.get(id(use.argument.owner), {}).items():
                if (write or use.write) and after.get(other, 0) < earlier.number and use.overlaps(earlier.use):
                    does, did = ("writes" if writes else "reads" for writes in (use.write, write))
                    message = (
                        f"{task} on {stream} {does} '{use.argument.name}', which {earlier.task} on {other} {did}, "
                        "and nothing orders them. Before the second, wait for the first one's stream (synchronize, or "
                        "aclrtSynchronizeStream in C++), or for an event that is recorded after the first"
                    )
                    return Finding("race", message, ())
        return None

    def note(self, stream: str, number: int, task: str, uses: Iterable[ArrayUse]) -> None:
        """Remember what a stream's task of that number uses."""
        for use in uses:
            key = stream, use.start, use.stop, use.write
            self._open.setdefault(id(use.argument.owner), {})[key] = _Earlier(number, task, use)

    def forget(self, ended: VectorClock) -> None:
        """What the host has waited for comes before all later tasks."""
        pruned = {
            owner: {key: earlier for key, earlier in uses.items() if earlier.number > ended.get(key[0], 0)}
            for owner, uses in self._open.items()
        }
        self._open = {owner: uses for owner, uses in pruned.items() if uses}
