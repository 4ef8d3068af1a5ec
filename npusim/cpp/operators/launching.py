"""Lays out a plan's arrays as an operator's kernel takes them: inputs, outputs, the workspace and the tiling data."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from npusim.acl.session import WINDOW_BITS
from npusim.cpp.launching import prepare_launch
from npusim.cpp.operators.binding import array_of, blank, is_blank
from npusim.cpp.operators.contexts import Tensor, Tensors
from npusim.cpp.operators.definition import Port
from npusim.cpp.operators.element_types import ELEMENT_TYPES, STORED_AS, numpy_type
from npusim.cpp.operators.kernel_build import KeyedKernel
from npusim.cpp.operators.planning import Plan
from npusim.errors import Finding, InputError
from npusim.result.run import Run
from npusim.runtime.arrays import HostArray, Placeholder
from npusim.runtime.device import Device
from npusim.runtime.fresh_memory import describe_unwritten
from npusim.runtime.launch import Launch, reserved_workspace_bytes

_SHAPE_WORDS = 9  # that a kernel writes of an output whose shape it computes: the rank, and up to 8 sizes
_NO_SHAPE = 0xFFFFFFFF

Allocator = Callable[[str, tuple[int, ...], str], HostArray]  # takes a name, a shape and a type


def with_outputs(plan: Plan, device: Device, allocate: Allocator) -> Plan:
    """Allocate the outputs that were not given, and fill those that CANN would clear before the launch."""
    in_place = {port.name for port in plan.definition.inputs}
    outputs = [list(own) for own in plan.outputs]
    for port, own in zip(plan.definition.outputs, outputs):
        for place, tensor in enumerate(own if port.name not in in_place else []):
            if tensor.array is None or (is_blank(tensor.array) and not device.timing_only):
                name = f"{port.name}[{place}]" if port.is_list else port.name
                own[place] = tensor._replace(array=_new_array(name, tensor, device, allocate))
            if (port.initial_value is not None or plan.tiling.needs_clearing) and not device.timing_only:
                array_of(own[place])[...] = port.initial_value or 0
    return plan._replace(outputs=outputs)


def _new_array(name: str, tensor: Tensor, device: Device, allocate: Allocator) -> HostArray:
    dtype = numpy_type(str(ELEMENT_TYPES[tensor.type]))
    _check_fits(f"the output '{name}'", math.prod(tensor.shape) * dtype.itemsize, device)
    array = allocate(name, tensor.shape, STORED_AS.get(dtype.name, dtype.name))
    if isinstance(array, Placeholder):
        return blank(tensor.shape, dtype)
    return array.view(dtype) if dtype.name in STORED_AS else array


def _check_fits(what: str, size: int, device: Device) -> None:
    if size > device.chip.dram.size_gib * 2**30:
        raise InputError(f"the host code gives {what} {size:,} bytes, which is more than the device has")


class _Memory:
    """Gives each array an address."""

    def __init__(self) -> None:
        self.arrays: dict[int, HostArray] = {}
        self.names: dict[int, str] = {}
        self.constant: set[int] = set()

    def add(self, name: str, array: HostArray) -> int:
        address = len(self.arrays) + 1 << WINDOW_BITS
        if isinstance(array, np.ndarray) and array.dtype.kind == "c":
            array = array.view(STORED_AS[array.dtype.name])
        self.arrays[address], self.names[address] = array, name
        return address

    def add_constant(self, name: str, array: np.ndarray) -> int:
        self.constant.add(address := self.add(name, array))
        return address

    def add_ports(self, ports: Sequence[Port], tensors: Tensors) -> list[int]:
        return [self._add_port(port, own) for port, own in zip(ports, tensors)]

    def _add_port(self, port: Port, tensors: Sequence[Tensor]) -> int:
        if not port.is_list:
            return self.add(port.name, array_of(tensors[0])) if tensors else 0
        addresses = [self.add(f"{port.name}[{place}]", array_of(tensor)) for place, tensor in enumerate(tensors)]
        return self.add_constant(f"the list {port.name}", _list_description(tensors, addresses))


def _list_description(tensors: Sequence[Tensor], addresses: list[int]) -> np.ndarray:
    """Return what ListTensorDesc reads: where the addresses start, then each tensor's rank and sizes, then those."""
    shapes: list[int] = []
    for place, tensor in enumerate(tensors):
        shapes += [len(tensor.shape) | (place or len(tensors)) << 32, *(tensor.shape or [_NO_SHAPE])]
    return np.array([8 * (1 + len(shapes)), *shapes, *addresses], np.uint64)


def workspace_warnings(plan: Plan, launch: Launch, run: Run) -> Iterator[Finding]:
    """A tiling that forgets the system's part mostly gets away with it, since the memory after it is often unused."""
    asked, reserved = plan.tiling.workspace_bytes, reserved_workspace_bytes(run.chip)
    if asked <= reserved and run.execution:
        number = [argument.name for argument in launch.arrays].index("workspace")
        ops = (op for trace in run.execution.traces for op in trace.body.counts)
        if first := next(
            (op for op in ops if op.moving and (op.moving.memory, op.moving.base) == ("GM", number)), None
        ):
            message = (
                f"the tiling asks for a workspace of {asked:,} bytes, but the kernel's part starts {reserved:,} bytes "
                "into it, so on a card this is in other memory; add GetLibApiWorkSpaceSize() to its size"
            )
            yield Finding("out_of_bounds", message, (first.line,), "warning")


def unwritten_warnings(plan: Plan, kernel: KeyedKernel) -> Iterator[Finding]:
    for port, own in zip(plan.definition.outputs, plan.outputs):
        for place, tensor in enumerate([] if port.has_computed_shape or port.is_optional else own):
            name, array = f"{port.name}[{place}]" if port.is_list else port.name, tensor.array
            if isinstance(array, np.ndarray) and not is_blank(array) and (gaps := describe_unwritten(name, array)):
                yield Finding("uninitialized", gaps, (kernel.optimised.signature.line,), "warning")


def launch_of(plan: Plan, kernel: KeyedKernel, device: Device) -> Launch:
    definition, tiling, memory = plan.definition, plan.tiling, _Memory()
    addresses = memory.add_ports(definition.inputs, plan.inputs) + memory.add_ports(definition.outputs, plan.outputs)
    if computed := sum(port.has_computed_shape for port in definition.outputs):
        addresses.append(memory.add("the outputs' shapes", device.workspace(computed * _SHAPE_WORDS, "uint64")))
    # CANN keeps the start of the workspace for itself, and the kernel's argument points to the rest.
    reserved = reserved_workspace_bytes(device.chip)
    own_bytes = tiling.workspace_bytes - reserved * (tiling.workspace_bytes > reserved)
    _check_fits("the workspace", own_bytes, device)
    allocate = device.zeros if tiling.needs_clearing else device.workspace
    use = kernel.optimised.array_use
    is_used = (
        8 * len(addresses) in use.arrays or use.reads_anywhere or use.writes_anywhere
    )  # or it would only cost time
    addresses.append(memory.add("workspace", allocate(own_bytes * is_used, "uint8")))
    data = tiling.data.ljust(max(8, kernel.optimised.tiling_bytes), b"\0")
    addresses.append(memory.add_constant("tiling", np.frombuffer(bytearray(data), np.uint8)))

    signature = kernel.optimised.signature
    if len(signature.parameters) != len(addresses):
        takes = ", ".join([*(port.name for port in (*definition.inputs, *definition.outputs)), "workspace", "tiling"])
        raise InputError(
            f"{signature.line}: the kernel has {len(signature.parameters)} parameters, but by the definition of "
            f"{definition.name} it gets {len(addresses)}: {takes}"
        )
    buffer = np.array(addresses, np.uint64).tobytes() + data[: kernel.optimised.tiling_bytes]
    launch = prepare_launch(
        kernel.optimised, tiling.block_dim, buffer, memory.arrays, memory.names, memory.constant, kernel.kernel_type
    )
    launch.readable_before = {number: reserved for number, own in enumerate(launch.arrays) if own.name == "workspace"}
    return launch
