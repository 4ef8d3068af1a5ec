"""The workspaces of the software sync_all, and the flags of the hardware one."""

import numpy as np
import pytest
from on_chip import both_chips, drain, failure, in_gm, on_device

import npusim
from npusim import asc

CORES = 6


def scratch(cores=CORES):
    buffer = asc.TBuf()
    asc.TPipe().init_buffer(buffer, 32 * cores)
    return buffer.get(asc.int32)


def sync_twice(marks):
    local = scratch()
    asc.sync_all(marks, local)
    asc.sync_all(marks, local)


@both_chips
@pytest.mark.parametrize("fold", [True, False])
def test_each_core_counts_its_arrivals_also_over_launches(chip, fold):
    marks = np.zeros((CORES, 8), np.int32)
    with npusim.Device(chip, fold=fold):
        for launches in (1, 2):
            assert not on_device(sync_twice, marks, blocks=CORES).findings
            assert marks.tolist() == [[2 * launches] + [0] * 7] * CORES


@both_chips
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda _: np.zeros(8 * CORES - 1, np.int32), "out_of_bounds"),
        (lambda _: np.arange(8 * CORES, dtype=np.int32), "flag"),
        (lambda _: np.zeros(8 * CORES, np.float32), "unsupported"),
        (lambda device: device.malloc(8 * CORES, "int32"), "uninitialized"),
    ],
)
def test_the_global_workspace_must_be_large_enough_and_zeroed(chip, make, kind):
    with npusim.Device(chip) as device:
        assert failure(on_device, sync_twice, make(device), blocks=CORES).kind == kind


def test_the_local_workspace_must_be_large_enough():
    marks = np.zeros(8 * CORES, np.int32)
    finding = failure(in_gm, lambda marks: asc.sync_all(marks, scratch(CORES - 1)), marks, blocks=CORES)
    assert finding.kind == "out_of_bounds"


def test_every_core_may_zero_the_whole_workspace_first():
    def body(marks):
        local = scratch()
        asc.duplicate(local, 0, 8 * CORES)
        drain()
        asc.data_copy(marks, local, 8 * CORES)
        asc.sync_all(marks, local)

    with npusim.Device("910b") as device:
        findings = on_device(body, device.malloc(8 * CORES, "int32"), blocks=CORES).findings
    assert all(finding.severity == "warning" for finding in findings)


def test_a_barrier_of_both_kinds_of_core_hangs_in_a_vector_kernel():
    assert failure(in_gm, lambda: asc.sync_all(False), blocks=2).kind == "deadlock"


@pytest.mark.parametrize(("flag_id", "warnings"), [(10, 0), (14, 1)])
def test_the_hardware_form_keeps_flag_ids(flag_id, warnings):
    def body():
        asc.sync_all()
        asc.cross_core_set_flag(flag_id, 0, asc.PipeID.PIPE_MTE3)
        asc.cross_core_wait_flag(flag_id)

    assert len(in_gm(body, blocks=4).findings) == warnings


@pytest.mark.parametrize("timing_only", [False, True])
@pytest.mark.parametrize(
    ("blocks", "used_cores", "words", "kind", "text"),
    [
        (9, 0, 72, "deadlock", "all 9 blocks, but only 8 run at a time"),
        (4, 6, 72, "deadlock", "used_cores of 6"),
        (6, 4, 72, "deadlock", "only the first 4 blocks"),
        (4, 0, 31, "out_of_bounds", "bytes 0 to 128"),
    ],
)
def test_a_barrier_that_cannot_work_says_why(timing_only, blocks, used_cores, words, kind, text):
    def body(marks):
        asc.sync_all(marks, scratch(9), used_cores)

    with npusim.Device("310p", timing_only=timing_only):
        finding = failure(on_device, body, np.zeros(words, np.int32), blocks=blocks)
    assert finding.kind == kind and text in finding.message


@asc.jit
def rotate_among_three(marks, all_marks, values, result):
    """The first three blocks pass their numbers round, and the others only meet them at the end."""
    block, local = asc.get_block_idx(), scratch()
    tile = asc.LocalTensor(asc.int32, asc.TPosition.VECCALC, 1024, 8)
    if block < 3:
        asc.duplicate(tile, block, 8)
        for _ in range(20):
            drain()
            asc.data_copy(values[8 * block :], tile, 8)
            asc.sync_all(marks, local, 3)
            asc.data_copy(tile, values[(block + 1) % 3 * 8 :], 8)
            asc.sync_all(marks, local, 3)
        asc.data_copy(result[8 * block :], tile, 8)
    asc.sync_all(all_marks, local)


@both_chips
def test_used_cores_joins_only_the_first_blocks(chip):
    times = []
    for fold in (True, False):
        marks, all_marks, values, result = (np.zeros((CORES, 8), np.int32) for _ in range(4))
        with npusim.Device(chip, fold=fold):
            run = on_device(rotate_among_three, marks, all_marks, values, result, blocks=CORES)
        assert not run.findings
        assert marks[:, 0].tolist() == [40, 40, 40, 0, 0, 0]
        assert result[:3, 0].tolist() == [2, 0, 1]
        times.append(run.time_us)
    assert times[0] == pytest.approx(times[1], rel=0.02)


def test_a_barrier_of_some_cores_does_not_order_the_others():
    @asc.jit
    def body(marks, values):
        block, local = asc.get_block_idx(), scratch()
        if block < 3:
            asc.sync_all(marks, local, 3)
            asc.data_copy(local, values, 8)
        elif block == 3:
            write_zeros(values)

    assert failure(in_gm, body, np.zeros(48, np.int32), np.zeros(8, np.int32), blocks=CORES).kind == "race"


def write_zeros(target):
    zeros = asc.LocalTensor(asc.int32, asc.TPosition.VECCALC, 1024, 8)
    asc.duplicate(zeros, 0, 8)
    drain()
    asc.data_copy(target, zeros, 8)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("before", [True, False])
def test_a_write_to_the_workspace_needs_a_barrier_between_it_and_the_polling(before, ordered):
    def body(marks):
        own = marks[8 * asc.get_block_idx() :]
        if not before:
            asc.sync_all(marks, scratch())
        else:
            write_zeros(own)
        if ordered:
            asc.sync_all()
        if before:
            asc.sync_all(marks, scratch())
        else:
            write_zeros(own)

    marks = np.full(8 * CORES, 7 * before, np.int32)
    if ordered:
        assert not in_gm(body, marks, blocks=CORES).findings
    else:
        finding = failure(in_gm, body, marks, blocks=CORES)
        assert finding.kind == "race" and ("zero all of it" if before else "still be polling") in finding.message


def test_a_few_blocks_may_meet_in_a_launch_of_more_blocks_than_cores(tmp_path):
    @asc.jit
    def body(marks):
        if asc.get_block_idx() < 3:
            asc.sync_all(marks, scratch(), 3)

    marks = np.zeros((CORES, 8), np.int32)
    run = in_gm(body, marks, chip="310p", blocks=12)
    assert marks[:, 0].tolist() == [1, 1, 1, 0, 0, 0]
    run.export(tmp_path)
    assert npusim.load(tmp_path / "run.npusim").explain().verdict == run.explain(what_if=False).verdict
