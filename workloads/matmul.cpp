// C = A B on the cube of a 910B, with the basic API. A is m x k, B is k x n, both in half; C is in float.
#include "kernel_operator.h"

using namespace AscendC;

constexpr uint32_t BASE_M = 128;
constexpr uint32_t BASE_N = 256;
constexpr uint32_t BASE_K = 64;
constexpr uint32_t BUFFER_NUM = 2;
constexpr uint32_t SIDE = 16;  // of a fractal. Each of m, n and k is a multiple of it.

__aicore__ inline uint16_t Smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }

class TileProduct {
public:
    __aicore__ inline TileProduct(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint32_t n, uint32_t k) : n(n), k(k)
    {
        aGm.SetGlobalBuffer((__gm__ half*)a);
        bGm.SetGlobalBuffer((__gm__ half*)b);
        cGm.SetGlobalBuffer((__gm__ float*)c);
        pipe.InitBuffer(a1Queue, BUFFER_NUM, BASE_M * BASE_K * sizeof(half));
        pipe.InitBuffer(b1Queue, BUFFER_NUM, BASE_K * BASE_N * sizeof(half));
        pipe.InitBuffer(a2Queue, BUFFER_NUM, BASE_M * BASE_K * sizeof(half));
        pipe.InitBuffer(b2Queue, BUFFER_NUM, BASE_K * BASE_N * sizeof(half));
        pipe.InitBuffer(cQueue, 1, BASE_M * BASE_N * sizeof(float));
    }

    __aicore__ inline void Run(uint64_t top, uint64_t left, uint16_t rows, uint16_t columns)
    {
        LocalTensor<float> c = cQueue.AllocTensor<float>();
        for (uint64_t start = 0; start < k; start += BASE_K) {
            uint16_t depth = Smaller(BASE_K, k - start);
            CopyIn(a1Queue, aGm[top * k + start], rows, depth, k);
            CopyIn(b1Queue, bGm[start * n + left], depth, columns, n);
            Split(a1Queue, a2Queue, rows, depth, false);
            Split(b1Queue, b2Queue, depth, columns, true);

            LocalTensor<half> a = a2Queue.DeQue<half>(), b = b2Queue.DeQue<half>();
            MmadParams params;
            params.m = rows;
            params.n = columns;
            params.k = depth;
            params.cmatrixInitVal = start == 0;
            Mmad(c, a, b, params);
            PipeBarrier<PIPE_M>();
            a2Queue.FreeTensor(a);
            b2Queue.FreeTensor(b);
        }
        cQueue.EnQue(c);

        c = cQueue.DeQue<float>();
        Fixpipe(cGm[top * n + left], c, FixpipeParamsV220(columns, rows, rows, n, false));
        cQueue.FreeTensor(c);
    }

private:
    // From rows in global memory to columns of fractals in L1.
    template <class Queue>
    __aicore__ inline void CopyIn(Queue& to, const GlobalTensor<half>& from, uint16_t rows, uint16_t columns,
                                  uint16_t pitch)
    {
        LocalTensor<half> tile = to.template AllocTensor<half>();
        DataCopy(tile, from, Nd2NzParams(1, rows, columns, 0, pitch, rows, 1, 0));
        to.EnQue(tile);
    }

    // From L1 to rows of fractals in L0A or L0B. The cube wants each fractal of B transposed.
    template <class From, class To>
    __aicore__ inline void Split(From& from, To& to, uint16_t rows, uint16_t columns, bool transpose)
    {
        LocalTensor<half> source = from.template DeQue<half>(), target = to.template AllocTensor<half>();
        for (uint32_t row = 0; row < rows; row += SIDE) {
            LoadData2DParams params(0, columns / SIDE, rows / SIDE, 0, 0, transpose, 0);
            LoadData(target[row * columns], source[row * SIDE], params);
        }
        to.EnQue(target);
        from.FreeTensor(source);
    }

    TPipe pipe;
    TQue<TPosition::A1, 1> a1Queue;
    TQue<TPosition::B1, 1> b1Queue;
    TQue<TPosition::A2, 1> a2Queue;
    TQue<TPosition::B2, 1> b2Queue;
    TQue<TPosition::CO1, 1> cQueue;
    GlobalTensor<half> aGm, bGm;
    GlobalTensor<float> cGm;
    uint32_t n, k;
};

extern "C" __global__ __cube__ void matmul_custom(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint32_t m, uint32_t n, uint32_t k)
{
    TileProduct product(a, b, c, n, k);
    uint32_t down = (m + BASE_M - 1) / BASE_M, across = (n + BASE_N - 1) / BASE_N;
    for (uint32_t tile = GetBlockIdx(); tile < down * across; tile += GetBlockNum()) {
        uint32_t top = tile / across * BASE_M, left = tile % across * BASE_N;
        product.Run(top, left, Smaller(BASE_M, m - top), Smaller(BASE_N, n - left));
    }
}
