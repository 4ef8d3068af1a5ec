// sinh(x) = (exp(x) - exp(-x)) / 2, in the three stages of the Ascend C certification exercise.
#include "kernel_operator.h"

using namespace AscendC;

constexpr int32_t BUFFER_NUM = 2;

struct SinhTiling {
    uint32_t totalLength;
    uint32_t tileNum;
};

class SinhKernel {
public:
    __aicore__ inline SinhKernel(GM_ADDR x, GM_ADDR y, const SinhTiling& tiling)
    {
        uint32_t blockLength = tiling.totalLength / GetBlockNum();
        tileLength = blockLength / tiling.tileNum / BUFFER_NUM;
        xGm.SetGlobalBuffer((__gm__ half*)x + blockLength * GetBlockIdx(), blockLength);
        yGm.SetGlobalBuffer((__gm__ half*)y + blockLength * GetBlockIdx(), blockLength);
        pipe.InitBuffer(inQueue, BUFFER_NUM, tileLength * sizeof(half));
        pipe.InitBuffer(outQueue, BUFFER_NUM, tileLength * sizeof(half));
    }

    __aicore__ inline void CopyIn(uint32_t progress)
    {
        LocalTensor<half> x = inQueue.AllocTensor<half>();
        DataCopy(x, xGm[progress * tileLength], tileLength);
        inQueue.EnQue(x);
    }

    __aicore__ inline void Compute()
    {
        LocalTensor<half> x = inQueue.DeQue<half>();
        LocalTensor<half> y = outQueue.AllocTensor<half>();
        Muls(y, x, half(-1), tileLength);
        Exp(y, y, tileLength);
        Exp(x, x, tileLength);
        Sub(y, x, y, tileLength);
        Muls(y, y, half(0.5), tileLength);
        outQueue.EnQue(y);
        inQueue.FreeTensor(x);
    }

    __aicore__ inline void CopyOut(uint32_t progress)
    {
        LocalTensor<half> y = outQueue.DeQue<half>();
        DataCopy(yGm[progress * tileLength], y, tileLength);
        outQueue.FreeTensor(y);
    }

private:
    TPipe pipe;
    TQue<TPosition::VECIN, 1> inQueue;
    TQue<TPosition::VECOUT, 1> outQueue;
    GlobalTensor<half> xGm, yGm;
    uint32_t tileLength;
};

extern "C" __global__ __aicore__ void sinh_custom(GM_ADDR x, GM_ADDR y, SinhTiling tiling)
{
    SinhKernel kernel(x, y, tiling);
    for (uint32_t progress = 0; progress < tiling.tileNum * BUFFER_NUM; progress++) {
        kernel.CopyIn(progress);
        kernel.Compute();
        kernel.CopyOut(progress);
    }
}
