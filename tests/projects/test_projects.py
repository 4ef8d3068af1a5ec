import json
import subprocess
import sys

import numpy as np
import pytest
from on_chip import both_chips
from pytest_projects import Project

import npusim
from npusim.explore.op_info import OpInfo
from npusim.project.generator import new_project


def tensor(name, *types, param_type="required"):
    return {"name": name, "param_type": param_type, "format": ["ND"], "type": list(types)}


ADD = {
    "op": "AddCustom",
    "language": "cpp",
    "input_desc": [tensor("x", "fp16", "float"), tensor("y", "fp16", "float")],
    "output_desc": [tensor("z", "fp16", "float")],
}
AWKWARD = {
    "op": "Lambda",
    "input_desc": [tensor("length", "fp16", "int32"), tensor("in", "float", param_type="optional")],
    "output_desc": [tensor("x_gm", "fp16", "int32"), tensor("mask", "float")],
    "attr": [
        {"name": "dtype", "type": "string", "default_value": '"""\n{{ 1 }} 中文'},
        {"name": "axes", "param_type": "optional", "type": "listInt", "default_value": "[1, -1]"},
        {"name": "alpha", "type": "float", "default_value": "1e-3"},
    ],
}
LANGUAGES = ["asc", "tik", "dsl"]


def described(folder, description):
    (folder / "op.json").write_text(description if isinstance(description, str) else json.dumps([description]))
    return OpInfo.load(folder / "op.json")


def project(folder, description, language):
    new_project(described(folder, description), folder / language, language)
    return folder / language


@both_chips
@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("description", "dtype"), [(ADD, "float32"), (AWKWARD, "float16")])
def test_a_new_project_runs_at_once(description, dtype, language, chip, tmp_path):
    folder = project(tmp_path, description, language)
    run = npusim.run(folder, chip, length=70_001, dtype=dtype)
    assert (run.correct, run.findings) == (True, [])
    assert npusim.run(folder, chip, length=70_001, dtype=dtype, timing_only=True).cycles == run.cycles
    assert len(list(folder.iterdir())) == 5


@pytest.mark.parametrize("language", LANGUAGES)
def test_its_own_test_passes_until_the_reference_changes(language, tmp_path):
    folder = project(tmp_path, ADD, language)
    assert Project(folder).pytest("-k", "1000 and float16")[0] == 0
    (folder / "reference.py").write_text("def reference(x, y):\n    return x + y\n")
    status, printed = Project(folder).pytest("-k", "1000 and float16")
    assert status == 1 and "elements are wrong" in printed


def test_the_command_never_overwrites(tmp_path):
    described(tmp_path, ADD | {"language": "asc"})
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "host.py").write_text("precious")
    command = [sys.executable, "-m", "npusim", "new", str(tmp_path / "op.json"), "--out", str(tmp_path / "mine")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "already has host.py" in done.stderr) == (2, True)
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["precious"]


def test_launch_arguments_are_checked(tmp_path):
    half, single = np.zeros(32, np.float16), np.zeros(32, np.float32)
    launch = described(tmp_path, ADD).checks(lambda x, y, z: "launched")
    assert launch(single, single, z=single) == "launched"
    for arguments, words in [
        ((half.astype(np.int8), half, half), "input 'x' to be float16 or float32, but got int8"),
        ((half, half, single), "output 'z' to be float16 when 'x' is float16 and 'y' is float16, but got float32"),
        ((half, None, half), "input 'y' to be an array, but got NoneType"),
    ]:
        with pytest.raises(npusim.InputError, match=words):
            launch(*arguments)
    with pytest.raises(npusim.InputError, match="attribute 'alpha' to be float, but got 'high', of type str"):
        described(tmp_path, AWKWARD).check(
            {"length_": half, "x_gm_": half, "mask": single, "dtype_": "", "alpha": "high"}
        )
    with pytest.raises(npusim.InputError, match="to be float16 or float32, but got int32"):
        npusim.run(project(tmp_path, ADD, "asc"), dtype="int32")


def test_op_info_reads_back_and_spelling_does_not_matter(tmp_path):
    info = described(tmp_path, AWKWARD)
    assert described(tmp_path, info.to_json()) == info
    typed = (
        json.dumps(ADD, indent=1)
        .replace("param_type", "paramType")
        .replace("fp16", " DT_FLOAT16")
        .replace("\n", "\r\n")
    )
    assert described(tmp_path, "\ufeff" + typed) == described(tmp_path, ADD)


@pytest.mark.parametrize(
    ("description", "words"),
    [
        ('[{"op": "A",}]', "line 1, column 13: not valid JSON.*remove the comma"),
        ("[]", "no operator"),
        (json.dumps([ADD, AWKWARD]), "choose one with --op"),
        (ADD | {"op": "../evil"}, "ASCII letters"),
        (ADD | {"inputs_desc": []}, "did you mean 'input_desc'"),
        (ADD | {"format_version": 2}, "format_version 2"),
        (ADD | {"output_desc": []}, "'output_desc' is missing"),
        (ADD | {"output_desc": [tensor("z", "flaot16")]}, r"output_desc\[0\].*did you mean 'float16'"),
        (ADD | {"output_desc": [tensor("z", "fp16", "fp16", "fp16")]}, "3 combinations"),
        (ADD | {"output_desc": [tensor("x", "fp16")]}, "the name 'x'"),
        (ADD | {"attr": [{"name": "n", "type": "int", "default_value": "os.getcwd()"}]}, "not of type int"),
    ],
)
def test_a_bad_description_is_refused_with_its_cause(description, words, tmp_path):
    with pytest.raises(npusim.InputError, match=words):
        described(tmp_path, description)
