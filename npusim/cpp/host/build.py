"""Builds a program's host code into an executable."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from npusim.cpp.cache import cache_folder, cached
from npusim.cpp.compiler import Unit
from npusim.cpp.host import libcxx
from npusim.cpp.host.lines import with_line_table
from npusim.cpp.host.stubs import host_code
from npusim.cpp.toolchain import TARGET, clang, library_flags, zig_path
from npusim.errors import InputError, Line

_HERE = Path(__file__).parent
_INCLUDE = _HERE.with_name("include")
_CODE_FLAGS = (f"--target={TARGET}", "-O1", "-fPIC", "-ffunction-sections", "-fdata-sections", "-w")
_LIBRARY_SYMBOL = re.compile(r"std::|__cxa|__cxx|__gxx|_Unwind|operator (new|delete)|__dynamic_cast|typeinfo")
_LINK_ERROR = re.compile(r"(undefined|duplicate) (?:hidden )?symbol: (.*)\n((?:.*(?:>>>|note:).*\n)*)")
_PLACE = re.compile(r"(?:referenced by|defined at) .*?(?: \((.*):(\d+)\)|(/.*):(\d+))$", re.M)


def executable_of(units: Sequence[Unit], optimised: bool = True) -> Path:
    """Code that runs for only a moment is quicker to build without being optimised."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise InputError(
            f"C++ host code, such as a main() or a tiling function, runs only on x86-64 Linux, and this is "
            f"{platform.machine()} {platform.system()}; launch its kernels from Python with npusim.cpp.load"
        )
    level = "-O1" if optimised else "-O0"
    recipe = [(_HERE / name).read_bytes() for name in ("build.py", "lines.py", "stubs.py", "libcxx.py", "runtime.c")]

    def compile_host_code(unit: Unit) -> Path:
        return cached([*recipe, level, unit.key], ".o", lambda target: _compile(unit, level, target))

    def link(target: Path) -> None:
        _link([*map(compile_host_code, units), _runtime()], target, units)

    return cached([*recipe, level, *(unit.key for unit in units)], ".program", link)


def _compile(unit: Unit, level: str, target: Path) -> None:
    flags = [*_CODE_FLAGS, level, "-mllvm", "-trap-unreachable", "-S", "-o", "-", "-x", "ir", "-"]
    assembly = clang(flags, host_code(unit.key, unit.ir))
    clang([f"--target={TARGET}", "-c", "-o", str(target), "-x", "assembler", "-"], with_line_table(assembly))


def _runtime() -> Path:
    source, flags = _HERE / "runtime.c", [*_CODE_FLAGS, *library_flags(), f"-I{_INCLUDE}"]

    def make(target: Path) -> None:
        clang([*flags, "-c", "-o", str(target), str(source)])

    return cached([source.read_bytes(), (_INCLUDE / "npusim/host.h").read_bytes(), *flags], ".o", make)


def _link(objects: list[Path], target: Path, units: Sequence[Unit]) -> None:
    """A part of the C++ library is added, and so built, only if the program is found to need it."""
    inputs = list(map(str, objects))
    errors = _run_linker(inputs, target)
    for groups in (libcxx.COMMON, libcxx.RARE):
        if any(_LIBRARY_SYMBOL.search(symbol) for _, symbol, _ in _LINK_ERROR.findall(errors)):
            inputs += [*map(str, libcxx.library_objects(groups)), "-lunwind"]
            errors = _run_linker(inputs, target)
    if errors:
        found = [_explain(kind, symbol, places, units) for kind, symbol, places in _LINK_ERROR.findall(errors)]
        raise InputError("\n".join(found[:5]) or errors.strip())


def _run_linker(inputs: list[str], target: Path) -> str:
    """Return its errors. `zig cc` brings the C library's start-up code and symbols, which it builds once."""
    command = [str(zig_path()), "cc", f"--target={TARGET}", "-O2", "-s", "-no-pie", *inputs, "-o", str(target)]
    folder = str(cache_folder() / "zig")
    environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": folder, "ZIG_LOCAL_CACHE_DIR": folder}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=environment)
    return (done.stderr or f"the linker stopped with status {done.returncode}") if done.returncode else ""


def _explain(kind: str, symbol: str, places: str, units: Sequence[Unit]) -> str:
    user_files = {file.resolve() for unit in units for file in unit.files}
    found = [(Path(a or b).resolve(), int(m or n)) for a, m, b, n in _PLACE.findall(places)]
    lines = [Line(str(file), number) for file, number in found if file in user_files]
    if kind == "duplicate":
        message = f"'{symbol}' is defined in more than one source"
    elif symbol == "main":
        message = f"there is no main() in {', '.join(unit.files[0].name for unit in units)}"
    elif re.search(r"npusim::(call|query)<", symbol):
        message = "host code calls the kernel API, which only a __global__ function and what it calls may do"
    else:
        message = f"'{symbol}' is used, but none of the program's sources defines it; is one of them missing?"
    return "\n".join([message, *(f"  {line}: {line.text}" for line in dict.fromkeys(lines))])
