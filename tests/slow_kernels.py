"""Kernels that are slow with some settings and quick with others. slow_kernels.cpp has each in C++."""

from npusim import asc

P = asc.TPosition
FLOATS = 8  # in a block of 32 bytes


def at(address, offset=0):
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(address + offset)
    return tensor


@asc.jit
def scratch(pipe, elements):
    plain = asc.TBuf(P.VECCALC)
    pipe.init_buffer(plain, 4 * elements)
    return plain.get(asc.float32)


@asc.jit
def fetch(queue, source, how):
    tile = queue.alloc_tensor(asc.float32)
    asc.data_copy(tile, source, how)
    queue.enque(tile)


@asc.jit
def store(queue, tile, target, how):
    queue.enque(tile)
    tile = queue.deque(asc.float32)
    asc.data_copy(target, tile, how)
    queue.free_tensor(tile)


@asc.jit
def stream(
    x, y, length: int, share: int, passes: int, has_barrier: int,
    BUFFER_NUM: asc.ConstExpr[int] = 2, TILE_LENGTH: asc.ConstExpr[int] = 4096,
):  # fmt: skip
    """Each block takes `share` elements, or an equal share if that is 0, and the last takes the rest."""
    pipe, inputs, outputs = asc.TPipe(), asc.TQue(P.VECIN, 1), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(inputs, BUFFER_NUM, TILE_LENGTH * 4)
    pipe.init_buffer(outputs, BUFFER_NUM, TILE_LENGTH * 4)
    share = share if share else length // asc.get_block_num()
    first = asc.get_block_idx() * share
    stop = length if asc.get_block_idx() == asc.get_block_num() - 1 else first + share
    for start in range(first, stop, TILE_LENGTH):
        count = min(TILE_LENGTH, stop - start)
        fetch(inputs, at(x, start), count)
        tile, result = inputs.deque(asc.float32), outputs.alloc_tensor(asc.float32)
        for _ in range(passes):
            asc.sqrt(tile, tile, count)
        asc.muls(result, tile, 0.5, count)
        inputs.free_tensor(tile)
        store(outputs, result, at(y, start), count)
        if has_barrier:
            asc.pipe_barrier(asc.PipeID.PIPE_ALL)


@asc.jit
def normalise(x, y, rows: int, width: int, prefetches: int):
    """Divides each row by its largest element."""
    pipe, inputs, outputs = asc.TPipe(), asc.TQue(P.VECIN, 2), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(inputs, 2, 4 * width)
    pipe.init_buffer(outputs, 2, 4 * width)
    work, first = scratch(pipe, 1024), asc.get_block_idx() * rows
    if prefetches:
        fetch(inputs, at(x, first * width), width)
    for row in range(rows):
        if row + prefetches < rows:
            fetch(inputs, at(x, (first + row + prefetches) * width), width)
        tile, result = inputs.deque(asc.float32), outputs.alloc_tensor(asc.float32)
        asc.reduce_max(result, tile, work, width)
        asc.muls(result, tile, 1.0 / result.get_value(0), width)
        inputs.free_tensor(tile)
        store(outputs, result, at(y, (first + row) * width), width)


@asc.jit
def doubled(x, y, tiles: int, by_element: int):
    pipe, inputs, outputs = asc.TPipe(), asc.TQue(P.VECIN, 1), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(inputs, 2, 4 * 4096)
    pipe.init_buffer(outputs, 2, 4 * 4096)
    for number in range(tiles):
        start = (asc.get_block_idx() * tiles + number) * 4096
        fetch(inputs, at(x, start), 4096)
        tile, result = inputs.deque(asc.float32), outputs.alloc_tensor(asc.float32)
        if by_element:
            for index in range(4096):
                result.set_value(index, 2.0 * tile.get_value(index))
        else:
            asc.muls(result, tile, 2.0, 4096)
        inputs.free_tensor(tile)
        store(outputs, result, at(y, start), 4096)


@asc.jit
def in_rectangles(x, y, rows: int, pitch: int, width: int, by_row: int):
    """Each block doubles `rows` rows of `pitch` elements, in tiles of 8192 elements that are `width` wide."""
    pipe, inputs, outputs = asc.TPipe(), asc.TQue(P.VECIN, 1), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(inputs, 2, 4 * 8192)
    pipe.init_buffer(outputs, 2, 4 * 8192)
    height, across, gap = 8192 // width, pitch // width, (pitch - width) // FLOATS
    for number in range(rows // height * across):
        start = (asc.get_block_idx() * rows + number // across * height) * pitch + number % across * width
        tile = inputs.alloc_tensor(asc.float32)
        asc.data_copy(tile, at(x, start), asc.DataCopyParams(height, width // FLOATS, gap, 0))
        inputs.enque(tile)
        tile, result = inputs.deque(asc.float32), outputs.alloc_tensor(asc.float32)
        if by_row:
            for row in range(height):
                asc.muls(result[row * width :], tile[row * width :], 2.0, width)
        else:
            asc.muls(result, tile, 2.0, 8192)
        inputs.free_tensor(tile)
        store(outputs, result, at(y, start), asc.DataCopyParams(height, width // FLOATS, 0, gap))


@asc.jit
def first_column(x, y, tiles: int, pitch: int):
    """Doubles the first block of each of 8 rows, 255 times for each tile. The rows are `pitch` blocks apart."""
    pipe, outputs = asc.TPipe(), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(outputs, 1, 256)
    rows, sums = scratch(pipe, 8 * 17 * FLOATS), outputs.alloc_tensor(asc.float32)
    asc.duplicate(rows, 1.0, 8 * 17 * FLOATS)
    for _ in range(tiles):
        asc.muls(sums, rows, 2.0, 64, 255, asc.UnaryRepeatParams(1, pitch, 0, 0))
    store(outputs, sums, at(y, 64 * asc.get_block_idx()), 64)


@asc.jit
def weighted(x, y, tiles: int, reloads: int):
    """Multiplies each tile by some of the weights with which x starts."""
    pipe, inputs, weights, outputs = asc.TPipe(), asc.TQue(P.VECIN, 1), asc.TQue(P.VECIN, 1), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(inputs, 2, 4 * 4096)
    pipe.init_buffer(weights, 2, 4 * 12288)
    pipe.init_buffer(outputs, 2, 4 * 4096)
    kept = weights.alloc_tensor(asc.float32)
    weights.free_tensor(kept)
    for number in range(tiles):
        start = (asc.get_block_idx() * tiles + number) * 4096
        if reloads or number == 0:
            fetch(weights, at(x), 12288)
            kept = weights.deque(asc.float32)
        fetch(inputs, at(x, start), 4096)
        tile, result = inputs.deque(asc.float32), outputs.alloc_tensor(asc.float32)
        asc.mul(result, tile, kept[64:], 4096)
        inputs.free_tensor(tile)
        if reloads:
            weights.free_tensor(kept)
        store(outputs, result, at(y, start), 4096)


@asc.jit
def in_passes(x, y, tiles: int, passes: int, part: int):
    """Reads x `passes` times, `part` tiles for each block at a time, and keeps the largest elements."""
    pipe, inputs, outputs = asc.TPipe(), asc.TQue(P.VECIN, 1), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(inputs, 2, 4 * 16384)
    pipe.init_buffer(outputs, 1, 4 * 8192)
    largest = outputs.alloc_tensor(asc.float32)
    asc.duplicate(largest, 0.0, 8192)
    for first in range(0, tiles, part):
        for _ in range(passes):
            for number in range(first, first + part):
                fetch(inputs, at(x, (asc.get_block_idx() * tiles + number) * 16384), 16384)
                tile = inputs.deque(asc.float32)
                asc.max(largest, largest, tile[64:], 8192)
                inputs.free_tensor(tile)
    store(outputs, largest, at(y, 8192 * asc.get_block_idx()), 8192)


@asc.jit
def halved(x, y, tiles: int, has_flag: int, joins: int, HAS_HINT: asc.ConstExpr[bool] = False):
    pipe, inputs, outputs = asc.TPipe(), asc.TQue(P.VECIN, 1), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(inputs, 2, 4 * 8192)
    pipe.init_buffer(outputs, 2, 4 * 8192)
    source = at(x)
    if HAS_HINT:
        source.set_l2_cache_hint(asc.CacheMode.CACHE_MODE_DISABLE)
    for number in range(tiles):
        start = (asc.get_block_idx() * tiles + number) * 8192
        fetch(inputs, source[start:], 8192)
        tile, result = inputs.deque(asc.float32), outputs.alloc_tensor(asc.float32)
        asc.muls(result, tile, 0.5, 8192)
        inputs.free_tensor(tile)
        store(outputs, result, at(y, start), 8192)
        if has_flag:
            asc.set_flag(asc.HardEvent.MTE3_MTE2, 3)
            asc.wait_flag(asc.HardEvent.MTE3_MTE2, 3)
        if joins:
            asc.sync_all()


@asc.jit
def passed_on(x, y, reach: int, has_flag: int):
    """In each round, a block halves what the block `reach` places on has stored in the round before."""
    pipe, inputs, outputs = asc.TPipe(), asc.TQue(P.VECIN, 1), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(inputs, 2, 4 * 2048)
    pipe.init_buffer(outputs, 2, 4 * 2048)
    block, blocks = asc.get_block_idx(), asc.get_block_num()
    for number in range(8):
        fetch(inputs, at(y, (number * blocks + (block + reach) % blocks) * 2048), 2048)
        tile, result = inputs.deque(asc.float32), outputs.alloc_tensor(asc.float32)
        asc.muls(result, tile, 0.5, 2048)
        inputs.free_tensor(tile)
        store(outputs, result, at(y, ((number + 1) * blocks + block) * 2048), 2048)
        if has_flag:
            asc.set_flag(asc.HardEvent.MTE3_MTE2, 3)
            asc.wait_flag(asc.HardEvent.MTE3_MTE2, 3)
        else:
            asc.sync_all()


@asc.jit
def row_sums(x, y, tiles: int, by_row: int):
    """A tile has 128 rows of 64 elements."""
    pipe, inputs, outputs = asc.TPipe(), asc.TQue(P.VECIN, 1), asc.TQue(P.VECOUT, 1)
    pipe.init_buffer(inputs, 2, 4 * 8192)
    pipe.init_buffer(outputs, 2, 4 * 128)
    one, work = scratch(pipe, 64), scratch(pipe, 64)
    for number in range(asc.get_block_idx() * tiles, (asc.get_block_idx() + 1) * tiles):
        fetch(inputs, at(x, number * 8192), 8192)
        tile, sums = inputs.deque(asc.float32), outputs.alloc_tensor(asc.float32)
        if by_row:
            for row in range(128):
                asc.reduce_sum(one, tile[row * 64 :], work, 64)
                sums.set_value(row, one.get_value(0))
        else:
            asc.whole_reduce_sum(sums, tile, 64, 128, 1, 1, 8)
        inputs.free_tensor(tile)
        store(outputs, sums, at(y, number * 128), 128)


@asc.jit(kernel_type=asc.KernelType.AIC_ONLY)
def into_l1(x, y, pitch: int):
    """Each block loads 1024 rows, 64 by 128 elements at a time."""
    tile = asc.LocalTensor(asc.float32, P.A1, 0, 64 * 128)
    for row in range(asc.get_block_idx() * 1024, (asc.get_block_idx() + 1) * 1024, 64):
        for column in range(0, 1024, 128):
            asc.data_copy(tile, at(x, row * pitch + column), asc.Nd2NzParams(1, 64, 128, 0, pitch, 64, 1, 0))


def matmul_of(result_at, is_mdl=True):
    half = asc.adv.MatmulType(P.GM, asc.CubeFormat.ND, asc.float16)
    result = asc.adv.MatmulType(result_at, asc.CubeFormat.ND, asc.float32)
    config = asc.adv.get_mdl_config() if is_mdl else asc.adv.get_normal_config()
    return asc.adv.Matmul(half, half, result, matmul_config=config)


@asc.jit(matmul_cube_only=True)
def product(a, b, c, tiling: asc.adv.TCubeTiling, IS_MDL: asc.ConstExpr[bool] = True):
    matmul, top = matmul_of(P.GM, IS_MDL), asc.get_block_idx() * tiling.single_core_m
    asc.adv.register_matmul(asc.TPipe(), asc.get_sys_workspace(), matmul, tiling)
    matmul.set_tensor_a(at(a, top * tiling.k_a))
    matmul.set_tensor_b(at(b))
    matmul.iterate_all(at(c, top * tiling.n))
    matmul.end()


@asc.jit
def fused(a, b, c, results, tiling: asc.adv.TCubeTiling, IS_SYNC: asc.ConstExpr[bool] = True):
    """Each vector core takes square roots of the tiles of its rows of the product, and stores them end to end."""
    pipe, matmul, outputs = asc.TPipe(), matmul_of(P.VECIN), asc.TQue(P.VECOUT, 1)
    asc.adv.register_matmul(pipe, asc.get_sys_workspace(), matmul, tiling)
    size, top = tiling.base_m * tiling.base_n, asc.get_block_idx() * tiling.single_core_m
    pipe.init_buffer(outputs, 2, 4 * size)
    matmul.set_tensor_a(at(a, top * tiling.k_a))
    matmul.set_tensor_b(at(b))
    if not IS_SYNC:
        matmul.set_workspace(at(results, top * tiling.n))
    with matmul.iterate(sync=IS_SYNC) as count:
        tile = outputs.alloc_tensor(asc.float32)
        matmul.get_tensor_c(tile, en_sequential_write=True, sync=IS_SYNC)
        for _ in range(4):
            asc.sqrt(tile, tile, size)
        store(outputs, tile, at(c, top * tiling.n + count * size), size)
    matmul.end()
