"""The cube's part: queries times keys, and weights times values."""

import dataclasses
from typing import NamedTuple

from npusim import asc
from npusim.asc import HardEvent, TPosition
from npusim.isa.op import round_up
from npusim.ops.attention.tasks import AttentionProblem, AttentionTiling, KeyStep, QueryTask, Strides
from npusim.ops.matmul import BlockMmad, BlockShape, Matrix, Panel
from npusim.ops.matmul.rows import has
from npusim.ops.matmul.tiles import accumulator_of
from npusim.ops.matmul.weights import Slabs
from npusim.ops.stages import global_tensor, local_buffer
from npusim.ops.strided import signal

SIDE = 128  # of a tile in L0
_SHAPE = BlockShape((SIDE, SIDE, 2 * SIDE), (SIDE, SIDE, SIDE), l1_buffers=3, l0c_buffers=2, unit_flag=True)
_PAGED_SHAPE = dataclasses.replace(_SHAPE, l1_tile=(SIDE, SIDE, SIDE))  # no copy of values spans two pages


class Resident(NamedTuple):
    """An operand of BlockMmad that is in L1 already."""

    tensor: asc.LocalTensor
    height: int

    def at(self, _: int, column: int) -> "Resident":
        return self._replace(tensor=self.tensor[column * self.height :])

    def fetch(self, _l1: asc.LocalTensor, _rows: int, depth: int) -> Panel:
        return Panel(self.tensor, self.height, round_up(depth, self.tensor.dtype.per_block))


class Products(BlockMmad):
    """Each product leaves a tile of up to SIDE columns in L0C, for `store` or `into_rows`."""

    def __init__(
        self, pipe: asc.TPipe, tiling: AttentionTiling, problem: AttentionProblem, q: asc.GlobalAddress,
        k: asc.GlobalAddress, v: asc.GlobalAddress, block_table: asc.GlobalAddress | None,
    ) -> None:  # fmt: skip
        super().__init__(pipe, _PAGED_SHAPE if tiling.page_tokens else _SHAPE, q.dtype, accumulator_of(q.dtype))
        self.tiling, self.problem = tiling, problem
        self.block_table = None if block_table is None else global_tensor(block_table)
        self.q = Matrix.over(q, problem.q.token if tiling.heads == 1 else problem.q.head)
        self.k, self.v = Matrix.over(k, problem.k.token), Matrix.over(v, problem.v.token)
        self.strip = q.dtype.per_block
        self.queries = local_buffer(pipe, TPosition.A1, tiling.rows * round_up(tiling.head_size, self.strip), q.dtype)
        self.query_stages = self._stages(HardEvent.MTE2_MTE1, 1, _SHAPE.l1_buffers)

    @asc.jit
    def scores(self, step: KeyStep, columns: int, left: int) -> None:
        """Multiply the task's queries by `columns` of the step's keys, from `left` on."""
        task, rows = step.task, step.task.rows
        if self.tiling.vendor.page_cycles:  # which include the read of the table
            asc.scalar_work(self.tiling.vendor.page_cycles)
        elif self.block_table is not None and not self.tiling.page_tokens:
            self._page(task, (task.first_key + step.start + left) // SIDE)  # paid for, and not followed
        if step.start + left == 0:
            self._fetch_queries(task, rows)
        keys = self._from_key(self.k, self.problem.k, task, step.start + left)
        self.multiply(Resident(self.queries, round_up(rows, 16)), keys.T, rows, columns, self.tiling.head_size)
        if step.start + left + columns == task.keys:
            self.query_stages.release()

    @asc.jit
    def _page(self, task: QueryTask, number: int) -> int:
        assert self.block_table is not None
        return int(self.block_table.get_value(task.sequence * self.problem.table_pitch + number))

    @asc.jit
    def _from_key(self, cache: Matrix, strides: Strides, task: QueryTask, key: int) -> Matrix:
        """Return the task's head of k or v from this key on. In a paged cache it ends with the key's page."""
        if not self.tiling.page_tokens:
            return cache.skip(task.key_offset(strides, self.problem.group)).at(task.first_key + key, 0)
        number, token = divmod(task.first_key + key, self.tiling.page_tokens)
        in_page = task._replace(sequence=self._page(task, number))
        return cache.skip(in_page.key_offset(strides, self.problem.group)).at(token, 0)

    @asc.jit
    def _fetch_queries(self, task: QueryTask, rows: int) -> None:
        heads, size, strides = self.tiling.heads, self.tiling.head_size, self.problem.q
        queries = self.q.skip(task.query_offset(strides))
        self.query_stages.acquire()
        if heads == 1:
            queries.fetch(self.queries, rows, size)
        else:
            one_token = asc.Nd2NzParams(1, heads, size, 0, queries.pitch, round_up(rows, 16), 1, 0)
            for token in range(task.tokens):
                target = self.queries[token * heads * self.strip :]
                asc.data_copy(target, queries.tensor[token * strides.token :], one_token)
        self.query_stages.commit()

    def values(self, step: KeyStep, weights: Matrix | Resident, columns: int, left: int) -> None:
        """Multiply the step's weights by `columns` of its values, from `left` on."""

        def from_key(start: int, _depth: int = 0) -> Matrix:
            return self._from_key(self.v, self.problem.v, step.task, step.start + start).at(0, left)

        values = Slabs(from_key, lambda: None, False) if self.tiling.page_tokens else from_key(0)
        self.multiply(weights, values, step.task.rows, columns, step.columns)

    @asc.jit
    def into_rows(self, ub: asc.LocalTensor, pitch: int, rows: int, columns: int) -> None:
        """Move the tile to UB, on a core that has both units."""
        height, strips = round_up(rows, 16), asc.ceildiv(columns, 16)
        if has("fixpipe"):
            signal(HardEvent.V_FIX, 0)
            self._fixpipe(ub, self._sums(0), asc.FixpipeParamsV220(16 * strips, rows, height, pitch), None, False)
            self.l0c.release(notify=False)  # the unit flag guards L0C
            signal(HardEvent.FIX_V, 0)
            return
        self.l0c.commit()
        matrix_mode = asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX)
        asc.data_copy(self.drain.nz, self._sums(0), asc.DataCopyParams(1, height * strips // 16), matrix_mode)
        self.l0c.release()
        asc.pipe_barrier(asc.PipeID.PIPE_V)
        for strip in range(strips):
            where = asc.DataCopyParams(rows, 2, 0, pitch // 8 - 2)
            asc.data_copy(ub[strip * 16 :], self.drain.nz[strip * 16 * height :], where)
        asc.pipe_barrier(asc.PipeID.PIPE_V)
