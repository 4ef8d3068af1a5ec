"""The user's files that points rest on: every module that is loaded, and whatever is read while a point runs."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from npusim.files import shipped
from npusim.workload.user_code import PACKAGE, forget, is_installed, user_modules

FileDigests = dict[str, str]  # by the path as it was opened, so a relative one follows the working directory

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")
_READ_EVENTS = frozenset(["open", "os.listdir", "os.scandir"])
_PROGRAM_EVENTS = frozenset(["subprocess.Popen", "os.system"])
_EVENTS = _READ_EVENTS | _PROGRAM_EVENTS

_watching: list["Inputs"] = []  # not for each thread, since a workload may read in threads of its own


class Inputs:
    """`files` only grows, since a point may use what an earlier one has read."""

    def __init__(self) -> None:
        self.files: FileDigests = {}
        self._digests: dict[tuple[str, int, int], str] = {}
        self._written: set[str] = set()
        self._imported: set[str] = set()

    @contextmanager
    def watching(self, reads: bool) -> Iterator[None]:
        """Note the modules that the block imports, and with `reads` the files that it opens."""
        before = set(sys.modules)
        if reads:
            _install_hook()
            _watching.append(self)
        try:
            yield
        finally:
            if reads:
                _watching.remove(self)
            if imported := sys.modules.keys() - before:
                modules = {name: file for name, file in user_modules().items() if name in imported}
                self._imported |= modules.keys()
                for file in modules.values():
                    self.note(file)

    def forget_imports(self) -> None:
        """Later points then import again what these did, and so see any edit."""
        forget(self._imported)

    def note(self, path: str) -> None:
        if path not in self._written:
            self.add({path: self._digest(path)})

    def add(self, files: FileDigests) -> None:
        for path, digest in files.items():
            if self.files.setdefault(path, digest) != digest:
                self.files[path] = "changed while in use"

    def note_open(self, path: str, flags: int) -> None:
        if flags & (os.O_TRUNC | os.O_EXCL):  # what a point reads back from here is its own work
            self._written.add(path)
        elif not flags & os.O_WRONLY:
            self.note(path)

    def are_current(self, files: FileDigests) -> bool:
        return all(self._digest(path) == digest for path, digest in files.items())

    def _digest(self, path: str) -> str:
        try:
            status = os.stat(path)
            version = path, status.st_size, status.st_ctime_ns
            if version not in self._digests:
                self._digests[version] = _digest_of(path)
            return self._digests[version]
        except (OSError, ValueError):
            return "missing"


def _digest_of(path: str | os.PathLike[str]) -> str:
    if os.path.isdir(path):
        return hashlib.sha256(repr(sorted(os.listdir(path))).encode()).hexdigest()[:32]
    if not os.path.isfile(path):  # a pipe, which reading would empty
        return os.urandom(16).hex()
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@functools.cache
def own_version() -> str:
    """Return npusim's version and a digest of its files, which may change without it in a checkout."""
    files = sorted({*PACKAGE.rglob("*.py"), *shipped("hwconfigs").rglob("*.yaml")})
    return importlib.metadata.version("npusim") + hashlib.sha256("".join(map(_digest_of, files)).encode()).hexdigest()


@functools.cache
def _install_hook() -> None:
    """Only on first use, since Python keeps an audit hook for good."""
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    if event not in _EVENTS:
        return
    caller = sys._getframe(1).f_code
    for inputs in _watching if caller is not _digest_of.__code__ else ():
        if event in _PROGRAM_EVENTS:
            inputs.add({"what another program read": "unknown"})
        elif isinstance(arguments[0], str | bytes | os.PathLike | None):
            path, flags = os.fsdecode(arguments[0] or "."), arguments[-1]
            if is_installed(path) or path.startswith(_SYSTEM_FOLDERS):
                continue
            if not caller.co_filename.startswith("<frozen importlib"):
                inputs.note_open(path, flags if isinstance(flags, int) else os.O_RDONLY)
            elif path.endswith(".py"):  # of all that an import looks at, only the module's source counts
                inputs.note(path)
            elif path.endswith(".pyc") and "__pycache__" in path:
                inputs.note(importlib.util.source_from_cache(path))
