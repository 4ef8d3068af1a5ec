#include "kernel_operator.h"
using namespace AscendC;

extern "C" __global__ __aicore__ void tally(GM_ADDR out, GM_ADDR workspace, GM_ADDR tiling) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
    KERNEL_TASK_TYPE(2, KERNEL_TYPE_MIX_AIC_1_2);
    GET_TILING_DATA(data, tiling);
    if ASCEND_IS_AIV {
        GlobalTensor<int32_t> sums;
        sums.SetGlobalBuffer((__gm__ int32_t*)out);
        LocalTensor<int32_t> steps(TPosition::VECCALC, 0, 8);
        Duplicate<int32_t>(steps, data.step, 8);
        PipeBarrier<PIPE_ALL>();
        SetAtomicAdd<int32_t>();
        DataCopy(sums, steps, 8);
        SetAtomicNone();
    }
}
