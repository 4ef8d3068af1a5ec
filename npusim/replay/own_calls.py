"""Calls one of the user's own C++ operators with the tensors and attributes of a row."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from npusim import cpp
from npusim.cpp.operators import binding
from npusim.cpp.operators.contexts import Tensors
from npusim.cpp.operators.definition import Definition, Port
from npusim.cpp.operators.element_types import FORMATS, numpy_type, type_name
from npusim.cpp.operators.operator import Operator
from npusim.errors import InputError, unknown_name
from npusim.replay.row import OwnOperator, Row, TensorSpec
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device

# These only name the axes, and the bytes lie alike in all of them.
_PLAIN_FORMATS = ("ND", "NCHW", "NHWC", "NCL", "NCDHW", "NDHWC")
_FROM_A_COLUMN = "enable_hf32"


def load(operator: OwnOperator, formats: Mapping[str, str]) -> Operator:
    if operator.failure:
        raise InputError(operator.failure)
    return cpp.operator(operator.folder, name=operator.name or None, formats=formats)


def check_attributes(row: Row, definition: Definition) -> None:
    """Attributes may also hold the values of inputs."""
    attributes = {attribute.name: attribute for attribute in definition.attributes}
    inputs = [port.name for port in definition.inputs if not port.is_list]
    for name, value in row.attributes.items():
        if name in attributes:
            binding.attribute_value(attributes[name], value)
        elif name in inputs:
            _values(name, value)
        elif name != _FROM_A_COLUMN:
            raise InputError(f"{definition.name}: " + unknown_name("attribute or input", name, [*attributes, *inputs]))


def launch_own_row(row: Row, operator: OwnOperator) -> None:
    Device.current().print_warnings = False  # the row's note has them
    definition = load(operator, {}).definition()
    keywords: dict[str, object] = {each.name: row.attributes.get(each.name) for each in definition.attributes}
    formats, known_to_l2 = {}, {}
    sides = (definition.outputs, row.output_tensors, row.outputs), (definition.inputs, row.input_tensors, row.inputs)
    for ports, specs, arrays in sides:  # an output that has an input's name is that input
        for port, places in zip(ports, _places(definition.name, ports, specs)):
            given = [spec for place in places if (spec := specs[place])]
            if not given or (port.is_optional and not given[0].shape and port.name not in row.attributes):
                continue
            own = [_array(row, port, spec) for spec in given]
            keywords[port.name], formats[port.name] = own if port.is_list else own[0], _format(port, given[0])
            if port.name not in row.attributes:
                known_to_l2[port.name] = [arrays[place] for place in places if specs[place]]
    loaded = load(operator, formats)
    plan = loaded.plan(**keywords)
    inputs = _with_arrays(definition.inputs, plan.inputs, known_to_l2)
    loaded.launch(plan._replace(inputs=inputs, outputs=_with_arrays(definition.outputs, plan.outputs, known_to_l2)))


def _with_arrays(ports: Sequence[Port], tensors: Tensors, arrays: Mapping[str, Sequence[HostArray | None]]) -> Tensors:
    return [
        [tensor._replace(array=array) for tensor, array in zip(own, arrays[port.name])] if port.name in arrays else own
        for port, own in zip(ports, tensors)
    ]


def _places(name: str, ports: Sequence[Port], specs: Sequence[TensorSpec | None]) -> list[range]:
    """Return which tensors of a row belong to each port.

    Lists share equally what the others leave. Where a row has too few, the last optional ones are taken to be missing.
    """
    count, lists = len(specs), sum(port.is_list for port in ports)
    while count > len(ports) and specs[count - 1] is None:
        count -= 1
    optional = [port for port in ports if port.is_optional]
    for present in range(len(optional), -1, -1):
        in_lists = count - (len(ports) - lists) + len(optional) - present
        if (in_lists >= lists and in_lists % lists == 0) if lists else in_lists == 0:
            sizes = [in_lists // lists if port.is_list else int(port not in optional[present:]) for port in ports]
            return [range(sum(sizes[:place]), sum(sizes[: place + 1])) for place in range(len(ports))]
    names = ", ".join(port.name for port in ports) or "none"
    raise InputError(f"the row has {sum(map(bool, specs))} tensors where {name} has {names}")


def _array(row: Row, port: Port, spec: TensorSpec) -> HostArray:
    """Return a tensor as the host code needs it."""
    dtype = numpy_type(type_name(spec.dtype))
    if port.name in row.attributes:
        values = _values(port.name, row.attributes[port.name])
        if values.size != math.prod(spec.shape):
            raise InputError(f"Attributes has {values.size} values for '{port.name}', whose shape is {spec.shape}")
        return values.astype(dtype).reshape(spec.shape)
    if port.needs_values:
        raise InputError(f"the host code reads the values of '{port.name}'; give them under that name in Attributes")
    return binding.blank(spec.shape, dtype)


def _values(name: str, given: object) -> np.ndarray:
    if not all(isinstance(item, int | float) for item in (given if isinstance(given, list) else [given])):
        raise InputError(f"the values of the input '{name}' must be a number or a list of numbers, not {given!r:.60}")
    return np.array(given)


def _format(port: Port, spec: TensorSpec) -> str:
    name, listed = spec.format.removeprefix("FORMAT_"), [FORMATS[number] for number in port.formats]
    if name in _PLAIN_FORMATS and name not in listed:
        return next((plain for plain in _PLAIN_FORMATS if plain in listed), name)
    return name
