"""Makes a launch of a kernel from its buffer of arguments and the memory that this points into."""

import contextlib
import functools
import io
from collections.abc import Collection, Mapping

import numpy as np

from npusim.acl.session import WINDOW_BITS
from npusim.cpp.arguments import source_parameters
from npusim.cpp.llvm.tokens import source_name
from npusim.cpp.programs import OptimisedKernel
from npusim.cpp.translate.inputs import LaunchShape
from npusim.cpp.translate.values import initial_bytes
from npusim.cpp.wording import in_cpp_terms
from npusim.isa.scalar import ConstantsFound
from npusim.runtime.arrays import Argument, HostArray, to_argument
from npusim.runtime.device import Device
from npusim.runtime.launch import Launch
from npusim.runtime.placement import KernelType

MAX_TABLE_BYTES = 2**12  # of an array whose values become parameters, if the kernel only reads it through a pointer


class _NotNeeded(Exception):
    """Ends a trial run, so that what it wrote is taken back."""


def prepare_launch(
    kernel: OptimisedKernel, blocks: int, buffer: bytes, memory: Mapping[int, HostArray], names: Mapping[int, str],
    constant: Collection[int] = (), kernel_type: KernelType | None = None,
) -> Launch:  # fmt: skip
    """`memory` has each allocation by its address, `names` may name some, and no kernel writes those in `constant`.

    `kernel_type` replaces the one that the kernel declares.
    """
    buffer, arrays = _find_arrays(kernel, buffer, memory, names)
    tables = _find_tables(kernel, arrays)
    for offset in sorted(kernel.array_use.read_by_pointer - kernel.array_use.otherwise):
        if int.from_bytes(buffer[offset : offset + 8], "little") in constant:
            tables[offset] = arrays[offset].as_bytes().tobytes()
    constant_arrays = {name: len(buffer) + 8 * place for place, name in enumerate(kernel.constant_arrays)}
    for name, offset in constant_arrays.items():
        table = initial_bytes(kernel.constant_arrays[name], address_of=lambda _: 0)
        arrays[offset] = to_argument(source_name(name), np.frombuffer(table, np.uint8))
        buffer += (2**62).to_bytes(8, "little")  # in no window, so that no address from data leads to it
    table_sizes = tuple((offset, len(table)) for offset, table in tables.items())
    shape = LaunchShape(len(buffer), tuple(arrays), table_sizes, tuple(constant_arrays.items()))
    sources: dict[int | None, bytes] = {None: buffer, **tables}  # type: ignore[dict-item]
    wording = functools.partial(in_cpp_terms, variables=[*map(source_name, constant_arrays)])
    while True:
        staged = kernel.staged(Device.current().chip, shape)
        found = (np.frombuffer(sources[table], dtype.numpy, 1, offset)[0] for table, offset, dtype in staged.reads)
        scalars = [int(value) if isinstance(value, np.integer) else value for value in found]
        cores = staged.kernel_type if kernel_type is None else kernel_type
        launch = Launch(staged.program, blocks, list(arrays.values()), scalars, cores, wording=wording)
        launch.findings = staged.findings
        constants = _trial_run(launch) if staged.lacks_constants else None
        if constants is None:
            return launch
        shape = shape._replace(constants=(*shape.constants, (constants.site, constants.values)))


def _find_arrays(
    kernel: OptimisedKernel, buffer: bytes, memory: Mapping[int, HostArray], names: Mapping[int, str]
) -> tuple[bytes, dict[int, Argument]]:
    """Return the arrays by the offset of their address in the buffer, and the buffer with any addresses it lacked."""
    parameters, use = source_parameters(kernel.signature), kernel.array_use
    owners = {parts[0].offset: name for name, parts in parameters.items()}
    pointers = {parts[0].offset for parts in parameters.values() if parts[0].layout.kind == "pointer"}
    arrays, starts = {}, set()
    for offset in sorted(pointers | use.arrays):
        address = int.from_bytes(buffer[offset : offset + 8], "little")
        start = address >> WINDOW_BITS << WINDOW_BITS
        owner = max(own for own in owners if own <= offset)
        name = names.get(start) or owners[owner] + f" at byte {offset - owner}" * (offset not in pointers)
        if start not in memory:  # programs leave unused pointers unset, so only a use is an error
            name += f" ({address:#x}, not in live device memory)" if address else " (null)"
        arrays[offset] = to_argument(name, memory.get(start, np.zeros(0, np.uint8)))
        starts.add(start)
    if use.reads_anywhere or use.writes_anywhere:
        for start in sorted(memory.keys() - starts):
            arrays[len(buffer)] = to_argument(names.get(start, f"the memory at {start:#x}"), memory[start])
            buffer += start.to_bytes(8, "little")
    return buffer, arrays


def _find_tables(kernel: OptimisedKernel, arrays: dict[int, Argument]) -> dict[int, bytes]:
    """Return the bytes of the small arrays that the kernel only reads as scalars, such as its tiling data."""
    use = kernel.array_use
    others = [other.array for offset, other in arrays.items() if offset in use.otherwise and other.array is not None]
    tables = {}
    for offset in () if use.writes_anywhere else sorted(use.read_by_pointer - use.otherwise):
        own = arrays[offset]
        is_shared = own.array is not None and any(np.may_share_memory(own.array, other) for other in others)
        values = None if is_shared or own.size_bytes > MAX_TABLE_BYTES else Device.current().values.bytes_of(own)
        if values is not None:
            tables[offset] = values.tobytes() + bytes(-own.size_bytes % 8)  # a last word may reach past the end
    return tables


def _trial_run(launch: Launch) -> ConstantsFound | None:
    """Run until the kernel asks for constants, and take its effects back. Return None if it never asks."""
    device = Device.current()
    launch.add_system_workspace(device.timing_only)
    memory = (
        contextlib.nullcontext(device.values.inputs(launch.arrays)) if device.timing_only else launch.global_memory()
    )
    try:
        with contextlib.redirect_stdout(io.StringIO()), launch.rewording(), memory as gm:
            launch.trace(device.chip, gm, True, True, device.allow, {})
            raise _NotNeeded
    except ConstantsFound as found:
        return found
    except _NotNeeded:
        return None
