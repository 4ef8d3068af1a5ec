"""Kernels that the shortcuts do not suit, each row in a fresh process: python benchmarks/irregular.py [ROW]"""

import json
import sys
import time

import numpy as np
from speed import child
from yardstick import yardstick

import npusim
from npusim import asc
from npusim.asc.lib import host as tiling_api
from npusim.isa.rounding import widen

ROWS_PER_TILE, COLUMNS_PER_TILE = 128, 256
SIDE = 128  # of the tiles of the quantised matmul
TINY_LAUNCHES = 2000
Position = asc.TPosition


@asc.jit
def tensor_at(address):
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(address)
    return tensor


@asc.jit
def queue_of(pipe, position, buffers, size_bytes):
    queue = asc.TQue(position, 1)
    pipe.init_buffer(queue, buffers, size_bytes)
    return queue


def matmul_of(pipe, tiling, dtype, result, position=Position.GM):
    operand = asc.adv.MatmulType(Position.GM, asc.CubeFormat.ND, dtype)
    output = asc.adv.MatmulType(position, asc.CubeFormat.ND, result)
    matmul = asc.adv.Matmul(operand, operand, output, matmul_config=asc.adv.get_mdl_config())
    asc.adv.register_matmul(pipe, asc.get_sys_workspace(), matmul, tiling)
    return matmul


def tiling_of(share, whole, dtype, result, position="GM", base=(-1, -1)):
    search, tiling = tiling_api.MatmulApiTiling(tiling_api.get_ascendc_platform()), asc.adv.TCubeTiling()
    for set_type in (search.set_a_type, search.set_b_type):
        set_type(tiling_api.TPosition.GM, tiling_api.CubeFormat.ND, tiling_api.DataType[dtype], False)
    search.set_c_type(tiling_api.TPosition[position], tiling_api.CubeFormat.ND, tiling_api.DataType[result])
    search.set_shape(*share)
    search.set_org_shape(*whole)
    search.set_fix_split(*base, -1)
    assert search.get_tiling(tiling) == 0
    return tiling


@asc.jit(matmul_cube_only=True)
def experts_kernel(x, weights, y, row_counts, tiling: asc.adv.TCubeTiling, experts: int, n: int, k: int):
    """The tiles of all experts are dealt out in turn. Each core goes through all of them, so no two fold."""
    matmul, columns = matmul_of(asc.TPipe(), tiling, x.dtype, y.dtype), n // COLUMNS_PER_TILE
    first_row, first_tile = 0, 0
    for expert in range(experts):
        rows = tensor_at(row_counts).get_value(expert)
        tiles = asc.ceildiv(rows, ROWS_PER_TILE) * columns
        for tile in range(tiles):
            if (first_tile + tile) % asc.get_block_num() != asc.get_block_idx():
                continue
            top, left = tile // columns * ROWS_PER_TILE, tile % columns * COLUMNS_PER_TILE
            matmul.set_single_shape(min(ROWS_PER_TILE, rows - top), COLUMNS_PER_TILE, k)
            matmul.set_tensor_a(tensor_at(x + (first_row + top) * k))
            matmul.set_tensor_b(tensor_at(weights + expert * k * n + left))
            matmul.iterate_all(tensor_at(y + (first_row + top) * n + left))
        first_row, first_tile = first_row + rows, first_tile + tiles
    matmul.end()


@npusim.workload
def experts_matmul(host, m: int = 4096, n: int = 4096, k: int = 7168, experts: int = 32):
    cuts = np.sort(np.random.default_rng(1).integers(0, m, experts - 1))
    x, weights, y = host.random("x", (m, k)), host.random("weights", (experts, k, n)), host.empty("y", (m, n))
    tiling = tiling_of((ROWS_PER_TILE, COLUMNS_PER_TILE, k), (m, n, k), "DT_FLOAT16", "DT_FLOAT16")
    counts = np.diff([0, *cuts, m]).astype(np.int32)
    experts_kernel[host.chip.cube_cores](x, weights, y, counts, tiling, experts, n, k)
    host.expect("y", y, lambda: np.vstack([widen(a) @ widen(b) for a, b in zip(np.split(x, cuts), weights)]))


@asc.jit
def dispatch_kernel(x, places, y, tokens: int, copies: int, width: int):
    """Each token goes to the rows that its experts have for it."""
    pipe, queue = asc.TPipe(), asc.TQueBind(Position.VECIN, Position.VECOUT, 1)
    pipe.init_buffer(queue, 2, 2 * width)
    for token in range(asc.get_block_idx(), tokens, asc.get_block_num()):
        row = queue.alloc_tensor(x.dtype)
        asc.data_copy(row, tensor_at(x + token * width), width)
        queue.enque(row)
        row = queue.deque(x.dtype)
        for copy in range(token * copies, (token + 1) * copies):
            asc.data_copy(tensor_at(y + tensor_at(places).get_value(copy) * width), row, width)
        queue.free_tensor(row)


@npusim.workload
def dispatch(host, tokens: int = 9216, copies: int = 8, width: int = 7168):
    places = np.random.default_rng(1).permutation(tokens * copies).astype(np.int32)
    x, y = host.random("x", (tokens, width)), host.empty("y", (tokens * copies, width))
    dispatch_kernel[host.chip.vector_cores](x, places, y, tokens, copies, width)
    host.expect("y", y, lambda: x[np.argsort(places) // copies])


@asc.jit
def gated_kernel(x, weights, y, tiling: asc.adv.TCubeTiling, scale: float):
    """The lower half of each int32 tile gates its upper half. A vector core takes a band of columns."""
    pipe, half = asc.TPipe(), SIDE * SIDE // 2
    matmul = matmul_of(pipe, tiling, asc.int8, asc.int32, Position.VECIN)
    sums, results = queue_of(pipe, Position.VECIN, 1, 8 * half), queue_of(pipe, Position.VECOUT, 1, 4 * half)
    matmul.set_tensor_a(tensor_at(x))
    matmul.set_tensor_b(tensor_at(weights + asc.get_block_idx() * tiling.single_core_n))
    first = asc.get_block_idx() * tiling.m * tiling.single_core_n // 2
    with matmul.iterate() as number:
        tile = sums.alloc_tensor(asc.int32)
        matmul.get_tensor_c(tile, en_sequential_write=True)
        sums.enque(tile)
        tile, result = sums.deque(asc.int32), results.alloc_tensor(asc.float32)
        values = tile.reinterpret_cast(asc.float32)
        asc.cast(values, tile, asc.RoundMode.CAST_NONE, 2 * half)
        asc.muls(values, values, scale, 2 * half)
        asc.muls(result, values, -1.0, half)
        asc.exp(result, result, half)
        asc.adds(result, result, 1.0, half)
        asc.div(result, values, result, half)
        asc.mul(result, result, values[half:], half)
        sums.free_tensor(tile)
        results.enque(result)
        result = results.deque(asc.float32)
        asc.data_copy(tensor_at(y + first + number * half), result, half)
        results.free_tensor(result)
    matmul.end()


@npusim.workload
def gated_matmul(host, m: int = 4096, n: int = 28672, k: int = 4096, bands: int = 32):
    x, weights = host.random("x", (m, k), "int8"), host.random("weights", (k, n), "int8")
    tiling = tiling_of((m, n // bands, k), (m, n, k), "DT_INT8", "DT_INT32", "VECIN", (SIDE, SIDE))
    gated_kernel[bands // 2](x, weights, host.empty("y", m * n // 2, "float32"), tiling, 1e-3)


@asc.jit
def ragged_kernel(x, y, lengths, rows: int, width: int):
    """Each row has a length of its own, so no two cores and no two iterations are alike."""
    pipe = asc.TPipe()
    inputs, outputs = queue_of(pipe, Position.VECIN, 2, 2 * width), queue_of(pipe, Position.VECOUT, 2, 2 * width)
    for row in range(asc.get_block_idx(), rows, asc.get_block_num()):
        length, values = tensor_at(lengths).get_value(row), inputs.alloc_tensor(x.dtype)
        asc.data_copy(values, tensor_at(x + row * width), length)
        inputs.enque(values)
        values, result = inputs.deque(x.dtype), outputs.alloc_tensor(x.dtype)
        asc.exp(result, values, length)
        asc.adds(result, result, 1.0, length)
        inputs.free_tensor(values)
        outputs.enque(result)
        result = outputs.deque(x.dtype)
        asc.data_copy(tensor_at(y + row * width), result, length)
        outputs.free_tensor(result)


def ragged_launcher(rows, cores, width=4096):
    x, y = npusim.placeholder((rows, width)), npusim.placeholder((rows, width))
    lengths = np.random.default_rng(1).integers(1, 17, rows, np.int32) * (width // 16)
    return lambda: ragged_kernel[cores](x, y, lengths, rows, width)


def seconds_of(work):
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def whole_run(workload, **settings):
    seconds, run = seconds_of(lambda: npusim.run(workload, **settings))
    assert run.correct is not False, run.mismatch
    return seconds


def each_instruction():
    with npusim.Device(timing_only=True) as device:
        seconds, run = seconds_of(ragged_launcher(10_000, device.chip.vector_cores))
    return seconds / sum(trace.body.size for trace in run.execution.traces)


def tiny_launch(before):
    """The kernel has been compiled, for another device."""
    launch = ragged_launcher(1, 1)
    with npusim.Device(timing_only=True):
        launch()
    with npusim.Device(timing_only=True):
        for _ in range(before):
            launch()
        return seconds_of(launch)[0]


# What measures each row in CPU seconds, and its target in yardsticks.
ROWS = {
    "grouped matmul 4096 x 4096 x 7168, 32 experts": (lambda: whole_run(experts_matmul, timing_only=True), 2),
    "grouped matmul 4096^3, 8 experts, with numerics": (lambda: whole_run(experts_matmul, k=4096, experts=8), 12),
    "9,216 tokens to 8 experts each": (lambda: whole_run(dispatch, timing_only=True), 4),
    "int8 matmul 4096 x 28672 x 4096 with SwiGLU": (lambda: whole_run(gated_matmul, timing_only=True), 1),
    "60,000 instructions, when every core differs": (lambda: 60_000 * each_instruction(), 1),
    "a tiny launch, the first on its device": (lambda: tiny_launch(0), 0.01),
    f"a tiny launch, the {TINY_LAUNCHES:,}th": (lambda: tiny_launch(TINY_LAUNCHES - 1), 0.01),
}


def measure(name):
    npusim.run(experts_matmul, m=16, n=256, k=16, experts=1)  # imports aside
    return ROWS[name][0]()


def main() -> int:
    missed = False
    print("Timing only, unless a row says otherwise.")
    for name, (_, target) in ROWS.items():
        value = json.loads(child(__file__, name)[1]) / yardstick()
        print(f"{name:<52}{value:8.3f}   target {target}" + "   MISSED" * (value > target), flush=True)
        missed |= value > target
    return int(missed)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]))) if sys.argv[1:] else sys.exit(main())
