import sys

import pytest

import npusim
from npusim.project.scripts import default_chip

SCRIPT = """
import sys

import asc
import asc.lib.runtime as rt
import numpy as np
from asc.runtime import config


@asc.jit
def fill(y: asc.GlobalAddress, value: float):
    gm, ub = asc.GlobalTensor(), asc.LocalTensorAuto(y.dtype, 64)
    gm.set_global_buffer(y + 64 * asc.get_block_idx())
    asc.duplicate(ub, value, 64)
    asc.data_copy(gm, ub, 64)


if __name__ == "__main__":
    config.set_platform(config.Backend.Model, config.Platform.Ascend910B4_1)
    y = np.zeros(128, np.float32)
    fill[2, rt.current_stream()](y, float(sys.argv[-1]) if sys.argv[1:] else 3.0)
    rt.synchronize()
    assert (y == 3).all()
    print("all is well")
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "fill.py").write_text(SCRIPT)
    return str(tmp_path / "fill.py")


def test_a_pyasc_script_runs_unchanged_on_the_platform_that_it_names(script, capsys):
    run = npusim.run(script, default_chip(script))
    assert (run.chip.name, run.blocks, run.correct) == ("910b4-1", 2, None)
    assert capsys.readouterr() == ("all is well\n", "")
    assert "asc" not in sys.modules


@pytest.mark.parametrize(
    "imports",
    [
        "import asc.language as asc",
        "from asc import language as asc",
        "import asc.language.basic as asc",
        "from asc.language import core as asc",
    ],
)
def test_the_language_has_the_module_names_that_pyasc_gives_it(tmp_path, imports, capsys):
    (tmp_path / "fill.py").write_text(SCRIPT.replace("import asc\n", f"{imports}\n"))
    npusim.run(str(tmp_path / "fill.py"))
    assert capsys.readouterr().out == "all is well\n"
    assert not [name for name in sys.modules if name.partition(".")[0] == "asc"]


def test_a_tiling_structure_is_imported_as_in_pyasc(tmp_path, capsys):
    structure = """
from asc.language.core.dtype import KnownTypes
from asc.language.core.struct import Field, Struct

class Tiling(Struct):
    value = Field(KnownTypes.float_, default=3)
"""
    text = SCRIPT.replace("value: float", "tiling: Tiling").replace("ub, value", "ub, tiling.value")
    text = text.replace("float(sys.argv[-1]) if sys.argv[1:] else 3.0", "Tiling()")
    (tmp_path / "fill.py").write_text(structure + text)
    npusim.run(str(tmp_path / "fill.py"))
    assert capsys.readouterr().out == "all is well\n"


def test_another_chip_is_noted(script, capsys):
    npusim.run(script, "310p")
    assert "asks for Ascend910B4-1, but the chip simulated is 310p3" in capsys.readouterr().err


def test_a_failed_assertion_is_a_wrong_result_unless_nothing_was_computed(script):
    run = npusim.run(script, args="--value 4")
    assert (run.correct, run.mismatch.endswith("fill.py:23: assert (y == 3).all()")) == (False, True)
    assert npusim.run(script, timing_only=True).correct is None


def test_a_script_has_no_workload_to_choose(script):
    with pytest.raises(npusim.InputError, match="leave out ':fill'"):
        npusim.run(f"{script}:fill")
