"""What a generated project imports: its op_info.json, as a check of the arguments of each launch."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ParamSpec, TypeVar

from npusim.errors import InputError
from npusim.files import reading_json
from npusim.isa.dtypes import DataType, DataTypeLike
from npusim.project import msopgen
from npusim.project.description import AttributeInfo, OperatorDescription, TensorInfo, has_type, python_name
from npusim.runtime.arrays import is_array, to_argument

MAX_FILE_BYTES = 2**20
MAX_PARAMETERS = 64

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


class OpInfo(OperatorDescription):
    @classmethod
    def load(cls, path: str | os.PathLike[str], op: str | None = None) -> "OpInfo":
        """Read a description. Where the file has several, `op` names one."""
        with reading_json(Path(path), MAX_FILE_BYTES, msopgen.object_with_plain_keys) as document:
            found = msopgen.read_operator(document, op)
            if len(found.tensors) + len(found.attributes) > MAX_PARAMETERS:
                raise InputError(f"an operator can have at most {MAX_PARAMETERS} tensors and attributes")
            return cls(**vars(found))

    def types(self, dtype: DataTypeLike) -> dict[str, str]:
        """Return each tensor's type in the first combination whose first tensor has `dtype`."""
        first = self._narrow(self._combinations, self.tensors[0], DataType(dtype).name, [])[0]
        return {tensor.name: _stored_as(tensor.types[first]) for tensor in self.tensors}

    def check(self, arguments: Mapping[str, object]) -> None:
        """Raise InputError unless the tensors' types form a listed combination, and the attributes have theirs."""
        self._check_tensors(arguments)
        for attribute in self.attributes:
            value = arguments.get(python_name(attribute.name))
            if not (has_type(value, attribute.type) or (value is None and attribute.param_type == "optional")):
                raise self._mismatch(attribute, attribute.type, f"{value!r}, of type {type(value).__name__}")

    def checks(self, launch: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
        """Decorate a launch function, whose parameters have the names of the tensors and the attributes."""
        signature = inspect.signature(launch)

        @functools.wraps(launch)
        def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Returned:
            try:
                bound = signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise InputError(f"{self.name}: {error}") from None
            bound.apply_defaults()
            self.check(bound.arguments)
            return launch(*arguments, **keywords)

        return checked

    @property
    def _combinations(self) -> Sequence[int]:
        return range(len(self.outputs[0].types))

    def _check_tensors(self, arguments: Mapping[str, object]) -> None:
        combinations, seen = self._combinations, list[str]()
        for tensor in self.tensors:
            value = arguments.get(python_name(tensor.name))
            if value is None and tensor.param_type == "optional":
                continue
            for array in value if tensor.param_type == "dynamic" and isinstance(value, list | tuple) else [value]:
                if not is_array(array):
                    raise self._mismatch(tensor, "an array", type(array).__name__)
                dtype = to_argument(tensor.name, array).dtype.name
                combinations = self._narrow(combinations, tensor, dtype, seen)
                seen.append(f"'{tensor.name}' is {dtype}")

    def _narrow(self, combinations: Sequence[int], tensor: TensorInfo, dtype: str, seen: list[str]) -> list[int]:
        """Return the combinations in which the tensor has this type. `seen` says what ruled the others out."""
        fitting = [number for number in combinations if _stored_as(tensor.types[number]) == dtype]
        if not fitting:
            expected = dict.fromkeys(tensor.types[number] for number in combinations)
            given = f" when {' and '.join(seen)}" if len(expected) < len(set(tensor.types)) else ""
            raise self._mismatch(tensor, " or ".join(expected) + given, dtype)
        return fitting

    def _mismatch(self, parameter: TensorInfo | AttributeInfo, expected: str, got: str) -> InputError:
        role = "input" if parameter in self.inputs else "output" if parameter in self.outputs else "attribute"
        return InputError(
            f"{self.name}: op_info.json expects the {role} '{parameter.name}' to be {expected}, but got {got}"
        )


def _stored_as(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype
