"""Timing-only runs of kernels whose branches, sizes and addresses come from their data."""

import gc
import weakref

import numpy as np
import pytest

import npusim
from npusim import asc
from npusim.runtime import value_history

WIDTH = 64  # float16 elements in a row
POSITION = asc.TPosition


def tensor(address):
    result = asc.GlobalTensor()
    result.set_global_buffer(address)
    return result


def local(pipe, dtype, count):
    buffer = asc.TBuf(POSITION.VECCALC)
    pipe.init_buffer(buffer, count * dtype.sizeof())
    return buffer.get(dtype)


@asc.jit
def copy_rows(row, x, first, count):
    """The time grows with `count`, so a wrong one shows."""
    for number in range(first, first + count):
        asc.data_copy(row, tensor(x)[number * WIDTH :], WIDTH)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)


def load(dst, address, count):
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(dst, tensor(address), count)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)


def store(address, src, count):
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(tensor(address), src, count)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)


@asc.jit
def by_scalar_reads(x, counts):
    copy_rows(local(asc.TPipe(), asc.float16, WIDTH), x, 0, tensor(counts).get_value(asc.get_block_idx()))


@asc.jit
def through_vectors(x, counts):
    pipe = asc.TPipe()
    row, own, other = local(pipe, asc.float16, WIDTH), local(pipe, asc.int32, 8), local(pipe, asc.int32, 8)
    load(own, counts, 8)
    asc.duplicate(other, asc.get_block_idx() * 3, 8)
    asc.add(own, own, other, 8)
    asc.muls(own, own, own.get_value(7), 8)
    copy_rows(row, x, 0, own.get_value(asc.get_block_idx()) % 50)


@asc.jit
def in_a_reused_buffer(x, counts):
    row = local(asc.TPipe(), asc.float16, WIDTH)
    for turn in range(3):
        copy_rows(row, x, 0, 2)
        asc.exp(row, row, WIDTH)
        load(row.reinterpret_cast(asc.int32), counts, 8)
        copy_rows(row, x, 0, row.reinterpret_cast(asc.int32).get_value(turn))


@asc.jit
def through_special_registers(x, counts):
    pipe = asc.TPipe()
    row, own, work = local(pipe, asc.float16, WIDTH), local(pipe, asc.int32, 64), local(pipe, asc.float32, 64)
    floats, total = local(pipe, asc.float32, 64), local(pipe, asc.float32, 8)
    copy_rows(row, x, 0, 1)
    asc.reduce_sum(total, row.reinterpret_cast(asc.float32), work, 8)
    load(own, counts, 8)
    asc.cast(floats, own, asc.RoundMode.CAST_RINT, 8)
    asc.reduce_sum(total, floats, work, 8)
    copy_rows(row, x, 0, asc.get_acc_val(asc.float32).cast(asc.int32))


@asc.jit
def until_a_buffer_counts_down(x, counts):
    pipe = asc.TPipe()
    row, own = local(pipe, asc.float16, WIDTH), local(pipe, asc.int32, 8)
    load(own, counts, 8)
    while own.get_value(0) > -40:
        copy_rows(row, x, 0, 1)
        asc.adds(own, own, -1, 8)


@asc.jit
def by_a_running_sum(x, counts):
    total = 0
    for place in range(200):
        total += tensor(counts).get_value(place) & 1
    copy_rows(local(asc.TPipe(), asc.float16, WIDTH), x, 0, total)


@asc.jit
def through_a_workspace(x, counts, workspace):
    """Each core takes its count from the next one, in a workspace that also holds rows of `x`."""
    pipe, block = asc.TPipe(), asc.get_block_idx()
    row, own = local(pipe, asc.float16, WIDTH), local(pipe, asc.int32, 8)
    copy_rows(row, x, 0, 1 + block)
    store(workspace + 64 + block * 32, row.reinterpret_cast(asc.int32), 32)
    load(own, counts + block * 8, 8)
    asc.adds(own, own, 5, 8)
    store(workspace + block * 8, own, 8)
    asc.sync_all()
    load(own, workspace + (block + 1) % 4 * 8, 8)
    copy_rows(row, x, 0, own.get_value(1))


@asc.jit
def add_to(dst, src, amount: int):
    own = local(asc.TPipe(), asc.int32, 8)
    load(own, src, 8)
    asc.adds(own, own, amount, 8)
    store(dst, own, 8)


@asc.jit
def accumulate(dst, src):
    own = local(asc.TPipe(), asc.int32, 8)
    load(own, src, 8)
    asc.set_atomic_add(asc.int32)
    store(dst, own, 8)
    asc.set_atomic_none()


@asc.jit
def scatter_rows(x, places, y, tokens: int):
    row = local(asc.TPipe(), asc.float16, WIDTH)
    for token in range(asc.get_block_idx() * tokens, (asc.get_block_idx() + 1) * tokens):
        copy_rows(row, x, token, 1)
        place = tensor(places).get_value(token)
        if place >= 0:
            store(y + place * WIDTH, row, WIDTH)


def some_counts(seed=0):
    return np.random.default_rng(seed).integers(1, 12, 200).astype(np.int32)


def rows(device, count=256):
    return npusim.placeholder((count, WIDTH)) if device.timing_only else np.ones((count, WIDTH), np.float16)


def cycles(host_code, **options):
    with npusim.Device(**options) as device, device.record() as runs:
        host_code(device)
    return [run.cycles for run in runs]


def assert_timed_alike(host_code):
    assert cycles(host_code, timing_only=True) == cycles(host_code)


def copies_in(run):
    return sum(trace.addresses.size for trace in run.execution.traces)


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize(
    "kernel", [by_scalar_reads, through_vectors, in_a_reused_buffer, until_a_buffer_counts_down, by_a_running_sum]
)
def test_the_time_is_that_of_a_run_with_numerics(kernel, chip):
    def host_code(device):
        for seed in range(3):
            kernel[4](rows(device), some_counts(seed))

    timed = cycles(host_code, chip=chip, timing_only=True)
    assert timed == cycles(host_code, chip=chip)
    assert len(set(timed)) == 3


def test_a_value_may_pass_through_a_special_register():
    counts = some_counts()
    with npusim.Device(timing_only=True) as device:
        assert copies_in(through_special_registers[1](rows(device), counts)) == 2 + counts[:8].sum()


def test_the_count_of_gather_mask_needs_only_its_pattern():
    @asc.jit
    def compact(x, pattern):
        pipe = asc.TPipe()
        row, kept, bits = local(pipe, asc.float16, WIDTH), local(pipe, asc.float16, WIDTH), local(pipe, asc.uint16, 16)
        load(row, x, WIDTH)
        load(bits, pattern, 16)
        copy_rows(row, x, 0, asc.gather_mask(kept, row, bits, True, WIDTH, asc.GatherMaskParams(1, 1, 8, 0)))

    with npusim.Device(timing_only=True) as device:
        assert copies_in(compact[1](rows(device), np.full(16, 0b1011, np.uint16))) == 2 + 3 * WIDTH // 16


@pytest.mark.parametrize("allocate", [npusim.Device.workspace, npusim.Device.zeros, lambda _, *a: np.zeros(*a)])
def test_a_value_may_come_from_another_core(allocate):
    assert_timed_alike(
        lambda device: through_a_workspace[4](rows(device), some_counts(), allocate(device, 192, "int32"))
    )


@pytest.mark.parametrize("seed", range(4))
def test_periods_that_run_ahead_keep_their_own_addresses(seed):
    random = np.random.default_rng(seed)
    places = np.where(random.random(1200) < 0.005 * seed, -1, random.permutation(1200)).astype(np.int32)
    with npusim.Device(timing_only=True) as device:
        run = scatter_rows[4](rows(device, 1200), places, rows(device, 1200), 300)
    for trace in run.execution.traces:
        stores = np.array([op.moving.write for op in trace.transfer_ops])[trace.transfer_numbers]
        for lane, core in enumerate(trace.cores):
            own = places.reshape(4, -1)[2 * core.unit + core.sub]
            assert trace.addresses[stores, lane].tolist() == (own[own >= 0] * 2 * WIDTH).tolist()
    assert seed or len(run.execution.traces) == 1
    assert_timed_alike(lambda device: scatter_rows[4](rows(device, 1200), places, rows(device, 1200), 300))


def test_an_index_outside_its_array_is_an_error():
    with npusim.Device(timing_only=True) as device, pytest.raises(npusim.KernelError, match="'places', which has 400"):
        scatter_rows[1](rows(device), np.arange(100, dtype=np.int32), rows(device), 101)


@pytest.mark.parametrize("kernel", [by_scalar_reads, through_vectors, through_special_registers])
@pytest.mark.parametrize("blank", [npusim.placeholder, lambda *a: npusim.Device.current().zeros(*a)])
def test_a_placeholder_that_decides_something_is_named(kernel, blank):
    with npusim.Device(timing_only=True) as device, pytest.raises(npusim.KernelError) as caught:
        kernel[1](rows(device), blank(8, "int32"))
    (finding,) = caught.value.findings
    assert "depends on 'counts', which is a placeholder" in finding.message and "real values" in finding.message
    assert "range(first, first + count)" in finding.lines[0].text and "get_" in finding.lines[-1].text


def test_a_place_in_ub_may_stay_unknown():
    @asc.jit
    def mask_out(x):
        row = local(asc.TPipe(), asc.int32, 64)
        load(row, x, 64)
        row.set_value(row.get_value(0), 0)

    assert_timed_alike(lambda device: mask_out[2](device.zeros(64, "int32")))


@pytest.mark.parametrize("allocate", [npusim.Device.empty, lambda _, *a: np.zeros(*a)])
def test_one_launch_decides_for_the_next(allocate):
    def host_code(device):
        given, middle, counts = some_counts()[:8], allocate(device, 8, "int32"), allocate(device, 8, "int32")
        add_to[1](middle, given, 3)
        given[:] = 0  # too late to matter
        add_to[1](counts, middle, 4)
        by_scalar_reads[8](rows(device), counts)
        add_to[1](counts, counts, 9)
        through_vectors[8](rows(device), counts)

    assert_timed_alike(host_code)


def test_atomic_sums_start_from_a_placeholder_of_zeros():
    counts = some_counts()
    with npusim.Device(timing_only=True) as device:
        total = device.zeros(8, "int32")
        accumulate[3](total, counts)
        assert copies_in(by_scalar_reads[8](rows(device), total)) == 3 * counts[:8].sum()


def test_no_array_of_the_user_changes():
    counts, workspace, x = some_counts(), np.zeros(192, np.int32), np.ones((64, WIDTH), np.float16)
    with npusim.Device(timing_only=True):
        add_to[1](counts, counts, 2)
        assert copies_in(by_scalar_reads[2](x, counts)) == some_counts()[:2].sum() + 4
        through_a_workspace[4](x, counts, workspace)
    assert np.array_equal(counts, some_counts()) and not workspace.any()


def test_what_the_host_writes_replaces_what_a_kernel_wrote():
    counts = some_counts()
    with npusim.Device(timing_only=True) as device:
        add_to[1](counts, counts, 20)
        counts[:] = 3
        assert copies_in(by_scalar_reads[2](rows(device), counts)) == 6


def test_views_of_one_array_share_its_values():
    def host_code(device):
        counts = some_counts()
        add_to[1](counts[16:24], counts[:8], 7)
        by_scalar_reads[8](rows(device), counts[12:])

    assert_timed_alike(host_code)


@pytest.mark.parametrize(("written", "read"), [(np.s_[::2], np.s_[:]), (np.s_[:], np.s_[::2]), (np.s_[::2],) * 2])
def test_a_strided_view_never_gives_the_values_from_before_a_write(written, read):
    counts = some_counts()
    with npusim.Device(timing_only=True) as device:
        assert copies_in(by_scalar_reads[2](rows(device), counts[read])) == counts[read][:2].sum()
        add_to[1](counts[written], some_counts(), 7)
        with pytest.raises(npusim.KernelError, match="not contiguous"):
            by_scalar_reads[2](rows(device), counts[read])


def test_copies_and_fills_carry_values():
    with npusim.Device(timing_only=True) as device, device.stream() as stream:
        first, second = device.malloc(200, "int32"), device.malloc(200, "int32")
        stream.copy(first, some_counts())
        stream.copy(second, first)
        stream.fill(first, 5)
        assert copies_in(by_scalar_reads[4](rows(device), second)) == some_counts()[:4].sum()
        assert copies_in(by_scalar_reads[4](rows(device), first)) == 20


def test_the_error_names_the_placeholder_of_an_earlier_launch():
    counts = some_counts()
    with npusim.Device(timing_only=True) as device:
        add_to[1](counts, npusim.placeholder(8, "int32"), 1)
        by_scalar_reads[1](rows(device), counts[8:])
        with pytest.raises(npusim.KernelError, match="'src' of add_to, which is a placeholder"):
            by_scalar_reads[1](rows(device), counts)


def test_a_chain_of_launches_may_be_long_up_to_its_limit(monkeypatch):
    monkeypatch.setattr(value_history, "MAX_KEPT_WRITES", 120)
    with npusim.Device(timing_only=True) as device:
        counts = np.zeros(8, np.int32)
        for _ in range(120):
            add_to[1](counts, counts, 1)
        assert copies_in(by_scalar_reads[1](rows(device), counts)) == 120
        for _ in range(121):
            add_to[1](counts, counts, 1)
        with pytest.raises(npusim.KernelError, match="too many launches ago"):
            by_scalar_reads[1](rows(device), counts)


def test_the_device_keeps_no_array_alive():
    with npusim.Device(timing_only=True) as device:
        source, counts = some_counts(), device.empty(8, "int32")
        add_to[1](counts, source, 1)
        alive = weakref.ref(source)
        del source
        gc.collect()
        assert alive() is None
        assert copies_in(by_scalar_reads[1](rows(device), counts)) == some_counts()[0] + 1


@npusim.workload
def ragged(host, real: bool = True):
    x, counts = host.random("x", (64, WIDTH)), host.random("counts", 8, "int32", 1, 60, real=real)
    by_scalar_reads[8](x, counts)


def test_a_workload_asks_for_real_values(tmp_path):
    run = npusim.run(ragged, timing_only=True)
    assert run.cycles == npusim.run(ragged).cycles
    assert run.what_if(speed={"MTE2": 1}).cycles == run.cycles > run.what_if(without="latency").cycles
    run.save(tmp_path / "saved")
    assert npusim.load(tmp_path / "saved").cycles == run.cycles
    with pytest.raises(npusim.KernelError, match="'counts', which is a placeholder"):
        npusim.run(ragged, timing_only=True, real=False)
