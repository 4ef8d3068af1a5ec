"""Skips the periods of a loop once its timing and its cache behaviour repeat.

A loop is steady when the scalar unit and all its pipes advance by the same time over a window of periods.
Later periods with similar memory demands are then taken out of the trace, and the group's clock stands still
for as long as they would take, while their mean traffic goes on loading L2 and DRAM.
"""

import math
from collections.abc import Generator
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
import simpy

from npusim.engine.log import Skip
from npusim.engine.memory import BandwidthUse
from npusim.engine.pipes import Process
from npusim.engine.skips import (
    BLIND_SHARE,
    LIGHT_CONTENTION,
    Mark,
    Window,
    demand_weights,
    mark,
    mean_load,
    others_are_idle,
    record_skip,
)
from npusim.isa.op import AWAIT, SIGNAL, CoreKind, CrossCoreFlag
from npusim.isa.sync import CUBE_AND_VECTORS, message_client
from npusim.trace.traces import Repeat

if TYPE_CHECKING:
    from npusim.engine.cores import CoreGroup

_TIMING_TOLERANCE = 0.01  # between the pipes' advances over the window
_DRIFT_TOLERANCE = 0.02  # between the halves of the window, and of the skipped periods' mean demand
_PERIOD_TOLERANCE = 0.3  # of any one skipped period's demand
_LOAD_TOLERANCE = 0.08  # of a round trip, by which the other cores may change it during a skip
_HEAVY_CONTENTION = 0.3  # past this slowdown, most groups skip all together or not at all
_JOINT_SHARE = 1.0  # of the time so far: the longest skip of contending groups together
_LOOK_AHEAD = 16  # demands are compared for at most so many times the periods behind
_SHORT_PERIOD_OPS = 64  # shorter periods beat against those of other groups, and need longer windows
_SELF_AVERAGING_OPS = 256  # a period this long is a window by itself


class _LinkedLoops:
    """Loops that trade cross-core flags and so skip together, each with its window and how many make one span."""

    def __init__(self, members: list[tuple["SteadyLoop", Window, int]]) -> None:
        self.members = members
        self.groups = [loop.group for loop, _, _ in members]
        _, self.window, copies = members[0]
        self.cycles = self.window.cycles * copies  # of a span
        self.moves_data = any(loop.body.transfers for loop, _, _ in members)
        # Cores that work in turns over a long period spread their load evenly over it.
        self.is_self_averaging = len(members) > 1 and any(loop.body.size >= _SELF_AVERAGING_OPS for loop, *_ in members)
        self._spans = 0
        self._loads: list[BandwidthUse] = []

    @property
    def under_way(self) -> bool:
        return all(loop in loop.group.loops for loop, _, _ in self.members)

    def spans(self) -> int:
        """Return how many spans can be skipped."""
        left = min(loop.left // (window.periods * copies) for loop, window, copies in self.members)
        self._spans = min(
            left, self._spans or min(loop.similar_windows(window) // copies for loop, window, copies in self.members)
        )
        return self._spans

    def skip(self, spans: int) -> simpy.Event:
        self._spans -= spans
        self._loads = self._loads or [mean_load(loop.group, window) for loop, window, _ in self.members]
        thaws = []
        for (loop, window, copies), load in zip(self.members, self._loads):
            periods = spans * copies * window.periods
            earlier = loop.unrecorded.pop()[1] if loop.unrecorded else 0
            loop.unrecorded.append((window._replace(cycles=self.cycles / copies), earlier + spans * copies))
            loop.advance(periods)
            thaws.append(loop.group.memory.freeze(loop.group.port, spans * self.cycles, load))
        if len(self.members) > 1:
            self.groups[0].crossbar.delay(self.groups, spans * self.cycles)
        return thaws[0]


class SteadyLoop:
    def __init__(self, group: "CoreGroup", repeat: Repeat) -> None:
        self.group, self.body, self.left = group, repeat.body, repeat.times
        self.behind = 0
        self.next_transfer = group.transfer  # the first of the next period
        self.pipes = [pipe for name, pipe in group.pipes.items() if name in self.body.pipes]
        self.marks: list[Mark] = []
        self.unrecorded: list[tuple[Window, int]] = []  # skips that have no row yet

    def run(self) -> Process:
        group, body = self.group, self.body
        if body.scalar_only:
            yield from self._run_scalar()
            return
        group.loops.append(self)
        next_try = 2
        while True:
            self._record_skips()
            if not self.left:
                break
            self.marks.append(mark(group, self.pipes))
            if len(self.marks) > next_try:
                next_try += 1 + next_try // 8
                if (yield from self._skip()):
                    next_try = 2
                    continue
            self.advance(1)
            yield from group.issue(body)
        group.loops.pop()

    def advance(self, periods: int) -> None:
        self.left -= periods
        self.behind += periods
        self.next_transfer += periods * self.body.transfers

    def _run_scalar(self) -> Process:
        """Nothing in the body can wait, so every period takes the same time."""
        group = self.group
        first, start = len(group.log), group.clock
        yield from group.issue(self.body)
        cycles = group.clock - start
        group.log.add_skip(Skip(first, len(group.log), self.left - 1, cycles, cycles, frozen=False), group.clock)
        group.clock += cycles * (self.left - 1)

    def _record_skips(self) -> None:
        """Enter the skips that were decided since the last period began."""
        group = self.group
        for window, copies in self.unrecorded:
            record_skip(group, window, copies)
            group.transfer = self.next_transfer
            self.marks = []
        self.unrecorded = []

    def _skip(self) -> Generator[simpy.Event, object, bool]:
        """Skip as far as is safe. Return whether anything was skipped."""
        group, memory = self.group, self.group.memory
        group.wiring.run_pipes()
        own = self.linked_loops()
        if not own:
            return False
        expected = (1.0, 1.0)
        if own.moves_data:
            expected = memory.mean_slowdowns(own.window.first.queues, own.window.last.queues)
        others = [other for other in group.state.groups if other not in own.groups]
        skipping, contention = [own], own.window.contention if others else 0.0
        # Their bursts decide each other's pace, which one period cannot stand in for, nor a mean load if heavy.
        if contention > LIGHT_CONTENTION and own.window.periods < 2:
            return False
        if contention > _HEAVY_CONTENTION and not own.is_self_averaging:
            rivals = _steady_loops_of(others)
            if rivals is None:
                return False
            skipping, contention = [own, *rivals], 0.0
        skipped = False
        while all(loops.under_way for loops in skipping) and all(spans := self._safe_spans(skipping, contention)):
            before, thaws = memory.reading(), [loops.skip(count) for loops, count in zip(skipping, spans)]
            skipped = True
            yield thaws[0]
            found = memory.mean_slowdowns(before, memory.reading())
            load_changed = own.moves_data and max(abs(a / b - 1) for a, b in zip(found, expected)) > _LOAD_TOLERANCE
            if load_changed or len(skipping) > 1:
                break
        return skipped

    def _safe_spans(self, skipping: list[_LinkedLoops], contention: float) -> list[int]:
        """Return how many spans each may skip now. This loop's own come first."""
        elapsed = self.group.clock + self.group.skipped
        horizon = min(loops.spans() * loops.cycles for loops in skipping)
        if len(skipping) > 1:  # their pace may drift as their bursts move against each other
            horizon = min(horizon, max(_JOINT_SHARE * elapsed, *(loops.cycles for loops in skipping)))
        if contention:  # the others may finish meanwhile
            horizon = min(horizon, max(skipping[0].cycles, BLIND_SHARE * elapsed / contention))
        return [min(loops.spans(), round(horizon / loops.cycles)) for loops in skipping]

    def _window(self) -> Window | None:
        """Return the latest window of complete periods, if the loop is steady over it."""
        marks, group = self.marks, self.group
        last = len(marks) - 1
        while last > 0 and not marks[last].is_complete(self.pipes):
            last -= 1
        long_body = self.body.size >= _SELF_AVERAGING_OPS
        contends = len(group.state.groups) > 1 and self.body.size < _SHORT_PERIOD_OPS
        fewest = 1 if long_body else 4 if contends else 2
        periods = max(fewest, 1 << max(last // 2, 1).bit_length() - 1)
        if last < periods or periods > self.left or not all(marks[last - periods].pipe_rows):
            return None
        first, middle = marks[last - periods], marks[last - periods // 2]
        if self.body.transfers and first.queues.time < group.state.last_departure:
            return None
        advances = self._advances(first, marks[last])
        cycles = max(advances)
        # A window in which the backlog of the queues grows is quicker than the loop can go on.
        if self.body.transfers and not marks[last].queues.is_settled_since(first.queues, cycles, _TIMING_TOLERANCE):
            return None
        if cycles - min(advances) > _TIMING_TOLERANCE * cycles:
            return None
        if (
            periods > 1
            and abs(2 * max(self._advances(first, middle)) - cycles)
            > (_DRIFT_TOLERANCE if long_body else _TIMING_TOLERANCE) * cycles
        ):
            return None
        if not others_are_idle(group, self.pipes):
            return None
        window = Window(first, marks[last], periods, cycles)
        # Cores that queue and are still drifting apart will get quicker.
        return None if window.contention > LIGHT_CONTENTION and group.memory.drifts_since(first.queues) else window

    def _advances(self, first: Mark, last: Mark) -> list[float]:
        skipped = last.skipped - first.skipped
        ends, counts = self.group.log.end, zip(self.pipes, first.pipe_rows, last.pipe_rows)
        return [last.time - first.time + skipped] + [
            ends[pipe.rows[b - 1]] - ends[pipe.rows[a - 1]] + skipped for pipe, a, b in counts
        ]

    def similar_windows(self, window: Window) -> int:
        """Return how many of the coming windows ask as much of memory as `window` did."""
        count = min(self.left, _LOOK_AHEAD * self.behind) // window.periods
        transfers = self.body.transfers * window.periods
        if not transfers or not count:
            return count
        demands, weights = self.group.demands, demand_weights(self.group)
        sample = (demands[window.first.transfer : window.last.transfer] @ weights).sum()
        coming = demands[self.next_transfer : self.next_transfer + count * transfers] @ weights
        excess = (coming.reshape(count, -1).sum(axis=1) - sample) / max(sample, window.cycles)
        outliers = np.flatnonzero(np.abs(excess) > _PERIOD_TOLERANCE)
        excess = excess[: outliers[0] if len(outliers) else count]
        fitting = np.flatnonzero(np.abs(np.cumsum(excess)) <= _DRIFT_TOLERANCE * np.arange(1, len(excess) + 1))
        return int(fitting[-1]) + 1 if len(fitting) else 0

    def linked_loops(self) -> _LinkedLoops | None:
        """Return this loop with those that answer its cross-core flags, if all are steady."""
        flags = self.body.cross_core
        mine = None if self.unrecorded else self._window()
        if not mine or not all(self._can_link(kind, flag) for kind, flag in flags):
            return None
        found = [(self, mine, Fraction(1))]
        for other in self.group.crossbar.teams[self.group.stand_in.unit] if flags else ():
            if other is not self.group and any(_concerns(flag, other) for _, flag in flags):
                matches = (self._match(mine, loop) for loop in reversed(other.loops))
                match = next(filter(None, matches), None)
                if match is None:
                    return None
                found.append(match)
        span = math.lcm(*(ratio.denominator for _, _, ratio in found))
        return _LinkedLoops([(loop, window, int(ratio * span)) for loop, window, ratio in found])

    def _can_link(self, kind: int, flag: CrossCoreFlag) -> bool:
        """Only the cube core knows all parties to a Matmul's messages, so it alone starts their skip."""
        if message_client(flag) is not None:
            return self.group.stand_in.kind is CoreKind.CUBE
        return kind == AWAIT or flag.mode == CUBE_AND_VECTORS

    def _match(self, mine: Window, other: "SteadyLoop") -> tuple["SteadyLoop", Window, Fraction] | None:
        """Pair this loop with one that answers its flags at the same pace."""
        opposite = other.group.stand_in.kind is not self.group.stand_in.kind
        answer = {SIGNAL: AWAIT, AWAIT: SIGNAL} if opposite else {SIGNAL: SIGNAL, AWAIT: AWAIT}
        flags = self.body.cross_core.items()
        asked = {(answer[kind], flag.id): count for (kind, flag), count in flags if _concerns(flag, other.group)}
        given = {(kind, flag.id): count for (kind, flag), count in other.body.cross_core.items()}
        ratios = (
            {Fraction(count, given[key]) for key, count in asked.items()} if asked.keys() == given.keys() else set()
        )
        window = len(ratios) == 1 and Fraction(1, 4) <= min(ratios) <= 4 and not other.unrecorded and other._window()
        if not window:
            return None
        ratio = ratios.pop() * mine.periods / window.periods
        return (other, window, ratio) if abs(window.cycles * ratio / mine.cycles - 1) < _DRIFT_TOLERANCE else None


def _concerns(flag: CrossCoreFlag, group: "CoreGroup") -> bool:
    return message_client(flag) in (None, group.stand_in.sub)


def _steady_loops_of(groups: list["CoreGroup"]) -> list[_LinkedLoops] | None:
    """Return loops by which all these groups can skip, or None if one of them has none."""
    chosen = []
    while groups:
        group = groups[0]
        found = [] if group.port.thaws_at > group.env.now else [loop.linked_loops() for loop in group.loops]
        best = max(filter(None, found), key=lambda loops: loops.spans() * loops.cycles, default=None)
        if best is None or best.window.periods < 2:
            return None
        chosen.append(best)
        groups = [other for other in groups if other not in best.groups]
    return chosen
