"""Stages the statements of a jit function: assignments, branches, loops, and the ways out of them."""

import ast
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto

from npusim.errors import Fault, KernelError
from npusim.ir.values import Scope, Value
from npusim.staging import containers, ranges, refusals
from npusim.staging.expressions import RETURNED, ExpressionStager, Unset
from npusim.staging.kernel import Restage
from npusim.staging.language import OPERATORS
from npusim.staging.plain_calls import call_plain, is_users_object
from npusim.staging.records import Cell

MAX_CALL_DEPTH = 40


class Ending(Enum):
    """Why staging does not go on after a statement."""

    BREAK = auto()  # of an unrolled loop, under no run-time condition
    CONTINUE = auto()  # likewise
    RETURN = auto()  # with the value among the names
    LEFT = auto()  # the program has a Leave here


@dataclass
class _OpenLoop:
    node: ast.For | ast.While | ast.With
    scope: Scope  # in which it starts
    cells: dict[str, Cell] = field(default_factory=dict)  # for the names that it assigns and that were set before
    at_start: dict[str, object] = field(default_factory=dict)  # their values at the start of an iteration
    misfits: set[str] = field(default_factory=set)  # those that have been given another kind of value
    labels: dict[type[ast.stmt], int] = field(default_factory=dict)  # for its break and its continue


class Stager(ExpressionStager):
    """Stages one call of one function.

    A break, continue or return that no run-time condition guards only ends the staging, so constants stay constants.
    Any other becomes a Leave, and what it carries goes through variables.
    """

    def run(self) -> object:
        builder = self.builder
        builder.call_depth += 1
        builder.high_level_depth += self.source.is_high_level(self.source.file)
        if builder.call_depth > MAX_CALL_DEPTH:
            raise Fault("unsupported", f"calls nest deeper than {MAX_CALL_DEPTH}; a kernel cannot recurse at run time")
        line, plain_call, builder.plain_call = builder.line, builder.plain_call, None
        self._loops: list[_OpenLoop] = []
        self._return_label: int | None = None
        self._result: Cell | Unset | None = None
        annotations = self.source.function.__annotations__
        for name, annotation in annotations.items():
            if name in self.names and (dtype := self._annotated_dtype(annotation)):
                self._bind(ast.Name(name), self.names[name], dtype)
        self._return_dtype = self._annotated_dtype(annotations.get("return"))
        self.names[RETURNED] = None
        if self._exit_key(self.source) in builder.hints.run_time_exits:
            self._body_with_exits()
        else:
            self._statements(self.source.body, to_end=True)
        builder.call_depth -= 1
        builder.high_level_depth -= self.source.is_high_level(self.source.file)
        builder.line = self.caller
        result = self._name(RETURNED)
        builder.line, builder.plain_call = line, plain_call
        return result

    def _body_with_exits(self) -> None:
        with self.builder.region() as self._return_label:
            if not self._statements(self.source.body):
                self._keep_result(None)
        self.names[RETURNED] = self._result.load() if isinstance(self._result, Cell) else self._result

    def _exit_key(self, what: object) -> Hashable:
        return id(what), self.caller

    def _statements(self, statements: Sequence[ast.stmt], to_end: bool = False) -> Ending | None:
        """Stage statements in turn. `to_end` says that the function ends with them."""
        for place, statement in enumerate(statements):
            self._at(statement)
            if to_end:
                self._return_scope = self.builder.scope
            try:
                if to_end and isinstance(statement, ast.If) and self.source.returns_in(statement):
                    return self._if_to_end(statement, statements[place + 1 :])
                if ending := getattr(self, f"_{type(statement).__name__}", self._refuse)(statement):
                    return ending
            except (KernelError, Restage):
                raise
            except Fault as fault:
                raise KernelError([fault.at(self.builder.line)]) from None
            except (Exception, SystemExit) as error:  # Python's own complaints about the user's line
                raise KernelError([refusals.complaint(error).at(self.builder.line)]) from error
        return None

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        self._value(node.value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self._value(node.value)
        for target in node.targets:
            self._bind(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        dtype = self._annotated_dtype(ast.unparse(node.annotation))
        if node.value:
            self._bind(node.target, self._value(node.value), dtype)
        elif dtype and isinstance(node.target, ast.Name):
            self.dtypes[node.target.id] = dtype

    def _AugAssign(self, node: ast.AugAssign) -> None:
        match node.target:  # whose parts are evaluated once
            case ast.Attribute(value, name):
                owner = self._value(value)
                self._set_attribute(owner, name, self._augmented(self._attribute(owner, name), node))
            case ast.Subscript(value, place):
                owner, index = self._value(value), self._value(place)
                self._set_item(owner, index, self._augmented(self._item(owner, index), node))
            case target:
                self._bind(target, self._augmented(self._value(target), node))

    def _augmented(self, old: object, node: ast.AugAssign) -> object:
        other = self._value(node.value)
        in_place = getattr(operator, f"i{OPERATORS[type(node.op)].__name__.strip('_')}")
        if isinstance(old, containers.MUTABLE):
            containers.check_may_change(self.builder, old)
            return in_place(old, other)
        if is_users_object(old):
            return call_plain(self.builder, in_place, [old, other], {})
        return self._operate(type(node.op), node.target, old, other)

    def _Assert(self, node: ast.Assert) -> None:
        test, message = self._condition(node.test), f"the assertion '{ast.unparse(node.test)}' fails"
        if isinstance(test, Value):
            message += f": {node.msg.value!s}" if isinstance(node.msg, ast.Constant) else ""
            with self.builder.branch(test == 0):
                self.builder.call("fail", message)
        elif not test:
            raise Fault("unsupported", f"{message}: {self._value(node.msg)}" if node.msg else message)

    # Branches

    def _If(self, node: ast.If) -> Ending | None:
        test = self._condition(node.test)
        if not isinstance(test, Value):
            return self._statements(node.body if test else node.orelse)
        sides = (lambda: not self._statements(node.body)), (lambda: not self._statements(node.orelse))
        return None if self._fork(node, test, *sides) else Ending.LEFT

    def _if_to_end(self, node: ast.If, rest: Sequence[ast.stmt]) -> Ending:
        """Stage an if that may return, with the rest of the function on both sides. It may then become a selection."""

        def side(statements: list[ast.stmt]) -> bool:
            self._statements([*statements, *rest], to_end=True)
            return True

        test = self._condition(node.test)
        if isinstance(test, Value):
            self._fork(node, test, lambda: side(node.body), lambda: side(node.orelse))
        else:
            side(node.body if test else node.orelse)
        return Ending.RETURN

    # Ways out

    def _Return(self, node: ast.Return) -> Ending:
        value = self._converted(node.value and self._value(node.value), self._return_dtype)
        if self._return_label is not None:
            self._keep_result(value)
            self.builder.leave(self._return_label)
            return Ending.LEFT
        if self.builder.scope is not self._return_scope:
            self.builder.hints.run_time_exits.add(self._exit_key(self.source))
            raise Restage
        self.names[RETURNED] = value
        return Ending.RETURN

    def _keep_result(self, value: object) -> None:
        if self._result is None:
            self._result = Cell(self.builder, self._exit_key(self.source), value)
        if isinstance(self._result, Cell) and self._result.fits(value):
            self._result.store(value)
        else:
            self._result = Unset("the function returns different kinds of value, or none, at different places")

    def _Break(self, node: ast.Break | ast.Continue) -> Ending:
        loop = next(loop for loop in reversed(self._loops) if not isinstance(loop.node, ast.With))
        if type(node) in loop.labels:
            self._carry(loop)
            self.builder.leave(loop.labels[type(node)])
            return Ending.LEFT
        if self.builder.scope is not loop.scope:
            self.builder.hints.run_time_exits.add(self._exit_key(loop.node))
            raise Restage
        return Ending.BREAK if isinstance(node, ast.Break) else Ending.CONTINUE

    _Continue = _Break

    # Loops

    def _For(self, node: ast.For) -> Ending | None:
        items = self._value(node.iter)
        containers.check_may_advance(self.builder, items)
        has_exits = self._exit_key(node) in self.builder.hints.run_time_exits
        if containers.is_iterator(items) and (has_exits or isinstance(items, ranges.RunTimeSequence)):
            containers.freeze(self.builder, items)
        if isinstance(items, ranges.RunTimeSequence):
            return self._loop(node, lambda loop: self._repeat(loop, self._each(items), node.target))
        if isinstance(items, ranges.range):
            bounds = items.start, items.stop, items.step
            return self._loop(node, lambda loop: self._repeat(loop, self.builder.range(*bounds), node.target))
        if has_exits:
            return self._loop(node, lambda loop: self._unroll_with_exits(loop, items, node.target))
        ending = None
        self._loops.append(_OpenLoop(node, self.builder.scope))
        for item in self._unrolled(items):
            self._bind(node.target, item)
            ending = self._statements(node.body)
            if ending and ending is not Ending.CONTINUE:
                break
        self._loops.pop()
        if ending in (None, Ending.CONTINUE):
            return self._statements(node.orelse)
        return None if ending is Ending.BREAK else ending

    @contextmanager
    def _each(self, items: ranges.RunTimeSequence) -> Iterator[object]:
        with self.builder.range(0, items.length) as place:
            yield items.item(place)

    def _While(self, node: ast.While) -> Ending | None:
        def iterations(loop: _OpenLoop) -> bool:
            tests: list[int] = []

            def test() -> float:
                self._load(loop)
                value = self._condition(node.test)
                tests.append(value if isinstance(value, Value) else bool(value))
                return tests[0]

            self._repeat(loop, self.builder.loop_while(test), None)
            return isinstance(tests[0], Value) or not tests[0]

        return self._loop(node, iterations)

    def _With(self, node: ast.With) -> Ending | None:
        """`with matmul.iterate() as count` is a loop. The object's `loop` method gives its context."""
        context = getattr(self._value(node.items[0].context_expr), "loop", None)
        if len(node.items) > 1 or context is None:
            raise Fault("unsupported", "'with' takes only a Matmul's iterate(); make the other calls one after another")
        return self._loop(node, lambda loop: self._repeat(loop, context(), node.items[0].optional_vars))

    def _loop(self, node: ast.For | ast.While | ast.With, iterations: Callable[[_OpenLoop], bool]) -> Ending | None:
        """Stage a loop whose names go through variables. `iterations` returns whether it can run to its end."""
        loop, otherwise = _OpenLoop(node, self.builder.scope), getattr(node, "orelse", [])
        for name in self.source.assigned_in(node):
            if name in self.names and not isinstance(self.names[name], Unset):
                loop.cells[name] = Cell(self.builder, (id(node), name), self.names[name])
                loop.cells[name].store(self.names[name])
        with self._region(loop, ast.Break):
            self._loops.append(loop)
            with self.builder.aliases.loop():
                reaches_end = iterations(loop)
            self._loops.pop()
            self._load(loop)
            if ast.Break not in loop.labels:
                return self._statements(otherwise) if reaches_end else Ending.LEFT
            if reaches_end := reaches_end and not self._statements(otherwise):
                self._carry(loop)
        self._load(loop)
        return None if reaches_end or loop.labels[ast.Break] in self.builder.left else Ending.LEFT

    def _repeat(self, loop: _OpenLoop, context: AbstractContextManager[object], target: ast.expr | None) -> bool:
        line, reads = self.builder.line, len(self.read)
        with context as index:
            if not isinstance(loop.node, ast.While):
                self._load(loop)
            self._iteration(loop, target, index, reads)
            self.builder.line = line
        return True

    def _unroll_with_exits(self, loop: _OpenLoop, items: object, target: ast.expr) -> bool:
        for item in self._unrolled(items):
            self._load(loop)
            if not self._iteration(loop, target, item, len(self.read)):
                return False
        return True

    def _iteration(self, loop: _OpenLoop, target: ast.expr | None, item: object, reads: int) -> bool:
        """Stage the body once. Return whether another iteration can follow."""
        line = self.builder.line
        with self._region(loop, ast.Continue):
            if target:
                self._bind(target, item)
            reaches_end = not self._statements(loop.node.body)
            self.builder.line = line
            if reaches_end:
                self._carry(loop)
        for name in sorted(loop.misfits):
            if any(value is loop.at_start[name] for value in self.read[reads:]):
                message = f"'{name}' changes its kind of value from one iteration of this loop to the next"
                raise Fault("unsupported", message + refusals.for_arrays(loop.at_start[name]))
        return reaches_end or loop.labels.get(ast.Continue) in self.builder.left

    @contextmanager
    def _region(self, loop: _OpenLoop, jump: type[ast.stmt]) -> Iterator[None]:
        """Give a loop's break or continue a place to go, if it has one."""
        has_jump = not isinstance(loop.node, ast.With) and jump in self.source.jumps_in(loop.node)
        with self.builder.region() if has_jump else nullcontext() as label:
            loop.labels |= {} if label is None else {jump: label}
            yield

    def _carry(self, loop: _OpenLoop) -> None:
        for name, cell in list(loop.cells.items()):
            if cell.fits(self.names[name]):
                cell.store(self.names[name])
            else:
                loop.misfits.add(name)
                del loop.cells[name]

    def _load(self, loop: _OpenLoop) -> None:
        """Give the names that a loop assigns their values at the start of an iteration, or after the last."""
        unset = Unset("it is set inside a run-time loop; give it a value of that kind before the loop")
        loop.at_start.update({name: cell.load() for name, cell in loop.cells.items()})
        for name in self.source.assigned_in(loop.node):
            self.names[name] = loop.at_start[name] if name in loop.cells else unset
