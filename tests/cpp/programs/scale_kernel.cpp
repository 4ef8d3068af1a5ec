// y = x * factor + offset, on each block's share, with the arguments passed in each way that LLVM knows.
#include "scale_kernel.h"

using namespace AscendC;

__aicore__ inline void scale(GM_ADDR x, GM_ADDR y, uint32_t length, float factor, float offset) {
    uint32_t share = length / GetBlockNum();
    GlobalTensor<float> input, output;
    input.SetGlobalBuffer((__gm__ float*)x + share * GetBlockIdx());
    output.SetGlobalBuffer((__gm__ float*)y + share * GetBlockIdx());
    TPipe pipe;
    TBuf<TPosition::VECCALC> buffer;
    pipe.InitBuffer(buffer, share * sizeof(float));
    LocalTensor<float> values = buffer.Get<float>();
    DataCopy(values, input, share);
    PipeBarrier<PIPE_ALL>();
    Muls(values, values, factor, share);
    PipeBarrier<PIPE_ALL>();
    Adds(values, values, offset, share);
    PipeBarrier<PIPE_ALL>();
    DataCopy(output, values, share);
}

extern "C" __global__ __aicore__ void by_scalars(GM_ADDR x, GM_ADDR y, uint16_t length, half factor, bool negative) {
    scale(x, y, length, (float)factor, negative ? -1.0f : 1.0f);
}
extern "C" __global__ __aicore__ void by_small(GM_ADDR x, SmallTiling tiling, GM_ADDR y) {
    scale(x, y, tiling.length, tiling.factor, tiling.offset);
}
extern "C" __global__ __aicore__ void by_large(GM_ADDR x, GM_ADDR y, LargeTiling tiling) {
    scale(x, y, tiling.small.length, tiling.small.factor, tiling.small.offset);
}
extern "C" __global__ __aicore__ void by_memory(GM_ADDR x, GM_ADDR y, GM_ADDR address) {
    auto tiling = (__gm__ SmallTiling*)address;
    scale(x, y, tiling->length, tiling->factor, tiling->offset);
}

#ifndef ASCENDC_CPU_DEBUG
void scale_do(uint32_t blocks, void* stream, uint8_t* x, uint8_t* y, LargeTiling tiling) {
    by_large<<<blocks, nullptr, stream>>>(x, y, tiling);
}
#endif
