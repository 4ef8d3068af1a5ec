"""Each mistake gives its kind of finding, at the line that is marked."""

import numpy as np
import pytest
from on_chip import assert_fails, drain, failure, in_gm

from npusim import asc
from npusim.asc import HardEvent, TPosition

CASES = []


def fails(kind, words, **options):
    return lambda body: CASES.append(pytest.param(body, kind, words, options, id=body.__name__))


def ub(dtype=asc.float16, address=0):
    tensor = asc.LocalTensor(dtype, TPosition.VECCALC, address, 1024)
    asc.duplicate(tensor.reinterpret_cast(asc.int16), 0, dtype.bytes(1024) // 2)
    drain()
    return tensor


def queue(buffers=1, pipe=None):
    made = asc.TQue(TPosition.VECIN, 1)
    (pipe or asc.TPipe()).init_buffer(made, buffers, 256)
    return made


@fails("capacity", "200000 bytes needed, 196608 available")
def overflows_ub(x):
    asc.TPipe().init_buffer(asc.TQue(TPosition.VECIN, 1), 2, 100_000)  # here


@fails("capacity", "TBufPool overflows: 96 bytes needed, 64 available")
def overflows_a_pool(x):
    pool = asc.TBufPool()
    asc.TPipe().init_buf_pool(pool, 64)
    pool.init_buffer(asc.TBuf(), 65)  # here


@fails("queue", "at most 4 buffers")
def takes_too_many_buffers_from_a_pool(x):
    pool = asc.TBufPool()
    asc.TPipe().init_buf_pool(pool, 1024)
    pool.init_buffer(asc.TQue(TPosition.VECIN, 1), 5, 32)  # here


@fails("unsupported", "mask")
def gives_a_queue_a_mask(x):
    asc.TQue(TPosition.VECIN, 1, 1)  # here


@fails("capacity", "196608 available")
def places_a_tensor_past_ub(x):
    asc.duplicate(asc.LocalTensor(asc.float16, TPosition.VECIN, 196_576, 32), 0, 16)  # here


@fails("out_of_bounds", "'a'")
def reads_past_an_array(x):
    asc.data_copy(ub(), x[240:], 512)  # here


@fails("out_of_bounds", "'a'", blocks=4)
def reads_past_an_array_on_the_last_core(x):
    for i in range(5):
        x.get_value(asc.get_block_idx() * 84 + i)  # here


@fails("out_of_bounds", "outside its tensor")
def writes_past_a_tensor(x):
    asc.duplicate(queue().alloc_tensor(asc.float16), 0, 129)  # here


@fails("out_of_bounds", "UB")
def reads_one_element_past_a_tensor(x):
    ub().get_value(1024)  # here


@fails("out_of_bounds", "repeat_times is 256")
def repeats_too_often(x):
    asc.duplicate(ub(), 0, 128, 256, 1, 0)  # here


@fails("out_of_bounds", "rep_stride is 256")
def strides_too_far(x):
    asc.abs(ub(), ub(), 128, 1, asc.UnaryRepeatParams(1, 1, 8, 256))  # here


@fails("out_of_bounds", "mask is -1")
def masks_fewer_than_no_lanes(x):
    asc.duplicate(ub(asc.float32), 0, -1, 1, 1, 8)  # here


@fails("out_of_bounds", "divided by zero")
def divides_by_zero(x):
    asc.scalar_work(1 // asc.get_block_idx())  # here


@fails("out_of_bounds", "outside 0 to 1")
def indexes_past_a_tuple(x):
    for i in range(3):
        asc.scalar_work((10, 20)[i])  # here


@fails("alignment", "multiples of 16 float16")
def misaligns_an_operand(x):
    asc.abs(ub()[3:], ub(), 16)  # here


@fails("race", "earlier repeat")
def widens_in_place(x):
    asc.cast(ub(asc.float32), ub(), asc.RoundMode.CAST_NONE, 512)  # here


@fails("queue", "empty queue")
def deques_nothing(x):
    queue().deque(asc.float16)  # here


@fails("queue", "spin for ever")
def never_frees(x):
    q = queue(2)
    for _ in range(3):
        q.alloc_tensor(asc.float16)  # here


@fails("queue", "full queue")
def enques_past_the_depth(x):
    q = queue(2)
    for _ in range(2):
        q.enque(q.alloc_tensor(asc.float16))  # here


@fails("queue", "after free_tensor")
def uses_a_freed_tensor(x):
    q = queue()
    tensor = q.alloc_tensor(asc.float16)
    q.free_tensor(tensor)
    asc.data_copy(tensor, x, 16)  # here


@fails("queue", "another queue")
def frees_to_the_wrong_queue(x):
    pipe = asc.TPipe()
    queue(1, pipe).free_tensor(queue(1, pipe).alloc_tensor(asc.float16))  # here


@fails("queue", "init_buffer")
def forgets_init_buffer(x):
    asc.TQue(TPosition.VECIN, 1).alloc_tensor(asc.float16)  # here


@fails("deadlock", "MTE2_V")
def waits_for_nothing(x):
    asc.wait_flag(HardEvent.MTE2_V, 0)  # here


@fails("deadlock", "", blocks=2)
def syncs_on_one_core(x):
    if asc.get_block_idx() == 0:
        asc.sync_all()  # here


@fails("deadlock", "only 40 run at a time", blocks=41)
def syncs_across_waves(x):
    asc.sync_all()  # here


@fails("unsupported", "does not take bfloat16")
def adds_bfloat16(x):
    asc.adds(ub(asc.bfloat16), ub(asc.bfloat16), 1, 16)  # here


@fails("unsupported", "one type")
def mixes_types(x):
    asc.data_copy(ub(asc.float32), x, 16)  # here


@fails("unsupported", "cannot cast float32 to int8")
def casts_float_to_int8(x):
    asc.cast(ub(asc.int8, 4096), ub(asc.float32), asc.RoundMode.CAST_RINT, 16)  # here


@fails("unsupported", "takes (dst, src, count) or (dst, src, mask")
def forgets_the_count(x):
    asc.abs(ub(), ub())  # here


@fails("unsupported", "must be an integer")
def counts_with_a_float(x):
    asc.abs(ub(), ub(), 32 / 2)  # here


@fails("unsupported", "needs this operand in UB")
def computes_on_global_memory(x):
    asc.abs(ub(), x, 16)  # here


@fails("unsupported", "no data_copy_pad", chip="310p")
def pads_on_the_310p(x):
    asc.data_copy_pad(x, ub(), asc.DataCopyExtParams(1, 2))  # here


@fails("unsupported", "no path from UB to L1", kernel_type=asc.KernelType.AIV_ONLY)
def copies_ub_to_l1_on_the_910b(x):
    asc.data_copy(asc.LocalTensor(asc.float16, TPosition.A1, 0, 16), ub(), 16)  # here


@fails("unsupported", "set_global_buffer first")
def forgets_set_global_buffer(x):
    asc.data_copy(ub(), asc.GlobalTensor(), 16)  # here


@pytest.mark.parametrize(("body", "kind", "words", "options"), CASES)
def test_a_mistake_is_found_at_its_line(body, kind, words, options):
    assert_fails(body, kind, words, np.zeros(256, np.float16), **options)


def test_a_failed_launch_leaves_the_arrays_alone():
    def body(x):
        asc.data_copy(x, ub(), 16)
        asc.trap()

    x = np.ones(16, np.float16)
    assert "trap" in failure(in_gm, body, x).message
    assert x.all()
