import json
import os
import resource
import runpy
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import npusim
from npusim.cli import options
from npusim.explore import sweeping
from npusim.explore.memory import fingerprint
from npusim.views import exploration_pages
from npusim.views.heatmap import heatmap
from npusim.views.style import offscreen_axes
from npusim.workload.catalog import find_workload

SMALL = {"length": 8192, "cores": 2, "timing_only": True}

# Notes each point that it runs in a file, and misbehaves on request.
SOURCE = """
from __future__ import annotations
import os
import npusim
from npusim import Size, asc
from neighbour_of_mine import factor

@asc.jit
def scale_kernel(x: asc.GlobalAddress, y: asc.GlobalAddress, tile: asc.ConstExpr[int]):
    x_gm, y_gm, buffer = asc.GlobalTensor(), asc.GlobalTensor(), asc.TBuf(asc.TPosition.VECCALC)
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    asc.TPipe().init_buffer(buffer, 2 * tile)
    local = buffer.get(asc.float16)
    asc.data_copy(local, x_gm, tile)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.muls(local, local, factor(), tile)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(y_gm, local, tile)

@npusim.workload
def scale(host, folder: str, tile: Size = 64, label: str = ""):
    with open(os.path.join(folder, "calls"), "a") as calls:
        print(tile, file=calls)
    if os.path.exists(once := os.path.join(folder, f"interrupt{tile}")):
        os.remove(once)
        raise KeyboardInterrupt
    if label == "die":
        os._exit(9)
    assert tile != 48, os.getpid() if label == "pid" else "not that one"
    x, y = host.random("x", tile), host.zeros("y", 1 // (tile != 80) * tile)
    scale_kernel[1](x, y, tile)
    host.expect("y", y, lambda: 2 * x)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Sweep a user's workload file, which imports its neighbour."""
    (tmp_path / "scale.py").write_text(SOURCE)
    (tmp_path / "neighbour_of_mine.py").write_text("def factor():\n    return 2.0\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sweeping, "_rescued", {})
    monkeypatch.setattr(exploration_pages, "write_sweep_page", lambda *_: None)
    yield lambda **options: npusim.sweep(tmp_path / "scale.py", folder=str(tmp_path), **{"jobs": 1} | options)
    sys.modules.pop("neighbour_of_mine", None)


def calls(folder):
    return [int(line) for line in (folder / "calls").read_text().split()]


def test_every_row_is_what_a_single_run_gives():
    hw = {"clock_mhz": [1000, 1500]}
    table = npusim.sweep("add", chip=["910b3", "310p"], tile=np.array([512, 2048]), hw=hw, jobs=1, **SMALL)
    assert list(zip(table.chip, table.clock_mhz, table.tile)) == [
        (chip, mhz, tile) for chip in ("910b3", "310p3") for mhz in (1000, 1500) for tile in (512, 2048)
    ]
    for row in table.itertuples():
        alone = npusim.run("add", row.chip, tile=row.tile, hw={"clock_mhz": row.clock_mhz}, **SMALL)
        assert (row.time_us, row.limit) == (alone.time_us, alone.limit)


def test_a_point_that_does_not_fit_is_a_row_with_its_reason():
    table = npusim.sweep("add", tile=[1000, 4096], hw={"buffers.ub_kib": [32, 64]}, **SMALL)
    assert list(table.status) == ["invalid", "capacity", "invalid", "ok"]  # six buffers of 8 KiB
    assert "multiple of 16" in table.reason[0] and "UB" in table.reason[1]
    assert list(table.time_us.isna()) == [True, True, True, False]


def test_the_type_of_a_parameter_tells_one_tile_from_several_values():
    size = {"m": 64, "n": 64, "timing_only": True, "jobs": 1}
    table = npusim.sweep("matmul", l1_tile=[32, 32, 64], k=(64, 128), **size)
    assert list(zip(table.l1_tile, table.k)) == [((32, 32, 64), 64), ((32, 32, 64), 128)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tlie": [1]}, "did you mean 'tile'"),
        ({"tile": [1024, "big"]}, "tile='big'"),
        ({"tile": []}, "no values"),
        ({"chip": ["910b3", "911"]}, "unknown chip"),
        ({"chip": ["910b3", 310]}, "310 is not a chip"),
        ({"dtype": 16}, "dtype=16"),
        ({"hw": {"dram.bandwidth_gb_s": [100, 0]}}, "bandwidth_gb_s"),
        ({"cache": "hot"}, "cache state"),
        ({"jobs": 0}, "jobs"),
        ({"tile": range(1, 400), "length": range(1, 400)}, "159,201 points are past the limit"),
        ({"tile": range(1, 10**15)}, "limit of 100,000"),
    ],
)
def test_bad_input_is_refused_before_any_point_runs(arguments, message):
    with pytest.raises(npusim.InputError, match=message):
        npusim.sweep("add", **arguments)


def test_python_errors_are_rows_that_name_the_line(mine):
    table = mine(tile=[48, 64, 80])
    assert list(table.status) == ["invalid", "ok", "error"]
    assert "not that one" in table.reason[0] and "ZeroDivisionError" in table.reason[2]
    assert "scale.py:" in table.reason[2]


@pytest.mark.parametrize("saved", [False, True])
def test_an_interrupted_sweep_resumes(mine, tmp_path, saved):
    arguments = {"tile": [16, 32, 64, 128], "out": tmp_path / "t.csv" if saved else None}
    (tmp_path / "interrupt64").touch()
    with pytest.raises(sweeping.Interrupted, match="2 of 4") as caught:
        mine(**arguments)
    assert list(caught.value.table.tile) == [16, 32]
    if saved:
        assert list(pd.read_csv(tmp_path / "t.csv").tile) == [16, 32]
        sweeping._rescued.clear()
    table = mine(**arguments)
    assert calls(tmp_path) == [16, 32, 64, 64, 128]
    pd.testing.assert_frame_equal(table, mine(tile=[16, 32, 64, 128]))


def test_saved_points_are_not_used_for_other_code_or_another_chip(mine, tmp_path):
    arguments = {"tile": [16], "out": tmp_path / "out"}
    mine(**arguments), mine(**arguments)
    assert calls(tmp_path) == [16]
    mine(**arguments, hw={"clock_mhz": 900})
    assert calls(tmp_path) == [16, 16]
    (tmp_path / "neighbour_of_mine.py").write_text("def factor():\n    return 30.0\n")
    del sys.modules["neighbour_of_mine"]
    assert list(mine(**arguments).status) == ["wrong"]


def test_a_fingerprint_survives_reloading_and_running():
    path = find_workload("sinh").function.__code__.co_filename
    fresh = fingerprint(runpy.run_path(path)["sinh"])
    npusim.run("sinh", timing_only=True)
    assert fresh == fingerprint(find_workload("sinh")) != fingerprint(find_workload("add"))


def test_a_full_disk_keeps_whole_lines_and_loses_no_point(mine, tmp_path):
    arguments = {"tile": [16, 32, 64, 128], "out": tmp_path / "t.csv"}
    npusim.sweep("add", out=tmp_path / "other.csv", **SMALL)  # loads the packages that each point's line then lists
    mine(tile=[16], out=arguments["out"])
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    room = int(2.7 * (tmp_path / "t.jsonl").stat().st_size)  # for two points, and not for three
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(npusim.InputError, match=r"cannot write .*t\.jsonl"):
            mine(**arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert len([json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]) == 3
    assert len(mine(**arguments)) == 4 and calls(tmp_path) == [16, 32, 64, 128]
    assert not list(tmp_path.glob(".*"))


def test_the_record_is_read_as_editors_and_power_cuts_leave_it(mine, tmp_path):
    arguments, record = {"tile": [16, 32], "out": tmp_path / "t.csv"}, tmp_path / "t.jsonl"
    mine(**arguments)
    record.write_bytes(b"\xef\xbb\xbf" + record.read_bytes().replace(b"\n", b"\r\n\r\n")[:-30])
    mine(**arguments), mine(**arguments)
    assert calls(tmp_path) == [16, 32, 32]
    for text, message in (('{"format": "npusim-sweep", "format_version": 2}\n', "version 2"), ("notes", "not the")):
        record.write_text(text)
        with pytest.raises(npusim.InputError, match=message):
            mine(**arguments)
        assert record.read_text() == text


def test_workers_run_a_users_file_and_one_that_dies_costs_only_its_point(mine):
    table = mine(label=["a", "die", "b", "c"], jobs=2)
    assert list(table.status) == ["ok", "crashed", "ok", "ok"]
    assert set(table.time_us.dropna()) == {mine().time_us[0]}


def test_a_dask_cluster_gives_the_same_table(mine):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with distributed.LocalCluster(**settings) as cluster:
        table = mine(tile=[16, 48, 64], cluster=cluster.scheduler_address)
        assert str(os.getpid()) not in mine(tile=48, label="pid", cluster=cluster).reason[0]
    pd.testing.assert_frame_equal(table, mine(tile=[16, 48, 64]))


def test_names_stay_text_in_the_table_and_the_page(tmp_path):
    (tmp_path / "c.yaml").write_text("extends: 910b3\nname: '=<script>$\\frac$'\n")
    npusim.sweep("add", [tmp_path / "c.yaml", "910b3"], tile=[512, 1024], out=tmp_path, jobs=1, **SMALL)
    assert pd.read_csv(tmp_path / "sweep.csv").chip[0] == "'=<script>$\\frac$"
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "data:image/png" in page
    assert '"></a>' not in page  # a section without a heading has no link


def test_the_heat_map_shows_the_least_time_of_each_tile_shape():
    tiles = [(64, 32, 16), (64, 32, 32), (16, 32, 16), (16, 64, 16), (64, 64, 16)]
    table = pd.DataFrame({"tile": tiles, "time_us": [5, 4, 3, 2, 1], "status": ["ok"] * 4 + ["wrong"]})
    ax = heatmap(table, ax=offscreen_axes())
    assert ax.images[0].get_array().tolist() == [[3, 2], [4, None]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("tile.n", "tile.m") and "wrong" in [t.get_text() for t in ax.texts]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1, 2.5,1.6e3,", [1, 2.5, 1600]),
        ("1..3,16..48:16,2**10..4096:x2", [1, 2, 3, 16, 32, 48, 1024, 2048, 4096]),
        ("16x32x64,(1,2,3)", [(16, 32, 64), (1, 2, 3)]),
        ("../my.yaml,310p", ["../my.yaml", "310p"]),
    ],
)
def test_lists_of_values(text, values):
    assert options.parse_lists("--vary", [f"a={text}"]) == {"a": values}


def test_the_command_writes_nothing_unasked_and_prints_one_object(tmp_path):
    command = "sweep add --vary tile=1024,65536 --vary chip=910b3,310p --vary l2.size_mib=8 --set length=4096 --json"
    done = subprocess.run([sys.executable, "-m", "npusim", *command.split()], cwd=tmp_path, capture_output=True)
    result = json.loads(done.stdout)
    assert done.returncode == 0 and not os.listdir(tmp_path)
    assert [point["status"] for point in result["points"]] == ["ok", "capacity"] * 2
    assert result["time_us"] == min(point["time_us"] for point in result["points"][::2])
