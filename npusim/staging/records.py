"""Objects whose attributes a kernel may assign, and the variables that carry them through loops and branches.

An object is taken apart into its leaves, which are numbers and members of enumerations, and the shape around them.
"""

from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, IntEnum
from typing import TYPE_CHECKING, Self, TypeGuard

from npusim.errors import Fault
from npusim.ir.program import Opcode
from npusim.ir.values import Value, common_dtype, dtype_of
from npusim.isa.dtypes import DataType, int32
from npusim.isa.operands import is_number
from npusim.staging.kernel import Restage, StagingBuilder, maybe_staging

# Up to so many items, a compiler picks one with selections. More go into a table.
_MAX_SELECTED_ITEMS = 4


class Record:
    """Base of tensors, queues and parameter structures."""

    if not TYPE_CHECKING:  # or any attribute would pass

        def __setattr__(self, name: str, value: object) -> None:
            if builder := maybe_staging():
                assign(builder, self, name, value)
            else:
                object.__setattr__(self, name, value)

        def __getattribute__(self, name: str) -> object:
            value = object.__getattribute__(self, name)
            return value.load() if type(value) is Cell else value

    def _with(self, **changes: object) -> Self:
        other = object.__new__(type(self))
        for name in vars(self) | changes:
            setattr(other, name, changes[name] if name in changes else getattr(self, name))
        return other


class Cell:
    """Carries objects of one shape through a loop or a branch, in variables.

    `key` names the cell across attempts at staging, so that it can come back with wider types. A member of an
    enumeration stays a constant until another one is stored in its place.
    """

    def __init__(self, builder: StagingBuilder, key: Hashable, example: object) -> None:
        self.builder, self.key, self.example = builder, key, example
        self.leaves, dtypes = _leaves(example), builder.hints.variables.get(key, {})
        self.variables = {
            place: builder.variable(dtypes.get(place) or dtype_of(leaf))
            for place, leaf in enumerate(self.leaves)
            if place in dtypes or not isinstance(leaf, IntEnum)
        }

    def fits(self, value: object) -> bool:
        return _shape(value) == _shape(self.example)

    def store(self, value: object) -> None:
        wider: dict[int, DataType] = {}
        for place, leaf in enumerate(_leaves(value)):
            if variable := self.variables.get(place):
                needed = variable.dtype if dtype_of(leaf) is variable.dtype else common_dtype(variable.dtype, leaf)
                wider |= {} if needed is variable.dtype else {place: needed}
                variable.store(leaf)
            elif leaf is not self.leaves[place]:
                wider[place] = int32
        if wider:
            self.builder.hints.variables.setdefault(self.key, {}).update(wider)
            raise Restage

    def load(self) -> object:
        variables = self.variables
        leaves = (variables[place].load() if place in variables else leaf for place, leaf in enumerate(self.leaves))
        return _rebuild(self.example, leaves)


def _is_leaf(value: object) -> TypeGuard[int]:
    return not isinstance(value, Record) and is_number(value)


def _enum_of(leaf: object) -> type[IntEnum] | None:
    return type(leaf) if isinstance(leaf, IntEnum) else leaf.enum if isinstance(leaf, Value) else None


def _parts(value: object) -> dict[str, object]:
    if isinstance(value, tuple | list):
        return {str(place): item for place, item in enumerate(value)}
    if isinstance(value, Record):
        return {name: getattr(value, name) for name in sorted(vars(value))}
    return {}


def _leaves(value: object) -> list[int]:
    return [value] if _is_leaf(value) else [leaf for part in _parts(value).values() for leaf in _leaves(part)]


def _shape(value: object) -> object:
    if _is_leaf(value):
        return _enum_of(value) or "number"
    if isinstance(value, tuple | list | Record):
        return type(value), [(name, _shape(part)) for name, part in _parts(value).items()]
    return value if isinstance(value, Enum | str) else id(value)


def _rebuild(example: object, leaves: Iterator[int]) -> object:
    if _is_leaf(example):
        leaf, enum = next(leaves), _enum_of(example)
        if enum and isinstance(leaf, Value):
            leaf.enum = enum
            return leaf
        return enum(leaf) if enum else leaf
    parts = {name: _rebuild(part, leaves) for name, part in _parts(example).items()}
    if isinstance(example, tuple | list):
        return getattr(example, "_make", type(example))(parts.values())
    return example._with(**parts) if isinstance(example, Record) else example


def choose(builder: StagingBuilder, index: int, options: Sequence[object]) -> object:
    """Return options[index] for a run-time index, without a branch."""
    if not options or any(_shape(option) != _shape(options[0]) for option in options):
        raise Fault("unsupported", "a run-time index needs items of one kind: numbers, queues, or tensors of one type")
    if dtype_of(index).is_float():
        raise Fault("unsupported", "an index must be an integer, but this one is a float; divide with //")
    # The chip would not check the index, so that costs no time.
    checked = builder.compute(Opcode.CHECK_INDEX, dtype_of(index), (index, len(options)), "free")
    rows = [_leaves(option) for option in options]
    if len(options) > _MAX_SELECTED_ITEMS:
        return _rebuild(options[0], (_look_up(builder, checked, column) for column in zip(*rows)))
    chosen = rows[-1]
    for place, row in enumerate(rows[:-1]):
        chosen = [builder.choose(checked == place, new, old) for new, old in zip(row, chosen)]
    return _rebuild(options[0], iter(chosen))


def _look_up(builder: StagingBuilder, index: int, column: Sequence[int]) -> int:
    if not any(isinstance(value, Value) for value in column) and len(set(column)) == 1:
        return column[0]
    return builder.scalar_array(common_dtype(*column), column, read_only=True)[index]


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
        value = cell
    object.__setattr__(owner, name, value)
