"""From a workload's parameters to the arguments of an operator's call."""

import ast
from collections.abc import Mapping

import numpy as np

from npusim.cpp.operators import binding
from npusim.cpp.operators.definition import Attribute, AttributeValue, Definition, Port
from npusim.cpp.operators.element_types import ELEMENT_TYPES, TYPE_NUMBERS, format_number, numpy_type
from npusim.errors import InputError
from npusim.runtime.arrays import HostArray
from npusim.workload.host import Host
from npusim.workload.tensor_specs import SIZE_NAME, TensorSpec


def attribute_of(attribute: Attribute, value: object) -> AttributeValue:
    """On the command line, a list is 1,2 or 1x2 or [1,2]."""
    if attribute.kind == "String" and isinstance(value, int | float):
        value = str(value)
    elif attribute.kind != "String" and isinstance(value, str):
        try:
            value = ast.literal_eval(value.replace("x", ",").replace("true", "1").replace("false", "0"))
        except (SyntaxError, ValueError):
            value = float(value) if value.lstrip("-") == "inf" else value
    return binding.attribute_value(attribute, value)


def check_tensor(definition: Definition, name: str, value: object) -> None:
    """A tensor may also be the name of an input, to be like it. With an @ before that, it is the very same."""
    if str(value).removeprefix("@") not in [port.name for port in definition.inputs if port.name != name]:
        TensorSpec.parse(name, value)


class OperatorArguments:
    def __init__(self, definition: Definition, params: Mapping[str, object]) -> None:
        self._definition, self._params = definition, params
        self._ports = {port.name: port for port in (*definition.outputs, *definition.inputs)}
        self._inputs = [port.name for port in definition.inputs]
        if missing := [port.name for port in definition.inputs if not port.is_optional and port.name not in params]:
            raise InputError(
                f"{definition.name} needs the inputs {', '.join(missing)}; set each as in {missing[0]}=8x2048:float16"
            )
        self._specs = {name: self._spec(name).loaded() for name in self._ports if self._is_tensor(name)}
        self._sizes = {name: size for name, size in params.items() if SIZE_NAME.fullmatch(name) and type(size) is int}
        self.size_names = {name for spec in self._specs.values() for name in spec.size_names}
        self.formats = {name: spec.format for name, spec in self._specs.items() if spec.format}
        known = {name: TYPE_NUMBERS[spec.type] for name, spec in self._specs.items() if spec.type}
        formats = {name: format_number(format_) for name, format_ in self.formats.items()}
        self._types = binding.combinations(definition, known, formats)[0]

    def _is_tensor(self, name: str) -> bool:
        """A plain number is the length of a list of outputs."""
        is_length = self._ports[name].is_list and name not in self._inputs and type(self._params.get(name)) is int
        return name in self._params and not is_length

    def _spec(self, name: str) -> TensorSpec:
        model = str(self._params[name]).removeprefix("@")
        if model not in self._inputs:
            return TensorSpec.parse(name, self._params[name])
        if model not in self._params or str(self._params[model]).removeprefix("@") in self._inputs:
            raise InputError(f"{name}={self._params[name]}: '{model}' must be given a shape of its own")
        return TensorSpec.parse(model, self._params[model])

    def make(self, host: Host) -> dict[str, object]:
        """Return the keywords of the call. Each time, the inputs get the same values."""
        keywords = {name: value for name, value in self._params.items() if name in self._ports}
        keywords |= {
            a.name: attribute_of(a, self._params[a.name]) for a in self._definition.attributes if a.name in self._params
        }
        same = {
            name: value[1:] for name in self._specs if isinstance(value := self._params[name], str) and value[0] == "@"
        }
        for name in [
            name for name in dict.fromkeys([*self._inputs, *self._specs]) if name in self._specs.keys() - same.keys()
        ]:
            port, arrays = self._ports[name], self._arrays(host, self._ports[name])
            if len(arrays) > 1 and not port.is_list:
                raise InputError(f"'{name}' takes one tensor, and not a list")
            keywords[name] = arrays if port.is_list else arrays[0]
        return keywords | {name: keywords[other] for name, other in same.items()}

    def _arrays(self, host: Host, port: Port) -> list[HostArray]:
        spec, type_ = self._specs[port.name], str(ELEMENT_TYPES[self._types[port.name][0]])
        has_values = all(isinstance(part, np.ndarray) for part in spec.parts)
        if port.needs_values and not has_values and spec.low is None:
            raise InputError(
                f"the host code reads the values of '{port.name}'; set them as {port.name}=[1,2] or by a range"
            )
        if port.name in self._inputs or has_values or spec.low is not None:
            return spec.arrays(host, port.name, type_, self._sizes)
        return [binding.blank(shape, numpy_type(type_)) for shape in spec.shapes(self._sizes)]
