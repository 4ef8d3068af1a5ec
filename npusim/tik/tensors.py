"""Tensors, their views, and the instructions that name them."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from npusim.errors import unknown_name
from npusim.isa.dtypes import DataType
from npusim.isa.op import Memory, Pipe
from npusim.tik.scalars import Arithmetic, Expr, Scalar, data_type, number
from npusim.tik.script import Script, Use, not_tik, refuse

_MEMORIES = {
    "global": Memory.GM, "local.UB": Memory.UB, "local.L1": Memory.L1, "local.L0A": Memory.L0A,
    "local.L0B": Memory.L0B, "local.L0C": Memory.L0C, "local.BT": Memory.BIAS,
}  # fmt: skip
scope_gm, scope_ubuf, scope_cbuf, scope_ca, scope_cb, scope_cc, scope_bt = _MEMORIES
scope_cbuf_out = scope_cc


@dataclass(eq=False)
class Buffer:
    """The memory behind a tensor and its views. In a loop with threads it has a copy for each."""

    name: str
    memory: Memory
    dtype: DataType
    size: Any
    copies: int
    copy_in_use: Any
    is_workspace: bool = False
    starts_at_zero: bool = False
    init_value: Any = None


def _dense_strides(shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _shape(shape: Any) -> tuple[Any, ...]:
    if not isinstance(shape, tuple | list) or not shape:
        raise refuse(f"a shape is a tuple or a list, such as (128,), not {shape!r}")
    dims = tuple(map(number, shape))
    if any(not isinstance(dim, Expr) and (not isinstance(dim, int) or dim < 1) for dim in dims):
        raise refuse(f"the sizes in a shape must be whole numbers above zero, but this is {dims}")
    return dims


class Tensor(Arithmetic):
    """An instruction takes a view as the place where it starts, and may run on to the end of the whole tensor."""

    def __init__(self, script: Script, dtype: Any, shape: Any, scope: str, name: str, **options: Any) -> None:
        if scope not in _MEMORIES:
            raise refuse(unknown_name("scope", str(scope), _MEMORIES) + " Use tik.scope_gm, tik.scope_ubuf and so on.")
        self.script, self.scope, self.name, self.kind = script, scope, name, data_type(dtype)
        self.shape = _shape(shape)
        self.strides, self.offset = _dense_strides(self.shape), 0  # in elements of its own type
        buffer = self.buffer = Buffer(name, _MEMORIES[scope], self.kind, self.size, *script.threads[-1], **options)
        script.add(lambda lowering: lowering.allocate(buffer))

    @property
    def dtype(self) -> str:
        return str(self.kind.name)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype!r}, {self.shape}, {self.scope!r}, {self.name!r})"

    def _view(self, **changes: Any) -> "Tensor":
        view = copy.copy(self)
        vars(view).update(changes)
        return view

    def __getitem__(self, index: Any) -> "Tensor":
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

    def __setitem__(self, index: Any, value: Any) -> None:
        self[index].set_as(value)

    def shifted(self, elements: Any) -> "Tensor":
        return self._view(offset=self.offset + elements)

    def flatten(self) -> "Tensor":
        return self._view(shape=(self.size,), strides=(1,))

    def reshape(self, new_shape: Any) -> "Tensor":
        shape = _shape(new_shape)
        if isinstance(self.size, int) and isinstance(math.prod(shape), int) and math.prod(shape) != self.size:
            raise refuse(f"'{self.name}' has {self.size} elements, and cannot take the shape {shape}")
        return self._view(shape=shape, strides=_dense_strides(shape))

    def reinterpret_cast_to(self, dtype: Any) -> "Tensor":
        kind = data_type(dtype)
        offset, last = (n * self.kind.bits // kind.bits for n in (self.offset, self.shape[-1]))
        shape = (*self.shape[:-1], last)
        return self._view(kind=kind, offset=offset, shape=shape, strides=_dense_strides(shape))

    def set_as(self, value: Any) -> None:
        """Write the first element, from a number, an expression or another tensor's element."""
        if isinstance(value, Tensor):
            value = Scalar(self.script, value.dtype, "element", value)
        value, use = number(value), Use(Pipe.S, self.buffer, True)
        self.script.add(lambda lowering: lowering.instruction("set_value", (self, value)), uses=(use,))

    def as_operand(self) -> Scalar:
        if isinstance(self.size, Expr) or self.size != 1:
            raise refuse(f"expected a number, but got the tensor '{self.name}'; index one element, as {self.name}[0]")
        steps = self.script.open[-1]
        before, element = len(steps), Scalar(self.script, self.dtype, "element", self)
        for step in steps[before:]:
            step.reads_operand = True
        return element

    def read_into(self, target: Scalar, offset: Any) -> None:
        view, use = self.shifted(number(offset)), Use(Pipe.S, self.buffer, False)
        self.script.add(
            lambda lowering: lowering.bound(target).store(lowering.instruction("get_value", (view,))[0]),
            uses=(use,),
        )


def tensor(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise not_tik("a TIK tensor", value)
    return value


def record(
    script: Script, pipe: Pipe, name: str, *arguments: Any, writes: Sequence[Any] = (), reads: Sequence[Any] = (),
    span_bytes: Any = None,
) -> None:  # fmt: skip
    """Record an instruction of the table. Tensors and expressions may stand anywhere in `arguments`.

    `span_bytes` is how far a write to global memory reaches.
    """
    operands = [(tensor(t), write) for group, write in ((writes, True), (reads, False)) for t in group]
    barriers, written = script.inserts_barriers, None if span_bytes is None else writes[0]
    script.add(
        lambda lowering: lowering.instruction(name, arguments, barriers, written, span_bytes),
        uses=tuple(Use(pipe, t.buffer, write) for t, write in operands),
    )
