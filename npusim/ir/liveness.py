"""Which registers matter, and which a loop carries from one iteration to the next."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from npusim.ir.program import (
    Block,
    Call,
    Compute,
    If,
    Leave,
    Load,
    Loop,
    Opcode,
    Region,
    Statement,
    Store,
    reads,
    writes,
)


class Dependences:
    """Which registers each register is computed from, wherever in the program."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.controls: list[int] = []  # that decide a branch, a loop, or an instruction's size or address
        self.data: list[int] = []  # the other operands of instructions
        self._sources: dict[int, list[Sequence[int]]] = {}
        for statement in statements:
            if isinstance(statement, (Compute, Load)):
                self._sources.setdefault(statement.target, []).append(reads(statement))
            elif isinstance(statement, Store):  # the first element stands for the array, to keep the work linear
                self._sources.setdefault(statement.array.start, []).append((statement.place, statement.source))
            else:
                self.controls += reads(statement, with_data=False)
                self.data += statement.data if isinstance(statement, Call) else ()
        for array in {statement.array for statement in statements if isinstance(statement, Store)}:
            for element in array[1:]:
                self._sources.setdefault(element, []).append((array.start,))

    def behind(self, registers: Iterable[int]) -> set[int]:
        """Return some registers, and all that they depend on."""
        pending, found = list(registers), set()
        while pending:
            register = pending.pop()
            if register not in found:
                found.add(register)
                for sources in self._sources.get(register, ()):
                    pending += sources
        return found


def is_dead(statement: Statement, live: set[int]) -> bool:
    return not isinstance(statement, Call) and bool(written := writes(statement)) and written[0] not in live


@dataclass
class RegisterUse:
    """What a block does with the live registers."""

    exposed: set[int] = field(default_factory=set)  # it may read them before it has written them
    written: set[int] = field(default_factory=set)  # on some path
    defined: set[int] = field(default_factory=set)  # written on every path to its end
    at_leaves: list[tuple[int, set[int]]] = field(default_factory=list)  # each Leave's label, and what is defined there
    stored: set[range] = field(default_factory=set)  # the arrays that it writes at a run-time index

    def read(self, registers: Iterable[int]) -> None:
        for register in registers:
            if register not in self.defined:
                self.exposed.add(register)

    def may_run(self, inner: "RegisterUse") -> None:
        self.exposed |= inner.exposed - self.defined
        self.written |= inner.written
        self.at_leaves += [(label, defined | self.defined) for label, defined in inner.at_leaves]
        self.stored |= inner.stored


class LoopUses:
    """Goes through each loop once, however many lie around it."""

    def __init__(self, live: set[int], with_data: bool) -> None:
        self._live, self._with_data = live, with_data
        self._known: dict[int, RegisterUse] = {}

    def of(self, loop: Loop) -> RegisterUse:
        if id(loop) not in self._known:
            use = self._known[id(loop)] = self.of_block(loop.head)
            use.read([loop.condition])
            use.may_run(self.of_block(loop.body))
        return self._known[id(loop)]

    def of_block(self, block: Block) -> RegisterUse:
        use = RegisterUse()
        for statement in block:
            if isinstance(statement, (Compute, Call, Load, Store)):
                self._simple(use, statement)
            elif isinstance(statement, Loop):
                use.may_run(self.of(statement))
                use.defined |= self.of(statement).defined
            elif isinstance(statement, If):
                self._branch(use, statement)
            elif isinstance(statement, Leave):
                use.at_leaves.append((statement.label, set(use.defined)))
            elif isinstance(statement, Region):
                self._region(use, statement)
        return use

    def _simple(self, use: RegisterUse, statement: Compute | Call | Load | Store) -> None:
        written = writes(statement)
        if isinstance(statement, Call) or written[0] in self._live:
            use.read(reads(statement, self._with_data))
            use.written.update(written)
            use.defined.update(written)
            if isinstance(statement, Store):
                use.stored.add(statement.array)

    def _branch(self, use: RegisterUse, branch: If) -> None:
        use.read([branch.condition])
        sides = branch.then, branch.otherwise
        ends = [self.of_block(side) for side in sides]
        for end in ends:
            use.may_run(end)
        reaching = [end for side, end in zip(sides, ends) if not (side and isinstance(side[-1], Leave))]
        use.defined |= set.intersection(*(end.defined for end in reaching or ends))

    def _region(self, use: RegisterUse, region: Region) -> None:
        body = self.of_block(region.body)
        at_own_leaves = [defined for label, defined in body.at_leaves if label == region.label]
        body.at_leaves = [(label, defined) for label, defined in body.at_leaves if label != region.label]
        use.may_run(body)
        use.defined |= body.defined.intersection(*at_own_leaves)


def is_affine(statements: Iterable[Statement], carried: set[int], live: set[int]) -> bool:
    """Whether every live value of a loop is linear in its carried registers."""
    degree = Counter(carried)
    for statement in statements:
        if isinstance(statement, Compute):
            degrees = [degree[register] for register in statement.operands]
            degree[statement.target] = _degree(statement, degrees)
            if degree[statement.target] > 1:
                return False
        elif not isinstance(statement, Call) or statement.read_back in live:
            return False
    return True


def _degree(statement: Compute, operands: list[int]) -> int:
    opcode, on_integers = statement.opcode, not statement.dtype.is_float()
    widens = opcode is Opcode.CAST and statement.cost == "free"
    if widens or opcode in (Opcode.MOVE, Opcode.ADVANCE) or (on_integers and opcode in (Opcode.ADD, Opcode.SUB)):
        return max(operands)
    return sum(operands) if on_integers and opcode is Opcode.MUL else 2 * max(operands)
