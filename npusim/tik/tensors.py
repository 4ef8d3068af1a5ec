"""Tensors, their views, and the instructions that name them."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npusim.errors import unknown_name
from npusim.isa.dtypes import DataType
from npusim.isa.op import Memory, Pipe, dense_strides
from npusim.tik.scalars import Expr, Numeric, Scalar, data_type, number
from npusim.tik.script import Declared, ForRange, Script, Use, not_tik, refuse

if TYPE_CHECKING:
    from npusim.tik.lowering import TikLowering

_MEMORIES = {
    "global": Memory.GM, "local.UB": Memory.UB, "local.L1": Memory.L1, "local.L0A": Memory.L0A,
    "local.L0B": Memory.L0B, "local.L0C": Memory.L0C, "local.BT": Memory.BIAS,
}  # fmt: skip
scope_gm, scope_ubuf, scope_cbuf, scope_ca, scope_cb, scope_cc, scope_bt = _MEMORIES
scope_cbuf_out = scope_cc

Subscript = int | slice | tuple[int | slice, ...]


@dataclass(eq=False)
class Buffer(Declared[tuple[int, int]]):
    """The memory behind a tensor and its views, which is bound to its start and end."""

    name: str
    memory: Memory
    dtype: DataType
    size: int
    loops: tuple[ForRange, ...]  # around it; the innermost with threads gives it a copy for each


def _shape(shape: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list) or not shape:
        raise refuse(f"a shape is a tuple or a list, such as (128,), not {shape!r}")
    dims = tuple(map(number, shape))
    if any(not isinstance(dim, Expr) and (not isinstance(dim, int) or dim < 1) for dim in dims):
        raise refuse(f"the sizes in a shape must be whole numbers above zero, but this is {dims}")
    return dims


class Tensor(Numeric):
    """An instruction takes a view as the place where it starts, and may run on to the end of the whole tensor."""

    def __init__(self, script: Script, dtype: str, shape: Sequence[int], scope: str, name: str) -> None:
        if scope not in _MEMORIES:
            raise refuse(unknown_name("scope", str(scope), _MEMORIES) + " Use tik.scope_gm, tik.scope_ubuf and so on.")
        self.script, self.scope, self.name, self.kind = script, scope, name, data_type(dtype)
        self.shape = _shape(shape)
        self.strides, self.offset = dense_strides(self.shape), 0  # in elements of its own type
        self.buffer = Buffer(name, _MEMORIES[scope], self.kind, self.size, tuple(script.loops))
        if scope != scope_gm:
            script.add(lambda lowering: lowering.allocate(self.buffer))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        """Whether its elements are known to lie back to back."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape))
        spread = [(stride, dense) for length, stride, dense in axes if isinstance(length, Expr) or length > 1]
        return all(isinstance(dense, int) and isinstance(stride, int) and stride == dense for stride, dense in spread)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype!r}, {self.shape}, {self.scope!r}, {self.name!r})"

    def _view(self, **changes: int | tuple[int, ...] | DataType) -> "Tensor":
        view = copy.copy(self)
        vars(view).update(changes)
        return view

    def __getitem__(self, index: Subscript) -> "Tensor":
        """A single index or slice counts elements through the flattened tensor."""
        indices, whole = (index, self) if isinstance(index, tuple) else ((index,), self.flatten())
        if len(indices) != len(whole.shape):
            raise refuse(f"'{self.name}' has {len(self.shape)} dimensions; give one index for each, or one in all")
        offset, shape = self.offset, []
        for part, length, stride in zip(indices, whole.shape, whole.strides):
            if isinstance(part, slice) and part.step is not None:
                raise refuse("a slice of a tensor has no step")
            start, stop = (part.start, part.stop) if isinstance(part, slice) else (part, None)
            start = 0 if start is None else number(start)
            if isinstance(start, int) and isinstance(length, int):
                if not -length <= start < length:
                    raise refuse(f"the index {start} is outside '{self.name}', of shape {self.shape}", "out_of_bounds")
                start %= length
            shape.append((length if stop is None else number(stop)) - start if isinstance(part, slice) else 1)
            offset = offset + start * stride
        return self._view(offset=offset, shape=tuple(shape), strides=whole.strides)

    def __setitem__(self, index: Subscript, value: float) -> None:
        self[index].set_as(value)

    def shifted(self, elements: int) -> "Tensor":
        return self._view(offset=self.offset + elements)

    def flatten(self) -> "Tensor":
        return self._view(shape=(self.size,), strides=(1,))

    def reshape(self, new_shape: Sequence[int]) -> "Tensor":
        shape = _shape(new_shape)
        if isinstance(self.size, int) and isinstance(math.prod(shape), int) and math.prod(shape) != self.size:
            raise refuse(f"'{self.name}' has {self.size} elements, and cannot take the shape {shape}")
        return self._view(shape=shape, strides=dense_strides(shape))

    def reinterpret_cast_to(self, dtype: str) -> "Tensor":
        kind = data_type(dtype)
        offset, last = (n * self.kind.bits // kind.bits for n in (self.offset, self.shape[-1]))
        shape = (*self.shape[:-1], last)
        return self._view(kind=kind, offset=offset, shape=shape, strides=dense_strides(shape))

    def set_as(self, value: float) -> None:
        """Write the first element, from a number, an expression or another tensor's element."""
        if isinstance(value, Tensor):
            value = Scalar(self.script, value.dtype, "element", value)
        element = number(value)
        self.script.add(lambda to: to.instruction("set_value", (self, element)), Use(Pipe.S, self.buffer, True))

    def as_expr(self) -> Scalar:
        if isinstance(self.size, Expr) or self.size != 1:
            raise refuse(f"expected a number, but got the tensor '{self.name}'; index one element, as {self.name}[0]")
        statements = self.script.open[-1]
        before, element = len(statements), Scalar(self.script, self.dtype, "element", self)
        for statement in statements[before:]:
            statement.reads_operand = True
        return element

    def read(self, offset: int, script: Script, store: Callable[["TikLowering", float], None]) -> None:
        view = self.shifted(offset)
        script.add(lambda to: store(to, to.instruction("get_value", (view,))[0]), Use(Pipe.S, self.buffer, False))


def tensor(value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise not_tik("a TIK tensor", value)
    return value


def need_memory(call: str, memory: Memory, /, **operands: Tensor) -> None:
    for role, operand in operands.items():
        if tensor(operand).buffer.memory is not memory:
            raise refuse(f"{call} needs {role} in {memory}, not {operand.buffer.memory}")


def record(
    script: Script, pipe: Pipe, name: str, *arguments: object, writes: Sequence[Tensor] = (),
    reads: Sequence[Tensor] = (), span_bytes: int = 0,
) -> None:  # fmt: skip
    """Record an instruction of the table. Tensors and expressions may stand anywhere in `arguments`.

    `span_bytes` is how far a write to global memory reaches.
    """
    uses = [Use(pipe, tensor(t).buffer, write) for group, write in ((writes, True), (reads, False)) for t in group]
    barriers, written = script.inserts_barriers, next((t for t in writes if t.scope == scope_gm), None)
    script.add(lambda lowering: lowering.instruction(name, arguments, barriers, written, span_bytes), *uses)
