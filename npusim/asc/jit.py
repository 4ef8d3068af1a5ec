"""`jit`: stages a function once for each specialisation, and launches it."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Mapping
from enum import Enum
from typing import Concatenate, NamedTuple, TypeVar, overload

import numpy as np

from npusim.asc.language import Field, Struct
from npusim.asc.tensors import GlobalAddress
from npusim.errors import Fault, Finding, InputError, Line, unknown_name
from npusim.hardware import Chip
from npusim.ir.builder import Builder
from npusim.ir.program import Program
from npusim.isa import dtypes
from npusim.isa.dtypes import DataType, float16, float32, float64, int32
from npusim.runtime.arrays import Argument, is_array, to_argument
from npusim.runtime.device import Device
from npusim.runtime.launch import Launch
from npusim.runtime.launchable import Launchable
from npusim.runtime.placement import KernelType
from npusim.runtime.scalars import scalar_argument
from npusim.staging.kernel import maybe_staging, stage, staging
from npusim.staging.language import ConstExpr
from npusim.staging.source import Source
from npusim.staging.stager import Stager

# pyasc's options that affect only its compiler.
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


_Function = TypeVar("_Function", bound=Callable[..., object])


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
    known: float | None = None  # its value, where the program is specialised on it


class _Structure(NamedTuple):
    cls: type[Struct]
    fields: tuple[tuple[str, object], ...]


class _Constant(NamedTuple):
    text: str  # tells 1 from 1.0 and True, which are equal as keys
    value: object


class _Staged(NamedTuple):
    program: Program
    outer_reads: list[tuple[Callable[[], object], object]]  # the globals on which it rests
    warnings: list[Finding]


class Kernel(Launchable):
    """A jit function. Launch it as kernel[blocks](...), or call it from another one."""

    def __init__(self, function: Callable[..., object], options: Options) -> None:
        if not isinstance(function, types.FunctionType) or function.__name__ == "<lambda>":
            raise InputError(f"asc.jit marks a function or a method made by def, not {function!r}")
        functools.update_wrapper(self, function)
        self.name, self.options = function.__name__, options
        self.source, self._signature = Source(function), inspect.signature(function)
        parameters = self._signature.parameters
        self._positional = (
            list(parameters) if all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters.values()) else None
        )
        self._programs: dict[Hashable, _Staged] = {}

    def __get__(self, owner: object, _: type | None = None) -> Callable[..., object]:
        return self if owner is None else types.MethodType(self, owner)

    def __getstate__(self) -> tuple[types.FunctionType, list[str], Options]:
        return self.source.function, self.source.lines, self.options

    def __setstate__(self, state: tuple[types.FunctionType, list[str], Options]) -> None:
        function, lines, options = state
        type(self).__init__(self, function, options)
        self.source.adopt(lines)

    def __call__(self, *arguments: object, **keywords: object) -> object:
        builder = maybe_staging()
        if builder is None:
            raise InputError(f"launch the kernel with a block count, as {self.name}[8](...)")
        return Stager(builder, self.source, self._bind(arguments, keywords)).run()

    def prepare(self, blocks: int, arguments: tuple[object, ...], keywords: dict[str, object]) -> Launch:
        given = {
            name: keywords.pop(name)
            for name in [*keywords]
            if name not in self._signature.parameters and name in (*Options._fields, *_COMPILER_OPTIONS)
        }
        options = _options(self.options, given)
        arrays: list[Argument] = []
        scalars: list[float] = []
        try:
            bound = self._bind(arguments, keywords)
        except TypeError as error:
            raise InputError(f"{self.name}: {error}") from None
        kinds = tuple((name, self._classify(name, value, arrays, scalars)) for name, value in bound.items())
        program, _, warnings = self._staged(kinds, Device.current().chip, options)
        kernel_type = options.kernel_type
        if options.matmul_cube_only and kernel_type is None:
            kernel_type = KernelType.MIX_AIC_1_0
        insert_sync = options.insert_sync or program.automatic_ub_bytes > 0
        return Launch(
            program, blocks, arrays, scalars, kernel_type, options.auto_sync, insert_sync, findings=warnings,
            named_values=_numbers(bound),
        )  # fmt: skip

    def _bind(self, arguments: tuple[object, ...], keywords: dict[str, object]) -> dict[str, object]:
        if not keywords and self._positional is not None and len(arguments) == len(self._positional):
            return dict(zip(self._positional, arguments))  # the usual call, for which Signature.bind is slow
        bound = self._signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return dict(bound.arguments)

    def _classify(self, name: str, value: object, arrays: list[Argument], scalars: list[float]) -> object:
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

    def _staged(self, kinds: tuple[tuple[str, object], ...], chip: Chip, options: Options) -> _Staged:
        reusable = all(_is_immutable(kind.value) for _, kind in kinds if isinstance(kind, _Constant))
        key = (kinds, options, chip.cores, chip.buffers, chip.features, chip.matmul_api) if reusable else None
        if (staged := self._programs.get(key)) and all(read() is value for read, value in staged.outer_reads):
            return staged
        staged = self._stage(kinds, chip, options)
        # A program that rests on something mutable is staged again for each launch.
        if reusable and all(_is_immutable(value) for _, value in staged.outer_reads):
            if len(self._programs) >= _MAX_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = staged
        return staged

    def _stage(self, kinds: tuple[tuple[str, object], ...], chip: Chip, options: Options) -> _Staged:
        attempts = []

        def body() -> None:
            builder = staging()
            attempts.append(builder)
            if Stager(builder, self.source, {name: _declare(builder, kind) for name, kind in kinds}).run() is not None:
                raise Fault("unsupported", "a kernel cannot return a value; write it to an array")

        line = Line(self.source.file, self.source.first_line)
        program = stage(self.name, chip, line, body, options.matmul_cube_only)
        return _Staged(program, attempts[-1].outer_reads, attempts[-1].differences.findings())


def _numbers(arguments: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """Return the whole numbers among some arguments. A structure's are called as in tiling.tile."""
    found: dict[str, object] = {}
    for name, value in arguments.items():
        if isinstance(value, Struct):
            found |= _numbers({field: getattr(value, field) for field in value._fields}, f"{prefix}{name}.")
        elif type(number := ConstExpr.unwrap(value)) is int:
            found[prefix + name] = number
    return found


def _scalar(where: str, value: object, dtype: DataType, scalars: list[float]) -> _Scalar:
    scalars.append(scalar_argument(where, value, dtype))
    return _Scalar(dtype)


def _structure(where: str, value: Struct, scalars: list[float]) -> _Structure:
    fields = []
    for name, field in value._fields.items():
        part, place = getattr(value, name), f"{where}.{name}"
        kind: object
        if isinstance(field, Field):
            kind = _Scalar(_scalar(place, part, field.dtype, scalars).dtype, scalars[-1] if field.specialises else None)
        else:
            kind = _structure(place, part, scalars)
        fields.append((name, kind))
    return _Structure(type(value), tuple(fields))


def _declare(builder: Builder, kind: object) -> object:
    if isinstance(kind, _Pointer):
        return GlobalAddress(builder.array(), 0, kind.dtype)
    if isinstance(kind, _Scalar):
        value = builder.parameter(kind.dtype)
        value.known = kind.known
        return value
    if isinstance(kind, _Structure):
        return kind.cls(**{name: _declare(builder, part) for name, part in kind.fields})
    return kind.value if isinstance(kind, _Constant) else kind


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return value.__dataclass_params__.frozen and all(map(_is_immutable, vars(value).values()))  # type: ignore[attr-defined]
    if isinstance(value, type | types.FunctionType):
        return value.__module__.split(".")[0] in ("npusim", "builtins")
    plain = (int, float, str, Enum, DataType, Kernel, types.NoneType, types.ModuleType, types.BuiltinFunctionType)
    return isinstance(value, plain)


def _options(base: Options, given: dict[str, object]) -> Options:
    for name in given.keys() - {*Options._fields, *_COMPILER_OPTIONS}:
        raise InputError(unknown_name("jit option", name, (*Options._fields, *_COMPILER_OPTIONS)))
    if not isinstance(given.get("kernel_type"), KernelType | None):
        raise InputError(f"kernel_type must be an asc.KernelType, such as AIV_ONLY, not {given['kernel_type']!r}")
    options = base._replace(**{name: value for name, value in given.items() if name in Options._fields})  # type: ignore[arg-type]
    if options.matmul_cube_only and options.kernel_type is not None and "AIC" not in options.kernel_type.name:
        raise InputError(f"matmul_cube_only=True needs cube cores, and kernel_type={options.kernel_type.name} has none")
    return options


# To the type checker, only a function that takes an array first can be launched. Any other stays as it is.
@overload
def jit(function: Callable[Concatenate[GlobalAddress, ...], None]) -> Kernel: ...
@overload
def jit(function: _Function) -> _Function: ...
@overload
def jit(function: None = None, **options: object) -> Callable[[Callable[..., None]], Kernel]: ...
def jit(function: Callable[..., object] | None = None, **options: object) -> object:
    """Mark a kernel, or a function that kernels call. Use it bare, or with options such as auto_sync=False."""
    chosen = _options(Options(), options)
    return Kernel(function, chosen) if function else lambda decorated: Kernel(decorated, chosen)
