#include "kernel_operator.h"
using namespace AscendC;

constexpr int32_t BUFFER_NUM = 2;

extern "C" __global__ __aicore__ void add_custom(GM_ADDR x, GM_ADDR y, GM_ADDR z, GM_ADDR workspace, GM_ADDR tiling) {
    GET_TILING_DATA(data, tiling);
    const uint32_t share = data.totalLength / GetBlockNum(), tile = share / data.tileNum / 16 * 16;
    GlobalTensor<DTYPE_X> xGm, yGm, zGm;
    xGm.SetGlobalBuffer((__gm__ DTYPE_X*)x + share * GetBlockIdx());
    yGm.SetGlobalBuffer((__gm__ DTYPE_Y*)y + share * GetBlockIdx());
    zGm.SetGlobalBuffer((__gm__ DTYPE_Z*)z + share * GetBlockIdx());
    TPipe pipe;
    TQue<TPosition::VECIN, BUFFER_NUM> in;
    TQue<TPosition::VECOUT, BUFFER_NUM> out;
    pipe.InitBuffer(in, BUFFER_NUM, 2 * tile * sizeof(DTYPE_X));
    pipe.InitBuffer(out, BUFFER_NUM, tile * sizeof(DTYPE_Z));
    for (uint32_t i = 0; i < data.tileNum; i++) {
        auto both = in.AllocTensor<DTYPE_X>();
        DataCopy(both, xGm[i * tile], tile);
        DataCopy(both[tile], yGm[i * tile], tile);
        in.EnQue(both);
        both = in.DeQue<DTYPE_X>();
        auto sum = out.AllocTensor<DTYPE_Z>();
        if (TILING_KEY_IS(2)) Muls(both[tile], both[tile], (DTYPE_Y)data.factors.values[1], tile);
        if (TILING_KEY_IS(1) || TILING_KEY_IS(2)) Add(sum, both, both[tile], tile);
        out.EnQue(sum);
        in.FreeTensor(both);
        sum = out.DeQue<DTYPE_Z>();
        DataCopy(zGm[i * tile], sum, tile);
        out.FreeTensor(sum);
    }
}
