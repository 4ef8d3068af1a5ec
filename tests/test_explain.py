import json

import explained_kernels as kernels
import numpy as np
import pytest
from explained_kernels import PAPER, barrier_run, launch, line_of
from on_chip import in_gm

import npusim
from npusim import asc

SKIPPING = [
    ("add", "910b", {"length": 2**22, "cores": 4}),
    ("sinh", "310p", {"length": 2**18, "tile_num": 64}),
    ("matmul_relu", "910b", {"m": 512, "n": 512, "k": 16384, "cores": 2}),
    ("matmul", "310p", {"m": 500, "n": 700, "k": 8000}),
]


@pytest.fixture(scope="module")
def on_paper():
    return launch(kernels.fill_then_work, np.zeros(16, np.float16), hw=PAPER)


def used(row):
    return {cause: cycles for cause, cycles in row.items() if cycles}


def test_stalls_match_the_count_on_paper(on_paper):
    # The TPipe writes 4 registers and the count 6. So the fill is issued at 11, runs to 111 and is done at 131.
    # Its flag arrives at 132, and the wait began at 13.
    stalls = on_paper.explain().stalls
    assert used(stalls.loc["aiv0", "Scalar"]) == {"launch": 1000, "busy": 515, "flag from Vector": 119}
    assert used(stalls.loc["aiv0", "Vector"]) == {"launch": 1000, "not issued yet": 11, "busy": 120, "finished": 503}


def test_critical_path_matches_the_count_on_paper(on_paper):
    explanation = on_paper.explain()
    assert explanation.path_cycles == {
        "launch": 1000, "Scalar work": 513, "Vector work": 100, "Vector latency": 20, "flags and barriers": 1,
    }  # fmt: skip
    steps = explanation.critical_path.drop_duplicates("name", keep="last").set_index("name")
    assert steps.reason["duplicate"] == "issued"
    assert steps.reason["scalar_work"].startswith("flag from Vector (wait_flag, explained_kernels.py:")
    assert explanation.lines.source[0] == "asc.scalar_work(500)"
    assert explanation.limit == "launch overhead"
    assert explanation.peak_buffer_bytes == {"UB": 25600}


def test_what_ifs_match_the_count_on_paper(on_paper):
    assert on_paper.what_if().cycles == on_paper.cycles == 1634
    assert on_paper.what_if(speed={"vector": 2}).cycles == 1634 - 50
    assert on_paper.what_if(without="latency").cycles == 1634 - 20
    assert on_paper.what_if(without="waits").cycles == 1000 + 11 + 501 + 1


@pytest.mark.parametrize(("name", "chip", "params"), SKIPPING)
def test_parts_add_up_and_agree_with_a_run_that_skips_nothing(name, chip, params):
    quick, full = (npusim.run(name, chip, timing_only=True, shortcuts=s, **params) for s in (True, False))
    assert any(group.skips for group in quick.schedule.groups)
    shares = []
    for run in (quick, full):
        explanation = run.explain(what_if=False)
        path = explanation.critical_path
        np.testing.assert_allclose(explanation.stalls.sum(axis=1), run.schedule.cycles)
        assert (path.cycles * path.repeats).sum() == pytest.approx(run.schedule.cycles)
        assert path.reason.all()
        assert (path.repeats > 0).all()
        shares.append(explanation.mean_stalls / run.cycles)
    np.testing.assert_allclose(*shares, atol=0.04)
    assert quick.compare(full).critical_path.change.abs().max() < 0.05 * full.time_us
    for _, rows in quick.timeline.groupby(["core", "pipe"], observed=True):
        assert (np.diff(rows[["start", "end"]].to_numpy().ravel()) >= 0).all()


def test_a_pipe_outside_a_skipped_loop_is_accounted_for():
    run = launch(kernels.long_loop, npusim.placeholder(16), 2**10, 2**12, timing_only=True, hw=PAPER)
    assert run.schedule.instructions > 2**22
    stalls = run.explain(what_if=False).stalls
    np.testing.assert_allclose(stalls.sum(axis=1), run.schedule.cycles)
    # Each fill takes 10 cycles, and the barrier after it waits for 20 more.
    assert stalls.loc[("aiv0", "Vector"), "busy"] == pytest.approx(10 * 2**22, rel=0.01)
    assert stalls.loc[("aiv0", "Vector"), "barrier"] == pytest.approx(20 * 2**22, rel=0.01)


def test_barriers_are_costed_and_told_from_needed_ones():
    run = barrier_run()
    barriers = run.explain().barriers.set_index("line")
    idle, vital = (barriers.loc[f"explained_kernels.py:{line_of(mark)}"] for mark in ("# idle", "# vital"))
    assert (idle["count"], idle.needed, vital["count"], vital.needed) == (12, False, 1, True)
    assert idle.saved_us == pytest.approx(run.time_us - run.what_if(without=line_of("# idle")).time_us)
    assert idle.saved_us > 0.3 * run.time_us > vital.saved_us
    assert "drop it" in str(run.explain())


def test_the_path_crosses_cores_and_half_a_sync_all_is_needed():
    hw = PAPER | {"sync.cross_core_cycles": 400}
    explanation = launch(kernels.meeting, np.zeros(16, np.float16), blocks=3, hw=hw).explain()
    assert explanation.path_cycles["Scalar work"] == pytest.approx(3000 + 700, abs=10)
    assert explanation.path_cycles["flags and barriers"] == pytest.approx(400, abs=3)
    assert list(explanation.critical_path.core.unique()) == ["aiv0", "aiv1"]
    assert explanation.stalls["another core"]["aiv2", "Scalar"] == pytest.approx(3400, abs=10)
    assert list(explanation.barriers.needed) == [True, True]
    assert "sync_all" in str(explanation)


def test_what_auto_sync_inserted_is_listed_with_its_cost():
    explanation = npusim.run("sinh", tile_num=4, buffers=2).explain()
    assert list(explanation.barriers.name) == ["auto_barrier"] * 3
    assert list(explanation.barriers["count"]) == [8] * 3
    assert explanation.what_ifs.set_index("change").speedup["nothing inserted by auto-sync"] > 1


def test_a_kernel_steered_by_its_data_is_timed_again_without_the_data():
    counts = np.array([20], np.int32)
    run = launch(kernels.steered, counts)
    counts[0] = 0
    conflicts = run.explain().stalls["bank conflict"].sum()
    assert conflicts > 0
    assert run.cycles - run.what_if(without="bank conflicts").cycles == pytest.approx(conflicts, abs=1)


def test_a_quoted_gain_is_that_of_a_real_run_on_the_changed_chip():
    options = {"length": 2**23, "timing_only": True}
    run = npusim.run("add", hw={"dram.bandwidth_gb_s": 500}, **options)
    gains = run.explain().what_ifs.set_index("change").time_us
    assert run.limit == "DRAM bandwidth"
    assert gains["twice the DRAM bandwidth"] == pytest.approx(
        npusim.run("add", hw={"dram.bandwidth_gb_s": 1000}, **options).time_us
    )
    assert gains["data and code already in L2"] == pytest.approx(
        npusim.run("add", hw={"dram.bandwidth_gb_s": 500}, cache="warm", **options).time_us
    )


def test_bytes_hits_and_roofline_of_a_matmul():
    tiles = {"l1_tile": (128, 256, 256), "l0_tile": (128, 256, 64)}
    run = npusim.run("matmul", m=1024, n=1024, k=1024, timing_only=True, **tiles)
    explanation, matrix = run.explain(what_if=False), 2 * 1024**2
    # A is read once for each of 4 columns of tiles, and B for each of 8 rows; DRAM gives each once.
    assert explanation.bytes_moved["GM to L1"] == 12 * matrix
    assert explanation.bytes_moved["L0C to GM"] == matrix
    assert explanation.l2_hit_rate == pytest.approx(10 / 12, abs=0.01)
    assert explanation.roofline.flops_per_byte == pytest.approx(2 * 1024**3 / (2 * matrix), rel=0.02)
    assert explanation.roofline.peak_tflops == pytest.approx(run.chip.cube_tflops())
    assert json.loads(json.dumps(explanation.to_dict(), allow_nan=False))["limit"] == run.limit


def test_a_comparison_says_where_the_time_went():
    single, double = (npusim.run("add", cores=4, buffers=buffers, timing_only=True) for buffers in (1, 2))
    comparison = single.compare(double)
    assert comparison.critical_path.change.sum() == pytest.approx(double.time_us - single.time_us)
    assert comparison.stalls.change["aiv", "MTE2", "no free buffer"] < 0
    assert comparison.instructions.change["data_copy"] == 0
    assert str(comparison).startswith("From buffers=1 to buffers=2")
    assert "takes as long as" in single.compare(single).verdict


def test_launches_in_sequence_add_up():
    run = npusim.Run.of_sequence("both", [barrier_run(2), npusim.run("matmul_relu", m=300, timing_only=True)])
    explanation = run.explain()
    np.testing.assert_allclose(explanation.stalls.sum(axis=1), run.schedule.cycles)
    assert sum(explanation.path_cycles.values()) == pytest.approx(run.schedule.cycles)
    assert explanation.stalls["another core"].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"without": "bank conflict"}, "did you mean 'bank conflicts'"),
        ({"without": 9999}, "unknown thing to do without '9999'"),
        ({"speed": {"vec": 2}}, "unknown pipe 'vec'"),
        ({"speed": {"Vector": 0}}, "a factor from"),
        ({"hw": {"buffers.ub_kib": 256}}, "run again with hw="),
    ],
)
def test_bad_changes_are_refused(on_paper, change, message):
    with pytest.raises(npusim.InputError, match=message):
        on_paper.what_if(**change)


def test_the_verdict_names_stated_scalar_work():
    run = in_gm(lambda: asc.scalar_work(100_000))
    assert f"{100_000 / run.cycles:.0%} of the critical path is asc.scalar_work" in run.explain().verdict


@pytest.mark.parametrize(("queue", "key"), [("DRAM", "dram.bandwidth_gb_s"), ("L2", "l2.bandwidth_gb_s")])
def test_time_in_a_saturated_queue_is_not_taken_for_latency_or_work(queue, key):
    """With bandwidth to spare the kernel takes a fraction of the time, so the rest is the queue's."""
    slow, quick = (npusim.run("add", "310p3", length=2**21, timing_only=True, hw={key: rate}) for rate in (60, 1e6))
    why, queued = slow.explain(what_if=False), slow.cycles - quick.cycles
    assert queued > 0.5 * slow.cycles
    assert why.path_cycles[queue] > 0.8 * queued
    assert why.mean_stalls.xs("MTE2", level=1)[queue].item() > 0.8 * queued
