"""The scalar code that the library inlines before an instruction for a pipe: its operands and its mask."""

from collections.abc import Iterator
from typing import NamedTuple

from npusim.ir.calls import RegisterSlot
from npusim.ir.program import Call
from npusim.isa.op import Tensor
from npusim.isa.operands import Structure
from npusim.isa.scalar_code import ScalarCode

_CONSTANT_OPERANDS = 2  # instructions that put them into registers
_PACK_FIELD = 3  # a field that is known only at run time is cut to its width, shifted and merged
_WRITE_MASK = ScalarCode(issue=2)  # its two words
_MASK_FROM_LENGTH = ScalarCode(integer=6, branch=2)
_COUNTER_MODE_AND_BACK = ScalarCode(integer=4, issue=2) + _WRITE_MASK  # the way back also sets every lane again
_KEEP_MASK = ("pipe_barrier", "set_flag", "wait_flag")


class MaskSetting(NamedTuple):
    """What a vector call writes to the mask register."""

    is_count: bool
    operand: object
    registers: tuple[int, ...]  # that the operand names


def mask_after(call: Call, before: MaskSetting | None) -> MaskSetting | None:
    """Return what the compiler knows of the mask after a call. It knows nothing past a call that has branches."""
    if call.instruction.name in _KEEP_MASK:
        return before
    named = {parameter.name: operand for parameter, operand in zip(call.instruction.parameters, call.operands)}
    is_count = call.instruction.form.endswith("count") and call.instruction.name != "data_copy"
    name = "count" if is_count else "mask"
    if name not in named or named.get("is_set_mask") is False:
        return None
    registers = tuple(call.control[slot.place] for slot in _run_time_fields(named[name]))
    return MaskSetting(is_count, None if registers else named[name], registers)


def set_up_code(call: Call, before: MaskSetting | None, after: MaskSetting | None) -> ScalarCode:
    """The compiler drops the writes by which neighbouring calls undo and redo one setting."""
    code = ScalarCode(integer=_CONSTANT_OPERANDS + _PACK_FIELD * len(set(_run_time_fields(call.operands))))
    if after is None or after == before:
        return code
    if after.is_count and not (before and before.is_count):
        code += _COUNTER_MODE_AND_BACK
    if not after.is_count and len(after.registers) == 1:
        code += _MASK_FROM_LENGTH
    return code + _WRITE_MASK


def _run_time_fields(operand: object) -> Iterator[RegisterSlot]:
    """A tensor has none: its address takes a register of its own."""
    if isinstance(operand, RegisterSlot):
        if operand.role == "control":
            yield operand
    elif isinstance(operand, tuple | Structure) and not isinstance(operand, Tensor):
        for field in operand if isinstance(operand, tuple) else vars(operand).values():
            yield from _run_time_fields(field)
