// Spellings of the high-level API. Each call of the kernel writes its own part of y, from x as 4 rows of 32.
#include "kernel_operator.h"
#include "tiling/tiling_api.h"

using namespace AscendC;

constexpr uint32_t COUNT = 128, PARTS = 16;
constexpr SoftmaxConfig PACKED{false, 4, 32, SoftmaxMode::SOFTMAX_OUTPUT_WITHOUT_BRC};
constexpr LayerNormConfig NO_WEIGHTS{true, true};

__global__ void spellings(GM_ADDR input, GM_ADDR output, uint32_t rows) {
    TPipe pipe;
    TBuf<> in, out, scratch, spare;
    pipe.InitBuffer(in, 4 * COUNT);
    pipe.InitBuffer(out, 4 * COUNT * PARTS);
    pipe.InitBuffer(scratch, 4096);
    pipe.InitBuffer(spare, 4 * COUNT);
    GlobalTensor<float> source, target;
    source.SetGlobalBuffer((__gm__ float*)input);
    target.SetGlobalBuffer((__gm__ float*)output);
    LocalTensor<float> x = in.Get<float>(), y = out.Get<float>(), few = spare.Get<float>();
    LocalTensor<uint8_t> tmp = scratch.Get<uint8_t>();
    DataCopy(x, source, COUNT);
    Duplicate(y, 0, COUNT * PARTS);
    PipeBarrier<PIPE_ALL>();

    uint32_t matrix[] = {rows, 32}, column[] = {rows, 1}, part = 0;
    auto next = [&] { return y[COUNT * part++]; };
    Sigmoid(next(), x);
    Power(next(), 2, x, tmp, COUNT);
    SwiGLU(next(), x, x, 1.0f, rows * 32);
    FasterGelu<float, true>(next(), x, tmp, COUNT);
    Mean(next(), x, tmp, MeanParams{rows, 32, 30});
    ReduceSum<float, Pattern::Reduce::RA>(next(), x, tmp, matrix, true);
    BroadCast<float, 2, 1>(next(), x, matrix, column);
    ArithProgression<float>(next(), 1, 0.5f, COUNT);
    SoftMax(next(), x, SoftMaxTiling{}, {rows, 32, rows, 32});
    SoftMaxTiling tiling = SoftMaxFlashV2TilingFunc({rows, 32, rows, 32}, 4, 4, tmp.GetSize());
    SoftmaxFlashV2<float, false, false, false, false, PACKED>(next(), few, few[8], x, few[16], few, few[8], tmp, tiling);
    LayerNorm<float, float, false, NO_WEIGHTS>(next(), few, few[8], x, {}, {}, 0.5f, tmp, {rows, 32, 32}, {});
    CumSum(next(), few, x, CumSumInfo{rows, 32});
    LocalTensor<int32_t> places = few.ReinterpretCast<int32_t>();
    TopK<float>(next(), places, x, {}, {}, tmp, 32, {}, {int32_t(rows), 32, 32}, false);
    Arange(places, 0, 1, COUNT);
    AscendDequant(next(), places, x, tmp, 32);
    AscendDequant(next(), places, 0.25f, {rows, 32, 32});
    LocalTensor<int8_t> bytes = spare.Get<int8_t>(COUNT);
    LocalTensor<half> halves = scratch.Get<half>();
    AscendQuant(bytes, x, x, 1.0f, 32, COUNT);
    AscendAntiQuant<int8_t, half, false>(halves, bytes, half(2), half(0.5), 32);
    Cast(next(), halves, RoundMode::CAST_NONE, COUNT);

    PipeBarrier<PIPE_ALL>();
    DataCopy(target, y, COUNT * PARTS);
}

BEGIN_TILING_DATA_DEF(Tilings)
TILING_DATA_FIELD_DEF_STRUCT(optiling::SoftMaxTiling, softmax);
END_TILING_DATA_DEF;

int main() {
    ge::Shape shape({20, 256});
    uint32_t most, least;
    GetSinMaxMinTmpSize(shape, 4, false, most, least);
    printf("%u %u\n", most, least);
    GetTanhTmpBufferFactorSize(2, most, least);
    printf("%u %u\n", most, least);
    GetReduceSumMaxMinTmpSize(shape, ge::DT_FLOAT, ReducePattern::RA, true, false, most, least);
    printf("%u %u\n", most, GetSoftMaxMinTmpSize(shape, 2, false));
    Tilings tilings;
    SoftMaxTilingFunc(shape, 4, 9 * GetSoftMaxMinTmpSize(shape, 4, false), tilings.softmax);
    printf("%u %u\n", tilings.softmax.get_splitM(), tilings.softmax.get_tailM());
    RmsNormTiling plain;
    GetRmsNormTilingInfo(ge::Shape({1, 2, 16}), ge::Shape({1, 2, 10}), 4096, 4, plain);
    printf("%g %u\n", plain.reciprocalOfHLength, plain.mainBsLength);
}
