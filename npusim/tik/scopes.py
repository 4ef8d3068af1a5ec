"""TIK's loops, branches, jumps and scopes. The body of a `with` runs once, and is recorded."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from npusim.tik.scalars import Expr, Index, number
from npusim.tik.script import ForRange, Jump, Script, TikStatement, refuse


class ControlCalls:
    def __init__(self) -> None:
        self.script = Script()

    @contextmanager
    def for_range(
        self, begint: int, endt: int, name: str = "i", thread_num: int = 1, thread_type: str = "whole",
        block_num: int = 1, dtype: str = "int32", for_type: str = "serial",
    ) -> Iterator[Expr]:  # fmt: skip
        """A loop. With `block_num` each iteration has a core. With `thread_num` its tensors have so many copies."""
        script, start, stop, index = self.script, number(begint), number(endt), Index(name, dtype)
        if not isinstance(thread_num, int) or not 1 <= thread_num <= 4:
            raise refuse(f"thread_num must be a constant from 1 to 4, not {thread_num!r}")
        if (thread_type, for_type) != ("whole", "serial"):
            raise refuse("for_range is simulated only with thread_type='whole' and for_type='serial'")
        if index.kind.is_float() or index.kind.bits < 8:
            raise refuse(f"the dtype of a for_range must be an integer type, not {dtype}")
        limits = [0, *(bound for bound in (start, stop) if not isinstance(bound, Expr)), np.iinfo(index.dtype).max]
        if limits != sorted(limits):
            raise refuse(f"a for_range of dtype {dtype} needs 0 <= begint <= endt <= {limits[-1]}")
        trips, over_blocks = stop - start, isinstance(block_num, Expr) or block_num != 1
        if over_blocks:
            self._claim_blocks(number(block_num), trips, thread_num)
        repeats = not over_blocks and (isinstance(trips, Expr) or trips > 1)
        statement = script.add()
        statement.loop = ForRange(index, start, stop, thread_num, over_blocks, repeats)
        script.loops.append(statement.loop)
        try:
            with script.into(statement.body):
                yield index
        finally:
            script.loops.pop()

    def _claim_blocks(self, blocks: int, trips: int, threads: int) -> None:
        script = self.script
        if isinstance(script.blocks, Expr) or script.blocks != 1 or len(script.open) > 1:
            raise refuse("a kernel has one for_range with block_num, outside all other 'with' blocks")
        if threads > 1:
            raise refuse("one for_range cannot have both block_num and thread_num; put the threads in a loop inside it")
        if not isinstance(blocks, Expr) and not isinstance(trips, Expr) and blocks != trips:
            raise refuse(f"block_num is {blocks}, but the loop has {trips} iterations; they must be equal")
        script.blocks = blocks

    def tik_break(self) -> None:
        self._jump_in_loop("tik_break")

    def tik_continue(self) -> None:
        self._jump_in_loop("tik_continue")

    def tik_return(self) -> None:
        """End this block of the kernel."""
        self._jump(Jump("tik_return"))

    def _jump_in_loop(self, call: str) -> None:
        if not self.script.loops or self.script.loops[-1].over_blocks:
            raise refuse(f"{call} must be inside a for_range without block_num; tik_return ends a block")
        loop = self.script.loops[-1]
        if loop.threads > 1:
            warnings.warn(f"{call} sets its loop's thread_num to 1, as Huawei's compiler does", stacklevel=3)
            loop.threads = 1
        self._jump(Jump(call, loop))

    def _jump(self, jump: Jump) -> None:
        self.script.add(lambda lowering: lowering.jump(jump))
        self.script.jumps.add(jump)

    def if_scope(self, cond: float) -> AbstractContextManager[None]:
        condition, statement = number(cond) != 0, self.script.add()
        statement.condition = condition
        return self.script.into(statement.body)

    @contextmanager
    def elif_scope(self, cond: float) -> Iterator[None]:
        statements, reads = self.script.open[-1], list[TikStatement]()
        # These belong to the condition, and so run only if it is reached.
        while statements and statements[-1].reads_operand:
            reads.insert(0, statements.pop())
        otherwise = self._open_branch("elif_scope").otherwise
        otherwise += reads
        with self.script.into(otherwise), self.if_scope(cond):
            yield

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        # In a scope of its own, so that an if_scope inside it is not taken for an elif_scope.
        with self.script.into(self._open_branch("else_scope").otherwise), self.new_stmt_scope():
            yield

    def _open_branch(self, name: str) -> TikStatement:
        statements = self.script.open[-1]
        while statements and statements[-1].condition is not None:
            if not statements[-1].otherwise:
                return statements[-1]
            statements = statements[-1].otherwise
        raise refuse(f"{name} must come straight after an if_scope or an elif_scope")

    @contextmanager
    def new_stmt_scope(self, disable_sync: bool = False) -> Iterator[None]:
        """The memory of its tensors is free again after it. `disable_sync` leaves out the barriers within a pipe."""
        script, before = self.script, self.script.inserts_barriers
        script.inserts_barriers = before and not disable_sync
        try:
            with script.into(script.add().body):
                yield
        finally:
            script.inserts_barriers = before
