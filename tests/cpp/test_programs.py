"""Host code: ACL, tiling, crashes and linking. test_program_launches.py has the programs with kernels."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import npusim
from npusim.acl.session import Session
from npusim.adv import host
from npusim.adv.tiling import TCubeTiling
from npusim.cpp.host import run_program
from npusim.cpp.source import Source
from npusim.errors import InputError, KernelError

PROGRAMS = Path(__file__).with_name("programs")


def run(*arguments, file="runtime_calls.cpp", device=None):
    return run_program(Source(PROGRAMS / file), arguments, device or npusim.Device("910b3"))


def place_of(remark, file="runtime_calls.cpp"):
    lines = (PROGRAMS / file).read_text().splitlines()
    return f"{file}:{1 + next(n for n, line in enumerate(lines) if line.endswith(f'// {remark}'))}:"


@pytest.mark.parametrize("scenario", ["copies", "async"])
def test_copies_give_the_values_that_a_card_would(scenario, capsys):
    assert run(scenario) == ""
    assert capsys.readouterr() == ("", "")


def test_elapsed_time_is_that_of_the_same_copy_in_python(capsys):
    run("elapsed")
    device = npusim.Device("910b3")
    stream = device.stream()
    start = stream.record()
    stream.copy(device.malloc(4 << 20, "uint8"), np.zeros(4 << 20, np.uint8))
    assert float(capsys.readouterr().out) * 1000 == pytest.approx(stream.record().time_us - start.time_us)


def test_a_failed_call_returns_its_code_and_warns_at_its_line(capsys):
    assert run("codes") == ""
    out, err = capsys.readouterr()
    assert out == "aclrtMemcpy: 16 bytes at offset 4 do not fit in a block of 16\n"
    assert "warning: aclrtMemcpy fails: 16 bytes at offset 4 do not fit in a block of 16\n  runtime_calls.cpp:" in err


def test_a_program_has_the_users_folder_arguments_and_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run("facts", "1.01", device=npusim.Device("910b1")) == ""
    assert capsys.readouterr() == (f"Ascend910B1 48 {np.float16(1.01).view('u2'):x} -2.5 1.00781\n", f"{tmp_path} é\n")


def test_more_output_than_a_pipe_holds_arrives_whole(capsys):
    run("flood")
    out, err = capsys.readouterr()
    assert [*map(int, err.split())] == [*range(0, 50000, 2)]
    assert [*map(int, out.split())] == [*range(1, 50000, 2)]


def test_each_thread_chooses_its_own_device_of_a_cluster(capsys):
    cluster = npusim.Cluster("8x910b")
    assert run("devices", device=cluster.devices[0]) == ""
    assert capsys.readouterr().out == "8 0 4"
    assert "device to device" in [activity.name for activity in cluster.activities]


def test_bytes_that_nothing_wrote_are_reported_when_they_reach_the_host(capsys):
    assert run("unwritten") == ""
    assert capsys.readouterr().err.count("warning: 8 of the 16 bytes copied to the host, from byte 8 on") == 1


@pytest.mark.parametrize(("scenario", "kind"), [("race", "race"), ("unsimulated", "unsupported")])
def test_findings_name_the_hosts_line(scenario, kind):
    with pytest.raises(KernelError, match=place_of(scenario)) as caught:
        run(scenario)
    assert [finding.kind for finding in caught.value.findings] == [kind]
    assert Session.current is None and npusim.Device.innermost() is None


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("device pointer", "a pointer to device memory"),
        ("null", "a null pointer"),
        ("bad copy", "an invalid pointer, 0x700000"),
        ("divide", "divides an integer by zero"),
        ("assert", "assertion 'argc == 7' fails"),
        ("smash", "a null pointer"),
        ("abort", "calls abort"),
    ],
)
def test_a_crash_names_its_cause_and_line(scenario, cause):
    with pytest.raises(InputError, match=f"(?s)before any launch.*{cause}.*{place_of(scenario)}"):
        run(scenario)


@pytest.mark.parametrize(("scenario", "message"), [("recursion", "(?s)stack overflows.*descend"), ("exit", "with 3$")])
def test_other_endings(scenario, message):
    with pytest.raises(InputError, match=message):
        run(scenario)


def test_ctrl_c_ends_the_program_and_leaves_no_open_file(monkeypatch):
    class Interrupting:
        def write(self, text):
            if text:
                pids.append(int(text))
                raise KeyboardInterrupt

        def flush(self):
            pass

    pids, files = [], len(os.listdir("/proc/self/fd"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sys, "stdout", Interrupting())
        run("waits")
    assert not Path(f"/proc/{pids[0]}").exists()
    assert len(os.listdir("/proc/self/fd")) <= files


@pytest.mark.parametrize(
    ("chip", "asked", "answers"),
    [
        ("910b3", [], "20 40 196352 131072 1 4"),
        ("910b3", ["Ascend910B1"], "24 48 196352 131072 1 4"),
        ("310p3", [], "8 8 262144 262144 0 4"),
    ],
)
def test_the_platform_answers_from_the_chip_file(chip, asked, answers, capsys):
    run("platform", *asked, file="tiling_calls.cpp", device=npusim.Device(chip))
    assert capsys.readouterr().out == answers


def test_matmul_tiling_is_that_of_python(capsys):
    search, tiling = host.MultiCoreMatmulTiling(host.PlatformAscendCManager.get_instance("910b3")), TCubeTiling()
    search.set_dim(8)
    search.set_a_type(host.TPosition.GM, host.CubeFormat.ND, host.DataType.DT_INT8)
    search.set_b_type(host.TPosition.GM, host.CubeFormat.ND, host.DataType.DT_INT8, True)
    search.set_shape(512, 640, 1024)
    search.enable_bias(True)
    search.set_traverse(host.MatrixTraverse.FIRSTN)
    search.set_fix_split(64)
    search.get_tiling(tiling)
    tiling.step_m = 3
    run("matmul", file="tiling_calls.cpp")
    assert [*map(int, capsys.readouterr().out.split())] == [*(getattr(tiling, name) for name in tiling._fields), 0]
    with pytest.raises(KernelError, match="does not simulate SetScaleAType"):
        run("batch", file="tiling_calls.cpp")


def test_a_tiling_keeps_to_the_sizes_of_its_platform_info():
    run("small_l0c", file="tiling_calls.cpp")
    with pytest.raises((InputError, KernelError), match="l0ASize or l0BSize is not the chip's"):
        run("small_l0a", file="tiling_calls.cpp")


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["int tiles(int);\nint main() {\n  return tiles(1);\n}"], r"'tiles\(int\)' is used, .*\n  0.cpp:3: return"),
        (["int tiles() { return 1; }"], r"no main\(\) in 0.cpp"),
        (["int main() {}", "\nint main() {}"], "'main' is defined in more than one source\n  0.cpp:1.*\n  1.cpp:2"),
    ],
)
def test_link_errors(texts, message, tmp_path):
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.cpp").write_text(text)
    with pytest.raises(InputError, match=message):
        run_program([Source(file) for file in sorted(tmp_path.iterdir())], [], npusim.Device())


def test_streams_and_exceptions_of_the_cpp_library(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run(file="library.cpp") == ""
    assert capsys.readouterr().out == "3  1.5\n"
    message = f"(?s)uncaught exception of type std::out_of_range: vector.*{place_of('uncaught', 'library.cpp')}"
    with pytest.raises(InputError, match=message):
        run("throw", file="library.cpp")


def test_garbage_that_a_kernel_stores_gets_a_warning_at_its_lines(tmp_path):
    source = (PROGRAMS.parents[2] / "workloads" / "add.asc").read_text()
    (tmp_path / "add.asc").write_text(source.replace("DataCopy(yTile, yGm[start], count)", "DataCopy(yTile, yGm, 8)"))
    result = npusim.run(tmp_path / "add.asc", LENGTH=4096)
    (finding,) = result.findings
    assert (finding.kind, finding.severity, result.correct) == ("uninitialized", "warning", False)
    assert [line.text.partition("(")[0] for line in finding.lines] == ["Add", "DataCopy"]


def test_a_program_that_relies_on_new_memory_being_zero_passes_with_a_warning(tmp_path):
    source = (PROGRAMS.parents[2] / "workloads" / "add.asc").read_text()
    (tmp_path / "add.asc").write_text(source.replace("    TPipe pipe;", "    TPipe pipe; SetAtomicAdd<float>();"))
    result = npusim.run(tmp_path / "add.asc", LENGTH=4096)
    assert result.correct and "uninitialized" in [finding.kind for finding in result.findings]
