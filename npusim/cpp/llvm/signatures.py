"""The kernels of a module, and where each of their parameters lies in a launch's buffer of arguments."""

import re
from typing import NamedTuple

from npusim.cpp.llvm.metadata import Metadata
from npusim.cpp.llvm.tokens import NAME, Tokens, unquoted
from npusim.cpp.llvm.types import Type, Types
from npusim.errors import Line
from npusim.isa.op import round_up

_ANNOTATIONS = re.compile(r"^@llvm\.global\.annotations = .*$", re.M)
_ANNOTATION = re.compile(rf"\{{ ptr @({NAME}), ptr (@{NAME}),")
_MARK = re.compile(rf'^(@{NAME}) = private unnamed_addr constant \[\d+ x i8\] c"npusim\.([^"]*)\\00"', re.M)
_WORD_BYTES = 8


class KernelParameter(NamedTuple):
    """One of LLVM's. A small struct may be split into two, named `tiling.coerce0` and `tiling.coerce1`."""

    name: str
    type: str  # with its attributes, as a call must spell it
    offset: int
    size: int
    by_value: bool  # it points to a struct, whose bytes go into the buffer
    layout: Type


class Signature(NamedTuple):
    symbol: str
    name: str  # as in the source, with any template arguments
    parameters: tuple[KernelParameter, ...]
    argument_bytes: int
    cores: str  # "vector", "cube", a mix such as "1.2", or "" if the source does not say
    line: Line
    subprogram: str  # its node in the debug information


def kernel_signatures(module: str) -> list[Signature]:
    """Return the functions that the module defines and marks `__global__`."""
    annotations, marks = _ANNOTATIONS.search(module), dict(_MARK.findall(module))
    found: dict[str, set[str]] = {}
    for symbol, mark in _ANNOTATION.findall(annotations[0] if annotations else ""):
        found.setdefault(symbol, set()).add(marks.get(mark, ""))
    types, metadata, signatures = Types(module), Metadata(module), []
    for symbol, own_marks in found.items():
        header = re.search(rf"^define [^@\n]*@{re.escape(symbol)}\((.*)\) [^()\n]*#\d+.*!dbg (!\d+)", module, re.M)
        if header and "kernel" in own_marks:
            parameters = _parameters(header[1], types)
            size = round_up(parameters[-1].offset + parameters[-1].size, _WORD_BYTES) if parameters else 0
            cores = next((mark.removeprefix("cores.") for mark in own_marks if mark.startswith("cores.")), "")
            name, line = metadata.fields(header[2])["name"], metadata.line(header[2]) or Line("", 0)
            signatures.append(Signature(symbol, name, parameters, size, cores, line, header[2]))
    return signatures


def _parameters(text: str, types: Types) -> tuple[KernelParameter, ...]:
    parameters: list[KernelParameter] = []
    offset = 0
    for spelling, name in re.findall(rf'((?:"[^"]*"|\([^()]*\)|[^,"(])+) %({NAME})(?:, |$)', text):
        _, by_value, pointee = spelling.partition("byval(")
        layout = types.read(Tokens(pointee or spelling))
        parameters.append(KernelParameter(unquoted(name), spelling, offset, layout.size, bool(by_value), layout))
        offset += round_up(layout.size, _WORD_BYTES)
    return tuple(parameters)
