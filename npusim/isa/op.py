"""What the tracer records and the engine schedules: one instruction with concrete operands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from npusim.errors import Line
from npusim.hardware.chip import Path
from npusim.isa.dtypes import DataType
from npusim.isa.traits import TRAITS, Trait

if TYPE_CHECKING:
    from npusim.isa.storage import Storage

BLOCK_BYTES = 32
REPEAT_BYTES = 256
FRACTAL_BYTES = 512
SOFTWARE_FLAG_ID = 16  # of the software sync_all; it is none of the hardware's
FIRST_MARK_ID = 64  # from here on, ids stand for marks in global memory; see marks.py


class Pipe(StrEnum):
    S = "Scalar"
    MTE2 = "MTE2"
    MTE1 = "MTE1"
    M = "Cube"
    FIX = "Fixpipe"
    V = "Vector"
    MTE3 = "MTE3"


class Memory(StrEnum):
    GM = "GM"
    UB = "UB"
    L1 = "L1"
    L0A = "L0A"
    L0B = "L0B"
    L0C = "L0C"
    BIAS = "BIAS"
    FIXBUF = "FIXBUF"


class CoreKind(StrEnum):
    CUBE = "aic"
    VECTOR = "aiv"
    COUPLED = "core"


PIPES = {
    CoreKind.CUBE: (Pipe.S, Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.FIX, Pipe.MTE3),
    CoreKind.VECTOR: (Pipe.S, Pipe.MTE2, Pipe.V, Pipe.MTE3),
    CoreKind.COUPLED: (Pipe.S, Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.FIX, Pipe.V, Pipe.MTE3),
}

# How the engine treats an op. Plain integers, because its inner loop compares them.
WORK, SET, WAIT, TRANSFER, BARRIER, BARRIER_ALL, SIGNAL, AWAIT = range(8)


class Tensor(NamedTuple):
    """An operand. `base` and `end` bound the buffer that it is a view of.

    In global memory `base` numbers the launch's array, and `address` is 0, since it comes with each execution.
    """

    memory: Memory
    dtype: DataType
    address: int
    base: int
    end: int
    bypass_l2: tuple[bool, bool] = (False, False)  # for reads, for writes
    declared_end: int | None = None  # in global memory, if set_global_buffer was given a size

    def access(self, write: bool, burst: int, *dims: tuple[int, int], offset: int = 0) -> "Access":
        start = self.address + offset
        return Access(self.memory, write, start, burst, dims, self.base, self.end, self.bypass_l2[write])


class Access(NamedTuple):
    """The bytes that an op touches: bursts, repeated along `dims` of (count, stride), outermost first."""

    memory: Memory
    write: bool
    start: int
    burst: int
    dims: tuple[tuple[int, int], ...]
    base: int
    end: int
    bypass_l2: bool = False

    @property
    def bursts(self) -> int:
        return math.prod([count for count, _ in self.dims]) if self.dims else 1

    @property
    def size_bytes(self) -> int:
        return self.burst * self.bursts

    @property
    def span(self) -> int:
        """Bytes from the first that it touches to just past the last."""
        span = self.burst
        for count, stride in self.dims:
            span += (count - 1) * stride
        return span

    @property
    def burst_offsets(self) -> np.ndarray:
        """Where each burst lies, counted from the start, in the order in which they are moved."""
        offsets = np.zeros(1, np.int64)
        for count, stride in self.dims:
            offsets = (offsets[:, None] + np.arange(count) * stride).ravel()
        return offsets


class Flag(NamedTuple):
    """A flag between two pipes. A unit flag's id is the L0C address that it guards."""

    source: Pipe
    target: Pipe
    id: int
    unit: bool = False

    def __str__(self) -> str:
        event = f"{self.source.name}_{self.target.name}"
        return f"unit flag {event} on L0C address {self.id}" if self.unit else f"{event} id {self.id}"


class CrossCoreFlag(NamedTuple):
    """A wait goes by the id alone; only a set has a mode."""

    id: int
    mode: int | None = None

    def __str__(self) -> str:
        if self.id >= FIRST_MARK_ID:
            return "another core's mark in global memory"
        return "the other cores' arrival" if self.id == SOFTWARE_FLAG_ID else f"cross-core flag {self.id}"


class Route(NamedTuple):
    """What the memory model needs to cost a transfer, beside its addresses."""

    path: Path
    rate_ratio: float = 1.0
    scatters: bool = False  # whether it writes L1 a block at a time, all over its banks
    atomic: bool = False


Lanes = float | np.ndarray
"""A scalar of a group of cores: one number if they agree, or else an array with a lane for each core."""
Addresses = int | np.ndarray
Execute = Callable[["Storage", Addresses, tuple[Lanes, ...]], np.ndarray | None]


@dataclass(slots=True, eq=False)
class Op:
    """One instruction. Equal instructions of a launch are the same object."""

    name: str
    pipe: Pipe
    kind: int = WORK
    busy: float = 0.0  # cycles for which it occupies its pipe
    latency: float = 0.0  # further cycles until its result can be used
    accesses: tuple[Access, ...] = ()  # at fixed addresses
    moving: Access | None = None  # relative to an address that comes with each execution
    strays: tuple[Access, ...] = ()  # reads past their tensor and hidden writes, which checks/strays.py judges
    execute: Execute | None = None  # (storage, address, data operands) -> value read back
    uses: tuple[str, ...] = ()  # the special registers whose data it reads
    sets: tuple[str, ...] = ()  # and those that it writes
    sets_from: tuple[Access, ...] | None = None  # the reads on which those depend, if not all
    flag: Flag | CrossCoreFlag | None = None
    lead: float = 0.0  # cycles by which the work after a unit flag may overlap the work before it
    route: Route | None = None
    conflict: float = 0.0  # the part of `busy` that bank conflicts cause
    size_bytes: int = 0
    flops: int = 0
    peak_cycles: float = 0.0  # what its flops would take at the unit's peak
    extent: tuple[int, ...] = ()  # of an mmad: its rows, and the bytes in each along k
    atomic: str | None = None  # how an atomic copy combines: "add", "max" or "min"
    only_cores: int = 0  # of a sync_all among some cores: how many those are
    takes_turn: bool = False  # whether it first waits for the block dispatcher to come round
    issue: float = 0.0  # scalar cycles up to and including its dispatch
    data_misses: float = 0.0  # in the scalar data cache, per execution. Its cycles take them to be hits in L2
    call_site: int = -1  # tells the calls in the kernel's code apart
    code_bytes: int = 0  # of its call and the scalar code before that; only a call's first op has them
    line: Line = Line("", 0)  # noqa: RUF009
    in_library: bool = False  # it is inside the high-level API or an operator of the library, which `line` calls
    reserves: tuple[tuple[Memory, int, int], ...] = ()  # of an init_buffer: each buffer, with its start and end

    @property
    def traits(self) -> Trait:
        return TRAITS.get(self.name, Trait.NONE)


_Whole = TypeVar("_Whole", int, np.ndarray)


def ceil_div(a: _Whole, b: int) -> _Whole:
    return (a + b - 1) // b


def round_up(a: _Whole, multiple: int) -> _Whole:
    return ceil_div(a, multiple) * multiple


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the strides, in elements, of a row-major array without gaps."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
