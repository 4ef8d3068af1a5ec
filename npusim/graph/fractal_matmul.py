"""The float16 product that a compiler generates for one shape on a core without Fixpipe.

Both operands are NZ, and the bias and the activation are applied to fractals in UB while the next tile is multiplied.
"""

import inspect
from typing import Any

from npusim import asc
from npusim.isa.op import ceil_div
from npusim.ops import vector
from npusim.ops.matmul import BlockMmad, BlockShape, Matrix, place_tile
from npusim.ops.matmul.rows import RowReader, UbDrain, chunk_rows
from npusim.ops.matmul.tiling import Problem, estimate_cycles, fill_buffers, sides
from npusim.ops.stages import local_buffer
from npusim.program.builder import current
from npusim.runtime.device import Device

ACTIVATIONS = ("relu", "relu6", "gelu", "silu", "sigmoid")  # those that hold up in float16
MAX_COLUMNS = 16384  # the whole bias stays in UB
_CHUNK_ELEMENTS = 16384
_FORMULA_ELEMENTS = 8192


class _Drain(UbDrain):
    def __init__(self, pipe: asc.TPipe, width: int, bias: Any, columns: int, activation: str | None) -> None:
        super().__init__(pipe, width, asc.float16, None)
        self.bias = bias and RowReader(pipe, 2 * columns).read(Matrix.over(bias, columns), 1, columns, columns)
        self.formula = None
        if activation:
            in_half = inspect.unwrap(vector.EXPRESSIONS[activation])
            self.formula = vector.Formula(in_half, ["float16"], current().chip, _FORMULA_ELEMENTS)
            self.scratch = local_buffer(pipe, asc.TPosition.VECCALC, self.formula.scratch_bytes // 4 + 8, asc.float32)

    @staticmethod
    def rows_at_once(width: int, epilogue: bool) -> int:
        return chunk_rows(width, _CHUNK_ELEMENTS, 16)

    @asc.jit
    def store(self, out: Matrix, c: Any, corner: Any, m: Any, n: Any, relu: bool, epilogue: Any) -> None:
        """`epilogue` holds the tile's first column."""
        mode, strips = asc.DataCopyEnhancedParams(asc.BlockMode.BLOCK_MODE_MATRIX), n // 16
        for top in range(0, m, self.height):
            rows, result = min(self.height, m - top), self.writer.take()
            x = result if out.nz else self.nz
            asc.data_copy(x, c[top * 16 :], asc.DataCopyParams(strips, rows // 16, (m - rows) // 16, 0), mode)
            if self.bias:
                for strip in range(strips):
                    part, bias = x[strip * 16 * rows :], self.bias[epilogue[0] + strip * 16 :]
                    asc.add(part, part, bias, 128, rows // 8, asc.BinaryRepeatParams(1, 1, 0, 8, 8, 0))
            if self.formula:
                for start in range(0, rows * n, _FORMULA_ELEMENTS):
                    count = min(_FORMULA_ELEMENTS, rows * n - start)
                    self.formula.emit(x[start:], [x[start:]], self.scratch, columns=count)
            if not out.nz:
                self._into_rows(result, rows, strips)
            self.writer.send(result, out.at(top, 0), rows, n)


@asc.jit
def fractal_matmul_kernel(
    a: Any, b: Any, c: Any, bias: Any, m: int, n: asc.ConstExpr[int], k: int, shape: asc.ConstExpr[BlockShape],
    transpose_b: asc.ConstExpr[bool], activation: asc.ConstExpr[Any], out_nz: asc.ConstExpr[bool],
) -> None:  # fmt: skip
    left, right = Matrix.over(a, m, nz=True), Matrix.over(b, n if transpose_b else k, transpose_b, nz=True)
    out, pipe = Matrix.over(c, m if out_nz else n, nz=out_nz)._replace(result=True), asc.TPipe()
    block = BlockMmad(pipe, shape, a.dtype, c.dtype, drain=_Drain(pipe, shape.l0_tile[1], bias, n, activation))
    tiles = asc.ceildiv(m, shape.l1_tile[0]) * asc.ceildiv(n, shape.l1_tile[1])
    for task in range(asc.get_block_idx(), tiles, asc.get_block_num()):
        top, side, rows, columns = place_tile(task, m, n, shape.l1_tile)
        block.multiply(left.at(top, 0), right.at(0, side), rows, columns, k)
        block.store(out.at(top, side), rows, columns, epilogue=(side,))
    block.finish()


def fractal_matmul(
    a: Any, b: Any, bias: Any = None, *, nz_shape: tuple[int, int], transpose_b: bool = False,
    activation: str | None = None, out_nz: bool = False,
) -> Any:  # fmt: skip
    """`a` and `b` are in NZ, and `nz_shape` is that of b. All sizes are multiples of 16."""
    device, (k, n) = Device.current(), nz_shape[::-1] if transpose_b else nz_shape
    chip, m = device.chip, a.size // k
    problem = Problem(m, n, k, asc.float16, transpose_b=True)  # so that no side is charged for cutting rows
    tiles = [(i, j) for i in sides(m, 16, 256) for j in sides(n, 16, 256) if 8 * i * j <= chip.buffer_bytes("L0C")]
    tile = min(tiles, key=lambda tile: estimate_cycles(chip, problem, tile, chip.cube_cores))
    chosen = fill_buffers(chip, problem, *tile)
    shape = BlockShape(chosen.l1_tile, chosen.l0_tile, l0c_buffers=2)
    c = device.zeros((m, n))
    blocks = min(chip.cube_cores, ceil_div(m, tile[0]) * ceil_div(n, tile[1]))
    fractal_matmul_kernel[blocks](a, b, c, bias, m, n, k, shape, transpose_b, activation, out_nz)
    return c
