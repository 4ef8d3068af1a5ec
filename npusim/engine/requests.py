"""How a transfer is cut into requests, and what those cost whatever L2 holds and other cores do."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from npusim.engine.l2.regions import expand
from npusim.hardware import Chip
from npusim.isa.op import BLOCK_BYTES, Memory, Op


class TransferOps(NamedTuple):
    """What the memory model needs of a launch's transfer ops, with an entry for each."""

    allocation: np.ndarray
    offset: np.ndarray
    rows: np.ndarray
    burst: np.ndarray
    pitch: np.ndarray
    span: np.ndarray
    runs: np.ndarray  # rows that follow on from each other in memory count as one
    step: np.ndarray  # within a line, the runs start at evenly spread places this far apart
    fill_bytes: np.ndarray  # the unit to which L2 widens its rows when it takes them in, or 0
    write: np.ndarray
    through_ub: np.ndarray
    bypass: np.ndarray
    atomic: np.ndarray
    least_cycles: np.ndarray
    latency: np.ndarray
    port_rate: np.ndarray
    request_cycles: np.ndarray
    request_bytes: np.ndarray  # of the largest request
    requests_in_flight: np.ndarray


class RequestCosts(NamedTuple):
    """One entry for each op at one alignment."""

    size: np.ndarray
    port_bytes: np.ndarray
    requests: np.ndarray
    merges: np.ndarray  # of its parts of sectors with those of their neighbours, if it writes
    dram_bytes: np.ndarray  # if it misses
    sending_cycles: np.ndarray  # if it never waits for an answer
    rounds: np.ndarray  # how many times it fills the core's window of requests in flight
    in_flight: np.ndarray  # its requests that can be under way at once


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
    contiguous = pitch == access.burst
    return dict(
        allocation=allocation,
        offset=offset + access.start,
        rows=access.bursts,
        burst=access.burst,
        pitch=pitch,
        span=access.span,
        runs=1 if contiguous else access.bursts,
        step=line_bytes if contiguous else math.gcd(line_bytes, *(stride for _, stride in dims)),
        fill_bytes=0 if access.bypass_l2 else _fill_bytes(access.burst, pitch, line_bytes),
        write=access.write,
        through_ub=op.accesses[0].memory is Memory.UB,
        bypass=access.bypass_l2,
        atomic=route.atomic,
        least_cycles=op.busy,
        latency=op.latency,
        port_rate=route.path.bytes_per_cycle * route.rate_ratio,
        request_cycles=route.path.request_cycles,
        request_bytes=min(route.path.request_bytes or line_bytes, line_bytes),
        requests_in_flight=(route.path.requests_in_flight or math.inf) * route.rate_ratio,
    )


def _fill_bytes(burst: int, pitch: int, line_bytes: int) -> int:
    """A miss brings in a whole line. Where no line fits into the gap between two rows, that is all of the gap."""
    if pitch <= burst:
        return 0
    if pitch % line_bytes == 0:
        return line_bytes
    return pitch if pitch - burst < line_bytes else 0


def request_costs(chip: Chip, ops: TransferOps, misalignment: np.ndarray) -> RequestCosts:
    """`misalignment` is where the first row starts, counted from a multiple of the op's step."""
    dma, l2, size = chip.dma, chip.l2, ops.rows * ops.burst
    requests, partial, port_bytes, dram_bytes = _cut(chip, ops, misalignment)
    # Rows whose pitch is a large power of two fall into few of L2's banks, and take turns there.
    period = l2.bank_period_kib * 1024
    lines = (ops.runs - 1) * np.clip(ops.burst, dma.sector_bytes, l2.line_bytes) / l2.line_bytes
    bank_cycles = lines * l2.bank_busy_cycles * (ops.pitch > 0) * np.gcd(ops.pitch, period) / period
    request_cycles = np.maximum(requests, ops.rows) * ops.request_cycles
    sending_cycles = np.maximum.reduce([ops.least_cycles, port_bytes / ops.port_rate, request_cycles, bank_cycles])
    rounds = np.maximum(requests / ops.requests_in_flight, 1 / dma.copies_in_flight)
    in_flight = np.minimum(requests, ops.requests_in_flight)
    neighbours = np.maximum(dma.sector_bytes / np.maximum(size / ops.runs, BLOCK_BYTES) - 1, 1)
    return RequestCosts(size, port_bytes, requests, partial * neighbours, dram_bytes, sending_cycles, rounds, in_flight)


def _cut(chip: Chip, ops: TransferOps, misalignment: np.ndarray) -> list[np.ndarray]:
    """Return the requests, those for only a part of a sector, their sectors' bytes, and the bytes fetched on a miss.

    A request is a sector, or an aligned block of two, four or more whole sectors.
    """
    line, sector = chip.l2.line_bytes, chip.dma.sector_bytes
    places = line // ops.step
    case, nth = expand(places)
    start = misalignment[case] + nth * ops.step[case]
    stop = start + (ops.rows * ops.burst // ops.runs)[case]
    sectors = -(-stop // sector) - start // sector
    requests, block = sectors.copy(), 2 * sector
    while block <= line:  # each whole block joins its two halves
        requests -= np.maximum(stop // block + -start // block, 0) * (block <= ops.request_bytes[case])
        block *= 2
    partial = sectors - np.maximum(stop // sector + -start // sector, 0)
    lines = -(-stop // line) - start // line
    fill = ops.fill_bytes[case]
    by_lines = (fill == line) | (ops.through_ub[case] & (start % sector != 0))
    fetched = np.where((fill > 0) & (fill != line), fill, np.where(by_lines, lines * line, sectors * sector))
    return [np.bincount(case, each) * ops.runs / places for each in (requests, partial, sectors * sector, fetched)]
