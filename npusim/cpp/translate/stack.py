"""Loads and stores of the variables that the optimiser could not dissolve."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from npusim.cpp.llvm.code import Instruction
from npusim.cpp.llvm.tokens import source_name
from npusim.cpp.llvm.types import Type
from npusim.cpp.translate.analysis import Analysis
from npusim.cpp.translate.cells import Access, Column
from npusim.cpp.translate.pointers import Place
from npusim.cpp.translate.spans import Span
from npusim.cpp.translate.values import Values, initial_bytes
from npusim.errors import Fault
from npusim.ir.builder import check_array_length
from npusim.ir.program import Opcode
from npusim.ir.values import ScalarArray, Scope, Value
from npusim.isa.dtypes import int64


class Stack:
    """A value that has been stored is used directly for as long as that is sure to be right. So it stays a constant."""

    def __init__(self, analysis: Analysis, values: Values) -> None:
        self._analysis, self._values, self._builder = analysis, values, values.builder
        self._arrays: dict[tuple[Place, Column], ScalarArray] = {}
        self._stored: dict[Place, dict[int, tuple[Type, int, Scope]]] = defaultdict(dict)  # by offset

    def load(self, load: Instruction, place: Place, span: Span, offset: int) -> int:
        access = self._access(load, place, span)
        type_, value, scope = self._stored[place].get(access.span.first, (None, 0, None))
        if not span.stride and scope and scope.open and type_ == load.type:
            return value
        parts = [(column.type, array[row]) for column, array, row in self._cells(place, span, access, offset)]
        return self._values.join(parts, load.type)

    def store(self, store: Instruction, place: Place, span: Span, offset: int, value: int) -> None:
        access = self._access(store, place, span)
        cells = self._cells(place, span, access, offset)
        for (_, array, row), part in zip(cells, self._values.split(value, store.type, [c.type for c, _, _ in cells])):
            array[row] = part
        self._forget(place, access)
        if not span.stride:
            self._stored[place][span.first] = store.type, value, self._builder.scope

    def expect(self, stores: Iterable[Instruction]) -> None:
        """Forget the values that these may overwrite. A loop's stores come before its loads, from the second round."""
        for store in stores:
            for place, span in self._analysis.accessed(store.operands[0]).items():
                self._forget(place, Access(span, store.type))

    def _forget(self, place: Place, access: Access) -> None:
        stored, (span, type_) = self._stored[place], access
        for offset in list(stored) if span.stride else range(span.first - 7, access.end):
            if offset in stored and span.may_overlap(type_.stored_bytes, Span.of(offset), stored[offset][0].size):
                del stored[offset]

    def _access(self, instruction: Instruction, place: Place, span: Span) -> Access:
        if place not in self._analysis.sizes:
            raise Fault(
                "unsupported", f"the kernel uses the variable {source_name(str(place.name))}, which no file defines"
            )
        access = self._analysis.access(instruction, span, self._analysis.sizes[place])
        if access is None:
            raise outside(instruction, span, self._analysis.sizes[place], "a variable")
        return access

    def _cells(self, place: Place, span: Span, access: Access, offset: int) -> list[tuple[Column, ScalarArray, int]]:
        zone, values = self._analysis.zones[place][access], self._values
        rows = row_at(values, offset, access.span._replace(stride=zone.row_bytes)) if span.stride else 0
        if isinstance(rows, Value) and not access.span.stride:  # only one offset is inside the variable
            rows = values.free(Opcode.CHECK_INDEX, int64, rows, 1)
        return [
            (column, self._array(place, column), values.free(Opcode.ADD, int64, rows, row) if row else rows)
            for column, row in zone.cells(access)
        ]

    def _array(self, place: Place, column: Column) -> ScalarArray:
        if (place, column) not in self._arrays:
            check_array_length(len(column.offsets))
            dtype, image = self._values.dtype_of(column.type), self._first_bytes(place)
            found = [image[offset : offset + column.type.size].view(dtype.numpy)[0] for offset in column.offsets]
            self._arrays[place, column] = self._builder.preset_array(dtype, found)
        return self._arrays[place, column]

    def _first_bytes(self, place: Place) -> np.ndarray:
        variable = self._analysis.function.globals.get(str(place.name))
        image = initial_bytes(variable, self._values.canonical) if variable else b""
        return np.frombuffer(image.ljust(self._analysis.sizes[place] + 8, b"\0"), np.uint8)


def row_at(values: Values, offset: int, span: Span) -> int:
    """Return which of a span's offsets this is."""
    distance = values.free(Opcode.SUB, int64, offset, span.first) if span.first else offset
    return values.free(Opcode.DIV, int64, distance, span.stride) if span.stride > 1 else distance


def outside(access: Instruction, span: Span, size: int, what: str) -> Fault:
    where = f"bytes {span.first} to {span.first + access.type.stored_bytes} of" if not span.stride else "outside"
    verb = "reads" if access.opcode == "load" else "writes"
    return Fault("out_of_bounds", f"this {verb} {where} {what} of {size} bytes")
