"""Times a run's launches again under another cache state, and tells when that cannot change much."""

from collections.abc import Sequence

import numpy as np
import simpy

from npusim.engine import rehearsal
from npusim.engine.cores import ChipState
from npusim.engine.costs import DRAM, DRAM_ROUNDS, MISSED_BYTES, ROUNDS
from npusim.engine.l2.fast import FastL2
from npusim.engine.l2.model import L2Model
from npusim.engine.schedule import GroupSchedule, Schedule
from npusim.engine.startup import CodeCache, start_up
from npusim.engine.task import KernelTask, Prepared
from npusim.engine.traffic import LaunchTraffic
from npusim.hardware import Chip
from npusim.isa.op import Memory, Op, Pipe
from npusim.isa.traits import Trait
from npusim.result.execution import CacheState, Execution


def starting_l2(chip: Chip, cache: CacheState) -> L2Model:
    l2 = FastL2(chip)
    if cache == "steady":
        l2.fill_with_dirty_data()
    return l2


def cycles_with_cache(chip: Chip, executions: Sequence[Execution], cache: CacheState) -> float:
    """Return the time of the launches, one after another on a new device. Nothing is traced or computed again."""
    l2, code, warm, cycles = starting_l2(chip, cache), CodeCache(), cache == "warm", 0.0
    for each in executions:
        start = start_up(chip, each.traces, each.launch.program.argument_bytes, code.fetch(each.traces) or warm)
        traffic = LaunchTraffic(chip, l2, each.addresses, each.traces, warm)
        prepared, l2 = rehearsal.prepare(traffic, start, each.fold, each.shortcuts)
        cycles += _schedule(chip, each, prepared).cycles
    return cycles


def _schedule(chip: Chip, execution: Execution, prepared: Prepared) -> Schedule:
    state = ChipState(simpy.Environment(), chip)
    return KernelTask(state, execution.traces, lambda: prepared, execution.fold, execution.shortcuts).run_alone()


def most_saved_by_warm(chip: Chip, schedule: Schedule) -> float:
    """Return the cycles that a launch would save if each wait for DRAM that a warm L2 can end had held it up."""
    turning_share = min(1, chip.l2.size_bytes / max(schedule.traffic(MISSED_BYTES), 1))
    latency = max(_round_trips_to_dram(group) for group in schedule.groups) * chip.dram.latency_cycles
    cold_start = max(_cold_start_cycles(chip, group) for group in schedule.groups)
    computing = max(group.busy_cycles.get(pipe, 0) for group in schedule.groups for pipe in (Pipe.M, Pipe.V))
    return min(turning_share * (schedule.traffic(DRAM) + latency) + cold_start, schedule.cycles - computing)


def most_lost_to_dirty_data(chip: Chip, execution: Execution, schedule: Schedule) -> float:
    """Return the cycles that a launch would lose if it waited in full for each dirty line that it pushes out."""
    allocations = {address.allocation for address in execution.addresses}
    pushed_bytes = min(chip.l2.size_bytes, sum(allocation.size_bytes for allocation in allocations))
    at_dram = pushed_bytes * (1 + chip.dram.turnaround_cost_ratio) / chip.bytes_per_cycle(chip.dram.bandwidth_gb_s)
    written_bytes, round_trips = 0.0, 0.0
    for group in schedule.groups:
        stores = group.rows_where(_writes_global_memory) * group.weight
        written_bytes += float(group.by_row("size_bytes") @ stores) * len(group.cores)
        round_trips = max(round_trips, float(np.maximum(group.demands[:, ROUNDS], 1) @ stores))
    pushing_share = min(1, pushed_bytes / max(written_bytes, 1))
    return at_dram + pushing_share * round_trips * chip.dram.write_latency_cycles


def _round_trips_to_dram(group: GroupSchedule) -> float:
    """A transfer too small to fill a round of requests still waits for one."""
    rounds = np.clip(group.demands[:, ROUNDS], 1e-9, 1)
    return float((group.demands[:, DRAM_ROUNDS] / rounds) @ group.weight)


def _cold_start_cycles(chip: Chip, group: GroupSchedule) -> float:
    awaiting_code = group.by_row("busy") * group.rows_where(lambda op: Trait.AWAITS_CODE in op.traits)
    return float((awaiting_code + group.by_row("data_misses") * chip.scalar.cold_miss_cycles) @ group.weight)


def _writes_global_memory(op: Op) -> bool:
    return op.moving is not None and op.moving.write and op.moving.memory is Memory.GM
