"""Moves the check of a divisor to where the quotient is used.

Kernels that pass on a chip divide by the size of a next tile that may not exist, and use the result only if it does.
"""

from collections import defaultdict

from npusim.cpp.llvm.code import Function, Instruction
from npusim.cpp.translate.flow import Flow

CHECKED_LATER = "checked later"  # a flag of a division
_DIVISIONS = ("sdiv", "udiv", "srem", "urem")
_EFFECTS = ("call", "load", "store", "br", "switch", "phi")  # any other instruction only passes a value on
_ARITHMETIC_CALLS = ("@llvm.umin", "@llvm.umax", "@llvm.smin", "@llvm.smax")

_Users = dict[object, list[tuple[str, Instruction]]]  # of each value, with the block that must have it


def defer_divisor_checks(function: Function, flow: Flow) -> None:
    """Put a `check_divisor` before each quotient's first effects, unless one of those is in its own block."""
    users = _find_users(function, flow)
    checks = defaultdict(list)
    for label in flow.order:
        body = function.blocks[label].body
        for number, division in enumerate(body):
            if division.opcode in _DIVISIONS and isinstance(division.operands[1].value, str):
                places = _first_of(_blocks_with_effects(division, users), label, flow)
                if label not in places:
                    body[number] = division._replace(flags=(*division.flags, CHECKED_LATER))
                    for place in places:
                        checks[place].append(division._replace(results=(), opcode="check_divisor"))
    for label, own in checks.items():
        function.blocks[label].body[:0] = own


def _find_users(function: Function, flow: Flow) -> _Users:
    users: _Users = defaultdict(list)
    for label in flow.order:
        block = function.blocks[label]
        for phi in block.phis:
            for operand, source in zip(phi.operands, phi.labels):
                if source in flow.predecessors:
                    users[operand.value].append((source, phi))
        for instruction in block.body:
            for operand in instruction.operands:
                users[operand.value].append((label, instruction))
    return users


def _blocks_with_effects(division: Instruction, users: _Users) -> set[str]:
    blocks, seen, pending = set(), set(), list(division.results)
    while pending:
        for label, user in users[pending.pop()]:
            if user.opcode in _EFFECTS and not user.detail.startswith(_ARITHMETIC_CALLS):
                blocks.add(label)
            elif user.results not in seen:
                seen.add(user.results)
                pending += user.results
    return blocks


def _first_of(blocks: set[str], start: str, flow: Flow) -> set[str]:
    """Leave out the blocks that come only after another of them, and replace each by the earliest that leads to it."""
    earliest = set()
    for block in blocks:
        while block != start and flow.successors(flow.dominator[block]) == [block]:
            block = flow.dominator[block]
        earliest.add(block)
    return {block for block in earliest if earliest.isdisjoint(flow.dominators(block))}
