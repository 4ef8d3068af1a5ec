"""Finds 32-bit arithmetic that wraps on its way to an address or a size."""

from collections.abc import Sequence

import numpy as np

from npusim.ir.program import Call, Compute, Opcode, Statement
from npusim.isa.op import Lanes

# Through any other operation, such as a remainder or a mask, a wrap may be meant, as it is in a hash.
_PASSING = frozenset(
    map(Opcode, ("add", "sub", "mul", "div", "ceildiv", "lshift", "min", "max", "move", "cast", "advance", "select"))
)
_WORDS = {Opcode.MUL: "*", Opcode.LSHIFT: "<<", Opcode.ADD: "+"}


def watched_registers(statements: Sequence[Statement], with_sums: bool) -> set[int]:
    """Return the results of the 32-bit products, and perhaps sums, on which an address or a size depends."""
    sources: dict[int, list[Compute]] = {}
    pending: list[int] = []
    for statement in statements:
        if isinstance(statement, Compute) and statement.opcode in _PASSING:
            sources.setdefault(statement.target, []).append(statement)
        elif isinstance(statement, Call):
            pending += [*statement.control, *([] if statement.address is None else [statement.address])]
    watched = set()
    while pending:
        for compute in sources.pop(pending.pop(), ()):
            pending += compute.operands[compute.opcode is Opcode.SELECT :]
            grows = compute.opcode in (Opcode.MUL, Opcode.LSHIFT) or (with_sums and compute.opcode is Opcode.ADD)
            if grows and compute.dtype.bits == 32 and not compute.dtype.is_float() and compute.cost != "free":
                watched.add(compute.target)
    return watched


def exact(opcode: Opcode, a: Lanes, b: Lanes) -> Lanes:
    a = a.astype(np.int64) if isinstance(a, np.ndarray) else a
    b = b.astype(np.int64) if isinstance(b, np.ndarray) else b
    return a + b if opcode is Opcode.ADD else a * (b if opcode is Opcode.MUL else 2 ** (b % 32))


def describe(compute: Compute, a: Lanes, b: Lanes, result: Lanes) -> str:
    columns = np.broadcast_arrays(a, b, result)
    lane = np.argmax(exact(compute.opcode, columns[0], columns[1]) != columns[2])
    first, second, wrapped = (int(column.flat[lane]) for column in columns)
    return (
        f"{first} {_WORDS[compute.opcode]} {second} overflows {compute.dtype} and wraps to {wrapped}, and an address "
        "or a size depends on it; widen an operand to int64 before the operation, not the result after it"
    )
