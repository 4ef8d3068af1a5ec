"""What follows from the addresses that come with each execution: bounds, and misses in the scalar data cache."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.hardware import Chip
from npusim.isa.op import Memory, Op
from npusim.trace.traces import Trace


class ArrayInfo(NamedTuple):
    name: str
    size_bytes: int


class OutOfBounds(Fault):
    def __init__(self, op: Op, message: str) -> None:
        super().__init__("out_of_bounds", message)
        self.line = op.line


class Reach(NamedTuple):
    """The lowest and the highest address of a scalar access on each core of a trace."""

    op: Op
    lowest: np.ndarray
    highest: np.ndarray
    executions: int


def scalar_reaches(trace: Trace, ops: Sequence[Op]) -> Iterator[Reach]:
    """`ops` has the op behind each of the trace's scalar addresses."""
    rows: dict[Op, list[int]] = {}
    for row, op in enumerate(ops):
        rows.setdefault(op, []).append(row)
    for op, chosen in rows.items():
        addresses = trace.scalar_addresses[chosen]
        yield Reach(op, addresses.min(axis=0), addresses.max(axis=0), trace.body.counts[op])


def charge_cache_misses(chip: Chip, reaches: Sequence[Reach]) -> None:
    """Spread the data cache misses of each scalar read over its executions: one for each line that it spans."""
    shares: dict[Op, float] = {}
    for op, lowest, highest, executions in reaches:
        if op.moving and op.moving.memory is Memory.GM and not op.moving.write:
            lines = int((highest - lowest).max()) // chip.scalar.cache_line_bytes + 1
            shares[op] = max(shares.get(op, 0), min(1, lines / executions))
    for op, share in shares.items():
        op.busy += share * chip.scalar.cache_miss_cycles


def check_transfers(arrays: Sequence[ArrayInfo], trace: Trace) -> None:
    if len(trace.transfer_numbers):
        lowest, highest = trace.addresses.min(axis=1), trace.addresses.max(axis=1)
        limits = np.array([_allowed(arrays, op) for op in trace.transfer_ops])[trace.transfer_numbers]
        for row in np.flatnonzero((lowest < limits[:, 0]) | (highest > limits[:, 1]))[:1]:
            check_bounds(arrays, trace.transfer_ops[trace.transfer_numbers[row]], lowest[row], highest[row])


def check_bounds(arrays: Sequence[ArrayInfo], op: Op, lowest: int, highest: int) -> None:
    low, high = _allowed(arrays, op)
    if lowest < low or highest > high:
        access = op.moving
        assert access
        start, verb = lowest if lowest < low else highest, "writes" if access.write else "reads"
        if access.memory is Memory.GM:
            name, size = arrays[access.base]
            where = f"of '{name}', which has {size} bytes"
        else:
            where = f"of {access.memory}, outside its tensor at bytes {access.base} to {access.end}"
        raise OutOfBounds(op, f"{op.name} {verb} bytes {start} to {start + access.span} {where}")


def _allowed(arrays: Sequence[ArrayInfo], op: Op) -> tuple[int, int]:
    access = op.moving
    assert access
    low, high = (0, arrays[access.base].size_bytes) if access.memory is Memory.GM else (access.base, access.end)
    return low, high - access.span
