"""Writes that run past the declared size of a tensor that the kernel placed itself, and into another one."""

from collections.abc import Iterator

from npusim.checks.launch_record import LaunchRecord
from npusim.checks.overlaps import touches
from npusim.errors import Finding, Line
from npusim.isa.op import Access, Op


def find_overwritten_neighbours(record: LaunchRecord) -> list[Finding]:
    found: dict[Line, Finding] = {}
    for body in record.bodies:
        accesses = [(op, access) for op in body.counts for access in op.accesses]
        for op, access in accesses:
            if access.write and (access.start < access.base or access.start + access.span > access.end):
                for other, victim in _neighbours_hit(access, accesses):
                    message = (
                        f"{op.name} writes {access.memory} bytes {access.start} to {access.start + access.span}, "
                        f"outside its tensor at bytes {access.base} to {access.end}, and over the tensor at bytes "
                        f"{victim.base} to {victim.end} that {other.name} ({other.line}) uses"
                    )
                    found.setdefault(op.line, Finding("out_of_bounds", message, (op.line, other.line)))
    return list(found.values())


def _neighbours_hit(write: Access, accesses: list[tuple[Op, Access]]) -> Iterator[tuple[Op, Access]]:
    """A tensor that is only read there is a view that picks up what the write put there."""
    for op, other in accesses:
        apart = other.memory is write.memory and (other.end <= write.base or write.end <= other.base)
        first, stop = max(other.start, other.base), min(other.start + other.span, other.end)
        if apart and other.write and touches(write, first - write.start, stop - write.start):
            yield op, other
