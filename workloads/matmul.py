"""C = A B on the cube cores, with ping-pong buffers in L1 and L0."""

import numpy as np

import npusim
from npusim import Size, asc
from npusim.ops.block_mmad import BlockMmad, MatmulTiling, swizzle


@asc.jit
def matmul_kernel(
    a: asc.GlobalAddress,
    b: asc.GlobalAddress,
    c: asc.GlobalAddress,
    m: asc.int64,
    n: asc.int64,
    k: asc.int64,
    c_pitch: asc.int64,
    tiling: asc.ConstExpr[MatmulTiling],
):
    a_gm, b_gm, c_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    a_gm.set_global_buffer(a)
    b_gm.set_global_buffer(b)
    c_gm.set_global_buffer(c)
    block = BlockMmad(asc.TPipe(), tiling, a.dtype, c.dtype)

    tile_m, tile_n, _ = tiling.l1_tile
    grid = asc.ceildiv(m, tile_m), asc.ceildiv(n, tile_n)
    for task in range(asc.get_block_idx(), grid[0] * grid[1], asc.get_block_num()):
        i, j = swizzle(task, *grid)
        top, left = i * tile_m, j * tile_n
        rows, columns = min(tile_m, m - top), min(tile_n, n - left)
        block.multiply(a_gm[top * k :], k, b_gm[left:], n, rows, columns, k)
        block.store(c_gm[top * c_pitch + left :], c_pitch, rows, columns)
    block.finish()


def matmul_space(chip, params):
    sides, depths = (64, 128, 256), (128, 256, 512)
    return {
        "l1_tile": [(m, n, k) for m in sides for n in sides for k in depths],
        "l1_buffers": [1, 2],
        "l0_buffers": [1, 2],
    }


@npusim.workload(space=matmul_space)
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
):
    """Matrix product of row-major A (m x k) and B (k x n)."""
    element = asc.DataType(dtype)
    tiling = MatmulTiling.choose(host.chip, m, n, k, element, l1_tile, l0_tile, l1_buffers, l0_buffers)
    cores = cores or min(host.chip.cube_cores, asc.ceildiv(m, tiling.l1_tile[0]) * asc.ceildiv(n, tiling.l1_tile[1]))
    host.choose(cores=cores, l1_tile=tiling.l1_tile, l0_tile=tiling.l0_tile)
    # Without Fixpipe only whole blocks reach global memory, so the rows of C are padded.
    c_pitch = n if tiling.has_fixpipe else asc.ceildiv(n, 16) * 16
    a, b = host.random("a", (m, k), dtype), host.random("b", (k, n), dtype)
    c = host.zeros("c", (m, c_pitch), dtype if element.is_float() else "int32")
    matmul_kernel[cores](a, b, c, m, n, k, c_pitch, tiling)
    exact = np.float32 if element.is_float() else np.float64
    host.expect("c", c, lambda: a.astype(exact) @ b.astype(exact))
