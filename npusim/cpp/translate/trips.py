"""Finds how often a loop goes round, where its test compares a counter with a bound that the loop does not change."""

from collections.abc import Mapping

from npusim.cpp.llvm.code import Function, Instruction, Operand
from npusim.cpp.translate.flow import Flow
from npusim.cpp.translate.values import Values
from npusim.ir.program import Opcode
from npusim.ir.values import Variable
from npusim.isa.dtypes import int64, uint64

_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_MOST_TRIPS = 2**62  # as good as endless, and still an int64


class Counting:
    def __init__(self, function: Function, flow: Flow, values: Values) -> None:
        self._blocks, self._flow, self._values = function.blocks, flow, values
        self._definitions = {
            name: (label, instruction)
            for label, block in function.blocks.items()
            for instruction in (*block.phis, *block.body)
            for name in instruction.results
        }

    def trips(self, header: str, latch: str, phis: Mapping[str, Variable]) -> int | None:
        """Add the code that counts the iterations, before the loop. Return None if the loop is not of that kind."""
        end = self._blocks[latch].body[-1]
        test = self._within(header, end.operands[0])
        if not test or test.opcode != "icmp" or test.operands[0].type.bits not in (8, 16, 32, 64):
            return None
        (tested, bound), relation = test.operands, test.detail[-2:]
        if self._within(header, bound):
            tested, bound, relation = bound, tested, _MIRRORED[relation]
        counter = self._counter(header, latch, tested)
        if not counter or self._within(header, bound):
            return None
        phi, increment = counter
        step, is_signed = int(increment.operands[1].value), test.detail[0] == "s"
        relation = relation if end.labels[0] == header else _OPPOSITE[relation]
        if not _reaches_bound(relation, step, is_signed, increment.flags):
            return None
        self._values.paid_by_loops.add(increment.result)
        values, dtype = self._values, self._values.integer_dtype(phi.type.bits, is_signed)
        first = values.convert(phis[phi.result].load(), dtype)
        if tested.value == increment.result:
            first = values.free(Opcode.ADD, dtype, first, values.convert(step, dtype))
        limit = values.convert(values.canonical(bound), dtype)
        low, high = (first, limit) if step > 0 else (limit, first)
        span = values.convert(values.free(Opcode.SUB, dtype, high, low), values.integer_dtype(dtype.bits, False))
        span = values.free(Opcode.MIN, uint64, values.convert(span, uint64), _MOST_TRIPS)
        further = values.convert(span, int64)
        if relation in ("le", "ge"):
            further = values.free(Opcode.ADD, int64, further, 1)
        if abs(step) > 1:
            further = values.free(Opcode.TRIPS, int64, further, abs(step))
        if relation != "ne":
            goes_on = values.free(Opcode.LE if relation in ("le", "ge") else Opcode.LT, dtype, low, high)
            further = values.select(goes_on, further, 0, int64, "free")
        return values.free(Opcode.ADD, int64, further, 1)

    def _within(self, header: str, operand: Operand) -> Instruction | None:
        """Return the instruction that makes a value, if it is in the loop."""
        block, instruction = self._definitions.get(str(operand.value), ("", None))
        return instruction if block in self._flow.loops[header] else None

    def _counter(self, header: str, latch: str, tested: Operand) -> tuple[Instruction, Instruction] | None:
        for phi in self._blocks[header].phis:
            increment = self._within(header, phi.operands[phi.labels.index(latch)])
            if increment and increment.opcode == "add" and tested.value in (phi.result, increment.result):
                counter, step = increment.operands
                if counter.value == phi.result and not isinstance(step.value, str):
                    return phi, increment
        return None


def _reaches_bound(relation: str, step: int, is_signed: bool, flags: tuple[str, ...]) -> bool:
    """Whether the counter meets its bound before it can wrap."""
    if relation == "ne":
        return abs(step) == 1
    if relation not in (("lt", "le") if step > 0 else ("gt", "ge")):
        return False
    cannot_wrap = "nsw" in flags if is_signed else "nuw" in flags and step > 0
    return step != 0 and (cannot_wrap or (abs(step) == 1 and relation in ("lt", "gt")))
