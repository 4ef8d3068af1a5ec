"""Finding a workload by name or in a file, and running it."""

import functools
import os
import runpy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from npusim.errors import InputError, Kind, unknown_name
from npusim.files import shipped
from npusim.hardware import DEFAULT_CHIP, ChipLike
from npusim.project.folders import run_host_file
from npusim.result.execution import CacheState
from npusim.result.run import Run
from npusim.runtime.device import Device
from npusim.workload.definition import Workload
from npusim.workload.model import ModelWorkload, is_model
from npusim.workload.user_code import import_from

if TYPE_CHECKING:
    from npusim.graph import ModelLike

_Path = str | os.PathLike[str]
WorkloadLike: TypeAlias = "Workload | Sequence[_Path] | ModelLike"

CPP_SUFFIXES = (".asc", ".cpp", ".cc", ".cxx")
_MOST_NAMED = 8


def workload_names() -> list[str]:
    return sorted(path.stem for path in shipped("workloads").glob("[!_]*.py"))


def find_with_params(
    workload: WorkloadLike, allow: str | Iterable[str], given: Mapping[str, object]
) -> tuple[Workload, frozenset[Kind], dict[str, object]]:
    """Return the workload, the kinds of error to allow, and the parameters. C++ also takes `defines` and `include`."""
    params = dict(given)
    is_cpp = _cpp_files(workload) or _operator_folder(workload)
    for_compiler = (params.pop(name, None) for name in ("defines", "include")) if is_cpp else ()
    found = find_workload(workload, *for_compiler)
    return found, *found.split_allow(allow, params)


def _cpp_files(workload: object) -> list[Path]:
    given = workload if isinstance(workload, list | tuple) else [workload]
    paths = [Path(each) for each in given if isinstance(each, str | os.PathLike)]
    return paths if sum(path.suffix.lower() in CPP_SUFFIXES for path in paths) == len(given) else []


def _operator_folder(workload: object) -> tuple[Path, str | None] | None:
    """Return the folder of a C++ operator, with the name after any colon."""
    if not isinstance(workload, str | os.PathLike):
        return None
    text = os.fspath(workload)
    start, _, end = text.rpartition(":")
    for folder, name in ((text, None), (start, end)):
        path = Path(folder).expanduser()
        if folder and all(os.path.isdir(path / part) for part in ("op_host", "op_kernel")):
            return path, name
    return None


def find_workload(workload: WorkloadLike, defines: object = None, include: object = None) -> Workload:
    """Take a workload, a shipped name, 'file.py', 'file.py:name', a project's or an operator's folder, or C++ files."""
    if files := _cpp_files(workload):
        from npusim.workload.cpp_program import CppWorkload

        return CppWorkload(files, defines, include)
    if operator := _operator_folder(workload):
        from npusim.workload.cpp_operator import OperatorWorkload

        return OperatorWorkload(*operator, defines, include)
    if defines or include:
        raise InputError(
            f"-D and -I are for C++ operators and for C++ files, whose names end in {', '.join(CPP_SUFFIXES)}"
        )
    if is_model(workload):
        return ModelWorkload(workload)
    if isinstance(workload, list | tuple):
        raise InputError(f"give one workload, or the C++ files of one program, and not: {' '.join(map(str, workload))}")
    if isinstance(workload, Workload):
        return workload
    if not isinstance(workload, str | os.PathLike):
        raise InputError(f"{workload!r} is not a workload; mark the function with @npusim.workload")
    text = os.fspath(workload)
    stem, separator, name = text.rpartition(".py:")
    if separator:
        return _in_users_file(Path(f"{stem}.py").expanduser(), name)
    if text.endswith(".py"):
        return _in_users_file(Path(text).expanduser(), None)
    folder, is_shipped = Path(text).expanduser(), text.lower() in workload_names()
    if text and folder.is_dir() and (not is_shipped or (folder / "op_info.json").is_file()):
        return _in_project(folder.resolve())
    if not is_shipped:
        raise InputError(unknown_name("workload", text, workload_names()) + " A file's name ends in .py, .asc or .cpp.")
    return _shipped(text.lower())


@functools.cache
def _shipped(name: str) -> Workload:
    return _in_file(shipped("workloads") / f"{name}.py", name)


def _operators_near(folder: Path) -> list[str]:
    """Return the C++ operators' folders that hold a folder, or else those in it."""
    around = [parent for parent in folder.parents if _operator_folder(parent)]
    within = (host.parent for depth in ("*/", "*/*/") for host in sorted(folder.glob(f"{depth}op_host")))
    return [os.path.relpath(each) for each in around[:1] or filter(_operator_folder, within)]


def _in_project(folder: Path) -> Workload:
    if not os.path.isfile(folder / "host.py") and (near := _operators_near(folder)):
        more = f" and {len(near) - _MOST_NAMED} more" if len(near) > _MOST_NAMED else ""
        raise InputError(
            f"{folder} is not an operator's folder, which has op_host/ and op_kernel/; "
            f"those nearby are {', '.join(near[:_MOST_NAMED])}{more}"
        )
    found = [value for value in run_host_file(folder).values() if isinstance(value, Workload)]
    if len(found) != 1:
        raise InputError(f"{folder / 'host.py'} must have one function marked @npusim.workload, but has {len(found)}")
    found[0].files = sorted([*folder.glob("*.py"), *folder.glob("*.json")])
    return found[0]


def _in_users_file(path: Path, name: str | None) -> Workload:
    # Here, because they import asc, which `import npusim` leaves for later.
    from npusim.project.scripts import is_script
    from npusim.workload.script import ScriptWorkload

    import_from(path.resolve().parent)
    if not is_script(path):
        return _in_file(path, name)
    if name is not None:
        raise InputError(f"{path} is a pyasc script, which runs whole; leave out ':{name}'")
    return ScriptWorkload(path)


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
    cache: CacheState = "cold",
    fold: bool = True,
    shortcuts: bool = True,
    hw: Mapping[str, object] | None = None,
    allow: str | Iterable[str] = frozenset(),
    **params: object,
) -> Run:
    """Run a workload once. Further keywords are its parameters; the rest are as for Device."""
    found, allowed, params = find_with_params(workload, allow, params)
    device = Device(chip, timing_only=timing_only, cache=cache, fold=fold, shortcuts=shortcuts, hw=hw, allow=allowed)
    return found.run_on(device, params)
