"""Small kernels whose times can be worked out on paper."""

import numpy as np

import npusim
from npusim import asc

# Issue takes a cycle and other scalar work none; a flag takes a cycle, and a launch 1000.
PAPER = {
    "clock_mhz": 1000, "launch.task_us": 1, "launch.per_core_us": 0, "instruction_cache.turn_us": 0,
    "instruction_cache.cold_fill_cycles": 0, "launch.argument_word_cycles": 0,
    "launch.core_start_cycles": 0, "scalar.integer_cycles": 0, "scalar.branch_cycles": 0, "scalar.issue_cycles": 1,
    "scalar.stack_cycles": 0, "scalar.cache_miss_cycles": 0, "scalar.cold_miss_cycles": 0,
    "sync.flag_cycles": 1, "sync.barrier_cycles": 0,
    "vector.instructions.duplicate.latency_cycles": 20, "vector.instructions.duplicate.cycles_per_repeat_16bit": 1,
}  # fmt: skip


def buffer(pipe, elements):
    plain = asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(plain, elements * 2)
    return plain.get(asc.float16)


@asc.jit
def fill_then_work(y: asc.GlobalAddress):
    """The scalar unit waits for 100 repeats of the vector unit, and then works for 500 cycles."""
    local = buffer(asc.TPipe(), 12800)
    asc.duplicate(local, 1.0, 12800)
    asc.set_flag(asc.HardEvent.V_S, 0)
    asc.wait_flag(asc.HardEvent.V_S, 0)
    asc.scalar_work(500)


@asc.jit
def with_barriers(x: asc.GlobalAddress, y: asc.GlobalAddress, tiles: int):
    """Doubles x. Queues order everything but the last copy, so of its two barriers only the second is needed."""
    x_gm, y_gm, pipe = asc.GlobalTensor(), asc.GlobalTensor(), asc.TPipe()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    inputs, outputs = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(inputs, 2, 8192)
    pipe.init_buffer(outputs, 2, 8192)
    for tile in range(tiles):
        local = inputs.alloc_tensor(asc.float16)
        asc.data_copy(local, x_gm[tile * 4096 :], 4096)
        inputs.enque(local)
        local, result = inputs.deque(asc.float16), outputs.alloc_tensor(asc.float16)
        asc.muls(result, local, 2.0, 4096)
        inputs.free_tensor(local)
        outputs.enque(result)
        result = outputs.deque(asc.float16)
        asc.data_copy(y_gm[tile * 4096 :], result, 4096)
        outputs.free_tensor(result)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)  # idle
    mark = buffer(pipe, 16)
    asc.duplicate(mark, 1.0, 16)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)  # vital
    asc.data_copy(y_gm[tiles * 4096 :], mark, 16)


@asc.jit
def steered(counts: asc.GlobalAddress):
    """Its trip count is read from memory, and each add has bank conflicts."""
    counts_gm = asc.GlobalTensor()
    counts_gm.set_global_buffer(counts)
    local = buffer(asc.TPipe(), 3 * 8192)
    asc.duplicate(local, 1.0, 3 * 8192)
    for _ in range(counts_gm.get_value(0)):
        asc.add(local, local[8192:], local[16384:], 8192)


@asc.jit
def meeting(y: asc.GlobalAddress):
    """Block 0 works for 3000 cycles, and the others wait for it at another line."""
    if asc.get_block_idx() == 0:
        for _ in range(1000):
            asc.scalar_work(2)
        asc.sync_all()
    else:
        asc.sync_all()
        asc.scalar_work(700)


@asc.jit
def long_loop(y: asc.GlobalAddress, outer: int, inner: int):
    local = buffer(asc.TPipe(), 1280)
    for _ in range(outer):
        for _ in range(inner):
            asc.duplicate(local, 1.0, 1280)
        asc.scalar_work(2000)


def launch(kernel, *arguments, blocks=1, **options):
    with npusim.Device("910b3", **options):
        return kernel[blocks](*arguments)


def barrier_run(tiles=12):
    return launch(with_barriers, np.ones(tiles * 4096, np.float16), np.zeros(tiles * 4096 + 16, np.float16), tiles)


def line_of(text):
    with open(__file__, encoding="utf-8") as source:
        return next(number for number, line in enumerate(source, 1) if text in line)
