"""An operator's description, in the JSON of msopgen, and the check of a launch's arguments against it."""

import functools
import inspect
import json
import keyword
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from npusim.errors import InputError, unknown_name
from npusim.files import reading_json
from npusim.isa.dtypes import DataType, int4
from npusim.runtime.arrays import is_array, to_argument

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20
MAX_PARAMETERS = 64
LANGUAGES = ("asc", "tik", "dsl")
_PARAM_TYPES = ("required", "optional", "dynamic")
_ATTRIBUTE_TYPES: dict[str, Any] = {
    "int": numbers.Integral,
    "float": numbers.Real,
    "bool": bool | np.bool_,
    "string": str,
}
_BLANKS = {"int": 0, "float": 0.0, "bool": False, "string": ""}
# Names that a project's own code uses, and the endings that it gives to those of tensors.
_TAKEN = re.compile(
    "asc|tik|dsl|np|npusim|host|pipe|instance|core|step|start|count|length|padded|dtype|types|cores|blocks|tile|tiling"
    "|shape|per_core|mine|buffers|kernel|build|launch|reference|schedule|min|range|chip|hw|cache|fold|shortcuts|timing_only"
    "|functools|item_bytes|ALIGN|OP|Size|Tiling|Path|OpInfo|make_tiling|.*_(gm|queue|local)"
)


def python_name(name: str) -> str:
    """Return the name that a tensor or an attribute has in a project's code."""
    return f"{name}_" if keyword.iskeyword(name) or _TAKEN.fullmatch(name) else name


@dataclass(frozen=True)
class TensorInfo:
    name: str
    param_type: str
    types: tuple[str, ...]  # one for each combination that the operator supports
    formats: tuple[str, ...]


@dataclass(frozen=True)
class AttributeInfo:
    name: str
    param_type: str
    type: str
    default: Any


@dataclass(frozen=True)
class OpInfo:
    name: str
    language: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    attributes: tuple[AttributeInfo, ...]

    @staticmethod
    def load(path: str | os.PathLike[str], op: str | None = None) -> "OpInfo":
        """Read a description. Where the file has several, `op` names one."""
        with reading_json(Path(path), MAX_FILE_BYTES, _object) as tree:
            return _operator(_choose(tree, op))

    def to_json(self) -> str:
        inputs, outputs = (
            [{"name": t.name, "param_type": t.param_type, "type": t.types, "format": t.formats} for t in tensors]
            for tensors in (self.inputs, self.outputs)
        )
        attributes = [
            {"name": a.name, "param_type": a.param_type, "type": a.type, "default_value": a.default}
            for a in self.attributes
        ]
        head = {"format_version": FORMAT_VERSION, "op": self.name, "language": self.language}
        return json.dumps(head | {"input_desc": inputs, "output_desc": outputs, "attr": attributes}, indent=2) + "\n"

    def types(self, dtype: Any) -> dict[str, str]:
        """Return each tensor's type in the first combination whose first tensor has `dtype`."""
        tensors = (*self.inputs, *self.outputs)
        (first, *_) = self._narrow(list(range(len(tensors[0].types))), tensors[0], DataType(dtype).name, [])
        return {tensor.name: _stored(tensor.types[first]) for tensor in tensors}

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Raise InputError unless the tensors' types form a listed combination, and the attributes have theirs."""
        combinations, settled = list(range(len(self.outputs[0].types))), list[str]()
        for tensor in (*self.inputs, *self.outputs):
            value = arguments.get(python_name(tensor.name))
            if value is None and tensor.param_type == "optional":
                continue
            for array in value if tensor.param_type == "dynamic" and isinstance(value, list | tuple) else [value]:
                if not is_array(array):
                    raise self._mismatch(tensor, "an array", type(array).__name__)
                dtype = to_argument(tensor.name, array).dtype.name
                combinations = self._narrow(combinations, tensor, dtype, settled)
                settled.append(f"'{tensor.name}' is {dtype}")
        for attribute in self.attributes:
            value = arguments.get(python_name(attribute.name))
            if not (_is_of(attribute.type, value) or (value is None and attribute.param_type == "optional")):
                raise self._mismatch(attribute, attribute.type, f"{value!r}, of type {type(value).__name__}")

    def checks(self, launch: Callable[..., Any]) -> Callable[..., Any]:
        """Decorate a launch function, whose parameters have the names of the tensors and the attributes."""
        signature = inspect.signature(launch)

        @functools.wraps(launch)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            try:
                bound = signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise InputError(f"{self.name}: {error}") from None
            bound.apply_defaults()
            self.check(bound.arguments)
            return launch(*arguments, **keywords)

        return checked

    def _narrow(self, combinations: list[int], tensor: TensorInfo, dtype: str, settled: list[str]) -> list[int]:
        fitting = [number for number in combinations if _stored(tensor.types[number]) == dtype]
        if not fitting:
            expected = dict.fromkeys(tensor.types[number] for number in combinations)
            given = f" when {' and '.join(settled)}" if len(expected) < len(set(tensor.types)) else ""
            raise self._mismatch(tensor, " or ".join(expected) + given, dtype)
        return fitting

    def _mismatch(self, parameter: TensorInfo | AttributeInfo, expected: str, got: str) -> InputError:
        role = "input" if parameter in self.inputs else "output" if parameter in self.outputs else "attribute"
        return InputError(
            f"{self.name}: op_info.json expects the {role} '{parameter.name}' to be {expected}, but got {got}"
        )


def _stored(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def _is_of(kind: str, value: Any) -> bool:
    if kind.startswith("list_"):
        return isinstance(value, list | tuple) and all(_is_of(kind.removeprefix("list_"), item) for item in value)
    return isinstance(value, _ATTRIBUTE_TYPES[kind]) and (kind == "bool" or not isinstance(value, bool))


def _word(text: str) -> str:
    """Read paramType, PARAM_TYPE and ' param_type ' as one word."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", text.strip()).lower()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if _word(key) in entries:
            raise InputError(f"the key '{key}' is given twice")
        entries[_word(key)] = value
    return entries


def _entries(node: Any, where: str, required: tuple[str, ...], optional: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(node, dict):
        raise InputError(f"{where} must be an object with the keys {', '.join(required)}")
    for key in sorted(node.keys() - {*required, *optional}):
        raise InputError(f"{where}: " + unknown_name("key", key, (*required, *optional)))
    for key in required:
        if node.get(key) in (None, "", []):
            raise InputError(f"{where}: '{key}' is missing or empty")
    return {key: value for key, value in node.items() if value is not None}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _words(value: Any, where: str) -> list[str]:
    if not all(isinstance(item, str) for item in _listed(value)):
        raise InputError(f"{where} must be text, or a list of texts")
    return [word.strip() for item in _listed(value) for word in item.split(",")]


def _one_of(value: Any, what: str, choices: tuple[str, ...], where: str) -> str:
    if _word(str(value)) not in choices:
        raise InputError(f"{where}: " + unknown_name(what, str(value), choices))
    return _word(str(value))


def _name(value: Any, where: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", value.strip()):
        raise InputError(f"{where}: the name {value!r} must be up to 100 ASCII letters, digits and _, from a letter on")
    return value.strip()


def _choose(tree: Any, op: str | None) -> Any:
    operators = _listed(tree)
    names = [str(entry.get("op", "")).strip() if isinstance(entry, dict) else "" for entry in operators]
    if not operators:
        raise InputError("the list has no operator")
    if op is None and len(operators) > 1:
        raise InputError(f"there are {len(names)} operators, such as {names[0]} and {names[1]}; choose one with --op")
    if op is not None and op not in names:
        raise InputError(unknown_name("operator", op, names))
    return operators[0 if op is None else names.index(op)]


def _operator(node: Any) -> OpInfo:
    entries = _entries(node, "an operator", ("op", "output_desc"), ("format_version", "language", "input_desc", "attr"))
    if str(entries.get("format_version", FORMAT_VERSION)) not in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
        raise InputError(f"format_version {entries['format_version']} is not one that this npusim reads")
    language = _one_of(entries.get("language") or "asc", "language", (*LANGUAGES, "cpp", "py"), "language")
    inputs, outputs, attributes = (
        [read(item, f"{key}[{place}]") for place, item in enumerate(_listed(entries.get(key) or []))]
        for key, read in (("input_desc", _tensor), ("output_desc", _tensor), ("attr", _attribute))
    )
    names = [python_name(parameter.name) for parameter in (*inputs, *outputs, *attributes)]
    if len(names) > MAX_PARAMETERS:
        raise InputError(f"an operator can have at most {MAX_PARAMETERS} tensors and attributes")
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(f"two tensors or attributes have the name '{name}'; rename one")
    count = max(len(column) for tensor in (*inputs, *outputs) for column in (tensor.types, tensor.formats))
    return OpInfo(
        _name(entries["op"], "op"), {"cpp": "asc", "py": "dsl"}.get(language, language),
        tuple(_spread(t, count) for t in inputs), tuple(_spread(t, count) for t in outputs), tuple(attributes),
    )  # fmt: skip


def _spread(tensor: TensorInfo, count: int) -> TensorInfo:
    """Give a tensor an entry for each combination. A single entry stands for all."""
    if not {len(tensor.types), len(tensor.formats)} <= {1, count}:
        raise InputError(
            f"'{tensor.name}' lists {len(tensor.types)} types and {len(tensor.formats)} formats, but the operator has "
            f"{count} combinations; give {count} of each, or one"
        )
    types, formats = (column * (count // len(column)) for column in (tensor.types, tensor.formats))
    return TensorInfo(tensor.name, tensor.param_type, types, formats)


def _tensor(node: Any, where: str) -> Any:
    entries = _entries(node, where, ("name", "type"), ("param_type", "format", "shape"))
    types = [word.lower().removeprefix("dt_") for word in _words(entries["type"], f"{where}.type")]
    try:
        types = [word if word == "bool" else DataType(word).name for word in types]
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if int4.name in types:
        raise InputError(f"{where}: a project cannot start from int4; describe the packed tensor as int8")
    formats = [word.upper() for word in _words(entries.get("format") or "ND", f"{where}.format")]
    for word in (word for word in formats if not re.fullmatch("[A-Z0-9_]+", word)):
        raise InputError(f"{where}: the format {word!r} must be ASCII letters, digits and _, such as ND or FRACTAL_NZ")
    param_type = _one_of(entries.get("param_type") or "required", "param_type", _PARAM_TYPES, where)
    return TensorInfo(_name(entries["name"], where), param_type, tuple(types), tuple(formats))


def _attribute(node: Any, where: str) -> Any:
    entries = _entries(node, where, ("name", "type"), ("param_type", "default_value"))
    kinds = (*(prefix + kind for kind in _ATTRIBUTE_TYPES for prefix in ("", "list_")), "list_list_int")
    kind = _one_of(re.sub("str$", "string", _word(str(entries["type"]))), "type", kinds, where)
    default = entries.get("default_value", "")
    if default == "":
        default = _BLANKS.get(kind, [])
    elif isinstance(default, str) and kind != "string":  # msopgen's files often quote numbers and lists
        try:
            default = json.loads(default if kind == "list_string" else default.lower())
        except ValueError:
            raise InputError(f"{where}: the default_value {default!r} is not of type {kind}") from None
    if kind == "int" and isinstance(default, float) and default.is_integer():
        default = int(default)
    if not _is_of(kind, default) or not all(math.isfinite(x) for x in _listed(default) if isinstance(x, float)):
        raise InputError(f"{where}: the default_value {default!r} is not a finite value of type {kind}")
    param_type = _one_of(entries.get("param_type") or "required", "param_type", _PARAM_TYPES[:2], where)
    return AttributeInfo(_name(entries["name"], where), param_type, kind, default)
