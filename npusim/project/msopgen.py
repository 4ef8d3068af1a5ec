"""Reading an operator's description from the JSON of msopgen, in any of the spellings that people use."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from pydantic import JsonValue

from npusim.errors import InputError, unknown_name
from npusim.isa.dtypes import DataType, int4
from npusim.project.description import (
    ATTRIBUTE_TYPES,
    FORMAT_VERSION,
    LANGUAGES,
    AttributeInfo,
    OperatorDescription,
    TensorInfo,
    has_type,
    python_name,
)

_Info = TypeVar("_Info", TensorInfo, AttributeInfo)

_LANGUAGE_ALIASES = {"py": "dsl"}
_BLANK_DEFAULTS: dict[str, JsonValue] = {"int": 0, "float": 0.0, "bool": False, "string": ""}


def object_with_plain_keys(pairs: Iterable[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    """Build a JSON object, with its keys as `read_operator` expects them."""
    entries = {}
    for key, value in pairs:
        if _plain(key) in entries:
            raise InputError(f"the key '{key}' is given twice")
        entries[_plain(key)] = value
    return entries


def read_operator(document: JsonValue, op: str | None) -> OperatorDescription:
    """Read a document's only operator, or the one named `op`."""
    optional = ("format_version", "language", "input_desc", "attr")
    entries = _entries(_choose(document, op), "an operator", ("op", "output_desc"), optional)
    if str(entries.get("format_version", FORMAT_VERSION)) not in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
        raise InputError(f"format_version {entries['format_version']} is not one that this npusim reads")
    language = _one_of(entries.get("language") or "asc", "language", (*LANGUAGES, *_LANGUAGE_ALIASES), "language")
    inputs = _read_each(_tensor, entries, "input_desc")
    outputs = _read_each(_tensor, entries, "output_desc")
    attributes = _read_each(_attribute, entries, "attr")
    _check_distinct([tensor.name for tensor in inputs + outputs] + [attribute.name for attribute in attributes])
    combinations = max(max(len(tensor.types), len(tensor.formats)) for tensor in inputs + outputs)
    return OperatorDescription(
        name=_name(entries["op"], "op"),
        language=_LANGUAGE_ALIASES.get(language, language),
        inputs=tuple(_for_each_combination(tensor, combinations) for tensor in inputs),
        outputs=tuple(_for_each_combination(tensor, combinations) for tensor in outputs),
        attributes=tuple(attributes),
    )


def _choose(document: JsonValue, op: str | None) -> JsonValue:
    operators = _as_list(document)
    names = [str(entry.get("op", "")).strip() if isinstance(entry, dict) else "" for entry in operators]
    if not operators:
        raise InputError("the list has no operator")
    if op is None and len(operators) > 1:
        raise InputError(f"there are {len(names)} operators, such as {names[0]} and {names[1]}; choose one with --op")
    if op is not None and op not in names:
        raise InputError(unknown_name("operator", op, names))
    return operators[0 if op is None else names.index(op)]


def _read_each(read: Callable[[JsonValue, str], _Info], entries: dict[str, JsonValue], key: str) -> list[_Info]:
    return [read(item, f"{key}[{index}]") for index, item in enumerate(_as_list(entries.get(key) or []))]


def _check_distinct(names: Iterable[str]) -> None:
    for name, count in Counter(map(python_name, names)).items():
        if count > 1:
            raise InputError(f"two tensors or attributes have the name '{name}'; rename one")


def _for_each_combination(tensor: TensorInfo, count: int) -> TensorInfo:
    """Give a tensor an entry for each combination. A single entry stands for all."""
    if not {len(tensor.types), len(tensor.formats)} <= {1, count}:
        raise InputError(
            f"'{tensor.name}' lists {len(tensor.types)} types and {len(tensor.formats)} formats, but the operator has "
            f"{count} combinations; give {count} of each, or one"
        )
    types, formats = (column * (count // len(column)) for column in (tensor.types, tensor.formats))
    return TensorInfo(tensor.name, tensor.param_type, types, formats)


def _tensor(node: JsonValue, where: str) -> TensorInfo:
    entries = _entries(node, where, ("name", "type"), ("param_type", "format", "shape"))
    types = tuple(_dtype(word, where) for word in _words(entries["type"], f"{where}.type"))
    formats = tuple(_format(word.upper(), where) for word in _words(entries.get("format") or "ND", f"{where}.format"))
    choices = ("required", "optional", "dynamic")
    param_type = _one_of(entries.get("param_type") or "required", "param_type", choices, where)
    return TensorInfo(_name(entries["name"], where), param_type, types, formats)


def _dtype(word: str, where: str) -> str:
    word = word.lower().removeprefix("dt_")
    try:
        name = word if word == "bool" else DataType(word).name
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if name == int4.name:
        raise InputError(f"{where}: a project cannot start from int4; describe the packed tensor as int8")
    return name


def _format(word: str, where: str) -> str:
    if not re.fullmatch("[A-Z0-9_]+", word):
        raise InputError(f"{where}: the format {word!r} must be ASCII letters, digits and _, such as ND or FRACTAL_NZ")
    return word


def _attribute(node: JsonValue, where: str) -> AttributeInfo:
    entries = _entries(node, where, ("name", "type"), ("param_type", "default_value"))
    kind = _one_of(re.sub("str$", "string", _plain(str(entries["type"]))), "type", ATTRIBUTE_TYPES, where)
    default = _default(entries.get("default_value", ""), kind, where)
    param_type = _one_of(entries.get("param_type") or "required", "param_type", ("required", "optional"), where)
    return AttributeInfo(_name(entries["name"], where), param_type, kind, default)


def _default(value: JsonValue, kind: str, where: str) -> JsonValue:
    if value == "":
        return _BLANK_DEFAULTS.get(kind, [])
    if isinstance(value, str) and kind != "string":  # msopgen's files often quote numbers and lists
        try:
            value = json.loads(value if kind == "list_string" else value.lower())
        except ValueError:
            raise InputError(f"{where}: the default_value {value!r} is not of type {kind}") from None
    if kind == "int" and isinstance(value, float) and value.is_integer():
        return int(value)
    if not has_type(value, kind) or not all(math.isfinite(x) for x in _as_list(value) if isinstance(x, float)):
        raise InputError(f"{where}: the default_value {value!r} is not a finite value of type {kind}")
    return value


def _plain(text: str) -> str:
    """Read paramType, PARAM_TYPE and ' param_type ' as one word."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", text.strip()).lower()


def _entries(node: JsonValue, where: str, required: tuple[str, ...], optional: tuple[str, ...]) -> dict[str, JsonValue]:
    if not isinstance(node, dict):
        raise InputError(f"{where} must be an object with the keys {', '.join(required)}")
    if unknown := node.keys() - {*required, *optional}:
        raise InputError(f"{where}: " + unknown_name("key", min(unknown), (*required, *optional)))
    for key in required:
        if node.get(key) in (None, "", []):
            raise InputError(f"{where}: '{key}' is missing or empty")
    return {key: value for key, value in node.items() if value is not None}


def _as_list(value: JsonValue) -> list[JsonValue]:
    return value if isinstance(value, list) else [value]


def _words(value: JsonValue, where: str) -> list[str]:
    words = []
    for item in _as_list(value):
        if not isinstance(item, str):
            raise InputError(f"{where} must be text, or a list of texts")
        words += [word.strip() for word in item.split(",")]
    return words


def _one_of(value: JsonValue, what: str, choices: tuple[str, ...], where: str) -> str:
    if _plain(str(value)) not in choices:
        raise InputError(f"{where}: " + unknown_name(what, str(value), choices))
    return _plain(str(value))


def _name(value: JsonValue, where: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", value.strip()):
        raise InputError(f"{where}: the name {value!r} must be up to 100 ASCII letters, digits and _, from a letter on")
    return value.strip()
