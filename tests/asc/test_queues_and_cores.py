import numpy as np
import pytest
from on_chip import assert_same, both_chips, drain, in_gm, sample

from npusim import asc
from npusim.asc import HardEvent, PipeID, TPosition


@asc.jit
def doubles(x, y, allocator, buffers):
    inward, outward = asc.TQue(TPosition.VECIN, 1), asc.TQue(TPosition.VECOUT, 1)
    allocator.init_buffer(inward, buffers, 4096)
    allocator.init_buffer(que=outward, num=buffers, len=4096)
    for tile in range(8):
        a = inward.alloc_tensor(x.dtype)
        asc.data_copy(a, x[tile * 1024 :], 1024)
        inward.enque(a)
        a, b = inward.deque(x.dtype), outward.alloc_tensor(x.dtype)
        asc.add(b, a, a, 1024)
        outward.enque(b)
        inward.free_tensor(a)
        b = outward.deque(x.dtype)
        asc.data_copy(y[tile * 1024 :], b, 1024)
        outward.free_tensor(b)


@both_chips
def test_a_second_buffer_gains_time_through_the_flags(chip):
    x, cycles = sample(8192, "float32"), []
    for buffers in (1, 2):
        y = np.zeros_like(x)
        cycles.append(in_gm(lambda x, y, n=buffers: doubles(x, y, asc.TPipe(), n), x, y, chip=chip).cycles)
        assert_same(y, 2 * x)
    assert cycles[1] < 0.9 * cycles[0]


def test_pools_share_memory_and_are_laid_out_again_after_reset():
    def body(x, y):
        pipe, first, second = asc.TPipe(), asc.TBufPool(TPosition.VECCALC, 4), asc.TBufPool(TPosition.VECCALC, 4)
        pipe.init_buf_pool(first, 160 * 1024)
        pipe.init_buf_pool(second, 16 * 1024, first)
        for source, pool in ((x, second), (y, first), (y, second)):
            doubles(source, y, pool, 2)
            pool.reset()
            drain()

    x, y = sample(8192, "float32"), np.zeros(8192, np.float32)
    in_gm(body, x, y)
    assert_same(y, 8 * x)


@both_chips
def test_a_bound_queue_is_first_in_first_out(chip):
    @asc.jit
    def body(x, y):
        pipe, queue = asc.TPipe(), asc.TQueBind(TPosition.VECIN, TPosition.VECOUT, 3)
        pipe.init_buffer(queue, 3, 64)
        for tile in range(3):
            a = queue.alloc_tensor(x.dtype)
            asc.data_copy(a, x[tile * 16 :], 16)
            queue.enque(a)
        assert queue.get_tensor_count_in_que() == 3 and not queue.has_idle_buffer() and not queue.vacant_in_que()
        place = 32
        while queue.has_tensor_in_que():
            a = queue.deque(x.dtype)
            asc.data_copy(y[place:], a, 16)
            queue.free_tensor(a)
            place -= 16

    x, y = sample((3, 16), "float32"), np.zeros((3, 16), np.float32)
    timeline = in_gm(body, x, y, chip=chip).timeline
    assert_same(y, x[::-1])
    assert "Vector" not in set(timeline["pipe"])


def test_buffers_and_event_ids_follow_the_order_of_calls():
    @asc.jit
    def body():
        pipe, first, second = asc.TPipe(), asc.TBuf(TPosition.VECCALC), asc.TBuf(TPosition.VECCALC)
        pipe.init_buffer(first, 33)
        pipe.init_buffer(second, 256)
        assert second.get(asc.float16).get_phy_addr() == 64 and second.get(asc.float16).get_size() == 128
        assert second.get_with_offset(16, 96, asc.float32).get_phy_addr() == 160
        assert pipe.fetch_event_id(HardEvent.V_S) == pipe.fetch_event_id(HardEvent.V_S) == 0
        taken = pipe.alloc_event_id(HardEvent.V_S)
        assert asc.get_tpipe_ptr().fetch_event_id(HardEvent.V_S) == 1
        pipe.release_event_id(taken, HardEvent.V_S)
        pipe.reset()
        pipe.init_buffer(second, 32)
        assert second.get(asc.int8).get_phy_addr() == 0

    assert in_gm(body).findings == []


def test_an_event_id_that_a_reset_has_freed_may_still_be_released():
    def body():
        pipe = asc.TPipe()
        taken = pipe.alloc_event_id(HardEvent.V_S)
        pipe.reset()
        pipe.release_event_id(taken, HardEvent.V_S)

    assert [(finding.kind, finding.severity) for finding in in_gm(body).findings] == [("flag", "warning")]


@both_chips
def test_automatic_tensors_need_no_flags(chip):
    @asc.jit
    def body(x, y):
        a = asc.LocalTensorAuto(x.dtype, 64)
        for tile in range(4):
            asc.data_copy(a, x[tile * 64 :], 64)
            asc.adds(a, a, a.get_value(0), 64)
            asc.data_copy(y[tile * 64 :], a, 64)

    x, y = sample((4, 64), "float32"), np.zeros((4, 64), np.float32)
    in_gm(body, x, y, chip=chip)
    assert_same(y, x + x[:, :1])


@pytest.mark.parametrize(("chip", "software"), [("910b", False), ("910b", True), ("310p", True)])
def test_sync_all_lets_cores_read_each_other(chip, software):
    def body(shared, y, marks):
        ub, block = asc.LocalTensor(asc.int32, TPosition.VECCALC, 0, 64), asc.get_block_idx()
        asc.scalar_work(block * 1000)
        asc.duplicate(ub, block, 8)
        drain()
        asc.data_copy(shared[block * 8 :], ub, 8)
        asc.sync_all(marks, ub) if software else asc.sync_all()
        asc.data_copy(ub, shared[(block + 1) % 6 * 8 :], 8)
        drain()
        asc.data_copy(y[block * 8 :], ub, 8)

    shared, y, marks = (np.zeros((6, 8), np.int32) for _ in range(3))
    run = in_gm(body, shared, y, marks, blocks=6, chip=chip)
    assert y[:, 0].tolist() == [1, 2, 3, 4, 5, 0]
    assert run.timeline.query("pipe == 'MTE2'").start.min() > 5000


def test_a_mixed_kernel_passes_data_from_vector_cores_to_the_cube_core_and_back():
    @asc.jit
    def body(there, back, y):
        block = asc.get_block_idx()
        if asc.ascend_is_aic():
            l1 = asc.LocalTensor(asc.int32, TPosition.A1, 0, 16)
            asc.cross_core_wait_flag(3, 2, PipeID.PIPE_MTE2)
            asc.data_copy(l1, there[block * 16 :], 16)
            drain()
            asc.data_copy(back[block * 16 :], l1, 16)
            asc.cross_core_set_flag(4, 2, PipeID.PIPE_MTE3)
        if asc.ascend_is_aiv():
            ub = asc.LocalTensor(asc.int32, TPosition.VECCALC, 0, 8)
            asc.duplicate(
                ub, block * 1000 + asc.get_sub_block_idx() * 100 + asc.get_task_ratio() * 10 + asc.get_block_num(), 8
            )
            drain()
            asc.data_copy(there[block * 8 :], ub, 8)
            asc.cross_core_set_flag(3, 2, PipeID.PIPE_MTE3)
            asc.cross_core_wait_flag(4, 2, PipeID.PIPE_MTE2)
            drain()
            asc.data_copy(ub, back[(block ^ 1) * 8 :], 8)
            drain()
            asc.data_copy(y[block * 8 :], ub, 8)

    there, back, y = (np.zeros((4, 8), np.int32) for _ in range(3))
    in_gm(body, there, back, y, blocks=2)
    assert y[:, 0].tolist() == [1122, 22, 3122, 2022]


@pytest.mark.parametrize(("chip", "cores"), [("910b", 40), ("310p", 8)])
def test_more_blocks_than_cores_run_in_waves(chip, cores):
    hw = {"launch.block_dispatch_cycles": 500, "launch.per_core_us": 0}
    one, two, three = (
        in_gm(lambda: asc.scalar_work(10_000), blocks=blocks, chip=chip, hw=hw).cycles
        for blocks in (cores, 2 * cores, 3 * cores)
    )
    assert 10_500 <= two - one < 12_000 and 10_500 <= three - two < 12_000


def test_buffers_of_no_bytes_take_turns_though_they_share_an_address():
    def body():
        queue = asc.TQue(asc.TPosition.VECIN, 1)
        asc.TPipe().init_buffer(queue, 2, 0)
        for _ in range(3):
            queue.enque(queue.alloc_tensor(asc.float32))
            queue.free_tensor(queue.deque(asc.float32))

    assert not in_gm(body).findings


def test_a_second_pipe_that_hands_out_nothing_leaves_the_first_working():
    def body(x):
        first, _, buffer = asc.TPipe(), asc.TPipe(), asc.TBuf()
        first.init_buffer(buffer, 32)
        asc.duplicate(buffer.get(asc.float32), 1.0, 8)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.data_copy(x, buffer.get(asc.float32), 8)

    x = np.zeros(8, np.float32)
    assert [finding.severity for finding in in_gm(body, x).findings] == ["warning"] and x.all()
