"""Lets test files that were written for pyasc import npusim's `asc`, and gives their tests a device."""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import cast

import pytest

PYASC_FIXTURE = "_npusim_pyasc"


class PyascImporter:
    """It comes last among Python's finders, so it provides `asc` only where nothing else does."""

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._stand_ins: list[ModuleType] = []  # empty until `asc` is imported
        self._examined: set[pytest.Module] = set()

    def install(self, hiding_pyasc: bool) -> None:
        sys.meta_path.insert(0 if hiding_pyasc else len(sys.meta_path), self)

    def uninstall(self) -> None:
        self._undo.close()
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, _Loader(self._provide_asc)) if name == "asc" else None

    def _provide_asc(self) -> None:
        del sys.modules["asc"]  # the empty one that Python has just made
        from npusim.project.pyasc_imports import pyasc_imports

        self._stand_ins = self._undo.enter_context(pyasc_imports())

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector) -> None:
        if self._stand_ins and isinstance(collector, pytest.Module) and collector not in self._examined:
            self._examined.add(collector)
            if self._uses_asc(collector.obj, set()):
                collector.add_marker(pytest.mark.usefixtures(PYASC_FIXTURE))

    def _uses_asc(self, module: ModuleType, seen: set[ModuleType]) -> bool:
        """Whether a module has imported `asc`, or something from a module of the project that has."""
        seen.add(module)
        values = list(vars(module).values())
        if any(value is stand_in for value in values for stand_in in self._stand_ins):
            return True
        homes = {home for home in map(_home, values) if home and _is_the_projects(home)}
        return any(home not in seen and self._uses_asc(home, seen) for home in homes)


class _Loader(Loader):
    def __init__(self, load: Callable[[], None]) -> None:
        self._load = load

    def exec_module(self, module: ModuleType) -> None:
        self._load()


def _home(value: object) -> ModuleType | None:
    """Return a module itself, or the one that defines a function, a kernel or a class. No code of the value runs."""
    if issubclass(type(value), ModuleType):
        return cast(ModuleType, value)
    name = value.__module__ if type(value) is FunctionType else inspect.getattr_static(value, "__module__", None)
    return sys.modules.get(name) if isinstance(name, str) else None


def _is_the_projects(module: ModuleType) -> bool:
    file = inspect.getattr_static(module, "__file__", None)
    is_installed = not isinstance(file, str) or "-packages" in file or file.startswith(os.path.dirname(os.__file__))
    return not is_installed and module.__name__.partition(".")[0] != "npusim"
