"""Tells a listener what running code asks of the file system, the environment and the import system."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType, ModuleType
from typing import Protocol

from npusim.workload.user_code import PACKAGE, is_installed

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")
_CPP_FOLDER = f"{PACKAGE / 'cpp'}{os.sep}"
_PROGRAM_EVENTS = frozenset(["subprocess.Popen", "os.system"])
_EVENTS = _PROGRAM_EVENTS | {"open", "os.listdir", "os.scandir", "sqlite3.connect"}


class Listener(Protocol):
    def note_open(self, path: str, flags: int) -> None: ...
    def note_size(self, path: str) -> None: ...
    def note_variable(self, name: str) -> None: ...
    def note_search(self, folder: str, module: str) -> None: ...
    def note_program(self) -> None: ...


_listeners: list[Listener] = []  # not for each thread, since a workload may read in threads of its own


@contextmanager
def watched_by(listener: Listener) -> Iterator[None]:
    """Python has audit events for opening files and starting programs. The rest takes wrappers."""
    _install_hook()
    stat, get_variable = os.stat, type(os.environ).__getitem__

    @functools.wraps(stat)
    def noting_stat(path: int | str | bytes | os.PathLike[str], **options: bool) -> os.stat_result:
        if isinstance(path, str | bytes | os.PathLike) and _is_users(os.fsdecode(path)):
            listener.note_size(os.fsdecode(path))
        return stat(path, **options)

    def noting_get_variable(environment: "os._Environ[str]", name: str) -> str:
        if isinstance(name, str | bytes) and not _cpp_module_at_work():
            listener.note_variable(os.fsdecode(name))
        return get_variable(environment, name)

    finder = _Finder(listener)
    with ExitStack() as undo:
        _replace(undo, os, "stat", noting_stat)
        _replace(undo, type(os.environ), "__getitem__", noting_get_variable)
        sys.meta_path.insert(0, finder)
        undo.callback(sys.meta_path.remove, finder)
        _listeners.append(listener)
        undo.callback(_listeners.remove, listener)
        yield


def _replace(
    undo: ExitStack, owner: ModuleType | type, name: str, wrapper: Callable[..., os.stat_result | str]
) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, wrapper)


class _Finder:
    """Finds nothing, but sees each search for a module, also one that fails."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if name.partition(".")[0] in sys.stdlib_module_names:
            return
        for folder in map(str, sys.path if path is None else path):
            if folder.endswith(("site-packages", "dist-packages")) or not is_installed(folder + os.sep):
                self._listener.note_search(folder, name.rpartition(".")[2])


def _is_users(path: str) -> bool:
    if is_installed(path) or path.startswith(_SYSTEM_FOLDERS):
        return False
    if module := _cpp_module_at_work():
        from npusim.cpp.cache import cache_folder

        return module != "cache.py" and not path.startswith(str(cache_folder()) + os.sep)
    return True


def _cpp_module_at_work() -> str:
    """Return the file in npusim/cpp/ that is asking, or "".

    It reads the user's sources itself, and those decide all that its compiler does and its cache holds.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if file.startswith(_CPP_FOLDER):
            return file.removeprefix(_CPP_FOLDER)
        if not is_installed(file):
            break
        frame = frame.f_back
    return ""


@functools.cache
def _install_hook() -> None:
    """Only on first use, since Python keeps an audit hook for good."""
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    if event not in _EVENTS or not _listeners or (event in _PROGRAM_EVENTS and _cpp_module_at_work()):
        return
    importing = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
    for listener in _listeners:
        if event in _PROGRAM_EVENTS:
            listener.note_program()
        elif isinstance(arguments[0], str | bytes | os.PathLike | None):
            flags = arguments[-1] if isinstance(arguments[-1], int) else os.O_RDONLY
            for path in _files_of(event, os.fsdecode(arguments[0] or "."), importing):
                if _is_users(path):
                    listener.note_open(path, flags)


def _files_of(event: str, path: str, importing: bool) -> list[str]:
    if event == "sqlite3.connect":
        database = path.removeprefix("file:").partition("?")[0]
        return [] if path == "." else [database, f"{database}-wal"]  # recent changes may be only in the log
    if not importing or path.endswith(".py"):  # of all that an import opens, only the module's source counts
        return [path]
    return [importlib.util.source_from_cache(path)] if path.endswith(".pyc") and "__pycache__" in path else []
