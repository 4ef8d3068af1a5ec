"""Compiles an operator's kernel for one combination of types and one tiling key, as CANN's build does."""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from npusim.cpp.cache import cached, cached_folder_of
from npusim.cpp.kernels import Kernel
from npusim.cpp.llvm.debug_types import pointee_dtypes
from npusim.cpp.operators.definition import Definition
from npusim.cpp.operators.element_types import ELEMENT_TYPES, FORMATS
from npusim.cpp.operators.folder import sources_in
from npusim.cpp.operators.template_keys import decode_key, key_parameters
from npusim.cpp.scopes import exported_functions
from npusim.cpp.source import Source
from npusim.errors import InputError, decode_source
from npusim.names import snake_case
from npusim.runtime.device import Device
from npusim.runtime.placement import KernelType

_MAIN = """#include <npusim/operator/kernel.h>
{prelude}
#include "{file}"
"""
_KEY_PARAMETERS = re.compile(r"^@npusim_key_parameters\d+ = .*", re.M)
_SELECTED_TYPE = re.compile(r"^@npusim_kernel_type\d+ = .*? i32 (-?\d+)", re.M)
_TESTED_KEY = re.compile(r"^@_ZN6npusim10tested_keyILm(\d+)EEE = ", re.M)
_OTHER_USE_OF_KEY = re.compile(rb"TILING_KEY_VAR|ASCENDC_TPL_ARGS_DECL")
_NOT_SELECTED, _DECLARATION_WORDS = -2, 1024  # see npusim/operator/template_key.h

SourceMaker = Callable[[Path, Mapping[str, object]], Source]


def find_kernel(folder: Path, definition: Definition) -> tuple[Path, str]:
    """Return the kernel's file and name. By default, both are the operator's name in snake case."""

    def squeezed(name: str) -> str:
        return name.replace("_", "").lower()

    names = [squeezed(name) for name in (definition.kernel_name, definition.name, definition.kernel_file) if name]
    files = sources_in(folder)
    named = [file for file in files if file.stem == (definition.kernel_file or snake_case(definition.name))]
    kernels = [
        (file, name)
        for file in named or files
        for name, is_kernel in exported_functions(decode_source(file.read_bytes())).items()
        if is_kernel
    ]
    matching = [(file, name) for wanted in names for file, name in kernels if squeezed(name) == wanted]
    if matching or len(kernels) == 1:
        return (matching or kernels)[0]
    expected = definition.kernel_name or snake_case(definition.name)
    if named:  # a macro or a header has the kernel
        return named[0], expected
    raise InputError(f"no file in {folder} has the kernel of {definition.name}, a __global__ function named {expected}")


def type_macros(types: Mapping[str, tuple[int, int]]) -> dict[str, object]:
    """`types` has the type and the format of each input and output."""
    macros: dict[str, object] = {}
    for name, (type_, format_) in types.items():
        macros[f"DTYPE_{name.upper()}"] = ELEMENT_TYPES[type_].cpp or "void"
        macros[f"ORIG_DTYPE_{name.upper()}"] = f"DT_{ELEMENT_TYPES[type_].name}"
        macros[f"FORMAT_{name.upper()}"] = f"FORMAT_{FORMATS[format_]}"
    return macros


def _main_file(file: Path, prelude: str) -> Path:
    return cached_folder_of({file.name: _MAIN.format(prelude=prelude, file=file).encode()}) / file.name


def _has_own_struct(source: Source, structs: str) -> bool:
    """A kernel may define a plain struct under a name that host code gives its macros, perhaps within an #if."""
    names, contents = re.findall(r"struct alignas\(8\) (\w+)", structs), source.files().contents
    squeezed = b"".join(word for path, content in contents.items() if path != source.path for word in content.split())
    if not any(f"{name}{{".encode() in squeezed for name in names):
        return False

    def ask_compiler(answer: Path) -> None:
        errors = ""
        try:
            Kernel(source, "").unit()
        except InputError as error:
            errors = str(error)
        answer.write_text(" ".join(name for name in names if f"redefinition of '{name}'" in errors), encoding="utf-8")

    key: list[str | bytes] = [repr(source), str(Device.current().chip.architecture), *contents.values()]
    return bool(cached(key, ".txt", ask_compiler).read_bytes())


class KeyedKernel:
    """`prelude` and `structs` are C++ that comes before the file. `source_of` takes a main file and more macros."""

    def __init__(self, file: Path, name: str, prelude: str, structs: str, key: int, source_of: SourceMaker) -> None:
        macros: dict[str, object] = {"TILING_KEY_VAR": 0, "NPUSIM_KEY_ARGUMENTS": ""}
        main = _main_file(file, prelude + structs)
        if structs and _has_own_struct(source_of(main, macros), structs):
            main = _main_file(file, prelude)
        self.kernel_type: KernelType | None = None  # if its template arguments select one
        source = source_of(main, macros)
        self._files = source.files()
        may_be_template = self._files.mention(re.compile(rb"ASCENDC_TPL_ARGS_DECL"))
        plain = Kernel(source, name).unit().ir if may_be_template else ""
        declaration = _KEY_PARAMETERS.search(plain)
        values: list[int] = []
        if declaration and "@llvm.global.annotations" not in plain:
            words = [int(word) for word in re.findall(r"i64 (\d+)", declaration[0])]
            parameters = list(key_parameters(words + [0] * _DECLARATION_WORDS))  # LLVM leaves out the last zeros
            values = decode_key(parameters, key)
            name += f"<{', '.join(parameter.spelled(value) for parameter, value in zip(parameters, values))}>"
            self._select_type([value for parameter, value in zip(parameters, values) if parameter.kind == "k"])
        macros = {"TILING_KEY_VAR": f"{key}UL", "NPUSIM_KEY_ARGUMENTS": ",".join(map(str, values))}
        self._kernel = Kernel(source_of(main, macros), name)
        selected = _SELECTED_TYPE.search(self._kernel.unit().ir) if values else None
        if selected and int(selected[1]) == _NOT_SELECTED:
            raise InputError(f"the tiling key {key} asks for {name}, which ASCENDC_TPL_SEL does not list")
        self._select_type([int(selected[1])] if selected else [])
        self.optimised = self._kernel.optimised()

    def _select_type(self, numbers: list[int]) -> None:
        if numbers and numbers[0] in list(KernelType):
            self.kernel_type = KernelType(numbers[0])

    @functools.cached_property
    def tested_keys(self) -> list[int]:
        """The keys that the kernel has branches for, or none if it also uses the key in another way."""
        if self._files.mention(_OTHER_USE_OF_KEY):
            return []
        return sorted(map(int, _TESTED_KEY.findall(self._kernel.unit().ir)))

    @property
    def key_matters(self) -> bool:
        uses = (_OTHER_USE_OF_KEY, re.compile(rb"KERNEL_TASK_TYPE\b"))
        return bool(self.tested_keys) or any(map(self._files.mention, uses))

    @functools.cached_property
    def tiling_layout(self) -> np.dtype:
        """The struct that the kernel takes its tiling data as. It costs a compile."""
        layouts = pointee_dtypes(self._kernel.unit(debug_types=True).ir, "tiling_layout")
        if not layouts:
            raise InputError("the tiling's fields are not known, since the kernel does not use GET_TILING_DATA")
        return max(layouts, key=lambda layout: layout.itemsize)
