"""The kernel layer: the loop over tiles, and who does what on split and on coupled cores."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from npusim import asc
from npusim.asc import GlobalAddress, PipeID
from npusim.isa.op import round_up
from npusim.ops.matmul.block import BlockMmad
from npusim.ops.matmul.epilogue import Epilogue, Terms
from npusim.ops.matmul.order import Grid, GroupList, TileTask
from npusim.ops.matmul.ring import Ring, block_number, own_rows
from npusim.ops.matmul.rows import CHUNK_ELEMENTS, RowWriter, UbDrain, chunk_rows, has, is_coupled
from npusim.ops.matmul.tiles import Matrix
from npusim.ops.matmul.tiling import MatmulTiling
from npusim.ops.matmul.weights import Slabs, Widener, slab_shape
from npusim.ops.stages import global_tensor, local_buffer, start_kernel
from npusim.ops.strided import as_int64, signal

_WEIGHT_FLAG = 2  # the ring of results has the cross-core flags 0 and 1


@dataclass(frozen=True)
class OperandLayout:
    """How an operand is stored. Item i of the batch is matrix sum(i // divisor % size * step) over `batch`."""

    transposed: bool = False
    nz: bool = False
    batch: tuple[tuple[int, int, int], ...] = ()


@dataclass(frozen=True)
class MatmulPlan:
    """All that the kernel is instantiated by.

    `finish` says where sums become results: on the way out of L0C ("direct"), in an Epilogue for each tile, or in
    one that follows all parts of a split K.
    """

    tiling: MatmulTiling
    a: OperandLayout
    b: OperandLayout
    c: OperandLayout
    finish: Literal["direct", "epilogue", "split"] = "direct"
    activation: str | None = None
    groups: tuple[int, ...] = ()  # with a list in global memory, only their count matters
    hf32: bool = False
    padded: bool = False  # whether the padding of C's rows is written too


class MatmulSizes(asc.Struct):
    items, m, n, k, split_depth = (asc.Field(asc.int32) for _ in range(5))
    a_pitch, b_pitch, c_pitch, a_size, b_size, c_size = (asc.Field(asc.int64) for _ in range(6))


class TaskOperands:
    """Finds the operands of a task."""

    def __init__(
        self,
        plan: MatmulPlan,
        sizes: MatmulSizes,
        matrices: Sequence[GlobalAddress],
        terms: Sequence[GlobalAddress | None],
        group_list: GlobalAddress | None,
    ) -> None:
        """`matrices` are A, B, C, and where the cube leaves its sums."""
        self.plan, self.sizes, self.sums, tiling = plan, sizes, matrices[3], plan.tiling
        layouts, pitches = (plan.a, plan.b, plan.c), (sizes.a_pitch, sizes.b_pitch, sizes.c_pitch)
        self.a, self.b, self.c = (
            Matrix.over(address, pitch, layout.transposed, layout.nz)
            for address, pitch, layout in zip(matrices, pitches, layouts)
        )
        self.c = self.c._replace(result=True)
        lengths = (sizes.n, sizes.m, sizes.n, as_int64(sizes.n))
        self.terms = Terms(*(Matrix.over(term, pitch) if term else None for term, pitch in zip(terms, lengths)))
        groups = GroupList(global_tensor(group_list), len(plan.groups)) if group_list else plan.groups
        self.grid = Grid(
            sizes.items if plan.c.batch else 1, sizes.m, sizes.n, tiling.shape.l1_tile[:2], tiling.split_k,
            tiling.band, tiling.direction, tiling.strip, groups, tiling.partition,
        )  # fmt: skip

    @staticmethod
    def _item(matrix: Matrix, layout: OperandLayout, size: int, task: TileTask) -> Matrix:
        index = sum(task.item // divisor % count * step for divisor, count, step in layout.batch)
        return matrix.skip(index * size) if layout.batch else matrix

    @asc.jit
    def depth(self, task: TileTask) -> tuple[int, int]:
        """Return where the task's part of K starts, and its length."""
        if self.grid.splits == 1:
            return 0, self.sizes.k
        start = task.split * self.sizes.split_depth
        return start, min(self.sizes.split_depth, self.sizes.k - start)

    def a_of(self, task: TileTask, start: int) -> Matrix:
        return self._item(self.a, self.plan.a, self.sizes.a_size, task).at(task.top, start)

    def b_of(self, task: TileTask, start: int) -> Matrix:
        return self._item(self.b, self.plan.b, self.sizes.b_size, task).at(start, task.left)

    def c_of(self, task: TileTask) -> Matrix:
        return self._item(self.c, self.plan.c, self.sizes.c_size, task).at(task.top, task.left)

    def row_of(self, task: TileTask) -> int:
        """The task's first row, counted over the whole batch."""
        return task.item * self.sizes.m + task.top if self.plan.c.batch else task.top

    def terms_of(self, task: TileTask) -> Terms:
        return self.terms.at(self.row_of(task), task.left, task.item if self.plan.groups else 0)

    def channels_of(self, address: GlobalAddress | None, task: TileTask) -> Matrix | None:
        """The task's part of a vector that has a value for each column, and for each group."""
        row = task.item if self.plan.groups else 0
        return Matrix.over(address, self.sizes.n).at(row, task.left) if address else None

    def parts_of(self, task: TileTask) -> tuple[Matrix, int]:
        """Return where a split K's sums go, and how far apart its parts are."""
        pitch = as_int64(round_up(self.sizes.n, 16))
        stride = pitch * self.sizes.m * self.sizes.items if self.plan.tiling.kept_parts > 1 else 0
        return Matrix.over(self.sums + task.split * stride, pitch).at(self.row_of(task), task.left), stride


class WeightFeed:
    """One side of the hand-over of widened weights, or both on a coupled core."""

    def __init__(
        self, pipe: asc.TPipe, operands: TaskOperands, memory: GlobalAddress, scale: GlobalAddress | None,
        offset: GlobalAddress | None, on_cube: bool,
    ) -> None:  # fmt: skip
        plan, shape = operands.plan, operands.plan.tiling.shape
        self.operands, self.vectors, self.depth = operands, (scale, offset), shape.l1_tile[2]
        slab = slab_shape(shape.l1_tile[1], self.depth, plan.b.transposed)
        if has("cross_core_flags"):
            mover = PipeID.PIPE_MTE2 if on_cube else PipeID.PIPE_MTE3
            self.ring = Ring(memory, slab, plan.tiling.slots, mover, not on_cube, _WEIGHT_FLAG)
        else:
            self.slab = Matrix.over(memory + block_number() * (slab[0] * slab[1]), slab[1])
        if not (on_cube and has("cross_core_flags")):
            self.widener = Widener(pipe, slab, memory.dtype, plan.finish != "direct")

    def operand(self, task: TileTask, first: int) -> Slabs:
        transposed = self.operands.plan.b.transposed
        if has("cross_core_flags"):
            return Slabs(lambda *_: self.ring.acquire(), self.ring.release, transposed)
        return Slabs(lambda start, depth: self._widen_here(task, first + start, depth), lambda: None, transposed)

    def _widen_here(self, task: TileTask, start: int, depth: int) -> Matrix:
        self._widen(self.slab, task, start, depth)
        signal(asc.HardEvent.MTE3_MTE2, 0)
        return self.slab

    def _widen(self, slab: Matrix, task: TileTask, start: int, depth: int) -> None:
        rows, length = (task.columns, depth) if self.operands.plan.b.transposed else (depth, task.columns)
        scale, offset = (self.operands.channels_of(address, task) for address in self.vectors)
        self.widener.widen(slab, self.operands.b_of(task, start), scale, offset, own_rows(rows), length)

    @asc.jit
    def produce(self, task: TileTask) -> None:
        first, k = self.operands.depth(task)
        for start in range(0, k, self.depth):
            self._widen(self.ring.acquire(), task, first + start, min(self.depth, k - start))
            self.ring.release()


def _place_in_line(partition: tuple[int, int, int]) -> int:
    """The core's number along the longer side of the partition, among those that share an operand."""
    _, rows, columns = partition
    return asc.get_block_idx() // columns % rows if rows > columns else asc.get_block_idx() % columns


class CubeSide:
    def __init__(
        self, pipe: asc.TPipe, operands: TaskOperands, bias: GlobalAddress | None, words: GlobalAddress | None,
        weights: WeightFeed | None,
    ) -> None:  # fmt: skip
        plan, shape = operands.plan, operands.plan.tiling.shape
        self.operands, self.vectors, self.weights = operands, (bias, words), weights
        in_core = plan.finish == "epilogue" and is_coupled()
        dtypes = operands.a.tensor.dtype, (operands.sums if plan.finish == "split" else operands.c.tensor).dtype
        self.block = BlockMmad(pipe, shape, *dtypes, bias.dtype if bias else None, bool(words), in_core)
        self.shift = _place_in_line(plan.tiling.partition) if plan.tiling.partition and plan.tiling.staggered else None
        self.ring: Ring | None = None
        self.epilogue: Epilogue | None = None
        if in_core:
            height = UbDrain.rows_at_once(shape.l0_tile[1], True)
            self.epilogue = Epilogue(pipe, height, shape.l0_tile[1], operands.terms, plan.activation)
        elif plan.finish == "epilogue":
            self.ring = Ring(operands.sums, shape.l1_tile[:2], plan.tiling.slots, PipeID.PIPE_FIX, True)
        if plan.padded:
            self.block.clear()
        if plan.hf32:
            asc.set_hf32_mode(True)

    def visit(self, task: TileTask) -> None:
        operands, block, size = self.operands, self.block, (task.rows, task.columns)
        start, k = operands.depth(task)
        b = self.weights.operand(task, start) if self.weights else operands.b_of(task, start)
        bias, words = (row.tensor if (row := operands.channels_of(vector, task)) else None for vector in self.vectors)
        block.multiply(operands.a_of(task, start), b, *size, k, bias, task.follows, self.shift)
        if operands.plan.finish == "split":
            self._store_part(task)
        elif self.ring:
            block.store(self.ring.acquire(), *size)
            self.ring.release()
        elif self.epilogue:
            epilogue = functools.partial(self.epilogue.in_core, operands.terms_of(task))
            block.store(operands.c_of(task), *size, epilogue=epilogue)
        else:
            block.store(operands.c_of(task), *size, operands.plan.activation == "relu", words)

    @asc.jit
    def _store_part(self, task: TileTask) -> None:
        """Where one core has all parts of K, each is added to those before it."""
        adds = self.operands.plan.tiling.kept_parts == 1 and task.split > 0
        if adds:
            if not task.follows:
                asc.pipe_barrier(PipeID.PIPE_FIX)
            asc.set_atomic_add(self.operands.sums.dtype)
        self.block.store(self.operands.parts_of(task)[0], task.rows, task.columns)
        if adds:
            asc.set_atomic_none()

    def finish(self) -> None:
        self.block.finish()
        if self.ring:
            self.ring.finish()
        if self.operands.plan.hf32:
            asc.set_hf32_mode(False)


class VectorSide:
    """Finishes tiles whose sums lie in global memory."""

    def __init__(self, pipe: asc.TPipe, operands: TaskOperands, weights: WeightFeed | None) -> None:
        plan, tile = operands.plan, operands.grid.tile
        self.operands, self.weights = operands, weights
        if plan.finish != "direct":
            height = chunk_rows(tile[1], CHUNK_ELEMENTS // 2 if is_coupled() else CHUNK_ELEMENTS)
            self.epilogue = Epilogue(
                pipe, height, tile[1], operands.terms, plan.activation, plan.tiling.shape.scalar.chunk
            )
            self.writer = RowWriter(pipe, height * tile[1], operands.c.tensor.dtype)
        if plan.finish == "epilogue":
            self.ring = Ring(operands.sums, tile, plan.tiling.slots, PipeID.PIPE_MTE2, False)

    def visit(self, task: TileTask) -> None:
        if self.weights:
            self.weights.produce(task)
        if self.operands.plan.finish == "epilogue":
            self._finish(task, self.ring.acquire(), own_rows(task.rows))
            self.ring.release()

    def add_parts(self) -> None:
        grid = self.operands.grid
        chunks = grid._replace(tile=(self.epilogue.height, grid.tile[1]), splits=1, partition=None)
        chunks.walk(self._add_parts, asc.get_block_idx(), asc.get_block_num() * asc.get_task_ratio())

    def _add_parts(self, task: TileTask) -> None:
        parts, stride = self.operands.parts_of(task)
        self._finish(task, parts, (0, task.rows), self.operands.plan.tiling.kept_parts, stride)

    def _finish(self, task: TileTask, sums: Matrix, span: tuple[int, int], *parts: int) -> None:
        out, terms = self.operands.c_of(task), self.operands.terms_of(task)
        self.epilogue.from_memory(self.writer, out, sums, terms, span, task.columns, *parts)


@asc.jit
def matmul_kernel(
    a: GlobalAddress, b: GlobalAddress, c: GlobalAddress, table_bias: GlobalAddress | None, words: GlobalAddress | None,
    scale: GlobalAddress | None, token_scale: GlobalAddress | None, bias: GlobalAddress | None,
    residual: GlobalAddress | None, weight_scale: GlobalAddress | None, weight_offset: GlobalAddress | None,
    workspace: GlobalAddress | None, slabs: GlobalAddress | None, arrivals: GlobalAddress | None,
    group_list: GlobalAddress | None, sizes: MatmulSizes, plan: MatmulPlan,
) -> None:  # fmt: skip
    """`table_bias` and `words` are applied by the cube and Fixpipe; the next four are the Terms of an Epilogue."""
    operands = TaskOperands(plan, sizes, (a, b, c, workspace or c), (scale, token_scale, bias, residual), group_list)
    pipe, splits = start_kernel(), plan.finish == "split"
    mixed = has("cross_core_flags") and (slabs is not None or plan.finish != "direct")
    if not mixed or asc.ascend_is_aic():
        weights = WeightFeed(pipe, operands, slabs, weight_scale, weight_offset, True) if slabs else None
        cube = CubeSide(pipe, operands, table_bias, words, weights)
        operands.grid.walk(cube.visit, asc.get_block_idx(), asc.get_block_num())
        cube.finish()
        if splits and mixed:
            asc.sync_all(False)
        elif splits:
            if arrivals is None:  # one core has all the parts
                asc.pipe_barrier(PipeID.PIPE_ALL)
            else:
                counts = local_buffer(pipe, asc.TPosition.VECCALC, 8 * asc.get_block_num(), asc.int32)
                asc.sync_all(global_tensor(arrivals), counts)
            VectorSide(pipe, operands, None).add_parts()
    else:
        weights = WeightFeed(pipe, operands, slabs, weight_scale, weight_offset, False) if slabs else None
        vectors = VectorSide(pipe, operands, weights)
        if weights or not splits:
            operands.grid.walk(vectors.visit, block_number(), asc.get_block_num())
        if weights:
            weights.ring.finish()
        if splits:
            asc.sync_all(False)
            vectors.add_parts()
