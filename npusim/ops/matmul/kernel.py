"""The kernel layer: the loop over tiles, and who does what on split and on coupled cores."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

from npusim import asc
from npusim.asc import PipeID
from npusim.isa.op import round_up
from npusim.ops.matmul.block import BlockMmad
from npusim.ops.matmul.epilogue import Epilogue, Terms
from npusim.ops.matmul.order import Grid, Task
from npusim.ops.matmul.ring import Ring, block_number, own_rows
from npusim.ops.matmul.rows import CHUNK_ELEMENTS, RowWriter, UbDrain, chunk_rows, has
from npusim.ops.matmul.tiles import Matrix
from npusim.ops.matmul.tiling import Tiling
from npusim.ops.matmul.weights import Slabs, Widener, slab_shape
from npusim.ops.stages import global_tensor, local_buffer

_WEIGHT_FLAG = 2  # the ring of results has the cross-core flags 0 and 1


@dataclass(frozen=True)
class Layout:
    """How an operand is stored. Item i of the batch is matrix sum(i // divisor % size * step) over `batch`."""

    transposed: bool = False
    nz: bool = False
    batch: tuple[tuple[int, int, int], ...] = ()


@dataclass(frozen=True)
class Plan:
    """All that the kernel is instantiated by.

    `finish` says where sums become results: on the way out of L0C ("direct"), in an Epilogue for each tile, or in
    one that follows all parts of a split K.
    """

    tiling: Tiling
    a: Layout
    b: Layout
    c: Layout
    finish: Literal["direct", "epilogue", "split"] = "direct"
    activation: str | None = None
    groups: tuple[int, ...] = ()
    hf32: bool = False
    padded: bool = False  # whether the padding of C's rows is written too


class Sizes(asc.Struct):
    items, m, n, k, split_depth = (asc.Field(asc.int32) for _ in range(5))
    a_pitch, b_pitch, c_pitch, a_size, b_size, c_size = (asc.Field(asc.int64) for _ in range(6))


class Product:
    """Finds the operands of a task."""

    def __init__(self, plan: Any, sizes: Any, a: Any, b: Any, c: Any, terms: tuple[Any, ...]) -> None:
        self.plan, self.sizes, tiling = plan, sizes, plan.tiling
        layouts, pitches = (plan.a, plan.b, plan.c), (sizes.a_pitch, sizes.b_pitch, sizes.c_pitch)
        self.a, self.b, self.c = (
            Matrix.over(address, pitch, layout.transposed, layout.nz)
            for address, pitch, layout in zip((a, b, c), pitches, layouts)
        )
        self.c = self.c._replace(result=True)
        lengths = (sizes.n, sizes.m, sizes.n, sizes.n.cast(asc.int64))
        self.terms = Terms(*(address and Matrix.over(address, pitch) for address, pitch in zip(terms, lengths)))
        self.grid = Grid(
            sizes.items if plan.c.batch else 1, sizes.m, sizes.n, tiling.shape.l1_tile[:2], tiling.split_k,
            tiling.band, tiling.direction, tiling.strip, plan.groups,
        )  # fmt: skip

    @staticmethod
    def _item(matrix: Matrix, layout: Layout, size: Any, task: Task) -> Matrix:
        index = sum(task.item // divisor % count * step for divisor, count, step in layout.batch)
        return matrix.skip(index * size) if layout.batch else matrix

    @asc.jit
    def depth(self, task: Task) -> tuple[Any, Any]:
        """Return where the task's part of K starts, and its length."""
        if self.grid.splits == 1:
            return 0, self.sizes.k
        start = task.split * self.sizes.split_depth
        return start, min(self.sizes.split_depth, self.sizes.k - start)

    def a_of(self, task: Task, start: Any) -> Matrix:
        return self._item(self.a, self.plan.a, self.sizes.a_size, task).at(task.top, start)

    def b_of(self, task: Task, start: Any) -> Matrix:
        return self._item(self.b, self.plan.b, self.sizes.b_size, task).at(start, task.left)

    def c_of(self, task: Task) -> Matrix:
        return self._item(self.c, self.plan.c, self.sizes.c_size, task).at(task.top, task.left)

    def row_of(self, task: Task) -> Any:
        """The task's first row, counted over the whole batch."""
        return task.item * self.sizes.m + task.top if self.plan.c.batch else task.top

    def terms_of(self, task: Task) -> Terms:
        return self.terms.at(self.row_of(task), task.left, task.item if self.plan.groups else 0)

    def channels_of(self, address: Any, task: Task) -> Any:
        """The task's part of a vector that has a value for each column, and for each group."""
        row = task.item if self.plan.groups else 0
        return address and Matrix.over(address, self.sizes.n).at(row, task.left)

    def parts_of(self, workspace: Any, task: Task) -> tuple[Matrix, Any]:
        """Return where a split K's sums go, and how far apart its parts are."""
        pitch = round_up(self.sizes.n, 16).cast(asc.int64)
        stride = pitch * self.sizes.m * self.sizes.items
        return Matrix.over(workspace + task.split * stride, pitch).at(self.row_of(task), task.left), stride


class Weights:
    """One side of the hand-over of widened weights, or both on a coupled core."""

    def __init__(self, pipe: asc.TPipe, product: Product, memory: Any, scale: Any, offset: Any, on_cube: bool) -> None:
        plan, shape = product.plan, product.plan.tiling.shape
        self.product, self.vectors, self.depth = product, (scale, offset), shape.l1_tile[2]
        slab = slab_shape(shape.l1_tile[1], self.depth, plan.b.transposed)
        if has("cross_core_flags"):
            mover = PipeID.PIPE_MTE2 if on_cube else PipeID.PIPE_MTE3
            self.ring = Ring(memory, slab, plan.tiling.slots, mover, not on_cube, _WEIGHT_FLAG)
        else:
            self.slab = Matrix.over(memory + block_number() * (slab[0] * slab[1]), slab[1])
        if not (on_cube and has("cross_core_flags")):
            self.widener = Widener(pipe, slab, memory.dtype, plan.finish != "direct")

    def operand(self, task: Task, first: Any) -> Slabs:
        transposed = self.product.plan.b.transposed
        if has("cross_core_flags"):
            return Slabs(lambda *_: self.ring.acquire(), self.ring.release, transposed)
        return Slabs(lambda start, depth: self._widen_here(task, first + start, depth), lambda: None, transposed)

    def _widen_here(self, task: Task, start: Any, depth: Any) -> Matrix:
        self._widen(self.slab, task, start, depth)
        asc.set_flag(asc.HardEvent.MTE3_MTE2, 0)
        asc.wait_flag(asc.HardEvent.MTE3_MTE2, 0)
        return self.slab

    def _widen(self, slab: Matrix, task: Task, start: Any, depth: Any) -> None:
        rows, length = (task.columns, depth) if self.product.plan.b.transposed else (depth, task.columns)
        scale, offset = (self.product.channels_of(address, task) for address in self.vectors)
        self.widener.widen(slab, self.product.b_of(task, start), scale, offset, own_rows(rows), length)

    @asc.jit
    def produce(self, task: Task) -> None:
        first, k = self.product.depth(task)
        for start in range(0, k, self.depth):
            self._widen(self.ring.acquire(), task, first + start, min(self.depth, k - start))
            self.ring.release()


class CubeSide:
    def __init__(self, pipe: asc.TPipe, product: Product, bias: Any, words: Any, workspace: Any, weights: Any) -> None:
        plan, shape = product.plan, product.plan.tiling.shape
        self.product, self.bias, self.words, self.workspace, self.weights = product, bias, words, workspace, weights
        in_core = plan.finish == "epilogue" and not has("fixpipe")
        output = workspace.dtype if plan.finish == "split" else product.c.tensor.dtype
        self.block = BlockMmad(pipe, shape, product.a.tensor.dtype, output, bias and bias.dtype, bool(words), in_core)
        self.ring = self.epilogue = None
        if in_core:
            height = UbDrain.rows_at_once(shape.l0_tile[1], True)
            self.epilogue = Epilogue(pipe, height, shape.l0_tile[1], product.terms, plan.activation)
        elif plan.finish == "epilogue":
            self.ring = Ring(workspace, shape.l1_tile[:2], plan.tiling.slots, PipeID.PIPE_FIX, True)
        if plan.padded:
            self.block.clear()
        if plan.hf32:
            asc.set_hf32_mode(True)

    def visit(self, task: Task) -> None:
        product, block, size = self.product, self.block, (task.rows, task.columns)
        start, k = product.depth(task)
        b = self.weights.operand(task, start) if self.weights else product.b_of(task, start)
        bias, words = (address and product.channels_of(address, task).tensor for address in (self.bias, self.words))
        block.multiply(product.a_of(task, start), b, *size, k, bias)
        if product.plan.finish == "split":
            block.store(product.parts_of(self.workspace, task)[0], *size)
        elif self.ring:
            block.store(self.ring.acquire(), *size)
            self.ring.release()
        elif self.epilogue:
            epilogue = functools.partial(self.epilogue.in_core, product.terms_of(task))
            block.store(product.c_of(task), *size, epilogue=epilogue)
        else:
            block.store(product.c_of(task), *size, product.plan.activation == "relu", words)

    def finish(self) -> None:
        self.block.finish()
        if self.ring:
            self.ring.finish()
        if self.product.plan.hf32:
            asc.set_hf32_mode(False)


class VectorSide:
    """Finishes tiles whose sums lie in global memory."""

    def __init__(self, pipe: asc.TPipe, product: Product, workspace: Any, weights: Any) -> None:
        plan, tile = product.plan, product.grid.tile
        self.product, self.workspace, self.weights, self.ring = product, workspace, weights, None
        if plan.finish != "direct":
            height = chunk_rows(tile[1], CHUNK_ELEMENTS if has("fixpipe") else CHUNK_ELEMENTS // 2)
            self.epilogue = Epilogue(pipe, height, tile[1], product.terms, plan.activation)
            self.writer = RowWriter(pipe, height * tile[1], product.c.tensor.dtype)
        if plan.finish == "epilogue":
            self.ring = Ring(workspace, tile, plan.tiling.slots, PipeID.PIPE_MTE2, False)

    def visit(self, task: Task) -> None:
        if self.weights:
            self.weights.produce(task)
        if self.ring:
            self._finish(task, self.ring.acquire(), own_rows(task.rows))
            self.ring.release()

    def add_parts(self) -> None:
        grid = self.product.grid
        chunks = grid._replace(tile=(self.epilogue.height, grid.tile[1]), splits=1)
        chunks.walk(self._add_parts, asc.get_block_idx(), asc.get_block_num() * asc.get_task_ratio())

    def _add_parts(self, task: Task) -> None:
        parts, stride = self.product.parts_of(self.workspace, task)
        self._finish(task, parts, (0, task.rows), self.product.grid.splits, stride)

    def _finish(self, task: Task, sums: Matrix, span: Any, *parts: Any) -> None:
        out, terms = self.product.c_of(task), self.product.terms_of(task)
        self.epilogue.from_memory(self.writer, out, sums, terms, span, task.columns, *parts)


@asc.jit
def matmul_kernel(
    a: Any, b: Any, c: Any, table_bias: Any, words: Any, scale: Any, token_scale: Any, bias: Any, residual: Any,
    weight_scale: Any, weight_offset: Any, workspace: Any, slabs: Any, sizes: Sizes, plan: asc.ConstExpr[Plan],
) -> None:  # fmt: skip
    """`table_bias` and `words` are applied by the cube and Fixpipe; the next four are the Terms of an Epilogue."""
    pipe, product = asc.TPipe(), Product(plan, sizes, a, b, c, (scale, token_scale, bias, residual))
    splits = product.plan.finish == "split"
    mixed = has("cross_core_flags") and (slabs is not None or product.plan.finish != "direct")
    if not mixed or asc.ascend_is_aic():
        weights = slabs and Weights(pipe, product, slabs, weight_scale, weight_offset, True)
        cube = CubeSide(pipe, product, table_bias, words, workspace, weights)
        product.grid.walk(cube.visit, asc.get_block_idx(), asc.get_block_num())
        cube.finish()
        if splits and mixed:
            asc.sync_all(False)
        elif splits:
            asc.sync_all(global_tensor(workspace), local_buffer(pipe, asc.TPosition.VECCALC, 8, asc.int32))
            VectorSide(pipe, product, workspace, None).add_parts()
    else:
        weights = slabs and Weights(pipe, product, slabs, weight_scale, weight_offset, False)
        vectors = VectorSide(pipe, product, workspace, weights)
        if weights or not splits:
            product.grid.walk(vectors.visit, block_number(), asc.get_block_num())
        if weights:
            weights.ring.finish()
        if splits:
            asc.sync_all(False)
            vectors.add_parts()
