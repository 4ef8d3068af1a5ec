"""A trace's ops as a flat array, with its repeats written out."""

import functools
from collections.abc import Callable

import numpy as np

from npusim.isa.op import Access, Op
from npusim.isa.traits import Trait
from npusim.trace.traces import Stretch


class Listing:
    """The ops of a stretch by position in program order, with each repeat cut to `periods` if that is given."""

    def __init__(self, body: Stretch, periods: int | None = None) -> None:
        self.ops = list(body.counts)
        numbers = {op: number for number, op in enumerate(self.ops)}
        self.numbers = body.written_out(numbers, periods)  # by position: the place in `ops`

    @functools.cached_property
    def sequence(self) -> list[Op]:
        return [self.ops[number] for number in self.numbers.tolist()]

    def column(self, field: Callable[[Op], int]) -> np.ndarray:
        """Return something about the op at each position."""
        return np.asarray(np.array([field(op) for op in self.ops])[self.numbers])

    @functools.cached_property
    def block_ends(self) -> np.ndarray:
        return self.where(lambda op: Trait.ENDS_BLOCK in op.traits)

    def where(self, test: Callable[[Op], Access | bool | None]) -> np.ndarray:
        return np.flatnonzero(self.column(lambda op: bool(test(op))))
