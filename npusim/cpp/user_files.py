"""Finds and reads the user's files that a source includes, without running the compiler."""

import os
import re
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from npusim.cpp.own_headers import own_header_names
from npusim.errors import InputError, Line, decode_source

MAX_SOURCE_BYTES = 2**24

# Also what stands in a comment or under a false #if. A file too many costs only a needless compile after an edit.
_INCLUDE = re.compile(rb'[#_][ \t]*include(?:_next)?(?:[\s(\\]|/\*[^*]*\*/)*+([<"])([^<>"\r\n\0]{1,1024})[>"]')
_INCLUDE_BY_MACRO = re.compile(rb"#[ \t]*include[ \t]+\w")


class UserFiles:
    """`contents` has each file by its path, the main one first. `other_headers` names what is not the user's."""

    def __init__(self, main: Path, include: Sequence[Path]) -> None:
        self.contents: dict[Path, bytes] = {}
        self.other_headers: set[str] = set()
        self._include, self._bytes = include, 0
        self._found: dict[tuple[Path, str], Path | None] = {}  # a library's headers include the same few many times
        self._read([main])

    def mention(self, pattern: re.Pattern[bytes]) -> bool:
        return any(map(pattern.search, self.contents.values()))

    @property
    def include_by_macro(self) -> bool:
        """If so, only the preprocessor knows all the files, and `add` takes them."""
        return self.mention(_INCLUDE_BY_MACRO)

    def add(self, paths: Iterable[Path]) -> None:
        """Add these files, and any that could be found in their place."""
        folders = [*dict.fromkeys(path.parent for path in self.contents), *self._include]
        for path in paths:
            names = [path.relative_to(folder) for folder in folders if path.is_relative_to(folder)]
            candidates = [path, *(folder / name for name in names for folder in folders)]
            self._read([canonical(candidate) for candidate in candidates if _is_file(candidate)])

    def _read(self, waiting: list[Path]) -> None:
        while waiting:
            path = waiting.pop(0)
            if path not in self.contents:
                self.contents[path] = self._content_of(path)
                waiting += self._included_by(path)

    def _content_of(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_SOURCE_BYTES - self._bytes + 1)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        self._bytes += len(content)
        if self._bytes > MAX_SOURCE_BYTES:
            raise InputError(f"{path} takes the source past the limit of {MAX_SOURCE_BYTES // 2**20} MiB")
        if content.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise InputError(f"{path} is in UTF-16, which compilers do not read; save it as UTF-8")
        if b"\0\0" in content:
            raise InputError(f"{path} is not text")
        return content

    def _included_by(self, path: Path) -> list[Path]:
        included = []
        for match in _INCLUDE.finditer(self.contents[path]):
            name = decode_source(match[2])
            folders = [path.parent] if match[1] == b'"' or os.path.isabs(name) else []
            folders += [] if name in own_header_names() else self._include
            try:
                found = next(filter(None, (self._find(folder, name) for folder in folders)), None)
            except InputError as error:
                line = Line(str(path), self.contents[path].count(b"\n", 0, match.start()) + 1)
                raise InputError(f"{line}: {error}") from None
            if found:
                included.append(found)
            else:
                self.other_headers.add(name)
        return included

    def _find(self, folder: Path, name: str) -> Path | None:
        if (folder, name) not in self._found:
            self._found[folder, name] = canonical(folder / name) if _is_file(folder / name) else None
        return self._found[folder, name]


def canonical(path: Path) -> Path:
    """A link to a file is not followed, since what the file includes is looked for beside the link."""
    return path.parent.resolve() / path.name


def _is_file(path: Path) -> bool:
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise InputError(f"{path} is a pipe or a device, which the compiler could read for ever")
    return stat.S_ISREG(mode)
