"""TIK's loops, branches and scopes. The body of a `with` runs once, and is recorded."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from npusim.tik.scalars import Expr, Index, number
from npusim.tik.script import Script, Step, refuse


class Scopes:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.blocks: Any = 1

    @contextmanager
    def for_range(
        self, begint: Any, endt: Any, name: str = "i", thread_num: int = 1, thread_type: str = "whole",
        block_num: Any = 1, dtype: str = "int32", for_type: str = "serial",
    ) -> Iterator[Expr]:  # fmt: skip
        """A loop. With `block_num` each iteration has a core. With `thread_num` its tensors have so many copies."""
        script, start, stop, index = self.script, number(begint), number(endt), Index(name, dtype)
        if not isinstance(thread_num, int) or thread_num < 1:
            raise refuse(f"thread_num must be a constant of at least 1, not {thread_num!r}")
        if isinstance(block_num, Expr) or block_num != 1:
            self._claim_blocks(number(block_num), stop - start, thread_num)
            scope = script.scope(lambda lowering: lowering.over_blocks(index, start, stop))
        else:
            trips = stop - start
            repeats = isinstance(trips, Expr) or trips > 1
            scope = script.scope(lambda lowering: lowering.loop(index, start, stop), repeats=repeats)
        script.threads.append((thread_num, (index - start) % thread_num) if thread_num > 1 else script.threads[-1])
        try:
            with scope:
                yield index
        finally:
            script.threads.pop()

    def _claim_blocks(self, blocks: Any, trips: Any, threads: int) -> None:
        if isinstance(self.blocks, Expr) or self.blocks != 1 or len(self.script.open) > 1:
            raise refuse("a kernel has one for_range with block_num, outside all other 'with' blocks")
        if threads > 1:
            raise refuse("one for_range cannot have both block_num and thread_num; put the threads in a loop inside it")
        if not isinstance(blocks, Expr) and not isinstance(trips, Expr) and blocks != trips:
            raise refuse(f"block_num is {blocks}, but the loop has {trips} iterations; they must be equal")
        self.blocks = blocks

    def if_scope(self, cond: Any) -> Any:
        condition = number(cond) != 0
        return self.script.scope(lambda lowering: lowering.value(condition), is_branch=True)

    @contextmanager
    def elif_scope(self, cond: Any) -> Iterator[None]:
        steps, reads = self.script.open[-1], list[Step]()
        while steps and steps[-1].reads_operand:  # they belong to the condition, and so run only if it is reached
            reads.insert(0, steps.pop())
        otherwise = self._open_branch("elif_scope").otherwise
        otherwise += reads
        with self.script.into(otherwise), self.if_scope(cond):
            yield

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        # In a scope of its own, so that an if_scope inside it is not taken for an elif_scope.
        with self.script.into(self._open_branch("else_scope").otherwise), self.new_stmt_scope():
            yield

    def _open_branch(self, name: str) -> Step:
        steps = self.script.open[-1]
        while steps and steps[-1].is_branch:
            if not steps[-1].otherwise:
                return steps[-1]
            steps = steps[-1].otherwise
        raise refuse(f"{name} must come straight after an if_scope or an elif_scope")

    @contextmanager
    def new_stmt_scope(self, disable_sync: bool = False) -> Iterator[None]:
        """The memory of its tensors is free again after it. `disable_sync` leaves out the barriers within a pipe."""
        script, before = self.script, self.script.inserts_barriers
        script.inserts_barriers = before and not disable_sync
        try:
            with script.scope(lambda _: nullcontext()):
                yield
        finally:
            script.inserts_barriers = before
