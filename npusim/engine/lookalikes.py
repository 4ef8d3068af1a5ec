"""Finds the loops that a trace has written out because their iterations differ in local addresses alone.

A Matmul's steps along K are such a loop, as each reads another part of L1. To the engine they are all the same.
"""

from collections.abc import Hashable, Iterator

import numpy as np

from npusim.isa.op import Op
from npusim.trace.traces import Repeat, Stretch, Stretches

_FEWEST_ITEMS = 2**13  # a shorter trace is simulated quickly anyway
_SHORTEST_PERIOD, _FEWEST_PERIODS = 128, 4
_PERIODS_TRIED = 4

Periods = list[Stretch]


def split_at_loops(body: Stretch) -> Iterator[Stretch | Periods]:
    """Yield the body in order, with each such loop as its periods."""
    items, done, stretches = body.items, 0, Stretches()
    for start, stop, period in _loops(body) if len(items) >= _FEWEST_ITEMS else ():
        yield Stretch(items[done:start])
        yield [stretches[items[place : place + period]] for place in range(start, stop, period)]
        done = stop
    yield Stretch(items[done:])


def _loops(body: Stretch) -> list[tuple[int, int, int]]:
    """Return the start, stop and period of each run of items that look like those one period before."""
    distinct, items = body.numbered_items  # numbered in the order of their first runs
    latest_new = np.maximum.accumulate(items)
    looks: dict[Hashable, int] = {}
    look_of = np.array([looks.setdefault(_look(item), len(looks)) for item in distinct])
    sequence = look_of.astype(np.min_scalar_type(len(looks)))[items]
    found, is_free = [], np.ones(len(items), bool)
    for period in _likely_periods(sequence):
        matches = (sequence[period:] == sequence[:-period]) & is_free[period:] & is_free[:-period]
        edges = np.flatnonzero(np.diff(matches, prepend=False, append=False))
        starts, stops = edges[::2], edges[1::2] + period
        # Only the first period may have new ops, so that views find every address in use among the simulated ones.
        starts = np.maximum(starts, np.searchsorted(latest_new, latest_new[stops - 1]) + 1 - period)
        is_long = stops - starts >= _FEWEST_PERIODS * period
        for start, stop in zip(starts[is_long].tolist(), stops[is_long].tolist()):
            first = start + (stop - start) % period  # what is left over goes before, where it fills the pipes
            if is_free[first:stop].all():
                found.append((first, stop, period))
                is_free[first:stop] = False
    return sorted(found)


def _look(item: Op | Repeat) -> Hashable:
    if isinstance(item, Repeat):
        return item
    times = item.issue, item.busy, item.conflict, item.latency, item.lead
    return item.call_site, item.name, item.pipe, item.flag, item.size_bytes, item.flops, times


def _likely_periods(sequence: np.ndarray) -> list[int]:
    """Some op runs once in each period, so the period is among the commonest distances between equal ones."""
    places = np.argsort(sequence, kind="stable")
    distances = np.diff(places)[np.diff(sequence[places]) == 0]
    periods, counts = np.unique(distances[distances >= _SHORTEST_PERIOD], return_counts=True)
    return sorted(periods[np.argsort(-counts, kind="stable")[:_PERIODS_TRIED]].tolist())
