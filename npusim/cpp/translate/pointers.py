"""Which objects each pointer may point into, wherever in the function it is.

At run time a pointer is an address. Each object lies in a window of 2^40 addresses of its own, and window 0 is a core's
own buffers. An integer of 64 bits may hold an address too, so those are followed as well.
"""

from collections import defaultdict
from typing import Literal, NamedTuple

from npusim.acl.session import WINDOW_BITS
from npusim.cpp.llvm.code import Function, Instruction, Operand
from npusim.cpp.llvm.guards import UNSET_BYTE
from npusim.cpp.llvm.optimiser import ARGUMENTS
from npusim.cpp.translate.spans import ANY_OFFSET, Span, span_of

_ROUNDS_BEFORE_WIDENING = 2
_UNSET = int.from_bytes(bytes([UNSET_BYTE] * 8))


class Place(NamedTuple):
    """`stack` is a local or a global variable. An `array` is named by the offset of its address in the arguments."""

    kind: Literal["stack", "arguments", "array", "workspace", "local", "anywhere"]
    name: str | int = ""


IN_ARGUMENTS, WORKSPACE, LOCAL, ANYWHERE = Place("arguments"), Place("workspace"), Place("local"), Place("anywhere")
Targets = dict[Place, Span]
_NUMBER: Targets = {ANYWHERE: ANY_OFFSET}  # an address that came as data, if it is one


class Pointers:
    def __init__(self, function: Function) -> None:
        self._function, instructions = function, function.instructions()
        self.definitions = function.definitions()
        self._targets: dict[object, Targets] = {ARGUMENTS: {IN_ARGUMENTS: Span.of(0)}}
        # What has been stored in each variable: by where, the key of its targets.
        self._stored: dict[Place, dict[Span, object]] = defaultdict(dict)
        self._changed, self._widens = True, False
        self.sets_workspace = any(function.bridge_name(i) == "set_sys_workspace" for i in instructions)
        for name, variable in function.globals.items():
            for offset, operand in variable.contents:
                if isinstance(operand.value, str):
                    instructions.append(
                        Instruction(
                            (), "store", operand.type, (Operand(operand.type, name), operand), numbers=(1, offset)
                        )
                    )
        relevant = [i for i in instructions if i.opcode in ("alloca", "call") or _may_be_address(i)]
        rounds = 0
        while self._changed:
            self._changed, self._widens, rounds = False, rounds >= _ROUNDS_BEFORE_WIDENING, rounds + 1
            for instruction in relevant:
                self._visit(instruction)

    def targets(self, operand: Operand) -> Targets:
        """A pointer that is null or was never set has none."""
        if not isinstance(operand.value, str):
            return (
                {LOCAL if 0 < operand.value < 1 << WINDOW_BITS else ANYWHERE: ANY_OFFSET}
                if operand.value not in (0, _UNSET)
                else {}
            )
        if operand.value[0] == "@":
            return {Place("stack", operand.value): Span.of(0)}
        return self._targets.get(operand.value, {})

    def _visit(self, instruction: Instruction) -> None:
        if instruction.opcode == "store":
            self._store(instruction)
        elif instruction.opcode == "call":
            self._call(instruction)
        else:
            self._add(instruction.result, self._result(instruction), instruction.opcode == "phi")

    def _add(self, key: object, targets: Targets, may_cycle: bool) -> None:
        known = self._targets.setdefault(key, {})
        for place, span in targets.items():
            if place in known:
                span = known[place].widened(span) if may_cycle and self._widens else known[place].union(span)
            if known.get(place) != span:
                known[place], self._changed = span, True

    def _result(self, instruction: Instruction) -> Targets:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "alloca":
            return {Place("stack", instruction.result): Span.of(0)}
        if opcode == "load":
            return self._load(instruction)
        if opcode in ("phi", "select", "copy", "ptrtoint", "inttoptr") and operands[-1].type.bits == 64:
            return _merged([self.targets(operand) for operand in operands[opcode == "select" :]])
        if opcode == "offset":
            step = Span.of(instruction.numbers[0])
            for index, scale in zip(operands[1:], instruction.numbers[1:]):
                step = step.plus(span_of(index, self.definitions).times(scale))
            if "nuw" in instruction.flags:
                step = step.within(0, step.last) or step
            return _moved(self.targets(operands[0]), step)
        if opcode in ("add", "sub", "and", "or"):
            return self._arithmetic(instruction)
        return _NUMBER

    def _arithmetic(self, instruction: Instruction) -> Targets:
        """An address plus a number stays in its object, and so does one that is rounded."""
        first, second = instruction.operands
        step = span_of(second, self.definitions) if instruction.opcode == "add" else ANY_OFFSET
        if not isinstance(second.value, str):
            return _moved(self.targets(first), step)
        own, other = self.targets(first), self.targets(second)
        addresses = [_moved(_objects(own), step)]
        if instruction.opcode != "sub":
            addresses.append(_moved(_objects(other), ANY_OFFSET))
        is_number = (ANYWHERE in own and ANYWHERE in other) or (instruction.opcode == "sub" and _objects(other))
        return _merged([*addresses, _NUMBER if is_number else {}])

    def _load(self, load: Instruction) -> Targets:
        found = []
        for place, span in self.targets(load.operands[0]).items():
            if place.kind == "stack":
                stores = self._stored[place].items()
                found += [self._targets[key] for stored, key in stores if span.may_overlap(8, stored, 8)]
            elif place == IN_ARGUMENTS and load.type.kind == "pointer" and not span.stride:
                found.append({Place("array", span.first): Span.of(0)})
            else:
                found.append(_NUMBER)
        return _merged(found)

    def _store(self, store: Instruction) -> None:
        address, value = store.operands
        for place, span in self.targets(address).items():
            if place.kind == "stack":
                span = span.plus(Span.of(sum(store.numbers[1:])))
                self._add(self._stored[place].setdefault(span, (place, span)), self.targets(value), True)

    def _call(self, call: Instruction) -> None:
        name = self._function.bridge_name(call)
        if name == "set_sys_workspace":
            self._add(WORKSPACE, self.targets(call.operands[-1]), True)
        elif name == "get_sys_workspace":
            self._add(
                call.result, self._targets.get(WORKSPACE, {}) if self.sets_workspace else {WORKSPACE: Span.of(0)}, False
            )
        else:
            for result in call.results:
                self._add(result, {LOCAL: ANY_OFFSET} if call.type.kind == "pointer" else _NUMBER, False)


def _may_be_address(instruction: Instruction) -> bool:
    return instruction.type.bits == 64 and instruction.type.kind != "float"


def _objects(targets: Targets) -> Targets:
    return {place: span for place, span in targets.items() if place != ANYWHERE}


def _moved(targets: Targets, step: Span) -> Targets:
    return {place: span if place in (ANYWHERE, LOCAL) else span.plus(step) for place, span in targets.items()}


def _merged(choices: list[Targets]) -> Targets:
    merged: Targets = {}
    for targets in choices:
        for place, span in targets.items():
            merged[place] = merged[place].union(span) if place in merged else span
    return merged
