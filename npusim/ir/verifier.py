"""Checks that a program is well formed. A failure is a bug in a front end or a pass, never in the user's kernel."""

from npusim.ir.calls import RegisterSlot
from npusim.ir.printer import constant_registers
from npusim.ir.program import (
    BIT_COUNTS,
    COMPARISONS,
    INTEGER_ONLY,
    PLACEMENT,
    UNARY,
    Block,
    Call,
    Compute,
    If,
    Leave,
    Load,
    Loop,
    OnCube,
    Opcode,
    Program,
    Region,
    Statement,
    Store,
    reads,
    writes,
)
from npusim.isa.dtypes import DataType, int32, int64
from npusim.isa.operands import Structure


class InvalidProgram(Exception):
    pass


def verify(program: Program) -> None:
    _Verifier(program).run()


class _Verifier:
    def __init__(self, program: Program) -> None:
        self.program, self.constants = program, constant_registers(program)
        self.inputs = {*PLACEMENT, *program.parameters}
        self.labels: list[int] = []
        # Registers that an earlier statement may have written. Arrays hold their first values from the start.
        self.defined = self.constants.union(self.inputs, *program.scalar_arrays)

    def run(self) -> None:
        self._block(self.program.body)

    def _block(self, block: Block) -> None:
        for statement in block:
            if isinstance(statement, Loop):
                self._block(statement.head)
            problem = self._registers(statement) or self._statement(statement)
            if problem:
                raise InvalidProgram(f"{self.program.name}, {type(statement).__name__} at {statement.line}: {problem}")
            self.defined.update(writes(statement))
            if isinstance(statement, If):
                self._block(statement.then)
                self._block(statement.otherwise)
            elif isinstance(statement, Loop):
                self._block(statement.body)
            elif isinstance(statement, Region):
                self.labels.append(statement.label)
                self._block(statement.body)
                self.labels.pop()

    def _registers(self, statement: Statement) -> str | None:
        for register in (*reads(statement), *writes(statement)):
            if not 0 <= register < len(self.program.dtypes):
                return f"there is no register %{register}"
        if undefined := set(reads(statement)) - self.defined:
            return f"%{min(undefined)} is read before anything writes it"
        if inputs := self.inputs.intersection(writes(statement)):
            return f"%{min(inputs)} is an input of the kernel, and cannot be written"
        return None

    def _statement(self, s: Statement) -> str | None:
        if isinstance(s, Compute):
            return self._compute(s)
        if isinstance(s, Call):
            return self._call(s)
        if isinstance(s, Load | Store):
            if s.array not in self.program.scalar_arrays:
                return "its array is not declared"
            if self.program.dtypes[s.place].is_float():
                return "its index is a float"
            return self._types([s.target if isinstance(s, Load) else s.source], self.program.dtypes[s.array.start])
        if isinstance(s, Leave) and s.label not in self.labels:
            return f"it is not inside the region L{s.label}"
        if isinstance(s, Region) and s.label in self.labels:
            return f"it is inside another region L{s.label}"
        return "no pass has removed it" if isinstance(s, OnCube) else None

    def _compute(self, s: Compute) -> str | None:
        count = 1 if s.opcode in UNARY else 3 if s.opcode is Opcode.SELECT else 2
        if len(s.operands) != count:
            return f"{s.opcode} takes {count} operands, not {len(s.operands)}"
        if s.dtype.is_float() and s.opcode in INTEGER_ONLY | BIT_COUNTS:
            return f"{s.opcode} does not take {s.dtype}"
        result = int32 if s.opcode in COMPARISONS else int64 if s.opcode is Opcode.ADVANCE else s.dtype
        converts = s.opcode in (Opcode.CAST, Opcode.BITCAST, Opcode.ROUND, Opcode.ADVANCE)
        typed = () if converts else s.operands[1:] if s.opcode is Opcode.SELECT else s.operands
        return self._types([s.target], result) or self._types(list(typed), s.dtype)

    def _call(self, call: Call) -> str | None:
        instruction = call.instruction
        if len(call.operands) != len(instruction.parameters):
            return f"{instruction} takes {len(instruction.parameters)} operands, not {len(call.operands)}"
        results = tuple(self.program.dtypes[register] for register in call.results)
        if results != instruction.results or (call.read_back is None) != (instruction.reads_back is None):
            return f"its results are not those of {instruction}"
        available = {"control": len(call.control), "data": len(call.data), "address": call.address is not None}
        for slot in _slots((call.operands, call.ordering)):
            if slot.place >= available[slot.role]:
                return f"an operand names {slot.role} register {slot.place}, which it lacks"
        return None

    def _types(self, registers: list[int], dtype: DataType) -> str | None:
        for register in registers:
            if self.program.dtypes[register] is not dtype and register not in self.constants:
                return f"%{register} is {self.program.dtypes[register]}, not {dtype}"
        return None


def _slots(operand: object) -> list[RegisterSlot]:
    if isinstance(operand, RegisterSlot):
        return [operand]
    parts = vars(operand).values() if isinstance(operand, Structure) else operand if isinstance(operand, tuple) else ()
    return [slot for part in parts for slot in _slots(part)]
