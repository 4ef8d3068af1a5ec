"""Schedules, the kernels that are built from them, and TBE's decorators for the functions that build them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple, TypedDict, TypeVar

from npusim.dsl.calls import call
from npusim.dsl.tensors import Shape, Tensor, Var, need_tensors, reported_at, shape_of
from npusim.errors import InputError, unknown_name
from npusim.ops.vector import Expr, evaluate, tensor
from npusim.ops.vector.evaluation import copy_result
from npusim.ops.vector.expression import in_order, storage_type
from npusim.ops.vector.tiling import VectorOptions
from npusim.result.run import Run
from npusim.runtime.arrays import HostArray
from npusim.runtime.device import Device

# The user's own functions, as get_operator and get_op_compute return them. Kernels come from ops/registry.py.
_BUILDERS: dict[str, Callable[..., "Kernel"]] = {}
_COMPUTES: dict[str, "Compute"] = {}
_BUILT: ContextVar[list["Kernel"] | None] = ContextVar("built", default=None)


Compute = Callable[..., Tensor | Sequence[Tensor]]
Function = TypeVar("Function")


class AutoSchedule(NamedTuple):
    outputs: tuple[Tensor, ...]
    cores: int | None
    tile: int | None
    buffers: int


class BuildConfig(TypedDict, total=False):
    name: str
    tensor_list: Sequence[Tensor] | Sequence[Sequence[Tensor]]


class TensorDescription(TypedDict, total=False):
    """What an operator's function is told of an input or an output."""

    shape: Sequence[int]
    dtype: str
    range: Sequence[tuple[int, int | None] | None]


@call
def auto_schedule(
    outs: Tensor | Sequence[Tensor], option: object = None, *, cores: int | None = None, tile: int | None = None,
    buffers: int = 2,
) -> AutoSchedule:  # fmt: skip
    """The tiling is chosen at each call, from the real shapes. The keywords are npusim's own, and bound it."""
    outputs = need_tensors("auto_schedule", *(outs if isinstance(outs, tuple | list) else [outs]))
    if not outputs:
        raise InputError("auto_schedule needs at least one output")
    VectorOptions(cores, tile, buffers=buffers, name="auto_schedule")
    return AutoSchedule(outputs, cores, tile, buffers)


class Kernel:
    """Call it with an array for each input and then for each output. It fills the outputs, and returns the Run."""

    def __init__(self, name: str, schedule: AutoSchedule, tensors: Sequence[Tensor]) -> None:
        self.name, self.schedule, self.tensors = name, schedule, tuple(tensors)
        self._nodes = in_order(schedule.outputs)
        for node in (*self._nodes, *self.tensors):
            is_argument = node.compute is None or node in schedule.outputs
            if is_argument != (node in self.tensors):
                fault = "is missing from" if is_argument else "is neither a placeholder nor an output, but is in"
                raise InputError(f"{node!r}, made at {node.line}, {fault} the tensor_list")
            if node.compute is None and node in schedule.outputs:
                raise InputError(f"the output {node!r} is a placeholder; compute it, as with vadds(x, 0)")

    def __repr__(self) -> str:
        return f"<dsl kernel {self.name}{self.tensors}>"

    def __call__(self, *arrays: HostArray) -> Run:
        if len(arrays) != len(self.tensors):
            names = ", ".join(node.name for node in self.tensors)
            raise InputError(f"{self.name} takes {len(self.tensors)} arrays ({names}), but got {len(arrays)}")
        # TBE has no tensor without axes, so its users hold a total in an array of one element.
        shaped = (
            a.reshape(()) if not t.shape and getattr(a, "size", 0) == 1 else a for t, a in zip(self.tensors, arrays)
        )
        given, sizes = dict(zip(self.tensors, shaped)), dict[Var, int]()
        values = {node: self._bind(node, given[node], sizes) for node in self.tensors if node.compute is None}
        outputs = self.schedule.outputs
        for node in outputs:
            self._bind(node, given[node], dict(sizes))
        with Device.current() as device, device.record() as launches:
            self._compute(values, sizes)
            self._store([values[node] for node in outputs], [given[node] for node in outputs])
        if not launches:
            raise InputError(f"{self.name} has nothing to compute: its outputs are empty")
        return launches[0] if len(launches) == 1 else Run.of_sequence(self.name, launches)

    def _bind(self, node: Tensor, array: HostArray, sizes: dict[Var, int]) -> Expr:
        """Check an array against its tensor, and learn the dynamic sizes from it."""
        with reported_at(node.line):
            found = tensor(array)
            same_type = storage_type(found.dtype) is storage_type(node.dtype)
            if not same_type or not _matches(node.shape, found.shape, sizes):
                known = "".join(
                    f", {size} = {sizes[size]}" for size in node.shape if size in sizes and size.name != "?"
                )
                bounds = "".join(f", {s} within {s.bound}" for s in node.shape if isinstance(s, Var) and s.bound)
                raise InputError(
                    f"{self.name}: '{node.name}' is {node.dtype}{list(node.shape)}{known}{bounds}, "
                    f"but the array is {found.dtype}{list(found.shape)}"
                )
            return tensor(array, node.dtype)

    def _compute(self, values: dict[Tensor, Expr], sizes: dict[Var, int]) -> None:
        for node in self._nodes:
            if node.compute:
                shape = tuple(sizes.get(size) if isinstance(size, Var) else size for size in node.shape)
                with reported_at(node.line):
                    values[node] = node.compute(None if None in shape else shape, *(values[x] for x in node.args))
                _matches(node.shape, values[node].shape, sizes)

    def _store(self, results: list[Expr], arrays: list[HostArray]) -> None:
        """The results of matmul, convolution and pooling are already in memory, and are only copied on the host."""
        pending = []
        for node, result, array in zip(self.schedule.outputs, results, arrays):
            if not node.stored:
                pending.append((result, array))
                continue
            with reported_at(node.line):
                copy_result(result, array)
        if pending:
            with reported_at(self.schedule.outputs[-1].line):
                (roots, out), (_, cores, tile, buffers) = zip(*pending), self.schedule
                evaluate(*roots, out=out, name=self.name, cores=cores, tile=tile, buffers=buffers)


def _matches(declared: Shape, real: tuple[int, ...], sizes: dict[Var, int]) -> bool:
    for size, length in zip(declared, real):
        if isinstance(size, Var):
            low, high = size.bound or (0, None)
            if not low <= length <= (length if high is None else high) or sizes.setdefault(size, length) != length:
                return False
        elif size != length:
            return False
    return len(declared) == len(real)


@call
def build(sch: AutoSchedule | list[AutoSchedule], config_map: BuildConfig | None = None) -> Kernel:
    """`config_map` holds the kernel's "name" and its "tensor_list": the inputs, then the outputs.

    Without a list, the inputs are the placeholders in the order in which they were made.
    """
    config = config_map or {}
    schedule = sch[0] if isinstance(sch, list) and len(sch) == 1 else sch
    if not isinstance(schedule, AutoSchedule):
        need_tensors("build", schedule)
        raise InputError("build takes the result of auto_schedule(outputs)")
    inputs = sorted((node for node in in_order(schedule.outputs) if node.compute is None), key=lambda x: x.serial)
    listed = config.get("tensor_list") or [*inputs, *schedule.outputs]
    tensors = need_tensors(
        "build", *(listed[0] if len(listed) == 1 and isinstance(listed[0], tuple | list) else listed)
    )
    kernel = Kernel(config.get("name", "dsl_kernel"), schedule, tensors)
    if (built := _BUILT.get()) is not None:
        built.append(kernel)
    return kernel


def register_operator(
    op_type: str, pattern: object = None
) -> Callable[[Callable[..., Kernel | None]], Callable[..., Kernel]]:
    """Mark the function that builds an operator. Calling it then returns the kernel that it built."""

    def register(function: Callable[..., Kernel | None]) -> Callable[..., Kernel]:
        @functools.wraps(function)
        def operator(*arguments: object, **keywords: object) -> Kernel:
            built: list[Kernel] = []
            token = _BUILT.set(built)
            try:
                result = function(*arguments, **keywords)
            finally:
                _BUILT.reset(token)
            kernel = built[-1] if built else result
            if kernel is None:
                raise InputError(f"the operator {op_type} built no kernel; end {function.__name__} with dsl.build")
            return kernel

        _BUILDERS[op_type] = operator
        return operator

    return register


def register_op_compute(
    op_type: str, op_mode: str = "dynamic", support_fusion: bool = True
) -> Callable[[Compute], Compute]:
    """Mark the function that describes an operator on tensors, so that others can fuse it into theirs."""

    def register(function: Compute) -> Compute:
        _COMPUTES[op_type] = function
        return function

    return register


def _look_up(functions: Mapping[str, Function], op_type: str) -> Function:
    if op_type not in functions:
        raise InputError(unknown_name("registered operator", op_type, functions))
    return functions[op_type]


def get_operator(op_type: str) -> Callable[..., Kernel]:
    return _look_up(_BUILDERS, op_type)


def get_op_compute(op_type: str) -> Compute:
    return _look_up(_COMPUTES, op_type)


def classify(
    ins: Sequence[TensorDescription], mode: object = None, extra_params: object = None
) -> list[list[TensorDescription]]:
    """One class serves all shapes, since the tiling is chosen at each call."""
    return [list(ins)]


def compute() -> AbstractContextManager[None]:
    """The block that describes one class of shapes."""
    return nullcontext()


def variable_shape(inputs: Sequence[TensorDescription], op_mode: object = None) -> list[Shape]:
    """Return the shape of each input's description. A size of -1 is dynamic, within its entry of "range"."""
    return [
        tuple(
            Var(bound=(bound[0], bound[1]) if bound else None) if isinstance(size, Var) else size
            for size, bound in zip(shape_of(given["shape"]), given.get("range") or [None] * len(given["shape"]))
        )
        for given in inputs
    ]
