"""The three states of L2, against real launches in a row, and what summaries, tune and replay say of them."""

import json
import subprocess
import sys
import zipfile
from unittest import mock

import pytest

import npusim
from npusim import InputError, placeholder
from npusim.engine.costs import DRAM_READ_BYTES
from npusim.ops import layout, vector
from npusim.result import cache_states

STATES = ("cold", "warm", "steady")


@npusim.workload
def chain(host: npusim.Host, length: npusim.Size = 2**20):
    x, y = host.random("x", length), host.random("y", length)
    vector.gelu(vector.add(x, y))


def test_an_unknown_state_is_refused():
    with pytest.raises(InputError, match="did you mean 'steady'"):
        npusim.Device(cache="stedy")
    with pytest.raises(InputError, match="did you mean 'steady'"):
        npusim.run("add", timing_only=True).time_us_with_cache("stedy")


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
def test_steady_is_what_a_workload_finds_after_real_launches_that_write(chip):
    length = npusim.load_chip(chip).l2.size_bytes // 32
    with npusim.Device(chip, timing_only=True) as device:
        for _ in range(3):
            layout.fill(device.chip.l2.size_bytes // 2, 1)
        with device.record() as launches:
            vector.gelu(vector.add(placeholder(length), placeholder(length)))
    steady = npusim.run(chain, chip, length=length, timing_only=True, cache="steady")
    assert [run.time_us for run in steady.launches] == pytest.approx([run.time_us for run in launches], rel=0.02)


def test_steady_is_the_time_of_a_kernel_that_only_writes_in_a_long_row_of_itself():
    with npusim.Device(timing_only=True) as device, device.record() as launches:
        for _ in range(6):
            vector.gelu(placeholder(16))  # takes the place of its code in the cores
            layout.fill(2**26, 1)
    steady = npusim.run("fill", length=2**26, timing_only=True, cache="steady")
    assert steady.time_us == pytest.approx(launches[-1].time_us, rel=0.03)
    assert steady.time_us > 2 * launches[1].time_us


def test_a_workloads_own_results_stay_in_a_steady_l2():
    add, gelu = npusim.run(chain, timing_only=True, cache="steady").launches
    assert add.schedule.traffic(DRAM_READ_BYTES) == pytest.approx(2 * 2**21)
    assert gelu.schedule.traffic(DRAM_READ_BYTES) < 1


@pytest.mark.parametrize("workload", [chain, "matmul_relu"])
def test_the_other_times_are_those_of_real_runs(workload):
    runs = {state: npusim.run(workload, timing_only=True, cache=state) for state in STATES}
    for state, run in runs.items():
        others = {other: runs[other].time_us for other in STATES if other != state}
        assert run.summary()["cache"] == state
        assert run.summary()["other_cache_times_us"] == pytest.approx(others)


def test_a_later_launch_on_a_device_has_no_state_and_gets_all_three_times():
    with npusim.Device(timing_only=True) as device, device.record() as launches:
        x = placeholder(2**22)
        vector.gelu(x)
        vector.gelu(x)
    first, second = launches
    assert (first.cache, second.cache) == ("cold", None)
    assert second.other_cache_times_us == pytest.approx({"cold": first.time_us, **first.other_cache_times_us})


@npusim.workload
def queued(host: npusim.Host, streams: int = 1, waits: bool = False):
    for stream in [host.device.stream() for _ in range(streams)] * 2:
        with stream:
            layout.fill(2**24, 1, cores=20)
        if waits:
            host.device.synchronize()


@pytest.mark.parametrize("waits", [False, True])
def test_launches_on_a_stream_get_the_real_time_but_for_the_dispatch_that_a_slower_kernel_hides(waits):
    cold, steady = (npusim.run(queued, waits=waits, timing_only=True, cache=state) for state in ("cold", "steady"))
    hidden_us = cold.summary()["between_launches_us"] - steady.summary()["between_launches_us"]
    assert (hidden_us < 1e-6) == waits
    assert cold.other_cache_times_us["steady"] == pytest.approx(steady.time_us + hidden_us)


def test_launches_on_several_streams_get_no_other_times():
    run = npusim.run(queued, streams=2, timing_only=True)
    assert run.summary()["other_cache_times_us"] == {}
    with pytest.raises(InputError, match="several streams; run it with cache='steady'"):
        run.time_us_with_cache("steady")


def test_nothing_is_timed_again_without_a_summary_or_where_the_state_cannot_matter():
    with mock.patch.object(cache_states, "cycles_with_cache", side_effect=AssertionError):
        npusim.run("add", timing_only=True)
        npusim.sweep("add", tile=[1024, 2048], timing_only=True, jobs=1)
        long = npusim.run("matmul", m=8192, n=8192, k=8192, timing_only=True)
        assert long.summary()["other_cache_times_us"] == {}
    assert [long.time_us_with_cache(state) for state in STATES] == pytest.approx([long.time_us] * 3, rel=0.1)


@pytest.mark.parametrize("chip", ["910b3", "310p3"])
@pytest.mark.parametrize("cores", [1, 8])
@pytest.mark.parametrize(("workload", "params"), [("add", {"length": 2**24}), ("fill", {"length": 2**25})])
def test_the_other_times_are_given_exactly_where_one_differs_by_a_tenth(chip, cores, workload, params):
    run = npusim.run(workload, chip, cores=cores, timing_only=True, **params)
    changes = [abs(run.time_us_with_cache(state) / run.time_us - 1) for state in STATES]
    assert bool(run.other_cache_times_us) == (max(changes) > 0.1)


def test_a_saved_run_keeps_its_state_and_one_saved_without_it_opens(tmp_path):
    run = npusim.run("add", timing_only=True, cache="steady")
    run.save(tmp_path / "new")
    loaded = npusim.load(tmp_path / "new")
    assert (loaded.cache, loaded.other_cache_times_us) == ("steady", run.other_cache_times_us)
    with pytest.raises(InputError, match="it was loaded"):
        loaded.time_us_with_cache("cold")

    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(tmp_path / "old", "w") as old:
        header = {key: value for key, value in json.loads(new.read("run.json")).items() if "cache" not in key}
        for name in new.namelist():
            old.writestr(name, json.dumps(header) if name == "run.json" else new.read(name))
    summary = npusim.load(tmp_path / "old").summary()
    assert (summary["time_us"], summary["cache"], summary["other_cache_times_us"]) == (run.time_us, None, {})


def test_a_sweep_does_not_take_the_saved_points_of_another_state(tmp_path):
    for state in STATES:
        table = npusim.sweep("add", tile=[2048], timing_only=True, cache=state, out=tmp_path, jobs=1)
        assert table.time_us[0] == npusim.run("add", tile=2048, timing_only=True, cache=state).time_us


def test_the_command_prints_the_other_times():
    command = [sys.executable, "-m", "npusim", "run", "fill", "--cache", "steady", "--timing-only"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for state in STATES:
        assert f"{npusim.run('fill', timing_only=True, cache=state).time_us:.2f} us {state}" in printed


def test_tune_names_the_choice_that_wins_under_another_state():
    settings = {"length": 4_000_000, "tile": 16384, "buffers": 2, "cores": [24, 40], "timing_only": True, "jobs": 1}
    cold, warm = (npusim.tune("add", cache=state, **settings) for state in ("cold", "warm"))
    assert cold.params["cores"] != warm.params["cores"]
    (rival,) = cold.other_cache_winners
    assert (rival["cache"], rival["time_us"]) == ("warm", warm.time_us)
    assert f"the winner changes: cores={warm.params['cores']} takes {warm.time_us:.2f} us" in repr(cold)


def test_tune_is_silent_if_the_winner_stays():
    found = npusim.tune("add", length=2**22, tile=16384, buffers=2, cores=[1, 2, 20], timing_only=True, jobs=1)
    assert not found.other_cache_winners and "the winner changes" not in repr(found)


@pytest.fixture
def warm_profile(tmp_path):
    """Its durations are those of a warm L2."""
    header = "OP Type,Input Shapes,Input Data Types,Output Shapes,Task Duration(us)"
    rows = [f'Add,"{n},4096;{n},4096",FLOAT16;FLOAT16,"{n},4096",' for n in (512, 1024, 2048, 4096)]
    path = tmp_path / "profile.csv"
    path.write_text("\n".join([header, *rows]))
    times = npusim.replay(path, cache="warm")["Predicted(us)"]
    path.write_text("\n".join([header, *(f"{row}{time_us}" for row, time_us in zip(rows, times))]))
    return path


def test_replay_names_a_state_that_fits_far_better(warm_profile):
    summary = npusim.replay(warm_profile).attrs["summary"]
    replayed = pytest.approx(summary["simulated"]["mean_error"])
    fit = {"cache": "warm", "rows": 4, "mean_error": pytest.approx(0, abs=1e-3), "replayed_mean_error": replayed}
    assert summary["better_cache"] == fit
    command = [sys.executable, "-m", "npusim", "replay", warm_profile]
    assert "--cache warm fits" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "options", [{"cache": "warm"}, {"chip": "910b4", "measured_on": "910b3"}, {"hw": {"dram.bandwidth_gb_s": 800}}]
)
def test_replay_is_silent_if_the_state_fits_or_the_chip_is_another(warm_profile, options):
    assert "better_cache" not in npusim.replay(warm_profile, **options).attrs["summary"]


def test_replay_is_silent_if_the_rows_name_their_state(warm_profile):
    header, *rows = warm_profile.read_text().splitlines()
    warm_profile.write_text("\n".join([f"{header},Cache", *(f"{row},cold" for row in rows)]))
    assert "better_cache" not in npusim.replay(warm_profile).attrs["summary"]
