"""sinh(x) = (exp(x) - exp(-x)) / 2, in the three stages of the Ascend C certification exercise."""

import numpy as np

import npusim
from npusim import Size, asc


class SinhTiling(asc.Struct):
    total_length = asc.Field(asc.int32)
    tile_num = asc.Field(asc.int32)


class Sinh:
    @asc.jit
    def __init__(self, x, y, tiling, buffers):
        block_length = tiling.total_length // asc.get_block_num()
        self.tile_length = block_length // tiling.tile_num // buffers
        self.x_gm, self.y_gm = asc.GlobalTensor(), asc.GlobalTensor()
        self.x_gm.set_global_buffer(x + block_length * asc.get_block_idx(), block_length)
        self.y_gm.set_global_buffer(y + block_length * asc.get_block_idx(), block_length)

        pipe, tile_bytes = asc.TPipe(), self.tile_length * asc.float16.sizeof()
        self.in_queue, self.out_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
        pipe.init_buffer(self.in_queue, buffers, tile_bytes)
        pipe.init_buffer(self.out_queue, buffers, tile_bytes)

    @asc.jit
    def copy_in(self, progress):
        x = self.in_queue.alloc_tensor(asc.float16)
        asc.data_copy(x, self.x_gm[progress * self.tile_length :], self.tile_length)
        self.in_queue.enque(x)

    @asc.jit
    def compute(self):
        x, y = self.in_queue.deque(asc.float16), self.out_queue.alloc_tensor(asc.float16)
        asc.muls(y, x, -1.0, self.tile_length)
        asc.exp(y, y, self.tile_length)
        asc.exp(x, x, self.tile_length)
        asc.sub(y, x, y, self.tile_length)
        asc.muls(y, y, 0.5, self.tile_length)
        self.out_queue.enque(y)
        self.in_queue.free_tensor(x)

    @asc.jit
    def copy_out(self, progress):
        y = self.out_queue.deque(asc.float16)
        asc.data_copy(self.y_gm[progress * self.tile_length :], y, self.tile_length)
        self.out_queue.free_tensor(y)


@asc.jit
def sinh_kernel(x: asc.GlobalAddress, y: asc.GlobalAddress, tiling: SinhTiling, buffers: asc.ConstExpr[int]):
    kernel = Sinh(x, y, tiling, buffers)
    for progress in range(tiling.tile_num * buffers):
        kernel.copy_in(progress)
        kernel.compute()
        kernel.copy_out(progress)


@npusim.workload(space={"tile_num": [1, 2, 4, 8, 16, 32], "buffers": [1, 2], "cores": [1, 2, 4, 8, 16, 32]})
def sinh(host: npusim.Host, length: Size = 8 * 2048, cores: Size = 8, tile_num: Size = 8, buffers: Size = 2):
    """Hyperbolic sine in float16, through copy-in, compute and copy-out queues."""
    # Every copy must be whole 32-byte blocks, so the host pads the arrays.
    step = cores * tile_num * buffers * 16
    padded = -(-length // step) * step
    x, y = host.random("x", padded, low=-2, high=2), host.empty("y", padded)
    sinh_kernel[cores](x, y, SinhTiling(total_length=padded, tile_num=tile_num), buffers)
    host.expect("y", y, lambda: np.sinh(x[:length].astype(np.float32)), valid=length)
