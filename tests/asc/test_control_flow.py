"""Break, continue and return; scalar arrays; queues and tensors chosen at run time; wide integers."""

import random

import numpy as np
import pytest
from on_chip import assert_fails, drain, failure, in_gm, wrap

import npusim
from npusim import asc

AT = asc.TPosition


def put(out, index, value):
    out.set_value(index, value)
    asc.data_cache_clean_and_invalid(asc.CacheLine.ENTIRE_DATA_CACHE, out)


def cycles(kernel, *arguments, **options):
    with npusim.Device(timing_only=True, **options):
        return kernel[1](*arguments).cycles


@asc.jit
def first_negative(x, count):
    for i in range(count):
        if x.get_value(i) < 0:
            return i
    return -1


@pytest.mark.parametrize(("values", "place"), [([3, 1, -4, -1], 2), ([-3, 1, 4, 1], 0), ([3, 1, 4, 1], -1)])
def test_a_helper_returns_from_its_loop(values, place):
    out = np.zeros(1, np.int32)
    in_gm(lambda x, out: put(out, 0, first_negative(x, 4)), np.array(values, np.int32), out)
    assert out[0] == place


def test_constants_stay_constants_where_no_run_time_value_decides():
    @asc.jit
    def first_above(limit):
        for size in (16, 32, 64):
            if size > limit:
                return size

    @asc.jit
    def body(out):
        total = 0
        for i in asc.static_range(10):
            if i == 2:
                continue
            if i == 5:
                break
            total += i
        asc.static_assert(total == 8 and first_above(20) == 32 and first_above(64) is None)
        put(out, 0, total)

    out = np.zeros(1, np.int32)
    in_gm(body, out)
    assert out[0] == 8


@asc.jit
def copies(x: asc.GlobalAddress, stop: int, count: int):
    tile = asc.LocalTensor(asc.float32, AT.VECIN, 0, 8)
    for i in range(count):
        if i == stop:
            break
        asc.data_copy(tile, wrap(x)[8 * (i % 64) :], 8)
        drain()


def test_a_loop_that_is_left_early_costs_only_what_ran():
    x = np.zeros(512, np.float32)
    assert cycles(copies, x, 1000, 2**30) == cycles(copies, x, 1000, 1001)
    assert cycles(copies, x, 1000, 2**30) == pytest.approx(cycles(copies, x, 1000, 2**30, shortcuts=False), rel=0.01)
    assert len(copies[1](x, 5, 2**30).execution.traces[0].addresses) == 5


def test_a_continue_pays_for_the_work_before_it():
    @asc.jit
    def skips(x: asc.GlobalAddress, count: int):
        for i in range(count):
            if i * i != -1:
                continue
            asc.scalar_work(1000)

    x, scalar = np.zeros(8, np.float32), npusim.load_chip("910b3").scalar
    each = 3 * scalar.integer_cycles + 2 * scalar.branch_cycles  # the loop's count, the product and the comparison
    assert cycles(skips, x, 2000) - cycles(skips, x, 1000) == pytest.approx(1000 * each, abs=1)


def test_while_true_ends_by_break_or_is_refused():
    @asc.jit
    def collatz(out: asc.GlobalAddress, n: int):
        steps = 0
        while True:
            if n == 1:
                break
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        put(wrap(out), 0, steps)

    out = np.zeros(1, np.int32)
    collatz[1](out, 27)
    assert out[0] == 111
    assert failure(collatz[1], out, 0).kind == "deadlock"


def test_returns_of_different_kinds_are_refused():
    @asc.jit
    def search(count):
        for i in range(count):
            if i == 3:
                return i

    def body(out):
        put(out, 0, search(asc.get_block_num()))  # here

    assert_fails(body, "unsupported", "different kinds of value", np.zeros(1, np.int32))


@asc.jit
def histogram(out: asc.GlobalAddress, bins: asc.ConstExpr[int], count: int):
    counts = asc.array(asc.int32, bins)
    for i in range(count):
        counts[(i * 7 + asc.get_block_idx()) % 5] += 1
    for i in range(5):
        put(wrap(out), 16 * asc.get_block_idx() + i, counts[i])


def test_an_array_costs_the_same_whatever_its_length():
    out = np.zeros((3, 16), np.int32)
    assert cycles(histogram, out, 5, 500) == cycles(histogram, out, 3000, 500)
    histogram[3](out, 3000, 101)
    assert out[:, :5].tolist() == [np.bincount((np.arange(101) * 7 + block) % 5).tolist() for block in range(3)]


@pytest.mark.parametrize("index", [-1, 8])
def test_an_index_outside_an_array_is_a_finding(index):
    def body(out):
        values = asc.array(asc.int32, 8)
        values[asc.get_block_idx() + index] = 1  # here
        put(out, 0, values[0])

    assert_fails(body, "out_of_bounds", "outside 0 to 7", np.zeros(1, np.int32))


@pytest.mark.parametrize("queue_count", [2, 6])
def test_a_queue_is_chosen_at_run_time(queue_count):
    @asc.jit
    def body(x, y):
        pipe, queues = asc.TPipe(), [asc.TQueBind(AT.VECIN, AT.VECOUT, 1) for _ in range(queue_count)]
        for queue in queues:
            pipe.init_buffer(queue, 1, 32)
        for i in range(12):
            queue = queues[i % queue_count]
            tile = queue.alloc_tensor(asc.int32)
            asc.data_copy(tile, x[8 * i :], 8)
            queue.enque(tile)
            tile = queue.deque(asc.int32)
            asc.data_copy(y[8 * i :], tile, 8)
            queue.free_tensor(tile)

    x, y = np.arange(96, dtype=np.int32), np.zeros(96, np.int32)
    (trace,) = in_gm(body, x, y).execution.traces
    assert (x == y).all()
    assert {op.accesses[0].start for op in trace.transfer_ops} == set(range(0, 32 * queue_count, 32))


def test_a_position_an_event_and_an_array_are_chosen_at_run_time():
    @asc.jit
    def body(x, y, out):
        for i in range(4):
            source = x if i < 2 else y
            tile = asc.LocalTensor(asc.float16, AT.VECIN, 0, 16)
            event = asc.HardEvent.MTE2_MTE3
            if i % 2 == 1:
                tile, event = asc.LocalTensor(asc.float16, AT.A1, 0, 16), asc.HardEvent.MTE2_S
            asc.data_copy(tile, source[16 * i :], 16)
            asc.set_flag(event, 0)
            asc.wait_flag(event, 0)
            if tile.get_position() == AT.VECIN:
                asc.data_copy(out[16 * i :], tile, 16)
            drain()

    x, y, out = (np.full((4, 16), value, np.float16) for value in (1, 2, 0))
    (trace,) = in_gm(body, x, y, out, chip="310p").execution.traces
    assert out[:, 0].tolist() == [1, 0, 2, 0]
    loads = [op for op in trace.body.ops() if op.moving and not op.moving.write]
    assert [op.accesses[0].memory for op in loads] == ["UB", "L1", "UB", "L1"]


def in_c(name, a, b, dtype):
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0
    exact = {
        "+": a + b, "-": a - b, "*": a * b, "//": quotient, "%": a - quotient * b, "^": a ^ b, "&": a & b,
        ">>": a >> b % 32, "<<": a << b % 32, "<": int(a < b), "abs": abs(a),
    }[name]  # fmt: skip
    low = int(dtype.limits.min)
    return (exact - low) % 2**dtype.bits + low


OPERATIONS = {
    "+": lambda a, b: a + b, "-": lambda a, b: a - b, "*": lambda a, b: a * b, "//": lambda a, b: a // b,
    "%": lambda a, b: a % b, "^": lambda a, b: a ^ b, "&": lambda a, b: a & b, ">>": lambda a, b: a >> (b & 31),
    "<<": lambda a, b: a << (b & 31), "<": lambda a, b: a < b, "abs": lambda a, b: abs(a),
}  # fmt: skip


@pytest.mark.parametrize("dtype", [asc.int32, asc.uint32, asc.int64, asc.uint64], ids=str)
@pytest.mark.parametrize("fold", [True, False])
def test_wide_and_unsigned_integers_follow_c(dtype, fold):
    low, high, pick = int(dtype.limits.min), int(dtype.limits.max), random.Random(dtype.bits)
    pairs = [(high, 1), (high, high - 1), (low + 1, 3), (5, high)]
    pairs += [(pick.randint(low, high), pick.randint(1, high)) for _ in range(12)]

    @asc.jit
    def body(x, out):
        block = asc.get_block_idx()
        a, b = x.get_value(2 * block), x.get_value(2 * block + 1)
        for place, operation in enumerate(OPERATIONS.values()):
            put(out, 16 * block + place, operation(a, b))

    out = np.zeros((len(pairs), 16), dtype.numpy)
    with npusim.Device(fold=fold):
        asc.jit(on_arrays)[len(pairs)](body, np.array(pairs, dtype.numpy), out)
    assert out[:, : len(OPERATIONS)].tolist() == [[in_c(name, *pair, dtype) for name in OPERATIONS] for pair in pairs]


def on_arrays(body, x, out):
    body(wrap(x), wrap(out))


@pytest.mark.parametrize(("dtype", "step"), [(asc.uint32, 2**32 - 3), (asc.uint64, 2**63 + 5), (asc.int64, 2**61 + 1)])
def test_a_counter_that_wraps_gives_the_same_addresses_when_iterations_are_skipped(dtype, step):
    @asc.jit
    def body(x):
        counter, tile = asc.number(asc.get_block_idx(), dtype), asc.LocalTensor(asc.float32, AT.VECIN, 0, 8)
        for _ in range(300):
            counter += asc.number(step, dtype)
            asc.data_copy(tile, x[8 * (counter & 63) :], 8)
            drain()

    with npusim.Device(timing_only=True):
        (trace,) = asc.jit(on_array)[2](body, np.zeros(512, np.float32)).execution.traces
    assert (trace.addresses // 32).tolist() == [[(block + i * step) & 63 for block in (0, 1)] for i in range(1, 301)]


def on_array(body, x):
    body(wrap(x))


def test_a_bitcast_keeps_the_bits():
    def body(x, out):
        bits = x.get_value(asc.get_block_idx()).bitcast(asc.uint32)
        put(out, 16 * asc.get_block_idx(), (bits ^ 0x80000000).cast(asc.uint32).bitcast(asc.float32))

    for blocks in (1, 3):
        x, out = np.array([1.5, -2.25, np.inf], np.float32), np.zeros((3, 16), np.float32)
        in_gm(body, x, out, blocks=blocks)
        assert out[:blocks, 0].tolist() == (-x[:blocks]).tolist()
