"""The clang in the `ziglang` wheel, and the standard headers that come with it."""

import functools
import importlib.util
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from npusim.errors import InputError

MAX_SECONDS = 60
MAX_MEMORY_BYTES = 2 * 2**30
TARGET = "x86_64-linux-gnu"
_SIGXCPU = 24

# `zig clang` is bare. These are what `zig c++ -target x86_64-linux-gnu -E -v` adds, so the code fits zig's libc++.
_HEADER_FOLDERS = (
    "libcxx/include",
    "libcxxabi/include",
    "include",
    "libc/include/x86-linux-gnu",
    "libc/include/generic-glibc",
    "libc/include/x86-linux-any",
    "libc/include/any-linux-any",
    "libunwind/include",
)
_LIBRARY_MACROS = (
    "__GLIBC_MINOR__=31",
    "_LIBCPP_ABI_VERSION=1",
    "_LIBCPP_ABI_NAMESPACE=__1",
    "_LIBCPP_HAS_THREADS=1",
    "_LIBCPP_HAS_MONOTONIC_CLOCK",
    "_LIBCPP_HAS_TERMINAL",
    "_LIBCPP_HAS_MUSL_LIBC=0",
    "_LIBCXXABI_DISABLE_VISIBILITY_ANNOTATIONS",
    "_LIBCPP_DISABLE_VISIBILITY_ANNOTATIONS",
    "_LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS=0",
    "_LIBCPP_HAS_FILESYSTEM=1",
    "_LIBCPP_HAS_RANDOM_DEVICE",
    "_LIBCPP_HAS_LOCALIZATION",
    "_LIBCPP_HAS_UNICODE",
    "_LIBCPP_HAS_WIDE_CHARACTERS",
    "_LIBCPP_HAS_NO_STD_MODULES",
    "_LIBCPP_HAS_TIME_ZONE_DATABASE",
    "_LIBCPP_PSTL_BACKEND_SERIAL",
    "_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE",
    "_LIBCPP_ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
)


class ClangError(InputError):
    """clang failed. The message is what it printed."""


class LimitPassed(InputError):
    """clang was stopped."""


@functools.cache
def zig_path() -> Path:
    """Also refuse an installation that lacks any other package of the cpp extra."""
    package, *others = map(importlib.util.find_spec, ("ziglang", "locket", "platformdirs"))
    if package is None or package.origin is None or None in others:
        raise InputError("C++ needs a compiler; install npusim with its cpp extra, as in: pip install '.[cpp]'")
    return Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")


@functools.cache
def toolchain_version() -> str:
    """Return the name of the wheel's folder of metadata, which is quicker to find than to read."""
    return " ".join(sorted(folder.name for folder in zig_path().parents[1].glob("ziglang-*.dist-info")))


def library_flags() -> list[str]:
    """Return the flags that give clang the C and C++ libraries' headers, and none of this machine's."""
    folders = [f"-isystem{zig_path().parent / 'lib' / folder}" for folder in _HEADER_FOLDERS]
    return ["-nostdinc", *folders, *(f"-D{macro}" for macro in _LIBRARY_MACROS)]


def clang(arguments: Sequence[str], text: str | None = None) -> str:
    """Run clang with `text` as its standard input, and return its standard output."""
    return run_clang(arguments, text).stdout


def run_clang(
    arguments: Sequence[str], text: str | None = None, seconds: int = MAX_SECONDS
) -> subprocess.CompletedProcess[str]:
    """As `clang`, for a caller that wants the warnings too."""
    command = [str(zig_path()), "clang", "-fno-crash-diagnostics", *arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8", errors="replace") as process:
        try:
            _limit(process.pid, seconds)
            output, messages = process.communicate(text)
        finally:
            process.kill()
    if process.returncode == 0:
        return subprocess.CompletedProcess(command, 0, output, messages)
    if "LLVM ERROR: out of memory" in messages:
        raise LimitPassed(f"the compiler needs more than the limit of {MAX_MEMORY_BYTES // 2**30} GiB of memory")
    if process.returncode == -_SIGXCPU:
        raise LimitPassed(f"the compiler needs more than the limit of {seconds} seconds")
    raise ClangError(messages.strip() or f"the compiler stopped with status {process.returncode}")


def _limit(pid: int, seconds: int) -> None:
    """CPU time is limited, since a busy machine must refuse no more than an idle one. Only Linux has the call."""
    if sys.platform == "linux":
        import resource

        with suppress(ProcessLookupError, PermissionError):  # it has ended, or it has inherited a lower limit
            resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
            resource.prlimit(pid, resource.RLIMIT_CPU, (seconds, seconds + 1))
            resource.prlimit(pid, resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
