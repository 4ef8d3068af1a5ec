"""Ascend C in C++: clang compiles the source, and its optimised LLVM IR is staged into a program."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from npusim.cpp.compiler import compile_unit
from npusim.cpp.source import PathLike, Source, Value
from npusim.errors import InputError
from npusim.runtime.device import Device

if TYPE_CHECKING:
    from npusim.cpp.kernels import Module
    from npusim.cpp.operators.operator import Operator

__all__ = ["load", "operator"]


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
    for version in [device.chip.architecture] if device else [220, 200, 300]:  # a file may be for one chip only
        try:
            compile_unit(source, version)
        except InputError as error:
            errors.append(error)
        else:
            return Module(source)
    raise errors[0]


def operator(
    folder: PathLike,
    defines: Mapping[str, Value] | None = None,
    include: PathLike | Iterable[PathLike] | None = None,
    constants: Mapping[str, Value] | None = None,
    *,
    name: str | None = None,
    formats: Mapping[str, str] | None = None,
) -> "Operator":
    """Return the operator in a folder that has op_host/ and op_kernel/. Call it as `z = add(x, y, alpha=2.0)`.

    The options are as for `load`, and hold for host code and kernel alike. `name` chooses among several operators, and
    `formats` among the formats that the definition allows an input or an output, as in {"weight": "FRACTAL_NZ"}.
    """
    from npusim.cpp.operators.operator import Operator
    from npusim.cpp.operators.sources import OperatorSources

    return Operator(OperatorSources(folder, defines, include, constants), name, formats or {})
