"""Cores that wait for one another through global memory, and the scalar unit's other calls."""

import numpy as np
import pytest
from on_chip import assert_same, both_chips, drain, failure, in_gm, in_kernel, on_device, sample

import npusim
from npusim import asc

BLOCKS, ROUNDS = 4, 3


def local(dtype, address, count=64):
    return asc.LocalTensor(dtype, asc.TPosition.VECCALC, address, count)


def append_digit(number):
    """Turn x into 10 x + the block's index, so that the result spells the order of the cores."""
    tile = local(asc.int32, 1024)
    asc.data_copy(tile, number, 8)
    drain()
    asc.muls(tile, tile, 10, 8)
    asc.adds(tile, tile, asc.get_block_idx(), 8)
    drain()
    asc.data_copy(number, tile, 8)


@asc.jit
def backwards(number, marks):
    block, work = asc.get_block_idx(), local(asc.int32, 0)
    for turn in range(2):
        if turn > 0 or block < BLOCKS - 1:
            asc.ib_wait(marks, work, (block + 1) % BLOCKS, 0)
        append_digit(number)
        if turn == 0 or block > 0:
            asc.ib_set(marks, work, block, 0)


@asc.jit
def in_order(number, marks):
    work = local(asc.int32, 0)
    asc.init_determine_compute_workspace(marks, work)
    for _ in range(2):
        asc.wait_pre_block(marks, work)
        append_digit(number)
        asc.notify_next_block(marks, work)


@both_chips
@pytest.mark.parametrize(("body", "digits"), [(backwards, 32103210), (in_order, 1230123)])
def test_cores_take_turns(chip, body, digits):
    number, marks = np.zeros(8, np.int32), np.zeros(8 * BLOCKS, np.int32)
    run = in_gm(body, number, marks, chip=chip, blocks=BLOCKS, kernel_type=asc.KernelType.AIV_ONLY)
    assert (number[0], run.findings) == (digits, [])
    paths = npusim.load_chip(chip).paths
    assert run.cycles > 2 * BLOCKS * 2 * (paths["gm_to_ub"].latency_cycles + paths["ub_to_gm"].latency_cycles)
    with npusim.Device(chip, timing_only=True):
        assert on_device(body, number, marks, blocks=BLOCKS).cycles == run.cycles
    assert "another core" in str(run.explain())


def test_atomic_sums_follow_the_marks():
    @asc.jit
    def body(total, x, marks):
        block, work, tile = asc.get_block_idx(), local(asc.int32, 0), local(asc.float32, 1024)
        asc.data_copy(tile, x[8 * block :], 8)
        if block < 2:
            asc.ib_wait(marks, work, block + 1, 0)
        drain()
        asc.set_atomic_add(asc.float32)
        asc.data_copy(total, tile, 8)
        asc.set_atomic_none()
        if block > 0:
            asc.ib_set(marks, work, block, 0)

    total = np.zeros(8, np.float32)
    in_gm(body, total, np.repeat(np.float32([1, 1e9, -1e9]), 8), np.zeros(24, np.int32), blocks=3)
    assert total[0] == 1  # in block order the 1 would be lost


def test_a_mark_that_is_set_again_waits_until_it_is_taken():
    @asc.jit
    def body(marks):
        for _ in range(3):
            if asc.get_block_idx() == 0:
                asc.ib_set(marks, local(asc.int32, 0), 0, 0)

    assert failure(in_gm, body, np.zeros(16, np.int32), blocks=2).kind == "deadlock"


def test_misused_marks():
    def set_one(marks):
        asc.ib_set(marks, local(asc.int32, 0), asc.get_block_idx(), 1)

    assert "no ib_wait takes" in in_gm(set_one, np.zeros(16, np.int32)).findings[0].message
    assert "not zeroed" in failure(in_gm, set_one, np.ones(16, np.int32)).message
    assert failure(in_gm, set_one, np.zeros(8, np.int32)).kind == "out_of_bounds"
    assert "must all be running" in failure(in_gm, set_one, np.zeros(2000, np.int32), blocks=100).message
    waits = failure(in_gm, lambda marks: asc.ib_wait(marks, local(asc.int32, 0), 0, 0), np.zeros(8, np.int32))
    assert (waits.kind, "mark in global memory" in waits.message) == ("deadlock", True)


@asc.jit
def gather_sums(z, x, passed, marks, waits):
    barrier, block, tile = asc.GroupBarrier(marks.get_phy_addr(), 2, 3), asc.get_block_idx(), local(asc.float32, 0)
    for turn in range(ROUNDS):
        if block >= 3:
            asc.data_copy(tile, x[16 * turn + 8 * (block - 3) :], 8)
            drain()
            asc.data_copy(passed[16 * turn + 8 * (block - 3) :], tile, 8)
            barrier.arrive(block - 3)
        else:
            if waits:
                barrier.wait(block)
            asc.data_copy(tile, passed[16 * turn :], 16)
            drain()
            asc.data_copy(z[16 * (ROUNDS * block + turn) :], tile, 16)
        drain()


def test_a_group_barrier():
    x, z = sample(16 * ROUNDS, "float32"), np.zeros((3, 16 * ROUNDS), np.float32)
    arrays = z, x, np.zeros_like(x), np.zeros(3 * 512, np.uint8)
    assert not in_gm(lambda *tensors: gather_sums(*tensors, True), *arrays, blocks=5).findings
    assert_same(z, [x] * 3)
    assert failure(in_gm, lambda *tensors: gather_sums(*tensors, False), *arrays, blocks=5).kind == "deadlock"


def test_accesses_that_bypass_the_cache_may_share_a_line():
    def body(z, x):
        place = asc.get_block_idx()
        value = asc.read_gm_by_pass_dcache(x.get_phy_addr(place))
        asc.data_sync_barrier(asc.MemDsbT.DDR)
        asc.write_gm_by_pass_dcache(z.get_phy_addr(place), value + 1)

    x, z = sample(8, "int32"), np.zeros(8, np.int32)
    assert not in_gm(body, z, x, blocks=8).findings
    assert_same(z, x + 1)


@pytest.mark.parametrize("write", [asc.write_gm_by_pass_dcache, lambda z, value: z.set_value(0, value)])
def test_cores_that_write_different_values_to_one_element_race(write):
    assert failure(in_gm, lambda z: write(z, asc.get_block_idx()), np.zeros(8, np.int32), blocks=2).kind == "race"


@asc.jit
def relay(z, flags, cached, finishes_first, awaited):
    """Each block polls for the one before, and adds its digit to that block's number."""
    block = asc.get_block_idx()
    for turn in range(BLOCKS - 1, -1, -1):  # the last block comes to its loop first
        if turn == block:
            seen = awaited if block == 0 else -1
            while seen != awaited:
                if cached:
                    asc.data_cache_clean_and_invalid(asc.CacheLine.SINGLE_CACHE_LINE, flags[16 * (block - 1) :])
                    seen = flags.get_value(16 * (block - 1))
                else:
                    seen = asc.read_gm_by_pass_dcache(flags[16 * (block - 1) :])
            append_digit(z)
            if finishes_first:
                drain()
            if cached:
                flags.set_value(16 * block, 1)
                asc.data_cache_clean_and_invalid(asc.CacheLine.SINGLE_CACHE_LINE, flags[16 * block :])
            else:
                asc.write_gm_by_pass_dcache(flags[16 * block :], 1)


@pytest.mark.parametrize("cached", [False, True])
def test_a_loop_that_polls_orders_the_cores(cached):
    def launch(finishes_first, flags_start_as):
        z, flags = np.zeros(8, np.int32), np.full(16 * BLOCKS, flags_start_as, np.int32)
        return in_gm(lambda *tensors: relay(*tensors, cached, finishes_first, 1), z, flags, blocks=BLOCKS), z[0]

    run, number = launch(True, 0)
    assert (number, ["leaves the wait out" in finding.message for finding in run.findings]) == (123, [True])
    assert failure(launch, False, 0).kind == "race"  # the flag can overtake the copy
    assert failure(launch, True, 1).kind == "race"  # the loop ends without waiting


def test_registers_read_back():
    def results():
        asc.set_store_atomic_config(asc.AtomicDtype.ATOMIC_F16, asc.AtomicOp.ATOMIC_SUM)
        asc.wait_pre_task_end()
        asc.icache_preload(2)
        asc.set_next_task_start()
        return [*asc.get_store_atomic_config(), asc.get_icache_preload_status()]

    assert in_kernel(results) == [2, 0, 0]
    assert "gives 0" in in_gm(lambda _: asc.get_system_cycle(), np.zeros(8, np.int32)).findings[0].message


@both_chips
@pytest.mark.parametrize("plain", [False, True])
def test_one_buffer_serves_all_stages(chip, plain):
    at = asc.TPosition

    @asc.jit
    def body(z, x):
        pipe, queue, spare = asc.TPipe(), asc.TQueBind(at.VECIN, at.VECOUT, 1), asc.TBuf(at.VECCALC)
        pipe.init_buffer(queue, 2, 256)
        pipe.init_buffer(spare, 256)
        for start in range(0, 256, 64):
            tile = queue.alloc_tensor(asc.float32)
            asc.data_copy(tile, x[start:], 64)
            queue.enque(tile, at.GM, at.VECIN)
            tile = queue.deque(asc.float32, at.GM, at.VECIN)
            doubled = spare.alloc_tensor(asc.float32) if plain else asc.pop_stack_buffer(asc.float32)
            asc.muls(doubled, tile, 2.0, 64)
            asc.add(tile, tile, doubled, 64)
            if plain:
                spare.free_tensor(doubled)
            queue.enque(tile, at.VECOUT, at.GM)
            tile = queue.deque(asc.float32, at.VECOUT, at.GM)
            asc.data_copy(z[start:], tile, 64)
            queue.free_tensor(tile)

    x, z = sample(256, "float32"), np.zeros(256, np.float32)
    assert not in_gm(body, z, x, chip=chip).findings
    assert_same(z, x + 2 * x)
