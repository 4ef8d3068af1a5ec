"""An operator's files, and the folders around it that CANN's build would let it include from."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from npusim.cpp.cache import cached, cached_folder_of
from npusim.cpp.operators.headers import fallback_headers
from npusim.cpp.user_files import UserFiles
from npusim.errors import InputError, decode_source

_SUFFIXES = (".cpp", ".cc", ".cxx")
_CHECKOUT_DEPTH = 4  # the most folders between a checkout and one of its operators
# The aclnn layer, and code for chips that are not simulated.
_LEFT_OUT = re.compile(r"op_api/|aclnn_|arch3[58]|ascend950|ascend910_95|regbase|simt|_simd_tiling|_apt\.")
_LOADS_CANN_LIBRARY = b'#include "legacy_common_manager.h"'  # such a file only forwards to code that is not published
_DEPENDENCIES = re.compile(r"\bDEPENDENCIES\s+((?:[a-z]\w*\s*)+)")


def is_operator_folder(folder: Path) -> bool:
    return (folder / "op_host").is_dir() and (folder / "op_kernel").is_dir()


def sources_in(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.rglob("*")) if file.suffix in _SUFFIXES and file.is_file()]
    files = [file for file in files if not _LEFT_OUT.search(file.relative_to(folder).as_posix())]
    return [file for file in files if not _only_tiles_for_later_chips(file.read_bytes())]


def _only_tiles_for_later_chips(content: bytes) -> bool:
    """Their kernels are graphs in a file named so. Code that registers itself serves the other chips too."""
    return b'_dag.h"' in content and b"IMPL_OP" not in content and b"OP_ADD" not in content


class OperatorFolder:
    def __init__(self, path: Path) -> None:
        if not is_operator_folder(path):
            problem = "an operator's folder has op_host/ and op_kernel/" if path.is_dir() else "no such folder"
            raise InputError(f"{path}: {problem}")
        self.path = path.resolve()
        self.host, self.kernel = self.path / "op_host", self.path / "op_kernel"
        self._around = list(self.path.parents)[:_CHECKOUT_DEPTH]
        commons = (folder / "common" / name for folder in self._around for name in ("inc", "include"))
        self.common = next(filter(Path.is_dir, commons), None)
        self._around = (
            self._around[: self._around.index(self.common.parents[1]) + 1] if self.common else self._around[:1]
        )

    def sibling(self, name: str, part: str) -> Path | None:
        """Return the op_host or op_kernel of another operator of the checkout, the nearest of that name."""
        places = (
            found for folder in self._around for depth in ("", "*/") for found in sorted(folder.glob(depth + name))
        )
        return next((place / part for place in places if (place / part).is_dir()), None)

    @functools.cached_property
    def dependencies(self) -> list[Path]:
        """The op_host of each operator that the build files name, and of those that theirs name."""
        found = [self.host]
        for host in found:
            for file in _build_files_of(host):
                for name in " ".join(_DEPENDENCIES.findall(decode_source(file.read_bytes()))).split():
                    if (other := self.sibling(name, "op_host")) and other not in found:
                        found.append(other)
        return found[1:]

    def build_files(self) -> list[Path]:
        return [file for host in (self.host, *self.dependencies) for file in _build_files_of(host)]

    def shared_host_sources(self) -> list[Path]:
        """Return the files from elsewhere that may define what the operator's own use."""
        names = ("op_host", "src/op_host", "src/tiling_base")
        shared = [folder / "common" / name for folder in self._around for name in names]
        loose = [file for folder in self._around for file in sorted(folder.glob("common/src/*.cpp"))]
        files = [file for folder in (*self.dependencies, *shared) for file in sources_in(folder)] + loose
        return [file for file in files if _LOADS_CANN_LIBRARY not in file.read_bytes()]

    def host_include(self, given: Iterable[Path]) -> list[Path]:
        common = [self.common / name for name in ("", "op_host")] if self.common else []
        folders = [self.host, self.path, *given, *common, *self._around, *self.dependencies, self.kernel]
        folders += [folder / "third_party/json/include" for folder in self._around]  # which its build downloads
        fallback = cached_folder_of({name: text.encode() for name, text in fallback_headers().items()})
        return [*filter(Path.is_dir, folders), fallback]

    def kernel_include(self, main: Path, given: Iterable[Path]) -> list[Path]:
        """CANN's build puts every operator's op_kernel into one folder, where `../other_op/x.h` finds its file."""
        common = [self.common / name for name in ("", "op_kernel")] if self.common else []
        host_log = cached_folder_of({"toolchain/slog.h": b""})  # which comes with headers that host code shares
        folders = [*filter(Path.is_dir, [self.kernel, *given, *common]), host_log]
        links: dict[str, Path] = {}
        while True:
            include = [*folders, *_flat_folders(links)]
            found = dict(self._kernel_folders(UserFiles(main, include).other_headers))
            if found.keys() <= links.keys():
                return include
            links |= found

    def _kernel_folders(self, missing_headers: Iterable[str]) -> Iterator[tuple[str, Path]]:
        for header in missing_headers:
            if named := re.match(r"(?:\.\./)+(\w+)/", header):
                if named[1] == "inc" and self.common:
                    yield "inc", self.common / "op_kernel"
                elif folder := self.sibling(named[1], "op_kernel"):
                    yield named[1], folder


def _build_files_of(host: Path) -> list[Path]:
    return [*filter(Path.is_file, (host / "CMakeLists.txt", host.with_name("CMakeLists.txt")))]


def _flat_folders(links: dict[str, Path]) -> list[Path]:
    """Return folders from which one, two or more steps up lead to the links."""
    nested = [Path(*["own"] * depth) for depth in range(1, _CHECKOUT_DEPTH + 1)]

    def make(folder: Path) -> None:
        (folder / nested[-1]).mkdir(parents=True)
        for name, target in links.items():
            os.symlink(target, folder / name)

    return [cached([repr(sorted(links.items()))], ".flat", make) / each for each in nested] if links else []
