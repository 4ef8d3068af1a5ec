"""One optimised function, in which every value is a scalar."""

from dataclasses import dataclass, field
from typing import NamedTuple

from npusim.cpp.llvm.optimiser import CALL_PREFIX, QUERY_PREFIX
from npusim.cpp.llvm.types import VOID, Type
from npusim.errors import Line


class Operand(NamedTuple):
    type: Type
    value: str | float  # a name such as %sum or @table, or a number. An undefined value is 0.


class Instruction(NamedTuple):
    """The opcodes are LLVM's, and these four:

    `offset`: operands[0] + numbers[0] + the sum of the other operands times the other numbers, for a getelementptr.
    `copy`: its operand.
    `check_divisor`: a fault if operands[1] is zero.
    `refused`: something that cannot be translated; `detail` says what.
    """

    results: tuple[str, ...]  # a call that returns a struct has several
    opcode: str
    type: Type = VOID  # of the result, or what an alloca holds
    operands: tuple[Operand, ...] = ()
    flags: tuple[str, ...] = ()  # such as nsw
    detail: str = ""  # the predicate of a comparison, or the function of a call
    labels: tuple[str, ...] = ()  # the targets of a branch, or the block from which each operand of a phi comes
    numbers: tuple[int, ...] = ()  # the alignment of an access, or the cases of a switch after its default
    line: Line | None = None

    @property
    def result(self) -> str:
        return self.results[0]


@dataclass(eq=False)
class BasicBlock:
    phis: list[Instruction] = field(default_factory=list)
    body: list[Instruction] = field(default_factory=list)  # the last one ends the block

    @property
    def successors(self) -> list[str]:
        return list(dict.fromkeys(self.body[-1].labels))


class Global(NamedTuple):
    type: Type
    contents: list[tuple[int, Operand]]  # each scalar, at its offset


@dataclass(eq=False)
class Function:
    blocks: dict[str, BasicBlock] = field(default_factory=dict)  # the entry comes first
    globals: dict[str, Global] = field(default_factory=dict)  # those that the code names
    gm_variables: set[str] = field(default_factory=set)  # the globals that are declared __gm__, and not const
    texts: dict[str, str] = field(default_factory=dict)  # the globals that are constant strings

    def bridge_name(self, instruction: Instruction) -> str:
        """Return the name in a call that NPUSIM_CALL or NPUSIM_QUERY made, or "" for any other instruction."""
        is_bridge = instruction.opcode == "call" and instruction.detail.startswith((CALL_PREFIX, QUERY_PREFIX))
        return self.texts[str(instruction.operands[1].value)] if is_bridge else ""

    def bridge_operands(self, call: Instruction) -> list[tuple[str, Operand | None]]:
        """Return the operands of such a call, each with the letter of its kind. The end of a group has no value."""
        operands = iter(call.operands[2:])
        return [(kind, None if kind == ")" else next(operands)) for kind in self.texts[str(call.operands[0].value)]]

    def definitions(self) -> dict[str, Instruction]:
        """Return the instruction that makes each value."""
        return {name: instruction for instruction in self.instructions() for name in instruction.results}

    def instructions(self) -> list[Instruction]:
        return [instruction for block in self.blocks.values() for instruction in (*block.phis, *block.body)]
