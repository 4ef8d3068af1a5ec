import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pytest_projects import Project, outcomes

import npusim
from npusim import cpp
from npusim.explore.op_info import OpInfo
from npusim.project.generator import new_project


def tensor(name, *types, param_type="required"):
    return {"name": name, "param_type": param_type, "type": list(types)}


def attribute(name, kind, default, param_type="optional"):
    return {"name": name, "param_type": param_type, "type": kind, "default_value": default}


TEXT = "*/ {{ 1 }} ??/ ${x} %s 中文"
MIXED = {
    "op": "Mixed",
    "language": "cpp",
    "input_desc": [
        tensor("length", "fp16", "bool"),
        tensor("tiling", "float", param_type="optional"),
        tensor("xs", "int64", param_type="dynamic"),
    ],
    "output_desc": [
        tensor("count", "fp16", "bool"),
        tensor("ys", "int64", param_type="dynamic"),
        tensor("mask", "int8", "bf16", param_type="optional"),
    ],
    "attr": [
        attribute("mode", "string", TEXT),
        attribute("axes", "listInt", [1, -(2**63)]),
        attribute("alpha", "float", 1),
        attribute("rows", "listListInt", [[1], [], [2, 3]]),
        attribute("flags", "listBool", [True]),
        attribute("keep", "bool", "", "required"),
    ],
}


def project(folder, description):
    (folder / "op.json").write_text(json.dumps(description))
    new_project(OpInfo.load(folder / "op.json"), folder / "new" / "op")
    return folder / "new" / "op"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return project(tmp_path_factory.mktemp("mixed"), MIXED)


@pytest.mark.parametrize("chosen", ["910b3 and combination0", "310p3 and combination1"])
def test_its_own_test_passes_at_ragged_lengths(mixed, chosen):
    _, printed = Project(mixed).pytest("-k", chosen, "-p", "no:cacheprovider", PYTHONDONTWRITEBYTECODE="1")
    assert list(outcomes(printed).values()) == ["PASSED"] * 3


def test_attributes_and_optional_tensors_reach_the_kernel(mixed):
    x, xs, operator = (
        np.arange(99, dtype=np.float16),
        [np.arange(99) + shift for shift in range(3)],
        cpp.operator(mixed),
    )
    with npusim.Device("910b"):
        plan = operator.plan(x, None, xs, keep=True, alpha=0.5)
        fields, outputs = operator.fields(plan), operator.launch(plan)
        with pytest.raises(npusim.InputError, match="must have the same number of elements"):
            operator.plan(x[:5], None, xs, keep=True)
    assert (plan.attributes["mode"], plan.attributes["rows"]) == (TEXT, [[1], [], [2, 3]])
    expected = {"count_tiling": 0, "count_xs": 3, "attr_alpha": 0.5, "attr_keep": 1, "count_axes": 2}
    assert fields.items() >= (expected | {"attr_axes[1]": -(2**63), "attr_flags[0]": 1}).items()
    assert np.array_equal(outputs["count"], x) and np.array_equal(outputs["ys"], [xs[0]] * 3)


def test_every_tiling_of_a_sweep_is_right(mixed):
    space = {"tiling.tile": [64, 1024], "block_dim": [3]}
    table = npusim.sweep(mixed, **space, timing_only=False, length="5001:float16", xs="5001", keep=True, jobs=1)
    assert list(table["status"]) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"op": "If"}, "uses the name 'if'"),
        ({"input_desc": [tensor("int", "fp16")]}, "uses the name 'int'"),
        ({"input_desc": [tensor("Count", "fp16")]}, "share the macro DTYPE_COUNT"),
        ({"input_desc": [tensor("x", "fp16") | {"format": "NDD"}]}, "did you mean 'ND'"),
        ({"attr": [attribute("lambda", "int", 1)]}, "uses the name 'lambda'"),
        ({"attr": [attribute("block_dim", "int", 1)]}, "uses the name 'block_dim'"),
        ({"attr": [attribute("a", "string", '"); evil("')]}, "has a quote"),
        ({"attr": [attribute("a", "string", "one\ntwo")]}, "control character"),
        ({"attr": [attribute("a", "list_string", [])]}, "list_string"),
        ({"attr": [attribute("a", "list_int", [2**63])]}, "does not fit in an int64"),
        ({"attr": [attribute("a", "float", 1e39)]}, "does not fit in a float32"),
    ],
)
def test_what_cannot_be_written_as_cpp_is_refused(change, words, tmp_path):
    with pytest.raises(npusim.InputError, match=words):
        project(tmp_path, MIXED | change)
    assert not (tmp_path / "new").exists()


def test_a_failure_half_way_leaves_nothing(tmp_path):
    (tmp_path / "new" / "op").mkdir(parents=True)
    (tmp_path / "new" / "op" / "op_kernel").write_text("precious")
    with pytest.raises(npusim.InputError, match="cannot write the project"):
        project(tmp_path, MIXED)
    assert [path.read_text() for path in (tmp_path / "new" / "op").iterdir()] == ["precious"]


@pytest.mark.skipif(not all(map(shutil.which, ["cmake", "make", "cc", "c++"])), reason="needs CMake and a compiler")
@pytest.mark.parametrize(
    ("options", "unit"), [([], "ascend910b"), (["-DASCEND_COMPUTE_UNIT=ascend310p"], "ascend310p")]
)
def test_its_build_packs_every_part_with_a_stand_in_for_cann(options, unit, tmp_path):
    folder, cann = project(tmp_path, MIXED), str(Path(__file__).with_name("mock_cann"))
    environment = os.environ | {"ASCEND_HOME_PATH": cann, "CMAKE_PREFIX_PATH": cann}
    subprocess.run([folder / "build.sh", *options], env=environment, cwd=tmp_path, check=True)
    assert set((folder / "build_out" / "package.txt").read_text().splitlines()) == {
        f"customize for {unit}",
        "ACLNN cust_opapi: aclnn_mixed.cpp",
        "GRAPH cust_op_proto: mixed.cpp op_proto.cc",
        "TILING cust_optiling: mixed.cpp",
        "KERNEL kernels: Mixed in mixed.cpp",
    }
    assert cpp.operator(folder).definition().name == "Mixed"  # the generated files do not disturb it
