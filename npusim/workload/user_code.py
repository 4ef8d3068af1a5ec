"""Tells the user's modules from installed ones, and keeps those beside a workload file up to date."""

import contextlib
import functools
import importlib
import os
import sys
import sysconfig
import time
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).parents[1]

_loaded_at: dict[Path, int] = {}  # when a workload file was last loaded from each folder, in nanoseconds


@functools.cache
def is_installed(file: str) -> bool:
    """Whether a file belongs to Python, to npusim or to an installed package."""
    folders = (sysconfig.get_path("stdlib") + os.sep, f"{PACKAGE}{os.sep}", "<frozen ")
    return file.startswith(folders) or not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


def file_of(module: object) -> str | None:
    # Not by attribute, which would make a lazy module load.
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def user_modules() -> dict[str, str]:
    """Return the file of each imported module that is not installed, by the module's name."""
    files = ((name, file_of(module)) for name, module in list(sys.modules.items()))
    return {name: file for name, file in files if file and not is_installed(file)}


def forget(names: Iterable[str]) -> None:
    """Make the next import of these modules read their files again."""
    files = {name: file_of(sys.modules.get(name)) or "" for name in names}
    # A package with compiled parts cannot be loaded twice.
    compiled = {name.partition(".")[0] for name, file in files.items() if file and not file.endswith(".py")}
    for name in files:
        if name in sys.modules and name.partition(".")[0] not in compiled:
            module, (parent, _, child) = sys.modules.pop(name), name.rpartition(".")
            # Python would trust the bytecode after an edit of the same size within the same second.
            if cached := getattr(module, "__dict__", {}).get("__cached__"):
                with contextlib.suppress(OSError):
                    os.unlink(cached)
            if getattr(sys.modules.get(parent), "__dict__", {}).get(child) is module:
                delattr(sys.modules[parent], child)
    importlib.invalidate_caches()


def import_from(folder: Path) -> None:
    """Let a workload file import its neighbours as they are now, and not those of another workload file."""
    known, now = dict(_loaded_at), time.time_ns()
    _loaded_at[folder] = now
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    for other, loaded_at in known.items():
        neighbours = {name: file for name, file in user_modules().items() if _is_in(other, name, file)}
        if other == folder:
            if any(_changed_since(file, loaded_at) for file in neighbours.values()):
                forget(neighbours)
        elif any(_has_module(folder, name.partition(".")[0]) for name in neighbours):
            forget(neighbours)
        if str(other) in sys.path and sys.path.index(str(other)) < sys.path.index(str(folder)):
            sys.path.remove(str(folder))
            sys.path.insert(sys.path.index(str(other)), str(folder))


def _is_in(folder: Path, name: str, file: str) -> bool:
    top = folder / name.partition(".")[0]
    return file == f"{top}.py" or file.startswith(f"{top}{os.sep}")


def _has_module(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))


def _changed_since(file: str, time_ns: int) -> bool:
    return not os.path.exists(file) or os.stat(file).st_ctime_ns >= time_ns
