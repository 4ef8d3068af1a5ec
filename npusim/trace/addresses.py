"""What follows from the addresses that come with each execution: bounds, and misses in the scalar data cache."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.hardware import Chip
from npusim.hardware.chip import ScalarUnit
from npusim.isa.op import Lanes, Memory, Op
from npusim.isa.traits import Trait
from npusim.trace.decoder import LEFT_OUT, Decoder
from npusim.trace.traces import Trace

# Allocators pad an array by about so much, so a copy that reads on for less does not fault.
_HARMLESS_OVERREAD_BYTES = 512
_WILD_BYTES = 2**39  # more than any chip's memory


class ArrayInfo(NamedTuple):
    name: str
    size_bytes: int
    readable_before: int = 0  # bytes of its allocation that lie before it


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
    stride: int  # bytes between its first two addresses


def scalar_reaches(trace: Trace, ops: Sequence[Op]) -> Iterator[Reach]:
    """`ops` has the op behind each of the trace's scalar addresses."""
    rows: dict[Op, list[int]] = {}
    for row, op in enumerate(ops):
        rows.setdefault(op, []).append(row)
    for op, chosen in rows.items():
        addresses = trace.scalar_addresses[chosen]
        stride = int(np.ptp(addresses[:2, 0]))
        yield Reach(op, addresses.min(axis=0), addresses.max(axis=0), trace.body.counts[op], stride)


def charge_cache_misses(chip: Chip, reaches_by_trace: Sequence[Sequence[Reach]]) -> None:
    """Spread the data cache misses of each scalar access to global memory over its executions."""
    shares: dict[Op, float] = {}
    for reaches in reaches_by_trace:
        for op, share in _miss_shares(chip.scalar, reaches):
            shares[op] = max(shares.get(op, 0), share)
    for op, share in shares.items():
        op.data_misses += share
        op.busy += share * chip.scalar.cache_miss_cycles


def _miss_shares(scalar: ScalarUnit, reaches: Sequence[Reach]) -> Iterator[tuple[Op, float]]:
    """An access misses once for each line of its span that no access before it has brought in.

    One that spans more than the cache holds finds nothing left from an earlier sweep.
    """
    line_bytes, held_lines = scalar.cache_line_bytes, scalar.cache_kib * 1024 // scalar.cache_line_bytes
    cached: dict[tuple[int, int], None] = {}  # (array, line), oldest first
    for op, lowest, highest, executions, stride in reaches:
        access = op.moving
        if not access or access.memory is not Memory.GM or not access.burst or Trait.BYPASSES_CACHE in op.traits:
            continue
        core = np.argsort(highest - lowest, kind="stable")[-1]
        span = range(int(lowest[core]) // line_bytes, int(highest[core]) // line_bytes + 1)
        if len(span) > held_lines:
            yield op, min(1, max(len(span) / executions, stride / line_bytes))
            continue
        new = [(access.base, line) for line in span if (access.base, line) not in cached]
        yield op, min(1, len(new) / executions)
        if executions >= len(span):  # or else it is not known which of the lines it touched
            cached |= dict.fromkeys(new)
            for line in list(itertools.islice(cached, max(len(cached) - held_lines, 0))):
                del cached[line]


class Bounds:
    """Checks the addresses that come with each execution against their arrays and tensors."""

    def __init__(self, arrays: Sequence[ArrayInfo], decoder: Decoder) -> None:
        self._arrays, self._decoder = arrays, decoder

    def check_transfers(self, trace: Trace) -> None:
        if len(trace.transfer_numbers):
            lowest, highest = trace.addresses.min(axis=1), trace.addresses.max(axis=1)
            limits = np.array([self.limits(op) for op in trace.transfer_ops])[trace.transfer_numbers]
            for row in np.flatnonzero((lowest < limits[:, 0]) | (highest > limits[:, 1])):
                self.goes_outside(trace.transfer_ops[trace.transfer_numbers[row]], lowest[row], highest[row])

    def goes_outside(self, op: Op, lowest: int, highest: int) -> bool:
        """Return whether an op leaves its array in a way that only gets a warning. Any other way is an error."""
        access, (low, high) = op.moving, self.limits(op)
        assert access
        if (low <= lowest and highest <= high) or not access.span:
            return False
        start, verb = lowest if lowest < low else highest, "writes" if access.write else "reads"
        message = f"{op.name} {verb} bytes {start} to {start + access.span} of "
        if access.memory is not Memory.GM:
            message += f"{access.memory}, outside its tensor at bytes {access.base} to {access.end}"
            in_memory = lowest >= 0 and highest + access.span <= self._decoder.chip.buffer_bytes(access.memory)
            goes_on, left_out = in_memory or access.write, not in_memory
        else:
            name, size, before = self._arrays[access.base]
            if abs(start) >= _WILD_BYTES:
                raise OutOfBounds(
                    op, f"{op.name} {verb} at an address that is null, stray or never set, far outside '{name}'"
                )
            message, goes_on, left_out = f"{message}'{name}', which has {size} bytes", True, False
            overreads = (
                access.burst
                and not access.write
                and lowest >= -min(before, _HARMLESS_OVERREAD_BYTES)
                and highest < size
            )
            if overreads and highest - high <= _HARMLESS_OVERREAD_BYTES:
                outside = "before its start" if lowest < 0 else "past its end"
                self._decoder.warn("out_of_bounds", f"{message}; those {outside} have no value", op.line)
                return True
        if not goes_on or "out_of_bounds" not in self._decoder.rules.allow:
            raise OutOfBounds(op, message)
        self._decoder.warn("out_of_bounds", message + LEFT_OUT * left_out, op.line)
        return True

    def check_declared_size(self, op: Op, address: Lanes, declared_end: Lanes) -> None:
        access = op.moving
        assert access
        excess = np.max(address + access.span - declared_end)
        if excess > 0:
            message = (
                f"{op.name} {'writes' if access.write else 'reads'} {excess} bytes past the size that "
                f"set_global_buffer declared for this part of '{self._arrays[access.base].name}'"
            )
            self._decoder.warn("out_of_bounds", message, op.line)

    def limits(self, op: Op) -> tuple[int, int]:
        """Return the lowest and the highest address at which an op stays inside."""
        access = op.moving
        assert access
        if access.memory is Memory.GM:
            return 0, self._arrays[access.base].size_bytes - access.span
        return access.base, access.end - access.span
