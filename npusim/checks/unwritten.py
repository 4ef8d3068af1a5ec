"""Reads of buffer bytes that nothing has written. Most are padding that is thrown away, so these are only suspects."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npusim.checks.launch_record import LaunchRecord
from npusim.checks.padding import is_padding_copy, undefined_padding
from npusim.hardware import Chip
from npusim.isa.op import Access, Memory, Op
from npusim.trace.traces import Trace


class Suspect(NamedTuple):
    """An op that reads unwritten bytes, or that writes padding with no value, and the first such byte."""

    op: Op
    access: Access
    byte: int


def _view(written: bytearray, access: Access) -> np.ndarray:
    shape, strides = zip(*access.dims, (access.burst, 1))
    return np.ndarray(shape, np.bool_, written, access.start, strides)


def _first_unset(access: Access, marks: np.ndarray) -> int:
    burst, within = divmod(int(marks.argmin()), access.burst)
    return access.start + int(access.burst_offsets[burst]) + within


def find_suspects(chip: Chip, record: LaunchRecord, trace: Trace) -> list[Suspect]:
    """Each block starts with nothing written, whatever its core ran before."""
    listing = record.listing(trace.body)
    ends = listing.block_ends + 1
    blocks = [slice(*bounds) for bounds in itertools.pairwise([0, *ends[:-1].tolist(), len(listing.numbers)])]
    if not record.scalar_series(trace):  # then blocks that run the same ops are alike
        blocks = list({listing.numbers[block].tobytes(): block for block in blocks}.values())
    return list(dict.fromkeys(suspect for block in blocks for suspect in _block_suspects(chip, record, trace, block)))


def global_suspects(trace: Trace, unwritten_reads: dict[int, int]) -> list[Suspect]:
    """Return the ops that took bytes of global memory that were never written, or that lie outside their array."""
    ops = [op for op in trace.body.counts if id(op.moving) in unwritten_reads] if unwritten_reads else []
    return [Suspect(op, op.moving, unwritten_reads[id(op.moving)]) for op in ops if op.moving]


def _block_suspects(chip: Chip, record: LaunchRecord, trace: Trace, block: slice) -> list[Suspect]:
    """Written bytes only grow in number, so each access needs to be looked at only when it first happens."""
    buffers = {memory: bytearray(chip.buffer_bytes(memory)) for memory in _memories(trace)}
    suspects = []
    for op, access, start in _accesses(record, trace, block):
        if is_padding_copy(op):
            defined = ~undefined_padding(chip, op, access)
            suspects += [] if defined.all() else [Suspect(op, access, _first_unset(access, defined))]
        written = buffers[access.memory]
        gap = written.find(0, start, start + (access.span if access.dims else access.burst))
        if gap < 0:
            continue
        if access.dims:
            marks = _view(written, access)
            if access.write:
                marks[...] = True
            elif not marks.all():
                suspects.append(Suspect(op, access, _first_unset(access, marks)))
        elif access.write:
            written[start : start + access.burst] = b"\1" * access.burst
        else:
            suspects.append(Suspect(op, access, gap))
    return suspects


def _memories(trace: Trace) -> set[Memory]:
    return {a.memory for op in trace.body.counts for a in (*op.accesses, op.moving) if a} - {Memory.GM}


def _accesses(record: LaunchRecord, trace: Trace, block: slice) -> Iterator[tuple[Op, Access, int]]:
    """Yield each local access and its start when it first happens, with an op's reads before its writes."""
    listing = record.listing(trace.body)
    scalars: dict[int, list[tuple[Op, Access, int]]] = defaultdict(list)
    for series in record.scalar_series(trace):
        # A write counts only where all cores make it; a read counts wherever any core makes it.
        alike = (series.addresses == series.addresses[:, :1]).all(axis=1)
        inside = (block.start <= series.positions) & (series.positions < block.stop)
        rows = np.flatnonzero(inside & (alike | (not series.access.write)))
        starts, firsts = np.unique(series.addresses[rows], return_index=True)
        for start, position in zip(starts.tolist(), series.positions[rows[firsts // len(trace.cores)]].tolist()):
            scalars[position].append((series.op, series.access, start))
    numbers, turns = np.unique(listing.numbers[block], return_index=True)
    first_runs = zip((turns + block.start).tolist(), numbers.tolist())
    fixed = {turn: listing.ops[number] for turn, number in first_runs if listing.ops[number].accesses}
    for turn in sorted(fixed | scalars):
        if turn in fixed:
            yield from (
                (fixed[turn], access, access.start) for access in sorted(fixed[turn].accesses, key=lambda a: a.write)
            )
        else:
            yield from scalars[turn]


def feeding(ops: Sequence[Op], sinks: Sequence[Op]) -> set[Op]:
    """Return the sinks, and the ops from which data can flow to them, buffer by buffer."""

    def tensors(op: Op, write: bool) -> set[tuple[Memory, int]]:
        return {(a.memory, a.base) for a in (*op.accesses, op.moving) if a and a.write == write}

    reached, wanted = set(sinks), set().union(*(tensors(op, False) for op in sinks))
    while sources := [op for op in ops if op not in reached and tensors(op, True) & wanted]:
        reached.update(sources)
        wanted.update(*(tensors(op, False) for op in sources))
    return reached


def likeliest(suspects: Sequence[Suspect], ops: Sequence[Op], sinks: Sequence[Op]) -> Suspect:
    reached = feeding(ops, sinks)
    return next((suspect for suspect in suspects if suspect.op in reached), suspects[0])
