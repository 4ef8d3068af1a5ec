"""Attention over one head: 128 queries to a cube core, whose scores run ahead of the softmax on its vector cores."""

from npusim.ops.attention.host import Attention
from npusim.runtime.arrays import placeholder
from validation.cases import Case, Series

_KEY_TILE, _LAG = 512, 2  # the source states neither, nor the state of L2; of six choices, these agree best


def attention(case: Case) -> None:
    length, head_size = case.sizes
    q, k, v = (placeholder((1, length, 1, head_size)) for _ in range(3))
    Attention(q, k, v, query_tile=128, key_tile=_KEY_TILE, lag=_LAG).launch()


SERIES = {"pto_fa_seq": Series(attention, "cold")}
