#include "check.h"
#include "scale_kernel.h"

constexpr int LENGTH = 256;
LargeTiling large = {{}, {LENGTH, 3, -1}};

#ifdef ASCENDC_CPU_DEBUG
#include "tikicpulib.h"

int main() {
    auto *x = (float*)AscendC::GmAlloc((LENGTH + 8) * 4), *y = (float*)AscendC::GmAlloc(LENGTH * 4);
    auto* tiling = (SmallTiling*)AscendC::GmAlloc(sizeof(SmallTiling));
    for (int i = 0; i < LENGTH; i++) x[8 + i] = i;
    *tiling = large.small;
    AscendC::SetKernelMode(KernelMode::AIV_MODE);
    ICPU_RUN_KF(by_small, 2, (uint8_t*)(x + 8), large.small, (uint8_t*)y);
    y[0] = 10;
    ICPU_RUN_KF(by_memory, 4, (uint8_t*)y, (uint8_t*)x, (uint8_t*)tiling);
    for (int i = 0; i < LENGTH; i++) assert(x[i] == (i ? 9 * i - 4 : 29));
    AscendC::GmFree(x);
}

#else
#include "aclrtlaunch_by_large.h"
#include "aclrtlaunch_by_memory.h"
#include "aclrtlaunch_by_scalars.h"
#include "aclrtlaunch_by_small.h"

int main(int argc, char** argv) {
    OK(aclrtSetDevice(0));
    aclrtStream stream = new_stream();
    float values[LENGTH], result[LENGTH];
    for (int i = 0; i < LENGTH; i++) values[i] = i;
    auto *x = (uint8_t*)on_device(LENGTH, values), *y = (uint8_t*)on_device<float>(LENGTH);
    SCENARIO("wrapper") scale_do(2, stream, x, y, large);
    SCENARIO("scalars") OK(ACLRT_LAUNCH_KERNEL(by_scalars)(2, stream, x, y, LENGTH, 3, true));
    SCENARIO("small") ACLRT_LAUNCH_KERNEL(by_small)(2, stream, x, &large.small, y);
    SCENARIO("large") ACLRT_LAUNCH_KERNEL(by_large)(2, stream, x, y, &large);
    SCENARIO("memory") ACLRT_LAUNCH_KERNEL(by_memory)(2, stream, x, y, on_device(1, &large.small));
    SCENARIO("too few") ACLRT_LAUNCH_KERNEL(by_large)(2, stream, x, y);
    SCENARIO("plain call") by_small(x, large.small, y);
    SCENARIO("host pointer") ACLRT_LAUNCH_KERNEL(by_large)(2, stream, values, y, &large);
    SCENARIO("no wait") {
        ACLRT_LAUNCH_KERNEL(by_large)(2, stream, x, y, &large);
        fetch(result, (float*)y, LENGTH);
    }
    SCENARIO("padded") {
        x = (uint8_t*)on_device<float>(LENGTH);
        OK(aclrtMemcpy(x, 800, values, 800, ACL_MEMCPY_HOST_TO_DEVICE));
        scale_do(2, nullptr, x, y, large);
        fetch(result, (float*)y, 200);
        return result[199] != 596;
    }
    SCENARIO("graph") {
        aclmdlRI graph;
        aclrtEvent copied, computed;
        aclrtStream other = new_stream();
        float* host;
        OK(aclrtMallocHost((void**)&host, sizeof(values)));
        OK(aclrtCreateEvent(&copied) || aclrtCreateEvent(&computed));
        OK(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
        OK(aclrtMemcpyAsync(x, sizeof(values), host, sizeof(values), ACL_MEMCPY_HOST_TO_DEVICE, stream));
        OK(aclrtRecordEvent(copied, stream) || aclrtStreamWaitEvent(other, copied));
        scale_do(2, other, x, y, large);
        OK(aclrtRecordEvent(computed, other) || aclrtStreamWaitEvent(stream, computed));
        OK(aclmdlRICaptureEnd(stream, &graph));
        for (int shift = 2; shift >= 0; shift--) {
            for (int i = 0; i < LENGTH; i++) host[i] = i + shift;
            OK(aclmdlRIExecuteAsync(graph, stream) || aclrtSynchronizeStream(stream));
        }
    }
    OK(aclrtSynchronizeStream(stream));
    fetch(result, (float*)y, LENGTH);
    for (int i = 0; i < LENGTH; i++) assert(result[i] == 3 * i - 1);
}
#endif
