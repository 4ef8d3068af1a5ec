"""The Python function behind each name that the headers send over the bridge.

A name is one of `_BINDINGS`, the opcode of a row of the table, a parameter structure, an enumeration, or a function of
`asc` or `adv` with that prefix.
"""

import functools
import operator
from collections.abc import Callable
from typing import NoReturn

from npusim import asc
from npusim.asc.calls import issue
from npusim.cpp.api import declarations, library, operands
from npusim.cpp.high_level import calls as high_level
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import Value
from npusim.isa.enums import TPosition
from npusim.isa.table import OVERLOADS, Instruction
from npusim.runtime.launch import reserved_workspace_bytes
from npusim.staging.kernel import staging


@functools.cache
def find(name: str) -> Callable[..., object]:
    package, _, function = name.partition(".")
    if name in _BINDINGS:
        return _BINDINGS[name]
    if package in ("asc", "adv"):
        found: Callable[..., object] = operator.attrgetter(function)(asc if package == "asc" else asc.adv)
        return found
    if name in declarations.structures():
        return functools.partial(operands.structure, name)
    for enum in declarations.ENUM_SPELLINGS:
        if enum.__name__ == name:
            return functools.partial(operands.member, enum)
    for row in OVERLOADS.get(package, ()):
        if row.opcode == name:
            return functools.partial(_issue, row)
    raise Fault("unsupported", f"npusim has no binding called {name}")


def _issue(row: Instruction, *values: object) -> object:
    results = issue(row.name, **{p.name: operands.converted(v, p.type) for p, v in zip(row.parameters, values)})
    return tuple(results) if len(results) > 1 else next(iter(results), None)


def _unsupported(what: str) -> NoReturn:
    raise operands.unsupported(what)


def _place_at(position: int) -> None:
    """A position that the chip lacks is refused later, by a call that uses it."""
    if not isinstance(position, Value):
        try:
            current().memory_at(TPosition(operands.member(TPosition, position)))
        except Fault:
            return


def _new_queue_number() -> int:
    builder = current()
    number = builder.queue()
    return builder.call("unused_queue_number", number)[0] if builder.open_loops else number


def _new_pipe_number() -> int:
    staging().has_pipe = True
    return current().queue()


def _ai_core_block_idx() -> int:
    return current().binary("div", asc.get_block_idx(), asc.get_task_ratio(), "free")


def _set_overflow(gives_infinities: bool) -> None:
    """Only the mode that the chip has anyway is simulated."""
    if isinstance(gives_infinities, Value) or gives_infinities == current().chip.vector.saturates:
        _unsupported("SetOverflow with a mode other than the chip's own")


_BINDINGS: dict[str, Callable[..., object]] = {
    "LocalTensor": operands.local_tensor,
    "GlobalTensor": operands.global_tensor,
    "DataType": operands.element_type,
    "Mask": operands.mask,
    "ShapeInfo": operands.shape_info,
    "with_shape": operands.with_shape,
    "with_size": operands.with_size,
    "pipes": operands.pipes,
    "stage": operands.stage,
    "list": lambda *items: items,
    "None": lambda: None,
    "unsupported": _unsupported,
    "place_at": _place_at,
    "new_queue_number": _new_queue_number,
    "new_pipe_number": _new_pipe_number,
    "ai_core_block_idx": _ai_core_block_idx,
    "system_workspace_bytes": lambda: reserved_workspace_bytes(current().chip),
    "set_overflow": _set_overflow,
    "printf": asc.printf,
    "data_copy.nd2nz": asc.data_copy,
    "pop_stack_buffer": library.pop_stack_buffer,
    "concat": library.concat,
    "high_level": high_level.from_kernel,
    "only_if": high_level.only_if,
}
