"""Passes a launch's transfers through L2 in the order in which the cores reach them, and gives each its demands."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.engine.costs import COLUMNS, Traffic, cost_table
from npusim.engine.l2.model import Allocation, L2Model, L2Outcome, L2Requests, TileShapes
from npusim.engine.l2.touches import Touches
from npusim.engine.requests import tabulate
from npusim.hardware import Chip
from npusim.isa.op import CoreKind
from npusim.trace.traces import Trace

Demands = list[np.ndarray]
"""[COLUMNS, transfers, cores] for each trace."""


class ArrayAddress(NamedTuple):
    """Where an array of the launch lies."""

    allocation: Allocation
    offset: int


class TransferTimes(NamedTuple):
    """When transfers run, on any clock that all cores share."""

    start: np.ndarray
    duration: np.ndarray


class Passage(NamedTuple):
    """What comes of passing a launch through L2 in one order."""

    demands: Demands
    l2: L2Model  # as the launch leaves it
    used_bytes: float  # those that cores use together count once
    borderline_bytes: float  # of those, the ones that L2 is about to lose, or has only just lost
    is_shared: bool  # whether most transfers are of bytes that other cores use at the same time
    assumed_bytes: float = 0.0  # that reads are taken to find in L2, though in this order they would not


class LaunchTraffic:
    """The transfers of a launch. `l2` is the cache as the launch finds it, and stays so.

    If `warm`, the launch finds its data as a run of itself would leave them.
    """

    def __init__(
        self, chip: Chip, l2: L2Model, arrays: Sequence[ArrayAddress], traces: Sequence[Trace], warm: bool
    ) -> None:
        self.chip, self._l2, self.traces, self._warm = chip, l2, traces, warm
        self._allocations = list(dict.fromkeys(array.allocation for array in arrays))
        numbers = {op: number for number, op in enumerate(dict.fromkeys(op for t in traces for op in t.transfer_ops))}
        places = [(self._allocations.index(array.allocation), array.offset) for array in arrays]
        self._ops = tabulate(numbers, places, chip.l2.line_bytes)
        self._op_numbers = [
            np.array([numbers[op] for op in trace.transfer_ops], np.int32)[trace.transfer_numbers] for trace in traces
        ]
        self._in_written_array = np.isin(self._ops.allocation, self._ops.allocation[self._ops.write.nonzero()])
        self.trades_flags = len(traces) > 1 and any(trace.body.cross_core for trace in traces)

    @property
    def read_back_bytes(self) -> int:
        """The size of the arrays that the launch both writes and reads."""
        numbers = self._ops.allocation[self._in_written_array & ~self._ops.write]
        return sum(self._allocations[number].size_bytes for number in set(numbers.tolist()))

    def writes_before_reading(self, starts: Sequence[np.ndarray]) -> bool:
        """Whether each array that is read back is first written, and with as many bytes as it has.

        `starts` has the times of each trace's transfers.
        """
        ops, count = self._ops, len(self._allocations)
        first, written = np.full((count, 2), np.inf), np.zeros(count)
        for trace, op, start in zip(self.traces, self._op_numbers, starts):
            np.minimum.at(first, (ops.allocation[op], ops.write[op].astype(np.intp)), start)
            written += np.bincount(ops.allocation[op], (ops.write * ops.rows * ops.burst)[op], count) * len(trace.cores)
        first_read, first_write = first.T
        sizes = np.array([allocation.size_bytes for allocation in self._allocations])
        is_read_back = np.isfinite(first).all(axis=1)
        return bool(((first_write < first_read) & (written >= sizes))[is_read_back].all())

    @functools.cached_property
    def times_by_bytes(self) -> list[TransferTimes]:
        """Guess that cores of a kind move bytes at the same pace, and that the kinds of a mixed kernel end together.

        There is an entry for each trace, for one of its cores. Among those cores, the order is right.
        """
        sizes = [(self._ops.rows * self._ops.burst)[op] for op in self._op_numbers]
        longest: dict[CoreKind, float] = {}
        for trace, size in zip(self.traces, sizes):
            longest[trace.cores[0].kind] = max(longest.get(trace.cores[0].kind, 1), float(size.sum()))
        durations = [size * (max(longest.values()) / longest[t.cores[0].kind]) for t, size in zip(self.traces, sizes)]
        return [TransferTimes(np.cumsum(duration) - duration, duration) for duration in durations]

    def guess(self) -> Passage:
        """Pass the transfers through L2 before any times are known."""
        start, duration = map(np.concatenate, zip(*self.times_by_bytes))
        times = TransferTimes(self._for_each_core(start), self._for_each_core(duration.astype(np.float32)))
        # Where cores trade flags, an array that is written mostly passes from one to another, and is read soon after.
        return self.pass_through(times, True, self._in_written_array & self.trades_flags)

    def pass_through(self, times: TransferTimes, in_step: bool, taken_to_hit: np.ndarray | None = None) -> Passage:
        """`times` has each transfer of each core, trace by trace, and `taken_to_hit` each op.

        If `in_step`, cores that have moved as many bytes share their fetches even if they run different traces.
        """
        if not len(times.start):
            return Passage([np.zeros((COLUMNS, 0, len(trace.cores))) for trace in self.traces], self._l2, 0, 0, False)
        traffic, l2 = self._traffic(times, in_step), self._l2.copy()
        outcome = self._outcome(l2, traffic)
        size = (self._ops.rows * self._ops.burst).astype(np.float32)[traffic.op]
        borderline_bytes = 4 * float((size / outcome.sharers) @ (outcome.missed * (1 - outcome.missed)))
        assumed_bytes = 0.0
        if taken_to_hit is not None and taken_to_hit.any():
            hits = taken_to_hit & ~self._ops.bypass
            assumed_bytes = float((size * outcome.missed) @ (hits & ~self._ops.write)[traffic.op])
            outcome.missed[hits[traffic.op]] = 0
        ends = np.cumsum([trace.addresses.size for trace in self.traces])
        parts = np.split(cost_table(self.chip, self._ops, traffic, outcome), ends[:-1], axis=1)
        demands = [part.reshape(COLUMNS, *trace.addresses.shape) for part, trace in zip(parts, self.traces)]
        used_bytes = float((size / outcome.sharers).sum())
        return Passage(demands, l2, used_bytes, borderline_bytes, bool(size.sum() > 2 * used_bytes), assumed_bytes)

    def _for_each_core(self, by_transfer: np.ndarray) -> np.ndarray:
        """Repeat each entry of the traces' transfers for the cores of its trace."""
        transfers, cores = zip(*(trace.addresses.shape for trace in self.traces))
        return by_transfer.repeat(np.repeat(cores, transfers))

    def _traffic(self, times: TransferTimes, in_step: bool) -> Traffic:
        ops, cores = self._ops, sorted(core for trace in self.traces for core in trace.cores)
        core_numbers = {core: number for number, core in enumerate(cores)}
        core_parts, steps = [], []
        for number, (trace, guess) in enumerate(zip(self.traces, self.times_by_bytes)):
            own = np.array([core_numbers[core] for core in trace.cores], np.int16)
            core_parts.append(np.tile(own, len(guess.start)))
            steps.append(guess.start.astype(np.int64) + (0 if in_step else number << 48))
        op, core = self._for_each_core(np.concatenate(self._op_numbers)), np.concatenate(core_parts)
        # A launch can have millions of transfers, so columns are kept narrow and changed in place.
        step = self._for_each_core(np.unique(np.concatenate(steps), return_inverse=True)[1].astype(np.int32))
        address = np.concatenate([trace.addresses.ravel() for trace in self.traces], dtype=np.int64)
        address += ops.offset[op]
        # An access outside its array, which the user can allow, is timed as one at the array's edge.
        sizes = np.array([allocation.size_bytes for allocation in self._allocations])[ops.allocation]
        return Traffic(op, np.clip(address, 0, sizes[op], out=address), core, step, *times)

    def _outcome(self, l2: L2Model, traffic: Traffic) -> L2Outcome:
        order = np.argsort(traffic.start, kind="stable").astype(np.int32)
        bypasses = self._ops.bypass[traffic.op[order]]
        cached, direct = order[~bypasses], order[bypasses]
        del order  # to lower the peak of a long launch
        # A transfer that bypasses L2 misses, and pushes nothing out.
        if len(cached):
            outcome = l2.access(self._requests(traffic, cached), self._warm).placed(cached, len(bypasses), missed=1)
        else:
            outcome = L2Outcome.of_all(len(bypasses), missed=1)
        if len(direct):
            touches = Touches(self._requests(traffic, direct))
            none = np.zeros(len(touches.uses.size))
            outcome.sharers[direct] = touches.by_transfer(L2Outcome(*touches.share_fetches(none), none)).sharers
        return outcome

    def _requests(self, traffic: Traffic, chosen: np.ndarray) -> L2Requests:
        ops = self._ops
        op, address, core, step, start, duration = (column[chosen] for column in traffic)
        run_bytes, pitch = ops.rows * ops.burst // ops.runs, ops.pitch * (ops.runs > 1)
        shapes = TileShapes(ops.allocation, ops.runs, run_bytes, pitch, ops.span, self._in_written_array)
        shapes, shape, address = _as_filled(shapes, ops.fill_bytes, op, address)
        size = (shapes.rows * shapes.burst)[shape]
        return L2Requests(self._allocations, shapes, shape, address, size, ops.write[op], core, step, start, duration)


def _as_filled(
    shapes: TileShapes, fill_bytes: np.ndarray, shape: np.ndarray, address: np.ndarray
) -> tuple[TileShapes, np.ndarray, np.ndarray]:
    """Widen rows to what L2 takes in. Each shape becomes two, as a row may reach into one unit more.

    `address` is changed in place.
    """
    if not fill_bytes.any():
        return shapes, shape, address
    widened, unit = fill_bytes > 0, np.maximum(fill_bytes, 1)
    fewest = -(-shapes.burst // unit) * unit
    most = np.where(widened, np.minimum(fewest + unit, shapes.pitch), shapes.burst)
    wide = [shapes._replace(burst=burst, span=shapes.span - shapes.burst + burst) for burst in (fewest, most)]
    into_unit = unit[shape]
    np.remainder(address, into_unit, out=into_unit)
    address -= into_unit
    shape = shape + np.int32(len(widened)) * (into_unit > (fewest - shapes.burst)[shape])
    return TileShapes(*map(np.concatenate, zip(*wide))), shape, address
