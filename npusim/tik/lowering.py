"""Turns a recorded script into a program for one chip: it lays out the buffers and places the flags."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from npusim.errors import Fault, KernelError
from npusim.ir.builder import Builder
from npusim.ir.statements import Block
from npusim.isa import op, queues
from npusim.isa.dtypes import int32, int64
from npusim.isa.op import Memory
from npusim.tik import flags, releases
from npusim.tik.scalars import Expr
from npusim.tik.script import Step
from npusim.tik.tensors import Buffer, Tensor

_FAR = 2**56  # beyond every address


def _overlaps(a: Any, b: Any) -> Any:
    return np.int32((a > 0) & (b > 0)) if np.ndim(a) or np.ndim(b) else int(a > 0 and b > 0)


def _least(a: Any, b: Any) -> Any:
    return np.minimum(a, b) if np.ndim(a) or np.ndim(b) else min(a, b)


def _difference(a: Any, b: Any) -> Any:
    return a - b


def _forgotten(bound: Any, forget: Any) -> Any:
    return np.where(forget, _FAR, bound) if np.ndim(forget) else _FAR if forget else bound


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
        # For each array, the least start and the least negated end of the writes that may still be in flight.
        self._written = {buffer: [self.builder.variable(int64, _FAR) for _ in "ab"] for buffer in self._arrays}
        line = self.builder.line
        self._steps(steps)
        self.builder.line = line
        self.builder.call(flags.settle)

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
                builder.call(flags.release, source, target)
        self._tops, self._bound = tops, bound

    def _branch(self, step: Step) -> None:
        condition, sides = step.lower(self), (step.body or [], step.otherwise)
        if isinstance(condition, int | float):
            self._steps(sides[not condition])
            return
        blocks: list[Block] = []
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

    def _operand(self, view: Tensor, address: Any = None) -> op.Tensor:
        place = self.bound(view.buffer)
        if view.buffer.memory is Memory.GM:
            return op.Tensor(Memory.GM, view.kind, 0, place, place + 1)
        return op.Tensor(view.buffer.memory, view.kind, self._address(view) if address is None else address, *place)

    # Instructions

    def element(self, instruction: Callable[..., Any], view: Tensor, data: Sequence[Any] = (), **result: Any) -> Any:
        self.builder.scalar_accesses = True
        return self.builder.call(
            flags.synced, self._pipes, True, False, instruction, self._operand(view, 0),
            address=self._address(view), data=self.value(tuple(data)), **result,
        )  # fmt: skip

    def instruction(
        self, instruction: Callable[..., Any], arguments: tuple[Any, ...], outside: Tensor | None, data: Sequence[Any],
        span_bytes: Any, barriers: bool,
    ) -> None:  # fmt: skip
        operands, address, overwrites = self.value(arguments), outside and self._address(outside), False
        if outside and span_bytes is not None:
            overwrites = self._overwrites(outside.buffer, address, span_bytes)
        head = flags.synced, self._pipes, barriers, overwrites, instruction
        self.builder.call(*head, *operands, address=address, data=self.value(tuple(data)))

    def _overwrites(self, buffer: Buffer, address: Any, span_bytes: Any) -> Any:
        """Whether a write may meet those since the last barrier. A compiler decides that, so it takes no time."""

        def free(function: Any, a: Any, b: Any, dtype: Any = int64) -> Any:
            return self.builder._compute(function, (a, b), dtype, "free", "other")

        negated_end = free(_difference, free(_difference, 0, address), self.builder.cast(self.value(span_bytes), int64))
        low, negated_high = (variable.load() for variable in self._written[buffer])
        below_high = free(_difference, free(_difference, 0, negated_high), address)
        above_low = free(_difference, free(_difference, 0, negated_end), low)
        meets = free(_overlaps, below_high, above_low, int32)
        for variable, old, new in zip(self._written[buffer], (low, negated_high), (address, negated_end)):
            variable.store(free(_least, free(_forgotten, old, meets), new))
        return meets
