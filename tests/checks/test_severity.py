"""An error is for what fails on a chip. What cannot change the result is a warning, as is an error that is allowed."""

import itertools

import numpy as np
import pytest
from on_chip import drain, failure, in_gm, on_device
from small_kernels import arrays, load, ub

import npusim
from npusim import asc
from npusim.ops import vector


def only_warning(run):
    (finding,) = run.findings
    assert finding.severity == "warning"
    return finding


@pytest.mark.parametrize("neighbour_at", [None, 256, 4096])
def test_a_write_past_a_hand_placed_tensor_is_an_error_only_if_it_hits_another(neighbour_at):
    def body(x, y):
        other = load(ub(neighbour_at, 64), x[512:], 64) if neighbour_at else None
        load(ub(0, 64), x, 128)
        asc.data_copy(y, other or ub(0, 64), 64)

    x, y = arrays()
    if neighbour_at == 256:
        assert failure(in_gm, body, x, y).kind == "out_of_bounds"
    else:
        assert "declare the tensor" in only_warning(in_gm(body, x, y)).message
        assert y[0] == x[512 if neighbour_at else 0]


@pytest.mark.parametrize("steps", [*itertools.permutations(["fill", "overrun", "store"])], ids=" ".join)
@pytest.mark.parametrize("by_scalar", [False, True])
def test_an_overrun_does_harm_only_between_a_neighbours_write_and_its_read(steps, by_scalar):
    def body(y):
        neighbour = ub(256, 8)
        for step in steps:
            if step == "overrun":
                asc.duplicate(ub(0, 64), 1.0, 72)
            elif step == "store":
                asc.data_copy(y, neighbour, 8)
            elif by_scalar:
                for index in range(8):
                    neighbour.set_value(index, 7.0)
            else:
                asc.duplicate(neighbour, 7.0, 8)
            drain()

    if steps == ("fill", "overrun", "store"):
        assert "then reads" in failure(in_gm, body, *arrays(1)).message
    else:
        assert in_gm(body, *arrays(1), allow="uninitialized").findings[0].severity == "warning"


@pytest.mark.parametrize("then_atomic", [False, True])
def test_every_core_may_zero_an_output_before_a_barrier(then_atomic):
    @asc.jit
    def body(x, y):
        asc.duplicate(ub(), 0.0, 128)
        drain()
        asc.data_copy(y, ub(), 128)
        asc.sync_all()
        if then_atomic:
            asc.set_atomic_add(asc.float32)
        if then_atomic or asc.get_block_idx() == 0:
            asc.data_copy(y, load(ub(), x), 128)
        asc.set_atomic_none()

    x, y = arrays(size=128)
    assert "same values" in only_warning(in_gm(body, x, y, blocks=4)).message
    np.testing.assert_array_equal(y, x * (4 if then_atomic else 1))


def test_inputs_that_later_pass_through_the_buffer_of_the_zeros_do_not_count():
    def body(x, y):
        asc.duplicate(ub(), 0.0, 128)
        drain()
        asc.data_copy(y, ub(), 128)
        asc.sync_all()
        own = asc.get_block_idx() * 8
        asc.data_copy(y[own:], load(ub(), x[own:], 8), 8)

    x, y = arrays(size=128)
    assert "same values" in only_warning(in_gm(body, x, y, blocks=4)).message
    np.testing.assert_array_equal(y, x * (np.arange(128) < 32))


@pytest.mark.parametrize("stored", [48, 64])
def test_a_short_read_past_an_array_is_an_error_only_if_those_bytes_matter(stored):
    def body(x, y):
        asc.data_copy(y, load(ub(), x, 64), stored)

    x, y = np.arange(52, dtype=np.float32), np.zeros(64, np.float32)
    if stored == 64:
        assert "outside the array" in failure(in_gm, body, x, y).message
    else:
        assert only_warning(in_gm(body, x, y)).kind == "out_of_bounds"
        np.testing.assert_array_equal(y[:48], x[:48])


@pytest.mark.parametrize("blocks", [2, 41])
@pytest.mark.parametrize("same", [True, False])
def test_blocks_may_write_the_same_values(blocks, same):
    def body(x, y):
        block = asc.get_block_idx()
        asc.data_copy(y[block % (blocks - 1) * 8 :], load(ub(), x[0 if same else block * 8 :], 8), 8)

    if same:
        assert "same values" in only_warning(in_gm(body, *arrays(), blocks=blocks)).message
    else:
        assert failure(in_gm, body, *arrays(), blocks=blocks).kind == "race"


def test_atomics_of_two_kinds_race():
    @asc.jit
    def body(x, y):
        if asc.get_block_idx() == 0:
            asc.set_atomic_add(asc.float32)
        else:
            asc.set_atomic_max(asc.float32)
        asc.data_copy(y, load(ub(), x), 128)
        asc.set_atomic_none()

    assert failure(in_gm, body, *arrays(), blocks=2).kind == "race"


@pytest.mark.parametrize("wide", [False, True])
def test_a_product_that_wraps_is_named_though_its_address_is_in_range(wide):
    def body(x, y):
        row = asc.get_block_idx() + 2**16
        offset = (row.cast(asc.int64) if wide else row) * 2**16 - (2**32 if wide else 0)
        asc.data_copy(y, load(ub(), x[offset:]), 128)

    run = in_gm(body, *arrays())
    assert not run.findings if wide else "65536 * 65536 overflows int32" in only_warning(run).message


def racy(x, y):
    asc.data_copy(ub(), x, 128)
    asc.data_copy(y, ub(), 128)


def garbage(x, y):
    asc.data_copy(y, load(ub(), x, 64), 128)


def overrun(x, y):
    asc.data_copy(y[960:], load(ub(), x), 128)


def misaligned(x, y):
    asc.adds(ub(4), load(ub(1024), x), 1.0, 8)
    drain()


@pytest.mark.parametrize(
    ("body", "kind"),
    [(racy, "race"), (garbage, "uninitialized"), (overrun, "out_of_bounds"), (misaligned, "alignment")],
)
def test_an_allowed_error_gives_a_time_and_a_warning(body, kind):
    assert failure(in_gm, body, *arrays(), allow="queue", auto_sync=False).kind == kind
    run = in_gm(body, *arrays(), allow=[kind], auto_sync=False)
    assert only_warning(run).kind == kind and run.cycles > 0


@pytest.mark.parametrize("atomic", [False, True])
def test_an_allowed_overrun_writes_what_lies_inside(atomic):
    def body(x, y):
        if atomic:
            asc.set_atomic_add(asc.float32)
        overrun(x, y)
        asc.set_atomic_none()

    x, y = arrays()
    expected = x[:64] + y[960:] * atomic
    in_gm(body, x, y, allow="out_of_bounds")
    np.testing.assert_array_equal(y[960:], expected)


@pytest.mark.parametrize(("kind", "words"), [("deadlock", "no time"), ("rase", "did you mean 'race'")])
def test_what_cannot_be_allowed_is_refused(kind, words):
    with pytest.raises(npusim.InputError, match=words):
        npusim.Device(allow=[kind])


def test_a_race_between_streams_can_be_allowed(capsys):
    x, y = arrays()
    with npusim.Device("910b", allow="race") as device:
        for stream in (device.stream(), device.stream()):
            with stream:
                on_device(lambda x, y: asc.data_copy(y, load(ub(), x), 128), x, y)
        device.synchronize()
    assert "warning [race]" in capsys.readouterr().err


def test_folding_padded_rows_onto_each_other_is_not_taken_for_packing():
    x = np.arange(10, dtype=np.float32).reshape(5, 2)  # two rows in UB end where five packed ones would
    with npusim.Device("910b") as device, device.record() as runs:
        assert vector.reduce_max(x, 0).tolist() == [8, 9]
    assert not runs[0].findings
