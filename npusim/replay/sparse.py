"""How much of a paged cache, of experts or of a vocabulary a row uses. A profile lacks the values that decide it."""

import dataclasses
import math
from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

import numpy as np

from npusim.errors import InputError
from npusim.isa.op import ceil_div
from npusim.replay.row import Row

_USUAL_KEYS = 1024  # in each sequence
LEAST_VOCABULARY = 30_000  # a gather from a matrix of so many rows is taken to embed tokens
_MOST_RANKS = 2**20
KEY_LENGTHS = "actual_seq_lengths_kv"  # the attribute that says better


class PagedCache(NamedTuple):
    pages: int
    page_tokens: int
    sequences: int
    most_keys: int  # that the block table and the cache allow each sequence

    def keys(self, stated: list[int]) -> int:
        """Return the mean length of the sequences."""
        if any(length < 0 for length in stated):
            raise InputError(f"{KEY_LENGTHS} cannot be negative")
        return math.ceil(fmean(stated)) if stated else min(_USUAL_KEYS, self.most_keys)


def paged_cache(row: Row) -> PagedCache | None:
    """Describe an attention's cache, which is its largest input, if a block table comes with it."""
    tensors = [tensor for tensor in row.input_tensors[1:] if tensor and min(tensor.shape, default=0) > 0]
    table = next((tensor for tensor in tensors if tensor.dtype == "int32" and len(tensor.shape) == 2), None)
    caches = [tensor for tensor in tensors if len(tensor.shape) > 2]
    if not table or not caches:
        return None
    cache = max(caches, key=lambda tensor: math.prod(tensor.shape))
    # In four plain axes the heads come before or after the tokens, and are fewer.
    plain = len(cache.shape) == 4 and "NZ" not in cache.format
    pages, page_tokens = cache.shape[0], max(cache.shape[1:3]) if plain else cache.shape[-2]
    sequences, table_pages = table.shape
    return PagedCache(pages, page_tokens, sequences, min(table_pages, ceil_div(pages, sequences)) * page_tokens)


def busy_experts(rows: int, experts: int) -> int:
    """Return how many experts get a row, on average, if each row goes to any of them alike."""
    return round(experts * (1 - (1 - 1 / experts) ** rows)) if min(rows, experts) > 0 else 0


def rows_in_use(rows: Collection[Row]) -> dict[Row, Row]:
    """Return the grouped products that follow an exchange of tokens, with the rows that a card gets on average.

    Their input has room for all that the other cards could send.
    """
    used: dict[tuple[int, ...], int] = {}
    for row in rows:
        name, (first, second, *_) = row.op_type.lower(), (*row.input_tensors, None, None)
        room = first if "combine" in name else next(iter(row.output_tensors), None)
        if name.startswith("moedistribute") and room and second and len(second.shape) == 2:
            used[room.shape[:1]] = math.prod(second.shape)
    grouped = (row for row in rows if row.op_type.lower().startswith("groupedmatmul") and any(row.input_tensors[:1]))
    return {
        row: dataclasses.replace(row, used_rows=used[x.shape[:1]])
        for row in grouped
        if (x := row.input_tensors[0]) and x.shape[:1] in used
    }


def distinct_tokens(tokens: int, vocabulary: int) -> int:
    """Return how many different tokens a text has, on average, if their frequencies follow Zipf's law."""
    frequencies = 1 / np.arange(1, min(vocabulary, _MOST_RANKS) + 1)
    return round(np.sum(1 - (1 - frequencies / frequencies.sum()) ** tokens))
