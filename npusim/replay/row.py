"""One task of a profile, as an operator's adapter sees it."""

import functools
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from npusim.runtime.arrays import Placeholder


class Tensor(NamedTuple):
    """The profiler writes a scalar and an optional input that was left out alike: with the shape ()."""

    shape: tuple[int, ...]
    dtype: str
    format: str = "ND"


class Sample(NamedTuple):
    """What an adapter returns if it launched only the first of many like parts of the work."""

    repeats: float = 1  # the whole, in units of what was launched
    once_cycles: float = 0  # scalar work at the kernel's start, which does not repeat


@dataclass(frozen=True)
class Row:
    """All that a prediction may depend on, so no measured time. Equal rows take equal times.

    An adapter takes a row and launches its operator on the current device. It raises InputError for a case that
    it cannot run, and the row is then estimated.
    """

    op_type: str  # as written, such as MatMulV3
    input_tensors: tuple[Tensor | None, ...]  # None where the profile names no type
    output_tensors: tuple[Tensor | None, ...]
    attributes_json: str = "{}"
    blocks: int | None = None  # Block Dim, if given and if it applies to this chip; pass it as `cores`
    chip: str = ""
    cache: str = "model"
    on_cpu: bool = False  # it ran on the card's AI CPU

    @functools.cached_property
    def inputs(self) -> list[Any]:
        """A placeholder or None for each input. Use these, or reshapes of them: L2 knows them."""
        return _placeholders(self.input_tensors)

    @functools.cached_property
    def outputs(self) -> list[Any]:
        return _placeholders(self.output_tensors)

    @property
    def input_formats(self) -> list[str]:
        return _formats(self.input_tensors)

    @property
    def output_formats(self) -> list[str]:
        """ND where the profile has no such column."""
        return _formats(self.output_tensors)

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        return dict(json.loads(self.attributes_json))

    def optional_input(self, index: int) -> Any:
        """Return an input such as a bias, or None if it is missing or has no shape."""
        found = self.inputs[index] if index < len(self.inputs) else None
        return found if found is not None and found.shape else None


def _placeholders(tensors: tuple[Tensor | None, ...]) -> list[Any]:
    return [tensor and Placeholder(tensor.shape, tensor.dtype) for tensor in tensors]


def _formats(tensors: tuple[Tensor | None, ...]) -> list[str]:
    return [tensor.format if tensor else "ND" for tensor in tensors]
