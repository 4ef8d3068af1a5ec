"""A C++ program as a workload."""

import inspect
import io
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import numpy as np

from npusim.cpp.cache import cached
from npusim.cpp.compiler import own_code_key
from npusim.cpp.constants import constants_in, definitions_of
from npusim.cpp.host import run_program
from npusim.cpp.source import Source, checked_constants
from npusim.errors import InputError, unknown_name
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.workload.cpp_sources import program_sources
from npusim.workload.file_log import logging_files
from npusim.workload.host import Host
from npusim.workload.script import ProgramWorkload, split_arguments

# A Dask worker may have several threads, and they would share the output and the environment.
_ONE_AT_A_TIME = threading.Lock()


class CppWorkload(ProgramWorkload):
    """Its parameters are `args`, `block_dim`, its constants and the macros of `defines`. None has a default."""

    tunes_with_numerics = True  # a program whose check fails may stop before its last launch

    def __init__(self, paths: Sequence[Path], defines: object, include: object) -> None:
        def function(host: Host) -> None:
            """The parameters' names are set below, since `a::N` cannot be in a signature."""

        super().__init__(function, {})
        self.function, self.name = self._run, paths[0].stem
        self._sources = program_sources([Source(path, defines, include) for path in paths])
        texts = self._texts()
        self.files = list(texts)
        self._defines = dict(self._sources[0].defines)
        self._constants = _names_of_constants(texts)
        untyped = inspect.Parameter("value", inspect.Parameter.KEYWORD_ONLY, default=None)
        self.parameters = dict.fromkeys(["args", "block_dim", *self._defines, *self._constants], untyped)

    def _texts(self) -> dict[Path, str]:
        return {path: text for source in self._sources for path, text in source.texts().items()}

    def _is_constant(self, name: str) -> bool:
        """A constant that is called block_dim may also decide the tiling, so it is changed in place of the launches."""
        return name in self._constants and name != "args" and name not in self._defines

    def check_name(self, name: str) -> None:
        if name not in self.parameters:
            plain_names = [each for each in self.parameters if "::" not in each]
            raise InputError(f"{self.name}: " + unknown_name("parameter or constant", name, plain_names))

    def convert(self, name: str, value: object) -> object:
        self.check_name(name)
        value = value.item() if isinstance(value, np.generic) else value
        if value is None:
            return value
        if name == "block_dim" and (type(value) is not int or value < 1):
            raise InputError(f"{self.name}: block_dim must be a whole number above zero, not {value!r}")
        if not isinstance(value, str | int | float):
            raise InputError(f"{self.name}: {name} takes one text, number or bool, not {value!r}")
        if self._is_constant(name):
            checked_constants({name: value})
            definitions_of(name, self._texts())
        return value

    def run_on(self, device: Device, params: Mapping[str, object]) -> Run:
        with _ONE_AT_A_TIME:
            run = super().run_on(device, params)
        if run.correct is None and not device.timing_only:
            run.correct = True
        return run

    def _run(self, host: Host, /, **params: object) -> None:
        given = {name: value for name, value in params.items() if value is not None}
        constants = {name: given.pop(name) for name in list(given) if self._is_constant(name)}
        arguments, block_dim = split_arguments(given.pop("args", None)), given.pop("block_dim", None)
        assert isinstance(block_dim, int | None)
        sources = self._changed_sources(self._defines | given, constants)
        with ExitStack() as stack:
            if not host.device.print_warnings:  # one of many points
                stack.enter_context(redirect_stdout(io.StringIO()))
                sources.append(stack.enter_context(logging_files()))
            self.failure = run_program(sources, arguments, host.device, block_dim)

    def _changed_sources(self, defines: Mapping[str, object], constants: Mapping[str, object]) -> list[Source]:
        """Each source gets the constants that are defined in its own files."""
        texts = self._texts() if constants else {}
        homes = {name: {Path(each.line.file) for each in definitions_of(name, texts)} for name in constants}
        changed = []
        for source in self._sources:
            files = source.files().contents if constants else {}
            own = {name: value for name, value in constants.items() if not homes[name].isdisjoint(files)}
            changed.append(Source(source.path, defines, source.include, own))
        return changed


def _names_of_constants(texts: Mapping[Path, str]) -> list[str]:
    """They are cached, since finding them in a library's headers takes longer than most simulations."""

    def write(target: Path) -> None:
        names = dict.fromkeys(name for constant in constants_in(texts) for name in constant.spellings)
        target.write_text("\n".join(names), encoding="utf-8")

    return cached([own_code_key(), *texts.values()], ".names", write).read_text(encoding="utf-8").splitlines()
