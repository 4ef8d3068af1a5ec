"""Finds the other files of a C++ program beside the one that the user has named."""

import functools
import re
from contextlib import suppress
from dataclasses import replace

from npusim.cpp.scopes import exported_functions
from npusim.cpp.source import Source
from npusim.cpp.tokens import tokenize
from npusim.errors import InputError
from npusim.workload.catalog import CPP_SUFFIXES


class _Part:
    """A source with its headers. A library may have hundreds, so they are read into tokens only if need be."""

    def __init__(self, source: Source) -> None:
        self.source, self._texts = source, source.texts()
        self.files = list(self._texts)
        self.has_main = "main" in self._functions_in_files_with(r"main\s*\(")
        self.has_kernel = any(self._functions_in_files_with("__global__").values())

    def _functions_in_files_with(self, pattern: str) -> dict[str, bool]:
        texts = [text for text in self._texts.values() if re.search(pattern, text)]
        return {name: kernel for text in texts for name, kernel in exported_functions(text).items()}

    @functools.cached_property
    def functions(self) -> dict[str, bool]:
        """Those that it defines, and whether each is a kernel."""
        return self._functions_in_files_with("")

    @functools.cached_property
    def names(self) -> set[str]:
        """All that it mentions."""
        tokens = map(tokenize, self._texts.values())
        names = {token.text for code, directives in tokens for part in (code, *directives) for token in part}
        return {name.removeprefix("aclrtlaunch_") for name in names}


def program_sources(named: list[Source]) -> list[Source]:
    """Return the sources with main() first. One file alone is completed if it lacks main() or the kernels."""
    parts = [_Part(source) for source in dict.fromkeys(named)]
    has_main = any(part.has_main for part in parts)
    if len(parts) == 1 and not (has_main and parts[0].has_kernel):
        siblings = _siblings(parts[0].source)
        if not has_main:
            parts = _with_what_they_call(_with_its_main(parts[0], siblings), siblings)
        elif not all(other.has_main for other in siblings):
            parts = _with_what_they_call(parts, siblings)
    elif not has_main:
        raise _no_main(parts[0])
    return [part.source for part in sorted(parts, key=lambda part: not part.has_main)]


def _siblings(source: Source) -> list[_Part]:
    siblings = []
    for path in sorted(source.path.parent.iterdir()):
        if path.suffix.lower() in CPP_SUFFIXES and path != source.path:
            with suppress(InputError):  # it may have nothing to do with this program
                siblings.append(_Part(replace(source, path=path)))
    return siblings


def _with_its_main(kernel: _Part, siblings: list[_Part]) -> list[_Part]:
    def includes_it(part: _Part) -> bool:
        return kernel.source.path in part.files

    def calls_it(part: _Part) -> bool:
        return not part.names.isdisjoint(kernel.functions.keys() - part.functions.keys())

    mains = [part for part in siblings if part.has_main and (includes_it(part) or calls_it(part))]
    if not mains:
        raise _no_main(kernel)
    if len(mains) > 1:
        raise _ambiguous(f"a main() for {kernel.source.path.name}", mains)
    return mains if includes_it(mains[0]) else [*mains, kernel]


def _with_what_they_call(parts: list[_Part], siblings: list[_Part]) -> list[_Part]:
    defined = {name for part in parts for name in part.functions}
    missing = {name for part in parts for name in part.names} - defined
    others = [other for other in siblings if not other.has_main]
    for name in sorted(missing):
        definers = [other for other in others if name in other.functions]
        if len(definers) > 1:
            raise _ambiguous(f"{name}()", definers)
        if definers:
            return _with_what_they_call([*parts, *definers], siblings)
    return parts


def _ambiguous(what: str, parts: list[_Part]) -> InputError:
    names = ", ".join(part.source.path.name for part in parts)
    return InputError(f"several files have {what}: {names}; name all the files of the program, one after another")


def _no_main(part: _Part) -> InputError:
    file = part.source.path.name
    kernel = next((name for name, is_kernel in part.functions.items() if is_kernel), "kernel_name")
    return InputError(
        f"{file} has no main(), and no file beside it has one that calls it. Name that file too, or launch the kernel "
        "from Python:\n"
        "    from npusim import cpp\n"
        f'    module = cpp.load("{file}")\n'
        f"    print(module.{kernel}[8](x, y, z))  # 8 blocks; a NumPy array for each GM_ADDR"
    )
