// Kernels on the Matmul API, one for each way in which a core can come by a Matmul's work.
#include "kernel_operator.h"
#include "lib/matmul_intf.h"

using namespace AscendC;
using Half = MatmulType<TPosition::GM, CubeFormat::ND, half>;
using Float = MatmulType<TPosition::GM, CubeFormat::ND, float>;

template <class T> __aicore__ inline GlobalTensor<T> at(GM_ADDR address, long offset = 0) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address + offset);
    return tensor;
}

// Each vector core takes singleCoreM rows, and doubles each tile in UB. Only the cube's compile sets `mark`.
__aicore__ inline void doubled(GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR mark, const TCubeTiling& t) {
    if ASCEND_IS_AIC {
        auto marks = at<int>(mark);
        marks.SetValue(0, 7);
        DataCacheCleanAndInvalid<int, CacheLine::SINGLE_CACHE_LINE>(marks);
    }
    TPipe pipe;
    Matmul<Half, Half, MatmulType<TPosition::VECIN, CubeFormat::ND, float>> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &t);
#if __NPU_ARCH__ == 2002
    TBuf<> rest;  // all of UB that the queue leaves
    pipe.InitBuffer(rest, TOTAL_VEC_LOCAL_SIZE - 2 * t.baseM * t.N * sizeof(float));
    mm.SetLocalWorkspace(rest.Get<uint8_t>());
#endif
    TQue<TPosition::VECOUT, 1> queue;
    pipe.InitBuffer(queue, 2, t.baseM * t.N * sizeof(float));
    long top = GetBlockIdx() * t.singleCoreM;
    mm.SetTensorA(at<half>(a, top * t.Ka));
    mm.SetTensorB(at<half>(b));
    for (; mm.Iterate(); top += t.baseM) {
        auto tile = queue.AllocTensor<float>();
        mm.GetTensorC(tile, 0, true);
        Muls(tile, tile, 2.0f, t.baseM * t.N);
        queue.EnQue(tile);
        DataCopy(at<float>(c, top * t.N), queue.DeQue<float>(), t.baseM * t.N);
        queue.FreeTensor(tile);
    }
    mm.End();
}

__global__ void served(GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR mark, TCubeTiling t) { doubled(a, b, c, mark, t); }
__global__ void served_one_to_one(GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR mark, TCubeTiling t) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_1);
    doubled(a, b, c, mark, t);
}

// The tiling is in global memory, and `which` chooses an object at run time.
__global__ __cube__ void chosen(GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR tiling, int which) {
    TPipe pipe;
    Matmul<Half, Half, Float> both[2];
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), both[0], (TCubeTiling*)tiling, both[1], (TCubeTiling*)tiling);
    for (int flip = 0; flip < 2; flip++) {
        both[flip].SetTensorA(at<half>(a));
        both[flip].SetTensorB(at<half>(b), flip);
    }
    both[which].IterateAll(at<float>(c));
}

constexpr MatmulApiStaticTiling constant_tiling() {
    auto config = GetMMConfig<MatmulConfigMode::CONFIG_MDL>(MatmulShapeParams{64, 64, 64, 32, 64, 16});
    auto tiling = GetMatmulApiTiling<Half, Half, Float, Float>(config);
    tiling.stepM = tiling.stepKa = 1, tiling.depthA1 = 2;
    return tiling;
}
constexpr auto CONSTANT = constant_tiling();

// The cube core multiplies by itself, and tells its vector cores, which copy the result.
__global__ void by_hand(GM_ADDR a, GM_ADDR b, GM_ADDR sums, GM_ADDR c) {
    TPipe pipe;
    MatmulImpl<Half, Half, Float, Float, CONSTANT> mm;
    mm.Init((const TCubeTiling*)nullptr, &pipe);
    mm.SetTensorA(at<half>(a));
    mm.SetTensorB(at<half>(b));
    mm.IterateAll(at<float>(sums));
    if ASCEND_IS_AIC {
        CrossCoreSetFlag<2, PIPE_FIX>(1);
    } else {
        LocalTensor<float> ub(TPosition::VECIN, 0, 2048);
        CrossCoreWaitFlag(1);
        DataCopy(ub, at<float>(sums, GetBlockIdx() * 2048), 2048);
        PipeBarrier<PIPE_ALL>();
        DataCopy(at<float>(c, GetBlockIdx() * 2048), ub, 2048);
    }
}

__global__ void unwaited(GM_ADDR a, GM_ADDR b, GM_ADDR c, TCubeTiling t, bool anti_quant) {
    TPipe pipe;
    Matmul<Half, Half, Float> mm;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), mm, &t);
    if (anti_quant) mm.SetAntiQuantScalar(0, 1);
    mm.SetSingleShape(1, t.N, t.Ka);
    for (int row = GetBlockIdx(); row < t.M; row += 2) {
        mm.SetTensorA(at<half>(a, row * t.Ka));
        mm.SetTensorB(at<half>(b));
        mm.IterateAll<false>(at<float>(c, row * t.N));
    }
}
