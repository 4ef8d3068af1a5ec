"""Atomic mode, the mask and the pad value outlive a block and a kernel."""

import numpy as np
import pytest
from on_chip import both_chips, drain, failure, in_gm, on_device
from small_kernels import arrays, load, marks, ub

import npusim
from npusim import asc
from npusim.ops import layout, vector
from npusim.ops.matmul import matmul


def copy_out(x, y):
    asc.data_copy(y, load(ub(), x), 128)  # copy


def leave_atomics_on(x, y):
    asc.set_atomic_add(asc.float32)  # set


@both_chips
@pytest.mark.parametrize("reset", [None, asc.TPipe, asc.init_soc_state, asc.set_atomic_none])
def test_atomic_mode_reaches_the_next_kernel_unless_it_is_reset(chip, reset):
    def second(x, y):
        if reset:
            reset()
        copy_out(x, y)

    x, y = arrays(size=128)
    before = y.copy()
    with npusim.Device(chip):
        (left,) = on_device(leave_atomics_on, x, y).findings
        findings = on_device(second, x, y).findings
    assert (left.kind, left.severity, marks(left)) == ("state", "warning", ["set"])
    np.testing.assert_array_equal(y, x if reset else x + before)
    assert [marks(finding) for finding in findings] == ([] if reset else [["copy", "set"]])


def test_a_mode_stays_on_its_own_core():
    def each_block_copies(x, y):
        copy_out(x, y[asc.get_block_idx() * 128 :])

    x, y = np.ones(128, np.float32), np.ones((3, 128), np.float32)
    with npusim.Device("910b"):
        on_device(leave_atomics_on, x, y)
        on_device(each_block_copies, x, y, blocks=3)
    assert y[:, 0].tolist() == [2, 1, 1]


def test_atomic_mode_reaches_the_next_block_of_a_core():
    def body(x, y):
        copy_out(x, y[asc.get_block_idx() * 128 :])
        asc.set_atomic_add(asc.float32)

    x, y = np.ones(128, np.float32), np.ones((10, 128), np.float32)
    assert {finding.kind for finding in in_gm(body, x, y, chip="310p", blocks=10).findings} == {"state"}
    assert y[:, 0].tolist() == [1] * 8 + [2] * 2


def test_a_partial_mask_reaches_the_next_kernel():
    def fill(y):
        tile = load(ub(), y, 64)
        asc.duplicate(tile, 5.0, 0, 1, 1, 8, is_set_mask=False)
        drain()
        asc.data_copy(y, tile, 64)

    y = np.zeros(64, np.float32)
    with npusim.Device("910b"):
        assert "partial vector mask" in on_device(lambda _: asc.set_vector_mask(3, asc.float32), y).findings[0].message
        assert "left behind" in on_device(fill, y).findings[0].message
    assert y.tolist() == [5] * 3 + [0] * 61


def test_an_error_names_counter_mode():
    def body(_):
        asc.set_mask_count()
        asc.duplicate(ub(), 0.0, [2**64 - 1, 0], 1, 1, 8)

    assert "set_mask_count" in failure(in_gm, body, *arrays(1)).message


def test_a_failed_kernel_leaves_no_mode():
    def fails(x, y):
        leave_atomics_on(x, y)
        asc.trap()

    x, y = arrays(size=128)
    with npusim.Device("910b"):
        failure(on_device, fails, x, y)
        assert not on_device(copy_out, x, y).findings
    np.testing.assert_array_equal(y, x)


def test_a_second_tpipe_replaces_the_first():
    def body(_):
        first, second = asc.TPipe(), asc.TPipe()
        second.init_buffer(asc.TBuf(), 32)
        first.init_buffer(asc.TBuf(), 32)

    assert "one TPipe at a time" in failure(in_gm, body, *arrays(1)).message


@pytest.mark.parametrize("event_id", [0, 2, 3])
def test_a_tpipe_holds_three_flags_of_a_cube_core(event_id):
    def body(_):
        asc.TPipe()
        asc.set_flag(asc.HardEvent.M_MTE1, event_id)
        asc.wait_flag(asc.HardEvent.M_MTE1, event_id)

    cube = {"kernel_type": asc.KernelType.AIC_ONLY}
    if event_id < 3:
        assert failure(in_gm, body, *arrays(1), **cube).kind == "flag"
    else:
        assert not in_gm(body, *arrays(1), **cube).findings


def leave_a_mask(_):
    asc.duplicate(ub(), 0.0, 3, 1, 1, 8)  # masked


def fill_under_the_mask(y):
    tile = load(ub(), y, 64)
    asc.duplicate(tile, 5.0, 0, 1, 1, 8, is_set_mask=False)  # reads
    drain()
    asc.data_copy(y, tile, 64)


@both_chips
@pytest.mark.parametrize(
    ("between", "lanes"), [(None, 3), (lambda y: load(ub(), y, 64), 3), (lambda _: asc.duplicate(ub(), 0.0, 8), 64)]
)
def test_the_mask_of_a_call_lasts_until_another_call_sets_it(chip, between, lanes):
    y = np.zeros(64, np.float32)
    with npusim.Device(chip):
        assert not on_device(leave_a_mask, y).findings
        assert not (between and on_device(between, y).findings)
        findings = on_device(fill_under_the_mask, y).findings
    assert y.tolist() == [5] * lanes + [0] * (64 - lanes)
    assert [(f.kind, marks(f)) for f in findings] == [("state", ["reads", "masked"])] * (lanes < 64)


def test_the_mask_of_a_call_reaches_the_next_block():
    def body(y):
        fill_under_the_mask(y[64 * asc.get_block_idx() :])
        drain()
        leave_a_mask(y)

    y = np.zeros((10, 64), np.float32)
    (finding,) = in_gm(body, y, chip="310p", blocks=10).findings
    assert marks(finding) == ["reads", "masked"]
    assert np.count_nonzero(y, axis=1).tolist() == [64] * 8 + [3] * 2


def test_cores_with_different_masks_fold_if_no_call_reads_them():
    y = np.zeros(64, np.float32)
    with npusim.Device("910b"):
        on_device(lambda _: asc.duplicate(ub(), 0.0, 1 + asc.get_block_idx(), 1, 1, 8), y, blocks=4)
        run = on_device(leave_a_mask, y, blocks=8)
    assert len(run.execution.traces) == 1


def leave_half_atomics_on(x, y):
    asc.set_atomic_add(asc.float16)  # set


def leave_counter_mode_on(x, y):
    asc.set_mask_count()  # set


@both_chips
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (leave_half_atomics_on, copy_out),
        (leave_counter_mode_on, lambda x, y: asc.duplicate(ub(), 0.0, 64, 1, 1, 8)),
        (leave_counter_mode_on, lambda x, y: asc.reduce_sum(ub(), ub(), ub(), 64, 1, 8)),
    ],
)
def test_an_error_names_the_line_that_left_a_mode(chip, first, second):
    x, y = arrays(size=128)
    with npusim.Device(chip):
        on_device(first, x, y)
        finding = failure(on_device, second, x, y)
    assert "left behind" in finding.message and finding.lines[-1].text.endswith("# set")


def test_a_block_cannot_wait_for_the_flag_of_an_earlier_block_on_its_core():
    @asc.jit
    def body():
        if asc.get_block_idx() < 8:
            asc.set_flag(asc.HardEvent.V_MTE3, 0)  # set
        else:
            asc.wait_flag(asc.HardEvent.V_MTE3, 0)

    finding = failure(in_gm, body, chip="310p", blocks=16)
    assert (finding.kind, marks(finding)) == ("flag", ["set"])


@both_chips
@pytest.mark.parametrize(
    "operator", [layout.transpose, vector.softmax, lambda x: matmul(x, x)], ids=["transpose", "softmax", "matmul"]
)
def test_library_kernels_undo_the_modes_that_they_find(chip, operator):
    def leave_modes(_):
        asc.set_atomic_add(asc.float16)
        asc.set_mask_count()
        asc.set_vector_mask(8, asc.float32, asc.MaskMode.COUNTER)

    x = np.random.default_rng(0).random((64, 64)).astype(np.float16)
    with npusim.Device(chip) as device:
        expected = operator(x)
        on_device(leave_modes, x, blocks=8, kernel_type=asc.KernelType.MIX_AIC_1_2)
        with device.record() as runs:
            np.testing.assert_array_equal(operator(x), expected)
    assert not any(run.findings for run in runs)
