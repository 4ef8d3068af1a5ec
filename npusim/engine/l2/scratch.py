"""Leaves out of the L2 model most transfers to the small workspaces that a long launch uses over and over.

The launch is cut into spans, each of which touches too few distinct bytes to push any of its own out. A workspace tile
that is used in span after span always hits, and one use in each span keeps its room in L2.
"""

import numpy as np

from npusim.engine.l2.model import L2Requests

FEWEST_TRANSFERS = 2**17  # a shorter launch passes through L2 quickly anyway
_FEWEST_USES = 16  # of a workspace's bytes, on average
_SHORTEST_LOOK = 2**10


def sure_hits(requests: L2Requests, safe_bytes: float) -> np.ndarray | None:
    """Return which transfers can be left out, if any. L2 loses nothing that lies less deep than `safe_bytes`."""
    if len(requests.size) < FEWEST_TRANSFERS:
        return None
    allocation = requests.shapes.allocation.astype(np.int32)[requests.shape]
    sizes = np.array([each.size_bytes for each in requests.allocations])
    is_written = np.bincount(allocation[requests.write], minlength=len(sizes)) > 0
    is_scratch = is_written & (np.bincount(allocation, requests.size, len(sizes)) >= _FEWEST_USES * sizes)
    scratch_bytes = sizes[is_scratch].sum()
    if not 0 < scratch_bytes <= safe_bytes * 3 / 4:
        return None
    in_scratch, previous = is_scratch[allocation], _previous_use(requests)
    span = _spans(np.where(in_scratch, 0, requests.size), previous, safe_bytes - scratch_bytes)
    repeats = np.flatnonzero(previous >= 0)
    comes_again = np.zeros(len(span), bool)
    comes_again[previous[repeats]] = span[repeats] - span[previous[repeats]] <= 1
    # A tile that another core has just used may share its fetch with that one.
    follows_own_use = (previous >= 0) & (span == span[previous]) & (requests.core == requests.core[previous])
    return np.asarray(in_scratch & follows_own_use & comes_again)


def _previous_use(requests: L2Requests) -> np.ndarray:
    """Return the latest earlier transfer of the same tile in the same direction, or -1."""
    # Ops that differ only in their local addresses each have an entry for the same shape.
    tile = (2 * np.unique(np.stack(requests.shapes), axis=1, return_inverse=True)[1].ravel())[requests.shape]
    tile += requests.write
    tile <<= 40
    tile |= requests.address
    order = np.argsort(tile, kind="stable").astype(np.int32)
    tile = tile[order]
    previous = np.full(len(order), -1, np.int32)
    previous[order[1:]] = np.where(tile[1:] == tile[:-1], order[:-1], -1)
    return previous


def _spans(size: np.ndarray, previous: np.ndarray, most_bytes: float) -> np.ndarray:
    """Number the transfers by spans, in each of which the distinct tiles have at most so many bytes."""
    span, first, length, number = np.empty(len(size), np.int32), 0, 0, 0
    while first < len(size):
        ahead = slice(first, first + max(4 * length, _SHORTEST_LOOK))
        distinct_bytes = np.cumsum(size[ahead] * (previous[ahead] < first))
        length = max(int(np.searchsorted(distinct_bytes, most_bytes)), 1)
        span[first : first + length] = number
        first, number = first + length, number + 1
    return span
