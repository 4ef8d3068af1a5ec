"""What a user is told about a program: its verdict, its launches, and the causes of its errors."""

import pytest

import npusim

PROGRAM = """
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "acl/acl.h"
#include "kernel_operator.h"
using namespace AscendC;
constexpr int SPLIT = 0;
__global__ __vector__ void fill(__gm__ float* y, int count, int repeats) {
    GlobalTensor<float> gm;
    gm.SetGlobalBuffer(y);
    LocalTensor<float> tile(TPosition::VECCALC, 0, 8192);
    for (int i = 0; i < repeats; i++) Duplicate(tile, 1.f, 8192);
    PipeBarrier<PIPE_ALL>();
    if (count) DataCopy(gm, tile, count);
}
int main(int, char** argv) {
    char scenario = argv[1][0];
    int number = atoi(argv[2]);
    float *y, values[64] = {};
    aclrtStream stream;
    aclInit(nullptr);
    aclrtSetDevice(0);
    aclrtCreateStream(&stream);
    aclrtMalloc((void**)&y, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST);
    fill<<<1, nullptr, stream>>>(y, 0, SPLIT ? 60 : 1);
    fill<<<1, nullptr, stream>>>(y, scenario == 'c' ? number : 64, SPLIT ? 1 : 40);
    if (scenario != 'u') aclrtSynchronizeStream(stream);
    aclrtMemcpy(values, sizeof values, y, sizeof values, ACL_MEMCPY_DEVICE_TO_HOST);
    if (scenario == 'a') assert(values[0] == 1);
    if (scenario == 'e') exit(number);
    if (scenario == '_') _exit(number);
    return scenario == 'r' ? number : 0;
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("reports") / "two.asc"
    path.write_text(PROGRAM)
    return path


def test_tune_gives_each_candidate_the_time_that_run_gives(program):
    times = [npusim.run(program, args="return 0", SPLIT=split).time_us for split in (0, 1)]
    tuning = npusim.tune(program, args="return 0", SPLIT=[0, 1], jobs=1)
    assert times[1] < times[0]
    assert list(tuning.trials.sort_values("SPLIT").time_us) == times


@pytest.mark.parametrize(("way", "status"), [("return", 1024), ("return", -256), ("exit", 256), ("_exit", 512)])
def test_the_whole_exit_status_is_the_verdict(program, way, status):
    run = npusim.run(program, args=f"{way} {status}")
    assert (run.correct, run.mismatch) == (False, f"the program exits with {status}")


@pytest.mark.parametrize(("count", "ending"), [(0, "they hold no result"), (8, "harmless if they are padding")])
def test_a_copy_of_nothing_but_unwritten_bytes_is_not_called_harmless(program, count, ending, capsys):
    npusim.run(program, args=f"copy {count}")
    assert capsys.readouterr().err.splitlines()[0].endswith(ending)


def test_the_note_of_a_timing_only_run_leaves_the_quoted_line_alone(program, capsys):
    npusim.run(program, args="assert 0", timing_only=True)
    note, line = capsys.readouterr().err.splitlines()
    assert note.endswith("fails; it stops there")
    assert line.endswith("assert(values[0] == 1);")
