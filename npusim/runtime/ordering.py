"""Finds tasks on different streams that use the same bytes with no event or synchronisation between them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from npusim.errors import Finding, KernelError
from npusim.program.trace import Trace
from npusim.runtime.arrays import Argument, to_argument

Clock = dict[Any, int]  # for each stream, how many of its tasks are known to have ended


class Use(NamedTuple):
    """The bytes from the first to the last that a task reads, or writes, of one array."""

    argument: Argument
    start: int
    stop: int
    write: bool

    @classmethod
    def of(cls, name: str, array: Any, write: bool) -> "Use":
        argument = to_argument(name, array)
        return cls(argument, argument.offset, argument.offset + argument.size_bytes, write)


def kernel_uses(arrays: Sequence[Argument], traces: Sequence[Trace]) -> Iterator[Use]:
    """Atomic updates commute, so they count as reads."""
    for trace in traces:
        for number, op in enumerate(trace.transfer_ops):
            access: Any = op.moving
            addresses, argument = trace.addresses[trace.transfer_numbers == number], arrays[access.base]
            if addresses.size:
                base, write = argument.offset + access.start, access.write and not (op.route and op.route.atomic)
                yield Use(argument, base + int(addresses.min()), base + int(addresses.max()) + access.span, write)


def merge(clock: Clock, other: Clock) -> None:
    for stream, count in other.items():
        clock[stream] = max(clock.get(stream, 0), count)


class Ordering:
    def __init__(self) -> None:
        self._open: dict[int, dict[tuple[Any, int, int, bool], tuple[int, str, Use]]] = {}

    def check(self, stream: Any, task: str, uses: Iterable[Use]) -> None:
        """Raise if a stream's next task races with an earlier one."""
        for use in uses:
            for (other, start, stop, write), (count, name, _) in self._open.get(id(use.argument.owner), {}).items():
                if (
                    (write or use.write)
                    and start < use.stop
                    and use.start < stop
                    and stream.clock.get(other, 0) < count
                ):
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
