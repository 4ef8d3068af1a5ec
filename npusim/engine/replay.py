"""A finished launch as a load on a card's memory, so that it can run again without its instructions."""

from typing import NamedTuple

import simpy

from npusim.engine.costs import DRAM, DRAM_WAIT, L2, SOLO
from npusim.engine.memory import MemorySystem, Port
from npusim.engine.pipes import Process
from npusim.engine.schedule import Schedule
from npusim.hardware import Chip

_BISECTIONS = 6


class MeanLoad(NamedTuple):
    """One long transfer, which takes the launch's own time if it has the memory to itself."""

    solo: float
    l2: float
    dram: float
    exposure: float  # to a queue at DRAM

    @classmethod
    def of(cls, chip: Chip, schedule: Schedule) -> "MeanLoad":
        cycles = schedule.cycles
        l2, dram = schedule.traffic(L2), schedule.traffic(DRAM)
        exposure = schedule.traffic(DRAM_WAIT) / max(schedule.traffic(SOLO), 1)

        def alone(solo: float) -> float:
            env = simpy.Environment()
            env.run(cls(solo, l2, dram, exposure)._transfer(MemorySystem(env, chip)))
            return float(env.now)

        # The memory system slows even a lone transfer, so look for the time at full speed that comes out right.
        low, high = 0.0, cycles
        for _ in range(_BISECTIONS):
            solo = (low + high) / 2
            taken = alone(solo)
            low, high = (low, solo) if taken > cycles else (solo, high)
        return cls(solo * cycles / taken, l2 * cycles / taken, dram * cycles / taken, exposure)

    def occupy(self, memory: MemorySystem) -> Process:
        yield self._transfer(memory)

    def _transfer(self, memory: MemorySystem) -> simpy.Event:
        memory.align_cores()
        waiting = self.solo * self.exposure
        return memory.transfer(Port(1, 0.0), memory.env.now, self.solo, 0.0, self.l2, self.dram, waiting)
