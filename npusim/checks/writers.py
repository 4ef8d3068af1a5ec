"""Which instruction wrote a byte of global memory, and which one made the value that it wrote."""

from typing import NamedTuple

import numpy as np

from npusim.checks.launch_record import AccessSeries, LaunchRecord
from npusim.checks.overlaps import touches
from npusim.errors import Line
from npusim.isa.op import Access, Memory, Op
from npusim.isa.traits import Trait


class Writer(NamedTuple):
    """An instruction that wrote an element. If it only moved the value, `source` is what wrote it before."""

    name: str
    line: Line
    core: str
    source: "Writer | None" = None

    def __str__(self) -> str:
        text, step = f"written on {self.core} by {self.name} at {self.line}: {self.line.text}", self.source
        while step:
            text, step = f"{text}\n  from {step.name} at {step.line}: {step.line.text}", step.source
        return text


class GlobalWrite(NamedTuple):
    """One execution of a write to global memory, and the place of a byte in it, counted from its address."""

    series: AccessSeries
    position: int
    lane: int
    offset: int


def last_write(record: LaunchRecord, owner: int, byte: int) -> GlobalWrite | None:
    writes = []
    for series in record.global_series:
        array = record.arrays[series.access.base]
        if series.access.write and array.owner == owner:
            offsets = byte - array.offset - series.addresses
            for row, lane in np.argwhere((offsets >= 0) & (offsets < series.access.span)).tolist():
                offset = int(offsets[row, lane])
                if touches(series.access, offset, offset + 1):
                    writes.append(GlobalWrite(series, int(series.positions[row]), lane, offset))
    if len({write.series.trace.cores[write.lane] for write in writes}) < 2:
        return max(writes, key=lambda write: write.position, default=None)
    order = record.order

    def turn(write: GlobalWrite) -> tuple[int, int, int]:
        core = write.series.trace.cores[write.lane]
        return (
            int(order.epoch(order.numbers[core], order.first_event(core) + write.position)),
            write.position,
            write.lane,
        )

    return max(writes, key=turn)


def _source_bytes(op: Op, source: Access, target: Access, offset: int) -> tuple[int, int]:
    """Return the range from which an op took the byte at `offset` of its target: one byte for a plain copy."""
    if Trait.COPIES not in op.traits or source.size_bytes != target.size_bytes:
        return source.start, source.start + source.span
    starts = target.burst_offsets
    burst = np.flatnonzero((starts <= offset) & (offset < starts + target.burst))[-1]
    burst, within = divmod(int(burst * target.burst + offset - starts[burst]), source.burst)
    first = source.start + int(source.burst_offsets[burst]) + within
    return first, first + 1


def writer_of(record: LaunchRecord, write: GlobalWrite) -> Writer:
    trace = write.series.trace
    listing, core = record.listing(trace.body), record.core_name(trace.cores[write.lane])
    scalars = [series for series in record.scalar_series(trace) if series.access.write]

    def describe(op: Op, position: int, target: Access, offset: int, steps_left: int) -> Writer:
        writer = Writer(op.name, op.line, core)
        source = next((access for access in op.accesses if not access.write), None)
        if source is None or not steps_left or not (op.moving or Trait.COPIES in op.traits):
            return writer
        first, stop = _source_bytes(op, source, target, offset)

        def covering(other: Op) -> Access | None:
            writes = (a for a in other.accesses if a.write and a.memory is source.memory)
            return next((a for a in writes if touches(a, first - a.start, stop - a.start)), None)

        found = [listing.where(covering)]
        for series in scalars if source.memory is Memory.UB else ():
            addresses = series.addresses[:, write.lane]
            found.append(series.positions[(addresses < stop) & (first < addresses + series.access.burst)])
        earlier = np.concatenate(found)
        if not (earlier < position).any():
            return writer
        position = earlier[earlier < position].max()
        op = listing.ops[listing.numbers[position]]
        target = covering(op) or source
        return writer._replace(source=describe(op, position, target, max(0, first - target.start), steps_left - 1))

    return describe(write.series.op, write.position, write.series.access, write.offset, 3)
