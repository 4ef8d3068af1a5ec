"""A program's kernels, and their launches."""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.cpp.cache import cached_folder_of
from npusim.cpp.compiler import Unit
from npusim.cpp.host.memory import ProgramMemory
from npusim.cpp.host.stubs import kernel_id
from npusim.cpp.host.worker import Input, Worker
from npusim.cpp.kernels import Module
from npusim.cpp.llvm.signatures import KernelParameter, Signature, kernel_signatures
from npusim.cpp.llvm.tokens import unquoted
from npusim.cpp.source import Source
from npusim.errors import InputError, unknown_name
from npusim.isa.dtypes import DataType

_LAUNCH_HEADER = """// Generated for a kernel, as CANN's build does. The arguments are checked when it is launched.
#pragma once

#include "npusim/host.h"

#define ACLRT_LAUNCH_KERNEL(kernel) aclrtlaunch_##kernel

template <class... T> uint32_t aclrtlaunch_{name}(uint32_t blocks, void* stream, T... arguments) {{
    return ::npusim::host::request("ACLRT_LAUNCH_KERNEL", ::npusim::host::text("{name}"), blocks, stream, arguments...);
}}
"""
_LAUNCH_INCLUDE = re.compile(r"aclrtlaunch_(\w+)\.h")
_FLOAT_TYPES = {"half": "float16", "bfloat": "bfloat16", "float": "float32"}


def with_launch_headers(source: Source) -> Source:
    """Let a source find each `aclrtlaunch_<kernel>.h` that it includes."""
    found = filter(None, map(_LAUNCH_INCLUDE.fullmatch, source.files().other_headers))
    headers = {match[0]: _LAUNCH_HEADER.format(name=match[1]).encode() for match in found}
    if not headers:
        return source
    return Source(source.path, source.defines, [cached_folder_of(headers), *source.include], source.constants)


class _Kernel(NamedTuple):
    source: Source
    signature: Signature


class Launcher:
    def __init__(self, units: dict[Source, Unit], memory: ProgramMemory, worker: Worker, block_dim: int | None) -> None:
        self._memory, self._worker, self._block_dim = memory, worker, block_dim
        self.has_launched = False
        self._modules = {source: Module(source, [other for other in units if other != source]) for source in units}
        self._kernels = {
            kernel_id(unit.key, signature): _Kernel(source, signature)
            for source, unit in units.items()
            for signature in kernel_signatures(unit.ir)
        }

    def launch(self, kernel: str, blocks: int, arguments: bytes, stream: int) -> int:
        source, signature = self._kernels[kernel]
        device, queue = self._memory.device, self._memory.streams[stream] if stream else None
        compiled = self._modules[source].kernel(unquoted(signature.symbol))
        with self._memory.lent_to_kernel(arguments) as (arguments, memory):
            launch = compiled.prepare_bytes(blocks if self._block_dim is None else self._block_dim, arguments, memory)
            run = device.launch(launch, queue)
        self.has_launched = True
        if device.timing_only and run.execution:
            moves = [op.moving for trace in run.execution.traces for op in trace.body.counts if op.moving]
            written = {move.base for move in moves if move.write and move.memory == "GM"}
            self._memory.forget_values([launch.arrays[number].owner for number in written])
        return 0

    def refuse_call(self, kernel: str) -> int:
        name = self._kernels[kernel].signature.name
        raise InputError(f"the kernel {name} is called as a function; launch it with <<<>>> or ICPU_RUN_KF")

    def pack(self, name: str, values: Sequence[Input]) -> tuple[str, bytes]:
        """Return the kernel that ACLRT_LAUNCH_KERNEL names, and its buffer of arguments."""
        named = {kernel.signature.name: key for key, kernel in self._kernels.items()}
        if name not in named:
            raise InputError(unknown_name("kernel", name, named) + " Is its source among the program's?")
        signature = self._kernels[named[name]].signature
        parameters: dict[str, list[KernelParameter]] = {}  # LLVM splits a small struct in two
        for parameter in signature.parameters:
            parameters.setdefault(parameter.name.partition(".coerce")[0] or parameter.name, []).append(parameter)
        if len(values) != len(parameters):
            raise InputError(f"the kernel {name} takes {len(parameters)} arguments, but is given {len(values)}")
        buffer = bytearray(signature.argument_bytes)
        for (label, parts), value in zip(parameters.items(), values):
            start, size = parts[0].offset, parts[-1].offset + parts[-1].size - parts[0].offset
            buffer[start : start + size] = self._bytes_of(label, parts[0], size, value).ljust(size, b"\0")[:size]
        return named[name], bytes(buffer)

    def _bytes_of(self, label: str, parameter: KernelParameter, size: int, value: Input) -> bytes:
        """A struct comes as a pointer to it, as CANN's generated function takes it, or else as itself."""
        layout = parameter.layout
        if parameter.by_value or ".coerce" in parameter.name:
            if isinstance(value, bytes | int):
                return value if isinstance(value, bytes) else self._worker.read_bytes(value, size)
        elif isinstance(value, int | float) and layout.kind == "float":
            dtype = DataType(_FLOAT_TYPES[layout.text]).numpy if layout.text in _FLOAT_TYPES else np.dtype(float)
            return np.array(float(value)).astype(dtype).tobytes()
        elif isinstance(value, int | float):
            return struct.pack("Q", bool(value) if layout.bits == 1 else int(value) % 2**64)
        raise InputError(f"the argument for the kernel's parameter '{label}' has the wrong type")
