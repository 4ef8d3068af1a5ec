"""Stages the code of one kernel into a program."""

from collections.abc import Callable

from npusim.errors import Fault, KernelError, Line
from npusim.hardware import Chip
from npusim.ir.builder import Builder
from npusim.ir.statements import Program


def stage(name: str, chip: Chip, line: Line, body: Callable[[], None]) -> Program:
    """Return the program that `body` adds to the current builder."""
    builder = Builder(name, chip, line)
    builder.notes["lessons"] = {}
    try:
        with builder.kernel():
            body()
    except Fault as fault:
        raise KernelError([fault.at(builder.line)]) from None
    return builder.finish()
