"""Rows that data_copy_pad spaces out in UB, while another instruction takes them to lie back to back.

That is legal, and the chip computes what npusim does, but it is seldom what the author meant.
"""

from collections.abc import Iterator

from npusim.checks.launch_record import LaunchRecord
from npusim.errors import Finding, Line
from npusim.isa.op import BLOCK_BYTES, round_up
from npusim.isa.traits import Trait


def find_packed_rows(record: LaunchRecord) -> list[Finding]:
    found: dict[tuple[Line, ...], Finding] = {}
    for finding in _packed_rows(record):
        found.setdefault(finding.lines, finding)
    return list(found.values())


def _packed_rows(record: LaunchRecord) -> Iterator[Finding]:
    for body in record.bodies:
        spaced = {}
        for op in body.counts:
            if Trait.PADS in op.traits and op.moving and op.moving.burst % BLOCK_BYTES and op.moving.bursts > 1:
                rows = op.accesses[0]
                if op.size_bytes > round_up(op.moving.burst, BLOCK_BYTES):
                    spaced[rows.start, op.size_bytes, not rows.write] = op
        for other in body.counts if spaced else ():
            for access in other.accesses:
                copy = spaced.get((access.start, access.burst, access.write))
                if copy and copy.moving and not access.dims:
                    count, pitch = copy.accesses[0].dims[0]
                    later_rows = range(access.start + pitch, access.start + count * pitch, pitch)
                    if any(operand.start in later_rows for operand in other.accesses):  # it knows their spacing
                        continue
                    message = (
                        f"data_copy_pad has its {count} rows of {copy.moving.burst} bytes at UB bytes {access.start}, "
                        f"{access.start + pitch} and so on, since each row starts on a 32-byte block. {other.name} "
                        f"takes {access.burst} bytes as if they were packed, so it treats padding as data; "
                        f"work on all {count * pitch} bytes, or copy the rows as one"
                    )
                    yield Finding("alignment", message, (copy.line, other.line), "warning")
