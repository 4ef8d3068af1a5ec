"""A workload: a function that tiles a problem, launches its kernels and says what they should give."""

import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Concatenate, overload

import numpy as np
import pydantic

from npusim.errors import InputError, Kind, allowed_kinds, unknown_name
from npusim.hardware import DEFAULT_CHIP, Chip, load_chip
from npusim.isa.dtypes import DataTypeLike
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.workload.host import Host
from npusim.workload.reruns import Reruns

Size = Annotated[int, pydantic.Field(gt=0)]
"""Annotates a parameter that is a whole number above zero."""

# A workload's author chooses the types of its parameters, so here their values are plain objects.
WorkloadFunction = Callable[Concatenate[Host, ...], None]
Choices = Mapping[str, Iterable[object]] | Iterable[Mapping[str, object]]
Space = Choices | Callable[[Chip, dict[str, object]], Choices]


class Workload:
    """The function's first argument is a Host. The others, with their defaults and types, are the parameters."""

    takes_text = False  # from the command line, for a program or a compiler to read
    tunes_with_numerics = False  # otherwise the candidates are only timed

    def __init__(self, function: WorkloadFunction, space: Space) -> None:
        functools.update_wrapper(self, function)
        self.function, self.name, self._space = function, function.__name__, space
        self.files: list[Path] = []  # that it was loaded from, so that a sweep sees them change
        self.description = (inspect.getdoc(function) or "").partition("\n")[0]
        arguments = inspect.signature(function).parameters
        if not arguments or any(a.kind in (a.VAR_POSITIONAL, a.VAR_KEYWORD) for a in arguments.values()):
            raise InputError(f"a workload takes a Host and then named parameters, as in {self.name}(host, length=1024)")
        self.parameters = dict(list(arguments.items())[1:])
        self.defaults = {name: None if p.default is p.empty else p.default for name, p in self.parameters.items()}

    def __repr__(self) -> str:
        return f"<workload {self.name}>"

    def __call__(self, host: Host, /, **params: object) -> None:
        """Run as a part of another workload."""
        self.function(host, **self.bind(params))

    def __getstate__(self) -> dict[str, object]:
        # Another process gets only the globals that the code uses, which may not be enough to read annotations.
        return {"_annotations": self._annotations, **vars(self)}

    def space(self, chip: Chip, params: dict[str, object]) -> dict[str, list[object]] | list[dict[str, object]]:
        """Return the values worth trying for each tunable parameter, or else a list of whole candidates."""
        space = self._space(chip, params) if callable(self._space) else self._space
        try:
            if isinstance(space, Mapping):
                return {name: list(values) for name, values in space.items()}
            return [dict(candidate) for candidate in space]
        except (TypeError, ValueError):
            raise InputError(
                f"{self.name}: a space is a dict with a list of values for each parameter, or a list of dicts"
            ) from None

    def problem_axes(self, fixed: Mapping[str, object], axes: Mapping[str, Sequence[object]]) -> list[str]:
        """Return the axes that are known to change the problem, and not how it is solved. They cannot be tuned.

        They are the sizes and the `dtype` that the space leaves out. A workload without a space does not say.
        """
        names = [
            name for name in axes if name == "dtype" or (name != "cores" and _has_size(self._annotations.get(name)))
        ]
        if not names or not self._space:
            return []
        first = {name: values[0] for name, values in axes.items()}
        try:
            space = self.space(load_chip(DEFAULT_CHIP), {**self.defaults, **fixed, **first})
        except (InputError, LookupError, TypeError):  # each point reports what is wrong with its parameters
            return []
        tunable = set(space) if isinstance(space, dict) else set().union(*space)
        return [name for name in names if name not in tunable]

    def bind(self, given: Mapping[str, object]) -> dict[str, object]:
        """Return every parameter's value: the given ones, checked and converted, and the defaults."""
        values = {name: self.convert(name, value) for name, value in given.items()}
        for name, parameter in self.parameters.items():
            if name not in given and parameter.default is parameter.empty:
                raise InputError(f"{self.name}: the parameter '{name}' has no default, and needs a value")
        return self.defaults | values

    def split_allow(
        self, allow: str | Iterable[str], given: Mapping[str, object]
    ) -> tuple[frozenset[Kind], dict[str, object]]:
        """Return the kinds of error to allow, and the parameters.

        If the workload has a parameter called `allow`, the keyword sets that, unless its value is a frozenset.
        """
        if "allow" in self.parameters and "allow" not in given and not isinstance(allow, frozenset):
            return frozenset(), {**given, "allow": allow}
        return allowed_kinds(allow), dict(given)

    @functools.cached_property
    def _annotations(self) -> dict[str, object]:
        given = {name: p.annotation for name, p in self.parameters.items() if p.annotation is not p.empty}
        if any(isinstance(annotation, str) for annotation in given.values()):
            return typing.get_type_hints(self.function, include_extras=True)
        return given

    def has_parameter(self, name: str) -> bool:
        return name in self.parameters

    def check_name(self, name: str) -> None:
        if not self.has_parameter(name):
            raise InputError(f"{self.name}: " + unknown_name("parameter", name, self.parameters))

    def convert(self, name: str, value: object) -> object:
        """Return a value as the parameter's type, or raise InputError."""
        self.check_name(name)
        if isinstance(value, np.generic):
            value = value.item()
        if name not in self._annotations:
            return value
        if name == "dtype" and isinstance(value, DataTypeLike):
            value = Host.dtype_name(value)
        try:
            return _adapter(self._annotations[name]).validate_python((value,))[0]
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            reason = "it has too few numbers" if problem["type"] == "missing" else problem["msg"]
            raise InputError(f"{self.name}: {name}={value!r}: {reason}") from None

    def run_on(self, device: Device, params: Mapping[str, object]) -> Run:
        """Run on a device that has not been used yet."""
        values = self.bind(params)
        with device, device.record() as launches:
            host = Host(device)
            self.function(host, **values)
        if not launches:
            raise InputError(f"the workload {self.name} launched no kernel")
        run = Run.of_sequence(self.name, launches)
        run.params = values | host.chosen
        run.workload = Reruns(self, device, values, run)
        host.judge(run)
        return run


def _has_size(annotation: object) -> bool:
    return annotation == Size or any(map(_has_size, typing.get_args(annotation)))


@functools.cache
def _adapter(annotation: object) -> pydantic.TypeAdapter[tuple[object]]:
    # Wrapped, because pydantic takes no configuration for a bare dataclass.
    wrapped = typing.cast(type[tuple[object]], types.GenericAlias(tuple, (annotation,)))
    return pydantic.TypeAdapter(wrapped, config=pydantic.ConfigDict(arbitrary_types_allowed=True))


@overload
def workload(function: WorkloadFunction, *, space: Space | None = None) -> Workload: ...
@overload
def workload(*, space: Space | None = None) -> Callable[[WorkloadFunction], Workload]: ...
def workload(
    function: WorkloadFunction | None = None, *, space: Space | None = None
) -> Workload | Callable[[WorkloadFunction], Workload]:
    """Mark a function as a workload.

    `space` is what tune searches: a list of values for each parameter, or a list of whole candidates with the most
    promising first, or a function of (chip, params) that returns either.
    """
    return Workload(function, space or {}) if function else lambda decorated: Workload(decorated, space or {})
