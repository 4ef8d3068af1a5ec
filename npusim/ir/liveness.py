"""Which registers matter, and which a loop carries from one iteration to the next."""

from collections import Counter
from collections.abc import Sequence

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


def live_registers(statements: Sequence[Statement], with_data: bool, *also: int) -> set[int]:
    """Return the registers on which an instruction, a branch, a loop or one of `also` depends."""
    sources: dict[int, list[Sequence[int]]] = {}
    pending = list(also)
    for statement in statements:
        if isinstance(statement, Store):  # the first element stands for the array, to keep the work linear
            sources.setdefault(statement.array.start, []).append((statement.place, statement.source))
        elif isinstance(statement, Compute | Load):
            sources.setdefault(statement.target, []).append(reads(statement))
        else:
            pending += reads(statement, with_data)
    for array in {statement.array for statement in statements if isinstance(statement, Store)}:
        for element in array[1:]:
            sources.setdefault(element, []).append((array.start,))
    live = set()
    while pending:
        register = pending.pop()
        if register not in live:
            live.add(register)
            for registers in sources.get(register, ()):
                pending += registers
    return live


def is_dead(statement: Statement, live: set[int]) -> bool:
    return not isinstance(statement, Call) and bool(written := writes(statement)) and written[0] not in live


class Exposure:
    """Finds the registers that a loop may read before it has written them."""

    def __init__(self, loop: Loop, live: set[int], with_data: bool) -> None:
        self._live, self._with_data = live, with_data
        self._at_leaves: dict[int, list[set[int]]] = {}
        self.registers = {loop.condition} if loop.counted else set()
        self._block([*loop.head, *loop.body], set())

    def _block(self, block: Block, defined: set[int]) -> set[int]:
        """Return the registers that are surely written at the end of the block."""
        defined = set(defined)
        for statement in block:
            if is_dead(statement, self._live):
                continue
            if isinstance(statement, Loop):
                defined = self._block(statement.head, defined)
                self._block(statement.body, defined)
            self.registers.update(set(reads(statement, self._with_data)) - defined)
            defined.update(writes(statement))
            if isinstance(statement, If):
                sides = statement.then, statement.otherwise
                ends = [self._block(side, defined) for side in sides]
                reaching = [end for side, end in zip(sides, ends) if not (side and isinstance(side[-1], Leave))]
                defined = set.intersection(*reaching or ends)
            elif isinstance(statement, Leave):
                self._at_leaves.setdefault(statement.label, []).append(defined)
            elif isinstance(statement, Region):
                defined = self._block(statement.body, defined).intersection(*self._at_leaves.pop(statement.label, []))
        return defined


def is_affine(statements: list[Statement], carried: set[int]) -> bool:
    """Whether every value of a loop is linear in its carried registers."""
    degree = Counter(carried)
    for statement in statements:
        if isinstance(statement, Compute):
            degrees = [degree[register] for register in statement.operands]
            degree[statement.target] = _degree(statement, degrees)
            if degree[statement.target] > 1:
                return False
        elif not isinstance(statement, Call):
            return False
    return True


def _degree(statement: Compute, operands: list[int]) -> int:
    opcode, on_integers = statement.opcode, not statement.dtype.is_float()
    widens = opcode is Opcode.CAST and statement.cost == "free"
    if widens or opcode in (Opcode.MOVE, Opcode.ADVANCE) or (on_integers and opcode in (Opcode.ADD, Opcode.SUB)):
        return max(operands)
    return sum(operands) if on_integers and opcode is Opcode.MUL else 2 * max(operands)
