"""A C++ operator's folder as a workload."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from npusim.cpp.constants import constants_in, definitions_of
from npusim.cpp.operators.operator import Operator, Output
from npusim.cpp.operators.planning import Plan
from npusim.cpp.operators.sources import OperatorSources
from npusim.cpp.source import checked_constants
from npusim.errors import InputError, KernelError, unknown_name
from npusim.runtime.device import Device
from npusim.runtime.fresh_memory import unwritten_elements
from npusim.workload.definition import Workload
from npusim.workload.host import Host
from npusim.workload.operator_arguments import OperatorArguments, attribute_of, check_tensor
from npusim.workload.operator_reference import Arrays, Reference, expect_arrays, named_arrays
from npusim.workload.tensor_specs import SIZE_NAME, TensorSpec

_FIELD = "tiling."
_LAUNCH_SETTINGS = ("block_dim", "tiling_key")
_UNTYPED = inspect.Parameter("value", inspect.Parameter.KEYWORD_ONLY, default=None)


class OperatorWorkload(Workload):
    """Its parameters are the tensors, the sizes in their shapes and the attributes, which make the problem.

    The others change how it is solved: constants, macros, `tiling.` fields, `block_dim` and `tiling_key`.
    """

    takes_text = True
    tunes_with_numerics = True  # since a tiling that leaves work out is the quickest

    def __init__(self, folder: Path, name: str | None, defines: object, include: object) -> None:
        def function(host: Host) -> None:
            """The parameters' names are set below."""

        super().__init__(function, {})
        self._sources = OperatorSources(folder, defines, include, None)
        self._definition = definition = Operator(self._sources, name, {}).any_definition()
        self.function, self.name = self._run, definition.name
        self.files = list(self._sources.contents())
        self._tensors = [port.name for port in (*definition.inputs, *definition.outputs)]
        self._attributes = {attribute.name: attribute for attribute in definition.attributes}
        names = [*self._tensors, *self._attributes, *_LAUNCH_SETTINGS, *self._sources.defines]
        self._own_names, self.parameters = set(names), dict.fromkeys(names, _UNTYPED)
        self._known_constants: dict[str, bool] = {}  # whether each name that has been asked about is one

    def _is_constant(self, name: str) -> bool:
        if name in self._own_names or name.startswith(_FIELD):
            return False
        if name not in self._known_constants:
            texts = {path: text for path, text in self._sources.texts().items() if name.rpartition("::")[2] in text}
            self._known_constants[name] = any(name in constant.spellings for constant in constants_in(texts))
        return self._known_constants[name]

    def has_parameter(self, name: str) -> bool:
        """The tiling's fields are known only once a kernel has been chosen."""
        is_size = bool(SIZE_NAME.fullmatch(name))
        return name in self.parameters or name.startswith(_FIELD) or is_size or self._is_constant(name)

    def check_name(self, name: str) -> None:
        if not self.has_parameter(name):
            known = {*self.parameters, *(constant.name for constant in constants_in(self._sources.texts()))}
            raise InputError(f"{self.name}: " + unknown_name("tensor, attribute or constant", name, known))
        self.parameters.setdefault(name, _UNTYPED)

    def convert(self, name: str, value: object) -> object:
        self.check_name(name)
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or name in self._sources.defines:
            return value
        if name in self._tensors:
            check_tensor(self._definition, name, value)
        elif name in self._attributes:
            attribute_of(self._attributes[name], value)
        elif self._is_constant(name):
            checked_constants({name: value})
            definitions_of(name, self._sources.texts())
        elif name.startswith(_FIELD) and not isinstance(value, int | float):
            raise InputError(f"{self.name}: {name} must be a number, not {value!r}")
        elif not name.startswith(_FIELD) and (type(value) is not int or value < (name == "block_dim")):
            raise InputError(
                f"{self.name}: {name} must be a whole number from {int(name == 'block_dim')}, not {value!r}"
            )
        return value

    def problem_axes(self, fixed: Mapping[str, object], axes: Mapping[str, Sequence[object]]) -> list[str]:
        problem = {*self._tensors, *self._attributes}
        for name in self._tensors:
            for value in axes.get(name, [fixed.get(name)]):
                if value is not None and str(value).removeprefix("@") not in self._tensors:
                    problem |= TensorSpec.parse(name, value).size_names
        return [name for name in axes if name in problem]

    def _run(self, host: Host, /, **params: object) -> None:
        given = {name: value for name, value in params.items() if value is not None}
        arguments = OperatorArguments(Operator(self._sources, self.name, {}).definition(host.chip), given)
        problem = {*self._tensors, *self._attributes, *arguments.size_names}
        changes = {name: value for name, value in given.items() if name not in problem or self._is_constant(name)}
        keywords = arguments.make(host)
        reference = Reference.in_folder(self._sources.folder.path)
        before = copy.deepcopy(keywords) if reference and not host.timing_only else {}
        plan, outputs = self._launch(host, arguments, keywords, changes)
        host.choose(block_dim=plan.tiling.block_dim, tiling_key=plan.tiling.key)
        if host.timing_only:
            return
        actual, expected = dict(named_arrays(outputs)), reference.results(plan, before) if reference else {}
        for port in plan.definition.outputs:
            if not port.has_computed_shape and (not port.is_optional or port.name in given):
                for name, array in named_arrays({port.name: outputs[port.name]}):
                    if name in expected or not reference:  # an attribute may turn an output off
                        host.expect_written(name, array)
        if reference:
            expect_arrays(host, actual, expected, reference.tolerance)
        elif changes:
            self._expect_own_results(host, arguments, actual)

    def _launch(
        self, host: Host, arguments: OperatorArguments, keywords: Mapping[str, object], changes: Mapping[str, object]
    ) -> tuple[Plan, dict[str, Output]]:
        defines = {name: value for name, value in changes.items() if name in self._sources.defines}
        fields = {name.removeprefix(_FIELD): value for name, value in changes.items() if name.startswith(_FIELD)}
        constants = {name: value for name, value in changes.items() if self._is_constant(name)}
        if unused := sorted(filter(SIZE_NAME.fullmatch, changes.keys() - self._own_names - constants.keys())):
            raise InputError(f"{self.name}: no shape has the size {unused[0]}")
        operator = Operator(self._sources.changed(defines, constants), self.name, arguments.formats)
        block_dim, key = (value if isinstance(value := changes.get(name), int) else None for name in _LAUNCH_SETTINGS)
        plan = operator.changed(operator.plan(**keywords), fields, block_dim, key)
        return plan, operator.launch(plan, host.empty)

    def _expect_own_results(self, host: Host, arguments: OperatorArguments, actual: Arrays) -> None:
        """The change may be a cure, so the unchanged operator may well fail, or drop elements."""
        cause = f"there is no reference.py, and the unchanged {self.name}"
        try:
            own = self._own_results(host.device, arguments)
        except (InputError, KernelError) as error:
            reason = str(error).partition("\n")[0].rstrip(":")
            host.not_compared = f"the outputs were not compared: {cause} fails on these inputs ({reason})"
            return
        own = {name: array for name, array in own.items() if name in actual}
        written = {name: array for name, array in own.items() if not unwritten_elements(array).all()}
        expected = {name: _where_written(array, actual[name]) for name, array in written.items()}
        expect_arrays(host, actual, expected)
        cured = sum(
            np.count_nonzero(unwritten_elements(array) & ~unwritten_elements(actual[name]))
            for name, array in own.items()
            if array.shape == actual[name].shape
        )
        if cured:
            host.not_compared = f"{cured:,} elements of the outputs were not compared: {cause} does not write them"

    def _own_results(self, device: Device, arguments: OperatorArguments) -> Arrays:
        with Device(device.chip, allow=device.allow) as own_device:
            own_device.print_warnings = False
            host = Host(own_device)
            return dict(named_arrays(self._launch(host, arguments, arguments.make(host), {})[1]))


def _where_written(own: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """The unchanged operator is no reference for the elements that it drops."""
    return np.where(unwritten_elements(own), actual, own) if own.shape == actual.shape else own
