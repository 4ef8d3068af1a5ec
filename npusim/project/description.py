"""An operator's description: its tensors and attributes, and their names in a project's code."""

import json
import keyword
import numbers
import re
from dataclasses import dataclass

import numpy as np
from pydantic import JsonValue

FORMAT_VERSION = 1
LANGUAGES = ("asc", "tik", "dsl", "cpp")
_SCALAR_TYPES: dict[str, tuple[type, ...]] = {
    "int": (numbers.Integral,),
    "float": (numbers.Real,),
    "bool": (bool, np.bool_),
    "string": (str,),
}
ATTRIBUTE_TYPES = (*(prefix + name for name in _SCALAR_TYPES for prefix in ("", "list_")), "list_list_int")
# Names that a project's own code uses, and the endings that it gives to those of tensors.
_TAKEN = re.compile(
    "asc|tik|dsl|np|npusim|host|pipe|instance|core|step|start|count|length|padded|dtype|types|cores|blocks|tile|tiling"
    "|shape|per_core|mine|buffers|kernel|build|launch|reference|schedule|min|range|chip|hw|cache|fold|shortcuts|timing_only"
    "|functools|item_bytes|ALIGN|OP|Size|Tiling|Path|OpInfo|make_tiling|.*_(gm|queue|local)"
)


def python_name(name: str) -> str:
    """Return the name that a tensor or an attribute has in a project's code."""
    return f"{name}_" if keyword.iskeyword(name) or _TAKEN.fullmatch(name) else name


def has_type(value: object, attribute_type: str) -> bool:
    if attribute_type.startswith("list_"):
        item_type = attribute_type.removeprefix("list_")
        return isinstance(value, list | tuple) and all(has_type(item, item_type) for item in value)
    if isinstance(value, bool):  # which Python also counts as a number
        return attribute_type == "bool"
    return isinstance(value, _SCALAR_TYPES[attribute_type])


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
    default: JsonValue


@dataclass(frozen=True)
class OperatorDescription:
    name: str
    language: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    attributes: tuple[AttributeInfo, ...]

    @property
    def tensors(self) -> tuple[TensorInfo, ...]:
        return self.inputs + self.outputs

    def to_json(self) -> str:
        """Return the text of op_info.json."""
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
