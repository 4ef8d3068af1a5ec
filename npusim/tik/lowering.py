"""Turns a recorded script into a program for one chip: it lays out the buffers and places the flags."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import cast

from npusim.errors import Fault, KernelError
from npusim.ir.builder import Builder
from npusim.ir.program import Opcode
from npusim.ir.values import Scope, Value
from npusim.isa import op, queues
from npusim.isa.dtypes import int64
from npusim.isa.ledger import Ordering
from npusim.isa.op import Memory, Pipe
from npusim.isa.operands import Structure
from npusim.tik import releases
from npusim.tik.scalars import Expr, Number
from npusim.tik.script import Declared, ForRange, Jump, Lowered, Script, TikStatement
from npusim.tik.tensors import Buffer, Tensor

_FAR = 2**56  # beyond every address


class TikLowering:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.tops: dict[Memory, int] = {}  # the first free byte of each memory
        self._bound: dict[int, object] = {}  # by the id of what was declared
        self._labels: dict[Jump, int] = {}

    def kernel(self, script: Script, statements: list[TikStatement], arrays: Sequence[Buffer]) -> None:
        builder, line = self.builder, self.builder.line
        uses = [(use, statement.line) for statement, _ in releases.leaves(statements) for use in statement.uses]
        first_lines = {
            use.buffer.memory is Memory.UB: at for use, at in uses[::-1] if use.buffer.memory is not Memory.GM
        }
        if len(first_lines) > 1 and not builder.chip.coupled:
            message = (
                f"on the {builder.chip.name}, UB and the cube's buffers are on different cores, "
                "and a TIK kernel runs on one kind; split it in two"
            )
            raise KernelError([Fault("unsupported", message).at(*first_lines.values())])
        self.pipes = frozenset([use.pipe for use, _ in uses] + [Pipe.S] * script.calls_adv)
        self._releases, self._jumps = releases.plan(statements), script.jumps
        for buffer in arrays:
            array = builder.array()
            self.bind(buffer, (array, array + 1))
        # For each array, the least start and the greatest end of the writes that may still be in flight.
        self._written = {buffer: [builder.variable(int64, far) for far in (_FAR, -_FAR)] for buffer in arrays}
        with self._left_by(Jump("tik_return")):
            self._block(statements)
        builder.line = line
        builder.call("settle_flags")

    def _block(self, statements: list[TikStatement]) -> None:
        builder, tops, bound = self.builder, dict(self.tops), dict(self._bound)
        for statement in statements:
            builder.line = statement.line
            if statement.lower:
                statement.lower(self)
            elif statement.condition is not None:
                self._branch(statement, self.value(statement.condition))
            else:
                with self._loop(statement.loop) if statement.loop else nullcontext():
                    self._block(statement.body)
                    builder.line = statement.line
            for source, target in self._releases.get(statement, ()):
                builder.call("release_buffers", source, target)
        self.tops, self._bound = tops, bound

    def _branch(self, statement: TikStatement, condition: int) -> None:
        sides = statement.body, statement.otherwise
        if not isinstance(condition, Value):
            self._block(sides[not condition])
            return
        blocks: list[Scope] = []
        for side in sides:
            with self.builder.inside() as block:
                self._block(side)
            blocks.append(block)
        self.builder.add_if(condition, blocks[0], blocks[1], statement.line)

    @contextmanager
    def _loop(self, loop: ForRange) -> Iterator[None]:
        builder, kind = self.builder, loop.index.kind
        start, stop = self.value(loop.start), self.value(loop.stop)
        indices = self._own_block(start, stop) if loop.over_blocks else builder.range(start, stop)
        with self._left_by(Jump("tik_break", loop)), indices as index:
            # A compiler counts in the loop's type from the start, so the cast takes no time.
            self.bind(loop.index, index if index.dtype is kind else builder.compute(Opcode.CAST, kind, [index], "free"))
            with self._left_by(Jump("tik_continue", loop)):
                yield
        del self._bound[id(loop.index)]

    @contextmanager
    def _own_block(self, start: int, stop: int) -> Iterator[Value]:
        index = cast(Value, start + self.builder.block_index)
        may_be_surplus = isinstance(start, Value) or isinstance(stop, Value)
        with self.builder.branch(index < stop) if may_be_surplus else nullcontext():
            yield index

    @contextmanager
    def _left_by(self, jump: Jump) -> Iterator[None]:
        """Open the region that a jump leaves, if the kernel has that jump."""
        with self.builder.region() if jump in self._jumps else nullcontext(0) as self._labels[jump]:
            yield

    def jump(self, jump: Jump) -> None:
        """A flag that the jump skips is set later, by the ledger, when an instruction needs it."""
        self.builder.leave(self._labels[jump])

    # Names

    def bind(self, declared: Declared[Lowered], lowered: Lowered) -> None:
        self._bound[id(declared)] = lowered

    def bound(self, declared: Declared[Lowered]) -> Lowered:
        if id(declared) not in self._bound:
            raise Fault(
                "unsupported",
                f"'{declared.name}' does not exist here: it belongs to a 'with' block that has ended or to another "
                "Tik, or is missing from the inputs and outputs of BuildCCE",
            )
        return cast(Lowered, self._bound[id(declared)])

    def value(self, number: Number) -> Number:
        return cast(Number, number.evaluate(self)) if isinstance(number, Expr) else number

    def operand(self, node: object) -> object:
        if isinstance(node, Tensor):
            return op.Tensor(node.buffer.memory, node.kind, self.address(node), *self.bound(node.buffer))
        if isinstance(node, Structure):
            return dataclasses.replace(node, **{name: self.operand(field) for name, field in vars(node).items()})
        if isinstance(node, tuple):
            return tuple(map(self.operand, node))
        return self.value(node) if isinstance(node, Expr) else node

    # Memory

    def allocate(self, buffer: Buffer) -> None:
        """Buffers form a stack, so that a 'with' block's memory is used again after it."""
        loop = next((loop for loop in reversed(buffer.loops) if loop.threads > 1), None)
        copies, copy_in_use = (loop.threads, (loop.index - loop.start) % loop.threads) if loop else (1, 0)
        size = op.round_up(buffer.dtype.bytes(self.value(buffer.size)), op.BLOCK_BYTES)
        pitch, top = op.round_up(size, queues.buffer_alignment(buffer.memory)), self.tops.get(buffer.memory, 0)
        needed = self.tops[buffer.memory] = top + copies * pitch
        available = self.builder.chip.buffer_bytes(buffer.memory)
        if not isinstance(needed, Value) and needed > available:
            raise Fault(
                "capacity",
                f"{buffer.memory} overflows: {needed} bytes needed, {available} available. "
                f"{top} are taken and '{buffer.name}' asks for {copies} x {size}",
            )
        base = top + self.value(copy_in_use) * pitch
        self.bind(buffer, (base, base + size))

    def address(self, view: Tensor) -> int:
        base = 0 if view.buffer.memory is Memory.GM else self.bound(view.buffer)[0]
        return self.builder.advance(base, self.value(view.offset), view.kind)

    # Instructions

    def instruction(
        self, name: str, arguments: Sequence[object], barriers: bool = True, written: Tensor | None = None,
        span_bytes: int = 0,
    ) -> list[Value]:  # fmt: skip
        """`written` is where a write to global memory starts, and `span_bytes` how far it reaches."""
        operands = [*map(self.operand, arguments)]
        overwrites = written is not None and self._overwrites(written, span_bytes)
        return self.builder.issue(name, operands, {}, Ordering(self.pipes, barriers, overwrites))

    def _overwrites(self, written: Tensor, span_bytes: int) -> bool:
        """Whether a write may meet those since the last barrier. A compiler decides that, so it takes no time."""
        builder, free = self.builder, functools.partial(self.builder.binary, cost="free")
        start = builder.cast(self.address(written), int64)
        end = free("add", start, self.value(span_bytes))
        low, high = self._written[written.buffer]
        old_low, old_high = low.load(), high.load()
        meets = free("and", free("gt", old_high, start), free("gt", end, old_low))
        low.store(builder.choose(meets, start, free("min", old_low, start), "free"))
        high.store(builder.choose(meets, end, free("max", old_high, end), "free"))
        return cast(bool, meets)
