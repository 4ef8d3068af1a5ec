"""A pyasc script as a workload: it runs unchanged, as the main program, with `asc` standing for `npusim.asc`."""

import ast
import importlib
import pkgutil
import runpy
import shlex
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from npusim import asc
from npusim.asc.runtime.config import Platform
from npusim.errors import InputError, Line
from npusim.files import read_text
from npusim.hardware import DEFAULT_CHIP
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.workload.definition import Workload
from npusim.workload.host import Host

MAX_SCRIPT_BYTES = 2**22


def _nodes(path: Path) -> list[ast.AST]:
    if path.suffix != ".py" or not path.is_file():
        return []
    return list(ast.walk(ast.parse(read_text(path, MAX_SCRIPT_BYTES), str(path))))


def is_script(path: Path) -> bool:
    """Whether a file imports pyasc's top-level `asc`."""
    nodes = _nodes(path)
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return any(module.partition(".")[0] == "asc" for module in modules)


def default_chip(workload: str) -> str:
    """Return the one platform that a pyasc script names, or else npusim's default chip."""
    path = Path(workload).expanduser()
    nodes = _nodes(path) if is_script(path) else []
    words = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    words |= {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    named = [platform for platform in Platform if {platform.name, platform.value} & words]
    return named[0].chip_name if len(named) == 1 else DEFAULT_CHIP


@contextmanager
def _as_main_program(path: Path, arguments: list[str]) -> Iterator[None]:
    names = ["npusim.asc", *(module.name for module in pkgutil.walk_packages(asc.__path__, "npusim.asc."))]
    aliases = {name.removeprefix("npusim."): importlib.import_module(name) for name in names}
    aliases |= {"asc.language": asc, "asc.adv": asc.adv, "asc.language.adv": asc.adv}
    hidden, argv = {name: sys.modules[name] for name in aliases.keys() & sys.modules.keys()}, sys.argv
    sys.modules.update(aliases)
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.parent))
    try:
        yield
    finally:
        sys.path.remove(str(path.parent))
        sys.argv = argv
        for name in aliases:
            del sys.modules[name]
        sys.modules.update(hidden)


class Script(Workload):
    """Its one parameter, `args`, is the script's command line. A failed assertion counts as a wrong result."""

    def __init__(self, path: Path) -> None:
        def function(host: Host, args: Any = None) -> None:
            self._run(host, args)

        function.__name__, self.path, self._failure = path.stem, path.resolve(), ""
        super().__init__(function, {})

    def _run(self, host: Host, args: Any) -> None:
        launches: list[Run] = []
        host.device.on_launch.append(launches.append)
        try:
            arguments = shlex.split("" if args is None else str(args))
        except ValueError as error:
            raise InputError(f"args={args}: {error}") from None
        self._failure = ""
        try:
            with _as_main_program(self.path, arguments):
                runpy.run_path(str(self.path), run_name="__main__")
        except SystemExit as stop:
            if stop.code and not launches:
                raise InputError(f"{self.path.name} stopped before any launch: {stop.code}") from None
            self._failure = f"the script exits with {stop.code!r}" if stop.code else ""
        except AssertionError as error:
            if not launches:
                raise
            frame = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(self.path)][-1]
            line = Line(frame.filename, frame.lineno or 0)
            self._failure = f"the script's own check fails at {line}: {line.text}"

    def run_on(self, device: Device, params: Mapping[str, Any]) -> Run:
        run = super().run_on(device, params)
        if self._failure and device.timing_only:
            print(f"note: no results were computed, so {self._failure}; it stops there", file=sys.stderr)
        elif self._failure:
            run.correct, run.mismatch = False, self._failure
        return run
