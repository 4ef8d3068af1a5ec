// Kernels of slow_kernels.py, which says what each does.
#include "kernel_operator.h"
#include "lib/matmul_intf.h"

using namespace AscendC;
using Inputs = TQue<TPosition::VECIN, 2>;
using Outputs = TQue<TPosition::VECOUT, 1>;

constexpr int BUFFER_NUM = 2;
constexpr int TILE_LENGTH = 4096;
constexpr bool IS_SYNC = true;
constexpr bool IS_MDL = true;
constexpr bool HAS_HINT = false;
constexpr int FLOATS = 8;

template <class T = float> __aicore__ inline GlobalTensor<T> at(GM_ADDR address, long offset = 0) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address + offset);
    return tensor;
}

__aicore__ inline LocalTensor<float> scratch(TPipe& pipe, int elements) {
    TBuf<> plain;
    pipe.InitBuffer(plain, 4 * elements);
    return plain.Get<float>();
}

template <class How> __aicore__ inline void fetch(Inputs& queue, GlobalTensor<float> source, How how) {
    auto tile = queue.AllocTensor<float>();
    DataCopy(tile, source, how);
    queue.EnQue(tile);
}

template <class How> __aicore__ inline void store(Outputs& queue, LocalTensor<float> tile, GlobalTensor<float> target, How how) {
    queue.EnQue(tile);
    tile = queue.DeQue<float>();
    DataCopy(target, tile, how);
    queue.FreeTensor(tile);
}

__global__ __vector__ void stream(GM_ADDR x, GM_ADDR y, int length, int share, int passes, int hasBarrier) {
    TPipe pipe;
    Inputs inputs;
    Outputs outputs;
    pipe.InitBuffer(inputs, BUFFER_NUM, TILE_LENGTH * sizeof(float));
    pipe.InitBuffer(outputs, BUFFER_NUM, TILE_LENGTH * sizeof(float));
    share = share ? share : length / GetBlockNum();
    int first = GetBlockIdx() * share;
    int stop = GetBlockIdx() == GetBlockNum() - 1 ? length : first + share;
    for (int start = first; start < stop; start += TILE_LENGTH) {
        int count = stop - start < TILE_LENGTH ? stop - start : TILE_LENGTH;
        fetch(inputs, at(x, start), count);
        auto tile = inputs.DeQue<float>();
        auto result = outputs.AllocTensor<float>();
        for (int pass = 0; pass < passes; pass++) {
            Sqrt(tile, tile, count);
        }
        Muls(result, tile, 0.5f, count);
        inputs.FreeTensor(tile);
        store(outputs, result, at(y, start), count);
        if (hasBarrier) {
            PipeBarrier<PIPE_ALL>();
        }
    }
}

__global__ __vector__ void normalise(GM_ADDR x, GM_ADDR y, int rows, int width, int prefetches) {
    TPipe pipe;
    Inputs inputs;
    Outputs outputs;
    pipe.InitBuffer(inputs, 2, 4 * width);
    pipe.InitBuffer(outputs, 2, 4 * width);
    auto work = scratch(pipe, 1024);
    long first = GetBlockIdx() * rows;
    if (prefetches) {
        fetch(inputs, at(x, first * width), width);
    }
    for (int row = 0; row < rows; row++) {
        if (row + prefetches < rows) {
            fetch(inputs, at(x, (first + row + prefetches) * width), width);
        }
        auto tile = inputs.DeQue<float>();
        auto result = outputs.AllocTensor<float>();
        ReduceMax(result, tile, work, width);
        Muls(result, tile, 1.0f / result.GetValue(0), width);
        inputs.FreeTensor(tile);
        store(outputs, result, at(y, (first + row) * width), width);
    }
}

__global__ __vector__ void doubled(GM_ADDR x, GM_ADDR y, int tiles, int byElement) {
    TPipe pipe;
    Inputs inputs;
    Outputs outputs;
    pipe.InitBuffer(inputs, 2, 4 * 4096);
    pipe.InitBuffer(outputs, 2, 4 * 4096);
    for (int number = 0; number < tiles; number++) {
        long start = (GetBlockIdx() * tiles + number) * 4096;
        fetch(inputs, at(x, start), 4096);
        auto tile = inputs.DeQue<float>();
        auto result = outputs.AllocTensor<float>();
        if (byElement) {
            for (int index = 0; index < 4096; index++) {
                result.SetValue(index, 2.0f * tile.GetValue(index));
            }
        } else {
            Muls(result, tile, 2.0f, 4096);
        }
        inputs.FreeTensor(tile);
        store(outputs, result, at(y, start), 4096);
    }
}

__global__ __vector__ void in_rectangles(GM_ADDR x, GM_ADDR y, int rows, int pitch, int width, int byRow) {
    TPipe pipe;
    Inputs inputs;
    Outputs outputs;
    pipe.InitBuffer(inputs, 2, 4 * 8192);
    pipe.InitBuffer(outputs, 2, 4 * 8192);
    int height = 8192 / width, across = pitch / width, gap = (pitch - width) / FLOATS;
    for (int number = 0; number < rows / height * across; number++) {
        long start = (GetBlockIdx() * rows + number / across * height) * pitch + number % across * width;
        fetch(inputs, at(x, start), DataCopyParams(height, width / FLOATS, gap, 0));
        auto tile = inputs.DeQue<float>();
        auto result = outputs.AllocTensor<float>();
        if (byRow) {
            for (int row = 0; row < height; row++) {
                Muls(result[row * width], tile[row * width], 2.0f, width);
            }
        } else {
            Muls(result, tile, 2.0f, 8192);
        }
        inputs.FreeTensor(tile);
        store(outputs, result, at(y, start), DataCopyParams(height, width / FLOATS, 0, gap));
    }
}

__global__ __vector__ void first_column(GM_ADDR x, GM_ADDR y, int tiles, int pitch) {
    TPipe pipe;
    Outputs outputs;
    pipe.InitBuffer(outputs, 1, 256);
    auto rows = scratch(pipe, 8 * 17 * FLOATS);
    auto sums = outputs.AllocTensor<float>();
    Duplicate(rows, 1.0f, 8 * 17 * FLOATS);
    for (int number = 0; number < tiles; number++) {
        Muls(sums, rows, 2.0f, 64, 255, UnaryRepeatParams(1, pitch, 0, 0));
    }
    store(outputs, sums, at(y, 64 * GetBlockIdx()), 64);
}

__global__ __vector__ void weighted(GM_ADDR x, GM_ADDR y, int tiles, int reloads) {
    TPipe pipe;
    Inputs inputs, weights;
    Outputs outputs;
    pipe.InitBuffer(inputs, 2, 4 * 4096);
    pipe.InitBuffer(weights, 2, 4 * 12288);
    pipe.InitBuffer(outputs, 2, 4 * 4096);
    LocalTensor<float> kept;
    for (int number = 0; number < tiles; number++) {
        long start = (GetBlockIdx() * tiles + number) * 4096;
        if (reloads || number == 0) {
            fetch(weights, at(x), 12288);
            kept = weights.DeQue<float>();
        }
        fetch(inputs, at(x, start), 4096);
        auto tile = inputs.DeQue<float>();
        auto result = outputs.AllocTensor<float>();
        Mul(result, tile, kept[64], 4096);
        inputs.FreeTensor(tile);
        if (reloads) {
            weights.FreeTensor(kept);
        }
        store(outputs, result, at(y, start), 4096);
    }
}

__global__ __vector__ void in_passes(GM_ADDR x, GM_ADDR y, int tiles, int passes, int part) {
    TPipe pipe;
    Inputs inputs;
    Outputs outputs;
    pipe.InitBuffer(inputs, 2, 4 * 16384);
    pipe.InitBuffer(outputs, 1, 4 * 8192);
    auto largest = outputs.AllocTensor<float>();
    Duplicate(largest, 0.0f, 8192);
    for (int first = 0; first < tiles; first += part) {
        for (int pass = 0; pass < passes; pass++) {
            for (int number = first; number < first + part; number++) {
                fetch(inputs, at(x, (GetBlockIdx() * tiles + number) * 16384), 16384);
                auto tile = inputs.DeQue<float>();
                Max(largest, largest, tile[64], 8192);
                inputs.FreeTensor(tile);
            }
        }
    }
    store(outputs, largest, at(y, 8192 * GetBlockIdx()), 8192);
}

__global__ void halved(GM_ADDR x, GM_ADDR y, int tiles, int hasFlag, int joins) {
    TPipe pipe;
    Inputs inputs;
    Outputs outputs;
    pipe.InitBuffer(inputs, 2, 4 * 8192);
    pipe.InitBuffer(outputs, 2, 4 * 8192);
    auto source = at(x);
    if (HAS_HINT) {
        source.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
    }
    for (int number = 0; number < tiles; number++) {
        long start = (GetBlockIdx() * tiles + number) * 8192;
        fetch(inputs, source[start], 8192);
        auto tile = inputs.DeQue<float>();
        auto result = outputs.AllocTensor<float>();
        Muls(result, tile, 0.5f, 8192);
        inputs.FreeTensor(tile);
        store(outputs, result, at(y, start), 8192);
        if (hasFlag) {
            SetFlag<HardEvent::MTE3_MTE2>(3);
            WaitFlag<HardEvent::MTE3_MTE2>(3);
        }
        if (joins) {
            SyncAll();
        }
    }
}

__global__ __vector__ void row_sums(GM_ADDR x, GM_ADDR y, int tiles, int byRow) {
    TPipe pipe;
    Inputs inputs;
    Outputs outputs;
    pipe.InitBuffer(inputs, 2, 4 * 8192);
    pipe.InitBuffer(outputs, 2, 4 * 128);
    auto one = scratch(pipe, 64), work = scratch(pipe, 64);
    for (int number = GetBlockIdx() * tiles; number < (GetBlockIdx() + 1) * tiles; number++) {
        fetch(inputs, at(x, number * 8192), 8192);
        auto tile = inputs.DeQue<float>();
        auto sums = outputs.AllocTensor<float>();
        if (byRow) {
            for (int row = 0; row < 128; row++) {
                ReduceSum(one, tile[row * 64], work, 64);
                sums.SetValue(row, one.GetValue(0));
            }
        } else {
            WholeReduceSum(sums, tile, 64, 128, 1, 1, 8);
        }
        inputs.FreeTensor(tile);
        store(outputs, sums, at(y, number * 128), 128);
    }
}

__global__ __cube__ void into_l1(GM_ADDR x, GM_ADDR y, int pitch) {
    LocalTensor<float> tile(TPosition::A1, 0, 64 * 128);
    for (int row = GetBlockIdx() * 1024; row < (GetBlockIdx() + 1) * 1024; row += 64) {
        for (int column = 0; column < 1024; column += 128) {
            DataCopy(tile, at(x, row * pitch + column), Nd2NzParams(1, 64, 128, 0, pitch, 64, 1, 0));
        }
    }
}

using Half = MatmulType<TPosition::GM, CubeFormat::ND, half>;
template <TPosition at> using Float = MatmulType<at, CubeFormat::ND, float>;
constexpr MatmulConfig CONFIG = IS_MDL ? CFG_MDL : CFG_NORM;
template <TPosition at> using MatmulOf = Matmul<Half, Half, Float<at>, Float<TPosition::GM>, CONFIG>;

__global__ __cube__ void product(GM_ADDR a, GM_ADDR b, GM_ADDR c, TCubeTiling tiling) {
    TPipe pipe;
    MatmulOf<TPosition::GM> matmul;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), matmul, &tiling);
    long top = GetBlockIdx() * tiling.singleCoreM;
    matmul.SetTensorA(at<half>(a, top * tiling.Ka));
    matmul.SetTensorB(at<half>(b));
    matmul.IterateAll(at(c, top * tiling.N));
    matmul.End();
}

__global__ void fused(GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR results, TCubeTiling tiling) {
    TPipe pipe;
    MatmulOf<TPosition::VECIN> matmul;
    Outputs outputs;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), matmul, &tiling);
    int size = tiling.baseM * tiling.baseN;
    long top = GetBlockIdx() * tiling.singleCoreM;
    pipe.InitBuffer(outputs, 2, 4 * size);
    matmul.SetTensorA(at<half>(a, top * tiling.Ka));
    matmul.SetTensorB(at<half>(b));
    if (!IS_SYNC) {
        matmul.SetWorkspace(at(results, top * tiling.N));
    }
    for (int count = 0; matmul.Iterate<IS_SYNC>(); count++) {
        auto tile = outputs.AllocTensor<float>();
        matmul.GetTensorC<IS_SYNC>(tile, 0, true);
        for (int pass = 0; pass < 4; pass++) {
            Sqrt(tile, tile, size);
        }
        store(outputs, tile, at(c, top * tiling.N + count * size), size);
    }
    matmul.End();
}
