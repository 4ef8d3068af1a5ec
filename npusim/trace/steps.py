"""The flat form of a program that the tracer runs, in which where a core stands is one number."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import final

from npusim.errors import Line
from npusim.ir.arithmetic import Function
from npusim.ir.liveness import RegisterUse
from npusim.ir.program import Call, Compute, Load, Loop, Store
from npusim.isa.dtypes import DataType
from npusim.isa.op import Lanes
from npusim.isa.scalar_code import ScalarCode


@dataclass(eq=False, slots=True)
class LoopInfo:
    statement: Loop
    use: RegisterUse
    condition: int
    counted: bool
    line: Line
    open_ended: bool  # it is a while loop, or lies inside one
    may_leave: bool  # a break or a return can end it before its condition does
    head: int = 0
    exit: int = 0
    carried: tuple[int, ...] = ()  # registers that one iteration leaves for the next
    carried_dtypes: tuple[DataType, ...] = ()
    written: tuple[int, ...] = ()
    is_outer_while: bool = False
    polls: bool = False  # it may be waiting for another core to write global memory
    runs_ahead: bool = True
    affine: bool = False  # every value in it is linear in the iteration, so its two ends stand for all
    is_self_contained: bool = False  # only its condition ends it, and it reads no value from memory


@final
@dataclass(eq=False, slots=True)
class ComputeStep:
    function: Function
    target: int
    first: int
    second: int


@final
@dataclass(eq=False, slots=True)
class MoveStep:
    target: int
    source: int


@final
@dataclass(eq=False, slots=True)
class WatchedStep:
    """A computation whose overflow is a finding."""

    function: Function
    compute: Compute


@final
@dataclass(eq=False, slots=True)
class SelectStep:
    dtype: DataType
    target: int
    operands: tuple[int, ...]


@final
@dataclass(eq=False, slots=True)
class ArrayStep:
    access: Load | Store
    dtype: DataType


@final
@dataclass(eq=False, slots=True)
class CallStep:
    """A call, with the scalar work since the call before it."""

    call: Call
    site: int  # its place among the steps
    work: ScalarCode
    set_up: ScalarCode  # of its operands and its mask, if it turns out to have work for a pipe
    key: Callable[[list[Lanes]], Hashable]  # picks the control operands out of the registers


@final
@dataclass(eq=False, slots=True)
class BranchStep:
    condition: int
    otherwise: int = 0


@final
@dataclass(eq=False, slots=True)
class JumpStep:
    to: int = 0
    leaves: tuple[LoopInfo, ...] = ()


@final
@dataclass(eq=False, slots=True)
class EnterStep:
    loop: LoopInfo


@final
@dataclass(eq=False, slots=True)
class TestStep:
    loop: LoopInfo


@final
@dataclass(eq=False, slots=True)
class RepeatStep:
    loop: LoopInfo


# None ends the program.
TracerStep = (
    ComputeStep
    | MoveStep
    | WatchedStep
    | SelectStep
    | ArrayStep
    | CallStep
    | BranchStep
    | JumpStep
    | EnterStep
    | TestStep
    | RepeatStep
    | None
)


@dataclass(eq=False)
class FlatProgram:
    steps: list[TracerStep]
    lines: list[Line]
    variables: set[int]  # the registers that are not constants
    computed: set[int]
    watched: set[int]
    states_code: bool = False  # it stands for a closed kernel, whose code is not its own
