"""Ascend C in C++: clang compiles the source, and its optimised LLVM IR is staged into a program."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from npusim.cpp.compiler import compile_unit
from npusim.cpp.source import PathLike, Source, Value
from npusim.errors import InputError
from npusim.isa.context import isa_version
from npusim.runtime.device import Device

if TYPE_CHECKING:
    from npusim.cpp.kernels import Module

__all__ = ["load"]


def load(
    path: PathLike,
    defines: Mapping[str, Value] | None = None,
    include: PathLike | Iterable[PathLike] | None = None,
    constants: Mapping[str, Value] | None = None,
) -> "Module":
    """Compile a C++ file, and return its kernels. Launch one as `module.name[blocks](...)`.

    `defines` and `include` are the compiler's -D and -I. `constants` replaces the values of constants in the source.
    """
    from npusim.cpp.kernels import Module

    source, device = Source(path, defines, include, constants), Device.innermost()
    errors = []
    for version in [isa_version(device.chip)] if device else [220, 200]:  # a file may be for one chip only
        try:
            compile_unit(source, version)
        except InputError as error:
            errors.append(error)
        else:
            return Module(source)
    raise errors[0]
