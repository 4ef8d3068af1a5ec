"""Precompiled headers: the kernel API, the C++ library, and an operator's host API. Parsing is most of a compile."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from npusim.cpp.cache import cached
from npusim.cpp.own_headers import headers_reached_from, macros_tested_by, own_headers_key
from npusim.cpp.toolchain import clang
from npusim.cpp.user_files import UserFiles
from npusim.progress import wait_with_progress

_API, _HOST_API = "kernel_operator.h", "npusim/operator/cann.h"
# Each of these brings in much of the others and <cmath>, so a file that includes one gets few names that are new to it.
_LIBRARY = (
    *("algorithm", "array", "chrono", "fstream", "functional", "iomanip", "iostream", "iterator", "map", "memory"),
    *("numeric", "random", "set", "sstream", "string", "unordered_map", "vector"),
)
_DEFINE = re.compile(rb"define[ \t]+(\w+)")
_BUILD_SECONDS = 3


class Precompiled(NamedTuple):
    api: bool = False
    library: bool = False
    host_api: bool = False

    @classmethod
    def likely_for(cls, files: UserFiles, defined: Iterable[str]) -> "Precompiled":
        """Choose by the #include lines, some of which may turn out to be under a false #if."""
        headers = headers_reached_from(files.other_headers)
        macros = {*defined, *(name.decode() for text in files.contents.values() for name in _DEFINE.findall(text))}
        api, host_api = (name in headers and macros.isdisjoint(macros_tested_by(name)) for name in (_API, _HOST_API))
        return cls(api, not headers.isdisjoint(_LIBRARY), host_api)

    def within(self, included: Collection[str]) -> "Precompiled":
        """Return the part that a compile has asked for. `included` has the files' names, without their folders."""
        library = self.library and any(name in included for name in _LIBRARY)
        host_api = self.host_api and Path(_HOST_API).name in included
        return Precompiled(self.api and _API in included, library or host_api, host_api)

    def flags(self, language_flags: Sequence[str]) -> list[str]:
        """Return the flags that load it, after building it if this is the first time."""
        names = [*_LIBRARY * self.library, *[_API] * self.api, *[_HOST_API] * self.host_api]
        if not names:
            return []

        def build(target: Path) -> None:
            options = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-o", str(target)]
            includes = [f"--include={name}" for name in names]
            command = [*language_flags, *options, *includes, "-x", "c++-header", "-"]
            wait_with_progress("precompiling headers, once", _BUILD_SECONDS, lambda: clang(command, ""))

        return ["-include-pch", str(cached([own_headers_key(), *language_flags, *names], ".pch", build))]
