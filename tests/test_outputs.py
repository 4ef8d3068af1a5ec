"""--out leaves one whole result, never replaces a file of the user's, and keeps what was done before Ctrl-C."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import npusim
from npusim import cli
from npusim.explore import sweeping
from npusim.ops import layout
from npusim.replay import batch
from npusim.result.folder import RUN_FILES

PROFILE = "Op Name,OP Type,Input Shapes,Input Data Types,Output Shapes,Output Data Types,Task Duration(us)\n" + "".join(
    f'a{size},Add,"{size};{size}",FLOAT16;FLOAT16,{size},FLOAT16,3\n' for size in (64, 128, 64, 256)
)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module", params=["910b3", "310p3"])
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    npusim.run("sinh", request.param, cores=1, tile_num=1, length=64).export(folder)
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "out")


@pytest.fixture(scope="module")
def run():
    return npusim.run("add", length=64, timing_only=True)


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["npusim", *map(str, words)])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    return stop.value.code


def without_digests(folder):
    """The first release wrote none."""
    page = folder / "report.html"
    page.write_text(re.sub("<!--.*-->", "", page.read_text()))


@pytest.mark.parametrize("change", [lambda _: None, without_digests])
def test_a_run_takes_the_place_of_the_whole_previous_one(folder, run, change):
    change(folder)
    (folder / "notes.txt").write_text("mine")
    assert (folder / "arrays.npz").exists()
    run.export(folder)
    assert set(os.listdir(folder)) == {*RUN_FILES, "notes.txt"} and npusim.load(folder).name == "add"


@pytest.mark.parametrize("change", [lambda _: None, without_digests])
def test_the_users_arrays_are_not_taken_for_an_earlier_runs(folder, run, change):
    change(folder)
    np.savez(folder / "arrays.npz", mine=[1])
    run.export(folder)
    assert list(np.load(folder / "arrays.npz")) == ["mine"]


def test_a_file_of_the_users_stops_the_command_before_it_runs(folder, monkeypatch, capsys):
    for name in RUN_FILES:
        own = (folder / name).read_bytes()
        (folder / name).write_text("measured")
        before = contents(folder)
        assert command(monkeypatch, "run", "add", "--out", folder) == 2 and contents(folder) == before
        printed = capsys.readouterr()
        assert name in printed.err and not printed.out
        (folder / name).write_bytes(own)


@pytest.mark.parametrize("change", [lambda _: None, without_digests])
def test_a_measured_table_with_the_same_columns_is_kept(folder, run, change):
    change(folder)
    table = pd.read_csv(folder / "op_summary.csv", keep_default_na=False)
    table[table.filter(like="Start Time").columns] = 1712345678901234
    table.to_csv(folder / "op_summary.csv", index=False, lineterminator="\r\n")
    before = contents(folder)
    for export in (run.export, run.export_msprof):
        with pytest.raises(npusim.InputError, match=r"op_summary\.csv: npusim did not write it"):
            export(folder)
    assert contents(folder) == before and len(os.listdir(folder)) == len(before)


def test_a_kill_leaves_the_previous_run(folder, run):
    before = contents(folder)
    code = (
        "import os, sys, npusim; npusim.Run.export_trace = lambda *_: os.kill(os.getpid(), 9);"
        "npusim.run('add', length=64).export(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", code, folder]).returncode == -signal.SIGKILL
    assert contents(folder) == before
    run.export(folder)
    assert set(os.listdir(folder)) == set(RUN_FILES)


@pytest.mark.parametrize(
    ("words", "out", "name"),
    [
        ("sweep add --set length=64", "", "sweep.csv"),
        ("sweep add --set length=64", "t.csv", "t.html"),
        ("tune add --set length=64 --trials 1", "", "trials.csv"),
        ("compare add --set length=64 --no-tune", "", "summary.json"),
        ("collective all_reduce", "", "collective.csv"),
        ("replay profile.csv", "op_summary.csv", "op_summary.csv"),
        ("calibrate profile.csv --rounds 1 --jobs 1 --key clock_mhz", "chip.yaml", "chip.yaml"),
    ],
)
def test_each_command_replaces_only_its_own_files(tmp_path, monkeypatch, words, out, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "profile.csv").write_text(PROFILE)
    words = [*words.split(), "--out", tmp_path / out]
    assert [command(monkeypatch, *words) for _ in range(2)] == [0, 0]
    own = (tmp_path / name).read_bytes()
    edits = [PROFILE.encode(), own + b"# my note\n"]
    if name.endswith(".csv"):
        edits.append(own.replace(b"\r\n", b",mine\r\n"))
    if name in ("sweep.csv", "t.html", "chip.yaml"):
        edits.append(own.replace(b"910b3", b"910b4"))
    for edited in edits:
        (tmp_path / name).write_bytes(edited)
        before = contents(tmp_path)
        assert command(monkeypatch, *words) == 2 and contents(tmp_path) == before
    if name in ("t.html", "chip.yaml"):  # the first release wrote no digests
        (tmp_path / name).write_bytes(re.sub(rb".* sha256 .*\n", b"", own))
        assert command(monkeypatch, *words) == 0


@pytest.mark.parametrize("place", ["<body>", "</html>"])
def test_notes_in_a_page_are_kept(folder, run, place):
    page = folder / "report.html"
    page.write_text(page.read_text().replace(place, place + "my notes"))
    before = contents(folder)
    with pytest.raises(npusim.InputError, match=r"report\.html: .* changed since"):
        run.export(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("change", [lambda _: None, without_digests])
def test_a_sweep_and_a_run_do_not_share_a_page(tmp_path, run, change):
    def sweep(out):
        npusim.sweep("add", length=64, timing_only=True, out=out)

    for name, first, second in (("a", run.export, sweep), ("b", sweep, run.export)):
        first(tmp_path / name)
        change(tmp_path / name)
        before = contents(tmp_path / name)
        with pytest.raises(npusim.InputError, match="a sweep"):
            second(tmp_path / name)
        assert contents(tmp_path / name) == before
    sweep(tmp_path / "a" / "sweep.csv")  # its page has a name of its own
    run.export(tmp_path / "a")
    (tmp_path / "b" / "report.html").unlink()  # as after Ctrl-C
    with pytest.raises(npusim.InputError, match="holds a sweep"):
        run.export(tmp_path / "b")


@npusim.workload(space=[{"cores": cores} for cores in (1, 2, 4, 8)])
def stops(host, cores: int = 1, on: str = "910b3", at: int = 4):
    if (host.chip.name, cores) == (on, at):
        raise KeyboardInterrupt
    layout.copy(host.random("x", 2**20), cores=cores)


def test_an_interrupted_sweep_leaves_the_previous_table(tmp_path, monkeypatch):
    monkeypatch.setattr(sweeping, "_rescued", {})
    npusim.sweep(stops, cores=[1], timing_only=True, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        npusim.sweep(stops, cores=[2, 4], timing_only=True, out=tmp_path, jobs=1)
    assert [name for name, data in contents(tmp_path).items() if data != before[name]] == ["sweep.jsonl"]


def test_ctrl_c_in_tune_gives_the_best_so_far(tmp_path, monkeypatch, capsys):
    assert command(monkeypatch, "tune", f"{__file__}:stops", "--jobs", 1, "--json", "--out", tmp_path) == 130
    summary = json.loads(capsys.readouterr().out)
    assert (summary["partial"], summary["checked"], summary["params"]["cores"]) == (True, False, 2)
    assert summary["time_us"] == npusim.run(stops, cores=2, timing_only=True).time_us
    assert list(pd.read_csv(tmp_path / "trials.csv").cores) == [2, 1]


@pytest.mark.parametrize(("at", "cores"), [(1, [8]), (4, [8, 2])])
def test_ctrl_c_in_compare_gives_the_chips_so_far(at, cores):
    with pytest.raises(KeyboardInterrupt) as stop:
        npusim.compare(stops, ["910b3", "310p3", "910b1"], on="310p3", at=at, jobs=1, timing_only=True)
    assert list(stop.value.table.cores) == cores and "partial" in repr(stop.value.result)


def test_ctrl_c_in_replay_saves_the_rows_so_far(tmp_path, monkeypatch, capsys):
    (tmp_path / "profile.csv").write_text(PROFILE)
    whole, predict, left = npusim.replay(tmp_path / "profile.csv"), batch._predict, [1]

    def once(job):
        if not left:
            raise KeyboardInterrupt
        left.pop()
        return predict(job)

    monkeypatch.setattr(batch, "_predict", once)
    assert command(monkeypatch, "replay", tmp_path / "profile.csv", "--out", tmp_path / "out.csv") == 130
    saved = pd.read_csv(tmp_path / "out.csv")
    assert list(saved.Status) == ["simulated", "interrupted"] * 2 and list(saved["Op Name"]) == list(whole["Op Name"])
    assert list(saved["Predicted(us)"].dropna()) == list(whole["Predicted(us)"][::2])
    printed = capsys.readouterr()
    assert "after 2 of 4 rows" in printed.err and printed.out.startswith("2 of 2 rows simulated")
