"""A program: scalar computations, instructions, branches and loops, over numbered registers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from npusim.errors import Line
from npusim.ir.arithmetic import Function
from npusim.isa.dtypes import DataType
from npusim.isa.op import Memory

Cost = Literal["free", "integer", "float"]
# How a result depends on the operands: as their sum, as their product, or in some other way.
Form = Literal["sum", "product", "other"]

NO_VARIABLE = 2**31


class Compute(NamedTuple):
    target: int
    function: Function
    operands: tuple[int, int]
    cost: Cost
    form: Form
    line: Line
    can_fault: bool = False
    stores: int = NO_VARIABLE  # if the target is a variable, the depth of the block that declares it


class Choose(NamedTuple):
    target: int
    operands: tuple[int, int, int]  # the condition, then the two values
    dtype: DataType
    line: Line
    stores: int = NO_VARIABLE


class Call(NamedTuple):
    """An instruction. Its operands fall into three kinds, by what can depend on them."""

    instruction: Callable[..., Any]
    arguments: Callable[[tuple[Any, ...]], tuple[Any, ...]]  # builds them from the steering values
    steering: tuple[int, ...]  # decide what it is: cores that disagree on one are split
    address: int | None  # says only where it goes
    data: tuple[int, ...]  # only enter its arithmetic
    results: tuple[int, ...]  # known once it is decoded
    read_back: int | None  # known once it is executed
    line: Line


@dataclass(eq=False)
class Block:
    statements: list["Statement"] = field(default_factory=list)
    depth: int = 0
    open: bool = True
    known: dict[Any, Any] = field(default_factory=dict)  # computations that it already holds


class If(NamedTuple):
    condition: int
    then: Block
    otherwise: Block
    line: Line


class Loop(NamedTuple):
    """Run `head`; stop unless `condition` is above zero; run `body`; and again."""

    head: Block
    condition: int
    body: Block
    counted: bool  # whether the condition is the number of iterations left
    line: Line


Statement = Compute | Choose | Call | If | Loop


class Placement(NamedTuple):
    """The registers that tell a core where it stands in the launch."""

    first_block: int
    block_step: int
    block_stop: int
    block_num: int
    is_aic: int
    is_aiv: int
    sub_block: int
    task_ratio: int


@dataclass(eq=False)
class Program:
    name: str
    body: Block
    registers: list[Any]  # their first values
    dtypes: dict[int, Any]  # NumPy's, by register
    parameters: list[int]  # the registers of the launch's scalar arguments
    placement: Placement
    block: int  # the register of the block index
    memories: set[Memory]  # all that its instructions name
    asks_core_kind: bool
    scalar_accesses: bool
    workspace: int | None  # the number of the array that get_sys_workspace returns
    compiled: dict[bool, Any] = field(default_factory=dict)
