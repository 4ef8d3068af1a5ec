"""The C++ library, built from the sources in the `ziglang` wheel when a program first needs it.

`zig c++` would optimise each file on its own, which takes over a minute. Here many files are compiled as one, so that
their headers are read once, and only those whose speed matters are optimised.
"""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from npusim.cpp.cache import cached
from npusim.cpp.toolchain import TARGET, clang, library_flags, zig_path
from npusim.progress import Progress

# Each group is a folder, an optimisation level, and the files that are compiled together.
COMMON = (
    "libcxx 0 locale",
    "libcxx 0 ios ios.instantiations iostream ostream fstream",
    "libcxx 0 memory exception stdexcept new_helpers new hash vector verbose_abort system_error mutex "
    "call_once chrono functional optional variant any bind typeinfo",
    "libcxx 1 string",
    "libcxx 0 error_category",
    "libcxxabi 0 cxa_demangle",
    "libcxxabi 0 cxa_aux_runtime cxa_default_handlers cxa_exception cxa_exception_storage cxa_guard cxa_handlers "
    "cxa_personality cxa_thread_atexit cxa_vector cxa_virtual fallback_malloc private_typeinfo stdlib_exception "
    "stdlib_stdexcept stdlib_typeinfo",
)
RARE = (
    "libcxx 1 algorithm",
    "libcxx 0 filesystem/operations filesystem/directory_entry filesystem/directory_iterator filesystem/path "
    "filesystem/filesystem_clock filesystem/filesystem_error",
    "libcxx 0 mutex_destructor condition_variable_destructor",
    "libcxx 0 thread future condition_variable shared_mutex atomic barrier random random_shuffle regex valarray "
    "strstream memory_resource",
    "libcxx 0 charconv ryu/d2fixed ryu/d2s ryu/f2s",
)
_FLAGS = (
    f"--target={TARGET} -std=c++23 -fPIC -ffunction-sections -fdata-sections -w -DNDEBUG -DHAS_THREAD_LOCAL "
    "-D_LIBCPP_BUILDING_LIBRARY -D_LIBCXXABI_BUILDING_LIBRARY -DLIBCXX_BUILDING_LIBCXXABI -DLIBC_NAMESPACE=llvm_libc "
    "-D_LIBCPP_ENABLE_CXX20_REMOVED_UNCAUGHT_EXCEPTION"
)


def library_objects(groups: tuple[str, ...]) -> list[Path]:
    def build(folder: Path) -> None:
        folder.mkdir()
        progress = Progress("Building the C++ library, once", len(groups))
        with progress, ThreadPoolExecutor(os.cpu_count()) as pool:
            jobs = {pool.submit(_compile, group, folder / f"{number}.o") for number, group in enumerate(groups)}
            try:
                while jobs:
                    done, jobs = wait(jobs, timeout=0.5)  # so that the bar shows before the first group is done
                    progress.advance(len([job.result() for job in done]))
            finally:
                pool.shutdown(cancel_futures=True)

    return sorted(cached([_FLAGS, *groups], ".libcxx", build).iterdir())


def _compile(group: str, target: Path) -> None:
    library, level, *names = group.split()
    root = zig_path().parent / "lib"
    flags = [*_FLAGS.split(), *library_flags(), f"-O{level}", f"-I{root / 'libcxx/src'}", f"-I{root / 'libcxx/libc'}"]
    text = "".join(f'#include "{root / library / "src" / name}.cpp"\n' for name in names)
    clang([*flags, "-c", "-o", str(target), "-x", "c++", "-"], text)
