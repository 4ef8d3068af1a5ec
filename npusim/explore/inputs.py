"""What points rest on outside memory: every module that is loaded, and whatever is read while a point runs."""

import functools
import hashlib
import importlib.machinery
import importlib.metadata
import os
import re
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

from npusim.explore.watching import watched_by
from npusim.files import shipped
from npusim.workload.user_code import PACKAGE, file_of, forget, user_modules

FileDigests = dict[str, str]  # by the path as it was opened, so a relative one follows the working directory

# Inputs that are not a file's contents have one of these before their name.
_SIZE, _VARIABLE, _MODULE, _INSTALLED = "<size>", "<variable>", "<module>", "<installed>"
# A worker has an environment and perhaps an installation of its own, so the sweep's process takes these digests.
_DEFERRED = "deferred"
_INSTALLED_PACKAGE = re.compile(r".*[/\\](site|dist)-packages[/\\][^/\\]+")

# A process goes on running the code that it has loaded, whatever is installed later.
_loaded_packages: FileDigests = {}


class Inputs:
    """`files` only grows, since a point may use what an earlier one has read."""

    def __init__(self) -> None:
        self.files: FileDigests = {}
        self._digests: dict[tuple[str, int, int], str] = {}
        self._environment = dict(os.environ)
        self._written: set[str] = set()
        self._read_back: set[str] = set()
        self._imported: set[str] = set()
        self._digesting: set[int] = set()  # threads whose reads are ours, and not the workload's

    @contextmanager
    def watching(self, reads: bool) -> Iterator[None]:
        """Note the modules that the block imports, and with `reads` all else that it reads."""
        before = set(sys.modules)
        try:
            with watched_by(self) if reads else nullcontext():
                yield
        finally:
            # A file that a point made and left behind may be read by the next sweep, after the user's edit.
            for path in filter(os.path.exists, self._read_back):
                self.note(path)
            self._written.clear()
            self._read_back.clear()
            if imported := sys.modules.keys() - before:
                modules = {name: file for name, file in user_modules().items() if name in imported}
                self._imported |= modules.keys()
                for file in modules.values():
                    self.note(file)
                self.files |= dict.fromkeys(installed_packages(imported), _DEFERRED)

    def forget_imports(self) -> None:
        """Later points then import again what these did, and so see any edit."""
        forget(self._imported)

    def note(self, name: str) -> None:
        if threading.get_ident() in self._digesting:
            return
        self._digesting.add(threading.get_ident())
        try:
            digest = _loaded_packages.get(name) or self._digest(name)
        finally:
            self._digesting.remove(threading.get_ident())
        if name.startswith(_INSTALLED):
            _loaded_packages[name] = digest
        self.add({name: digest})

    def add(self, files: FileDigests) -> None:
        for name, digest in files.items():
            if digest == _DEFERRED:
                if name not in self.files:
                    self.note(name)
            elif self.files.setdefault(name, digest) != digest:
                self.files[name] = "changed while in use"

    def note_open(self, path: str, flags: int) -> None:
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._written.add(path)
        elif flags & os.O_WRONLY:
            return
        elif path in self._written:
            self._read_back.add(path)
        else:
            self.note(path)

    def note_size(self, path: str) -> None:
        if path not in self._written:
            self.note(_SIZE + path)

    def note_variable(self, name: str) -> None:
        self.files[_VARIABLE + name] = _DEFERRED

    def note_search(self, folder: str, module: str) -> None:
        self.files[_MODULE + os.path.join(folder, module)] = _DEFERRED

    def note_program(self) -> None:
        self.files["what another program read"] = "unknown"

    def current(self, names: Iterable[str]) -> FileDigests:
        return {name: self._digest(name) for name in names}

    def _digest(self, name: str) -> str:
        subject = name.partition(">")[2]
        try:
            if name.startswith(_VARIABLE):
                return _hash(self._environment[subject]) if subject in self._environment else "missing"
            if name.startswith(_MODULE):
                return _module_forms(subject)
            if name.startswith(_INSTALLED):
                return _hash(repr(sorted(_sizes_and_times(subject))))
            if name.startswith(_SIZE):
                status = os.stat(subject)
                return "folder" if stat.S_ISDIR(status.st_mode) else str(status.st_size)
            status = os.stat(name)
            version = name, status.st_size, status.st_ctime_ns
            if version not in self._digests:
                self._digests[version] = _digest_of(name)
            return self._digests[version]
        except (OSError, ValueError):
            return "missing"


def installed_packages(modules: Iterable[str]) -> list[str]:
    """Return the names under which the packages of these modules are noted. npusim has `own_version`."""
    files = (file_of(sys.modules.get(name)) or "" for name in modules)
    folders = {found[0] for found in map(_INSTALLED_PACKAGE.match, files) if found}
    return [_INSTALLED + folder for folder in sorted(folders - {str(PACKAGE)})]


def _sizes_and_times(path: str) -> Iterator[tuple[str, int, int]]:
    if os.path.isdir(path):
        for name in set(os.listdir(path)) - {"__pycache__", "tests"}:
            yield from _sizes_and_times(os.path.join(path, name))
    else:
        status = os.lstat(path)
        yield path, status.st_size, status.st_mtime_ns


def _module_forms(path: str) -> str:
    """Return the endings with which a module's name exists: as a file, a package or a plain folder."""
    suffixes = importlib.machinery.all_suffixes()
    endings = [*suffixes, os.sep, *(f"{os.sep}__init__{suffix}" for suffix in suffixes)]
    return " ".join(ending for ending in endings if os.path.exists(path + ending)) or "missing"


def _hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _digest_of(path: str | os.PathLike[str]) -> str:
    if os.path.isdir(path):
        return _hash(repr(sorted(set(os.listdir(path)) - {"__pycache__"})))  # which an import adds meanwhile
    if not os.path.isfile(path):  # a pipe, which reading would empty
        return os.urandom(16).hex()
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@functools.cache
def own_version() -> str:
    """Return npusim's and the compiler's versions, and a digest of npusim's files, which change in a checkout."""
    code = [file for file in PACKAGE.rglob("*.*") if file.suffix in (".py", ".h", ".c", ".cpp")]
    files = sorted({*code, *shipped("hwconfigs").rglob("*.yaml")})
    compilers = "".join(package.version for package in importlib.metadata.distributions(name="ziglang"))
    return (
        importlib.metadata.version("npusim")
        + compilers
        + hashlib.sha256("".join(map(_digest_of, files)).encode()).hexdigest()
    )
