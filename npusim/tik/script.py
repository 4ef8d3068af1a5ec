"""What a TIK program records. It names no chip, and becomes a program only when it is launched."""

import contextlib
import sys
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from npusim.errors import Fault, KernelError, Kind, Line
from npusim.isa.op import Pipe
from npusim.staging.call_stacks import frames_within, stack_of

if TYPE_CHECKING:
    from npusim.tik.cube import CubeExpansion
    from npusim.tik.lowering import TikLowering
    from npusim.tik.scalars import Index
    from npusim.tik.tensors import Buffer

Lowered = TypeVar("Lowered")


class Declared(Generic[Lowered]):
    """Something that exists until its `with` block ends. Lowering binds it to its counterpart in the IR."""

    name: str


class Use(NamedTuple):
    pipe: Pipe
    buffer: "Buffer"
    write: bool


@dataclass(eq=False)
class ForRange:
    index: "Index"
    start: int
    stop: int
    threads: int
    over_blocks: bool
    repeats: bool


@dataclass(eq=False)
class TikStatement:
    line: Line
    lower: Callable[["TikLowering"], object] | None = None
    uses: tuple[Use, ...] = ()
    body: list["TikStatement"] = field(default_factory=list)
    otherwise: list["TikStatement"] = field(default_factory=list)
    loop: ForRange | None = None
    condition: int | None = None  # of a branch
    reads_operand: bool = False  # it only fetches a tensor's element for the statement after it
    expand: Callable[["CubeExpansion"], None] | None = None  # records what the chip needs in its place


class Jump(NamedTuple):
    """A tik_break or tik_continue and its loop, or a tik_return."""

    call: str
    loop: ForRange | None = None


def users_line(outermost: Container[FrameType] | None = None) -> Line:
    """Return the user's line. With `outermost` it names its callers, as far as the first of those frames."""
    frames = []
    for frame in frames_within(sys._getframe(), None):
        frames.append((frame, frame.f_lineno))
        if frame in (outermost or ()) or frame.f_code.co_name == "<module>":
            break
    line = stack_of(reversed(frames), None) or Line(frame.f_code.co_filename, frame.f_lineno)
    return line if outermost else line._replace(caller=None)


def refuse(message: str, kind: Kind = "unsupported") -> KernelError:
    return KernelError([Fault(kind, message).at(users_line())])


def not_tik(what: str, value: object) -> KernelError:
    if type(value).__module__.startswith("npusim.dsl"):
        return refuse(
            "this is a tensor of the DSL, and one operator cannot mix the DSL and TIK; write it in one of them"
        )
    return refuse(f"expected {what}, but got {type(value).__name__}")


class Script:
    def __init__(self) -> None:
        self.statements: list[TikStatement] = []
        self.open = [self.statements]
        self.loops: list[ForRange] = []  # those that are open
        self.jumps: set[Jump] = set()
        self.blocks = 1
        self.line: Line | None = None  # of the statement that is being expanded
        self.inserts_barriers = True
        self.calls_adv = False
        # The function that made the Tik, and its callers. BuildCCE lets go of them.
        self.makers = set(frames_within(sys._getframe(), None))

    def add(self, lower: Callable[["TikLowering"], object] | None = None, *uses: Use) -> TikStatement:
        if not self.makers:
            raise refuse("BuildCCE has finished this kernel; start another with a new Tik()")
        statement = TikStatement(self.line or users_line(self.makers), lower, uses)
        self.open[-1].append(statement)
        return statement

    def call(self, name: str, *constants: object) -> None:
        self.add(lambda lowering: lowering.builder.call(name, *constants))

    @contextlib.contextmanager
    def into(self, body: list[TikStatement]) -> Iterator[None]:
        self.open.append(body)
        try:
            yield
        finally:
            self.open.pop()
