// The kernels of test_api.py.
#include "kernel_operator.h"
using namespace AscendC;

#define KERNEL extern "C" __global__ __aicore__ void

template <class T> __aicore__ GlobalTensor<T> global(__gm__ T* address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(address);
    return tensor;
}

// Copies `count` elements in, runs `work(y, x)`, and copies y out.
template <class T, class U, class Work> __aicore__ void through_ub(__gm__ T* in, __gm__ U* out, int count, Work work) {
    TPipe pipe;
    TBuf<> first, second;
    pipe.InitBuffer(first, count * sizeof(T));
    pipe.InitBuffer(second, count * sizeof(U));
    LocalTensor<T> x = first.Get<T>();
    LocalTensor<U> y = second.Get<U>();
    DataCopy(x, global(in), count);
    PipeBarrier<PIPE_ALL>();
    work(y, x);
    PipeBarrier<PIPE_ALL>();
    DataCopy(global(out), y, count);
}

KERNEL scale_tiles(GM_ADDR x, GM_ADDR y, int tiles) {
    constexpr int TILE = 1024;
    GlobalTensor<half> source, target;
    source.SetGlobalBuffer((__gm__ half*)x + GetBlockIdx() * tiles * TILE, tiles * TILE);
    target.SetGlobalBuffer((__gm__ half*)y + block_idx * tiles * TILE);
    TPipe pipe;
    TQue<QuePosition::VECIN, 2> in;
    TQue<TPosition::VECOUT, 2> out;
    pipe.InitBuffer(in, 2, TILE * sizeof(half));
    pipe.InitBuffer(out, 2, TILE * sizeof(half));
    for (int i = 0; i < tiles; i++) {
        auto a = in.AllocTensor<half>();
        DataCopy(a, source[i * TILE], {1, TILE / 16, 0, 0});
        in.EnQue(a);
        a = in.DeQue<half>();
        auto b = out.AllocTensor<half>();
        Muls(b, a, 3, TILE);
        PipeBarrier<PIPE_V>();
        uint64_t even_lanes[2] = {0x5555555555555555, 0x5555555555555555};
        Add(b, b, a, even_lanes, TILE / 128, {1, 1, 1, 8, 8, 8});
        out.EnQue(b);
        in.FreeTensor(a);
        b = out.DeQue<half>();
        DataCopy(target[i * TILE], b, TILE);
        out.FreeTensor(b);
    }
}

// One product of 16 x 16 matrices, the second transposed, with raw flags and tensors placed by hand.
KERNEL product(__gm__ half* a, __gm__ half* b, __gm__ float* c, bool in_the_older_form) {
    LocalMemAllocator<Hardware::L1> l1;
    auto a1 = l1.Alloc<TPosition::A1, half, 256>(), b1 = l1.Alloc<half>(256);
    LocalTensor<half> a2(TPosition::A2, 0, 256), b2(TPosition::B2, 0, 256);
    LocalTensor<float> sums(TPosition::CO1, 0, 256);
    DataCopy(a1, global(a), Nd2NzParams{1, 16, 16, 0, 16, 16, 1, 0});
    DataCopy(b1, global(b), 256);
    set_flag(PIPE_MTE2, PIPE_MTE1, EVENT_ID1);
    wait_flag(PIPE_MTE2, PIPE_MTE1, EVENT_ID1);
    LoadData2dParams load;
    load.repeatTimes = 1;
    LoadData(a2, a1, load);
    LoadData(b2, b1, load);
    SetFlag<HardEvent::MTE1_M>(EVENT_ID0);
    WaitFlag<HardEvent::MTE1_M>(EVENT_ID0);
    Mmad(sums, a2, b2, {16, 16, 16, 0, false, true});
    TQueSync<PIPE_M, PIPE_FIX> done;
    done.SetFlag(0);
    done.WaitFlag(0);
    if (in_the_older_form) {
        FixpipeParams<float> params(1, 32, 0, 16);
        params.nz2ndParams = {true, 1, 0, 0, 16};
        params.reluEn = true;
        Fixpipe(global(c), sums, params);
    } else {
        Fixpipe(global(c), sums, FixpipeParamsV220(16, 16, 16, 16, true));
    }
}

KERNEL drained(__gm__ half* c, int mode) {
    FixpipeParamsV220 params(16, 16, 16, 16, false);
    params.quantPre = QuantMode_t(mode);
    Fixpipe(global(c), LocalTensor<float>(TPosition::CO1, 0, 256), params);
}

KERNEL queues_in_a_loop(__gm__ float* x, __gm__ float* y, int count, int rounds) {
    TPipe pipe;
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> queues[4];
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < count; i++) GetTPipePtr()->InitBuffer(queues[i], 1, 32);
        for (int i = 0; i < count; i++) {
            auto tile = queues[i].AllocTensor<float>();
            DataCopy(tile, global(x)[8 * i], 8);
            queues[i].EnQue(tile);
        }
        for (int i = 0; i < count; i++) {
            auto tile = queues[i].DeQue<float>();
            DataCopy(global(y)[8 * (count - 1 - i)], tile, 8);
            queues[i].FreeTensor(tile);
        }
        pipe.Reset();
        PipeBarrier<PIPE_ALL>();
    }
}

// Hands out its buffers from the top down.
struct BackwardPool {
    __aicore__ BackwardPool() { Init(); }
    template <class Queue> __aicore__ void InitBuffer(Queue& queue, uint8_t buffers, uint32_t bytes) {
        queue.InitStartBufHandle(GetBufHandle(GetCurBufSize()), buffers, bytes);
        for (int i = 0; i < buffers; i++)
            queue.InitBufHandle(this, i, nullptr, GetCurAddr() + (buffers - 1 - i) * bytes, bytes);
        SetCurAddr(GetCurAddr() + buffers * bytes);
    }
    EXTERN_IMPL_BUFPOOL(BackwardPool, TPosition::VECCALC, 4);
};

KERNEL addresses(__gm__ long* out, uint32_t own_pool_bytes) {
    TPipe pipe;
    TBufPool<TPosition::VECCALC> pool, sharing;
    BackwardPool own;
    TBuf<> first, pooled, shared;
    TQue<TPosition::VECIN, 2> queue;
    pipe.InitBuffer(first, 100);
    pipe.InitBufPool(pool, 256);
    pipe.InitBufPool(sharing, 64, pool);
    pipe.InitBufPool(own, own_pool_bytes);
    pool.InitBuffer(pooled, 256);
    sharing.InitBuffer(shared, 64);
    own.InitBuffer(queue, 2, 64);
    LocalTensor<half> rest, part = pooled.GetWithOffset<half>(16, 64), taken = queue.AllocTensor<half>();
    PopStackBuffer<half, TPosition::LCM>(rest);
    auto nibbles = first.Get<int4b_t>()[64];
    taken.SetUserTag(9);
    long found[] = {part.GetPhyAddr(),
                    part.GetSize(),
                    shared.Get<float>().GetPhyAddr(2),
                    taken.GetPhyAddr(),
                    rest.GetPhyAddr(),
                    nibbles.GetPhyAddr(),
                    nibbles.GetSize(),
                    nibbles.ReinterpretCast<float>().GetSize(),
                    taken[3].GetUserTag(),
                    queue.HasIdleBuffer(),
                    queue.HasTensorInQue()};
    for (int i = 0; i < 11; i++) out[i] = found[i];
    queue.FreeTensor(taken);
}

KERNEL by_stages(__gm__ float* x, __gm__ float* y, uint32_t count) {
    TPipe pipe;
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> queue;
    pipe.InitBuffer(queue, 1, 256);
    auto tile = queue.AllocTensor<float>();
    DataCopyPad(tile, global(x), {1, count * 4, 0, 0, 0}, {true, 1, 0, -2.0f});
    queue.EnQue<TPosition::GM, TPosition::VECIN>(tile);
    tile = queue.DeQue<TPosition::GM, TPosition::VECIN, float>();
    Abs(tile, tile, count + 1);
    queue.EnQue<TPosition::VECOUT, TPosition::GM>(tile);
    tile = queue.DeQue<TPosition::VECOUT, TPosition::GM, float>();
    DataCopyPad(global(y), tile, DataCopyParams(1, count * 4 + 4, 0, 0));
    queue.FreeTensor(tile);
}

template <void operation(const LocalTensor<float>&, const LocalTensor<float>&, const float&, const int32_t&)>
__aicore__ void with_two(const LocalTensor<float>& y, const LocalTensor<float>& x) {
    operation(y, x, 2, 64);
}

KERNEL vector_forms(__gm__ float* in, __gm__ float* out, int which) {
    through_ub(in, out, 64, [=](LocalTensor<float> y, LocalTensor<float> x) {
        uint64_t kept = 0;
        float least, place;
        Duplicate(y, 0, 64);
        PipeBarrier<PIPE_V>();
        switch (which) {
            case 0: y = x * x; break;
            case 1: with_two<Maxs>(y, x); break;
            case 2: ReduceDataBlock<ReduceType::MAX>(y, x, 64, 1, 1, 1, 8); break;
            case 3: CreateVecIndex(y, 5, 64); break;
            case 4:
                GatherMask(y, x, 2, false, 0, {1, 1, 8, 0}, kept);
                PipeBarrier<PIPE_ALL>();
                y(63) = kept;
                break;
            case 5:
                ReduceRepeat<ReduceType::MIN>(y, x, 64, 1, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE);
                PipeBarrier<PIPE_ALL>();
                GetReduceMaxMinCount(least, place);
                y.SetValue(1, least + x.GetValue(GetScalarBitcodeValue<float, uint32_t>(place)));
                break;
            case 6:
                set_mask_count();
                set_vector_mask(0, 10);
                Adds<float, false>(y, x, 1, MASK_PLACEHOLDER, 1, {});
                set_mask_norm();
                AscendCUtils::ResetMask();
                break;
        }
    });
}

KERNEL rounded(__gm__ float* in, __gm__ int* out, int mode) {
    through_ub(in, out, 64, [=](auto y, auto x) { Cast(y, x, RoundMode(mode), 64); });
}

KERNEL transposed(__gm__ half* in, __gm__ half* out, bool by_address) {
    through_ub(in, out, 256, [=](auto y, auto x) {
        LocalTensor<half> targets[16], sources[16];
        uint64_t to[16], from[16];
        for (int row = 0; row < 16; row++) {
            targets[row] = y[16 * row], sources[row] = x[16 * row];
            to[row] = y[16 * row].GetPhyAddr(), from[row] = x.GetPhyAddr(16 * row);
        }
        by_address ? TransDataTo5HD<half>(to, from, {}) : TransDataTo5HD(targets, sources, {});
    });
}

KERNEL high_level(__gm__ float* in, __gm__ float* out, int which) {
    through_ub(in, out, 64, [=](auto y, auto x) {
        TBuf<> buffer;
        GetTPipePtr()->InitBuffer(buffer, 16384);
        auto scratch = buffer.Get<uint8_t>();
        uint32_t shape[] = {2, 32};
        RmsNormTiling rows = {1, 4, 16, 16};
        switch (which) {
            case 0: Sinh(y, x); break;
            case 1: Tanh<float, false>(y, x, scratch, 64); break;
            case 2: Exp<float, 10>(y, x, 64); break;
            case 3: SoftMax(y, x, scratch, {}, {4, 16, 4, 16}); break;
            case 4: x.SetShapeInfo(ShapeInfo(2, shape)), SoftMax(y, x, {}); break;
            case 5: RmsNorm(y, x, x, 0.5f, rows); break;
        }
    });
}

KERNEL sorted(__gm__ float* in, __gm__ float* out) {
    through_ub(in, out, 64, [](auto y, auto x) {
        TBuf<> buffers[4];
        for (auto& buffer : buffers) GetTPipePtr()->InitBuffer(buffer, GetSortLen<float>(64) * 4);
        LocalTensor<float> scores, records = buffers[0].Get<float>(), tmp = buffers[1].Get<float>();
        auto indices = buffers[2].Get<uint32_t>();
        int repeats = __CCE_AICORE__ == 200 ? 4 : 2;
        CreateVecIndex(indices.ReinterpretCast<int>(), 0, 64);
        Concat(scores, x, buffers[3].Get<float>(), repeats);
        PipeBarrier<PIPE_V>();
        Sort<float, true>(records, scores, indices, tmp, repeats);
        PipeBarrier<PIPE_V>();
        Extract(y, indices, records, repeats);
    });
}

KERNEL filled(__gm__ short* out, int count) {
    TPipe pipe;
    auto target = global(out);
    InitGlobalMemory(target, count, 7);
}

KERNEL scalars(__gm__ float* out, float x, uint64_t word) {
    float found[] = {ToFloat(ToBfloat16(x)), ScalarCast<float, int, RoundMode::CAST_CEIL>(x), sqrt(x), abs(-x),
                     max(word, 3), min(x, 1), ScalarGetCountOfValue<1>(word), CountLeadingZero(word),
                     GetSFFValue<0>(word), Ceil(word, 8), AlignUp(word, 8), NumericLimits<half>::Lowest(),
                     NumericLimits<float>::Min(), NumericLimits<int16_t>::Max(), NumericLimits<float>::Infinity(),
                     TOTAL_UB_SIZE};
    for (int i = 0; i < 16; i++) out[i] = found[i];
}

extern "C" __global__ __mix__(1, 2) void places(__gm__ int* out) {
    int row = GetBlockIdx();
    if ASCEND_IS_AIV row += block_num;
    int found[] = {g_coreType, get_block_idx(), GetSubBlockIdx(), GetTaskRation()};
    for (int i = 0; i < 4; i++) out[16 * row + i] = found[i];
    dcci(out, ENTIRE_DATA_CACHE);
}

KERNEL read_twice(__gm__ float* x, bool bypass) {
    auto source = global(x);
    if (bypass) source.SetL2CacheHint<CacheRwMode::READ>(CacheMode::CACHE_MODE_DISABLE);
    for (int i = 0; i < 2; i++) {
        DataCopy(LocalTensor<float>(TPosition::VECCALC, 0, 32768), source, 32768);
        pipe_barrier(PIPE_ALL);
    }
}

KERNEL talks(__gm__ float* in, __gm__ float* out, int n) {
    through_ub(in, out, 8, [=](auto y, auto x) {
        AscendC::printf("%d %s\n", n, "tiles");
        PRINTF("%.1f\n", x.GetValue(1));
        uint32_t shape[] = {2, 2};
        DumpTensor(x, 5, 4, ShapeInfo(2, shape));
        ascendc_assert(n < 4, "n is %d\n", n);
        Copy(y, x, 8, 1, {1, 1, 8, 8});
    });
}

KERNEL faults(__gm__ float* in, __gm__ float* out, int which) {
    through_ub(in, out, 64, [=](auto y, auto x) {
        LocalTensor<float> never, sometimes;
        if (which != 1) sometimes = x;
        UnaryRepeatParams strides;
        strides.blockNumber = which == 2 ? 4 : 8;
        if (which == 0) Abs(y, never, 64);
        Relu(y, sometimes, 64);
        PipeBarrier<PIPE_V>();
        Abs(y, y, 64, 1, strides);
        if (which == 3) ShiftRight(y, y, 1, 64, 1, {}, true);
        if (which == 4) Abs(y, LocalTensor<float>(TPosition::TSCM, 0, 64), 64);
        if (which == 5) Abs(y[8], x, 64);
        if (which == 6) Trap();
    });
}

KERNEL assigned_pipe(__gm__ float* in, __gm__ float* out, int used_before) {
    TPipe first;
    TBuf<> buffer;
    if (used_before) first.InitBuffer(buffer, 256);
    TPipe second;
    second = first;
    second.InitBuffer(buffer, 256);
    DataCopy(buffer.Get<float>(), global(in), 64);
    PipeBarrier<PIPE_ALL>();
    DataCopy(global(out), buffer.Get<float>(), 64);
}

KERNEL through_tscm(__gm__ half* in, __gm__ half* out) {
    through_ub(in, out, 64, [](auto y, auto x) {
        TBuf<TPosition::TSCM> buffer;
        GetTPipePtr()->InitBuffer(buffer, 128);
        DataCopy(buffer.Get<half>(), x, 64);
        PipeBarrier<PIPE_ALL>();
        DataCopy(y, buffer.Get<half>(), 64);
    });
}
