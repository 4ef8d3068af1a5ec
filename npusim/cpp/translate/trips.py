"""Finds how often a loop goes round, where its test compares a counter with a bound that the loop does not change."""

from collections.abc import Mapping

import numpy as np

from npusim.cpp.llvm.code import Function, Instruction, Operand
from npusim.cpp.translate.flow import Flow
from npusim.cpp.translate.values import Values
from npusim.ir.program import Opcode
from npusim.ir.values import Variable
from npusim.isa.dtypes import int64, uint64

_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_MOST_TRIPS = 2**62  # as good as endless, and still an int64
_CORE_COUNTS = ("asc.get_block_num", "asc.get_sub_block_num", "asc.get_task_ratio")


class Counting:
    def __init__(self, function: Function, flow: Flow, values: Values) -> None:
        self._function, self._blocks, self._flow, self._values = function, function.blocks, flow, values
        self._definitions = function.definitions()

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
        phi, increment, stride = counter
        is_signed, is_constant = test.detail[0] == "s", not isinstance(stride.value, str)
        relation = relation if end.labels[0] == header else _OPPOSITE[relation]
        if is_constant and not _reaches_bound(relation, int(stride.value), is_signed, increment.flags):
            return None
        if not is_constant and (relation != "lt" or phi.type.bits < 32):
            return None
        self._values.paid_by_loops.add(increment.result)
        values, dtype = self._values, self._values.integer_dtype(phi.type.bits, is_signed)
        step = values.convert(values.canonical(stride), int64) if not is_constant else int(stride.value)
        first = values.convert(phis[phi.result].load(), dtype)
        if tested.value == increment.result:
            first = values.free(Opcode.ADD, dtype, first, values.convert(step, dtype))
        limit = values.convert(values.canonical(bound), dtype)
        low, high = (first, limit) if not is_constant or step > 0 else (limit, first)
        span = values.convert(values.free(Opcode.SUB, dtype, high, low), values.integer_dtype(dtype.bits, False))
        span = values.free(Opcode.MIN, uint64, values.convert(span, uint64), _MOST_TRIPS)
        further = values.convert(span, int64)
        if relation in ("le", "ge"):
            further = values.free(Opcode.ADD, int64, further, 1)
        if not is_constant:
            # A counter that wraps just before its bound starts again.
            largest = values.free(Opcode.SUB, dtype, int(np.iinfo(dtype.numpy).max), values.convert(step, dtype))
            wraps = values.free(Opcode.GT, dtype, limit, largest)
            further = values.select(wraps, _MOST_TRIPS, values.free(Opcode.TRIPS, int64, further, step), int64, "free")
        elif abs(step) > 1:
            further = values.free(Opcode.TRIPS, int64, further, abs(step))
        if relation != "ne":
            goes_on = values.free(Opcode.LE if relation in ("le", "ge") else Opcode.LT, dtype, low, high)
            further = values.select(goes_on, further, 0, int64, "free")
        return values.free(Opcode.ADD, int64, further, 1)

    def _within(self, header: str, operand: Operand) -> Instruction | None:
        """Return the instruction that makes a value, if it is in the loop."""
        made = self._definitions.get(str(operand.value))
        blocks = (self._blocks[label] for label in self._flow.loops[header])
        return made if any(each is made for block in blocks for each in (*block.phis, *block.body)) else None

    def _counter(self, header: str, latch: str, tested: Operand) -> tuple[Instruction, Instruction, Operand] | None:
        """Return the counter's phi, its increment and its step."""
        for phi in self._blocks[header].phis:
            increment = self._within(header, phi.operands[phi.labels.index(latch)])
            if increment and increment.opcode == "add" and tested.value in (phi.result, increment.result):
                for counter, step in (increment.operands, increment.operands[::-1]):
                    is_constant = not isinstance(step.value, str)
                    is_fixed = is_constant or (not self._within(header, step) and self._counts_cores(step))
                    if counter.value == phi.result and is_fixed:
                        return phi, increment, step
        return None

    def _counts_cores(self, operand: Operand) -> bool:
        """Whether a value is a number of blocks or cores, and so is small and above zero."""
        source = self._definitions.get(str(operand.value))
        if source and source.opcode in ("trunc", "zext", "sext", "mul") and source.type.bits >= 32:
            return all(map(self._counts_cores, source.operands))
        return source is not None and self._function.bridge_name(source) in _CORE_COUNTS


def _reaches_bound(relation: str, step: int, is_signed: bool, flags: tuple[str, ...]) -> bool:
    """Whether the counter meets its bound before it can wrap."""
    if relation == "ne":
        return abs(step) == 1
    if relation not in (("lt", "le") if step > 0 else ("gt", "ge")):
        return False
    cannot_wrap = "nsw" in flags if is_signed else "nuw" in flags and step > 0
    return step != 0 and (cannot_wrap or (abs(step) == 1 and relation in ("lt", "gt")))
