"""The block layer: one output tile, from global memory through L1 and L0 to the cube and out, under raw flags."""

import functools
from typing import Any

from npusim import asc
from npusim.asc import HardEvent, TPosition
from npusim.errors import Fault
from npusim.isa.op import round_up
from npusim.ops.matmul import tiles
from npusim.ops.matmul.rows import UbDrain, has
from npusim.ops.matmul.shapes import MAX_STAGES, BlockShape
from npusim.ops.matmul.tiles import Matrix
from npusim.ops.stages import Stages, local_buffer

_VECTOR_ID = MAX_STAGES  # the event id that guards the bias and the scales


def _work(cycles: int) -> None:
    if cycles:
        asc.scalar_work(cycles)


class BlockMmad:
    """Call `multiply` and `store` for each tile, and `finish` at the end.

    `bias` is the type of a bias, and `scaled` makes room for Fixpipe's scales. On a chip without Fixpipe,
    `epilogue=True` makes room for an epilogue's rows in UB. Blocks that take turns can share a `drain`, and lie over
    one another through `allocate(position, elements, dtype)`.
    """

    def __init__(
        self, pipe: asc.TPipe, shape: BlockShape, dtype: asc.DataType, output: asc.DataType,
        bias: asc.DataType | None = None, scaled: bool = False, epilogue: bool = False,
        drain: UbDrain | None = None, allocate: Any = None,
    ) -> None:  # fmt: skip
        buffer = allocate or functools.partial(local_buffer, pipe)
        (m1, n1, _), (m0, n0, k0), (a_depth, b_depth) = shape.l1_tile, shape.l0_tile, shape.depths
        sums = tiles.accumulator_of(dtype)
        _work(shape.scalar.start)
        self.shape, self.unit_flag = shape, shape.unit_flag and has("fixpipe")
        self.a1 = buffer(TPosition.A1, shape.l1_buffers * m1 * a_depth, dtype)
        self.b1 = buffer(TPosition.B1, shape.l1_buffers * b_depth * n1, dtype)
        self.a2 = buffer(TPosition.A2, shape.l0_buffers * m0 * k0, dtype)
        self.b2 = buffer(TPosition.B2, shape.l0_buffers * k0 * n0, dtype)
        self.c = buffer(TPosition.CO1, shape.l0c_buffers * len(shape.parts) * m0 * n0, sums)
        self.every: list[Stages] = []
        self.l1 = self._stages(HardEvent.MTE2_MTE1, shape.l1_buffers)
        if a_depth != b_depth:
            self.deep_l1 = self._stages(HardEvent.MTE2_MTE1, shape.l1_buffers, shape.l1_buffers)
        self.l0 = self._stages(HardEvent.MTE1_M, shape.l0_buffers)
        self.l0c = self._stages(HardEvent.M_FIX if has("fixpipe") else HardEvent.M_V, shape.l0c_buffers)
        if bias:
            self.bias1 = buffer(TPosition.C1, round_up(n1, 32), bias)
            self.bias2 = buffer(TPosition.C2, round_up(n1, 32), sums)
            self.bias_l1 = self._stages(HardEvent.MTE2_MTE1, 1, _VECTOR_ID)
            self.bias_table = self._stages(HardEvent.MTE1_M, 1, _VECTOR_ID)
        if scaled:
            self.scales1 = buffer(TPosition.C1, 2 * n1, asc.uint64)
            self.scales_l1 = self._stages(HardEvent.MTE2_FIX, 2)
        if not has("fixpipe"):
            self.drain = drain or UbDrain(pipe, n0, output, sums if epilogue else None)

    def _stages(self, filled: HardEvent, count: int, first_id: int = 0) -> Stages:
        self.every.append(Stages(filled, count, first_id))
        return self.every[-1]

    def clear(self) -> None:
        """Zero B's buffers first, where the padding of a ragged tile will reach global memory."""
        words = self.b1.reinterpret_cast(asc.float16)
        asc.init_const_value(words, asc.InitConstValueParams(1, words.size // 16, 0, 0))
        asc.pipe_barrier(asc.PipeID.PIPE_MTE2)

    def finish(self) -> None:
        for stages in self.every:
            stages.finish()

    @asc.jit
    def multiply(self, a: Any, b: Any, rows: Any, columns: Any, k: Any, bias: Any = None) -> None:
        """Leave a[:rows, :k] b[:k, :columns] + bias[:columns] in L0C.

        An operand is a Matrix, or anything else with its `T`, `at` and `fetch`.
        """
        shape, b = self.shape, b.T
        (m1, n1, _), (a_depth, b_depth) = shape.l1_tile, shape.depths
        _work(shape.scalar.tile)
        self.begin()
        if bias:
            self._load_bias(bias, columns)
        sides = (a, rows, self.a1, m1 * a_depth), (b, columns, self.b1, n1 * b_depth)
        for start in range(0, k, max(a_depth, b_depth)):
            depth = min(max(a_depth, b_depth), k - start)
            if a_depth == b_depth:
                panels = self._fetch(self.l1, sides, start, depth)
                self._steps(panels, (0, 0), (rows, columns, depth), start, k, bool(bias))
                self.l1.release()
            else:
                deep, shallow = sides if a_depth > b_depth else sides[::-1]
                (held,) = self._fetch(self.deep_l1, [deep], start, depth)
                for offset in range(0, depth, min(a_depth, b_depth)):
                    size = rows, columns, min(a_depth, b_depth, depth - offset)
                    (passing,) = self._fetch(self.l1, [shallow], start + offset, size[2])
                    if a_depth > b_depth:
                        self._steps((held, passing), (offset, 0), size, start + offset, k, bool(bias))
                    else:
                        self._steps((passing, held), (0, offset), size, start + offset, k, bool(bias))
                    self.l1.release()
                self.deep_l1.release()

    def begin(self) -> None:
        """Wait for a free place in L0C. `multiply` does so itself."""
        if not self.unit_flag:
            self.l0c.acquire()

    def _fetch(self, stages: Stages, sides: Any, start: Any, depth: Any) -> list[Any]:
        _work(self.shape.scalar.fetch * len(sides))
        stages.acquire()
        panels = [
            operand.at(0, start).fetch(stages.slot(buffer, elements), extent, depth)
            for operand, extent, buffer, elements in sides
        ]
        stages.hand_over()
        return panels

    def _load_bias(self, bias: Any, columns: Any) -> None:
        self.bias_l1.acquire()
        tiles.fetch_vector(self.bias1, bias, columns)
        self.bias_l1.hand_over()
        self.bias_table.acquire()
        asc.data_copy(self.bias2, self.bias1, round_up(columns, bias.dtype.per_block))
        self.bias_l1.release()
        self.bias_table.hand_over()

    @asc.jit
    def _steps(self, panels: Any, offsets: Any, size: Any, done: Any, k: Any, biased: bool) -> None:
        (m0, n0, k0), (rows, columns, depth) = self.shape.l0_tile, size
        for inner in range(0, depth, k0):
            step, first = min(k0, depth - inner), done + inner == 0
            last = done + inner + step == k if self.unit_flag else False
            for part, (i, j) in enumerate(self.shape.parts):
                if (i == 0 or i < rows) and (j == 0 or j < columns):
                    starts = (i, offsets[0] + inner), (j, offsets[1] + inner)
                    extent = min(m0, rows - i), min(n0, columns - j), step
                    self.step(panels, starts, extent, first, last, part, self.bias2[j:] if biased else None)
            if biased and first:
                self.bias_table.release()

    @asc.jit
    def step(self, panels: Any, starts: Any, size: Any, first: Any, last: Any, part: int = 0, bias: Any = None) -> None:
        """Load one L0 tile of each panel, from (row or column, k) in `starts`, and multiply them.

        A panel is anything with Panel's `load_a` or `load_b`. `last` matters only under the unit flag.
        """
        (m0, n0, k0), (m, n, k) = self.shape.l0_tile, size
        a2, b2 = self.l0.slot(self.a2, m0 * k0), self.l0.slot(self.b2, k0 * n0)
        _work(self.shape.scalar.step)
        self.l0.acquire()
        panels[0].load_a(a2, *starts[0], m, k)
        n = panels[1].load_b(b2, *starts[1], n, k)
        self.l0.hand_over()
        tiles.mmad(self._sums(part), a2, b2, (m, n, k), first, bias, 2 + last if self.unit_flag else 0)
        self.l0.release()

    def _sums(self, part: int) -> Any:
        elements = self.shape.l0_tile[0] * self.shape.l0_tile[1]
        return self.l0c.slot(self.c, len(self.shape.parts) * elements)[part * elements :]

    @asc.jit
    def store(
        self, out: Matrix, rows: Any, columns: Any, relu: bool = False, scales: Any = None, epilogue: Any = None
    ) -> None:
        """Write the tile out in the type of `out`. `scales` is a 64-bit quantisation word, or has one for each column.

        Without Fixpipe the rows pass through UB, where `epilogue(result, sums, row, column, rows, columns)` can
        turn the sums into the result. Rows in UB are padded to 16 elements.
        """
        m0, n0, _ = self.shape.l0_tile
        if epilogue and has("fixpipe"):
            raise Fault("unsupported", "a cube core has no vector unit; hand the tile over with a Ring")
        by_column = isinstance(scales, asc.GlobalTensor)
        if by_column:
            words = self.scales_l1.slot(self.scales1, self.shape.l1_tile[1])
            self.scales_l1.acquire()
            tiles.fetch_vector(words, scales, columns)
            self.scales_l1.hand_over()
        if not self.unit_flag:
            self.l0c.hand_over()
        for part, (i, j) in enumerate(self.shape.parts):
            if (i == 0 or i < rows) and (j == 0 or j < columns):
                corner, c, m, n = out.at(i, j), self._sums(part), min(m0, rows - i), min(n0, columns - j)
                if has("fixpipe"):
                    tiles.fixpipe(corner, c, m, n, relu, words[j:] if by_column else scales, 3 * self.unit_flag)
                else:
                    self.drain.store(corner, c, (i, j), m, n, relu, epilogue)
        if by_column:
            self.scales_l1.release()
        self.l0c.release(not self.unit_flag)
