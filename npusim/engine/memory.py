"""L2 and DRAM bandwidth as a fluid that transfers share. There is an event only when one starts or ends.

A transfer that is taken into a slightly earlier event keeps its own times; only its load comes or goes early.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import simpy
from simpy.events import NORMAL, EventPriority

from npusim.engine.contention import Queue
from npusim.hardware import Chip

_EPSILON = 1e-6
_PACE_TOLERANCE = 0.01  # transfers keep their pace until a round trip has changed by this share
_EARLY_SHARE = 0.1  # a transfer that starts or ends within this share of its length is dealt with in the same event
_MAX_SETTLING_STEPS = 12
_IDLE_SHARE = 0.15
_STEADY_HEADROOM = 3  # a steady load gives way only when round trips have grown by this factor


Moved = tuple[float, float, float]
"""A transfer's end on its port's clock, the latency after it, and its delay that was not due to DRAM."""


class BandwidthUse(NamedTuple):
    """Shares of the bandwidth that there is."""

    l2: float = 0.0
    dram: float = 0.0


class Reading(NamedTuple):
    """The state of the two queues at one time."""

    time: float
    wait_integrals: tuple[float, float]
    utilisations: tuple[float, float]
    waits: tuple[float, float]
    spread: float

    def is_settled_since(self, before: "Reading", cycles: float, tolerance: float) -> bool:
        """Whether the backlogs have stayed as they were, but for a share of the cycles or of the idle time in them."""
        return all(
            abs(self.spread * (used - was_used) + wait - waited) <= max(tolerance, _IDLE_SHARE * (1 - used)) * cycles
            for used, was_used, wait, waited in zip(self.utilisations, before.utilisations, self.waits, before.waits)
        )


@dataclass(eq=False, slots=True)
class Port:
    """A group of cores. Its own clock runs `offset` behind the device's, by the time that it has skipped."""

    cores: int
    offset: float
    thaws_at: float = 0.0
    alone_cycles: float = 0.0  # that its transfers so far would have taken if nothing queued
    queued_cycles: float = 0.0  # that the queues added
    last_flow: "_Flow | None" = None  # of its kernel


class _Flow:
    """A transfer of all the cores of a port. The first fields are its demands; see costs.py."""

    __slots__ = (
        "cycles", "dram", "dram_give", "dram_load", "dram_rounds", "end", "in_flight", "l2", "l2_delay",
        "l2_delay_rate", "l2_give", "l2_load", "latency", "left", "on_end", "port", "round_trips", "rounds", "since",
        "solo",
    )  # fmt: skip

    def __init__(self, port: Port, demands: Sequence[float], on_end: Callable[[Moved], object]) -> None:
        self.port, self.on_end = port, on_end
        self.solo, self.latency, l2, dram, self.round_trips, self.rounds, self.dram_rounds, self.in_flight = demands
        self.l2, self.dram = l2 * port.cores, dram * port.cores
        self.left = 1.0  # the share of it, as of `since`
        self.cycles = self.end = math.inf  # that all of it would take at its present pace, and when it will end
        self.since = self.l2_delay = self.l2_delay_rate = 0.0
        self.l2_load = self.dram_load = self.l2_give = self.dram_give = 0.0  # its part in the two queues


class _LateTimeout(simpy.Event):
    """Comes after all else that happens at its time, so that the pipes have asked for their next transfers by then."""

    def __init__(self, env: simpy.Environment, delay: float, callback: Callable[[simpy.Event], None]) -> None:
        self.env, self.callbacks, self._ok, self._value = env, [callback], True, None
        env.schedule(self, EventPriority(NORMAL + 1), delay)


class MemorySystem:
    """A transfer takes as long as its port needs, or as its round trips through the queues at L2 and DRAM do."""

    def __init__(self, env: simpy.Environment, chip: Chip) -> None:
        self.env = env
        self._l2 = Queue(chip.l2.bank_busy_cycles, chip.l2.queue_entries)
        self._dram = Queue(chip.dram.channel_busy_cycles, chip.l2.queue_entries)
        self._hit_cycles = chip.l2.read_latency_cycles + _EPSILON
        self._miss_cycles = self._hit_cycles + chip.dram.latency_cycles
        self._spread, self._drift_cycles = 0.0, chip.dram.drift_cycles
        self._active: list[_Flow] = []
        self._pending: list[tuple[float, int, _Flow]] = []
        self._steady: list[_Flow] = []
        self._order = itertools.count()
        self._updated_at = 0.0
        self._all_frozen, self._last_thaw = False, 0.0
        self._timer: simpy.Event | None = None
        self._timer_at = math.inf

    def transfer(
        self, port: Port, start: float, demands: Sequence[float], on_end: Callable[[Moved], object],
        is_last: bool = False,
    ) -> None:  # fmt: skip
        """Start at `start` on the port's clock, with the demands of one core."""
        flow = _Flow(port, demands, on_end)
        if is_last:
            port.last_flow = flow
        start += port.offset
        self._enqueue(start if start >= port.thaws_at else port.thaws_at, flow)
        if self._all_frozen and port.thaws_at <= self.env.now:
            self._arm(self.env.now)

    def start_cores(self, spread_cycles: float) -> None:
        """A launch starts its cores over this time. Nothing is left of a kernel that has ended."""
        self._advance(self.env.now)
        if self._active or self._pending or self._last_thaw > self.env.now:
            self._spread = max(self._spread, spread_cycles)
            return
        self._spread = spread_cycles
        self._l2.empty()
        self._dram.empty()

    def freeze(self, port: Port, cycles: float, use: BandwidthUse) -> simpy.Event:
        """Stop a port's clock, and let a steady load stand in for the loop iterations that it skips."""
        now = self.env.now
        self._advance(now)
        begin = max(now, port.thaws_at)
        port.offset += cycles
        port.thaws_at = begin + cycles
        self._last_thaw = max(self._last_thaw, port.thaws_at)
        held = [(now, flow) for flow in self._active if flow.port is port]
        for _, flow in held:
            self._stop(flow, now)
        held += [(start, flow) for start, _, flow in self._pending if flow.port is port]
        self._pending = sorted(entry for entry in self._pending if entry[2].port is not port)
        for start, flow in held:
            self._enqueue(start + cycles, flow)
        return self.env.process(self.steady_load(use, cycles, begin - now))

    def reading(self) -> Reading:
        l2, dram, elapsed = self._l2, self._dram, self.env.now - self._updated_at
        integrals = l2.wait_integral + l2.wait * elapsed, dram.wait_integral + dram.wait * elapsed
        return Reading(self.env.now, integrals, (l2.utilisation, dram.utilisation), (l2.wait, dram.wait), self._spread)

    def drifts_since(self, before: Reading) -> bool:
        return self._spread > before.spread and self._spread < self._drift_cycles

    def mean_slowdowns(self, before: Reading, after: Reading) -> tuple[float, float]:
        """Return by what factor the queues at L2 and at DRAM lengthened round trips between two readings."""
        elapsed = max(after.time - before.time, _EPSILON)
        l2, dram = ((late - early) / elapsed for early, late in zip(before.wait_integrals, after.wait_integrals))
        return 1 + l2 / self._hit_cycles, 1 + dram / self._miss_cycles

    def steady_load(self, use: BandwidthUse, cycles: float, delay: float = 0) -> Generator[simpy.Event, object, None]:
        """Take bandwidth for a fixed time, as a process."""
        if delay:
            yield self.env.timeout(delay)
        now, misses = self.env.now, float(use.dram > 0)
        rounds = 1 / (_STEADY_HEADROOM * (self._miss_cycles + self._l2.wait + self._dram.wait))
        demands = 1, 0, use.l2, use.dram, rounds * self._miss_cycles, rounds, rounds * misses, 1
        flow = _Flow(Port(1, 0.0), demands, id)
        self._advance(now)
        self._steady.append(flow)
        self._pace([flow], now)
        self._arm(now)
        yield self.env.timeout(cycles)
        self._advance(self.env.now)
        self._steady.remove(flow)
        self._withdraw(flow)
        self._arm(self.env.now)

    def _enqueue(self, start: float, flow: _Flow) -> None:
        heapq.heappush(self._pending, (start, next(self._order), flow))
        self._arm(start)

    def _arm(self, time: float) -> None:
        if time < self._timer_at:
            self._timer_at, delay = time, time - self.env.now
            self._timer = _LateTimeout(self.env, delay if delay > 0 else 0, self._on_timer)

    def _advance(self, now: float) -> None:
        """Account for the time since the last call. This comes before every change of the load."""
        elapsed = now - self._updated_at
        if elapsed > 0:
            self._updated_at = now
            for queue in (self._l2, self._dram):
                queue.wait_integral += queue.wait * elapsed
                if not self._all_frozen:
                    queue.advance(elapsed, self._spread)
            if self._active and self._spread < self._drift_cycles:
                self._drift(elapsed)

    def _drift(self, elapsed: float) -> None:
        """Cores leave a queue one after another, so they fall out of step by the time that they spend in it."""
        waits = self._l2.wait + self._dram.wait
        growth = min(elapsed * waits / (waits + self._hit_cycles), self._drift_cycles - self._spread)
        self._spread += growth
        for queue in (self._l2, self._dram):
            queue.backlog += growth * queue.utilisation  # so that only idle time from now on can be made up for

    def _stop(self, flow: _Flow, now: float) -> None:
        elapsed = now - flow.since
        flow.left -= elapsed / flow.cycles
        flow.l2_delay += elapsed * flow.l2_delay_rate
        flow.cycles, flow.l2_delay_rate = math.inf, 0.0
        self._active.remove(flow)
        self._withdraw(flow)

    def _withdraw(self, flow: _Flow) -> None:
        l2, dram = self._l2, self._dram
        if self._active or self._steady:
            l2.load, l2.give = l2.load - flow.l2_load, l2.give - flow.l2_give
            dram.load, dram.give = dram.load - flow.dram_load, dram.give - flow.dram_give
        else:  # rounding would pile up otherwise
            l2.load = l2.give = dram.load = dram.give = 0.0
        flow.l2_load = flow.dram_load = flow.l2_give = flow.dram_give = 0.0

    def _finish(self, flow: _Flow, now: float) -> Moved:
        """The last requests still have to pass the queues, as far as that has not stretched the transfer already."""
        l2, dram, rounds = self._l2, self._dram, flow.rounds
        misses = flow.dram_rounds / rounds
        queueing = l2.wait + dram.wait * misses
        stretch = flow.round_trips + rounds * queueing - flow.solo
        # A kernel's first requests went in at that pace too, so its last ones still have the whole queue ahead.
        if stretch > 0 and flow is not flow.port.last_flow:
            queueing -= stretch / rounds if rounds > 1 else stretch
        queueing += l2.straggling(flow.in_flight, 1.0) + dram.straggling(flow.in_flight, misses)
        port = flow.port
        port.alone_cycles += flow.solo + flow.latency
        port.queued_cycles += queueing + (stretch if stretch > 0 else 0)
        self._stop(flow, now)
        return now - port.offset, flow.latency + queueing, flow.l2_delay

    def _on_timer(self, timer: simpy.Event) -> None:
        if timer is not self._timer:
            return
        now, pending = self.env.now, self._pending
        due = now + _EPSILON + now * 1e-14
        self._timer, self._timer_at = None, -math.inf  # the next one is set at the end
        self._advance(now)
        # Their pipes start the next transfers before the bandwidth is shared out again.
        for flow in [flow for flow in self._active if flow.end - _EARLY_SHARE * flow.solo <= due]:
            flow.on_end(self._finish(flow, flow.end if flow.end > due else now))
        while pending and pending[0][0] - _EARLY_SHARE * pending[0][2].solo <= due:
            start, _, flow = heapq.heappop(pending)
            self._active.append(flow)
            self._pace([flow], start if start > due else now)
        # While every group skips, the queues stay as they are, so that the loops go on just where they stopped.
        self._all_frozen = bool(self._steady) and not self._active and all(f.port.thaws_at > now for *_, f in pending)
        self._timer_at = math.inf
        self._arm(self._next_event() if self._all_frozen else self._settle(now))

    def _next_event(self) -> float:
        first_end = math.inf
        for flow in self._active:
            if flow.end < first_end:
                first_end = flow.end
        pending = self._pending
        return pending[0][0] if pending and pending[0][0] < first_end else first_end

    def _settle(self, now: float) -> float:
        """Find the waits that hold until the next event, pace the transfers by them, and return its time."""
        l2, dram, spread = self._l2, self._dram, self._spread
        for _ in range(_MAX_SETTLING_STEPS):
            next_event = self._next_event()
            horizon = next_event - now if next_event < math.inf else 0.0
            dram_wait = dram.settle(spread, horizon)
            l2_wait = l2.settle(spread, horizon, dram.relief(dram_wait))  # L2 sees only what DRAM lets through
            hit = self._hit_cycles + l2.wait
            if abs(l2_wait - l2.wait) < _PACE_TOLERANCE * hit and abs(dram_wait - dram.wait) < _PACE_TOLERANCE * (
                self._miss_cycles + dram.wait
            ):
                return next_event
            l2.wait, dram.wait = l2_wait, dram_wait
            self._pace(self._active, now)
            if self._steady:
                self._pace(self._steady, now)
        return self._next_event()

    def _pace(self, flows: list[_Flow], now: float) -> None:
        """Set the speed of transfers by the present waits, and enter their load in the queues."""
        l2, dram = self._l2, self._dram
        l2_wait, dram_wait = l2.wait, dram.wait
        for flow in flows:
            elapsed, flow.since = now - flow.since, now
            flow.left -= elapsed / flow.cycles
            flow.l2_delay += elapsed * flow.l2_delay_rate
            past_dram = flow.round_trips + flow.dram_rounds * dram_wait
            cycles = past_dram + flow.rounds * l2_wait
            gives_way = cycles > flow.solo * (1 - _PACE_TOLERANCE)
            if cycles < flow.solo:
                cycles = flow.solo
            flow.cycles, flow.end = cycles, now + flow.left * cycles
            flow.l2_delay_rate = 1 - (past_dram if past_dram > flow.solo else flow.solo) / cycles
            l2_load, dram_load = flow.l2 / cycles, flow.dram / cycles
            l2_give = gives_way * l2_load * flow.rounds / cycles
            dram_give = gives_way * dram_load * flow.dram_rounds / cycles
            l2.load += l2_load - flow.l2_load
            l2.give += l2_give - flow.l2_give
            dram.load += dram_load - flow.dram_load
            dram.give += dram_give - flow.dram_give
            flow.l2_load, flow.dram_load, flow.l2_give, flow.dram_give = l2_load, dram_load, l2_give, dram_give
