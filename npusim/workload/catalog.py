"""Finding a workload by name or in a file, and running it."""

import functools
import os
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from npusim.errors import InputError, unknown_name
from npusim.files import shipped
from npusim.hardware import DEFAULT_CHIP, ChipLike
from npusim.result.run import Run
from npusim.workload.definition import Workload

WorkloadLike = Workload | str | os.PathLike[str]


def workload_names() -> list[str]:
    return sorted(path.stem for path in shipped("workloads").glob("[!_]*.py"))


def find_workload(workload: WorkloadLike) -> Workload:
    """Take a workload, a shipped name, 'file.py', 'file.py:name' where a file has several, or a project's folder."""
    if isinstance(workload, Workload):
        return workload
    if not isinstance(workload, str | os.PathLike):
        raise InputError(f"{workload!r} is not a workload; mark the function with @npusim.workload")
    text = os.fspath(workload)
    file, separator, name = text.rpartition(".py:")
    if separator or text.endswith(".py"):
        from npusim.project import scripts

        path = Path(file + ".py" if separator else text).expanduser()
        if str(path.resolve().parent) not in sys.path:
            sys.path.append(str(path.resolve().parent))  # as a script can, the file may import its neighbours
        if scripts.is_script(path):
            return _resting_on(scripts.Script(path), [path])
        return _in_file(path, name if separator else None)
    folder = Path(text).expanduser()
    if text and folder.is_dir() and (text.lower() not in workload_names() or (folder / "op_info.json").is_file()):
        from npusim.project.projects import load_project

        return _resting_on(load_project(folder), sorted([*folder.glob("*.py"), *folder.glob("*.json")]))
    if text.lower() not in workload_names():
        raise InputError(unknown_name("workload", text, workload_names()) + " A workload file's name ends in .py.")
    return _shipped(text.lower())


def _resting_on(workload: Workload, files: list[Path]) -> Workload:
    workload.files = [file.resolve() for file in files]
    return workload


@functools.cache
def _shipped(name: str) -> Workload:
    return _in_file(shipped("workloads") / f"{name}.py", name)


def _in_file(path: Path, name: str | None) -> Workload:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    found = {w.name: w for w in runpy.run_path(str(path.resolve())).values() if isinstance(w, Workload)}
    if not found:
        raise InputError(f"{path} has no function marked @npusim.workload")
    if name is None and len(found) > 1 and path.stem not in found:
        raise InputError(f"{path} has several workloads; choose one as {path}:{next(iter(found))}")
    if name is not None and name not in found:
        raise InputError(f"{path}: " + unknown_name("workload", name, found))
    return found[name] if name else found.get(path.stem) or next(iter(found.values()))


def run(
    workload: WorkloadLike,
    /,
    chip: ChipLike = DEFAULT_CHIP,
    *,
    timing_only: bool = False,
    cache: Literal["cold", "warm"] = "cold",
    fold: bool = True,
    shortcuts: bool = True,
    hw: Mapping[str, Any] | None = None,
    **params: Any,
) -> Run:
    """Run a workload once. Further keywords are its parameters; the rest are as for Device."""
    return find_workload(workload).run(
        chip, params, timing_only=timing_only, cache=cache, fold=fold, shortcuts=shortcuts, hw=hw
    )
