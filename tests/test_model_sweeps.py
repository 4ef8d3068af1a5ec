"""Sweeps and comparisons of whole models."""

import json
import subprocess
import sys

import onnx
import pytest

import npusim
from npusim import InputError
from npusim.graph import timing
from npusim.views.curves import curves
from npusim.views.exploration_text import describe_sweep
from npusim.views.style import offscreen_axes
from validation.architectures import Builder

TINY = {
    "model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2,
    "num_attention_heads": 4, "vocab_size": 1024,
}  # fmt: skip
SHORT = {"input": 16, "output": 2}


def convolution(channels=16):
    b = Builder()
    return b.model("one", {"x": ["batch", 3, 32, 32]}, b.conv("x", 3, channels, 3))


def test_each_point_is_the_model_on_its_own():
    table = npusim.sweep(TINY, ["910b3", "310p3"], hw={"host.serving_step_us": [0, 100]}, tp=[1, 3], jobs=1, **SHORT)
    assert list(table.status) == ["ok", "invalid"] * 4
    alone = npusim.model(TINY, "310p3", hw={"host.serving_step_us": 100}, **SHORT)
    assert (table.time_us[6], table.tokens_per_s[6]) == (alone.time_us, alone.tokens_per_s)


def test_a_further_point_simulates_only_its_new_operators(monkeypatch):
    names, simulate = [], timing.GraphTimer._simulate
    monkeypatch.setattr(timing.GraphTimer, "_simulate", lambda *all: names.append(all[1].name) or simulate(*all))
    npusim.sweep(TINY, hw={"clock_mhz": 1234}, jobs=1, **SHORT)
    names.clear()
    npusim.sweep(TINY, hw={"clock_mhz": 1234}, kv_cache=["float", "int8"], mode=["graph", "eager"], jobs=1, **SHORT)
    assert "decode_attention" in names and not {"qkv_proj", "down_proj", "prefill_attention"} & set(names)


def test_a_sweep_of_a_file_resumes_until_the_file_changes(tmp_path):
    times = []
    for channels in (16, 16, 256):
        onnx.save(convolution(channels), tmp_path / "one.onnx")
        times.append(list(npusim.sweep(tmp_path / "one.onnx", batch=[1, 4], out=tmp_path / "out", jobs=1).time_us))
    assert times[0] == times[1] != times[2]
    assert "samples_per_s" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_comparison_has_a_row_for_each_chip_and_setting(tmp_path):
    found = npusim.compare(convolution(), ["910b3", "310b1"], batch=[1, 4], cache="cold")
    assert list(found.table.chip) == ["910b3", "310b1"] * 2
    assert (
        found.runs["310b1 with batch=4"].time_us == npusim.model(convolution(), "310b1", batch=4, cache="cold").time_us
    )
    found.save(tmp_path)
    assert len(json.loads((tmp_path / "summary.json").read_text())["chips"]) == 4


def test_the_command_compares_chip_keys_on_the_chip_of_a_system(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    settings = "--set system=16xa3 --set input=16 --set output=2 --vary clock_mhz=900,1800 --jobs 1 --json"
    command = [sys.executable, "-m", "npusim", "compare", tmp_path / "config.json", *settings.split()]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["chips"]
    alone = [npusim.model(TINY, system="16xa3", hw={"clock_mhz": mhz}, **SHORT).time_us for mhz in (900, 1800)]
    assert [(row["chip"], row["time_us"]) for row in rows] == [("a3", time_us) for time_us in alone]


def test_a_model_that_does_not_fit_is_a_row():
    assert list(npusim.compare(TINY, hw={"dram.size_gib": 0.001}).table.status) == ["capacity"] * 2


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (npusim.sweep, {"bach": [1, 2]}, "did you mean 'batch'"),
        (npusim.sweep, {"allow": "race"}, "allow is for kernels"),
        (npusim.compare, {"trials": 3}, "are for tuning"),
        (npusim.run, {}, "that is a model"),
        (npusim.tune, {}, "no tiling to tune"),
    ],
)
def test_what_a_model_cannot_take_is_refused(function, options, message):
    with pytest.raises(InputError, match=f"(?i){message}"):
        function(TINY, **options)


def test_a_system_brings_its_own_chip():
    systems, graph = ["16xa3", "4x310p"], convolution()
    alone = [npusim.model(graph, system=system).time_us for system in systems]
    for table in (npusim.sweep(graph, system=systems, jobs=1), npusim.compare(graph, system=systems).table):
        assert list(table.chip) == ["a3", "310p3"] and list(table.time_us) == alone
    assert list(npusim.sweep(graph, "910b3", system=systems, jobs=1).chip) == ["910b3"] * 2


def test_a_comparison_varies_the_keys_of_its_chips():
    table = npusim.compare(convolution(), ["310p3"], hw={"clock_mhz": [500, 1000]}).table
    assert list(table.clock_mhz) == [500, 1000]
    assert list(table.time_us) == [
        npusim.model(convolution(), "310p3", hw={"clock_mhz": f}).time_us for f in (500, 1000)
    ]


def test_a_curve_of_throughput_takes_the_batch_with_the_most():
    table = npusim.sweep(convolution(), batch=[1, 8], mode=["graph", "eager"], jobs=1)
    (line,) = curves(table, "mode", by=[], y="samples_per_s", ax=offscreen_axes()).lines
    assert list(line.get_ydata()) == list(table[table.batch == 8].samples_per_s)


def test_cameras_of_different_sizes_have_no_winner():
    table = npusim.sweep(convolution(), "310p3", camera="video", channels=[1, 2], jobs=1)
    assert "fastest" not in describe_sweep(table)
