"""The unit of the speed targets: the CPU time of bare SimPy on the instructions of a 4096^3 matmul.

115,200 instructions go through three dependent pipes, with one timeout each and no tracing, costing or memory
model. Dividing by it makes times from different machines comparable.
"""

import statistics
import time
from collections.abc import Iterator

import simpy

_PER_PIPE = 38_400
_CYCLES = (5, 3, 4)


def _pipe(
    env: simpy.Environment, cycles: int, inputs: list[simpy.Event], outputs: list[simpy.Event]
) -> Iterator[simpy.Event]:
    for number, output in enumerate(outputs):
        if inputs:
            yield inputs[number]
        yield env.timeout(cycles)
        output.succeed()


def _once() -> float:
    began = time.process_time()
    env = simpy.Environment()
    inputs: list[simpy.Event] = []
    for cycles in _CYCLES:
        outputs = [env.event() for _ in range(_PER_PIPE)]
        env.process(_pipe(env, cycles, inputs, outputs))
        inputs = outputs
    env.run()
    return time.process_time() - began


def yardstick() -> float:
    """Return one yardstick in CPU seconds, as the median of five runs."""
    return statistics.median(_once() for _ in range(5))
