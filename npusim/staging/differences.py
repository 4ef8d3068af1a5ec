"""Warns where a user's kernel means something else than the same Python would, because pyasc follows C there."""

import ast
from collections.abc import Sequence

from npusim.errors import Finding, Line
from npusim.ir.builder import Builder
from npusim.ir.program import COMPARISONS, Call, Compute, Opcode, Program, walk, writes
from npusim.ir.values import Value

_QUOTIENT = (
    "/ of run-time integers rounds towards zero, unlike Python's, and this quotient is used as a number; "
    "write float(a) / b for the exact one, or // if the rounding is meant"
)
_FLOAT_FLOOR = "// of run-time floats does not round down, unlike Python's; write math.floor(a / b), or else /"
_NEGATED: dict[type, str] = {
    ast.FloorDiv: "// of run-time integers rounds towards zero, unlike Python's, and an operand here is negative; "
    "to round up write asc.ceildiv(a, b), and to round down math.floor(a / b)",
    ast.Mod: "% of run-time integers takes the dividend's sign, unlike Python's, and an operand here is negative; "
    "for the padding up to a multiple of b, write (b - a % b) % b",
}
_LOGICAL = (
    "'and' and 'or' of run-time values give 0 or 1, where Python's give an operand; "
    "write 'a if a else b' to choose one, or compare each with 0"
)
_NO_INSTANCE = "a run-time value is no int or float to isinstance; to tell the two apart, write x.dtype.is_float()"


class Differences:
    """An integer quotient that serves only as an index or a count is not reported, since Python would refuse it."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._warnings: dict[tuple[str, Line], None] = {}
        self._quotients: dict[int, Line] = {}  # by register
        self._numbers: set[int] = set()  # registers that are used as numbers in a way that the program does not show
        self._logical: list[tuple[int, Line]] = []  # operands of an `and` or `or` whose value is used

    def note_operation(self, operator: type, left: ast.expr, values: Sequence[object], result: Value) -> None:
        if operator is ast.Div and not result.dtype.is_float() and result is not values[0]:
            self._quotients.setdefault(result.register, self._builder.line)
        elif operator is ast.FloorDiv and result.dtype.is_float():
            self._warn(_FLOAT_FLOOR)
        elif operator in _NEGATED and (_is_negated(left) or any(map(_is_negative, values))):
            self._warn(_NEGATED[operator])

    def note_numbers(self, *values: object) -> None:
        self._numbers |= {value.register for value in values if isinstance(value, Value)}

    def note_logical_operand(self, value: object) -> None:
        if isinstance(value, Value):
            self._logical.append((value.register, self._builder.line))
        elif value not in (0, 1):
            self._warn(_LOGICAL)

    def is_instance(self, value: object, kinds: type | tuple[type, ...]) -> bool:
        found = isinstance(value, kinds)
        if not found and isinstance(value, Value) and isinstance(0.0 if value.dtype.is_float() else 0, kinds):
            self._warn(_NO_INSTANCE)
        return found

    def findings(self) -> list[Finding]:
        """Call it once the program is complete."""
        found = [*self._warnings]
        if self._quotients:
            found += [(_QUOTIENT, line) for line in self._quotients_used_as_numbers()]
        if self._logical:
            others = _not_truth_values(self._builder.program)
            found += [(_LOGICAL, line) for register, line in self._logical if register in others]
        return [Finding("unsupported", message, (line,), "warning") for message, line in dict.fromkeys(found)]

    def _warn(self, message: str) -> None:
        self._warnings[message, self._builder.line] = None

    def _quotients_used_as_numbers(self) -> list[Line]:
        numbers = set(self._numbers)
        sources: dict[int, list[int]] = {}
        for statement in walk(self._builder.program.body):
            if isinstance(statement, Call):
                numbers.update(statement.data)
            elif isinstance(statement, Compute) and statement.opcode is not Opcode.CHECK_INDEX:
                sources.setdefault(statement.target, []).extend(statement.operands)
                if statement.dtype.is_float():
                    numbers.update(statement.operands)
        return [self._quotients[register] for register in sorted(_reached(numbers, sources) & self._quotients.keys())]


def _is_negated(node: ast.expr) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def _is_negative(value: object) -> bool:
    return isinstance(value, int) and value < 0


def _reached(start: set[int], edges: dict[int, list[int]]) -> set[int]:
    found, pending = set(start), list(start)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _not_truth_values(program: Program) -> set[int]:
    """Return the registers that may hold something other than 0 and 1."""
    others = {register for register, value in enumerate(program.initial_values) if value not in (0, 1)}
    others.update(program.parameters)
    users: dict[int, list[int]] = {}
    for statement in walk(program.body):
        if not isinstance(statement, Compute):
            others.update(writes(statement))
        elif statement.opcode in (Opcode.MOVE, Opcode.SELECT, Opcode.CAST, Opcode.AND, Opcode.OR, Opcode.XOR):
            for operand in statement.operands[statement.opcode is Opcode.SELECT :]:
                users.setdefault(operand, []).append(statement.target)
        elif statement.opcode not in COMPARISONS:
            others.add(statement.target)
    return _reached(others, users)
