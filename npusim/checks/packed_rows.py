"""Warnings about patterns that are legal, but seldom do what their author meant."""

from collections.abc import Iterator

import numpy as np

from npusim.checks.listing import Record
from npusim.errors import Finding
from npusim.hardware import Chip
from npusim.isa.op import BLOCK_BYTES, Pipe, round_up


def find_pitfalls(record: Record, chip: Chip) -> list[Finding]:
    found = (*_packed_rows(record), *_shared_cache_lines(record, chip.scalar.cache_line_bytes))
    return list({finding.lines: finding for finding in reversed(found)}.values())[::-1]


def _packed_rows(record: Record) -> Iterator[Finding]:
    """Rows that data_copy_pad spaces out in UB, while another instruction takes them to lie back to back."""
    for body in dict.fromkeys(trace.body for trace in record.traces):
        spaced = {}
        for op in body.counts:
            if op.name == "data_copy_pad" and op.moving and op.moving.burst % BLOCK_BYTES and op.moving.bursts > 1:
                rows = op.accesses[0]
                if op.size_bytes > round_up(op.moving.burst, BLOCK_BYTES):
                    spaced[rows.start, op.size_bytes, not rows.write] = op
        for other in body.counts if spaced else ():
            for access in other.accesses:
                copy = spaced.get((access.start, access.burst, access.write))
                if copy and copy.moving and not access.dims:
                    count, pitch = copy.accesses[0].dims[0]
                    message = (
                        f"data_copy_pad has its {count} rows of {copy.moving.burst} bytes at UB bytes {access.start}, "
                        f"{access.start + pitch} and so on, since each row starts on a 32-byte block. {other.name} "
                        f"takes {access.burst} bytes as if they were packed, so it treats padding as data; "
                        f"work on all {count * pitch} bytes, or copy the rows as one"
                    )
                    yield Finding("alignment", message, (copy.line, other.line), "warning")


def _shared_cache_lines(record: Record, line_bytes: int) -> Iterator[Finding]:
    """Scalar writes go back to memory a line at a time. Arrays are taken to start on a line."""
    writes = [m for m in record.global_moves if m.op.pipe is Pipe.S and m.access.write]
    numbers = {core: number for number, core in enumerate(core for trace in record.traces for core in trace.cores)}
    for owner in dict.fromkeys(record.arrays[moves.access.base].owner for moves in writes):
        mine = [moves for moves in writes if record.arrays[moves.access.base].owner == owner]
        keys = [
            (m.addresses + record.arrays[m.access.base].offset) // line_bytes * len(numbers)
            + [numbers[core] for core in m.trace.cores]
            for m in mine
        ]
        lines = np.unique(np.concatenate([key.ravel() for key in keys])) // len(numbers)
        for line in lines[1:][lines[1:] == lines[:-1]][:1]:
            culprits = [moves for moves, key in zip(mine, keys) if (key // len(numbers) == line).any()]
            array = record.arrays[culprits[0].access.base]
            message = (
                f"several cores use set_value within one {line_bytes}-byte cache line of '{array.name}', near byte "
                f"{max(0, line * line_bytes - array.offset)}. A core writes the whole line back, which can undo the "
                "others' values; give each core a line of its own, or copy the values out from UB"
            )
            yield Finding("race", message, tuple(dict.fromkeys(moves.op.line for moves in culprits)), "warning")
