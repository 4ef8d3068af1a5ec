"""The streaming, vector and matmul benchmarks that were measured on a 310B1."""

from npusim import asc
from npusim.adv import MatmulType, TCubeTiling
from npusim.asc import PipeID, TPosition
from npusim.ops.stages import global_tensor, local_buffer

VECTOR_TILE = 8192


def _queue(pipe: asc.TPipe, position: TPosition, buffers: int, tile: int) -> asc.TQue:
    queue = asc.TQue(position, buffers)
    pipe.init_buffer(queue, buffers, 2 * tile)
    return queue


@asc.jit
def stream(x: asc.GlobalAddress, y: asc.GlobalAddress, tiles: int, setup: tuple[int, int, str]) -> None:
    """Each block reads its tiles, writes them, or does both. A plain read looks at one value of each tile."""
    tile, buffers, mode = setup
    pipe, reads, writes = asc.TPipe(), mode != "write", mode.endswith("write")
    incoming = _queue(pipe, TPosition.VECIN, buffers, tile if reads else 16)
    outgoing = _queue(pipe, TPosition.VECOUT, buffers, tile if writes else 16)
    kept = local_buffer(pipe, TPosition.VECCALC, tile if mode == "read+add" else 16, x.dtype)
    if mode == "write":
        source = outgoing.alloc_tensor(x.dtype)  # which leaves one buffer for the loop
        asc.duplicate(source, 1, tile)
    else:
        asc.duplicate(kept, 0, tile if mode == "read+add" else 16)
    first = asc.get_block_idx() * tiles * tile
    for start in range(first, first + tiles * tile, tile):
        if reads:
            source = incoming.alloc_tensor(x.dtype)
            asc.data_copy(source, global_tensor(x + start), tile)
            incoming.enque(source)
            source = incoming.deque(x.dtype)
        if writes:
            result = outgoing.alloc_tensor(x.dtype)
            asc.adds(result, source, 0, tile)
            outgoing.enque(result)
            result = outgoing.deque(x.dtype)
            asc.data_copy(global_tensor(y + start), result, tile)
            outgoing.free_tensor(result)
        elif mode == "read":
            kept.set_value(0, source.get_value(0))
        else:
            asc.add(kept, kept, source, tile)
        if reads:
            incoming.free_tensor(source)
    if mode == "write":
        outgoing.free_tensor(source)
    asc.pipe_barrier(PipeID.PIPE_ALL)


@asc.jit
def compute(unused: asc.GlobalAddress, loops: int, mode: str) -> None:
    pipe = asc.TPipe()
    a, b, c = [local_buffer(pipe, TPosition.VECCALC, VECTOR_TILE, asc.float16) for _ in range(3)]
    for tensor in (a, b, c):
        asc.duplicate(tensor, 1, VECTOR_TILE)
    for _ in range(loops):
        if mode == "independent Add":
            asc.add(a, b, c, VECTOR_TILE)
        elif mode == "Muls":
            asc.muls(a, b, 1.5, VECTOR_TILE)
        else:
            asc.add(a, a, b, VECTOR_TILE)
            asc.mul(b, a, b, VECTOR_TILE)


@asc.jit
def product(a: asc.GlobalAddress, b: asc.GlobalAddress, c: asc.GlobalAddress, tiling: TCubeTiling) -> None:
    operand, result = [MatmulType(TPosition.GM, asc.CubeFormat.ND, array.dtype) for array in (a, c)]
    matmul = asc.adv.Matmul(operand, operand, result)
    asc.adv.register_matmul(asc.TPipe(), matmul, tiling)
    matmul.set_tensor_a(global_tensor(a))
    matmul.set_tensor_b(global_tensor(b))
    matmul.iterate_all(global_tensor(c))
    matmul.end()
