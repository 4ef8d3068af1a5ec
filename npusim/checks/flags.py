"""Flags that are set twice or left set, and cross-core counters that can overflow."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from npusim.checks.launch_record import LaunchRecord
from npusim.checks.listing import Listing
from npusim.checks.order import ISSUE, CrossCoreSet, Deadlocked, HappensBefore
from npusim.checks.sync_workspace import find_workspace_writes
from npusim.errors import Finding
from npusim.isa.autosync import AUTO_EVENT_ID
from npusim.isa.op import FIRST_MARK_ID, SET, WAIT, CrossCoreFlag, Flag, Op
from npusim.isa.sync import MARK_IN_TURN, Core
from npusim.isa.traits import Trait
from npusim.trace.traces import Stretch

COUNTER_LIMIT = 15
_LONG_LISTING = 2**10


def local_flags(body: Stretch, listing: Listing) -> Iterator[Finding]:
    """Go by program order. TQue itself reuses an id as soon as its wait is issued, so the chip must bear that."""
    left: Counter[Flag | CrossCoreFlag | None] = Counter()
    for op, count in body.counts.items():
        if op.kind in (SET, WAIT):
            left[op.flag] += count if op.kind == SET else -count
    if any(count < 0 for count in left.values()):
        raise Deadlocked
    if len(listing.numbers) > _LONG_LISTING and not any(left.values()) and _take_turns(listing, list(left)):
        return
    level = dict.fromkeys(left, 0)
    setters: dict[Flag | CrossCoreFlag | None, Op] = {}
    doubled: dict[Flag | CrossCoreFlag | None, tuple[Op, Op]] = {}
    left_set: dict[Flag | CrossCoreFlag | None, Op] = {}
    block_starts = {op for op in listing.ops if Trait.STARTS_BLOCK in op.traits}
    for op in listing.sequence:
        if op.kind == WAIT:
            level[op.flag] -= 1
        elif op.kind == SET:
            level[op.flag] += 1
            if level[op.flag] > 1:
                doubled.setdefault(op.flag, (setters[op.flag], op))
            setters[op.flag] = op
        elif op in block_starts:  # blocks run on any core, so none can wait for another's flag
            left_set |= {flag: setters[flag] for flag, count in level.items() if count > 0}
    left_set |= {flag: setters[flag] for flag, count in left.items() if count}
    yield from (_set_twice(first, second) for first, second in doubled.values())
    yield from (_left_set(op) for flag, op in left_set.items() if flag not in doubled)


def _take_turns(listing: Listing, flags: list[Flag | CrossCoreFlag | None]) -> bool:
    """Whether each flag is set and awaited in turn, within one block. It is the usual case, and quick to test."""
    numbers = {flag: number for number, flag in enumerate(flags)}
    changes = listing.column(lambda op: (op.kind == SET) - (op.kind == WAIT))
    if np.cumsum(changes)[listing.where(lambda op: Trait.STARTS_BLOCK in op.traits)].any():
        return False
    by_flag = np.argsort(listing.column(lambda op: numbers.get(op.flag, 0)).astype(np.int16), kind="stable")
    levels = np.cumsum(changes[by_flag])
    return bool(levels.min() >= 0 and levels.max() <= 1)


def _set_twice(first: Op, second: Op) -> Finding:
    names = {first.name, second.name}
    advice = "wait for it before it is set again, or use another id"
    if "auto_set_flag" in names:
        advice = f"id {AUTO_EVENT_ID} belongs to auto-sync, so use another"
    elif names != {"set_flag"}:
        advice = "queues take ids from the same pool, so get yours from TPipe.alloc_event_id"
    message = f"{first.flag} is set twice with no wait between. A flag is one bit, so a later wait can hang; {advice}"
    return Finding("flag", message, tuple(dict.fromkeys((first.line, second.line))))


def _left_set(op: Op) -> Finding:
    advice = (
        "deque every tensor that you enque"
        if Trait.PASSES_BUFFER in op.traits
        else "add the wait_flag, or drop the set"
    )
    message = (
        f"{op.flag} is still set when the kernel ends, and would release a wait of whichever block or kernel runs "
        f"next on this core; {advice}"
    )
    return Finding("flag", message, (op.line,))


def cross_core_counters(record: LaunchRecord) -> Iterator[Finding]:
    yield from find_workspace_writes(record)
    order = record.order
    yield from _marks_left_set(order)
    for (core, flag_id), rounds in order.rounds.items():
        if flag_id >= FIRST_MARK_ID:
            continue
        waits, name = order.waits[core, flag_id], f"cross-core flag {flag_id}"
        if culprit := _overflowing(order, core, rounds[COUNTER_LIMIT:], waits):
            message = (
                f"{name} can be set more than {COUNTER_LIMIT} times before {record.core_name(core)} waits for it, "
                f"which overflows its counter; have the receiver answer with another flag at least every "
                f"{COUNTER_LIMIT} sets, and wait for that"
            )
            yield Finding("flag", message, (culprit.line,))
        elif len(rounds) > len(waits):
            setter, position, _ = rounds[-1][0]
            message = (
                f"{name} of {record.core_name(core)} is still set when the kernel ends "
                f"({len(rounds)} sets, {len(waits)} waits), and would release a wait of the next kernel; "
                "wait once for each set"
            )
            yield Finding("flag", message, (order.op_at(setter, position).line,))


def _marks_left_set(order: HappensBefore) -> Iterator[Finding]:
    """Every core sees each mark, so the first has them all. An even id fills a slot, and the odd one empties it."""
    seen = {flag_id: rounds for (core, flag_id), rounds in order.rounds.items() if core == order.cores[0]}
    for flag_id, rounds in seen.items():
        op = order.op_at(*rounds[-1][0][:2])
        fills = op.flag == CrossCoreFlag(flag_id, MARK_IN_TURN) and flag_id % 2 == 0
        if fills and len(rounds) > len(seen.get(flag_id + 1, ())):
            message = f"no ib_wait takes the mark of this {op.name}, so it stays in the workspace"
            yield Finding("flag", f"{message}; zero that before it is used again", (op.line,), "warning")


def _overflowing(order: HappensBefore, receiver: Core, late: list[list[CrossCoreSet]], waits: list[int]) -> Op | None:
    """Return a set of the first round in which none is sure to come after the wait for the 15th round before."""
    unsafe = list(zip(late, [*waits, *[len(order.ops)] * len(late)]))
    for sender in range(max(map(len, late), default=0)):
        sets = [signals[sender % len(signals)] for signals, _ in unsafe]
        cores, events = np.array([(order.numbers[core], order.first_event(core) + at) for core, at, _ in sets]).T
        known = order.completed(cores, events, order.numbers[receiver], ISSUE).tolist()
        unsafe = [(signals, wait) for (signals, wait), issued in zip(unsafe, known) if issued <= wait]
        if not unsafe:
            break
    return next((order.op_at(core, at) for signals, _ in unsafe for core, at, _ in signals), None)
