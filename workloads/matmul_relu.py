"""relu(A B): the cube hands each tile to the vector unit.

On a 910B the tile goes through a ring of slots in global memory, under cross-core flags. On a 310P or a 310B
both units share a core, and the ReLU is applied on the way out of L0C.
"""

import numpy as np

import npusim
from npusim import Size, asc
from npusim.ops.matmul import BlockMmad, BlockShape, Matrix, swizzle
from npusim.ops.vector.transfers import with_slack

FILLED, EMPTIED = 0, 1  # cross-core flag ids
CUBE_WITH_VECTORS = 2  # cross-core mode


@asc.jit
def relu_rows(out, slot, rows, columns, queues):
    tile = queues[0].alloc_tensor(asc.float16)
    asc.data_copy_pad(tile, slot.tensor, asc.DataCopyExtParams(rows, columns * 2, (slot.pitch - columns) * 2, 0))
    queues[0].enque(tile)
    tile, result = queues[0].deque(asc.float16), queues[1].alloc_tensor(asc.float16)
    asc.relu(result, tile, rows * asc.ceildiv(columns, 16) * 16)
    queues[0].free_tensor(tile)
    queues[1].enque(result)
    result = queues[1].deque(asc.float16)
    asc.data_copy_pad(out.tensor, result, asc.DataCopyExtParams(rows, columns * 2, 0, (out.pitch - columns) * 2))
    queues[1].free_tensor(result)


@asc.jit
def matmul_relu_kernel(a, b, c, ring, m: int, n: int, k: int, pitch: int, shape, slots: asc.ConstExpr[int]):
    tile_m, tile_n, _ = shape.l1_tile
    core, cores = asc.get_block_idx() // asc.get_task_ratio(), asc.get_block_num()
    a_gm, b_gm, c_gm = Matrix.over(a, k), Matrix.over(b, n), Matrix.over(c, pitch)
    if ring is not None:
        ring_gm = Matrix.over(ring + core * slots * tile_m * tile_n, tile_n)
    grid = asc.ceildiv(m, tile_m), asc.ceildiv(n, tile_n)
    pipe, tasks = asc.TPipe(), asc.ceildiv(grid[0] * grid[1] - core, cores)

    if asc.ascend_is_aic():
        block = BlockMmad(pipe, shape, a.dtype, c.dtype)
        for turn in range(tasks):
            i, j = swizzle(core + turn * cores, *grid)
            rows, columns = min(tile_m, m - i * tile_m), min(tile_n, n - j * tile_n)
            block.multiply(a_gm.at(i * tile_m, 0), b_gm.at(0, j * tile_n), rows, columns, k)
            if ring is None:
                block.store(c_gm.at(i * tile_m, j * tile_n), rows, columns, relu=True)
            else:
                if turn >= slots:
                    asc.cross_core_wait_flag(EMPTIED, CUBE_WITH_VECTORS, asc.PipeID.PIPE_FIX)
                block.store(ring_gm.at(turn % slots * tile_m, 0), rows, columns)
                asc.cross_core_set_flag(FILLED, CUBE_WITH_VECTORS, asc.PipeID.PIPE_FIX)
        block.finish()
    else:
        queues = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
        share = asc.ceildiv(tile_m, max(2, asc.get_task_ratio()))  # the vector cores divide the rows; UB holds half
        for queue in queues:
            pipe.init_buffer(queue, 2, share * tile_n * 2)
        for turn in range(tasks):
            i, j = swizzle(core + turn * cores, *grid)
            rows, columns = min(tile_m, m - i * tile_m), min(tile_n, n - j * tile_n)
            asc.cross_core_wait_flag(FILLED, CUBE_WITH_VECTORS, asc.PipeID.PIPE_MTE2)
            for first in range(asc.get_sub_block_idx() * share, rows, asc.get_task_ratio() * share):
                out, slot = c_gm.at(i * tile_m + first, j * tile_n), turn % slots * tile_m + first
                relu_rows(out, ring_gm.at(slot, 0), min(share, rows - first), columns, queues)
            if turn + slots < tasks:
                asc.cross_core_set_flag(EMPTIED, CUBE_WITH_VECTORS, asc.PipeID.PIPE_MTE2)


@npusim.workload(space={"slots": [1, 2, 4], "l1_tile": [(64, 128, 256), (128, 128, 256), (128, 256, 256)]})
def matmul_relu(
    host: npusim.Host,
    m: Size = 1024,
    n: Size = 1024,
    k: Size = 1024,
    cores: Size | None = None,
    l1_tile: tuple[Size, Size, Size] | None = None,
    slots: Size = 2,
):
    """A float16 matrix product on the cube, followed by ReLU on the vector unit."""
    shape = BlockShape.choose(m, n, k, asc.float16, l1_tile)
    tile_m, tile_n, _ = shape.l1_tile
    cores = cores or min(host.chip.cube_cores, asc.ceildiv(m, tile_m) * asc.ceildiv(n, tile_n))
    host.choose(cores=cores, l1_tile=shape.l1_tile)
    pitch = asc.ceildiv(n, 16) * 16 if host.chip.coupled else n
    a, b, c = host.random("a", (m, k)), host.random("b", (k, n)), host.empty("c", (m, pitch))
    ring = None if host.chip.coupled else host.empty("ring", (cores, slots, tile_m, tile_n))
    ragged = host.chip.coupled and (k % 16 or n % 16)  # the 310P reads such rows in whole blocks
    operands = [with_slack(x, True) if ragged else x for x in (a, b)]
    matmul_relu_kernel[cores](*operands, c, ring, m, n, k, pitch, shape, slots)
    host.expect("c", c, lambda: np.maximum(a.astype(np.float32) @ b.astype(np.float32), 0), valid=(m, n))
