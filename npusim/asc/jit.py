"""`jit`: stages a function once for each specialisation, and launches it."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from npusim.asc.language import ConstExpr, Field, Struct
from npusim.asc.tensors import GlobalAddress
from npusim.errors import Fault, InputError, KernelError, Line, unknown_name
from npusim.hardware import Chip
from npusim.ir.builder import Builder, building
from npusim.ir.statements import Program
from npusim.isa import dtypes
from npusim.isa.dtypes import DataType, float16, float32, float64, int32
from npusim.result.run import Run
from npusim.runtime.arrays import is_array, to_argument
from npusim.runtime.device import Device
from npusim.runtime.launch import Launch
from npusim.runtime.placement import KernelType
from npusim.runtime.scalars import scalar_argument
from npusim.staging.records import Restage
from npusim.staging.source import Source
from npusim.staging.stager import Stager

# pyasc's options that steer only its compiler.
_COMPILER_OPTIONS = (
    "verify_sync",
    "always_compile",
    "opt_level",
    "debug",
    "strip_loc",
    "auto_sync_log",
    "bisheng_options",
)
_MAX_PROGRAMS = 64
# What annotations mean where `from __future__ import annotations` has left them as text.
_SCALAR_TYPES = {"int": int, "float": float, "half": float16, "float_": float32, "double": float64} | {
    name: dtype for name, dtype in vars(dtypes).items() if isinstance(dtype, DataType)
}


class Options(NamedTuple):
    kernel_type: KernelType | None = None
    auto_sync: bool = True
    insert_sync: bool = False
    matmul_cube_only: bool = False


@dataclasses.dataclass(frozen=True)
class _Pointer:
    dtype: DataType


@dataclasses.dataclass(frozen=True)
class _Scalar:
    dtype: DataType
    known: Any = None  # its value, where the program is specialised on it


class _Structure(NamedTuple):
    cls: type[Struct]
    fields: tuple[tuple[str, Any], ...]


class _Constant(NamedTuple):
    text: str  # tells 1 from 1.0 and True, which are equal as keys
    value: Any


class Kernel:
    """A jit function. Launch it as kernel[blocks](...), or call it from another one."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not isinstance(function, types.FunctionType) or function.__name__ == "<lambda>":
            raise InputError(f"asc.jit marks a function or a method made by def, not {function!r}")
        functools.update_wrapper(self, function)
        self.name, self.options = function.__name__, options
        self.source, self._signature = Source(function), inspect.signature(function)
        self._programs: dict[Any, tuple[Program, list[Any], bool]] = {}

    def __get__(self, owner: Any, _: Any = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __getstate__(self) -> Any:
        return self.source.function, self.source.lines, self.options

    def __setstate__(self, state: Any) -> None:
        function, lines, options = state
        Kernel.__init__(self, function, options)
        self.source.adopt(lines)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        builder = building()
        if builder is None:
            raise InputError(f"launch the kernel with a block count, as {self.name}[8](...)")
        return Stager(builder, self.source, self._bind(arguments, keywords)).run()

    def __getitem__(self, where: Any) -> Callable[..., Run]:
        blocks: Any
        blocks, stream, *surplus = (*where, None) if isinstance(where, tuple) and where else (where, None)
        if len(surplus) > 1:
            raise InputError(f"launch the kernel as {self.name}[blocks](...) or {self.name}[blocks, stream](...)")

        def launch(*arguments: Any, **keywords: Any) -> Run:
            try:
                return Device.current().launch(self.prepare(blocks, arguments, keywords), stream)
            except KernelError as error:  # its findings say where; the simulator's frames would only bury them
                raise error.with_traceback(None) from error.__cause__

        return launch

    def prepare(self, blocks: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Launch:
        """Stage the kernel for these arguments on the current device, without running it."""
        given = {
            name: keywords.pop(name)
            for name in [*keywords]
            if name not in self._signature.parameters and name in (*Options._fields, *_COMPILER_OPTIONS)
        }
        options = _options(self.options, given)
        arrays: list[Any] = []
        scalars: list[Any] = []
        try:
            bound = self._bind(arguments, keywords)
        except TypeError as error:
            raise InputError(f"{self.name}: {error}") from None
        kinds = tuple((name, self._classify(name, value, arrays, scalars)) for name, value in bound.items())
        program, inserts_sync = self._program(kinds, Device.current().chip, options)
        kernel_type = KernelType.MIX_AIC_1_0 if options.matmul_cube_only else options.kernel_type
        return Launch(
            program, blocks, arrays, scalars, kernel_type, options.auto_sync, options.insert_sync or inserts_sync
        )

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return dict(bound.arguments)

    def _classify(self, name: str, value: Any, arrays: list[Any], scalars: list[Any]) -> Any:
        """Return what the program needs to know of an argument, and collect what the launch needs."""
        annotation = self._signature.parameters[name].annotation
        if isinstance(annotation, str):
            annotation = _SCALAR_TYPES.get(annotation.rpartition(".")[2], annotation)
        where = f"{self.name}: argument '{name}'"
        if isinstance(value, ConstExpr) or "ConstExpr" in str(annotation):
            value = ConstExpr.unwrap(value)
            value = value.item() if isinstance(value, np.generic) else value
            return _Constant(repr(value), value)
        if is_array(value):
            if annotation in (int, float):
                raise InputError(f"{where} is declared as a number, but is an array")
            arrays.append(to_argument(name, value))
            return _Pointer(arrays[-1].dtype)
        if "GlobalAddress" in str(annotation) and value is not None:
            raise InputError(
                f"{where} must be a NumPy array, a CPU torch tensor or a placeholder, not {type(value).__name__}"
            )
        if isinstance(value, Struct):
            return _structure(where, value, scalars)
        if isinstance(value, int | float | np.number | np.bool_) and not isinstance(value, Enum):
            is_float = annotation is float or (isinstance(value, float | np.floating) and annotation is not int)
            return _scalar(
                where,
                value,
                annotation if isinstance(annotation, DataType) else float32 if is_float else int32,
                scalars,
            )
        return _Constant(repr(value), value)

    def _program(self, kinds: tuple[tuple[str, Any], ...], chip: Chip, options: Options) -> tuple[Program, bool]:
        reusable = all(_is_immutable(kind.value) for _, kind in kinds if isinstance(kind, _Constant))
        key = (kinds, options, chip.cores, chip.buffers, chip.features) if reusable else None
        if key in self._programs:
            program, inputs, inserts_sync = self._programs[key]
            if all(read() is value for read, value in inputs):
                return program, inserts_sync
        lessons: dict[Any, Any] = {}
        while True:
            builder = Builder(self.name, chip, Line(self.source.file, self.source.first_line))
            builder.notes.update(lessons=lessons, inputs=[], options=options)
            try:
                with builder.kernel():
                    arguments = {name: _declare(builder, kind) for name, kind in kinds}
                    if Stager(builder, self.source, arguments).run() is not None:
                        raise Fault("unsupported", "a kernel cannot return a value; write it to an array")
                break
            except Restage:
                continue
            except Fault as fault:
                raise KernelError([fault.at(builder.line)]) from None
        program, inputs, inserts_sync = builder.finish(), builder.notes["inputs"], "automatic_top" in builder.notes
        for rewrite in builder.notes.get("rewrites", ()):
            program = rewrite(program)
        # A program that rests on something mutable is staged again for each launch.
        if reusable and all(_is_immutable(value) for _, value in inputs):
            if len(self._programs) >= _MAX_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = (program, inputs, inserts_sync)
        return program, inserts_sync


def _scalar(where: str, value: Any, dtype: DataType, scalars: list[Any]) -> _Scalar:
    scalars.append(scalar_argument(where, value, dtype))
    return _Scalar(dtype)


def _structure(where: str, value: Struct, scalars: list[Any]) -> _Structure:
    fields = []
    for name, field in value._fields.items():
        part, place = getattr(value, name), f"{where}.{name}"
        kind: Any
        if isinstance(field, Field):
            kind = _Scalar(_scalar(place, part, field.dtype, scalars).dtype, scalars[-1] if field.specialises else None)
        else:
            kind = _structure(place, part, scalars)
        fields.append((name, kind))
    return _Structure(type(value), tuple(fields))


def _declare(builder: Builder, kind: Any) -> Any:
    if isinstance(kind, _Pointer):
        return GlobalAddress(builder.array(), 0, kind.dtype)
    if isinstance(kind, _Scalar):
        value = builder.parameter(kind.dtype)
        vars(value)["known"] = kind.known
        return value
    if isinstance(kind, _Structure):
        return kind.cls(**{name: _declare(builder, part) for name, part in kind.fields})
    return kind.value


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return value.__dataclass_params__.frozen and all(map(_is_immutable, vars(value).values()))  # type: ignore[attr-defined]
    if isinstance(value, type | types.FunctionType):
        return value.__module__.split(".")[0] in ("npusim", "builtins")
    plain = (int, float, str, Enum, DataType, Kernel, types.NoneType, types.ModuleType, types.BuiltinFunctionType)
    return isinstance(value, plain)


def _options(base: Options, given: dict[str, Any]) -> Options:
    for name in given.keys() - {*Options._fields, *_COMPILER_OPTIONS}:
        raise InputError(unknown_name("jit option", name, (*Options._fields, *_COMPILER_OPTIONS)))
    if not isinstance(given.get("kernel_type"), KernelType | None):
        raise InputError(f"kernel_type must be an asc.KernelType, such as AIV_ONLY, not {given['kernel_type']!r}")
    return base._replace(**{name: value for name, value in given.items() if name in Options._fields})


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Mark a kernel, or a function that kernels call. Use it bare, or with options such as auto_sync=False."""
    chosen = _options(Options(), options)
    return Kernel(function, chosen) if function else lambda decorated: Kernel(decorated, chosen)
