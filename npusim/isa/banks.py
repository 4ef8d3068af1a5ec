"""UB bank conflicts, from the real addresses of a vector instruction's blocks."""

import functools
from collections import Counter
from typing import NamedTuple


class BlockStream(NamedTuple):
    """The blocks of one operand, counted in 32 B from the start of UB."""

    first: int
    blocks: int  # per repeat
    block_stride: int
    repeat_stride: int

    def repeat(self, index: int) -> set[int]:
        start = self.first + index * self.repeat_stride
        return {start + block * self.block_stride for block in range(self.blocks)}


class Conflicts(NamedTuple):
    """Further turns that one repeat needs at its busiest bank group."""

    reads: int
    writes: int
    read_write: bool


@functools.lru_cache(maxsize=4096)
def conflicts(
    writes: tuple[BlockStream, ...], reads: tuple[BlockStream, ...], repeats: int, groups: int, span_blocks: int
) -> tuple[Conflicts, ...]:
    """Return the conflicts of each repeat, over one cycle of the pattern.

    A group serves one read and one write a cycle, and a bank one of either. A repeat's write comes
    during the next repeat's reads.
    """
    strides = {stream.repeat_stride % groups for stream in (*writes, *reads)}
    period = next(p for p in range(1, groups + 1) if all(p * stride % groups == 0 for stride in strides))
    found = []
    for index in range(min(repeats, period)):
        read = set().union(*(stream.repeat(index + (repeats > 1)) for stream in reads))
        written = set().union(*(stream.repeat(index) for stream in writes))
        extra = [max(Counter(block % groups for block in blocks).values(), default=1) - 1 for blocks in (read, written)]
        read_banks = {(block % groups, block // span_blocks) for block in read}
        shared = repeats > 1 and any((block % groups, block // span_blocks) in read_banks for block in written)
        found.append(Conflicts(extra[0], extra[1], shared))
    return tuple(found)
