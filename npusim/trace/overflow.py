"""Finds integers that wrap, or lose bits in a cast, on their way to an address, a size or a trip count."""

from collections.abc import Sequence

import numpy as np

from npusim.ir.program import Call, Compute, Loop, Opcode, Program, Statement
from npusim.isa.op import Lanes

# Through any other operation, such as a remainder, a wrap may be meant, as it is in a hash.
_PASSING = frozenset(
    map(
        Opcode,
        ("add", "sub", "mul", "div", "ceildiv", "trips", "lshift", "min", "max", "move", "cast", "advance", "select"),
    )
)
_HASH_SHIFT = 16  # a multiplicative hash keeps the top bits of its product
_WORDS = {Opcode.MUL: "*", Opcode.LSHIFT: "<<", Opcode.ADD: "+"}


def watched_registers(program: Program, statements: Sequence[Statement], with_sums: bool) -> set[int]:
    """Return the results of the narrowing casts, 32-bit products and perhaps sums on which such a number depends."""
    sources: dict[int, list[Compute]] = {}
    pending: list[int] = []
    inverses: set[int] = set()
    for statement in statements:
        if isinstance(statement, Compute):
            if statement.opcode is Opcode.XOR and _keeps_high_bits(program, statement, inverses):
                inverses.add(statement.target)
            elif _passes_wraps(program, statement, inverses):
                sources.setdefault(statement.target, []).append(statement)
        elif isinstance(statement, Call):
            pending += [*statement.control, *([] if statement.address is None else [statement.address])]
        elif isinstance(statement, Loop):
            pending.append(statement.condition)
    watched = set()
    while pending:
        for compute in sources.pop(pending.pop(), ()):
            pending += compute.operands[compute.opcode is Opcode.SELECT :]
            if _can_wrap(program, compute, with_sums):
                watched.add(compute.target)
    return watched


def _passes_wraps(program: Program, compute: Compute, inverses: set[int]) -> bool:
    if compute.opcode is Opcode.AND:
        return _keeps_high_bits(program, compute, inverses)
    if compute.opcode is Opcode.RSHIFT:
        return 0 < program.initial_values[compute.operands[1]] < _HASH_SHIFT
    return compute.opcode in _PASSING


def _keeps_high_bits(program: Program, compute: Compute, inverses: set[int]) -> bool:
    """Whether an operand is a mask that aligns, such as ~15, or one of the `inverses`, such as ~(size - 1)."""
    top_bit = compute.dtype.bits - 1
    return any(r in inverses or int(program.initial_values[r]) >> top_bit for r in compute.operands)


def _can_wrap(program: Program, compute: Compute, with_sums: bool) -> bool:
    if compute.dtype.is_float() or compute.cost == "free" or (compute.target in program.wrapping and not with_sums):
        return False
    if compute.opcode is Opcode.CAST:
        source = program.dtypes[compute.operands[0]]
        return not source.is_float() and source.bits > compute.dtype.bits
    grows = compute.opcode in (Opcode.MUL, Opcode.LSHIFT) or (with_sums and compute.opcode is Opcode.ADD)
    return grows and compute.dtype.bits == 32


def exact(opcode: Opcode, a: Lanes, b: Lanes) -> Lanes:
    if opcode is Opcode.CAST:
        return a
    a = a.astype(np.int64) if isinstance(a, np.ndarray) else a
    b = b.astype(np.int64) if isinstance(b, np.ndarray) else b
    return a + b if opcode is Opcode.ADD else a * (b if opcode is Opcode.MUL else 2 ** (b % 32))


def describe(compute: Compute, a: Lanes, b: Lanes, result: Lanes) -> str:
    columns = np.broadcast_arrays(a, b, result)
    lane = np.argmax(exact(compute.opcode, columns[0], columns[1]) != columns[2])
    first, second, wrapped = (int(column.flat[lane]) for column in columns)
    if compute.opcode is Opcode.CAST:
        cause, remedy = f"{first} does not fit {compute.dtype}", "keep the wider type, or split the work into parts"
    else:
        cause = f"{first} {_WORDS[compute.opcode]} {second} overflows {compute.dtype}"
        remedy = "widen an operand to int64 before the operation, not the result after it"
    return f"{cause} and wraps to {wrapped}, and an address, a size or a count depends on it; {remedy}"
