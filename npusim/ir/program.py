"""A program: scalar computations, instructions, branches and loops, over numbered and typed registers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple, Protocol

from npusim.errors import Line
from npusim.isa.dtypes import DataType
from npusim.isa.op import Memory
from npusim.isa.table import Instruction

Cost = Literal["free", "integer", "float"]


class Opcode(StrEnum):
    """The scalar operations. `arithmetic.py` has their meaning."""

    ADD, SUB, MUL, DIV, MOD, CEILDIV, MIN, MAX = "add", "sub", "mul", "div", "mod", "ceildiv", "min", "max"
    AND, OR, XOR, LSHIFT, RSHIFT = "and", "or", "xor", "lshift", "rshift"
    LT, LE, GT, GE, EQ, NE = "lt", "le", "gt", "ge", "eq", "ne"
    MOVE, CAST, BITCAST, SQRT = "move", "cast", "bitcast", "sqrt"
    COUNT_ONES, FIRST_ONE, LEADING_ZEROS, SIGN_COPIES = "count_ones", "first_one", "leading_zeros", "sign_copies"
    ROUND = "round"  # (value, RoundMode)
    TRIPS = "trips"  # (span, step): how often a loop goes round
    ADVANCE = "advance"  # (byte address, elements of the statement's type)
    CHECK_INDEX = "check_index"  # (index, length): the index, or a fault
    SELECT = "select"  # (condition, if true, if false)


COMPARISONS = frozenset(map(Opcode, ("lt", "le", "gt", "ge", "eq", "ne")))
BIT_COUNTS = frozenset((Opcode.COUNT_ONES, Opcode.FIRST_ONE, Opcode.LEADING_ZEROS, Opcode.SIGN_COPIES))
UNARY = BIT_COUNTS | {Opcode.MOVE, Opcode.CAST, Opcode.BITCAST, Opcode.SQRT}
DIVISIONS = frozenset((Opcode.DIV, Opcode.MOD, Opcode.CEILDIV, Opcode.TRIPS))
INTEGER_ONLY = frozenset(map(Opcode, ("and", "or", "xor", "lshift", "rshift", "mod", "ceildiv", "trips")))


class Compute(NamedTuple):
    target: int
    opcode: Opcode
    dtype: DataType  # in which it works, or to which it converts
    operands: tuple[int, ...]
    cost: Cost
    line: Line


class Load(NamedTuple):
    """Read the register at a run-time index of `array`, which is a run of consecutive registers."""

    target: int
    array: range
    place: int
    line: Line
    is_free: bool = False


class Store(NamedTuple):
    array: range
    place: int
    source: int
    line: Line


class Call(NamedTuple):
    """An instruction. `isa/operands.py` describes the roles of its registers."""

    instruction: Instruction
    operands: tuple[object, ...]  # one for each parameter; `calls.py` says what they are made of
    line: Line
    control: tuple[int, ...] = ()
    address: int | None = None
    data: tuple[int, ...] = ()
    results: tuple[int, ...] = ()
    read_back: int | None = None
    declared_end: int | None = None  # of its global tensor; only the checks read it
    ordering: object = None  # an Ordering, made like an operand, if its flags are to be inserted
    in_library: bool = False  # as Op.in_library


class If(NamedTuple):
    condition: int
    then: list["Statement"]
    otherwise: list["Statement"]
    line: Line


class Loop(NamedTuple):
    """Run `head`; stop unless `condition` is above zero; run `body`; and again."""

    head: list["Statement"]
    condition: int
    body: list["Statement"]
    counted: bool  # whether the condition is the number of iterations left
    line: Line


class Region(NamedTuple):
    """Statements that a Leave can cut short. Around a loop that is a break, and around its body a continue."""

    label: int
    body: list["Statement"]
    line: Line


class Leave(NamedTuple):
    """Go on after the enclosing region with this label."""

    label: int
    line: Line


class OnCube(NamedTuple):
    """Work that a vector core asks of its cube core. `matmul_server.py` removes these before a program runs."""

    body: list["Statement"]
    line: Line


Statement = Compute | Load | Store | Call | If | Loop | Region | Leave | OnCube
Block = list[Statement]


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


PLACEMENT = Placement(*range(len(Placement._fields)))  # they come first in every program


USES_MDL = "do_multi_data_load"  # among the fields of a MatmulTiling's alternative, it replaces the Norm template


class MatmulTiling(Protocol):
    """The TCubeTiling that a Matmul object was staged for, so that advice can try others."""

    line: Line
    fields: dict[str, int]
    cpp_names: Mapping[str, str]
    single_replies: int  # the tiles of an asynchronous iterate that the cube reports one by one

    def alternatives(self, k: int) -> list[dict[str, int]]: ...

    def restage(self, fields: Mapping[str, int]) -> "Program": ...


@dataclass(eq=False)
class Program:
    name: str
    body: Block = field(default_factory=list)
    initial_values: list[float] = field(default_factory=list)  # by register; a constant is one that nothing writes
    dtypes: list[DataType] = field(default_factory=list)  # by register
    scalar_arrays: list[range] = field(default_factory=list)
    parameters: list[int] = field(default_factory=list)  # the registers of the launch's scalar arguments
    block_index: int = 0  # its register
    labels: int = 0
    global_arrays: int = 0
    argument_bytes: int = 0  # that each core loads at its start, with any tiling data that it copies
    workspace: int | None = None  # the number of the array that get_sys_workspace returns
    memories: set[Memory] = field(default_factory=set)  # all that its instructions name
    wrapping: set[int] = field(default_factory=set)  # results that an optimiser may have meant to overflow
    either_sign: set[int] = field(default_factory=set)  # unsigned casts that may be meant as signed ones
    asks_core_kind: bool = False
    scalar_accesses: bool = False
    reads_mask: bool = False  # some call takes the vector mask that it finds
    automatic_ub_bytes: int = 0  # taken from the top of UB by tensors whose flags are left to the compiler
    matmuls: list[MatmulTiling] = field(default_factory=list)

    def new_register(self, dtype: DataType, initial_value: float = 0) -> int:
        self.dtypes.append(dtype)
        self.initial_values.append(initial_value)
        return len(self.dtypes) - 1

    def new_label(self) -> int:
        self.labels += 1
        return self.labels


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    if isinstance(statement, Loop):
        return statement.head, statement.body
    return (statement.body,) if isinstance(statement, Region | OnCube) else ()


def with_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    """Return a copy with each of its blocks changed."""
    if isinstance(statement, If):
        return statement._replace(then=change(statement.then), otherwise=change(statement.otherwise))
    if isinstance(statement, Loop):
        return statement._replace(head=change(statement.head), body=change(statement.body))
    if isinstance(statement, Region | OnCube):
        return statement._replace(body=change(statement.body))
    return statement


def walk(block: Block) -> Iterator[Statement]:
    pending = block[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if not isinstance(statement, (Compute, Call)):
            for inner in reversed(blocks_of(statement)):
                pending += reversed(inner)


def reads(statement: Statement, with_data: bool = True) -> Sequence[int]:
    """Return the registers that the statement itself may read, without those of its blocks."""
    if isinstance(statement, Compute):
        return statement.operands
    if isinstance(statement, Call):
        address = () if statement.address is None else (statement.address,)
        return statement.control + address + (statement.data if with_data else ())
    if isinstance(statement, Load):
        return (statement.place, *statement.array)
    if isinstance(statement, Store):  # it keeps all elements but one
        return (statement.place, statement.source, *statement.array)
    return (statement.condition,) if isinstance(statement, If | Loop) else ()


def writes(statement: Statement) -> Sequence[int]:
    if isinstance(statement, (Compute, Load)):
        return (statement.target,)
    if isinstance(statement, Call):
        return statement.results + (() if statement.read_back is None else (statement.read_back,))
    return statement.array if isinstance(statement, Store) else ()


def exits(block: Block) -> set[int]:
    """Return the labels of the regions around a block that it may leave."""
    statements = list(walk(block))
    return {s.label for s in statements if isinstance(s, Leave)} - {
        s.label for s in statements if isinstance(s, Region)
    }
