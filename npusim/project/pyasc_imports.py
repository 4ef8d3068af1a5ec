"""Makes the imports of a program that was written for pyasc give npusim's names."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from npusim import asc

_HOST_MODULES = ("lib", "lib.host", "lib.runtime", "runtime", "runtime.config")
# pyasc spreads the names of `asc` over these, and some, such as Struct, are only there. Here each has them all.
_LANGUAGE_MODULES = (
    "basic", "core", "core.constexpr", "core.dtype", "core.enums", "core.ir_value", "core.struct", "core.tensor",
    "core.types", "fwk", "fwk.tpipe",
)  # fmt: skip


def _module(name: str, contents: dict[str, object]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(contents, __name__=name, __package__=asc.__name__)  # the stager knows ours by the package
    return module


def _modules() -> dict[str, ModuleType]:
    """Return each module by its name in pyasc."""
    types = {name: value for name, value in vars(asc).items() if isinstance(value, asc.DataType)}
    names = {name: value for name, value in vars(asc).items() if not isinstance(value, ModuleType)}
    names["KnownTypes"] = _module("asc.KnownTypes", {**types, "bool_": asc.int8})
    names["__path__"] = []  # or any file of npusim.asc could be imported a second time
    copies = ["asc", "asc.language", *(f"asc.language.{name}" for name in _LANGUAGE_MODULES)]
    modules = {name: _module(name, names) for name in copies}
    modules |= {f"asc.{name}": importlib.import_module(f"npusim.asc.{name}") for name in _HOST_MODULES}
    modules |= dict.fromkeys(["asc.adv", "asc.language.adv"], importlib.import_module("npusim.adv"))
    for name in copies[1:]:
        package, _, child = name.rpartition(".")
        setattr(modules[package], child, modules[name])
    return modules


@contextmanager
def pyasc_imports() -> Iterator[list[ModuleType]]:
    """Inside the block, `import asc` gives npusim's, even where pyasc is installed. Yield the modules made for it."""
    modules = _modules()
    hidden = {name: sys.modules[name] for name in modules.keys() & sys.modules.keys()}
    sys.modules.update(modules)
    try:
        yield [module for name, module in modules.items() if module.__name__ == name]
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)
