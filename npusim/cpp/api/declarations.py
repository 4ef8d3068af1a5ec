"""The C++ parameters, fields and members that follow from `isa/` and the table of spellings."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from npusim.cpp.api.spellings import CALLS, ENUMS, FUNCTIONS, STRUCTS, Call, Enum, Struct
from npusim.isa import structures as plain_structures
from npusim.isa import vector_structures
from npusim.isa.dtypes import DataType
from npusim.isa.op import Tensor
from npusim.isa.operands import OperandType, Structure
from npusim.isa.table import OVERLOADS, REQUIRED, Instruction

_MAX_COUNT = 2**31 - 1  # a count of elements is signed
ELEMENT_TYPES = ("T", "U", "V", "W")
MASK = "npusim::Mask"
ENUM_SPELLINGS = {spelling.python: spelling for spelling in ENUMS}


class Declaration(NamedTuple):
    """A parameter of a function or a template, or a field."""

    name: str  # in Python's case
    cpp_type: str  # of the elements, for a tensor or an array
    default: str  # empty if there is none
    operand: OperandType | None  # None if it is not simulated
    length: int = 0  # of an array
    is_global: bool = False  # of a tensor

    def is_a(self, cls: type) -> bool:
        return self.operand is not None and cls in self.operand.classes

    @property
    def structure(self) -> type[Structure] | None:
        return next((c for c in self.operand.classes if issubclass(c, Structure)), None) if self.operand else None


class Function(NamedTuple):
    """One generated overload."""

    name: str
    row: Instruction
    parameters: dict[str, Declaration]  # the row's, and then those that only C++ has
    template: list[str]  # element types, and names of parameters
    order: list[str]  # of the function's own parameters


def upper_camel(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in name.split("_"))


def lower_camel(name: str) -> str:
    return name[0] + upper_camel(name)[1:]


def cpp_names(call: Call, row: Instruction) -> list[str]:
    return call.names.split() or [upper_camel(row.name)]


def names_of(function: str) -> list[str]:
    """Return what C++ calls a function of `asc`."""
    if function in OVERLOADS:
        names = (name for call, row in spelled_rows() if row.name == function for name in cpp_names(call, row))
        return list(dict.fromkeys(names))
    return FUNCTIONS.get(function, upper_camel(function)).split()


def enum_name(spelling: Enum) -> str:
    return spelling.name or spelling.python.__name__


@functools.cache
def enum_members(spelling: Enum) -> dict[str, int]:
    """Return the names and values in C++."""
    if not spelling.members:
        return {spelling.prefix + member.name: member.value for member in spelling.python}
    members, value = {}, -1
    for word in spelling.members.split():
        name, _, given = word.partition("=")
        value = members[spelling.prefix + name] = int(given) if given else value + 1
    return members


@functools.cache
def simulated_members(spelling: Enum) -> dict[int, IntEnum]:
    """Return Python's members, by their values in C++."""
    own, known = enum_members(spelling), spelling.python.__members__
    names = {name: name if name in known else name.removeprefix(spelling.prefix) for name in own}
    return {own[name]: known[python] for name, python in names.items() if python in known}


def spelled_rows() -> Iterator[tuple[Call, Instruction]]:
    single = {key for call in CALLS for key in call.rows.split() if "." in key}
    for call in CALLS:
        for key in call.rows.split():
            for row in OVERLOADS[key.partition(".")[0]]:
                if key == (row.opcode if row.opcode in single else row.name):
                    yield call, row


@functools.cache
def structures() -> dict[str, type[Structure]]:
    """Return the parameter structures of `isa/`, by name."""
    modules = plain_structures.__name__, vector_structures.__name__
    return {cls.__name__: cls for cls in Structure.__subclasses__() if cls.__module__ in modules}


def functions() -> Iterator[Function]:
    for call, row in spelled_rows():
        if call.by_hand:
            continue
        parameters = _parameters(call, row)
        names = [parameter.name for parameter in parameters if not parameter.is_a(DataType)]
        used = {*names, *re.findall(r"\w+", " ".join(parameter.cpp_type for parameter in parameters))}
        template = call.template.split() or [key for key in (*ELEMENT_TYPES, "is_set_mask") if key in used]
        order = call.order.split() or [name for name in names if name not in template]
        for chosen in itertools.product(*(_variants(parameter, call) for parameter in parameters)):
            if sum(parameter.is_global for parameter in chosen) < 2:
                known = {parameter.name: parameter for parameter in chosen}
                yield from (Function(name, row, known, template, order) for name in cpp_names(call, row))


def _parameters(call: Call, row: Instruction) -> list[Declaration]:
    derived = [_derive(p.name, p.type, "" if p.default is REQUIRED else _literal(p.default)) for p in row.parameters]
    named = {p.name for p in row.parameters} | {*call.template.split(), *call.order.split()}
    return [parameter for parameter in _amend(derived, call.declares) if parameter.name in named]


def _variants(parameter: Declaration, call: Call) -> list[Declaration]:
    """A mask of lanes has an overload of its own, since kernels pass functions with that type to their templates."""
    if parameter.name in call.anywhere.split():
        return [parameter, parameter._replace(is_global=True)]
    return [parameter, parameter._replace(cpp_type="uint64_t")] if parameter.cpp_type == MASK else [parameter]


@functools.cache
def fields(struct: str) -> list[Declaration]:
    """Return the structure's fields, and then those that only C++ has."""
    derived = []
    if structure := structures().get(struct):
        defaults = {f.name: _literal(f.default) for f in dataclasses.fields(structure)}
        derived = [_derive(name, operand, defaults[name]) for name, operand in structure.field_types()]
    return _amend(derived, STRUCTS.get(struct, Struct()).declares)


def field_name(struct: str, name: str) -> str:
    renames = dict(word.split(":") for word in STRUCTS.get(struct, Struct()).renames.split())
    return lower_camel(renames.get(name, name))


def is_template(struct: str) -> bool:
    return any(field.cpp_type == "T" for field in fields(struct))


def _derive(name: str, operand: OperandType, default: str) -> Declaration:
    declaration = Declaration(name, "T", default, operand)
    first = operand.classes[0]
    if structure := declaration.structure:
        return declaration._replace(cpp_type=structure.__name__ + "<T>" * is_template(structure.__name__))
    if first in (Tensor, DataType) or operand.role == "data":
        return declaration
    if first in ENUM_SPELLINGS:
        return declaration._replace(cpp_type=enum_name(ENUM_SPELLINGS[first]))
    if first is int and tuple in operand.classes:
        return declaration._replace(cpp_type=MASK)
    if operand.range and operand.range.high != _MAX_COUNT:
        bits = next(bits for bits in (8, 16, 32, 64) if operand.range.high < 2**bits)
        return declaration._replace(cpp_type=f"{'u' * (operand.range.low >= 0)}int{bits}_t")
    return declaration._replace(cpp_type=first.__name__ if first in (bool, float) else "int32_t")


def _literal(value: object) -> str:
    if isinstance(value, IntEnum) and type(value) in ENUM_SPELLINGS:
        return f"{enum_name(ENUM_SPELLINGS[type(value)])}::{value.name}"
    return str(value).lower() if isinstance(value, int | float) else ""


def _amend(derived: list[Declaration], declares: str) -> list[Declaration]:
    found = {declaration.name: declaration for declaration in derived}
    for word in declares.split():
        typed, _, default = word.partition("=")
        name, _, array = typed.partition(":")
        cpp_type, _, length = array.removesuffix("]").partition("[")
        old = found.get(name, Declaration(name, "", "", None))
        found[name] = old._replace(
            cpp_type=cpp_type or old.cpp_type, default=default or old.default, length=int(length or 0)
        )
    return list(found.values())
