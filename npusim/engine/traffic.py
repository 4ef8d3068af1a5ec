"""What each transfer asks of its core's port, of L2 and of DRAM, from its addresses and the cache's state."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npusim.engine.cache import Allocation, L2Cache, Transfers
from npusim.engine.regions import Shapes, find_regions
from npusim.hardware import Chip
from npusim.isa.op import BLOCK_BYTES, Memory, Op
from npusim.program.trace import Trace

# The columns of a table of demands, for one core. The first six are in cycles.
SOLO, LATENCY, PORT, L2, DRAM, DRAM_WAIT, MISSED_BYTES, DRAM_READ_BYTES, DRAM_WRITE_BYTES = range(9)
COLUMNS = 9

_MIX_WINDOWS = 64
_NEARBY_BYTES = 2**20  # cores are at about the same place while their progress differs by less


class Placed(NamedTuple):
    """Where an array of the launch lies."""

    allocation: Allocation
    offset: int


class Demands(list[np.ndarray]):
    """[COLUMNS, transfers, cores] for each trace, and whether the cores already have the kernel's code."""

    code_cached: bool


class _Kind(NamedTuple):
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


def _kind(op: Op, arrays: Sequence[Placed], allocations: list[Allocation], line_bytes: int) -> _Kind:
    access: Any = op.moving
    route: Any = op.route
    dims = [(count, stride) for count, stride in access.dims if count > 1]
    even = len(dims) == 1 or (len(dims) == 2 and dims[0][1] == dims[1][0] * dims[1][1])
    unbroken = even and dims[-1][1] == access.burst
    placed, path = arrays[access.base], route.path
    return _Kind(
        allocations.index(placed.allocation), placed.offset + access.start, access.bursts, access.burst,
        dims[-1][1] if even else 0, access.span, 1 if unbroken else access.bursts, math.gcd(line_bytes, *(stride for _, stride in dims)),
        access.write, op.accesses[0].memory is Memory.UB, access.bypass_l2, route.atomic, op.busy, op.latency, path.bytes_per_cycle * route.rate_ratio,
        (path.miss_bytes_per_cycle or path.bytes_per_cycle) * route.miss_rate_ratio, route.request_cycles, route.unaligned_row_cycles,
    )  # fmt: skip


def demands(chip: Chip, cache: L2Cache, arrays: Sequence[Placed], traces: Sequence[Trace], warm: bool) -> Demands:
    """Pass a launch through `cache`, twice if `warm`."""
    tables = Demands(_tables(chip, cache, arrays, traces, warm))
    code = {(op.line, op.name) for trace in traces for op in trace.body.counts}
    tables.code_cached, cache.code = warm or code == cache.code, code
    return tables


def _tables(
    chip: Chip, cache: L2Cache, arrays: Sequence[Placed], traces: Sequence[Trace], warm: bool
) -> list[np.ndarray]:
    if not any(trace.addresses.size for trace in traces):
        return [np.zeros((COLUMNS, 0, len(trace.cores))) for trace in traces]
    allocations = list(dict.fromkeys(placed.allocation for placed in arrays))
    numbers = {op: None for trace in traces for op in trace.transfer_ops}
    kinds = _Kind(*map(np.array, zip(*(_kind(op, arrays, allocations, chip.l2.line_bytes) for op in numbers))))
    index = {op: number for number, op in enumerate(numbers)}
    rows = [np.array([index[op] for op in t.transfer_ops], np.int32)[t.transfer_numbers] for t in traces]
    sizes = kinds.rows * kinds.burst

    # Cores of a kind move bytes at the same pace, and the kinds of a mixed kernel finish together.
    moved = [np.cumsum(sizes[row]) - sizes[row] for row in rows]
    longest: dict[Any, int] = {}
    for trace, row in zip(traces, rows):
        longest[trace.cores[0].kind] = max(longest.get(trace.cores[0].kind, 1), int(sizes[row].sum()))
    progress = np.concatenate([m * (max(longest.values()) / longest[t.cores[0].kind]) for m, t in zip(moved, traces)])
    progress = progress.astype(np.int64)
    lanes = np.repeat([len(trace.cores) for trace in traces], [len(row) for row in rows])
    core_numbers = {core: number for number, core in enumerate(sorted(c for t in traces for c in t.cores))}
    core = np.concatenate(
        [np.tile(np.array([core_numbers[c] for c in t.cores], np.int16), len(r)) for t, r in zip(traces, rows)]
    )
    kind, progress = np.repeat(np.concatenate(rows), lanes), np.repeat(progress, lanes)
    address = np.concatenate([trace.addresses.ravel() for trace in traces]) + kinds.offset[kind]

    order = np.argsort(progress * len(core_numbers) + core, kind="stable") if len(traces) > 1 else np.arange(len(kind))
    missed, sharers, written_back = (np.full(len(kind), value, np.float32) for value in (1, 1, 0))
    cached = order[~kinds.bypass[kind[order]]]
    if len(cached):
        shapes = Shapes(kinds.allocation, kinds.rows, kinds.burst, kinds.pitch, kinds.span)
        regions = find_regions(shapes, kind[cached], address[cached])
        transfers = Transfers(sizes[kind[cached]], kinds.write[kind[cached]], core[cached], progress[cached])
        for _ in range(1 + warm):
            missed[cached], sharers[cached], written_back[cached] = cache.access(allocations, regions, transfers)
    contended = _contention(chip, kinds, kind, address, progress, sharers)
    window = (progress * (_MIX_WINDOWS / (progress.max() + sizes.max()))).astype(np.intp)
    table = _costs(chip, kinds, kind, address, missed, sharers, contended, written_back, window)
    parts = np.split(table, np.cumsum([trace.addresses.size for trace in traces])[:-1], axis=1)
    return [part.reshape(COLUMNS, *trace.addresses.shape) for part, trace in zip(parts, traces)]


def _contention(
    chip: Chip, kinds: _Kind, kind: np.ndarray, address: np.ndarray, progress: np.ndarray, sharers: np.ndarray
) -> np.ndarray:
    """Return what other cores add to the cost of each transfer's requests at L2.

    A few cores that want the same lines soon drift apart, but many keep meeting. Short rows meet on any part
    of a line: most if the cores go in step, and less if they only pass the same place at about the same time.
    """
    l2 = chip.l2
    cost = 1 + l2.shared_tile_cost_ratio * np.log2(np.maximum(sharers / l2.free_sharers, 1))
    short = np.flatnonzero(((kinds.burst < l2.line_bytes) & (kinds.runs > 1))[kind])
    if len(short):
        place = (kinds.allocation[kind[short]] << 40 | address[short]) * 1000003

        def crowd(moment: np.ndarray) -> np.ndarray:
            _, which, count = np.unique(place + moment, return_inverse=True, return_counts=True)
            return np.asarray(np.maximum(count / l2.free_sharers, 1)[which])

        nearby = crowd(progress[short] // _NEARBY_BYTES)
        if nearby.max() > 1:
            cost[short] += l2.shared_line_cost_ratio * (1 - 1 / nearby)
            cost[short] += l2.in_step_cost_ratio * np.log2(crowd(progress[short]))
    return np.asarray(cost)


def _pieces(kinds: _Kind, misalignment: np.ndarray, piece_bytes: int) -> np.ndarray:
    """Return how many aligned pieces the rows touch. Their starts are evenly spread over the multiples of a gcd."""
    step = np.gcd(kinds.stride_gcd, piece_bytes)
    return np.asarray(kinds.rows * ((misalignment % step + kinds.burst - 1) // step * step / piece_bytes + 1))


def _off_boundary(kinds: _Kind, misalignment: np.ndarray, boundary: int) -> np.ndarray:
    """Return the share of rows that do not start on a multiple of `boundary`."""
    step = np.gcd(kinds.stride_gcd, boundary)
    return np.asarray(1 - (misalignment % step == 0) * step / boundary)


def _costs(
    chip: Chip, kinds: _Kind, kind: np.ndarray, address: np.ndarray, missed: np.ndarray, sharers: np.ndarray,
    contended: np.ndarray, written_back: np.ndarray, window: np.ndarray,
) -> np.ndarray:  # fmt: skip
    line, sector, dram = chip.l2.line_bytes, chip.dma.sector_bytes, chip.dram
    # What does not depend on the cache is worked out once for each op and alignment.
    pair = kind * np.intp(line) + address % line
    occurs = np.bincount(pair) > 0
    used, case = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[pair]
    k, misalignment = _Kind(*(column[used // line] for column in kinds)), used % line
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
    moving = np.maximum(each(hit_cycles) + waits * each(miss_cycles - hit_cycles), each(row_cycles) * contended)
    table[SOLO] = np.maximum(moving, table[LATENCY] / chip.dma.copies_in_flight)
    table[PORT] = each(k.through_ub * port_bytes / k.port_rate / chip.dma.duplex_ratio)
    table[L2] = np.maximum(each(l2_byte_cycles), each(l2_request_cycles) * contended)
    fetched = waits / sharers
    table[MISSED_BYTES] = fetched * each(size)
    reads = table[DRAM_READ_BYTES] = fetched * each(dram_bytes)
    writes = table[DRAM_WRITE_BYTES] = written_back + each(k.write * k.bypass * dram_bytes)
    # The bus loses time when it turns round, most of all when reads and writes are evenly mixed.
    read_sum, write_sum = np.bincount(window, reads), np.bincount(window, writes)
    mix = 2 * read_sum * write_sum / np.maximum(read_sum + write_sum, 1) ** 2
    dram_rate = chip.bytes_per_cycle(dram.bandwidth_gb_s)
    cycles_per_byte = ((1 + dram.turnaround_cost_ratio * mix) / dram_rate).astype(np.float32)
    opening = 1 + dram.burst_overhead_bytes / np.maximum(run.burst, line / 2)
    table[DRAM] = (reads * each(opening) + writes) * cycles_per_byte.take(window)
    table[DRAM_WAIT] = table[DRAM] + each(size * (dram.blocking_ratio / dram_rate))
    return table
