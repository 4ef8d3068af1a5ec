"""A run as a Chrome trace, which Perfetto opens: a process for each core, a thread for each pipe."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from npusim.engine.task import core_name
from npusim.isa.op import AWAIT, BARRIER_ALL, SET, SIGNAL, WAIT, WORK, CrossCoreFlag, Op, Pipe
from npusim.isa.sync import Core, Semaphores
from npusim.isa.traits import Trait
from npusim.views.recorded_run import PIPE_ORDER, LaunchSpan, RecordedRun, launch_spans, title
from npusim.views.stalls import cause_of
from npusim.views.unroll import Excerpt, instructions

TraceEvent = dict[str, JsonValue]

_LEAST_STALL_NS = 10


class _Slice(NamedTuple):
    """Times are whole nanoseconds, as in Perfetto, so that rounding cannot make neighbours overlap."""

    process: int
    op: Op
    start: int
    end: int
    done: int

    @property
    def place(self) -> TraceEvent:
        return {"pid": self.process, "tid": 100 * self.process + PIPE_ORDER.index(self.op.pipe)}


def write_trace(run: RecordedRun, path: Path, excerpt: Excerpt) -> None:
    until = None if excerpt.until == np.inf else excerpt.until / run.chip.clock_mhz
    about = {"run": title(run), "cores": [core_name(run.chip, core) for core in excerpt.cores], "cut_at_us": until}
    trace = {"displayTimeUnit": "ns", "otherData": about, "traceEvents": list(_events(run, excerpt))}
    path.write_text(json.dumps(trace, separators=(",", ":")), encoding="utf-8")


def _events(run: RecordedRun, excerpt: Excerpt) -> Iterator[TraceEvent]:
    for process, core in enumerate(excerpt.cores, 1):
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": core_name(run.chip, core)}}
        yield {"ph": "M", "name": "process_sort_index", "pid": process, "args": {"sort_index": process}}
    threads, numbers = {}, itertools.count(1)
    for span in launch_spans(run.schedule):
        slices, arrows = _slices(run, span, excerpt)
        looks = {op: _look(op) for group in span.groups for op in group.ops}
        for pieces in slices.values():
            for piece, holds in zip(pieces, _holds_while_empty(pieces)):
                threads[piece.process, piece.op.pipe] = place = piece.place
                for hold in holds:
                    look: TraceEvent = {"name": cause_of(hold.op), "cat": "stall", "args": {"line": str(hold.op.line)}}
                    yield _interval(hold.start, hold.end) | place | look
                yield from _slice_events(piece, place | looks[piece.op])
        for source, target in (*arrows, *_cross_core_arrows(slices)):
            if source.start < target.end:
                yield from _arrow_events(source, target, next(numbers))
    for (_, pipe), place in threads.items():
        yield {"ph": "M", "name": "thread_name", "args": {"name": pipe}, **place}
        yield {"ph": "M", "name": "thread_sort_index", "args": {"sort_index": place["tid"]}, **place}


def _slice_events(piece: _Slice, look: TraceEvent) -> Iterator[TraceEvent]:
    """Perfetto turns an arrow round if its target began first, so a wait is its stall and then an instant."""
    start = piece.end - 1 if piece.op.kind in (WAIT, AWAIT) else piece.start
    if start > piece.start:
        yield _interval(piece.start, start) | look | {"name": cause_of(piece.op), "cat": "stall"}
    yield _interval(start, piece.end) | look


def _holds_while_empty(pieces: list[_Slice]) -> Iterator[list[_Slice]]:
    """Yield, for each instruction, the waits of the scalar unit during which its pipe had run dry before it."""
    holds: list[_Slice] = []
    idle_from: dict[Pipe, int] = defaultdict(int)
    unseen: dict[Pipe, int] = defaultdict(int)  # the first of the holds since each pipe's last instruction
    for piece in pieces:
        pipe = piece.op.pipe
        recent = holds[unseen[pipe] :] if pipe is not Pipe.S and Trait.ENDS_BLOCK not in piece.op.traits else []
        cut = (own._replace(start=max(own.start, idle_from[pipe]), end=min(own.end, piece.start)) for own in recent)
        yield [hold for hold in cut if hold.end - hold.start > _LEAST_STALL_NS]
        if pipe is Pipe.S and piece.op.kind in (WAIT, AWAIT, BARRIER_ALL):
            holds.append(piece)
        unseen[pipe], idle_from[pipe] = (
            len(holds),
            max(piece.end, idle_from[pipe], piece.done * (piece.op.flag is None)),
        )


def _arrow_events(source: _Slice, target: _Slice, number: int) -> Iterator[TraceEvent]:
    arrow: TraceEvent = {"name": "flag", "cat": "flag", "id": number}
    yield {"ph": "s", "ts": source.start / 1e3, **arrow, **source.place}
    yield {"ph": "f", "bp": "e", "ts": (target.end - 1) / 1e3, **arrow, **target.place}


def _interval(start: int, end: int) -> TraceEvent:
    return {"ph": "X", "ts": start / 1e3, "dur": (end - start) / 1e3}


def _look(op: Op) -> TraceEvent:
    details: TraceEvent = {"line": str(op.line), "bytes": op.size_bytes, "flag": op.flag and str(op.flag)}
    return {"name": op.name, "cat": op.pipe, "args": {key: value for key, value in details.items() if value}}


def _slices(
    run: RecordedRun, span: LaunchSpan, excerpt: Excerpt
) -> tuple[dict[Core, list[_Slice]], list[tuple[_Slice, _Slice]]]:
    """Return each core's instructions, and each set of a flag with the wait that it ends."""
    slices, arrows = {}, []
    for group in span.groups:
        if cores := [core for core in group.cores if core in excerpt.cores]:
            rows, times = instructions(group, excerpt.until)
            ops = [group.ops[number] for number in group.op_numbers[rows]]
            setters = _setters(ops)
            times[:, 0] -= [op.issue * (op.pipe is Pipe.S and op.kind == WORK) for op in ops]
            nanoseconds = np.rint(times * 1e3 / run.chip.clock_mhz).astype(np.int64).tolist()
            _spread(ops, nanoseconds, setters)
            for core in cores:
                process = excerpt.cores.index(core) + 1
                mine = slices[core] = [_Slice(process, op, *row) for op, row in zip(ops, nanoseconds)]
                arrows += [(mine[source], mine[target]) for target, source in setters.items()]
    return slices, arrows


def _setters(ops: list[Op]) -> dict[int, int]:
    """A flag's sets and waits pair off in order."""
    places = defaultdict(list)
    for index, op in enumerate(ops):
        places[op.kind, op.flag].append(index)
    flags = [flag for kind, flag in places if kind == WAIT]
    return {wait: source for flag in flags for wait, source in zip(places[WAIT, flag], places[SET, flag])}


def _spread(ops: list[Op], times: list[list[int]], setters: dict[int, int]) -> None:
    """Give instructions that take no time a nanosecond each: viewers tie an arrow to whatever is under its end."""
    last = dict.fromkeys(Pipe, (-1, 0))
    for index, (op, row) in enumerate(zip(ops, times)):
        # Scalar work can come quicker than one a nanosecond, and has no arrows.
        least = int(op.pipe is not Pipe.S or op.kind != WORK)
        row[0] = max(row[0], last[op.pipe][0] + least, last[op.pipe][1])
        row[1] = max(row[1], row[0] + least, times[setters[index]][0] + 1 if index in setters else 0)
        last[op.pipe] = row[0], row[1]


def _cross_core_arrows(slices: dict[Core, list[_Slice]]) -> Iterator[tuple[_Slice, _Slice]]:
    """Of several cores' sets, the arrow comes from the last."""
    semaphores = Semaphores[_Slice](slices)
    for core, pieces in slices.items():
        for piece in pieces:
            if piece.op.kind == SIGNAL and isinstance(piece.op.flag, CrossCoreFlag):
                semaphores.signal(core, piece.op.flag, piece, piece.op.only_cores)
    for core, pieces in slices.items():
        for piece in pieces:
            if piece.op.kind == AWAIT and piece.op.flag and (tokens := semaphores.tokens[core, piece.op.flag.id]):
                yield max(tokens.popleft(), key=lambda source: source.done), piece
