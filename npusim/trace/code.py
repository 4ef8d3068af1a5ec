"""Turns a program into a flat list of steps, so that where a core stands is one number."""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from npusim.errors import Line
from npusim.ir import arithmetic
from npusim.ir.statements import Block, Call, Choose, Compute, If, Loop, Program, Statement
from npusim.isa import scalar

COMPUTE, CALL, CHOOSE, BRANCH, JUMP, ENTER, TEST, REPEAT, HALT = range(9)

Step = tuple[int, Any, Any, Any, Any]


@dataclass(eq=False, slots=True)
class Site:
    """A call, with the scalar work since the call before it."""

    call: Call
    work: Counter[str]
    key: Any  # picks the steering values out of the registers


@dataclass(eq=False, slots=True)
class LoopInfo:
    condition: int
    counted: bool
    line: Line
    dtypes: dict[int, Any]  # NumPy's, by register
    open_ended: bool  # it is a while loop, or lies inside one
    head: int = 0
    exit: int = 0
    carried: tuple[int, ...] = ()  # registers that one iteration leaves for the next
    written: tuple[int, ...] = ()
    affine: bool = False  # every value in it is linear in the iteration, so its two ends stand for all


@dataclass
class Code:
    steps: list[Step]
    lines: list[Line]


def compile_program(program: Program, numerics: bool) -> Code:
    """Without numerics, what only feeds data operands is charged for but not computed."""
    if numerics not in program.compiled:
        program.compiled[numerics] = _Compiler(program, numerics).code
    return program.compiled[numerics]


def _walk(block: Block) -> Iterator[Statement]:
    for statement in block.statements:
        yield statement
        for child in statement:
            if isinstance(child, Block):
                yield from _walk(child)


def _reads(statement: Statement, data: bool) -> tuple[int, ...]:
    if isinstance(statement, Compute | Choose):
        return statement.operands
    if isinstance(statement, Call):
        address = () if statement.address is None else (statement.address,)
        return statement.steering + address + (statement.data if data else ())
    return (statement.condition,)


def _writes(statement: Statement) -> tuple[int, ...]:
    if isinstance(statement, Call):
        return statement.results + (() if statement.read_back is None else (statement.read_back,))
    return (statement.target,) if isinstance(statement, Compute | Choose) else ()


def _live(statements: list[Statement], data: bool, also: int) -> set[int]:
    sources: dict[int, list[int]] = {}
    pending = [also]
    for statement in statements:
        if isinstance(statement, Compute | Choose):
            sources.setdefault(statement.target, []).extend(statement.operands)
        else:
            pending += _reads(statement, data)
    live = set()
    while pending:
        register = pending.pop()
        if register not in live:
            live.add(register)
            pending += sources.get(register, ())
    return live


class _Compiler:
    def __init__(self, program: Program, numerics: bool) -> None:
        statements = list(_walk(program.body))
        self.numerics, self.dtypes = numerics, program.dtypes
        self.charged = _live(statements, True, program.block)
        self.computed = self.charged if numerics else _live(statements, False, program.block)
        self.meets_unknown = not numerics and any(
            isinstance(s, Call) and s.read_back in self.computed for s in statements
        )
        self.code, self.in_while = Code([], []), False
        self.work: Counter[str] = Counter()
        self._block(program.body)
        self._add(Line("", 0), HALT)

    def _add(self, line: Line, kind: int, a: Any = None, b: Any = None, c: Any = None, d: Any = None) -> int:
        self.code.steps.append((kind, a, b, c, d))
        self.code.lines.append(line)
        return len(self.code.steps) - 1

    def _block(self, block: Block) -> None:
        for statement in block.statements:
            if isinstance(statement, Compute | Choose):
                self._compute(statement)
            elif isinstance(statement, Call):
                self._call(statement)
            elif isinstance(statement, If):
                self._branch(statement)
            else:
                self._loop(statement)

    def _compute(self, statement: Compute | Choose) -> None:
        if statement.target in self.charged:
            self.work[statement.cost if isinstance(statement, Compute) else "integer"] += 1
        if statement.target not in self.computed:
            return
        if isinstance(statement, Choose):
            self._add(statement.line, CHOOSE, statement.dtype, statement.target, statement.operands)
        else:
            function = arithmetic.unless_unknown(statement.function) if self.meets_unknown else statement.function
            self._add(statement.line, COMPUTE, function, statement.target, *statement.operands)

    def _call(self, call: Call) -> None:
        key = operator.itemgetter(*call.steering) if call.steering else len
        self._add(call.line, CALL, Site(call, self.work, key), key, call.address, call.results)
        self.work = Counter()

    def _charge(self, line: Line) -> None:
        """Give the scalar work that no call follows to an instruction of its own."""
        if self.work.keys() - {"free"}:
            self._call(Call(scalar.bookkeeping, lambda _: (), (), None, (), (), None, line))

    def _branch(self, branch: If) -> None:
        steps = self.code.steps
        # Work before the branch is paid on either path, so it can wait for the first call after it.
        self.work["branch"] += 1
        before, self.work = self.work, Counter()
        test = self._add(branch.line, BRANCH)
        self._block(branch.then)
        self._charge(branch.line)
        jump = self._add(branch.line, JUMP)
        self._block(branch.otherwise)
        self._charge(branch.line)
        steps[test] = (BRANCH, branch.condition, jump + 1, None, None)
        steps[jump] = (JUMP, len(steps), None, None, None)
        self.work = before

    def _loop(self, loop: Loop) -> None:
        outside, self.in_while = self.in_while, self.in_while or not loop.counted
        info = LoopInfo(loop.condition, loop.counted, loop.line, self.dtypes, self.in_while)
        self._charge(loop.line)
        info.head = self._add(loop.line, ENTER, info) + 1
        self.work = Counter(branch=1, integer=1)
        self._block(loop.head)
        self._add(loop.line, TEST, info)
        self._block(loop.body)
        self._charge(loop.line)
        info.exit = self._add(loop.line, REPEAT, info) + 1
        self.in_while = outside
        inside = [
            statement
            for statement in (*_walk(loop.head), *_walk(loop.body))
            if not isinstance(statement, Compute | Choose) or statement.target in self.computed
        ]
        written = {register for statement in inside for register in _writes(statement)}
        exposed = {loop.condition} if loop.counted else set()
        defined = self._exposed(loop.head, set(), exposed)
        self._exposed(loop.body, defined, exposed)
        info.carried, info.written = tuple(sorted(exposed & written)), tuple(sorted(written))
        info.affine = loop.counted and _is_affine(inside, exposed & written)

    def _exposed(self, block: Block, defined: set[int], exposed: set[int]) -> set[int]:
        """Collect the registers that may be read before they are written. Return those surely written."""
        defined = set(defined)
        for statement in block.statements:
            if isinstance(statement, Compute | Choose) and statement.target not in self.computed:
                continue
            if isinstance(statement, Loop):
                defined = self._exposed(statement.head, defined, exposed)
                self._exposed(statement.body, defined, exposed)
            exposed |= set(_reads(statement, self.numerics)) - defined
            defined |= set(_writes(statement))
            if isinstance(statement, If):
                then = self._exposed(statement.then, defined, exposed)
                defined = then & self._exposed(statement.otherwise, defined, exposed)
        return defined


def _is_affine(statements: list[Statement], carried: set[int]) -> bool:
    degree = Counter(carried)
    for statement in statements:
        if isinstance(statement, If | Loop):
            return False
        if isinstance(statement, Compute | Choose):
            degrees = [degree[register] for register in statement.operands]
            form = statement.form if isinstance(statement, Compute) else "other"
            degree[statement.target] = {"sum": max(degrees), "product": sum(degrees), "other": 2 * max(degrees)}[form]
            if degree[statement.target] > 1:
                return False
    return True
