"""Walks a kernel's syntax tree. Constants are worked out on the way, and the rest becomes the program."""

import ast
import builtins
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npusim.asc import language
from npusim.errors import Fault, KernelError, Line, unknown_name
from npusim.ir.builder import Builder
from npusim.ir.statements import Block
from npusim.ir.values import Value
from npusim.isa import scalar
from npusim.staging import containers
from npusim.staging.operators import OPERATORS
from npusim.staging.records import Cell, Record, Restage, adopt, assign, call_plain, choose
from npusim.staging.source import Source

MAX_CALL_DEPTH = 40
MAX_UNROLLED = 2**16

_SPELLINGS = {"FunctionDef": "a nested function", "ImportFrom": "import", "ClassDef": "a class", "NamedExpr": ":="}
_RETURNED = "<returned>"


class _Unset(str):
    """Stands for a name that has no single value after a loop or a branch. It says why."""


class Stager:
    """Stages one call of one function."""

    def __init__(self, builder: Builder, source: Source, arguments: dict[str, Any]) -> None:
        self.builder, self.source, self.names = builder, source, arguments
        self.caller = builder.line
        self.receiver = next(iter(arguments.values()), None)
        self.loops = 0
        self.read: list[Any] = []  # every value that a local name has been read as

    def run(self) -> Any:
        notes = self.builder.notes
        notes["depth"] = notes.get("depth", 0) + 1
        if notes["depth"] > MAX_CALL_DEPTH:
            raise Fault("unsupported", f"calls nest deeper than {MAX_CALL_DEPTH}; a kernel cannot recurse at run time")
        self.names[_RETURNED] = None
        self._statements(self.source.body)
        notes["depth"] -= 1
        self.builder.line = self.caller
        return self._name(_RETURNED)

    def _at(self, node: ast.stmt | ast.expr) -> Line:
        # A library function that a user's kernel calls is reported at the user's line.
        if not self.source.in_library or Source.is_library(self.caller.file):
            self.builder.line = Line(self.source.file, node.lineno)
        else:
            self.builder.line = self.caller
        return self.builder.line

    # Statements

    def _statements(self, statements: Sequence[ast.stmt]) -> bool:
        """Stage statements in turn. Return whether they returned."""
        for place, statement in enumerate(statements):
            self._at(statement)
            try:
                if isinstance(statement, ast.If) and self.source.returns_in(statement):
                    return self._If(statement, statements[place + 1 :])
                if getattr(self, f"_{type(statement).__name__}", self._refuse)(statement):
                    return True
            except (KernelError, Restage):
                raise
            except Fault as fault:
                raise KernelError([fault.at(self.builder.line)]) from None
            except Exception as error:  # Python's own complaints about the user's line
                raise KernelError(
                    [Fault("unsupported", f"{type(error).__name__}: {error}").at(self.builder.line)]
                ) from error
        return False

    def _refuse(self, node: ast.AST) -> None:
        kind = type(node).__name__
        raise Fault("unsupported", f"a compiled kernel cannot contain {_SPELLINGS.get(kind, repr(kind.lower()))}")

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        self._value(node.value)

    def _Assign(self, node: ast.Assign) -> None:
        value = self._value(node.value)
        for target in node.targets:
            self._bind(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._bind(node.target, self._value(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        old, other, function = self._value(node.target), self._value(node.value), OPERATORS[type(node.op)]
        if isinstance(old, containers.MUTABLE):
            containers.check_may_change(self.builder, old)
            function = getattr(operator, f"i{function.__name__.rstrip('_')}")
        self._bind(node.target, function(old, other))

    def _Assert(self, node: ast.Assert) -> None:
        test, message = self._value(node.test), f"the assertion '{ast.unparse(node.test)}' fails"
        if isinstance(test, Value):
            with self.builder.branch(test == 0):
                self.builder.call(scalar.fail, message)
        elif not test:
            raise Fault("unsupported", f"{message}: {self._value(node.msg)}" if node.msg else message)

    def _Return(self, node: ast.Return) -> bool:
        if self.loops:
            raise Fault("unsupported", "a compiled kernel cannot return from inside a loop")
        self.names[_RETURNED] = node.value and self._value(node.value)
        return True

    def _If(self, node: ast.If, rest: Sequence[ast.stmt] = ()) -> bool:
        """Where a side returns, `rest` is what follows the statement, and becomes part of both sides."""
        test = self._value(node.test)
        if not isinstance(test, Value):
            return self._statements([*(node.body if test else node.orelse), *rest])
        self._fork(
            node, test, lambda: self._statements([*node.body, *rest]), lambda: self._statements([*node.orelse, *rest])
        )
        return self.source.returns_in(node)

    def _fork(self, node: ast.AST, test: Value, *sides: Callable[[], Any]) -> None:
        """Stage both sides of a run-time branch, and join the names that they leave different."""
        builder, line, before = self.builder, self.builder.line, self.names
        blocks: list[Block] = []
        outcomes = []
        for side in sides:
            self.names = dict(before)
            with builder.inside() as block:
                side()
            blocks.append(block)
            outcomes.append(self.names)
        self.names, builder.line = before, line
        cells = {}
        for name in outcomes[0] | outcomes[1]:
            first, second = (
                outcome.get(name, _Unset("it is set on only one side of a run-time branch")) for outcome in outcomes
            )
            if first is second or isinstance(first, _Unset) or isinstance(second, _Unset):
                before[name] = second if isinstance(second, _Unset) else first
                continue
            cell = Cell(builder, (id(node), name), first)
            if not cell.fits(second):
                before[name] = _Unset("the sides of a run-time branch give it different kinds of value")
                continue
            cells[name] = cell
            for block, value in zip(blocks, (first, second)):
                with builder.inside(block):
                    cell.store(value)
        builder.add_if(test, blocks[0], blocks[1], line)
        before.update({name: cell.load() for name, cell in cells.items()})

    def _For(self, node: ast.For) -> bool:
        items = self._value(node.iter)
        if isinstance(items, language.range):
            self._loop(node, lambda _: self.builder.range(items.start, items.stop, items.step), node.target)
            return self._statements(node.orelse)
        for count, item in enumerate(items):
            self._check_unrolled(count)
            self._bind(node.target, item)
            self.loops += 1
            self._statements(node.body)
            self.loops -= 1
        return self._statements(node.orelse)

    def _check_unrolled(self, count: int) -> None:
        if count >= MAX_UNROLLED:
            raise Fault(
                "capacity", f"this loop unrolls more than {MAX_UNROLLED:,} times; use range, which stays a loop"
            )

    def _While(self, node: ast.While) -> bool:
        def test(load: Callable[[], None]) -> Any:
            load()
            return self._value(node.test)

        self._loop(node, lambda load: self.builder.loop_while(lambda: test(load)), None)
        return self._statements(node.orelse)

    def _With(self, node: ast.With) -> None:
        """`with matmul.iterate() as count` is a loop. The object's `loop` method gives its context."""
        subject = self._value(node.items[0].context_expr)
        if len(node.items) > 1 or not hasattr(subject, "loop"):
            raise Fault("unsupported", "a compiled kernel uses 'with' only for a Matmul's iterate()")
        self._loop(node, lambda _: subject.loop(), node.items[0].optional_vars)

    def _loop(
        self, node: ast.For | ast.While | ast.With, context: Callable[[Any], Any], target: ast.expr | None
    ) -> None:
        """Stage a body once. Names that it assigns and that were set before are carried in variables."""
        builder, names, line = self.builder, self.names, self.builder.line
        assigned = self.source.assigned_in(node)
        cells = {}
        for name in assigned:
            if name in names and not isinstance(names[name], _Unset):
                cells[name] = Cell(builder, (id(node), name), names[name])
                cells[name].store(names[name])

        at_start: dict[str, Any] = {}
        reads = len(self.read)

        def load() -> None:
            at_start.update({name: cell.load() for name, cell in cells.items()})
            names.update({name: at_start[name] for name in cells})

        self.loops += 1
        with context(load) as index:
            if not isinstance(node, ast.While):
                load()
            if target:
                self._bind(target, index)
            self._statements(node.body)
            builder.line = line
            for name, cell in list(cells.items()):
                if cell.fits(names[name]):
                    cell.store(names[name])
                elif any(value is at_start[name] for value in self.read[reads:]):
                    raise Fault(
                        "unsupported", f"'{name}' changes its kind of value from one iteration of this loop to the next"
                    )
                else:
                    del cells[name]
        self.loops -= 1
        names.update(
            dict.fromkeys(
                assigned, _Unset("it is set inside a run-time loop; give it a value of that kind before the loop")
            )
        )
        load()

    def _bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for element, item in zip(target.elts, value, strict=True):
                self._bind(element, item)
        elif isinstance(target, ast.Attribute):
            owner = self._value(target.value)
            if isinstance(owner, Record):
                setattr(owner, target.attr, value)
            else:
                assign(self.builder, owner, target.attr, value)
        elif isinstance(target, ast.Subscript):
            owner = self._value(target.value)
            containers.check_may_change(self.builder, owner)
            owner[self._value(target.slice)] = value
        else:
            self._refuse(target)

    # Expressions

    def _value(self, node: ast.expr) -> Any:
        return getattr(self, f"_{type(node).__name__}", self._refuse)(node)

    def _name(self, name: str) -> Any:
        if name not in self.names:
            try:
                value = self.source.outer(name)
            except KeyError:
                raise Fault(
                    "unsupported", unknown_name("name", name, {*self.names, *self.source.function.__globals__})
                ) from None
            self.builder.notes["inputs"].append((functools.partial(self.source.outer, name), value))
            return language.ConstExpr.unwrap(value)
        value = self.names[name]
        if isinstance(value, _Unset):
            what = "the returned value" if name == _RETURNED else f"'{name}'"
            raise Fault("unsupported", f"{what} cannot be used here: {value}")
        self.read.append(value)
        return value

    def _Name(self, node: ast.Name) -> Any:
        return self._name(node.id)

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self._value(node.value)
        try:
            value = getattr(owner, node.attr)
        except AttributeError as error:
            if type(owner) is type(ast) or error.name != node.attr:
                raise
            known = [name for name in dir(owner) if not name.startswith("_")]
            what = f"attribute of {getattr(owner, '__name__', type(owner).__name__)}"
            raise Fault("unsupported", unknown_name(what, node.attr, known)) from None
        if type(owner) is type(ast) and not owner.__name__.startswith("npusim"):
            self.builder.notes["inputs"].append((functools.partial(getattr, owner, node.attr), value))
        return value.load() if type(value) is Cell else value

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self._value(node.value), self._value(node.slice)
        if isinstance(index, Value) and isinstance(owner, tuple | list | np.ndarray):
            return choose(self.builder, index, owner.tolist() if isinstance(owner, np.ndarray) else owner)
        return owner[index]

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self._value(part) for part in (node.lower, node.upper, node.step)))

    def _items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        return [
            item for n in nodes for item in (self._value(n.value) if isinstance(n, ast.Starred) else [self._value(n)])
        ]

    def _Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._items(node.elts))

    def _List(self, node: ast.List) -> Any:
        return containers.made_here(self.builder, self._items(node.elts))

    def _Dict(self, node: ast.Dict) -> Any:
        return containers.made_here(self.builder, dict(zip(self._items(node.keys), self._items(node.values))))  # type: ignore[arg-type]

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        if len(node.generators) > 1:
            self._refuse(node)
        clause, outer, items = node.generators[0], self.names, []
        self.names = dict(outer)
        for count, item in enumerate(self._value(clause.iter)):
            self._check_unrolled(count)
            self._bind(clause.target, item)
            if all(self._value(test) for test in clause.ifs):
                items.append(self._value(node.elt))
        self.names = outer
        return containers.made_here(self.builder, items)

    _GeneratorExp = _ListComp

    def _JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(
            str(self._value(part.value if isinstance(part, ast.FormattedValue) else part)) for part in node.values
        )

    def _BinOp(self, node: ast.BinOp) -> Any:
        return OPERATORS[type(node.op)](self._value(node.left), self._value(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        return OPERATORS[type(node.op)](self._value(node.operand))

    def _Compare(self, node: ast.Compare) -> Any:
        values = self._items([node.left, *node.comparators])
        return functools.reduce(
            operator.and_, (OPERATORS[type(op)](a, b) for op, a, b in zip(node.ops, values, values[1:]))
        )

    def _BoolOp(self, node: ast.BoolOp, place: int = 0) -> Any:
        value, is_and = self._value(node.values[place]), isinstance(node.op, ast.And)
        if place == len(node.values) - 1:
            return value
        if not isinstance(value, Value):
            return self._BoolOp(node, place + 1) if bool(value) == is_and else value
        sides = (lambda: self._BoolOp(node, place + 1) != 0), (lambda: not is_and)
        return self._either(node.values[place], value, *(sides if is_and else sides[::-1]))

    def _IfExp(self, node: ast.IfExp) -> Any:
        test = self._value(node.test)
        if not isinstance(test, Value):
            return self._value(node.body if test else node.orelse)
        return self._either(node, test, lambda: self._value(node.body), lambda: self._value(node.orelse))

    def _either(self, node: ast.expr, test: Value, *sides: Callable[[], Any]) -> Any:
        name = "this expression"

        def setter(side: Callable[[], Any]) -> Callable[[], None]:
            def run() -> None:
                value = side()
                self.names[name] = value

            return run

        self._fork(node, test, *map(setter, sides))
        value = self._name(name)
        del self.names[name]
        return value

    def _Call(self, node: ast.Call) -> Any:
        function, arguments = self._value(node.func), self._items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self._value(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        self._at(node)
        if getattr(builtins, getattr(function, "__name__", ""), None) is function:
            function = language.BUILTINS.get(function, function)
        if function is super and not arguments:
            return super(self.source.outer("__class__"), self.receiver)
        is_plain = isinstance(getattr(function, "__func__", function), types.FunctionType)
        if is_plain and not Source.is_library(function.__code__.co_filename):
            with containers.unchanged(self.builder, function, [*arguments, *keywords.values()]):
                return call_plain(self.builder, function, arguments, keywords)
        if isinstance(function, types.BuiltinFunctionType):
            with containers.unchanged(self.builder, function, arguments):
                return function(*arguments, **keywords)
        result = function(*arguments, **keywords)
        if function in (list, dict, set):
            return containers.made_here(self.builder, result)
        if (
            isinstance(function, type)
            and hasattr(result, "__dict__")
            and not isinstance(result, Record)
            and not function.__module__.startswith("npusim.asc")
        ):
            adopt(self.builder, result)
        return result
