"""The pytest plugin, on small projects, each with a pytest process of its own."""

import json

import pytest
from pytest_projects import Project, outcomes

import npusim

KERNELS = """
import numpy as np
import {module}

@asc.jit
def double(x, y, count: int, stray: asc.ConstExpr[int]):
    source, target = asc.GlobalTensor(), asc.GlobalTensor()
    source.set_global_buffer(x)
    target.set_global_buffer(y)
    ub = asc.LocalTensor(asc.float32, asc.TPosition.VECIN, 0, 64)
    asc.data_copy(ub, source, count)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.muls(ub, ub, 2.0, count)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(target[stray:], ub, count)

@asc.jit
def leaves_atomics_on(x):
    asc.set_atomic_add(asc.float32)

def launch(stray=0):
    x, y = np.arange(64, dtype="f4"), np.zeros(64, "f4")
    run = double[1](x, y, 64, stray)
    assert stray or (y == 2 * x).all()
    return run
"""
TIMED = """
import os, pytest

@pytest.mark.parametrize("length", [2**16, 2**20])
def test_add(npusim_run, npusim_check_time, length):
    npusim_check_time(npusim_run("add", length=length * int(os.environ.get("SCALE", 1))))
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_it_loads_nothing_and_changes_nothing_for_tests_that_do_not_use_npusim(project):
    project.write(
        conftest="""
            import pytest
            pytest_plugins = ["pytest_npusim"]
            def pytest_addoption(parser):
                parser.addoption("--chip", default="none")
            @pytest.fixture
            def device(): return "theirs"
        """,
        asc="OWN = True",
        test_other="""
            import sys, asc
            def test_it(request, device):
                assert (request.config.getoption("--chip"), device, asc.OWN) == ("esp32", "theirs", True)
                assert not {"npusim", "numpy", "pydantic"} & sys.modules.keys()
                assert sorted(request.fixturenames) == ["device", "request"]
        """,
    )
    status, printed = project.pytest("--chip", "esp32")
    assert (status, outcomes(printed)) == (0, {"test_it": "PASSED"}) and "npusim:" not in printed


def test_a_chip_option_of_the_projects_works_beside_ours_even_in_a_subfolder(project):
    project.write(
        deep__conftest="def pytest_addoption(parser):\n    parser.addoption('--chip', default='esp32')",
        deep__test_it="def test_it(request, npusim_chip):\n    assert request.config.getoption('--chip') == 'esp32'",
    )
    assert outcomes(project.pytest("--npusim-chip", "310p")[1]) == {"test_it[310p3]": "PASSED"}


def test_tests_run_on_each_chip_and_fail_on_findings(project):
    project.write(
        kernels=KERNELS.format(module="npusim.asc as asc"),
        test_it="""
            import numpy as np, npusim, pytest
            from kernels import launch, leaves_atomics_on
            def test_clean(npusim_device, npusim_chip):
                assert launch().chip.name == npusim_chip.name
            def test_error(npusim_device):
                launch(stray=8)
            def test_warning(npusim_device):
                leaves_atomics_on[1](np.zeros(8, "f4"))
            @pytest.mark.npusim(allow=["out_of_bounds", "state"])
            def test_allowed(npusim_device):
                assert launch(stray=8).findings and leaves_atomics_on[1](np.zeros(8, "f4")).findings
            @npusim.workload
            def wrong(host):
                launch()
                host.expect("y", np.zeros(4), lambda: np.ones(4))
            def test_wrong(npusim_run):
                npusim_run(wrong)
            @pytest.mark.npusim(cache="steady", timing_only=True, hw={"dram.bandwidth_gb_s": 100})
            def test_options(npusim_run):
                run = npusim_run("add")
                assert (run.cache, run.computed, run.chip.dram.bandwidth_gb_s) == ("steady", False, 100)
            def test_plain(): pass
        """,
    )
    status, printed = project.pytest("--chip", "310p", "--chip=910b4", "--npusim-chip", "310p3")
    expected = dict.fromkeys(["clean", "allowed", "options"], "PASSED")
    expected |= dict.fromkeys(["error", "warning", "wrong"], "FAILED")
    on_each = {f"test_{name}[{chip}]": outcome for name, outcome in expected.items() for chip in ("310p3", "910b4")}
    assert (status, outcomes(printed)) == (1, on_each | {"test_plain": "PASSED"})
    assert "@pytest.mark.npusim(allow=['state'])" in printed and "wrong gives a wrong result" in printed


def test_the_marker_gives_the_chips_and_bad_input_is_named(project):
    project.write(
        test_it="import pytest\n@pytest.mark.npusim(chips=['910b1', '310p'])\ndef test_it(npusim_chip): pass",
        test_slip="import pytest\n@pytest.mark.npusim(chip='310p')\ndef test_it(npusim_chip): pass",
    )
    _, printed = project.pytest("--continue-on-collection-errors")
    assert {"test_it[910b1]": "PASSED", "test_it[310p3]": "PASSED"}.items() < outcomes(printed).items()
    assert "did you mean 'chips'" in printed
    status, printed = project.pytest("--chip", "910z")
    assert status == pytest.ExitCode.USAGE_ERROR and "unknown chip '910z'" in printed and "Traceback" not in printed


def test_times_are_recorded_checked_and_renewed(project):
    project.write(test_it=TIMED)
    status, printed = project.pytest()
    assert set(outcomes(printed).values()) == {"FAILED"} and "--npusim-record" in printed
    assert not project.times.exists()

    project.times.write_text('{"format_version": 1, "times_us": {"test_other.py::test": 5}}')
    assert project.pytest("--npusim-record", "-p", "xdist", "-n", "2")[0] == 0
    real = {f"test_it.py::test_add[910b3-{n}]": npusim.run("add", length=n).time_us for n in (2**16, 2**20)}
    recorded = project.times.read_text()
    assert json.loads(recorded)["times_us"] == pytest.approx(real | {"test_other.py::test": 5}, abs=1e-4)
    assert project.pytest(project.folder.name, "--chip", "910b", cwd=project.folder.parent)[0] == 0

    status, printed = project.pytest(SCALE="4")
    assert set(outcomes(printed).values()) == {"FAILED"} and "% slower than" in printed
    assert project.times.read_text() == recorded
    assert project.pytest("--npusim-record", SCALE="4")[0] == 0
    status, printed = project.pytest()
    assert status == 0 and "2 of the times beat the stored ones" in printed


def test_a_test_that_fails_or_misuses_the_check_stores_nothing(project):
    project.write(
        test_it="""
            def test_fails(npusim_run, npusim_check_time):
                npusim_check_time(npusim_run("add"))
                assert False
            def test_forgets(npusim_check_time): pass
            def test_twice(npusim_run, npusim_check_time):
                npusim_check_time(npusim_run("add"))
                npusim_check_time(npusim_run("sinh"))
            def test_no_run(npusim_check_time):
                npusim_check_time(3.0)
        """
    )
    _, printed = project.pytest("--npusim-record")
    assert list(outcomes(printed).values()) == ["FAILED"] * 4 and "nothing was stored" in printed
    assert not project.times.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<<<<<<< HEAD\n{}", "line 1, column 1: not valid JSON"),
        ('{"format_version": 2, "times_us": {}}', "format_version"),
        ('{"format_version": 1, "times_us": {"a": 1, "a": 2}}', "'a' is there 2 times"),
        ('{"format_version": 1, "times_us": {"a": NaN}}', "times_us: a: Input should be a finite number"),
        ('{"format_version": 1, "times_us": {"a": "1,5"}}', "times_us: a: Input should be a valid number"),
        ("[]", "one object"),
    ],
)
def test_a_damaged_file_is_named_and_left_as_it_is(project, text, cause):
    from pytest_npusim.stored_times import store_times

    project.times.write_text(text)
    with pytest.raises(npusim.InputError, match=f"npusim_times.json.*{cause}"):
        store_times(project.times, {"b": 1.0})
    assert project.times.read_text() == text and list(project.folder.iterdir()) == [project.times]


def test_pyascs_test_files_run_unchanged(project):
    project.write(
        conftest="""
            import pytest
            from asc.runtime import config
            @pytest.fixture
            def platform(): return config.Platform.Ascend910B1
        """,
        kernels=KERNELS.format(module="asc"),
        test_pyasc="""
            import numpy as np
            from kernels import launch, leaves_atomics_on
            def test_platform(platform, request):
                assert launch().chip.name == ("910b1" if request.node.name == "test_platform" else "310p3")
            def test_error():
                launch(stray=8)
            def test_warning():
                assert leaves_atomics_on[1](np.zeros(8, "f4")).findings
        """,
        test_other="def test_other(request):\n    assert request.fixturenames == ['request']",
    )
    expected = {"test_platform": "PASSED", "test_error": "FAILED", "test_warning": "PASSED"}
    assert outcomes(project.pytest()[1]) == expected | {"test_other": "PASSED"}
    _, printed = project.pytest("--chip", "310p", "--npusim-allow", "out_of_bounds")
    assert outcomes(printed) == {f"{name}[310p3]": "PASSED" for name in expected} | {"test_other": "PASSED"}


def test_an_installed_pyasc_is_hidden_only_on_request(project):
    project.write(asc="", test_it="import asc\ndef test_it():\n    assert asc.__name__ == 'asc' and asc.TPipe")
    assert [project.pytest(*option)[0] for option in ([], ["--npusim-pyasc"])] == [1, 0]
