"""What template libraries such as catlass do: callbacks, whole buffers, quotients for later, and one idle core."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from launch_errors import only_finding

import npusim
from npusim import cpp
from npusim.cpp.host import run_program
from npusim.cpp.qualifiers import without_qualifiers
from npusim.cpp.source import Source

KERNELS = """\
#ifdef __CCE__
#include "kernel_operator.h"
#define ANYWHERE __forceinline__[host, aicore]
#endif
using namespace AscendC;
#define KERNEL extern "C" __global__ [aicore] void

struct Task { const void* closure = nullptr; void (*run)(const void*) = nullptr; };
template <class F> ANYWHERE Task task_of(const F* f) { return {f, [](const void* own) { (*(const F*)own)(); }}; }
KERNEL tasks(__gm__ int* out, int first, int count) {
    int total = 1, step = 3;
    auto add = [&] { total += step++; };
    auto twice = [&] { total *= 2; };
    Task ring[4] = {task_of(&add), task_of(&twice), task_of(&add)};
    for (int i = first; i < first + count; i++) ring[i % 4].run(ring[i % 4].closure);  // the task
    out[0] = total;
}

struct Big { long words[5]; };
struct Shape { virtual float area(Big big, short scale) const = 0; virtual Big grown(long by) const = 0; };
struct Square : Shape {
    float area(Big big, short scale) const override { return (big.words[4] *= big.words[4]) * scale; }
    Big grown(long by) const override { return {{0, 0, 0, 0, by + 1}}; }
};
struct Half : Shape {
    const Shape* whole;
    float area(Big big, short scale) const override { return whole->area(big, scale) / 2 + big.words[4]; }
    Big grown(long by) const override { return {{0, 0, 0, 0, by * 2}}; }
};
KERNEL shapes(__gm__ float* out, int outer, int inner) {
    Square square;
    Half half;
    const Shape* all[] = {&square, &half};
    half.whole = all[inner];
    out[0] = all[outer]->area(all[outer]->grown(5), -3);
}

KERNEL looks_ahead(__gm__ int* out, unsigned start, unsigned next, unsigned steps, unsigned uses) {
    unsigned first = start % next * 7;  // the division
    for (unsigned i = 0; i < steps; i++) {
        PipeBarrier<PIPE_V>();
        if (i == uses) out[0] = first;
    }
}

template <TPosition position> __aicore__ inline LocalTensor<uint64_t> whole(uint32_t bytes) {
    TBuf<position> buffer;
    GetTPipePtr()->InitBuffer(buffer, bytes);
    return buffer.template Get<uint64_t>();
}
KERNEL takes_all(__gm__ uint64_t* words, uint32_t bytes, uint32_t at) {
    if ASCEND_IS_AIC {
        TPipe pipe;
        whole<TPosition::VECCALC>(1024);
        auto staged = whole<TPosition::C1>(1024), fixpipe = whole<TPosition::C2PIPE2GM>(bytes);
        GlobalTensor<uint64_t> source;
        source.SetGlobalBuffer(words);
        DataCopy(staged, source, 16);
        PipeBarrier<PIPE_ALL>();
        DataCopy(fixpipe[at / 8], staged, DataCopyParams(1, 1, 0, 0));
    }
}
KERNEL in_turn(__gm__ unsigned* out, unsigned first, unsigned tiles) {
    unsigned total = 0;
    for (unsigned tile = first + GetBlockIdx(); tile < tiles; tile += GetBlockNum() * GetTaskRatio()) {
        PipeBarrier<PIPE_V>();
        total += tile;
    }
    out[16 * GetBlockIdx()] = total;
}
KERNEL grouped(__gm__ int* sizes, int groups) {
    GlobalTensor<int> list;
    list.SetGlobalBuffer(sizes);
    for (int group = 0; group < groups; group++)
        for (int step = list.GetValue(group); step > 0; step--) PipeBarrier<PIPE_V>();
}
KERNEL in_words(__gm__ int* out, __gm__ uint64_t* list, int words) {
    int total = 0;
    for (int i = 0; i < words; i++) total += int(list[i]), PipeBarrier<PIPE_V>();
    out[0] = total;
}
KERNEL stages(__gm__ int* out, int copied, int bound) {
    struct { LocalTensor<int> tiles[2]; int ids[2] = {4, 5}; } block;
    for (int i = 0; i < 2; i++) block.tiles[i] = LocalTensor<int>(TPosition::VECCALC, 256 * i, 8 + i);
    auto copy = block.tiles[copied];  // the copy
    auto& reference = block.tiles[bound];  // the reference
    out[0] = copy.GetSize() * 100 + reference.GetSize() * 10 + block.ids[out[0]];
}
KERNEL only_vectors(__gm__ int* out) {
    if ASCEND_IS_AIV {
        TPipe pipe;
        whole<TPosition::A1>(1024), whole<TPosition::VECCALC>(1024);
        out[16 * GetBlockIdx()] = GetBlockNum() * GetTaskRatio();
    }
}
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "kernels.cpp"
    path.write_text(KERNELS)
    return cpp.load(path)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("inline[aicore] void f();", "inline  void f();"),
        ("template <class T> [ host, aicore ] T f();", "template <class T>   T f();"),
        ("#define __aicore__ [aicore]\n", "#define __aicore__  \n"),
        ("#define DEVICE __forceinline__ [aicore]\n", "#define DEVICE __forceinline__  \n"),
        ("#define MINE counts[aicore]\n", None),
        ('n = counts[aicore] + 1; f([aicore] { puts("[aicore] up"); });', None),
    ],
)
def test_only_a_functions_qualifiers_are_removed(text, left):
    assert without_qualifiers(text) == (left or text)


@pytest.mark.parametrize(("first", "count", "total"), [(0, 3, (1 + 3) * 2 + 4), (1, 2, 1 * 2 + 3), (2, 0, 1)])
def test_callbacks_are_chosen_at_run_time(module, first, count, total):
    out = np.zeros(1, np.int32)
    module.tasks[1](out, first, count)
    assert out[0] == total


def test_a_call_through_a_null_pointer_is_a_finding(module):
    finding = only_finding(lambda: module.tasks[1](np.zeros(1, np.int32), 0, 4))
    assert "null" in finding.message and finding.lines[0].text.endswith("// the task")


def test_virtual_calls_take_and_return_structs_and_may_nest(module):
    out = np.zeros(1, np.float32)
    for outer, area in enumerate([6 * 6 * -3, 10 * 10 * -3 / 2 + 10]):
        module.shapes[1](out, outer, 0)
        assert out[0] == area
    assert "nest this deeply" in only_finding(lambda: module.shapes[1](out, 1, 1)).message


def test_a_division_by_zero_is_a_finding_only_if_its_result_is_used(module):
    out = np.zeros(1, np.int32)
    module.looks_ahead[1](out, 13, 5, 4, 2)
    module.looks_ahead[1](out, 13, 0, 4, 9)
    assert out[0] == 3 * 7
    finding = only_finding(lambda: module.looks_ahead[1](out, 13, 0, 4, 2))
    assert "divided by zero" in finding.message and finding.lines[0].text.endswith("// the division")


def test_tpipe_hands_out_7_kib_for_fixpipe_of_which_2_take_words(module):
    def launch(size, at):
        return module.takes_all[1](np.zeros(16, np.uint64), size, at)

    assert set(launch(7 * 1024, 2048 - 128).timeline["core"].str[:3]) == {"aic"}
    assert only_finding(lambda: launch(7 * 1024, 2048)).kind == "out_of_bounds"
    assert only_finding(lambda: launch(7 * 1024 + 128, 0)).kind == "capacity"


def test_a_kernel_with_no_code_for_the_cube_has_one_vector_core_for_each_block(module):
    out = np.zeros(16 * 6, np.int32)
    module.only_vectors[3](out)
    assert out[::16].tolist() == [3, 3, 3, 0, 0, 0]


@pytest.mark.parametrize(("first", "tiles"), [(0, 0), (0, 2), (0, 3), (5, 1000), (2**32 - 20, 2**32 - 4)])
def test_cores_take_tiles_in_turn(module, first, tiles):
    out = np.zeros(16 * 3, np.uint32)
    module.in_turn[3](out, first, tiles)
    assert out[::16].tolist() == [sum(range(first + core, tiles, 3)) % 2**32 for core in range(3)]


def test_a_loop_over_tiles_is_counted_and_one_that_wraps_is_refused(module):
    out = npusim.placeholder(16 * 3, "uint32")
    with npusim.Device(timing_only=True):
        short, huge = (module.in_turn[3](out, 0, 3 * count).cycles for count in (10**6, 10**9))
        assert huge == pytest.approx(short * 1000, rel=0.01)
        assert only_finding(lambda: module.in_turn[1](out, 0, 2**32 - 1)).kind == "capacity"


def test_a_timing_only_run_reads_a_list_of_groups(module):
    sizes = np.array([30, 0, 500], np.int32)
    computed = module.grouped[1](sizes, 3)
    with npusim.Device(timing_only=True):
        assert module.grouped[1](sizes, 3).cycles == computed.cycles
        assert "of 'sizes', which has 12 bytes" in only_finding(lambda: module.grouped[1](sizes, 50)).message


def test_a_last_word_may_reach_past_a_list(module, capsys):
    out = np.zeros(1, np.int32)
    module.in_words[1](out, np.array([1, 2, 40], np.int32), 2)
    assert out[0] == 41 and "reads bytes 8 to 16 of 'list'" in capsys.readouterr().err


def test_a_tensor_just_past_its_array_is_a_finding(module):
    out = np.zeros(1, np.int32)
    module.stages[1](out, 0, 1)
    assert out[0] == 894
    for indices, remark in (((2, 0), "// the copy"), ((0, 2), "// the reference")):
        finding = only_finding(lambda: module.stages[1](np.zeros(1, np.int32), *indices))  # noqa: B023
        assert finding.kind == "out_of_bounds" and finding.lines[0].text.endswith(remark)


def test_the_hosts_short_floats_round_as_numpys(capsys):
    program = Source(Path(__file__).with_name("programs") / "short_floats.cpp")
    assert run_program(program, ["1.01", "-300.7"], npusim.Device("910b3")) == ""
    for line, dtype in zip(capsys.readouterr().out.splitlines(), (np.float16, ml_dtypes.bfloat16), strict=True):
        a, b = dtype(1.01), dtype(-300.7)
        expected = [a + b, a - b, a * b, a / b, -a, a * b + a, np.float32(a) * np.float32(0.1), 1]
        assert list(map(float.fromhex, line.split())) == list(map(float, expected))
