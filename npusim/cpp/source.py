"""A C++ file, and the options that it is compiled with."""

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from npusim.cpp.cache import cached_folder_of
from npusim.cpp.constants import check_expression, constants_in, definitions_of
from npusim.cpp.user_files import UserFiles, canonical
from npusim.errors import InputError, decode_source

Value = str | int | float | bool
PathLike = str | os.PathLike[str]
_Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True, init=False)
class Source:
    """Paths are absolute, and values are C++ text. A pickled source takes its files along."""

    path: Path
    defines: _Pairs
    include: tuple[Path, ...]
    constants: _Pairs

    def __init__(
        self,
        path: PathLike,
        defines: object = None,
        include: object = None,
        constants: object = None,
    ) -> None:
        """Check a user's input: `include` is a folder or a list, and the others are dicts or, as after -D, a list."""
        object.__setattr__(self, "path", _checked_file(path))
        object.__setattr__(self, "defines", checked_defines(defines or {}))
        object.__setattr__(self, "include", checked_folders(include or ()))
        object.__setattr__(self, "constants", checked_constants(constants or {}))
        if self.constants:
            texts = self.texts()
            for name, _ in self.constants:
                definitions_of(name, texts)

    def files(self) -> UserFiles:
        """Read the files as they are now."""
        return UserFiles(self.path, self.include)

    def texts(self) -> dict[Path, str]:
        return {path: decode_source(content) for path, content in self.files().contents.items()}

    def __reduce__(self) -> tuple[Callable[..., "Source"], tuple[object, ...]]:
        return _unpickled, (self.path, self.defines, self.include, self.constants, self.files().contents)


def _unpickled(
    path: Path, defines: _Pairs, include: tuple[Path, ...], constants: _Pairs, contents: dict[Path, bytes]
) -> Source:
    """A machine that lacks the files, or has others of their names, gets a copy in its cache."""
    if path.is_file() and all(map(Path.is_dir, include)) and UserFiles(path, include).contents == contents:
        return Source(path, defines, include, constants)
    copy_of = copied_to_cache(contents, include)
    return Source(copy_of(path), defines, list(map(copy_of, include)), constants)


def copied_to_cache(contents: Mapping[Path, bytes], folders: Iterable[Path]) -> Callable[[Path], Path]:
    """Lay files and folders out in the cache as they were, and return what gives the place of each."""

    def relative(absolute: Path) -> Path:
        return absolute.relative_to(absolute.anchor)

    placeholders = {str(relative(folder) / ".include"): b"" for folder in folders}  # so that the folders exist
    root = cached_folder_of(placeholders | {str(relative(file)): content for file, content in contents.items()})
    return lambda original: root / relative(original)


def constant_names(source: Source) -> dict[str, str]:
    """Return the constants that can be replaced, each with the text of its first value."""
    first: dict[str, str] = {}
    for constant in sorted(constants_in(source.texts()), key=lambda constant: constant.is_local):
        first.setdefault(constant.name, constant.value)
    return first


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f"{path!r} is not a path")
    return Path(path).expanduser()


def _checked_file(path: object) -> Path:
    file = checked_path(path)
    if not os.path.isfile(file):
        raise InputError(f"{file}: " + ("a folder, and not a C++ file" if os.path.isdir(file) else "no such file"))
    return canonical(file)


def checked_folders(include: object) -> tuple[Path, ...]:
    given = include if isinstance(include, Iterable) and not isinstance(include, str) else [include]
    folders = [checked_path(folder) for folder in given]
    for folder in folders:
        if not os.path.isdir(folder):
            raise InputError(f"-I {folder}: no such folder")
    return tuple(dict.fromkeys(folder.resolve() for folder in folders))


def checked_defines(defines: object) -> _Pairs:
    checked: dict[str, str] = {}
    given = [defines] if isinstance(defines, str) else defines.items() if isinstance(defines, Mapping) else defines
    for define in given if isinstance(given, Iterable) else [given]:
        name, value = _split_define(define)
        # `#if` takes true and false, but a macro may also be pasted into a name or an attribute.
        text = "1" if value is None else _as_text(name, int(value) if isinstance(value, bool | np.bool_) else value)
        if not re.fullmatch(r"(?!\d)\w+(\([\w\s,.]*\))?", name):
            raise InputError(f"-D {name}: that is not the name of a macro")
        if re.search(r"[\r\n\0]|\\$", text):
            raise InputError(f"-D {name}: its value must be on one line")
        if checked.setdefault(name, text) != text:
            raise InputError(f"-D gives '{name}' twice")
    return tuple(checked.items())


def _split_define(define: object) -> tuple[str, object]:
    if isinstance(define, str):
        name, has_value, value = define.partition("=")
        return name.strip(), value if has_value else None
    if isinstance(define, tuple) and len(define) == 2:
        return str(define[0]), define[1]
    raise InputError(f"defines is a dict, or a list of NAME=VALUE, but it has {define!r}")


def checked_constants(constants: object) -> _Pairs:
    given = dict(constants) if isinstance(constants, tuple) and _are_pairs(constants) else constants
    if not isinstance(given, Mapping):
        raise InputError(f"constants is a dict of names and values, not {constants!r}")
    texts = {str(name): _as_text(name, value).strip() for name, value in given.items()}
    for name, text in texts.items():
        check_expression(name, text)
    return tuple(sorted(texts.items()))


def _are_pairs(items: tuple[object, ...]) -> bool:
    """As in a Source's own fields, which `dataclasses.replace` passes back."""
    return all(isinstance(item, tuple) and len(item) == 2 for item in items)


def _as_text(name: str, value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, str | numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return repr(float(value))
    raise InputError(f"{name}={value!r}: give a finite number, a bool, or C++ as text")
