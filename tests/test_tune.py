import importlib
import itertools
import math
import random

import pytest

import npusim
from npusim import asc
from npusim.explore.bounds import LowerBound
from npusim.explore.search import GuidedSearch
from npusim.explore.tuning import DEFAULT_TRIALS
from npusim.workload.catalog import find_workload


@asc.jit
def double_kernel(
    x: asc.GlobalAddress, y: asc.GlobalAddress, length: int, tile: asc.ConstExpr[int], style: asc.ConstExpr[str]
):
    x_gm, y_gm, buffer = asc.GlobalTensor(), asc.GlobalTensor(), asc.TBuf(asc.TPosition.VECCALC)
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    asc.TPipe().init_buffer(buffer, 2 * tile)
    local = buffer.get(asc.float16)
    for start in range(0, length, tile):
        asc.data_copy(local, x_gm[start:], tile)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        if style == "peek" and local.get_value(0) > 100:
            asc.muls(local, local, 0.0, tile)
        if style != "lazy":
            asc.muls(local, local, 2.0, tile)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.data_copy(y_gm[start:], local, tile)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)


@npusim.workload(space={"tile": [4096, 2048, 1024, 512, 256, 128, 2**18]})
def double(host, length: int = 4096, tile: int = 128, style: str = "plain"):
    x, y = host.random("x", length), host.zeros("y", length)
    double_kernel[1](x, y, length, tile, style)
    host.expect("y", y, lambda: 2 * x)


def test_pruning_loses_neither_the_winner_nor_the_runners_up():
    choices = {"tile": [512, 2048, 8192, 32768], "buffers": [1, 2], "cores": [1, 3, 8, 20], "length": 2**18, "jobs": 1}
    found, every = npusim.tune("add", **choices), npusim.sweep("add", timing_only=True, **choices)
    assert (found.trials.status == "pruned").any()
    assert [found.time_us, *found.runners_up.time_us] == pytest.approx(list(every.time_us.nsmallest(5)), rel=0.01)
    assert found.checked and found.best.correct
    assert npusim.run("add", **found.params).time_us == found.time_us


def test_the_gain_is_over_the_default_and_given_parameters_stay():
    found = npusim.tune(double, length=8192, jobs=1)
    assert found.params == {"length": 8192, "tile": 4096, "style": "plain"}
    assert found.gain == pytest.approx(npusim.run(double, length=8192).time_us / found.time_us, rel=0.03)
    assert list(found.runners_up.tile) == [2048, 1024, 512, 256] and found.trials.status.iloc[-1] == "capacity"
    assert npusim.tune(double, tile=256, jobs=1).gain == pytest.approx(1, rel=0.03)


def test_a_quicker_candidate_that_is_wrong_does_not_win():
    found = npusim.tune(double, style=["lazy", "plain"], jobs=1)
    assert (found.params["style"], found.params["tile"], found.best.correct) == ("plain", 4096, True)
    assert found.summary()["faulty"][0]["style"] == "lazy" and "differs from the reference" in repr(found)
    assert npusim.tune(double, style="lazy", jobs=1).best.correct is False


def test_a_kernel_that_branches_on_its_data_is_tuned_with_numerics():
    assert npusim.tune(double, style="peek", jobs=1).params["tile"] == 4096


def test_a_winner_too_large_for_numerics_is_said_to_be_unchecked(monkeypatch):
    monkeypatch.setattr(importlib.import_module("npusim.workload.host"), "MAX_ARRAY_BYTES", 1000)
    found = npusim.tune(double, jobs=1)
    assert not found.checked and found.best.correct is None and "timing-only" in repr(found)


def test_when_nothing_fits_the_error_is_a_plain_runs():
    with pytest.raises(npusim.KernelError) as caught:
        npusim.tune(double, tile=[2**18, 2**19], length=2**19, jobs=1)
    assert caught.value.findings[0].kind == "capacity"


def test_a_list_of_candidates_is_searched_as_it_stands():
    listed = npusim.workload(space=[{"tile": 256}, {"tile": 1024}])(double.function)
    assert list(npusim.tune(listed, jobs=1).trials.tile) == [1024, 256, 128]
    with pytest.raises(npusim.InputError, match="did you mean 'tile'"):
        npusim.tune(npusim.workload(space={"tlie": [1]})(double.function))


@pytest.mark.parametrize("seed", range(12))
def test_no_run_beats_its_lower_bound(seed):
    pick = random.Random(seed).choice
    name, params = [
        ("add", {"length": pick([3000, 2**17]), "tile": pick([512, 8192]), "cores": pick([1, 7])}),
        ("sinh", {"tile_num": pick([1, 8]), "buffers": pick([1, 2])}),
        ("matmul", {"m": pick([16, 300]), "n": pick([48, 520]), "k": pick([64, 1000])}),
        ("matmul_relu", {"m": pick([100, 512]), "n": 256, "k": 256}),
    ][seed % 4]
    hw = pick([{}, {"dram.bandwidth_gb_s": 20}, {"l2.bandwidth_gb_s": 50}, {"scalar.issue_cycles": 100}])
    device = npusim.Device(pick(["910b3", "310p3"]), timing_only=True, shortcuts=False, hw=hw)
    bound = LowerBound(device, math.inf)
    time_us = find_workload(name).run_on(device, params).time_us
    assert 0.2 * time_us < bound.time_us <= time_us * (1 + 1e-6)


@pytest.mark.parametrize("stream_count", [1, 2])
def test_a_lower_bound_leaves_the_time_of_launches_on_streams_as_it_is(stream_count):
    @npusim.workload
    def queued(host):
        streams = [host.device.stream() for _ in range(stream_count)]
        host.device.host_work(500)
        for number, length in enumerate([2**20, 2**10, 2**16]):
            with streams[number % stream_count]:
                find_workload("add").function(host, **find_workload("add").bind({"length": length, "cores": 2}))

    device = npusim.Device(timing_only=True)
    bound = LowerBound(device, math.inf)
    time_us = queued.run_on(device, {}).time_us
    assert time_us == queued.run_on(npusim.Device(timing_only=True), {}).time_us
    assert 0.2 * time_us < bound.time_us <= time_us


def test_the_search_finds_the_floor_of_a_large_space_beside_its_illegal_part():
    candidates = [{"tile": (m, n), "order": o} for m, n, o in itertools.product(range(1, 25), range(1, 25), "abc")]
    times = [
        math.inf if m * n > 200 else 10 + 30 / m + 60 / n + "bca".index(candidate["order"])
        for candidate in candidates
        for m, n in [candidate["tile"]]
    ]
    search, tried = GuidedSearch(candidates, ordered=False), []
    while sum(1 if math.isfinite(time) else 1 / 3 for time in tried) < DEFAULT_TRIALS:
        for place in search.ask(12):
            search.tell(place, times[place])
            tried.append(times[place])
    assert min(tried) <= 1.01 * min(times)


def test_compare_tunes_each_chip_unless_told_not_to(tmp_path):
    (tmp_path / "small.yaml").write_text("extends: 910b3\nbuffers: {ub_kib: 2}\n")
    chips = ["910b3", tmp_path / "small.yaml"]
    found = npusim.compare(double, chips, jobs=1)
    assert list(zip(found.table.chip, found.table.tile)) == [("910b3", 4096), ("small", 1024)]
    assert list(found.table.relative_time) == [1, found.runs["small"].time_us / found.runs["910b3"].time_us]
    assert list(npusim.compare(double, chips, tile=512, jobs=1).table.tile) == [512, 512]
    assert list(npusim.compare(double, chips, tune=False).table.tile) == [128, 128]


def test_compare_names_what_a_chip_lacks():
    found = npusim.compare("matmul", dtype="bfloat16", m=32, n=32, k=32, trials=2, jobs=1)
    assert list(found.runs) == ["910b3"]
    row = found.table.set_index("chip").loc["310p3"]
    assert row.status == "unsupported" and "bfloat16" in row.reason


def test_a_parameter_that_the_space_covers_needs_no_default():
    @npusim.workload(space={"tile": [256, 1024]})
    def without_default(host, tile):
        double(host, tile=tile)

    found = npusim.tune(without_default, jobs=1)
    assert (found.params, found.gain) == ({"tile": 1024}, None)
