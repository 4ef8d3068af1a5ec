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
