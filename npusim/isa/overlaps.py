"""When a vector instruction may write bytes that it also reads.

Within a repeat, a source and the destination are the same elements or lie apart. No repeat writes what a later one
reads.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from npusim.errors import Fault
from npusim.isa.context import Context
from npusim.isa.op import Access, Tensor
from npusim.isa.table import instruction

Overlap = Literal["an earlier repeat", "another lane"]  # what writes bytes that an instruction also reads
Span = tuple[int, int]  # the first byte, and the byte just past the last
_NEVER = np.iinfo(np.int64).max


class Items(NamedTuple):
    """Equal pieces of UB that an instruction reads or writes, and the turn of each, such as its repeat."""

    places: np.ndarray  # counted in items from the start of UB
    bits: int
    turns: np.ndarray

    def parts(self, bits: int) -> np.ndarray:
        """Return [items, parts]: the places of each item's parts of a smaller size."""
        ratio = self.bits // bits
        return np.asarray(self.places.reshape(-1, 1) * ratio + np.arange(ratio))


def written_before_read(written: Items, read: Items) -> bool:
    """Whether something is written in an earlier turn than one that reads it."""
    bits = min(written.bits, read.bits)
    targets, sources = written.parts(bits), read.parts(bits)
    first_write = np.full(max(targets.max(), sources.max()) + 1, _NEVER)
    np.minimum.at(first_write, targets.ravel(), written.turns.repeat(targets.shape[1]))
    return bool((first_write[sources] < read.turns.reshape(-1, 1)).any())


def span_of(accesses: Sequence[Access]) -> Span:
    return min(a.start for a in accesses), max(a.start + a.span for a in accesses)


def may_meet(one: Sequence[Access], other: Sequence[Access]) -> bool:
    """Whether their spans meet. An access that passes its tensor's end is reported elsewhere."""
    if not one or not other:
        return False
    (start, stop), (other_start, other_stop) = span_of(one), span_of(other)
    return max(start, other_start) < min(stop, other_stop) and stop <= one[0].end and other_stop <= other[0].end


def overlap_fault(name: str, overlap: Overlap, source: Span, target: Span) -> Fault:
    return Fault(
        "race",
        f"{name} reads bytes that {overlap} of the same instruction writes: a source is at UB bytes {source[0]} to "
        f"{source[1]}, and the destination at {target[0]} to {target[1]}. Move them apart",
    )


def report_overlap(ctx: Context, overlap: Overlap, source: Span, target: Span) -> None:
    ctx.report("race", str(overlap_fault(ctx.name, overlap, source, target)))


def need_apart(ctx: Context, what: str, one: Sequence[Access], other: Sequence[Access]) -> None:
    """Refuse any byte that is in both. `what` names the two."""
    if may_meet(one, other) and np.isin(_bytes(one), _bytes(other), kind="table").any():
        first, second = span_of(one), span_of(other)
        ctx.report(
            "race",
            f"{ctx.name}: {what} must not overlap, but are at UB bytes {first[0]} to {first[1]} and "
            f"{second[0]} to {second[1]}. Move them apart",
        )


def _bytes(accesses: Sequence[Access]) -> np.ndarray:
    return np.concatenate([(a.start + a.burst_offsets[:, None] + np.arange(a.burst)).ravel() for a in accesses])


@instruction("check_apart")
def check_apart(
    ctx: Context, call: str, what: str, one: Tensor, one_bytes: int, other: Tensor, other_bytes: int
) -> None:
    """Refuse an overlap of two operands of a function that is made of several instructions."""
    ctx.name = call
    sizes = (one, one_bytes), (other, other_bytes)
    first, second = (tensor.access(False, min(size, tensor.end - tensor.address)) for tensor, size in sizes)
    need_apart(ctx, what, [first], [second])
