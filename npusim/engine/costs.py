"""What a transfer asks of its core's port, of L2 and of DRAM, from its shape, its address and what it finds in L2."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from npusim.engine.l2.model import L2Outcome
from npusim.hardware import Chip
from npusim.isa.op import BLOCK_BYTES, Memory, Op

# The columns of a table of demands, for one core. The first six are in cycles.
SOLO, LATENCY, PORT, L2, DRAM, DRAM_WAIT, MISSED_BYTES, DRAM_READ_BYTES, DRAM_WRITE_BYTES = range(9)
COLUMNS = 9

_MIX_WINDOWS = 64
_NEARBY_BYTES = 2**20  # cores are at about the same place while their progress differs by less


class TransferOps(NamedTuple):
    """What the memory model needs of a launch's transfer ops, with an entry for each."""

    allocation: np.ndarray
    offset: np.ndarray
    rows: np.ndarray
    burst: np.ndarray
    pitch: np.ndarray
    span: np.ndarray
    runs: np.ndarray  # rows that follow on from each other in memory count as one
    stride_gcd: np.ndarray
    write: np.ndarray
    through_ub: np.ndarray
    bypass: np.ndarray
    atomic: np.ndarray
    least_cycles: np.ndarray
    latency: np.ndarray
    port_rate: np.ndarray
    miss_rate: np.ndarray
    request_cycles: np.ndarray
    unaligned_row_cycles: np.ndarray


class Traffic(NamedTuple):
    """One entry for each transfer of each core."""

    op: np.ndarray  # a place in TransferOps
    address: np.ndarray  # within its allocation
    core: np.ndarray
    progress: np.ndarray  # bytes that the core has moved before it


class _LoneCosts(NamedTuple):
    """What an op costs at one alignment, whatever L2 holds and other cores do."""

    size: np.ndarray
    run_bytes: np.ndarray  # that follow on from each other in memory
    port_bytes: np.ndarray
    dram_bytes: np.ndarray  # if it misses
    requests: np.ndarray  # to L2
    row_cycles: np.ndarray  # to send the requests of its rows
    hit_cycles: np.ndarray
    miss_cycles: np.ndarray


def tabulate(ops: Iterable[Op], arrays: Sequence[tuple[int, int]], line_bytes: int) -> TransferOps:
    """`arrays` has the allocation, and the offset in it, of each array of the launch."""
    entries = [_entry(op, arrays, line_bytes) for op in ops]
    return TransferOps(**{name: np.array([entry[name] for entry in entries]) for name in TransferOps._fields})


def _entry(op: Op, arrays: Sequence[tuple[int, int]], line_bytes: int) -> dict[str, float]:
    access, route = op.moving, op.route
    assert access and route
    allocation, offset = arrays[access.base]
    dims = [(count, stride) for count, stride in access.dims if count > 1]
    even = len(dims) == 1 or (len(dims) == 2 and dims[0][1] == dims[1][0] * dims[1][1])
    pitch = dims[-1][1] if even else 0
    return dict(
        allocation=allocation,
        offset=offset + access.start,
        rows=access.bursts,
        burst=access.burst,
        pitch=pitch,
        span=access.span,
        runs=1 if pitch == access.burst else access.bursts,
        stride_gcd=math.gcd(line_bytes, *(stride for _, stride in dims)),
        write=access.write,
        through_ub=op.accesses[0].memory is Memory.UB,
        bypass=access.bypass_l2,
        atomic=route.atomic,
        least_cycles=op.busy,
        latency=op.latency,
        port_rate=route.path.bytes_per_cycle * route.rate_ratio,
        miss_rate=(route.path.miss_bytes_per_cycle or route.path.bytes_per_cycle) * route.miss_rate_ratio,
        request_cycles=route.request_cycles,
        unaligned_row_cycles=route.unaligned_row_cycles,
    )


def cost_table(chip: Chip, ops: TransferOps, traffic: Traffic, outcome: L2Outcome) -> np.ndarray:
    """Return [COLUMNS, transfers]."""
    line, dram = chip.l2.line_bytes, chip.dram
    # What does not depend on the cache is worked out once for each case: an op at one alignment.
    pair = traffic.op * np.intp(line) + traffic.address % line
    occurs = np.bincount(pair) > 0
    used, case = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[pair]
    cases = TransferOps(*(column[used // line] for column in ops))
    lone = _lone_costs(chip, cases, used % line)

    def each(by_case: np.ndarray) -> np.ndarray:
        return by_case.astype(np.float32).take(case)

    table = np.empty((COLUMNS, len(case)), np.float32)
    # A plain write allocates without fetching, so only reads and atomics wait for DRAM.
    waits = outcome.missed * each(~cases.write | cases.atomic)
    table[LATENCY] = each(cases.latency) + waits * dram.latency_cycles
    # Requests for one line are served in turn.
    table[LATENCY] += np.maximum(outcome.sharers - chip.l2.free_sharers, 0) * chip.l2.same_line_cycles

    contended = _contention(chip, ops, traffic, outcome.sharers)
    moving = each(lone.hit_cycles) + waits * each(lone.miss_cycles - lone.hit_cycles)
    moving = np.maximum(moving, each(lone.row_cycles) * contended)
    table[SOLO] = np.maximum(moving, table[LATENCY] / chip.dma.copies_in_flight)
    table[PORT] = each(cases.through_ub * lone.port_bytes / cases.port_rate / chip.dma.duplex_ratio)

    l2_weight = np.where(cases.write, chip.l2.write_cost_ratio, 1) + cases.atomic
    byte_cycles = lone.port_bytes * l2_weight / chip.bytes_per_cycle(chip.l2.bandwidth_gb_s)
    request_cycles = lone.requests * l2_weight / chip.bytes_per_cycle(chip.l2.requests_per_ns)
    table[L2] = np.maximum(each(byte_cycles), each(request_cycles) * contended)

    fetched = waits / outcome.sharers
    table[MISSED_BYTES] = fetched * each(lone.size)
    reads = table[DRAM_READ_BYTES] = fetched * each(lone.dram_bytes)
    writes = table[DRAM_WRITE_BYTES] = outcome.written_back + each(cases.write * cases.bypass * lone.dram_bytes)
    opening = 1 + dram.burst_overhead_bytes / np.maximum(lone.run_bytes, line / 2)
    cycles_per_byte = _dram_cycles_per_byte(chip, traffic.progress, lone.size.max(), reads, writes)
    table[DRAM] = (reads * each(opening) + writes) * cycles_per_byte
    blocking = lone.size * (dram.blocking_ratio / chip.bytes_per_cycle(dram.bandwidth_gb_s))
    table[DRAM_WAIT] = table[DRAM] + each(blocking)
    return table


def _lone_costs(chip: Chip, ops: TransferOps, misalignment: np.ndarray) -> _LoneCosts:
    line, sector = chip.l2.line_bytes, chip.dma.sector_bytes
    size = ops.rows * ops.burst
    runs = ops._replace(rows=ops.runs, burst=size // ops.runs, stride_gcd=np.where(ops.runs > 1, ops.stride_gcd, line))
    requests, port_bytes = _pieces(runs, misalignment, line), _pieces(runs, misalignment, sector) * sector
    # Rows whose pitch is a large power of two fall into few of L2's banks, and take turns there.
    period = chip.l2.bank_period_kib * 1024
    lines = (ops.runs - 1) * np.clip(ops.burst, sector, line) / line
    bank_cycles = lines * chip.l2.bank_busy_cycles * (ops.pitch > 0) * np.gcd(ops.pitch, period) / period
    row_cycles = _pieces(ops, misalignment, line) * ops.request_cycles
    hit_cycles = np.maximum.reduce([ops.least_cycles, port_bytes / ops.port_rate, row_cycles, bank_cycles])
    hit_cycles += ops.rows * _off_boundary(ops, misalignment, BLOCK_BYTES) * ops.unaligned_row_cycles
    overfetch = np.minimum(requests * line - size, size) * _off_boundary(runs, misalignment, sector)
    dram_bytes = size + overfetch * chip.dram.unaligned_overfetch_ratio
    miss_cycles = np.maximum(hit_cycles, dram_bytes / ops.miss_rate + requests * chip.dma.miss_request_cycles)
    return _LoneCosts(size, runs.burst, port_bytes, dram_bytes, requests, row_cycles, hit_cycles, miss_cycles)


def _pieces(ops: TransferOps, misalignment: np.ndarray, piece_bytes: int) -> np.ndarray:
    """Return how many aligned pieces the rows touch. Their starts are evenly spread over the multiples of a gcd."""
    step = np.gcd(ops.stride_gcd, piece_bytes)
    return np.asarray(ops.rows * ((misalignment % step + ops.burst - 1) // step * step / piece_bytes + 1))


def _off_boundary(ops: TransferOps, misalignment: np.ndarray, boundary: int) -> np.ndarray:
    """Return the share of rows that do not start on a multiple of `boundary`."""
    step = np.gcd(ops.stride_gcd, boundary)
    return np.asarray(1 - (misalignment % step == 0) * step / boundary)


def _contention(chip: Chip, ops: TransferOps, traffic: Traffic, sharers: np.ndarray) -> np.ndarray:
    """Return what other cores add to the cost of each transfer's requests at L2.

    A few cores that want the same lines soon drift apart, but many keep meeting. Short rows meet on any part
    of a line: most if the cores go in step, and less if they only pass the same place at about the same time.
    """
    l2, (op, address, core, progress) = chip.l2, traffic
    cost = 1 + l2.shared_tile_cost_ratio * np.log2(np.maximum(sharers / l2.free_sharers, 1))
    short = np.flatnonzero(((ops.burst < l2.line_bytes) & (ops.runs > 1))[op])
    if len(short):
        place = (ops.allocation[op[short]] << 40 | address[short]) * 1000003

        def crowd(moment: np.ndarray) -> np.ndarray:
            _, which, count = np.unique(place + moment, return_inverse=True, return_counts=True)
            if count.max() > l2.free_sharers:  # a core that comes back counts once
                visits = np.sort(which << 16 | core[short])
                count = np.bincount(visits[np.r_[True, visits[1:] != visits[:-1]]] >> 16)
            return np.asarray(np.maximum(count / l2.free_sharers, 1)[which])

        nearby = crowd(progress[short] // _NEARBY_BYTES)
        if nearby.max() > 1:
            cost[short] += l2.shared_line_cost_ratio * (1 - 1 / nearby)
            cost[short] += l2.in_step_cost_ratio * np.log2(crowd(progress[short]))
    return np.asarray(cost)


def _dram_cycles_per_byte(
    chip: Chip, progress: np.ndarray, largest_bytes: int, reads: np.ndarray, writes: np.ndarray
) -> np.ndarray:
    """The bus loses time when it turns round, most of all when reads and writes are evenly mixed."""
    window = (progress * (_MIX_WINDOWS / (progress.max() + largest_bytes))).astype(np.intp)
    read_sum, write_sum = np.bincount(window, reads), np.bincount(window, writes)
    mix = 2 * read_sum * write_sum / np.maximum(read_sum + write_sum, 1) ** 2
    by_window = (1 + chip.dram.turnaround_cost_ratio * mix) / chip.bytes_per_cycle(chip.dram.bandwidth_gb_s)
    return by_window.astype(np.float32).take(window)
