"""A time that a launch cannot beat, known from its trace before it is scheduled."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from npusim.engine.costs import DRAM, L2, SOLO
from npusim.engine.startup import StartUp
from npusim.engine.traffic import Demands
from npusim.hardware import Chip
from npusim.isa.op import WORK, Pipe
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.trace.traces import Trace


class CutoffExceeded(BaseException):
    """Abandons a run. It is no Exception, so that a workload's own handlers let it pass."""


class LowerBound:
    """Follows a device's launches, and raises CutoffExceeded once they must take longer than `cutoff_us`."""

    def __init__(self, device: Device, cutoff_us: float) -> None:
        self.time_us = 0.0
        self._device, self._cutoff_us = device, cutoff_us
        self._finished_cycles = 0.0
        self._first_start = math.inf  # on the device's clock; a run's time counts from here
        device.on_demands.append(self._before_launch)
        device.on_launch.append(self._after_launch)

    def _before_launch(self, traces: Sequence[Trace], start_up: StartUp, demands: Demands) -> None:
        chip, now = self._device.chip, self._device.env.now
        self._first_start = min(self._first_start, now)
        start = min(self._finished_cycles, now - self._first_start)
        self.time_us = max(self.time_us, (start + least_cycles(chip, traces, start_up, demands)) / chip.clock_mhz)
        if self.time_us > self._cutoff_us:
            raise CutoffExceeded

    def _after_launch(self, run: Run) -> None:
        # To read a queued launch's time would make the host wait for it. The clock alone says when the next starts.
        self._finished_cycles += math.inf if run.queued else run.schedule.cycles


def least_cycles(chip: Chip, traces: Sequence[Trace], start_up: StartUp, demands: Demands) -> float:
    """Return the start-up plus the work of the busiest pipe, of L2 or of DRAM, as if nothing ever waited."""
    same_instructions = defaultdict(list)
    for trace, table in zip(traces, demands):
        same_instructions[trace.body].append((trace, table))
    busiest_pipe = max(map(_busiest_pipe_cycles, same_instructions.values()))
    memory = max(sum(float(table[column].sum()) for table in demands) for column in (L2, DRAM))
    # The first cores start early, and the requests in flight are on their way before the queue has served them.
    cores = sum(len(trace.cores) for trace in traces)
    in_flight = cores * max(path.requests_in_flight or 0 for path in chip.paths.values()) * chip.l2.line_bytes
    memory -= start_up.spread_cycles + in_flight / chip.bytes_per_cycle(chip.dram.bandwidth_gb_s)
    return start_up.launch_cycles + start_up.core_cycles + max(busiest_pipe, memory)


def _busiest_pipe_cycles(traces: Sequence[tuple[Trace, np.ndarray]]) -> float:
    """The engine may give cores that run the same instructions their mean demands, so only the mean is certain."""
    works = [_work_of_all_cores(trace, table) for trace, table in traces]
    cores = sum(len(trace.cores) for trace, _ in traces)
    return max(sum(work[pipe] for work in works) for pipe in Pipe) / cores


def _work_of_all_cores(trace: Trace, demands: np.ndarray) -> dict[Pipe, float]:
    work = dict.fromkeys(Pipe, 0.0)
    for op, count in trace.body.counts.items():
        work[Pipe.S] += op.issue * count * len(trace.cores)
        if op.kind == WORK:
            work[op.pipe] += op.busy * count * len(trace.cores)
    alone = np.bincount(trace.transfer_numbers, demands[SOLO].sum(axis=1))
    for op, cycles in zip(trace.transfer_ops, alone.tolist()):
        work[op.pipe] += cycles
    return work
