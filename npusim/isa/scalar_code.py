"""Counts of the scalar unit's instructions, from which both their time and their size follow."""

from dataclasses import dataclass

from npusim.hardware.chip import ScalarUnit

# An instruction has 4 bytes. Each that is counted is taken to lie beside one that is not: a move, a constant or a
# spill, which runs alongside it, or part of a path that is not taken.
BYTES_PER_INSTRUCTION = 8


@dataclass(slots=True)
class ScalarCode:
    integer: int = 0
    floating: int = 0
    division: int = 0  # or square roots
    branch: int = 0
    issue: int = 0  # instructions for a pipe, and writes of special registers
    stack: int = 0  # loads and stores of the library's own variables
    new_lines: int = 0  # of the stack, which these are the first to touch

    def __bool__(self) -> bool:
        return bool(self.size_bytes)

    def __add__(self, other: "ScalarCode") -> "ScalarCode":
        return ScalarCode(
            self.integer + other.integer, self.floating + other.floating, self.division + other.division,
            self.branch + other.branch, self.issue + other.issue, self.stack + other.stack,
            self.new_lines + other.new_lines,
        )  # fmt: skip

    @property
    def size_bytes(self) -> int:
        count = self.integer + self.floating + self.division + self.branch + self.issue + self.stack
        return count * BYTES_PER_INSTRUCTION

    def cycles(self, unit: ScalarUnit) -> float:
        return (
            self.integer * unit.integer_cycles
            + self.floating * unit.float_cycles
            + self.division * unit.division_cycles
            + self.branch * unit.branch_cycles
            + self.issue * unit.issue_cycles
            + self.stack * unit.stack_cycles
            + self.new_lines * unit.cache_miss_cycles
        )
