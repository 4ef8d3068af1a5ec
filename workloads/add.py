"""z = x + y, tile by tile, on every vector core."""

import numpy as np

import npusim
from npusim import Size, asc


@asc.jit
def add_kernel(
    x: asc.GlobalAddress,
    y: asc.GlobalAddress,
    z: asc.GlobalAddress,
    length: asc.int64,
    per_core: asc.int64,
    tile: int,
    buffers: asc.ConstExpr[int],
    bypass_l2: asc.ConstExpr[bool],
):
    first = asc.get_block_idx() * per_core
    x_gm, y_gm, z_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x + first)
    y_gm.set_global_buffer(y + first)
    z_gm.set_global_buffer(z + first)
    if bypass_l2:
        x_gm.set_l2_cache_hint(asc.CacheMode.CACHE_MODE_DISABLE)
        y_gm.set_l2_cache_hint(asc.CacheMode.CACHE_MODE_DISABLE)

    pipe = asc.TPipe()
    x_queue, y_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECIN, 1)
    z_queue = asc.TQue(asc.TPosition.VECOUT, 1)
    for queue in (x_queue, y_queue, z_queue):
        pipe.init_buffer(queue, buffers, tile * x.dtype.sizeof())

    mine = min(per_core, length - first)
    for start in range(0, mine, tile):
        count = min(tile, mine - start)
        x_local, y_local = x_queue.alloc_tensor(x.dtype), y_queue.alloc_tensor(x.dtype)
        asc.data_copy(x_local, x_gm[start:], count)
        asc.data_copy(y_local, y_gm[start:], count)
        x_queue.enque(x_local)
        y_queue.enque(y_local)

        x_local, y_local = x_queue.deque(x.dtype), y_queue.deque(x.dtype)
        z_local = z_queue.alloc_tensor(x.dtype)
        asc.add(z_local, x_local, y_local, count)
        z_queue.enque(z_local)
        x_queue.free_tensor(x_local)
        y_queue.free_tensor(y_local)

        z_local = z_queue.deque(x.dtype)
        asc.data_copy(z_gm[start:], z_local, count)
        z_queue.free_tensor(z_local)


def add_space(chip, params):
    cores = {max(1, chip.vector_cores // share) for share in (1, 2, 4, 8)}
    return {"tile": [1024, 2048, 4096, 8192, 16384, 32768], "buffers": [1, 2], "cores": sorted(cores)}


@npusim.workload(space=add_space)
def add(
    host: npusim.Host,
    length: Size = 2**20,
    dtype: str = "float16",
    cores: Size | None = None,
    tile: Size = 4096,
    buffers: Size = 2,
    bypass_l2: bool = False,
):
    """Elementwise sum of two vectors."""
    block = 32 // asc.DataType(dtype).sizeof()
    if tile % block:
        raise npusim.InputError(f"add: tile must be a multiple of {block} {dtype} elements (32 bytes), not {tile}")
    # data_copy moves whole 32-byte blocks, so the host pads the arrays. Cores start on 512-byte lines.
    padded = -(-length // block) * block
    per_core = -(-padded // ((cores or host.chip.vector_cores) * 16 * block)) * 16 * block
    host.choose(cores=-(-padded // per_core))
    x, y, z = host.random("x", padded, dtype), host.random("y", padded, dtype), host.empty("z", padded, dtype)
    add_kernel[-(-padded // per_core)](x, y, z, padded, per_core, tile, buffers, bypass_l2)
    host.expect("z", z, lambda: np.add(x[:length], y[:length]), rtol=0, valid=length)
