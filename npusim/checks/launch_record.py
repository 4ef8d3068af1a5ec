"""What a launch did, as the checks read it: its traces, its arrays and the addresses of its accesses."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from npusim.checks.listing import Listing
from npusim.checks.order import HappensBefore
from npusim.isa.op import TRANSFER, Access, Memory, Op
from npusim.isa.sync import Core
from npusim.isa.traits import Trait
from npusim.trace.traces import Stretch, Trace

Padding = Literal["none", "read back", "any", "unknown"]
"""Which never-written bytes an array may be left with: none, those that the launch reads back, or any.

With "unknown" the array may be an output or a workspace, so any are allowed, and those not read back give a warning.
"""


class ArrayArgument(NamedTuple):
    """An argument of the launch. Views of one array have the same `owner`, and their `offset` in it."""

    name: str
    owner: int
    offset: int
    itemsize: int
    scratch: bool  # the system workspace
    padding: Padding


class AccessSeries(NamedTuple):
    """All executions, in one trace, of an op whose address comes with each execution."""

    trace: Trace
    op: Op
    access: Access
    positions: np.ndarray
    addresses: np.ndarray  # [positions, cores]


class LaunchRecord:
    """What a launch did: its traces, and the names that findings use."""

    def __init__(
        self,
        traces: Sequence[Trace],
        arrays: Sequence[ArrayArgument],
        core_name: Callable[[Core], str],
        cache_line_bytes: int,
    ) -> None:
        self.traces, self.arrays, self.core_name, self.cache_line_bytes = traces, arrays, core_name, cache_line_bytes
        self.listing = functools.cache(Listing)
        self._series: dict[Trace, list[AccessSeries]] = {}

    def with_traces(self, traces: Sequence[Trace]) -> "LaunchRecord":
        other = LaunchRecord(traces, self.arrays, self.core_name, self.cache_line_bytes)
        other.listing = self.listing
        return other

    @functools.cached_property
    def order(self) -> HappensBefore:
        return HappensBefore({core: self.listing(trace.body) for trace in self.traces for core in trace.cores})

    @property
    def bodies(self) -> list[Stretch]:
        """The distinct sequences of ops that the traces ran."""
        return list(dict.fromkeys(trace.body for trace in self.traces))

    def series_of(self, trace: Trace) -> list[AccessSeries]:
        return [series for series in self._all_series(trace) if series.access.burst]

    def bare_addresses(self, trace: Trace, trait: Trait) -> list[AccessSeries]:
        """Return the ops of a trait that have an address but touch no byte, as the flush of one cache line does."""
        return [series for series in self._all_series(trace) if not series.access.burst and trait in series.op.traits]

    def waves(self, trace: Trace, positions: np.ndarray) -> np.ndarray:
        """Return how many blocks a core of the trace has finished before each position."""
        return np.searchsorted(self.listing(trace.body).block_ends, positions)

    def _all_series(self, trace: Trace) -> list[AccessSeries]:
        if trace not in self._series:
            self._series[trace] = list(self._find_series(trace))
        return self._series[trace]

    def scalar_series(self, trace: Trace) -> list[AccessSeries]:
        """Return the trace's get_value and set_value on UB."""
        return [series for series in self.series_of(trace) if series.access.memory is Memory.UB]

    @functools.cached_property
    def global_series(self) -> list[AccessSeries]:
        return [
            series for trace in self.traces for series in self.series_of(trace) if series.access.memory is Memory.GM
        ]

    def _find_series(self, trace: Trace) -> Iterator[AccessSeries]:
        listing = self.listing(trace.body)
        for transfers, addresses in ((True, trace.addresses), (False, trace.scalar_addresses)):
            if not len(addresses):
                continue
            positions = listing.where(lambda op: op.moving and (op.kind == TRANSFER) is transfers)  # noqa: B023
            order = np.argsort(listing.numbers[positions], kind="stable")
            positions, addresses = positions[order], addresses[order]
            numbers = listing.numbers[positions]
            cuts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(numbers)]
            for first, last in itertools.pairwise(cuts):
                op = listing.ops[numbers[first]]
                assert op.moving
                yield AccessSeries(trace, op, op.moving, positions[first:last], addresses[first:last])
