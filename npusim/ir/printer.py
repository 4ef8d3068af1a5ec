"""A program as text, without the scalar work that nothing uses. docs/architecture.md explains how to read it."""

from collections.abc import Iterator
from enum import Enum

from npusim.errors import Line
from npusim.ir.calls import RegisterSlot
from npusim.ir.liveness import Dependences, is_dead
from npusim.ir.program import (
    PLACEMENT,
    Block,
    Call,
    Compute,
    If,
    Leave,
    Load,
    Loop,
    Program,
    Region,
    Statement,
    Store,
    walk,
    writes,
)
from npusim.isa.op import Memory, Tensor
from npusim.isa.operands import Structure


def program_text(program: Program) -> str:
    return "\n".join(_Printer(program).lines())


def constant_registers(program: Program) -> set[int]:
    changing = {register for statement in walk(program.body) for register in writes(statement)}
    changing.update(PLACEMENT, program.parameters, *program.scalar_arrays)
    return set(range(len(program.dtypes))) - changing


class _Printer:
    def __init__(self, program: Program) -> None:
        self.program, self.constants = program, constant_registers(program)
        dependences = Dependences(list(walk(program.body)))
        self.live = dependences.behind([program.block_index, *dependences.controls, *dependences.data])
        self.line: Line | None = None

    def lines(self) -> Iterator[str]:
        program = self.program
        parameters = [f"@{number}" for number in range(program.global_arrays)]
        parameters += [f"{self._name(register)}: {program.dtypes[register]}" for register in program.parameters]
        yield f"kernel {program.name}({', '.join(parameters)}):"
        for array in program.scalar_arrays:
            values = program.initial_values[array.start : array.stop]
            table = f" = [{', '.join(map(str, values))}]" if any(values) else ""
            yield f"  array {self._array(array)}: {program.dtypes[array.start]}{table}"
        yield from self._block(program.body, "  ")

    def _block(self, block: Block, indent: str) -> Iterator[str]:
        for statement in block:
            if is_dead(statement, self.live):
                continue
            yield (
                indent
                + self._statement(statement)
                + (f"  # {statement.line.with_callers}" if statement.line != self.line else "")
            )
            self.line = statement.line
            inner = indent + "  "
            if isinstance(statement, If):
                yield from self._block(statement.then, inner)
                if statement.otherwise:
                    yield f"{indent}else:"
                    yield from self._block(statement.otherwise, inner)
            elif isinstance(statement, Loop):
                yield from self._block(statement.head, inner)
                yield f"{inner}while {self._name(statement.condition)} > 0"
                yield from self._block(statement.body, inner)
            elif isinstance(statement, Region):
                yield from self._block(statement.body, inner)

    def _statement(self, s: Statement) -> str:
        name = self._name
        if isinstance(s, Compute):
            return f"{name(s.target)} = {s.opcode}.{s.dtype} {', '.join(map(name, s.operands))}"
        if isinstance(s, Load):
            return f"{name(s.target)} = load {self._array(s.array)}[{name(s.place)}]"
        if isinstance(s, Store):
            return f"store {self._array(s.array)}[{name(s.place)}], {name(s.source)}"
        if isinstance(s, Call):
            return self._call(s)
        if isinstance(s, If):
            return f"if {name(s.condition)}:"
        if isinstance(s, Loop):
            return "counted loop:" if s.counted else "loop:"
        if isinstance(s, Region | Leave):
            return f"region L{s.label}:" if isinstance(s, Region) else f"leave L{s.label}"
        return "on cube"

    def _call(self, call: Call) -> str:
        pairs = zip(call.instruction.parameters, call.operands)
        given = [f"{p.name}={self._operand(call, operand)}" for p, operand in pairs if operand is not p.default]
        targets = ", ".join(map(self._name, writes(call)))
        text = f"{call.instruction.opcode}({', '.join(given)})" + (" ordered" if call.ordering else "")
        return f"{targets} = {text}" if targets else text

    def _operand(self, call: Call, operand: object) -> str:
        if isinstance(operand, RegisterSlot):
            registers = {"control": call.control, "data": call.data, "address": (call.address or 0,)}
            return self._name(registers[operand.role][operand.place])
        if isinstance(operand, Tensor):
            memory, dtype, address, base, end = (self._operand(call, field) for field in operand[:5])
            where = f"@{base}" if operand.memory is Memory.GM else f"{memory}[{base}:{end}]"
            return f"{dtype} {where} at {address}"
        if isinstance(operand, Structure):
            fields = (f"{name}={self._operand(call, field)}" for name, field in vars(operand).items())
            return f"{{{', '.join(fields)}}}"
        if isinstance(operand, tuple):
            return f"[{', '.join(self._operand(call, item) for item in operand)}]"
        return operand.name if isinstance(operand, Enum) else repr(operand)

    def _name(self, register: int) -> str:
        if register in self.constants:
            return str(self.program.initial_values[register])
        return f"%{PLACEMENT._fields[register]}" if register < len(PLACEMENT) else f"%{register}"

    @staticmethod
    def _array(array: range) -> str:
        return f"%{array[0]}..%{array[-1]}"
