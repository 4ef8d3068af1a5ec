"""Turns a recorded script into a program for one chip: it lays out the buffers and places the flags."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from npusim.errors import Fault, KernelError
from npusim.ir.builder import Builder
from npusim.ir.values import Scope, Value
from npusim.isa import op, queues
from npusim.isa.dtypes import int64
from npusim.isa.ledger import Ordering
from npusim.isa.op import Memory
from npusim.isa.operands import Structure
from npusim.tik import releases
from npusim.tik.scalars import Expr
from npusim.tik.script import Step
from npusim.tik.tensors import Buffer, Tensor

_FAR = 2**56  # beyond every address


class Lowering:
    def __init__(self, builder: Builder, arrays: Sequence[Buffer] = ()) -> None:
        self.builder = builder
        self._bound: dict[Any, Any] = {buffer: builder.array() for buffer in arrays}
        self._arrays = arrays
        self._tops: dict[Memory, Any] = {}

    def kernel(self, steps: list[Step]) -> None:
        uses = [use for step, _ in releases.leaves(steps) for use in step.uses]
        self._pipes, self._releases = frozenset(use.pipe for use in uses), releases.plan(steps)
        if not self.builder.chip.coupled:
            self._check_one_kind_of_core(steps)
        # For each array, the least start and the greatest end of the writes that may still be in flight.
        self._written = {
            buffer: [self.builder.variable(int64, far) for far in (_FAR, -_FAR)] for buffer in self._arrays
        }
        line = self.builder.line
        self._steps(steps)
        self.builder.line = line
        self.builder.call("settle_flags")

    def _check_one_kind_of_core(self, steps: list[Step]) -> None:
        lines = {
            use.buffer.memory is Memory.UB: step.line
            for step, _ in reversed(list(releases.leaves(steps)))
            for use in step.uses
            if use.buffer.memory is not Memory.GM
        }
        if len(lines) > 1:
            message = (
                f"on the {self.builder.chip.name}, UB and the cube's buffers are on different cores, "
                "and a TIK kernel runs on one kind; split it in two"
            )
            raise KernelError([Fault("unsupported", message).at(*lines.values())])

    def _steps(self, steps: list[Step]) -> None:
        builder, tops, bound = self.builder, dict(self._tops), dict(self._bound)
        for step in steps:
            builder.line = step.line
            if step.is_branch:
                self._branch(step)
            elif step.body is None:
                step.lower(self)
            else:
                with step.lower(self):
                    self._steps(step.body)
                    builder.line = step.line
            for source, target in self._releases.get(step, ()):
                builder.call("release_buffers", source, target)
        self._tops, self._bound = tops, bound

    def _branch(self, step: Step) -> None:
        condition, sides = step.lower(self), (step.body or [], step.otherwise)
        if isinstance(condition, int | float):
            self._steps(sides[not condition])
            return
        blocks: list[Scope] = []
        for side in sides:
            with self.builder.inside() as block:
                self._steps(side)
            blocks.append(block)
        self.builder.add_if(condition, blocks[0], blocks[1], step.line)

    @contextmanager
    def loop(self, index: Expr, *bounds: Any) -> Iterator[None]:
        with self.builder.range(*self.value(bounds)) as value:
            self.bind(index, value)
            yield
        del self._bound[index]

    @contextmanager
    def over_blocks(self, index: Expr, start: Any, stop: Any) -> Iterator[None]:
        first, last = self.value((start, stop))
        self.bind(index, first + self.builder.block_index)
        constant = isinstance(first, int) and isinstance(last, int)
        with nullcontext() if constant else self.builder.branch(self.bound(index) < last):
            yield
        del self._bound[index]

    # Names

    def bind(self, name: Any, value: Any) -> None:
        self._bound[name] = value

    def bound(self, name: Any) -> Any:
        if name not in self._bound:
            raise Fault(
                "unsupported",
                f"'{name.name}' does not exist here: it belongs to a 'with' block that has ended or to another Tik, "
                "or is missing from the inputs and outputs of BuildCCE",
            )
        return self._bound[name]

    def value(self, node: Any) -> Any:
        if isinstance(node, Expr):
            return node.evaluate(self)
        if isinstance(node, Tensor):
            return self._operand(node)
        if isinstance(node, Structure):
            return dataclasses.replace(node, **{name: self.value(field) for name, field in vars(node).items()})
        if isinstance(node, tuple):
            return getattr(node, "_make", tuple)(map(self.value, node))
        return node.item() if isinstance(node, np.generic) else node

    # Memory

    def allocate(self, buffer: Buffer) -> None:
        """Buffers form a stack, so that a 'with' block's memory is used again after it."""
        if buffer.memory is Memory.GM:
            return
        size = op.round_up(buffer.dtype.bytes(self.value(buffer.size)), op.BLOCK_BYTES)
        pitch, top = op.round_up(size, queues.buffer_alignment(buffer.memory)), self._tops.get(buffer.memory, 0)
        needed = self._tops[buffer.memory] = top + buffer.copies * pitch
        available = self.builder.chip.buffer_bytes(buffer.memory)
        if isinstance(needed, int) and needed > available:
            raise Fault(
                "capacity",
                f"{buffer.memory} overflows: {needed} bytes needed, {available} available. "
                f"{top} are taken and '{buffer.name}' asks for {buffer.copies} x {size}",
            )
        base = top + self.value(buffer.copy_in_use) * pitch
        self.bind(buffer, (base, base + size))

    def _address(self, view: Tensor) -> Any:
        base = 0 if view.buffer.memory is Memory.GM else self.bound(view.buffer)[0]
        return self.builder.advance(base, self.value(view.offset), view.kind)

    def _operand(self, view: Tensor) -> op.Tensor:
        place = self.bound(view.buffer)
        base, end = (place, place + 1) if view.buffer.memory is Memory.GM else place
        return op.Tensor(view.buffer.memory, view.kind, self._address(view), base, end)

    # Instructions

    def instruction(
        self, name: str, arguments: tuple[Any, ...], barriers: bool = True, written: Tensor | None = None,
        span_bytes: Any = 0,
    ) -> list[Value]:  # fmt: skip
        """`written` is where a write to global memory starts, and `span_bytes` how far it reaches."""
        operands = self.value(arguments)
        overwrites = written is not None and self._overwrites(written, span_bytes)
        return self.builder.issue(name, operands, {}, Ordering(self._pipes, barriers, overwrites))

    def _overwrites(self, written: Tensor, span_bytes: Any) -> Any:
        """Whether a write may meet those since the last barrier. A compiler decides that, so it takes no time."""
        builder, free = self.builder, functools.partial(self.builder.binary, cost="free")
        start = builder.cast(self._address(written), int64)
        end = free("add", start, self.value(span_bytes))
        low, high = self._written[written.buffer]
        old_low, old_high = low.load(), high.load()
        meets = free("and", free("gt", old_high, start), free("gt", end, old_low))
        low.store(builder.choose(meets, start, free("min", old_low, start), "free"))
        high.store(builder.choose(meets, end, free("max", old_high, end), "free"))
        return meets
