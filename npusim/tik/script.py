"""What a TIK program records. It names no chip, and becomes a program only when it is launched."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npusim.errors import Fault, KernelError, Kind, Line
from npusim.isa.op import Pipe

_OWN_FILES = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


class Use(NamedTuple):
    pipe: Pipe
    buffer: Any
    write: bool


@dataclass(eq=False)
class Step:
    """A statement. `lower` takes the Lowering, and gives a context manager if the statement has a body."""

    line: Line
    lower: Callable[[Any], Any]
    uses: tuple[Use, ...] = ()
    body: list["Step"] | None = None
    otherwise: list["Step"] = field(default_factory=list)
    repeats: bool = False
    is_branch: bool = False  # then `lower` gives its condition
    reads_operand: bool = False  # it only fetches a tensor's element for the statement after it
    expands: bool = False  # then `lower` takes an Expansion, and records what the chip needs in its place


def users_line() -> Line:
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame = frame.f_back
    assert frame
    return Line(frame.f_code.co_filename, frame.f_lineno)


def refuse(message: str, kind: Kind = "unsupported") -> KernelError:
    return KernelError([Fault(kind, message).at(users_line())])


def not_tik(what: str, value: Any) -> KernelError:
    if type(value).__module__.startswith("npusim.dsl"):
        return refuse(
            "this is a tensor of the DSL, and one operator cannot mix the DSL and TIK; write it in one of them"
        )
    return refuse(f"expected {what}, but got {type(value).__name__}")


class Script:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.open: list[list[Step]] = [self.steps]
        self.threads: list[tuple[int, Any]] = [(1, 0)]  # the copies that a new tensor gets, and the one in use
        self.line: Line | None = None  # of the statement that is being expanded
        self.inserts_barriers = True
        self.finished = False

    def add(self, lower: Callable[[Any], Any], **fields: Any) -> Step:
        if self.finished:
            raise refuse("BuildCCE has finished this kernel; start another with a new Tik()")
        step = Step(self.line or users_line(), lower, **fields)
        self.open[-1].append(step)
        return step

    @contextlib.contextmanager
    def into(self, body: list[Step]) -> Iterator[None]:
        self.open.append(body)
        try:
            yield
        finally:
            self.open.pop()

    def scope(self, lower: Callable[[Any], Any], **fields: Any) -> contextlib.AbstractContextManager[None]:
        body: list[Step] = []
        self.add(lower, body=body, **fields)
        return self.into(body)
