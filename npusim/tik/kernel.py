"""What BuildCCE returns: a kernel that is called with its inputs, and then its outputs."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from npusim.errors import Fault, InputError, KernelError, Line, unknown_name
from npusim.hardware import Chip
from npusim.ir.builder import Builder, current
from npusim.ir.program import Program
from npusim.result.run import Run
from npusim.runtime import fresh_memory
from npusim.runtime.arrays import Argument, HostArray, Placeholder, is_array, to_argument
from npusim.runtime.device import Device
from npusim.runtime.launch import Launch
from npusim.runtime.scalars import scalar_argument
from npusim.runtime.streams import Stream
from npusim.staging.kernel import stage
from npusim.tik.cube import expand
from npusim.tik.lowering import TikLowering
from npusim.tik.scalars import Index
from npusim.tik.script import Script
from npusim.tik.tensors import Tensor


@dataclasses.dataclass(eq=False)
class TikKernel:
    name: str
    line: Line
    script: Script
    inputs: Sequence[Tensor | Index]
    outputs: Sequence[Tensor]
    hidden: Mapping[Tensor, ArrayLike | None]  # the workspaces and constants that each launch makes, with init_value
    zeroed: set[Tensor]
    _program: tuple[Chip, Program] | None = None

    def __repr__(self) -> str:
        return f"<TIK kernel {self.name}({', '.join(p.name for p in (*self.inputs, *self.outputs))})>"

    def __call__(self, *arguments: HostArray | float, stream: Stream | None = None) -> Run:
        device, parameters = Device.current(), (*self.inputs, *self.outputs)
        if len(arguments) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise InputError(f"{self.name} takes {len(parameters)} arguments ({names}), but got {len(arguments)}")
        given = list(zip(parameters, arguments))
        host = self._host(device.chip, {p: value for p, value in given if isinstance(p, Index)})
        arrays = [self._array(p, value) for p, value in given if isinstance(p, Tensor)]
        for tensor, contents in self.hidden.items():
            allocate = device.workspace if contents is None and tensor not in self.zeroed else device.zeros
            array = allocate(self._on_host(host, tensor.size, f"the size of '{tensor.name}'"), tensor.dtype)
            if contents is not None:  # they may be offsets, which a timing-only run needs too
                array = array if isinstance(array, np.ndarray) else np.zeros(array.shape, array.dtype)
                array[:] = np.ravel(contents)
            arrays.append(to_argument(tensor.name, array))
        scalars = [host.bound(p) for p in self.inputs if isinstance(p, Index)]
        blocks = self._on_host(host, self.script.blocks, "block_num")
        zeroed = [
            (argument.array, argument.array.copy())
            for tensor, argument in zip(self._tensors, arrays)
            if tensor in self.zeroed and argument.array is not None and not device.timing_only
        ]
        try:
            launch = Launch(self._lowered(device.chip), blocks, arrays, scalars, auto_sync=False)
            for array, _ in zeroed:
                array[...] = 0
            return device.launch(launch, stream)
        except (KernelError, InputError) as error:
            for array, before in zeroed:
                array[...] = before
            raise error.with_traceback(None) from None

    def start_debug(self, feed_dict: Mapping[str, HostArray | float], interactive: bool = False) -> list[np.ndarray]:
        """Run on inputs given by name, and return the outputs."""
        if interactive:
            raise InputError(f"{self.name}: start_debug has no prompt; leave out interactive=True")
        names = [parameter.name for parameter in self.inputs]
        for name in feed_dict.keys() - set(names):
            raise InputError(f"{self.name}: " + unknown_name("input", name, names))
        for name in set(names) - feed_dict.keys():
            raise InputError(f"{self.name}: feed_dict lacks the input '{name}'")
        host = self._host(Device.current().chip, {p: feed_dict[p.name] for p in self.inputs if isinstance(p, Index)})
        shapes = [[self._on_host(host, n, f"the shape of '{y.name}'") for n in y.shape] for y in self.outputs]
        outputs = [
            np.asarray(fresh_memory.allocate(Placeholder(shape, y.kind), timing_only=False))
            for shape, y in zip(shapes, self.outputs)
        ]
        self(*(feed_dict[name] for name in names), *outputs)
        return outputs

    @property
    def _tensors(self) -> list[Tensor]:
        return [p for p in (*self.inputs, *self.outputs, *self.hidden) if isinstance(p, Tensor)]

    def _host(self, chip: Chip, scalars: Mapping[Index, object]) -> TikLowering:
        """Return a TikLowering that knows only the InputScalars, and so works expressions out as constants."""
        host = TikLowering(Builder(self.name, chip, self.line))
        for parameter, value in scalars.items():
            host.bind(parameter, scalar_argument(f"{self.name}: argument '{parameter.name}'", value, parameter.kind))
        return host

    def _on_host(self, host: TikLowering, value: int, what: str) -> int:
        try:
            return host.value(value)
        except Fault:
            raise InputError(f"{self.name}: {what} can depend only on constants and InputScalars") from None

    def _array(self, tensor: Tensor, value: object) -> Argument:
        where = f"{self.name}: argument '{tensor.name}'"
        if not is_array(value):
            kinds = "a NumPy array, a CPU torch tensor or a placeholder"
            raise InputError(f"{where} must be {kinds}, not {type(value).__name__}")
        argument = to_argument(tensor.name, value)
        if argument.dtype is not tensor.kind:
            raise InputError(f"{where} is declared as {tensor.dtype}, but the array is {argument.dtype}")
        return argument

    def _lowered(self, chip: Chip) -> Program:
        if self._program is None or self._program[0] is not chip:
            self._program = chip, stage(self.name, chip, self.line, self._lower)
        return self._program[1]

    def _lower(self) -> None:
        builder = current()
        lowering = TikLowering(builder)
        for parameter in self.inputs:
            if isinstance(parameter, Index):
                lowering.bind(parameter, builder.parameter(parameter.kind))
        lowering.kernel(self.script, expand(self.script.statements, builder.chip), [t.buffer for t in self._tensors])
