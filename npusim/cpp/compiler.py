"""Compiles a user's source to LLVM IR that no pass has touched."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from npusim.cpp.cache import cached, content_key
from npusim.cpp.launches import rewrite_launches
from npusim.cpp.toolchain import TARGET, clang, library_flags
from npusim.errors import InputError

Value = str | int | float | bool
PathLike = str | os.PathLike[str]

_FLAGS = (
    f"--target={TARGET} -std=c++17 -O2 -Xclang -disable-llvm-passes -fPIC -fno-strict-aliasing -ffp-contract=off "
    "-fno-math-errno -fno-threadsafe-statics -fno-discard-value-names -fno-delete-null-pointer-checks "
    "-fno-strict-return -Wno-everything -fdebug-compilation-dir=/"
)
_INCLUDE = re.compile(rb'#\s*include\s*([<"])([^>"\n]+)')
_CORE_TEST = re.compile(rb"ASCEND_IS_|g_coreType|__DAV_|SPLIT_CORE")


@dataclass(frozen=True, init=False)
class Source:
    """A C++ file, and how to compile it."""

    path: Path
    defines: tuple[tuple[str, str], ...]
    include: tuple[Path, ...]
    constants: tuple[tuple[str, str], ...]

    def __init__(
        self,
        path: PathLike,
        defines: Mapping[str, Value] | Iterable[tuple[str, Value]] | None = None,
        include: PathLike | Iterable[PathLike] | None = None,
        constants: Mapping[str, Value] | Iterable[tuple[str, Value]] | None = None,
    ) -> None:
        folders = [include] if isinstance(include, str | os.PathLike) else include or ()
        object.__setattr__(self, "path", Path(path).parent.resolve() / Path(path).name)
        object.__setattr__(self, "defines", _as_text(defines))
        object.__setattr__(self, "include", tuple(Path(folder).resolve() for folder in folders))
        object.__setattr__(self, "constants", _as_text(constants))
        if not self.path.is_file():
            raise InputError(f"{path}: no such file")


def _as_text(values: Mapping[str, Value] | Iterable[tuple[str, Value]] | None) -> tuple[tuple[str, str], ...]:
    return tuple((name, str(int(v) if isinstance(v, bool) else v)) for name, v in dict(values or {}).items())


@dataclass(frozen=True)
class Unit:
    """A compiled source."""

    key: str  # a hash of all that went in
    path: Path  # of the IR
    files: list[Path]  # the user's, with the main one first
    tells_cores_apart: bool  # so the cube core's compile would differ

    @functools.cached_property
    def ir(self) -> str:
        return self.path.read_text(encoding="utf-8")


def compile_unit(
    source: Source, version: int, cube: bool = False, appended: str = "", debug_types: bool = False
) -> Unit:
    """Compile for the instruction set `version`, 220 or 200. `appended` is C++ that follows the main file."""
    own_folders, own_key = _own_headers()
    flags = [*_FLAGS.split(), "-g" if debug_types else "-gline-tables-only", *library_flags()]
    flags += [f"-D{macro}" for macro in _target_macros(version, cube)]
    flags += [f"-D{name}={value}" for name, value in source.defines]
    flags += [f"-I{folder}" for folder in (*own_folders, *source.include)]
    files = _user_files(source)
    if any(b"<<<" in content for content in files.values()):
        flags += ["-include", "npusim/launch.h"]
    if source.path.suffix == ".asc":
        flags += ["-include", "npusim/bridge.h"]
    parts: list[str | bytes] = [own_key, *flags, appended, *map(str, files), *files.values()]

    def make(target: Path) -> None:
        remapped = []
        for number, (path, content) in enumerate(files.items()):
            text = rewrite_launches(content.decode("utf-8-sig", "replace").replace("\r\n", "\n"))
            copy = target.with_name(str(number))
            copy.write_text(f"{text}\n\n{appended}\n" if path == source.path else text, encoding="utf-8")
            remapped += ["-Xclang", "-remap-file", "-Xclang", f"{path};{copy}"]
        clang([*flags, *remapped, "-S", "-emit-llvm", "-o", str(target), "-x", "c++", str(source.path)])

    tells_cores_apart = any(_CORE_TEST.search(content) for content in files.values())
    return Unit(content_key(parts), cached(parts, ".ll", make), list(files), tells_cores_apart)


def _target_macros(version: int, cube: bool) -> list[str]:
    if version == 200:
        return ["__NPU_ARCH__=2002", "__CCE_AICORE__=200", "__DAV_M200__", "NPUSIM_CUBE=0"]
    core = "CUBE" if cube else "VEC"
    return [
        "__NPU_ARCH__=2201",
        "__CCE_AICORE__=220",
        f"__DAV_C220_{core}__",
        f"__DAV_{core}__",
        f"NPUSIM_CUBE={cube:d}",
    ]


def _user_files(source: Source) -> dict[Path, bytes]:
    files, waiting = {}, [source.path]
    while waiting:
        path = waiting.pop()
        if path not in files:
            files[path] = path.read_bytes()
            for bracket, name in _INCLUDE.findall(files[path]):
                folders = [path.parent, *source.include] if bracket == b'"' else source.include
                found = [file for folder in folders if (file := folder / os.fsdecode(name)).is_file()]
                waiting += [file.parent.resolve() / file.name for file in found[:1]]
    return files


def _own_headers() -> tuple[list[Path], str]:
    static = Path(__file__).with_name("include")
    generated = _generated_headers()

    def write(folder: Path) -> None:
        folder.mkdir()
        for name, text in generated.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    folder = cached([*generated, *generated.values()], ".include", write)
    return [static, folder], content_key([file.read_bytes() for file in sorted(static.rglob("*.h"))])


@functools.cache
def _generated_headers() -> dict[str, str]:
    if not Path(__file__).with_name("api").joinpath("headers.py").exists():
        return {}
    from npusim.cpp.api.headers import generated_headers

    return generated_headers()
