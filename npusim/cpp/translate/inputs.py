"""What a launch gives to a program: its arrays, and parameters that are read from its buffer of arguments."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from npusim.cpp.translate.spans import Span
from npusim.ir.builder import Builder
from npusim.ir.values import ScalarArray, Value
from npusim.isa.dtypes import DataType


class LaunchShape(NamedTuple):
    """All that a program takes for granted about its launches."""

    argument_bytes: int
    arrays: tuple[int, ...]  # where the address of each lies in the arguments
    tables: tuple[tuple[int, int], ...]  # the arrays whose values are parameters too, with their sizes in bytes
    constant_arrays: tuple[tuple[str, int], ...]  # the kernel's own variables among the arrays, with their places
    constants: tuple[tuple[int, tuple[int, ...]], ...] = ()  # by the place that asked, values that shape the program


class Read(NamedTuple):
    """Where the value of one parameter is."""

    table: int | None  # None for the arguments themselves
    offset: int
    dtype: DataType


class Inputs:
    def __init__(self, builder: Builder, shape: LaunchShape) -> None:
        self._builder, self.shape = builder, shape
        self.array_numbers = {offset: builder.array() for offset in shape.arrays}
        self.table_bytes: dict[int | None, int] = {None: shape.argument_bytes, **dict(shape.tables)}
        self.reads: list[Read] = []  # one for each of the program's parameters
        self.lacks_constants, self._sites = False, itertools.count()
        self._parameters: dict[Read, Value] = {}
        self._rows: dict[tuple[Read, Span], ScalarArray] = {}

    def parameter(self, read: Read) -> Value:
        if read not in self._parameters:
            self._parameters[read] = self._builder.parameter(read.dtype)
            self.reads.append(read)
        return self._parameters[read]

    def parameters(self, first: Read, span: Span) -> ScalarArray:
        """Return the values at each offset of a span, for a run-time index."""
        if (first, span) not in self._rows:
            offsets = range(span.first, span.last + 1, span.stride)
            self._rows[first, span] = self._builder.parameter_array(first.dtype, len(offsets))
            self.reads += [first._replace(offset=offset) for offset in offsets]
        return self._rows[first, span]

    def as_constants(self, values: Sequence[int]) -> tuple[int, ...] | None:
        """Return the values that these have in this launch, and have the program check that. They then shape it.

        None means that they are not known yet. A trial run stops here with them, and the kernel is staged again.
        """
        site = next(self._sites)
        if not any(isinstance(value, Value) for value in values):
            return tuple(values)
        known = dict(self.shape.constants).get(site)
        self._builder.call("need_constants", site, tuple(values), known or ())
        self.lacks_constants |= known is None
        return known
