"""The user's code that a workload rests on: to tell when it has changed, and to send it to other processes."""

import hashlib
import io
import marshal
import os
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from npusim.asc.jit import Kernel
from npusim.workload.definition import Workload

_INSTALLED = tuple(str(folder) + os.sep for folder in (sys.prefix, sys.base_prefix, Path(__file__).parents[1]))
_ATOMS = (bool, int, float, complex, str, bytes, range, np.generic, np.dtype, types.NoneType, os.PathLike)


def fingerprint(value: object) -> str:
    """Return a digest that is the same in every process until the code or the constants behind `value` change."""
    digest = hashlib.sha256()
    for part in _CodeWalk().parts(value):
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:32]


def pack(workload: Workload) -> bytes:
    """Pickle a workload with the user's modules in it, since a worker may lack them or have an older version."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: object) -> object:
            # cloudpickle drops the name of the code's file, which findings cite.
            if isinstance(value, types.CodeType):
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    walk, packed = _CodeWalk(), io.BytesIO()
    for _ in walk.parts(workload):
        pass
    added = [module for name, module in walk.modules.items() if name not in cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        Pickler(packed).dump(workload)
        return packed.getvalue()
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def _is_installed(module: types.ModuleType | None) -> bool:
    """Whether a module is a library's. Code without a module came from a workload file."""
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return (
        not file or file.startswith(_INSTALLED) or not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    )


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


class _CodeWalk:
    def __init__(self) -> None:
        self.modules: dict[str, types.ModuleType] = {}
        self._seen: dict[int, object] = {}

    def parts(self, value: object) -> Iterator[object]:
        if isinstance(value, _ATOMS):
            yield value
        elif isinstance(value, np.ndarray):
            yield from (value.shape, value.dtype, value.tobytes())
        elif isinstance(value, tuple):
            yield len(value)
            for item in value:
                yield from self.parts(item)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            yield from self.parts(self._contents(value))

    def _contents(self, value: object) -> object:
        if isinstance(value, Workload):
            return value.function, [file.read_bytes() for file in value.files]
        if isinstance(value, Kernel):
            return value.source.function, repr(value.options)
        if isinstance(value, Mapping):
            return tuple(value.items())
        if isinstance(value, list | set | frozenset):
            return tuple(value if isinstance(value, list) else sorted(value, key=repr))
        if isinstance(value, types.ModuleType):
            return _public(value) if self._is_users(value.__name__) else value.__name__
        if isinstance(value, types.FunctionType | type) and not self._is_users(value.__module__):
            return value.__qualname__
        if isinstance(value, types.FunctionType):
            return _of_function(value)
        if isinstance(value, type):
            return value.__bases__, _public(value), tuple(v for v in vars(value).values() if isinstance(v, Kernel))
        if isinstance(value, property):
            return value.fget
        if hasattr(value, "__wrapped__"):
            return value.__wrapped__
        if self._is_users(type(value).__module__):
            return type(value), getattr(value, "__dict__", None)
        # Without a repr of its own, an object would show its address.
        text = repr(value)
        return type(value).__name__ if " at 0x" in text else text

    def _is_users(self, name: str) -> bool:
        module = sys.modules.get(name)
        if _is_installed(module):
            return False
        if module and name != "__main__":
            self.modules[name] = module
        return True


def _public(owner: object) -> tuple[object, ...]:
    return tuple(item for item in vars(owner).items() if not item[0].startswith("__") or item[0] == "__init__")


def _of_function(function: types.FunctionType) -> tuple[object, ...]:
    codes, outer = list(_codes(function.__code__)), function.__globals__
    bodies = [
        (code.co_code, code.co_names, tuple(c for c in code.co_consts if not isinstance(c, types.CodeType)))
        for code in codes
    ]
    used = [outer[name] for code in codes for name in code.co_names if name in outer]
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    return bodies, used, cells, function.__defaults__, function.__kwdefaults__, function.__annotations__
