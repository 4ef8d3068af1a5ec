"""Matches the arguments of a call to an operator's inputs, outputs and attributes."""

import numbers
from collections.abc import Mapping, Sequence

import numpy as np

from npusim.cpp.operators.contexts import MAX_RANK, Tensor, Tensors
from npusim.cpp.operators.definition import Attribute, AttributeValue, Definition, Port
from npusim.cpp.operators.element_types import ELEMENT_TYPES, FORMATS, ND, STORED_AS, TYPE_NUMBERS
from npusim.cpp.operators.host_code import Refused
from npusim.errors import InputError, unknown_name
from npusim.runtime.arrays import HostArray, Placeholder, is_array

_KINDS = {"Bool": "true or false", "Int": "a whole number", "Float": "a number", "String": "text"}
_KINDS_OF_ND = ("NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "HWCN", "DHWCN")  # these only name the axes
Types = dict[str, tuple[int, int]]  # the type and the format of each port


def by_name(definition: Definition, arguments: Sequence[object], keywords: Mapping[str, object]) -> dict[str, object]:
    """Arguments without names are the inputs, in order."""
    inputs = [port.name for port in definition.inputs]
    if len(arguments) > len(inputs):
        raise InputError(f"{definition.name} has {len(inputs)} inputs ({', '.join(inputs)}), but got {len(arguments)}")
    known = [*inputs, *(port.name for port in definition.outputs), *(each.name for each in definition.attributes)]
    for name in keywords:
        if name not in known:
            raise InputError(f"{definition.name}: " + unknown_name("input, output or attribute", name, set(known)))
        if name in inputs[: len(arguments)]:
            raise InputError(f"{definition.name}: the input '{name}' is given twice")
    return {name: value for name, value in [*zip(inputs, arguments), *keywords.items()] if value is not None}


def attribute_value(attribute: Attribute, given: object) -> AttributeValue:
    if given is None:
        if attribute.default is None:
            raise InputError(f"the attribute '{attribute.name}' has no default, and needs a value")
        return attribute.default
    return _converted(
        attribute.name, attribute.kind, given.tolist() if isinstance(given, np.ndarray | np.generic) else given
    )


def _converted(name: str, kind: str, value: object) -> AttributeValue:
    if kind.startswith("List"):
        items = value if isinstance(value, list | tuple) else [value]
        return [_converted(name, kind.removeprefix("List"), item) for item in items]
    if kind == "String" and isinstance(value, str):
        return value
    if kind == "Bool" and value in (0, 1):
        return bool(value)
    if kind == "Float" and isinstance(value, numbers.Real):
        with np.errstate(over="ignore"):
            return float(np.float32(float(value)))
    if kind == "Int" and isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63:
        return int(value)
    raise InputError(f"the attribute '{name}' takes {_KINDS[kind]}, not {value!r}")


def tensors_of(port: Port, given: object) -> list[Tensor]:
    """Return them in the format ND, until a combination of the definition is chosen."""
    if given is None:
        if not port.is_optional:
            raise InputError(f"the input '{port.name}' needs {'a list of arrays' if port.is_list else 'an array'}")
        return []
    arrays = given if port.is_list and isinstance(given, list | tuple) else [given]
    tensors = [_tensor(port.name, array) for array in arrays]
    if len({tensor.type for tensor in tensors}) > 1:
        raise InputError(f"the arrays of '{port.name}' must have one element type")
    return tensors


def _tensor(name: str, array: object) -> Tensor:
    if not is_array(array):
        raise InputError(
            f"'{name}' must be a NumPy array, a CPU torch tensor or a placeholder, not {type(array).__name__}"
        )
    type_name, shape = str(array.dtype).removeprefix("torch."), tuple(array.shape)
    if type_name not in TYPE_NUMBERS or not ELEMENT_TYPES[TYPE_NUMBERS[type_name]].numpy:
        raise InputError(f"'{name}' has the element type {type_name}, which Ascend chips do not")
    if len(shape) > MAX_RANK:
        raise InputError(f"'{name}' has {len(shape)} axes; the limit is {MAX_RANK}")
    return Tensor(TYPE_NUMBERS[type_name], shape, ND, shape, ND, array)


def combinations(definition: Definition, types: Mapping[str, int], formats: Mapping[str, int]) -> list[Types]:
    """Return the combinations of the definition that have these types and formats, the plainest first."""
    ports = (*definition.inputs, *definition.outputs)
    count = max([1, *(len(port.types) for port in ports if not port.any_type)])
    found = []
    for place in range(count):
        chosen: Types = {}
        for port in ports:
            own_types = [chosen[port.type_of][0]] if port.type_of in chosen else _at(port.types, place, port.any_type)
            own_formats = sorted(_at(port.formats, place, port.any_format), key=ND.__ne__)
            like_first = [type_ for type_, _ in chosen.values() if type_ in own_types]
            type_ = types.get(port.name, next(iter([*like_first, *own_types]), 0))
            chosen[port.name] = type_, formats.get(port.name, own_formats[0])
            if (own_types and type_ not in own_types) or not _takes_format(own_formats, chosen[port.name][1]):
                break
        else:
            found.append(chosen)
    if not found:
        raise Refused(_no_combination(definition, types, formats, count))
    return sorted(found, key=lambda chosen: sum(format_ != ND for _, format_ in chosen.values()))


def _takes_format(allowed: Sequence[int], format_: int) -> bool:
    return format_ in allowed or (ND in allowed and FORMATS[format_] in _KINDS_OF_ND)


def _at(choices: tuple[int, ...], place: int, is_free: bool) -> Sequence[int]:
    return choices if is_free or place >= len(choices) else choices[place : place + 1]


def _no_combination(definition: Definition, types: Mapping[str, int], formats: Mapping[str, int], count: int) -> str:
    ports = {port.name: port for port in (*definition.outputs, *definition.inputs)}
    for name, format_ in formats.items():
        if not _takes_format(ports[name].formats, format_):
            allowed = ", ".join(dict.fromkeys(FORMATS[each] for each in ports[name].formats))
            return f"{definition.name} takes '{name}' in the formats {allowed}, and not {FORMATS[format_]}"

    def choices(port: Port, place: int) -> str:
        return " or ".join(str(ELEMENT_TYPES[type_]) for type_ in _at(port.types, place, port.any_type)) or "any"

    rows = dict.fromkeys(", ".join(choices(ports[name], place) for name in types) for place in range(count))
    given = ", ".join(f"{name} as {ELEMENT_TYPES[type_]}" for name, type_ in types.items())
    if len(types) == 1:
        return f"{definition.name} does not take {given}; its definition allows {' or '.join(rows)}"
    allowed = " or ".join(f"({row})" for row in rows)
    return f"{definition.name} does not take {given}; its definition allows ({', '.join(types)}) to be {allowed}"


def in_formats(ports: Sequence[Port], tensors: Tensors, types: Types) -> list[list[Tensor]]:
    return [[_in_format(tensor, types[port.name][1]) for tensor in own] for port, own in zip(ports, tensors)]


def _in_format(tensor: Tensor, format_: int) -> Tensor:
    """An array in a blocked format has its blocked shape, and is taken to hold no padding."""
    name, shape = FORMATS[format_], tensor.shape
    origin, origin_name = shape, name
    if name == "FRACTAL_NZ" and len(shape) >= 4:
        origin, origin_name = (*shape[:-4], shape[-3] * shape[-2], shape[-4] * shape[-1]), "ND"
    elif name == "NC1HWC0" and len(shape) == 5:
        origin, origin_name = (shape[0], shape[1] * shape[4], *shape[2:4]), "NCHW"
    elif name == "NDC1HWC0" and len(shape) == 6:
        origin, origin_name = (shape[0], shape[2] * shape[5], shape[1], *shape[3:5]), "NCDHW"
    return tensor._replace(format=format_, origin_shape=origin, origin_format=FORMATS.index(origin_name))


def blank(shape: tuple[int, ...], dtype: np.dtype) -> HostArray:
    """Return what gives an output its shape and type, without any memory."""
    return np.broadcast_to(np.zeros((), dtype), shape) if dtype.name in STORED_AS else Placeholder(shape, dtype)


def is_blank(array: HostArray) -> bool:
    return isinstance(array, Placeholder) or (
        isinstance(array, np.ndarray) and not array.flags.writeable and not any(array.strides)
    )


def array_of(tensor: Tensor) -> HostArray:
    assert tensor.array is not None
    return tensor.array
