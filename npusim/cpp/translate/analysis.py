"""What is known of a function before any launch."""

from collections import defaultdict
from typing import NamedTuple

from npusim.cpp.llvm.code import Function, Global, Instruction, Operand
from npusim.cpp.translate.block_copies import expand_block_copies
from npusim.cpp.translate.cells import Access, Zone, zones_of
from npusim.cpp.translate.divisions import defer_divisor_checks
from npusim.cpp.translate.flow import Flow
from npusim.cpp.translate.pointers import ANYWHERE, LOCAL, Place, Pointers, Targets
from npusim.cpp.translate.spans import ANY_OFFSET, Span


class ArrayUse(NamedTuple):
    """How a kernel uses its arrays. Each is named by the offset of its address in the arguments."""

    arrays: frozenset[int]
    read_by_pointer: frozenset[int]  # plain loads read these
    otherwise: frozenset[int]  # these are stored to, or given to another call of the API
    reads_anywhere: bool  # some address comes as data, so it can be in any allocation
    writes_anywhere: bool

    def __or__(self, other: "ArrayUse") -> "ArrayUse":
        return ArrayUse._make(own | others for own, others in zip(self, other))  # type: ignore[operator]


class Analysis:
    def __init__(self, function: Function) -> None:
        expand_block_copies(function)
        self.function, self.flow, self.pointers = function, Flow(function), Pointers(function)
        defer_divisor_checks(function, self.flow)
        instructions = function.instructions()
        self.is_empty = all(instruction.opcode == "ret" for instruction in instructions)
        self.sizes = {Place("stack", name): variable.type.size for name, variable in function.globals.items()}
        self.sizes |= {Place("stack", i.result): i.type.size for i in instructions if i.opcode == "alloca"}
        self.bridge_calls = [(name, i) for i in instructions if (name := function.bridge_name(i))]
        self._accesses = [i for i in instructions if i.opcode in ("load", "store")]
        self.zones = self._find_zones()
        self.array_use = self._find_array_use()
        self.constant_arrays = self._find_constant_arrays()

    def accessed(self, pointer: Operand) -> Targets:
        """Return the targets of a load's or a store's address. A constant with none is the start of UB."""
        return self.pointers.targets(pointer) or {ANYWHERE if isinstance(pointer.value, str) else LOCAL: ANY_OFFSET}

    def access(self, instruction: Instruction, span: Span, size: int) -> Access | None:
        """Return a load or a store within an object of this size, or None if it is always outside."""
        inside = span.aligned(instruction.numbers[0]).within(0, size - instruction.type.stored_bytes)
        return inside and Access(inside, instruction.type)

    def _find_zones(self) -> dict[Place, dict[Access, Zone]]:
        accesses = defaultdict(list)
        for instruction in self._accesses:
            for place, span in self.accessed(instruction.operands[0]).items():
                if place in self.sizes and (access := self.access(instruction, span, self.sizes[place])):
                    accesses[place].append(access)
        return {place: zones_of(own) for place, own in accesses.items()}

    def _find_constant_arrays(self) -> dict[str, Global]:
        """Return the variables at file level that nothing stores to, and that the API takes as global memory."""
        stored = {place for i in self._accesses if i.opcode == "store" for place in self.accessed(i.operands[0])}
        operands = (each for _, call in self.bridge_calls for each in self.function.bridge_operands(call))
        given = {
            place for kind, operand in operands if kind == "g" and operand for place in self.pointers.targets(operand)
        }
        return {name: own for name, own in self.function.globals.items() if Place("stack", name) in given - stored}

    def _find_array_use(self) -> ArrayUse:
        loaded: set[Place] = set()
        got: set[Place] = set()
        otherwise: set[Place] = set()
        for instruction in self._accesses:
            (loaded if instruction.opcode == "load" else otherwise).update(self.accessed(instruction.operands[0]))
        for name, call in self.bridge_calls:
            for kind, operand in self.function.bridge_operands(call):
                if kind == "g" and operand:
                    (got if name == "get_value" else otherwise).update(self.pointers.targets(operand))
        read, by_call, other = (
            frozenset(int(place.name) for place in places if place.kind == "array")
            for places in (loaded, got, otherwise)
        )
        return ArrayUse(read | by_call | other, read, other, ANYWHERE in loaded | got, ANYWHERE in otherwise)
