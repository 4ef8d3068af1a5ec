"""C++ programs as workloads, from the command line and in sweeps, tunings and comparisons."""

import json
import shutil
import sys

import pandas as pd
import pytest

import npusim
from npusim import InputError, cli
from npusim.cpp.source import Source
from npusim.explore import workers
from npusim.workload.catalog import find_workload
from npusim.workload.cpp_sources import program_sources

SIZES = "constexpr int TOTAL = 8192;\n"
KERNEL = """
#include "kernel_operator.h"
#include "sizes.h"
using namespace AscendC;
constexpr int TILE = 256;
#define STEP 1

extern "C" __global__ __aicore__ void add_step(GM_ADDR data) {
    int count = TOTAL / GetBlockNum();
    GlobalTensor<int32_t> gm;
    gm.SetGlobalBuffer((__gm__ int32_t*)data + count * GetBlockIdx(), count);
    LocalTensor<int32_t> ub(TPosition::VECCALC, 0, TILE);
    for (int i = 0; i < count / TILE; i++) {
        DataCopy(ub, gm[i * TILE], TILE);
        PipeBarrier<PIPE_ALL>();
        Adds(ub, ub, STEP, TILE);
        PipeBarrier<PIPE_ALL>();
        DataCopy(gm[i * TILE], ub, TILE);
        PipeBarrier<PIPE_ALL>();
    }
}
void launch(uint8_t* data) { add_step<<<4, nullptr, nullptr>>>(data); }
"""
MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "acl/acl.h"
#include "sizes.h"
void launch(uint8_t* data);
int values[TOTAL];

int main(int argc, char** argv) {
    int expected = argc > 1 ? atoi(argv[1]) : EXPECTED;
    if (FILE* file = fopen("expected.txt", "r")) fscanf(file, "%d", &expected);
    void* data;
    aclInit(nullptr);
    aclrtSetDevice(0);
    aclrtMalloc(&data, sizeof(values), ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMemcpy(data, sizeof(values), values, sizeof(values), ACL_MEMCPY_HOST_TO_DEVICE);
    launch((uint8_t*)data);
    aclrtSynchronizeDevice();
    aclrtMemcpy(values, sizeof(values), data, sizeof(values), ACL_MEMCPY_DEVICE_TO_HOST);
    printf("last value: %d\\n", values[TOTAL - 1]);
    fwrite(values, 4, TOTAL, fopen("output.bin", "wb"));
    return values[TOTAL - 1] == expected ? 0 : 3;
}
"""
BUILD = {"defines": {"EXPECTED": 1}, "include": ["common"]}
FLAGS = "-D EXPECTED=1 -I common"


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("program")


@pytest.fixture(autouse=True)
def folder(shared_folder, monkeypatch):
    """The same path for every test, so that they share what is compiled."""
    shutil.rmtree(shared_folder)
    (shared_folder / "common").mkdir(parents=True)
    for name, text in {"common/sizes.h": SIZES, "kernel.asc": KERNEL, "main.cpp": MAIN}.items():
        (shared_folder / name).write_text(text)
    monkeypatch.chdir(shared_folder)
    return shared_folder


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["npusim", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def evaluated(monkeypatch):
    points, evaluate = [], workers.evaluate
    monkeypatch.setattr(workers, "evaluate", lambda workload, point: points.append(point) or evaluate(workload, point))
    return points


@pytest.mark.parametrize("files", ["kernel.asc", "main.cpp", "kernel.asc main.cpp"])
def test_either_file_or_both_run_the_program(command, files):
    status, out, err = command(f"run {files} {FLAGS} --json")
    assert (status, json.loads(out)["correct"], err) == (0, True, "last value: 1\n")


def test_constants_and_arguments_reach_the_program_and_its_status_is_the_verdict(command):
    status, out, _ = command(f"run main.cpp {FLAGS} --set STEP=0x10 --set args=016")
    assert status == 0 and "last value: 16" in out
    status, out, _ = command(f"run main.cpp {FLAGS} --set STEP=0x10")
    assert status == 1 and "the program exits with 3" in out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"run main.cpp {FLAGS} --set TILES=1", "unknown parameter or constant 'TILES'; did you mean 'TILE'?"),
        (f"sweep main.cpp {FLAGS} --vary block_dim=0,1", "block_dim must be a whole number above zero"),
        (f"tune main.cpp {FLAGS} --set TILE=1;2", "must be one C++ expression"),
        ("run main.cpp -D EXPECTED", "main.cpp:5: 'sizes.h' file not found"),
        ("run add -D A=1", "-D and -I are for C++"),
        ("run add main.cpp", "give one workload"),
        ("run missing.cpp", "missing.cpp: no such file"),
    ],
)
def test_bad_usage(command, line, expected):
    status, _, err = command(line)
    assert status == 2 and expected in err


def test_a_kernel_without_main_is_told_how_to_launch_from_python(folder):
    (folder / "main.cpp").write_text("int main() {}")
    with pytest.raises(InputError, match=r'(?s)cpp.load\("kernel.asc"\).*module.add_step\[8\]'):
        npusim.run("kernel.asc")


def test_siblings_are_added_only_where_there_is_no_doubt(folder):
    def found(*names):
        return [source.path.name for source in program_sources([Source(name) for name in names])]

    (folder / "main.cpp").write_text('#include "aclrtlaunch_add_step.h"\nint main() { aclrtlaunch_add_step(tiles()); }')
    (folder / "tiling.cpp").write_text("int tiles() { return 1; }")
    (folder / "unrelated.cpp").write_text("inline int tiles() { return 2; } int other() { return tiles(); }")
    assert found("main.cpp") == found("kernel.asc") == ["main.cpp", "kernel.asc", "tiling.cpp"]
    shutil.copy("kernel.asc", "older.asc")
    with pytest.raises(InputError, match=r"several files have add_step\(\): kernel.asc, older.asc"):
        found("main.cpp")
    assert found("older.asc", "main.cpp") == ["main.cpp", "older.asc"]
    (folder / "main.cpp").write_text('#include "kernel.asc"\nint main() { launch(0); }')
    assert found("kernel.asc") == ["main.cpp"]


def test_a_sweep_varies_constants_macros_and_blocks(command):
    status, out, err = command(f"sweep main.cpp {FLAGS} --vary block_dim=1,4 --vary EXPECTED=1,2 --json -j 1")
    points = {(point["block_dim"], point["EXPECTED"]): point for point in json.loads(out)["points"]}
    assert status == 1 and not err
    assert (points[4, 2]["status"], points[4, 2]["reason"]) == ("wrong", "the program exits with 3")
    assert points[4, 1]["time_us"] == npusim.run("main.cpp", **BUILD).time_us < points[1, 1]["time_us"]


def test_a_point_whose_program_fails_never_wins():
    # A tile of 4096 is more than a block's share, so the kernel does nothing, very quickly.
    tuning = npusim.tune("main.cpp", **BUILD, TILE=[256, 1024, 4096], jobs=1)
    assert tuning.params == {"TILE": 1024} and list(tuning.trials.status) == ["ok", "ok", "wrong"]
    assert npusim.tune("main.cpp", **BUILD, TILE=[4096], jobs=1).best.correct is False


def test_a_comparison_compiles_for_each_chip():
    table = npusim.compare("main.cpp", **BUILD, TILE=[256, 4096], jobs=1).table
    assert table[["chip", "TILE", "status"]].values.tolist() == [["910b3", 256, "ok"], ["310p3", 256, "ok"]]


def test_points_are_reused_until_a_file_that_was_read_changes(folder, evaluated):
    def sweep():
        evaluated.clear()
        table = npusim.sweep("main.cpp", **BUILD, TILE=[256, 4096], out="results", jobs=1)
        return table.status[0], len(evaluated)

    assert sweep() == ("ok", 2) and sweep() == ("ok", 0)
    (folder / "output.bin").unlink()
    (folder / "notes.txt").write_text("nothing reads this")
    assert sweep() == ("ok", 0)
    for expected, status in [("2", "wrong"), ("1", "ok")]:
        (folder / "expected.txt").write_text(expected)
        assert sweep() == (status, 2) and sweep() == (status, 0)
    (folder / "sizes.h").write_text(SIZES.replace("8192", "512"))
    assert sweep() == ("wrong", 2)


def test_a_python_workload_that_loads_a_kernel_is_reused_too(folder, evaluated):
    @npusim.workload
    def step(host, tile=256):
        data = host.zeros("data", 8192, "int32")
        npusim.cpp.load("kernel.asc", include="common", constants={"TILE": tile}).add_step[4](data)
        host.expect("data", data, lambda: [1] * 8192)

    def sweep():
        evaluated.clear()
        return list(npusim.sweep(step, tile=[256, 4096], out="results", jobs=1).status), len(evaluated)

    assert sweep() == (["ok", "wrong"], 2) and sweep() == (["ok", "wrong"], 0)
    (folder / "common/sizes.h").write_text(SIZES.replace("8192", "512"))
    assert sweep() == (["wrong", "wrong"], 2)


def test_a_worker_needs_none_of_the_files(folder):
    found = find_workload("main.cpp", **BUILD)
    point = workers.Point(npusim.load_chip("910b3"), {"TILE": 1024}, False, "cold")
    expected, packed = workers.evaluate(found, point), workers.pack(found)
    shutil.rmtree("common")
    (folder / "kernel.asc").write_text("an older version")
    assert workers._in_worker(b"session", packed, False, point).time_us == expected.time_us < 100


def test_worker_processes_give_the_same_table():
    tables = [npusim.sweep("main.cpp", **BUILD, TILE=[256, 1024], jobs=jobs) for jobs in (1, 2)]
    pd.testing.assert_frame_equal(*tables)


def test_a_module_that_a_workload_file_loads_goes_to_workers_with_its_files(folder):
    (folder / "step.py").write_text(
        "import npusim\n"
        "module = npusim.cpp.load('kernel.asc', include='common')\n"
        "@npusim.workload\n"
        "def step(host):\n"
        "    data = host.zeros('data', 8192, 'int32')\n"
        "    module.add_step[4](data)\n"
        "    host.expect('data', data, lambda: [1] * 8192)\n"
    )
    packed = workers.pack(find_workload("step.py"))
    shutil.rmtree("common")
    point = workers.Point(npusim.load_chip("910b3"), {}, False, "cold")
    assert workers._in_worker(b"another session", packed, False, point).status == "ok"
