"""The user's code and values as they are in memory: to tell when they have changed, and to send them to workers.

Files cannot show a notebook's cells, a closure, or a global that was set at run time.
"""

import builtins
import copyreg
import dis
import functools
import hashlib
import io
import itertools
import marshal
import os
import sys
import types
from collections.abc import Iterator, Mapping

import numpy as np

from npusim.workload.definition import Workload
from npusim.workload.user_code import PACKAGE, file_of, is_installed, user_modules

_ATOMS = (bool, int, float, complex, str, bytes, types.NoneType, types.EllipsisType)
# Python's own records in a module or a class, which say nothing of what it does.
_BOOKKEEPING = {
    "__builtins__", "__cached__", "__dict__", "__loader__", "__slotnames__", "__spec__", "__warningregistry__",
    "__weakref__", "_abc_impl",
}  # fmt: skip


class Opaque(Exception):
    """A value whose contents cannot be read, so that a change to it would go unseen."""


def fingerprint(value: object) -> str:
    """Return a digest of all that `value` can reach, which is the same in every process. Raises Opaque."""
    return _Reader().digest(value)


def pack(workload: Workload) -> bytes:
    """Pickle a workload, and the modules that its functions import when they run.

    The user's modules go by value, since a worker may lack them or have an older version.
    """
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: object) -> object:
            # cloudpickle drops the name of the code's file, which findings cite.
            if isinstance(value, types.CodeType):
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    reader, packed = _Reader(skip_opaque=True), io.BytesIO()
    reader.digest(workload)
    by_value = cloudpickle.list_registry_pickle_by_value()
    added = [sys.modules[name] for name in reader.modules & user_modules().keys() - {"__main__", *by_value}]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        Pickler(packed).dump((workload, reader.late_imports))
        return packed.getvalue()
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


class _Reader:
    """Takes an object apart as pickle does, which leaves nothing out. Code is read here, where pickle would name it."""

    def __init__(self, skip_opaque: bool = False) -> None:
        self.modules: set[str] = set()
        self.late_imports: dict[str, types.ModuleType] = {}
        self._skip_opaque = skip_opaque
        self._seen: dict[int, tuple[int, object]] = {}  # holds each object, so that no other gets its id

    def digest(self, root: object) -> str:
        digest, pending = hashlib.sha256(), [root]
        while pending:
            value = pending.pop()
            if type(value) is bytes:
                digest.update(b"bytes %d " % len(value) + value)
            elif type(value) in _ATOMS:
                digest.update(f"{hex(value) if type(value) is int else value!a} ".encode())
            elif type(value) is tuple:
                digest.update(b"tuple %d " % len(value))
                pending += value
            elif id(value) in self._seen:
                digest.update(b"again %d " % self._seen[id(value)][0])
            else:
                self._seen[id(value)] = len(self._seen), value
                try:
                    pending.append((type(value).__name__, self._contents(value)))
                except Exception as error:  # the object's own code may raise anything
                    if not self._skip_opaque:
                        raise Opaque(f"a {type(value).__name__}") from error
        return digest.hexdigest()[:32]

    def _contents(self, value: object) -> object:
        if type(value) is list:
            return tuple(value)
        if type(value) is dict or type(value) is types.MappingProxyType:
            return tuple(value.items())
        if isinstance(value, set | frozenset):
            return type(value), tuple(sorted(value, key=fingerprint)), getattr(value, "__dict__", None)
        if isinstance(value, types.ModuleType):
            return self._of_module(value)
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, types.CodeType):
            return _of_code(value)
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, functools.cached_property):
            return value.func
        if isinstance(value, functools._lru_cache_wrapper):
            if not is_installed(getattr(value.__wrapped__, "__globals__", {}).get("__file__", "")):
                value.cache_clear()  # what it holds cannot be read, and may have come from an older file
            return value.__wrapped__
        return _as_pickled(value)

    def _of_module(self, module: types.ModuleType) -> object:
        if _is_users(module):
            self.modules.add(module.__name__)
            return _members(vars(module))
        # A library changes when it is installed again, or when the user sets a constant or a function in it.
        file = file_of(module)
        installed_at = os.stat(file).st_mtime_ns if file and not file.startswith(str(PACKAGE)) else None
        members = [item for item in vars(module).items() if _may_be_users_setting(*item)]
        return module.__name__, installed_at, members

    def _of_class(self, cls: type) -> object:
        module = sys.modules.get(cls.__module__)
        if module and not _is_users(module) and _is_named_in(module, cls):
            return module, cls.__qualname__
        self.modules.add(cls.__module__)
        return type(cls), cls.__qualname__, cls.__bases__, _members(vars(cls))

    def _of_function(self, function: types.FunctionType) -> object:
        cells = tuple(cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType())
        state = cells, function.__defaults__, function.__kwdefaults__, vars(function)
        code, outer = function.__code__, function.__globals__
        if is_installed(code.co_filename):
            module = sys.modules.get(outer.get("__name__", ""))
            # A library makes some functions on request, as a decorator makes a wrapper.
            return module, code.co_qualname, code.co_firstlineno, state if "<locals>" in code.co_qualname else None
        self.modules.add(function.__module__)
        names = {name for inner in _codes(code) for name in inner.co_names}
        if names & {"globals", "eval", "exec"}:
            names |= outer.keys() - _BOOKKEEPING
        scope = vars(builtins) | outer
        used = tuple((name, scope[name]) for name in sorted(names) if name in scope)
        environment = sorted(os.environ.items()) if names & {"environ", "getenv"} else None
        arguments = sys.argv[1:] if names & {"argv", "parse_args", "parse_known_args"} else None
        process = environment, arguments, _seeded_state(code, names, scope)
        return code, used, state, function.__annotations__, process, self._imports(function, names)

    def _imports(self, function: types.FunctionType, names: set[str]) -> object:
        """Return the modules that a function may import, if they are loaded. Otherwise their files tell."""
        package = function.__globals__.get("__package__") or ""
        tops = {top for code in _codes(function.__code__) for top in _imported_packages(code, package)}
        by_name = not names.isdisjoint({"import_module", "__import__", "modules"})
        if not tops and not by_name:
            return None
        found = {
            name: sys.modules[name]
            for name in sorted(user_modules())
            if name.partition(".")[0] in tops or (by_name and not name.startswith("__"))
        }
        self.late_imports |= {name: module for name, module in found.items() if name.partition(".")[0] in tops}
        return found


def _seeded_state(code: types.CodeType, names: set[str], scope: Mapping[str, object]) -> object:
    """Return the state of NumPy's global generator, if the code draws from it and a seed was set elsewhere."""
    if (
        "seed" in names
        or "numpy.random" not in sys.modules
        or np.random.mtrand.get_bit_generator().seed_seq is not None
    ):
        return None  # only np.random.seed removes the seed sequence
    owners = {"random", *(name for name in names if scope.get(name) is np.random)}
    if owners.isdisjoint(names):
        return None
    steps = (step.argval for inner in _codes(code) for step in dis.get_instructions(inner))
    draws = any(a in owners and b in dir(np.random.RandomState) for a, b in itertools.pairwise(steps))
    return np.random.get_state() if draws else None


def _as_pickled(value: object) -> object:
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return getattr(value, "__module__", None), parts
    # A class of the user's may keep some of its state from pickle.
    own = getattr(value, "__dict__", None) if _is_users(sys.modules.get(type(value).__module__)) else None
    return own, parts[:3], tuple(tuple(items or ()) for items in parts[3:5])


def _of_code(code: types.CodeType) -> object:
    """Leave out the file's name, which for a notebook cell is new in each session."""
    signature = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_varnames, code.co_freevars
    return code.co_name, signature, code.co_code, code.co_exceptiontable, code.co_names, code.co_consts


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _imported_packages(code: types.CodeType, own_package: str) -> set[str]:
    """Return the top-level names of what the code imports. Any import may be relative, and so its own package's."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    return {name.partition(".")[0] for name in [*names, own_package]} if names else set()


def _members(namespace: Mapping[str, object]) -> object:
    return tuple(item for item in namespace.items() if item[0] not in _BOOKKEEPING)


def _is_users(module: types.ModuleType | None) -> bool:
    """Code without a module came from a workload file."""
    if module is None or module.__name__ == "__main__":
        return True
    if file := file_of(module):
        return not is_installed(file)
    if "__path__" in vars(module):
        return not all(map(is_installed, module.__path__))
    return module.__spec__ is None and module.__name__.partition(".")[0] not in sys.stdlib_module_names


def _may_be_users_setting(name: str, value: object) -> bool:
    if isinstance(value, types.FunctionType):
        return not is_installed(value.__code__.co_filename)
    return name.isupper() and type(value) in _ATOMS


def _is_named_in(module: types.ModuleType, cls: type) -> bool:
    """Whether the library defines the class, and did not make it on request."""
    is_compiled = "__module__" not in vars(cls)
    return is_compiled or hasattr(module, cls.__qualname__.partition(".")[0])
