"""Timing-only runs of C++ operators and programs whose loops follow their inputs."""

import numpy as np
import pytest

import npusim
from npusim.cpp.host import run_program
from npusim.cpp.source import Source
from npusim.isa.op import BARRIER_ALL

COUNTED_LOOP = """
#include "kernel_operator.h"
using namespace AscendC;

__aicore__ inline LocalTensor<int32_t> doubled(GM_ADDR counts) {
    GlobalTensor<int32_t> source;
    source.SetGlobalBuffer((__gm__ int32_t*)counts);
    LocalTensor<int32_t> own(TPosition::VECCALC, 0, 8);
    DataCopy(own, source, 8);
    PipeBarrier<PIPE_ALL>();
    Muls(own, own, 2, 8);
    PipeBarrier<PIPE_ALL>();
    return own;
}

extern "C" __global__ __aicore__ void twice(GM_ADDR counts, GM_ADDR out, GM_ADDR workspace, GM_ADDR tiling) {
    LocalTensor<int32_t> own = doubled(counts);
    for (int step = own.GetValue(3); step > 0; step--) PipeBarrier<PIPE_ALL>();
    GlobalTensor<int32_t> target;
    target.SetGlobalBuffer((__gm__ int32_t*)out);
    DataCopy(target, own, 8);
}
"""
DEFINITION = """
#include "register/op_def_registry.h"

static ge::graphStatus Tile(gert::TilingContext* context) { return context->SetBlockDim(1); }

namespace ops {
class Twice : public OpDef {
public:
    explicit Twice(const char* name) : OpDef(name) {
        Input("counts").ParamType(REQUIRED).DataType({ge::DT_INT32}).Format({ge::FORMAT_ND});
        Output("out").ParamType(REQUIRED).DataType({ge::DT_INT32}).Format({ge::FORMAT_ND});
        AICore().SetTiling(Tile).AddConfig("ascend910b");
    }
};
OP_ADD(Twice);
}
"""
MAIN = """
#include "acl/acl.h"

__global__ __aicore__ void by_pointer(__gm__ int* counts) {
    for (int step = counts[3]; step > 0; step--) PipeBarrier<PIPE_ALL>();
}

int main() {
    aclInit(nullptr);
    aclrtSetDevice(0);
    int given[8] = {1, 2, 3, 40};
    uint8_t *first, *second;
    aclrtMalloc((void**)&first, 32, ACL_MEM_MALLOC_HUGE_FIRST);
    aclrtMalloc((void**)&second, 32, ACL_MEM_MALLOC_HUGE_FIRST);
    for (int round = 0; round < 2; round++) {
        aclrtMemcpy(first, 32, given, 32, ACL_MEMCPY_HOST_TO_DEVICE);
        twice<<<1, nullptr, nullptr>>>(first, second, nullptr, nullptr);
        twice<<<1, nullptr, nullptr>>>(second, first, nullptr, nullptr);
        by_pointer<<<1, nullptr, nullptr>>>((int*)first);
        aclrtSynchronizeDevice();
    }
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("Twice")
    for part, text in (("op_host", DEFINITION), ("op_kernel", COUNTED_LOOP)):
        (folder / part).mkdir()
        (folder / part / "twice.cpp").write_text(text)
    np.save(folder / "counts.npy", np.arange(8, dtype=np.int32) * 9)
    return folder


@pytest.mark.parametrize("counts", ["[1,2,3,40,5,6,7,8]", "8:int32:10..500", "{folder}/counts.npy"])
def test_an_operator_gets_the_values_that_are_set(folder, counts):
    settings = {"counts": counts.format(folder=folder), "out": "8"}
    assert npusim.run(folder, timing_only=True, **settings).cycles == npusim.run(folder, **settings).cycles


def test_an_input_with_only_a_shape_is_named(folder):
    with pytest.raises(npusim.KernelError, match=r"'counts', which is a placeholder(.|\n)*own.GetValue\(3\)"):
        npusim.run(folder, timing_only=True, counts="8", out="8")


def test_one_kernel_of_a_program_decides_for_the_next(tmp_path):
    (program := tmp_path / "main.cpp").write_text(COUNTED_LOOP + MAIN)
    barriers, cycles = [], []
    for timing_only in (True, False):
        device = npusim.Device(timing_only=timing_only)
        with device.record() as runs:
            assert not run_program([Source(program)], (), device, None)
        counts = [run.execution.traces[0].body.counts for run in runs]
        barriers.append(
            [sum(n for op, n in own.items() if op.kind == BARRIER_ALL and "step" in op.line.text) for own in counts]
        )
        cycles.append([run.cycles for run in runs])
    assert barriers == [[80, 160, 160] * 2] * 2 and cycles[0] == cycles[1]
