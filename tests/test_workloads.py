import subprocess
import sys

import numpy as np
import pytest

import npusim

CASES = [
    ("sinh", {}),
    ("sinh", {"length": 5000, "cores": 3, "tile_num": 2, "buffers": 1}),
    ("add", {"length": 1}),
    ("add", {"length": 100_003, "dtype": "float32", "tile": 1000}),
    ("add", {"length": 70_001, "dtype": "int32", "cores": 100}),
    ("matmul", {"m": 1, "n": 1, "k": 1}),
    ("matmul", {"m": 200, "n": 300, "k": 333}),
    ("matmul", {"m": 129, "n": 65, "k": 600, "dtype": "int8"}),
    ("matmul", {"m": 150, "n": 140, "k": 100, "l1_tile": (128, 128, 64), "l0_tile": (64, 32, 32), "l0_buffers": 1}),
    ("matmul_relu", {"m": 400, "n": 700, "k": 100, "cores": 2}),
]


@pytest.mark.parametrize("chip", ["910b", "310p"])
@pytest.mark.parametrize(("name", "params"), CASES)
def test_workloads_match_numpy_and_folding_changes_nothing(name, params, chip):
    folded, unfolded = (npusim.run(name, chip, fold=fold, **params) for fold in (True, False))
    assert folded.correct
    assert folded.findings == []
    for key, array in folded.arrays.items():
        np.testing.assert_array_equal(array, unfolded.arrays[key])
    assert folded.time_us == pytest.approx(unfolded.time_us, rel=0.03)
    assert npusim.run(name, chip, timing_only=True, **params).cycles == folded.cycles


def test_a_small_run_imports_no_heavy_library():
    code = "import sys, npusim; npusim.run('sinh'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "simpy" in modules
    assert not {"ml_dtypes", "pandas", "matplotlib"} & set(modules)


@pytest.mark.parametrize("encoding", ["gbk", "big5", "utf-8-sig"])
def test_a_workload_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    source = f"""# coding: {encoding.removesuffix("-sig")}
import npusim
from npusim import asc

@asc.jit
def 核(x: asc.GlobalAddress):
    asc.wait_flag(asc.HardEvent.MTE2_V, 0)  # 等待

@npusim.workload()
def waits(host: npusim.Host):
    核[1](host.zeros("x", 16))
"""
    (tmp_path / "waits.py").write_bytes(source.encode(encoding))
    with pytest.raises(npusim.KernelError, match="# 等待"):
        npusim.run(str(tmp_path / "waits.py"))


def test_a_workload_in_utf_16_is_refused_by_name(tmp_path):
    (tmp_path / "wide.py").write_text("import npusim\n", encoding="utf-16")
    with pytest.raises(npusim.InputError, match=r"wide\.py: .* save it as UTF-8"):
        npusim.run(str(tmp_path / "wide.py"))
