"""Traces as flat arrays, which is how the checks read them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from npusim.isa.op import TRANSFER, Access, Memory, Op
from npusim.isa.sync import Core
from npusim.trace.traces import Repeat, Stretch, Trace


class Array(NamedTuple):
    """An argument of the launch. Views of one array have the same `owner`, and their `offset` in it."""

    name: str
    owner: int
    offset: int
    itemsize: int
    scratch: bool  # the host never sees it


class Listing:
    """The ops of a stretch by position in program order, with each repeat cut to `periods` if that is given."""

    def __init__(self, body: Stretch, periods: int | None = None) -> None:
        self.ops = list(body.counts)
        numbers = {op: number for number, op in enumerate(self.ops)}

        @functools.cache
        def flatten(stretch: Stretch) -> np.ndarray:
            parts: list[Any] = [[]]
            for item in stretch.items:
                if isinstance(item, Repeat):
                    parts += [np.tile(flatten(item.body), min(item.times, periods or item.times)), []]
                else:
                    parts[-1].append(numbers[item])
            return np.concatenate([np.asarray(part, np.intp) for part in parts])

        self.numbers = flatten(body)  # by position: the place in `ops`

    @functools.cached_property
    def sequence(self) -> list[Op]:
        return [self.ops[number] for number in self.numbers.tolist()]

    def column(self, field: Callable[[Op], Any]) -> np.ndarray:
        """Return something about the op at each position."""
        return np.asarray(np.array([field(op) for op in self.ops])[self.numbers])

    def where(self, test: Callable[[Op], Any]) -> np.ndarray:
        return np.flatnonzero(self.column(lambda op: bool(test(op))))


class Moves(NamedTuple):
    """All executions, in one trace, of an op whose address comes with each execution."""

    trace: Trace
    op: Op
    access: Access
    positions: np.ndarray
    addresses: np.ndarray  # [positions, cores]

    @property
    def atomic(self) -> bool:
        return bool(self.op.route and self.op.route.atomic)


class Record:
    """What a launch did: its traces, and the names that findings use."""

    def __init__(
        self, traces: Sequence[Trace], arrays: Sequence[Array], core_name: Callable[[Core], str], cache_line_bytes: int
    ) -> None:
        self.traces, self.arrays, self.core_name, self.cache_line_bytes = traces, arrays, core_name, cache_line_bytes
        self.listing = functools.cache(Listing)
        self.order: Any = None  # kept here by order.full_order
        self._moves: dict[Trace, list[Moves]] = {}

    def with_traces(self, traces: Sequence[Trace]) -> "Record":
        other = Record(traces, self.arrays, self.core_name, self.cache_line_bytes)
        other.listing = self.listing
        return other

    def moves_of(self, trace: Trace) -> list[Moves]:
        if trace not in self._moves:
            self._moves[trace] = list(self._find_moves(trace))
        return self._moves[trace]

    def scalar_moves(self, trace: Trace) -> list[Moves]:
        """Return the trace's get_value and set_value on UB."""
        return [moves for moves in self.moves_of(trace) if moves.access.memory is Memory.UB]

    @functools.cached_property
    def global_moves(self) -> list[Moves]:
        return [moves for trace in self.traces for moves in self.moves_of(trace) if moves.access.memory is Memory.GM]

    def _find_moves(self, trace: Trace) -> Iterator[Moves]:
        listing = self.listing(trace.body)
        for transfers, addresses in ((True, trace.addresses), (False, trace.scalar_addresses)):
            if not len(addresses):
                continue
            positions = listing.where(lambda op: op.moving and (op.kind == TRANSFER) is transfers)  # noqa: B023
            order = np.argsort(listing.numbers[positions], kind="stable")
            positions, addresses = positions[order], addresses[order]
            numbers = listing.numbers[positions]
            cuts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(numbers)]
            for first, last in zip(cuts, cuts[1:]):  # noqa: RUF007
                op = listing.ops[numbers[first]]
                assert op.moving
                yield Moves(trace, op, op.moving, positions[first:last], addresses[first:last])
