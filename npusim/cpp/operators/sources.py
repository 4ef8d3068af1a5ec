"""An operator's folder with the options that it is compiled with, for its host code and its kernel alike."""

from collections.abc import Callable, Mapping
from pathlib import Path

from npusim.cpp.constants import definitions_of
from npusim.cpp.operators.folder import OperatorFolder, sources_in
from npusim.cpp.operators.host_build import HostProgram, build_host_code, names_after
from npusim.cpp.source import (
    PathLike,
    Source,
    checked_constants,
    checked_defines,
    checked_folders,
    checked_path,
    copied_to_cache,
)
from npusim.cpp.user_files import UserFiles
from npusim.errors import InputError, decode_source


class OperatorSources:
    def __init__(self, folder: PathLike, defines: object, include: object, constants: object) -> None:
        self.folder = OperatorFolder(checked_path(folder))
        self.defines, self.include = dict(checked_defines(defines or {})), checked_folders(include or ())
        self._constants = dict(checked_constants(constants or {}))
        texts = self.texts() if self._constants else {}
        self._homes = {name: {Path(c.line.file) for c in definitions_of(name, texts)} for name in self._constants}

    def changed(self, defines: Mapping[str, object], constants: Mapping[str, object]) -> "OperatorSources":
        return OperatorSources(
            self.folder.path, {**self.defines, **defines}, self.include, {**self._constants, **constants}
        )

    def contents(self) -> dict[Path, bytes]:
        """Return the operator's sources as they are now, with the headers that they include."""
        folder, host_include = self.folder, self.folder.host_include(self.include)
        files = [UserFiles(file, host_include) for file in self._host_files()]
        files += [UserFiles(file, folder.kernel_include(file, self.include)) for file in sources_in(folder.kernel)]
        contents = {path: content for own in files for path, content in own.contents.items()}
        return {path: content for path, content in contents.items() if not path.is_relative_to(host_include[-1])}

    def texts(self) -> dict[Path, str]:
        return {path: decode_source(content) for path, content in self.contents().items()}

    def __reduce__(self) -> tuple[Callable[..., "OperatorSources"], tuple[object, ...]]:
        """It takes its files along, for a worker on another machine."""
        others = [*self.host_program().files, *self.folder.build_files(), *self.folder.path.glob("*.py")]
        contents = self.contents() | {file: file.read_bytes() for file in sorted(others)}
        folders = [self.folder.path, *self.include, *filter(None, [self.folder.common])]
        return _unpickled, (folders, len(self.include), self.defines, self._constants, contents)

    def host_program(self) -> HostProgram:
        include = self.folder.host_include(self.include)
        shared = self.folder.shared_host_sources()
        return build_host_code(self._host_files(), shared, lambda file: self._source(file, include, {}))

    def kernel_source(self, main: Path, macros: Mapping[str, object]) -> Source:
        return self._source(main, self.folder.kernel_include(main, self.include), macros)

    def _host_files(self) -> list[Path]:
        """Another operator's folder may hold this one's inference or tiling."""
        own = sources_in(self.folder.host)
        if not own:
            raise InputError(f"{self.folder.host} has no C++ file")
        shared = [file for folder in self.folder.dependencies for file in sources_in(folder)]
        names = {name for file in own for name in names_after("OP_ADD", file)} if shared else set()
        return own + [file for file in shared if names & names_after("IMPL_OP", file)]

    def _source(self, main: Path, include: list[Path], macros: Mapping[str, object]) -> Source:
        """Each source gets the constants that are defined in its own files."""
        files = UserFiles(main, include).contents if self._constants else {}
        own = {name: value for name, value in self._constants.items() if not self._homes[name].isdisjoint(files)}
        return Source(main, {"NPUSIM_OPERATOR": 1, **macros, **self.defines}, include, own)


def _unpickled(
    folders: list[Path], includes: int, defines: object, constants: object, contents: dict[Path, bytes]
) -> OperatorSources:
    if not all(file.is_file() and file.read_bytes() == content for file, content in contents.items()):
        folders = list(map(copied_to_cache(contents, folders), folders))
    return OperatorSources(folders[0], defines, folders[1 : 1 + includes], constants)
