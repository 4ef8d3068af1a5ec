"""Cycle counts worked out on paper, on a chip whose parameters are round and whose memory never queues.

A load of 8 KiB is 16 requests, which just fill the window. They take 64 cycles if they hit, and 128 if they miss.
"""

import pytest

import npusim
from npusim import asc
from npusim.asc import HardEvent, PipeID, TPosition

FREE = [
    "launch.task_us", "launch.per_core_us", "instruction_cache.turn_us", "launch.core_start_cycles",
    "launch.mixed_start_cycles", "launch.block_dispatch_cycles", "scalar.integer_cycles", "scalar.branch_cycles",
    "instruction_cache.cold_fill_cycles", "launch.argument_word_cycles", "scalar.stack_cycles",
    "scalar.division_cycles", "scalar.cache_miss_cycles", "scalar.cold_miss_cycles",
    "sync.flag_cycles", "sync.barrier_cycles", "l2.write_latency_cycles", "l2.bank_busy_cycles",
    "dram.burst_overhead_bytes", "dram.turnaround_cost_ratio", "dram.drift_cycles", "dram.channel_busy_cycles",
    "l2.same_line_cycles", "paths.gm_to_ub.request_cycles",
]  # fmt: skip
PAPER = dict.fromkeys(FREE, 0) | {
    "clock_mhz": 1000, "scalar.issue_cycles": 1e-6, "l2.bandwidth_gb_s": 1e9, "l2.requests_per_ns": 1e9,
    "dram.bandwidth_gb_s": 1e9, "l2.read_latency_cycles": 64, "dram.latency_cycles": 64,
    "dma.copies_in_flight": 1000, "sync.cross_core_cycles": 500, "cube.issue_cycles": 2, "cube.latency_cycles": 60,
    "paths.gm_to_ub.bytes_per_cycle": 128, "paths.gm_to_ub.requests_in_flight": 16,
    "paths.gm_to_ub.latency_cycles": 200, "paths.ub_to_gm.bytes_per_cycle": 128, "paths.ub_to_gm.latency_cycles": 100,
    "vector.instructions.add.latency_cycles": 20,
}  # fmt: skip
X = npusim.placeholder(2**26)


def cycles(kernel, *arguments, blocks=1, cache="cold", **hw):
    changes = PAPER | {key.replace("__", "."): value for key, value in hw.items()}
    with npusim.Device(hw=changes, timing_only=True, cache=cache):
        return kernel[blocks](*arguments).cycles


def ub(address, count=4096):
    return asc.LocalTensor(asc.float16, TPosition.VECCALC, address, count)


def gm(address):
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(address)
    return tensor


@asc.jit
def loads(x, count: int, barrier: asc.ConstExpr[bool]):
    for i in range(count):
        asc.data_copy(ub(i % 2 * 8192), gm(x + (asc.get_block_idx() * count + i) * 4096), 4096)
        if barrier:
            asc.pipe_barrier(PipeID.PIPE_MTE2)


def test_independent_copies_overlap_their_latency_and_dependent_ones_do_not():
    assert cycles(loads, X, 10, False) == 10 * 128 + 200
    assert cycles(loads, X, 10, True) == 10 * (128 + 200)


def test_hits_run_at_the_port_rate():
    assert cycles(loads, X, 10, False, cache="warm") == 10 * 64 + 200


def test_cores_share_dram():
    served = cycles(loads, X, 100, False, blocks=32, dram__bandwidth_gb_s=1024)
    assert served == pytest.approx(100 * 32 * 8192 // 1024 + 200, abs=8)


def test_cores_share_l2():
    served = cycles(loads, X, 10, False, blocks=32, cache="warm", l2__bandwidth_gb_s=2048)
    assert served == pytest.approx(10 * 32 * 4 + 200, abs=8)


def test_a_longer_round_trip_slows_a_stream_unless_more_requests_are_in_flight():
    assert cycles(loads, X, 10, False, dram__latency_cycles=192) == 10 * 256 + 200
    wide = cycles(loads, X, 10, False, dram__latency_cycles=192, paths__gm_to_ub__requests_in_flight=64)
    assert wide == 10 * 64 + 200 + 192


def test_more_blocks_than_cores_run_in_waves():
    assert cycles(loads, X, 1, False, blocks=81) == 3 * (128 + 200)


def test_a_later_block_waits_for_the_dispatchers_round():
    start = one_round = 40 * 25
    assert cycles(loads, X, 1, False, blocks=81, launch__per_core_us=0.025) == start + 2 * one_round + 128 + 200


def test_l2_is_kept_across_launches_until_it_is_pushed_out():
    other = npusim.placeholder(2**26)
    with npusim.Device(hw=PAPER | {"l2.size_mib": 1}, timing_only=True):
        times = [loads[1](array, count, False).cycles for array, count in ((X, 32), (X, 32), (other, 256), (X, 32))]
    assert [times[0], times[1], times[3]] == [32 * 128 + 200, 32 * 64 + 200, 32 * 128 + 200]


def test_cores_fetch_code_unless_they_have_just_run_it_or_it_is_preloaded():
    fetch = 3 * 100  # the last core waits for the three others
    with npusim.Device(hw=PAPER | {"instruction_cache.turn_us": 0.1}, timing_only=True) as device:

        def start_up(barrier):
            return loads[4](npusim.placeholder(2**20), 1, barrier).cycles - (128 + 200)

        assert [start_up(False), start_up(False), start_up(True)] == [fetch, 0, fetch]
        device.preload_code()
        assert [start_up(False), start_up(True)] == [0, fetch]
        device.preload_code()
        assert loads[4](X, 1, False).what_if().cycles == 128 + 200  # its data is still in DRAM


def test_a_what_if_that_removes_instructions_still_finds_the_kernels_code():
    with npusim.Device(hw=PAPER | {"instruction_cache.turn_us": 0.1}, timing_only=True):
        first, second = (loads[4](npusim.placeholder(2**20), 10, True) for _ in range(2))
    overlapped = 10 * 128 + 200
    assert [run.what_if(without="barriers").cycles for run in (first, second)] == [300 + overlapped, overlapped]


@asc.jit
def rows(x, row_bytes: int, pitch_bytes: int):
    asc.data_copy_pad(ub(0, 2**16), gm(x), asc.DataCopyExtParams(100, row_bytes, pitch_bytes - row_bytes, 0))


@pytest.mark.parametrize(("offset", "row_bytes", "sectors"), [(0, 256, 2), (16, 256, 3), (0, 32, 1), (60, 16, 2)])
def test_rows_are_rounded_out_to_sectors(offset, row_bytes, sectors):
    @asc.jit
    def shifted(x):
        rows(x + offset, row_bytes, 1536)

    assert cycles(shifted, X, cache="warm", l2__read_latency_cycles=0) == 100 * sectors + 200


# A request is a sector of 128 bytes, or an aligned block of two or four whole ones.
@pytest.mark.parametrize(
    ("offset", "row_bytes", "requests"),
    [(0, 512, 1), (0, 384, 2), (0, 480, 3), (64, 512, 3), (128, 512, 2), (16, 512, 4), (192, 640, 2)],
)
def test_rows_are_cut_into_aligned_requests(offset, row_bytes, requests):
    @asc.jit
    def shifted(x):
        rows(x + offset, row_bytes, 1536)

    timed = cycles(shifted, X, cache="warm", paths__gm_to_ub__request_cycles=10)
    assert timed == 100 * requests * 10 + 200


@asc.jit
def one_add(second: int, block_stride: int):
    params = asc.BinaryRepeatParams(block_stride, 1, 1, 8 * block_stride, 8, 8)
    asc.add(ub(131072, 2**15), ub(0), ub(second), 128, 16, params)


@pytest.mark.parametrize(("second", "stride", "per_repeat"), [(8192 + 256, 1, 1), (8192, 1, 2), (8192 + 256, 16, 8)])
def test_bank_conflicts(second, stride, per_repeat):
    assert cycles(one_add, second, stride) == 16 * per_repeat + 20


@asc.jit
def product(dtype: asc.ConstExpr):
    a, b = (asc.LocalTensor(dtype, position, 0, 128 * 64) for position in (TPosition.A2, TPosition.B2))
    c = asc.LocalTensor(asc.float32 if dtype.is_float() else asc.int32, TPosition.CO1, 0, 128 * 128)
    asc.mmad(c, a, b, asc.MmadParams(120, 128, 64))


@pytest.mark.parametrize(("dtype", "steps"), [(asc.float16, 256), (asc.int8, 128), (asc.float32, 1024)])
def test_cube_rates(dtype, steps):
    assert cycles(product, dtype) == steps + 2 + 60


@asc.jit
def hand_off(x):
    if asc.ascend_is_aic():
        product(asc.float16)
        asc.cross_core_set_flag(0, 2, PipeID.PIPE_M)
    else:
        asc.cross_core_wait_flag(0)
        loads(x, 1, False)


def test_a_vector_core_starts_after_the_cubes_flag_arrives():
    assert cycles(hand_off, X) == (256 + 2 + 60) + 500 + (128 + 200)


@asc.jit
def pipeline(x, tiles: int, buffers: asc.ConstExpr[int]):
    pipe, queue = asc.TPipe(), asc.TQue(TPosition.VECIN, 1)
    pipe.init_buffer(queue, buffers, 8192)
    for i in range(tiles):
        tile = queue.alloc_tensor(asc.float16)
        asc.data_copy(tile, gm(x + i * 4096), 4096)
        queue.enque(tile)
        tile = queue.deque(asc.float16)
        asc.add(ub(131072), tile, tile, 4096)
        queue.free_tensor(tile)


def test_buffers_gain_only_what_the_flags_allow():
    round_trip = 128 + 200 + 32 + 20
    assert cycles(pipeline, X, 1000, 1) == 1000 * round_trip
    assert cycles(pipeline, X, 1000, 2) == 500 * round_trip + 128
    assert cycles(pipeline, X, 1000, 4) == 999 * 128 + round_trip


@asc.jit
def behind_a_full_queue(x, adds: int):
    asc.data_copy(ub(0), gm(x), 4096)
    asc.set_flag(HardEvent.MTE2_V)
    asc.wait_flag(HardEvent.MTE2_V)
    for i in range(adds):
        asc.add(ub(65536 + i * 256, 128), ub(0), ub(0), 128)
    asc.scalar_work(1000)


def test_a_full_queue_stops_issue():
    assert cycles(behind_a_full_queue, X, 39, cores__vector_queue_entries=40) == 1000
    assert cycles(behind_a_full_queue, X, 40, cores__vector_queue_entries=40) == 128 + 200 + 1000


@asc.jit
def scalar_copy(count: int):
    for i in range(count):
        ub(0).set_value(i % 4096, ub(8192).get_value(i % 4096))


def test_a_long_scalar_loop_is_counted_exactly():
    assert cycles(scalar_copy, 10**6, scalar__access_cycles=7, scalar__store_cycles=3) == pytest.approx(
        10 * 10**6, abs=3
    )


@asc.jit
def passed_on(x):
    if asc.get_block_idx() == 0:
        asc.data_copy(gm(x), ub(0), 4096)
    asc.sync_all()
    if asc.get_block_idx() == 1:
        asc.data_copy(ub(0), gm(x), 4096)


def test_what_another_core_has_just_written_is_not_fetched_from_dram():
    with npusim.Device(hw=PAPER, timing_only=True, cache="cold"):
        assert passed_on[2](X).summary()["dram_gb_s"] == 0


@asc.jit
def handed_to_the_vector_cores(x):
    if asc.ascend_is_aic():
        l1 = asc.LocalTensor(asc.float16, TPosition.A1, 0, 4096)
        asc.data_copy(l1, gm(x), 4096)
        asc.pipe_barrier(PipeID.PIPE_ALL)
        asc.data_copy(gm(x + 4096), l1, 4096)
        asc.cross_core_set_flag(0, 2, PipeID.PIPE_MTE3)
    else:
        asc.cross_core_wait_flag(0)
        asc.data_copy(ub(0), gm(x + 4096), 4096)


def test_what_the_cube_hands_over_is_not_fetched_from_dram():
    with npusim.Device(hw=PAPER, timing_only=True):
        run = handed_to_the_vector_cores[1](X)
    assert run.summary()["dram_gb_s"] * run.time_us * 1e3 == pytest.approx(8192)
