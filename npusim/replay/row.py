"""One task of a profile, as an operator's adapter sees it."""

import functools
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from npusim.errors import InputError
from npusim.runtime.arrays import Placeholder

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class TensorSpec(NamedTuple):
    """The profiler writes a scalar and an optional input that was left out alike: with the shape ()."""

    shape: tuple[int, ...]
    dtype: str
    format: str = "ND"


class OwnOperator(NamedTuple):
    """A C++ operator of the user's."""

    folder: Path
    name: str  # empty if only the folder's is known
    failure: str = ""  # why its host code cannot run


class Exchange(NamedTuple):
    """What a communication row did. `size_bytes` is the whole buffer, as hccl_test counts it."""

    collective: str
    cards: int
    size_bytes: int


@dataclass(frozen=True)
class Row:
    """All that a prediction may depend on, so no measured time. Equal rows take equal times."""

    op_type: str  # as written, such as MatMulV3
    input_tensors: tuple[TensorSpec | None, ...]  # None where the profile names no type
    output_tensors: tuple[TensorSpec | None, ...]
    attributes_json: str = "{}"
    blocks: int | None = None  # Block Dim, if given and if it applies to this chip; pass it as `cores`
    chip: str = ""
    cache: str = "model"
    on_cpu: bool = False  # it ran on the card's AI CPU
    own_operator: OwnOperator | None = None  # which takes the place of the library's
    exchange: Exchange | None = None
    used_rows: int = 0  # of the experts' input, where other rows show that it is mostly spare room

    @property
    def tensors(self) -> tuple[TensorSpec | None, ...]:
        return self.input_tensors + self.output_tensors

    @property
    def is_dynamic(self) -> bool:
        """The profiler writes a size that it does not know as a negative number."""
        return any(size < 0 for tensor in self.tensors if tensor for size in tensor.shape)

    @functools.cached_property
    def inputs(self) -> list[Placeholder | None]:
        """Launch the operator on these, or on reshapes of them: L2 knows them."""
        return _placeholders(self.input_tensors)

    @functools.cached_property
    def outputs(self) -> list[Placeholder | None]:
        return _placeholders(self.output_tensors)

    @property
    def given_inputs(self) -> list[Placeholder]:
        return [array for array in self.inputs if array is not None]

    def input(self, index: int) -> Placeholder:
        array = self.inputs[index] if index < len(self.inputs) else None
        if array is None:
            raise InputError(f"{self.op_type} needs the shape and type of its input {index + 1}")
        return array

    def optional_input(self, index: int) -> Placeholder | None:
        """Return an input such as a bias, or None if it is missing or has no shape."""
        array = self.inputs[index] if index < len(self.inputs) else None
        return array if array is not None and array.shape else None

    @property
    def output(self) -> Placeholder:
        """The first output."""
        if not self.outputs or self.outputs[0] is None:
            raise InputError(f"{self.op_type} needs the shape and type of its output")
        return self.outputs[0]

    @property
    def input_formats(self) -> list[str]:
        return _formats(self.input_tensors)

    @property
    def output_formats(self) -> list[str]:
        """ND where the profile has no such column."""
        return _formats(self.output_tensors)

    @functools.cached_property
    def attributes(self) -> dict[str, JsonValue]:
        return dict(json.loads(self.attributes_json))

    def integers(self, name: str) -> list[int]:
        """Return an attribute that is a whole number or a list of them. The list is empty if it is missing."""
        value = self.attributes.get(name)
        given = [] if value is None else value if isinstance(value, list) else [value]
        numbers = [int(number) for number in given if isinstance(number, int | float) and number % 1 == 0]
        if len(numbers) < len(given) or any(isinstance(number, bool) for number in given):
            raise InputError(f"the attribute '{name}' must hold whole numbers, not {value!r}")
        return numbers


def _placeholders(tensors: tuple[TensorSpec | None, ...]) -> list[Placeholder | None]:
    return [Placeholder(t.shape, t.dtype.replace("bool", "uint8")) if t else None for t in tensors]


def _formats(tensors: tuple[TensorSpec | None, ...]) -> list[str]:
    return [tensor.format if tensor else "ND" for tensor in tensors]
