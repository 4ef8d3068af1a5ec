"""Replay with the user's own C++ operators."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import npusim
from npusim import cpp

OPERATORS = Path(__file__).parent / "cpp" / "operators"
ADD = OPERATORS / "AddCustom"
COLUMNS = ["OP Type", "Input Shapes", "Input Data Types", "Output Shapes", "Attributes", "Block Dim", "Duration(us)"]


def add(length=16384, attributes="", blocks="", other=None, dtype="FLOAT16", us="", op_type="AddCustom"):
    return [op_type, f"{length};{other or length}", f"{dtype};{dtype}", length, attributes, blocks, us]


def profile(folder, *rows, columns=COLUMNS):
    with open(folder / "profile.csv", "w", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    return folder / "profile.csv"


def direct_us(length, cache="cold", **attributes):
    x, y = npusim.placeholder(length), npusim.placeholder(length)
    with npusim.Device(timing_only=True, cache=cache) as device, device.record() as runs:
        cpp.operator(ADD)(x, y, **attributes)
    return round(runs[0].time_us, 3)


def test_rows_take_as_long_as_direct_calls_in_workers_too(tmp_path):
    file = profile(tmp_path, add(blocks=8), add(2**18, '{"alpha": 2}', 20), add(op_type="Add"), add(op_type="Other"))
    table = npusim.replay(file, operators=OPERATORS, cache="cold", jobs=2)
    assert list(table["Predicted(us)"][:2]) == [direct_us(16384), direct_us(2**18, alpha=2)]
    assert list(table["Predicted vendor(us)"][:2]) == [0, 0]
    assert list(table["Predicted from"]) == [str(ADD), str(ADD), "library", "roofline"]
    assert list(table["Prediction note"][:2]) == ["", "its tiling chose 8 blocks, but the profile has 20"]


def test_l2_is_as_the_row_says(tmp_path):
    file = profile(tmp_path, add(2**18))
    cold, model, warm = (  # each replaces the table of the one before
        npusim.replay(file, operators=[ADD], cache=cache, out=tmp_path / "out.csv")["Predicted(us)"][0]
        for cache in ("cold", "model", "warm")
    )
    assert warm == direct_us(2**18, "warm") and model < cold


def test_a_bad_row_gets_its_reason_and_the_rest_go_on(tmp_path):
    rows = (
        add(other=64),
        add(2**24),
        add(attributes='{"alpha": -1}'),
        add(dtype="BOOL"),
        add(other="8;8", dtype="FLOAT;FLOAT"),
        add(),
    )
    table = npusim.replay(profile(tmp_path, *rows), operators=[ADD])
    assert list(table["Status"]) == ["estimated"] * 5 + ["simulated"]
    reasons = (
        "y has 64 elements",
        "[capacity]",
        "null pointer",
        "does not take x as bool",
        "4 tensors where AddCustom has x, y",
    )
    for note, reason in zip(table["Prediction note"], reasons):
        assert reason in note


def test_lists_optional_inputs_and_values(tmp_path):
    def row(shapes, types, **attributes):
        return ["ScaleEach", shapes, types, "5;3;1", json.dumps({"steps": [1, 2]} | attributes)]

    rows = row("5;3;;1", "INT32;INT32;DT_UNDEFINED;INT64", factor=3), row("5;3;1;1", "INT32;INT32;INT32;INT64")
    table = npusim.replay(profile(tmp_path, *rows), operators=[OPERATORS])
    assert list(table["Status"]) == ["simulated", "estimated"]
    assert "reads the values of 'factor'" in table["Prediction note"][1]


def test_it_wins_over_the_library_even_if_it_does_not_compile(tmp_path):
    (tmp_path / "add" / "op_host").mkdir(parents=True)
    (tmp_path / "add" / "op_kernel").mkdir()
    (tmp_path / "add" / "op_host" / "add.cpp").write_text("OP_ADD(Add);\n")
    file = profile(tmp_path, add(op_type="Add", attributes='{"axis": "mine"}'), add(blocks=3))
    command = [sys.executable, "-m", "npusim", "replay", file, "--operators", tmp_path, "--operators", ADD]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"Add, from {tmp_path / 'add'}: estimated in 1 of its rows" in printed and "add.cpp:1" in printed
    assert "simulated in 1 of its rows; in 1, its tiling chose another block count" in printed


def test_mistakes_in_the_folders_and_the_attributes_are_errors(tmp_path):
    shutil.copytree(ADD, tmp_path / "copy")
    for folders, row, words in [
        ([ADD], add(attributes='{"alpah": 2}'), "line 2.*did you mean 'alpha'"),
        ([ADD], add(attributes='{"alpha": "2"}'), "line 2.*'alpha' takes a number"),
        ([ADD, tmp_path], add(), "both .* define AddCustom"),
        ([ADD / "op_host"], add(), "holds no C.. operator"),
        ([tmp_path / "none"], add(), "no such folder"),
    ]:
        with pytest.raises(npusim.InputError, match=words):
            npusim.replay(profile(tmp_path, row), operators=folders)


def test_calibrate_fits_to_their_rows(tmp_path):
    file = profile(tmp_path, *(add(length, us=direct_us(length) + 1) for length in (2**14, 2**15, 2**16)))
    found = npusim.calibrate(file, operators=[ADD], cache="cold", keys=["launch.task_us"], rounds=2, jobs=1)
    before, after = found.changes["launch.task_us"]
    assert after - before == pytest.approx(1, abs=0.1)
