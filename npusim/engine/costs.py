"""What a transfer asks of its core's port, of L2 and of DRAM, from its shape, its address and what it finds in L2."""

import math
from typing import Any, NamedTuple

import numpy as np

from npusim.engine.cache import Outcome
from npusim.hardware import Chip
from npusim.isa.op import BLOCK_BYTES, Memory, Op

# The columns of a table of demands, for one core. The first six are in cycles.
SOLO, LATENCY, PORT, L2, DRAM, DRAM_WAIT, MISSED_BYTES, DRAM_READ_BYTES, DRAM_WRITE_BYTES = range(9)
COLUMNS = 9

_MIX_WINDOWS = 64
_NEARBY_BYTES = 2**20  # cores are at about the same place while their progress differs by less


class Kind(NamedTuple):
    """What the memory model needs of a transfer op. In a table, each field is an array."""

    allocation: Any
    offset: Any
    rows: Any
    burst: Any
    pitch: Any
    span: Any
    runs: Any  # rows that follow on from each other in memory count as one
    stride_gcd: Any
    write: Any
    through_ub: Any
    bypass: Any
    atomic: Any
    least_cycles: Any
    latency: Any
    port_rate: Any
    miss_rate: Any
    request_cycles: Any
    unaligned_row_cycles: Any


class Traffic(NamedTuple):
    """One entry for each transfer of each core."""

    kind: np.ndarray
    address: np.ndarray  # within its allocation
    core: np.ndarray
    progress: np.ndarray  # bytes that the core has moved before it


def kind_of(op: Op, allocation: int, offset: int, line_bytes: int) -> Kind:
    access: Any = op.moving
    route: Any = op.route
    dims = [(count, stride) for count, stride in access.dims if count > 1]
    even = len(dims) == 1 or (len(dims) == 2 and dims[0][1] == dims[1][0] * dims[1][1])
    pitch = dims[-1][1] if even else 0
    return Kind(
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


def _contention(chip: Chip, kinds: Kind, traffic: Traffic, sharers: np.ndarray) -> np.ndarray:
    """Return what other cores add to the cost of each transfer's requests at L2.

    A few cores that want the same lines soon drift apart, but many keep meeting. Short rows meet on any part
    of a line: most if the cores go in step, and less if they only pass the same place at about the same time.
    """
    l2, (kind, address, core, progress) = chip.l2, traffic
    cost = 1 + l2.shared_tile_cost_ratio * np.log2(np.maximum(sharers / l2.free_sharers, 1))
    short = np.flatnonzero(((kinds.burst < l2.line_bytes) & (kinds.runs > 1))[kind])
    if len(short):
        place = (kinds.allocation[kind[short]] << 40 | address[short]) * 1000003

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


def _pieces(kinds: Kind, misalignment: np.ndarray, piece_bytes: int) -> np.ndarray:
    """Return how many aligned pieces the rows touch. Their starts are evenly spread over the multiples of a gcd."""
    step = np.gcd(kinds.stride_gcd, piece_bytes)
    return np.asarray(kinds.rows * ((misalignment % step + kinds.burst - 1) // step * step / piece_bytes + 1))


def _off_boundary(kinds: Kind, misalignment: np.ndarray, boundary: int) -> np.ndarray:
    """Return the share of rows that do not start on a multiple of `boundary`."""
    step = np.gcd(kinds.stride_gcd, boundary)
    return np.asarray(1 - (misalignment % step == 0) * step / boundary)


def cost_table(chip: Chip, kinds: Kind, traffic: Traffic, outcome: Outcome) -> np.ndarray:
    """Return [COLUMNS, transfers]."""
    (kind, address, _, progress), (missed, sharers, written_back) = traffic, outcome
    line, sector, dram = chip.l2.line_bytes, chip.dma.sector_bytes, chip.dram
    # What does not depend on the cache is worked out once for each op and alignment.
    pair = kind * np.intp(line) + address % line
    occurs = np.bincount(pair) > 0
    used, case = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[pair]
    k, misalignment = Kind(*(column[used // line] for column in kinds)), used % line
    size = k.rows * k.burst
    run = k._replace(rows=k.runs, burst=size // k.runs, stride_gcd=np.where(k.runs > 1, k.stride_gcd, line))
    requests, port_bytes = _pieces(run, misalignment, line), _pieces(run, misalignment, sector) * sector
    # Rows whose pitch is a large power of two fall into few of L2's banks, and take turns there.
    period = chip.l2.bank_period_kib * 1024
    lines = (k.runs - 1) * np.clip(k.burst, sector, line) / line
    bank_cycles = lines * chip.l2.bank_busy_cycles * (k.pitch > 0) * np.gcd(k.pitch, period) / period
    row_cycles = _pieces(k, misalignment, line) * k.request_cycles
    hit_cycles = np.maximum.reduce([k.least_cycles, port_bytes / k.port_rate, row_cycles, bank_cycles])
    hit_cycles += k.rows * _off_boundary(k, misalignment, BLOCK_BYTES) * k.unaligned_row_cycles
    overfetch = np.minimum(requests * line - size, size) * _off_boundary(run, misalignment, sector)
    dram_bytes = size + overfetch * dram.unaligned_overfetch_ratio
    miss_cycles = np.maximum(hit_cycles, dram_bytes / k.miss_rate + requests * chip.dma.miss_request_cycles)
    l2_weight = np.where(k.write, chip.l2.write_cost_ratio, 1) + k.atomic
    l2_byte_cycles = port_bytes * l2_weight / chip.bytes_per_cycle(chip.l2.bandwidth_gb_s)
    l2_request_cycles = requests * l2_weight / chip.bytes_per_cycle(chip.l2.requests_per_ns)

    def each(by_case: np.ndarray) -> np.ndarray:
        return by_case.astype(np.float32).take(case)

    # A plain write allocates without fetching, so only reads and atomics wait for DRAM.
    waits = missed * each(~k.write | k.atomic)
    table = np.empty((COLUMNS, len(kind)), np.float32)
    table[LATENCY] = each(k.latency) + waits * dram.latency_cycles
    # Requests for one line are served in turn.
    table[LATENCY] += np.maximum(sharers - chip.l2.free_sharers, 0) * chip.l2.same_line_cycles
    contended = _contention(chip, kinds, traffic, sharers)
    moving = np.maximum(each(hit_cycles) + waits * each(miss_cycles - hit_cycles), each(row_cycles) * contended)
    table[SOLO] = np.maximum(moving, table[LATENCY] / chip.dma.copies_in_flight)
    table[PORT] = each(k.through_ub * port_bytes / k.port_rate / chip.dma.duplex_ratio)
    table[L2] = np.maximum(each(l2_byte_cycles), each(l2_request_cycles) * contended)
    fetched = waits / sharers
    table[MISSED_BYTES] = fetched * each(size)
    reads = table[DRAM_READ_BYTES] = fetched * each(dram_bytes)
    writes = table[DRAM_WRITE_BYTES] = written_back + each(k.write * k.bypass * dram_bytes)
    # The bus loses time when it turns round, most of all when reads and writes are evenly mixed.
    window = (progress * (_MIX_WINDOWS / (progress.max() + size.max()))).astype(np.intp)
    read_sum, write_sum = np.bincount(window, reads), np.bincount(window, writes)
    mix = 2 * read_sum * write_sum / np.maximum(read_sum + write_sum, 1) ** 2
    dram_rate = chip.bytes_per_cycle(dram.bandwidth_gb_s)
    cycles_per_byte = ((1 + dram.turnaround_cost_ratio * mix) / dram_rate).astype(np.float32)
    opening = 1 + dram.burst_overhead_bytes / np.maximum(run.burst, line / 2)
    table[DRAM] = (reads * each(opening) + writes) * cycles_per_byte.take(window)
    table[DRAM_WAIT] = table[DRAM] + each(size * (dram.blocking_ratio / dram_rate))
    return table
