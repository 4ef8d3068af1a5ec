"""Finds the while loops with which a core may wait until another one writes global memory."""

from collections import defaultdict

from npusim.ir.program import Call, Compute, Loop, Statement, walk, writes
from npusim.isa.op import Memory, Tensor
from npusim.isa.traits import TRAITS, Trait


def polling_reads(loop: Loop) -> list[Call]:
    """Return the reads of global memory that a loop may be repeating until it sees another core's write.

    They are scalar reads that get past the data cache, in a loop that touches no buffer. Or they are copies from a
    fixed address, in a loop that reads values back and does nothing else with global memory.
    """
    statements = [] if loop.counted else list(walk([loop]))
    calls = [statement for statement in statements if isinstance(statement, Call)]
    read_back = [call for call in calls if call.read_back is not None]
    if all(memory is Memory.GM for call in calls for memory in _memories(call)):
        flushes = any(Trait.FLUSHES in _traits(call) for call in calls)
        return [call for call in read_back if flushes or Trait.BYPASSES_CACHE in _traits(call)]
    copies = [call for call in calls if Memory.GM in _memories(call)]
    if not read_back or any(_memories(call) != [Memory.UB, Memory.GM] for call in copies):
        return []
    assignments = defaultdict(list)
    for statement in statements:
        for register in writes(statement):
            assignments[register].append(statement)
    return copies if all(_is_fixed(call.address, assignments, set()) for call in copies) else []


def may_poll(loop: Loop) -> bool:
    """Whether other cores must get a turn between its iterations."""
    traits = (_traits(statement) for statement in walk([loop]) if isinstance(statement, Call))
    return any(some & (Trait.FLUSHES | Trait.BYPASSES_CACHE) for some in traits) or bool(polling_reads(loop))


def _traits(call: Call) -> Trait:
    return TRAITS[call.instruction.op_name]


def _memories(call: Call) -> list[Memory]:
    return [operand.memory for operand in call.operands if isinstance(operand, Tensor)]


def _is_fixed(register: int | None, assignments: dict[int, list[Statement]], dependants: set[int]) -> bool:
    """Whether a register has the same value in every iteration."""
    if register is None or register not in assignments:
        return True
    first, *others = assignments[register]
    if others or register in dependants or not isinstance(first, Compute):
        return False
    return all(_is_fixed(operand, assignments, dependants | {register}) for operand in first.operands)
