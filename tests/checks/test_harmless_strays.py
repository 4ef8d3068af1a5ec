"""Broken rules that are warnings while no result depends on them, and errors once one does."""

import numpy as np
import pytest
from on_chip import both_chips, drain, failure, in_gm, sample

from npusim import asc
from npusim.checks.races import _inside
from npusim.isa.op import Access, Memory

SMALL_UB = {"buffers.ub_kib": 64}
SPARE = (65536 - 8192) // 4  # the first float of the library's spare UB
SCALAR_MODE = asc.SelMode.VSEL_TENSOR_SCALAR_MODE


def buffers(*sizes):
    pipe, plain = asc.TPipe(), [asc.TBuf() for _ in sizes]
    for buffer, size in zip(plain, sizes):
        pipe.init_buffer(buffer, 4 * size)
    return [buffer.get(asc.float32) for buffer in plain]


def kinds(run):
    return {finding.kind for finding in run.findings}


def relu_by_select(start):
    def body(x, y):
        (ub,) = buffers(16384)
        tile, bits = ub[start:], ub.reinterpret_cast(asc.uint8)
        asc.data_copy(tile, x, 64)
        drain()
        asc.compare_scalar(bits, tile, 0.0, asc.CMPMODE.GT, 64)
        asc.select(ub[64:], bits, tile, 0.0, SCALAR_MODE, 64)
        asc.select(ub[128:], bits, tile, 0.0, SCALAR_MODE, 64)
        drain()
        asc.data_copy(y, ub[128:], 64)

    return body


@both_chips
@pytest.mark.parametrize(
    ("start", "lost"), [(SPARE - 64, False), (SPARE - 56, True), (SPARE + 24, True), (SPARE + 32, False)]
)
def test_select_overwrites_32_elements_of_the_spare_ub(chip, start, lost):
    x, y = np.abs(sample(64, "float32")), np.zeros(64, np.float32)
    if lost:
        finding = failure(in_gm, relu_by_select(start), x, y, chip=chip, hw=SMALL_UB)
        assert finding.kind == "capacity" and "select overwrites UB bytes 57344 to 57472" in finding.message
    else:
        assert kinds(in_gm(relu_by_select(start), x, y, chip=chip, hw=SMALL_UB)) == {"capacity"}
        np.testing.assert_array_equal(y, x)


def test_a_copy_into_the_spare_ub_races_with_a_select():
    def body(x, y):
        (ub,) = buffers(16384)
        asc.duplicate(ub, 0.0, 128)
        asc.select(ub[64:], ub.reinterpret_cast(asc.uint8), ub[64:], 0.0, SCALAR_MODE, 64)
        asc.data_copy(ub[SPARE:], x, 64)
        drain()
        asc.data_copy(y, ub[SPARE:], 64)

    finding = failure(in_gm, body, sample(64, "float32"), np.zeros(64, np.float32), hw=SMALL_UB)
    assert finding.kind == "race" and "keeps those bytes of UB for itself" in finding.message


# Each reads 64 lanes of a tensor of 40. The second operand lies just behind it.
LANEWISE = {
    "add": (lambda out, a, b: asc.add(out, a, b, 64), np.add),
    "abs": (lambda out, a, b: asc.abs(out, a, 64), lambda a, b: np.abs(a)),
    "max": (lambda out, a, b: asc.max(out, a, b, 64, 1, asc.BinaryRepeatParams()), np.maximum),
    "cast": (lambda out, a, b: asc.cast(out, a, asc.RoundMode.CAST_FLOOR, 64), lambda a, b: np.floor(a)),
}


def reading_past(call, stored):
    def body(x, y, z):
        a, b, out = buffers(40, 64, 128)
        asc.data_copy(a, x, 40)
        asc.data_copy(b, y, 64)
        drain()
        call(out, a, b)
        drain()
        asc.data_copy_pad(z, out, asc.DataCopyExtParams(1, 4 * stored))

    return body


@pytest.mark.parametrize("name", LANEWISE)
def test_lanes_past_a_tensor_may_not_reach_a_result(name):
    call, expected = LANEWISE[name]
    x, y, z = sample(40, "float32"), sample(64, "float32", seed=1), np.zeros(64, np.float32)
    assert kinds(in_gm(reading_past(call, 40), x, y, z)) == {"out_of_bounds"}
    np.testing.assert_array_equal(z[:40], expected(x, y[:40]))
    finding = failure(in_gm, reading_past(call, 41), x, y, z)
    assert finding.kind == "out_of_bounds" and "results depend on what lies there" in finding.message


@pytest.mark.parametrize(
    "call",
    [
        lambda out, a, b: asc.whole_reduce_max(out, a, 64, 1, 1, 1, 8),
        lambda out, a, b: asc.whole_reduce_min(out, a, 64, 1, 1, 1, 8),
        lambda out, a, b: asc.reduce_sum(out, a, out[64:], 64),
    ],
)
def test_a_reduction_past_its_tensor_is_an_error_though_the_neighbour_holds_zeros(call):
    arrays = sample(40, "float32"), np.zeros(64, np.float32), np.zeros(1, np.float32)
    assert "results depend" in failure(in_gm, reading_past(call, 1), *arrays).message


@pytest.mark.parametrize("call", [lambda out, a, b: asc.abs(out, a, 104), lambda out, a, b: asc.abs(a, b, 48)])
def test_a_whole_repeat_too_many_and_any_write_stay_errors(call):
    arrays = (sample(64, "float32") for _ in range(3))
    assert failure(in_gm, reading_past(call, 0), *arrays).kind == "out_of_bounds"


@pytest.mark.parametrize("own", [False, True])
def test_only_a_tensors_own_bytes_race_with_a_read_past_it(own):
    def body(x, z):
        a, b, out = buffers(40, 64, 64)
        asc.data_copy(a, x, 40)
        drain()
        asc.abs(out, a, 64)
        asc.data_copy(a[32:] if own else b, x, 8)
        drain()
        asc.data_copy(z, out, 40)

    arrays = sample(40, "float32"), np.zeros(40, np.float32)
    if own:
        assert failure(in_gm, body, *arrays).kind == "race"
    else:
        assert kinds(in_gm(body, *arrays)) == {"out_of_bounds"}


def test_the_parts_of_an_access_inside_its_tensor_are_its_bytes_before_the_end():
    def places(access):
        return set(np.add.outer(access.start + access.burst_offsets, np.arange(access.burst)).ravel().tolist())

    rng = np.random.default_rng(0)
    for _ in range(300):
        dims = tuple(map(tuple, rng.integers((1, 0), (5, 40), (rng.integers(3), 2)).tolist()))
        access = Access(Memory.UB, False, 8, int(rng.integers(1, 20)), dims, 0, int(rng.integers(1, 150)))
        assert set().union(*map(places, _inside(access))) == {place for place in places(access) if place < access.end}


@pytest.mark.parametrize("second", [3.0, 4.0])
def test_init_output_twice_needs_no_flag_for_one_value(second):
    def body(x, y):
        buffers(64)
        asc.init_output(x, 5000, 3.0)
        asc.init_output(y, 100, second)

    x, y = np.zeros(5000, np.float32), np.zeros(100, np.float32)
    if second == 3:
        assert "with the value that they have" in in_gm(body, x, y).findings[0].message
        assert (x == 3).all() and (y == 3).all()
    else:
        assert failure(in_gm, body, x, y).kind == "race"


def test_clearing_data_that_is_zero_by_luck_is_a_race():
    def body(x, y):
        (tile,) = buffers(64)
        asc.data_copy(tile, x, 64)
        drain()
        asc.data_copy(y, tile, 64)
        asc.duplicate(tile, 0.0, 64)

    assert failure(in_gm, body, np.zeros(64, np.float32), np.zeros(64, np.float32)).kind == "race"


CORES = 4


@asc.jit
def barrier(counts, slots, number):
    mine = asc.get_block_idx()
    asc.duplicate(slots, number, 8)
    drain()
    asc.data_copy(counts[8 * mine :], slots, 8)
    drain()
    arrived = 0
    while arrived < CORES:
        asc.data_copy(slots, counts, 8 * CORES)
        drain()
        arrived = 0
        for core in range(CORES):
            if slots.get_value(8 * core) >= number:
                arrived += 1


def passing_round(barriers):
    """Each core takes its neighbour's row, three times over."""

    @asc.jit
    def body(rows, counts):
        tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, 8)
        slots = asc.LocalTensor(asc.int32, asc.TPosition.VECCALC, 32, 8 * CORES)
        mine = asc.get_block_idx()
        for step in range(3):
            asc.data_copy(tile, rows[8 * ((mine + 1) % CORES) :], 8)
            if mine == 1:  # so that the cores do not run in step
                asc.pipe_barrier(asc.PipeID.PIPE_V)
            barrier(counts, slots, barriers * step + 1)
            asc.data_copy(rows[8 * mine :], tile, 8)
            drain()
            if barriers == 2:
                barrier(counts, slots, 2 * step + 2)

    return body


@both_chips
def test_a_barrier_that_polls_by_copies_orders_the_cores_each_time(chip):
    x = sample((CORES, 8), "float32")
    rows = x.copy()
    run = in_gm(passing_round(2), rows, np.zeros(8 * CORES, np.int32), chip=chip, blocks=CORES)
    np.testing.assert_array_equal(rows, np.roll(x, -3, axis=0))
    assert ["polls global memory" in finding.message for finding in run.findings] == [True]
    finding = failure(in_gm, passing_round(1), rows, np.zeros(8 * CORES, np.int32), chip=chip, blocks=CORES)
    assert finding.kind == "race"


def test_a_search_through_another_cores_data_is_no_polling():
    @asc.jit
    def body(x):
        tile = asc.LocalTensor(asc.int32, asc.TPosition.VECCALC, 0, 8)
        if asc.get_block_idx() == 0:
            asc.duplicate(tile, 1, 8)
            drain()
            asc.data_copy(x[16:], tile, 8)
        else:
            found, place = 0, 0
            while found == 0:
                asc.data_copy(tile, x[place:], 8)
                drain()
                found, place = tile.get_value(0), place + 8

    assert failure(in_gm, body, np.zeros(32, np.int32), blocks=2).kind == "race"


def test_a_write_after_a_harmless_refill_still_races_with_the_read():
    def body(x):
        (tile,) = buffers(64)
        asc.duplicate(tile, 1.0, 64)
        drain()
        asc.data_copy(x, tile, 64)
        asc.duplicate(tile, 1.0, 64)
        asc.duplicate(tile, 1.0, 64)
        asc.adds(tile, tile, 1.0, 64)

    finding = failure(in_gm, body, np.zeros(64, np.float32))
    assert finding.kind == "race" and "adds" in finding.message


@pytest.mark.parametrize("source", range(3))
@pytest.mark.parametrize(("first", "stop", "wanted"), [(0, 3, 3), (0, 2, 2), (1, 3, 2), (1, 2, 1), (0, 3, 1)])
def test_a_polling_copy_orders_only_the_cores_that_its_loop_waits_for(first, stop, wanted, source):
    """The last core copies in all marks, and goes on once `wanted` of those from `first` to `stop` are set."""

    @asc.jit
    def body(rows, marks):
        tile, mine = asc.LocalTensor(asc.int32, asc.TPosition.VECCALC, 0, 24), asc.get_block_idx()
        if mine < 3:
            asc.duplicate(tile, mine + 1, 8)
            drain()
            asc.data_copy(rows[8 * mine :], tile, 8)
            drain()
            asc.data_copy(marks[8 * mine :], tile, 8)
        else:
            arrived = 0
            while arrived < wanted:
                asc.data_copy(tile, marks, 24)
                drain()
                arrived = 0
                for core in range(first, stop):
                    arrived += min(1, tile.get_value(8 * core))
            asc.data_copy(tile, rows[8 * source :], 8)
            drain()
            asc.data_copy(rows[24:], tile, 8)

    rows, marks = np.zeros(32, np.int32), np.zeros(24, np.int32)
    if first <= source < stop and wanted == stop - first:
        in_gm(body, rows, marks, blocks=4)
        assert (rows[24:] == source + 1).all()
    else:
        assert failure(in_gm, body, rows, marks, blocks=4).kind == "race"
