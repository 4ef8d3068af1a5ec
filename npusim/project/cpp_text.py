"""A description's names and values as C++, and the check that they can be written so."""

import json
import keyword
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from npusim.cpp.operators.element_types import FORMATS
from npusim.errors import InputError, unknown_name
from npusim.names import snake_case
from npusim.project.description import AttributeInfo, OperatorDescription

_CPP_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires return short signed sizeof static static_assert static_cast struct switch template this thread_local throw
    true try typedef typeid typename union unsigned using virtual void volatile wchar_t while xor xor_eq NULL EOF
"""
# What the operator's class and kernel would hide, or clash with.
_OF_THE_SOURCES = "OpDef Input Output Attr AICore Option REQUIRED OPTIONAL DYNAMIC ge optiling main half std npusim"
# What reference.py uses, and the settings of a run.
_OF_A_RUN = "np chip hw cache fold shortcuts timing_only allow defines include block_dim tiling_key MAX_TILE BUFFER_NUM"
# For each type of element: its method in the definition, its type in the host code, and that in the tiling data.
_ELEMENTS = {
    "int": ("Int", "int64_t", "int64_t"),
    "float": ("Float", "float", "float"),
    "bool": ("Bool", "bool", "uint8_t"),
    "string": ("String", "char", ""),
    "list_int": ("ListInt", "gert::ContinuousVectorVector", ""),
}
_LEAST_CAPACITY = 8


class CppAttribute(NamedTuple):
    name: str
    param_type: str
    method: str  # of the definition, such as ListInt
    default: str  # empty if it has none
    host_type: str
    field_type: str  # empty if tiling data cannot hold it
    capacity: int  # of a list's field


def check_names(info: OperatorDescription) -> None:
    """CANN's build writes the names into C++ and into Python as they are, so none can be renamed."""
    for name in (info.name, snake_case(info.name)):
        _refuse_reserved(name, f"the operator {info.name}", _OF_THE_SOURCES)
    for name in [tensor.name for tensor in info.tensors] + [attribute.name for attribute in info.attributes]:
        _refuse_reserved(name, f"'{name}'", _OF_A_RUN)
    by_macro: dict[str, str] = {}
    for tensor in info.tensors:
        if (other := by_macro.setdefault(tensor.name.upper(), tensor.name)) != tensor.name:
            raise InputError(f"'{other}' and '{tensor.name}' would share the macro DTYPE_{other.upper()}; rename one")
        if unknown := set(tensor.formats) - set(FORMATS):
            raise InputError(f"'{tensor.name}': " + unknown_name("format", min(unknown), FORMATS))


def _refuse_reserved(name: str, owner: str, taken: str) -> None:
    if keyword.iskeyword(name) or name in (*_CPP_WORDS.split(), *taken.split()):
        raise InputError(f"rename {owner}: in a C++ project, C++, Python or the project itself uses the name '{name}'")


def cpp_attribute(attribute: AttributeInfo) -> CppAttribute:
    if attribute.type == "list_string":
        raise InputError(f"the attribute '{attribute.name}' is a list_string, which a C++ operator cannot have")
    element = attribute.type.removeprefix("list_")
    method, host_type, field_type = _ELEMENTS[element]
    capacity = max(_LEAST_CAPACITY, len(attribute.default)) if isinstance(attribute.default, list) else 0
    try:
        default = _literal(attribute.default, element) if has_default(attribute) else ""
    except InputError as error:
        raise InputError(f"the default_value of '{attribute.name}' {error}") from None
    method = f"List{method}" if capacity else method
    return CppAttribute(attribute.name, attribute.param_type, method, default, host_type, field_type, capacity)


def has_default(attribute: AttributeInfo) -> bool:
    """A description gives zero or nothing to an attribute that has none."""
    return attribute.param_type == "optional" or bool(attribute.default)


def _literal(value: JsonValue, element: str) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(_literal(item, element) for item in value) + "}"
    if isinstance(value, str):
        return _string(value)
    assert isinstance(value, int | float)
    if element == "float":
        if abs(value) > float(np.finfo(np.float32).max):
            raise InputError("does not fit in a float32")
        return f"{np.float32(value)!s}f"
    if not -(2**63) <= value < 2**63:
        raise InputError("does not fit in an int64")
    return "INT64_MIN" if value == -(2**63) else json.dumps(value)


def _string(text: str) -> str:
    """A question mark is escaped since it could start a trigraph."""
    if not text.isprintable() or '"' in text or "\\" in text:
        raise InputError("has a quote, a backslash or a control character, which CANN's build does not escape")
    return (
        '"' + "".join(chr(byte) if byte < 128 and byte != ord("?") else f"\\{byte:03o}" for byte in text.encode()) + '"'
    )
