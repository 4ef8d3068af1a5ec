"""Faults that people have reported from real chips, each rebuilt as a small kernel, and what npusim says of it."""

import json

import ml_dtypes
import numpy as np
import pytest
from on_chip import drain, failure, in_gm, wrap
from small_kernels import arrays, load, marks, sync, ub

import npusim
from npusim import asc
from npusim.asc import HardEvent, PipeID, TPosition


def findings_of(*arguments, **options):
    with pytest.raises(npusim.KernelError) as caught:
        in_gm(*arguments, **options)
    return caught.value.findings


@asc.jit
def subtract_maximum(x):
    tile = load(ub(), x)
    asc.whole_reduce_max(ub(512), tile, 64, 1, 1, 1, 8)  # maximum
    asc.pipe_barrier(PipeID.PIPE_V)
    top = ub(512).get_value(0)  # scalar
    asc.adds(tile, tile, -top, 128)  # shift
    asc.exp(tile, tile, 128)  # exp
    sync(HardEvent.V_MTE3)
    asc.data_copy(x, tile, 128)


def test_a_scalar_read_has_only_a_vector_barrier_before_it():
    """vllm-ascend pull 15181."""
    race = findings_of(subtract_maximum, *arrays(1), auto_sync=False)[0]
    assert (race.kind, marks(race)) == ("race", ["maximum", "scalar"])
    assert "read after write on bytes 512 to 516 of UB" in race.message and "V_S" in race.message


def test_which_dependencies_rest_on_auto_sync_and_what_it_inserts():
    """tilelang-ascend pull 494 and issue 1204."""
    races = findings_of(subtract_maximum, *arrays(1), auto_sync=False)
    assert [marks(race) for race in races] == [["maximum", "scalar"], ["shift", "exp"]]
    assert all("Auto-sync is off" in race.message for race in races)
    run = in_gm(subtract_maximum, *arrays(1))
    inserted = run.timeline[run.timeline.name.astype(str).str.startswith("auto_")]
    assert not run.findings and {"auto_barrier", "auto_wait_flag"} <= set(inserted.name)
    assert (inserted.end - inserted.start).sum() > 0


@pytest.mark.parametrize("timing_only", [False, True])
def test_a_loop_waits_on_a_flag_that_was_never_primed(timing_only):
    """PTOAS issue 428."""

    @asc.jit
    def kernel():
        for _ in range(8):
            asc.wait_flag(HardEvent.M_MTE1, 0)  # wait
            sync(HardEvent.MTE1_M)
            asc.set_flag(HardEvent.M_MTE1, 0)

    with npusim.Device("310p", timing_only=timing_only):
        hang = failure(kernel[1])
    assert hang.kind == "deadlock" and "M_MTE1 id 0" in hang.message and "wait" in marks(hang)


@pytest.mark.parametrize("event_id", [0, 1])
def test_two_programs_differ_only_in_an_event_id(event_id):
    """PTOAS issue 823."""

    @asc.jit
    def body(x):
        queue = asc.TQue(TPosition.VECIN, 1)
        asc.TPipe().init_buffer(queue, 1, 512)
        tile = queue.alloc_tensor(asc.float32)
        asc.data_copy(tile, x, 128)
        queue.enque(tile)  # first
        asc.set_flag(HardEvent.MTE2_V, event_id)  # second
        asc.wait_flag(HardEvent.MTE2_V, event_id)
        queue.free_tensor(queue.deque(asc.float32))

    if event_id:
        assert not in_gm(body, *arrays(1)).findings
    else:
        (clash,) = findings_of(body, *arrays(1))
        assert (clash.kind, marks(clash)) == ("flag", ["first", "second"]) and "alloc_event_id" in clash.message


def test_a_vector_kernel_has_a_barrier_on_fixpipe():
    """PTOAS issue 1026."""

    @asc.jit
    def body(x):
        load(ub(), x)
        asc.pipe_barrier(PipeID.PIPE_FIX)

    assert "Fixpipe pipe, which the 910b3's vector core does not have" in failure(in_gm, body, *arrays(1)).message


@pytest.mark.parametrize("flush", ["never", "late", "in time"])
def test_scalar_stores_stay_in_one_cores_cache(flush):
    """PTOAS issue 696."""

    @asc.jit
    def body(counts, y):
        me = asc.get_block_idx()
        counts.set_value(me * 16, me + 1.0)  # store
        if flush == "in time":
            asc.data_cache_clean_and_invalid(counts)
        asc.sync_all()
        if flush == "late":
            asc.data_cache_clean_and_invalid(counts)
        y.set_value(me * 16, counts.get_value((me + 1) % 4 * 16))  # load

    counts, y = arrays()
    if flush == "in time":
        assert not in_gm(body, counts, y, blocks=4).findings and y[:64:16].tolist() == [2, 3, 4, 1]
    else:
        (race,) = findings_of(body, counts, y, blocks=4)
        assert (race.kind, marks(race)) == ("race", ["store", "load"]) and "until a flush" in race.message


def test_a_tile_is_twice_the_size_of_l0b():
    """tilelang-ascend pull 1312."""

    @asc.jit
    def body():
        asc.TPipe().init_buffer(asc.TQue(TPosition.B2, 1), 1, 128 * 512 * 2)

    message = failure(in_gm, body).message
    assert "131072 bytes needed, 65536 available" in message and "at most 65536 bytes" in message


@asc.jit
def rope_buffers(rows: int, head: int):
    asc.TPipe().init_buffer(asc.TQue(TPosition.VECIN, 1), 2, rows * head * 4)


@npusim.workload
def rope(host: npusim.Host, head: int = 64):
    rope_buffers[1](160 if head < 256 else 64, head)


def test_a_sweep_shows_the_shapes_at_which_a_tiling_fails():
    """vllm-ascend issue 12733."""
    table = npusim.sweep(rope, head=[64, 128, 192, 256])
    assert table[table.time_us.isna()]["head"].tolist() == [192]
    assert "UB overflows" in table.to_string(max_colwidth=None)


def test_a_long_input_runs_off_the_end_of_a_buffer():
    """vllm-ascend issue 2757."""

    @asc.jit
    def kernel(tokens: int):
        asc.duplicate(ub(512), 0.0, tokens)  # fill

    assert not kernel[1](128).findings
    fault = failure(kernel[1], 100_000)
    assert marks(fault) == ["fill"]
    assert "duplicate writes UB bytes 512 to 400512, outside its tensor at bytes 512 to 1024" in fault.message


def test_rows_of_18_bytes_are_taken_to_be_packed():
    """tilelang-ascend pull 1453."""

    @asc.jit
    def body(x, y):
        rows = asc.LocalTensor(asc.float16, TPosition.VECIN, 0, 256)
        asc.data_copy_pad(rows, x, asc.DataCopyExtParams(16, 18, 0, 0))  # spaced
        drain()
        asc.data_copy(y, rows, 16 * 9)  # packed

    x, y = np.arange(144, dtype=np.float16), np.zeros(144, np.float16)
    (warning,) = in_gm(body, x, y).findings
    assert (warning.kind, marks(warning)) == ("alignment", ["spaced", "packed"])
    assert "16 rows of 18 bytes at UB bytes 0, 32" in warning.message and "padding as data" in warning.message
    assert y[16] == x[9]


@asc.jit
def broadcast_rows(x, y):
    tile = load(ub(), wrap(x))
    asc.duplicate(ub(512), 0.0, 128)  # zero
    asc.brcb(ub(512), tile, 1, asc.BrcbRepeatParams(1, 8))  # broadcast
    sync(HardEvent.V_MTE3)
    asc.data_copy(wrap(y), ub(512), 128)  # out


@npusim.workload
def broadcast(host: npusim.Host):
    x, y = host.random("x", 128, "float32"), host.zeros("y", (16, 8), "float32")
    broadcast_rows[1](x, y)
    host.expect("y", y, lambda: x[:16, None].repeat(8, axis=1))


def test_a_wrong_element_is_traced_to_its_instruction():
    """tilelang-ascend pull 1777."""
    run = npusim.run(broadcast)
    assert run.correct is False and run.mismatch.startswith("y[8, 0] is 0.0")
    assert "64 of 128" in run.mismatch and "# out" in run.mismatch and "# zero" in run.mismatch
    assert run.writer("y", (7, 7)).source.name == "brcb"


@pytest.mark.parametrize("width", [126, 128])
def test_rows_of_126_floats_are_written_back(width, capsys):
    """tilelang-ascend issue 1304, and a learner's post on copy alignment."""

    @asc.jit
    def body(x, y):
        asc.data_copy(y, load(ub(), x), width)  # back

    x, y = arrays()
    findings = in_gm(body, x, y).findings
    assert np.flatnonzero(x == y).tolist() == list(range(width // 8 * 8))
    assert [(finding.kind, marks(finding)) for finding in findings] == [("alignment", ["back"])] * (width == 126)
    assert ("126 float32 elements moves only 120" in capsys.readouterr().err) == (width == 126)


def test_a_kernel_uses_what_the_310p_lacks():
    """llama.cpp pull 10216."""

    @asc.jit
    def body(x):
        asc.data_copy_pad(ub(), x, asc.DataCopyExtParams(1, 20, 0, 0))

    assert not in_gm(body, *arrays(1)).findings
    assert "310p3 has no data_copy_pad" in failure(in_gm, body, *arrays(1), chip="310p").message


def test_a_dump_shows_where_bfloat16_loses_digits(capsys):
    """tilelang-mlir-ascend issue 97."""

    @asc.jit
    def body(x):
        tile, narrow = load(ub(), x), ub(512).reinterpret_cast(asc.bfloat16)
        asc.dump_tensor(tile, 1, 4)
        asc.cast(narrow, tile, asc.RoundMode.CAST_RINT, 128)
        asc.dump_tensor(narrow, 2, 4)

    x = np.arange(256, 384, dtype=np.float32)
    in_gm(body, x)
    rows = [json.loads(line.partition("] ")[2]) for line in capsys.readouterr().out.splitlines()[1::2]]
    assert rows == [x[:4].tolist(), x[:4].astype(ml_dtypes.bfloat16).astype(float).tolist()] and rows[0] != rows[1]


def test_a_mixed_kernel_just_runs():
    """simpler issue 2188."""
    run = npusim.run("matmul_relu", m=96, n=64, k=32, cores=2, l1_tile=(32, 32, 32))
    assert run.correct and not run.findings


@pytest.mark.parametrize(("mistake", "words"), [("deque", "each enque allows one deque"), ("use", "after free_tensor")])
def test_a_sinh_kernel_takes_its_input_twice(mistake, words):
    @asc.jit
    def body(x):
        queue = asc.TQue(TPosition.VECIN, 1)
        asc.TPipe().init_buffer(queue, 2, 512)
        queue.enque(load(queue.alloc_tensor(asc.float32), x))
        tile = queue.deque(asc.float32)
        asc.exp(ub(2048), tile, 128)
        queue.free_tensor(tile)
        asc.muls(ub(4096), queue.deque(asc.float32) if mistake == "deque" else tile, -1.0, 128)  # again

    finding = failure(in_gm, body, *arrays(1))
    assert (finding.kind, marks(finding)) == ("queue", ["again"]) and words in finding.message


@pytest.mark.parametrize("spare", [8192, 8160])
def test_select_needs_spare_ub(spare):
    @asc.jit
    def body():
        buffer = asc.TBuf()
        asc.TPipe().init_buffer(buffer, 65536 - spare)
        tile = buffer.get(asc.float32)
        asc.select(tile, tile[64:].reinterpret_cast(asc.uint8), tile, 0.0, asc.SelMode.VSEL_TENSOR_SCALAR_MODE, 64)

    if spare == 8192:
        assert not in_gm(body, hw={"buffers.ub_kib": 64}).findings
    else:
        assert "65568 bytes needed, 65536 available" in in_gm(body, hw={"buffers.ub_kib": 64}).findings[0].message


def test_slips_are_named():
    assert "event must be a HardEvent" in failure(in_gm, lambda: asc.set_flag(0, HardEvent.V_S)).message
    read_only = np.broadcast_to(np.float32(0), 64)
    assert "read-only" in failure(in_gm, lambda x: x.set_value(0, 1.0), read_only).message
