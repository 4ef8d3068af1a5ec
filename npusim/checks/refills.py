"""Whether a fill that races with a read only writes what an earlier fill has put there, as init_output twice does."""

import numpy as np

from npusim.checks.overlaps import touches
from npusim.checks.races import Race
from npusim.checks.second_run import SecondRun, intercepted
from npusim.isa.op import Access, Addresses, Execute, Lanes, Op
from npusim.isa.storage import POISON, Storage
from npusim.isa.traits import Trait
from npusim.trace.traces import Trace

_LAST_READ = "last_read"  # a register, so that it follows its core when a group of cores splits


def is_refill(second_run: SecondRun, trace: Trace, race: Race) -> bool:
    """The bytes must come from a fill too, since an input could have that value by luck."""
    read, listing = race.first.access, second_run.record.listing(trace.body)
    if read.write or read is race.first.op.moving or Trait.FILLS not in race.second.op.traits:
        return False
    readers = [op for op in listing.ops if (op.line, op.name) == (race.first.op.line, race.first.op.name)]
    fills = [op for op in listing.ops if (op.line, op.name) == (race.second.op.line, race.second.op.name)]
    sources = {op: access for op in readers for access in op.accesses if not access.write}
    if len(sources) < len(readers) or len({(access.memory, access.start) for access in sources.values()}) > 1:
        return False
    read = max(sources.values(), key=lambda access: access.span)
    written = listing.where(lambda op: any(_overwrites(access, op, read) for access in (*op.accesses, op.moving)))
    is_fill = np.append(False, listing.column(lambda op: Trait.FILLS in op.traits)[written])
    if not is_fill[np.searchsorted(written, listing.where(sources.__contains__))].all():
        return False
    same: list[bool] = []

    def watch(op: Op, execute: Execute, storage: Storage, address: Addresses, data: tuple[Lanes, ...]) -> None:
        execute(storage, address, data)
        if op in sources:
            storage.registers[_LAST_READ] = storage.view(read).copy()
        elif _LAST_READ in storage.registers:
            same.append(np.array_equal(storage.registers[_LAST_READ], storage.view(read)))

    with intercepted([*sources, *fills], watch), second_run.on(None, POISON):
        return bool(same) and all(same)


def _overwrites(access: Access | None, op: Op, read: Access) -> bool:
    if not access or not access.write or access.memory is not read.memory:
        return False
    first, stop = (access.base, access.end) if access is op.moving else (access.start, access.start + access.span)
    return touches(read, first - read.start, stop - read.start)
