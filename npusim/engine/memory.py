"""L2 and DRAM bandwidth as a fluid that transfers share. There is an event only when one starts or ends."""

import heapq
import itertools
import math
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple

import simpy

from npusim.hardware import Chip

_EPSILON = 1e-6
_RATE_TOLERANCE = 0.01  # transfers keep their pace until the load has changed by this share


class BandwidthDemand(NamedTuple):
    """Bandwidth asked for, as shares of what there is; it can pass one."""

    l2: float = 0.0
    dram: float = 0.0
    dram_waiting: float = 0.0  # `dram`, weighted by how far a queue at DRAM holds the transfer up


@dataclass(eq=False, slots=True)
class Port:
    """A group of cores. Its own clock runs `offset` behind the device's, by the time that it has skipped."""

    cores: int
    offset: float
    thaws_at: float = 0.0
    flows: list["_Flow"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class _Flow:
    port: Port
    event: simpy.Event
    left: float  # cycles at full speed, as of `since`
    own: float  # its share of its own core's port, which loads and stores have in common
    l2: float
    dram: float
    exposure: float  # to a queue at DRAM
    since: float = 0.0
    end: float = math.inf
    slowdown: float = math.inf
    l2_delay: float = 0.0
    l2_delay_rate: float = 0.0
    dram_share: float = 1.0

    def advance(self, now: float) -> None:
        elapsed, self.since = now - self.since, now
        self.left -= elapsed / self.slowdown
        self.l2_delay += elapsed * self.l2_delay_rate


class MemorySystem:
    """A transfer takes its time alone, stretched as the load on L2 and on DRAM nears and passes capacity."""

    def __init__(self, env: simpy.Environment, chip: Chip) -> None:
        self.env = env
        self._l2_exponent, self._dram_exponent = chip.l2.saturation_exponent, chip.dram.saturation_exponent
        self._active: list[_Flow] = []
        self._pending: list[tuple[float, int, _Flow]] = []
        self._steady: list[BandwidthDemand] = []
        self._order = itertools.count()
        self._updated_at = 0.0
        self._by_l2, self._queueing = 1.0, 0.0
        self._rated_for = (0.0, 0.0, 0.0)
        self._changed: list[Port] = []
        self._l2_load = self._dram_load = self._dram_waiting = self._l2_integral = self._dram_integral = 0.0
        self._drift_cycles, self._drift_recovery = chip.dram.drift_cycles, chip.dram.drift_recovery_ratio
        self._drift_limit = chip.dram.drift_limit_ratio
        self.slack: float | None = None  # idle DRAM time that drifting cores would have used; None before any queue
        self._timer: simpy.Event | None = None
        self._timer_at = math.inf
        self._first_end = math.inf  # no active transfer ends before it

    def transfer(
        self, port: Port, start: float, solo: float, own: float, l2: float, dram: float, dram_wait: float
    ) -> simpy.Event:
        """Start at `start` on the port's clock, with demands in cycles of each resource, per core.

        The event gives the end on that clock, the delay due to L2, and the share of DRAM work that queued.
        """
        flow = _Flow(
            port, self.env.event(), solo, own / solo, l2 * port.cores / solo, dram * port.cores / solo, dram_wait / solo
        )
        start += port.offset
        self._enqueue(start if start >= port.thaws_at else port.thaws_at, flow)
        return flow.event

    def align_cores(self) -> None:
        """A launch starts its cores together."""
        self._advance(self.env.now)
        self.slack = None

    def freeze(self, port: Port, cycles: float, load: BandwidthDemand) -> simpy.Event:
        """Stop a port's clock, and let a steady load stand in for the loop iterations that it skips."""
        now = self.env.now
        self._advance(now)
        begin = max(now, port.thaws_at)
        port.offset += cycles
        port.thaws_at = begin + cycles
        held = [(now, flow) for flow in port.flows]
        for _, flow in held:
            self._stop(flow, now)
        held += [(start, flow) for start, _, flow in self._pending if flow.port is port]
        self._pending = sorted(entry for entry in self._pending if entry[2].port is not port)
        for start, flow in held:
            self._enqueue(start + cycles, flow)
        self._arm(now)
        return self.env.process(self.steady_load(load, cycles, begin - now))

    def steady_load(
        self, load: BandwidthDemand, cycles: float, delay: float = 0.0
    ) -> Generator[simpy.Event, object, None]:
        """Take bandwidth for a fixed time, as a process."""
        if delay:
            yield self.env.timeout(delay)
        self._steady.append(load)
        self._add_steady_load(*load)
        yield self.env.timeout(cycles)
        self._steady.remove(load)
        self._add_steady_load(-load.l2, -load.dram, -load.dram_waiting)

    def load_integrals(self) -> tuple[float, float, float]:
        """Return the time, and the load on L2 and on DRAM summed over time."""
        elapsed = self.env.now - self._updated_at
        return (
            self.env.now,
            self._l2_integral + self._l2_load * elapsed,
            self._dram_integral + self._dram_load * elapsed,
        )

    def mean_slowdowns(self, before: tuple[float, ...], after: tuple[float, ...]) -> tuple[float, float]:
        """Return what the mean load between two readings of `load_integrals` does to L2 and to DRAM."""
        elapsed = max(after[0] - before[0], _EPSILON)
        l2, dram = (max(after[i] - before[i], 0) / elapsed for i in (1, 2))
        return _saturation(l2, self._l2_exponent), _saturation(dram, self._dram_exponent)

    def _enqueue(self, start: float, flow: _Flow) -> None:
        heapq.heappush(self._pending, (start, next(self._order), flow))
        self._arm(start)

    def _arm(self, time: float) -> None:
        if time < self._timer_at:
            self._timer_at, delay = time, time - self.env.now
            self._timer = self.env.timeout(delay if delay > 0 else 0)
            self._timer.callbacks.append(self._on_timer)

    def _advance(self, now: float) -> None:
        """Account for the time since the last call. This comes before every change of the load."""
        elapsed = now - self._updated_at
        if elapsed > 0:
            self._updated_at = now
            self._l2_integral += self._l2_load * elapsed
            self._dram_integral += self._dram_load * elapsed
            if self.slack is not None and self._dram_load < 1:
                idle = (1 - self._dram_load) * elapsed * self._drift_recovery
                self.slack = min(self.slack + idle, self._drift_cycles)

    def _add_load(self, l2: float, dram: float, waiting: float) -> None:
        self._l2_load += l2
        self._dram_load += dram
        self._dram_waiting += waiting

    def _add_steady_load(self, l2: float, dram: float, waiting: float) -> None:
        self._advance(self.env.now)
        self._add_load(l2, dram, waiting)
        self._arm(self.env.now)

    def _start(self, flow: _Flow) -> None:
        self._active.append(flow)
        flow.port.flows.append(flow)
        self._changed.append(flow.port)
        self._add_load(flow.l2, flow.dram, flow.dram * flow.exposure)

    def _stop(self, flow: _Flow, now: float) -> None:
        flow.advance(now)
        flow.slowdown, flow.l2_delay_rate = math.inf, 0.0
        self._active.remove(flow)
        flow.port.flows.remove(flow)
        self._changed.append(flow.port)
        self._add_load(-flow.l2, -flow.dram, -flow.dram * flow.exposure)

    def _on_timer(self, timer: simpy.Event) -> None:
        if timer is not self._timer:
            return
        now, pending = self.env.now, self._pending
        due = now + _EPSILON + now * 1e-14
        self._timer, self._timer_at = None, math.inf
        self._advance(now)
        if self._first_end <= due and (ended := [flow for flow in self._active if flow.end <= due]):
            for flow in ended:
                self._stop(flow, now)
                flow.event.succeed((now - flow.port.offset, flow.l2_delay, flow.dram_share))
            # Let their pipes start the next transfers before the bandwidth is shared out again.
            self._first_end = math.inf
            self._arm(now)
            return
        started = []
        while pending and pending[0][0] <= due:
            started.append(heapq.heappop(pending)[2])
        if self.slack and started:
            self._use_slack(started)
        for flow in started:
            self._start(flow)
        self._share(now)
        first_end = math.inf
        for flow in self._active:
            if flow.end < first_end:
                first_end = flow.end
        self._first_end = first_end
        self._arm(pending[0][0] if pending and pending[0][0] < first_end else first_end)

    def _use_slack(self, started: list[_Flow]) -> None:
        """Real cores that queue at DRAM drift apart, so that one loads while another computes.

        Simulated cores stay in step, and would leave DRAM idle together. That idle time is credited to the
        transfers that follow, for as much as they overload it.
        """
        load = self._dram_load + sum([flow.dram for flow in started])
        if load <= 1:
            return
        fresh = [flow for flow in started if flow.dram_share == 1]
        work = sum([flow.dram * flow.left for flow in fresh])
        if work and self.slack:
            credited = min(self.slack / work, 1 - 1 / load, self._drift_limit)
            self.slack -= credited * work
            for flow in fresh:
                flow.dram_share = share = 1 - credited
                flow.dram, flow.exposure = flow.dram * share, flow.exposure * share

    def _share(self, now: float) -> None:
        """Set the pace of the transfers whose port has changed, or of all if the load has."""
        l2, dram, waiting = self._rated_for
        by_l2, queueing = self._by_l2, self._queueing
        if (
            abs(self._l2_load - l2) > _RATE_TOLERANCE * l2
            or abs(self._dram_load - dram) > _RATE_TOLERANCE * (dram if dram > 0.5 else 1)
            or abs(self._dram_waiting - waiting) > _RATE_TOLERANCE * (waiting if dram > 0.5 else 1)
        ):
            self._find_slowdowns()
        if by_l2 != self._by_l2 or queueing != self._queueing:
            self._set_pace(self._active, now)
        else:
            for port in self._changed:
                self._set_pace(port.flows, now)
        self._changed.clear()

    def _set_pace(self, flows: list[_Flow], now: float) -> None:
        by_l2, queueing = self._by_l2, self._queueing
        for flow in flows:
            flow.advance(now)
            by_dram = queueing * flow.exposure
            slowdown = by_l2 + by_dram
            if len(flow.port.flows) > 1:
                crowding = 0.0
                for neighbour in flow.port.flows:
                    crowding += neighbour.own / (by_l2 + queueing * neighbour.exposure)
                if crowding > 1:
                    slowdown *= crowding
            flow.slowdown = slowdown
            flow.l2_delay_rate = 1 - (1 + by_dram) / slowdown
            flow.end = now + flow.left * slowdown

    def _find_slowdowns(self) -> None:
        if not self._active and not self._steady:
            self._l2_load = self._dram_load = self._dram_waiting = 0.0  # rounding would pile up otherwise
        l2, dram, waiting = max(self._l2_load, 0), max(self._dram_load, 0), max(self._dram_waiting, 0)
        self._rated_for = (l2, dram, waiting)
        if dram > 1 and self.slack is None:
            self.slack = 0.0
        # The tighter limit comes first, and the other sees only what gets past it.
        exponent = self._dram_exponent
        reaching_l2 = l2 if l2 >= dram else l2 / _saturation(dram, exponent) * _saturation(l2, exponent)
        by_l2 = _saturation(reaching_l2, self._l2_exponent)
        queueing = by_l2 * (_saturation(dram / by_l2, exponent) - 1) * dram / waiting if waiting > _EPSILON else 0.0
        # Flows that mostly hit are slowed less than the mean, which must not let DRAM pass its peak.
        for _ in range(4 if dram > by_l2 else 0):
            served = self._dram_served(by_l2, queueing)
            if served <= 1.001:
                break
            queueing *= served**1.5
        self._by_l2, self._queueing = by_l2, queueing

    def _dram_served(self, by_l2: float, queueing: float) -> float:
        by_flows = by_steady_loads = 0.0
        for flow in self._active:
            by_flows += flow.dram / (by_l2 + queueing * flow.exposure)
        for _, dram, waiting in self._steady:
            if dram:
                by_steady_loads += dram / (by_l2 + queueing * waiting / dram)
        return by_flows + by_steady_loads


def _saturation(load: float, exponent: float) -> float:
    """A slowdown of one at no load that bends, more sharply for a larger exponent, into the load itself."""
    return float((1 + load**exponent) ** (1 / exponent))
