"""Turns a program into a flat list of steps, and shares its scalar work out among its instructions."""

import operator
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field

from npusim.errors import Line
from npusim.ir import arithmetic
from npusim.ir.call_code import MaskSetting, mask_after, set_up_code
from npusim.ir.liveness import Dependences, LoopUses, is_affine, is_dead
from npusim.ir.program import (
    PLACEMENT,
    Block,
    Call,
    Compute,
    If,
    Leave,
    Load,
    Loop,
    Opcode,
    Program,
    Region,
    Store,
    exits,
    walk,
    writes,
)
from npusim.isa.scalar_code import ScalarCode
from npusim.isa.table import OVERLOADS
from npusim.trace.overflow import watched_registers
from npusim.trace.polling import may_poll
from npusim.trace.steps import (
    ArrayStep,
    BranchStep,
    CallStep,
    ComputeStep,
    EnterStep,
    FlatProgram,
    JumpStep,
    LoopInfo,
    MoveStep,
    RepeatStep,
    SelectStep,
    TestStep,
    TracerStep,
    WatchedStep,
)

# Running ahead notes the carried registers at each iteration, which would make a large array slow to write.
_MAX_CARRIED_ARRAY = 64

_DIVIDER_OPCODES = frozenset((Opcode.DIV, Opcode.MOD, Opcode.CEILDIV, Opcode.SQRT))

_FLATTENED: weakref.WeakKeyDictionary[Program, dict[Hashable, FlatProgram]] = weakref.WeakKeyDictionary()


def flatten(program: Program, numerics: bool, huge_arrays: bool, wanted: frozenset[int] = frozenset()) -> FlatProgram:
    """Without numerics, what only feeds data operands is charged for but not computed, unless they are `wanted`.

    A sum of offsets can overflow 32 bits only in `huge_arrays`, so only then are sums watched as products are.
    """
    known, key = _FLATTENED.setdefault(program, {}), (numerics, huge_arrays, wanted)
    if key not in known:
        known[key] = _Flattener(program, numerics, huge_arrays, wanted).flat
    return known[key]


@dataclass
class _OpenRegion:
    loops: int  # that were open at its start
    branches: int
    jumps: list[JumpStep] = field(default_factory=list)


class _Flattener:
    def __init__(self, program: Program, numerics: bool, huge_arrays: bool, wanted: frozenset[int]) -> None:
        statements = list(walk(program.body))
        self.dtypes, dependences = program.dtypes, Dependences(statements)
        controls = [program.block_index, *dependences.controls]
        self.charged = dependences.behind(controls + dependences.data)
        ends = [s.declared_end for s in statements if numerics and isinstance(s, Call) and s.declared_end is not None]
        self.computed = dependences.behind([*controls, *(dependences.data if numerics else wanted), *ends])
        self.watched = watched_registers(program, statements, huge_arrays)
        self.variables = {*PLACEMENT, *program.parameters, *(register for s in statements for register in writes(s))}
        states_code = any(isinstance(s, Call) and s.instruction.name == "state_code" for s in statements)
        self.flat = FlatProgram([], [], self.variables, self.computed, self.watched, states_code)
        self.read_backs = 0  # so far, of those whose values are used
        self.mask: MaskSetting | None = None  # as the last call set it, unless paths have parted or met since
        self.uses = LoopUses(self.computed, numerics)
        self.work = ScalarCode()  # since the last call
        self.work_before_branches: list[ScalarCode] = []
        self.loops: list[LoopInfo] = []
        self.regions: dict[int, _OpenRegion] = {}
        self._block(program.body)
        self._add(None, Line("", 0))

    @property
    def _next(self) -> int:
        return len(self.flat.steps)

    def _add(self, step: TracerStep, line: Line) -> None:
        self.flat.steps.append(step)
        self.flat.lines.append(line)

    def _block(self, block: Block) -> None:
        self.mask = None
        for statement in block:
            if isinstance(statement, Compute):
                self._compute(statement)
            elif isinstance(statement, Call):
                self._call(statement)
            elif isinstance(statement, Load | Store):
                self._access(statement)
            elif isinstance(statement, If):
                self._branch(statement)
            elif isinstance(statement, Loop):
                self._loop(statement)
            elif isinstance(statement, Region):
                self._region(statement)
            elif isinstance(statement, Leave):
                self._leave(statement)
        self.mask = None

    def _compute(self, s: Compute) -> None:
        if s.target in self.charged and s.cost != "free":
            if self._needs_divider(s):
                self.work.division += 1
            else:
                self.work.integer += s.cost == "integer"
                self.work.floating += s.cost == "float"
        if s.target in self.computed:
            self._add(self._compute_step(s), s.line)

    def _needs_divider(self, s: Compute) -> bool:
        """A compiler divides an integer by a constant with a shift or a product."""
        return s.opcode in _DIVIDER_OPCODES and (s.dtype.is_float() or s.operands[-1] in self.variables)

    def _compute_step(self, s: Compute) -> TracerStep:
        if s.opcode is Opcode.MOVE:
            return MoveStep(s.target, s.operands[0])
        if s.opcode is Opcode.SELECT:
            return SelectStep(s.dtype, s.target, s.operands)
        function = arithmetic.meaning(s.opcode, s.dtype)
        if s.target in self.watched:
            return WatchedStep(function, s)
        return ComputeStep(function, s.target, s.operands[0], s.operands[-1])

    def _access(self, access: Load | Store) -> None:
        if not is_dead(access, self.charged) and not (isinstance(access, Load) and access.is_free):
            self.work.integer += 1
        if not is_dead(access, self.computed):
            self._add(ArrayStep(access, self.dtypes[access.array.start]), access.line)

    def _call(self, call: Call) -> None:
        before, self.mask = self.mask, mask_after(call, self.mask)
        self.read_backs += call.read_back in self.computed
        key = operator.itemgetter(*call.control) if call.control else len
        self._add(CallStep(call, self._next, self.work, set_up_code(call, before, self.mask), key), call.line)
        self.work = ScalarCode()

    def _charge(self, line: Line) -> None:
        """Give the scalar work that no call follows to an instruction of its own."""
        if self.work:
            self._call(Call(OVERLOADS["bookkeeping"][0], (), line))

    def _branch(self, branch: If) -> None:
        # Work before the branch is paid on either path, so it can wait for the first call after it.
        self.work.branch += 1
        self.work_before_branches.append(self.work)
        self.work = ScalarCode()
        test, jump = BranchStep(branch.condition), JumpStep()
        self._add(test, branch.line)
        self._block(branch.then)
        self._charge(branch.line)
        self._add(jump, branch.line)
        test.otherwise = self._next
        self._block(branch.otherwise)
        self._charge(branch.line)
        jump.to = self._next
        self.work = self.work_before_branches.pop()

    def _region(self, region: Region) -> None:
        opened = self.regions[region.label] = _OpenRegion(len(self.loops), len(self.work_before_branches))
        self._block(region.body)
        self._charge(region.line)
        for jump in opened.jumps:
            jump.to = self._next

    def _leave(self, leave: Leave) -> None:
        region = self.regions[leave.label]
        # This path never reaches the calls that pay for the work before the branches around it.
        self.work = sum(self.work_before_branches[region.branches :], self.work)
        self._charge(leave.line)
        region.jumps.append(JumpStep(leaves=tuple(self.loops[region.loops :])))
        self._add(region.jumps[-1], leave.line)

    def _loop(self, loop: Loop) -> None:
        inside_while = any(outer.open_ended for outer in self.loops)
        open_ended = inside_while or not loop.counted
        may_leave = bool(self.regions) and bool(exits([loop]))
        info = LoopInfo(loop, self.uses.of(loop), loop.condition, loop.counted, loop.line, open_ended, may_leave)
        info.is_outer_while = open_ended and not inside_while
        info.polls = not loop.counted and may_poll(loop)
        self._charge(loop.line)
        self._add(EnterStep(info), loop.line)
        info.head = self._next
        self.loops.append(info)
        read_backs = self.read_backs
        self.work = ScalarCode(integer=1, branch=1)
        self._block(loop.head)
        self._add(TestStep(info), loop.line)
        self._block(loop.body)
        self._charge(loop.line)
        self._add(RepeatStep(info), loop.line)
        info.exit = self._next
        self.loops.pop()
        info.is_self_contained = not may_leave and self.read_backs == read_backs
        self._find_carried(loop, info)

    def _find_carried(self, loop: Loop, info: LoopInfo) -> None:
        use = info.use
        carried = use.exposed & use.written
        info.runs_ahead = not any(len(array) > _MAX_CARRIED_ARRAY and array.start in carried for array in use.stored)
        if info.runs_ahead:
            info.carried, info.written = tuple(sorted(carried)), tuple(sorted(use.written))
            info.carried_dtypes = tuple(self.dtypes[register] for register in info.carried)
            body = (statement for statement in loop.body if not is_dead(statement, self.computed))
            info.affine = loop.counted and is_affine(body, carried, self.computed)
