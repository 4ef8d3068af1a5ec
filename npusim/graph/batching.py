"""Continuous batching, as in vLLM: which tokens each step of a batch of requests works on."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from npusim.errors import InputError

MAX_STEPS = 200_000
_TOKEN_RATIO, _REQUEST_RATIO, _KEY_RATIO = 2.0, 4.0, 1.5  # sizes within these ratios share a simulation
_TILE_ROWS = 128  # a product of up to so many rows mostly waits for its weights


class BatchStep(NamedTuple):
    tokens: int  # all that pass through the layers
    sampled: int  # requests that get a token
    decodes: int
    context: int  # the mean length of the requests that decode
    prompts: int  # prefill is taken as so many equal pieces,
    queries: int  # each of so many tokens,
    keys: int  # which end at this place of their prompt


def plan_steps(batch: int, prompt: int, output: int, budget: int, room: int) -> tuple[list[BatchStep], list[int]]:
    """Return the steps, and how many requests get their first token in each.

    A step gives a token to each running request, and the rest of its budget of tokens to the prompts, in order.
    A request starts only while fewer than `room` hold a place in the KV cache.
    """
    steps, firsts = list[BatchStep](), []
    running: deque[tuple[int, int]] = deque()  # the step in which some requests get their last token, and how many
    waiting, done, decodes, context = batch, 0, 0, 0
    while waiting or running:
        if len(steps) >= MAX_STEPS:
            raise InputError(
                f"this batch takes more than the limit of {MAX_STEPS:,} steps; use fewer or shorter requests"
            )
        taken = min(budget - decodes, min(waiting, room - decodes) * prompt - done)
        started, left = divmod(done + taken, prompt)
        pieces = max(1, round(taken / prompt)) if taken else 0
        queries = taken // pieces if taken else 0
        # The pieces get as many pairs of a query and a key as the real ones have.
        pairs = (started * prompt**2 + left**2 - done**2) / 2
        keys = max(queries, round(pairs / taken + queries / 2)) if taken else 0
        context += decodes
        steps.append(
            BatchStep(decodes + taken, decodes + started, decodes, context // max(decodes, 1), pieces, queries, keys)
        )
        firsts.append(started)
        waiting, done, decodes, context = waiting - started, left, decodes + started, context + started * prompt
        if started:
            running.append((len(steps) + output - 1, started))
        if running and running[0][0] == len(steps):
            ended = running.popleft()[1]
            decodes, context = decodes - ended, context - ended * (prompt + output - 1)
    return steps, firsts


def merge_similar(steps: Sequence[BatchStep], few_rows_alike: bool = True) -> list[BatchStep]:
    """Give steps of about one size their mean size, so that they share their simulations and the total work stays.

    `few_rows_alike` says that a product takes about one time for any number of rows within a tile.
    """
    fewest = _TILE_ROWS if few_rows_alike else 1
    prefills = {step for step in steps if step.prompts}

    def level(size: int, ratio: float) -> int:
        return math.ceil(math.log(size, ratio) - 1e-9) if size else -1

    def means(field: str, key: Callable[[BatchStep], Hashable]) -> list[int]:
        groups = defaultdict(list)
        for step in steps:
            groups[key(step)].append(getattr(step, field))
        mean = {name: _mean(sizes, is_mixed=len(prefills) > 2) for name, sizes in groups.items()}
        return [mean[key(step)] for step in steps]

    def decoding(step: BatchStep) -> Hashable:
        return level(step.decodes, _REQUEST_RATIO), level(step.context, _KEY_RATIO)

    def prefilling(step: BatchStep) -> Hashable:
        return level(step.prompts, _TOKEN_RATIO), level(step.queries, _TOKEN_RATIO), level(step.keys, _KEY_RATIO)

    def multiplying(step: BatchStep) -> Hashable:
        # A short prompt stays apart from decoding: each has a latency of its own, and more tokens wake more experts.
        return bool(step.prompts), level(max(step.tokens, fewest), _TOKEN_RATIO)

    columns = [
        means("tokens", multiplying),
        means("sampled", lambda step: level(step.sampled and max(step.sampled, fewest), _TOKEN_RATIO)),
        *(means(field, decoding) for field in ("decodes", "context")),
        *(means(field, prefilling) for field in ("prompts", "queries", "keys")),
    ]
    return [BatchStep(*sizes) for sizes in zip(*columns)]


def _mean(sizes: Sequence[int], is_mixed: bool) -> int:
    """Among steps of many sizes, large ones are rounded by at most 3%: ragged ones are much slower to simulate."""
    mean = sum(sizes) / len(sizes)
    tiled = round(mean / _TILE_ROWS) * _TILE_ROWS
    return (
        tiled if (is_mixed or len(set(sizes)) > 1) and mean > 1024 and abs(tiled - mean) < 0.03 * mean else round(mean)
    )
