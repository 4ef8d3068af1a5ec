"""C = A B on the cube cores, with ping-pong buffers in L1 and L0."""

from typing import Annotated

import numpy as np
from pydantic import Field

import npusim
from npusim import Size, asc
from npusim.ops import layout
from npusim.ops.matmul import BlockMmad, BlockShape, Matrix, place_tile, tiling_space
from npusim.ops.vector.transfers import with_slack
from npusim.tolerance import default_rtol


@asc.jit
def matmul_kernel(
    a: asc.GlobalAddress,
    b: asc.GlobalAddress,
    c: asc.GlobalAddress,
    m: asc.int64,
    n: asc.int64,
    k: asc.int64,
    c_pitch: asc.int64,
    shape: asc.ConstExpr[BlockShape],
    band: asc.ConstExpr[int],
    direction: asc.ConstExpr[int],
    transposed_b: asc.ConstExpr[bool] = False,
):
    a_gm, c_gm = Matrix.over(a, k), Matrix.over(c, c_pitch)
    b_gm = Matrix.over(b, k, transposed=True) if transposed_b else Matrix.over(b, n)
    block = BlockMmad(asc.TPipe(), shape, a.dtype, c.dtype)
    if transposed_b and n % 16:
        block.clear()

    tiles = asc.ceildiv(m, shape.l1_tile[0]) * asc.ceildiv(n, shape.l1_tile[1])
    for task in range(asc.get_block_idx(), tiles, asc.get_block_num()):
        top, left, rows, columns = place_tile(task, m, n, shape.l1_tile, band, direction)
        block.multiply(a_gm.at(top, 0), b_gm.at(0, left), rows, columns, k)
        block.store(c_gm.at(top, left), rows, columns)
    block.finish()


@npusim.workload(space=tiling_space)
def matmul(
    host: npusim.Host,
    m: Size = 1024,
    n: Size = 1024,
    k: Size = 1024,
    dtype: str = "float16",
    cores: Size | None = None,
    l1_tile: tuple[Size, Size, Size] | None = None,
    l0_tile: tuple[Size, Size, Size] | None = None,
    l1_buffers: Size = 2,
    l0_buffers: Size = 2,
    l0c_buffers: Size = 1,
    unit_flag: bool = False,
    band: Size = 3,
    direction: Annotated[int, Field(ge=0, le=1)] = 0,
):
    """Matrix product of row-major A (m x k) and B (k x n)."""
    element = asc.DataType(dtype)
    shape = BlockShape.choose(m, n, k, element, l1_tile, l0_tile, l1_buffers, l0_buffers, l0c_buffers, unit_flag)
    cores = cores or min(host.chip.cube_cores, asc.ceildiv(m, shape.l1_tile[0]) * asc.ceildiv(n, shape.l1_tile[1]))
    host.choose(cores=cores, l1_tile=shape.l1_tile, l0_tile=shape.l0_tile)
    # Without Fixpipe only whole blocks reach global memory, so the rows of C are padded.
    c_pitch = n if "fixpipe" in host.chip.features else asc.ceildiv(n, 16) * 16
    a, b = host.random("a", (m, k), dtype), host.random("b", (k, n), dtype)
    c = host.empty("c", (m, c_pitch), dtype if element.is_float() else "int32")
    # The 310P cannot transpose bytes on the way to its cube, and reads ragged rows in whole blocks.
    transposed_b = host.chip.coupled and element.bits == 8
    operands = [a, layout.transpose(b) if transposed_b else b]
    if host.chip.coupled and (k % element.per_block or n % element.per_block):
        operands = [with_slack(x, True) for x in operands]
    matmul_kernel[cores](*operands, c, m, n, k, c_pitch, shape, band, direction, transposed_b)
    exact = np.float32 if element.is_float() else np.float64
    atol = default_rtol(c.dtype) * k**0.5 / 3  # a sum that cancels keeps its terms' errors
    host.expect("c", c, lambda: a.astype(exact) @ b.astype(exact), atol=atol, valid=(m, n))
