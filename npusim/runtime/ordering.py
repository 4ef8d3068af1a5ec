"""Finds tasks on different streams that use the same bytes with no event or synchronisation between them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from npusim.errors import Finding, KernelError
from npusim.runtime.arrays import Argument, to_argument
from npusim.trace.traces import Trace

_MAX_BURSTS = 2**22

Clock = dict[Any, int]  # for each stream, how many of its tasks are known to have ended


class Use(NamedTuple):
    """What a task reads, or writes, of one array: bursts at each of `addresses`, laid out by `dims`."""

    argument: Argument
    write: bool
    start: int
    stop: int
    addresses: Any
    dims: tuple[tuple[int, int], ...]
    burst: int

    @classmethod
    def of(cls, name: str, array: Any, write: bool) -> "Use":
        argument = to_argument(name, array)
        start, size = argument.offset, argument.size_bytes
        return cls(argument, write, start, start + size, [start], (), size)

    def overlaps(self, other: "Use") -> bool:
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


def kernel_uses(arrays: Sequence[Argument], traces: Sequence[Trace]) -> Iterator[Use]:
    """Atomic updates commute, so they count as reads."""
    for trace in traces:
        for number, op in enumerate(trace.transfer_ops):
            access: Any = op.moving
            argument, write = arrays[access.base], access.write and not (op.route and op.route.atomic)
            addresses = trace.addresses[trace.transfer_numbers == number] + (argument.offset + access.start)
            if addresses.size:
                start, stop = int(addresses.min()), int(addresses.max()) + access.span
                yield Use(argument, write, start, stop, addresses, access.dims, access.burst)


def merge(clock: Clock, other: Clock) -> None:
    for stream, count in other.items():
        clock[stream] = max(clock.get(stream, 0), count)


class Ordering:
    def __init__(self) -> None:
        self._open: dict[int, dict[tuple[Any, int, int, bool], tuple[int, str, Use]]] = {}

    def check(self, stream: Any, task: str, uses: Iterable[Use]) -> None:
        """Raise if a stream's next task races with an earlier one."""
        for use in uses:
            for (other, _, _, write), (count, name, earlier) in self._open.get(id(use.argument.owner), {}).items():
                if (write or use.write) and stream.clock.get(other, 0) < count and use.overlaps(earlier):
                    verbs = ["writes" if writes else "reads" for writes in (use.write, write)]
                    message = (
                        f"{task} on {stream} {verbs[0]} '{use.argument.name}', which {name} on {other} {verbs[1]}, "
                        "and nothing orders them. Record an event after the first and wait for it before the second"
                    )
                    raise KernelError([Finding("race", message, ())])

    def note(self, stream: Any, task: str, uses: Iterable[Use]) -> None:
        """Remember what a stream's last task uses."""
        for use in uses:
            key = stream, use.start, use.stop, use.write
            self._open.setdefault(id(use.argument.owner), {})[key] = stream.clock[stream], task, use

    def host_has_seen(self, clock: Clock) -> None:
        """What the host has waited for comes before all later tasks, so it can be forgotten."""
        pruned = {
            owner: {key: entry for key, entry in uses.items() if entry[0] > clock.get(key[0], 0)}
            for owner, uses in self._open.items()
        }
        self._open = {owner: uses for owner, uses in pruned.items() if uses}
