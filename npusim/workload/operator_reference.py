"""The reference.py in an operator's folder, and the comparison of named outputs."""

import inspect
import runpy
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npusim.cpp.operators.binding import blank
from npusim.cpp.operators.element_types import ELEMENT_TYPES, numpy_type
from npusim.cpp.operators.planning import Plan
from npusim.errors import InputError, unknown_name
from npusim.tolerance import Tolerance
from npusim.workload.host import Host
from npusim.workload.user_code import import_from

Arrays = dict[str, np.ndarray]  # by a name such as `z` or `y[0]`


class Reference(NamedTuple):
    function: Callable[..., object]
    tolerance: Tolerance

    @classmethod
    def in_folder(cls, folder: Path) -> "Reference | None":
        file = folder / "reference.py"
        if not file.is_file():
            return None
        import_from(folder)
        names = runpy.run_path(str(file))
        if not callable(names.get("reference")):
            raise InputError(f"{file} must define a function called reference")
        return cls(names["reference"], Tolerance(names.get("rtol"), names.get("atol")))

    def results(self, plan: Plan, keywords: Mapping[str, object]) -> Arrays:
        """The function returns the outputs as the operator does, or some of them by name."""
        inputs = {port.name: keywords.get(port.name) for port in plan.definition.inputs}
        returned = self._call({**_blank_outputs(plan), **inputs, **plan.attributes})
        names = [port.name for port in plan.definition.outputs]
        if not isinstance(returned, dict):
            values = returned if isinstance(returned, tuple) else (returned,)
            if len(values) != len(names):
                wanted = f"{', '.join(names)}, or a dict of some"
                raise InputError(f"reference.py must return {wanted}, but gives {len(values)}")
            returned = dict(zip(names, values))
        if not (arrays := dict(named_arrays(returned))):
            raise InputError("reference.py returns nothing")
        return arrays

    def _call(self, offered: Mapping[str, object]) -> object:
        """It gets the arguments that it names."""
        parameters = inspect.signature(self.function).parameters.values()
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            return self.function(**offered)
        for each in parameters:
            if each.name not in offered and each.default is each.empty:
                raise InputError("reference.py: " + unknown_name("input or attribute", each.name, offered))
        return self.function(**{each.name: offered[each.name] for each in parameters if each.name in offered})


def _blank_outputs(plan: Plan) -> dict[str, object]:
    """They tell a reference the shapes and the lists' lengths that the inputs do not."""
    blanks = [[blank(t.shape, numpy_type(str(ELEMENT_TYPES[t.type]))) for t in own] for own in plan.outputs]
    return {p.name: own if p.is_list else next(iter(own), None) for p, own in zip(plan.definition.outputs, blanks)}


def named_arrays(outputs: Mapping[str, object]) -> Iterator[tuple[str, np.ndarray]]:
    for name, output in outputs.items():
        if isinstance(output, list):
            yield from ((f"{name}[{place}]", np.asarray(array)) for place, array in enumerate(output))
        elif output is not None:
            yield name, np.asarray(output)


def expect_arrays(host: Host, actual: Arrays, expected: Arrays, tolerance: Tolerance | None = None) -> None:
    allowed = tolerance or Tolerance()
    for name, values in expected.items():
        if name not in actual:
            raise InputError("the reference has an " + unknown_name("output", name, actual))
        if actual[name].size == values.size == 1:
            values = values.reshape(actual[name].shape)
        if actual[name].size or values.size:
            host.expect(name, _real(actual[name]), _real(values).view, rtol=allowed.rtol, atol=allowed.atol)


def _real(array: np.ndarray) -> np.ndarray:
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
