"""Stages the expressions of a jit function. Constants are worked out on the way, and the rest becomes the program."""

import ast
import functools
import math
import operator
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import NoReturn, TypeVar, cast

import numpy as np

from npusim.errors import Fault, Line
from npusim.ir.values import NeedsConstant, ScalarArray, Value, dtype_of
from npusim.isa.dtypes import DataType
from npusim.isa.operands import is_number
from npusim.staging import containers, language, maths, refusals
from npusim.staging.call_stacks import users
from npusim.staging.kernel import StagingBuilder
from npusim.staging.language import OPERATORS
from npusim.staging.plain_calls import adopt, call_plain, call_traced, is_users_function, is_users_object
from npusim.staging.records import Cell, Record, assign, choose
from npusim.staging.source import Source

MAX_UNROLLED = 2**16
RETURNED = "<returned>"

_Item = TypeVar("_Item")

_ROUNDINGS = (math.ceil, math.floor, round, int, math.trunc)
_VALUE_ATTRIBUTES = ("bitcast", "cast", "ceildiv", "dtype", "logical_and", "logical_or")


class Unset(str):
    """Stands for a name that has no single value after a loop or a branch. It says why."""


def _may_fault(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Call | ast.Subscript | ast.Div | ast.FloorDiv | ast.Mod) for part in ast.walk(node))


def _is_run_time_slice(index: object) -> bool:
    return isinstance(index, slice) and any(isinstance(part, Value) for part in (index.start, index.stop, index.step))


def _take_declaration(value: object) -> DataType | None:
    if isinstance(value, Value) and value.declares_type:
        value.declares_type = False
        return value.dtype
    return None


class ExpressionStager:
    """Holds the names of one call of one function. A method named after a kind of node stages that kind."""

    def __init__(self, builder: StagingBuilder, source: Source, arguments: dict[str, object]) -> None:
        self.builder, self.source, self.names = builder, source, arguments
        self.caller = builder.location()
        self.users_caller = users(self.caller) if builder.call_depth else None
        # A library function that a user's kernel calls is reported at the user's line.
        self.reports_caller = source.in_library and not Source.is_library(self.caller.file)
        self.receiver = next(iter(arguments.values()), None)
        self.read: list[object] = []  # every value that a local name has been read as
        self.dtypes: dict[str, DataType] = {}  # of the names that are declared with one

    def _at(self, node: ast.stmt | ast.expr) -> None:
        if self.reports_caller:
            self.builder.line = self.caller
        else:
            self.builder.line = Line(self.source.file, node.lineno, self.users_caller)

    def _refuse(self, node: ast.AST) -> NoReturn:
        raise refusals.construct(node)

    def _unrolled(self, items: object) -> Iterable[object]:
        for count, item in enumerate(cast("Iterable[object]", items)):
            if count >= MAX_UNROLLED:
                message = f"this loop unrolls more than {MAX_UNROLLED:,} times; use range, which stays a loop"
                raise Fault("capacity", message)
            yield item

    def _fork(self, node: ast.AST, test: Value, *sides: Callable[[], bool]) -> bool:
        """Stage both sides of a run-time branch, and join the names that they leave different.

        Each side returns whether it reaches its end, and so does this.
        """
        builder, line, before = self.builder, self.builder.line, self.names
        scopes, ends = [], []
        for side in sides:
            self.names = dict(before)
            with builder.inside() as scope:
                if side():
                    ends.append((scope, self.names))
            scopes.append(scope)
        self.names, builder.line = before, line
        cells = {}
        for name in {name: None for _, names in ends for name in names}:
            values = [names.get(name, Unset("it is set on only one side of a run-time branch")) for _, names in ends]
            unset = [value for value in values if isinstance(value, Unset)]
            # The one side that goes on has made its values in a scope that ends here.
            agreed = values[0] is (values[1] if len(values) == 2 else before.get(name, unset))
            if unset or agreed:
                before[name] = (unset or values)[-1]
                continue
            cell = Cell(builder, (id(node), name), values[0])
            if not cell.fits(values[-1]):
                before[name] = Unset(
                    f"the sides of a run-time branch give it different kinds of value{refusals.for_arrays(values[0])}"
                )
                continue
            cells[name] = cell
            for (scope, _), value in zip(ends, values):
                with builder.inside(scope):
                    cell.store(value)
        builder.add_if(test, scopes[0], scopes[1], line)
        before.update({name: cell.load() for name, cell in cells.items()})
        return bool(ends)

    def _bind(self, target: ast.expr, value: object, dtype: DataType | None = None) -> None:
        """Assign to a target. A name or an attribute that is declared with a `dtype` keeps it from then on."""
        if isinstance(target, ast.Name):
            if dtype := dtype or _take_declaration(value):
                self.dtypes[target.id] = dtype
            self.names[target.id] = self._converted(value, self.dtypes.get(target.id))
        elif isinstance(target, ast.Tuple | ast.List):
            for element, item in zip(target.elts, self._unpacked(target.elts, value)):
                self._bind(element.value if isinstance(element, ast.Starred) else element, item)
        elif isinstance(target, ast.Attribute):
            self._set_attribute(self._value(target.value), target.attr, value, dtype)
        elif isinstance(target, ast.Subscript):
            self._set_item(self._value(target.value), self._value(target.slice), value)
        else:
            self._refuse(target)

    def _unpacked(self, targets: Sequence[ast.expr], value: object) -> list[object]:
        """Return an item for each target. A starred one takes a list of those that the others leave."""
        containers.check_may_advance(self.builder, value)
        items = list(self._unrolled(value))
        star = next((place for place, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if star is not None and (stop := star + len(items) - len(targets) + 1) >= star:
            items[star:stop] = [containers.made_here(self.builder, items[star:stop])]
        if len(items) != len(targets):
            raise Fault("unsupported", f"{len(items)} values cannot be unpacked into {len(targets)} names")
        return items

    def _set_attribute(self, owner: object, name: str, value: object, dtype: DataType | None = None) -> None:
        if isinstance(accessor := getattr(type(owner), name, None), property) and accessor.fset:
            self._call(accessor.fset, [owner, value], {})
            return
        refusals.check_assignable(owner, name)
        declared = self.builder.attribute_dtypes
        if dtype := dtype or _take_declaration(value):
            declared[id(owner), name] = dtype, owner
        value = self._converted(value, declared.get((id(owner), name), (None,))[0])
        if isinstance(owner, Record):
            setattr(owner, name, value)
        else:
            assign(self.builder, owner, name, value)

    def _set_item(self, owner: object, index: object, value: object) -> None:
        if isinstance(owner, list) and isinstance(index, Value) and isinstance(value, Record):
            raise refusals.replaced_item()
        if isinstance(owner, list | np.ndarray) and (isinstance(index, Value) or _is_run_time_slice(index)):
            raise refusals.run_time_index(owner, isinstance(index, slice))
        if isinstance(owner, ScalarArray) and isinstance(index, slice):
            raise Fault("unsupported", "a slice of an asc.array cannot be assigned to; assign its items in a loop")
        containers.check_may_change(self.builder, owner)
        if is_users_object(owner) and not isinstance(owner, containers.MUTABLE):
            call_plain(self.builder, operator.setitem, [owner, index, value], {})
        else:
            cast(dict[object, object], owner)[index] = value

    def _converted(self, value: object, dtype: DataType | None) -> object:
        """A constant stays one only if it has that type as a constant. Anything but a number is left alone."""
        if dtype is None or not is_number(value) or isinstance(value, Enum):
            return value
        number = self.builder.cast(cast(float, value), dtype)
        if not isinstance(number, Value) and dtype_of(number) is not dtype:
            return self.builder.variable(dtype, number).load()
        return float(number) if isinstance(number, np.floating) else number

    def _annotated_dtype(self, annotation: object) -> DataType | None:
        """Return the type that an annotation names, as asc.uint8, T or 'x.dtype' do. Nothing is called to find it."""
        if isinstance(annotation, str) and not self.source.in_library:
            first, *attributes = annotation.strip("'\"").split(".")
            try:
                head = self.names[first] if first in self.names else self.source.outer(first)
                annotation = language.ConstExpr.unwrap(functools.reduce(getattr, attributes, head))
            except (KeyError, AttributeError, ValueError, Fault):
                return None
            if isinstance(annotation, DataType):
                self._name(first)  # the program now rests on that name
        return annotation if isinstance(annotation, DataType) else None

    def _value(self, node: ast.expr) -> object:
        return _METHODS[type(node)](self, node)

    def _condition(self, node: ast.expr) -> object:
        value = self._logical(node, is_test=True) if isinstance(node, ast.BoolOp) else self._value(node)
        self._check_not_a_view(value)
        return value

    def _check_not_a_view(self, value: object) -> None:
        if id(value) in self.builder.indexed_views and not self.source.in_library:
            raise refusals.tensor_as_number()

    def _name(self, name: str) -> object:
        if name not in self.names:
            try:
                value = self.source.outer(name)
            except KeyError:
                known = {*self.names, *self.source.function.__globals__}
                raise Fault("unsupported", refusals.unknown("name", name, known)) from None
            self.builder.outer_reads.append((functools.partial(self.source.outer, name), value))
            return language.ConstExpr.unwrap(value)
        value = self.names[name]
        if isinstance(value, Unset):
            what = "the returned value" if name == RETURNED else f"'{name}'"
            raise Fault("unsupported", f"{what} cannot be used here: {value}")
        self.read.append(value)
        return value

    def _Name(self, node: ast.Name) -> object:
        return self._name(node.id)

    def _Constant(self, node: ast.Constant) -> object:
        return node.value

    def _Attribute(self, node: ast.Attribute) -> object:
        return self._attribute(self._value(node.value), node.attr)

    def _attribute(self, owner: object, name: str) -> object:
        # pyasc has run-time values where npusim has constants, such as in a Struct that the kernel fills.
        if name in _VALUE_ATTRIBUTES and is_number(owner) and not hasattr(owner, name):
            owner = self.builder.variable(dtype_of(owner), cast(float, owner)).load()
        if name in maths.METHODS and isinstance(owner, Value):
            return functools.partial(maths.METHODS[name], owner)
        if isinstance(accessor := getattr(type(owner), name, None), property) and is_users_function(accessor.fget):
            return self._call(accessor.fget, [owner], {})
        value = getattr(owner, name)
        if isinstance(owner, types.ModuleType) and not refusals.is_npusims(owner):
            self.builder.outer_reads.append((functools.partial(getattr, owner, name), value))
        return value.load() if type(value) is Cell else value

    def _Subscript(self, node: ast.Subscript) -> object:
        return self._item(self._value(node.value), self._value(node.slice))

    def _item(self, owner: object, index: object) -> object:
        if isinstance(owner, np.ndarray) and isinstance(index, tuple) and any(isinstance(i, Value) for i in index):
            if not all(map(is_number, index)):
                raise Fault("unsupported", "a run-time index cannot stand beside a slice; write table[i][start:stop]")
            return functools.reduce(self._item, index, cast(object, owner))
        if isinstance(index, Value) and isinstance(owner, tuple | list | np.ndarray):
            return choose(self.builder, index, owner.tolist() if isinstance(owner, np.ndarray) else owner)
        if isinstance(index, slice) and not isinstance(owner, Record):
            if _is_run_time_slice(index):
                raise refusals.run_time_index(owner, is_slice=True)
            if isinstance(owner, ScalarArray | list):  # a copy, as in Python
                return containers.made_here(self.builder, [owner[place] for place in range(len(owner))[index]])
        return self._apply(ast.Subscript, owner, index)

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self._value(part) for part in (node.lower, node.upper, node.step)))

    def _items(self, nodes: Sequence[ast.expr]) -> list[object]:
        items: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self._each_of(node.value)
            else:
                items.append(self._value(node))
        return items

    def _Tuple(self, node: ast.Tuple) -> tuple[object, ...]:
        return tuple(self._items(node.elts))

    def _List(self, node: ast.List) -> object:
        return containers.made_here(self.builder, self._items(node.elts))

    def _Set(self, node: ast.Set) -> object:
        return containers.made_here(self.builder, set(self._items(node.elts)))

    def _Dict(self, node: ast.Dict) -> object:
        entries: dict[object, object] = {}
        for key, value in zip(node.keys, node.values):
            entries |= {self._value(key): self._value(value)} if key else cast(dict[object, object], self._value(value))
        return containers.made_here(self.builder, entries)

    def _each_of(self, node: ast.expr) -> Iterable[object]:
        items = self._value(node)
        containers.check_may_advance(self.builder, items)
        return self._unrolled(items)

    def _comprehension(self, clauses: Sequence[ast.comprehension], make: Callable[[], _Item]) -> Iterator[_Item]:
        """Return the items, each of which is staged only when it is asked for."""
        own: dict[str, object] = {}

        def through(items: Iterable[object], clause: ast.comprehension, *inner: ast.comprehension) -> Iterator[_Item]:
            for item in items:
                with self._seeing(own):
                    self._bind(clause.target, item)
                with self._seeing(self.names | own):
                    if not all(map(self._keeps, clause.ifs)):
                        continue
                    made = through(self._each_of(inner[0].iter), *inner) if inner else [make()]
                yield from made

        return through(self._each_of(clauses[0].iter), *clauses)

    @contextmanager
    def _seeing(self, names: dict[str, object]) -> Iterator[None]:
        outer = self.names, self.dtypes
        self.names, self.dtypes = names, {}
        try:
            yield
        finally:
            self.names, self.dtypes = outer

    def _keeps(self, test: ast.expr) -> bool:
        if isinstance(value := self._condition(test), Value):
            remedy = "write 'x if test else 0' as the item, or a for loop with an if"
            raise Fault("unsupported", f"the if of a comprehension cannot test a run-time value; {remedy}")
        return bool(value)

    def _GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp | ast.SetComp) -> Iterator[object]:
        return containers.made_here(self.builder, self._comprehension(node.generators, lambda: self._value(node.elt)))

    def _ListComp(self, node: ast.ListComp) -> object:
        return containers.made_here(self.builder, list(self._GeneratorExp(node)))

    def _SetComp(self, node: ast.SetComp) -> object:
        return containers.made_here(self.builder, set(self._GeneratorExp(node)))

    def _DictComp(self, node: ast.DictComp) -> object:
        entries = self._comprehension(node.generators, lambda: (self._value(node.key), self._value(node.value)))
        return containers.made_here(self.builder, dict(entries))

    def _JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(str, self._items(node.values)))

    def _FormattedValue(self, node: ast.FormattedValue) -> str:
        conversion = "" if node.conversion < 0 else f"!{node.conversion:c}"
        spec = self._value(node.format_spec) if node.format_spec else ""
        refusals.check_text(value := self._value(node.value))
        return f"{{0{conversion}:{{1}}}}".format(value, spec)

    def _BinOp(self, node: ast.BinOp) -> object:
        return self._operate(type(node.op), node.left, self._value(node.left), self._value(node.right))

    def _operate(self, kind: type, left: ast.expr, *operands: object) -> object:
        result = self._apply(kind, *operands)
        if isinstance(result, Value) and not self.source.in_library:
            refusals.check_width(operands)
            self.builder.differences.note_operation(kind, left, operands, result)
        return result

    def _apply(self, kind: type, *operands: object) -> object:
        if not self.source.in_library and any(map(is_users_object, operands)):
            return call_plain(self.builder, OPERATORS[kind], list(operands), {})
        return OPERATORS[kind](*operands)

    def _UnaryOp(self, node: ast.UnaryOp) -> object:
        operand = self._condition(node.operand) if isinstance(node.op, ast.Not) else self._value(node.operand)
        return self._apply(type(node.op), operand)

    def _Compare(self, node: ast.Compare) -> object:
        return self._chain(self._value(node.left), node.ops, node.comparators)

    def _chain(self, left: object, kinds: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> object:
        """The rest of a chain of comparisons becomes a branch only if working it out could do harm."""
        right = self._value(others[0])
        holds = self._apply(type(kinds[0]), left, right)
        if len(kinds) == 1 or not (isinstance(holds, Value) or holds):
            return holds
        rest = functools.partial(self._chain, right, kinds[1:], others[1:])
        if not isinstance(holds, Value):
            return rest()
        if any(map(_may_fault, others[1:])):
            return self._either(others[0], holds, rest, lambda: False)
        return operator.and_(holds, rest())

    def _BoolOp(self, node: ast.BoolOp) -> object:
        return self._logical(node, is_test=False)

    def _logical(self, node: ast.BoolOp, is_test: bool, place: int = 0) -> object:
        """`is_test` says that only the truth of the result is used."""
        operand, is_and = node.values[place], isinstance(node.op, ast.And)
        value = self._condition(operand) if is_test else self._value(operand)
        self._check_not_a_view(value)
        if place == len(node.values) - 1:
            return value
        if not isinstance(value, Value):
            return self._logical(node, is_test, place + 1) if bool(value) == is_and else value
        note = id if is_test or self.source.in_library else self.builder.differences.note_logical_operand

        def rest() -> object:
            note(last := self._logical(node, is_test, place + 1))
            return last != 0 if isinstance(last, Value) else bool(last)

        if not is_and:
            note(value)
        sides = rest, lambda: not is_and
        return self._either(operand, value, *(sides if is_and else sides[::-1]))

    def _IfExp(self, node: ast.IfExp) -> object:
        test = self._condition(node.test)
        if not isinstance(test, Value):
            return self._value(node.body if test else node.orelse)
        return self._either(node, test, lambda: self._value(node.body), lambda: self._value(node.orelse))

    def _either(self, node: ast.expr, test: Value, *sides: Callable[[], object]) -> object:
        name = "this expression"

        def setter(side: Callable[[], object]) -> Callable[[], bool]:
            def run() -> bool:
                value = side()
                self.names[name] = value
                return True

            return run

        self._fork(node, test, *map(setter, sides))
        value = self._name(name)
        del self.names[name]
        return value

    def _Call(self, node: ast.Call) -> object:
        function = cast("Callable[..., object]", self._value(node.func))
        match node.args:
            case [ast.BinOp(left, ast.Div(), right)] if function in _ROUNDINGS and not node.keywords:
                a, b = cast(list[float], self._items([left, right]))
                self.builder.differences.note_numbers(a, b)
                return language.rounded_quotient(function, a, b)
        arguments = self._items(node.args)
        keywords: dict[str, object] = {}
        for keyword in node.keywords:
            value = self._value(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else cast(Mapping[str, object], value))
        self._at(node)
        return self._call(function, arguments, keywords)

    def _call(self, function: Callable[..., object], arguments: list[object], keywords: dict[str, object]) -> object:
        for argument in arguments:
            containers.check_may_advance(self.builder, argument)
        if function in (min, max, math.fsum) and len(arguments) == 1 and containers.is_iterator(arguments[0]):
            arguments = [list(self._unrolled(arguments[0]))]
        if isinstance(function, type | types.BuiltinFunctionType | np.ufunc):
            function = self._meaning(function, [*arguments, *keywords.values()])
        refusals.check_call(function, arguments)
        if function is super and not arguments:
            return super(cast(type, self.source.outer("__class__")), self.receiver)
        if is_users_function(function):
            with containers.unchanged(self.builder, function, [*arguments, *keywords.values()]):
                result = call_plain(self.builder, function, arguments, keywords)
        else:
            try:
                result = self._call_library(function, arguments, keywords)
            except NeedsConstant:
                if isinstance(function, type) and function.__module__ != "builtins":
                    raise
                raise refusals.needs_constant(function) from None
            except Fault as fault:
                for argument in (*arguments, *keywords.values()) if "must be a number" in str(fault) else ():
                    self._check_not_a_view(argument)
                raise
        is_new_container = isinstance(function, type) and isinstance(result, containers.MUTABLE)
        if is_new_container or (containers.is_iterator(result) and id(result) not in self.builder.container_scopes):
            containers.made_here(self.builder, result)
        return result

    def _meaning(self, function: Callable[..., object], arguments: Sequence[object]) -> Callable[..., object]:
        """These builtins need the stager. `language` has the others."""
        own: dict[object, Callable[..., object]] = {
            getattr: self._getattr, setattr: self._set_attribute, map: self._map, filter: self._filter,
            isinstance: isinstance if self.source.in_library else self.builder.differences.is_instance,
        }  # fmt: skip
        if function in (bool, float, int, round, range) or getattr(function, "__module__", "") == "math":
            for argument in arguments:
                self._check_not_a_view(argument)
        return own.get(function) or language.meaning(function, arguments)

    def _getattr(self, owner: object, name: str, *default: object) -> object:
        is_missing = default and not hasattr(owner, name) and not (isinstance(owner, Value) and hasattr(0, name))
        return default[0] if is_missing else self._attribute(owner, name)

    def _map(self, function: Callable[..., object], *columns: Iterable[object]) -> Iterator[object]:
        return (self._call(function, list(row), {}) for row in zip(*columns))

    def _filter(self, test: Callable[..., object] | None, items: Iterable[object]) -> Iterator[object]:
        for item in items:
            if isinstance(keeps := self._call(test, [item], {}) if test else item, Value):
                raise Fault("unsupported", "filter cannot test a run-time value; write a for loop with an if")
            if keeps:
                yield item

    def _call_library(
        self, function: Callable[..., object], arguments: list[object], keywords: dict[str, object]
    ) -> object:
        """Call a class, a jit function, or a function of Python or npusim."""
        if isinstance(function, types.BuiltinFunctionType):
            with containers.unchanged(self.builder, function, arguments):
                return function(*arguments, **keywords)
        if not isinstance(function, type) or function.__module__.startswith(("npusim.asc", "npusim.staging")):
            return function(*arguments, **keywords)
        result = call_traced(self.builder, function, arguments, keywords)
        if hasattr(result, "__dict__") and not isinstance(result, Record | type):
            adopt(self.builder, result)
        return result


_METHODS: dict[type[ast.expr], Callable[[ExpressionStager, ast.expr], object]] = {
    kind: getattr(ExpressionStager, f"_{kind.__name__}", ExpressionStager._refuse) for kind in ast.expr.__subclasses__()
}
