"""An operator's folder in run, sweep, tune and compare."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import npusim
from npusim import cli
from npusim.cpp import compiler, toolchain
from npusim.errors import Finding, InputError, Line
from npusim.explore.memory import pack
from npusim.explore.trial import PointResult
from npusim.views.exploration_text import describe_sweep
from npusim.views.report import describe
from npusim.workload import host
from npusim.workload.catalog import find_workload
from npusim.workload.operator_reference import expect_arrays

ADD = Path(__file__).with_name("operators") / "AddCustom"
SCALE = ADD.with_name("checkout") / "lists" / "scale_each"
SHAPES = {"x": "8x2048:float16", "y": "x"}


def test_the_command_line_sets_tensors_attributes_and_the_tiling(monkeypatch, capsys):
    settings = ["x=8x2048:float16:1..2", "y=8x2048", "alpha=2", "tiling.tileNum=16", "block_dim=4"]
    monkeypatch.setattr(sys, "argv", ["npusim", "run", str(ADD), "--json", *(f"--set={each}" for each in settings)])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    summary = json.loads(capsys.readouterr().out)
    assert not stop.value.code and summary["correct"]
    assert (summary["params"]["block_dim"], summary["params"]["tiling_key"]) == (4, 2)


def test_inputs_are_seeded_within_their_ranges_or_read_from_files(tmp_path):
    np.save(tmp_path / "y.npy", y := np.arange(512, dtype=np.float16))
    run = npusim.run(ADD, x="512:3..4", y=str(tmp_path / "y.npy"))
    x = run.arrays["x"]
    assert 3 <= x.min() < 3.1 and 3.9 < x.max() <= 4
    assert np.array_equal(run.arrays["z"], x + y)
    assert run.correct is None


def test_lists_values_and_integer_ranges():
    run = npusim.run(SCALE, x="50+3:int32:0..2", factor="[3]", steps="1,2")
    assert set(run.arrays["x[0]"]) == {0, 1, 2}
    assert np.array_equal(run.arrays["y[1]"], 6 * run.arrays["x[1]"])


def test_an_output_may_be_an_input():
    plain, in_place = (npusim.run(ADD, **SHAPES, z=z).arrays for z in ("x", "@x"))
    assert np.array_equal(in_place["x"], plain["z"]) and "z" not in in_place


def test_a_sweep_over_shapes_finds_dropped_tails_and_overflows_and_compiles_nothing(monkeypatch):
    npusim.run(ADD, **SHAPES)
    for module in (compiler, toolchain):
        monkeypatch.setattr(module, "run_clang", None)
    table = npusim.sweep(ADD, x="N", y="N", N=[512, 520, 1024, 2**21], jobs=1)
    assert list(table.status) == ["ok", "wrong", "ok", "capacity"]
    assert table.reason[1] == "nothing wrote a value to z[64] (8 of 520 elements have none)"


def test_a_tiling_that_changes_the_output_is_wrong_and_never_wins():
    choices = {"tiling.factors.values[1]": [2, 3], "tiling.totalLength": [4096, 16384], "tiling.tileNum": [1, 4]}
    tuning = npusim.tune(ADD, **SHAPES, alpha=2, params=choices, jobs=1)
    assert (tuning.params["tiling.factors.values[1]"], tuning.params["tiling.totalLength"]) == (2, 16384)
    assert sorted(tuning.trials.status) == ["ok"] * 2 + ["wrong"] * 6


def test_a_cure_for_a_dropped_tail_is_checked_on_the_elements_that_were_there():
    problem = {"x": "640", "y": "x", "alpha": 2}  # 80 elements for each core, of which 4 tiles take 64
    changes = [{}, {"tiling.tileNum": 5}, {"tiling.tileNum": 5, "tiling.factors.values[1]": 3}]
    assert [npusim.run(ADD, **problem | change).correct for change in changes] == [False, True, False]


def test_compare_runs_each_chip_with_its_own_build():
    table = npusim.compare(ADD, ["910b3", "310p3"], x="8x2048:float32", y="x", alpha=2, jobs=1).table
    assert list(table.status) == ["ok", "ok"]


def test_a_worker_without_the_files_gets_a_copy_with_the_reference(tmp_path):
    folder = shutil.copytree(ADD, tmp_path / "AddCustom")
    (folder / "reference.py").write_text("def reference(x, y, alpha):\n    return x + abs(alpha) * y\n")
    packed = pack(find_workload(folder))
    shutil.rmtree(folder)
    workload, _ = pickle.loads(packed)
    assert [npusim.run(workload, **SHAPES, alpha=alpha).correct for alpha in (2, -2)] == [True, False]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"x": None}, "needs the inputs x"),
        ({"x": "8by2048"}, "a tensor is a shape such as"),
        ({"x": "8x2048:flaot16"}, "did you mean 'float16'"),
        ({"x": "8x2048:int8"}, "does not take x as int8"),
        ({"x": "8x2048:NZ"}, "takes 'x' in the formats ND, and not FRACTAL_NZ"),
        ({"x": "8+8"}, "'x' takes one tensor"),
        ({"x": "8xN"}, "the size N, which needs a value"),
        ({"x": "nowhere.npy"}, "nowhere.npy: No such file"),
        ({"N": 3}, "no shape has the size N"),
        ({"BUFER_NUM": 1}, "did you mean 'BUFFER_NUM'"),
        ({"tiling.tilenum": 1}, "did you mean 'tileNum'"),
        ({"tiling.tileNum": -1}, "the tiling field tileNum"),
        ({"block_dim": 0}, "block_dim must be a whole number from 1"),
        ({"alpha": "big"}, "'alpha' takes a number"),
    ],
)
def test_a_bad_parameter_is_explained(params, message):
    with pytest.raises(InputError, match=message):
        npusim.run(ADD, **SHAPES | params)


def command(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["npusim", *map(str, arguments)])
    with pytest.raises(SystemExit):
        cli.main()
    return capsys.readouterr().out


@pytest.mark.parametrize(("factors", "disagree"), [([2, 3], True), ([2], False)])
def test_without_any_reference_nothing_counts_as_checked(factors, disagree, tmp_path):
    choices = {"x": "2097152", "y": "x", "alpha": 2, "tiling.tileNum": [32, 64], "tiling.factors.values[1]": factors}
    tuning = npusim.tune(ADD, params=choices, jobs=1)  # its own 4 tiles overflow UB
    assert not tuning.checked and "passed" not in str(tuning)
    assert ("disagreement" in tuning.summary()) == disagree
    tuning.best.save(tmp_path / "run")
    table = npusim.sweep(ADD, params=choices, jobs=1)
    for text in (tuning, describe_sweep(table), npusim.compare(ADD, ["910b3"], params=choices, jobs=1)):
        assert "outputs were not compared: there is no reference.py" in str(text) and "[capacity]" in str(text)
        assert ("DISAGREE" in str(text)) == disagree
    assert npusim.Run.load(tmp_path / "run").not_compared == tuning.summary()["not_compared"] == table.not_compared[0]


def test_a_sweep_on_the_command_line_varies_tiling_fields_beside_chip_keys(monkeypatch, capsys):
    varied = ["--vary=tiling.tileNum=1,2", "--vary=dram.bandwidth_gb_s=400,800"]
    printed = command(monkeypatch, capsys, "sweep", ADD, "--set=x=8x2048", "--set=y=x", *varied, "-j1")
    assert "4 of 4 points ran" in printed


@pytest.mark.parametrize("problem", [{"x": "N", "N": [1024, 4096]}, {"x": ["1024", "4096"]}, {"alpha": [1, 2]}])
def test_a_problem_is_never_tuned(problem, tmp_path):
    params, name = SHAPES | problem | {"tiling.tileNum": [1, 2]}, list(problem)[-1]
    found = npusim.compare(ADD, ["910b3"], params=params, jobs=1)
    assert list(found.table[name]) == problem[name] and list(found.table.relative_time) == [1, 1]
    assert list(found.runs) == [f"910b3 with {name}={value}" for value in problem[name]]
    assert found.summary()["tuned"] == ["tiling.tileNum"]
    each = npusim.tune(ADD, params=params, jobs=1)
    assert list(each.table[name]) == problem[name] and list(each.table.time_us) == list(found.table.time_us)


def test_each_shape_gets_the_winner_of_its_own_sweep(monkeypatch, capsys, tmp_path):
    sizes, varied = [1024, 65536, 2**22], ["--vary=N=1024,65536,4194304", "--vary=tiling.tileNum=1,2,4"]
    arguments = ["tune", ADD, "--set=x=N", "--set=y=x", *varied, "-j1", f"--out={tmp_path}"]
    printed = command(monkeypatch, capsys, *arguments).splitlines()
    swept = npusim.sweep(ADD, params={"x": "N", "y": "x", "N": sizes, "tiling.tileNum": [1, 2, 4]}, jobs=1)
    best = swept.loc[swept[swept.status == "ok"].groupby("N").time_us.idxmin()]
    expected = list(zip(best.N, best["tiling.tileNum"]))
    *winners, too_large = json.loads((tmp_path / "summary.json").read_text())["winners"]
    assert [(row["N"], row["tiling.tileNum"]) for row in winners] == expected and too_large["status"] == "capacity"
    assert [tuple(map(int, line.split()[:2])) for line in printed[2:4]] == expected and "UB overflows" in printed[4]
    assert "With N=65536" in (tmp_path / "report.html").read_text()


def test_arrays_too_large_for_numerics_are_tuned_unchecked(monkeypatch):
    monkeypatch.setattr(host, "MAX_ARRAY_BYTES", 2**16)
    tuning = npusim.tune(ADD, **SHAPES, block_dim=[4, 8], jobs=1)
    assert not tuning.checked and list(tuning.trials.status) == ["ok", "ok"]
    assert "too large" in npusim.compare(ADD, ["910b3"], **SHAPES, jobs=1).table.not_compared[0]


def test_a_dropped_tail_and_its_cure_are_described():
    dropped, cured = (npusim.run(ADD, x="640", y="x", **change) for change in ({}, {"tiling.tileNum": 5}))
    assert "WRONG" in describe(dropped) and "program" not in describe(dropped)
    assert "128 elements of the outputs were not compared" in describe(cured)


@pytest.mark.parametrize("folder", [ADD / "op_kernel", ADD.parent])
def test_a_folder_beside_operators_names_them(folder):
    with pytest.raises(InputError, match=r"those nearby are \S*AddCustom"):
        npusim.run(folder)


@pytest.mark.parametrize("value", [3, 4])
def test_a_scalar_is_a_reference_for_one_element(value):
    checker, run = host.Host(npusim.Device()), npusim.run(ADD, **SHAPES)
    expect_arrays(checker, {"loss": np.full((1, 1), 3.0)}, {"loss": np.asarray(value)})
    checker.judge(run)
    assert run.correct == (value == 3)


def test_a_row_gives_each_warning_once_with_its_places():
    run = npusim.run(ADD, **SHAPES)
    run.findings = [Finding("state", "odd", (Line("k.cpp", number),), "warning") for number in (3, 7, 3)]
    assert PointResult.of_run(run, {}).metrics["warnings"] == "odd (k.cpp:3, k.cpp:7)"


def test_an_output_that_the_reference_leaves_out_may_stay_unwritten(tmp_path):
    folder = shutil.copytree(SCALE.parents[1], tmp_path / "checkout") / "lists" / "scale_each"
    problem = {"x": "4:int32", "factor": "[3]", "steps": "1", "y": "5:int32"}  # of which the kernel writes 4
    assert npusim.run(folder, **problem).mismatch.startswith("nothing wrote a value to y[0][4]")
    (folder / "reference.py").write_text("import numpy\ndef reference():\n    return {'total': numpy.array([104])}\n")
    assert npusim.run(folder, **problem).correct
