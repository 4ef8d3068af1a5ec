"""From the arguments of a call to the outputs' shapes and types, and the tiling."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npusim.cpp.operators import binding
from npusim.cpp.operators.contexts import Tensor, Tensors, Tiling
from npusim.cpp.operators.definition import AttributeValue, Definition, Port
from npusim.cpp.operators.element_types import ND, TYPE_NUMBERS
from npusim.cpp.operators.host_code import HostCode
from npusim.cpp.operators.tiling_structs import TilingStructs
from npusim.errors import InputError

MAX_LIST_LENGTH = 2**12
_UNKNOWN = Tensor(TYPE_NUMBERS["undefined"], (), ND, (), ND)


class Plan(NamedTuple):
    """All that the host code has decided for one call. An output that was not given has no array yet."""

    definition: Definition
    inputs: Tensors
    outputs: Tensors
    attributes: dict[str, AttributeValue]
    types: binding.Types
    tiling: Tiling
    structs: TilingStructs


def make_plan(host: HostCode, definition: Definition, given: Mapping[str, object], formats: Mapping[str, int]) -> Plan:
    attributes = {each.name: binding.attribute_value(each, given.get(each.name)) for each in definition.attributes}
    inputs = [binding.tensors_of(port, given.get(port.name)) for port in definition.inputs]
    outputs = [_given_output(port, given.get(port.name), definition, inputs) for port in definition.outputs]
    ports = zip((*definition.inputs, *definition.outputs), (*inputs, *outputs))
    known = {port.name: own[0].type for port, own in ports if own and own[0].array is not None}
    choices = binding.combinations(definition, known, formats)
    types, values = choices[0], list(attributes.values())
    if any(_UNKNOWN in own for own in outputs):
        formatted = binding.in_formats(definition.inputs, inputs, types)
        types = _inferred_types(host, definition, formatted, outputs, values, choices)
        outputs = _inferred_shapes(host, definition, formatted, outputs, values, types)
    inputs = binding.in_formats(definition.inputs, inputs, types)
    outputs = binding.in_formats(definition.outputs, outputs, types)
    tiling = host.tile(definition, inputs, outputs, values)
    return Plan(definition, inputs, outputs, attributes, types, tiling, host.structs)


def _given_output(port: Port, given: object, definition: Definition, inputs: Tensors) -> list[Tensor]:
    """A list may be given as its length. Otherwise it is as long as the first list among the inputs."""
    if port.is_list and given is None:
        given = next((len(own) for each, own in zip(definition.inputs, inputs) if each.is_list), None)
        if given is None:
            raise InputError(f"the output '{port.name}' is a list; give its arrays, or its length")
    if port.is_list and isinstance(given, int):
        if not 0 <= given <= MAX_LIST_LENGTH:
            raise InputError(f"the length of the list '{port.name}' must be from 0 to {MAX_LIST_LENGTH}, not {given}")
        return [_UNKNOWN] * given
    return [_UNKNOWN] if given is None else binding.tensors_of(port, given)


def _inferred_types(
    host: HostCode, definition: Definition, inputs: Tensors, outputs: Tensors,
    attributes: Sequence[AttributeValue], choices: list[binding.Types],
) -> binding.Types:  # fmt: skip
    """Inference chooses among what the definition allows. The function that msopgen writes often names no such type."""
    inferred = host.infer(definition, inputs, outputs, attributes, "type") or []
    found = {port: own[0].type for port, own, given in zip(definition.outputs, inferred, outputs) if _UNKNOWN in given}
    chosen = dict(max(choices, key=lambda types: sum(types[port.name][0] == found[port] for port in found)))
    for port, type_ in found.items():
        if port.any_type and type_ in port.types:
            chosen[port.name] = type_, chosen[port.name][1]
    return chosen


def _inferred_shapes(
    host: HostCode, definition: Definition, inputs: Tensors, outputs: Tensors,
    attributes: Sequence[AttributeValue], types: binding.Types,
) -> list[list[Tensor]]:  # fmt: skip
    typed = [[t._replace(type=types[port.name][0]) for t in own] for port, own in zip(definition.outputs, outputs)]
    inferred = host.infer(definition, inputs, typed, attributes, "shape")
    by_name = {port.name: own for port, own in zip(definition.inputs, inputs)}
    shaped = []
    for place, (port, own) in enumerate(zip(definition.outputs, outputs)):
        like = by_name.get(port.shape_of) if inferred is None else inferred[place]
        if _UNKNOWN not in own:
            shaped.append(list(own))
        elif like is None and port.is_optional:
            shaped.append([])
        elif like is None:
            raise InputError(f"{definition.name} has no shape inference, so set its output '{port.name}' by name")
        else:
            shaped.append([_new_output(port, tensor.shape, types[port.name][0]) for tensor in like])
    return shaped


def _new_output(port: Port, shape: tuple[int, ...], type_: int) -> Tensor:
    if min(shape, default=0) < 0:
        raise InputError(f"shape inference leaves the output '{port.name}' as {shape}, so set it by name")
    return Tensor(type_, shape, ND, shape, ND)
