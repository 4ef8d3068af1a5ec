"""A C++ file's kernels, as Python launches them."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from npusim.cpp.arguments import Packer
from npusim.cpp.compiler import Unit, compile_unit
from npusim.cpp.launching import prepare_launch
from npusim.cpp.llvm.debug_types import parameter_dtypes
from npusim.cpp.llvm.signatures import Signature, kernel_signatures
from npusim.cpp.llvm.tokens import NAME, unquoted
from npusim.cpp.programs import OptimisedKernel
from npusim.cpp.source import Source
from npusim.errors import InputError, unknown_name
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device
from npusim.runtime.launch import Launch
from npusim.runtime.launchable import Launchable

_CHOSEN = "npusim_chosen_kernel"
_signatures = functools.lru_cache(64)(lambda unit: kernel_signatures(unit.ir))
_optimised = functools.lru_cache(64)(OptimisedKernel)


class Module:
    """The kernels of a C++ file: `module.name`, or `module["name<half>"]` for an instance of a template.

    `others` are further sources, which may define functions that the kernels call.
    """

    def __init__(self, source: Source, others: Sequence[Source] = ()) -> None:
        self.source, self._others = source, others

    def __repr__(self) -> str:
        return f"<C++ module {self.source.path.name}>"

    def __getattr__(self, name: str) -> "Kernel":
        if name.startswith("__") or "source" not in vars(self):  # as pickle and notebooks ask
            raise AttributeError(name)
        return self.kernel(name)

    def __getitem__(self, name: str) -> "Kernel":
        return self.kernel(name)

    def kernel(self, name: str) -> "Kernel":
        """Return a kernel by its name in the source, or by its symbol."""
        if not isinstance(name, str) or not re.fullmatch(r"[\w$:]+(<[^;{}\n]*>)?", name.strip()):
            raise InputError(f"a kernel's name is a C++ name, such as 'add' or 'add<half, 2>', not {name!r}")
        return Kernel(self.source, name.strip(), self._others)


class Kernel(Launchable):
    """Launch it as kernel[blocks](...)."""

    def __init__(self, source: Source, name: str, others: Sequence[Source] = ()) -> None:
        self.source, self.name, self._others = source, name, others
        self._appended = f'extern "C" {{ auto* {_CHOSEN} = &{name}; }}' if "<" in name or "::" in name else ""

    def __repr__(self) -> str:
        return f"<C++ kernel {self.name}>"

    def __call__(self, *_: object, **__: object) -> None:
        raise InputError(f"launch the kernel with a block count, as {self.name}[8](...)")

    def prepare(self, blocks: int, arguments: tuple[object, ...], keywords: dict[str, object]) -> Launch:
        kernel = self.optimised()
        packer = Packer(kernel.signature, functools.cache(self._source_types))
        packer.pack(arguments, keywords)
        launch = prepare_launch(kernel, blocks, bytes(packer.buffer), packer.memory, packer.names)
        launch.named_values = {name: int(text) for name, text in self.source.constants if text.isdecimal()}
        return launch

    def prepare_bytes(self, blocks: int, arguments: bytes, memory: Mapping[int, HostArray]) -> Launch:
        """Take the arguments as a host program laid them out, and each live allocation by its address."""
        return prepare_launch(self.optimised(), blocks, arguments, memory, {})

    def optimised(self) -> OptimisedKernel:
        """The files are read each time, so that a launch never runs code from before an edit."""
        version = Device.current().chip.architecture
        units = self._units(version, cube=False)
        signature = self._find(units[0], _signatures(units[0]))
        has_cube = any(unit.tells_cores_apart for unit in units) and version == 220 and signature.cores != "vector"
        return _optimised(signature, units, self._units(version, cube=True) if has_cube else ())

    def unit(self, debug_types: bool = False) -> Unit:
        """Return the kernel's own source, compiled for the current device's vector cores."""
        return compile_unit(self.source, Device.current().chip.architecture, False, self._appended, debug_types)

    def _units(self, version: int, cube: bool) -> tuple[Unit, ...]:
        own = compile_unit(self.source, version, cube, self._appended)
        return own, *(compile_unit(other, version, cube) for other in self._others)

    def _source_types(self) -> list[np.dtype]:
        unit = self.unit(debug_types=True)
        return _parameter_dtypes(unit, self._find(unit, _signatures(unit)))

    def _find(self, unit: Unit, kernels: list[Signature]) -> Signature:
        chosen = re.search(rf"^@{_CHOSEN} = .* ptr @({NAME})", unit.ir, re.M) if self._appended else None
        wanted = unquoted(chosen[1]) if chosen else self.name
        found = [kernel for kernel in kernels if wanted in (unquoted(kernel.symbol), kernel.name)]
        if len(found) == 1:
            return found[0]
        file, instance = self.source.path.name, f'module["{self.name}<half>"]'
        if found:
            raise InputError(f"{file} has {len(found)} kernels called {self.name}; give each a name of its own")
        if self._appended:
            raise InputError(f"{file}: {self.name} is not a kernel; a kernel is marked __global__ and has a body")
        unknown = unknown_name("kernel", self.name, {kernel.name for kernel in kernels})
        raise InputError(f"{file}: {unknown.rstrip('.')}. A template needs its arguments, as in {instance}")


_parameter_dtypes: Callable[[Unit, Signature], list[np.dtype]] = functools.lru_cache(64)(
    lambda unit, signature: parameter_dtypes(unit.ir, signature)
)
