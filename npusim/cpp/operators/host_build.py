"""Chooses the files of an operator's host code, and builds them into an executable."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from npusim.cpp.cache import cached, cached_folder_of
from npusim.cpp.compiler import Unit, compile_unit
from npusim.cpp.host.build import executable_of
from npusim.cpp.llvm.tokens import source_name
from npusim.cpp.scopes import statements
from npusim.cpp.source import Source
from npusim.cpp.tokens import tokenize
from npusim.errors import decode_source

_RUNTIME = Path(__file__).with_name("runtime.cpp")
_DECLARED = re.compile(r"^(?:declare [^@\n]*@(_Z\w+)\(|@(_Z\w+) = \w*external)", re.M)
_DEFINED = re.compile(
    r"^(?:define (?!internal|private)[^@\n]*@(_Z\w+)\(|@(_Z\w+) = (?!\w*external|internal|private))", re.M
)
_OF_THE_LIBRARY = re.compile(r"_Z(T[A-Z])?(NK?)?(S[a-z]|10__cxxabi)|_Z(n[wa]|d[la])|_ZTI[a-zP]")


class HostProgram(NamedTuple):
    executable: Path
    files: set[Path]  # the sources, and the headers that they include


def build_host_code(files: Sequence[Path], shared: Sequence[Path], source_of: Callable[[Path], Source]) -> HostProgram:
    """Of the `shared` files, only those are compiled that define what the others use.

    What remains undefined is mostly code for other chips. It is an error only if it is called.
    """
    units = {file: _compile(source_of(file)) for file in files}
    runtime = _compile(Source(_RUNTIME))
    while needed := [file for file in _definers(_undefined([runtime, *units.values()]), shared) if file not in units]:
        units[needed[0]] = _compile(source_of(needed[0]))
    stubs = _stubs(_undefined([runtime, *units.values()]))
    executable = executable_of([*units.values(), runtime, *stubs], optimised=False)
    return HostProgram(executable, {file.resolve() for unit in units.values() for file in unit.files})


def names_after(prefix: str, file: Path) -> set[str]:
    """Return the first argument of each macro in a file whose name has this prefix."""
    text = decode_source(file.read_bytes())
    words = [token.text for token in tokenize(text).code if token.text != "("] if prefix in text else []
    return {name for macro, name in pairwise(words) if macro.startswith(prefix)}


def _compile(source: Source) -> Unit:
    return compile_unit(source, None)


@functools.lru_cache(256)
def _symbols(unit: Unit) -> list[list[str]]:
    """Return the C++ symbols that a unit uses without defining them, and those that it defines."""

    def find(target: Path) -> None:
        found = [["".join(groups) for groups in pattern.findall(unit.ir)] for pattern in (_DECLARED, _DEFINED)]
        target.write_text(json.dumps(found), encoding="utf-8")

    return list(json.loads(cached([unit.key, _DECLARED.pattern, _DEFINED.pattern], ".json", find).read_bytes()))


def _undefined(units: Sequence[Unit]) -> list[str]:
    declared, defined = ({symbol for unit in units for symbol in _symbols(unit)[side]} for side in (0, 1))
    return sorted(symbol for symbol in declared - defined if not _OF_THE_LIBRARY.match(symbol))


@functools.lru_cache(256)
def _definitions_in(text: str) -> set[tuple[str, ...]]:
    """Return the full names of a file's functions. A class's name stands for its virtual table and constructors."""
    names = set()
    for scope, _ in statements(*tokenize(text)):
        if "(" in scope.head and scope.names and "static" not in scope.head:
            words = scope.head[: scope.head.index("(")]
            owner = words[-3:-2] if words[-2:-1] == ("::",) else ()
            names |= (
                {(*scope.names[:-1], *owner, scope.names[-1]), (*scope.names[:-1], *owner)} if owner else {scope.names}
            )
    return names


def _definers(symbols: Sequence[str], files: Sequence[Path]) -> Iterator[Path]:
    """A file may name a class without its namespace, so the end of a name is enough."""
    names = [tuple(source_name(re.sub(r"^_ZT[VI]", "_Z", symbol)).split("::")) for symbol in symbols]
    for file in files if names else ():
        text = decode_source(file.read_bytes())
        wanted = {name[start:] for name in names if name[-1] in text for start in range(max(1, len(name) - 1))}
        if wanted and not wanted.isdisjoint(_definitions_in(text)):
            yield file


def _stubs(symbols: Sequence[str]) -> list[Unit]:
    lines = ["#include <npusim/host.h>"]
    for number, symbol in enumerate(symbols):
        lines.append(f'void missing{number}() asm("{symbol}");')
        lines.append(f'void missing{number}() {{ NPUSIM_REQUEST("Missing", text("{source_name(symbol)}")); }}')
    folder = cached_folder_of({"missing.cpp": "\n".join(lines).encode()})
    return [_compile(Source(folder / "missing.cpp"))] if symbols else []
