"""Objects whose attributes a kernel may assign, and the variables that carry them through loops and branches.

An object is taken apart into its leaves, which are numbers and members of enumerations, and the shape around them.
"""

from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, IntEnum
from typing import TYPE_CHECKING, NoReturn, Self, TypeGuard

from npusim.errors import Fault, Line
from npusim.ir.program import Opcode
from npusim.ir.values import ChosenArray, ScalarArray, Value, dtype_of, is_negative_constant, merged_dtype
from npusim.isa.dtypes import DataType, int32, int64
from npusim.isa.operands import is_number
from npusim.staging import containers
from npusim.staging.aliases import Identity
from npusim.staging.kernel import Restage, StagingBuilder, maybe_staging

# Up to so many items, a compiler picks one with selections. More go into a table.
_MAX_SELECTED_ITEMS = 4


class Record:
    """Base of tensors, queues and parameter structures."""

    if not TYPE_CHECKING:  # or any attribute would pass

        def __setattr__(self, name: str, value: object) -> None:
            if builder := maybe_staging():
                _change(builder, self, name, value)
            else:
                object.__setattr__(self, name, value)

        def __getattribute__(self, name: str) -> object:
            value = object.__getattribute__(self, name)
            return value.load() if type(value) is Cell or type(value) is _Undecided else value

    def _with(self, **changes: object) -> Self:
        other = object.__new__(type(self))
        for name in vars(self) | changes:
            setattr(other, name, changes[name] if name in changes else getattr(self, name))
        return other


class _Undecided:
    """Stands for an attribute that a change may or may not have reached, where no selection can express that."""

    def __init__(self, owner: object, name: str, line: Line) -> None:
        self.fault = Fault(
            "unsupported",
            f"line {line.number} gives '{name}' its first value, or another kind of value, in a {type(owner).__name__} "
            "that is selected at run time; set up each one before it is selected, by its own name or in a loop over "
            "the list or over asc.static_range",
        )

    def load(self) -> NoReturn:
        raise self.fault


class Cell:
    """Carries objects of one shape through a loop or a branch, in variables.

    `key` names the cell across attempts at staging, so that it can come back with wider types. A member of an
    enumeration stays a constant until another one is stored in its place.
    """

    def __init__(self, builder: StagingBuilder, key: Hashable, example: object) -> None:
        self.builder, self.key, self.example, self.scope = builder, key, example, builder.scope
        self.leaves, hinted = _leaves(example), builder.hints.variables.get(key, {})
        self.contents = {place: set(hinted.get(place) or _demands(leaf)) for place, leaf in enumerate(self.leaves)}
        self.variables = {
            place: builder.variable(_dtype_for(self.contents[place]))
            for place, leaf in enumerate(self.leaves)
            if place in hinted or not isinstance(leaf, IntEnum)
        }
        # For each record inside: the number of its original, and the values that this can have.
        self.numbers = [builder.variable(int32) for _ in _records(example)]
        self.origins: list[set[int]] = [set() for _ in self.numbers]

    def fits(self, value: object) -> bool:
        return _shape(value) == _shape(self.example)

    def store(self, value: object) -> None:
        wider = {}
        for place, leaf in enumerate(_leaves(value, load=True)):
            contents = self.contents[place]
            contents |= _demands(leaf)
            if variable := self.variables.get(place):
                variable.store(leaf)
            if _dtype_for(contents) is not variable.dtype if variable else leaf is not self.leaves[place]:
                wider[place] = contents
        if wider:
            self.builder.hints.variables.setdefault(self.key, {}).update(wider)
            raise Restage
        for identity, number, origins in zip(_identities(self.builder, value), self.numbers, self.origins):
            self.builder.aliases.store(identity, number, origins)
        _freeze_lists(self.builder, value)

    def load(self) -> object:
        leaves = list(self.leaves)
        for place, variable in self.variables.items():
            leaves[place] = loaded = variable.load()
            loaded.negative_constant = -1 in self.contents[place] and variable.dtype.is_signed()
        numbers = [number.load() for number in self.numbers]
        return _copy(self.builder, self.example, iter(leaves), zip(numbers, self.origins))


def _demands(leaf: int) -> set[DataType | int]:
    """Return what a leaf asks of the type of its variable: a type, or a constant that stands for all like it."""
    if not isinstance(leaf, Value) and dtype_of(leaf) is int64 and 0 < leaf < 2**32:
        return {2**31}
    return {dtype_of(leaf), -1} if is_negative_constant(leaf) else {dtype_of(leaf)}


def _dtype_for(demands: set[DataType | int]) -> DataType:
    first, *others = demands
    return first if isinstance(first, DataType) and not others else merged_dtype(*demands)


def _is_leaf(value: object) -> TypeGuard[int]:
    return not isinstance(value, Record) and is_number(value)


def _enum_of(leaf: object) -> type[IntEnum] | None:
    return type(leaf) if isinstance(leaf, IntEnum) else leaf.enum if isinstance(leaf, Value) else None


def _parts(value: object, load: bool = False) -> dict[str, object]:
    """Without `load`, a part that is kept in variables is given as an example, and the program gains nothing."""
    if isinstance(value, (tuple, list)):
        return {str(place): item for place, item in enumerate(value)}
    fields = sorted(vars(value).items()) if isinstance(value, Record) else []
    return {name: part.example if type(part) is Cell and not load else getattr(value, name) for name, part in fields}


def _leaves(value: object, load: bool = False) -> list[int]:
    if _is_leaf(value):
        return [value]
    return [leaf for part in _parts(value, load).values() for leaf in _leaves(part, load)]


def _records(value: object, load: bool = False) -> list[Record]:
    """Return the records in a value, inner ones first."""
    inner = [record for part in _parts(value, load).values() for record in _records(part, load)]
    return [*inner, value] if isinstance(value, Record) else inner


def _identities(builder: StagingBuilder, value: object) -> list[Identity]:
    return [builder.aliases.identity(record, builder.top) for record in _records(value, load=True)]


def _freeze_lists(builder: StagingBuilder, value: object) -> None:
    if isinstance(value, list):
        containers.freeze(builder, value)
    for part in _parts(value).values():
        _freeze_lists(builder, part)


def _shape(value: object) -> object:
    if _is_leaf(value):
        return _enum_of(value) or "number"
    if isinstance(value, tuple | list | Record):
        return type(value), [(name, _shape(part)) for name, part in _parts(value).items()]
    return value if isinstance(value, Enum | str) else id(value)


def _copy(
    builder: StagingBuilder, example: object, leaves: Iterator[int], sources: Iterator[tuple[int, set[int]]]
) -> object:
    """Return what stands for an object that is selected at run time. `sources` has each record's number and origins."""
    if _is_leaf(example):
        leaf, enum = next(leaves), _enum_of(example)
        if enum and isinstance(leaf, Value):
            leaf.enum = enum
            return leaf
        return enum(leaf) if enum else leaf
    parts = {name: _copy(builder, part, leaves, sources) for name, part in _parts(example).items()}
    if isinstance(example, tuple | list):
        items = getattr(example, "_make", type(example))(parts.values())
        _freeze_lists(builder, items)
        return items
    if isinstance(example, Record):
        example = example._with(**parts)
        builder.aliases.add_copy(example, *next(sources))
    return example


def choose(builder: StagingBuilder, index: int, options: Sequence[object]) -> object:
    """Return options[index] for a run-time index, without a branch."""
    arrays = [option for option in options if isinstance(option, ScalarArray)]
    like_arrays = len(arrays) == len(options) and len({(array.dtype, len(array)) for array in arrays}) == 1
    if not like_arrays and (not options or any(_shape(option) != _shape(options[0]) for option in options)):
        raise Fault(
            "unsupported",
            "a run-time index needs items of one kind: numbers, queues, tensors of one type, structures of one "
            "asc.Struct class, or asc.arrays of one type and length; for others, unroll with asc.static_range",
        )
    if dtype_of(index).is_float():
        raise Fault("unsupported", "an index must be an integer, but this one is a float; divide with //")
    # The chip would not check the index, so that costs no time.
    checked = builder.compute(Opcode.CHECK_INDEX, dtype_of(index), (index, len(options)), "free")
    if like_arrays:
        return ChosenArray(checked, arrays)
    _freeze_lists(builder, tuple(options))
    identities = [_identities(builder, option) for option in options]
    numbers = _choose_row(builder, checked, [[*map(builder.aliases.number, row)] for row in identities])
    origins = [{origin for identity in column for origin in identity.origins} for column in zip(*identities)]
    leaves = _choose_row(builder, checked, [_leaves(option, load=True) for option in options])
    return _copy(builder, options[0], iter(leaves), zip(numbers, origins))


def _choose_row(builder: StagingBuilder, index: int, rows: list[list[int]]) -> list[int]:
    if len(rows) > _MAX_SELECTED_ITEMS:
        return [_look_up(builder, index, column) for column in zip(*rows)]
    chosen = rows[-1]
    for place, row in enumerate(rows[:-1]):
        chosen = [builder.choose(index == place, new, old) for new, old in zip(row, chosen)]
    return chosen


def _look_up(builder: StagingBuilder, index: int, column: Sequence[int]) -> int:
    if not any(isinstance(value, Value) for value in column) and len(set(column)) == 1:
        return column[0]
    return builder.scalar_array(merged_dtype(*column), column, read_only=True)[index]


def _change(builder: StagingBuilder, record: Record, name: str, value: object) -> None:
    """Set an attribute of a record, and of each other record when that is the same object at run time."""
    changed = builder.aliases.identity(record, builder.scope)
    held = [
        (cell, cell.load())
        for cell in builder.record_attributes
        if cell.scope.open and any(changed.origins & origins for origins in cell.origins)
    ]
    for other in builder.aliases.affected_by_change(changed):
        has_value = name in vars(other.record) and type(vars(other.record)[name]) is not _Undecided
        if has_value and _shape(old := getattr(other.record, name)) == _shape(value):
            is_same = builder.aliases.number(other) == builder.aliases.number(changed)
            assign(builder, other.record, name, choose(builder, is_same, (old, value)) if _leaves(value) else old)
        elif other.scope is builder.scope:
            vars(other.record)[name] = _Undecided(record, name, builder.location())
        else:  # an earlier line of a loop may read it
            raise _Undecided(record, name, builder.location()).fault
    assign(builder, record, name, value)
    for cell, copy in held:
        cell.store(copy)


def assign(builder: StagingBuilder, owner: object, name: str, value: object) -> None:
    """Set an attribute. One that is also set in another loop or branch is kept in a Cell."""
    key, fields, variables = (type(owner).__qualname__, name), vars(owner), builder.hints.variables
    old = fields.get(name)
    if type(old) is Cell and old.builder is builder and old.fits(value):
        old.store(value)
        return
    last_set_in = builder.attribute_scopes.get((id(owner), name), (builder.top,))[0]
    if name in fields and old is not value and builder.scope is not last_set_in and builder.scope is not builder.top:
        if key in variables or not _leaves(value):
            raise Fault(
                "unsupported",
                f"'{name}' is set in a run-time loop or branch to another kind of value than before, or on an "
                "object from outside the kernel; only numbers, queues and tensors of one type can change there",
            )
        variables[key] = {}
        raise Restage
    builder.attribute_scopes[id(owner), name] = (builder.scope, owner)
    if key in variables and _leaves(value):
        cell = Cell(builder, key, value)
        cell.store(value)
        builder.record_attributes += [cell] if cell.numbers else []
        value = cell
    object.__setattr__(owner, name, value)
