"""Stages the code of one kernel into a program. Every front end starts here."""

import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

from npusim.errors import Fault, KernelError, Line
from npusim.hardware import Chip
from npusim.ir.builder import Builder, building, current
from npusim.ir.program import Program
from npusim.ir.values import ScalarArray, Scope
from npusim.isa.dtypes import DataType, int32
from npusim.isa.op import BLOCK_BYTES, Memory
from npusim.staging.address_types import AddressTypes
from npusim.staging.aliases import Aliases
from npusim.staging.call_stacks import frames_within, stack_of
from npusim.staging.differences import Differences
from npusim.staging.source import Source

if TYPE_CHECKING:
    from npusim.staging.records import Cell

CubeTilings = Mapping[int, Mapping[str, int]]  # fields of a TCubeTiling, by the number of its Matmul


class Restage(Exception):
    """Staging has added to its hints, and must start again."""


@dataclass
class Hints:
    """What earlier attempts at staging a kernel found out too late."""

    # The names and attributes that must be variables, and the types and constants that each part must hold.
    variables: dict[Hashable, dict[int, set[DataType | int]]] = field(default_factory=dict)
    # The unrolled loops and the calls that a run-time condition can cut short.
    run_time_exits: set[Hashable] = field(default_factory=set)


class StagingBuilder(Builder):
    """A builder that also follows the Python objects of the code that it stages."""

    def __init__(self, name: str, chip: Chip, line: Line, cube_only: bool, hints: Hints) -> None:
        super().__init__(name, chip, line, cube_only)
        self.hints = hints
        self.call_depth = 0
        self.high_level_depth = 0  # how many of those calls are of the library's own jit functions
        self.restage: Callable[[CubeTilings], Program] | None = None
        self.cube_tilings: CubeTilings = {}  # fields that replace the kernel's own
        self.has_pipe = False
        self.plain_call: FrameType | None = None  # the frame that called into a function that is not jit
        self.aliases = Aliases(self)
        self.differences = Differences(self)
        self.address_types = AddressTypes()
        self.record_attributes: list[Cell] = []  # the attributes that hold records in variables
        # These four hold their object, so that no other gets its id.
        self.attribute_scopes: dict[tuple[int, str], tuple[Scope, object]] = {}  # where each was last set
        self.container_scopes: dict[int, tuple[Scope | None, object]] = {}  # where each may change
        self.attribute_dtypes: dict[tuple[int, str], tuple[DataType, object]] = {}  # as declared
        self.indexed_views: dict[int, object] = {}  # made by tensor[i], which looks like an element
        self.outer_reads: list[tuple[Callable[[], object], object]] = []  # how to read a global again, and its value
        self.run_time_ub_bytes = 0  # what automatic tensors of run-time shapes take beyond their first blocks
        self._user_tags: dict[Memory, ScalarArray] = {}

    @property
    def free_ub_end(self) -> int:
        return super().free_ub_end - self.run_time_ub_bytes

    def user_tags(self, memory: Memory) -> ScalarArray:
        """Return the tag of the buffer that starts at each block of a memory. Tags start as -1."""
        if memory not in self._user_tags:
            inner, self.scope = self.scope, self.top
            self._user_tags[memory] = self.scalar_array(int32, [-1] * (self.chip.buffer_bytes(memory) // BLOCK_BYTES))
            self.scope = inner
        return self._user_tags[memory]

    def location(self) -> Line:
        if self.plain_call is None:
            return self.line
        frames = [(frame, frame.f_lineno) for frame in frames_within(sys._getframe(), self.plain_call)]
        return stack_of(reversed(frames), self.line) or self.line

    def in_library(self) -> bool:
        frames = itertools.takewhile(lambda f: f.f_code is not stage.__code__, frames_within(sys._getframe(), None))
        return self.high_level_depth > 0 or any(Source.is_high_level(frame.f_code.co_filename) for frame in frames)


def staging() -> StagingBuilder:
    """Return the current builder."""
    builder = current()
    assert isinstance(builder, StagingBuilder), "build the kernel with stage()"
    return builder


def maybe_staging() -> StagingBuilder | None:
    builder = building()
    return builder if isinstance(builder, StagingBuilder) else None


def stage(
    name: str, chip: Chip, line: Line, body: Callable[[], object], cube_only: bool = False,
    cube_tilings: CubeTilings | None = None,
) -> Program:  # fmt: skip
    """Return the program that `body` adds to the current builder. `body` may be called several times."""
    hints = Hints()
    while True:
        builder = StagingBuilder(name, chip, line, cube_only, hints)
        builder.restage = functools.partial(stage, name, chip, line, body, cube_only)
        builder.cube_tilings = cube_tilings or {}
        try:
            with builder.kernel():
                body()
        except Restage:
            continue
        except Fault as fault:
            raise KernelError([fault.at(builder.line)]) from None
        return builder.finish()
