"""Links as SimPy resources, and work that loads a card's memory without being simulated in detail."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import simpy

from npusim.engine.costs import DRAM, DRAM_WAIT, L2, SOLO
from npusim.engine.memory import Load, MemorySystem, Port
from npusim.engine.pipes import Process
from npusim.engine.schedule import Schedule
from npusim.hardware import Chip

_BISECTIONS = 6


class Links:
    """A link carries one transfer at a time, in the order of arrival. Each direction is a link of its own."""

    def __init__(self, env: simpy.Environment, chip: Chip) -> None:
        self.env = env
        self._l2_rate = chip.bytes_per_cycle(chip.l2.bandwidth_gb_s)
        self._dram_rate = chip.bytes_per_cycle(chip.dram.bandwidth_gb_s)
        self._exposure = 1 / chip.cores.ai_cores  # to a queue at DRAM: that of one core among all
        self._resources: dict[Hashable, simpy.Resource] = {}

    def carry(self, links: Sequence[Hashable], cycles: float, traffic: Iterable[tuple[MemorySystem, float]]) -> Process:
        """Hold `links`, outgoing ones first, while each memory system of `traffic` moves its bytes."""
        held = []
        for link in links:
            if link not in self._resources:
                self._resources[link] = simpy.Resource(self.env)
            held.append(self._resources[link].request())
            yield held[-1]
        for memory, size_bytes in traffic:
            if cycles and size_bytes:
                dram = min(size_bytes / cycles / self._dram_rate, 1)
                load = Load(size_bytes / cycles / self._l2_rate, dram, dram * self._exposure)
                self.env.process(memory.steady_load(load, cycles))
        yield self.env.timeout(cycles)
        for request in held:
            request.resource.release(request)


class Footprint(NamedTuple):
    """A finished launch as one long transfer, which takes the launch's own time if it has the memory to itself."""

    solo: float
    l2: float
    dram: float
    exposure: float  # to a queue at DRAM

    @classmethod
    def of(cls, chip: Chip, schedule: Schedule) -> "Footprint":
        cycles = schedule.cycles
        l2, dram = schedule.traffic(L2), schedule.traffic(DRAM)
        exposure = schedule.traffic(DRAM_WAIT) / max(schedule.traffic(SOLO), 1)

        def alone(solo: float) -> float:
            memory = MemorySystem(simpy.Environment(), chip)
            memory.env.run(cls(solo, l2, dram, exposure).occupy(memory))
            return float(memory.env.now)

        # The memory system slows even a lone transfer, so look for the time at full speed that comes out right.
        low, high = 0.0, cycles
        for _ in range(_BISECTIONS):
            solo = (low + high) / 2
            taken = alone(solo)
            low, high = (low, solo) if taken > cycles else (solo, high)
        return cls(solo * cycles / taken, l2 * cycles / taken, dram * cycles / taken, exposure)

    def occupy(self, memory: MemorySystem) -> simpy.Event:
        memory.align_cores()
        waiting = self.solo * self.exposure
        return memory.transfer(Port(1, 0.0), memory.env.now, self.solo, 0.0, self.l2, self.dram, waiting)
