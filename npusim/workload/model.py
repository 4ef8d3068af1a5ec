"""A whole model in the place of a workload, for sweep and compare. Its settings are the parameters."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeGuard

import numpy as np

from npusim.errors import InputError, unknown_name
from npusim.workload.definition import Workload

if TYPE_CHECKING:
    from npusim.graph import ModelLike

_PROBLEM = ("batch", "input", "output", "camera", "frame", "channels")


def is_model(source: object) -> "TypeGuard[ModelLike]":
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        is_checkpoint = os.path.isfile(path / "config.json") and not os.path.isfile(path / "host.py")
        return path.suffix.lower() in (".onnx", ".json") or is_checkpoint
    onnx = sys.modules.get("onnx")
    return isinstance(source, Mapping) or (onnx is not None and isinstance(source, onnx.ModelProto))


def _refuse(_host: object) -> NoReturn:
    raise InputError("that is a model; time it with `npusim model`, or give it to sweep or compare")


class ModelWorkload(Workload):
    def __init__(self, source: "ModelLike") -> None:
        from npusim.graph import open_model, setting_names

        super().__init__(_refuse, {})
        self.name, opened = open_model(source)
        self.names, self.sizes = setting_names(opened)
        self.files = [Path(source).expanduser().resolve()] if isinstance(source, str | os.PathLike) else []
        self.files = [path for path in self.files if path.is_file()]
        self.source: ModelLike | bytes = source
        if not isinstance(source, str | os.PathLike | Mapping):
            self.source = source.SerializeToString()  # as which a sweep can see that it has changed

    def space(self, *_: object) -> NoReturn:
        raise InputError("a model has no tiling to tune, since each operator chooses its own; use sweep or compare")

    def problem_axes(self, fixed: Mapping[str, object], axes: Mapping[str, Sequence[object]]) -> list[str]:
        return [name for name in axes if name in self.sizes or name.lower() in _PROBLEM]

    def has_parameter(self, name: str) -> bool:
        return name in self.sizes or name.lower() in (*self.names, "system")

    def convert(self, name: str, value: object) -> object:
        """Only a whole input and a frame have several numbers. Each point checks its own values."""
        if not self.has_parameter(name):
            raise InputError(f"{self.name}: " + unknown_name("setting", name, [*self.names, *self.sizes, "system"]))
        if isinstance(value, tuple) and name != "frame" and name not in self.sizes:
            raise InputError(f"{self.name}: {name} takes one value at a time, not {value!r}")
        return value.item() if isinstance(value, np.generic) else value
