"""Copies that ask more of L2 and DRAM than their data needs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from npusim.engine.costs import DRAM, DRAM_READ_BYTES, DRAM_WRITE_BYTES, MISSED_BYTES
from npusim.errors import Line
from npusim.isa.dtypes import DataType
from npusim.isa.op import Memory, Op, Pipe
from npusim.views.advice.diagnosis import Diagnosis, Remedy, called, listed, size_text, spelled
from npusim.views.advice.evidence import Evidence, moved
from npusim.views.resources import op_counts, transferred_bytes

_RELOADS = 4
_WASTE = 1.05  # of the bytes fetched over those asked for


def row_bytes(op: Op) -> int:
    """Return the bytes that a copy finds side by side in global memory."""
    access = moved(op)
    return access.size_bytes if access.span == access.size_bytes else access.burst


def short_rows(facts: Evidence) -> Iterator[Diagnosis]:
    """The tiles of a cube kernel have their shape for other reasons."""
    line_bytes = facts.chip.l2.line_bytes
    copies = [op for op in facts.transfers if not op.in_library and op.accesses[0].memory is Memory.UB]
    ops = [op for op in copies if row_bytes(op) <= min(line_bytes, moved(op).size_bytes) // 2]
    if not ops:
        return
    row = row_bytes(ops[0])
    cycles = min(facts.path_cycles(set(ops).__contains__) * (1 - row / line_bytes), facts.above_floor(lambda op: False))
    problem = (
        f"{called(ops[0])} moves rows of only {row} bytes. Each row is a request of its own, and memory is read in "
        f"lines of {line_bytes} bytes."
    )
    action = f"Choose tiles with fewer and longer rows, of at least {line_bytes} bytes."
    yield Diagnosis(Remedy.LONGER_ROWS, cycles, problem, action, tuple(ops), line_bytes / row)


def misaligned_rows(facts: Evidence) -> Iterator[Diagnosis]:
    line_bytes, sector = facts.chip.l2.line_bytes, facts.chip.dma.sector_bytes
    wasteful = _wasteful(facts)

    def is_misaligned(op: Op) -> bool:
        pitches = [stride for count, stride in moved(op).dims if count > 1 and row_bytes(op) < moved(op).size_bytes]
        is_ragged = any(size % sector for size in (row_bytes(op), *pitches))
        is_usual = 8 * facts.counts[op] > facts.calls[op.line, op.name] > 1  # and not a last, shorter tile
        return row_bytes(op) > line_bytes // 2 and is_usual and (is_ragged or op in wasteful)

    ops = [op for op in facts.transfers if not op.in_library and is_misaligned(op)]
    if not ops:
        return
    extra = line_bytes / (row_bytes(ops[0]) + line_bytes)
    cycles = min(facts.path_cycles(set(ops).__contains__) * extra, facts.above_floor(lambda op: False))
    problem = (
        f"The rows of {row_bytes(ops[0]):,} bytes that {called(ops[0])} moves do not start at multiples of "
        f"{line_bytes} bytes in global memory, so they take more requests and more of DRAM."
    )
    action = f"Align them to {line_bytes} bytes: round the tile length, each core's share and the row pitch up to that."
    yield Diagnosis(Remedy.ALIGNED_ROWS, cycles, problem, action, tuple(ops))


def _wasteful(facts: Evidence) -> set[Op]:
    """Return the loads that fetch more from DRAM than they miss in L2."""
    found = set()
    for group in facts.slowest.values():
        fetched, missed = (
            np.bincount(group.op_numbers + 1, group.demands[:, c]) for c in (DRAM_READ_BYTES, MISSED_BYTES)
        )
        found |= {op for op, wasted in zip(group.ops, fetched[1:] > _WASTE * missed[1:]) if wasted}
    return found


def reloads(facts: Evidence, distinct_bytes: Mapping[Line, int]) -> Iterator[Diagnosis]:
    """`distinct_bytes` says how much a core's loads at each line cover. Without it, that is their whole array."""
    written = {moved(op).base for op in facts.transfers if moved(op).write}
    loaded: Counter[Line] = Counter()
    for op in facts.transfers:
        loaded[op.line] += facts.counts[op] * moved(op).size_bytes
    sizes, seen = _array_bytes(facts), set()
    for op in facts.transfers:
        array, memory = moved(op).base, op.accesses[0].memory
        if op.in_library or op.pipe is not Pipe.MTE2 or array in written or op.line in seen:
            continue
        seen.add(op.line)
        needed = distinct_bytes.get(op.line, sizes.get(array, math.inf))
        freed = sum(own.size_bytes for own in facts.buffers if own.fillers == {op.line})
        if loaded[op.line] < _RELOADS * needed or not facts.has_room([(memory, needed - freed)]):
            continue
        problem = (
            f"{called(op)} loads the same {size_text(needed)} again and again: "
            f"{size_text(loaded[op.line])} on each core."
        )
        action = f"Load that once, before the loop, and keep it in {memory}, where it fits."
        # Whichever copy is on the critical path, the pipe gets through all of them sooner.
        share = loaded[op.line] / sum(loaded[line] for line in {o.line for o in facts.transfers if o.pipe is op.pipe})
        cycles = min(facts.path_cycles(lambda o: o.pipe is Pipe.MTE2) * share, facts.above_floor(lambda op: False))
        yield Diagnosis(Remedy.LOAD_ONCE, cycles, problem, action, (op,), needed / loaded[op.line])


def tile_order(facts: Evidence) -> Iterator[Diagnosis]:
    loads = [op for op in facts.transfers if not moved(op).write]
    sizes = _array_bytes(facts)
    if not loads or any(moved(op).base not in sizes or moved(op).bypass_l2 for op in loads):
        return
    needed, missed = (
        sum(sizes[array] for array in {moved(op).base for op in loads}),
        facts.schedule.traffic(MISSED_BYTES),
    )
    if missed < 1.5 * needed:
        return
    problem = (
        f"The inputs have {size_text(needed)}, but {size_text(missed)} come from DRAM: by the time that a tile is "
        f"needed again, it has left the {size_text(facts.chip.l2.size_bytes)} of L2."
    )
    action = "Order the tiles so that all cores finish with one part of the inputs that fits L2, before the next part."
    cycles = min(facts.schedule.traffic(DRAM) * (1 - needed / missed), facts.above_floor(lambda op: False))
    yield Diagnosis(Remedy.TILE_ORDER, cycles, problem, action, tuple(loads))


def inputs_crowd_l2(facts: Evidence) -> Iterator[Diagnosis]:
    """Inputs that are read once gain nothing from L2, and push the results out of it."""
    written = {moved(op).base for op in facts.transfers if moved(op).write}
    loads = [op for op in facts.transfers if not (moved(op).base in written or moved(op).bypass_l2 or op.in_library)]
    missed, spilled = facts.schedule.traffic(MISSED_BYTES), facts.schedule.traffic(DRAM_WRITE_BYTES)
    counts = op_counts(facts.schedule)
    loaded = sum(transferred_bytes(op) * n for op, n in counts.items() if op.moving and not op.moving.write)
    if not (loads and spilled and loaded <= _WASTE * missed and "l2_bypass" in facts.chip.features):
        return
    problem = (
        f"Each input is read once, but takes room in L2, so {size_text(spilled)} of dirty data are written to DRAM "
        "while the kernel runs."
    )
    hint = f"{spelled('set_l2_cache_hint', loads[0].line)} with CACHE_MODE_DISABLE"
    action = f"If the next kernel does not need them, call {hint} on the inputs of {listed(map(called, loads))}."
    cycles = facts.schedule.traffic(DRAM) * min(spilled, facts.chip.l2.size_bytes) / (missed + spilled)
    yield Diagnosis(
        Remedy.BYPASS_L2, min(cycles, facts.path_cycles(lambda op: op.moving)), problem, action, tuple(loads)
    )


def _array_bytes(facts: Evidence) -> dict[int, int]:
    operands = facts.run.operands
    return {number: DataType(own.dtype).bytes(math.prod(own.shape)) for number, own in enumerate(operands)}
