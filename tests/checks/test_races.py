"""Small kernels with one hazard each, beside the nearest kernel that is right."""

import numpy as np
import pytest
from on_chip import both_chips, drain, failure, in_gm, wrap
from small_kernels import arrays, load, marks, sync, ub

import npusim
from npusim import asc
from npusim.asc import HardEvent, PipeID, TPosition


@asc.jit
def relay(x, y, missing: asc.ConstExpr[str]):
    x, y, a, b = wrap(x), wrap(y), ub(0), ub(512)
    for i in range(8):
        asc.data_copy(a, x[i * 128 :], 128)  # in
        if missing != "MTE2_V":
            sync(HardEvent.MTE2_V)
        asc.adds(b, a, 1.0, 128)  # compute
        for event in (HardEvent.V_MTE2, HardEvent.V_MTE3):
            if missing != event.name:
                sync(event)
        asc.data_copy(y[i * 128 :], b, 128)  # out
        if missing != "MTE3_V":
            sync(HardEvent.MTE3_V)


@both_chips
@pytest.mark.parametrize(
    ("missing", "words", "lines"),
    [
        ("MTE2_V", "read after write on bytes 0 to 512 of UB", ["in", "compute"]),
        ("V_MTE3", "read after write on bytes 512 to 1024 of UB", ["compute", "out"]),
        ("V_MTE2", "write after read on bytes 0 to 512 of UB", ["compute", "in"]),
        ("MTE3_V", "write after read on bytes 512 to 1024 of UB", ["out", "compute"]),
    ],
)
def test_a_race_names_both_lines_the_bytes_and_the_flag(chip, missing, words, lines):
    x, y = arrays()
    with npusim.Device(chip):
        race = failure(relay[1], x, y, missing)
        assert (race.kind, marks(race)) == ("race", lines)
        assert words in race.message and f"wait_flag of {missing}" in race.message
        assert y[0] == 1024
        assert not relay[1](x, y, "").findings
    with npusim.Device(chip, timing_only=True):
        assert not relay[1](x, y, missing).findings


@pytest.mark.parametrize("barrier", [False, True])
@pytest.mark.parametrize("shift", [0, 8, 16])
def test_copies_of_one_pipe_race_only_where_strided_destinations_meet(shift, barrier):
    @asc.jit
    def body(x):
        asc.data_copy(ub(), x, asc.DataCopyParams(4, 1, 0, 1))
        if barrier:
            asc.pipe_barrier(PipeID.PIPE_MTE2)
        asc.data_copy(ub()[shift:], x, asc.DataCopyParams(4, 1, 0, 1))
        drain()
        asc.abs(ub(), ub(), 128)

    if barrier or shift == 8:
        assert not in_gm(body, *arrays(1)).findings
    else:
        message = failure(in_gm, body, *arrays(1)).message
        assert f"bytes {shift * 4} to 224 ({128 - shift * 2} of them)" in message and "PIPE_MTE2" in message


def test_a_set_does_not_hold_its_own_pipe_up():
    @asc.jit
    def body(x):
        asc.data_copy(ub(), x, 128)
        sync(HardEvent.MTE2_V)
        asc.data_copy(ub(), x, 128)
        drain()
        asc.abs(ub(), ub(), 128)

    assert "write after write" in failure(in_gm, body, *arrays(1)).message


def test_order_passes_through_other_pipes_over_many_iterations():
    @asc.jit
    def body(x):
        asc.data_copy(ub(), x, 128)
        for _ in range(9):  # one hop in each iteration
            sync(HardEvent.S_V)
            sync(HardEvent.MTE3_S)
            sync(HardEvent.MTE2_MTE3)
        asc.adds(ub(), ub(), 1.0, 128)

    assert not in_gm(body, *arrays(1)).findings


@pytest.mark.parametrize(("n", "barrier", "safe"), [(144, False, False), (144, True, True), (160, False, True)])
def test_small_mmads_need_a_barrier(n, barrier, safe):
    @asc.jit
    def kernel():
        a, b = (asc.LocalTensor(asc.float16, position, 0, 4096) for position in (TPosition.A2, TPosition.B2))
        c = asc.LocalTensor(asc.float32, TPosition.CO1, 0, 4096)
        for k in range(2):
            asc.mmad(c, a, b, asc.MmadParams(16, n, 16, cmatrix_init_val=k == 0))
            if barrier:
                asc.pipe_barrier(PipeID.PIPE_M)

    assert not kernel[1]().findings if safe else "PIPE_M)" in failure(kernel[1]).message


@pytest.mark.parametrize(("pitch", "shared"), [(256, "480 to 512"), (248, "3456 to 3488")])
def test_a_core_needs_a_flag_to_read_back_its_own_output(pitch, shared):
    @asc.jit
    def body(x, y):
        mine = y[asc.get_block_idx() * pitch :]
        asc.data_copy(mine, load(ub(), x), 128)
        # With the last pitch, only the last core reaches back into what it wrote.
        asc.data_copy(ub(512), mine[128 if pitch == 248 and asc.get_block_idx() < 3 else 120 :], 64)

    message = failure(in_gm, body, *arrays(), blocks=4).message
    assert f"bytes {shared} of 'b'" in message and "MTE3_MTE2" in message


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_cores_race_exactly_when_their_strided_bytes_meet(seed, fold):
    rows, length, gap, step = np.random.default_rng(seed).integers((1, 1, 0, 1), (5, 4, 14, 9)).tolist()

    @asc.jit
    def kernel(x, y):
        target = wrap(y + step * asc.get_block_idx())
        asc.data_copy_pad(target, load(ub(), wrap(x)), asc.DataCopyExtParams(rows, length * 4, 0, gap * 4))

    written = [b * step + r * (length + gap) + i for b in range(3) for r in range(rows) for i in range(length)]
    with npusim.Device(fold=fold):
        if len(set(written)) == len(written):
            assert not kernel[3](*arrays()).findings
        else:
            assert "write after write" in failure(kernel[3], *arrays()).message


@asc.jit
def shift(x, y):
    mine = 128 * asc.get_block_idx()
    asc.data_copy(wrap(y + mine), load(ub(), wrap(x + mine)), 128)


def test_views_of_one_array_are_the_same_bytes():
    (x,) = arrays(1)
    assert not shift[4](x, x).findings
    assert not shift[4](x, x[512:]).findings
    assert "bytes 0 to 32 of 'y', which 'x' overlaps" in failure(shift[4], x, x[504:]).message


@pytest.mark.parametrize("synchronised", [False, True])
def test_atomics_commute_but_not_with_the_write_that_clears_their_sum(synchronised):
    @asc.jit
    def body(x, y):
        tile = load(ub(), x)
        if asc.get_block_idx() == 0:
            asc.data_copy(y, tile, 128)  # clear
        if synchronised:
            asc.sync_all()
        asc.set_atomic_add(asc.float32)
        for _ in range(3):
            asc.data_copy(y, tile, 128)  # add
        asc.set_atomic_none()

    x, y = arrays()
    if synchronised:
        assert not in_gm(body, x, y, blocks=4).findings and y[1] == 13
    else:
        assert sorted(marks(failure(in_gm, body, x, y, blocks=4))) == ["add", "clear"]


@pytest.mark.parametrize("pipe", [PipeID.PIPE_MTE3, PipeID.PIPE_V])
def test_a_cross_core_flag_covers_only_the_pipe_that_sets_it(pipe):
    @asc.jit
    def body(x, y):
        me = asc.get_block_idx()
        asc.data_copy(y[me * 128 :], load(ub(), x), 128)
        asc.cross_core_set_flag(3, 0, pipe)
        asc.cross_core_wait_flag(3)
        asc.data_copy(ub(512), y[(me + 1) % 4 * 128 :], 128)
        asc.data_copy(ub(), x, 128)  # the flag also frees this core's own buffer

    if pipe is PipeID.PIPE_MTE3:
        assert not in_gm(body, *arrays(), blocks=4).findings
    else:
        with pytest.raises(npusim.KernelError, match="cross_core_set_flag on PIPE_MTE3"):
            in_gm(body, *arrays(), blocks=4)


@pytest.mark.parametrize("same_values", [True, False])
def test_a_tail_that_is_moved_back_only_warns_if_it_repeats_the_values(same_values):
    @asc.jit
    def body(x, y):
        load(ub(512), x[92 if same_values else 0 :])
        asc.data_copy(y, load(ub(), x), 96)
        asc.data_copy(y[92:], ub(512), 8)

    x, y = arrays()
    if same_values:
        (warning,) = in_gm(body, x, y).findings
        assert (warning.kind, warning.severity) == ("race", "warning") and (y[:100] == x[:100]).all()
        assert in_gm(body, x, y).explain().barriers.needed.tolist().count(False) == 1  # the first load's barrier
    else:
        assert "bytes 368 to 384" in failure(in_gm, body, x, y).message


@pytest.mark.parametrize("touches", [False, True])
def test_a_wait_may_stand_before_its_set(touches):
    @asc.jit
    def body(x):
        asc.wait_flag(HardEvent.MTE2_V, 0)
        if touches:
            asc.adds(ub(), ub(), 1.0, 128)
        asc.data_copy(ub(), x, 128)
        asc.set_flag(HardEvent.MTE2_V, 0)
        asc.adds(ub(), ub(), 1.0, 128)

    if touches:
        finding = failure(in_gm, body, *arrays(1))
        assert finding.kind == "unsupported" and "program order" in finding.message
    else:
        assert not in_gm(body, *arrays(1)).findings


@pytest.mark.parametrize("timing_only", [False, True])
@pytest.mark.parametrize(("sets", "waits", "words"), [(2, 2, "set twice"), (50, 50, "set twice"), (1, 0, "still set")])
def test_a_flag_is_one_bit(sets, waits, words, timing_only):
    @asc.jit
    def kernel(sets: int, waits: int):
        for _ in range(sets):
            asc.set_flag(HardEvent.V_MTE3, 2)  # set
        for _ in range(waits):
            asc.wait_flag(HardEvent.V_MTE3, 2)

    with npusim.Device(timing_only=timing_only):
        finding = failure(kernel[2], sets, waits)
    assert (finding.kind, marks(finding)) == ("flag", ["set"]) and f"V_MTE3 id 2 is {words}" in finding.message


@asc.jit
def produce(rounds: int, ahead: int, unheeded: int):
    for turn in range(rounds):
        if asc.ascend_is_aic():
            if turn >= ahead:
                asc.cross_core_wait_flag(1)
            asc.cross_core_set_flag(0, 2, PipeID.PIPE_FIX)
        elif turn >= unheeded:
            asc.cross_core_wait_flag(0)
            if turn + ahead < rounds:
                asc.cross_core_set_flag(1, 2, PipeID.PIPE_MTE3)


def test_a_cross_core_counter_holds_15():
    assert not produce[2](15, 99, 0).findings
    assert not produce[2](60, 15, 0).findings
    for rounds, ahead in ((16, 99), (60, 16)):
        assert "more than 15 times" in failure(produce[2], rounds, ahead, 0).message
    assert "3 sets, 2 waits" in failure(produce[2], 3, 99, 1).message


@pytest.mark.parametrize(("pitch", "in_turn"), [(1, False), (16, False), (1, True)])
def test_scalar_writes_of_several_cores_to_one_cache_line_race(pitch, in_turn):
    @asc.jit
    def body(x):
        for turn in range(4):
            if turn == asc.get_block_idx():
                x.set_value(turn * pitch, -1.0)  # write
                asc.data_cache_clean_and_invalid()
            if in_turn:
                asc.sync_all()

    options = {"blocks": 4, "hw": {"scalar.cache_line_bytes": 64}}
    if pitch == 16 or in_turn:
        assert not in_gm(body, *arrays(1), **options).findings
    else:
        finding = failure(in_gm, body, *arrays(1), **options)
        assert (finding.kind, marks(finding)) == ("race", ["write"])
        assert "bytes 0 to 64" in finding.message and "whole line" in finding.message


@pytest.mark.parametrize(("earlier", "flush"), [(1, False), (1, True), (16, False)])
def test_a_scalar_read_can_find_a_stale_line(earlier, flush):
    @asc.jit
    def body(x, y):
        asc.duplicate(ub(), x.get_value(earlier), 8)
        drain()
        asc.data_copy(x, ub(), 8)  # write
        drain()
        if flush:
            asc.data_cache_clean_and_invalid()
        y.set_value(0, x.get_value(0))  # read

    x, y = arrays()
    if earlier == 16 or flush:
        assert not in_gm(body, x, y, hw={"scalar.cache_line_bytes": 64}).findings and y[0] == earlier
    else:
        finding = failure(in_gm, body, x, y)
        assert marks(finding) == ["write", "read"] and "holds their line" in finding.message


@pytest.mark.parametrize("pitch", [4, 8, 12])
def test_a_gather_reads_only_what_its_offsets_name(pitch):
    @asc.jit
    def body(x, offsets):
        table = load(ub(1024).reinterpret_cast(asc.uint32), offsets, 8)
        load(ub(), x, 16)
        asc.data_copy(ub()[16:], x, 8)  # meanwhile
        asc.gather(ub(2048), ub(), table, 0, 8)  # gather
        drain()
        asc.data_copy(x[512:], ub(2048), 8)

    (x,), offsets = arrays(1), np.arange(8, dtype=np.uint32) * pitch
    if pitch == 12:
        assert marks(failure(in_gm, body, x, offsets)) == ["meanwhile", "gather"]
    else:
        assert not in_gm(body, x, offsets).findings and (x[512:520] == offsets // 4).all()


@pytest.mark.parametrize(
    ("target", "source", "count", "words"),
    [(104, 0, 100, ""), (0, 104, 100, ""), (0, 0, 100, ""), (0, 64, 128, ""), (0, 32, 32, ""),
     (64, 0, 128, "an earlier repeat"), (96, 0, 100, "an earlier repeat"), (0, 8, 64, "another lane")],
)  # fmt: skip
def test_a_source_and_its_destination_are_the_same_or_apart(target, source, count, words):
    @asc.jit
    def body(x):
        tile = load(ub(0, 256), x, 256)
        asc.adds(tile[target:], tile[source:], 1.0, count)

    if words:
        assert words in failure(in_gm, body, *arrays(1)).message
    else:
        assert not in_gm(body, *arrays(1)).findings


@pytest.mark.parametrize("target", [8, 128])
@pytest.mark.parametrize("call", ["brcb", "gather", "data_copy"])
def test_moves_within_ub_may_not_read_what_they_have_written(call, target):
    @asc.jit
    def body(x):
        tile, offsets = load(ub(0, 256), x, 256), ub(1024).reinterpret_cast(asc.uint32)
        asc.duplicate(offsets, 40, 128)
        if call == "brcb":
            asc.brcb(tile[target:], tile, 2, asc.BrcbRepeatParams(1, 8))
        elif call == "gather":
            asc.gather(tile[target:], tile, offsets, 0, 128)
        else:
            asc.data_copy(tile[target:], tile, 128)

    if target == 8:
        assert "32 to 544. Move them apart" in failure(in_gm, body, *arrays(1)).message
    else:
        assert not in_gm(body, *arrays(1)).findings


def test_a_destination_needs_a_block_stride():
    body = lambda: asc.duplicate(ub(), 0.0, 64, 1, 0, 8)  # noqa: E731
    assert "dst_blk_stride is 0" in failure(in_gm, body).message


def test_only_mixed_kernel_types_synchronise_in_hardware():
    only = {"blocks": 2, "kernel_type": asc.KernelType.AIV_ONLY}
    assert "use MIX_AIV_1_0" in failure(in_gm, lambda: asc.sync_all(), **only).message
    assert not in_gm(
        lambda x: asc.sync_all(x, ub().reinterpret_cast(asc.int32)), np.zeros(16, np.int32), **only
    ).findings


@pytest.mark.parametrize("flushed", [0, 15, 16])
def test_a_flush_of_one_line_leaves_the_others(flushed):
    @asc.jit
    def body(x, y):
        block = asc.get_block_idx()
        x.set_value(32 * block, -1.0)
        asc.data_cache_clean_and_invalid(asc.CacheLine.SINGLE_CACHE_LINE, x[32 * block + flushed :])
        asc.sync_all()
        y.set_value(16 * block, x.get_value(32 - 32 * block))

    options = {"blocks": 2, "hw": {"scalar.cache_line_bytes": 64}}
    if flushed < 16:
        assert not in_gm(body, *arrays(), **options).findings
    else:
        assert "until a flush of its line" in failure(in_gm, body, *arrays(), **options).message
