"""Bytes moved, buffers filled and the place on the roofline."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from npusim.engine.costs import DRAM_READ_BYTES, DRAM_WRITE_BYTES, MISSED_BYTES
from npusim.engine.schedule import GroupSchedule, Schedule
from npusim.hardware import Chip
from npusim.isa.op import TRANSFER, CoreKind, Memory, Op, Pipe

_MAX_SEGMENTS = 128  # into which a buffer is cut to follow its contents


def op_counts(schedule: Schedule) -> Counter[Op]:
    """Return how often each op runs, over all cores."""
    counts: Counter[Op] = Counter()
    for group in schedule.groups:
        per_core = np.bincount(group.op_numbers + 1, group.weight)[1:]
        counts.update({op: int(count) * len(group.cores) for op, count in zip(group.ops, per_core)})
    return counts


def _route(op: Op) -> str | None:
    """Name the path of a copy. Global memory is reached through L2."""
    if op.pipe in (Pipe.S, Pipe.M) or op.flops:
        return None
    accesses = (*op.accesses, op.moving) if op.moving else op.accesses
    source = next((access.memory for access in accesses if not access.write), None)
    target = next((access.memory for access in accesses if access.write), None)
    if op.kind == TRANSFER and op.moving:
        source, target = (source, Memory.GM) if op.moving.write else (Memory.GM, target)
    return f"{source} to {target}" if source and target and source is not target else None


def dram_bytes(schedule: Schedule) -> float:
    return schedule.traffic(DRAM_READ_BYTES) + schedule.traffic(DRAM_WRITE_BYTES)


def bytes_moved(schedule: Schedule) -> dict[str, float]:
    moved: dict[str, float] = defaultdict(float)
    moved["DRAM reads"], moved["DRAM writes"] = schedule.traffic(DRAM_READ_BYTES), schedule.traffic(DRAM_WRITE_BYTES)
    for op, count in op_counts(schedule).items():
        if route := _route(op):
            moved[route] += count * transferred_bytes(op, op.size_bytes)
    return dict(moved)


def transferred_bytes(op: Op, otherwise: int = 0) -> int:
    """Return the bytes that an op moves to or from global memory."""
    return op.moving.size_bytes if op.kind == TRANSFER and op.moving else otherwise


def transferred_by_row(group: GroupSchedule) -> np.ndarray:
    return np.asarray(np.array([*map(transferred_bytes, group.ops), 0])[group.op_numbers])


def l2_hit_rate(schedule: Schedule) -> float | None:
    """Return the share of the bytes read from global memory that did not have to come from DRAM."""
    counts = op_counts(schedule)
    read = sum(n * transferred_bytes(op) for op, n in counts.items() if op.moving and _fetches(op))
    return max(1 - schedule.traffic(MISSED_BYTES) / read, 0) if read else None


def _fetches(op: Op) -> bool:
    return bool(op.moving and not op.moving.write) or bool(op.route and op.route.atomic)


def peak_buffer_bytes(schedule: Schedule) -> dict[Memory, int]:
    """Return, for each buffer, the end of the highest tensor that any core uses."""
    peaks: dict[Memory, int] = defaultdict(int)
    for op in {op for group in schedule.groups for op in group.ops}:
        for access in (*op.accesses, op.moving):
            if access and access.memory is not Memory.GM:
                peaks[access.memory] = max(peaks[access.memory], access.end)
    return {memory: peaks[memory] for memory in Memory if memory in peaks}


def live_spans(group: GroupSchedule, memory: Memory) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Follow each part of a buffer from a write to the last use of what was written.

    Return each part's bytes, the rows that touch it, and the cycles by which each prolongs its life.
    """
    spans = [
        (number, access.start, access.start + access.span, access.write)
        for number, op in enumerate(group.ops)
        for access in op.accesses
        if access.memory is memory
    ]
    if not spans:
        return []
    numbers, starts, stops, writes = map(np.array, zip(*spans))
    edges = np.unique(np.r_[starts, stops])
    if len(edges) > _MAX_SEGMENTS:
        edges = edges[np.linspace(0, len(edges) - 1, _MAX_SEGMENTS).astype(int)]
    parts = []
    for low, high in itertools.pairwise(edges):
        inside = (starts < high) & (stops > low)
        touches, reads = np.zeros((2, len(group.ops) + 1), bool)
        touches[numbers[inside]], reads[numbers[inside & ~writes]] = True, True
        rows = np.flatnonzero(touches[group.op_numbers])
        if len(rows):
            start, done = group.own_times[rows, 1], np.maximum.accumulate(group.own_times[rows, 3])
            before, reading = np.r_[start[0], done[:-1]], reads[group.op_numbers[rows]]
            parts.append((int(high - low), rows, done - np.where(reading, before, np.maximum(start, before))))
    return parts


class Roofline(NamedTuple):
    """For the unit that does most of the arithmetic. Its peak is for the run's own mix of types."""

    unit: str
    flops_per_byte: float  # of DRAM traffic; infinite without any
    tflops: float
    peak_tflops: float
    dram_gb_s: float

    @property
    def roof_tflops(self) -> float:
        return min(self.peak_tflops, self.flops_per_byte * self.dram_gb_s / 1e3)


def vector_units(chip: Chip, schedule: Schedule) -> int:
    """Return how many make up the peak. A 310P's vector-only cores count for a run that uses any."""
    uses_extra = chip.coupled and any(group.cores[0].kind is CoreKind.VECTOR for group in schedule.groups)
    return chip.vector_cores + uses_extra * chip.cores.extra_vector_cores


def roofline(chip: Chip, schedule: Schedule) -> Roofline | None:
    """Return None for a run that does no arithmetic."""
    counts, units = op_counts(schedule), []
    for name, pipe, cores in (("cube", Pipe.M, chip.cube_cores), ("vector", Pipe.V, vector_units(chip, schedule))):
        cycles = sum(op.peak_cycles * count for op, count in counts.items() if op.pipe is pipe) / cores
        units.append((cycles, name, sum(op.flops * count for op, count in counts.items() if op.pipe is pipe)))
    cycles, name, flops = max(units)
    if not cycles:
        return None
    moved, scale = dram_bytes(schedule), flops * chip.clock_mhz / 1e6
    intensity = flops / moved if moved else np.inf
    return Roofline(name, intensity, scale / schedule.cycles, scale / cycles, chip.dram.bandwidth_gb_s)
