"""A finished launch as a load on a card's memory, so that it can run again without its instructions."""

from typing import NamedTuple

import simpy

from npusim.engine.costs import DRAM, DRAM_ROUNDS, L2, ROUND_TRIPS, ROUNDS, SOLO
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
    round_trips: float
    rounds: float
    dram_rounds: float

    @classmethod
    def of(cls, chip: Chip, schedule: Schedule) -> "MeanLoad":
        cycles = schedule.cycles
        # It is as sensitive to the queues as the launch's transfers are on average.
        columns = (ROUND_TRIPS, ROUNDS, DRAM_ROUNDS)
        by_cycle = [schedule.traffic(column) / max(schedule.traffic(SOLO), 1) for column in columns]

        def scaled(solo: float, work: float = 1) -> MeanLoad:
            l2, dram = schedule.traffic(L2) * work, schedule.traffic(DRAM) * work
            return cls(solo, l2, dram, *(solo * each for each in by_cycle))

        def alone(solo: float) -> float:
            env = simpy.Environment()
            env.run(scaled(solo)._transfer(MemorySystem(env, chip)))
            return float(env.now)

        # The memory system slows even a lone transfer, so look for the time at full speed that comes out right.
        low, high = 0.0, cycles
        for _ in range(_BISECTIONS):
            solo = (low + high) / 2
            taken = alone(solo)
            low, high = (low, solo) if taken > cycles else (solo, high)
        return scaled(solo * cycles / taken, cycles / taken)

    def occupy(self, memory: MemorySystem) -> Process:
        yield self._transfer(memory)

    def _transfer(self, memory: MemorySystem) -> simpy.Event:
        memory.start_cores(0)
        demands = self.solo, 0, self.l2, self.dram, self.round_trips, max(self.rounds, 1e-9), self.dram_rounds, 1
        moved = memory.env.event()
        memory.transfer(Port(1, 0.0), memory.env.now, demands, moved.succeed)
        return moved
