"""An operator's definition, from the calls that npusim/operator/definition.h records."""

import copy
from dataclasses import dataclass, field
from typing import NamedTuple

from npusim.cpp.operators.element_types import ND
from npusim.errors import InputError

Recorded = int | float | str | list["Recorded"] | None
AttributeValue = bool | int | float | str | list["AttributeValue"]

_OPTIONAL, _DYNAMIC, _VIRTUAL = 1, 3, 4  # of ops::Option
_FOLLOWS_ALL, _FOLLOWS_TYPE, _FOLLOWS_FORMAT, _FOLLOWS_SHAPE = range(4)
_ATTRIBUTE_KINDS = ("Bool", "Int", "Float", "String", "ListBool", "ListInt", "ListFloat", "ListListInt")


class Port(NamedTuple):
    """An input or an output. The types and formats at one place of all the ports' lists go together."""

    name: str
    is_optional: bool
    is_list: bool
    types: tuple[int, ...]
    formats: tuple[int, ...]
    any_type: bool  # each of its types goes with all those of the other ports
    any_format: bool
    type_of: str  # the input whose type it has, if any
    shape_of: str
    needs_values: bool  # the host code reads it
    initial_value: float | None  # of an output that CANN fills before the launch
    has_computed_shape: bool  # the kernel writes its shape


class Attribute(NamedTuple):
    name: str
    kind: str  # as the definition spells it, such as ListInt
    default: AttributeValue | None  # None if it is required


class Functions(NamedTuple):
    """Addresses in the host code, or 0."""

    infer_shape: int
    infer_type: int
    parse: int
    tiling: int
    compile_info: int


class Definition(NamedTuple):
    """For one chip."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    attributes: tuple[Attribute, ...]
    kernel_file: str  # without its suffix, or empty if the definition does not say
    kernel_name: str


@dataclass
class _Part:
    kind: str
    values: dict[str, Recorded] = field(default_factory=dict)  # by the method that was called
    parts: dict[tuple[str, str], "_Part"] = field(default_factory=dict)  # by kind and name
    items: list[Recorded] = field(default_factory=list)  # of a List

    def named(self, kind: str) -> dict[str, "_Part"]:
        return {name: part for (own, name), part in self.parts.items() if own == kind}

    def number(self, method: str) -> int:
        value = self.values.get(method)
        return value if isinstance(value, int) else 0

    def numbers(self, *methods: str) -> tuple[int, ...]:
        lists = [value for method in methods if isinstance(value := self.values.get(method), list)]
        return tuple(item for items in lists for item in items if isinstance(item, int))


class Registry:
    """All that one run of the host code has registered. Its first four methods answer requests."""

    def __init__(self) -> None:
        self._parts = [_Part("Registry")]

    def part(self, owner: int, kind: str, name: str) -> int:
        part = _Part(kind)
        self._parts.append(self._parts[owner].parts.setdefault((kind, name), part) if name else part)
        return len(self._parts) - 1

    def copy_part(self, handle: int) -> int:
        part = self._parts[handle]
        self._parts.append(copy.deepcopy(part) if part.kind == "Config" else part)
        return len(self._parts) - 1

    def record(self, handle: int, method: str, value: Recorded = None) -> int:
        part = self._parts[handle]
        if part.kind == "List":
            part.items.append(value)
        else:
            part.values[method] = value
        return 0

    def record_part(self, handle: int, method: str, other: int) -> int:
        if self._parts[other].kind == "List":
            return self.record(handle, method, self._parts[other].items)
        self._parts[handle].parts[method, ""] = self._parts[other]
        return 0

    def defined_names(self) -> list[str]:
        return [name for name, part in self._parts[0].named("Operator").items() if part.named("Chip")]

    def functions(self, name: str) -> Functions:
        part = self._parts[0].named("Operator")[name]
        return Functions(*map(part.number, ("InferShape", "InferDataType", "TilingParse", "Tiling", "CompileInfo")))

    def definition(self, name: str, socs: list[str] | None) -> Definition:
        """`socs` has the names that a definition may give the chip, with the best first. None takes any chip."""
        operator = self._parts[0].named("Operator")[name]
        chips = operator.named("Chip")
        socs = socs or list(chips)
        soc = next((soc for soc in socs if soc in chips), None)
        if soc is None:
            advice = f'choose another chip, or give its definition AddConfig("{socs[0]}")'
            raise InputError(f"{name} is defined for {', '.join(chips)}, and not for {socs[0]}; {advice}")
        config = chips[soc].parts["Config", ""]
        with_values = operator.numbers("InputsDataDependency", "TilingInputsDataDependency")
        computed = operator.numbers("OutputShapeDependOnCompute")
        inputs, outputs = (_merged(operator.named(kind), config.named(kind)) for kind in ("Input", "Output"))
        if "InferOutDataTypeSameWithFirstInput" in operator.values:
            for output in outputs.values():
                output.values |= {"Follow": next(iter(inputs)), "FollowType": _FOLLOWS_TYPE}
        return Definition(
            name,
            tuple(_port(*each, place in with_values, False) for place, each in enumerate(inputs.items())),
            tuple(_port(*each, False, place in computed) for place, each in enumerate(outputs.items())),
            tuple(_attribute(*each) for each in operator.named("Attr").items()),
            str(config.values.get("opFile.value", "")),
            str(config.values.get("opInterface.value", "")),
        )


def _merged(general: dict[str, _Part], for_chip: dict[str, _Part]) -> dict[str, _Part]:
    """What a chip's configuration says of a port replaces what the operator says."""
    merged = {name: _Part(part.kind, dict(part.values)) for name, part in (for_chip | general).items()}
    for name, part in for_chip.items():
        for plain in ("DataType", "Format"):
            if plain in part.values or f"{plain}List" in part.values:
                merged[name].values.pop(plain, None)
                merged[name].values.pop(f"{plain}List", None)
        merged[name].values |= part.values
    return {name: merged[name] for name in general | for_chip}


def _port(name: str, part: _Part, needs_values: bool, has_computed_shape: bool) -> Port:
    values, option, follows = part.values, part.number("ParamType"), part.number("FollowType")
    followed, initial = str(values.get("Follow", "")), values.get("InitValue")
    return Port(
        name,
        is_optional=option in (_OPTIONAL, _VIRTUAL),  # the aclnn layer would make a virtual input
        is_list=option == _DYNAMIC,
        types=part.numbers("DataType", "DataTypeList"),
        formats=part.numbers("Format", "FormatList") or (ND,),
        any_type="DataType" not in values,
        any_format="Format" not in values,
        type_of=followed if follows in (_FOLLOWS_ALL, _FOLLOWS_TYPE) else "",
        shape_of=followed if follows in (_FOLLOWS_ALL, _FOLLOWS_SHAPE) else "",
        needs_values=needs_values or "ValueDepend" in values,
        initial_value=initial if isinstance(initial, int | float) else None,
        has_computed_shape=has_computed_shape or "OutputShapeDependOnCompute" in values,
    )


def _attribute(name: str, part: _Part) -> Attribute:
    kind = next((kind for kind in _ATTRIBUTE_KINDS if kind in part.values), "Int")
    default = part.values.get(kind)
    if default is None and part.number("AttrType") == _OPTIONAL:
        default = [] if kind.startswith("List") else "" if kind == "String" else 0
    return Attribute(name, kind, None if default is None else _as_attribute(default, kind))


def _as_attribute(value: Recorded, kind: str) -> AttributeValue:
    if isinstance(value, list):
        return [_as_attribute(item, kind) for item in value]
    assert value is not None
    return bool(value) if kind.endswith("Bool") else value
