"""Cuts a variable that the optimiser could not dissolve into cells, each of which becomes a register.

Accesses that overlap make a zone. A zone is a table: a run-time index chooses the row, and each column is an array of
scalars. So an array of structs has a column for each field, and a lone field is a table of one cell.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from npusim.cpp.llvm.types import Type, integer
from npusim.cpp.translate.spans import Span


class Access(NamedTuple):
    span: Span
    type: Type

    @property
    def end(self) -> int:
        return self.span.last + self.type.stored_bytes


class Column(NamedTuple):
    offsets: range  # of its cells, in the variable
    type: Type


class Zone:
    def __init__(self, accesses: list[Access]) -> None:
        self.start, end = accesses[0].span.first, max(access.end for access in accesses)
        self.row_bytes = math.gcd(*(access.span.stride for access in accesses)) or end - self.start
        ends = {offset for span, type_ in accesses for offset in (span.first, span.first + type_.stored_bytes)}
        cuts = sorted({(offset - self.start) % self.row_bytes for offset in ends} | {self.row_bytes})
        types: dict[int, set[Type]] = {}
        for span, type_ in accesses:
            types.setdefault((span.first - self.start) % self.row_bytes, set()).add(type_)
        self._columns: dict[int, Column] = {}  # by their offset in a row
        for low, high in itertools.pairwise(cuts):
            for offset, size in words(low, high):
                own, *others = types.get(offset) or [integer(8 * size)]
                is_float = own.kind == "float" and own.size == size and not others
                offsets = range(self.start + offset, end, self.row_bytes)
                self._columns[offset] = Column(offsets, own if is_float else integer(8 * size))

    def cells(self, access: Access) -> Iterator[tuple[Column, int]]:
        """Yield the column and the row of each part of an access at its first offset, from the lowest byte."""
        offset = access.span.first
        while offset < access.span.first + access.type.stored_bytes:
            row, within = divmod(offset - self.start, self.row_bytes)
            yield self._columns[within], row
            offset += self._columns[within].type.size


def words(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Cut some bytes into pieces that a register can hold. Yield the start and the size of each."""
    while start < stop:
        size = min(8, 1 << (stop - start).bit_length() - 1)
        yield start, size
        start += size


def zones_of(accesses: Iterable[Access]) -> dict[Access, Zone]:
    groups: list[list[Access]] = []
    end = 0
    for access in sorted(set(accesses)):
        if not groups or access.span.first >= end:
            groups.append([])
        groups[-1].append(access)
        end = max(end, access.end)
    return {access: zone for group in groups for zone in [Zone(group)] for access in group}
