"""How a call in pyasc's spelling becomes a row of the table of instructions."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar, cast

from npusim.asc.tensors import BaseTensor, GlobalAddress
from npusim.errors import Fault
from npusim.ir.builder import current
from npusim.ir.values import ScalarArray, Value
from npusim.isa.enums import HardEvent
from npusim.isa.operands import Structure
from npusim.isa.table import OVERLOADS
from npusim.staging.records import Record

_Structure = TypeVar("_Structure", bound=type)


def issue(name: str, /, *arguments: object, **keywords: object) -> list[Value]:
    return current().issue(name, [*map(_operand, arguments)], {key: _operand(value) for key, value in keywords.items()})


def _operand(value: object) -> object:
    """Return an argument as the table takes it, with the values that it has at this point of the kernel."""
    if isinstance(value, BaseTensor):
        return value.operand()
    if isinstance(value, Structure):
        fixed = object.__new__(next(cls for cls in type(value).__mro__ if not issubclass(cls, Record)))
        vars(fixed).update({name: _operand(getattr(value, name)) for name in value.__dataclass_fields__})
        return fixed
    if isinstance(value, list | tuple | ScalarArray):
        return tuple(map(_operand, value))
    if isinstance(value, GlobalAddress):
        message = "expected a tensor, but got GlobalAddress; wrap it with GlobalTensor and set_global_buffer"
        raise Fault("unsupported", message)
    return value


def row(name: str) -> Callable[..., None]:
    def call(*arguments: object, **keywords: object) -> None:
        issue(name, *arguments, **keywords)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = "\n".join(f"{name}({', '.join(p.name for p in form.parameters)})" for form in OVERLOADS[name])
    return call


def when(condition: float) -> AbstractContextManager[object]:
    """Return a branch of a call that is made of several. One that a constant decides costs nothing."""
    if isinstance(condition, Value):
        return current().branch(condition)
    return nullcontext() if condition else current().inside()  # a scope that nothing adds to the program


def set_and_wait(event: HardEvent) -> None:
    """Order two pipes with a flag that no queue holds."""
    (event_id,) = issue("fetch_event_id", event)
    issue("set_flag", event, event_id)
    issue("wait_flag", event, event_id)


def assignable(structure: _Structure) -> _Structure:
    """Return a parameter structure whose fields a kernel may assign in run-time loops and branches."""
    return cast(_Structure, type(structure.__name__, (Record, structure), {"__module__": "npusim.asc"}))
