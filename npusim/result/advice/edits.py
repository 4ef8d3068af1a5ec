"""Edits that make a trace run as the changed kernel would. They need no source, so they work for any launch."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping

import numpy as np
import pandas as pd

from npusim.errors import Line
from npusim.hardware import Chip
from npusim.isa.op import AWAIT, REPEAT_BYTES, SET, TRANSFER, WAIT, WORK, Access, Memory, Op, Pipe, ceil_div, round_up
from npusim.isa.traits import SCALAR_CODE
from npusim.trace.traces import Repeat, Stretch, Trace

_MANY_ROWS = 4


def left_out(chip: Chip, op: Op) -> Op:
    """Return what remains of an op that is dropped: the scalar code that led up to it."""
    return Op(
        SCALAR_CODE, Pipe.S, issue=max(op.issue - chip.scalar.issue_cycles, 0), line=op.line,
        data_misses=op.data_misses, call_site=op.call_site, code_bytes=op.code_bytes,
    )  # fmt: skip


def each_op(body: Stretch, edit: Callable[[Op], Op]) -> Stretch:
    return body.replacing({op: new for op in body.counts if (new := edit(op)) is not op})


def one_ahead(body: Stretch, flags: Collection[Hashable], after: int = 0) -> Stretch:
    """Drop one wait for each flag, `after` so many. Each later wait then takes the set before its own.

    That is what one more buffer does to the flag that frees it, and a prefetch to the flag that says it is full.
    """
    to_pass = dict.fromkeys(flags, after)

    def awaits_one(op: Op) -> bool:
        return op.kind in (WAIT, AWAIT) and op.flag in to_pass

    def edited(stretch: Stretch) -> Iterator[Op | Repeat]:
        for item in stretch.items:
            if isinstance(item, Repeat):
                times = item.times
                while times and any(map(awaits_one, item.body.counts)):
                    yield from edited(item.body)
                    times -= 1
                yield from [Repeat(item.body, times)] if times else []
            elif not awaits_one(item):
                yield item
            elif to_pass[item.flag]:
                to_pass[item.flag] -= 1
                yield item
            else:
                del to_pass[item.flag]

    return Stretch(tuple(edited(body)))


def vectorised(chip: Chip, body: Stretch, lines: Collection[Line], cores: int) -> Stretch:
    """Give the work of the scalar loops at some lines to the Vector pipe, and their flags too."""
    gm_bytes_per_cycle = min(
        chip.paths["gm_to_ub"].bytes_per_cycle, chip.bytes_per_cycle(chip.dram.bandwidth_gb_s) / cores
    )

    def takes_element(op: Op) -> bool:
        return op.pipe is Pipe.S and op.moving is not None and op.line in lines

    def one_instruction(loop: Stretch) -> Op:
        sizes: Counter[bool] = Counter()
        for op, count in loop.counts.items():
            sizes[bool(op.moving and op.moving.memory is Memory.GM)] += count * op.size_bytes
        busy = max(sizes.total() / REPEAT_BYTES, sizes[True] / gm_bytes_per_cycle)
        latency = chip.vector.instructions["add"].latency_cycles + 2 * chip.l2.read_latency_cycles * bool(sizes[True])
        return Op("add", Pipe.V, busy=busy, latency=latency, line=next(iter(lines)))

    def edited(stretch: Stretch) -> Stretch:
        items: list[Op | Repeat] = []
        for is_scalar, run in itertools.groupby(stretch.items, _is_scalar_work):
            part = Stretch(tuple(run))
            if is_scalar and any(map(takes_element, part.counts)):
                items.append(one_instruction(part))
            else:
                items += [Repeat(edited(i.body), i.times) if isinstance(i, Repeat) else i for i in part.items]
        return Stretch(tuple(items))

    def on_vector_pipe(op: Op) -> Op:
        return dataclasses.replace(op, pipe=Pipe.V) if op.pipe is Pipe.S and op.kind in (SET, WAIT) else op

    return each_op(edited(body), on_vector_pipe)


def _is_scalar_work(item: Op | Repeat) -> bool:
    return item.body.scalar_only if isinstance(item, Repeat) else item.pipe is Pipe.S and item.kind == WORK


def with_body(trace: Trace, body: Stretch, rows: Callable[[Line, int], np.ndarray] | None = None) -> Trace:
    """Return a trace of another body. `rows` gives a line's new addresses, if it has another number of transfers."""
    addresses = np.zeros((body.transfers, len(trace.cores)), trace.addresses.dtype)
    edited = Trace(trace.cores, body, addresses, *body.numbered_transfers(), trace.scalar_addresses)
    for line in {op.line for op in edited.transfer_ops}:
        places, old = transfers_at(edited, line), trace.addresses[transfers_at(trace, line)]
        edited.addresses[places] = old if len(old) == len(places) or not rows else rows(line, len(places))
    return edited


def transfers_at(trace: Trace, line: Line) -> np.ndarray:
    return np.flatnonzero(np.array([op.line == line for op in trace.transfer_ops], bool)[trace.transfer_numbers])


def _step(trace: Trace, line: Line) -> int:
    """Return the usual distance from one of a line's transfers to the next."""
    steps, counts = np.unique(np.diff(trace.addresses[transfers_at(trace, line), 0]), return_counts=True)
    return int(steps[counts.argmax()]) if len(steps) else 0


def packed(traces: list[Trace], lines: Collection[Line], alignment: int = 1) -> None:
    """Lay the tiles that some lines copy end to end in their arrays. Those that were the same tile still are."""
    for line in lines:
        places = [transfers_at(trace, line) for trace in traces]
        sizes = [op.moving.size_bytes for t in traces for op in t.transfer_ops if op.line == line and op.moving]
        tiles = np.unique(np.concatenate([trace.addresses[own].ravel() for trace, own in zip(traces, places)]))
        for trace, own in zip(traces, places):
            trace.addresses[own] = np.searchsorted(tiles, trace.addresses[own]) * round_up(max(sizes), alignment)


def with_a_place_for_each_turn(traces: list[Trace], array: int) -> int:
    """Move each use of a place in an array to a new one, as if none were reused. Return the bytes that this takes."""
    moves = [[op.moving if op.moving and op.moving.base == array else None for op in t.transfer_ops] for t in traces]
    rows = [np.flatnonzero(np.array(list(map(bool, own)), bool)[t.transfer_numbers]) for t, own in zip(traces, moves)]
    places = np.unique(np.concatenate([trace.addresses[own].ravel() for trace, own in zip(traces, rows)]))
    size_bytes = max(access.span for own in moves for access in own if access)
    for trace, own in zip(traces, rows):
        for addresses in trace.addresses.T:
            turns = pd.Series(addresses[own]).groupby(addresses[own]).cumcount().to_numpy()
            addresses[own] = (turns * len(places) + np.searchsorted(places, addresses[own])) * size_bytes
    return max(int(trace.addresses[own].max(initial=0)) for trace, own in zip(traces, rows)) + size_bytes


def reading_from(trace: Trace, array: int, other: int) -> Trace:
    """Return the trace with its loads from an array taken from the same places of another."""

    def edit(op: Op) -> Op:
        if op.kind == TRANSFER and op.moving and op.moving.base == array and not op.moving.write:
            return dataclasses.replace(op, moving=op.moving._replace(base=other))
        return op

    return with_body(trace, each_op(trace.body, edit))


def only_repeats(chip: Chip, op: Op) -> Op:
    """Return what an op adds to one instruction for many rows. Scalar work, flags and barriers add nothing."""
    is_vector_work = op.pipe is Pipe.V and op.kind == WORK and op.accesses
    if not is_vector_work:
        return Op(SCALAR_CODE, Pipe.S, line=op.line, call_site=op.call_site, code_bytes=op.code_bytes)
    repeats = ceil_div(max(access.size_bytes for access in op.accesses), REPEAT_BYTES)
    return dataclasses.replace(op, busy=repeats * _cycles_per_repeat(chip, op), conflict=0, latency=0, issue=0)


def in_one_run(op: Op) -> Op:
    """Return a copy of as many bytes that lie side by side."""
    assert op.moving
    moving = op.moving._replace(burst=op.moving.size_bytes, dims=())
    return dataclasses.replace(op, moving=moving, busy=op.route.path.issue_cycles if op.route else op.busy)


def resized(chip: Chip, trace: Trace, lines: Collection[Line], factor: float) -> tuple[Trace, float]:
    """Multiply the size of the tiles at some lines. Return the new trace, and its share of the old one's work.

    Only loops that the tracer has folded can go round fewer times, so that share need not be 1.
    """
    copies = Counter({op: n for op, n in trace.body.counts.items() if op.kind == TRANSFER and op.line in lines})
    if not copies:
        return trace, 1
    steps = {op.line: _step(trace, op.line) for op in copies}

    def turns(stretch: Stretch) -> int:
        return sum(stretch.counts[op] for op in copies)

    def with_turns(stretch: Stretch, share: float) -> Stretch:
        items: list[Op | Repeat] = []
        for item in stretch.items:
            if isinstance(item, Op) or not turns(item.body):
                items.append(item)
            elif turns(item.body) < item.body.transfers:
                items.append(Repeat(with_turns(item.body, share), item.times))
            elif times := round(item.times * share):
                items.append(Repeat(item.body, times))
        return Stretch(tuple(items))

    loose = turns(with_turns(trace.body, 0))
    body = with_turns(trace.body, max(copies.total() / factor - loose, 0) / max(copies.total() - loose, 1))

    def rows(line: Line, count: int) -> np.ndarray:
        old, places = trace.addresses[transfers_at(trace, line)], np.arange(count) * factor
        within = (places % 1 * steps[line]).astype(old.dtype)
        return np.asarray(old[places.astype(int) % len(old)] + within[:, None])

    def grown(op: Op) -> Op:
        return _grown(chip, op, factor, steps.get(op.line, 0)) if op.line in lines and op.accesses else op

    return with_body(trace, each_op(body, grown), rows), turns(body) * factor / copies.total()


def _grown(chip: Chip, op: Op, factor: float, step: int) -> Op:
    if op.kind == TRANSFER and op.moving:
        return dataclasses.replace(op, moving=_grown_access(op.moving, factor, step))
    fixed = {Pipe.M: chip.cube.issue_cycles, Pipe.MTE1: chip.paths["l1_to_l0a"].issue_cycles}.get(op.pipe, 0)
    if op.pipe is Pipe.V:  # a short instruction takes a whole repeat, and some cycles at least
        size = max(access.size_bytes for access in op.accesses)
        repeats = ceil_div(size, REPEAT_BYTES)
        factor = ceil_div(int(size * factor), REPEAT_BYTES) / repeats
        if op.busy <= chip.vector.min_cycles:
            return dataclasses.replace(op, busy=max(op.busy, repeats * factor * _cycles_per_repeat(chip, op)))
    return dataclasses.replace(op, busy=fixed + (op.busy - fixed) * factor, conflict=op.conflict * factor)


def _cycles_per_repeat(chip: Chip, op: Op) -> float:
    timing = chip.vector.instructions.get(op.name, chip.vector.instructions["add"])
    return chip.vector.repeat_cycles(timing, 32 if op.size_bytes > 2 * op.flops else 16)


def _grown_access(access: Access, factor: float, step: int) -> Access:
    """A tile grows in the direction in which the next one lies."""
    if access.span == access.size_bytes:
        return access._replace(burst=max(int(access.size_bytes * factor), 1), dims=())
    if step == access.burst:
        return access._replace(burst=max(int(access.burst * factor), 1))
    (count, stride), *inner = access.dims
    return access._replace(dims=((max(int(count * factor), 1), stride), *inner))


def merged(chip: Chip, trace: Trace, lines: Collection[Line]) -> Trace | None:
    """Join the instructions that each line issues between two flags. Return None if rows are not evenly spaced."""
    steps = {op.line: _step(trace, op.line) for op in trace.transfer_ops if op.line in lines}
    for line, step in steps.items():
        if step <= 0 or (np.diff(trace.addresses[transfers_at(trace, line)], axis=0) == step).mean() < 0.7:
            return None
    known: dict[tuple[Op, int], Op] = {}

    def joined(op: Op, count: int) -> Op:
        if (op, count) not in known and op.kind == TRANSFER and op.moving:
            moving = op.moving._replace(dims=((count, steps[op.line]), *op.moving.dims))
            known[op, count] = dataclasses.replace(op, moving=moving)
        elif (op, count) not in known:
            rate = (
                op.busy
                if op.busy > chip.vector.min_cycles
                else ceil_div(op.size_bytes, REPEAT_BYTES) * _cycles_per_repeat(chip, op)
            )
            known[op, count] = dataclasses.replace(op, busy=rate * count)
        return known[op, count]

    def is_flag(item: Op | Repeat) -> bool:
        return isinstance(item, Repeat) or item.flag is not None

    def edited(stretch: Stretch) -> Iterator[Op | Repeat]:
        for _, run in itertools.groupby(stretch.items, is_flag):
            items = list(run)
            counts = Counter((item.line, item.name) for item in items if isinstance(item, Op))
            seen = set()
            for item in items:
                if isinstance(item, Repeat):
                    yield Repeat(Stretch(tuple(edited(item.body))), item.times)
                elif item.line not in lines or is_flag(item) or counts[item.line, item.name] < _MANY_ROWS:
                    yield item
                elif (item.line, item.name) not in seen:
                    seen.add((item.line, item.name))
                    yield joined(item, counts[item.line, item.name]) if item.accesses else item

    def rows(line: Line, count: int) -> np.ndarray:
        old = trace.addresses[transfers_at(trace, line)]
        return np.asarray(old[np.arange(count) * len(old) // count])

    return with_body(trace, Stretch(tuple(edited(trace.body))), rows)


def distinct_bytes(trace: Trace) -> Mapping[Line, int]:
    """Return the bytes that one core's loads cover at each line, taking no tile twice."""
    sizes: dict[Line, int] = {}
    for op in trace.transfer_ops:
        if op.pipe is Pipe.MTE2 and op.moving and not op.in_library:
            sizes[op.line] = max(op.moving.size_bytes, sizes.get(op.line, 0))
    return {line: size * len(np.unique(trace.addresses[transfers_at(trace, line), 0])) for line, size in sizes.items()}
