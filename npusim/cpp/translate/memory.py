"""Follows an address to its object: a variable, the arguments, UB, or one of the launch's arrays."""

import functools
from collections.abc import Callable

from npusim import asc
from npusim.acl.session import WINDOW_BITS
from npusim.cpp.llvm.code import Instruction, Operand
from npusim.cpp.llvm.tokens import source_name
from npusim.cpp.llvm.types import Type, integer
from npusim.cpp.translate.analysis import Analysis
from npusim.cpp.translate.cells import words
from npusim.cpp.translate.inputs import Inputs, Read
from npusim.cpp.translate.pointers import ANYWHERE, IN_ARGUMENTS, LOCAL, WORKSPACE, Place, Targets
from npusim.cpp.translate.spans import Span
from npusim.cpp.translate.stack import Stack, outside, row_at
from npusim.cpp.translate.values import Values
from npusim.errors import Fault
from npusim.ir.program import Opcode
from npusim.ir.values import Value
from npusim.isa.dtypes import int32, int64, uint8
from npusim.isa.op import Memory, Tensor

_FIRST_OWN_WINDOW = 2**22  # allocations lie below it
_GLOBAL_KINDS = ("array", "workspace", "anywhere")


class Windows:
    """The addresses of the objects that are not allocations."""

    def __init__(self) -> None:
        self._numbers = {LOCAL: 0}

    def start(self, place: Place) -> int:
        return self._numbers.setdefault(place, _FIRST_OWN_WINDOW + len(self._numbers)) << WINDOW_BITS


class AddressSpace:
    def __init__(self, analysis: Analysis, values: Values, inputs: Inputs, windows: Windows) -> None:
        self._analysis, self._values, self._inputs, self._windows = analysis, values, inputs, windows
        self._builder, self.stack = values.builder, Stack(analysis, values)

    def global_address(self, pointer: Operand) -> asc.GlobalAddress:
        targets = self._analysis.pointers.targets(pointer)
        constant = self._analysis.constant_arrays
        in_gm = {
            place: span for place, span in targets.items() if place.kind in _GLOBAL_KINDS or place.name in constant
        }
        if not in_gm:
            for place in targets:
                self._refuse_gm_variable(place)
            found = "points to the kernel's own memory" if targets else "is null"
            advice = "give SetGlobalBuffer one of the kernel's pointer arguments first"
            raise Fault("out_of_bounds", f"an address in global memory is needed, but this one {found}; {advice}")
        return self._locate(self._values.canonical(pointer), in_gm)

    def load(self, load: Instruction) -> int:
        choices = self._choices(load.operands[0])
        if len(choices) == 1:
            return self._load_from(load, choices[0])
        result = self._builder.variable(dtype := self._values.dtype_of(load.type))
        self._choose(load, choices, lambda own: result.store(self._values.convert(self._load_from(load, own), dtype)))
        return result.load()

    def store(self, store: Instruction) -> None:
        self._choose(store, self._choices(store.operands[0]), functools.partial(self._store_to, store))

    def _choices(self, pointer: Operand) -> list[Targets]:
        """Return each object that needs code of its own. Those in global memory share theirs, and come last."""
        targets = self._analysis.accessed(pointer)
        in_gm = {place: span for place, span in targets.items() if place.kind in _GLOBAL_KINDS}
        others = {LOCAL: targets[ANYWHERE]} if ANYWHERE in targets else {}
        others |= {place: span for place, span in targets.items() if place not in in_gm}
        return [{place: span} for place, span in others.items()] + [in_gm] * bool(in_gm)

    def _choose(self, access: Instruction, choices: list[Targets], emit: Callable[[Targets], None]) -> None:
        if len(choices) == 1:
            emit(choices[0])
            return
        builder, (place,) = self._builder, choices[0]
        window = self._window(self._values.canonical(access.operands[0]))
        is_first = self._values.free(Opcode.EQ, int64, window, self._windows.start(place) >> WINDOW_BITS)
        with builder.inside() as then, builder.failing_late():
            emit(choices[0])
        with builder.inside() as otherwise, builder.failing_late():
            self._choose(access, choices[1:], emit)
        builder.add_if(is_first, then, otherwise, builder.line)

    def _window(self, address: int) -> int:
        """Return the nearest, so that an address just before an object still counts as that object's."""
        rounded = self._values.free(Opcode.ADD, int64, address, 1 << WINDOW_BITS - 1)
        return self._values.free(Opcode.RSHIFT, int64, rounded, WINDOW_BITS)

    def _offset(self, access: Instruction, place: Place) -> int:
        address = self._values.canonical(access.operands[0])
        return address if place == LOCAL else self._values.free(Opcode.SUB, int64, address, self._windows.start(place))

    def _load_from(self, load: Instruction, targets: Targets) -> int:
        place, span = next(iter(targets.items()))
        if place.kind == "stack":
            return self.stack.load(load, place, span, self._offset(load, place))
        if place == IN_ARGUMENTS:
            return self._from_table(load, None, span, self._offset(load, place))
        parts = [(type_, self._builder.call("get_value", at)[0]) for type_, at in self._elements(load, targets)]
        known = self._launch_value(load, targets)
        return self._values.join(parts, load.type) if known is None else known

    def known_value(self, pointer: Operand, type_: Type) -> int | None:
        """Return what GetValue reads at an address, if that is one of the launch's parameters."""
        load = Instruction((), "load", type_, (pointer,), numbers=(type_.stored_bytes,))
        return self._launch_value(load, self._analysis.accessed(pointer))

    def _launch_value(self, load: Instruction, targets: Targets) -> int | None:
        """A load from a table takes its time and is checked as any is, but a timing-only run has its value too."""
        (place, span), *others = targets.items()
        table = int(place.name) if place.kind == "array" and not others else -1
        access = self._analysis.access(load, span, self._inputs.table_bytes.get(table, 0))
        if access is None:
            return None
        free, argument = self._values.free, self._inputs.parameter(Read(None, table, int64))
        offset = free(Opcode.SUB, int64, self._values.canonical(load.operands[0]), argument)
        inside = free(Opcode.MIN, int64, free(Opcode.MAX, int64, offset, access.span.first), access.span.last)
        return self._from_table(load, table, span, inside)

    def _from_table(self, load: Instruction, table: int | None, span: Span, offset: int) -> int:
        access = self._analysis.access(load, span, self._inputs.table_bytes[table])
        if access is None:
            raise outside(load, span, self._inputs.table_bytes[table], "the kernel's arguments,")
        parts = []
        for start, type_ in _pieces(load.type):
            own = access.span.plus(Span.of(start))
            read = Read(table, own.first, self._values.dtype_of(type_))
            if own.stride:
                array, row = self._inputs.parameters(read, own), row_at(self._values, offset, access.span)
                is_free = table is not None  # the read of global memory has paid for it
                value = self._builder.load_at(array, row, is_free) if isinstance(row, Value) else array[row]
                parts.append((type_, value))
            else:
                parts.append((type_, self._inputs.parameter(read)))
        return self._values.join(parts, load.type)

    def _store_to(self, store: Instruction, targets: Targets) -> None:
        (place, span), value = next(iter(targets.items())), self._values.get(store.operands[1])
        if place.kind == "stack":
            self._refuse_gm_variable(place)
            self.stack.store(store, place, span, self._offset(store, place), value)
            return
        if place == IN_ARGUMENTS:
            raise Fault("unsupported", "this writes to a struct that the kernel got by value, through a const_cast")
        elements = self._elements(store, targets)
        for (_, at), part in zip(elements, self._values.split(value, store.type, [type_ for type_, _ in elements])):
            self._builder.call("set_value", at, part)

    def _refuse_gm_variable(self, place: Place) -> None:
        """Each core has its own copy here, so the others would miss a write."""
        if place.name in self._analysis.function.gm_variables:
            message = f"the kernel writes the __gm__ variable {source_name(str(place.name))}, which is not simulated"
            raise Fault("unsupported", f"{message}; keep what the cores share in an argument or the workspace")

    def _elements(self, access: Instruction, targets: Targets) -> list[tuple[Type, Tensor]]:
        address = self._values.canonical(access.operands[0])
        if LOCAL in targets:
            whole = Tensor(Memory.UB, uint8, address, 0, self._builder.chip.buffer_bytes(Memory.UB))
        else:
            found = self._locate(address, targets)
            whole = Tensor(Memory.GM, uint8, found.address, found.array, found.array + 1)
        return [
            (type_, whole._replace(dtype=self._values.dtype_of(type_), address=self._plus(whole.address, start)))
            for start, type_ in _pieces(access.type)
        ]

    def _plus(self, address: int, constant: int) -> int:
        return self._values.free(Opcode.ADD, int64, address, constant) if constant else address

    def _locate(self, address: int, targets: Targets) -> asc.GlobalAddress:
        """Return the array that an address lies in, and where. If it lies in none, it is far outside the first."""
        values, offsets = self._values, [int(place.name) for place in targets if place.kind == "array"]
        candidates = []
        for offset in self._inputs.shape.arrays if ANYWHERE in targets else offsets:
            window = self._window(self._inputs.parameter(Read(None, offset, int64)))
            candidates.append((self._inputs.array_numbers[offset], window))
        for name, offset in self._inputs.shape.constant_arrays:
            if (place := Place("stack", name)) in targets:
                candidates.append((self._inputs.array_numbers[offset], self._windows.start(place) >> WINDOW_BITS))
        if WORKSPACE in targets:
            candidates.append((asc.get_sys_workspace().array, self._windows.start(WORKSPACE) >> WINDOW_BITS))
        if not candidates:
            raise Fault("out_of_bounds", "this uses a number as an address, but the launch has no array")
        array, window = candidates[0]
        for other_array, other_window in candidates[1:]:
            is_other = values.free(Opcode.EQ, int64, self._window(address), other_window)
            array = values.select(is_other, other_array, array, int32, "free")
            window = values.select(is_other, other_window, window, int64, "free")
        start = values.free(Opcode.LSHIFT, int64, window, WINDOW_BITS)
        return asc.GlobalAddress(array, values.free(Opcode.SUB, int64, address, start), uint8)


def _pieces(type_: Type) -> list[tuple[int, Type]]:
    if type_.kind == "float":
        return [(0, type_)]
    return [(start, integer(8 * size)) for start, size in words(0, type_.stored_bytes)]
