"""Running a pyasc script unchanged, as the main program, with `asc` standing for `npusim.asc`."""

import ast
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npusim.asc.runtime.config import Platform
from npusim.errors import InputError, Line
from npusim.files import read_bytes
from npusim.hardware import DEFAULT_CHIP
from npusim.project.pyasc_imports import pyasc_imports
from npusim.runtime.device import Device

MAX_SCRIPT_BYTES = 2**22


def _nodes(path: Path) -> list[ast.AST]:
    if path.suffix != ".py" or not path.is_file():
        return []
    source = read_bytes(path, MAX_SCRIPT_BYTES)
    if b"\0" in source:  # Python's own error names neither the file nor a line
        raise InputError(f"{path}: the file has null bytes, as one in UTF-16 has; save it as UTF-8")
    return list(ast.walk(ast.parse(source, str(path))))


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
    argv = sys.argv
    sys.argv = [str(path), *arguments]
    sys.path.insert(0, str(path.parent))
    try:
        yield
    finally:
        sys.path.remove(str(path.parent))
        sys.argv = argv


def run_script(path: Path, arguments: list[str], device: Device) -> str:
    """Run a script on an open device. Return how it failed after a launch, or "" if it ended well."""
    try:
        with device.record() as launches, pyasc_imports(), _as_main_program(path, arguments):
            runpy.run_path(str(path), run_name="__main__")
    except SystemExit as stop:
        if stop.code and not launches:
            raise InputError(f"{path.name} stopped before any launch: {stop.code}") from None
        return f"the script exits with {stop.code!r}" if stop.code else ""
    except AssertionError as error:
        if not launches:
            raise
        frame = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)][-1]
        line = Line(frame.filename, frame.lineno or 0)
        return f"the script's own check fails at {line}: {line.text}"
    return ""
