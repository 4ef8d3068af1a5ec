"""Calls from a TIK kernel into Ascend C's high-level API."""

import inspect
from collections.abc import Callable

from npusim.asc.tensors import LocalTensor, ShapeInfo
from npusim.ir.program import Block, Call, with_blocks
from npusim.isa.dtypes import uint8
from npusim.isa.enums import TPosition
from npusim.isa.ledger import Ordering
from npusim.isa.op import Memory, Pipe
from npusim.tik.lowering import TikLowering
from npusim.tik.scopes import ControlCalls
from npusim.tik.script import Use, refuse
from npusim.tik.tensors import Tensor, need_memory


class AdvCalls(ControlCalls):
    def call_adv(self, function: Callable[..., object], *arguments: object, **keywords: object) -> None:
        """Run a function of asc.adv on UB tensors. Huawei's TIK has no such call."""
        if not callable(function) or "temp_buffer" not in inspect.signature(function).parameters:
            raise refuse("call_adv takes a function of asc.adv that has a temp_buffer, such as asc.adv.softmax")
        try:
            given = inspect.signature(function).bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise refuse(f"call_adv: {error}") from None
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
        need_memory("call_adv", Memory.UB, **tensors)
        for name, tensor in tensors.items():
            if not tensor.is_contiguous:
                raise refuse(
                    f"call_adv: {name} is a slice with gaps between its rows; copy it into a tensor of its own"
                )
        self.script.calls_adv = True
        uses = (Use(Pipe.V, tensor.buffer, not name.startswith("src")) for name, tensor in tensors.items())
        self.script.add(lambda lowering: _lower(lowering, function, given), *uses)


def _lower(lowering: TikLowering, function: Callable[..., object], given: dict[str, object]) -> None:
    builder, ub_bytes = lowering.builder, lowering.builder.chip.buffer_bytes(Memory.UB)
    arguments = {n: _local(lowering, v) if isinstance(v, Tensor) else lowering.operand(v) for n, v in given.items()}
    if arguments.get("temp_buffer") is None:
        arguments["temp_buffer"] = LocalTensor.over(uint8, TPosition.VECCALC, lowering.tops.get(Memory.UB, 0), ub_bytes)
    statements, first = builder.scope.statements, len(builder.scope.statements)
    # All of UB counts as taken, or a function whose temp_buffer is too small would write over TIK's tensors.
    builder.program.automatic_ub_bytes = ub_bytes
    function(**arguments)
    builder.program.automatic_ub_bytes = 0

    def ordered(block: Block) -> Block:
        ordering = Ordering(lowering.pipes, barriers=True, overwrites=False)
        return [s._replace(ordering=ordering) if isinstance(s, Call) else with_blocks(s, ordered) for s in block]

    statements[first:] = ordered(statements[first:])


def _local(lowering: TikLowering, view: Tensor) -> LocalTensor:
    tensor = LocalTensor.over(view.kind, TPosition.VECCALC, *lowering.bound(view.buffer))[lowering.value(view.offset) :]
    tensor.set_size(lowering.value(view.size))
    tensor.set_shape_info(ShapeInfo([*map(lowering.value, view.shape)]))
    return tensor
