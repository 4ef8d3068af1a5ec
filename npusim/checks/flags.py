"""Flags that are set twice or left set, and cross-core counters that can overflow."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from npusim.checks.listing import Listing, Record
from npusim.checks.order import ISSUE, Order, Stuck
from npusim.errors import Finding
from npusim.isa.autosync import AUTO_EVENT_ID
from npusim.isa.op import SET, WAIT, Op
from npusim.program.trace import Stretch

COUNTER_LIMIT = 15


def local_flags(body: Stretch, listing: Listing) -> Iterator[Finding]:
    """Go by program order. TQue itself reuses an id as soon as its wait is issued, so the chip must bear that."""
    left: Counter[Any] = Counter()
    for op, count in body.counts.items():
        if op.kind in (SET, WAIT):
            left[op.flag] += count if op.kind == SET else -count
    if any(count < 0 for count in left.values()):
        raise Stuck
    level = dict.fromkeys(left, 0)
    setters: dict[Any, Op] = {}
    doubled: dict[Any, tuple[Op, Op]] = {}
    for op in listing.sequence:
        if op.kind == WAIT:
            level[op.flag] -= 1
        elif op.kind == SET:
            level[op.flag] += 1
            if level[op.flag] > 1:
                doubled.setdefault(op.flag, (setters[op.flag], op))
            setters[op.flag] = op
    for flag, (first, second) in doubled.items():
        names = {first.name, second.name}
        advice = "wait for it before it is set again, or use another id"
        if "auto_set_flag" in names:
            advice = f"id {AUTO_EVENT_ID} belongs to auto-sync, so use another"
        elif names != {"set_flag"}:
            advice = "queues take ids from the same pool, so get yours from TPipe.alloc_event_id"
        message = f"{flag} is set twice with no wait between. A flag is one bit, so a later wait can hang; {advice}"
        yield Finding("flag", message, tuple(dict.fromkeys((first.line, second.line))))
    for flag in (flag for flag, count in left.items() if count and flag not in doubled):
        op = setters[flag]
        advice = "deque every tensor that you enque" if op.name == "enque" else "add the wait_flag, or drop the set"
        message = f"{flag} is still set when the kernel ends, and would release a wait of the next kernel; {advice}"
        yield Finding("flag", message, (op.line,))


def cross_core_counters(record: Record, order: Order) -> Iterator[Finding]:
    """A round can overflow the counter unless one of its sets comes after the wait for the 15th round before."""
    for (core, flag_id), rounds in order.rounds.items():
        waits, late = order.waits[core, flag_id], rounds[COUNTER_LIMIT:]
        name = f"cross-core flag {flag_id}"
        if late:
            sets = [(n, order.numbers[c], order.first_event(c) + at) for n, r in enumerate(late) for c, at, _ in r]
            turn, sender, event = np.array(sets).T
            needed = np.array(waits + [len(order.ops)] * len(late))[turn]
            safe = np.bincount(turn, order.completed(sender, event, order.numbers[core], ISSUE) > needed)
            if not safe.all():
                message = (
                    f"{name} can be set more than {COUNTER_LIMIT} times before {record.core_name(core)} waits for it, "
                    f"which overflows its counter; have the receiver answer with another flag at least every "
                    f"{COUNTER_LIMIT} sets, and wait for that"
                )
                yield Finding("flag", message, (order.ops[event[turn == safe.argmin()][0]].line,))
                continue
        if len(rounds) > len(waits):
            setter, position, _ = rounds[-1][0]
            message = (
                f"{name} of {record.core_name(core)} is still set when the kernel ends "
                f"({len(rounds)} sets, {len(waits)} waits), and may release a wait of the next kernel"
            )
            yield Finding("flag", message, (order.ops[order.first_event(setter) + position].line,), "warning")
