"""Races by brute force, sharing no code with npusim.checks.

Every op of every core has a start and an end in one graph, and every pair of accesses is compared as sets of bytes.
"""

import graphlib
import itertools
from collections import defaultdict

from npusim.isa.op import AWAIT, BARRIER, BARRIER_ALL, SET, SIGNAL, WAIT


class Deadlock(Exception):
    pass


def bytes_of(access, start):
    """Return the first byte, and a bit for each byte from there on."""
    bits = 0
    for index in itertools.product(*(range(count) for count, _ in access.dims)):
        bits |= (2**access.burst - 1) << sum(i * stride for i, (_, stride) in zip(index, access.dims))
    return start, bits


def touches_memory(op):
    return bool(op.accesses or op.moving)


def conflicts(traces, arguments):
    """Return the pairs of ops that must be ordered, each as (core, its number among the ops that touch memory)."""
    spaces = defaultdict(list)
    for trace in traces:
        for lane, core in enumerate(trace.cores):
            for number, (op, address) in enumerate(step for step in trace.walk() if touches_memory(step[0])):
                places = [((core, a.memory), a, a.start) for a in op.accesses]
                if op.moving and op.moving.memory == "GM":
                    argument = arguments[op.moving.base]
                    places.append((id(argument.owner), op.moving, argument.offset + int(address[lane])))
                elif op.moving:
                    places.append(((core, op.moving.memory), op.moving, int(address[lane])))
                for space, access, start in places:
                    atomic = access is op.moving and op.route is not None and op.route.atomic
                    spaces[space].append(((core, number), op, access, atomic, bytes_of(access, start)))
    pairs = set()
    for accesses in spaces.values():
        for (a, op, x, a_atomic, a_bytes), (b, other, y, b_atomic, b_bytes) in itertools.combinations(accesses, 2):
            if a == b or not (x.write or y.write) or (a_atomic and b_atomic):
                continue
            if a[0] == b[0] and op.pipe is other.pipe and not can_overtake(op, x, y):
                continue
            (low, low_bits), (high, high_bits) = sorted((a_bytes, b_bytes))
            if low_bits >> (high - low) & high_bits:
                pairs.add((a, b))
    return pairs


def can_overtake(op, first, second):
    if op.pipe.name == "V":
        return True
    if op.pipe.name == "M":
        return first.write and second.write and first.size_bytes // 1024 < 10
    return op.pipe.name in ("MTE2", "MTE3") and first.write and second.write


def unordered(traces, pairs):
    """Return the source lines of the pairs with no path from the end of one to the start of the other."""
    programs = {core: list(trace.body.ops()) for trace in traces for core in trace.cores}
    before = defaultdict(set)
    sets, waits, signals, awaits = (defaultdict(list) for _ in range(4))
    for core, ops in programs.items():
        started, drained = {}, defaultdict(list)
        for n, op in enumerate(ops):
            start, end = (core, n, "start"), (core, n, "end")
            before[end].add(start)
            before[start] |= {started[pipe] for pipe in (op.pipe, "Scalar") if pipe in started}
            if op.kind == BARRIER_ALL:
                before[start] |= {node for nodes in drained.values() for node in nodes}
            elif op.kind in (BARRIER, SET, SIGNAL):
                before[start if op.kind == BARRIER else end] |= set(drained[op.pipe])
                drained[op.pipe] = []
            if op.kind in (SET, WAIT):
                (sets if op.kind == SET else waits)[core, op.flag].append(end if op.kind == SET else start)
            elif op.kind == SIGNAL:
                signals[core, op.flag.id].append((end, op.flag.mode))
            elif op.kind == AWAIT:
                awaits[core, op.flag.id].append(start)
            started[op.pipe] = start
            drained[op.pipe].append(end)
    try:
        for key, nodes in waits.items():
            for turn, node in enumerate(nodes):
                before[node].add(sets[key][turn])
        for (core, flag), nodes in awaits.items():
            senders = [
                other for other in programs if any(reaches(other, core, mode) for _, mode in signals[other, flag])
            ]
            for turn, node in enumerate(nodes):
                before[node] |= {signals[sender, flag][turn][0] for sender in senders or [core]}
        order = list(graphlib.TopologicalSorter(before).static_order())
    except (IndexError, graphlib.CycleError):
        raise Deadlock from None
    bit, ancestors = {node: 1 << n for n, node in enumerate(order)}, {}
    for node in order:
        ancestors[node] = bit[node]
        for parent in before[node]:
            ancestors[node] |= ancestors[parent]
    places = {core: [n for n, op in enumerate(ops) if touches_memory(op)] for core, ops in programs.items()}
    found = set()
    for pair in pairs:
        a, b = ((core, places[core][number]) for core, number in pair)
        if not (ancestors[(*b, "start")] & bit[(*a, "end")] or ancestors[(*a, "start")] & bit[(*b, "end")]):
            found.add(frozenset(programs[core][n].line for core, n in (a, b)))
    return found


def reaches(sender, receiver, mode):
    same_kind, same_unit = sender.kind == receiver.kind, sender.unit == receiver.unit
    return [same_kind, same_kind and same_unit, same_unit and not same_kind, True][mode]
