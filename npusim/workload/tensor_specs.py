"""An operator's tensors as the command line describes them, such as 8x2048:float16 or 64:int32:0..1000."""

import ast
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npusim.cpp.operators.element_types import FORMATS, numpy_type, type_name
from npusim.errors import InputError
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.value_history import MAX_KEPT_ARRAY_BYTES
from npusim.workload.host import Host

SIZE_NAME = re.compile(r"[A-Z]")
_SHAPE = re.compile(r"(?:\d{1,18}|[A-Z])(?:[x×](?:\d{1,18}|[A-Z]))*")
_NUMBER = r"-?\d+(?:\.\d+)?(?:e-?\d{1,2})?"
_USAGE = (
    "a tensor is a shape such as 8x2048, values such as [0,1], or a .npy file, then any of :TYPE, :FORMAT, :LOW..HIGH"
)


class TensorSpec(NamedTuple):
    """A list has several parts. Each is a shape, in which a letter stands for a size, or values, or a file."""

    parts: tuple[tuple[str, ...] | np.ndarray | Path, ...]
    type: str | None = None
    format: str | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def parse(cls, name: str, given: object) -> "TensorSpec":
        text = "x".join(map(str, given)) or "scalar" if isinstance(given, tuple) else str(given)
        parts, *options = (piece.strip() for piece in text.split(":"))
        try:
            spec = cls(tuple(_part(part.strip()) for part in parts.split("+")))
            for option in options:
                spec = spec._with(option)
        except InputError as error:
            raise InputError(f"{name}={text}: {error}") from None
        return spec

    def _with(self, option: str) -> "TensorSpec":
        if bounds := re.fullmatch(rf"({_NUMBER})\.\.({_NUMBER})", option):
            if float(bounds[1]) > float(bounds[2]) or not all(isinstance(part, tuple) for part in self.parts):
                raise InputError("a range rises, and goes with a shape")
            return self._replace(low=float(bounds[1]), high=float(bounds[2]))
        if option in (*FORMATS, "NZ"):
            return self._replace(format=option)
        return self._replace(type=type_name(option))

    @property
    def size_names(self) -> set[str]:
        return {size for part in self.parts if isinstance(part, tuple) for size in part if size.isalpha()}

    def loaded(self) -> "TensorSpec":
        """Read the files. The first gives the type, unless there is one."""
        parts = tuple(_load(part) if isinstance(part, Path) else part for part in self.parts)
        types = [
            own.dtype.name
            for part, own in zip(self.parts, parts)
            if isinstance(part, Path) and isinstance(own, np.ndarray)
        ]
        return self._replace(parts=parts, type=self.type or next(map(type_name, types), None))

    def shapes(self, sizes: Mapping[str, int]) -> list[tuple[int, ...]]:
        """Of a spec that has been loaded."""
        if missing := self.size_names - sizes.keys():
            raise InputError(f"a shape has the size {min(missing)}, which needs a value")
        return [
            tuple(int(sizes.get(size, size)) for size in part) if isinstance(part, tuple) else part.shape
            for part in self.parts
            if not isinstance(part, Path)
        ]

    def arrays(self, host: Host, name: str, type_: str, sizes: Mapping[str, int]) -> list[HostArray]:
        """Return inputs. Those without values get seeded ones; in a timing-only run, only small ones with a range."""
        arrays: list[HostArray] = []
        for place, (part, shape) in enumerate(zip(self.parts, self.shapes(sizes))):
            own_name = f"{name}[{place}]" if len(self.parts) > 1 else name
            if isinstance(part, np.ndarray):
                arrays.append(_converted(own_name, part, numpy_type(type_)))
            else:
                arrays.append(self._random(host, own_name, shape, type_))
        return arrays

    def _random(self, host: Host, name: str, shape: tuple[int, ...], type_: str) -> HostArray:
        dtype = numpy_type(type_)
        if type_ in ("bool", "complex64"):  # which no placeholder has
            parts = (
                host.random(name, (*shape, 2), "float32")
                if type_ != "bool"
                else host.random(name, shape, "uint8", 0, 2)
            )
            return np.zeros(shape, dtype) if isinstance(parts, Placeholder) else parts.view(dtype).reshape(shape)
        if self.low is None or self.high is None:
            return host.random(name, shape, type_)
        real = math.prod(shape) * dtype.itemsize <= MAX_KEPT_ARRAY_BYTES
        if "float" in type_:
            return host.random(name, shape, type_, self.low, self.high, real=real)
        _converted(name, np.array([self.low, self.high]), dtype)
        return host.random(name, shape, type_, self.low, self.high + 1, real=real)


def _part(text: str) -> tuple[str, ...] | np.ndarray | Path:
    if text.endswith(".npy"):
        return Path(text).expanduser()
    if text == "scalar" or _SHAPE.fullmatch(text):
        return () if text == "scalar" else tuple(re.split("[x×]", text))
    try:
        values = np.array(ast.literal_eval(text) if text.startswith("[") else None)
    except (SyntaxError, ValueError):
        raise InputError(_USAGE) from None
    if values.dtype.kind not in "biuf":
        raise InputError(_USAGE)
    return values


def _load(file: Path) -> np.ndarray:
    try:
        return np.asarray(np.load(file), order="C")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{file}: {getattr(error, 'strerror', None) or 'not an array that np.save wrote'}") from None


def _converted(name: str, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    if "float" not in dtype.name and not np.array_equal(converted, values):
        raise InputError(f"'{name}' has the type {dtype.name}, which cannot hold {values[converted != values][0]}")
    return converted
