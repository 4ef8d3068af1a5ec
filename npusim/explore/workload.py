"""A workload: a function that tiles a problem, launches its kernels and says what they should give."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import pydantic

from npusim.errors import InputError, unknown_name
from npusim.explore.host import Host
from npusim.hardware import DEFAULT_CHIP, Chip, ChipLike
from npusim.runtime.device import Device
from npusim.runtime.run import Run

Size = Annotated[int, pydantic.Field(gt=0)]
"""Annotates a parameter that is a whole number above zero."""

Space = Mapping[str, Sequence[Any]] | Callable[[Chip, dict[str, Any]], Mapping[str, Sequence[Any]]]


class Workload:
    """The function's first argument is a Host. The others, with their defaults and types, are the parameters."""

    def __init__(self, function: Callable[..., None], space: Space) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.function, self.name, self._space = function, function.__name__, space
        self.description = (inspect.getdoc(function) or "").partition("\n")[0]
        self.parameters = dict(list(inspect.signature(function).parameters.items())[1:])

    def __repr__(self) -> str:
        return f"<workload {self.name}>"

    def space(self, chip: Chip, params: dict[str, Any]) -> dict[str, list[Any]]:
        """Return the values worth trying for each tunable parameter."""
        space = self._space(chip, params) if callable(self._space) else self._space
        return {name: list(values) for name, values in space.items()}

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return every parameter's value: the given ones, checked and converted, and the defaults."""
        for name in given:
            if name not in self.parameters:
                raise InputError(f"{self.name}: " + unknown_name("parameter", name, self.parameters))
        values = {}
        for name, parameter in self.parameters.items():
            if name not in given and parameter.default is parameter.empty:
                raise InputError(f"{self.name}: the parameter '{name}' has no default, and needs a value")
            values[name] = self._convert(name, given[name]) if name in given else parameter.default
        return values

    def _convert(self, name: str, value: Any) -> Any:
        annotation = self.parameters[name].annotation
        if annotation is inspect.Parameter.empty:
            return value
        if isinstance(annotation, str):
            annotation = typing.get_type_hints(self.function, include_extras=True)[name]
        if name == "dtype" and value is not None:
            value = Host.dtype_name(value)
        try:
            return _adapter(annotation).validate_python(value)
        except pydantic.ValidationError as error:
            raise InputError(f"{self.name}: {name}={value!r}: {error.errors()[0]['msg']}") from None

    def run(
        self,
        chip: ChipLike = DEFAULT_CHIP,
        params: Mapping[str, Any] | None = None,
        *,
        timing_only: bool = False,
        cache: Literal["cold", "warm"] = "cold",
        fold: bool = True,
        shortcuts: bool = True,
        hw: Mapping[str, Any] | None = None,
    ) -> Run:
        values = self.bind(params or {})
        launches: list[Run] = []
        with Device(chip, timing_only=timing_only, cache=cache, fold=fold, shortcuts=shortcuts, hw=hw) as device:
            device.on_launch.append(launches.append)
            host = Host(device)
            self.function(host, **values)
        if not launches:
            raise InputError(f"the workload {self.name} launched no kernel")
        run = Run.of_sequence(self.name, launches)
        run.params = values | host.chosen
        host.judge(run)
        return run


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(annotation)


def workload(function: Callable[..., None] | None = None, *, space: Space | None = None) -> Any:
    """Mark a function as a workload. `space` holds the values to tune over, or makes them from (chip, params)."""
    return Workload(function, space or {}) if function else lambda decorated: Workload(decorated, space or {})
