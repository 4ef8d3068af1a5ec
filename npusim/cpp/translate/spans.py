"""The offsets that a pointer may have within its object, as far as the code shows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from npusim.cpp.llvm.code import Instruction, Operand
from npusim.cpp.llvm.guards import CHECKED_INDEX

_FAR = 2**40  # beyond every object
_MAX_DEPTH = 8


class Span(NamedTuple):
    """Every `stride`th number from `first` to `last`. A single number has a stride of 0."""

    first: int
    last: int
    stride: int

    @staticmethod
    def of(number: int) -> "Span":
        return Span(number, number, 0)

    def plus(self, other: "Span") -> "Span":
        return Span(self.first + other.first, self.last + other.last, math.gcd(self.stride, other.stride))

    def times(self, factor: int) -> "Span":
        ends = self.first * factor, self.last * factor
        return Span(min(ends), max(ends), self.stride * abs(factor))

    def union(self, other: "Span") -> "Span":
        stride = math.gcd(self.stride, other.stride, self.first - other.first)
        return Span(min(self.first, other.first), max(self.last, other.last), stride)

    def widened(self, other: "Span") -> "Span":
        """Return the union, with each end that has moved put beyond every object, so that it stops moving."""
        first, last, stride = self.union(other)
        if not stride:
            return self
        lowest, highest = first % stride - _FAR // stride * stride, first % stride + _FAR // stride * stride
        return Span(min(self.first, lowest) if first < self.first else first,
                    max(self.last, highest) if last > self.last else last, stride)  # fmt: skip

    def within(self, low: int, high: int) -> "Span | None":
        first, last, stride = self
        if stride:
            first += max(0, -((first - low) // stride)) * stride
            last -= max(0, -((high - last) // stride)) * stride
        return Span(first, last, stride if last > first else 0) if low <= first <= last <= high else None

    def aligned(self, to: int) -> "Span":
        """Keep the multiples of a power of two, where the stride is a smaller one."""
        if self.stride in (0, to) or to % self.stride or self.first % self.stride:
            return self
        return Span(-(-self.first // to) * to, self.last // to * to, to)

    def may_overlap(self, size: int, other: "Span", other_size: int) -> bool:
        """Whether accesses of these sizes at the two spans can share a byte."""
        if self.first >= other.last + other_size or other.first >= self.last + size:
            return False
        period = math.gcd(self.stride, other.stride)
        return not period or not size <= (other.first - self.first) % period <= period - other_size


ANY_OFFSET = Span(-_FAR, _FAR, 1)


def span_of(operand: Operand, definitions: Mapping[str, Instruction], depth: int = _MAX_DEPTH) -> Span:
    """Return the values that an integer may have. An index that overflows is outside its object anyway."""
    if not isinstance(operand.value, str):
        return Span.of(int(operand.value))
    made = definitions.get(operand.value)
    if made is None or not depth:
        return ANY_OFFSET
    parts = [span_of(part, definitions, depth - 1) for part in made.operands] if made.opcode in _FOLLOWED else []
    last = made.operands[-1].value if made.operands else ""
    constant = None if isinstance(last, str) else int(last)
    if made.detail == CHECKED_INDEX and constant:
        return Span(0, constant - 1, int(constant > 1))
    if made.opcode == "zext" and parts[0].first < 0:
        return Span(0, min(_FAR, (1 << made.operands[0].type.bits) - 1), 1)
    if made.opcode == "sext" and made.operands[0].type.bits == 1:
        return Span(-1, 0, 1)
    if made.opcode in ("zext", "sext", "copy"):
        return parts[0]
    if made.opcode == "select":
        return parts[1].union(parts[2])
    if made.opcode == "and" and constant and constant > 0:
        return Span(0, constant, constant & -constant)
    if made.opcode == "urem" and constant and constant > 1:
        return Span(0, constant - 1, 1)
    exact = "nsw" in made.flags or made.type.bits == 64
    if (made.opcode == "add" and exact) or "disjoint" in made.flags:
        return parts[0].plus(parts[1])
    if made.opcode in ("mul", "shl") and exact and constant is not None:
        return parts[0].times(constant if made.opcode == "mul" else 1 << constant % 64)
    return ANY_OFFSET


_FOLLOWED = ("zext", "sext", "copy", "select", "add", "or", "mul", "shl")
