"""A run as a Chrome trace, which Perfetto opens: a process for each core, a thread for each pipe."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from npusim.engine.task import core_name
from npusim.isa.op import AWAIT, SET, SIGNAL, WAIT, Op
from npusim.isa.sync import Core, Semaphores
from npusim.views.record import PIPE_ORDER, Recorded, Span, launch_spans, title
from npusim.views.stalls import Cause, cause_of
from npusim.views.unroll import Excerpt, instructions

Event = dict[str, Any]


class _Slice(NamedTuple):
    """Times are whole nanoseconds, as in Perfetto, so that rounding cannot make neighbours overlap."""

    process: int
    op: Op
    start: int
    end: int
    done: int


def write_trace(run: Recorded, path: Path, excerpt: Excerpt) -> None:
    until = None if excerpt.until == np.inf else excerpt.until / run.chip.clock_mhz
    about = {"run": title(run), "cores": [core_name(run.chip, core) for core in excerpt.cores], "cut_at_us": until}
    trace = {"displayTimeUnit": "ns", "otherData": about, "traceEvents": list(_events(run, excerpt))}
    path.write_text(json.dumps(trace, separators=(",", ":")), encoding="utf-8")


def _events(run: Recorded, excerpt: Excerpt) -> Iterator[Event]:
    threads, arrows = set(), 0
    for span in launch_spans(run.schedule):
        slices = _slices(run, span, excerpt)
        sources = _sources(slices)
        numbers = defaultdict(list)
        for number, source in enumerate(sources.values(), arrows + 1):
            numbers[id(source)].append(number)
        arrivals = {target: number for number, target in enumerate(sources, arrows + 1)}
        arrows += len(sources)
        looks = {op: _look(op) for group in span.groups for op in group.ops}
        for piece in (piece for pieces in slices.values() for piece in pieces):
            place = {"pid": piece.process, "tid": 100 * piece.process + PIPE_ORDER.index(piece.op.pipe)}
            threads.add((*place.values(), piece.op.pipe))
            yield {
                "ph": "X",
                "ts": piece.start / 1e3,
                "dur": (piece.end - piece.start) / 1e3,
                **place,
                **looks[piece.op],
            }
            arrow = {"name": "flag", "cat": "flag", **place}
            for number in numbers.get(id(piece), ()):
                yield {"ph": "s", "id": number, "ts": piece.start / 1e3, **arrow}
            if id(piece) in arrivals:
                # It must land inside the wait, and not before it left.
                landing = max(piece.start, piece.end - 1, sources[id(piece)].start)
                yield {"ph": "f", "bp": "e", "id": arrivals[id(piece)], "ts": landing / 1e3, **arrow}
    for process, core in enumerate(excerpt.cores, 1):
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": core_name(run.chip, core)}}
        yield {"ph": "M", "name": "process_sort_index", "pid": process, "args": {"sort_index": process}}
    for process, thread, pipe in sorted(threads):
        yield {"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": pipe}}
        yield {"ph": "M", "name": "thread_sort_index", "pid": process, "tid": thread, "args": {"sort_index": thread}}


def _look(op: Op) -> Event:
    cause = cause_of(op)
    details: Event = {"line": str(op.line), "bytes": op.size_bytes, "flag": op.flag and str(op.flag)}
    details["stall"] = cause is not Cause.BUSY and cause
    return {"name": op.name, "cat": op.pipe, "args": {key: value for key, value in details.items() if value}}


def _slices(run: Recorded, span: Span, excerpt: Excerpt) -> dict[Core, list[_Slice]]:
    slices = {}
    for group in span.groups:
        if cores := [core for core in group.cores if core in excerpt.cores]:
            rows, times = instructions(group, excerpt.until)
            ops = [group.ops[number] for number in group.op_numbers[rows]]
            nanoseconds = np.rint(times * 1e3 / run.chip.clock_mhz).astype(np.int64).tolist()
            for core in cores:
                process = excerpt.cores.index(core) + 1
                slices[core] = [_Slice(process, op, *row) for op, row in zip(ops, nanoseconds)]
    return slices


def _sources(slices: dict[Core, list[_Slice]]) -> dict[int, _Slice]:
    """Return, by the id of each wait, the set that ends it. Of several cores' sets, that is the last."""
    semaphores, pairs = Semaphores(slices), []
    for core, pieces in slices.items():
        sets: dict[Any, deque[_Slice]] = defaultdict(deque)
        for piece in pieces:
            if piece.op.kind == SET:
                sets[piece.op.flag].append(piece)
            elif piece.op.kind == SIGNAL:
                semaphores.signal(core, piece.op.flag, piece)  # type: ignore[arg-type]
        pairs += [(sets[p.op.flag].popleft(), p) for p in pieces if p.op.kind == WAIT and sets[p.op.flag]]
    for core, pieces in slices.items():
        for piece in (piece for piece in pieces if piece.op.kind == AWAIT):
            if tokens := semaphores.tokens[core, piece.op.flag.id]:  # type: ignore[attr-defined]
                pairs.append((max(tokens.popleft(), key=lambda source: source.done), piece))
    # A wait that starts before its set does not always outlast it, where two copies of a period meet.
    return {id(target): source for source, target in pairs if source.start <= target.end}
