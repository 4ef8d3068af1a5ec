"""The kernel, and what each kind of core does in a step."""

from typing import NamedTuple

from npusim import asc
from npusim.asc import HardEvent, PipeID, TPosition
from npusim.isa.op import round_up
from npusim.isa.sync import CUBE_AND_VECTORS
from npusim.ops.attention.products import SIDE, Products, Resident
from npusim.ops.attention.softmax import CHUNK, MAX_ROWS, Softmax, rows_in_ub
from npusim.ops.attention.tasks import AttentionProblem, AttentionTiling, KeyStep, QueryTask, walk
from npusim.ops.matmul import Matrix
from npusim.ops.matmul.ring import block_number
from npusim.ops.matmul.rows import convert, is_coupled, read_rows, write_rows
from npusim.ops.stages import Stages, global_tensor, local_buffer, start_kernel
from npusim.ops.strided import signal

_SUMS_ID = 3  # the first event id that no Stages of a vector core has
_SCORES, _WEIGHTS, _PRODUCTS = range(3)  # cross-core flags


class _Ring(NamedTuple):
    """An AI core's lag + 1 slots in global memory. The flags of a later stage prove that a slot is free again."""

    matrix: Matrix
    rows: int

    @staticmethod
    def over(address: asc.GlobalAddress, core: int, tiling: AttentionTiling, pitch: int) -> "_Ring":
        return _Ring(Matrix.over(address, pitch).at(core * (tiling.lag + 1) * tiling.rows, 0), tiling.rows)

    def at(self, step: KeyStep, row: int = 0, column: int = 0) -> Matrix:
        return self.matrix.at(step.slot * self.rows + row, column)


class _CubeCore:
    def __init__(self, products: Products, rings: tuple[_Ring, ...]) -> None:
        self.products, self.rings, self.finish = products, rings, products.finish

    def advance(self) -> None:
        pass

    @asc.jit
    def scores(self, step: KeyStep) -> None:
        for left in range(0, step.columns, SIDE):
            columns = min(SIDE, step.columns - left)
            self.products.scores(step, columns, left)
            self.products.store(self.rings[_SCORES].at(step, 0, left), step.task.rows, columns)
        asc.cross_core_set_flag(_SCORES, CUBE_AND_VECTORS, PipeID.PIPE_FIX)

    @asc.jit
    def values(self, step: KeyStep) -> None:
        size = self.products.tiling.value_size
        asc.cross_core_wait_flag(_WEIGHTS)
        for left in range(0, size, SIDE):
            columns = min(SIDE, size - left)
            self.products.values(step, self.rings[_WEIGHTS].at(step), columns, left)
            self.products.store(self.rings[_PRODUCTS].at(step, 0, left), step.task.rows, columns)
        asc.cross_core_set_flag(_PRODUCTS, CUBE_AND_VECTORS, PipeID.PIPE_FIX)


class _VectorCore:
    def __init__(self, pipe: asc.TPipe, softmax: Softmax, rings: tuple[_Ring, ...], sums: Matrix | None) -> None:
        """`sums` holds a task's sums between its steps, if UB cannot."""
        self.softmax, self.rings, self.advance, self.sums = softmax, rings, softmax.advance, sums
        self.chunks = local_buffer(pipe, TPosition.VECCALC, 2 * CHUNK, asc.float32)
        self.stages = Stages(HardEvent.MTE2_V, 2)

    @asc.jit
    def _share(self, task: QueryTask) -> tuple[int, int]:
        """Return this core's first row and how many it has: whole tokens, unless there is only one."""
        heads, cores = task.heads, asc.get_task_ratio()
        share = asc.ceildiv(heads, cores) if task.tokens == 1 else asc.ceildiv(task.tokens, cores) * heads
        top = asc.get_sub_block_idx() * share
        return top, min(share, task.rows - top)

    @asc.jit
    def scores(self, step: KeyStep) -> None:
        softmax, (top, rows), height = self.softmax, self._share(step.task), CHUNK // step.width // 8 * 8
        asc.cross_core_wait_flag(_SCORES)
        softmax.begin(step)
        for done in range(0, rows, height):
            chunk, size = self.stages.slot(self.chunks, CHUNK), (min(height, rows - done), step.columns, step.width)
            self.stages.acquire()
            read_rows(self._as_sums(chunk), self.rings[_SCORES].at(step, top + done), *size)
            self.stages.commit()
            self._to_floats(chunk, size[0] * step.width)
            weights = softmax.weigh(chunk, step, top, done, size[0])
            self.stages.release()
            write_rows(self.rings[_WEIGHTS].at(step, top + done), weights, *size)
            softmax.outgoing_stages.release()
        asc.cross_core_set_flag(_WEIGHTS, CUBE_AND_VECTORS, PipeID.PIPE_MTE3)
        softmax.end()

    @asc.jit
    def values(self, step: KeyStep) -> None:
        (top, rows), height = self._share(step.task), rows_in_ub(self.softmax.tiling.value_size)
        asc.cross_core_wait_flag(_PRODUCTS)
        if self.sums:
            for done in range(0, rows, height):
                self._accumulate(step, top + done, min(height, rows - done), done)
        elif rows > 0:
            self._accumulate(step, top, rows, 0)

    @asc.jit
    def _accumulate(self, step: KeyStep, top: int, rows: int, done: int) -> None:
        softmax, size = self.softmax, (rows, self.softmax.tiling.value_size, self.softmax.pitch)
        softmax.incoming_stages.acquire()
        read_rows(self._as_sums(softmax.incoming), self.rings[_PRODUCTS].at(step, top), *size)
        if self.sums and not step.first:
            signal(HardEvent.V_MTE2, _SUMS_ID)
            signal(HardEvent.MTE3_MTE2, _SUMS_ID)
            read_rows(softmax.sums, self.sums.at(top, 0), *size)
        softmax.incoming_stages.commit()
        self._to_floats(softmax.incoming, rows * softmax.pitch)
        softmax.accumulate(softmax.incoming, step, rows, done)
        softmax.incoming_stages.release()
        if step.last:
            softmax.write(step.task, top, rows, done)
        elif self.sums:
            signal(HardEvent.V_MTE3, _SUMS_ID)
            write_rows(self.sums.at(top, 0), softmax.sums, *size)
            signal(HardEvent.MTE3_V, _SUMS_ID)

    def _as_sums(self, floats: asc.LocalTensor) -> asc.LocalTensor:
        """Return the tensor in the type in which the cube writes its sums."""
        return floats.reinterpret_cast(asc.int32) if self.softmax.tiling.quantised else floats

    def _to_floats(self, floats: asc.LocalTensor, count: int) -> None:
        if self.softmax.tiling.quantised:
            convert(floats, self._as_sums(floats), count)
            asc.pipe_barrier(PipeID.PIPE_V)

    def finish(self) -> None:
        self.stages.finish()
        self.softmax.finish()


class _CoupledCore:
    """Both units are on one core, so a tile goes from L0C to UB to L1 and never leaves it."""

    def __init__(self, pipe: asc.TPipe, products: Products, softmax: Softmax) -> None:
        self.products, self.softmax, self.advance = products, softmax, softmax.advance
        self.chunk = local_buffer(pipe, TPosition.VECCALC, CHUNK, asc.float32)
        self.weights = local_buffer(pipe, TPosition.A1, MAX_ROWS * SIDE, softmax.outgoing.dtype)
        self.stages = Stages(HardEvent.MTE3_MTE1, 1)

    @asc.jit
    def scores(self, step: KeyStep) -> None:
        softmax, rows = self.softmax, step.task.rows
        self.products.scores(step, step.columns, 0)
        self.products.into_rows(self.chunk, step.width, rows, step.columns)
        softmax.begin(step)
        weights = softmax.weigh(self.chunk, step, 0, 0, rows)
        self.stages.acquire()
        for left in range(0, step.columns, 16):
            strip = asc.DataCopyParams(rows, 1, step.width // 16 - 1, 0)
            asc.data_copy(self.weights[left * round_up(rows, 16) :], weights[left:], strip)
        self.stages.commit()
        softmax.outgoing_stages.release()
        softmax.end()

    @asc.jit
    def values(self, step: KeyStep) -> None:
        softmax, rows = self.softmax, step.task.rows
        for left in range(0, softmax.pitch, SIDE):
            columns = min(SIDE, softmax.pitch - left)
            self.products.values(step, Resident(self.weights, round_up(rows, 16)), columns, left)
            self.products.into_rows(self.chunk[left:], softmax.pitch, rows, columns)
        self.stages.release()
        softmax.accumulate(self.chunk, step, rows)
        if step.last:
            softmax.write(step.task, 0, rows)

    def finish(self) -> None:
        for part in (self.stages, self.products, self.softmax):
            part.finish()


@asc.jit(auto_sync=False)
def attention_kernel(
    q: asc.GlobalAddress, k: asc.GlobalAddress, v: asc.GlobalAddress, out: asc.GlobalAddress,
    log_totals: asc.GlobalAddress | None, mask: asc.GlobalAddress, scores: asc.GlobalAddress,
    weights: asc.GlobalAddress, products: asc.GlobalAddress, sums: asc.GlobalAddress | None,
    block_table: asc.GlobalAddress | None, key_lengths: asc.GlobalAddress | None, problem: AttentionProblem,
    tiling: AttentionTiling,
) -> None:  # fmt: skip
    pipe, core = start_kernel(), block_number()
    lengths = None if key_lengths is None else global_tensor(key_lengths)
    if is_coupled():
        cube = Products(pipe, tiling, problem, q, k, v, block_table)
        softmax = Softmax(pipe, tiling, problem, mask, out, log_totals)
        walk(problem, tiling, core, _CoupledCore(pipe, cube, softmax), lengths)
        return
    rings = (
        _Ring.over(scores, core, tiling, tiling.keys),
        _Ring.over(weights, core, tiling, tiling.keys),
        _Ring.over(products, core, tiling, tiling.value_size),
    )
    if asc.ascend_is_aic():
        walk(problem, tiling, core, _CubeCore(Products(pipe, tiling, problem, q, k, v, block_table), rings), lengths)
    else:
        own_sums = Matrix.over(sums, tiling.value_size).at(core * tiling.rows, 0) if sums else None
        vectors = _VectorCore(pipe, Softmax(pipe, tiling, problem, mask, out, log_totals), rings, own_sums)
        walk(problem, tiling, core, vectors, lengths)
